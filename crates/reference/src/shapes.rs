//! Checks and arithmetic that many shape rules share.

use tensor::{DType, Layout, Shape, TensorType};

use crate::Error;
use crate::error::{invalid, require};

/// The inputs, if there are exactly `N`.
pub fn exactly<'a, const N: usize>(inputs: &[&'a TensorType]) -> Result<[&'a TensorType; N], Error> {
    inputs.try_into().map_err(|_| invalid!("it takes {N} inputs, but has {}", inputs.len()))
}

/// The element type of the inputs, if there are any and they all have the same.
pub fn same_dtype(inputs: &[&TensorType]) -> Result<DType, Error> {
    let first = inputs.first().ok_or_else(|| invalid!("it needs an input"))?;
    match inputs.iter().find(|ty| ty.dtype != first.dtype) {
        Some(other) => Err(invalid!("its inputs {first} and {other} have different element types")),
        None => Ok(first.dtype),
    }
}

/// As [`same_dtype`], for a floating-point type.
pub fn same_float(inputs: &[&TensorType]) -> Result<DType, Error> {
    let dtype = same_dtype(inputs)?;
    require!(dtype.is_float(), "it takes floating-point inputs, not {dtype}");
    Ok(dtype)
}

/// Checks that an axis exists.
pub(crate) fn has_axis(ty: &TensorType, axis: usize) -> Result<(), Error> {
    require!(axis < ty.shape.len(), "{ty} has no axis {axis}");
    Ok(())
}

/// Checks that each axis is below `rank` and is named once.
pub fn check_distinct(axes: &[usize], rank: usize) -> Result<(), Error> {
    for (position, axis) in axes.iter().enumerate() {
        require!(*axis < rank, "there is no axis {axis} among {rank}");
        require!(!axes[..position].contains(axis), "axis {axis} is named twice");
    }
    Ok(())
}

/// The shape that two shapes broadcast to by NumPy's rule.
pub fn broadcast(left: &[usize], right: &[usize]) -> Result<Shape, Error> {
    let left = Shape::from(left);
    left.broadcast(right)
        .ok_or_else(|| invalid!("the shapes {left} and {} do not broadcast", Shape::from(right)))
}

/// Where each element of `to` is found in a dense tensor of shape `from`.
pub fn broadcast_layout(from: &[usize], to: &[usize]) -> Result<Layout, Error> {
    let layout = Layout::dense(from).broadcast(to);
    layout.ok_or_else(|| invalid!("{} does not broadcast to {}", Shape::from(from), Shape::from(to)))
}

/// The element counts before an axis, along it and after it.
///
/// # Panics
/// If there is no such axis.
pub fn split_at_axis(shape: &[usize], axis: usize) -> (usize, usize, usize) {
    (shape[..axis].iter().product(), shape[axis], shape[axis + 1..].iter().product())
}

/// The leading axes, and the lengths of the last two.
pub fn matrices(ty: &TensorType) -> Result<(&[usize], usize, usize), Error> {
    let (batch, &[rows, columns]) =
        ty.shape.split_last_chunk().ok_or_else(|| invalid!("{ty} is not a matrix"))?;
    Ok((batch, rows, columns))
}

/// One list of axes followed by another.
pub fn joined(leading: &[usize], trailing: &[usize]) -> Shape {
    leading.iter().chain(trailing).copied().collect()
}
