//! Matrix products.

use alloc::vec;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};
use tensor::TensorType;

use crate::definition::{Evaluate, Plan};
use crate::error::require;
use crate::number::{Number, with_wrapping};
use crate::operands::{Operands, elements, elements_mut};
use crate::shapes::{broadcast, broadcast_layout, exactly, joined, matrices, same_dtype};
use crate::{Definition, Error};

/// `[.., M, K]` times `[.., K, N]` gives `[.., M, N]`. The leading axes broadcast.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct MatMul;

impl Definition for MatMul {
    fn name(&self) -> &'static str {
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
}

impl Evaluate for MatMul {
    fn plan(&self, inputs: &[TensorType], output: &TensorType) -> Result<Plan, Error> {
        let batch = matrices(output)?.0;
        let layouts = inputs.iter().map(|ty| broadcast_layout(matrices(ty)?.0, batch));
        Ok(Plan::with_layouts(layouts.collect::<Result<crate::definition::Layouts, _>>()?))
    }

    fn run(&self, io: Operands<'_>) -> Result<(), Error> {
        let ((_, rows, depth), (_, _, columns)) =
            (matrices(&io.inputs.types[0])?, matrices(&io.inputs.types[1])?);
        let ([left, right], size) = (io.inputs.first(), io.output.dtype.size());
        let multiply: Multiply = with_wrapping!(left.dtype, T => multiply::<T>);
        let (left_bytes, right_bytes) = (rows * depth * size, depth * columns * size);
        let factors = io.layouts[0].positions().zip(io.layouts[1].positions());
        for (product, (a, b)) in io.output.bytes.chunks_exact_mut(rows * columns * size).zip(factors) {
            let (left, right) =
                (&left.bytes[a * left_bytes..][..left_bytes], &right.bytes[b * right_bytes..][..right_bytes]);
            multiply(product, left, right, depth, columns)?;
        }
        Ok(())
    }
}

type Multiply = fn(&mut [u8], &[u8], &[u8], usize, usize) -> Result<(), Error>;

fn multiply<T: Number>(
    product: &mut [u8],
    left: &[u8],
    right: &[u8],
    depth: usize,
    columns: usize,
) -> Result<(), Error> {
    let (left, right) = (elements::<T>(left)?, elements::<T>(right)?.chunks_exact(columns));
    for (row, results) in elements_mut::<T>(product)?.chunks_exact_mut(columns).enumerate() {
        let left = &left[row * depth..][..depth];
        for (column, result) in results.iter_mut().enumerate() {
            let terms = left.iter().zip(right.clone()).map(|(a, b)| a.widen() * b[column].widen());
            *result = T::narrow(terms.fold(T::Wide::default(), |sum, term| sum + term));
        }
    }
    Ok(())
}
