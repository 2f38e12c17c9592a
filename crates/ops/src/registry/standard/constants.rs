//! Ops whose outputs are known at compile time.

use ir_core::{DType, Data, Scalar, TensorId, TensorType};
use reference::shapes::same_dtype;

use crate::error::{invalid, require};
use crate::registry::arguments::{required, sizes};
use crate::{Attribute, Builder, Error, Registry, Request, onnx_dtype};

/// The most elements that `Range` may make.
const MAX_RANGE: usize = 1 << 26;

pub(super) fn register(registry: &mut Registry) {
    registry.define("Constant", 1, constant);
    registry.define("ConstantOfShape", 9, |b, node| {
        let shape = sizes(&required(node.known_ints(b, 0, "shape")?, "shape")?, "shape")?;
        let value = b.constant(node.tensor("value")?.unwrap_or(Data::scalar(0f32)));
        let value = b.reshape(value, [])?;
        b.expand(value, shape)
    });
    registry.define("EyeLike", 9, |b, node| {
        let ([rows, columns], shift) = (b.lens(node.input(0)?, "input")?, node.int("k")?.unwrap_or(0));
        let dtype = node.int("dtype")?.map_or(Ok(b.ty(node.input(0)?)?.dtype), onnx_dtype)?;
        b.table(dtype, [rows, columns], |at| (at % columns) as i64 - (at / columns) as i64 == shift)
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
        Ok(b.constant(Data::vector(shape[start..end.max(start)].iter().map(|&len| len as i64).collect())))
    });
    registry.define("Size", 1, |b, node| {
        Ok(b.constant(Data::scalar(b.ty(node.input(0)?)?.shape.element_count() as i64)))
    });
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
    let given = [known(0, "start")?, known(1, "limit")?, known(2, "delta")?];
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
