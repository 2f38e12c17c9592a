//! Looking up single elements by index.

use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};

use serde::{Deserialize, Serialize};
use tensor::TensorType;

use super::gather::Gather;
use crate::definition::{Evaluate, Plan};
use crate::error::require;
use crate::operands::{Input, Operands, copy_item};
use crate::shapes::{exactly, has_axis, split_at_axis};
use crate::{Definition, Error};

/// Takes an element of its first input for each of its second, which gives the index along one axis. Along the
/// other axes the two are equally long, and the index is the element's own. A negative index counts from the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GatherElements {
    /// The axis that is indexed.
    pub axis: usize,
}

/// Checks indices that each name one element of `data`.
pub(super) fn check_indices(data: &TensorType, indices: &TensorType, axis: usize) -> Result<(), Error> {
    has_axis(data, axis)?;
    require!(indices.dtype.is_integer(), "the indices are {indices}, not integers");
    let rank = data.shape.len();
    require!(
        indices.shape.len() == rank
            && (0..rank).all(|other| other == axis || indices.shape[other] == data.shape[other]),
        "the indices {indices} differ from {data} on another axis than {axis}"
    );
    Ok(())
}

/// Visits the position of each index, with that of the element which it names in a tensor of this shape.
pub(super) fn visit_indices(
    shape: &[usize],
    indices: Input<'_>,
    axis: usize,
    mut visit: impl FnMut(usize, usize),
) -> Result<(), Error> {
    let ((outer, len, inner), mut position) = (split_at_axis(shape, axis), 0);
    for block in 0..outer {
        for _ in 0..indices.shape[axis] {
            for column in 0..inner {
                let index = Gather::resolve(indices.scalar(position), len)?;
                visit(position, (block * len + index) * inner + column);
                position += 1;
            }
        }
    }
    Ok(())
}

impl Definition for GatherElements {
    fn name(&self) -> &'static str {
        "GatherElements"
    }

    fn attributes(&self) -> String {
        format!("axis {}", self.axis)
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        let [data, indices] = exactly(inputs)?;
        check_indices(data, indices, self.axis)?;
        Ok(vec![TensorType::new(data.dtype, &indices.shape)])
    }
}

impl Evaluate for GatherElements {
    fn plan(&self, _inputs: &[TensorType], _output: &TensorType) -> Result<Plan, Error> {
        Ok(Plan::default().unaligned())
    }

    fn run(&self, io: Operands<'_>) -> Result<(), Error> {
        let [data, indices] = io.inputs.first();
        let size = data.dtype.size();
        visit_indices(data.shape, indices, self.axis, |to, from| {
            copy_item(size, io.output.bytes, to, data.bytes, from)
        })
    }
}
