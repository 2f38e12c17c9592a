//! Ops on a window whose position is known only at run time.

use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};

use serde::{Deserialize, Serialize};
use tensor::{Layout, Scalar, TensorType};

use super::function::Function;
use crate::definition::{Evaluate, Plan};
use crate::error::{invalid, require};
use crate::operands::{Operands, Output, copy_item};
use crate::shapes::{check_distinct, same_dtype};
use crate::{Definition, Error};

/// What a [`Dynamic`] op does with its window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum DynamicKind {
    /// Gives the window. A third input, if any, is a buffer that gives the shape and may be overwritten.
    Slice,
    /// Gives the tensor with the window replaced by the third input.
    Update,
    /// Gives the tensor with the third input added to the window.
    Add,
    /// Gives the tensor with the window set to zero.
    Zero,
}

/// Works on a window of its first input. The second holds where the window starts on each of `axes`.
///
/// A window that is not wholly inside the tensor is an error at run time.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Dynamic {
    /// What it does.
    pub kind: DynamicKind,
    /// The axes that the window cuts, in any order. It takes the others whole.
    pub axes: Vec<usize>,
    /// The window's length on each of `axes`.
    pub sizes: Vec<usize>,
    /// A promise that no other window of the tensor meets this one. It never changes a result.
    pub no_overlap: bool,
}

impl Dynamic {
    /// Where the window's elements lie in the tensor when it starts at the origin.
    fn window(&self, tensor: &TensorType) -> Result<Layout, Error> {
        require!(
            self.axes.len() == self.sizes.len(),
            "it has {} axes but {} sizes",
            self.axes.len(),
            self.sizes.len()
        );
        let mut window = Layout::dense(&tensor.shape);
        check_distinct(&self.axes, tensor.shape.len())?;
        for (&axis, &size) in self.axes.iter().zip(&self.sizes) {
            window = window
                .sliced(axis, (0..size).into())
                .ok_or_else(|| invalid!("size {size} exceeds axis {axis} of {tensor}"))?;
        }
        Ok(window)
    }

    /// How far the window is from the origin, in elements.
    fn shift(&self, whole: &Layout, starts: impl Iterator<Item = Scalar>) -> Result<usize, Error> {
        let mut shift = 0;
        for ((&axis, &size), start) in self.axes.iter().zip(&self.sizes).zip(starts) {
            let len = whole.shape()[axis];
            let inside = usize::try_from(start.to_int()).ok().filter(|&start| start <= len - size);
            let start = inside.ok_or_else(|| {
                invalid!("a window of {size} at {start} is out of range for axis {axis}, of length {len}")
            })?;
            shift += start * whole.strides()[axis].unsigned_abs();
        }
        Ok(shift)
    }
}

impl Definition for Dynamic {
    fn name(&self) -> &'static str {
        match self.kind {
            DynamicKind::Slice => "DynamicSlice",
            DynamicKind::Update => "DynamicUpdate",
            DynamicKind::Add => "DynamicAdd",
            DynamicKind::Zero => "DynamicZero",
        }
    }

    fn attributes(&self) -> String {
        format!(
            "axes {:?}, sizes {:?}{}",
            self.axes,
            self.sizes,
            if self.no_overlap { ", no overlap" } else { "" }
        )
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        let (tensor, index, part) = match (self.kind, inputs) {
            (DynamicKind::Slice | DynamicKind::Zero, &[tensor, index]) => (tensor, index, None),
            (DynamicKind::Slice | DynamicKind::Update | DynamicKind::Add, &[tensor, index, part]) => {
                (tensor, index, Some(part))
            }
            _ => return Err(invalid!("it cannot take {} inputs", inputs.len())),
        };
        let window = self.window(tensor)?.shape().clone();
        require!(
            index.dtype.is_integer() && index.shape.element_count() == self.axes.len(),
            "the index is {index}, but must hold one integer for each of {} axes",
            self.axes.len()
        );
        if let Some(part) = part {
            same_dtype(&[tensor, part])?;
            let unit_axis_omitted = window.split_first() == Some((&1, &part.shape));
            require!(
                part.shape == window || unit_axis_omitted,
                "{part} does not have the window's shape, {window}"
            );
        }
        Ok(vec![match self.kind {
            DynamicKind::Slice => part.cloned().unwrap_or(TensorType::new(tensor.dtype, window)),
            _ => tensor.clone(),
        }])
    }
}

impl Evaluate for Dynamic {
    fn plan(&self, inputs: &[TensorType], _output: &TensorType) -> Result<Plan, Error> {
        let plan = Plan::with_layouts([Layout::dense(&inputs[0].shape), self.window(&inputs[0])?]);
        Ok(match self.kind {
            DynamicKind::Slice if inputs.len() == 2 => plan,
            DynamicKind::Slice => plan.updating(2),
            _ => plan.updating(0),
        })
    }

    fn run(&self, io: Operands<'_>) -> Result<(), Error> {
        let ([whole, window], starts) = ([&io.layouts[0], &io.layouts[1]], io.inputs.get(1));
        let shift = self.shift(whole, (0..self.axes.len()).map(|axis| starts.scalar(axis)))?;
        let (inputs, Output { dtype, bytes: output, .. }) = (io.inputs.bytes, io.output);
        let size = dtype.size();
        for (inside, position) in window.positions().map(|position| position + shift).enumerate() {
            match self.kind {
                DynamicKind::Slice => copy_item(size, output, inside, inputs[0], position),
                DynamicKind::Update => copy_item(size, output, position, inputs[2], inside),
                DynamicKind::Zero => output[position * size..][..size].fill(0),
                DynamicKind::Add => Function::Add.update(dtype, output, position, inputs[2], inside),
            }
        }
        Ok(())
    }
}
