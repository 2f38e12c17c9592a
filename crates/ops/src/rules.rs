//! Checks and arithmetic that many shape rules share.

use ir_core::{DType, Layout, Shape, TensorType};

use crate::Error;
use crate::error::{invalid, require};

pub(crate) fn exactly<'a, const N: usize>(inputs: &[&'a TensorType]) -> Result<[&'a TensorType; N], Error> {
    inputs.try_into().map_err(|_| invalid!("it takes {N} inputs, but has {}", inputs.len()))
}

pub(crate) fn same_dtype(inputs: &[&TensorType]) -> Result<DType, Error> {
    let first = inputs.first().ok_or_else(|| invalid!("it needs an input"))?;
    match inputs.iter().find(|ty| ty.dtype != first.dtype) {
        Some(other) => Err(invalid!("its inputs {first} and {other} have different element types")),
        None => Ok(first.dtype),
    }
}

pub(crate) fn same_float(inputs: &[&TensorType]) -> Result<DType, Error> {
    let dtype = same_dtype(inputs)?;
    require!(dtype.is_float(), "it takes floating-point inputs, not {dtype}");
    Ok(dtype)
}

pub(crate) fn has_axis(ty: &TensorType, axis: usize) -> Result<(), Error> {
    require!(axis < ty.shape.len(), "{ty} has no axis {axis}");
    Ok(())
}

pub(crate) fn check_distinct(axes: &[usize], rank: usize) -> Result<(), Error> {
    for (position, axis) in axes.iter().enumerate() {
        require!(*axis < rank, "there is no axis {axis} among {rank}");
        require!(!axes[..position].contains(axis), "axis {axis} is named twice");
    }
    Ok(())
}

pub(crate) fn broadcast(left: &[usize], right: &[usize]) -> Result<Shape, Error> {
    let left = Shape::from(left);
    left.broadcast(right)
        .ok_or_else(|| invalid!("the shapes {left} and {} do not broadcast", Shape::from(right)))
}

/// Where each element of `to` is found in a dense tensor of shape `from`.
pub(crate) fn stretched(from: &[usize], to: &[usize]) -> Result<Layout, Error> {
    let layout = Layout::dense(from).broadcast(to);
    layout.ok_or_else(|| invalid!("{} does not broadcast to {}", Shape::from(from), Shape::from(to)))
}

/// The element counts before an axis, along it and after it.
pub(crate) fn around(shape: &[usize], axis: usize) -> (usize, usize, usize) {
    (shape[..axis].iter().product(), shape[axis], shape[axis + 1..].iter().product())
}

/// The leading axes, and the lengths of the last two.
pub(crate) fn matrices(ty: &TensorType) -> Result<(&[usize], usize, usize), Error> {
    let (batch, &[rows, columns]) =
        ty.shape.split_last_chunk().ok_or_else(|| invalid!("{ty} is not a matrix"))?;
    Ok((batch, rows, columns))
}

pub(crate) fn joined(leading: &[usize], trailing: &[usize]) -> Shape {
    leading.iter().chain(trailing).copied().collect()
}
