//! Matrices of weights that are kept packed: those of under 8 bits, and those with a scale for each block.

use ir_core::{DType, Data, Scalar, TensorId, TensorType};
use reference::BlockDequantise;

use crate::{Builder, Error};

/// The longest block. Where more codes share a scale it is repeated, so that a short last block wastes little.
const MAX_BLOCK: usize = 256;

/// A constant matrix dequantised by a [`BlockDequantise`], whose blocks run along its rows. `None` if it is better
/// left to elementwise ops. `axis` is the one that the scales vary along, in blocks of `given_block` unless that is zero.
pub(super) fn dequantised(
    b: &mut Builder<'_>,
    [q, scales]: [TensorId; 2],
    zeros: Option<TensorId>,
    axis: Option<usize>,
    given_block: usize,
) -> Result<Option<TensorId>, Error> {
    let TensorType { dtype, shape } = b.ty(q)?;
    let is_blocked = axis.is_some() && given_block > 0;
    let suits = dtype.storage().is_byte()
        && (is_blocked || dtype.bits() < 8)
        && shape.len() == 2
        && !shape.contains(&0);
    let (Some((stored, stored_bits)), Some((lowest, _))) = (b.stored(q).filter(|_| suits), dtype.bounds())
    else {
        return Ok(None);
    };
    let along = axis.map_or(0, |axis| if is_blocked { axis } else { 1 - axis });
    let (rows, len) = (shape[1 - along], shape[along]);
    let shared = if is_blocked { 1 << given_block.trailing_zeros() } else { MAX_BLOCK / 2 };
    let block = shared.min(MAX_BLOCK).min(len.next_power_of_two().max(BlockDequantise::MIN_BLOCK));
    let known = |parameter| b.known(parameter, "").ok();
    let (true, Some(given_scales), given_zeros) =
        (block >= BlockDequantise::MIN_BLOCK, known(scales), zeros.and_then(known))
    else {
        return Ok(None);
    };
    let scales_shape = given_scales.ty().shape.clone();
    let count = |value: &Data| value.ty().shape.element_count();
    if zeros.is_some()
        && given_zeros.as_ref().is_none_or(|zeros| ![1, count(&given_scales)].contains(&count(zeros)))
    {
        return Ok(None);
    }

    let (blocks, bits) = (len.div_ceil(block), dtype.bits());
    let ty = TensorType::new(DType::U8, [rows, blocks, block * bits / 8]);
    let codes = if (along, lowest, stored_bits, len % block) == (1, 0, bits, 0) {
        stored.reinterpreted(ty)?
    } else {
        let (strides, source) = (if along == 1 { [len, 1] } else { [1, rows] }, stored.bytes());
        let codes = Data::build(ty, |packed| {
            for (row, packed) in packed.chunks_exact_mut(blocks * block * bits / 8).enumerate() {
                for index in 0..len {
                    let bit = (row * strides[0] + index * strides[1]) * stored_bits;
                    let code =
                        (source[bit / 8] >> (bit % 8)).wrapping_sub(lowest as u8) & u8::MAX >> (8 - bits);
                    packed[index * bits / 8] |= code << (index * bits % 8);
                }
            }
        })?;
        stored.evict();
        codes
    };

    // Which of the given parameters a block has.
    let source = |at: usize| {
        let (row, own) = (at / blocks, at % blocks * block / given_block.max(1));
        match (is_blocked, along) {
            (false, _) => row,
            (true, 0) => own * scales_shape[1] + row,
            (true, _) => row * scales_shape[1] + own,
        }
    };
    let read =
        |value: &Data, at: usize| Scalar::read(value.ty().dtype, value.bytes(), source(at) % count(value));
    let scales = match is_blocked && (along, block) == (1, given_block) {
        true => scales,
        false => b.table(given_scales.ty().dtype, [rows, blocks], |at| read(&given_scales, at))?,
    };
    let zeros = match given_zeros.as_ref().map(|zeros| (zeros, zeros.splat_value())) {
        Some((zeros, None)) => {
            b.table(DType::U8, [rows, blocks], |at| Scalar::Int(read(zeros, at).to_int() - lowest))?
        }
        uniform => b.table(DType::U8, [], |_| {
            Scalar::Int(uniform.and_then(|(_, zero)| zero).map_or(0, Scalar::to_int) - lowest)
        })?,
    };
    let codes = b.constant(codes);
    let padded = b.apply(BlockDequantise { bits }, &[codes, scales, zeros])?;
    b.slice(padded, 1, 0..len).and_then(|matrix| b.permute(matrix, [1 - along, along])).map(Some)
}
