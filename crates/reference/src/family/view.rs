//! Ops that only pick and rearrange the elements of one tensor.

use alloc::string::{String, ToString};
use alloc::vec::Vec;
use alloc::{format, vec};
use core::ops::Range;

use serde::{Deserialize, Serialize};
use tensor::{AxisSlice, Condition, Extent, Layout, Permutation, Shape, TensorType};

use crate::definition::{Evaluate, Plan};
use crate::error::{invalid, require};
use crate::operands::{Operands, copy_item};
use crate::shapes::{check_distinct, exactly};
use crate::{Definition, Error};

/// Picks and rearranges the elements of one tensor. In place it is a view; otherwise it copies.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum View {
    /// Every element, as it is.
    Copy,
    /// The same elements in row-major order, with this shape.
    Reshape(Shape),
    /// Output axis `i` is input axis `permutation[i]`.
    Transpose(Permutation),
    /// These indices, with one slice for each axis. A negative step reverses.
    Slice(Vec<AxisSlice>),
    /// Broadcast to this shape by NumPy's rule.
    Expand(Shape),
    /// The first indices of each axis, as many as this shape has. It gives lengths that vary to a fixed tensor, or
    /// other names to lengths that are equal if the conditions hold. A run fails unless they do, and the elements exist.
    Truncate(Shape, Vec<Condition>),
}

impl View {
    /// Slices some axes of a tensor of this shape, and takes the others whole.
    pub fn slice(shape: &Shape, cuts: impl IntoIterator<Item = (usize, AxisSlice)>) -> Result<Self, Error> {
        let (axes, cuts): (Vec<_>, Vec<_>) = cuts.into_iter().unzip();
        check_distinct(&axes, shape.len())?;
        let mut slices: Vec<_> = shape.iter().map(|&len| (0..len).into()).collect();
        axes.into_iter().zip(cuts).for_each(|(axis, cut)| slices[axis] = cut);
        Ok(Self::Slice(slices))
    }

    /// The slice that takes a box: one range for each axis.
    pub fn window(ranges: &[Range<usize>]) -> Self {
        Self::Slice(ranges.iter().cloned().map(AxisSlice::from).collect())
    }

    /// The slices that cut one axis of a tensor of this shape into parts of these lengths.
    pub fn split(shape: &Shape, axis: usize, lens: &[usize]) -> Result<Vec<Self>, Error> {
        let total = lens.iter().try_fold(0usize, |total, &len| total.checked_add(len));
        require!(
            total.is_some() && total.as_ref() == shape.get(axis),
            "the parts {lens:?} do not add up to axis {axis} of {shape}"
        );
        let ranges = lens.iter().scan(0, |start, len| Some(core::mem::replace(start, *start + len)..*start));
        ranges.map(|range| Self::slice(shape, [(axis, range.into())])).collect()
    }

    /// Drops these axes, each of length one, from a tensor of this shape.
    pub fn squeeze(shape: &Shape, axes: &[usize]) -> Result<Self, Error> {
        check_distinct(axes, shape.len())?;
        require!(
            axes.iter().all(|&axis| shape[axis] == 1),
            "the axes {axes:?} of {shape} are not all of length one"
        );
        Ok(Self::Reshape(shape.select((0..shape.len()).filter(|axis| !axes.contains(axis)))))
    }

    /// Adds axes of length one to a tensor of this shape. They are numbered as in the result.
    pub fn unsqueeze(shape: &Shape, axes: &[usize]) -> Result<Self, Error> {
        let rank = shape.len() + axes.len();
        check_distinct(axes, rank)?;
        let mut lens = shape.extents();
        Ok(Self::Reshape(
            (0..rank)
                .filter_map(|axis| if axes.contains(&axis) { Some(Extent::from(1)) } else { lens.next() })
                .collect(),
        ))
    }

    /// Where the output's elements lie, if the input's lie at `input`.
    /// `None` if the op does not suit that shape, or for a reshape that strides cannot express.
    pub fn layout(&self, input: &Layout) -> Option<Layout> {
        match self {
            Self::Copy => Some(input.clone()),
            Self::Reshape(shape) => input.reshaped(shape),
            Self::Transpose(permutation) => input.transposed(permutation),
            Self::Slice(slices) if slices.len() == input.shape().len() => slices
                .iter()
                .enumerate()
                .try_fold(input.clone(), |layout, (axis, &slice)| layout.sliced(axis, slice)),
            Self::Slice(_) => None,
            Self::Expand(shape) => input.broadcast(shape),
            Self::Truncate(shape, _) if shape.len() == input.shape().len() => {
                let whole = input.with_sizes(&input.shape().at_bounds())?;
                (0..shape.len())
                    .try_fold(whole, |layout, axis| layout.sliced(axis, (0..shape[axis]).into()))?
                    .with_sizes(shape)
            }
            Self::Truncate(..) => None,
        }
    }

    /// The view that does the same when every length is at its bound.
    pub fn at_bounds(&self) -> Self {
        match self {
            Self::Reshape(shape) => Self::Reshape(shape.at_bounds()),
            Self::Expand(shape) => Self::Expand(shape.at_bounds()),
            Self::Truncate(shape, _) => Self::Slice(shape.iter().map(|&len| (0..len).into()).collect()),
            _ => self.clone(),
        }
    }

    /// The view that undoes this one on an input of this shape. `None` if it drops or repeats elements.
    pub fn inverse(&self, input: &Shape) -> Option<Self> {
        match self {
            Self::Copy => Some(Self::Copy),
            Self::Reshape(_) => Some(Self::Reshape(input.clone())),
            Self::Transpose(permutation) => Some(Self::Transpose(permutation.inverse())),
            Self::Slice(_) | Self::Expand(_) | Self::Truncate(..) => None,
        }
    }

    fn selection(&self, input: &TensorType) -> Result<Layout, Error> {
        let layout = self.layout(&Layout::dense(&input.shape));
        layout.ok_or_else(|| match input.shape.is_ranged() {
            true => Error::Ranged(format!("the input {input} of {} {}", self.name(), self.attributes())),
            false => invalid!("{input} does not suit {} {}", self.name(), self.attributes()),
        })
    }

    /// What must hold in a run for it to pick only elements that exist, given the shape of its input.
    pub fn conditions(&self, input: &Shape) -> Vec<Condition> {
        let Self::Truncate(shape, stated) = self else { return Vec::new() };
        let within =
            shape.extents().zip(input.extents()).map(|(own, whole)| Condition::AtMost(own.size, whole.size));
        stated.iter().cloned().chain(within.filter(|condition| condition.decided() != Some(true))).collect()
    }
}

impl Definition for View {
    fn name(&self) -> &'static str {
        match self {
            Self::Copy => "Copy",
            Self::Reshape(_) => "Reshape",
            Self::Transpose(_) => "Transpose",
            Self::Slice(_) => "Slice",
            Self::Expand(_) => "Expand",
            Self::Truncate(..) => "Truncate",
        }
    }

    fn attributes(&self) -> String {
        match self {
            Self::Copy => String::new(),
            Self::Reshape(shape) | Self::Expand(shape) => shape.to_string(),
            Self::Truncate(shape, conditions) => {
                conditions.iter().fold(shape.to_string(), |text, own| format!("{text}, if {own}"))
            }
            Self::Transpose(permutation) => format!("{permutation:?}"),
            Self::Slice(slices) => {
                let text = |&AxisSlice { start, step, len }| match step {
                    1 => format!("{start}..{}", start.saturating_add(len)),
                    _ => format!("{len} from {start} by {step}"),
                };
                slices.iter().map(text).collect::<Vec<_>>().join(", ")
            }
        }
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        let [input] = exactly(inputs)?;
        let shape = self.selection(input)?.shape().clone();
        super::sizes::check_tokens(shape.variables(), inputs)
            .map(|()| vec![TensorType::new(input.dtype, shape)])
    }
}

impl Evaluate for View {
    /// The lengths are the output's, which in a run may be less than those of the attributes.
    fn plan(&self, inputs: &[TensorType], output: &TensorType) -> Result<Plan, Error> {
        let (whole, shape) = (Layout::dense(inputs[0].shape.at_bounds()), output.shape.at_bounds());
        let cut = |slice: &dyn Fn(usize) -> AxisSlice| {
            (0..shape.len()).try_fold(whole.clone(), |layout, axis| {
                layout.sliced(axis, AxisSlice { len: shape[axis], ..slice(axis) })
            })
        };
        let selection = match self {
            _ if shape.contains(&0) => Some(Layout::dense(&shape)),
            Self::Reshape(_) => whole.reshaped(&shape),
            Self::Expand(_) => whole.broadcast(&shape),
            Self::Slice(slices) => cut(&|axis| slices[axis]),
            Self::Truncate(..) => cut(&|_| (0..0).into()),
            _ => self.layout(&whole),
        };
        Ok(Plan::with_layouts([
            selection.ok_or_else(|| invalid!("{} does not have the elements of {output}", inputs[0]))?
        ])
        .unaligned())
    }

    fn run(&self, io: Operands<'_>) -> Result<(), Error> {
        let (input, size, selection) = (io.inputs.bytes[0], io.output.dtype.size(), &io.layouts[0]);
        if selection.is_dense() {
            io.output.bytes.copy_from_slice(&input[selection.offset() * size..][..io.output.bytes.len()]);
            return Ok(());
        }
        for (to, from) in selection.positions().enumerate() {
            copy_item(size, io.output.bytes, to, input, from);
        }
        Ok(())
    }
}
