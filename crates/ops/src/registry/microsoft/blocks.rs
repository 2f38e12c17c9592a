//! Products with, and lookups in, weights that are quantised in blocks.

use ir_core::{DType, TensorId, TensorType};
use reference::Function::{Add, Mul, Sub};
use reference::shapes::joined;
use reference::{BlockMatMul, Gather};

use crate::error::{invalid, require};
use crate::registry::arguments::{axis, count};
use crate::registry::standard::quantised::{Granularity, Quantisation};
use crate::{Builder, Error, Registry, Request};

/// The `accuracy_level` that lets the input be rounded to 8 bits.
const INT8_ACCURACY: i64 = 4;

pub(super) fn register(registry: &mut Registry) {
    registry.define("com.microsoft.MatMulNBits", 1, matmul);
    registry.define("com.microsoft.GatherBlockQuantized", 1, gather);
    registry
        .refuses(&["com.microsoft.GatherBlockQuantized"], "tables of floats; an index that is out of range");
}

/// The unsigned type of the codes that a node packs into bytes.
fn code_type(node: &Request) -> Result<DType, Error> {
    match node.int("bits")?.unwrap_or(4) {
        2 => Ok(DType::U2),
        4 => Ok(DType::U4),
        8 => Ok(DType::U8),
        bits => Err(Error::Unsupported(format!("a code of {bits} bits"))),
    }
}

/// The codes of this shape, from bytes in which each row starts with a byte.
fn unpacked_rows(
    b: &mut Builder<'_>,
    bytes: TensorId,
    dtype: DType,
    shape: &[usize],
) -> Result<TensorId, Error> {
    let (&len, rows) = shape.split_last().ok_or_else(|| invalid!("packed codes need an axis"))?;
    if dtype == DType::U8 {
        return b.reshape(bytes, shape);
    }
    let padded =
        b.unpacked(bytes, &TensorType::new(dtype, joined(rows, &[len.next_multiple_of(8 / dtype.bits())])))?;
    b.slice(padded, rows.len(), 0..len)
}

fn middle_code(dtype: DType) -> f64 {
    f64::from(1 << (dtype.bits() - 1))
}

fn matmul(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    require!(!node.flag("weight_prepacked", false)?, "its weights are packed for a GPU");
    let [depth, columns, block] = ["K", "N", "block_size"].map(|name| count(node, name, None));
    let (depth, columns, block, code) = (depth?, columns?, block?, code_type(node)?);
    require!(
        block.is_power_of_two() && block >= 16,
        "its \"block_size\" is {block}, not a power of two from 16 on"
    );
    let (a, blocks) = (node.input(0)?, depth.div_ceil(block));
    let TensorType { dtype, shape } = b.ty(a)?;
    require!(shape.last() == Some(&depth), "its input is {shape}, but its \"K\" is {depth}");
    let codes = b.reshape(node.input(1)?, [columns, blocks, block / (8 / code.bits())])?;
    let scales = b.reshape(node.input(2)?, [columns, blocks])?;
    let zeros = match node.optional_input(3) {
        None => b.filled(DType::U8, [], middle_code(code))?,
        Some(zeros) if b.ty(zeros)?.dtype.is_float() => b.reshape(zeros, [columns, blocks])?,
        Some(zeros) => {
            unpacked_rows(b, zeros, code, &[columns, blocks]).and_then(|zeros| b.convert(zeros, DType::U8))?
        }
    };
    let op =
        BlockMatMul { bits: code.bits(), rounds_input: node.int("accuracy_level")? == Some(INT8_ACCURACY) };
    let is_in_order = |groups: &TensorId| {
        b.graph()[*groups].constant().is_some_and(|groups| {
            (0..).zip(groups.scalars()).all(|(at, own)| own.to_int() == at / block as i128)
        })
    };
    let product = if let Some(groups) = node.optional_input(4).filter(|groups| !is_in_order(groups)) {
        // Each row of the weights names its own block, so they cannot be read block by block.
        let groups = b.slice(groups, 0, 0..depth)?;
        let codes = unpacked_rows(b, codes, code, &[columns, blocks * block])
            .and_then(|codes| b.slice(codes, 1, 0..depth))?;
        let [scales, zeros] = [scales, zeros].map(|own| {
            let own = b.convert(own, dtype).and_then(|own| b.expand(own, [columns, blocks]))?;
            b.apply(Gather { axis: 1 }, &[own, groups])
        });
        let steps = b.convert(codes, dtype).and_then(|codes| b.apply(Sub, &[codes, zeros?]))?;
        let weights = b.apply(Mul, &[steps, scales?]).and_then(|weights| b.transpose_matrices(weights))?;
        b.matmul(a, weights)?
    } else {
        let rows = if shape.len() == 1 { b.reshape(a, [1, depth])? } else { a };
        let product = b.apply(op, &[rows, codes, scales, zeros])?;
        b.reshape(product, joined(&shape[..shape.len() - 1], &[columns]))?
    };
    node.optional_input(5)
        .map_or(Ok(product), |bias| b.apply(Add, &[product, b.shaped(bias, "bias", &[columns])?]))
}

/// The table is dequantised whole here. Simplifying then moves the lookup before that.
fn gather(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let (mut table, scale, mut zero, code) =
        (node.input(0)?, node.input(2)?, node.optional_input(3), code_type(node)?);
    let (TensorType { dtype, mut shape }, scales) = (b.ty(table)?, b.shape_of(scale)?);
    let along = Granularity {
        axis: node.int("quantize_axis")?.unwrap_or(1),
        block: count(node, "block_size", Some(128))?,
    };
    if dtype == DType::U8 {
        shape.last_mut().into_iter().for_each(|len| *len = len.saturating_mul(8 / code.bits()));
        table = unpacked_rows(b, table, code, &shape)?;
        zero = Some(match zero {
            Some(zeros) => unpacked_rows(b, zeros, code, &scales)?,
            None => b.filled(code, scales, middle_code(code))?,
        });
    }
    let values = along.dequantise(b, table, Quantisation { scale, zero })?;
    b.apply(
        Gather { axis: axis(node.int("gather_axis")?.unwrap_or(0), shape.len())? },
        &[values, node.input(1)?],
    )
}
