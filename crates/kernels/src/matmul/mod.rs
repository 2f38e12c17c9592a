//! Batched matrix multiplication.

mod blocked;
mod packed;
mod shape;
mod staged;
mod streamed;

use blocked::Blocked;
use packed::Packed;
use shape::{A, B, FEW_ROWS, Shape};
use staged::Staged;
use streamed::{ByColumns, ByDepth};

use serde::{Deserialize, Serialize};
use tensor::DType;

use crate::error::{Result, ensure, require_strides};
use crate::expression::Epilogue;
use crate::kernel::KernelInfo;
use crate::list::List;
use crate::nest::{simplified, volume};
use crate::panel_source::{PanelSource, ZeroPoints};
use crate::view::{first_inputs, optional_input};
use crate::weights::Order;
use crate::{Expression, Kernel, Machine, View, WeightFormat};

/// `output = epilogue(a b)`, with the leading axes of `a` and `b` broadcast to the output's.
///
/// | operand | shape | notes |
/// |---|---|---|
/// | `a` | `[.., M, K]` | any strides |
/// | `b` | `[.., K, N]` | one of those two axes is contiguous, unless it is constant; a single constant matrix may be `f16`, `bf16`, `u8` or `i8` |
/// | zero points, if any | broadcast to `[N]` | contiguous `f32`, subtracted from an integer `b` |
/// | the epilogue's inputs | broadcast to the output | only these may be the output |
/// | output | `[.., M, N]` | any strides; contiguous rows are fastest |
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct MatMul {
    /// Whether the kernel may ask for `b` packed ahead of time. With one or two rows it reads `b` in place anyway.
    pub constant_b: bool,
    /// Whether a constant `b` is packed even for one or two rows, so that products with more rows can share it.
    pub always_pack: bool,
    /// Whether the zero points of `b` are among the inputs.
    pub has_zero_points: bool,
    /// What is done to each sum, which is its input 0.
    pub epilogue: Expression,
}

impl MatMul {
    /// The position of the epilogue's first input among the kernel's.
    pub(crate) fn first_epilogue_input(&self) -> usize {
        2 + usize::from(self.has_zero_points)
    }

    pub(crate) fn plan(&self, inputs: &[View], output: &View, machine: &Machine) -> Result<Kernel> {
        let ([a, b], rest) = first_inputs(inputs)?;
        let (zero_points, rest) = optional_input(rest, self.has_zero_points)?;
        for (view, role) in
            [(a, "a matmul's a"), (&b.as_floats(), "a matmul's b"), (output, "a matmul's output")]
        {
            view.check_floats(role, 2)?;
        }
        let ([m, n], depth) = (output.matrix_dims(), a.matrix_dims()[1]);
        let agree = a.matrix_dims()[0] == m && b.matrix_dims() == [depth, n];
        ensure!(agree, "cannot multiply {:?} by {:?} into {:?}", a.dims, b.dims, output.dims);
        let info = KernelInfo::new(output, inputs)?;
        let info = |name| info.named(name, &[2, output.len(), depth]);

        let (zeros, epilogue) =
            (ZeroPoints::new(zero_points, b, n)?, Epilogue { expression: &self.epilogue, inputs: rest });
        let shape = shape_of([a, b, output], zeros, epilogue)?;
        let is_one_constant = self.constant_b && shape.batch.iter().all(|axis| axis.steps[B] == 0);
        ensure!(
            b.element == DType::F32 || is_one_constant,
            "a matmul's narrow b must be one constant matrix"
        );
        let rank = b.dims.len();
        let in_place = b.is_unit(rank - 1) || b.is_unit(rank - 2);
        let few_rows = shape.rows.len <= FEW_ROWS;
        if self.constant_b && (self.always_pack || !few_rows || !in_place) {
            let (format, packed) = packed_b(b, machine);
            let shape = Shape {
                b_element: b.element,
                b_panel: Some(format.panel()),
                ..shape_of([a, &packed, output], zeros, epilogue)?
            };
            if shape.rows.len <= FEW_ROWS {
                return Ok(streamed(info("matmul streamed").packing(format), shape, machine));
            }
            let tasks =
                Packed::new(shape, PanelSource { format: format.clone(), is_packed: true, zeros }, machine);
            return Ok(info("matmul").packing(format).finish(machine, tasks.threads(), tasks));
        }
        require_strides(in_place, "one of the last two axes of a matmul's b must be contiguous")?;
        let (threads, tasks_per_product) = parallelism(&shape, machine);
        Ok(if few_rows {
            streamed(info("matmul streamed"), shape, machine)
        } else if Blocked::pays(&shape, machine) {
            info("matmul blocked").finish(machine, threads, Blocked::new(shape, machine))
        } else {
            info("matmul staged").finish(machine, threads, Staged::new(shape, tasks_per_product, machine))
        })
    }
}

/// The threads, and the tasks for each product of the batch.
fn parallelism(shape: &Shape, machine: &Machine) -> (usize, usize) {
    let cycles = shape.size().cycles(machine);
    (machine.threads_for(cycles), machine.tasks_for(cycles).div_ceil(volume(&shape.batch).max(1)))
}

fn streamed(info: KernelInfo, shape: Shape, machine: &Machine) -> Kernel {
    let (threads, tasks_per_product) = parallelism(&shape, machine);
    if ByDepth::pays(&shape, threads) {
        info.finish(machine, threads, ByDepth::new(shape, threads))
    } else {
        info.finish(machine, threads, ByColumns::new(shape, tasks_per_product, threads))
    }
}

fn shape_of([a, b, output]: [&View; 3], zeros: ZeroPoints, epilogue: Epilogue<'_>) -> Result<Shape> {
    let dims = &output.dims;
    let batch_dims = &dims[..dims.len() - 2];
    let mut batch = epilogue.axes(output, zeros.next_slot())?;
    let (columns, mut rows) = (batch[batch_dims.len() + 1], batch[batch_dims.len()]);
    batch.truncate(batch_dims.len());
    for (slot, view) in [(A, a), (B, b)] {
        let view = view.broadcast(&List::joined([batch_dims, &view.matrix_dims()]))?;
        batch.iter_mut().zip(view.strides).for_each(|(axis, stride)| axis.steps[slot] = stride * 4);
    }
    let [a_row, a_step] = a.matrix_strides();
    rows.steps[A] = a_row * 4;
    // Products that share their `b` are one taller product, if their rows line up.
    let mut batch = simplified(batch);
    while let Some(taller) =
        batch.last().filter(|axis| axis.steps[B] == 0).and_then(|axis| axis.joined(&rows))
    {
        rows = taller;
        batch.pop();
    }
    let (depth, b_strides) = (a.matrix_dims()[1], b.matrix_strides());
    let b_strides = [0, 1].map(|axis| if b.matrix_dims()[axis] == 1 { 1 } else { b_strides[axis] });
    let finish = epilogue.compile(zeros.next_slot(), &columns)?;
    Ok(Shape {
        batch,
        rows,
        columns,
        depth,
        a_step,
        b_strides,
        b_panel: None,
        b_element: b.element,
        zeros,
        finish,
    })
}

/// The format of `b`, and a view whose batch strides are those of the packed matrices.
fn packed_b(b: &View, machine: &Machine) -> (WeightFormat, View) {
    let ([depth, columns], [depth_stride, column_stride]) = (b.matrix_dims(), b.matrix_strides());
    let batch = b.dims[..b.dims.len() - 2].iter().zip(&b.strides);
    let distinct: List<_> =
        batch.clone().map(|(&dim, &stride)| if stride == 0 { dim.min(1) } else { dim }).collect();
    let kept =
        distinct.iter().zip(&b.strides).filter(|(dim, _)| **dim != 1).map(|(&dim, &stride)| (dim, stride));
    let last = [(depth, depth_stride), (1, 0), (1, 0), (columns, column_stride)];
    let (dims, strides): (List<_>, List<_>) = kept.chain(last).unzip();
    let source = View { dims, strides, ..*b };
    let mut packed = View::contiguous(List::joined([
        &distinct[..],
        &[depth, columns.next_multiple_of(machine.level.lanes())],
    ]));
    packed.dims = List::joined([&distinct[..], &[depth, columns]]);
    (WeightFormat::new(machine, source, Order::Taps), packed)
}
