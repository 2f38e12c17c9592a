//! Elementwise ops and activations.

use ir_core::{DType, Scalar, TensorId};
use reference::Function::{self, *};
use reference::shapes::same_float;

use crate::registry::arguments::{known_number, required, unsupported_value};
use crate::{Builder, Error, OpName, Registry, Request, onnx_dtype};

/// Ops that are one function each, under ONNX's name for it and with its first version.
#[rustfmt::skip]
const FUNCTIONS: &[(&str, u32, Function)] = &[
    ("Abs", 1, Abs), ("Acos", 7, Acos), ("Acosh", 9, Acosh), ("Add", 1, Add), ("And", 1, And), ("Asin", 7, Asin),
    ("Asinh", 9, Asinh), ("Atan", 7, Atan), ("Atanh", 9, Atanh), ("BitwiseAnd", 18, BitAnd),
    ("BitwiseOr", 18, BitOr), ("BitwiseXor", 18, BitXor), ("Ceil", 1, Ceil), ("Cos", 7, Cos), ("Cosh", 9, Cosh),
    ("Div", 1, Div), ("Equal", 1, Equal), ("Erf", 9, Erf), ("Exp", 1, Exp), ("Expm1", 29, Expm1),
    ("Floor", 1, Floor), ("IsNaN", 9, IsNan), ("Less", 1, Less), ("LessOrEqual", 12, LessOrEqual), ("Log", 1, Log),
    ("Log1p", 29, Log1p), ("Mul", 1, Mul), ("Neg", 1, Neg), ("Not", 1, Not), ("Or", 1, Or), ("Pow", 1, Pow),
    ("Reciprocal", 1, Reciprocal), ("Relu", 1, Relu), ("Round", 11, Round), ("Sigmoid", 1, Sigmoid),
    ("Sign", 9, Sign), ("Sin", 7, Sin), ("Sinh", 9, Sinh), ("Sqrt", 1, Sqrt), ("Sub", 1, Sub), ("Tan", 7, Tan),
    ("Tanh", 1, Tanh), ("Where", 9, Select), ("Xor", 1, Xor),
];

pub(super) fn register(registry: &mut Registry) {
    for &(name, since, function) in FUNCTIONS {
        registry.define(name, since, move |b, node| b.apply(function, &node.inputs()?));
    }
    for (name, since, mirrored) in [("Greater", 1, Less), ("GreaterOrEqual", 12, LessOrEqual)] {
        registry.define(name, since, move |b, node| b.apply(mirrored, &[node.input(1)?, node.input(0)?]));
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
    // An optional that has a tensor is just that tensor.
    for (name, since) in [("Identity", 1), ("Optional", 15), ("OptionalGetElement", 15)] {
        registry.define(name, since, |_, node| node.input(0));
    }
    registry.refuses(&["Optional", "OptionalGetElement"], "an optional that is empty");
    registry.register(OpName::new("", "Dropout", 7), dropout);
    registry.define("Cast", 6, |b, node| cast(b, node, onnx_dtype(required(node.int("to")?, "to")?)?));
    registry.define("CastLike", 15, |b, node| cast(b, node, b.ty(node.input(1)?)?.dtype));
    registry.define("BitCast", 26, |b, node| {
        b.apply(BitCast(onnx_dtype(required(node.int("to")?, "to")?)?), &node.inputs()?)
    });
    registry.define("BitShift", 11, |b, node| match node.text("direction", "")? {
        "LEFT" => b.apply(ShiftLeft, &node.inputs()?),
        "RIGHT" => b.apply(ShiftRight, &node.inputs()?),
        other => Err(unsupported_value("direction", other)),
    });
    registry.define("BitwiseNot", 18, |b, node| b.with_scalar(BitXor, node.input(0)?, -1.0));
    registry.define("IsInf", 10, is_infinite);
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
    let mut x = node.input(0)?;
    // ONNX leaves a float that is out of range undefined, but for these types its tests expect zero.
    if let Some((low, high)) = dtype.bounds().filter(|_| dtype.bits() < 8)
        && b.ty(x)?.dtype.is_float()
    {
        let below = b.scalar_like(low as f64 - 1.0, x)?;
        let tests =
            [b.apply(Function::Less, &[below, x])?, b.with_scalar(Function::Less, x, high as f64 + 1.0)?];
        x = b.apply(Function::And, &tests).and_then(|fits| b.only_where(fits, x, 0.0))?;
    }
    b.apply(Cast(dtype), &[x])
}

fn dropout(b: &mut Builder<'_>, node: &Request) -> Result<Vec<TensorId>, Error> {
    // Outside training nothing is dropped, whatever the ratio and the seed.
    let (_, seed, has_ratio) = (node.attribute("ratio"), node.int("seed")?, node.optional_input(1).is_some());
    let mode = node.optional_input(2).map(|mode| b.known(mode, "its input \"training_mode\"")).transpose()?;
    let ratio = match mode.is_some_and(|mode| mode.scalars().any(Scalar::is_true)) {
        true if has_ratio => known_number(b, node, 1, "ratio")?.to_f64(),
        true => 0.5,
        false => 0.0,
    };
    crate::error::require!(
        (0.0..1.0).contains(&ratio),
        "its ratio must be at least 0 and below 1, not {ratio}"
    );
    let x = node.input(0)?;
    let (ty, one) = (b.ty(x)?, b.scalar_like(1.0, x)?);
    let flags = Cast(if node.version() < 10 { ty.dtype } else { DType::Bool });
    if ratio == 0.0 {
        return Ok(vec![x, b.apply(flags, &[one]).and_then(|kept| b.expand(kept, ty.shape))?]);
    }
    let ones = b.expand(one, ty.shape)?;
    let [rest, kept] = b.dropped([x, ones], ratio, seed.unwrap_or(0) as f64)?;
    Ok(vec![b.with_scalar(Function::Mul, rest, 1.0 / (1.0 - ratio))?, b.apply(flags, &[kept])?])
}

fn is_infinite(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let x = node.input(0)?;
    same_float(&[&b.ty(x)?])?;
    let signed = match (node.flag("detect_negative", true)?, node.flag("detect_positive", true)?) {
        (true, true) => b.apply(Abs, &[x])?,
        (true, false) => b.apply(Neg, &[x])?,
        (false, true) => x,
        (false, false) => return b.filled(DType::Bool, b.shape_of(x)?, 0.0),
    };
    b.with_scalar(Equal, signed, f64::INFINITY)
}
