//! Scaled dot-product attention and its gradient.

use ir_core::TensorId;
use reference::shapes::{joined, matrices};
use reference::{
    Attention, AttentionGradient, Function, Mask, MatMul, ReduceKind, Softmax, View, ZeroedRows,
};
use regions::Reads;

use super::forward::forward_to_reference;

use crate::{Backward, Builder, Error, InPlace, Operator, Signature};

impl Operator for Attention {
    forward_to_reference!();

    fn backward(&self, b: &mut Backward<'_>) -> Result<(), Error> {
        let (inputs, gradient) = (b.inputs().to_vec(), b.gradient());
        let varies = |&input: &TensorId| b.graph()[input].shape().is_ranged();
        if inputs.iter().any(varies) {
            // The fused gradient stacks its three results at fixed rows.
            let [weights, slopes] = score_gradient(b, self, &inputs, 0, gradient)?;
            let slopes = b.affine(slopes, self.scale.to_f64(), 0.0)?;
            b.give(0, |b| b.apply(MatMul, &[slopes, inputs[1]]))?;
            b.give(1, |b| {
                b.transpose_matrices(slopes).and_then(|slopes| b.apply(MatMul, &[slopes, inputs[0]]))
            })?;
            b.give(2, |b| {
                b.transpose_matrices(weights).and_then(|weights| b.apply(MatMul, &[weights, gradient]))
            })?;
        } else if (0..3).any(|input| b.wants(input)) {
            let all = b.apply(AttentionGradient(self.clone()), &[&inputs[..], &[gradient]].concat())?;
            let (shape, graph) = (b.shape_of(all)?, b.graph());
            let blocks = AttentionGradient::blocks([0, 1, 2].map(|input| graph[inputs[input]].ty()))?;
            for (input, block) in blocks.into_iter().enumerate() {
                let slice = View::slice(&shape, (shape.len() - 2..).zip(block.map(Into::into)))?;
                b.give(input, |b| b.apply(slice, &[all]))?;
            }
        }
        (0..self.masks.len()).try_for_each(|mask| {
            b.give(3 + mask, |b| Ok(score_gradient(b, self, &inputs, mask + 1, gradient)?[1]))
        })
    }

    fn reads(&self, signature: &Signature<'_>, input: usize, axis: usize) -> Option<Reads> {
        let (rank, output_rank) = (signature.inputs()[input].shape.len(), signature.outputs()[0].shape.len());
        Some(match (input, rank - axis) {
            (1, 1 | 2) | (2, 2) | (0 | 3.., 1) => Reads::All,
            (_, from_end) => Reads::Same(output_rank - from_end),
        })
    }

    fn in_place_modes(&self, signature: &Signature<'_>) -> Vec<InPlace> {
        (*signature.inputs()[0] == signature.outputs()[0])
            .then_some(InPlace::Overwrite(0))
            .into_iter()
            .collect()
    }

    fn flops(&self, signature: &Signature<'_>) -> u64 {
        let (Ok((batch, queries, width)), Ok((_, keys, depth))) =
            (matrices(&signature.outputs()[0]), matrices(signature.inputs()[1]))
        else {
            return 0;
        };
        joined(batch, &[queries, keys, depth + width, 2]).element_count() as u64
    }
}

impl Builder<'_> {
    /// Applies an attention's masks to its scaled scores, as separate ops. `masks` has the input of each mask.
    pub fn mask_scores(
        &mut self,
        op: &Attention,
        scores: TensorId,
        masks: &[TensorId],
    ) -> Result<TensorId, Error> {
        op.masks.iter().zip(masks).try_fold(scores, |scores, (&mask, &input)| match mask {
            Mask::Add => self.apply(Function::Add, &[scores, input]),
            Mask::Replace { when, fill } => {
                let fill = self.scalar_like(fill, scores)?;
                self.apply(
                    Function::Select,
                    &if when { [input, fill, scores] } else { [input, scores, fill] },
                )
            }
            _ => Err(Error::Unsupported(format!("the mask {mask:?} as a separate op"))),
        })
    }

    /// An attention's weights from its masked scores, as separate ops: a softmax, with some rows zeroed.
    pub fn attention_weights(&mut self, op: &Attention, scores: TensorId) -> Result<TensorId, Error> {
        let axis = self.shape_of(scores)?.len().saturating_sub(1);
        let softmax = |b: &mut Builder<'_>, scores| b.apply(Softmax { axis, log: false }, &[scores]);
        match op.zeroed {
            ZeroedRows::None => softmax(self, scores),
            ZeroedRows::Hidden => {
                let largest = self.reduce(ReduceKind::Max, scores, [axis])?;
                let is_hidden = self.with_scalar(Function::Equal, largest, f64::NEG_INFINITY)?;
                // A NaN that is replaced afterwards would still reach the gradients.
                let finite = self.except_where(is_hidden, scores)?;
                softmax(self, finite).and_then(|weights| self.except_where(is_hidden, weights))
            }
            ZeroedRows::Nan => {
                let weights = softmax(self, scores)?;
                self.apply(Function::IsNan, &[weights]).and_then(|is_nan| self.except_where(is_nan, weights))
            }
        }
    }
}

impl Operator for AttentionGradient {
    forward_to_reference!();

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

/// The weights, and the gradient of the scores once so many masks have been applied. Both are held whole.
fn score_gradient(
    b: &mut Builder<'_>,
    op: &Attention,
    inputs: &[TensorId],
    applied: usize,
    gradient: TensorId,
) -> Result<[TensorId; 2], Error> {
    let (keys, values) = (b.transpose_matrices(inputs[1])?, b.transpose_matrices(inputs[2])?);
    let scores = b.apply(MatMul, &[inputs[0], keys]).and_then(|raw| b.affine(raw, op.scale.to_f64(), 0.0))?;
    let weights =
        b.mask_scores(op, scores, &inputs[3..]).and_then(|masked| b.attention_weights(op, masked))?;
    let slopes = b.apply(MatMul, &[gradient, values])?;
    let axis = b.shape_of(slopes)?.len() - 1;
    let mean = b.mul(weights, slopes).and_then(|terms| b.reduce(ReduceKind::Sum, terms, [axis]))?;
    let mut result = b.apply(Function::Sub, &[slopes, mean]).and_then(|excess| b.mul(weights, excess))?;
    for (&later, &tensor) in op.masks.iter().zip(&inputs[3..]).skip(applied) {
        if let Mask::Replace { when, .. } = later {
            result = if when { b.except_where(tensor, result) } else { b.only_where(tensor, result, 0.0) }?;
        }
    }
    Ok([weights, result])
}
