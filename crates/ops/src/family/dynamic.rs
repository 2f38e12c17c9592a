//! Ops on a window whose position is known only at run time.

use ir_core::{Layout, TensorType};
use regions::{Reads, RegionMap};

use super::Function;
use crate::error::{invalid, require};
use crate::maps;
use crate::rules::{check_distinct, same_dtype};
use crate::{Backward, Error, Evaluator, InPlace, Operands, Operator, Scalar, Signature};

/// What a [`Dynamic`] op does with its window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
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

impl Operator for Dynamic {
    fn name(&self) -> &str {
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

    fn evaluator(&self, signature: &Signature<'_>) -> Result<Evaluator, Error> {
        let (tensor, index_type, op) = (signature.inputs()[0], signature.inputs()[1].dtype, self.clone());
        let (whole, window, dtype, size) =
            (Layout::dense(&tensor.shape), self.window(tensor)?, tensor.dtype, tensor.dtype.size());
        let evaluator = Evaluator::new(signature, move |Operands { inputs, outputs, .. }| {
            let shift =
                op.shift(&whole, (0..op.axes.len()).map(|axis| Scalar::read(index_type, inputs[1], axis)))?;
            let bytes = |element: usize| element * size..(element + 1) * size;
            for (inside, position) in window.positions().map(|position| position + shift).enumerate() {
                match op.kind {
                    DynamicKind::Slice => {
                        outputs[0][bytes(inside)].copy_from_slice(&inputs[0][bytes(position)])
                    }
                    DynamicKind::Update => {
                        outputs[0][bytes(position)].copy_from_slice(&inputs[2][bytes(inside)])
                    }
                    DynamicKind::Zero => outputs[0][bytes(position)].fill(0),
                    DynamicKind::Add => {
                        let (old, added) = (
                            Scalar::read(dtype, outputs[0], position),
                            Scalar::read(dtype, inputs[2], inside),
                        );
                        Function::Add
                            .at([old, added, added])
                            .unwrap_or(old)
                            .write(dtype, outputs[0], position);
                    }
                }
            }
            Ok(())
        });
        Ok(match self.in_place_modes(signature)[..] {
            [InPlace::Overwrite(input)] => evaluator.updating(input),
            _ => evaluator,
        })
    }

    fn backward(&self, b: &mut Backward<'_>) -> Result<(), Error> {
        let (index, gradient) = (b.input(1), b.gradient());
        let op = |kind| Self { kind, ..self.clone() };
        match self.kind {
            // It adds even where windows are said not to overlap, since the tensor may have other readers.
            DynamicKind::Slice => {
                return b.accumulate(0, |b, sum| b.apply(op(DynamicKind::Add), &[sum, index, gradient]));
            }
            DynamicKind::Add => b.give(0, |_| Ok(gradient))?,
            DynamicKind::Update | DynamicKind::Zero => {
                b.give(0, |b| b.apply(op(DynamicKind::Zero), &[gradient, index]))?
            }
        }
        b.give(2, |b| b.apply(op(DynamicKind::Slice), &[gradient, index]))
    }

    fn reads(&self, signature: &Signature<'_>, input: usize, axis: usize) -> Option<Reads> {
        // The part, or the result, may lack the tensor's leading axis.
        let rank = |input: usize| signature.inputs()[input].shape.len();
        let in_tensor = (axis + rank(0)).checked_sub(rank(input)).filter(|_| input != 1);
        let outside_window = in_tensor.filter(|axis| !self.axes.contains(axis));
        let in_output =
            outside_window.and_then(|axis| (axis + signature.outputs()[0].shape.len()).checked_sub(rank(0)));
        Some(in_output.map_or(Reads::All, Reads::Same))
    }

    fn region_map(&self, signature: &Signature<'_>, input: usize, _output: usize) -> Option<RegionMap> {
        match (self.kind, input) {
            (DynamicKind::Slice, 2) => {
                Some(RegionMap::nothing(&signature.inputs()[2].shape, &signature.outputs()[0].shape))
            }
            (DynamicKind::Slice, _) | (_, 1..) => maps::by_rules(self, signature, input),
            _ => maps::elementwise(signature, input),
        }
    }

    fn in_place_modes(&self, signature: &Signature<'_>) -> Vec<InPlace> {
        match self.kind {
            DynamicKind::Slice if signature.inputs().len() == 2 => Vec::new(),
            DynamicKind::Slice => vec![InPlace::Overwrite(2)],
            _ => vec![InPlace::Overwrite(0)],
        }
    }
}
