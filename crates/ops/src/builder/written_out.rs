//! Ops along a line of floats, as reductions and functions.

use ir_core::{DType, Scalar, TensorId};
use reference::shapes::joined;
use reference::{Attention, Function, Gather, MatMul, Norm, Reduce, ReduceKind, Resample, Softmax};

use crate::{Builder, Error, OpKind};

impl Builder<'_> {
    /// Builds attention, a softmax, a norm or a resampling from simpler ops. `None` for any other op.
    pub fn written_out(&mut self, op: &OpKind, inputs: &[TensorId]) -> Result<Option<TensorId>, Error> {
        Ok(Some(match op {
            OpKind::Attention(op) => attention(self, op, inputs)?,
            OpKind::Softmax(op) => widened(self, inputs[0], |b, x| softmax(b, op, x))?,
            OpKind::Norm(op) => widened(self, inputs[0], |b, x| norm(b, op, x))?,
            OpKind::Resample(op) => widened(self, inputs[0], |b, x| resample(b, op, x))?,
            _ => return Ok(None),
        }))
    }
}

/// A blend with fewer weights than the others takes its first element again, with none.
fn resample(
    b: &mut Builder<'_>,
    Resample { axis, blends }: &Resample,
    x: TensorId,
) -> Result<TensorId, Error> {
    let (ty, taps) = (b.ty(x)?, blends.iter().map(|blend| blend.weights.len()).max().unwrap_or(0));
    let (shape, mut total) = (joined(&[blends.len()], &vec![1; ty.shape.len() - axis - 1]), None);
    for tap in 0..taps.max(1) {
        let index = |at: usize| {
            (blends[at].start + if tap < blends[at].weights.len() { tap } else { 0 })
                .min(ty.shape[*axis].saturating_sub(1)) as i64
        };
        let indices = b.table(DType::I32, [blends.len()], index)?;
        let weights = b.table(ty.dtype, &shape, |at| {
            blends[at].weights.get(tap).copied().unwrap_or(Scalar::Float(0.0))
        })?;
        let term = b
            .apply(Gather { axis: *axis }, &[x, indices])
            .and_then(|taken| b.apply(Function::Mul, &[taken, weights]))?;
        total = Some(total.map_or(Ok(term), |total| b.apply(Function::Add, &[total, term]))?);
    }
    Ok(total.expect("there is a tap"))
}

fn attention(b: &mut Builder<'_>, op: &Attention, inputs: &[TensorId]) -> Result<TensorId, Error> {
    let queries = b.with_scalar(Function::Mul, inputs[0], op.scale.to_f64())?;
    let keys = b.transpose_matrices(inputs[1])?;
    let scores = b.apply(MatMul, &[queries, keys])?;
    let weights =
        b.mask_scores(op, scores, &inputs[3..]).and_then(|masked| b.attention_weights(op, masked))?;
    b.apply(MatMul, &[weights, inputs[2]])
}

/// Builds in at least single precision, since long sums would overflow or stall in less.
fn widened(
    b: &mut Builder<'_>,
    x: TensorId,
    build: impl FnOnce(&mut Builder<'_>, TensorId) -> Result<TensorId, Error>,
) -> Result<TensorId, Error> {
    let dtype = b.ty(x)?.dtype;
    let wide = b.apply(Function::Cast(if dtype == DType::F64 { dtype } else { DType::F32 }), &[x])?;
    let result = build(b, wide)?;
    b.apply(Function::Cast(dtype), &[result])
}

fn along(b: &mut Builder<'_>, kind: ReduceKind, axis: usize, x: TensorId) -> Result<TensorId, Error> {
    b.apply(Reduce { kind, axes: vec![axis] }, &[x])
}

fn softmax(b: &mut Builder<'_>, &Softmax { axis, log }: &Softmax, x: TensorId) -> Result<TensorId, Error> {
    let largest = along(b, ReduceKind::Max, axis, x)?;
    let shifted = b.apply(Function::Sub, &[x, largest])?;
    let powers = b.apply(Function::Exp, &[shifted])?;
    let total = along(b, ReduceKind::Sum, axis, powers)?;
    if !log {
        return b.apply(Function::Div, &[powers, total]);
    }
    let total = b.apply(Function::Log, &[total])?;
    b.apply(Function::Sub, &[shifted, total])
}

fn norm(
    b: &mut Builder<'_>,
    &Norm { axis, centred, epsilon }: &Norm,
    mut x: TensorId,
) -> Result<TensorId, Error> {
    let len = b.ty(x)?.shape[axis] as f64;
    let mean = |b: &mut Builder<'_>, x| {
        let total = along(b, ReduceKind::Sum, axis, x)?;
        b.with_scalar(Function::Div, total, len)
    };
    // The second pass takes off what the first mean lost to rounding, so that a constant line is all zeros.
    for _ in 0..if centred { 2 } else { 0 } {
        let centre = mean(b, x)?;
        x = b.apply(Function::Sub, &[x, centre])?;
    }
    let squares = b.apply(Function::Mul, &[x, x])?;
    let variance = mean(b, squares)?;
    let padded = b.with_scalar(Function::Add, variance, epsilon.to_f64())?;
    let deviation = b.apply(Function::Sqrt, &[padded])?;
    b.apply(Function::Div, &[x, deviation])
}
