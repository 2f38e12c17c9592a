//! CDist, which converters from scikit-learn write for nearest neighbours and Gaussian processes.

use ir_core::{Shape, TensorId};
use reference::Function::{Mul, Sqrt, Sub};
use reference::ReduceKind;

use crate::registry::arguments::unsupported_value;
use crate::{Builder, Error, Registry, Request};

pub(super) fn register(registry: &mut Registry) {
    registry.define("com.microsoft.CDist", 1, |b, node| {
        let squares = squared_distances(b, node)?;
        match node.text("metric", "sqeuclidean")? {
            "sqeuclidean" => Ok(squares),
            "euclidean" => b.apply(Sqrt, &[squares]),
            other => Err(unsupported_value("metric", other)),
        }
    });
}

/// The differences are squared one by one, since the square of a sum would cancel for near rows.
fn squared_distances(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let (rows, others) = (node.input(0)?, node.input(1)?);
    b.lens::<2>(rows, "A").and(b.lens::<2>(others, "B"))?;
    let (shape, count) = (b.shape_of(rows)?, b.shape_of(others)?.extent(0));
    let spread = Shape::from_iter([shape.extent(0), 1.into(), shape.extent(1)]);
    let gaps = b.reshape(rows, spread).and_then(|rows| b.apply(Sub, &[rows, others]))?;
    let sums = b.apply(Mul, &[gaps, gaps]).and_then(|squares| b.reduce(ReduceKind::Sum, squares, [2]))?;
    b.reshape(sums, shape.with(1, count))
}
