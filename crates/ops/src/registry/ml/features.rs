//! Scalers, imputers and encoders.

use ir_core::{DType, Data, Scalar, Shape, TensorId};
use reference::Function::{Abs, Add, Div, Equal, IsNan, Less, LessOrEqual, Mul, Select, Sqrt, Sub};
use reference::shapes::joined;
use reference::{Concat, Gather, ReduceKind, TopK};

use super::scores::numbers;
use crate::error::{invalid, require};
use crate::registry::arguments::{required, sizes, unsupported_value};
use crate::{Builder, Error, Registry, Request};

pub(super) fn register(registry: &mut Registry) {
    registry.define("ai.onnx.ml.Scaler", 1, |b, node| {
        let x = node.input(0)?;
        let working = if b.ty(x)?.dtype == DType::F64 { DType::F64 } else { DType::F32 };
        let mut x = b.convert(x, working)?;
        for (name, function) in [("offset", Sub), ("scale", Mul)] {
            let values: Vec<_> = numbers(node, name)?.into_iter().map(Scalar::Float).collect();
            if !values.is_empty() {
                x = by_feature(b, x, name, &values).and_then(|operand| b.apply(function, &[x, operand]))?;
            }
        }
        b.convert(x, DType::F32)
    });
    registry.define("ai.onnx.ml.Binarizer", 1, |b, node| {
        let (x, threshold) = (node.input(0)?, node.float("threshold", 0.0)?);
        let dtype = b.ty(x)?.dtype;
        let threshold = b.scalar_like(if dtype.is_float() { threshold } else { threshold.floor() }, x)?;
        b.apply(Less, &[threshold, x]).and_then(|is_above| b.convert(is_above, dtype))
    });
    registry.define("ai.onnx.ml.ArrayFeatureExtractor", 1, |b, node| {
        let (x, shape) = (node.input(0)?, b.shape_of(node.input(0)?)?);
        let x = if let [len] = shape[..] { b.reshape(x, [1, len])? } else { x };
        let indices = b.reshape(node.input(1)?, [b.shape_of(node.input(1)?)?.element_count()])?;
        b.apply(Gather { axis: shape.len().max(2) - 1 }, &[x, indices])
    });
    // ONNX has no tensor for its dictionaries. Their keys are among the model's labels.
    registry.define("ai.onnx.ml.ZipMap", 1, |_, node| {
        node.attribute("classlabels_int64s").or(node.attribute("classlabels_strings"));
        node.input(0)
    });
    registry.define("ai.onnx.ml.FeatureVectorizer", 1, vectorise);
    registry.define("ai.onnx.ml.Imputer", 1, impute);
    registry.define("ai.onnx.ml.LabelEncoder", 2, encode);
    registry.define("ai.onnx.ml.Normalizer", 1, normalise);
    registry.define("ai.onnx.ml.OneHotEncoder", 1, one_hot);
    registry.refuses(&["ai.onnx.ml.LabelEncoder", "ai.onnx.ml.OneHotEncoder"], "strings");
}

/// A constant of the type of `x` with one value for all of its features, or one for each.
fn by_feature(b: &mut Builder<'_>, x: TensorId, name: &str, values: &[Scalar]) -> Result<TensorId, Error> {
    let ty = b.ty(x)?;
    require!(
        values.len() == 1 || ty.shape.last() == Some(&values.len()),
        "{name:?} has {} values, but its input is {ty}",
        values.len()
    );
    b.table(ty.dtype, if values.len() == 1 { vec![] } else { vec![values.len()] }, |at| values[at])
}

fn impute(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let x = node.input(0)?;
    let floats = (
        node.float("replaced_value_float", 0.0)?.into(),
        numbers(node, "imputed_value_floats")?.into_iter().map(Scalar::from).collect(),
    );
    let ints = node.ints("imputed_value_int64s")?.unwrap_or_default().into_iter().map(Scalar::from).collect();
    let ints = (node.int("replaced_value_int64")?.unwrap_or(0).into(), ints);
    let (missing, values): (Scalar, Vec<_>) = if b.ty(x)?.dtype.is_float() { floats } else { ints };
    let is_missing = match missing.to_f64().is_nan() {
        true => b.apply(IsNan, &[x])?,
        false => b.scalar_like(missing, x).and_then(|missing| b.apply(Equal, &[x, missing]))?,
    };
    by_feature(b, x, "imputed_value", &values).and_then(|values| b.apply(Select, &[is_missing, values, x]))
}

fn normalise(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let x = b.convert(node.input(0)?, DType::F32)?;
    let last = [b.shape_of(x)?.len().saturating_sub(1)];
    let norm = match node.text("norm", "MAX")? {
        "MAX" => b.reduce(ReduceKind::Max, x, last)?,
        "L1" => b.apply(Abs, &[x]).and_then(|sizes| b.reduce(ReduceKind::Sum, sizes, last))?,
        "L2" => {
            let sum = b.apply(Mul, &[x, x]).and_then(|squares| b.reduce(ReduceKind::Sum, squares, last))?;
            b.apply(Sqrt, &[sum])?
        }
        other => return Err(unsupported_value("norm", other)),
    };
    let choices = [b.with_scalar(Equal, norm, 0.0)?, b.scalar_like(1.0, norm)?, norm];
    b.apply(Select, &choices).and_then(|divisor| b.apply(Div, &[x, divisor]))
}

fn vectorise(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let (inputs, widths) = (
        node.inputs()?,
        sizes(&required(node.ints("inputdimensions")?, "inputdimensions")?, "inputdimensions")?,
    );
    require!(inputs.len() == widths.len(), "it has {} inputs for {} widths", inputs.len(), widths.len());
    let part = |(x, width): (TensorId, usize)| {
        let shape = b.shape_of(x)?;
        let (rows, rest) = if shape.len() > 1 { (shape[0], &shape[1..]) } else { (1, &shape[..]) };
        let x =
            b.reshape(x, [rows, Shape::from(rest).element_count()]).and_then(|x| b.convert(x, DType::F32))?;
        b.fit_axis(x, 1, width)
    };
    let parts = inputs.into_iter().zip(widths).map(part).collect::<Result<Vec<_>, _>>()?;
    b.apply(Concat { axis: 1 }, &parts)
}

fn one_hot(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let (x, categories) = (
        node.input(0)?,
        node.ints("cats_int64s")?.ok_or_else(|| Error::Unsupported("a category that is text".into()))?,
    );
    let shape = b.shape_of(x)?;
    let x = b.convert(x, DType::I64).and_then(|x| b.reshape(x, joined(&shape, &[1])))?;
    let listed = b.constant(Data::vector(categories.clone()));
    let matches = b.apply(Equal, &[x, listed])?;
    if node.flag("zeros", true)? {
        return b.convert(matches, DType::F32);
    }
    // An unknown category must fail the run, which it does as an index past the end.
    let matches =
        b.pad_axis(matches, shape.len(), (0, 1), 1.0).and_then(|flags| b.convert(flags, DType::F32))?;
    let found = b.apply(TopK { axis: shape.len(), count: 1, largest: true }, &[matches])?;
    let known = b.apply(Gather { axis: 0 }, &[listed, found])?;
    b.apply(Equal, &[known, listed]).and_then(|matches| b.convert(matches, DType::F32))
}

/// A list of keys or of values, in whichever of its three attributes it is.
fn encoding(node: &Request, role: &str) -> Result<Data, Error> {
    let ints = node.ints(&format!("{role}_int64s"))?.map(Data::vector);
    let floats = node
        .floats(&format!("{role}_floats"))?
        .map(|values| Data::vector(values.iter().map(|&value| value as f32).collect()));
    let listed = node.tensor(&format!("{role}_tensor"))?.or(ints).or(floats);
    listed.ok_or_else(|| Error::Unsupported("an encoding of text".into()))
}

/// A binary search, with one step for each bit of a key's position.
fn encode(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let (x, keys, values) = (node.input(0)?, encoding(node, "keys")?, encoding(node, "values")?);
    let (key_type, dtype) = (keys.ty().dtype, values.ty().dtype);
    require!(
        keys.scalars().len() == values.scalars().len() && b.ty(x)?.dtype == key_type,
        "the keys {} and values {} do not suit {}",
        keys.ty(),
        values.ty(),
        b.ty(x)?
    );
    node.attribute("default_string");
    let defaults: [Scalar; 2] =
        [node.int("default_int64")?.unwrap_or(-1).into(), node.float("default_float", -0.0)?.into()];
    let default = match node.tensor("default_tensor")? {
        Some(given) => {
            given.splat_value().ok_or_else(|| invalid!("its default is {}, not one number", given.ty()))?
        }
        None => defaults[usize::from(dtype.is_float())],
    };
    let (missing, mut pairs): (Vec<_>, Vec<_>) =
        keys.scalars().zip(values.scalars()).partition(|(key, _)| key.to_f64().is_nan());
    // Of equal keys the last counts, and the search finds the last.
    pairs.sort_by(|a, b| a.0.compare(b.0).unwrap_or(std::cmp::Ordering::Equal));

    let mut result = b.table(dtype, [], |_| default).and_then(|all| b.expand(all, b.shape_of(x)?))?;
    if !pairs.is_empty() {
        let pair = |at: usize| pairs[at.min(pairs.len() - 1)];
        let len = pairs.len().next_power_of_two();
        let (keys, values) =
            (b.table(key_type, [len], |at| pair(at).0)?, b.table(dtype, [len], |at| pair(at).1)?);
        let mut found = b.filled(DType::I64, b.shape_of(x)?, 0.0)?;
        for bit in (0..len.ilog2()).rev() {
            let next = b.with_scalar(Add, found, f64::from(1u32 << bit))?;
            let is_reached =
                b.apply(Gather { axis: 0 }, &[keys, next]).and_then(|key| b.apply(LessOrEqual, &[key, x]))?;
            found = b.apply(Select, &[is_reached, next, found])?;
        }
        let is_found =
            b.apply(Gather { axis: 0 }, &[keys, found]).and_then(|key| b.apply(Equal, &[key, x]))?;
        result = b
            .apply(Gather { axis: 0 }, &[values, found])
            .and_then(|value| b.apply(Select, &[is_found, value, result]))?;
    }
    let Some(&(_, value)) = missing.last() else { return Ok(result) };
    let choices = [b.apply(IsNan, &[x])?, b.scalar_like(value, result)?, result];
    b.apply(Select, &choices)
}
