//! 3 x 3 convolution by Winograd's method: `M x M` outputs from `N x N` products, where `N = M + 2`.
//!
//! A task transforms a few patches of the input into scratch, multiplies them by the transformed weights at
//! each of the `N x N` points, a panel at a time, and transforms each panel's products into outputs.

use std::ops::Range;

use super::{SCALE, SHIFT, Shape, WEIGHTS, transforms};
use crate::Machine;
use crate::gemm::{Lookahead, Product, TILE_ROWS, row_cost};
use crate::kernel::Tasks;
use crate::matrix::{Matrix, Site};
use crate::nest::{Address, Cursor, Cut, OUTPUT, pieces, volume};
use crate::simd::math::Math;
use crate::simd::{LINE, Local, MAX_PANEL, Simd, vectorised};
use crate::window::{IMAGE, Sliding};

/// Floats of weights that stay in the first-level cache while all the patches of a task pass over them.
const HOT_WEIGHTS: usize = 4096;

/// How the work is cut for one size of patch, and what it would cost.
#[derive(Clone, Copy)]
pub(super) struct Plan {
    /// `N`
    pub(super) side: usize,
    /// Patches down and across an image.
    grid: [usize; 2],
    patches: Cut,
    columns: Cut,
    /// The floats of scratch for one patch's transformed input, and for its products.
    input_floats: usize,
    product_floats: usize,
    pub(super) threads: usize,
    cost: usize,
}

impl Plan {
    /// The best plan, if it beats the direct method. `room` limits the bytes of weights that go to scratch too.
    pub(super) fn choose(
        shape: &Shape,
        sliding: &Sliding,
        room: Option<usize>,
        machine: &Machine,
    ) -> Option<Self> {
        let dense =
            sliding.window.strides == [1, 1] && sliding.window.dilations == [1, 1] && !sliding.transposed;
        let wide = shape.groups == 1 && shape.channel_stride == 1 && shape.depth >= 8 && shape.columns > 0;
        if !dense || !wide || shape.taps != [3, 3] || volume(&shape.pixels) == 0 {
            return None;
        }
        // The direct method skips the taps that fall in the padding.
        let [images, height, width] = shape.pixels.map(|axis| axis.len);
        let taps = images * (3 * height - 1) * (3 * width - 1);
        let direct = taps.saturating_mul(shape.depth * shape.columns.div_ceil(machine.level.lanes())) / 2;
        let plans =
            [4, 6].into_iter().flat_map(|side| [1, 2, 3].map(|tiles| Self::new(shape, side, tiles, machine)));
        let fitting = plans.filter(|plan| {
            let floats =
                plan.side * plan.side * shape.depth * shape.columns.next_multiple_of(machine.level.lanes());
            let weights = room.map_or(0, |_| (floats * 4).next_multiple_of(64));
            let scratch = weights + plan.threads * (plan.scratch() * 4).next_multiple_of(64);
            scratch <= machine.scratch_limit && room.is_none_or(|room| weights <= room)
        });
        fitting.min_by_key(|plan| plan.cost).filter(|plan| plan.cost < direct)
    }

    /// The plan with this many register tiles of patches in a task.
    fn new(shape: &Shape, side: usize, tiles: usize, machine: &Machine) -> Self {
        let (lanes, panel, points) = (machine.level.lanes(), machine.level.panel(), side * side);
        let grid = [1, 2].map(|axis| shape.pixels[axis].len.div_ceil(side - 2));
        let count = shape.pixels[0].len * grid[0] * grid[1];
        let (inputs, outputs) = (shape.depth.div_ceil(lanes), shape.columns.div_ceil(lanes));
        let per_patch = points * shape.depth * outputs / 2;
        let threads = machine.threads_for(count.saturating_mul(per_patch));

        // A task may have one patch over its tiles, rather than leave a nearly empty task.
        let blocks = count.saturating_sub(1).div_ceil(tiles * TILE_ROWS).max(1);
        let even = blocks.next_multiple_of(threads);
        let blocks = if blocks < 8 * threads && count / even >= 4 { even } else { blocks };
        let patches = Cut::new(count, if blocks > 8 * threads { TILE_ROWS } else { 1 }, blocks);
        let columns = Cut::new(shape.columns, panel, threads / patches.parts);
        // The odd line keeps the rows of a tile out of each other's cache sets.
        let input_floats = points * inputs * lanes + LINE;
        let product_floats = points * panel.min(outputs * lanes);

        let products = (patches.parts * row_cost(count / patches.parts)).max(count).saturating_mul(per_patch);
        let transforms = count.saturating_mul(points * 4 * (inputs * columns.parts + outputs));
        let (weight_bytes, cache) = (points * shape.depth * outputs * lanes * 4, machine.cache_bytes);
        let patch_bytes = patches.longest() * (input_floats + product_floats) * 4;
        // What overflows the cache is fetched again and again, mostly behind the arithmetic.
        let refetched = if weight_bytes + patch_bytes > cache * 3 / 4 {
            weight_bytes.saturating_mul(patches.parts)
        } else {
            0
        };
        let spilled = if patch_bytes > cache * 3 / 4 { products / 8 } else { 0 };
        // Larger weights cost resident memory and start-up time, so each byte must save half a cycle a run.
        let memory = (weight_bytes / points * (points - 9) / 2 + patch_bytes / 3) / shape.sharers;
        let cost =
            [transforms, refetched / 128, spilled, memory].into_iter().fold(products, usize::saturating_add);
        Self { side, grid, patches, columns, input_floats, product_floats, threads, cost }
    }

    fn scratch(&self) -> usize {
        self.patches.longest() * (self.input_floats + self.product_floats)
    }
}

pub(super) struct Winograd<const N: usize, const M: usize> {
    pub(super) shape: Shape,
    pub(super) sliding: Sliding,
    pub(super) plan: Plan,
}

/// Patches side by side in one image.
struct Band {
    image: usize,
    /// The first output line, and the first output pixel of each patch.
    line: usize,
    pixels: std::iter::StepBy<Range<usize>>,
    /// The first patch's row in scratch.
    row: usize,
}

impl<const N: usize, const M: usize> Winograd<N, M> {
    fn bands(&self, patches: Range<usize>) -> impl Iterator<Item = Band> {
        let [down, across] = self.plan.grid;
        (patches.start / across..patches.end.div_ceil(across)).map(move |band| {
            let (first, end) = (patches.start.max(band * across), patches.end.min((band + 1) * across));
            let pixels = ((first - band * across) * M..(end - band * across) * M).step_by(M);
            Band { image: band / down, line: band % down * M, pixels, row: first - patches.start }
        })
    }

    unsafe fn transform_inputs<V: Simd>(&self, band: Band, origin: &Cursor, to: Matrix) {
        let Sliding { input: [height, width], input_strides: [image, line, pixel], window, .. } =
            self.sliding;
        let (depth, image) = (self.shape.depth, origin.floats(IMAGE).step(band.image, image));
        let (point, top) = (depth.next_multiple_of(V::LANES), band.line as isize - window.pads[0] as isize);
        let inside = |first: isize, len: usize| {
            (-first).clamp(0, N as isize) as usize..(len as isize - first).clamp(0, N as isize) as usize
        };
        for (row, x) in (band.row..).zip(band.pixels) {
            let left = x as isize - window.pads[1] as isize;
            let patch = Matrix::new(image.wrapping_offset(top * line + left * pixel), [line, pixel]);
            let (lines, pixels, to) = (inside(top, height), inside(left, width), to.in_row(row, 0));
            if lines.len() == N && pixels.len() == N && point == depth && self.shape.clamp.is_none() {
                vectorised!(V, {
                    for at in (0..depth).step_by(V::LANES) {
                        Self::transform_input(
                            to.at(at),
                            point,
                            #[inline(always)]
                            |y, x| V::load(patch.at(y, x).at(at)),
                        );
                    }
                });
                continue;
            }
            vectorised!(V, {
                for (at, count) in pieces(0..depth, V::LANES) {
                    let mut gathered = [[V::zero(); N]; N];
                    let mut prologue = None;
                    if let Some([low, high]) = self.shape.clamp {
                        let [scale, shift] = [SCALE, SHIFT].map(|slot| origin.floats(slot).at(at));
                        prologue = Some([
                            V::load_up_to(scale, count),
                            V::load_up_to(shift, count),
                            V::splat(low),
                            V::splat(high),
                        ]);
                    }
                    for y in lines.clone() {
                        for x in (0..N).filter(|x| pixels.contains(x)) {
                            gathered[y][x] = V::load_up_to(patch.at(y, x).at(at), count);
                            if let Some([scale, shift, low, high]) = prologue {
                                gathered[y][x] = gathered[y][x].mul_add(scale, shift).clamp(low, high);
                            }
                        }
                    }
                    Self::transform_input(
                        to.at(at),
                        point,
                        #[inline(always)]
                        |y, x| gathered[y][x],
                    );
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
        let cursors: [Cursor; M] = std::array::from_fn(|y| first.along(lines, band.line + y));
        let sites = cursors
            .each_ref()
            .map(|line| Site::new(line, pixels, &self.shape.channels).from(0, channels.start));
        let bound = sites.map(|site| (finish.prefix.bind(site), site.matrix::<f32>(OUTPUT)));
        let (height, count) = (M.min(lines.len - band.line), channels.len());
        vectorised!(V, {
            for (row, x) in (band.row..).zip(band.pixels) {
                let (from, width) = (products.in_row(row, 0), M.min(pixels.len - x));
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
                let mut gathered = Local::<{ 16 * MAX_PANEL }>::new();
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

        let point = depth.next_multiple_of(V::LANES);
        for (column, count) in pieces(columns, V::PANEL) {
            let width = count.next_multiple_of(V::LANES);
            for (first, points) in pieces(0..N * N, (HOT_WEIGHTS / (depth * width)).max(1)) {
                let weights = origin.floats(WEIGHTS).at((column * N * N + first * width) * depth);
                let (floats, passes) = (points * depth * width, patches.len().div_ceil(TILE_ROWS));
                let ahead = &mut Lookahead::new(weights.at(floats), floats, passes * points * depth);
                let product = Product {
                    panel_step: point,
                    ..Product::new(inputs.from(0, first * point), weights, depth)
                };
                product.sum_each::<V>([patches.len(), width], points, products.from(0, first * width), ahead);
            }
            for band in self.bands(patches.clone()) {
                self.transform_outputs::<V>(band, origin, products, column..column + count);
            }
        }
    }
}
