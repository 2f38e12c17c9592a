//! Batched matrix multiplication.

mod blocked;
mod packed;
mod staged;
mod streamed;

use blocked::Blocked;
use packed::Packed;
use staged::Staged;
use streamed::{ByColumns, ByDepth};

use crate::error::{Result, ensure, require_strides};
use crate::gemm::Size;
use crate::kernel::Outline;
use crate::matrix::{Matrix, Site};
use crate::nest::{Axis, Cursor, simplified, volume};
use crate::program::Finish;
use crate::supply::{Supply, Zeros};
use crate::weights::Order;
use crate::{Element, Epilogue, Kernel, Machine, View, WeightFormat};

const A: usize = 1;
const B: usize = 2;

/// Up to this many rows, packing `b` would take longer than multiplying by it.
const FEW_ROWS: usize = 2;

/// `output = epilogue(a b)`, with the leading axes of `a` and `b` broadcast to the output's.
///
/// The inputs are `a`, `b`, its zero points if it has any, and then the epilogue's. Only the epilogue's may be the output.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MatMul {
    /// `[.., M, K]`, with any strides.
    pub a: View,
    /// `[.., K, N]`. Unless it is constant, one of those two axes must be contiguous. One constant matrix
    /// may hold `f16`, `bf16`, `u8` or `i8`, and stays so.
    pub b: View,
    /// Subtracted from an integer `b`: contiguous `f32` that broadcast to `[N]`.
    pub b_zeros: Option<View>,
    /// `[.., M, N]`, with any strides; contiguous rows are fastest.
    pub output: View,
    /// What is done to the sums.
    pub epilogue: Epilogue,
    /// Whether the kernel may ask for `b` packed ahead. With one or two rows it reads `b` in place anyway.
    pub constant_b: bool,
    /// Whether a constant `b` is packed even for one or two rows: to scale it, or to share it with a larger product.
    pub always_pack: bool,
}

impl MatMul {
    /// The plain product of two run-time operands.
    pub fn new(a: View, b: View, output: View) -> Self {
        Self {
            a,
            b,
            b_zeros: None,
            output,
            epilogue: Epilogue::default(),
            constant_b: false,
            always_pack: false,
        }
    }

    /// Plans the kernel.
    ///
    /// # Errors
    /// If the shapes disagree, or [`Strides`](crate::Error::Strides) if `b` has no contiguous axis.
    pub fn build(&self, machine: &Machine) -> Result<Kernel> {
        let Self { a, b, output, epilogue, .. } = self;
        for (view, role) in
            [(a, "a matmul's a"), (&b.as_floats(), "a matmul's b"), (output, "a matmul's output")]
        {
            view.check_floats(role, 2)?;
        }
        let ([m, n], depth) = (output.matrix_dims(), a.matrix_dims()[1]);
        let agree = a.matrix_dims()[0] == m && b.matrix_dims() == [depth, n];
        ensure!(agree, "cannot multiply {:?} by {:?} into {:?}", a.dims, b.dims, output.dims);
        let outline = Outline::new(output, [a, b].into_iter().chain(&self.b_zeros).chain(&epilogue.inputs))?;
        let outline = |name| outline.doing(name, &[2, output.len(), depth]);

        let mut shape = self.shape(b)?;
        let is_one_constant = self.constant_b && shape.batch.iter().all(|axis| axis.steps[B] == 0);
        ensure!(
            b.element == Element::F32 || is_one_constant,
            "a matmul's narrow b must be one constant matrix"
        );
        let rank = b.dims.len();
        let in_place = b.is_unit(rank - 1) || b.is_unit(rank - 2);
        let few_rows = shape.rows.len <= FEW_ROWS;
        if self.constant_b && (self.always_pack || !few_rows || !in_place) {
            let (format, packed) = self.packed_b(machine);
            shape = self.shape(&packed)?;
            let supply = Supply { format: format.clone(), is_packed: true, zeros: shape.zeros };
            let tasks = Packed::new(shape, supply, machine);
            return Ok(outline("matmul").packing(format).finish(machine, tasks.threads(), tasks));
        }
        require_strides(in_place, "one of the last two axes of a matmul's b must be contiguous")?;
        let cycles = shape.size().cycles(machine);
        let threads = machine.threads_for(cycles);
        let tasks_per_product = machine.tasks_for(cycles).div_ceil(volume(&shape.batch).max(1));
        Ok(if !few_rows && Blocked::pays(&shape, machine) {
            outline("matmul blocked").finish(machine, threads, Blocked::new(shape, machine))
        } else if !few_rows {
            outline("matmul staged").finish(machine, threads, Staged::new(shape, tasks_per_product, machine))
        } else if ByDepth::pays(&shape, threads) {
            outline("matmul streamed").finish(machine, threads, ByDepth::new(shape, threads))
        } else {
            outline("matmul streamed").finish(
                machine,
                threads,
                ByColumns::new(shape, tasks_per_product, threads),
            )
        })
    }

    fn shape(&self, b: &View) -> Result<Shape> {
        let (a, dims) = (&self.a, &self.output.dims);
        let batch_dims = &dims[..dims.len() - 2];
        let zeros = Zeros::new(self.b_zeros.as_ref(), &self.b, dims[dims.len() - 1])?;
        let mut batch = self.epilogue.axes(&self.output, zeros.next_slot())?;
        let (columns, mut rows) = (batch[batch_dims.len() + 1], batch[batch_dims.len()]);
        batch.truncate(batch_dims.len());
        for (slot, view) in [(A, a), (B, b)] {
            let view = view.broadcast(&[batch_dims, &view.matrix_dims()].concat())?;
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
        let finish = self.epilogue.compile(zeros.next_slot(), &columns)?;
        Ok(Shape { batch, rows, columns, depth, a_step, b_strides, b_element: self.b.element, zeros, finish })
    }

    /// The format of `b`, and a view whose batch strides are those of the packed matrices.
    fn packed_b(&self, machine: &Machine) -> (WeightFormat, View) {
        let b = &self.b;
        let ([depth, columns], [depth_stride, column_stride]) = (b.matrix_dims(), b.matrix_strides());
        let batch = b.dims[..b.dims.len() - 2].iter().zip(&b.strides);
        let distinct: Vec<_> =
            batch.clone().map(|(&dim, &stride)| if stride == 0 { dim.min(1) } else { dim }).collect();
        let kept = distinct
            .iter()
            .zip(&b.strides)
            .filter(|(dim, _)| **dim != 1)
            .map(|(&dim, &stride)| (dim, stride));
        let last = [(depth, depth_stride), (1, 0), (1, 0), (columns, column_stride)];
        let (dims, strides): (Vec<_>, Vec<_>) = kept.chain(last).unzip();
        let source = View { dims, strides, ..*b };
        let mut packed = View::contiguous(
            [&distinct[..], &[depth, columns.next_multiple_of(machine.level.lanes())]].concat(),
        );
        packed.dims = [&distinct[..], &[depth, columns]].concat();
        (WeightFormat::new(machine, source, columns, Order::Taps), packed)
    }
}

/// The loops of a matmul. `a` moves along `rows` too, and `b` only along `batch`.
struct Shape {
    batch: Vec<Axis>,
    rows: Axis,
    columns: Axis,
    depth: usize,
    a_step: isize,
    b_strides: [isize; 2],
    b_element: Element,
    zeros: Zeros,
    finish: Finish,
}

impl Shape {
    fn size(&self) -> Size {
        let (rows, columns, depth) = (self.rows.len, self.columns.len, self.depth);
        Size { products: volume(&self.batch), rows, depth, columns, row_floats: depth }
    }

    fn operands<'a>(&'a self, product: &'a Cursor) -> (Matrix, Matrix, Site<'a>) {
        let a = Matrix::new(product.floats(A), [self.rows.stride(A), self.a_step]);
        (a, Matrix::new(product.floats(B), self.b_strides), Site::new(product, &self.rows, &self.columns))
    }
}
