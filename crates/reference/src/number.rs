//! Dispatch from an element type to a Rust type.
//!
//! Each use compiles its body once for each type, so it is for inner loops whose speed matters. Other code reads and
//! writes elements through [`Input`](crate::operands::Input) and [`Output`](crate::operands::Output).

use tensor::{Element, Scalar, bf16, f16};

/// An element type, for the few inner loops that are compiled once for each type.
pub(crate) trait Number: Element {
    /// What sums of products are kept in: `f64`, or a wrapping integer.
    type Wide: Copy + Default + core::ops::Add<Output = Self::Wide> + core::ops::Mul<Output = Self::Wide>;

    fn widen(self) -> Self::Wide;
    fn narrow(wide: Self::Wide) -> Self;
    fn to_scalar(self) -> Scalar;
}

macro_rules! integers {
    ($($ty:ty),*) => {$(
        impl Number for $ty {
            type Wide = core::num::Wrapping<i64>;

            #[inline]
            fn widen(self) -> Self::Wide {
                core::num::Wrapping(self as i64)
            }
            #[inline]
            fn narrow(wide: Self::Wide) -> Self {
                wide.0 as Self
            }
            #[inline]
            fn to_scalar(self) -> Scalar {
                Scalar::Int(self.into())
            }
        }
    )*};
}

macro_rules! floats {
    ($($ty:ty => $narrow:expr),*) => {$(
        impl Number for $ty {
            type Wide = f64;

            #[inline]
            fn widen(self) -> f64 {
                self.into()
            }
            #[inline]
            fn narrow(wide: f64) -> Self {
                $narrow(wide)
            }
            #[inline]
            fn to_scalar(self) -> Scalar {
                Scalar::Float(self.into())
            }
        }
    )*};
}

integers!(i8, i16, i32, i64, u8, u16, u32, u64);
floats!(f16 => f16::from_f64, bf16 => bf16::from_f64, f32 => |wide| wide as f32, f64 => |wide| wide);

/// A floating-point type. Its working type is `f64` for `f64`, and `f32` for the others.
pub(crate) trait Real: Number<Wide = f64> {
    type Working: Real
        + core::ops::Add<Output = Self::Working>
        + core::ops::Mul<Output = Self::Working>
        + core::iter::Sum;

    fn load(self) -> Self::Working;
    fn store(working: Self::Working) -> Self;

    fn working(value: f64) -> Self::Working {
        Number::narrow(value)
    }
}

macro_rules! reals {
    ($($ty:ty: $working:ty => $store:expr),*) => {$(
        impl Real for $ty {
            type Working = $working;

            #[inline]
            fn load(self) -> $working {
                self.into()
            }
            #[inline]
            fn store(working: $working) -> Self {
                $store(working)
            }
        }
    )*};
}

reals!(f16: f32 => f16::from_f32, bf16: f32 => bf16::from_f32, f32: f32 => f32::from, f64: f64 => f64::from);

/// Evaluates `$body` with `$T` as the Rust type of a floating-point `$dtype`.
macro_rules! with_float {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::number::with_types!($dtype, $T => $body; F16: tensor::f16, BF16: tensor::bf16, F64: f64; f32)
    };
}

/// Evaluates `$body` with `$T` as the Rust type that holds `$dtype`.
macro_rules! with_number {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::number::with_types!($dtype, $T => $body; F16: tensor::f16, BF16: tensor::bf16, F32: f32, F64: f64,
            I8 | I4 | I2: i8, I16: i16, I32: i32, I64: i64, U16: u16, U32: u32, U64: u64; u8)
    };
}

/// As `with_number`, but every integer is unsigned: wrapping sums and products have the same bits either way.
macro_rules! with_wrapping {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::number::with_types!($dtype, $T => $body; F16: tensor::f16, BF16: tensor::bf16, F32: f32, F64: f64,
            I16 | U16: u16, I32 | U32: u32, I64 | U64: u64; u8)
    };
}

macro_rules! with_types {
    ($dtype:expr, $T:ident => $body:expr; $($($variant:ident)|+: $ty:ty),*; $otherwise:ty) => {
        match $dtype {
            $($(tensor::DType::$variant)|+ => {
                type $T = $ty;
                $body
            })*
            _ => {
                type $T = $otherwise;
                $body
            }
        }
    };
}

pub(crate) use {with_float, with_number, with_types, with_wrapping};
