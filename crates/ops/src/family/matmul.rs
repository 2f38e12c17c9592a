//! Matrix products.

use ir_core::TensorType;
use ndarray::{Axis, Zip};
use regions::Reads;

use crate::error::require;
use crate::rules::{broadcast, exactly, joined, matrices, same_dtype, stretched};
use crate::scalar::{Number, with_number};
use crate::{Error, Evaluator, Operator, Signature, array, array_mut, maps};

/// `[.., M, K]` times `[.., K, N]` gives `[.., M, N]`. The leading axes broadcast.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MatMul;

impl Operator for MatMul {
    fn name(&self) -> &str {
        "MatMul"
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        let [left, right] = exactly(inputs)?;
        let ((left_batch, rows, depth), (right_batch, right_depth, columns)) =
            (matrices(left)?, matrices(right)?);
        require!(depth == right_depth, "{left} has {depth} columns, but {right} has {right_depth} rows");
        let shape = joined(&broadcast(left_batch, right_batch)?, &[rows, columns]);
        Ok(vec![TensorType::new(same_dtype(inputs)?, shape)])
    }

    fn evaluator(&self, signature: &Signature<'_>) -> Result<Evaluator, Error> {
        with_number!(signature.outputs()[0].dtype, T => evaluator::<T>(signature))
    }

    fn reads(&self, signature: &Signature<'_>, input: usize, axis: usize) -> Option<Reads> {
        let depth_axis = signature.inputs()[input].shape.len() - 1 - input;
        Some(maps::broadcasting(signature, input, axis, &[depth_axis]))
    }

    fn flops(&self, signature: &Signature<'_>) -> u64 {
        let depth = signature.inputs()[0].shape.last().copied().unwrap_or_default();
        (signature.outputs()[0].shape.element_count() as u64).saturating_mul(2 * depth as u64)
    }
}

fn evaluator<T: Number>(signature: &Signature<'_>) -> Result<Evaluator, Error> {
    let (left_batch, rows, depth) = matrices(signature.inputs()[0])?;
    let (right_batch, _, columns) = matrices(signature.inputs()[1])?;
    let (batch, ..) = matrices(&signature.outputs()[0])?;
    let (left_picks, right_picks) = (stretched(left_batch, batch)?, stretched(right_batch, batch)?);
    let [lefts, rights, products] =
        [left_batch, right_batch, batch].map(|axes| axes.iter().product::<usize>());
    Ok(Evaluator::new(signature, move |io| {
        let left = array::<T, _>(io.inputs[0], (lefts, rows, depth))?;
        let right = array::<T, _>(io.inputs[1], (rights, depth, columns))?;
        let mut result = array_mut::<T, _>(io.outputs[0], (products, rows, columns))?;
        let picks = left_picks.positions().zip(right_picks.positions());
        for (mut product, (left_pick, right_pick)) in result.outer_iter_mut().zip(picks) {
            let (left, right) = (left.index_axis(Axis(0), left_pick), right.index_axis(Axis(0), right_pick));
            for ((row, column), element) in product.indexed_iter_mut() {
                let terms = Zip::from(left.row(row)).and(right.column(column));
                *element = T::narrow(terms.fold(T::Wide::default(), |sum, a, b| sum + a.widen() * b.widen()));
            }
        }
        Ok(())
    }))
}
