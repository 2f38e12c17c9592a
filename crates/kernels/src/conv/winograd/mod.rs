//! 3 x 3 convolution by Winograd's method: `M x M` outputs from `N x N` products, where `N = M + 2`.
//!
//! A task transforms a few patches of the input into scratch, multiplies them by the transformed weights at
//! each of the `N x N` points, a panel at a time, and transforms each panel's products into outputs. Patches
//! for which that would be inaccurate ([`bounds`]) are summed directly instead.

mod bounds;
mod direct;
mod plan;
mod transforms;
pub(crate) mod weights;

use core::ops::Range;

pub(super) use plan::Plan;
use weights::{BOUNDS, rows_per_channel};

use super::shape::Shape;
use crate::address::Address;
use crate::gemm::{Prefetcher, Product, TILE_ROWS};
use crate::kernel::Tasks;
use crate::matrix::{Matrix, Site};
use crate::nest::{Cursor, OUTPUT, WEIGHTS, chunks};
use crate::simd::{MAX_PANEL, Simd, StackBuffer, vectorised};
use crate::window::{IMAGE, Sliding};

/// Floats of weights that stay in the first-level cache while all the patches of a task pass over them.
const HOT_WEIGHTS: usize = 4096;

pub(super) struct Winograd<const N: usize, const M: usize> {
    pub(super) shape: Shape,
    pub(super) sliding: Sliding,
    pub(super) plan: Plan,
}

/// Patches side by side in one image.
#[derive(Clone)]
struct Band {
    image: usize,
    /// The first output line.
    line: usize,
    /// The patches' places across the image.
    patches: Range<usize>,
    /// The first patch's row in scratch.
    row: usize,
}

impl Band {
    /// Each patch's row in scratch and its first output pixel, if it is `side` outputs wide.
    #[inline(always)]
    fn each(&self, side: usize) -> impl Iterator<Item = (usize, usize)> + use<> {
        (self.row..).zip(self.patches.clone().map(move |patch| patch * side))
    }

    /// Cuts the band wherever the bits of its rows change, and gives each part with its bit.
    fn runs(mut self, bits: u64) -> impl Iterator<Item = (Self, bool)> {
        core::iter::from_fn(move || {
            let rest = bits >> self.row;
            let len = (rest.trailing_ones().max(rest.trailing_zeros()) as usize).min(self.patches.len());
            let run = Self { patches: self.patches.start..self.patches.start + len, ..self };
            (self.patches.start, self.row) = (run.patches.end, self.row + len);
            (len > 0).then_some((run, rest & 1 == 1))
        })
    }
}

impl<const N: usize, const M: usize> Winograd<N, M> {
    fn bands(&self, patches: Range<usize>) -> impl Iterator<Item = Band> {
        let [down, across] = self.plan.grid;
        (patches.start / across..patches.end.div_ceil(across)).map(move |band| {
            let (first, end) = (patches.start.max(band * across), patches.end.min((band + 1) * across));
            let own = first - band * across..end - band * across;
            Band { image: band / down, line: band % down * M, patches: own, row: first - patches.start }
        })
    }

    /// The input under the window of an output, whether inside the image or not, and which of its first `side`
    /// lines and pixels are inside.
    #[inline(always)]
    fn input_at(
        &self,
        origin: &Cursor,
        image: usize,
        output: [usize; 2],
        side: usize,
    ) -> (Matrix, [Range<usize>; 2]) {
        let Sliding { input, input_strides: [image_stride, line, pixel], window, .. } = self.sliding;
        let first = [0, 1].map(|axis| output[axis] as isize - window.pads[axis] as isize);
        let within = |place: isize| place.clamp(0, side as isize) as usize;
        let inside = [0, 1].map(|axis| within(-first[axis])..within(input[axis] as isize - first[axis]));
        let start = origin
            .floats(IMAGE)
            .step(image, image_stride)
            .wrapping_offset(first[0] * line + first[1] * pixel);
        (Matrix::new(start, [line, pixel]), inside)
    }

    unsafe fn transform_inputs<V: Simd>(&self, band: Band, origin: &Cursor, to: Matrix) {
        let Shape { depth, pixels: [_, height, width], .. } = &self.shape;
        let (depth, point) = (*depth, depth.next_multiple_of(V::LANES));
        for (row, x) in band.each(M) {
            let (patch, [lines, pixels]) = self.input_at(origin, band.image, [band.line, x], N);
            let to = to.in_row(row, 0);
            if lines.len() == N && pixels.len() == N && point == depth {
                vectorised!(V, {
                    for at in (0..depth).step_by(V::LANES) {
                        Self::transform_input(
                            to.at(BOUNDS * point + at),
                            point,
                            #[inline(always)]
                            |y, x| V::load(patch.at(y, x).at(at)),
                        );
                    }
                });
                vectorised!(V, {
                    for at in (0..depth).step_by(V::LANES) {
                        let [whole, least] = bounds::of_input::<V, N, M>(
                            [M, M],
                            #[inline(always)]
                            |y, x| V::load(patch.at(y, x).at(at)),
                        );
                        whole.store(to.at(at));
                        least.store(to.at(point + at));
                    }
                });
                continue;
            }
            let outputs = [height.len - band.line, width.len - x];
            vectorised!(V, {
                let mut gathered = [[V::zero(); N]; N];
                for (at, count) in chunks(0..depth, V::LANES) {
                    for y in lines.clone() {
                        for x in (0..N).filter(|x| pixels.contains(x)) {
                            gathered[y][x] = V::load_up_to(patch.at(y, x).at(at), count);
                        }
                    }
                    Self::transform_input(
                        to.at(BOUNDS * point + at),
                        point,
                        #[inline(always)]
                        |y, x| gathered[y][x],
                    );
                    let [whole, least] = bounds::of_input::<V, N, M>(
                        outputs,
                        #[inline(always)]
                        |y, x| gathered[y][x],
                    );
                    whole.store(to.at(at));
                    least.store(to.at(point + at));
                }
            });
        }
    }

    /// Transforms one vector of channels of a patch, and stores its points `point` floats apart.
    #[inline(always)]
    unsafe fn transform_input<V: Simd>(to: *mut f32, point: usize, read: impl Fn(usize, usize) -> V) {
        let mut lines = [[V::zero(); N]; N];
        for (y, line) in lines.iter_mut().enumerate() {
            *line = transforms::input(vectors(
                #[inline(always)]
                |x| read(y, x),
            ));
        }
        for x in 0..N {
            let column: [V; N] = transforms::input(vectors(
                #[inline(always)]
                |y| lines[y][x],
            ));
            for (y, value) in column.into_iter().enumerate() {
                value.store(to.at((y * N + x) * point));
            }
        }
    }

    /// Transforms one vector of channels of a patch's products, which lie `point` floats apart.
    #[inline(always)]
    unsafe fn transform_output<V: Simd>(from: *mut f32, point: usize, mut write: impl FnMut(usize, [V; M])) {
        let mut columns = [[V::zero(); M]; N];
        for (x, column) in columns.iter_mut().enumerate() {
            *column = transforms::output::<V, N, M>(vectors(
                #[inline(always)]
                |y| V::load(from.at((y * N + x) * point)),
            ));
        }
        for y in 0..M {
            write(
                y,
                transforms::output::<V, N, M>(vectors(
                    #[inline(always)]
                    |x| columns[x][y],
                )),
            );
        }
    }

    unsafe fn transform_outputs<V: Simd>(
        &self,
        band: Band,
        origin: &Cursor,
        products: Matrix,
        channels: Range<usize>,
    ) {
        let Shape { pixels: [images, lines, pixels], finish, .. } = &self.shape;
        let (first, point) = (origin.along(images, band.image), channels.len().next_multiple_of(V::LANES));
        let cursors: [Cursor; M] = core::array::from_fn(|y| first.along(lines, band.line + y));
        let sites = cursors
            .each_ref()
            .map(|line| Site::new(line, pixels, &self.shape.channels).from(0, channels.start));
        let bound = sites.map(|site| (finish.prefix.bind(site), site.matrix::<f32>(OUTPUT)));
        let (height, count) = (M.min(lines.len - band.line), channels.len());
        vectorised!(V, {
            for (row, x) in band.each(M) {
                let (from, width) = (products.in_row(row, BOUNDS * point), M.min(pixels.len - x));
                if width == M && point == count && finish.rest.is_none() {
                    for at in (0..count).step_by(V::LANES) {
                        Self::transform_output(
                            from.at(at),
                            point,
                            #[inline(always)]
                            |y, line: [V; M]| {
                                if y < height {
                                    let (mut tile, (prefix, to)) = (vectors_down(line), &bound[y]);
                                    prefix.apply(&mut tile, [x, at], V::LANES);
                                    for (pixel, [value]) in tile.into_iter().enumerate() {
                                        value.store(to.in_row(x + pixel, at));
                                    }
                                }
                            },
                        );
                    }
                    continue;
                }
                let mut gathered = StackBuffer::<{ 16 * MAX_PANEL }>::new();
                let sums = Matrix::dense(gathered.start(), point);
                for at in (0..count).step_by(V::LANES) {
                    Self::transform_output(
                        from.at(at),
                        point,
                        #[inline(always)]
                        |y, line: [V; M]| {
                            for (pixel, value) in line.into_iter().enumerate() {
                                value.store(sums.in_row(y * M + pixel, at));
                            }
                        },
                    );
                }
                for (y, site) in sites[..height].iter().enumerate() {
                    finish.run::<V>(sums.from(y * M, 0), site.from(x, 0), [width, count]);
                }
            }
        });
    }
}

/// `array::from_fn`, but sure to be inlined.
#[inline(always)]
fn vectors<V: Simd, const N: usize>(value: impl Fn(usize) -> V) -> [V; N] {
    let mut all = [V::zero(); N];
    for (index, place) in all.iter_mut().enumerate() {
        *place = value(index);
    }
    all
}

#[inline(always)]
fn vectors_down<V: Simd, const N: usize>(line: [V; N]) -> [[V; 1]; N] {
    let mut tile = [[V::zero()]; N];
    tile.as_flattened_mut().copy_from_slice(&line);
    tile
}

impl<const N: usize, const M: usize> Tasks for Winograd<N, M> {
    fn count(&self) -> usize {
        self.plan.patches.parts * self.plan.columns.parts
    }

    fn scratch(&self) -> usize {
        self.plan.scratch()
    }

    unsafe fn run<V: Simd>(&self, task: usize, origin: &Cursor, scratch: *mut f32) {
        let (plan, depth) = (&self.plan, self.shape.depth);
        let (patches, columns) =
            (plan.patches.part(task / plan.columns.parts), plan.columns.part(task % plan.columns.parts));
        let inputs = Matrix::dense(scratch, plan.input_floats);
        let products = Matrix::dense(inputs.in_row(patches.len(), 0), plan.product_floats);
        self.bands(patches.clone()).for_each(|band| self.transform_inputs::<V>(band, origin, inputs));

        let (point, points) = (depth.next_multiple_of(V::LANES), BOUNDS + N * N);
        for (column, count) in chunks(columns, V::PANEL) {
            let width = count.next_multiple_of(V::LANES);
            let panel = origin.floats(WEIGHTS).at(column * rows_per_channel(N) * depth);
            let hot = (HOT_WEIGHTS / (depth * width)).max(1);
            let multiply = |first: usize, len: usize| {
                let row = |index: usize| panel.at(index * depth * width);
                let next = row(if first + len == points { rows_per_channel(N) } else { first + len });
                let passes = patches.len().div_ceil(TILE_ROWS);
                let ahead = &mut Prefetcher::new(next, hot.min(N * N) * depth * width, passes * len * depth);
                let product = Product {
                    panel_step: point,
                    ..Product::new(inputs.from(0, first * point), row(first), depth)
                };
                product.sum_each::<V>([patches.len(), width], len, products.from(0, first * width), ahead);
            };
            multiply(0, BOUNDS);
            let accurate = bounds::accurate_patches::<V>(products, [patches.len(), width]);
            if accurate != 0 {
                chunks(BOUNDS..points, hot).for_each(|(first, len)| multiply(first, len));
            }
            for (band, is_accurate) in self.bands(patches.clone()).flat_map(|band| band.runs(accurate)) {
                if is_accurate {
                    self.transform_outputs::<V>(band, origin, products, column..column + count);
                } else {
                    self.sum_directly::<V>(band, origin, panel, column..column + count);
                }
            }
        }
    }
}
