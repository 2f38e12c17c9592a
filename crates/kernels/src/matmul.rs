//! Batched matrix multiplication.

use crate::error::{Result, ensure, require_strides};
use crate::gemm::vector::add_product;
use crate::gemm::{Lookahead, Product, Size, Split, TILE_ROWS};
use crate::kernel::{Outline, Tasks};
use crate::matrix::{Matrix, Site, copy_matrix, copy_padded};
use crate::nest::{Address, Axis, Cursor, Cut, pieces, simplified, volume};
use crate::program::Finish;
use crate::simd::Simd;
use crate::weights::Order;
use crate::{Epilogue, Kernel, Machine, View, WeightFormat};

const A: usize = 1;
const B: usize = 2;
const EPILOGUE: usize = 3;

/// Up to this many rows, packing `b` would take longer than multiplying by it.
const FEW_ROWS: usize = 2;

/// `output = epilogue(a b)`, with the leading axes of `a` and `b` broadcast to the output's.
///
/// The inputs are `a`, `b` and then the epilogue's. Only the epilogue's may be the output.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MatMul {
    /// `[.., M, K]`, with any strides.
    pub a: View,
    /// `[.., K, N]`. Unless it is constant, one of those two axes must be contiguous.
    pub b: View,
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
        Self { a, b, output, epilogue: Epilogue::default(), constant_b: false, always_pack: false }
    }

    /// Plans the kernel.
    ///
    /// # Errors
    /// If the shapes disagree, or [`Strides`](crate::Error::Strides) if `b` has no contiguous axis.
    pub fn build(&self, machine: &Machine) -> Result<Kernel> {
        let Self { a, b, output, epilogue, .. } = self;
        for (view, role) in [(a, "a matmul's a"), (b, "a matmul's b"), (output, "a matmul's output")] {
            view.check_floats(role, 2)?;
        }
        let ([m, n], depth) = (output.matrix_dims(), a.matrix_dims()[1]);
        let agree = a.matrix_dims()[0] == m && b.matrix_dims() == [depth, n];
        ensure!(agree, "cannot multiply {:?} by {:?} into {:?}", a.dims, b.dims, output.dims);
        let outline = Outline::new(output, [a, b].into_iter().chain(&epilogue.inputs))?;
        let outline = |name| outline.doing(name, &[2, output.len(), depth]);

        let mut shape = self.shape(b)?;
        let rank = b.dims.len();
        let in_place = b.is_unit(rank - 1) || b.is_unit(rank - 2);
        let few_rows = shape.rows.len <= FEW_ROWS;
        if self.constant_b && (self.always_pack || !few_rows || !in_place) {
            let (format, packed) = self.packed_b(machine);
            shape = self.shape(&packed)?;
            let mut split = Split::new(shape.size(), false, machine);
            let rows = Cut::new(shape.rows.len, TILE_ROWS, split.blocks);
            split.blocks = rows.parts;
            return Ok(outline("matmul").packing(format).finish(
                machine,
                split.threads,
                Packed { shape, rows, split },
            ));
        }
        require_strides(in_place, "one of the last two axes of a matmul's b must be contiguous")?;
        let cycles = shape.size().cycles(machine);
        let (threads, wanted) = (machine.threads_for(cycles), machine.tasks_for(cycles));
        let per_product = wanted.div_ceil(volume(&shape.batch).max(1));
        if few_rows {
            // Long runs along a contiguous row are what memory serves fastest.
            let parts = if b.is_unit(rank - 1) { per_product.min(threads) } else { per_product };
            let columns = Cut::new(n, 16, parts.max(n.div_ceil(Streamed::COLUMNS)).next_multiple_of(threads));
            return Ok(outline("matmul streamed").finish(machine, threads, Streamed { shape, columns }));
        }
        let panel = machine.level.panel();
        let rows = Cut::at_most(shape.rows.len, TILE_ROWS, Staged::FLOATS / panel);
        let columns = Cut::new(n, panel, per_product.div_ceil(rows.parts.max(1)));
        let depths = Cut::at_most(depth.max(1), 8, Staged::FLOATS / panel);
        Ok(outline("matmul staged").finish(machine, threads, Staged { shape, rows, columns, depths, panel }))
    }

    fn shape(&self, b: &View) -> Result<Shape> {
        let (a, dims) = (&self.a, &self.output.dims);
        let batch_dims = &dims[..dims.len() - 2];
        let mut batch = self.epilogue.axes(&self.output, EPILOGUE)?;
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
        let finish = self.epilogue.compile(EPILOGUE, &columns)?;
        Ok(Shape { batch, rows, columns, depth, a_step, b_strides, finish })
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
        let source = View::new(dims, strides).with_offset(b.offset);
        let mut packed = View::contiguous(
            [&distinct[..], &[depth, columns.next_multiple_of(machine.level.lanes())]].concat(),
        );
        packed.dims = [&distinct[..], &[depth, columns]].concat();
        (WeightFormat::new(machine.level, source, columns, Order::Taps), packed)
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

/// `b` was packed ahead.
struct Packed {
    shape: Shape,
    rows: Cut,
    split: Split,
}

impl Tasks for Packed {
    fn count(&self) -> usize {
        volume(&self.shape.batch) * self.split.tasks()
    }

    unsafe fn run<V: Simd>(&self, task: usize, origin: &Cursor, _scratch: *mut f32) {
        let Self { shape, split, .. } = self;
        let (product, task) = (origin.within(&shape.batch, task / split.tasks()), task % split.tasks());
        let (a, b, site) = shape.operands(&product);
        let (block, columns) = split.task(task);
        let rows = self.rows.part(block);
        let ahead = &mut split.lookahead(task, b.start, rows.len(), V::PANEL);
        let product =
            Product::new(a.from(rows.start, 0), b.start.at(columns.start * shape.depth), shape.depth);
        product.finish::<V>(
            [rows.len(), columns.len()],
            &shape.finish,
            site.from(rows.start, columns.start),
            ahead,
        );
    }
}

/// `b` is packed into scratch, part of a panel at a time.
struct Staged {
    shape: Shape,
    rows: Cut,
    columns: Cut,
    depths: Cut,
    panel: usize,
}

impl Staged {
    /// The most floats of a staged panel, and of its sums.
    const FLOATS: usize = 4096;
}

impl Tasks for Staged {
    fn count(&self) -> usize {
        volume(&self.shape.batch) * self.rows.parts * self.columns.parts
    }

    fn scratch(&self) -> usize {
        self.panel * (self.depths.longest() + if self.depths.parts > 1 { self.rows.longest() } else { 0 })
    }

    unsafe fn run<V: Simd>(&self, task: usize, origin: &Cursor, scratch: *mut f32) {
        let shape = &self.shape;
        let (block, columns) = (task / self.columns.parts, self.columns.part(task % self.columns.parts));
        let (product, rows) =
            (origin.within(&shape.batch, block / self.rows.parts), self.rows.part(block % self.rows.parts));
        let (a, b, site) = shape.operands(&product);
        let ahead = &mut Lookahead::idle(scratch);
        for (column, width) in pieces(columns, V::PANEL) {
            let panel = Matrix::dense(scratch, width.next_multiple_of(V::LANES));
            let sums = Matrix { start: scratch.at(V::PANEL * self.depths.longest()), ..panel };
            let (site, size) = (site.from(rows.start, column), [rows.len(), width]);
            for part in 0..self.depths.parts {
                let depths = self.depths.part(part);
                let depth = depths.len().min(shape.depth);
                copy_padded::<V>(b.from(depths.start, column), panel, [depth, width]);
                let product = Product::new(a.from(rows.start, depths.start), scratch, depth);
                if self.depths.parts == 1 {
                    product.finish::<V>(size, &shape.finish, site, ahead);
                } else {
                    product.sum::<V>(size, sums, part > 0, ahead);
                }
            }
            if self.depths.parts > 1 {
                shape.finish.run::<V>(sums, site, size);
            }
        }
    }
}

/// `b` is read in place, for very few rows.
struct Streamed {
    shape: Shape,
    columns: Cut,
}

impl Streamed {
    const COLUMNS: usize = 2048;
    /// The most of a strided row of `a` that is made contiguous at once.
    const DEPTH: usize = 1024;
}

impl Tasks for Streamed {
    fn count(&self) -> usize {
        volume(&self.shape.batch) * self.columns.parts
    }

    fn scratch(&self) -> usize {
        let gathered = if self.shape.a_step == 1 { 0 } else { self.shape.depth.min(Self::DEPTH) };
        self.shape.rows.len * self.columns.longest() + gathered
    }

    unsafe fn run<V: Simd>(&self, task: usize, origin: &Cursor, scratch: *mut f32) {
        let shape = &self.shape;
        let (product, columns) = (
            origin.within(&shape.batch, task / self.columns.parts),
            self.columns.part(task % self.columns.parts),
        );
        let (a, b, site) = shape.operands(&product);
        let (b, rows, width) = (b.from(0, columns.start), shape.rows.len, columns.len());
        let (sums, gathered) = (Matrix::dense(scratch, width), Matrix::dense(scratch.at(rows * width), 0));
        scratch.cast::<u8>().write_bytes(0, rows * width * 4);
        // With several rows, `b` is taken in slices that the later rows find in the cache.
        let most = if a.column == 1 { shape.depth } else { Self::DEPTH };
        let [tall, wide] = if rows == 1 {
            [most, width]
        } else if b.column == 1 {
            [8, width]
        } else {
            [most, 8]
        };
        for (column, width) in pieces(0..width, wide) {
            for (first, depth) in pieces(0..shape.depth, tall) {
                for row in 0..rows {
                    let mut vector = a.from(row, first);
                    if a.column != 1 {
                        copy_matrix::<V>(vector, gathered, [1, depth]);
                        vector = gathered;
                    }
                    add_product::<V>(
                        vector.start,
                        b.from(first, column),
                        [depth, width],
                        sums.at(row, column),
                    );
                }
            }
        }
        shape.finish.run::<V>(sums, site.from(0, columns.start), [rows, width]);
    }
}
