//! Scaled dot-product attention.

use alloc::borrow::ToOwned;
use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};

use serde::{Deserialize, Serialize};
use tensor::{DType, Layout, Scalar, TensorType};

use super::softmax::softmax;
use crate::definition::{Evaluate, Plan};
use crate::error::require;
use crate::number::{Number, Real, with_float};
use crate::operands::{Input, Inputs, Operands, elements_mut};
use crate::shapes::{broadcast, broadcast_layout, exactly, joined, matrices, same_dtype, same_float};
use crate::{Definition, Error};

/// What one further input does to attention's scores, to which it broadcasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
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
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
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
}

impl Definition for Attention {
    fn name(&self) -> &'static str {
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
            broadcast_layout(&ty.shape, &joined(&batch, &[queries, keys]))?;
            match mask {
                Mask::Add => drop(same_dtype(&[q, ty])?),
                Mask::Replace { .. } => require!(ty.dtype == DType::Bool, "the mask {ty} is not boolean"),
            }
        }
        Ok(vec![TensorType::new(same_float(&inputs[..3])?, joined(&batch, &[queries, width]))])
    }
}

impl Evaluate for Attention {
    fn plan(&self, inputs: &[TensorType], output: &TensorType) -> Result<Plan, Error> {
        let (_, keys, _) = matrices(&inputs[1])?;
        Ok(Plan { layouts: layouts(inputs, matrices(output)?.0)?, ..Plan::with_floats(keys) })
    }

    fn run(&self, mut io: Operands<'_>) -> Result<(), Error> {
        let (weights, mut scores) = (elements_mut::<f64>(io.scratch)?, scores(self, io.inputs, io.layouts));
        let mut index = 0;
        for [q, k, v] in heads(io.inputs, io.layouts) {
            for query in 0..q.rows {
                scores.next_weights([q, k], query, weights, &mut |_| {});
                for column in 0..v.columns {
                    io.output.set(index, v.weighted_sum(column, weights));
                    index += 1;
                }
            }
        }
        Ok(())
    }
}

/// For Q, K and V, which matrix each head takes. Then, for each mask, which element each score takes.
pub(super) fn layouts(inputs: &[TensorType], batch: &[usize]) -> Result<crate::definition::Layouts, Error> {
    let scores = joined(batch, &[matrices(&inputs[0])?.1, matrices(&inputs[1])?.1]);
    let operands = inputs[..3].iter().map(|ty| broadcast_layout(matrices(ty)?.0, batch));
    operands.chain(inputs[3..].iter().map(|ty| broadcast_layout(&ty.shape, &scores))).collect()
}

/// One matrix of an input.
#[derive(Clone, Copy)]
pub(super) struct Matrix<'a> {
    input: Input<'a>,
    start: usize,
    pub(super) rows: usize,
    pub(super) columns: usize,
}

impl<'a> Matrix<'a> {
    pub(super) fn new(input: Input<'a>, number: usize) -> Self {
        let [rows, columns] = [2, 1].map(|from_end| input.shape[input.shape.len() - from_end]);
        Self { input, start: number * rows * columns, rows, columns }
    }

    #[inline]
    fn row<T: Real>(&self, row: usize) -> impl Iterator<Item = f64> {
        self.input.row::<T>(self.start + row * self.columns, self.columns)
    }

    /// The dot product of one of its rows and a row of another matrix.
    pub(super) fn dot(&self, row: usize, other: &Self, other_row: usize) -> f64 {
        with_float!(self.input.dtype, T => self.row::<T>(row).zip(other.row::<T>(other_row)).map(|(a, b)| a * b).sum())
    }

    /// The dot product of one of its columns and `weights`.
    fn weighted_sum(&self, column: usize, weights: &[f64]) -> f64 {
        with_float!(self.input.dtype, T => {
            let values = self.input.line::<T>(self.start + column, self.columns, self.rows);
            values.enumerate().fold(0.0, |sum, (row, value)| sum + weights[row] * value)
        })
    }

    /// Adds a multiple of one of its rows to the first of `sums`.
    pub(super) fn add_row_to(&self, sums: &mut [f64], row: usize, factor: f64) {
        with_float!(self.input.dtype, T => {
            self.row::<T>(row).zip(sums).for_each(|(value, sum)| *sum += factor * value);
        });
    }
}

/// The queries, keys and values of each head in turn.
pub(super) fn heads<'a>(inputs: Inputs<'a>, layouts: &[Layout]) -> impl Iterator<Item = [Matrix<'a>; 3]> {
    let [q, k, v] = [0, 1, 2]
        .map(|input| layouts[input].positions().map(move |number| Matrix::new(inputs.get(input), number)));
    q.zip(k).zip(v).map(|((q, k), v)| [q, k, v])
}

/// Computes the weights of one query after another, and keeps its place in each mask.
pub(super) struct Scores<'a, P> {
    op: &'a Attention,
    masks: [Option<(Input<'a>, P)>; Attention::MAX_MASKS],
}

pub(super) fn scores<'a>(
    op: &'a Attention,
    inputs: Inputs<'a>,
    layouts: &[Layout],
) -> Scores<'a, impl Iterator<Item = usize>> {
    let mask = |input: usize| layouts.get(input).map(|layout| (inputs.get(input), layout.positions()));
    Scores { op, masks: core::array::from_fn(|number| mask(3 + number)) }
}

impl<P: Iterator<Item = usize>> Scores<'_, P> {
    /// The weights of the next query. `replaced` is called for each key whose score a mask replaces.
    pub(super) fn next_weights(
        &mut self,
        [q, k]: [Matrix<'_>; 2],
        query: usize,
        weights: &mut [f64],
        replaced: &mut dyn FnMut(usize),
    ) {
        for (key, score) in weights.iter_mut().enumerate() {
            *score = self.op.scale.to_f64() * q.dot(query, &k, key);
            for (&mask, (input, positions)) in self.op.masks.iter().zip(self.masks.iter_mut().flatten()) {
                let value = input.scalar(positions.next().unwrap_or_default());
                match mask {
                    // Rounded as the sum of two tensors would be, so that a huge mask hides the score entirely.
                    Mask::Add => *score = rounded(input.dtype, *score + value.to_f64()),
                    Mask::Replace { when, fill } if value.is_true() == when => {
                        *score = fill.to_f64();
                        replaced(key);
                    }
                    Mask::Replace { .. } => {}
                }
            }
        }
        let is_zeroed = match self.op.zeroed {
            ZeroedRows::None => false,
            ZeroedRows::Hidden => weights.iter().all(|&score| score == f64::NEG_INFINITY),
            ZeroedRows::Nan => true,
        };
        softmax(weights, false);
        if is_zeroed {
            weights.iter_mut().filter(|weight| weight.is_nan()).for_each(|weight| *weight = 0.0);
        }
    }
}

fn rounded(dtype: DType, value: f64) -> f64 {
    with_float!(dtype, T => T::narrow(value).widen())
}
