//! Writing slices at indices that are known only at run time.

use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};

use serde::{Deserialize, Serialize};
use tensor::{DType, Layout, Permutation, Shape, TensorType};

use super::function::Function;
use super::gather::Gather;
use super::gather_elements::{check_indices, visit_indices};
use crate::definition::{Evaluate, Plan};
use crate::error::{invalid, require};
use crate::operands::{Operands, Output, copy_item};
use crate::shapes::{exactly, has_axis, joined, same_dtype, split_at_axis};
use crate::{Definition, Error};

/// Gives its first input with some slices changed. The second input has their indices, and the third
/// their values. In place, it writes only those slices, and nothing at all if an index is out of range.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Scatter {
    /// Each row of the indices names a slice by the tensor's leading axes. Negative ones count from the end.
    Slices {
        /// The order in which the tensor's axes are taken, as if it were transposed so.
        order: Permutation,
        /// Makes the new element from the old one and the update. Without it, the update replaces the old one.
        combine: Option<Function>,
    },
    /// Each index names one element, as for [`GatherElements`](super::GatherElements).
    Elements {
        /// The axis that is indexed.
        axis: usize,
        /// Makes the new element from the old one and the update. Without it, the update replaces the old one.
        combine: Option<Function>,
    },
    /// Each example of a batch has one index, from which its updates are written along an axis, as into a cache.
    Rows {
        /// The axis, which is not the first.
        axis: usize,
        /// Wraps round at the end of the axis.
        circular: bool,
    },
}

impl Scatter {
    /// The function that makes a new element from the old one and the update, if there is one.
    pub fn combine(&self) -> Option<Function> {
        match self {
            Self::Slices { combine, .. } | Self::Elements { combine, .. } => *combine,
            Self::Rows { .. } => None,
        }
    }
}

impl Definition for Scatter {
    fn name(&self) -> &'static str {
        match self {
            Self::Slices { .. } => "ScatterND",
            Self::Elements { .. } => "ScatterElements",
            Self::Rows { .. } => "TensorScatter",
        }
    }

    fn attributes(&self) -> String {
        let combine = self.combine().map_or(String::new(), |function| format!(", {}", function.name()));
        match self {
            Self::Slices { order, .. } => format!("axes {order:?}{combine}"),
            Self::Elements { axis, .. } => format!("axis {axis}{combine}"),
            Self::Rows { axis, circular } => {
                format!("axis {axis}{}", if *circular { ", circular" } else { "" })
            }
        }
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        let [data, indices, updates] = exactly(inputs)?;
        same_dtype(&[data, updates])?;
        require!(indices.dtype.is_integer(), "the indices are {indices}, not integers");
        let gives_data =
            |function: Function| function.infer(&[data, data]).is_ok_and(|result| result[0] == *data);
        require!(
            self.combine().is_none_or(gives_data),
            "{} cannot combine elements of {data}",
            self.attributes()
        );
        let expected = match self {
            &Self::Elements { axis, .. } => {
                check_indices(data, indices, axis).map(|_| indices.shape.clone())?
            }
            Self::Slices { order, .. } => {
                let shape: Option<Shape> = order.apply(&data.shape);
                let fitting = indices
                    .shape
                    .split_last()
                    .zip(shape)
                    .and_then(|((&depth, rows), shape)| Some(joined(rows, shape.get(depth..)?)));
                fitting.ok_or_else(|| invalid!("the indices {indices} do not suit {data}"))?
            }
            &Self::Rows { axis, .. } => {
                has_axis(data, axis)?;
                require!(axis > 0, "it cannot write along the batch's axis");
                require!(
                    *indices.shape == data.shape[..1],
                    "the indices {indices} are not one for each example of {data}"
                );
                let mut shape = data.shape.clone();
                shape[axis] = updates.shape.get(axis).map_or(0, |&len| len.min(shape[axis]));
                shape
            }
        };
        require!(
            updates.shape == expected,
            "the updates are {updates}, but {data} and the indices {indices} call for {expected}"
        );
        Ok(vec![data.clone()])
    }
}

impl Evaluate for Scatter {
    fn plan(&self, inputs: &[TensorType], _output: &TensorType) -> Result<Plan, Error> {
        let mut layouts = None;
        if let Self::Slices { order, .. } = self {
            let (data, depth) = (&inputs[0], inputs[1].shape[inputs[1].shape.len() - 1]);
            let whole = Layout::dense(&data.shape)
                .transposed(order)
                .ok_or_else(|| invalid!("{data} has other axes"))?;
            let first_slice = (0..depth).try_fold(whole.clone(), |layout, axis| {
                layout.sliced(axis, (0..whole.shape()[axis].min(1)).into())
            });
            layouts = Some([whole, first_slice.ok_or_else(|| invalid!("{data} has too few axes"))?]);
        }
        Ok(Plan::with_layouts(layouts.into_iter().flatten()).updating(0).unaligned())
    }

    fn run(&self, io: Operands<'_>) -> Result<(), Error> {
        match *self {
            Self::Slices { combine, .. } => scatter_slices(combine, io),
            Self::Elements { axis, combine } => scatter_elements(axis, combine, io),
            Self::Rows { axis, circular } => scatter_rows(axis, circular, io),
        }
    }
}

#[inline]
fn update(combine: Option<Function>, data: &mut Output<'_>, to: usize, updates: &[u8], from: usize) {
    match combine {
        Some(function) => function.update(data.dtype, data.bytes, to, updates, from),
        None => copy_item(data.dtype.size(), data.bytes, to, updates, from),
    }
}

fn scatter_elements(axis: usize, combine: Option<Function>, mut io: Operands<'_>) -> Result<(), Error> {
    let [data, indices, updates] = io.inputs.first();
    // Every index is checked first, so that a failure in place changes nothing.
    visit_indices(data.shape, indices, axis, |_, _| {})?;
    visit_indices(data.shape, indices, axis, |from, to| {
        update(combine, &mut io.output, to, updates.bytes, from)
    })
}

fn scatter_slices(combine: Option<Function>, mut io: Operands<'_>) -> Result<(), Error> {
    let ([data, indices, updates], whole, first) = (io.inputs.first(), &io.layouts[0], &io.layouts[1]);
    let (rows, depth) = indices.shape.split_at(indices.shape.len() - 1);
    let (count, depth, len) = (rows.iter().product::<usize>(), depth[0], first.shape().element_count());
    let start = |row: usize| {
        let offset = |axis: usize| {
            let index = Gather::resolve(indices.scalar(row * depth + axis), whole.shape()[axis])?;
            Ok(index * whole.strides()[axis].unsigned_abs())
        };
        (0..depth).map(offset).sum::<Result<usize, Error>>()
    };
    (0..count).try_for_each(|row| start(row).map(drop))?;
    let (size, is_dense) = (data.dtype.size(), first.is_dense());
    for row in 0..count {
        let start = start(row)?;
        match combine {
            // A row of a cache is replaced by one copy.
            None if is_dense => {
                copy_item(len * size, &mut io.output.bytes[start * size..], 0, updates.bytes, row)
            }
            // The gradient of an embedding, in a loop that is vectorised.
            Some(Function::Add) if is_dense && data.dtype == DType::F32 => {
                let terms = &updates.bytes.as_chunks().0[row * len..][..len];
                for (sum, term) in io.output.bytes.as_chunks_mut().0[start..].iter_mut().zip(terms) {
                    *sum = (f32::from_ne_bytes(*sum) + f32::from_ne_bytes(*term)).to_ne_bytes();
                }
            }
            _ => {
                for (position, from) in first.positions().zip(row * len..) {
                    update(combine, &mut io.output, start + position, updates.bytes, from);
                }
            }
        }
    }
    Ok(())
}

fn scatter_rows(axis: usize, circular: bool, io: Operands<'_>) -> Result<(), Error> {
    let [data, indices, updates] = io.inputs.first();
    let ((outer, len, inner), written) = (split_at_axis(data.shape, axis), updates.shape[axis]);
    let (batch, row_bytes) = (data.shape[0], inner * data.dtype.size());
    let start = |example: usize| match indices.scalar(example).to_int() {
        index if circular => Ok(index.rem_euclid(len as i128) as usize),
        index if (0..=(len - written) as i128).contains(&index) => Ok(index as usize),
        index => Err(invalid!("{written} rows from {index} on are out of range for an axis of length {len}")),
    };
    (0..batch).try_for_each(|example| start(example).map(drop))?;
    for from in 0..outer * written {
        let (block, row) = (from / written, from % written);
        let row = (start(block / (outer / batch))? + row) % len;
        copy_item(row_bytes, io.output.bytes, block * len + row, updates.bytes, from);
    }
    Ok(())
}
