//! Constant weights, rearranged once into the order in which a kernel reads them.

mod unpack;

use core::ops::Range;

use serde::{Deserialize, Serialize};
use tensor::DType;

use crate::address::{Address, SharedAddress};
use crate::byte_panels::BytePanels;
use crate::conv::winograd::weights as winograd;
use crate::element::Convert;
use crate::error::{Result, require_bytes};
use crate::list::list;
use crate::matrix::{Matrix, convert_matrix, copy_matrix, copy_padded};
use crate::nest::{Axis, Cursor, Partition, SLOTS, WEIGHTS, chunks, volume};
use crate::simd::{Simd, StackBuffer, with_simd, with_simd_or_emulation};
use crate::{Level, Machine, ThreadPool, View};

/// The floats that are staged on the stack: nine taps of eight channels for the widest panel.
const STAGED: usize = 4608;

/// How a kernel wants its weights. Equal formats make equal bytes from the same source.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct WeightFormat {
    level: Level,
    /// Columns in a panel.
    panel: usize,
    /// `[matrices.., depth, taps down, taps across, columns]`
    source: View,
    order: Order,
}

/// What the rows of a packed panel are.
///
/// Files hold weights in these orders, so none may change its meaning. A new packing is a new variant, and
/// [`WeightFormat::unpack`] goes on reading the old ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Order {
    /// For each tap, the whole depth.
    Taps,
    /// The same, but with all the columns in one panel.
    Whole,
    /// For each [row](winograd) that a transformed patch with this side needs, the whole depth.
    Winograd { side: usize },
    /// Bytes for the [integer](crate::integer) kernels. The three axes before the columns are the depth, in that order.
    Bytes,
}

impl WeightFormat {
    pub(crate) fn new(machine: &Machine, source: View, order: Order) -> Self {
        let level = machine.level;
        let format = Self { level, panel: level.panel(), source, order };
        match order {
            Order::Taps => Self { panel: machine.panel_for(format.panel_rows()), ..format },
            Order::Whole => Self { panel: format.columns().max(1).next_multiple_of(level.lanes()), ..format },
            // Its products each pass over a small part of a panel.
            Order::Winograd { .. } | Order::Bytes => format,
        }
    }

    /// The size of the packed weights. Narrow ones keep their type.
    pub fn bytes(&self) -> usize {
        match self.order {
            Order::Bytes => self.matrices() * self.byte_panels().bytes(self.columns()),
            _ => self.matrices() * self.matrix_floats() * self.element().size(),
        }
    }

    /// The side of Winograd's transformed patch, if it is packed for that method.
    pub(crate) fn winograd_side(&self) -> Option<usize> {
        if let Order::Winograd { side } = self.order { Some(side) } else { None }
    }

    pub(crate) fn byte_panels(&self) -> BytePanels {
        let (dims, strides) = self.last_axes();
        BytePanels::new(self.level, dims, strides, self.element())
    }

    pub(crate) fn element(&self) -> DType {
        self.source.element
    }

    pub(crate) fn matrices(&self) -> usize {
        self.source.dims[..self.source.dims.len() - 4].iter().product()
    }

    pub(crate) fn columns(&self) -> usize {
        self.last_axes().0[3]
    }

    pub(crate) fn panel(&self) -> usize {
        self.panel
    }

    /// The distance between packed matrices.
    pub(crate) fn matrix_floats(&self) -> usize {
        self.floats_of(self.columns())
    }

    /// The elements in the panels of some columns.
    pub(crate) fn floats_of(&self, columns: usize) -> usize {
        self.panel_rows() * columns.next_multiple_of(self.level.lanes())
    }

    pub(crate) fn panel_rows(&self) -> usize {
        let [depth, down, across, _] = self.last_axes().0;
        match self.order {
            Order::Taps | Order::Whole | Order::Bytes => depth * down * across,
            Order::Winograd { side } => depth * winograd::rows_per_channel(side),
        }
    }

    fn last_axes(&self) -> ([usize; 4], [isize; 4]) {
        let first = self.source.dims.len() - 4;
        let axes = [0, 1, 2, 3].map(|axis| first + axis);
        (axes.map(|axis| self.source.dims[axis]), axes.map(|axis| self.source.strides[axis]))
    }

    /// Fills the first [`bytes`](Self::bytes) of `packed`, which is best aligned to 64 bytes.
    ///
    /// `source` is the buffer of the weights' view, and needs no alignment. This processor need not run the level
    /// that the format is for.
    ///
    /// # Errors
    /// If a buffer is too short.
    pub fn pack(&self, pool: &ThreadPool, source: &[u8], packed: &mut [u8]) -> Result<()> {
        const TASK_FLOATS: usize = 1 << 16;
        const FEWEST_COLUMNS_ALONG_ROWS: usize = 256;
        require_bytes("the weights", source.len(), self.source.buffer_bytes()?)?;
        require_bytes("the packed weights", packed.len(), self.bytes())?;
        if self.bytes() == 0 {
            return Ok(());
        }
        let matrices = Axis::of(&self.source.dims[..self.source.dims.len() - 4], [Some(&self.source)]);
        let origin =
            Cursor([source.as_ptr().cast_mut().at(self.source.offset * self.source.element.size()); SLOTS]);
        let packed = SharedAddress(packed.as_mut_ptr().cast::<f32>());
        let ([.., columns], [.., column_stride]) = self.last_axes();
        let fewest = if column_stride == 1 { FEWEST_COLUMNS_ALONG_ROWS } else { 0 };
        let cut =
            Partition::at_most(columns, self.panel, (TASK_FLOATS / self.panel_rows().max(1)).max(fewest));
        pool.run(volume(&matrices) * cut.parts, |task, _| {
            let (matrix, part) = (task / cut.parts, cut.part(task % cut.parts));
            if self.order == Order::Bytes {
let panels = self.byte_panels();
let to = packed.get().cast::<u8>().at(matrix * panels.bytes(columns) + panels.bytes(part.start));
// SAFETY: as below.
return unsafe { panels.pack(origin.within(&matrices, matrix).0[0], part, to) };
}
if self.element().is_narrow() {
                let first = matrix * self.matrix_floats() + part.start * self.panel_rows();
                let to = packed.get().cast::<u8>().at(first * self.element().size());
                // SAFETY: as below.
                return with_simd_or_emulation!(self.level, V => unsafe { self.gather::<V>(origin.0[0], matrix, part, to) });
            }
            let from = origin.within(&matrices, matrix).floats(0).step(part.start, column_stride);
            let to = packed.get().at(matrix * self.matrix_floats() + part.start * self.panel_rows());
            // SAFETY: both buffers were checked above, and each task has its own panels.
            with_simd_or_emulation!(self.level, V => unsafe { self.pack_columns::<V>(from, part.len(), to) });
        });
        Ok(())
    }

    /// Puts some columns of a matrix into panels as they are, with no memory of its own.
    ///
    /// # Safety
    /// `origin` is the source's first element, the columns start with a panel, and `to` has room for them.
    pub(crate) unsafe fn gather<V: Simd>(
        &self,
        origin: *mut u8,
        matrix: usize,
        columns: Range<usize>,
        to: *mut u8,
    ) {
        unsafe fn copy<T>(from: Matrix<u8>, to: Matrix<u8>, size: [usize; 2]) {
            convert_matrix(from.cast::<T>(), to.cast(), size, |element| element);
        }
        let ([depth, down, across, _], [depth_stride, down_stride, across_stride, column_stride]) =
            self.last_axes();
        let (bytes, outer) = (self.element().size(), self.source.dims.len() - 4);
        let (mut first, mut rest) = (0, matrix);
        for (len, stride) in self.source.dims[..outer].iter().zip(&self.source.strides).rev() {
            (first, rest) = (first + (rest % len) as isize * stride, rest / len);
        }
        for (column, len) in chunks(columns.clone(), self.panel) {
            let (width, size) = (len.next_multiple_of(V::LANES), [depth, len]);
            let panel = to.at((column - columns.start) * self.panel_rows() * bytes);
            if bytes == 4 && down * across > 1 && down * across * width <= STAGED {
                let from = origin.cast::<f32>().step(1, first + column as isize * column_stride);
                self.gather_taps::<V>(from, len, Matrix::dense(panel.cast(), width));
                continue;
            }
            if len < width {
                panel.write_bytes(0, self.floats_of(len) * bytes);
            }
            for tap in 0..down * across {
                let tap_offset =
                    (tap / across) as isize * down_stride + (tap % across) as isize * across_stride;
                let from = origin.step(bytes, first + column as isize * column_stride + tap_offset);
                let from = Matrix::new(from, [depth_stride, column_stride]);
                let to = Matrix::dense(panel.at(tap * depth * width * bytes), width);
                match bytes {
                    1 => copy::<u8>(from, to, size),
                    2 => copy::<u16>(from, to, size),
                    _ => copy_matrix::<V>(from.cast(), to.cast(), size),
                }
            }
        }
    }

    /// Fills one panel, a few input channels at a time.
    unsafe fn gather_taps<V: Simd>(&self, from: *mut f32, width: usize, to: Matrix) {
        let ([depth, down, across, _], [depth_stride, ..]) = self.last_axes();
        let mut staging = StackBuffer::<STAGED>::new();
        let staged = Matrix { start: staging.start(), ..to };
        for (first, count) in chunks(0..depth, STAGED / (down * across * to.row as usize)) {
            self.stage::<V>(from.step(first, depth_stride), [count, width], staged);
            self.arrange::<V>(staged, count, to.from(first, 0));
        }
    }

    /// As [`pack`](Self::pack) for `f32`, but with no memory of its own.
    ///
    /// # Safety
    /// `origin` is the source's first element, and `packed` has room for the result.
    pub(crate) unsafe fn pack_at_run_time(
        &self,
        pool: &ThreadPool,
        threads: usize,
        origin: &Cursor,
        packed: *mut f32,
    ) {
        const TASK_FLOATS: usize = 1 << 14;
        let (cut, packed) = (
            Partition::at_most(self.columns(), self.panel, TASK_FLOATS / self.panel_rows().max(1)),
            SharedAddress(packed),
        );
        pool.run_on(threads, self.matrices() * cut.parts, &|task, _| {
            let (matrix, part) = (task / cut.parts, cut.part(task % cut.parts));
            let to = packed.get().at(matrix * self.matrix_floats() + part.start * self.panel_rows());
            with_simd!(self.level, V => self.gather::<V>(origin.0[WEIGHTS], matrix, part, to.cast()));
        });
    }

    unsafe fn pack_columns<V: Simd>(&self, from: *mut f32, columns: usize, to: *mut f32) {
        let ([depth, down, across, _], [depth_stride, .., column_stride]) = self.last_axes();
        let taps = down * across;
        let panel = |column: usize, width: usize| {
            Matrix::dense(to.at(column * self.panel_rows()), width.next_multiple_of(V::LANES))
        };
        if taps == 1 {
            // A source with contiguous rows is read a few rows at a time, so that its lines are used whole.
            let from = Matrix::new(from, [depth_stride, column_stride]);
            for (row, rows) in chunks(0..depth, if column_stride == 1 { 16 } else { depth }) {
                for (column, width) in chunks(0..columns, self.panel) {
                    let to = panel(column, width).from(row, 0);
                    copy_padded::<V>(from.from(row, column), to, [rows, width]);
                }
            }
            return;
        }
        let mut staging = list![0.0f32; depth * taps * self.panel];
        for (column, width) in chunks(0..columns, self.panel) {
            let to = panel(column, width);
            let staged = Matrix { start: staging.as_mut_ptr(), ..to };
            self.stage::<V>(from.step(column, column_stride), [depth, width], staged);
            self.arrange::<V>(staged, depth, to);
        }
    }

    /// Moves the staged taps of some input channels to their rows in a panel.
    unsafe fn arrange<V: Simd>(&self, staged: Matrix, channels: usize, to: Matrix) {
        let [depth, down, across, _] = self.last_axes().0;
        match self.order {
            Order::Winograd { side: 4 } => winograd::pack::<V, 4>(staged, [channels, depth], to),
            Order::Winograd { .. } => winograd::pack::<V, 6>(staged, [channels, depth], to),
            _ => (0..down * across).for_each(|tap| {
                let from = Matrix { row: staged.row * (down * across) as isize, ..staged.from(tap, 0) };
                copy_matrix::<V>(from, to.from(tap * depth, 0), [channels, to.row as usize]);
            }),
        }
    }

    /// Gathers one panel with the taps innermost, which for ONNX's layout is a plain transpose.
    unsafe fn stage<V: Simd>(&self, from: *mut f32, [depth, width]: [usize; 2], to: Matrix) {
        let ([_, down, across, _], [depth_stride, down_stride, across_stride, column]) = self.last_axes();
        let taps = down * across;
        if depth_stride == taps as isize
            && (down == 1 || down_stride == across as isize)
            && across_stride == 1
        {
            return copy_padded::<V>(Matrix::new(from, [1, column]), to, [depth * taps, width]);
        }
        // The weights of a transposed convolution, or those flipped, are a transpose for each input channel.
        if across_stride.abs() == 1 && down_stride == across_stride * across as isize && column != 1 {
            let first = if across_stride < 0 { taps - 1 } else { 0 };
            for channel in 0..depth {
                let from = Matrix::new(from.step(channel, depth_stride).step(first, -1), [1, column]);
                let to = Matrix { row: to.row * across_stride, ..to.from(channel * taps + first, 0) };
                copy_padded::<V>(from, to, [taps, width]);
            }
            return;
        }
        for tap in 0..taps {
            let from = from.step(tap / across, down_stride).step(tap % across, across_stride);
            let to = Matrix { row: to.row * taps as isize, ..to.from(tap, 0) };
            copy_padded::<V>(Matrix::new(from, [depth_stride, column]), to, [depth, width]);
        }
    }
}
