//! Functions of elements that need no library. They have the names and the meanings of `popfit-reference`'s.

#![allow(missing_docs)]

use super::number::{Domain, Floats, Integers};

/// A function of up to three values.
pub trait Function<D: Domain>: core::fmt::Debug {
    /// How many it takes.
    const INPUTS: usize;

    /// `None` if it has no value there.
    fn apply(a: D::Value, b: D::Value, c: D::Value) -> Option<D::Value>;
}

/// Declares each function, with its value for floats, for integers or for both.
macro_rules! functions {
    ($($name:ident $inputs:tt $($domain:ident: $value:expr),+;)*) => {$(
        #[derive(Clone, Copy, Debug)]
        pub struct $name;
        $(functions!(@one $name $inputs $domain $value);)+
    )*};
    (@one $name:ident ($($input:ident),+) $domain:ident $value:expr) => {
        impl Function<$domain> for $name {
            const INPUTS: usize = [$(stringify!($input)),+].len();

            #[inline(always)]
            fn apply(a: <$domain as Domain>::Value, b: <$domain as Domain>::Value, c: <$domain as Domain>::Value) -> Option<<$domain as Domain>::Value> {
                let [$($input,)+ ..] = [a, b, c];
                Some($value)
            }
        }
    };
}
pub(super) use functions;

/// The larger, or NaN if either is.
#[inline(always)]
pub fn larger(a: f32, b: f32) -> f32 {
    if b > a || b.is_nan() { b } else { a }
}

/// The smaller, or NaN if either is.
#[inline(always)]
pub fn smaller(a: f32, b: f32) -> f32 {
    if b < a || b.is_nan() { b } else { a }
}

fn truth(condition: bool) -> f32 {
    u8::from(condition).into()
}

/// Adding 2^23 leaves no bits for a fraction, and the addition rounds a half to the even number.
fn round(x: f32) -> f32 {
    if x.abs() < 8_388_608.0 { (x.abs() + 8_388_608.0 - 8_388_608.0).copysign(x) } else { x }
}

fn quantise(x: f32, scale: f32, zero: f32, [low, high]: [f32; 2]) -> f32 {
    let steps = round(x / scale) + zero;
    if steps > low { smaller(steps, high) } else { low }
}

functions! {
    Cast (x) Floats: x, Integers: x;
    Add (a, b) Floats: a + b, Integers: a.wrapping_add(b);
    Sub (a, b) Floats: a - b, Integers: a.wrapping_sub(b);
    Mul (a, b) Floats: a * b, Integers: a.wrapping_mul(b);
    Div (a, b) Floats: a / b, Integers: a.checked_div(b).or((b == -1).then_some(a))?;
    Rem (a, b) Floats: a % b, Integers: a.checked_rem(b).or((b == -1).then_some(0))?;
    Mod (a, b)
        Floats: if a % b != 0.0 && (a < 0.0) != (b < 0.0) { a % b + b } else { (a % b).copysign(b) },
        Integers: a.checked_rem(b).or((b == -1).then_some(0)).map(|rest| if rest != 0 && (rest < 0) != (b < 0) { rest + b } else { rest })?;
    Min (a, b) Floats: smaller(a, b), Integers: a.min(b);
    Max (a, b) Floats: larger(a, b), Integers: a.max(b);
    Clip (x, low, high) Floats: smaller(larger(x, low), high), Integers: x.max(low).min(high);
    Neg (x) Floats: -x, Integers: x.wrapping_neg();
    Abs (x) Floats: x.abs(), Integers: x.wrapping_abs();
    Sign (x) Floats: if x == 0.0 { 0.0 } else { x.signum() }, Integers: x.signum();
    Relu (x) Floats: larger(x, 0.0), Integers: x.max(0);
    Round (x) Floats: round(x);
    Floor (x) Floats: round(x) - truth(round(x) > x);
    Ceil (x) Floats: -(round(-x) - truth(round(-x) > -x));
    Reciprocal (x) Floats: 1.0 / x;
    Equal (a, b) Floats: truth(a == b), Integers: (a == b).into();
    Less (a, b) Floats: truth(a < b), Integers: (a < b).into();
    LessOrEqual (a, b) Floats: truth(a <= b), Integers: (a <= b).into();
    IsNan (x) Floats: truth(x.is_nan());
    Not (x) Integers: (x == 0).into();
    And (a, b) Integers: a & b;
    Or (a, b) Integers: a | b;
    Xor (a, b) Integers: a ^ b;
    Select (condition, a, b) Floats: if condition != 0.0 { a } else { b }, Integers: if condition != 0 { a } else { b };
    Dequantise (steps, scale, zero) Floats: (steps - zero) * scale;
    QuantiseI8 (x, scale, zero) Floats: quantise(x, scale, zero, [-128.0, 127.0]);
    QuantiseU8 (x, scale, zero) Floats: quantise(x, scale, zero, [0.0, 255.0]);
    QuantiseI16 (x, scale, zero) Floats: quantise(x, scale, zero, [-32768.0, 32767.0]);
    QuantiseU16 (x, scale, zero) Floats: quantise(x, scale, zero, [0.0, 65535.0]);
}
