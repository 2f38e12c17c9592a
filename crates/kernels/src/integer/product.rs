//! An integer product, cut into tasks.

use tensor::DType;

use super::rows::{CHUNK, Rows};
use super::tile::Tiles;
use crate::address::Address;
use crate::byte_panels::BytePanels;
use crate::error::{Result, ensure, require_strides};
use crate::expression::{CompiledEpilogue, Epilogue};
use crate::kernel::{KernelInfo, Tasks};
use crate::level::TILE_ROWS;
use crate::list::List;
use crate::matrix::{Matrix, Site, copy_matrix};
use crate::nest::{Axis, Cursor, OUTPUT, Partition, WEIGHTS, chunks, volume};
use crate::panel_source::ZEROS;
use crate::simd::dot::{Dot, with_dot};
use crate::simd::{MAX_PANEL, Simd, StackBuffer};
use crate::weights::Order;
use crate::{Expression, Kernel, Machine, View, WeightFormat};

/// The most rows that are staged at once.
const MAX_ROWS: usize = 8 * TILE_ROWS;

/// Checks the zero points of both sides, and gives the stride of those of the weights.
pub(super) fn check_zero_points([weights, zeros, input_zero]: [&View; 3], columns: usize) -> Result<isize> {
    let fits = weights.element.is_byte() && zeros.element == weights.element && input_zero.element.is_byte();
    ensure!(
        fits && input_zero.len() == 1,
        "the weights and the zero points must be bytes, with one for the input"
    );
    let stride = zeros.broadcast(&[columns])?.strides[0];
    require_strides(matches!(stride, 0 | 1), "zero points must be contiguous")?;
    Ok(stride)
}

/// What a matmul or a convolution asks for.
pub(super) struct Request<'a> {
    pub(super) rows: Rows,
    /// Independent products. Each has its own weights.
    pub(super) products: List<Axis>,
    pub(super) columns: Axis,
    /// `[products, three axes of depth, columns]`
    pub(super) weights: View,
    /// Whether they are packed ahead of time. Then there is at most one axis of products.
    pub(super) is_packed: bool,
    pub(super) has_zero_points: bool,
    pub(super) output: DType,
    pub(super) epilogue: Epilogue<'a>,
    pub(super) first_epilogue_slot: usize,
}

impl Request<'_> {
    pub(super) fn plan(self, mut info: KernelInfo, machine: &Machine) -> Result<Kernel> {
        /// Staged rows take at least this much, or this part of the weights, which each block of them reads again.
        const STAGED_BYTES: usize = 16 << 10;
        const PART_OF_WEIGHTS: usize = 20;
        /// The most weights that a task packs.
        const PACKED_BYTES: usize = 32 << 10;
        let Self { rows, mut products, columns, is_packed, has_zero_points, .. } = self;
        let (level, format) = (machine.level, WeightFormat::new(machine, self.weights, Order::Bytes));
        let (panels, height) = (format.byte_panels(), volume(&rows.outer) * rows.inner.len);
        let weight_bytes = panels.bytes(columns.len);
        if is_packed {
            products.iter_mut().for_each(|axis| axis.steps[WEIGHTS] = weight_bytes as isize);
            info = info.packing(format);
        }
        // Rows that are a multiple of many lines apart would share their cache sets.
        let padded = rows.depth.next_multiple_of(CHUNK) * 4 / level.byte_products();
        let row_bytes = if padded.is_multiple_of(512) { padded + 64 } else { padded };
        let room = (weight_bytes / PART_OF_WEIGHTS)
            .clamp(STAGED_BYTES, (machine.cache_bytes / 4).max(STAGED_BYTES))
            .min(machine.scratch_limit);
        let block = (room / row_bytes / TILE_ROWS * TILE_ROWS).clamp(TILE_ROWS, MAX_ROWS);

        let vectors = columns.len.div_ceil(level.lanes());
        let cycles = [volume(&products), height.max(TILE_ROWS), vectors]
            .into_iter()
            .fold(panels.steps() / 2 + 6, usize::saturating_mul);
        let (threads, wanted) =
            (machine.threads_for(cycles), machine.tasks_for(cycles).div_ceil(volume(&products).max(1)));
        // Each task stages its rows, so columns are divided only where there are too few rows to divide.
        let shares = wanted.min(threads);
        let (row_parts, column_parts) = match height {
            ..=TILE_ROWS => (1, wanted.min(2 * threads)),
            _ if height < 32 * shares && columns.len >= shares * level.panel() => (1, shares),
            _ => (wanted.min(height.div_ceil(block).next_multiple_of(shares)), 1),
        };
        let packed_parts = if is_packed { 1 } else { weight_bytes.div_ceil(PACKED_BYTES) };
        let cuts = [
            Partition::new(height, TILE_ROWS, row_parts),
            Partition::new(columns.len, level.panel(), column_parts.max(packed_parts)),
        ];

        let is_raw = self.output == DType::I32 && *self.epilogue.expression == Expression::new();
        let finish = (!is_raw)
            .then(|| self.epilogue.compile_to(self.output, self.first_epilogue_slot, &columns))
            .transpose()?;
        let block = block.min(cuts[0].longest());
        let run: Run = with_dot!(level, D => Product::run_with::<D>);
        let product = Product {
            rows,
            products,
            columns,
            panels,
            is_packed,
            has_zero_points,
            finish,
            cuts,
            block,
            row_bytes,
            run,
        };
        Ok(info.finish(machine, threads, product))
    }
}

type Run = unsafe fn(&Product, usize, &Cursor, *mut u8);

struct Product {
    rows: Rows,
    products: List<Axis>,
    columns: Axis,
    panels: BytePanels,
    is_packed: bool,
    has_zero_points: bool,
    /// `None` if the sums are stored as they are.
    finish: Option<CompiledEpilogue>,
    /// The rows and the columns of the tasks.
    cuts: [Partition; 2],
    /// The most rows that are staged at once.
    block: usize,
    row_bytes: usize,
    run: Run,
}

impl Product {
    unsafe fn run_with<D: Dot>(&self, task: usize, origin: &Cursor, scratch: *mut u8) {
        let [down, across] = self.cuts;
        let (origin, task) = (
            &origin.within(&self.products, task / (down.parts * across.parts)),
            task % (down.parts * across.parts),
        );
        let (rows, columns) = (down.part(task / across.parts), across.part(task % across.parts));
        let (staged, mut panels) =
            (Matrix::dense(scratch, self.row_bytes), origin.0[WEIGHTS].at(self.panels.bytes(columns.start)));
        if !self.is_packed {
            panels = staged.in_row(self.block, 0);
            self.panels.pack(origin.0[WEIGHTS], columns.clone(), panels);
        }
        let (lanes, panel_bytes) = (D::V::LANES, self.panels.bytes(1));
        let (mut gathered, mut row_sums, mut zeros) =
            (StackBuffer::<{ MAX_ROWS * MAX_PANEL }>::new(), [0; MAX_ROWS], [0i32; MAX_PANEL]);
        let blocks = Partition::at_most(rows.len(), TILE_ROWS, self.block.next_multiple_of(TILE_ROWS));
        for block in (0..blocks.parts).map(|block| blocks.part(block)) {
            let (first, height) = (rows.start + block.start, block.len());
            let row_sums = &mut row_sums[..if self.has_zero_points { height } else { 0 }];
            self.rows.stage::<D>(origin, first, height, staged, row_sums);
            // One row is as slow as memory, which is fastest at one stream.
            let tile_columns = if height == 1 { lanes } else { D::V::PANEL };
            for (column, width) in chunks(columns.clone(), MAX_PANEL) {
                let sums = Matrix::dense(gathered.start(), width.next_multiple_of(lanes));
                for (at, zero) in zeros[..width].iter_mut().enumerate().filter(|_| self.has_zero_points) {
                    *zero = -self
                        .panels
                        .signed(origin.0[ZEROS].step(column + at, self.columns.steps[ZEROS]).read());
                }
                for (at, len) in chunks(0..width, tile_columns) {
                    let tiles = Tiles {
                        rows: staged,
                        steps: self.panels.steps(),
                        panels: panels.at((column - columns.start + at) / lanes * panel_bytes),
                        panel_bytes,
                        zero: self.rows.zero(origin) - i32::from(D::OFFSET),
                        corrections: self
                            .has_zero_points
                            .then_some((row_sums, zeros.as_mut_ptr().at(at).cast())),
                        as_floats: self.finish.is_some(),
                        to: sums.corner(0, at),
                    };
                    tiles.run::<D>(height, len.div_ceil(lanes));
                }
                self.rows.visit(origin, first, height, |at, row, rows| {
                    let site = Site::new(at, &self.rows.inner, &self.columns).from(0, column);
                    match &self.finish {
                        Some(finish) => finish.run::<D::V>(sums.from(row, 0), site, [rows, width]),
                        None => copy_matrix::<D::V>(sums.from(row, 0), site.matrix(OUTPUT), [rows, width]),
                    }
                });
            }
        }
    }
}

impl Tasks for Product {
    fn count(&self) -> usize {
        volume(&self.products) * self.cuts[0].parts * self.cuts[1].parts
    }

    fn scratch(&self) -> usize {
        let packed = if self.is_packed { 0 } else { self.panels.bytes(self.cuts[1].longest()) };
        (self.block * self.row_bytes + packed).div_ceil(size_of::<f32>())
    }

    unsafe fn run<V: Simd>(&self, task: usize, origin: &Cursor, scratch: *mut f32) {
        (self.run)(self, task, origin, scratch.cast());
    }
}
