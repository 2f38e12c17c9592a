//! Quantising and dequantising.

use ir_core::{DType, Shape, TensorId};
use reference::Function::{Dequantise, Div, Equal, Max, Min, Mul, Neg, Quantise, Round, Select, Sub};
use reference::shapes::{joined, same_dtype};
use reference::{Gather, ReduceKind};

use super::block_weights;
use crate::error::require;
use crate::registry::arguments::{axis, sizes};
use crate::{Builder, Error, OpName, Registry, Request, onnx_dtype};

pub(super) fn register(registry: &mut Registry) {
    for (domain, since) in [("", 10), ("com.microsoft.", 1)] {
        registry.define(&format!("{domain}QuantizeLinear"), since, quantise);
        registry.define(&format!("{domain}DequantizeLinear"), since, dequantise);
    }
    registry.refuses(&["QuantizeLinear", "DequantizeLinear"], "floats of 8 bits or fewer");
    registry.register(OpName::new("", "DynamicQuantizeLinear", 11), |b, node| {
        Ok(by_range(b, node.input(0)?)?.into())
    });
}

/// A scale and perhaps a zero point, which broadcast to the integers that they describe.
#[derive(Clone, Copy)]
pub(crate) struct Quantisation {
    pub(crate) scale: TensorId,
    pub(crate) zero: Option<TensorId>,
}

impl Quantisation {
    /// One scale and one zero point, which are this input of a node and the next.
    pub(crate) fn of_tensor(b: &mut Builder<'_>, node: &Request, input: usize) -> Result<Self, Error> {
        let zero = node.optional_input(input + 1).map(|zero| b.reshape(zero, [])).transpose()?;
        Ok(Self { scale: b.reshape(node.input(input)?, [])?, zero })
    }

    fn zero_of(self, b: &mut Builder<'_>, dtype: DType) -> Result<TensorId, Error> {
        let zero = self.zero.map_or_else(|| b.table(dtype, [], |_| 0), Ok)?;
        require!(b.ty(zero)?.dtype == dtype, "its zero point is {}, not of {dtype}", b.ty(zero)?);
        Ok(zero)
    }

    /// `round(x / scale) + zero`, saturated to an integer type. The quotient has the type of the scale.
    pub(crate) fn quantise(self, b: &mut Builder<'_>, x: TensorId, dtype: DType) -> Result<TensorId, Error> {
        if !dtype.is_integer() || dtype.size() > 2 {
            return Err(Error::Unsupported(format!("quantising to {dtype}")));
        }
        let (zero, precision) = (self.zero_of(b, dtype)?, b.ty(self.scale)?.dtype);
        let (mut x, mut scale) = (b.convert(x, precision)?, self.scale);
        if precision != DType::F32 {
            let rounded = b.apply(Div, &[x, scale]).and_then(|quotient| b.apply(Round, &[quotient]))?;
            (x, scale) = (b.convert(rounded, DType::F32)?, b.table(DType::F32, [], |_| 1.0)?);
        }
        b.apply(Quantise(dtype), &[x, scale, zero])
    }

    /// `(q - zero) * scale`, which has the type of the scale.
    pub(crate) fn dequantise(self, b: &mut Builder<'_>, q: TensorId) -> Result<TensorId, Error> {
        let stored = b.ty(q)?.dtype;
        require!(stored.is_integer(), "it takes integers, not {stored}");
        let zero = self.zero_of(b, stored)?;
        if stored.size() <= 2 {
            let (q, zero) = (b.convert(q, stored.storage())?, b.convert(zero, stored.storage())?);
            return b.apply(Dequantise, &[q, self.scale, zero]);
        }
        b.widened(self.scale, |b, scale| {
            let wide = b.ty(scale)?.dtype;
            let terms = [b.convert(q, wide)?, b.convert(zero, wide)?];
            b.apply(Sub, &terms).and_then(|steps| b.apply(Mul, &[steps, scale]))
        })
    }
}

/// Which elements share a scale: all, those at one index along an axis, or blocks along that axis.
#[derive(Clone, Copy)]
pub(crate) struct Granularity {
    pub(crate) axis: i64,
    /// Zero for no blocks.
    pub(crate) block: usize,
}

impl Granularity {
    fn of(node: &Request) -> Result<Self, Error> {
        let block = sizes(&[node.int("block_size")?.unwrap_or(0)], "block_size")?[0];
        Ok(Self { axis: node.int("axis")?.unwrap_or(1), block })
    }

    /// The axis that the scales vary along, unless there is only one. It checks their shape.
    fn checked_axis(self, shape: &Shape, scales: &Shape) -> Result<Option<usize>, Error> {
        if scales.element_count() == 1 && (self.block == 0 || scales.len() != shape.len()) {
            return Ok(None);
        }
        let axis = axis(self.axis, shape.len())?;
        let expected = match self.block {
            0 => vec![shape[axis]],
            block => [&shape[..axis], &[shape[axis].div_ceil(block)], &shape[axis + 1..]].concat(),
        };
        require!(
            scales[..] == expected,
            "its scale is {scales}, but {shape} needs {}",
            Shape::from(expected)
        );
        Ok(Some(axis))
    }

    /// `x` and its parameters, shaped so that they broadcast to it.
    fn aligned(
        self,
        b: &mut Builder<'_>,
        mut x: TensorId,
        given: Quantisation,
    ) -> Result<(TensorId, Quantisation), Error> {
        let (shape, scales, block) = (b.shape_of(x)?, b.shape_of(given.scale)?, self.block);
        let mut repeats = None;
        let target = match self.checked_axis(&shape, &scales)? {
            None => Shape::default(),
            Some(axis) if block == 0 => joined(&[shape[axis]], &vec![1; shape.len() - axis - 1]),
            Some(axis) if shape[axis].is_multiple_of(block) => {
                let cut = |len| [&shape[..axis], &[shape[axis] / block, len], &shape[axis + 1..]].concat();
                x = b.reshape(x, cut(block))?;
                cut(1).into()
            }
            Some(axis) => {
                repeats = Some((axis, b.table(DType::I64, [shape[axis]], |at| (at / block) as i64)?));
                scales
            }
        };
        let mut spread = |parameter: TensorId| {
            let shaped = b.reshape(parameter, &target)?;
            repeats.map_or(Ok(shaped), |(axis, blocks)| b.apply(Gather { axis }, &[shaped, blocks]))
        };
        Ok((x, Quantisation { scale: spread(given.scale)?, zero: given.zero.map(spread).transpose()? }))
    }

    pub(crate) fn dequantise(
        self,
        b: &mut Builder<'_>,
        q: TensorId,
        given: Quantisation,
    ) -> Result<TensorId, Error> {
        let ty = b.ty(q)?;
        given
            .zero
            .iter()
            .try_for_each(|&zero| Ok::<_, Error>(same_dtype(&[&ty, &b.ty(zero)?]).map(drop)?))?;
        let axis = self.checked_axis(&ty.shape, &b.shape_of(given.scale)?)?;
        if let Some(weights) = block_weights::dequantised(b, [q, given.scale], given.zero, axis, self.block)?
        {
            return Ok(weights);
        }
        let (q, parameters) = self.aligned(b, q, given)?;
        parameters.dequantise(b, q).and_then(|values| b.reshape(values, ty.shape))
    }
}

fn stated_dtype(node: &Request, name: &str) -> Result<Option<DType>, Error> {
    node.int(name)?.filter(|&code| code != 0).map(onnx_dtype).transpose()
}

fn quantise(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    node.attribute("saturate"); // It concerns only 8-bit floats, which are refused by their type.
    let (x, scale, zero) = (node.input(0)?, node.input(1)?, node.optional_input(2));
    let precision = stated_dtype(node, "precision")?.unwrap_or(b.ty(scale)?.dtype);
    let scale = b.convert(scale, if precision.is_float() { precision } else { DType::F64 })?;
    let implied = zero.map_or(Ok(DType::U8), |zero| b.ty(zero).map(|ty| ty.dtype))?;
    let (blocks, parameters) = Granularity::of(node)?.aligned(b, x, Quantisation { scale, zero })?;
    let result = parameters.quantise(b, blocks, stated_dtype(node, "output_dtype")?.unwrap_or(implied))?;
    b.reshape(result, b.shape_of(x)?)
}

fn dequantise(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let dtype = stated_dtype(node, "output_dtype")?.unwrap_or(b.ty(node.input(1)?)?.dtype);
    require!(dtype.is_float(), "it gives floats, not {dtype}");
    // A scale is not rounded to a narrower result before it is applied.
    let own = b.ty(node.input(1)?)?.dtype;
    let scale =
        b.convert(node.input(1)?, if own.is_float() && own.size() > dtype.size() { own } else { dtype })?;
    let values = Granularity::of(node)?.dequantise(
        b,
        node.input(0)?,
        Quantisation { scale, zero: node.optional_input(2) },
    )?;
    b.convert(values, dtype)
}

/// `x` as `u8`, with the scale and the zero point that cover its range and zero.
pub(crate) fn by_range(b: &mut Builder<'_>, x: TensorId) -> Result<[TensorId; 3], Error> {
    let mut bound = |kind, towards| {
        let extreme = b.reduce(kind, x, 0..b.ty(x)?.shape.len())?;
        let extreme = b.reshape(extreme, [])?;
        b.with_scalar(towards, extreme, 0.0)
    };
    let (low, high) = (bound(ReduceKind::Min, Min)?, bound(ReduceKind::Max, Max)?);
    let range = b.apply(Sub, &[high, low])?;
    let choices =
        [b.with_scalar(Equal, range, 0.0)?, b.scalar_like(1.0, x)?, b.with_scalar(Div, range, 255.0)?];
    let (scale, below) = (b.apply(Select, &choices)?, b.apply(Neg, &[low])?);
    let zero = Quantisation { scale, zero: None }.quantise(b, below, DType::U8)?;
    Ok([Quantisation { scale, zero: Some(zero) }.quantise(b, x, DType::U8)?, scale, zero])
}
