//! Support vector machines.

use ir_core::{DType, TensorId};
use reference::Function::{
    Abs, Add, And, Div, Equal, Exp, Less, LessOrEqual, Mul, Pow, Rem, Select, Sigmoid, Sub, Tanh,
};
use reference::{Gather, MatMul, ReduceKind};

use super::scores::{best, labels, numbers, of_two_classes, parameters, rows, transformed};
use crate::error::require;
use crate::registry::arguments::{sizes, unsupported_value};
use crate::registry::steps::check_table;
use crate::{Builder, Error, OpName, Registry, Request};

pub(super) fn register(registry: &mut Registry) {
    registry.define("ai.onnx.ml.SVMRegressor", 1, regressor);
    registry.register(OpName::new("ai.onnx.ml", "SVMClassifier", 1), classifier);
}

/// The kernel function of each row and each of `count` support vectors, times a matrix of weights with a row for each
/// vector. With no vectors, the rows themselves are multiplied.
fn weighted_similarities(
    b: &mut Builder<'_>,
    node: &Request,
    count: usize,
    weights: TensorId,
) -> Result<TensorId, Error> {
    let ((x, [_, features]), kind) = (rows(b, node, DType::F32)?, node.text("kernel_type", "LINEAR")?);
    let (vectors, given) =
        (parameters(b, node, "support_vectors", [count, features])?, numbers(node, "kernel_params")?);
    let factors = match (count, kind) {
        (0, _) => [x, weights],
        // The vectors of two classes nearly cancel, so they are best summed first, and once.
        (_, "LINEAR") => {
            [x, b.transpose_matrices(vectors).and_then(|vectors| b.apply(MatMul, &[vectors, weights]))?]
        }
        _ => [similarities(b, [x, vectors], kind, &given)?, weights],
    };
    b.apply(MatMul, &factors)
}

fn similarities(
    b: &mut Builder<'_>,
    [x, vectors]: [TensorId; 2],
    kind: &str,
    given: &[f64],
) -> Result<TensorId, Error> {
    let ([rows, features], count) = (b.lens(x, "X")?, b.shape_of(vectors)?[0]);
    let [gamma, offset, degree] = [0, 1, 2].map(|at| given.get(at).copied().unwrap_or(0.0));
    if kind == "RBF" {
        // The differences are squared one by one, since the square of a sum would cancel for near vectors.
        let gaps = b.reshape(x, [rows, 1, features]).and_then(|x| b.apply(Sub, &[x, vectors]))?;
        let distances =
            b.apply(Mul, &[gaps, gaps]).and_then(|squares| b.reduce(ReduceKind::Sum, squares, [2]))?;
        let exponents =
            b.reshape(distances, [rows, count]).and_then(|distances| b.affine(distances, -gamma, 0.0))?;
        return b.apply(Exp, &[exponents]);
    }
    let dots = b.transpose_matrices(vectors).and_then(|vectors| b.apply(MatMul, &[x, vectors]))?;
    match kind {
        "POLY" => b.affine(dots, gamma, offset).and_then(|base| b.with_scalar(Pow, base, degree)),
        "SIGMOID" => b.affine(dots, gamma, offset).and_then(|line| b.apply(Tanh, &[line])),
        other => Err(unsupported_value("kernel_type", other)),
    }
}

/// The similarities to `count` vectors times `columns` rows of coefficients, plus the first offset.
fn weighted(b: &mut Builder<'_>, node: &Request, count: usize, columns: usize) -> Result<TensorId, Error> {
    let terms = if count == 0 { rows(b, node, DType::F32)?.1[1] } else { count };
    let weights = parameters(b, node, "coefficients", [columns, terms])
        .and_then(|weights| b.transpose_matrices(weights))?;
    let sums = weighted_similarities(b, node, count, weights)?;
    b.affine(sums, 1.0, numbers(node, "rho")?.first().copied().unwrap_or(0.0))
}

fn regressor(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let count = sizes(&[node.int("n_supports")?.unwrap_or(0)], "n_supports")?[0];
    let mut scores = weighted(b, node, count, 1)?;
    if node.flag("one_class", false)? {
        let (zero, one) = (b.scalar_like(0.0, scores)?, b.scalar_like(1.0, scores)?);
        scores = b.apply(Less, &[zero, scores]).and_then(|is_inside| b.only_where(is_inside, one, -1.0))?;
    }
    transformed(b, node, scores)
}

fn classifier(b: &mut Builder<'_>, node: &Request) -> Result<Vec<TensorId>, Error> {
    let labels = labels(node, "classlabels_ints")?;
    let (classes, counts) =
        (labels.len(), sizes(&node.ints("vectors_per_class")?.unwrap_or_default(), "vectors_per_class")?);
    let total = counts.iter().fold(0usize, |total, &count| total.saturating_add(count));
    let is_calibrated = !numbers(node, "prob_a")?.is_empty();
    node.attribute("prob_b");
    if total == 0 {
        let scores = weighted(b, node, 0, classes)?;
        return Ok(vec![best(b, scores, &labels)?, transformed(b, node, scores)?]);
    }

    // Each pair of classes has a machine of its own, on the support vectors of those two.
    let coefficients = numbers(node, "coefficients")?;
    require!(
        classes > 1 && counts.len() == classes && coefficients.len() == (classes - 1) * total,
        "its coefficients do not suit {classes} classes with {counts:?} vectors"
    );
    check_table(classes.saturating_pow(3))?;
    let pairs: Vec<_> = (0..classes).flat_map(|i| (i + 1..classes).map(move |j| (i, j))).collect();
    let owners: Vec<_> =
        counts.iter().enumerate().flat_map(|(class, &count)| std::iter::repeat_n(class, count)).collect();
    let weights =
        b.table(DType::F32, [total, pairs.len()], |at| match (at / pairs.len(), pairs[at % pairs.len()]) {
            (vector, (i, j)) if owners[vector] == i => coefficients[(j - 1) * total + vector],
            (vector, (i, j)) if owners[vector] == j => coefficients[i * total + vector],
            _ => 0.0,
        })?;
    let terms = [weighted_similarities(b, node, total, weights)?, parameters(b, node, "rho", [pairs.len()])?];
    let margins = b.apply(Add, &terms)?;

    // A class starts with the votes of the pairs in which it is second, and a positive margin moves one to the first.
    let zero = b.scalar_like(0.0, margins)?;
    let wins = b.apply(Less, &[zero, margins]).and_then(|wins| b.convert(wins, DType::F32))?;
    let moves = b.table(DType::F32, [pairs.len(), classes], |at| {
        let ((first, second), class) = (pairs[at / classes], at % classes);
        f64::from(class == first) - f64::from(class == second)
    })?;
    let terms = [b.apply(MatMul, &[wins, moves])?, b.table(DType::F32, [classes], |class| class as f64)?];
    let votes = b.apply(Add, &terms)?;
    let scores = match (is_calibrated, classes) {
        (true, _) => probabilities(b, node, margins, &pairs, classes)?,
        (false, 2) => of_two_classes(b, margins, false)?,
        (false, _) => margins,
    };
    Ok(vec![best(b, votes, &labels)?, transformed(b, node, scores)?])
}

/// The probability of each class, from Platt's estimate for each pair.
fn probabilities(
    b: &mut Builder<'_>,
    node: &Request,
    margins: TensorId,
    pairs: &[(usize, usize)],
    classes: usize,
) -> Result<TensorId, Error> {
    let (slopes, offsets) =
        (parameters(b, node, "prob_a", [pairs.len()])?, parameters(b, node, "prob_b", [pairs.len()])?);
    let line = b.apply(Mul, &[margins, slopes]).and_then(|scaled| b.apply(Add, &[scaled, offsets]))?;
    let second = b.apply(Sigmoid, &[line]).and_then(|second| b.clamp(second, 1e-7, 1.0 - 1e-7))?;
    // Element `[i, j]` is the probability of class `i` against class `j`, and the diagonal is zero.
    let both = of_two_classes(b, second, true).and_then(|both| b.pad_axis(both, 1, (0, 1), 0.0))?;
    let places = b.table(DType::I64, [classes, classes], |at| {
        let (i, j) = (at / classes, at % classes);
        pairs
            .binary_search(&(i.min(j), i.max(j)))
            .map_or(2 * pairs.len(), |pair| pair + usize::from(i > j) * pairs.len()) as i64
    })?;
    let wins = b.apply(Gather { axis: 1 }, &[both, places])?;
    let losses = b.transpose_matrices(wins)?;
    let own = b.apply(Mul, &[losses, losses]).and_then(|squares| b.reduce(ReduceKind::Sum, squares, [2]))?;
    let shared = b.apply(Mul, &[wins, losses]).and_then(|products| b.affine(products, -1.0, 0.0))?;
    let is_diagonal = b.table(DType::Bool, [classes, classes], |at| at / classes == at % classes)?;
    b.apply(Select, &[is_diagonal, own, shared]).and_then(|form| coupled(b, form, own))
}

/// Minimises `p' Q p` over probabilities `p`, one class at a time (Wu, Lin and Weng's second method). It stops where
/// libsvm does, since that is up to a hundredth away from the minimum.
fn coupled(b: &mut Builder<'_>, form: TensorId, diagonal: TensorId) -> Result<TensorId, Error> {
    let ([_, classes, _], rows) = (b.lens(form, "Q")?, b.shape_of(form)?.select([0]));
    let start = [
        b.filled(DType::F32, rows.then([classes, 1]), 1.0 / classes as f64)?,
        b.filled(DType::Bool, rows.then([1, 1]), 1.0)?,
        b.filled(DType::Bool, [], 1.0)?,
    ];
    let results = b.repeat(None, &start, &[form, diagonal], |b, trip| {
        let (p, class) = (trip.carried[0], b.with_scalar(Rem, trip.number, classes as f64)?);
        let slopes = b.apply(MatMul, &[trip.captured[0], p])?;
        let value = b.apply(Mul, &[p, slopes]).and_then(|terms| b.reduce(ReduceKind::Sum, terms, [1]))?;
        let gaps = b.apply(Sub, &[value, slopes])?;
        let error = b.apply(Abs, &[gaps]).and_then(|sizes| b.reduce(ReduceKind::Max, sizes, [1]))?;
        let (tolerance, starts_round) =
            (b.scalar_like(0.005 / classes as f64, error)?, b.with_scalar(Equal, class, 0.0)?);
        let is_far = b.apply(LessOrEqual, &[tolerance, error])?;
        let is_active = b.apply(Select, &[starts_round, is_far, trip.carried[1]])?;

        let is_chosen = b.counting([classes, 1], 1).and_then(|all| b.apply(Equal, &[all, class]))?;
        let (moves, steps) =
            (b.apply(And, &[is_active, is_chosen])?, b.apply(Div, &[gaps, trip.captured[1]])?);
        let moved = b.only_where(moves, steps, 0.0).and_then(|steps| b.apply(Add, &[p, steps]))?;
        let p = b.reduce(ReduceKind::Sum, moved, [1]).and_then(|total| b.apply(Div, &[moved, total]))?;
        let is_any_active = b.reduce(ReduceKind::Max, is_active, 0..3).and_then(|any| b.reshape(any, []))?;
        let has_rounds = b.with_scalar(Less, trip.number, (classes.max(100) * classes - 1) as f64)?;
        Ok(vec![p, is_active, b.apply(And, &[is_any_active, has_rounds])?])
    })?;
    b.reshape(results[0], rows.then([classes]))
}
