//! Layer norm and RMS norm. Their gradient needs only the result and one number for each line.

use ir_core::{Shape, Size, TensorId};
use reference::{Function, Norm, NormScale, ReduceKind, View};
use regions::Reads;

use super::forward::forward_to_reference;
use crate::op::Built;
use crate::{Backward, Builder, Error, InPlace, OpKind, Operator, Signature, maps};

impl Operator for Norm {
    forward_to_reference!();

    fn backward(&self, b: &mut Backward<'_>) -> Result<(), Error> {
        let tensors = [b.input(0), b.output(), b.gradient()];
        b.give(0, |b| input_gradient(b, *self, tensors))
    }

    fn reads(&self, signature: &Signature<'_>, input: usize, axis: usize) -> Option<Reads> {
        Some(maps::broadcasting(signature, input, axis, &[self.axis]))
    }

    fn in_place_modes(&self, _signature: &Signature<'_>) -> Vec<InPlace> {
        vec![InPlace::Overwrite(0)]
    }
}

impl Operator for NormScale {
    forward_to_reference!();

    fn reads(&self, signature: &Signature<'_>, input: usize, axis: usize) -> Option<Reads> {
        self.0.reads(signature, input, axis)
    }

    fn flops(&self, signature: &Signature<'_>) -> u64 {
        signature.inputs()[0].shape.element_count() as u64
    }
}

/// `(g - mean(g) - y * mean(g * y)) * scale`, where only a centred norm has the first mean.
fn input_gradient(b: &mut Builder<'_>, norm: Norm, [x, y, gradient]: [TensorId; 3]) -> Built {
    let lines = Lines::new(b, norm.axis, x);
    let scale = b.apply(NormScale(norm), &[x]).and_then(|scale| lines.broadcast(b, scale))?;
    let (y, gradient) = (b.reshape(y, &lines.shape)?, lines.unreshaped(b, gradient)?);
    let (varying, factor) = lines.factors(b, gradient);
    let products = b.mul(varying, y)?;
    let along = lines.mean(b, products, factor).and_then(|mean| b.mul(y, mean))?;
    let mut rest = b.apply(Function::Sub, &[gradient, along])?;
    if norm.centred {
        rest = lines.mean(b, varying, factor).and_then(|mean| b.apply(Function::Sub, &[rest, mean]))?;
    }
    b.mul(rest, scale).and_then(|result| b.reshape(result, b.shape_of(x)?))
}

/// The lines that a norm normalises. A group norm's input is a reshaped image; its gradient is built on the image's
/// own shape, because that reshape is a copy in a channels-last layout.
struct Lines {
    shape: Shape,
    /// The axes of `shape` that lie wholly within a line.
    axes: Vec<usize>,
    /// For an image: its batch, its groups and the channels of each.
    groups: Option<[usize; 3]>,
    len: Size,
}

fn reshape_input(b: &Builder<'_>, x: TensorId) -> Option<TensorId> {
    let node = &b.graph()[b.graph()[x].producer()?];
    matches!(node.op().kind(), OpKind::View(View::Reshape(_))).then(|| node.inputs()[0])
}

impl Lines {
    fn new(b: &Builder<'_>, axis: usize, x: TensorId) -> Self {
        let shape = b.graph()[x].shape();
        match (&shape[..], reshape_input(b, x).map(|image| b.graph()[image].shape())) {
            (&[batch, groups @ (1..), _], Some(image))
                if axis == 2 && image.len() > 2 && image[0] == batch && image[1].is_multiple_of(groups) =>
            {
                let groups = Some([batch, groups, image[1] / groups]);
                Self { shape: image.clone(), axes: (2..image.len()).collect(), groups, len: shape.size(2) }
            }
            _ => Self { shape: shape.clone(), axes: vec![axis], groups: None, len: shape.size(axis) },
        }
    }

    fn unreshaped(&self, b: &mut Builder<'_>, x: TensorId) -> Built {
        let before = reshape_input(b, x).filter(|&before| *b.graph()[before].shape() == self.shape);
        before.map_or_else(|| b.reshape(x, &self.shape), Ok)
    }

    /// A tensor as one that varies along the summed axes, and maybe a factor that does not, such as a group
    /// norm's weights. The sums of the first are those that the gradients of its weights and bias need too.
    fn factors(&self, b: &Builder<'_>, x: TensorId) -> (TensorId, Option<TensorId>) {
        let graph = b.graph();
        let is_invariant = |factor: TensorId| {
            let shape = graph[factor].shape();
            let len = |&axis: &usize| {
                (axis + shape.len()).checked_sub(self.shape.len()).map_or(1, |axis| shape[axis])
            };
            self.axes.iter().map(len).all(|len| len == 1)
        };
        match graph[x].producer().map(|op| (graph[op].op().kind(), graph[op].inputs())) {
            Some((OpKind::Function(Function::Mul), &[varying, factor]))
                if *graph[varying].shape() == self.shape && is_invariant(factor) =>
            {
                (varying, Some(factor))
            }
            _ => (x, None),
        }
    }

    /// One number for each line, so that it broadcasts to the lines.
    fn broadcast(&self, b: &mut Builder<'_>, x: TensorId) -> Built {
        let Some(groups) = self.groups else { return Ok(x) };
        let by_channel = self.shape.iter().enumerate().map(|(axis, &len)| if axis < 2 { len } else { 1 });
        b.expand(x, groups).and_then(|repeated| b.reshape(repeated, by_channel.collect::<Shape>()))
    }

    /// The mean of each line of `x * factor`.
    fn mean(&self, b: &mut Builder<'_>, x: TensorId, factor: Option<TensorId>) -> Built {
        let mut sums = b.reduce(ReduceKind::Sum, x, self.axes.iter().copied())?;
        if let Some(factor) = factor {
            sums = b.mul(sums, factor)?;
        }
        if let Some(groups) = self.groups {
            sums = b.reshape(sums, groups).and_then(|sums| b.reduce(ReduceKind::Sum, sums, [2]))?;
        }
        b.with_size(Function::Div, sums, self.len.clone()).and_then(|mean| self.broadcast(b, mean))
    }
}
