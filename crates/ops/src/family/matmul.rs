//! Matrix products.

use ir_core::{Shape, TensorId};
use reference::shapes::joined;
use reference::{MatMul, View};
use regions::Reads;

use super::forward::forward_to_reference;
use crate::op::Built;
use crate::{Backward, Builder, Error, OpKind, Operator, ReductionAxes, Signature, maps};

impl Operator for MatMul {
    forward_to_reference!();

    fn backward(&self, b: &mut Backward<'_>) -> Result<(), Error> {
        let (left, right, gradient) = (b.input(0), b.input(1), b.gradient());
        b.give(0, |b| b.transpose_matrices(right).and_then(|right| product_for(b, left, [gradient, right])))?;
        b.give(1, |b| b.transpose_matrices(left).and_then(|left| product_for(b, right, [left, gradient])))
    }

    fn reads(&self, signature: &Signature<'_>, input: usize, axis: usize) -> Option<Reads> {
        let depth_axis = signature.inputs()[input].shape.len() - 1 - input;
        Some(maps::broadcasting(signature, input, axis, &[depth_axis]))
    }

    fn reduction_axes(&self, signature: &Signature<'_>) -> Vec<ReductionAxes> {
        vec![ReductionAxes::summed([0, 1].map(|input| signature.inputs()[input].shape.len() - 1 - input))]
    }

    fn flops(&self, signature: &Signature<'_>) -> u64 {
        let depth = signature.inputs()[0].shape.last().copied().unwrap_or_default();
        (signature.outputs()[0].shape.element_count() as u64).saturating_mul(2 * depth as u64)
    }
}

/// The product of two factors as the gradient of `operand`. The leading axes along which that broadcasts
/// become part of the depth, so that no product is held for each of their indices.
fn product_for(b: &mut Builder<'_>, operand: TensorId, factors: [TensorId; 2]) -> Built {
    let (graph, own) = (b.graph(), b.shape_of(operand)?);
    // For transposed weights, compute the gradient directly in the layout of the weights themselves.
    if let Some(node) = graph[operand].producer().map(|op| &graph[op])
        && let OpKind::View(View::Transpose(order)) = node.op().kind()
        && order.iter().copied().eq((0..own.len() - 2).chain([own.len() - 1, own.len() - 2]))
        && let &[weights] = node.inputs()
        && graph[weights].producer().is_none()
    {
        let factors = [b.transpose_matrices(factors[1])?, b.transpose_matrices(factors[0])?];
        return product_for(b, weights, factors).and_then(|product| b.transpose_matrices(product));
    }
    let shapes = [b.shape_of(factors[0])?, b.shape_of(factors[1])?];
    let rank = shapes[0].len().max(shapes[1].len());
    let aligned = |shape: &[usize]| joined(&vec![1; rank - shape.len()], shape);
    let (wanted, full) = (aligned(&own), [aligned(&shapes[0]), aligned(&shapes[1])]);
    let (summed, kept): (Vec<_>, Vec<_>) =
        (0..rank - 2).partition(|&axis| wanted[axis] == 1 && full[0][axis] != 1);
    if summed.is_empty() {
        return b.apply(MatMul, &factors);
    }
    let [left, right] = [(0, rank - 1, rank - 2), (1, rank - 2, rank - 1)].map(|(side, depth, other)| {
        let (shape, factor) = (&full[side], b.reshape(factors[side], &full[side])?);
        let moved = b.permute(factor, [&kept[..], &summed, &[depth, other]].concat())?;
        let depth = summed.iter().map(|&axis| shape[axis]).product::<usize>() * shape[depth];
        b.reshape(moved, kept.iter().map(|&axis| shape[axis]).chain([depth, shape[other]]).collect::<Shape>())
    });
    let left = b.transpose_matrices(left?)?;
    let product = b.apply(MatMul, &[left, right?])?;
    b.reshape(product, own)
}
