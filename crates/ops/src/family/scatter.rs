//! Writing slices at indices that are known only at run time.

use ir_core::{DType, Shape, TensorId};
use reference::shapes::joined;
use reference::{Function, Gather, GatherElements, ReduceKind, Scatter, View};
use regions::{Reads, RegionMap};

use super::forward::forward_to_reference;
use crate::op::Built;
use crate::{Backward, Builder, Error, InPlace, Operator, Signature, maps};

impl Operator for Scatter {
    forward_to_reference!();

    fn backward(&self, b: &mut Backward<'_>) -> Result<(), Error> {
        let (data, indices, updates) = (b.input(0), b.input(1), b.input(2));
        let (y, gradient) = (b.output(), b.gradient());
        let read = |b: &mut Builder<'_>, x| gather_targets(self, b, x, indices, updates);
        let write = |b: &mut Builder<'_>, combine, [old, new]: [TensorId; 2]| {
            b.apply(with_combine(self, combine), &[old, indices, new])
        };
        match self.combine() {
            None => {
                b.give(0, |b| b.zeros_like(updates).and_then(|zeros| write(b, None, [gradient, zeros])))?;
                b.give(2, |b| read(b, gradient))
            }
            Some(Function::Add) => {
                b.give(0, |_| Ok(gradient))?;
                b.give(2, |b| read(b, gradient))
            }
            Some(Function::Mul) => {
                let (old, new) = (b.without_zeros(data)?, b.without_zeros(updates)?);
                let products = write(b, Some(Function::Mul), [old[0], new[0]])?;
                let all = [b.mul(gradient, products)?, write(b, Some(Function::Add), [old[1], new[1]])?];
                b.give(0, |b| b.product_of_others(all, old))?;
                b.give(2, |b| {
                    let all = [read(b, all[0])?, read(b, all[1])?];
                    b.product_of_others(all, new)
                })
            }
            // Tied elements share the gradient evenly.
            Some(Function::Max | Function::Min) => {
                let extremes = read(b, y)?;
                let is_extreme = [b.one_where_equal(data, y)?, b.one_where_equal(updates, extremes)?];
                let share =
                    write(b, Some(Function::Add), is_extreme).and_then(|count| b.div(gradient, count))?;
                b.give(0, |b| b.mul(is_extreme[0], share))?;
                b.give(2, |b| read(b, share).and_then(|share| b.mul(is_extreme[1], share)))
            }
            Some(other) => Err(Error::Unsupported(format!("the gradient of a scatter by {}", other.name()))),
        }
    }

    fn reads(&self, _signature: &Signature<'_>, _input: usize, axis: usize) -> Option<Reads> {
        let (&Self::Rows { axis: written, .. } | &Self::Elements { axis: written, .. }) = self else {
            return None;
        };
        Some(if axis == written { Reads::All } else { Reads::Same(axis) })
    }

    fn region_map(&self, signature: &Signature<'_>, input: usize, _output: usize) -> Option<RegionMap> {
        if input == 0 {
            maps::elementwise(signature, input)
        } else {
            maps::by_rules(signature, input, &|axis| self.reads(signature, input, axis))
        }
    }

    fn in_place_modes(&self, _signature: &Signature<'_>) -> Vec<InPlace> {
        vec![InPlace::Overwrite(0)]
    }

    fn flops(&self, signature: &Signature<'_>) -> u64 {
        signature.inputs()[2].shape.element_count() as u64
    }
}

/// The same scatter with another combining function.
fn with_combine(scatter: &Scatter, how: Option<Function>) -> Scatter {
    let mut op = scatter.clone();
    if let Scatter::Slices { combine, .. } | Scatter::Elements { combine, .. } = &mut op {
        *combine = how;
    }
    op
}

/// The element of `x` that each of the updates goes to.
fn gather_targets(
    scatter: &Scatter,
    b: &mut Builder<'_>,
    x: TensorId,
    indices: TensorId,
    updates: TensorId,
) -> Built {
    let (shape, result) = (b.shape_of(x)?, b.shape_of(updates)?);
    let indices = b.convert(indices, DType::I64)?;
    match scatter {
        &Scatter::Elements { axis, .. } => b.apply(GatherElements { axis }, &[x, indices]),
        _ if shape.is_ranged() => {
            Err(Error::Ranged(format!("the shape {shape} in the gradient of {}", scatter.name())))
        }
        &Scatter::Rows { axis, .. } => {
            let along = |axis: usize| {
                (0..shape.len()).map(|own| if own == axis { result[own] } else { 1 }).collect::<Shape>()
            };
            let terms = [b.reshape(indices, along(0))?, b.counting(along(axis), 1)?];
            let rows = b.apply(Function::Add, &terms)?;
            let rows = b.with_scalar(Function::Mod, rows, shape[axis] as f64)?;
            b.expand(rows, result).and_then(|rows| b.apply(GatherElements { axis }, &[x, rows]))
        }
        Scatter::Slices { order, .. } => {
            let x = b.apply(View::Transpose(order.clone()), &[x])?;
            let (shape, index_shape) = (b.shape_of(x)?, b.shape_of(indices)?);
            let last = index_shape.len() - 1;
            let (named, rest) = shape.split_at(index_shape[last]);
            let lens = b.table(DType::I64, [named.len()], |axis| named[axis] as i64)?;
            let steps = b.table(DType::I64, [named.len()], |axis| {
                named[axis + 1..].iter().product::<usize>() as i64
            })?;
            let terms = b.apply(Function::Mod, &[indices, lens]).and_then(|indices| b.mul(indices, steps))?;
            let slices = [
                b.reshape(x, joined(&[named.iter().product()], rest))?,
                b.reduce(ReduceKind::Sum, terms, [last])?,
            ];
            b.apply(Gather { axis: 0 }, &slices).and_then(|slices| b.reshape(slices, result))
        }
        _ => Err(Error::Unsupported(format!("the gradient of {}", scatter.name()))),
    }
}
