//! Convolution as matrix products that read the image in place.

use super::shape::{SCALE, SHIFT, Shape};
use super::winograd::weights::rows_of_taps;
use crate::Machine;
use crate::address::Address;
use crate::gemm::{Product, Segment, Size, Split, TILE_ROWS, tile_rows};
use crate::kernel::Tasks;
use crate::list::List;
use crate::matrix::{Matrix, Site};
use crate::nest::{Axis, Cursor, volume};
use crate::panel_source::PanelSource;
use crate::simd::math::Math;
use crate::simd::{Simd, for_vectors, vectorised};
use crate::window::{IMAGE, Run, Strips, Tap};

/// Below this length a segment costs more to start than to list its elements one by one.
const SHORT_SEGMENT: usize = 8;

/// The part of the depth that some pixels see.
struct Class {
    segments: List<Segment>,
    segment_len: usize,
    /// The same segments, side by side in scratch, after the prologue.
    staged: List<Segment>,
}

pub(super) struct Direct {
    shape: Shape,
    weights: PanelSource,
    strips: Strips,
    classes: List<Class>,
    groups: Axis,
    groups_innermost: bool,
    split: Split,
    /// Rows in a panel.
    depth: usize,
}

impl Class {
    /// With `winograd_side`, the taps are read from among the rows that are packed for that method.
    fn new(shape: &Shape, down: &Run, across: &Run, winograd_side: Option<usize>) -> Self {
        let Shape { depth, channel_stride, .. } = *shape;
        // Neighbouring taps of a dense image are one stretch of memory.
        let follows = |pair: &[Tap]| {
            pair[1].index == pair[0].index + 1
                && pair[1].offset - pair[0].offset == depth as isize * channel_stride
        };
        let joined =
            if shape.clamp.is_none() && winograd_side.is_none() && across.taps.windows(2).all(follows) {
                across.taps.len().max(1)
            } else {
                1
            };
        let mut segment_len = joined * depth;
        let mut segments = List::new();
        for y in &down.taps {
            segments.extend(across.taps.iter().step_by(joined).map(|x| Segment {
                left: y.offset + x.offset,
                right: depth
                    * winograd_side.map_or(y.index * shape.taps[1] + x.index, |side| {
                        rows_of_taps(side)[y.index][x.index]
                    }),
            }));
        }
        if segment_len < SHORT_SEGMENT && shape.clamp.is_none() {
            let element = |s: Segment, i: usize| Segment {
                left: s.left + i as isize * channel_stride,
                right: s.right + i,
            };
            segments = segments.iter().flat_map(|&s| (0..segment_len).map(move |i| element(s, i))).collect();
            segment_len = 1;
        }
        let staged = segments.iter().enumerate().map(|(i, s)| Segment { left: (i * depth) as isize, ..*s });
        Self { staged: shape.clamp.map_or_else(List::new, |_| staged.collect()), segments, segment_len }
    }
}

impl Direct {
    pub(super) fn new(shape: Shape, weights: PanelSource, mut strips: Strips, machine: &Machine) -> Self {
        let (depth, side) = (shape.depth * shape.taps[0] * shape.taps[1], weights.format.winograd_side());
        let classes = strips.classes().map(|(down, across)| Class::new(&shape, down, across, side)).collect();
        let (rows, columns) = (volume(&shape.pixels) * shape.planes.len, shape.columns);
        let size = Size { products: shape.groups, rows, depth, columns, row_floats: shape.depth };
        let mut split =
            weights.split(size, shape.clamp.is_some(), machine).with_panel(weights.format.panel());
        // Narrow groups share cache lines, so all of them take their turns at a few pixels.
        let pixel_bytes = shape.groups * (shape.depth + columns) * 4;
        let groups_innermost =
            shape.groups > 1 && !weights.is_staged() && rows * pixel_bytes > machine.cache_bytes / 2;
        if groups_innermost {
            split.blocks = split.blocks.max((rows * pixel_bytes).div_ceil(machine.cache_bytes.max(4) / 4));
        }
        split.blocks = strips.cut(split.blocks, split.threads);

        let mut groups =
            Axis { len: shape.groups, steps: shape.channels.steps.map(|step| step * columns as isize) };
        groups.steps[IMAGE] = shape.channel_stride * shape.depth as isize * 4;
        if shape.clamp.is_some() {
            groups.steps[SCALE..=SHIFT].fill(shape.depth as isize * 4);
        }
        Self {
            depth: weights.format.panel_rows(),
            shape,
            weights,
            strips,
            classes,
            groups,
            groups_innermost,
            split,
        }
    }

    pub(super) fn threads(&self) -> usize {
        self.split.threads
    }

    /// Applies the prologue to what some pixels see, and lays that out in rows of `to`.
    unsafe fn stage<V: Simd>(&self, class: &Class, image: Matrix, pixels: usize, group: &Cursor, to: Matrix) {
        let (scale, shift, depth) = (group.floats(SCALE), group.floats(SHIFT), self.shape.depth);
        let [low, high] = self.shape.clamp.unwrap_or_default();
        vectorised!(V, {
            for (from, staged) in class.segments.iter().zip(&class.staged) {
                let (from, to) = (image.start.wrapping_offset(from.left), to.from(0, staged.left as usize));
                for_vectors!(V, depth, |at, count| {
                    let (scale, shift) =
                        (V::load_up_to(scale.at(at), count), V::load_up_to(shift.at(at), count));
                    for pixel in 0..pixels.min(TILE_ROWS) {
                        let value =
                            V::load_up_to(from.step(pixel, image.row).at(at), count).mul_add(scale, shift);
                        value.clamp(V::splat(low), V::splat(high)).store_up_to(to.in_row(pixel, at), count);
                    }
                });
            }
        });
    }
}

impl Tasks for Direct {
    fn count(&self) -> usize {
        self.groups.len * self.split.tasks()
    }

    fn scratch(&self) -> usize {
        self.shape.clamp.map_or(0, |_| TILE_ROWS * self.depth) + self.weights.scratch(self.split.widest())
    }

    unsafe fn run<V: Simd>(&self, task: usize, origin: &Cursor, scratch: *mut f32) {
        let Self { shape, weights, split, depth, .. } = self;
        let (matrix, task) = match self.groups_innermost {
            true => (task % self.groups.len, task / self.groups.len),
            false => (task / split.tasks(), task % split.tasks()),
        };
        let (group, (block, columns)) = (origin.along(&self.groups, matrix), split.task(task));
        let ahead = &mut weights.prefetcher(origin, matrix, split, task, self.strips.pixels(block));
        let panels = weights.panels::<V>(origin, matrix, columns.clone(), scratch);
        let scratch = scratch.at(weights.scratch(split.widest()));
        self.strips.visit(block, &group, |strip| {
            let class = &self.classes[strip.class];
            let left =
                Matrix::new(strip.first.floats(IMAGE), [strip.step.stride(IMAGE), shape.channel_stride]);
            let product = Product {
                segments: &class.segments,
                segment_len: class.segment_len,
                width: Some(split.panel),
                ..Product::new(left, panels, *depth)
            };
            let site = Site::new(&strip.first, strip.step, &shape.channels).from(0, columns.start);
            if shape.clamp.is_none() {
                return product.finish::<V>([strip.pixels, columns.len()], &shape.finish, site, ahead);
            }
            let staged = Product { left: Matrix::dense(scratch, *depth), segments: &class.staged, ..product };
            for (pixel, pixels) in tile_rows(strip.pixels) {
                self.stage::<V>(class, left.from(pixel, 0), pixels, &group, staged.left);
                staged.finish::<V>([pixels, columns.len()], &shape.finish, site.from(pixel, 0), ahead);
            }
        });
    }
}
