//! Between NumPy's arrays and popfit's tensors.
//!
//! NumPy has no `bf16` and no integers of under 8 bits. Those come as a pair of an array of their storage and their type's name.

use std::ffi::c_int;
use std::slice;

use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use popfit::{DType, Data, Input, Instance, TensorType, bf16, f16};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::PyDict;

use crate::error::{InputError, Result};

const NARROW: [DType; 5] = [DType::BF16, DType::I4, DType::U4, DType::I2, DType::U2];

/// An array in row-major order that is given for an input.
pub(crate) struct Given<'py> {
    name: PyBackedStr,
    dtype: DType,
    array: Bound<'py, PyUntypedArray>,
}

fn dtype_of(descriptor: &Bound<'_, PyArrayDescr>) -> Option<DType> {
    use DType::*;
    let (sizes, size) = match descriptor.kind() {
        b'b' => ([Some(Bool), None, None, None], descriptor.itemsize()),
        b'i' => ([I8, I16, I32, I64].map(Some), descriptor.itemsize()),
        b'u' => ([U8, U16, U32, U64].map(Some), descriptor.itemsize()),
        b'f' => ([None, Some(F16), Some(F32), Some(F64)], descriptor.itemsize()),
        _ => return None,
    };
    sizes
        .into_iter()
        .flatten()
        .find(|dtype| dtype.size() == size && descriptor.is_native_byteorder() != Some(false))
}

fn descriptor(py: Python<'_>, dtype: DType) -> Bound<'_, PyArrayDescr> {
    match dtype.storage() {
        DType::Bool => PyArrayDescr::of::<bool>(py),
        DType::I8 => PyArrayDescr::of::<i8>(py),
        DType::I16 => PyArrayDescr::of::<i16>(py),
        DType::I32 => PyArrayDescr::of::<i32>(py),
        DType::I64 => PyArrayDescr::of::<i64>(py),
        DType::U16 | DType::BF16 => PyArrayDescr::of::<u16>(py),
        DType::U32 => PyArrayDescr::of::<u32>(py),
        DType::U64 => PyArrayDescr::of::<u64>(py),
        DType::F16 => PyArrayDescr::of::<f16>(py),
        DType::F32 => PyArrayDescr::of::<f32>(py),
        DType::F64 => PyArrayDescr::of::<f64>(py),
        _ => PyArrayDescr::of::<u8>(py),
    }
}

impl<'py> Given<'py> {
    /// `None` unless it is a contiguous array of a type that popfit has, or a pair for a narrow one.
    fn new(name: PyBackedStr, value: Bound<'py, PyAny>) -> Option<Self> {
        let (array, narrow) = match value.cast_into::<PyUntypedArray>() {
            Ok(array) => (array, None),
            Err(other) => other
                .into_inner()
                .extract::<(Bound<'py, PyUntypedArray>, String)>()
                .ok()
                .map(|(array, name)| (array, Some(name)))?,
        };
        let stored = dtype_of(&array.dtype()).filter(|_| array.is_c_contiguous())?;
        let dtype = narrow.map_or(Some(stored), |name| {
            NARROW.into_iter().find(|own| own.to_string() == name && own.size() == stored.size())
        })?;
        Some(Self { name, dtype, array })
    }

    /// `None` if any value must first be converted.
    pub(crate) fn all_ready(values: &Bound<'py, PyDict>) -> Option<Vec<Self>> {
        values.iter().map(|(name, value)| Self::new(name.extract().ok()?, value)).collect()
    }

    pub(crate) fn all(values: &Bound<'py, PyDict>) -> Result<Vec<Self>> {
        let given = |(name, value): (Bound<'py, PyAny>, _)| {
            let refusal = || {
                InputError::new_err(format!(
                    "input {name:?} is no array of booleans, integers or real numbers"
                ))
                .into()
            };
            Self::new(name.extract()?, value).ok_or_else(refusal)
        };
        values.iter().map(given).collect()
    }

    pub(crate) fn input(&self) -> Input<'_> {
        let (shape, len) = (self.array.shape(), self.array.len() * self.dtype.size());
        let bytes = if len == 0 {
            &[]
        } else {
            // SAFETY: the array is contiguous, and this keeps it alive. As with any extension that releases the GIL, its owner
            // must not write to it or resize it meanwhile.

            unsafe {
                slice::from_raw_parts(
                    (*npyffi::_PyArray_GET_ITEM_DATA(self.array.as_array_ptr())).data.cast(),
                    len,
                )
            }
        };
        Input { name: &self.name, dtype: self.dtype, shape, bytes }
    }

    pub(crate) fn copied(&self) -> Result<(String, Data)> {
        let Input { name, dtype, shape, bytes } = self.input();
        let value = Data::build(TensorType::new(dtype, shape), |copy| copy.copy_from_slice(bytes));
        Ok((name.into(), value.map_err(popfit::Error::from)?))
    }
}

/// Memory that an array is to lie in.
pub(crate) struct Lent<'a, 'py> {
    pub(crate) start: *mut u8,
    /// In elements.
    pub(crate) strides: Option<&'a [isize]>,
    /// What keeps it alive.
    pub(crate) owner: Bound<'py, PyAny>,
    pub(crate) is_writable: bool,
}

/// An array in memory of its own, whose elements are arbitrary, or in lent memory.
///
/// # Safety
/// Lent memory holds such an array for as long as its owner lives.
pub(crate) unsafe fn array<'py>(
    py: Python<'py>,
    dtype: DType,
    shape: &[usize],
    lent: Option<Lent<'_, 'py>>,
) -> PyResult<Bound<'py, PyUntypedArray>> {
    let bytes = |strides: &[isize]| {
        Vec::from_iter(strides.iter().map(|stride| stride.wrapping_mul(dtype.size() as isize)))
    };
    let mut strides = lent.as_ref().and_then(|lent| lent.strides).map(bytes);
    let (start, flags) = lent.as_ref().map_or((std::ptr::null_mut(), 0), |lent| {
        (lent.start, if lent.is_writable { NPY_ARRAY_WRITEABLE } else { 0 })
    });
    // SAFETY: NumPy only reads the lengths, which no tensor has too large for an `isize`. It takes over the descriptor and the owner.
    unsafe {
        let made = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            npyffi::get_type_object(py, NpyTypes::PyArray_Type),
            descriptor(py, dtype).into_dtype_ptr(),
            shape.len() as c_int,
            shape.as_ptr().cast_mut().cast(),
            strides.as_mut().map_or(std::ptr::null_mut(), |strides| strides.as_mut_ptr()),
            start.cast(),
            flags,
            std::ptr::null_mut(),
        );
        let made = Bound::from_owned_ptr_or_err(py, made)?.cast_into_unchecked::<PyUntypedArray>();
        match lent.map_or(0, |lent| {
            PY_ARRAY_API.PyArray_SetBaseObject(py, made.as_array_ptr(), lent.owner.into_ptr())
        }) {
            0 => Ok(made),
            _ => Err(PyErr::fetch(py)),
        }
    }
}

/// A new array whose bytes a function writes. One of `bf16` is widened to `f32`.
pub(crate) fn filled<'py>(
    py: Python<'py>,
    dtype: DType,
    shape: &[usize],
    fill: impl FnOnce(&mut [u8]) -> Result<()>,
) -> Result<Bound<'py, PyAny>> {
    if dtype == DType::BF16 {
        let mut narrow = vec![0; 2 * shape.iter().product::<usize>()];
        fill(&mut narrow)?;
        let wide =
            narrow.as_chunks().0.iter().flat_map(|&bits| bf16::from_ne_bytes(bits).to_f32().to_ne_bytes());
        return filled_as_stored(py, DType::F32, shape, |bytes| {
            bytes.iter_mut().zip(wide).for_each(|(to, from)| *to = from);
            Ok(())
        });
    }
    filled_as_stored(py, dtype, shape, fill)
}

fn filled_as_stored<'py>(
    py: Python<'py>,
    dtype: DType,
    shape: &[usize],
    fill: impl FnOnce(&mut [u8]) -> Result<()>,
) -> Result<Bound<'py, PyAny>> {
    // SAFETY: nothing is lent.
    let made = unsafe { array(py, dtype, shape, None) }?;
    // SAFETY: the array is new and contiguous, so no one else has its bytes, and its memory is there even if it is empty.
    fill(unsafe {
        slice::from_raw_parts_mut(
            (*npyffi::_PyArray_GET_ITEM_DATA(made.as_array_ptr())).data.cast(),
            made.len() * dtype.size(),
        )
    })?;
    Ok(made.into_any())
}

/// A copy of an output, which belongs to the caller.
pub(crate) fn output<'py>(
    py: Python<'py>,
    instance: &Instance<'_>,
    name: &str,
    dtype: DType,
) -> Result<Bound<'py, PyAny>> {
    filled(py, dtype, &instance.output_shape(name)?, |bytes| Ok(instance.copy_output(name, bytes)?))
}
