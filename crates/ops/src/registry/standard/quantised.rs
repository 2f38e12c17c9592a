//! Quantisation, as float arithmetic between casts.
//!
//! A narrow operand of a product always takes the form `Cast(x) - zero`, which a back end can read as it lies.

use ir_core::{DType, Shape, TensorId};
use reference::Function::{Add, Cast, Div, Equal, Max, Min, Mul, Neg, Round, Select, Sub};
use reference::shapes::{broadcast_layout, joined, same_dtype};
use reference::{Gather, ReduceKind};

use crate::error::{invalid, require};
use crate::registry::arguments::{axis, sizes};
use crate::registry::table::STANDARD;
use crate::{Builder, Error, OpName, Registry, Request, onnx_dtype};

pub(super) fn register(registry: &mut Registry) {
    registry.define("QuantizeLinear", 10, quantise);
    registry.define("DequantizeLinear", 10, dequantise);
    registry.refuses(&["QuantizeLinear", "DequantizeLinear"], "types of under 8 bits, and 8-bit floats");
    registry.register(OpName::new("", "DynamicQuantizeLinear", 11), quantise_by_range);
    for (integer, linear, product) in
        [("MatMulInteger", "QLinearMatMul", Product::MatMul), ("ConvInteger", "QLinearConv", Product::Conv)]
    {
        // Every sum that fits the result is exact in `f64`.
        registry.define(integer, 10, move |b, node| {
            let zeros = [node.optional_input(2), node.optional_input(3)];
            let sums = product.sums(b, node, [node.input(0)?, node.input(1)?], zeros, DType::F64)?;
            b.apply(Cast(DType::I32), &[sums])
        });
        registry.define(linear, 10, move |b, node| product.requantised(b, node));
    }
}

/// `x - zero` in a type that holds it exactly.
fn centred(b: &mut Builder<'_>, x: TensorId, zero: Option<TensorId>, wide: DType) -> Result<TensorId, Error> {
    let ty = b.ty(x)?;
    require!(ty.dtype.is_integer(), "it takes integers, not {ty}");
    let widened = match ty.shape.len() {
        0 | 1 => b.apply(Cast(wide), &[x])?,
        // Not even a small matrix is folded: whoever reads it may rely on its being integers.
        _ => b.insert(Cast(wide), &[x]).map(|op| b.graph()[op].outputs()[0])?,
    };
    let Some(zero) = zero else { return Ok(widened) };
    same_dtype(&[&ty, &b.ty(zero)?])?;
    broadcast_layout(&b.ty(zero)?.shape, &ty.shape)?;
    let zero = b.apply(Cast(wide), &[zero])?;
    b.apply(Sub, &[widened, zero])
}

/// `round(x) + zero`, saturated to an integer type.
fn saturated(
    b: &mut Builder<'_>,
    x: TensorId,
    zero: Option<TensorId>,
    dtype: DType,
) -> Result<TensorId, Error> {
    let (low, high) = match dtype {
        DType::U8 => (0, 255),
        DType::I8 => (-128, 127),
        DType::U16 => (0, 65535),
        DType::I16 => (-32768, 32767),
        _ => return Err(Error::Unsupported(format!("quantising to {dtype}"))),
    };
    let rounded = b.apply(Round, &[x])?;
    let mut x = b.apply(Cast(DType::F32), &[rounded])?;
    if let Some(zero) = zero {
        require!(b.ty(zero)?.dtype == dtype, "its zero point is {}, not of {dtype}", b.ty(zero)?);
        let zero = b.apply(Cast(DType::F32), &[zero])?;
        x = b.apply(Add, &[x, zero])?;
    }
    let bounded = b.clamp(x, low.into(), high.into())?;
    b.apply(Cast(dtype), &[bounded])
}

fn stated_dtype(node: &Request, name: &str) -> Result<Option<DType>, Error> {
    node.int(name)?.filter(|&code| code != 0).map(onnx_dtype).transpose()
}

/// The input, the scale and the zero point, shaped so that the last two broadcast to the first.
fn aligned(b: &mut Builder<'_>, node: &Request) -> Result<(TensorId, TensorId, Option<TensorId>), Error> {
    let (mut x, scale) = (node.input(0)?, node.input(1)?);
    let (shape, given) = (b.ty(x)?.shape, b.ty(scale)?.shape);
    let (stated_axis, block) = (node.int("axis")?.unwrap_or(1), node.int("block_size")?.unwrap_or(0));
    let block = sizes(&[block], "block_size")?[0];
    let mut repeats = None;
    let target = if given.element_count() == 1 && (block == 0 || given.len() != shape.len()) {
        Shape::default()
    } else {
        let axis = axis(stated_axis, shape.len())?;
        let (before, len, after) = (&shape[..axis], shape[axis], &shape[axis + 1..]);
        let expected = if block == 0 { vec![len] } else { [before, &[len.div_ceil(block)], after].concat() };
        require!(given[..] == expected, "its scale is {given}, but {shape} needs {}", Shape::from(expected));
        if block == 0 {
            joined(&[len], &vec![1; after.len()])
        } else if len.is_multiple_of(block) {
            x = b.reshape(x, [before, &[len / block, block], after].concat())?;
            [before, &[len / block, 1], after].concat().into()
        } else {
            repeats = Some((axis, b.table(DType::I64, [len], |at| (at / block) as i64)?));
            given
        }
    };
    let mut spread = |parameter: TensorId| {
        let shaped = b.reshape(parameter, &target)?;
        repeats.map_or(Ok(shaped), |(axis, blocks)| b.apply(Gather { axis }, &[shaped, blocks]))
    };
    Ok((x, spread(scale)?, node.optional_input(2).map(spread).transpose()?))
}

fn quantise(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    node.attribute("saturate"); // It concerns only 8-bit floats, which are refused by their type.
    let (x, scale, zero) = aligned(b, node)?;
    let precision = stated_dtype(node, "precision")?.unwrap_or(b.ty(scale)?.dtype);
    let widen = Cast(if precision.is_float() { precision } else { DType::F64 });
    let both = [b.apply(widen, &[x])?, b.apply(widen, &[scale])?];
    let quotient = b.apply(Div, &both)?;
    let implied = zero.map_or(Ok(DType::U8), |zero| b.ty(zero).map(|ty| ty.dtype))?;
    let result = saturated(b, quotient, zero, stated_dtype(node, "output_dtype")?.unwrap_or(implied))?;
    b.reshape(result, b.ty(node.input(0)?)?.shape)
}

fn dequantise(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let (x, scale, zero) = aligned(b, node)?;
    let dtype = stated_dtype(node, "output_dtype")?.unwrap_or(b.ty(scale)?.dtype);
    require!(dtype.is_float(), "it gives floats, not {dtype}");
    // Half precision holds the difference of two bytes, but no more.
    let wide = if dtype.size() == 2 && b.ty(x)?.dtype.size() > 1 { DType::F32 } else { dtype };
    let factors = [centred(b, x, zero, wide)?, b.apply(Cast(wide), &[scale])?];
    let product = b.apply(Mul, &factors)?;
    let result = b.apply(Cast(dtype), &[product])?;
    b.reshape(result, b.ty(node.input(0)?)?.shape)
}

fn quantise_by_range(b: &mut Builder<'_>, node: &Request) -> Result<Vec<TensorId>, Error> {
    let x = node.input(0)?;
    let mut bound = |kind, towards| {
        let extreme = b.reduce(kind, x, 0..b.ty(x)?.shape.len())?;
        let extreme = b.reshape(extreme, [])?;
        b.with_scalar(towards, extreme, 0.0)
    };
    let (low, high) = (bound(ReduceKind::Min, Min)?, bound(ReduceKind::Max, Max)?);
    let range = b.apply(Sub, &[high, low])?;
    let choices =
        [b.with_scalar(Equal, range, 0.0)?, b.scalar_like(1.0, x)?, b.with_scalar(Div, range, 255.0)?];
    let scale = b.apply(Select, &choices)?;
    let (steps, lowest) = (b.apply(Div, &[x, scale])?, b.apply(Div, &[low, scale])?);
    let zero = b.apply(Neg, &[lowest])?;
    let zero = saturated(b, zero, None, DType::U8)?;
    Ok(vec![saturated(b, steps, Some(zero), DType::U8)?, scale, zero])
}

#[derive(Clone, Copy, PartialEq)]
enum Product {
    MatMul,
    Conv,
}

impl Product {
    /// A scale or a zero point that is one number, or one for each index along an axis that `after` axes follow.
    fn along(self, b: &mut Builder<'_>, parameter: TensorId, after: usize) -> Result<TensorId, Error> {
        match b.ty(parameter)?.shape[..] {
            [] | [1] => b.reshape(parameter, []),
            [len] => b.reshape(parameter, joined(&[len], &vec![1; after])),
            _ if self == Self::MatMul => Ok(parameter),
            _ => Err(invalid!("{} is neither a number nor a list", b.ty(parameter)?)),
        }
    }

    fn sums(
        self,
        b: &mut Builder<'_>,
        node: &Request,
        operands: [TensorId; 2],
        zeros: [Option<TensorId>; 2],
        wide: DType,
    ) -> Result<TensorId, Error> {
        let mut side = |side: usize| {
            let ty = b.ty(operands[side])?;
            require!(ty.dtype.size() == 1, "it takes 8-bit integers, not {ty}");
            let after = if self == Self::MatMul { 1 - side } else { ty.shape.len().saturating_sub(2 - side) };
            let zero = zeros[side].map(|zero| self.along(b, zero, after)).transpose()?;
            centred(b, operands[side], zero, wide)
        };
        let sides = [side(0)?, side(1)?];
        if self == Self::MatMul {
            return b.matmul(sides[0], sides[1]);
        }
        let mut conv = Request::new(OpName::onnx("Conv"), sides);
        for name in ["auto_pad", "dilations", "group", "kernel_shape", "pads", "strides"] {
            conv = node.attribute(name).into_iter().fold(conv, |conv, value| conv.with(name, value.clone()));
        }
        Ok(STANDARD.build(b, &conv)?[0])
    }

    /// The sums are exact up to 2^24, and beyond that far nearer than the result can tell.
    fn requantised(self, b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
        let zeros = [Some(node.input(2)?), Some(node.input(5)?)];
        let mut sums = self.sums(b, node, [node.input(0)?, node.input(3)?], zeros, DType::F32)?;
        let shape = b.ty(sums)?.shape;
        let [rows, columns] = if self == Self::MatMul { [1, 0] } else { [shape.len() - 2; 2] };
        let mut parameter = |input: usize, after: usize| {
            let parameter = self.along(b, node.input(input)?, after)?;
            broadcast_layout(&b.ty(parameter)?.shape, &shape)?;
            Ok::<_, Error>(parameter)
        };
        let scales = [parameter(1, rows)?, parameter(4, columns)?];
        let (scale, zero) = (parameter(6, columns)?, parameter(7, columns)?);
        if self == Self::Conv && node.optional_input(8).is_some() {
            let bias = parameter(8, columns)?;
            let bias = b.apply(Cast(DType::F32), &[bias])?;
            sums = b.apply(Add, &[sums, bias])?;
        }
        let factor = b.apply(Mul, &scales)?;
        let factor = b.apply(Div, &[factor, scale])?;
        let factor = b.apply(Cast(DType::F32), &[factor])?;
        let steps = b.apply(Mul, &[sums, factor])?;
        saturated(b, steps, Some(zero), b.ty(zero)?.dtype)
    }
}
