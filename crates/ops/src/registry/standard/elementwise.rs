//! Elementwise ops and activations.

use ir_core::{DType, TensorId};

use super::{required, unsupported_value};
use crate::Function::{self, *};
use crate::error::invalid;
use crate::{Builder, Error, OpName, Registry, Request, Scalar};

/// Ops that are one function each, under ONNX's name for it.
#[rustfmt::skip]
const PLAIN: &[(&str, Function)] = &[
    ("Abs", Abs), ("Add", Add), ("And", And), ("Ceil", Ceil), ("Cos", Cos), ("Div", Div), ("Equal", Equal),
    ("Erf", Erf), ("Exp", Exp), ("Floor", Floor), ("IsNaN", IsNan), ("Less", Less), ("LessOrEqual", LessOrEqual),
    ("Log", Log), ("Mul", Mul), ("Neg", Neg), ("Not", Not), ("Or", Or), ("Pow", Pow), ("Reciprocal", Reciprocal),
    ("Relu", Relu), ("Sigmoid", Sigmoid), ("Sin", Sin), ("Sqrt", Sqrt), ("Sub", Sub), ("Tanh", Tanh),
    ("Where", Select), ("Xor", Xor),
];

pub(super) fn register(registry: &mut Registry) {
    for &(name, function) in PLAIN {
        registry.define(name, 1, move |b, node| b.apply(function, &node.inputs()?));
    }
    for (name, mirrored) in [("Greater", Less), ("GreaterOrEqual", LessOrEqual)] {
        registry.define(name, 1, move |b, node| b.apply(mirrored, &[node.input(1)?, node.input(0)?]));
    }
    for (name, function) in [("Sum", Add), ("Max", Max), ("Min", Min)] {
        registry.define(name, 1, move |b, node| chained(b, node, function));
    }
    registry.define("Mean", 1, |b, node| {
        let sum = chained(b, node, Add)?;
        b.with_scalar(Div, sum, node.inputs()?.len() as f64)
    });
    registry.define("Mod", 10, |b, node| {
        b.apply(if node.flag("fmod", false)? { Rem } else { Mod }, &node.inputs()?)
    });
    registry.define("Identity", 1, |_, node| node.input(0));
    registry.register(OpName::new("", "Dropout", 7), dropout);
    registry.define("Cast", 6, |b, node| cast(b, node, onnx_dtype(required(node.int("to")?, "to")?)?));
    registry.define("CastLike", 15, |b, node| cast(b, node, b.ty(node.input(1)?)?.dtype));
    register_activations(registry);
}

fn register_activations(registry: &mut Registry) {
    registry.define("Clip", 6, clip);
    registry.define("Gelu", 20, |b, node| match node.text("approximate", "none")? {
        "none" => b.apply(Gelu, &node.inputs()?),
        "tanh" => b.apply(GeluTanh, &node.inputs()?),
        other => Err(unsupported_value("approximate", other)),
    });
    registry.define("LeakyRelu", 6, |b, node| {
        let slope = b.scalar_like(node.float("alpha", 0.01)?, node.input(0)?)?;
        leaky(b, node.input(0)?, slope)
    });
    registry.define("PRelu", 7, |b, node| leaky(b, node.input(0)?, node.input(1)?));
    registry.define("HardSigmoid", 6, |b, node| {
        hard_sigmoid(b, node.input(0)?, node.float("alpha", 0.2)?, node.float("beta", 0.5)?)
    });
    registry.define("HardSwish", 14, |b, node| {
        let gate = hard_sigmoid(b, node.input(0)?, 1.0 / 6.0, 0.5)?;
        b.apply(Mul, &[node.input(0)?, gate])
    });
    registry.define("Swish", 24, |b, node| {
        let scaled = b.with_scalar(Mul, node.input(0)?, node.float("alpha", 1.0)?)?;
        let gate = b.apply(Sigmoid, &[scaled])?;
        b.apply(Mul, &[node.input(0)?, gate])
    });
}

/// The element type that has this number in ONNX.
pub fn onnx_dtype(code: i64) -> Result<DType, Error> {
    Ok(match code {
        1 => DType::F32,
        2 => DType::U8,
        3 => DType::I8,
        4 => DType::U16,
        5 => DType::I16,
        6 => DType::I32,
        7 => DType::I64,
        9 => DType::Bool,
        10 => DType::F16,
        11 => DType::F64,
        12 => DType::U32,
        13 => DType::U64,
        16 => DType::BF16,
        8 => return Err(Error::Unsupported("the element type string".into())),
        _ => return Err(Error::Unsupported(format!("ONNX's element type number {code}"))),
    })
}

fn chained(b: &mut Builder<'_>, node: &Request, function: Function) -> Result<TensorId, Error> {
    node.inputs()?
        .into_iter()
        .skip(1)
        .try_fold(node.input(0)?, |so_far, next| b.apply(function, &[so_far, next]))
}

fn cast(b: &mut Builder<'_>, node: &Request, dtype: DType) -> Result<TensorId, Error> {
    // These concern only 8-bit floats, which are refused by their type.
    node.attribute("saturate");
    node.attribute("round_mode");
    b.apply(Cast(dtype), &[node.input(0)?])
}

fn dropout(b: &mut Builder<'_>, node: &Request) -> Result<Vec<TensorId>, Error> {
    // Outside training nothing is dropped, whatever the ratio and the seed.
    let _ = (node.attribute("ratio"), node.attribute("seed"), node.optional_input(1));
    if let Some(mode) = node.optional_input(2)
        && Scalar::elements(&b.known(mode, "its input \"training_mode\"")?).any(Scalar::is_true)
    {
        return Err(Error::Unsupported("training mode".into()));
    }
    let x = node.input(0)?;
    let ty = b.ty(x)?;
    let one = b.scalar_like(1.0, x)?;
    let kept = b.apply(Cast(if node.version() < 10 { ty.dtype } else { DType::Bool }), &[one])?;
    Ok(vec![x, b.expand(kept, ty.shape)?])
}

fn clip(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let x = node.input(0)?;
    let (low, high) = if node.version() < 11 {
        (
            Some(b.scalar_like(node.float("min", f32::MIN)?, x)?),
            Some(b.scalar_like(node.float("max", f32::MAX)?, x)?),
        )
    } else {
        let mut bound = |index| node.optional_input(index).map(|bound| b.reshape(bound, [])).transpose();
        (
            bound(1).map_err(|_| invalid!("\"min\" is not a scalar"))?,
            bound(2).map_err(|_| invalid!("\"max\" is not a scalar"))?,
        )
    };
    match (low, high) {
        (Some(low), Some(high)) => b.apply(Clip, &[x, low, high]),
        (Some(low), None) => b.apply(Max, &[x, low]),
        (None, Some(high)) => b.apply(Min, &[x, high]),
        (None, None) => Ok(x),
    }
}

fn leaky(b: &mut Builder<'_>, x: TensorId, slope: TensorId) -> Result<TensorId, Error> {
    let (negative, scaled) = (b.with_scalar(Less, x, 0.0)?, b.apply(Mul, &[x, slope])?);
    b.apply(Select, &[negative, scaled, x])
}

fn hard_sigmoid(b: &mut Builder<'_>, x: TensorId, slope: f64, offset: f64) -> Result<TensorId, Error> {
    let scaled = b.with_scalar(Mul, x, slope)?;
    let line = [b.with_scalar(Add, scaled, offset)?, b.scalar_like(0.0, x)?, b.scalar_like(1.0, x)?];
    b.apply(Clip, &line)
}
