//! Weights that are quantised in blocks, and stay packed.

use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};

use serde::{Deserialize, Serialize};
use tensor::{DType, TensorType};

use crate::definition::{Evaluate, Plan};
use crate::error::require;
use crate::operands::{Input, Operands, elements_mut};
use crate::shapes::{exactly, joined, matrices, same_float};
use crate::{Definition, Error, math};

/// Unpacks rows of codes into `(code - zero) * scale`, which has the type of the scales.
///
/// | input | type | shape |
/// |---|---|---|
/// | codes, the first in the lowest bits of a byte | `u8` | `[.., blocks, bytes of a block]` |
/// | scales | a float | `[.., blocks]` |
/// | zero points | `u8` or a float | that of the scales, or no axes |
///
/// A block has a power of two of codes, and at least 16. The result is `[.., blocks * codes of a block]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct BlockDequantise {
    /// The bits of a code: 2, 4 or 8.
    pub bits: usize,
}

/// `[.., M, K]` times the transpose of an `[N, K]` matrix, which the other inputs give as to a [`BlockDequantise`].
/// The last block may reach past `K`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct BlockMatMul {
    /// The bits of a code: 2, 4 or 8.
    pub bits: usize,
    /// Whether the first input is rounded to 8 bits first. Each run of 32 along a row, or each shorter block, is
    /// rounded to multiples of 1/127 of its largest size.
    pub rounds_input: bool,
}

impl BlockDequantise {
    /// The fewest codes in a block.
    pub const MIN_BLOCK: usize = 16;
}

/// The weights of one run.
struct Blocks<'a> {
    bits: usize,
    codes: &'a [u8],
    scales: Input<'a>,
    zeros: Input<'a>,
    /// Codes in a block.
    len: usize,
}

impl<'a> Blocks<'a> {
    fn new(bits: usize, [codes, scales, zeros]: [Input<'a>; 3]) -> Self {
        Self { bits, codes: codes.bytes, scales, zeros, len: codes.shape[codes.shape.len() - 1] * 8 / bits }
    }

    #[inline]
    fn values(&self, block: usize) -> impl Iterator<Item = f64> {
        let (scale, zero) =
            (self.scales.float(block), self.zeros.float(if self.zeros.shape.is_empty() { 0 } else { block }));
        (block * self.len..(block + 1) * self.len).map(move |index| {
            let bit = index * self.bits;
            (f64::from(u32::from(self.codes[bit / 8]) >> (bit % 8) & ((1 << self.bits) - 1)) - zero) * scale
        })
    }
}

impl Definition for BlockDequantise {
    fn name(&self) -> &'static str {
        "BlockDequantise"
    }

    fn attributes(&self) -> String {
        format!("{} bits", self.bits)
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        let [codes, scales, zeros] = exactly(inputs)?;
        require!(matches!(self.bits, 2 | 4 | 8), "a code has 2, 4 or 8 bits, not {}", self.bits);
        let (rows, blocks, bytes) = matrices(codes)?;
        let block = bytes.saturating_mul(8) / self.bits;
        require!(
            codes.dtype == DType::U8 && block.is_power_of_two() && block >= Self::MIN_BLOCK,
            "{codes} does not hold blocks of a power of two of codes, from {} on",
            Self::MIN_BLOCK
        );
        let fits = scales.shape == joined(rows, &[blocks])
            && (zeros.shape.is_empty() || zeros.shape == scales.shape)
            && (zeros.dtype == DType::U8 || zeros.dtype.is_float());
        require!(fits, "the scales {scales} and zero points {zeros} do not suit the codes {codes}");
        Ok(vec![TensorType::new(same_float(&[scales])?, joined(rows, &[blocks.saturating_mul(block)]))])
    }
}

impl Evaluate for BlockDequantise {
    fn plan(&self, _inputs: &[TensorType], _output: &TensorType) -> Result<Plan, Error> {
        Ok(Plan::default().unaligned())
    }

    fn run(&self, mut io: Operands<'_>) -> Result<(), Error> {
        let weights = Blocks::new(self.bits, io.inputs.first());
        for block in 0..io.output.element_count() / weights.len {
            for (index, value) in weights.values(block).enumerate() {
                io.output.set(block * weights.len + index, value);
            }
        }
        Ok(())
    }
}

impl Definition for BlockMatMul {
    fn name(&self) -> &'static str {
        "BlockMatMul"
    }

    fn attributes(&self) -> String {
        format!("{} bits{}", self.bits, if self.rounds_input { ", input in 8 bits" } else { "" })
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        let [a, codes, ..] = exactly::<4>(inputs)?;
        let weights = BlockDequantise { bits: self.bits }.infer(&inputs[1..])?.remove(0);
        let (batch, rows, depth) = matrices(a)?;
        require!(
            weights.shape.len() == 2 && depth.div_ceil(codes.shape[2] * 8 / self.bits) == codes.shape[1],
            "the codes {codes} are not one matrix with a row as long as those of {a}"
        );
        Ok(vec![TensorType::new(same_float(&[a])?, joined(batch, &[rows, weights.shape[0]]))])
    }
}

impl Evaluate for BlockMatMul {
    fn plan(&self, inputs: &[TensorType], _output: &TensorType) -> Result<Plan, Error> {
        Ok(Plan::with_floats(matrices(&inputs[0])?.2).unaligned())
    }

    fn run(&self, mut io: Operands<'_>) -> Result<(), Error> {
        let [a, codes, scales, zeros] = io.inputs.first();
        let (weights, [columns, blocks]) =
            (Blocks::new(self.bits, [codes, scales, zeros]), [codes.shape[0], codes.shape[1]]);
        let line = elements_mut::<f64>(io.scratch)?;
        for row in 0..io.output.element_count() / columns {
            let first = row * line.len();
            line.iter_mut().enumerate().for_each(|(index, value)| *value = a.float(first + index));
            if self.rounds_input {
                line.chunks_mut(weights.len.min(32)).for_each(round_to_bytes);
            }
            for column in 0..columns {
                let values = (column * blocks..(column + 1) * blocks).flat_map(|block| weights.values(block));
                io.output
                    .set(row * columns + column, values.zip(&*line).fold(0.0, |sum, (a, b)| sum + a * b));
            }
        }
        Ok(())
    }
}

fn round_to_bytes(run: &mut [f64]) {
    let step = run.iter().fold(0.0, |largest, &value| (value as f32).abs().max(largest)) / 127.0;
    for value in run.iter_mut().filter(|_| step > 0.0) {
        *value = math::round_ties_even((*value as f32 / step).into()) * f64::from(step);
    }
}
