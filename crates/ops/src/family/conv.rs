//! Convolutions, forward and transposed.

use std::ops::Range;

use ir_core::{Shape, TensorType};
use ndarray::{Axis, Zip, indices};
use regions::{Reads, RegionMap};

use super::window::{self, Window, five, overlaps, three};
use crate::cut::TiledOp;
use crate::error::{invalid, require};
use crate::maps;
use crate::rules::{exactly, joined, same_float};
use crate::scalar::{Number, with_float};
use crate::{
    Backward, Error, Evaluator, Operator, ReductionAxes, Signature, View, WeightGradient, array, array_mut,
};

/// Convolves `[batch, channels, ..]` with weights `[output channels, channels / groups, ..]`.
///
/// A bias is a separate `Add`, which a back end fuses.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Conv {
    /// One window for each of the one to three spatial axes.
    pub windows: Vec<Window>,
    /// Channels fall into this many groups, which do not mix.
    pub groups: usize,
    /// Makes it the transpose, with this many elements added to the end of each spatial axis.
    /// The windows then slide over the output, and the weights are `[channels, output channels / groups, ..]`.
    pub transposed: Option<Shape>,
}

impl Conv {
    /// The transposed convolution that goes back from the shape of a result to that of what the windows slid over.
    pub(super) fn transpose(windows: &[Window], groups: usize, result: &[usize], source: &[usize]) -> Self {
        let (windows, added): (_, Vec<_>) = (2..)
            .zip(windows)
            .map(|(axis, window)| {
                let (spread, end) =
                    ((result[axis] - 1) * window.stride + window.extent(), window.before + source[axis]);
                (Window { after: spread.saturating_sub(end), ..*window }, end.saturating_sub(spread))
            })
            .unzip();
        Self { windows, groups, transposed: Some(added.into()) }
    }

    fn output_len(&self, axis: usize, len: usize) -> Result<usize, Error> {
        let window = self.windows[axis];
        let Some(added) = &self.transposed else { return Ok(window.travel(len)? / window.stride + 1) };
        let spread =
            len.checked_sub(1).and_then(|gaps| gaps.checked_mul(window.stride)?.checked_add(window.extent()));
        let cropped = spread.and_then(|spread| {
            spread.checked_add(*added.get(axis)?)?.checked_sub(window.before + window.after)
        });
        cropped.ok_or_else(|| invalid!("the window {window} leaves no output for an axis of length {len}"))
    }

    fn evaluator_for<T: Number<Wide = f64>>(&self, signature: &Signature<'_>) -> Evaluator {
        let (input, weights, output) =
            (&signature.inputs()[0].shape, &signature.inputs()[1].shape, &signature.outputs()[0].shape);
        let (input_shape, weight_shape, output_shape) = (five(input), five(weights), five(output));
        let (input_plane, output_plane) = (three(&input[2..], 1), three(&output[2..], 1));
        let (windows, transposed) = (three(&self.windows, Window::new(1)), self.transposed.is_some());
        let (group_inputs, group_outputs) = (input[1] / self.groups, output[1] / self.groups);
        let (positions, lens) =
            if transposed { (input_plane, output_plane) } else { (output_plane, input_plane) };
        Evaluator::new(signature, move |io| {
            let (input, weights) =
                (array::<T, _>(io.inputs[0], input_shape)?, array::<T, _>(io.inputs[1], weight_shape)?);
            let mut output = array_mut::<T, _>(io.outputs[0], output_shape)?;
            let mut sums = array_mut::<f64, _>(io.scratch, output_plane)?;
            for (image, to) in indices((output_shape[0], output_shape[1])) {
                sums.fill(0.0);
                for ([z, y, x], at, met) in overlaps(windows, positions, lens) {
                    let (written, read) = if transposed { (met, at) } else { (at, met) };
                    let mut block = sums.slice_each_axis_mut(|axis| written[axis.axis.index()]);
                    let mut sources = input.index_axis(Axis(0), image);
                    (1..).zip(read).for_each(|(axis, slice)| sources.slice_axis_inplace(Axis(axis), slice));
                    for member in 0..group_inputs {
                        let from = to / group_outputs * group_inputs + member;
                        let index = if transposed {
                            [from, to % group_outputs, z, y, x]
                        } else {
                            [to, member, z, y, x]
                        };
                        let weight = weights[index].widen();
                        let source = sources.index_axis(Axis(0), from);
                        Zip::from(&mut block)
                            .and(source)
                            .for_each(|sum, value| *sum += weight * value.widen());
                    }
                }
                let mut plane = output.index_axis_mut(Axis(0), image).index_axis_move(Axis(0), to);
                plane.zip_mut_with(&sums, |element, &sum| *element = T::narrow(sum));
            }
            Ok(())
        })
        .with_scratch(output_plane.iter().product::<usize>().saturating_mul(size_of::<f64>()))
    }
}

impl Operator for Conv {
    fn name(&self) -> &str {
        if self.transposed.is_some() { "ConvTranspose" } else { "Conv" }
    }

    fn attributes(&self) -> String {
        let groups = (self.groups != 1).then(|| format!(", {} groups", self.groups));
        let added = self
            .transposed
            .iter()
            .filter(|added| added.iter().any(|&len| len > 0))
            .map(|added| format!(", plus {added}"));
        [window::describe(&self.windows)].into_iter().chain(groups).chain(added).collect()
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        let [input, weights] = exactly(inputs)?;
        window::check_spatial(&self.windows, &input.shape)?;
        let sizes: Shape = self.windows.iter().map(|window| window.size).collect();
        require!(
            weights.shape.get(2..) == Some(&sizes),
            "the weights {weights} do not suit a window of {sizes}"
        );
        let (whole, per_group) = (weights.shape[0], weights.shape[1].saturating_mul(self.groups));
        let (channels, output_channels) =
            if self.transposed.is_some() { (whole, per_group) } else { (per_group, whole) };
        require!(
            self.groups > 0 && whole.is_multiple_of(self.groups) && channels == input.shape[1],
            "the weights {weights} in {} groups do not suit the channels of {input}",
            self.groups
        );
        let lens = input.shape[2..].iter().enumerate().map(|(axis, &len)| self.output_len(axis, len));
        let shape = joined(&[input.shape[0], output_channels], &lens.collect::<Result<Shape, _>>()?);
        Ok(vec![TensorType::new(same_float(inputs)?, shape)])
    }

    fn evaluator(&self, signature: &Signature<'_>) -> Result<Evaluator, Error> {
        Ok(with_float!(signature.outputs()[0].dtype, T => self.evaluator_for::<T>(signature)))
    }

    fn backward(&self, b: &mut Backward<'_>) -> Result<(), Error> {
        let (x, weights, gradient, shape) = (b.input(0), b.input(1), b.gradient(), b.input_shape(0));
        b.give(0, |b| {
            if b.shape_of(gradient)?.contains(&0) {
                return b.zeros_like(x);
            }
            if self.transposed.is_none() {
                let transpose = Self::transpose(&self.windows, self.groups, &b.shape_of(gradient)?, &shape);
                return b.apply(transpose, &[gradient, weights]);
            }
            // What was added to the end of the output may make room for further positions.
            let all = b.apply(Self { transposed: None, ..self.clone() }, &[gradient, weights])?;
            b.apply(View::window(&shape.whole_box()), &[all])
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
            let windows = (2..).zip(&self.windows).map(|(axis, window)| window.reads(axis));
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

    fn piece(&self, signature: &Signature<'_>, window: &[Range<usize>]) -> Option<TiledOp> {
        let [source, weights] = [0, 1].map(|input| &signature.inputs()[input].shape);
        let result = &signature.outputs()[0].shape;
        let (mut op, mut taken, mut filters) = (self.clone(), source.whole_box(), weights.whole_box());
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
                Some(added) => (taken[axis], *own, added[axis - 2]) = own.cut_transposed(run, len),
                None => (taken[axis], *own) = own.cut(run, len),
            }
        }
        Some(TiledOp { op: op.into(), inputs: vec![taken, filters] })
    }

    fn terms(&self, _signature: &Signature<'_>) -> Vec<ReductionAxes> {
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
