//! Attention's backward pass.

use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use serde::{Deserialize, Serialize};
use tensor::TensorType;

use super::attention::{Attention, Matrix, heads, layouts, scores};
use crate::definition::{Evaluate, Plan};
use crate::error::{invalid, require};
use crate::operands::{Operands, elements_mut};
use crate::shapes::{joined, matrices};
use crate::{Definition, Error};

/// The gradients of an [`Attention`]'s queries, keys and values, with no score matrix held.
///
/// It takes that op's inputs, and then the gradient of its result. Each head gives one matrix, with a row for each
/// query, then each key, then each value. Rows are filled up with zeros to the greater of the two widths.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AttentionGradient(pub Attention);

impl AttentionGradient {
    /// The rows and the columns that hold the gradient of each of the first three inputs.
    pub fn blocks(inputs: [&TensorType; 3]) -> Result<[[Range<usize>; 2]; 3], Error> {
        let ((_, queries, depth), (_, keys, width)) = (matrices(inputs[0])?, matrices(inputs[2])?);
        let values = queries.saturating_add(keys);
        Ok([
            [0..queries, 0..depth],
            [queries..values, 0..depth],
            [values..values.saturating_add(keys), 0..width],
        ])
    }
}

impl Definition for AttentionGradient {
    fn name(&self) -> &'static str {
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
}

impl Evaluate for AttentionGradient {
    fn plan(&self, inputs: &[TensorType], output: &TensorType) -> Result<Plan, Error> {
        let ((batch, rows, columns), (_, keys, _)) = (matrices(output)?, matrices(&inputs[1])?);
        let floats = rows.saturating_mul(columns).saturating_add(3 * keys);
        Ok(Plan { layouts: layouts(&inputs[..inputs.len() - 1], batch)?, ..Plan::with_floats(floats) })
    }

    fn run(&self, mut io: Operands<'_>) -> Result<(), Error> {
        let (gradients, scale) = (io.inputs.get(io.inputs.types.len() - 1), self.0.scale.to_f64());
        let ((_, keys, _), columns) =
            (matrices(&io.inputs.types[1])?, io.output.shape[io.output.shape.len() - 1]);
        let (weights, rest) = elements_mut::<f64>(io.scratch)?.split_at_mut(keys);
        let (score_slopes, rest) = rest.split_at_mut(keys);
        let (weight_gradients, sums) = rest.split_at_mut(keys);
        let mut scores = scores(&self.0, io.inputs, io.layouts);
        for (head, [q, k, v]) in heads(io.inputs, io.layouts).enumerate() {
            let gradient = Matrix::new(gradients, head);
            sums.fill(0.0);
            for query in 0..q.rows {
                score_slopes.fill(scale);
                scores.next_weights([q, k], query, weights, &mut |key| score_slopes[key] = 0.0);
                for (key, sum) in weight_gradients.iter_mut().enumerate() {
                    *sum = gradient.dot(query, &v, key);
                }
                let mean: f64 =
                    weights.iter().zip(&*weight_gradients).map(|(weight, gradient)| weight * gradient).sum();
                for key in 0..keys {
                    let slope = weights[key] * (weight_gradients[key] - mean) * score_slopes[key];
                    k.add_row_to(&mut sums[query * columns..], key, slope);
                    q.add_row_to(&mut sums[(q.rows + key) * columns..], query, slope);
                    gradient.add_row_to(&mut sums[(q.rows + keys + key) * columns..], query, weights[key]);
                }
            }
            for (index, &sum) in sums.iter().enumerate() {
                io.output.set(head * sums.len() + index, sum);
            }
        }
        Ok(())
    }
}
