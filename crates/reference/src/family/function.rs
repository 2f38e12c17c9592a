//! Elementwise functions.

use alloc::string::{String, ToString};
use alloc::vec;
use alloc::vec::Vec;
use core::cmp::Ordering::{self, Equal, Greater, Less};
use core::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use serde::{Deserialize, Serialize};
use tensor::{DType, Scalar, Shape, TensorType};

use crate::definition::{Evaluate, Plan};
use crate::error::{invalid, require};
use crate::operands::Operands;
use crate::shapes::{broadcast, broadcast_layout, same_dtype, same_float};
use crate::{Definition, Error, math, random};

/// Declares [`Function`] from one line per function: its name, number of inputs and type rule.
macro_rules! functions {
    ($($(#[doc = $doc:literal])* $name:ident: $arity:literal $rule:ident,)*) => {
        /// A function of one element from each input. Inputs broadcast by NumPy's rule.
        ///
        /// Integers wrap, and NaN propagates.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum Function {
            $($(#[doc = $doc])* $name,)*
            /// Converts to this type. Fractions are dropped, and anything but zero is true.
            Cast(DType),
            /// The same bits as this type, which is as wide.
            BitCast(DType),
            /// `round(x / scale) + zero`, saturated to this integer type of up to 16 bits, which is also that
            /// of `zero`. The quotient is in `f32`, a half rounds to the even step, and NaN gives the lowest.
            Quantise(DType),
            /// `x`, or zero times `x` in this many 2^32nds of all cases, from the inputs `x`, a `u64` key for each line along the last
            /// axis and an `i64` counter along it. It is its own gradient, so no mask is stored.
            Drop(u32),
        }

        impl Function {
            /// The name of every function, so that a test can check that it covers them all.
            pub const NAMES: &[&str] = &[$(stringify!($name),)* "Cast", "BitCast", "Quantise", "Drop"];

            fn declaration(self) -> (&'static str, usize, Rule) {
                match self {
                    $(Self::$name => (stringify!($name), $arity, Rule::$rule),)*
                    Self::Cast(dtype) => ("Cast", 1, Rule::Cast(dtype)),
                    Self::BitCast(dtype) => ("BitCast", 1, Rule::BitCast(dtype)),
                    Self::Quantise(dtype) => ("Quantise", 3, Rule::Quantise(dtype)),
                    Self::Drop(_) => ("Drop", 3, Rule::Drop),

                }
            }
        }
    };
}

functions! {
    /// `a + b`
    Add: 2 Number,
    /// `a - b`
    Sub: 2 Number,
    /// `a * b`
    Mul: 2 Number,
    /// `a / b`. Integers round towards zero, and refuse a divisor of zero.
    Div: 2 Number,
    /// The remainder of `a / b` that has the sign of `a`.
    Rem: 2 Number,
    /// The remainder of `a / b` that has the sign of `b`.
    Mod: 2 Number,
    /// `a` to the power `b`, which may be of another type.
    Pow: 2 Power,
    /// The smaller.
    Min: 2 Same,
    /// The larger.
    Max: 2 Same,
    /// `min(max(x, low), high)`
    Clip: 3 Number,
    /// `-x`
    Neg: 1 Number,
    /// `|x|`
    Abs: 1 Number,
    /// -1, 0 or 1, as `x` is below, at or above zero.
    Sign: 1 Number,
    /// `max(x, 0)`
    Relu: 1 Number,
    /// Rounds down.
    Floor: 1 Float,
    /// Rounds up.
    Ceil: 1 Float,
    /// Rounds to the nearest integer, and a half to the even one.
    Round: 1 Float,
    /// `1 / x`
    Reciprocal: 1 Float,
    /// The square root.
    Sqrt: 1 Float,
    /// `e` to the power `x`.
    Exp: 1 Float,
    /// The natural logarithm.
    Log: 1 Float,
    /// The sine.
    Sin: 1 Float,
    /// The cosine.
    Cos: 1 Float,
    /// `exp(x) - 1`, which stays exact near zero.
    Expm1: 1 Float,
    /// `log(1 + x)`, which stays exact near zero.
    Log1p: 1 Float,
    /// The tangent.
    Tan: 1 Float,
    /// The inverse sine.
    Asin: 1 Float,
    /// The inverse cosine.
    Acos: 1 Float,
    /// The inverse tangent.
    Atan: 1 Float,
    /// The hyperbolic sine.
    Sinh: 1 Float,
    /// The hyperbolic cosine.
    Cosh: 1 Float,
    /// The inverse hyperbolic sine.
    Asinh: 1 Float,
    /// The inverse hyperbolic cosine.
    Acosh: 1 Float,
    /// The inverse hyperbolic tangent.
    Atanh: 1 Float,
    /// The hyperbolic tangent.
    Tanh: 1 Float,
    /// `1 / (1 + exp(-x))`
    Sigmoid: 1 Float,
    /// The error function.
    Erf: 1 Float,
    /// `x` times the normal distribution's integral up to `x`.
    Gelu: 1 Float,
    /// The usual approximation of GELU by a hyperbolic tangent.
    GeluTanh: 1 Float,
    /// `a == b`
    Equal: 2 Predicate,
    /// `a < b`
    Less: 2 Predicate,
    /// `a <= b`
    LessOrEqual: 2 Predicate,
    /// Whether `x` is NaN.
    IsNan: 1 Predicate,
    /// `!x`
    Not: 1 Logic,
    /// `a && b`
    And: 2 Logic,
    /// `a || b`
    Or: 2 Logic,
    /// `a != b`
    Xor: 2 Logic,
    /// The bits that both have.
    BitAnd: 2 Bits,
    /// The bits that either has.
    BitOr: 2 Bits,
    /// The bits that just one has.
    BitXor: 2 Bits,
    /// `a << b`. A negative `b`, or one beyond the type's width, shifts everything out.
    ShiftLeft: 2 Bits,
    /// `a >> b`, filled with the sign. A negative `b`, or one beyond the type's width, shifts everything out.
    ShiftRight: 2 Bits,
    /// `if condition { a } else { b }`
    Select: 3 Select,
    /// `(q - zero) * scale`, from the inputs `q`, `scale` and `zero`. The integers have up to 16 bits.
    Dequantise: 3 Dequantise,
    /// An `f32` between zero and one that seems random, from a `u64` key and an `i64` counter. It has no state, so it
    /// can be split and computed again like any other function.
    Uniform: 2 Uniform,
}

/// Which element types a function takes and gives.
#[derive(Clone, Copy)]
enum Rule {
    Same,
    Number,
    Float,
    Logic,
    Predicate,
    Power,
    Select,
    Bits,
    Cast(DType),
    BitCast(DType),
    Quantise(DType),
    Dequantise,
    Uniform,
    Drop,
}

impl Rule {
    fn result(self, inputs: &[&TensorType]) -> Result<DType, Error> {
        let first = inputs[0].dtype;
        match self {
            Self::Number | Self::Power if first == DType::Bool => {
                Err(invalid!("it takes numbers, not {first}"))
            }
            Self::Logic | Self::Select if first != DType::Bool => Err(invalid!("it takes bool, not {first}")),
            Self::Bits if !first.is_integer() => Err(invalid!("it takes integers, not {first}")),
            Self::BitCast(dtype) if dtype.bits() != first.bits() => {
                Err(invalid!("{first} and {dtype} differ in width"))
            }
            Self::Same | Self::Number | Self::Logic | Self::Bits => same_dtype(inputs),
            Self::Float => same_float(inputs),
            Self::Predicate => same_dtype(inputs).map(|_| DType::Bool),
            Self::Quantise(dtype) => {
                let fits = [first, inputs[1].dtype, inputs[2].dtype] == [DType::F32, DType::F32, dtype];
                require!(fits && is_quantised(dtype), "it cannot quantise {inputs:?} to {dtype}");
                Ok(dtype)
            }
            Self::Dequantise => {
                require!(is_quantised(same_dtype(&[inputs[0], inputs[2]])?), "it cannot dequantise {first}");
                same_float(&inputs[1..2])
            }
            Self::Uniform => {
                require!(
                    (first, inputs[1].dtype) == (DType::U64, DType::I64),
                    "{inputs:?} are no key and counter"
                );
                Ok(DType::F32)
            }
            Self::Drop => Self::Uniform.result(&inputs[1..]).and(same_float(&inputs[..1])),
            Self::Power => Ok(first),
            Self::Select => same_dtype(&inputs[1..]),
            Self::Cast(dtype) | Self::BitCast(dtype) => Ok(dtype),
        }
    }
}

fn is_quantised(dtype: DType) -> bool {
    dtype.is_integer() && dtype.size() <= 2
}

impl Function {
    /// Its value at one element of each input; the rest of `arguments` is ignored.
    /// `None` for an integer divided by zero, and for [`BitCast`](Self::BitCast), since a [`Scalar`] has no width.
    pub fn at(self, arguments: [Scalar; 3]) -> Option<Scalar> {
        let [a, b, c] = arguments;
        let float = |function: fn(f64) -> f64| Scalar::Float(function(a.to_f64()));
        let either = |integers: fn(i128, i128) -> Option<i128>, floats: fn(f64, f64) -> f64| match (a, b) {
            (Scalar::Int(a), Scalar::Int(b)) => integers(a, b).map(Scalar::Int),
            _ => Some(Scalar::Float(floats(a.to_f64(), b.to_f64()))),
        };
        let negated = || match a {
            Scalar::Int(value) => Scalar::Int(value.wrapping_neg()),
            Scalar::Float(value) => Scalar::Float(-value),
        };
        let bits = |function: fn(i128, i128) -> i128| Scalar::Int(function(a.to_int(), b.to_int()));
        let zero = if matches!(a, Scalar::Int(_)) { Scalar::Int(0) } else { Scalar::Float(0.0) };
        Some(match self {
            Self::Add => either(|a, b| Some(a.wrapping_add(b)), |a, b| a + b)?,
            Self::Sub => either(|a, b| Some(a.wrapping_sub(b)), |a, b| a - b)?,
            Self::Mul => either(|a, b| Some(a.wrapping_mul(b)), |a, b| a * b)?,
            Self::Div => either(i128::checked_div, |a, b| a / b)?,
            Self::Rem => either(i128::checked_rem, |a, b| a % b)?,
            Self::Mod => either(
                |a, b| a.checked_rem(b)?.checked_add(b)?.checked_rem(b),
                |a, b| if a % b != 0.0 && (a < 0.0) != (b < 0.0) { a % b + b } else { (a % b).copysign(b) },
            )?,
            Self::Pow => either(integer_power, math::powf)?,
            Self::Min => extreme(a, b, Less),
            Self::Max => extreme(a, b, Greater),
            Self::Clip => extreme(extreme(a, b, Greater), c, Less),
            Self::Neg => negated(),
            Self::Abs if a.to_f64().is_sign_negative() => negated(),
            Self::Abs | Self::Cast(_) => a,
            Self::BitCast(_) => return None,
            Self::Sign => match a {
                Scalar::Int(value) => Scalar::Int(value.signum()),
                Scalar::Float(value) => Scalar::Float(if value == 0.0 { 0.0 } else { value.signum() }),
            },
            Self::Relu => extreme(a, zero, Greater),
            Self::Floor => float(math::floor),
            Self::Ceil => float(math::ceil),
            Self::Round => float(math::round_ties_even),
            Self::Reciprocal => float(f64::recip),
            Self::Sqrt => float(math::sqrt),
            Self::Exp => float(math::exp),
            Self::Log => float(math::ln),
            Self::Sin => float(math::sin),
            Self::Cos => float(math::cos),
            Self::Expm1 => float(math::exp_m1),
            Self::Log1p => float(math::ln_1p),
            Self::Tan => float(math::tan),
            Self::Asin => float(math::asin),
            Self::Acos => float(math::acos),
            Self::Atan => float(math::atan),
            Self::Sinh => float(math::sinh),
            Self::Cosh => float(math::cosh),
            Self::Asinh => float(libm::asinh),
            Self::Acosh => float(libm::acosh),
            Self::Atanh => float(libm::atanh),
            Self::Tanh => float(math::tanh),
            Self::Sigmoid => float(|x| 1.0 / (1.0 + math::exp(-x))),
            Self::Erf => float(libm::erf),
            Self::Gelu => float(|x| 0.5 * x * libm::erfc(-x * FRAC_1_SQRT_2)),
            Self::GeluTanh => float(|x| {
                0.5 * x * (1.0 + math::tanh(FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * (x + 0.044715 * (x * x * x))))
            }),
            Self::Equal => (a.compare(b) == Some(Equal)).into(),
            Self::Less => (a.compare(b) == Some(Less)).into(),
            Self::LessOrEqual => a.compare(b).is_some_and(Ordering::is_le).into(),
            Self::IsNan => a.to_f64().is_nan().into(),
            Self::Not => (!a.is_true()).into(),
            Self::And => (a.is_true() && b.is_true()).into(),
            Self::Or => (a.is_true() || b.is_true()).into(),
            Self::Xor => (a.is_true() != b.is_true()).into(),
            Self::BitAnd => bits(|a, b| a & b),
            Self::BitOr => bits(|a, b| a | b),
            Self::BitXor => bits(|a, b| a ^ b),
            Self::ShiftLeft => bits(|a, b| if (0..64).contains(&b) { a << b } else { 0 }),
            Self::ShiftRight => bits(|a, b| a >> if (0..64).contains(&b) { b } else { 64 }),
            Self::Uniform => Scalar::Float(random::uniform(a.to_int() as u64, b.to_int() as u64)),
            Self::Drop(share) => {
                let is_kept = random::is_kept(random::scrambled(b.to_int() as u64), c.to_int() as u32, share);
                Scalar::Float(a.to_f64() * f64::from(u8::from(is_kept)))
            }
            Self::Select if a.is_true() => b,
            Self::Select => c,
            Self::Quantise(dtype) => {
                let ((low, high), quotient) = (dtype.bounds()?, a.to_f64() as f32 / b.to_f64() as f32);
                let steps = math::round_ties_even(quotient.into()) + c.to_f64();
                Scalar::Int((steps.max(low as f64).min(high as f64) as i64).into())
            }
            Self::Dequantise => Scalar::Float((a.to_f64() - c.to_f64()) * b.to_f64()),
        })
    }

    /// Evaluates the four operations on floats that are dense or single, and says whether it did. Folding a model's batch
    /// norms and scales is mostly this.
    fn run_arithmetic(self, io: &mut Operands<'_>) -> bool {
        let operation: fn(f64, f64) -> f64 = match self {
            Self::Add => |a, b| a + b,
            Self::Sub => |a, b| a - b,
            Self::Mul => |a, b| a * b,
            Self::Div => |a, b| a / b,
            _ => return false,
        };
        let ([a, b], count) = (io.inputs.first(), io.output.element_count());
        let lens = [a, b].map(|input| input.bytes.len() / input.dtype.size());
        if !a.dtype.is_float() || lens.iter().any(|&len| len != count && len != 1) {
            return false;
        }
        for index in 0..count {
            io.output.set(index, operation(a.float(index.min(lens[0] - 1)), b.float(index.min(lens[1] - 1))));
        }
        true
    }

    /// Combines element `to` of `target` with element `from` of `source`, in place.
    pub(super) fn update(self, dtype: DType, target: &mut [u8], to: usize, source: &[u8], from: usize) {
        let (old, update) = (Scalar::read(dtype, target, to), Scalar::read(dtype, source, from));
        self.at([old, update, update]).unwrap_or(old).write(dtype, target, to);
    }
}

/// The one that is further towards `side`, or NaN if either is.
fn extreme(a: Scalar, b: Scalar, side: Ordering) -> Scalar {
    match b.compare(a) {
        None => Scalar::Float(f64::NAN),
        Some(order) if order == side => b,
        Some(_) => a,
    }
}

fn integer_power(base: i128, exponent: i128) -> Option<i128> {
    match u32::try_from(exponent) {
        Ok(exponent) => Some(base.wrapping_pow(exponent)),
        Err(_) if base.abs() == 1 => Some(if exponent % 2 == 0 { 1 } else { base }),
        Err(_) => (base != 0 || exponent > 0).then_some(0),
    }
}

impl Definition for Function {
    fn name(&self) -> &'static str {
        self.declaration().0
    }

    fn attributes(&self) -> String {
        if let Self::Cast(dtype) | Self::BitCast(dtype) | Self::Quantise(dtype) = self {
            dtype.to_string()
        } else {
            String::new()
        }
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        let (_, arity, rule) = self.declaration();
        require!(inputs.len() == arity, "it takes {arity} inputs, but has {}", inputs.len());
        let shape = inputs.iter().try_fold(Shape::default(), |shape, ty| broadcast(&shape, &ty.shape))?;
        Ok(vec![TensorType::new(rule.result(inputs)?, shape)])
    }
}

impl Evaluate for Function {
    fn plan(&self, inputs: &[TensorType], output: &TensorType) -> Result<Plan, Error> {
        if let Self::BitCast(_) = self {
            return Ok(Plan::default().updating(0).unaligned());
        }
        let layouts = inputs.iter().map(|ty| broadcast_layout(&ty.shape, &output.shape));
        Ok(Plan::with_layouts(layouts.collect::<Result<crate::definition::Layouts, _>>()?).unaligned())
    }

    fn run(&self, mut io: Operands<'_>) -> Result<(), Error> {
        if let Self::BitCast(_) = self {
            return Ok(());
        }
        let is_done = match *self {
            Self::Uniform => random::run_uniform(&mut io),
            Self::Drop(share) => random::run_drop(&mut io, share),
            _ => self.run_arithmetic(&mut io),
        };
        if is_done {
            return Ok(());
        }
        let mut cursors = [0, 1, 2]
            .map(|input| io.layouts.get(input).map(|layout| (io.inputs.get(input), layout.positions())));
        let mut arguments = [Scalar::Int(0); 3];
        for index in 0..io.output.element_count() {
            for (argument, (input, positions)) in arguments.iter_mut().zip(cursors.iter_mut().flatten()) {
                *argument = input.scalar(positions.next().unwrap_or_default());
            }
            let value = self.at(arguments).ok_or_else(|| invalid!("an integer is divided by zero"))?;
            value.write(io.output.dtype, io.output.bytes, index);
        }
        Ok(())
    }
}
