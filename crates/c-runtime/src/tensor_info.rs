//! Types and shapes as C sees them.

use std::ffi::c_char;

use tensor::DType;

use crate::status::{Failure, elements};

/// The most axes that a tensor has.
pub const POPFIT_MAX_RANK: usize = 16;

/// The type of a tensor's elements, with ONNX's numbers. An integer of under 8 bits has a byte to itself.
pub type popfit_type = i32;
/// `float`
pub const POPFIT_F32: popfit_type = 1;
/// `uint8_t`
pub const POPFIT_U8: popfit_type = 2;
/// `int8_t`
pub const POPFIT_I8: popfit_type = 3;
/// `uint16_t`
pub const POPFIT_U16: popfit_type = 4;
/// `int16_t`
pub const POPFIT_I16: popfit_type = 5;
/// `int32_t`
pub const POPFIT_I32: popfit_type = 6;
/// `int64_t`
pub const POPFIT_I64: popfit_type = 7;
/// One byte, which is zero for false.
pub const POPFIT_BOOL: popfit_type = 9;
/// IEEE half precision.
pub const POPFIT_F16: popfit_type = 10;
/// `double`
pub const POPFIT_F64: popfit_type = 11;
/// `uint32_t`
pub const POPFIT_U32: popfit_type = 12;
/// `uint64_t`
pub const POPFIT_U64: popfit_type = 13;
/// The upper half of a `float`.
pub const POPFIT_BF16: popfit_type = 16;
/// Unsigned, 4 bits.
pub const POPFIT_U4: popfit_type = 21;
/// Signed, 4 bits.
pub const POPFIT_I4: popfit_type = 22;
/// Unsigned, 2 bits.
pub const POPFIT_U2: popfit_type = 25;
/// Signed, 2 bits.
pub const POPFIT_I2: popfit_type = 26;

const TYPES: [(popfit_type, DType); 17] = {
    use DType::*;
    [
        (POPFIT_F32, F32),
        (POPFIT_U8, U8),
        (POPFIT_I8, I8),
        (POPFIT_U16, U16),
        (POPFIT_I16, I16),
        (POPFIT_I32, I32),
        (POPFIT_I64, I64),
        (POPFIT_BOOL, Bool),
        (POPFIT_F16, F16),
        (POPFIT_F64, F64),
        (POPFIT_U32, U32),
        (POPFIT_U64, U64),
        (POPFIT_BF16, BF16),
        (POPFIT_U4, U4),
        (POPFIT_I4, I4),
        (POPFIT_U2, U2),
        (POPFIT_I2, I2),
    ]
};

pub(crate) fn number_of(dtype: DType) -> popfit_type {
    TYPES.iter().find(|(_, own)| *own == dtype).map_or(0, |(number, _)| *number)
}

/// An input or an output of a program.
#[repr(C)]
#[derive(Debug)]
pub struct popfit_port {
    /// Its name, as UTF-8. It lasts as long as the program.
    pub name: *const c_char,
    /// The type of its elements.
    pub element_type: popfit_type,
    /// Its number of axes.
    pub rank: usize,
    /// The least length of each axis.
    pub min_shape: [usize; POPFIT_MAX_RANK],
    /// The greatest length of each axis.
    pub max_shape: [usize; POPFIT_MAX_RANK],
    /// Its size at those lengths.
    pub max_bytes: usize,
    /// Whether it is carried from run to run. Such an input starts as zeros, and need not be set.
    pub is_state: bool,
}

/// A value: elements in row-major order.
#[repr(C)]
#[derive(Debug)]
pub struct popfit_tensor {
    /// The type of its elements.
    pub element_type: popfit_type,
    /// Its number of axes.
    pub rank: usize,
    /// The length of each axis.
    pub shape: [usize; POPFIT_MAX_RANK],
    /// Its elements.
    pub data: *const std::ffi::c_void,
    /// Their size.
    pub bytes: usize,
}

impl popfit_tensor {
    /// Its type, its shape and its bytes, unless they contradict each other.
    ///
    /// # Safety
    /// Unless `data` is null, it points to so many bytes.
    pub unsafe fn parts(&self, name: &str) -> Result<(DType, &[usize], &[u8]), Failure> {
        let refuse = |why: &str| Failure::argument(format_args!("the value for {name:?} {why}"));
        let &(_, dtype) = TYPES
            .iter()
            .find(|(number, _)| *number == self.element_type)
            .ok_or_else(|| refuse("has an unknown type"))?;
        let shape = self.shape.get(..self.rank).ok_or_else(|| refuse("has too many axes"))?;
        let needed = shape.iter().fold(dtype.size(), |bytes, &len| bytes.saturating_mul(len));
        if needed != self.bytes {
            return Err(refuse(&format!(
                "is {dtype}{shape:?}, which takes {needed} bytes and not {}",
                self.bytes
            )));
        }
        // SAFETY: as the caller promises.
        Ok((dtype, shape, unsafe { elements(self.data.cast(), self.bytes, "the value's data") }?))
    }
}
