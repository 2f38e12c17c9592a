//! Random ops. Their values follow from the run's key, so they are the same however a model is planned.

use std::f64::consts::TAU;

use ir_core::{DType, Shape, TensorId};
use reference::Function::{Cos, Less, LessOrEqual, Log, Mul, Sqrt};
use reference::{Cumulative, CumulativeKind, ReduceKind, Softmax};

use crate::error::require;
use crate::registry::arguments::{count, required, sizes};
use crate::{Builder, Error, Registry, Request, onnx_dtype};

type Built = Result<TensorId, Error>;
type Draw = fn(&mut Builder<'_>, &Request, &Shape) -> Built;

pub(super) fn register(registry: &mut Registry) {
    let distributions: [(&str, Draw); 2] = [("RandomUniform", uniform), ("RandomNormal", normal)];
    for (name, draw) in distributions {
        registry.define(name, 1, move |b, node| {
            let shape = sizes(&required(node.ints("shape")?, "shape")?, "shape")?;
            draw(b, node, &shape.into()).and_then(|drawn| as_stated(b, node, drawn, DType::F32))
        });
        registry.define(&format!("{name}Like"), 1, move |b, node| {
            let like = b.ty(node.input(0)?)?;
            draw(b, node, &like.shape).and_then(|drawn| as_stated(b, node, drawn, like.dtype))
        });
    }
    registry.define("Bernoulli", 15, |b, node| {
        let ty = b.ty(node.input(0)?)?;
        let sides = [drawn(b, node, &ty.shape)?, b.convert(node.input(0)?, DType::F32)?];
        b.apply(Less, &sides).and_then(|flags| as_stated(b, node, flags, ty.dtype))
    });
    registry.define("Multinomial", 7, multinomial);
}

fn drawn(b: &mut Builder<'_>, node: &Request, shape: &Shape) -> Built {
    b.uniform(shape, node.float("seed", 0.0)?)
}

fn as_stated(b: &mut Builder<'_>, node: &Request, x: TensorId, default: DType) -> Built {
    b.convert(x, node.int("dtype")?.map_or(Ok(default), onnx_dtype)?)
}

fn uniform(b: &mut Builder<'_>, node: &Request, shape: &Shape) -> Built {
    let (low, high) = (node.float("low", 0.0)?, node.float("high", 1.0)?);
    drawn(b, node, shape).and_then(|shares| b.affine(shares, high - low, low))
}

/// By the method of Box and Muller.
fn normal(b: &mut Builder<'_>, node: &Request, shape: &Shape) -> Built {
    let logs = drawn(b, node, shape).and_then(|shares| b.apply(Log, &[shares]))?;
    let radius = b.affine(logs, -2.0, 0.0).and_then(|squares| b.apply(Sqrt, &[squares]))?;
    let angles = drawn(b, node, shape).and_then(|turns| b.affine(turns, TAU, 0.0))?;
    let standard = b.apply(Cos, &[angles]).and_then(|cosines| b.apply(Mul, &[radius, cosines]))?;
    b.affine(standard, node.float("scale", 1.0)?, node.float("mean", 0.0)?)
}

/// A sample is the number of classes whose running total of probability is no more than a share of the whole.
fn multinomial(b: &mut Builder<'_>, node: &Request) -> Built {
    let ([_, classes], shape) = (b.lens(node.input(0)?, "input")?, b.shape_of(node.input(0)?)?);
    require!(classes > 0, "it has no class to choose");
    let samples = shape.with(1, count(node, "sample_size", Some(1))?);
    let odds = b
        .convert(node.input(0)?, DType::F32)
        .and_then(|logits| b.apply(Softmax { axis: 1, log: false }, &[logits]))?;
    let totals = b.apply(Cumulative { kind: CumulativeKind::Sum, axis: 1 }, &[odds])?;
    let totals = b.reshape(totals, shape.with(1, 1).then(shape.extent(1)))?;
    let factors = [drawn(b, node, &samples.then([1]))?, b.reduce(ReduceKind::Max, totals, [2])?];
    let is_passed = b.apply(Mul, &factors).and_then(|marks| b.apply(LessOrEqual, &[totals, marks]))?;
    let passed = b.convert(is_passed, DType::F32).and_then(|ones| b.reduce(ReduceKind::Sum, ones, [2]))?;
    b.reshape(passed, samples).and_then(|chosen| as_stated(b, node, chosen, DType::I32))
}
