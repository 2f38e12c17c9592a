//! Matrix products, and the determinant.

use ir_core::{DType, TensorId};
use reference::Function::{Abs, Add, Div, Equal, Less, Mul, Select, Sub};
use reference::shapes::{broadcast_layout, matrices, same_dtype};
use reference::{Gather, GatherElements, MatMul, ReduceKind, TopK};

use super::indexing::resolved;
use super::serialised;
use crate::error::require;
use crate::registry::steps::working_type;
use crate::{Builder, Error, Registry, Request};

pub(super) fn register(registry: &mut Registry) {
    registry.define("MatMul", 1, |b, node| serialised::product(b, node, node.input(0)?, node.input(1)?));
    registry.define("Gemm", 7, gemm);
    registry.define("GroupedMatMul", 29, grouped);
    registry.define("Det", 11, |b, node| b.widened(node.input(0)?, determinant));
    registry.refuses(&["Gemm"], "integers with an `alpha` or `beta` that is not whole");
}

fn gemm(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let mut side = |index: usize, flag: &str| {
        let matrix = node.input(index)?;
        let rank = b.shape_of(matrix)?.len();
        require!(rank == 2 || (index == 0 && node.version() >= 29), "{} is not a matrix", b.ty(matrix)?);
        if node.flag(flag, false)? && rank > 1 { b.transpose_matrices(matrix) } else { Ok(matrix) }
    };
    let (left, right) = (side(0, "transA")?, side(1, "transB")?);
    let (alpha, beta) = (node.float("alpha", 1.0)?, node.float("beta", 1.0)?);
    let addend = node.optional_input(2).filter(|_| beta != 0.0);
    let operands = [left, right].into_iter().chain(addend).map(|x| b.ty(x)).collect::<Result<Vec<_>, _>>()?;
    let dtype = same_dtype(&operands.iter().collect::<Vec<_>>())?;
    // The factors are `f32`, and may be there to bring a product back into the range of half precision.
    let working = if alpha != 1.0 || (beta != 1.0 && addend.is_some()) { working_type(dtype) } else { dtype };
    let (left, right) = (b.convert(left, working)?, b.convert(right, working)?);
    let product = serialised::product(b, node, left, right)?;
    let mut result = scaled(b, product, alpha)?;
    if let Some(addend) = addend {
        broadcast_layout(&b.ty(addend)?.shape, &b.ty(result)?.shape)?;
        let addend = b.convert(addend, working).and_then(|addend| scaled(b, addend, beta))?;
        result = b.apply(Add, &[result, addend])?;
    }
    b.convert(result, dtype)
}

fn scaled(b: &mut Builder<'_>, x: TensorId, factor: f64) -> Result<TensorId, Error> {
    if !b.ty(x)?.dtype.is_float() && factor.fract() != 0.0 {
        return Err(Error::Unsupported(format!("scaling integers by {factor}")));
    }
    b.affine(x, factor, 0.0)
}

/// Each row times the matrices that it names.
fn grouped(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let (x, indices, transposed) = (node.input(0)?, node.input(2)?, node.flag("transB", false)?);
    let ([rows, _], [_, choices]) = (b.lens(x, "input")?, b.lens(indices, "group_indices")?);
    let [groups, down, across] = b.lens(node.input(1)?, "weights")?;
    let (indices, columns) =
        (b.shaped(indices, "group_indices", &[rows, choices])?, if transposed { down } else { across });
    let product = |b: &mut Builder<'_>, x: TensorId, weights: TensorId| {
        let weights = if transposed { b.transpose_matrices(weights)? } else { weights };
        b.apply(MatMul, &[x, weights])
    };
    let products = if rows * choices < groups {
        // With few choices, only the chosen matrices are read, one at a time.
        let flat = b.reshape(indices, [rows * choices])?;
        let owners = b.table(DType::I64, [rows * choices, 1], |pair| (pair / choices) as i64)?;
        b.repeat(Some(rows * choices), &[], &[x, owners, node.input(1)?, flat], |b, trip| {
            let mut chosen = |input: usize| {
                let index = b.apply(Gather { axis: 0 }, &[trip.captured[input + 1], trip.number])?;
                b.apply(Gather { axis: 0 }, &[trip.captured[input], index])
            };
            let (row, weights) = (chosen(0)?, chosen(2)?);
            Ok(vec![product(b, row, weights)?])
        })?[0]
    } else {
        let all = product(b, x, node.input(1)?)?;
        let terms = [resolved(b, indices, groups, rows)?, b.counting([rows, 1], 1)?];
        let inputs = [b.reshape(all, [groups * rows, columns])?, b.apply(Add, &terms)?];
        b.apply(Gather { axis: 0 }, &inputs)?
    };
    let products = b.reshape(products, [rows, choices, columns])?;
    let Some(bias) = node.optional_input(3) else { return Ok(products) };
    let bias = b.apply(Gather { axis: 0 }, &[b.shaped(bias, "bias", &[groups, columns])?, indices])?;
    b.apply(Add, &[products, bias])
}

/// Gaussian elimination, a column on each trip. Rows stay where they are: a pivot's row cancels itself, and the
/// sign turns once for each unused row above it.
fn determinant(b: &mut Builder<'_>, x: TensorId) -> Result<TensorId, Error> {
    let ty = b.ty(x)?;
    let (leading, side, columns) = matrices(&ty)?;
    require!(side == columns, "{ty} is not square");
    if ty.shape.contains(&0) {
        return b.filled(ty.dtype, leading, 1.0);
    }
    let count = leading.iter().product();
    let start = [
        b.filled(ty.dtype, [count, 1, 1], 1.0)?,
        b.reshape(x, [count, side, side])?,
        b.filled(DType::Bool, [count, side, 1], 1.0)?,
    ];
    let results = b.repeat(Some(side), &start, &[], |b, trip| {
        let (product, matrix, unused) = (trip.carried[0], trip.carried[1], trip.carried[2]);
        let number = b.reshape(trip.number, [1])?;
        let column = b.apply(Gather { axis: 2 }, &[matrix, number])?;
        let sizes = b.apply(Abs, &[column])?;
        let sizes = b.only_where(unused, sizes, -1.0)?;
        let chosen = b.apply(TopK { axis: 1, count: 1, largest: true }, &[sizes])?;
        let pivot = b.apply(GatherElements { axis: 1 }, &[column, chosen])?;
        let across = b.expand(chosen, [count, 1, side])?;
        let row = b.apply(GatherElements { axis: 1 }, &[matrix, across])?;

        let (is_zero, one) = (b.with_scalar(Equal, pivot, 0.0)?, b.scalar_like(1.0, pivot)?);
        let divisor = b.apply(Select, &[is_zero, one, pivot])?;
        let shares = b.apply(Div, &[column, divisor])?;
        let taken = b.apply(Mul, &[shares, row])?;

        let (rows, minus_one) = (b.counting([side, 1], 1)?, b.scalar_like(-1.0, pivot)?);
        let (is_above, is_chosen) = (b.apply(Less, &[rows, chosen])?, b.apply(Equal, &[rows, chosen])?);
        let turns = b.only_where(unused, minus_one, 1.0)?;
        let turns = b.only_where(is_above, turns, 1.0)?;
        let factors = b.apply(Select, &[is_chosen, pivot, turns])?;
        let factor = b.reduce(ReduceKind::Product, factors, [1])?;
        Ok(vec![
            b.apply(Mul, &[product, factor])?,
            b.apply(Sub, &[matrix, taken])?,
            b.apply(Less, &[is_chosen, unused])?,
        ])
    })?;
    b.reshape(results[0], leading)
}
