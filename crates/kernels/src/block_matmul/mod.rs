//! Products with weights of 2, 4 or 8 bits in blocks, which are read as the model's file has them.
//!
//! Codes are loaded as 32-bit *words*, each of which lies in one block. Shifting and masking a vector of words gives a
//! *plane* of codes: one of each word as a float, or four as bytes. The input is put in the same order once, so the
//! weights are never shuffled.

mod operands;
mod rounded;
mod streamed;
mod tiled;

use serde::{Deserialize, Serialize};
use tensor::DType;

use crate::error::{Result, ensure, require_strides};
use crate::expression::Epilogue;
use crate::kernel::KernelInfo;
use crate::list::List;
use crate::nest::{Axis, simplified};
use crate::view::first_inputs;
use crate::{Expression, Kernel, Machine, View};
use operands::{CODES, INPUT, MAX_RUN, SCALES, Shape, ZEROS};
use streamed::Streamed;
use tiled::Tiled;

/// Up to this many rows, unpacking the weights into panels would take longer than multiplying by them.
const FEW_ROWS: usize = 2;

/// `output = epilogue(a wᵀ)`, where row `n` of `w` is `(code - zero) * scale` for each block of its codes.
///
/// | operand | shape | notes |
/// |---|---|---|
/// | `a` | `[.., M, K]` | contiguous rows |
/// | codes | `[N, blocks, bytes of a block]` | `u8`, with the first code in the lowest bits; contiguous but for `N` |
/// | scales | `[N, blocks]` | `f32`, `f16` or `bf16`; contiguous rows |
/// | zero points | `[N, blocks]`, or no axes | those types or `u8`; contiguous rows |
/// | the epilogue's inputs | broadcast to the output | only these may be the output |
/// | output | `[.., M, N]` | any type and strides |
///
/// A block has a power of two of codes, and at least 16. The last may reach past `K`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct BlockMatMul {
    /// The bits of a code: 2, 4 or 8.
    pub bits: usize,
    /// Whether each run of 32 elements of `a`, or each shorter block, is rounded to multiples of 1/127 of its largest
    /// size, so that the products can be of integers.
    pub rounds_input: bool,
    /// What is done to each sum, which is its input 0.
    pub epilogue: Expression,
}

impl BlockMatMul {
    /// The position of the epilogue's first input among the kernel's.
    pub(crate) const FIRST_EPILOGUE_INPUT: usize = ZEROS;

    pub(crate) fn plan(&self, inputs: &[View], output: &View, machine: &Machine) -> Result<Kernel> {
        let ([a, codes, scales, zeros], rest) = first_inputs(inputs)?;
        let (info, bits) = (KernelInfo::new(output, inputs)?, self.bits);
        a.check_floats("a matmul's a", 2)?;
        ensure!(
            matches!(bits, 2 | 4 | 8) && codes.element == DType::U8 && codes.dims.len() == 3,
            "the codes are not blocks of 2, 4 or 8 bits"
        );
        let (last, [columns, blocks, block]) =
            (a.dims.len() - 1, [codes.dims[0], codes.dims[1], codes.dims[2] * 8 / bits]);
        let agree = block.is_power_of_two()
            && block >= 16
            && a.dims[last].div_ceil(block) == blocks
            && output.dims == List::joined([&a.dims[..last], &[columns]]);
        ensure!(agree, "cannot multiply {:?} by the codes {:?} into {:?}", a.dims, codes.dims, output.dims);
        let is_float = |view: &View| matches!(view.element, DType::F32 | DType::F16 | DType::BF16);
        let fits =
            scales.dims[..] == [columns, blocks] && (zeros.dims.is_empty() || zeros.dims == scales.dims);
        ensure!(
            fits && is_float(scales) && (is_float(zeros) || zeros.element == DType::U8),
            "the scales and zero points do not suit the codes"
        );
        let are_contiguous =
            a.is_unit(last) && scales.is_unit(1) && (zeros.dims.is_empty() || zeros.is_unit(1));
        let is_packed = codes.is_unit(2)
            && codes.strides[0] % 4 == 0
            && (blocks <= 1 || columns == 0 || codes.strides[1] == codes.dims[2] as isize);
        require_strides(
            are_contiguous && is_packed,
            "the rows of a product with packed weights must be contiguous",
        )?;

        let epilogue = Epilogue { expression: &self.epilogue, inputs: rest };
        let mut axes = epilogue.axes(output, ZEROS + 1)?;
        let mut columns = axes.remove(last);
        axes.iter_mut().zip(&a.strides).for_each(|(axis, stride)| axis.steps[INPUT] = stride * 4);
        for (slot, view) in [(CODES, codes), (SCALES, scales), (ZEROS, zeros)] {
            columns.steps[slot] =
                view.strides.first().map_or(0, |stride| stride * view.element.size() as isize);
        }
        let mut batch = simplified(axes);
        let shape = Shape {
            rows: batch.pop().unwrap_or(Axis::ONCE),
            batch,
            finish: epilogue.compile_to(output.element, ZEROS + 1, &columns)?,
            columns,
            depth: a.dims[last],
            bits,
            block,
            blocks,
            words: a.dims[last].next_multiple_of(block.min(MAX_RUN)) * bits / 32,
            rounds_input: self.rounds_input,
            elements: [scales.element, zeros.element],
            has_one_zero: zeros.dims.is_empty(),
        };
        let (threads, flops) = (machine.threads_for(shape.cycles(machine)), [2, output.len(), shape.depth]);
        Ok(match shape.rows.len {
            ..=FEW_ROWS => info.named("block matmul streamed", &flops).finish(
                machine,
                threads,
                Streamed::new(shape, machine),
            ),
            _ => info.named("block matmul", &flops).finish(machine, threads, Tiled::new(shape, machine)),
        })
    }
}
