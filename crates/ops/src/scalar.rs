//! One element of any type, wide enough to hold them all.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};

use ir_core::{DType, Data, Element, TensorType, bf16, f16};

/// One element of any type. Booleans are the integers 0 and 1.
///
/// Equality compares bits, so that it can be part of a key; [`compare`](Self::compare) compares numbers.
#[derive(Clone, Copy, Debug)]
pub enum Scalar {
    /// An integer or a boolean.
    Int(i128),
    /// A floating-point number.
    Float(f64),
}

/// An element type, as plain evaluation handles it.
pub(crate) trait Number: Element {
    /// What sums of products are kept in: `f64`, or a wrapping integer.
    type Wide: Copy + Default + std::ops::Add<Output = Self::Wide> + std::ops::Mul<Output = Self::Wide>;

    fn widen(self) -> Self::Wide;
    fn narrow(wide: Self::Wide) -> Self;
    fn to_scalar(self) -> Scalar;
    fn from_scalar(scalar: Scalar) -> Self;
}

macro_rules! integers {
    ($($ty:ty),*) => {$(
        impl Number for $ty {
            type Wide = std::num::Wrapping<i64>;

            fn widen(self) -> Self::Wide {
                std::num::Wrapping(self as i64)
            }
            fn narrow(wide: Self::Wide) -> Self {
                wide.0 as Self
            }
            fn to_scalar(self) -> Scalar {
                Scalar::Int(self.into())
            }
            fn from_scalar(scalar: Scalar) -> Self {
                scalar.to_int() as Self
            }
        }
    )*};
}

macro_rules! floats {
    ($($ty:ty => $narrow:expr),*) => {$(
        impl Number for $ty {
            type Wide = f64;

            fn widen(self) -> f64 {
                self.into()
            }
            fn narrow(wide: f64) -> Self {
                $narrow(wide)
            }
            fn to_scalar(self) -> Scalar {
                Scalar::Float(self.into())
            }
            fn from_scalar(scalar: Scalar) -> Self {
                $narrow(scalar.to_f64())
            }
        }
    )*};
}

integers!(i8, i16, i32, i64, u8, u16, u32, u64);
floats!(f16 => f16::from_f64, bf16 => bf16::from_f64, f32 => |wide| wide as f32, f64 => |wide| wide);

/// A type of floats, for evaluations that real models spend time in: they compute in `f32` unless it is `f64`.
pub(crate) trait Real: Number<Wide = f64> {
    type Working: Real + ndarray::NdFloat + std::iter::Sum;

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
        $crate::scalar::with_types!($dtype, $T => $body; F16: ir_core::f16, BF16: ir_core::bf16, F64: f64; f32)
    };
}

/// Evaluates `$body` with `$T` as the Rust type that holds `$dtype`.
macro_rules! with_number {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::scalar::with_types!($dtype, $T => $body; F16: ir_core::f16, BF16: ir_core::bf16, F32: f32, F64: f64,
            I8: i8, I16: i16, I32: i32, I64: i64, U16: u16, U32: u32, U64: u64; u8)
    };
}

macro_rules! with_types {
    ($dtype:expr, $T:ident => $body:expr; $($variant:ident: $ty:ty),*; $otherwise:ty) => {
        match $dtype {
            $(ir_core::DType::$variant => {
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

pub(crate) use {with_float, with_number, with_types};

impl Scalar {
    /// Every element of a value, in row-major order.
    pub fn elements(data: &Data) -> impl ExactSizeIterator<Item = Self> + Clone {
        Self::in_bytes(data.ty().dtype, data.bytes())
    }

    /// The elements of this type that some bytes hold. They need not be aligned.
    pub fn in_bytes(dtype: DType, bytes: &[u8]) -> impl ExactSizeIterator<Item = Self> + Clone {
        (0..bytes.len() / dtype.size()).map(move |index| Self::read(dtype, bytes, index))
    }

    /// Writes as many elements as there are and as fit, each converted as a cast would.
    pub fn fill(dtype: DType, bytes: &mut [u8], elements: impl IntoIterator<Item = Self>) {
        (0..bytes.len() / dtype.size())
            .zip(elements)
            .for_each(|(index, element)| element.write(dtype, bytes, index));
    }

    /// The one number that every element of a value is, if it has elements and they are all alike.
    pub fn uniform(data: &Data) -> Option<Self> {
        let (bytes, size) = (data.bytes(), data.ty().dtype.size());
        let first = Self::elements(data).next()?;
        (bytes[size..] == bytes[..bytes.len() - size]).then_some(first)
    }

    /// A value of type `ty` with these elements, each converted as a cast would. Any that are missing are zero.
    pub fn collect(ty: TensorType, elements: impl IntoIterator<Item = Self>) -> Result<Data, ir_core::Error> {
        let dtype = ty.dtype;
        Data::build(ty, |bytes| Self::fill(dtype, bytes, elements))
    }

    /// The nearest `f64`.
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Int(value) => value as f64,
            Self::Float(value) => value,
        }
    }

    /// The integer, with any fraction dropped.
    pub fn to_int(self) -> i128 {
        match self {
            Self::Int(value) => value,
            Self::Float(value) => value as i128,
        }
    }

    /// Whether it is anything but zero.
    pub fn is_true(self) -> bool {
        self.to_f64() != 0.0
    }

    /// Its order as a number. `None` if either is NaN.
    pub fn compare(self, other: Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Int(ours), Self::Int(theirs)) => Some(ours.cmp(&theirs)),
            _ => self.to_f64().partial_cmp(&other.to_f64()),
        }
    }

    /// Element `index` of bytes that need not be aligned.
    pub(crate) fn read(dtype: DType, bytes: &[u8], index: usize) -> Self {
        if dtype == DType::Bool {
            return (bytes[index] != 0).into();
        }
        with_number!(dtype, T => {
            bytemuck::pod_read_unaligned::<T>(&bytes[index * size_of::<T>()..][..size_of::<T>()]).to_scalar()
        })
    }

    pub(crate) fn write(self, dtype: DType, bytes: &mut [u8], index: usize) {
        let value = if dtype == DType::Bool { self.is_true().into() } else { self };
        with_number!(dtype, T => {
            bytes[index * size_of::<T>()..][..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&T::from_scalar(value)));
        });
    }

    fn bits(self) -> (bool, i128) {
        match self {
            Self::Int(value) => (false, value),
            Self::Float(value) => (true, value.to_bits().into()),
        }
    }
}

impl PartialEq for Scalar {
    fn eq(&self, other: &Self) -> bool {
        self.bits() == other.bits()
    }
}

impl Eq for Scalar {}

impl Hash for Scalar {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.bits().hash(state);
    }
}

impl From<bool> for Scalar {
    fn from(value: bool) -> Self {
        Self::Int(value.into())
    }
}

impl From<i64> for Scalar {
    fn from(value: i64) -> Self {
        Self::Int(value.into())
    }
}

impl From<f64> for Scalar {
    fn from(value: f64) -> Self {
        Self::Float(value)
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Int(value) => value.fmt(f),
            // Most numbers began as an `f32`, whose digits are fewer.
            Self::Float(value) if f64::from(value as f32) == value => write!(f, "{:?}", value as f32),
            Self::Float(value) => write!(f, "{value:?}"),
        }
    }
}
