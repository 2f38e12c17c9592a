//! Ops that only pick and rearrange the elements of one tensor.

use std::ops::Range;

use ir_core::{AxisSlice, Layout, Shape, TensorId};
use reference::View;
use regions::{IndexBox, Region, RegionMap};

use super::forward::forward_to_reference;
use crate::op::Built;
use crate::{Backward, Builder, Error, InPlace, Operator, Signature, TiledOp, maps};

impl Operator for View {
    forward_to_reference!();

    fn backward(&self, b: &mut Backward<'_>) -> Result<(), Error> {
        let (gradient, shape) = (b.gradient(), b.input_shape(0));
        match (self, self.inverse(&shape)) {
            (Self::Slice(slices), _) if cuts_what_varies(slices, &shape) => {
                b.give(0, |b| spread(b, gradient, slices, &shape))
            }
            (Self::Slice(slices), _) => b.give_slice(slices, gradient),
            (Self::Truncate(..), _) => b.give(0, |b| {
                (0..shape.len()).try_fold(gradient, |x, axis| b.extend(x, axis, shape.extent(axis)))
            }),
            (_, Some(inverse)) => b.give(0, |b| b.apply(inverse, &[gradient])),
            (_, None) => b.give(0, |_| Ok(gradient)),
        }
    }

    fn region_map(&self, signature: &Signature<'_>, input: usize, _output: usize) -> Option<RegionMap> {
        let input = &signature.inputs().get(input)?.shape;
        match self {
            Self::Copy => Some(RegionMap::identity(input)),
            Self::Reshape(shape) => RegionMap::reshape(input, shape).ok(),
            Self::Transpose(permutation) => RegionMap::transpose(input, permutation).ok(),
            Self::Slice(slices) => RegionMap::slice(input, slices).ok(),
            Self::Expand(shape) => RegionMap::broadcast(input, shape).ok(),
            Self::Truncate(shape, _) => {
                RegionMap::slice(input, &shape.iter().map(|&len| (0..len).into()).collect::<Vec<_>>()).ok()
            }
            _ => None,
        }
    }

    fn tile(&self, signature: &Signature<'_>, window: &[Range<usize>]) -> Option<TiledOp> {
        let (source, tile) = (&signature.inputs()[0].shape, signature.outputs()[0].shape.window(window));
        let (op, taken) = match self {
            Self::Copy => (Self::Copy, IndexBox::from(window)),
            Self::Transpose(permutation) => {
                (self.clone(), permutation.inverse().iter().map(|&axis| window[axis].clone()).collect())
            }
            Self::Expand(_) => {
                let aligned = source.iter().zip(&window[window.len() - source.len()..]);
                let taken = aligned.map(|(&len, run)| if len == 1 { 0..1 } else { run.clone() });
                (Self::Expand(tile), taken.collect())
            }
            Self::Truncate(..) => (Self::Truncate(tile, self.conditions(source)), IndexBox::from(window)),
            Self::Slice(slices) => {
                let cut = |(slice, run): (&AxisSlice, &Range<usize>)| {
                    let at = |index: usize| slice.start.wrapping_add_signed(slice.step * index as isize);
                    let (first, last) = (at(run.start), at(run.end - 1));
                    let taken = first.min(last)..first.max(last) + 1;
                    (AxisSlice { start: first - taken.start, step: slice.step, len: run.len() }, taken)
                };
                let (slices, taken) = slices.iter().zip(window).map(cut).unzip();
                (Self::Slice(slices), taken)
            }
            // If the bounding box holds other elements too, the reshape fails its shape rule and `Op::cut` refuses it.
            Self::Reshape(shape) => {
                let elements = Region::from_box(shape, window).ok()?.reshaped(source).ok()?;
                (Self::Reshape(tile), elements.bounding_box()?)
            }
            _ => return None,
        };
        Some(TiledOp { op: op.into(), inputs: vec![taken] })
    }

    fn batch_axis(&self, signature: &Signature<'_>, input: usize, axis: usize) -> Option<usize> {
        match self {
            Self::Transpose(permutation) => permutation.iter().position(|&from| (input, from) == (0, axis)),
            _ => maps::batch_axis(signature, input, axis, &|| self.region_map(signature, input, 0)),
        }
    }

    fn in_place_modes(&self, _signature: &Signature<'_>) -> Vec<InPlace> {
        vec![InPlace::View]
    }

    fn is_identity(&self, signature: &Signature<'_>) -> bool {
        let whole = Layout::dense(&signature.inputs()[0].shape);
        self.conditions(whole.shape()).is_empty() && self.layout(&whole) == Some(whole)
    }

    fn flops(&self, _signature: &Signature<'_>) -> u64 {
        0
    }
}

fn cuts_what_varies(slices: &[AxisSlice], shape: &Shape) -> bool {
    (0..shape.len()).any(|axis| shape.varies(axis) && slices[axis] != (0..shape[axis]).into())
}

/// Zeros of a ranged shape, with `x` in the place of a slice.
fn spread(b: &mut Builder<'_>, x: TensorId, slices: &[AxisSlice], shape: &Shape) -> Built {
    (0..shape.len()).filter(|&axis| slices[axis] != (0..shape[axis]).into()).try_fold(x, |x, axis| {
        let (own, AxisSlice { start, step, .. }) = (b.shape_of(x)?, slices[axis]);
        let places =
            b.counting(own.extent(axis), 1).and_then(|steps| b.affine(steps, step as f64, start as f64))?;
        let zeros = b.filled(b.ty(x)?.dtype, own.with(axis, shape.extent(axis)), 0.0)?;
        b.add_slices(zeros, axis, places, x)
    })
}
