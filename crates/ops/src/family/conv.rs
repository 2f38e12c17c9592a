//! Convolutions, forward and transposed.

use std::ops::Range;

use ir_core::Shape;
use reference::{Conv, WeightGradient, Window};
use regions::{IndexBox, Reads, RegionMap};

use super::forward::forward_to_reference;
use super::window;
use crate::{Backward, Error, Operator, ReductionAxes, Signature, TiledOp, maps};

impl Operator for Conv {
    forward_to_reference!();

    fn backward(&self, b: &mut Backward<'_>) -> Result<(), Error> {
        let (x, weights, gradient, shape) = (b.input(0), b.input(1), b.gradient(), b.input_shape(0));
        b.give(0, |b| {
            if b.shape_of(gradient)?.contains(&0) {
                return b.zeros_like(x);
            }
            if self.transposed.is_none() {
                let transpose = transposed_conv(&self.windows, self.groups, &b.shape_of(gradient)?, &shape);
                return b
                    .apply(transpose, &[gradient, weights])
                    .and_then(|all| b.truncate(all, &shape, Vec::new()));
            }
            // What was added to the end of the output may make room for further positions.
            let all = b.apply(Self { transposed: None, ..self.clone() }, &[gradient, weights])?;
            b.truncate(all, &shape, Vec::new())
        })?;
        let operands = if self.transposed.is_some() { [gradient, x] } else { [x, gradient] };
        b.give(1, |b| {
            b.apply(WeightGradient { windows: self.windows.clone(), groups: self.groups }, &operands)
        })
    }

    fn region_map(&self, signature: &Signature<'_>, input: usize, _output: usize) -> Option<RegionMap> {
        let (source, result) = (&signature.inputs()[0].shape, &signature.outputs()[0].shape);
        let groups = |from: &Shape, to: &Shape| Reads::Groups {
            axis: 1,
            outputs: to[1] / self.groups,
            inputs: from[1] / self.groups,
        };
        let sliding = |from: &Shape, to: &Shape| {
            let windows = (2..).zip(&self.windows).map(|(axis, window)| window::reads(window, axis));
            RegionMap::reads(from, to, [Reads::Same(0), groups(from, to)].into_iter().chain(windows)).ok()
        };
        match (input, self.transposed.is_some()) {
            (0, false) => sliding(source, result),
            (0, true) => sliding(result, source).map(|map| map.inverse()),
            (_, transposed) => maps::by_axis(signature, input, |axis| match axis {
                0 if !transposed => Reads::Same(1),
                0 if self.groups > 1 => groups(source, result),
                1 if transposed && self.groups == 1 => Reads::Same(1),
                _ => Reads::All,
            }),
        }
    }

    fn tile(&self, signature: &Signature<'_>, window: &[Range<usize>]) -> Option<TiledOp> {
        let [source, weights] = [0, 1].map(|input| &signature.inputs()[input].shape);
        let result = &signature.outputs()[0].shape;
        let (mut op, mut taken, mut filters) =
            (self.clone(), IndexBox::full(source), IndexBox::full(weights));
        // The channels are some whole groups, or a part of one.
        let (inputs, outputs, channels) = (source[1] / self.groups, result[1] / self.groups, &window[1]);
        let groups = channels.start / outputs..channels.end.div_ceil(outputs);
        if groups.len() > 1 && groups.len() * outputs != channels.len() {
            return None;
        }
        (op.groups, taken[0], taken[1]) =
            (groups.len(), window[0].clone(), groups.start * inputs..groups.end * inputs);
        if self.transposed.is_some() {
            let first = channels.start % outputs;
            (filters[0], filters[1]) = (taken[1].clone(), first..first + channels.len().min(outputs));
        } else {
            filters[0] = channels.clone();
        }
        for axis in (2..source.len()).filter(|&axis| window[axis].len() < result[axis]) {
            let (own, run, len) = (&mut op.windows[axis - 2], &window[axis], source[axis]);
            match &mut op.transposed {
                Some(added) => {
                    let end = |own: &Window, added: usize| own.slack + added as isize - own.after as isize;
                    let whole = end(own, added[axis - 2]);
                    (taken[axis], *own, added[axis - 2]) = window::tile_transposed(own, run, len);
                    own.slack += if source.varies(axis) { whole - end(own, added[axis - 2]) } else { 0 };
                }
                None => (taken[axis], *own) = window::tile(own, run, &source.extent(axis)),
            }
        }
        Some(TiledOp { op: op.into(), inputs: vec![taken, filters] })
    }

    fn reduction_axes(&self, _signature: &Signature<'_>) -> Vec<ReductionAxes> {
        (self.groups == 1)
            .then(|| ReductionAxes::summed([1, usize::from(self.transposed.is_none())]))
            .into_iter()
            .collect()
    }

    fn flops(&self, signature: &Signature<'_>) -> u64 {
        let positions =
            if self.transposed.is_some() { signature.inputs()[0] } else { &signature.outputs()[0] };
        let terms = Shape::from(&signature.inputs()[1].shape[1..]).element_count();
        (positions.shape.element_count() as u64).saturating_mul(2 * terms as u64)
    }
}

/// The transposed convolution that goes back from the shape of a result to that of what the windows slid over.
pub(super) fn transposed_conv(windows: &[Window], groups: usize, result: &[usize], source: &Shape) -> Conv {
    let (windows, added): (_, Vec<_>) = (2..)
        .zip(windows)
        .map(|(axis, window)| {
            let (spread, end) =
                ((result[axis] - 1) * window.stride + window.extent(), window.before + source[axis]);
            // Where the source varies, it may end anywhere within a stride, so the result is made long enough for any end.
            let slack = if source.varies(axis) {
                spread as isize - end as isize + window.stride as isize - 1
            } else {
                0
            };
            (Window { after: spread.saturating_sub(end), slack, ..*window }, end.saturating_sub(spread))
        })
        .unzip();
    Conv { windows, groups, transposed: Some(added.into()) }
}
