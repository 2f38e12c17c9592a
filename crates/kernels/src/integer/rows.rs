//! Gathering the rows of an integer product, and putting them into the form that its instruction takes.

use tensor::DType;

use crate::address::Address;
use crate::expression::Quantiser;
use crate::list::List;
use crate::matrix::{Matrix, convert_matrix};
use crate::nest::{Axis, Cursor};
use crate::simd::dot::Dot;
use crate::simd::{Simd, for_vectors, vectorised};

pub(super) const INPUT: usize = 1;
pub(super) const INPUT_ZERO: usize = 4;
pub(super) const INPUT_SCALE: usize = 5;

/// A row is converted this many bytes at a time, and so is padded to a multiple of it.
pub(super) const CHUNK: usize = 32;

/// Where the bytes of a row come from.
#[expect(clippy::large_enum_variant, reason = "kernels are planned without an allocator")]
pub(super) enum Source {
    /// A line of the input, with this stride.
    Line(isize),
    /// A contiguous line of `f32`, which is quantised.
    Floats,
    Windows(Windows),
}

/// How a window slides along one axis.
#[derive(Clone, Copy)]
pub(super) struct Slide {
    pub(super) outputs: usize,
    pub(super) len: usize,
    pub(super) taps: usize,
    pub(super) stride: usize,
    pub(super) dilation: usize,
    pub(super) pad: usize,
    /// The input's stride along the axis.
    pub(super) step: isize,
}

impl Slide {
    /// Where a tap of an output falls. Before the input it wraps around.
    #[inline(always)]
    fn place(&self, output: usize, tap: usize) -> usize {
        (output * self.stride + tap * self.dilation).wrapping_sub(self.pad)
    }

    #[inline(always)]
    fn is_inside(&self, output: usize) -> bool {
        self.place(output, 0) < self.len && self.place(output, self.taps - 1) < self.len
    }
}

/// The windows of a convolution, as runs of bytes that are contiguous in the input.
pub(super) struct Windows {
    image_step: isize,
    /// Planes, lines and pixels.
    slides: [Slide; 3],
    /// The offset of each run from the window's corner, and its first tap.
    runs: List<(isize, [usize; 3])>,
    run_taps: usize,
    tap_bytes: usize,
}

impl Windows {
    /// With contiguous channels the depth is the taps by the channels, and otherwise the channels by the taps.
    pub(super) fn new(image_step: isize, slides: [Slide; 3], channels: usize, channel_step: isize) -> Self {
        let (outer, tap_bytes) = if channel_step == 1 { (1, channels) } else { (channels, 1) };
        let [z, y, x] = slides;
        let run_taps = if x.dilation as isize * x.step == tap_bytes as isize { x.taps } else { 1 };
        let mut runs = List::new();
        for index in (0..outer * z.taps * y.taps * x.taps).step_by(run_taps) {
            let taps = [index / (y.taps * x.taps) % z.taps, index / x.taps % y.taps, index % x.taps];
            let reach = (0..3)
                .map(|axis| ((taps[axis] * slides[axis].dilation) as isize).wrapping_mul(slides[axis].step));
            runs.push((
                reach.fold((index / (z.taps * y.taps * x.taps)) as isize * channel_step, isize::wrapping_add),
                taps,
            ));
        }
        Self { image_step, slides, runs, run_taps, tap_bytes }
    }

    /// `W` is a power of two that is no more than a run's bytes.
    #[inline(always)]
    unsafe fn gather<const W: usize>(
        &self,
        input: *mut u8,
        zero: u8,
        first: usize,
        rows: usize,
        to: Matrix<u8>,
    ) {
        let ([planes, lines, pixels], run_bytes) = (self.slides, self.run_taps * self.tap_bytes);
        let mut row = 0;
        while row < rows {
            let (line, x) = ((first + row) / pixels.outputs, (first + row) % pixels.outputs);
            let (y, z, image) = (
                line % lines.outputs,
                line / lines.outputs % planes.outputs,
                line / lines.outputs / planes.outputs,
            );
            let start = input
                .step(image, self.image_step)
                .wrapping_offset((planes.place(z, 0) as isize).wrapping_mul(planes.step));
            let start = start.wrapping_offset((lines.place(y, 0) as isize).wrapping_mul(lines.step));
            let is_inside = planes.is_inside(z) && lines.is_inside(y);
            for x in x..pixels.outputs.min(x + rows - row) {
                let (corner, mut to) = (
                    start.wrapping_offset((pixels.place(x, 0) as isize).wrapping_mul(pixels.step)),
                    to.in_row(row, 0),
                );
                row += 1;
                if !(is_inside && pixels.is_inside(x)) {
                    self.gather_at_border(corner, zero, [z, y, x], to);
                    continue;
                }
                for &(offset, _) in &self.runs {
                    copy::<W>(corner.wrapping_offset(offset), to, run_bytes);
                    to = to.at(run_bytes);
                }
            }
        }
    }

    unsafe fn gather_at_border(&self, corner: *mut u8, zero: u8, output: [usize; 3], to: *mut u8) {
        let meets =
            |axis: usize, tap: usize| self.slides[axis].place(output[axis], tap) < self.slides[axis].len;
        let run_bytes = self.run_taps * self.tap_bytes;
        to.write_bytes(zero, self.runs.len() * run_bytes);
        for (run, &(offset, [.., x])) in
            self.runs.iter().enumerate().filter(|(_, (_, [z, y, _]))| meets(0, *z) && meets(1, *y))
        {
            let mut inside = (0..self.run_taps).filter(|tap| meets(2, x + tap));
            let Some(first) = inside.next() else { continue };
            let (skipped, len) = (first * self.tap_bytes, (1 + inside.count()) * self.tap_bytes);
            to.at(run * run_bytes + skipped)
                .copy_from_nonoverlapping(corner.wrapping_offset(offset).at(skipped), len);
        }
    }
}

/// Copies at least `W` bytes, `W` at a time. The last step goes back to overlap, so nothing else is read.
#[inline(always)]
unsafe fn copy<const W: usize>(from: *mut u8, to: *mut u8, len: usize) {
    let chunk = |at: usize| to.at(at).cast::<[u8; W]>().write(from.at(at).cast::<[u8; W]>().read());
    chunk(0);
    if W == CHUNK {
        let mut at = W;
        while at + W < len {
            // Otherwise the compiler makes a call of the loop.
            chunk(core::hint::black_box(at));
            at += W;
        }
    }
    chunk(len - W);
}

/// Evaluates `$body` with `$W` as the largest power of two that is no more than `$len`, up to a chunk.
macro_rules! with_width {
    ($len:expr, $W:ident => $body:expr) => {
        with_width!(@among $len, $W => $body; 1 => 1, 2..4 => 2, 4..8 => 4, 8..16 => 8, 16..32 => 16, 32.. => 32)
    };
    (@among $len:expr, $W:ident => $body:expr; $($lens:pat => $width:literal),*) => {
        match $len {
            0 => {}
            $($lens => {
                const $W: usize = $width;
                $body
            })*
        }
    };
}

/// The rows of a product.
pub(super) struct Rows {
    pub(super) source: Source,
    /// The type of the bytes and of their zero point.
    pub(super) element: DType,
    pub(super) depth: usize,
    /// Moves the output, the epilogue's inputs and any line of the input.
    pub(super) outer: List<Axis>,
    pub(super) inner: Axis,
}

impl Rows {
    /// Calls `visit` for each stretch of some rows that is evenly spaced, with the number of rows before it.
    #[inline(always)]
    pub(super) fn visit(
        &self,
        origin: &Cursor,
        first: usize,
        rows: usize,
        mut visit: impl FnMut(&Cursor, usize, usize),
    ) {
        let mut row = 0;
        while row < rows {
            let (line, start) = ((first + row) / self.inner.len, (first + row) % self.inner.len);
            let count = (rows - row).min(self.inner.len - start);
            visit(&origin.within(&self.outer, line).along(&self.inner, start), row, count);
            row += count;
        }
    }

    /// What makes a stored byte unsigned.
    #[inline(always)]
    fn flip(&self) -> u8 {
        if self.element == DType::I8 { 0x80 } else { 0 }
    }

    /// The zero point, made unsigned.
    ///
    /// # Safety
    /// The operands are at `origin`.
    pub(super) unsafe fn zero(&self, origin: &Cursor) -> i32 {
        (origin.0[INPUT_ZERO].read() ^ self.flip()).into()
    }

    /// Stages some rows, and gives each of `sums` the sum of a row less its zero point.
    ///
    /// # Safety
    /// The operands at `origin` have those rows, and `to` has room for them in whole chunks.
    pub(super) unsafe fn stage<D: Dot>(
        &self,
        origin: &Cursor,
        first: usize,
        rows: usize,
        to: Matrix<u8>,
        sums: &mut [i32],
    ) {
        let (padded, flip, depth) = (self.depth.next_multiple_of(CHUNK), self.flip(), self.depth);
        // Bytes that are to be widened start in the second half of their row.
        let bytes = to.corner(0, if D::TERMS == 2 { padded } else { 0 });
        self.gather::<D::V>(origin, first, rows, bytes);
        let offset = self.zero(origin).wrapping_mul(depth as i32);
        vectorised!(D::V, {
            for (row, sum) in sums.iter_mut().enumerate() {
                let line = core::slice::from_raw_parts(bytes.in_row(row, 0), depth);
                *sum = line
                    .iter()
                    .fold(0i32, |sum, &byte| sum.wrapping_add((byte ^ flip).into()))
                    .wrapping_sub(offset);
            }
            for row in (0..rows).filter(|_| D::TERMS == 2 || flip != D::OFFSET) {
                for at in (0..padded).step_by(CHUNK) {
                    let mut chunk = bytes.in_row(row, at).cast::<[u8; CHUNK]>().read();
                    let mut wide = [0u16; CHUNK];
                    for index in 0..CHUNK {
                        chunk[index] ^= flip ^ D::OFFSET;
                        wide[index] = chunk[index].into();
                    }
                    match D::TERMS {
                        2 => to.in_row(row, 2 * at).cast::<[u16; CHUNK]>().write_unaligned(wide),
                        _ => to.in_row(row, at).cast::<[u8; CHUNK]>().write(chunk),
                    }
                }
            }
        });
    }

    unsafe fn gather<V: Simd>(&self, origin: &Cursor, first: usize, rows: usize, to: Matrix<u8>) {
        let (depth, zero, step) = (self.depth, origin.0[INPUT_ZERO].read(), self.inner.steps[INPUT]);
        if let Source::Windows(windows) = &self.source {
            let input = origin.0[INPUT];
            return vectorised!(V, {
                with_width!(windows.run_taps * windows.tap_bytes, W => windows.gather::<W>(input, zero, first, rows, to));
            });
        }
        self.visit(origin, first, rows, |at, row, rows| {
            let (from, to) = (Matrix::new(at.0[INPUT], [step, 1]), to.from(row, 0));
            vectorised!(V, {
                match self.source {
                    Source::Line(1) => with_width!(depth, W => for row in 0..rows {
                        copy::<W>(from.in_row(row, 0), to.in_row(row, 0), depth);
                    }),
                    Source::Line(column) => {
                        convert_matrix(Matrix { column, ..from }, to, [rows, depth], |byte| byte)
                    }
                    _ => {
                        let zero = if self.element == DType::I8 { (zero as i8).into() } else { zero.into() };
                        let quantiser =
                            Quantiser::<V>::new(at.floats(INPUT_SCALE).read_unaligned(), zero, self.element);
                        for row in 0..rows {
                            for_vectors!(V, depth, |at, count| {
                                let x = V::load_up_to(from.in_row(row, 0).cast::<f32>().at(at), count);
                                quantiser.apply(x).store_bytes(to.in_row(row, at));
                            });
                        }
                    }
                }
            });
        });
    }
}
