//! Linear classifiers and regressors.

use ir_core::{DType, TensorId};
use reference::Function::Add;
use reference::MatMul;

use super::scores::{best, labels, numbers, of_two_classes, parameters, rows, transformed};
use crate::registry::arguments::count;
use crate::{Builder, Error, OpName, Registry, Request};

pub(super) fn register(registry: &mut Registry) {
    registry.define("ai.onnx.ml.LinearRegressor", 1, |b, node| {
        scores(b, node, count(node, "targets", Some(1))?).and_then(|scores| transformed(b, node, scores))
    });
    registry.register(OpName::new("ai.onnx.ml", "LinearClassifier", 1), |b, node| {
        node.attribute("multi_class"); // It says how the model was fitted.
        let (labels, (_, [_, features])) = (labels(node, "classlabels_ints")?, rows(b, node, DType::F32)?);
        let columns = numbers(node, "coefficients")?.len() / features.max(1);
        let mut scores = scores(b, node, columns)?;
        if (columns, labels.len()) == (1, 2) {
            scores = of_two_classes(b, scores, false)?;
        }
        Ok(vec![best(b, scores, &labels)?, transformed(b, node, scores)?])
    });
}

fn scores(b: &mut Builder<'_>, node: &Request, columns: usize) -> Result<TensorId, Error> {
    let (x, [_, features]) = rows(b, node, DType::F32)?;
    let weights = parameters(b, node, "coefficients", [columns, features])
        .and_then(|rows| b.transpose_matrices(rows))?;
    let product = b.apply(MatMul, &[x, weights])?;
    if numbers(node, "intercepts")?.is_empty() {
        return Ok(product);
    }
    parameters(b, node, "intercepts", [columns]).and_then(|intercepts| b.apply(Add, &[product, intercepts]))
}
