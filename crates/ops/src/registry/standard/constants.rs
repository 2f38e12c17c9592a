//! Ops whose outputs follow from attributes and shapes.

use ir_core::{DType, Data, Extent, Scalar, TensorId, TensorType};
use reference::Function::{Add, Ceil, Div, Equal, Mul, Relu, Sub};
use reference::shapes::same_dtype;

use crate::error::{invalid, require};
use crate::registry::arguments::given_shape;
use crate::registry::request::preferred;
use crate::{Attribute, Builder, Error, Registry, Request, onnx_dtype};

/// The most elements that `Range` may make.
const MAX_RANGE: usize = 1 << 26;

pub(super) fn register(registry: &mut Registry) {
    registry.define("Constant", 1, constant);
    registry.define("ConstantOfShape", 9, |b, node| {
        let shape = given_shape(b, node, 0, "shape")?;
        let value = b.constant(node.tensor("value")?.unwrap_or(Data::scalar(0f32)));
        let value = b.reshape(value, [])?;
        b.expand(value, shape)
    });
    registry.define("EyeLike", 9, |b, node| {
        let ([rows, columns], shift) = (b.lens(node.input(0)?, "input")?, node.int("k")?.unwrap_or(0));
        let dtype = node.int("dtype")?.map_or(Ok(b.ty(node.input(0)?)?.dtype), onnx_dtype)?;
        let shape = b.shape_of(node.input(0)?)?;
        if !shape.is_ranged() {
            return b
                .table(dtype, [rows, columns], |at| (at % columns) as i64 - (at / columns) as i64 == shift);
        }
        let places = [b.counting(shape.extent(1), 1)?, b.counting(shape.with(1, 1), 1)?];
        let is_one = b.apply(Sub, &places).and_then(|shifts| b.with_scalar(Equal, shifts, shift as f64))?;
        b.convert(is_one, dtype)
    });
    registry.define("OptionalHasElement", 15, |b, node| {
        b.table(DType::Bool, [], |_| node.optional_input(0).is_some())
    });
    registry.refuses(&["Constant"], "strings and sparse tensors");
    registry.define("Range", 11, range);
    registry.define("Shape", 1, |b, node| {
        let shape = b.ty(node.input(0)?)?.shape;
        let rank = shape.len() as i64;
        let clamped = |bound: i64| (if bound < 0 { bound + rank } else { bound }).clamp(0, rank) as usize;
        let (start, end) =
            (clamped(node.int("start")?.unwrap_or(0)), clamped(node.int("end")?.unwrap_or(rank)));
        b.sizes(
            TensorType::new(DType::I64, [end.saturating_sub(start)]),
            (start..end).map(|axis| shape.size(axis)).collect(),
        )
    });
    registry.define("Size", 1, |b, node| b.size_value(b.shape_of(node.input(0)?)?.total()));
}

fn constant(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let forms = ["value", "value_float", "value_floats", "value_int", "value_ints"];
    Ok(b.constant(match forms.into_iter().find_map(|name| node.attribute(name)) {
        Some(Attribute::Tensor(value)) => value.clone(),
        Some(&Attribute::Float(value)) => Data::scalar(value),
        Some(Attribute::Floats(values)) => Data::vector(values.clone()),
        Some(&Attribute::Int(value)) => Data::scalar(value),
        Some(Attribute::Ints(values)) => Data::vector(values.clone()),
        _ => return Err(Error::Unsupported("a constant that is not a dense tensor of numbers".into())),
    }))
}

fn range(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    // Elements are computed in `f64`, which is at least as wide as any type that this could ask for.
    node.attribute("stash_type");
    let known = |index: usize, what: &str| b.known(node.input(index)?, &format!("its input {what:?}"));
    let given = match known(0, "start").and_then(|start| Ok([start, known(1, "limit")?, known(2, "delta")?]))
    {
        Err(unknown) if node.is_left_to_run(&unknown) => {
            return range_at_run_time(b, node).map_err(|error| preferred(unknown, error));
        }
        given => given?,
    };
    let dtype: DType = same_dtype(&given.each_ref().map(Data::ty))?;
    let [start, limit, delta] = given.each_ref().map(|value| {
        value
            .splat_value()
            .filter(|_| value.ty().shape.element_count() == 1)
            .ok_or_else(|| invalid!("{} is not a scalar", value.ty()))
    });
    let (start, limit, delta) = (start?, limit?, delta?);
    require!(delta.is_true(), "its step is zero");
    let distance = if dtype.is_float() {
        limit.to_f64() - start.to_f64()
    } else {
        (limit.to_int() - start.to_int()) as f64
    };
    let count = (distance / delta.to_f64()).ceil() as usize;
    require!(count <= MAX_RANGE, "it has {count} elements, and the limit is {MAX_RANGE}");
    let elements = (0..count).map(|index| match (start, delta) {
        (Scalar::Int(start), Scalar::Int(delta)) => Scalar::Int(start + index as i128 * delta),
        _ => Scalar::Float(start.to_f64() + index as f64 * delta.to_f64()),
    });
    Ok(b.constant(Data::from_scalars(TensorType::new(dtype, [count]), elements)?))
}

fn range_at_run_time(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let [start, limit, delta] = [0, 1, 2].map(|input| b.reshape(node.input(input)?, []));
    let (start, limit, delta) = (start?, limit?, delta?);
    let (dtype, step) =
        (b.ty(start)?.dtype, b.known(delta, "").ok().and_then(|step| step.splat_value()).map(Scalar::to_f64));
    let is_from_zero = b.known(start, "").is_ok_and(|start| !start.scalars().any(Scalar::is_true));
    let distance = if is_from_zero { limit } else { b.apply(Sub, &[limit, start])? };
    let count = match (b.sizes_in(distance), step.filter(|step| step.fract() == 0.0 && *step != 0.0)) {
        (Some(distance), Some(step)) => {
            (distance[0].clone() * step.signum() as i64).div_ceil(step.abs() as i64)
        }
        _ => {
            let sides = [b.convert(distance, DType::F64)?, b.convert(delta, DType::F64)?];
            let count = b
                .apply(Div, &sides)
                .and_then(|steps| b.apply(Ceil, &[steps]))
                .and_then(|steps| b.apply(Relu, &[steps]))?;
            b.length(count, None, "its number of elements")?
        }
    };
    let steps =
        b.iota(&Extent::from(count.clamped(0, i64::MAX)).into()).and_then(|steps| b.convert(steps, dtype))?;
    b.apply(Mul, &[steps, delta]).and_then(|offsets| b.apply(Add, &[offsets, start]))
}
