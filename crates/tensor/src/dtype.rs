//! Element types.

use alloc::format;
use core::fmt;

use half::{bf16, f16};
use serde::{Deserialize, Serialize};

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum DType {
    /// One byte: zero is false, anything else true.
    Bool,
    /// Signed, 8 bits.
    I8,
    /// Signed, 16 bits.
    I16,
    /// Signed, 32 bits.
    I32,
    /// Signed, 64 bits.
    I64,
    /// Unsigned, 8 bits.
    U8,
    /// Unsigned, 16 bits.
    U16,
    /// Unsigned, 32 bits.
    U32,
    /// Unsigned, 64 bits.
    U64,
    /// IEEE half precision.
    F16,
    /// The upper half of an `f32`.
    BF16,
    /// IEEE single precision.
    F32,
    /// IEEE double precision.
    F64,
    /// Signed, 4 bits. Like the other types of under 8 bits, each element has a byte to itself.
    I4,
    /// Unsigned, 4 bits.
    U4,
    /// Signed, 2 bits.
    I2,
    /// Unsigned, 2 bits.
    U2,
}

impl DType {
    /// Bytes per element.
    #[inline]
    pub fn size(self) -> usize {
        match self {
            Self::Bool | Self::I8 | Self::U8 | Self::I4 | Self::U4 | Self::I2 | Self::U2 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::BF16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    /// The bits that hold an element's value.
    #[inline]
    pub fn bits(self) -> usize {
        match self {
            Self::I4 | Self::U4 => 4,
            Self::I2 | Self::U2 => 2,
            _ => 8 * self.size(),
        }
    }

    /// The type that it is stored as: a byte for an integer of under 8 bits, and otherwise itself.
    #[inline]
    pub fn storage(self) -> Self {
        match self {
            Self::I4 | Self::I2 => Self::I8,
            Self::U4 | Self::U2 => Self::U8,
            other => other,
        }
    }

    /// Whether it is `i8` or `u8`.
    pub fn is_byte(self) -> bool {
        matches!(self, Self::I8 | Self::U8)
    }

    /// The lowest and the highest value of an integer type.
    #[inline]
    pub fn bounds(self) -> Option<(i128, i128)> {
        let count = 1i128 << self.bits();
        match self.storage() {
            Self::U8 | Self::U16 | Self::U32 | Self::U64 => Some((0, count - 1)),
            Self::I8 | Self::I16 | Self::I32 | Self::I64 => Some((-count / 2, count / 2 - 1)),
            _ => None,
        }
    }

    /// Whether it is a floating-point type.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// Whether it is a signed or unsigned integer type.
    pub fn is_integer(self) -> bool {
        !self.is_float() && self != Self::Bool
    }

    /// Whether its elements are read and written as `T`.
    pub fn is_stored_as<T: Element>(self) -> bool {
        self.storage() == T::DTYPE || (self, T::DTYPE) == (Self::Bool, Self::U8)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// A Rust type that holds one element.
///
/// Booleans are held as `u8`, because an arena's bytes may be anything and a `bool` may not.
pub trait Element: sealed::Sealed + PartialOrd + fmt::Debug + Send + Sync {
    /// The element type that it stands for.
    const DTYPE: DType;
}

mod sealed {
    pub trait Sealed: bytemuck::Pod {}
}

macro_rules! elements {
    ($($rust:ty => $dtype:ident),*) => {$(
        impl sealed::Sealed for $rust {}
        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}

elements!(
    i8 => I8, i16 => I16, i32 => I32, i64 => I64, u8 => U8, u16 => U16, u32 => U32, u64 => U64,
    f16 => F16, bf16 => BF16, f32 => F32, f64 => F64
);
