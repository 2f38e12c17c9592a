//! Activations and gated units.

use ir_core::{DType, TensorId};
use reference::Function::{self, *};
use reference::shapes::{broadcast_layout, same_dtype};

use crate::error::invalid;
use crate::registry::arguments::unsupported_value;
use crate::registry::steps::working_type;
use crate::{Builder, Error, Registry, Request};

type Activation = fn(&mut Builder<'_>, &Request, TensorId) -> Result<TensorId, Error>;

/// Activations of floats that take several steps.
const COMPOSED: &[(&str, u32, Activation)] = &[
    ("Celu", 12, |b, node, x| {
        let alpha = node.float("alpha", 1.0)?;
        exponential(b, x, alpha.recip(), alpha)
    }),
    ("Elu", 6, |b, node, x| exponential(b, x, 1.0, node.float("alpha", 1.0)?)),
    ("HardSigmoid", 6, |b, node, x| {
        let line = b.affine(x, node.float("alpha", 0.2)?, node.float("beta", 0.5)?)?;
        b.clamp(line, 0.0, 1.0)
    }),
    ("HardSwish", 14, |b, _, x| {
        let line = b.affine(x, 1.0 / 6.0, 0.5)?;
        let gate = b.clamp(line, 0.0, 1.0)?;
        b.apply(Mul, &[x, gate])
    }),
    ("LeakyRelu", 6, |b, node, x| {
        let slope = b.scalar_like(node.float("alpha", 0.01)?, x)?;
        leaky(b, x, slope)
    }),
    ("Mish", 18, |b, _, x| {
        // With e = exp(x) and n = e * (e + 2), tanh(softplus(x)) is n / (n + 2).
        let e = capped_exp(b, x)?;
        let raised = b.with_scalar(Add, e, 2.0)?;
        let n = b.apply(Mul, &[e, raised])?;
        let divisor = b.with_scalar(Add, n, 2.0)?;
        let gate = b.apply(Div, &[n, divisor])?;
        b.apply(Mul, &[x, gate])
    }),
    ("Selu", 6, |b, node, x| {
        let unit = exponential(b, x, 1.0, node.float("alpha", 1.673_263_2)?)?;
        b.affine(unit, node.float("gamma", 1.050_701)?, 0.0)
    }),
    ("Softplus", 1, |b, _, x| {
        let e = capped_exp(b, x)?;
        let soft = b.apply(Log1p, &[e])?;
        b.apply(Max, &[soft, x])
    }),
    ("Softsign", 1, |b, _, x| {
        let size = b.apply(Abs, &[x])?;
        let divisor = b.with_scalar(Add, size, 1.0)?;
        b.apply(Div, &[x, divisor])
    }),
    ("Swish", 24, |b, node, x| swish(b, x, node.float("alpha", 1.0)?)),
    ("ThresholdedRelu", 10, |b, node, x| {
        let threshold = b.scalar_like(node.float("alpha", 1.0)?, x)?;
        let above = b.apply(Less, &[threshold, x])?;
        b.only_where(above, x, 0.0)
    }),
];

const GATED: [(&str, u32, Activation); 2] = [
    ("GeGLU", 29, |b, node, x| b.apply(gelu(node)?, &[x])),
    ("SwiGLU", 28, |b, node, x| swish(b, x, node.float("alpha", 1.0)?)),
];

pub(super) fn register(registry: &mut Registry) {
    for &(name, since, activation) in COMPOSED {
        registry.define(name, since, move |b, node| b.widened(node.input(0)?, |b, x| activation(b, node, x)));
    }
    for (name, since, activation) in GATED {
        registry.define(name, since, move |b, node| {
            let (gate, value) = (node.input(0)?, node.input(1)?);
            let dtype = same_dtype(&[&b.ty(gate)?, &b.ty(value)?])?;
            let value = b.convert(b.shaped(value, "B", &b.shape_of(gate)?)?, working_type(dtype))?;
            b.widened(gate, |b, gate| {
                let gate = activation(b, node, gate)?;
                b.apply(Mul, &[gate, value])
            })
        });
    }
    registry.define("Clip", 6, clip);
    registry.define("Gelu", 20, |b, node| b.apply(gelu(node)?, &node.inputs()?));
    registry.define("PRelu", 7, |b, node| {
        broadcast_layout(&b.shape_of(node.input(1)?)?, &b.shape_of(node.input(0)?)?)?;
        leaky(b, node.input(0)?, node.input(1)?)
    });
    registry.define("Shrink", 9, shrink);
}

fn gelu(node: &Request) -> Result<Function, Error> {
    match node.text("approximate", "none")? {
        "none" => Ok(Gelu),
        "tanh" => Ok(GeluTanh),
        other => Err(unsupported_value("approximate", other)),
    }
}

pub(crate) fn swish(b: &mut Builder<'_>, x: TensorId, alpha: f64) -> Result<TensorId, Error> {
    let scaled = b.affine(x, alpha, 0.0)?;
    let gate = b.apply(Sigmoid, &[scaled])?;
    b.apply(Mul, &[x, gate])
}

/// `exp(x)`, up to where adding one to it is lost even in an `f64`. Its square still fits an `f32`.
fn capped_exp(b: &mut Builder<'_>, x: TensorId) -> Result<TensorId, Error> {
    let capped = b.with_scalar(Min, x, 40.0)?;
    b.apply(Exp, &[capped])
}

/// `outer * (exp(inner * x) - 1)` below zero, and `x` above.
fn exponential(b: &mut Builder<'_>, x: TensorId, inner: f64, outer: f64) -> Result<TensorId, Error> {
    let below = b.with_scalar(Min, x, 0.0)?;
    let scaled = b.affine(below, inner, 0.0)?;
    let curve = b.apply(Expm1, &[scaled])?;
    let (negative, curve) = (b.with_scalar(Less, x, 0.0)?, b.affine(curve, outer, 0.0)?);
    b.apply(Select, &[negative, curve, x])
}

fn leaky(b: &mut Builder<'_>, x: TensorId, slope: TensorId) -> Result<TensorId, Error> {
    let (negative, scaled) = (b.with_scalar(Less, x, 0.0)?, b.apply(Mul, &[x, slope])?);
    b.apply(Select, &[negative, scaled, x])
}

fn clip(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let x = node.input(0)?;
    if node.version() < 11 {
        return b.clamp(x, node.float("min", f32::MIN)?, node.float("max", f32::MAX)?);
    }
    let mut bound = |index: usize, name: &str| {
        let bound = node.optional_input(index).map(|bound| b.reshape(bound, []));
        bound.transpose().map_err(|_| invalid!("{name:?} is not a scalar"))
    };
    match (bound(1, "min")?, bound(2, "max")?) {
        (Some(low), Some(high)) => b.apply(Clip, &[x, low, high]),
        (Some(low), None) => b.apply(Max, &[x, low]),
        (None, Some(high)) => b.apply(Min, &[x, high]),
        (None, None) => Ok(x),
    }
}

fn shrink(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let (dtype, bias, limit) =
        (b.ty(node.input(0)?)?.dtype, node.float("bias", 0.0)?, node.float("lambd", 0.5)?);
    let x = b.convert(node.input(0)?, if dtype.is_float() { working_type(dtype) } else { DType::F64 })?;
    let (low, limit) = (b.with_scalar(Less, x, -limit)?, b.scalar_like(limit, x)?);
    let high = b.apply(Less, &[limit, x])?;
    let (raised, lowered) = (b.affine(x, 1.0, bias)?, b.affine(x, 1.0, -bias)?);
    let upper = b.only_where(high, lowered, 0.0)?;
    let result = b.apply(Select, &[low, raised, upper])?;
    b.convert(result, dtype)
}
