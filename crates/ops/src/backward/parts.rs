//! The gradient of a tensor from those of its slices.

use ir_core::{AxisSlice, Shape, TensorId};
use reference::{Concat, Function, Pad};

use crate::gradients::Part;
use crate::op::Built;
use crate::{Builder, Error};

impl Part {
    /// Fills in zeros between and beside the elements of a slice, which has some.
    pub(super) fn new(
        b: &mut Builder<'_>,
        tensor: TensorId,
        slices: &[AxisSlice],
        mut gradient: TensorId,
    ) -> Result<Self, Error> {
        let (shape, mut runs) = (b.shape_of(tensor)?, Vec::new());
        for (axis, &AxisSlice { start, step, len }) in slices.iter().enumerate() {
            let reach = (len - 1) * step.unsigned_abs();
            let first = if step < 0 { start - reach } else { start };
            if step < 0 {
                gradient = b.reversed(gradient, axis)?;
            }
            if reach >= len {
                gradient = dilate(b, gradient, axis, step.unsigned_abs())?;
            }
            runs.push(first..first + reach + 1);
        }
        let axis = (0..shape.len()).find(|&axis| runs[axis].len() < shape[axis]).unwrap_or(0);
        let mut margins: Vec<_> =
            runs.iter().zip(shape.iter()).map(|(run, len)| (run.start, len - run.end)).collect();
        margins[axis] = (0, 0);
        let zero = b.scalar_like(0.0, gradient)?;
        Ok(Self { axis, run: runs[axis].clone(), gradient: b.apply(Pad { margins }, &[gradient, zero])? })
    }
}

/// `x` with its elements `step` apart along an axis, and zeros between.
fn dilate(b: &mut Builder<'_>, x: TensorId, axis: usize, step: usize) -> Built {
    let shape = b.shape_of(x)?;
    let with = |lens: &[usize]| Shape::from([&shape[..axis], lens, &shape[axis + 1..]].concat());
    let apart = b.reshape(x, with(&[shape[axis], 1]))?;
    let padded = b.pad_axis(apart, axis + 1, (0, step - 1), 0.0)?;
    let joined = b.reshape(padded, with(&[shape[axis] * step]))?;
    b.slice(joined, axis, 0..(shape[axis] - 1) * step + 1)
}

/// Tensors of the type of `tensor` that add up to its parts. Each joins parts that do not overlap.
pub(super) fn assemble(
    b: &mut Builder<'_>,
    tensor: TensorId,
    mut parts: Vec<Part>,
) -> Result<Vec<TensorId>, Error> {
    parts.sort_by_key(|part| (part.axis, part.run.start, part.run.end));
    let mut layers: Vec<Vec<Part>> = Vec::new();
    for same in parts.chunk_by(|a, b| (a.axis, &a.run) == (b.axis, &b.run)) {
        let add = |sum, part: &Part| b.apply(Function::Add, &[sum, part.gradient]);
        let part = Part { gradient: same[1..].iter().try_fold(same[0].gradient, add)?, ..same[0].clone() };
        let precedes = |last: &Part| last.axis == part.axis && last.run.end <= part.run.start;
        match layers.iter_mut().find(|layer| layer.last().is_some_and(precedes)) {
            Some(layer) => layer.push(part),
            None => layers.push(vec![part]),
        }
    }
    let shape = b.shape_of(tensor)?;
    let join = |layer: &Vec<Part>| {
        let (axis, mut end, mut padded) = (layer[0].axis, 0, Vec::new());
        for (index, part) in layer.iter().enumerate() {
            let after = if index + 1 == layer.len() { shape[axis] - part.run.end } else { 0 };
            padded.push(b.pad_axis(part.gradient, axis, (part.run.start - end, after), 0.0)?);
            end = part.run.end;
        }
        b.apply(Concat { axis }, &padded)
    };
    layers.iter().map(join).collect()
}
