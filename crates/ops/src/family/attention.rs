//! Scaled dot-product attention.

use ir_core::{DType, Layout, TensorId, TensorType};
use ndarray::{ArrayView1, ArrayView2, ArrayViewMut1, Axis, Zip};
use regions::Reads;

use super::attention_gradient::{self, AttentionGradient};
use super::softmax::softmax;
use super::{Function, ReduceKind, Softmax};
use crate::error::require;
use crate::rules::{broadcast, exactly, joined, matrices, same_dtype, same_float, stretched};
use crate::scalar::{Number, with_float};
use crate::{
    Backward, Builder, Error, Evaluator, InPlace, Operator, Scalar, Signature, View, array, array_mut,
};

/// What one further input does to attention's scores, to which it broadcasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mask {
    /// It is added to them.
    Add,
    /// It is boolean. Where it equals `when`, the score becomes `fill`.
    Replace {
        /// Which value of the mask replaces a score.
        when: bool,
        /// The score there.
        fill: Scalar,
    },
}

/// The queries that give zeros where a softmax would give NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ZeroedRows {
    /// None do.
    None,
    /// Those whose scores are all minus infinity, as when every key is masked.
    Hidden,
    /// All of them, also for a score that is NaN or infinite.
    Nan,
}

/// `softmax(masks(scale * Q * transpose(K))) * V`, with no score matrix held.
///
/// The inputs are `Q: [.., queries, D]`, `K: [.., keys, D]`, `V: [.., keys, E]` and one for each mask.
/// The leading axes of the first three broadcast.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Attention {
    /// Multiplies the scores.
    pub scale: Scalar,
    /// Applied to the scaled scores in turn.
    pub masks: Vec<Mask>,
    /// The queries that give zeros rather than NaN.
    pub zeroed: ZeroedRows,
}

impl Attention {
    /// The most masks that it may have.
    pub const MAX_MASKS: usize = 4;

    /// Writes out the masking of scaled scores. `masks` has the input of each mask.
    pub fn masked(
        &self,
        b: &mut Builder<'_>,
        scores: TensorId,
        masks: &[TensorId],
    ) -> Result<TensorId, Error> {
        self.masks.iter().zip(masks).try_fold(scores, |scores, (&mask, &input)| match mask {
            Mask::Add => b.apply(Function::Add, &[scores, input]),
            Mask::Replace { when, fill } => {
                let fill = b.scalar_like(fill, scores)?;
                b.apply(Function::Select, &if when { [input, fill, scores] } else { [input, scores, fill] })
            }
        })
    }

    /// Writes out the softmax of masked scores, with the rows that are zeroed.
    pub fn weights(&self, b: &mut Builder<'_>, scores: TensorId) -> Result<TensorId, Error> {
        let axis = b.shape_of(scores)?.len().saturating_sub(1);
        let softmax = |b: &mut Builder<'_>, scores| b.apply(Softmax { axis, log: false }, &[scores]);
        match self.zeroed {
            ZeroedRows::None => softmax(b, scores),
            ZeroedRows::Hidden => {
                let largest = b.reduce(ReduceKind::Max, scores, [axis])?;
                let is_hidden = b.with_scalar(Function::Equal, largest, f64::NEG_INFINITY)?;
                // A NaN that is replaced afterwards would still reach the gradients.
                let finite = b.except_where(is_hidden, scores)?;
                softmax(b, finite).and_then(|weights| b.except_where(is_hidden, weights))
            }
            ZeroedRows::Nan => {
                let weights = softmax(b, scores)?;
                b.apply(Function::IsNan, &[weights]).and_then(|is_nan| b.except_where(is_nan, weights))
            }
        }
    }

    fn evaluator_for<T: Number<Wide = f64>>(&self, signature: &Signature<'_>) -> Result<Evaluator, Error> {
        let (batch, queries, width) = matrices(&signature.outputs()[0])?;
        let (heads, count) = (Heads::new(self, signature.inputs(), batch)?, batch.iter().product::<usize>());
        let (_, keys, _) = matrices(signature.inputs()[1])?;
        Ok(Evaluator::new(signature, move |io| {
            let mut result = array_mut::<T, _>(io.outputs[0], (count, queries, width))?;
            let (mut weights, mut scores) =
                (array_mut::<f64, _>(io.scratch, keys)?, Scores::new(&heads, io.inputs));
            for (mut head, [q, k, v]) in result.outer_iter_mut().zip(heads.operands::<T>(io.inputs)?) {
                for (query, mut row) in head.outer_iter_mut().enumerate() {
                    scores.weigh(q.row(query), k, weights.view_mut(), |_| {});
                    for (column, element) in row.iter_mut().enumerate() {
                        let terms = Zip::from(&weights).and(v.column(column));
                        *element =
                            T::narrow(terms.fold(0.0, |sum, weight, value| sum + weight * value.widen()));
                    }
                }
            }
            Ok(())
        })
        .with_scratch(keys.saturating_mul(size_of::<f64>())))
    }
}

/// Where each head finds its operands.
pub(super) struct Heads {
    op: Attention,
    /// For Q, K and V: which matrix each head takes, and the shape of them all.
    picks: Vec<(Layout, (usize, usize, usize))>,
    masks: Vec<(DType, Layout)>,
}

impl Heads {
    pub(super) fn new(op: &Attention, inputs: &[&TensorType], batch: &[usize]) -> Result<Self, Error> {
        let mut picks = Vec::new();
        for ty in &inputs[..3] {
            let (own, rows, columns) = matrices(ty)?;
            picks.push((stretched(own, batch)?, (own.iter().product::<usize>(), rows, columns)));
        }
        let scores = joined(batch, &[matrices(inputs[0])?.1, matrices(inputs[1])?.1]);
        let masks = inputs[3..].iter().map(|ty| Ok((ty.dtype, stretched(&ty.shape, &scores)?)));
        Ok(Self { op: op.clone(), picks, masks: masks.collect::<Result<_, Error>>()? })
    }

    /// The queries, keys and values of each head in turn.
    pub(super) fn operands<'a, T: Number>(
        &'a self,
        inputs: &[&'a [u8]],
    ) -> Result<impl Iterator<Item = [ArrayView2<'a, T>; 3]>, Error> {
        let [q, k, v] = [0, 1, 2].map(|input| {
            let all = array::<T, _>(inputs[input], self.picks[input].1)?;
            Ok::<_, Error>(
                self.picks[input].0.positions().map(move |pick| all.index_axis_move(Axis(0), pick)),
            )
        });
        Ok(q?.zip(k?).zip(v?).map(|((q, k), v)| [q, k, v]))
    }
}

/// Goes through the masks, one query after another.
pub(super) struct Scores<'a, P> {
    heads: &'a Heads,
    inputs: &'a [&'a [u8]],
    positions: [Option<P>; Attention::MAX_MASKS],
}

impl<'a> Scores<'a, ()> {
    pub(super) fn new(heads: &'a Heads, inputs: &'a [&'a [u8]]) -> Scores<'a, impl Iterator<Item = usize>> {
        Scores {
            heads,
            inputs,
            positions: std::array::from_fn(|mask| Some(heads.masks.get(mask)?.1.positions())),
        }
    }
}

impl<P: Iterator<Item = usize>> Scores<'_, P> {
    /// The weights of the next query. `replaced` is told of each key whose score a mask replaces.
    pub(super) fn weigh<T: Number<Wide = f64>>(
        &mut self,
        query: ArrayView1<'_, T>,
        keys: ArrayView2<'_, T>,
        mut weights: ArrayViewMut1<'_, f64>,
        mut replaced: impl FnMut(usize),
    ) {
        let Heads { op, masks, .. } = self.heads;
        for (key, score) in weights.iter_mut().enumerate() {
            *score = op.scale.to_f64()
                * (0..query.len()).map(|i| query[i].widen() * keys[(key, i)].widen()).sum::<f64>();
            for (index, positions) in self.positions.iter_mut().flatten().enumerate() {
                let value = Scalar::read(
                    masks[index].0,
                    self.inputs[3 + index],
                    positions.next().unwrap_or_default(),
                );
                match op.masks[index] {
                    // Rounded as the sum of two tensors would be: a huge mask must swallow the score.
                    Mask::Add => *score = T::narrow(*score + value.to_f64()).widen(),
                    Mask::Replace { when, fill } if value.is_true() == when => {
                        *score = fill.to_f64();
                        replaced(key);
                    }
                    Mask::Replace { .. } => {}
                }
            }
        }
        let is_zeroed = match op.zeroed {
            ZeroedRows::None => false,
            ZeroedRows::Hidden => weights.iter().all(|&score| score == f64::NEG_INFINITY),
            ZeroedRows::Nan => true,
        };
        softmax(weights.view_mut(), false);
        weights.mapv_inplace(|weight| if weight.is_nan() && is_zeroed { 0.0 } else { weight });
    }
}

impl Operator for Attention {
    fn name(&self) -> &str {
        "Attention"
    }

    fn attributes(&self) -> String {
        let masks = self.masks.iter().map(|mask| match mask {
            Mask::Add => ", add".to_owned(),
            Mask::Replace { when, fill } => format!(", {fill} where {when}"),
        });
        format!(
            "scale {}{}{}",
            self.scale,
            masks.collect::<String>(),
            match self.zeroed {
                ZeroedRows::None => "",
                ZeroedRows::Hidden => ", hidden rows to 0",
                ZeroedRows::Nan => ", NaN to 0",
            }
        )
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        require!(
            self.masks.len() <= Self::MAX_MASKS,
            "it has {} masks, and the limit is {}",
            self.masks.len(),
            Self::MAX_MASKS
        );
        require!(
            inputs.len() == 3 + self.masks.len(),
            "it takes {} inputs, but has {}",
            3 + self.masks.len(),
            inputs.len()
        );
        let [q, k, v] = exactly(&inputs[..3])?;
        let ((q_batch, queries, depth), (k_batch, keys, k_depth), (v_batch, v_keys, width)) =
            (matrices(q)?, matrices(k)?, matrices(v)?);
        require!(
            (depth, keys) == (k_depth, v_keys),
            "the queries {q}, keys {k} and values {v} do not fit together"
        );
        let batch = broadcast(&broadcast(q_batch, k_batch)?, v_batch)?;
        for (mask, &ty) in self.masks.iter().zip(&inputs[3..]) {
            stretched(&ty.shape, &joined(&batch, &[queries, keys]))?;
            match mask {
                Mask::Add => drop(same_dtype(&[q, ty])?),
                Mask::Replace { .. } => require!(ty.dtype == DType::Bool, "the mask {ty} is not boolean"),
            }
        }
        Ok(vec![TensorType::new(same_float(&inputs[..3])?, joined(&batch, &[queries, width]))])
    }

    fn evaluator(&self, signature: &Signature<'_>) -> Result<Evaluator, Error> {
        with_float!(signature.outputs()[0].dtype, T => self.evaluator_for::<T>(signature))
    }

    fn backward(&self, b: &mut Backward<'_>) -> Result<(), Error> {
        let (inputs, gradient) = (b.inputs().to_vec(), b.gradient());
        if (0..3).any(|input| b.wants(input)) {
            let all = b.apply(AttentionGradient(self.clone()), &[&inputs[..], &[gradient]].concat())?;
            let (shape, graph) = (b.shape_of(all)?, b.graph());
            let blocks = AttentionGradient::blocks([0, 1, 2].map(|input| graph[inputs[input]].ty()))?;
            for (input, block) in blocks.into_iter().enumerate() {
                let slice = View::slice(&shape, (shape.len() - 2..).zip(block.map(Into::into)))?;
                b.give(input, |b| b.apply(slice, &[all]))?;
            }
        }
        (0..self.masks.len()).try_for_each(|mask| {
            b.give(3 + mask, |b| attention_gradient::of_mask(b, self, &inputs, mask, gradient))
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
