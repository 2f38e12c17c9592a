//! Attention's backward pass.

use std::ops::Range;

use ir_core::{TensorId, TensorType};
use ndarray::Axis;
use regions::Reads;

use super::attention::{Heads, Scores};
use super::{Attention, Function, Mask, MatMul, ReduceKind};
use crate::backward::Built;
use crate::error::{invalid, require};
use crate::evaluator::elements_mut;
use crate::rules::{joined, matrices};
use crate::scalar::{Number, with_float};
use crate::{Builder, Error, Evaluator, Operator, Signature, array, array_mut};

/// The gradients of an [`Attention`]'s queries, keys and values, with no score matrix held.
///
/// It takes that op's inputs, and then the gradient of its result. Each head gives one matrix, with a row for each
/// query, then each key, then each value. Rows are filled up with zeros to the greater of the two widths.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AttentionGradient(pub Attention);

impl AttentionGradient {
    /// The rows and the columns that hold the gradient of each of the first three inputs.
    pub(super) fn blocks(inputs: [&TensorType; 3]) -> Result<[[Range<usize>; 2]; 3], Error> {
        let ((_, queries, depth), (_, keys, width)) = (matrices(inputs[0])?, matrices(inputs[2])?);
        let values = queries.saturating_add(keys);
        Ok([
            [0..queries, 0..depth],
            [queries..values, 0..depth],
            [values..values.saturating_add(keys), 0..width],
        ])
    }

    fn evaluator_for<T: Number<Wide = f64>>(&self, signature: &Signature<'_>) -> Result<Evaluator, Error> {
        let (inputs, scale) = (signature.inputs(), self.0.scale.to_f64());
        let (last, (batch, rows, columns)) = (inputs.len() - 1, matrices(&signature.outputs()[0])?);
        let (heads, count) = (Heads::new(&self.0, &inputs[..last], batch)?, batch.iter().product::<usize>());
        let ((_, queries, depth), (_, keys, width)) = (matrices(inputs[0])?, matrices(inputs[2])?);
        let evaluator = Evaluator::new(signature, move |io| {
            let gradients = array::<T, _>(io.inputs[last], (count, queries, width))?;
            let mut results = array_mut::<T, _>(io.outputs[0], (count, rows, columns))?;
            let (weights, rest) = elements_mut::<f64>(io.scratch)?.split_at_mut(keys);
            let (kept, rest) = rest.split_at_mut(keys);
            let (slopes, sums) = rest.split_at_mut(keys);
            let mut sums = array_mut::<f64, _>(bytemuck::cast_slice_mut(sums), (rows, columns))?;
            let mut scores = Scores::new(&heads, io.inputs);
            for (head, [q, k, v]) in heads.operands::<T>(io.inputs)?.enumerate() {
                sums.fill(0.0);
                for (query, gradient) in gradients.index_axis(Axis(0), head).outer_iter().enumerate() {
                    kept.fill(scale);
                    scores.weigh(q.row(query), k, (&mut *weights).into(), |key| kept[key] = 0.0);
                    for (key, slope) in slopes.iter_mut().enumerate() {
                        *slope = (0..width).map(|i| gradient[i].widen() * v[(key, i)].widen()).sum();
                    }
                    let mean: f64 = weights.iter().zip(&*slopes).map(|(weight, slope)| weight * slope).sum();
                    for key in 0..keys {
                        let slope = weights[key] * (slopes[key] - mean) * kept[key];
                        for i in 0..depth {
                            sums[(query, i)] += slope * k[(key, i)].widen();
                            sums[(queries + key, i)] += slope * q[(query, i)].widen();
                        }
                        (0..width).for_each(|i| {
                            sums[(queries + keys + key, i)] += weights[key] * gradient[i].widen()
                        });
                    }
                }
                results
                    .index_axis_mut(Axis(0), head)
                    .zip_mut_with(&sums, |result, &sum| *result = T::narrow(sum));
            }
            Ok(())
        });
        Ok(evaluator.with_scratch(
            rows.saturating_mul(columns).saturating_add(3 * keys).saturating_mul(size_of::<f64>()),
        ))
    }
}

impl Operator for AttentionGradient {
    fn name(&self) -> &str {
        "AttentionGradient"
    }

    fn attributes(&self) -> String {
        self.0.attributes()
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        let (&gradient, inputs) = inputs.split_last().ok_or_else(|| invalid!("it needs inputs"))?;
        let result = self.0.infer(inputs)?.remove(0);
        require!(*gradient == result, "the result is {result}, but its gradient is {gradient}");
        let [[_, depth], _, [values, width]] = Self::blocks([inputs[0], inputs[1], inputs[2]])?;
        Ok(vec![TensorType::new(
            result.dtype,
            joined(matrices(&result)?.0, &[values.end, depth.end.max(width.end)]),
        )])
    }

    fn evaluator(&self, signature: &Signature<'_>) -> Result<Evaluator, Error> {
        with_float!(signature.outputs()[0].dtype, T => self.evaluator_for::<T>(signature))
    }

    fn reads(&self, signature: &Signature<'_>, input: usize, axis: usize) -> Option<Reads> {
        let from_end = signature.inputs()[input].shape.len() - axis;
        Some(if from_end <= 2 {
            Reads::All
        } else {
            Reads::Same(signature.outputs()[0].shape.len() - from_end)
        })
    }

    fn flops(&self, signature: &Signature<'_>) -> u64 {
        let inputs = signature.inputs();
        let (Ok((batch, queries, width)), Ok((_, keys, depth))) =
            (matrices(inputs[inputs.len() - 1]), matrices(inputs[1]))
        else {
            return 0;
        };
        joined(batch, &[queries, keys, 3 * depth + 2 * width, 2]).element_count() as u64
    }
}

/// The gradient of a mask that is added. It is as large as the scores, so here they are held.
pub(super) fn of_mask(
    b: &mut Builder<'_>,
    op: &Attention,
    inputs: &[TensorId],
    mask: usize,
    gradient: TensorId,
) -> Built {
    let (keys, values) = (b.transpose_matrices(inputs[1])?, b.transpose_matrices(inputs[2])?);
    let scores = b.apply(MatMul, &[inputs[0], keys]).and_then(|raw| b.affine(raw, op.scale.to_f64(), 0.0))?;
    let weights = op.masked(b, scores, &inputs[3..]).and_then(|masked| op.weights(b, masked))?;
    let slopes = b.apply(MatMul, &[gradient, values])?;
    let axis = b.shape_of(slopes)?.len() - 1;
    let mean = b.mul(weights, slopes).and_then(|terms| b.reduce(ReduceKind::Sum, terms, [axis]))?;
    let mut result = b.apply(Function::Sub, &[slopes, mean]).and_then(|excess| b.mul(weights, excess))?;
    for (&later, &tensor) in op.masks.iter().zip(&inputs[3..]).skip(mask + 1) {
        if let Mask::Replace { when, .. } = later {
            result = if when { b.except_where(tensor, result) } else { b.only_where(tensor, result, 0.0) }?;
        }
    }
    Ok(result)
}
