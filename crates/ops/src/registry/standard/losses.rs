//! Losses over classes.

use ir_core::{DType, TensorId};
use reference::Function::{Div, Equal, Mul, Neg, Not};
use reference::shapes::same_float;
use reference::{Gather, GatherElements, ReduceKind, Softmax, View};

use crate::error::require;
use crate::registry::arguments::unsupported_value;
use crate::registry::steps::working_type;
use crate::{Builder, Error, OpName, Registry, Request};

pub(super) fn register(registry: &mut Registry) {
    registry.define("NegativeLogLikelihoodLoss", 12, |b, node| loss(b, node, node.input(0)?));
    registry.register(OpName::new("", "SoftmaxCrossEntropyLoss", 12), |b, node| {
        let logs = b.apply(Softmax { axis: 1, log: true }, &[node.input(0)?])?;
        Ok(vec![loss(b, node, logs)?, logs])
    });
}

fn loss(b: &mut Builder<'_>, node: &Request, logs: TensorId) -> Result<TensorId, Error> {
    let ty = b.ty(logs)?;
    require!(ty.shape.len() >= 2, "{ty} has no axis of classes");
    let (shape, working) =
        (ty.shape.select([0]).then(ty.shape.select(2..ty.shape.len())), working_type(same_float(&[&ty])?));
    let mut labels = b.shaped(node.input(1)?, "target", &shape)?;
    require!(b.ty(labels)?.dtype.is_integer(), "the labels are {}, not integers", b.ty(labels)?);
    let mut counted = None;
    if let Some(ignored) = node.int("ignore_index")? {
        let wide = b.convert(labels, DType::I64)?;
        let ignored = b.scalar_like(ignored, wide)?;
        let is_ignored = b.apply(Equal, &[wide, ignored])?;
        let is_counted = b.apply(Not, &[is_ignored])?;
        (labels, counted) = (b.only_where(is_counted, labels, 0.0)?, Some(is_counted));
    }
    let indices = b.apply(View::unsqueeze(&shape, &[1])?, &[labels])?;
    let picked = b.apply(GatherElements { axis: 1 }, &[logs, indices])?;
    let picked = b.reshape(picked, &shape)?;
    let picked = b.convert(picked, working)?;
    let (mut losses, mut weights) = (b.apply(Neg, &[picked])?, b.filled(working, &shape, 1.0)?);
    if let Some(by_class) = node.optional_input(2) {
        let by_class = b.convert(b.shaped(by_class, "weight", &ty.shape[1..2])?, working)?;
        weights = b.apply(Gather { axis: 0 }, &[by_class, labels])?;
        losses = b.apply(Mul, &[losses, weights])?;
    }
    if let Some(counted) = counted {
        (losses, weights) = (b.only_where(counted, losses, 0.0)?, b.only_where(counted, weights, 0.0)?);
    }
    let mut total = |x: TensorId| {
        let sum = b.reduce(ReduceKind::Sum, x, 0..shape.len())?;
        b.reshape(sum, [])
    };
    let result = match node.text("reduction", "mean")? {
        "none" => losses,
        "sum" => total(losses)?,
        "mean" => {
            let totals = [total(losses)?, total(weights)?];
            b.apply(Div, &totals)?
        }
        other => return Err(unsupported_value("reduction", other)),
    };
    b.convert(result, ty.dtype)
}
