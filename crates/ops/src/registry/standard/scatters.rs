//! Ops that write elements by index.

use ir_core::{DType, Permutation, TensorId};
use reference::Function::{Add, BitAnd, Div, Max, Min, Mod, Mul, ShiftLeft, ShiftRight, Sub};
use reference::shapes::same_dtype;
use reference::{Concat, Function, Scatter};

use super::indexing::corner;
use crate::error::require;
use crate::registry::arguments::{node_axis, unsupported_value};
use crate::{Builder, Error, Registry, Request};

pub(super) fn register(registry: &mut Registry) {
    registry.define("Scatter", 9, elements);
    registry.define("ScatterElements", 11, elements);
    registry.define("ScatterND", 11, |b, node| {
        let order = Permutation::identity(b.shape_of(node.input(0)?)?.len());
        scatter(b, node, node.input(0)?, &|combine| Scatter::Slices { order: order.clone(), combine })
    });
    registry.define("TensorScatter", 24, rows);
}

/// The op for one way of combining.
type Scattering<'a> = &'a dyn Fn(Option<Function>) -> Scatter;

fn elements(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let (data, axis) = (node.input(0)?, node_axis(b, node, 0)?);
    let (shape, reach) = (b.shape_of(data)?, b.shape_of(node.input(1)?)?);
    // Where lengths vary, the indices must reach all of the other axes.
    let varying = (0..shape.len().min(reach.len()))
        .filter(|&other| other != axis && (shape.varies(other) || reach.varies(other)));
    let data =
        varying.into_iter().try_fold(data, |data, other| b.with_len(data, other, reach.extent(other)))?;
    let (shape, reached) = (b.shape_of(data)?, corner(b, data, &reach, axis)?);
    let mut result = scatter(b, node, reached, &|combine| Scatter::Elements { axis, combine })?;
    // What the indices do not reach is joined on again, one axis at a time.
    for other in (0..shape.len()).filter(|&other| other != axis && reach[other] < shape[other]) {
        let beyond = b.slice(data, other, reach[other]..shape[other])?;
        let beyond = corner(b, beyond, &b.shape_of(result)?, other)?;
        result = b.apply(Concat { axis: other }, &[result, beyond])?;
    }
    Ok(result)
}

fn scatter(
    b: &mut Builder<'_>,
    node: &Request,
    data: TensorId,
    op: Scattering<'_>,
) -> Result<TensorId, Error> {
    let inputs = [data, node.input(1)?, node.input(2)?];
    let is_bool = b.ty(data)?.dtype == DType::Bool;
    let combine = match node.text("reduction", "none")? {
        "none" => None,
        "add" => Some(if is_bool { Max } else { Add }),
        "mul" => Some(if is_bool { Min } else { Mul }),
        "max" => Some(Max),
        "min" => Some(Min),
        "mean" => return mean(b, inputs, op(Some(Add))),
        other => return Err(unsupported_value("reduction", other)),
    };
    b.apply(op(combine), &inputs)
}

/// The mean of each element and its updates. No sum on the way overflows unless it does in an `f64`.
fn mean(
    b: &mut Builder<'_>,
    [data, indices, updates]: [TensorId; 3],
    adding: Scatter,
) -> Result<TensorId, Error> {
    let dtype = same_dtype(&[&b.ty(data)?, &b.ty(updates)?])?;
    require!(dtype != DType::Bool, "{dtype} has no mean");
    let wide = match dtype {
        DType::U64 => dtype,
        _ if dtype.is_float() => DType::F64,
        _ => DType::I64,
    };
    let mut total = |part: &dyn Fn(&mut Builder<'_>, TensorId) -> Result<TensorId, Error>| {
        let (data, updates) = (b.convert(data, wide)?, b.convert(updates, wide)?);
        let inputs = [part(b, data)?, indices, part(b, updates)?];
        b.apply(adding.clone(), &inputs)
    };
    let count = total(&|b, x| b.filled(wide, b.shape_of(x)?, 1.0))?;
    let mean = if dtype.is_float() {
        let sum = total(&|_, x| Ok(x))?;
        b.apply(Div, &[sum, count])?
    } else {
        // A long division of the sum, in two digits of 32 bits, that rounds down.
        let high = total(&|b, x| b.with_scalar(ShiftRight, x, 32.0))?;
        let low = total(&|b, x| b.with_scalar(BitAnd, x, u32::MAX.into()))?;
        let carry = b.apply(Mod, &[high, count])?;
        let (even, carry) = (b.apply(Sub, &[high, carry])?, b.with_scalar(ShiftLeft, carry, 32.0)?);
        let (high, low) = (b.apply(Div, &[even, count])?, b.apply(Add, &[carry, low])?);
        let digits = [b.with_scalar(ShiftLeft, high, 32.0)?, b.apply(Div, &[low, count])?];
        b.apply(Add, &digits)?
    };
    b.convert(mean, dtype)
}

fn rows(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let circular = match node.text("mode", "linear")? {
        "linear" => false,
        "circular" => true,
        other => return Err(unsupported_value("mode", other)),
    };
    let (cache, axis) = (node.input(0)?, node_axis(b, node, -2)?);
    let starts =
        node.optional_input(2).map_or_else(|| b.filled(DType::I64, [b.shape_of(cache)?[0]], 0.0), Ok)?;
    b.apply(Scatter::Rows { axis, circular }, &[cache, starts, node.input(1)?])
}
