//! One element of any type, wide enough to hold them all.

use core::cmp::Ordering;
use core::fmt;
use core::hash::{Hash, Hasher};

use half::{bf16, f16};
use serde::{Deserialize, Serialize};

use crate::DType;

/// One element of any type. Booleans are the integers 0 and 1.
///
/// Equality compares bits, so that it can be part of a key; [`compare`](Self::compare) compares numbers.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Scalar {
    /// An integer or a boolean.
    Int(i128),
    /// A floating-point number.
    Float(f64),
}

impl Scalar {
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

    /// The nearest `f64`.
    #[inline]
    pub fn to_f64(self) -> f64 {
        // Converting an `i128` is a slow library call, which the compiler would otherwise make for floats too.
        #[cold]
        #[inline(never)]
        fn wide(value: i128) -> f64 {
            value as f64
        }
        match self {
            Self::Int(value) => i64::try_from(value).map_or_else(|_| wide(value), |value| value as f64),
            Self::Float(value) => value,
        }
    }

    /// The integer, with any fraction dropped.
    #[inline]
    pub fn to_int(self) -> i128 {
        match self {
            Self::Int(value) => value,
            Self::Float(value) => value as i128,
        }
    }

    /// Whether it is anything but zero.
    #[inline]
    pub fn is_true(self) -> bool {
        self.to_f64() != 0.0
    }

    /// Its order as a number. `None` if either is NaN.
    #[inline]
    pub fn compare(self, other: Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Int(ours), Self::Int(theirs)) => Some(ours.cmp(&theirs)),
            _ => self.to_f64().partial_cmp(&other.to_f64()),
        }
    }

    /// Element `index` of bytes that need not be aligned.
    ///
    /// # Panics
    /// If the bytes end before that element does.
    #[inline]
    pub fn read(dtype: DType, bytes: &[u8], index: usize) -> Self {
        macro_rules! read {
            ($ty:ty) => {
                <$ty>::from_ne_bytes(bytes.as_chunks().0[index]).into()
            };
        }
        match dtype {
            DType::Bool => (bytes[index] != 0).into(),
            DType::I8 | DType::I4 | DType::I2 => Self::Int(read!(i8)),
            DType::I16 => Self::Int(read!(i16)),
            DType::I32 => Self::Int(read!(i32)),
            DType::I64 => Self::Int(read!(i64)),
            DType::U8 | DType::U4 | DType::U2 => Self::Int(read!(u8)),
            DType::U16 => Self::Int(read!(u16)),
            DType::U32 => Self::Int(read!(u32)),
            DType::U64 => Self::Int(read!(u64)),
            DType::F16 => Self::Float(read!(f16)),
            DType::BF16 => Self::Float(read!(bf16)),
            DType::F32 => Self::Float(read!(f32)),
            DType::F64 => Self::Float(f64::from_ne_bytes(bytes.as_chunks().0[index])),
        }
    }

    /// Stores it as element `index` of bytes that need not be aligned, converted as a cast would.
    ///
    /// # Panics
    /// If the bytes end before that element does.
    #[inline]
    pub fn write(self, dtype: DType, bytes: &mut [u8], index: usize) {
        macro_rules! store {
            ($value:expr) => {
                bytes.as_chunks_mut().0[index] = $value.to_ne_bytes()
            };
        }
        match dtype {
            DType::Bool => bytes[index] = self.is_true().into(),
            DType::I8 | DType::U8 => store!(self.to_int() as u8),
            DType::I4 | DType::I2 => {
                store!((self.to_int() as i8) << (8 - dtype.bits()) >> (8 - dtype.bits()))
            }
            DType::U4 | DType::U2 => store!(self.to_int() as u8 % (1 << dtype.bits())),
            DType::I16 | DType::U16 => store!(self.to_int() as u16),
            DType::I32 | DType::U32 => store!(self.to_int() as u32),
            DType::I64 | DType::U64 => store!(self.to_int() as u64),
            DType::F16 => store!(f16::from_f64(self.to_f64())),
            DType::BF16 => store!(bf16::from_f64(self.to_f64())),
            DType::F32 => store!(self.to_f64() as f32),
            DType::F64 => store!(self.to_f64()),
        }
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
    #[inline]
    fn from(value: bool) -> Self {
        Self::Int(value.into())
    }
}

impl From<i64> for Scalar {
    #[inline]
    fn from(value: i64) -> Self {
        Self::Int(value.into())
    }
}

impl From<f64> for Scalar {
    #[inline]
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
