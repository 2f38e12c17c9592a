//! Moves that would be views or concatenations if no axis varied. A ranged tensor has gaps, which these close or open.

use alloc::string::{String, ToString};
use alloc::vec::Vec;
use alloc::{format, vec};

use serde::{Deserialize, Serialize};
use tensor::{DType, Extent, Shape, TensorType};

use super::sizes::check_tokens;
use crate::definition::{Evaluate, Plan};
use crate::error::{invalid, require};
use crate::operands::Operands;
use crate::shapes::{exactly, has_axis, same_dtype, split_at_axis};
use crate::{Definition, Error};

/// Copies the elements of a ranged tensor in row-major order.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Repack {
    /// Into this shape, which has as many in every run.
    Reshape(Shape),
    /// Into the same type, but with no gaps, as a caller gets its outputs. No op may read the result.
    Output,
}

/// Lengthens its first input along an axis with zeros, and writes its second input there. In place it writes only the
/// new rows, which is how a cache grows.
///
/// They go after the first input's rows, unless a third input has their `i64` start for each index of the first axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Append {
    /// The axis.
    pub axis: usize,
    /// The result's length along it.
    pub len: Extent,
}

impl Append {
    /// Where the new rows start, given how long the axis is before, in the rows and after, and any start from data.
    pub fn start(given: Option<i64>, [old, new, len]: [usize; 3]) -> Result<usize, Error> {
        let start = given.unwrap_or(old as i64);
        let fitting =
            usize::try_from(start).ok().filter(|&start| old <= len && start.saturating_add(new) <= len);
        fitting.ok_or_else(|| {
            invalid!("{new} rows from {start} on are out of range for an axis of length {len}")
        })
    }
}

impl Definition for Repack {
    fn name(&self) -> &'static str {
        "Repack"
    }

    fn attributes(&self) -> String {
        if let Self::Reshape(shape) = self { shape.to_string() } else { String::new() }
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        let [input] = exactly(inputs)?;
        let shape = if let Self::Reshape(shape) = self { shape } else { &input.shape };
        require!(shape.total() == input.shape.total(), "{input} cannot be reshaped to {shape}");
        check_tokens(shape.variables(), inputs).map(|()| vec![TensorType::new(input.dtype, shape)])
    }
}

impl Evaluate for Repack {
    fn plan(&self, _inputs: &[TensorType], _output: &TensorType) -> Result<Plan, Error> {
        Ok(if *self == Self::Output { Plan::default().updating(0) } else { Plan::default() }.unaligned())
    }

    fn run(&self, io: Operands<'_>) -> Result<(), Error> {
        if *self != Self::Output {
            io.output.bytes.copy_from_slice(io.inputs.bytes[0]);
        }
        Ok(())
    }
}

impl Definition for Append {
    fn name(&self) -> &'static str {
        "Append"
    }

    fn attributes(&self) -> String {
        format!("axis {}, to {}", self.axis, self.len.size)
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        let ([old, new, starts @ ..], axis) = (inputs, self.axis) else {
            return Err(invalid!("it needs two inputs"));
        };
        has_axis(old, axis).and(has_axis(new, axis))?;
        require!(
            old.shape.with(axis, 0) == new.shape.with(axis, 0),
            "{old} and {new} differ on another axis than {axis}"
        );
        let are_starts =
            |ty: &TensorType| axis > 0 && ty.dtype == DType::I64 && ty.shape[..] == old.shape[..1];
        require!(
            starts.len() < 2 && starts.iter().all(|ty| are_starts(ty)),
            "{starts:?} are not one start for each example of {old}"
        );

        Ok(vec![TensorType::new(same_dtype(&inputs[..2])?, old.shape.with(axis, self.len.clone()))])
    }
}

impl Evaluate for Append {
    fn plan(&self, _inputs: &[TensorType], _output: &TensorType) -> Result<Plan, Error> {
        Ok(Plan::default().unaligned())
    }

    fn run(&self, io: Operands<'_>) -> Result<(), Error> {
        let ([old, new], (outer, len, inner)) =
            (io.inputs.first(), split_at_axis(io.output.shape, self.axis));
        let (lens, row) = ([old.shape[self.axis], new.shape[self.axis], len], inner * old.dtype.size());
        io.output.bytes.fill(0);
        for (block, to) in io.output.bytes.chunks_exact_mut(len * row).enumerate() {
            let given =
                (io.inputs.types.len() > 2).then(|| io.inputs.get(2).scalar(block / (outer / old.shape[0])));
            let start = Self::start(given.map(|start| start.to_int() as i64), lens)?;
            for (first, from, rows) in [(0, old, lens[0]), (start, new, lens[1])] {
                to[first * row..][..rows * row]
                    .copy_from_slice(&from.bytes[block * rows * row..][..rows * row]);
            }
        }
        Ok(())
    }
}
