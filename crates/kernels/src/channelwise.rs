//! Windows in which channels do not mix: depthwise convolution and pooling.

use crate::Machine;
use crate::gemm::Segment;
use crate::kernel::Tasks;
use crate::matrix::{Matrix, Site};
use crate::nest::{Address, Axis, Cursor, OUTPUT, pieces};
use crate::program::{BoundPrefix, Finish, for_tile};
use crate::simd::math::Math;
use crate::simd::{Local, Simd, vectorised};
use crate::window::{IMAGE, Run, Strip, Strips};

const WEIGHTS: usize = 2;
const PIXELS: usize = 4;
/// Channels whose sums are gathered before an epilogue is interpreted.
const GATHERED_CHANNELS: usize = 96;

/// How the taps of a window become one value.
pub(crate) trait Combine: Send + Sync + 'static {
    const START: f32 = 0.0;
    const WEIGHTED: bool = false;
    const DIVIDES: bool = false;
    fn combine<V: Simd>(so_far: V, tap: V, weight: V) -> V;
}

/// Input 1 holds a row of weights for each tap, padded to whole vectors.
pub(crate) struct WeightedSum;
pub(crate) struct Average;
pub(crate) struct Maximum;

impl Combine for WeightedSum {
    const WEIGHTED: bool = true;
    #[inline(always)]
    fn combine<V: Simd>(so_far: V, tap: V, weight: V) -> V {
        tap.mul_add(weight, so_far)
    }
}

impl Combine for Average {
    const DIVIDES: bool = true;
    #[inline(always)]
    fn combine<V: Simd>(so_far: V, tap: V, _: V) -> V {
        so_far.add(tap)
    }
}

impl Combine for Maximum {
    const START: f32 = f32::NEG_INFINITY;
    #[inline(always)]
    fn combine<V: Simd>(so_far: V, tap: V, _: V) -> V {
        so_far.maximum(tap)
    }
}

struct Class {
    /// `right` is the offset of the tap's weights.
    taps: Vec<Segment>,
    factor: f32,
}

/// Pixels by channels.
struct Operands {
    image: Matrix,
    weights: *mut f32,
    prefix: BoundPrefix,
    to: Matrix,
}

pub(crate) struct Channelwise<C> {
    strips: Strips,
    classes: Vec<Class>,
    channels: Axis,
    finish: Finish,
    pub(crate) threads: usize,
    _combine: C,
}

impl<C: Combine> Channelwise<C> {
    /// `taps` is the size of the window. With `count_pads` an average
    /// is over the padding too.
    pub(crate) fn new(
        combine: C,
        mut strips: Strips,
        (mut channels, finish): (Axis, Finish),
        (taps, count_pads): ([usize; 2], bool),
        machine: &Machine,
    ) -> Self {
        let row = channels.len.next_multiple_of(machine.level.lanes());
        let class = |(down, across): (&Run, &Run)| {
            let pairs = down.taps.iter().flat_map(|y| across.taps.iter().map(move |x| (y, x)));
            let taps: Vec<_> = pairs
                .map(|(y, x)| Segment {
                    left: y.offset + x.offset,
                    right: (y.index * taps[1] + x.index) * row,
                })
                .collect();
            let divisor = if count_pads { down.padded_taps * across.padded_taps } else { taps.len() };
            Class { taps, factor: 1.0 / divisor as f32 }
        };
        let classes = strips.classes().map(class).collect();
        let pixels: usize = (0..strips.blocks()).map(|block| strips.pixels(block)).sum();
        let cycles = (pixels * row / machine.level.lanes()).saturating_mul(taps[0] * taps[1] + 2);
        strips.cut(machine.tasks_for(cycles));
        channels.steps[IMAGE] = 4;
        Self { strips, classes, channels, finish, threads: machine.threads_for(cycles), _combine: combine }
    }

    unsafe fn strip<V: Simd>(&self, strip: &Strip<'_>) {
        let class = &self.classes[strip.class];
        let (site, weights) =
            (Site::new(&strip.first, strip.step, &self.channels), strip.first.floats(WEIGHTS));
        for (pixel, count) in pieces(0..strip.pixels, PIXELS) {
            let pixels = match count {
                1 => Self::pixels::<V, 1>,
                2 => Self::pixels::<V, 2>,
                3 => Self::pixels::<V, 3>,
                _ => Self::pixels::<V, PIXELS>,
            };
            pixels(self, class, site.from(pixel, 0), weights);
        }
    }

    /// Computes all the channels of `R` pixels.
    unsafe fn pixels<V: Simd, const R: usize>(&self, class: &Class, site: Site<'_>, weights: *mut f32) {
        vectorised!(V, {
            let mut gathered = Local::<{ PIXELS * GATHERED_CHANNELS }>::new();
            let rest = self.finish.rest.as_ref();
            for (first, count) in
                pieces(0..self.channels.len, if rest.is_some() { GATHERED_CHANNELS } else { usize::MAX })
            {
                let (site, weights) = (site.from(0, first), weights.at(first));
                let to =
                    if rest.is_some() { Matrix::dense(gathered.start(), count) } else { site.matrix(OUTPUT) };
                let (image, prefix) = (site.matrix(IMAGE), self.finish.prefix.bind(site));
                let operands = Operands { image, weights, prefix, to };
                let paired = count - count % (2 * V::LANES);
                for at in (0..paired).step_by(2 * V::LANES) {
                    Self::tile::<V, R, 2>(class, &operands, at, V::LANES);
                }
                for (at, last) in pieces(paired..count, V::LANES) {
                    Self::tile::<V, R, 1>(class, &operands, at, last);
                }
                if let Some(rest) = rest {
                    rest.run::<V>(site, to, [R, count]);
                }
            }
        });
    }

    /// Computes `R` pixels by `N` vectors of `count` channels each, from channel `at`.
    #[inline(always)]
    unsafe fn tile<V: Simd, const R: usize, const N: usize>(
        class: &Class,
        operands: &Operands,
        at: usize,
        count: usize,
    ) {
        let Operands { image, weights, prefix, to } = operands;
        let mut tile = [[V::splat(C::START); N]; R];
        for tap in &class.taps {
            for_tile!(tile, |value, pixel, vector| {
                let at = at + vector * V::LANES;
                let weight = if C::WEIGHTED { V::load(weights.at(tap.right + at)) } else { V::zero() };
                let input = V::load_up_to(image.in_row(pixel, at).wrapping_offset(tap.left), count);
                *value = C::combine(*value, input, weight);
            });
        }
        if C::DIVIDES {
            for_tile!(tile, |value, _pixel, _vector| *value = value.mul(V::splat(class.factor)));
        }
        prefix.apply(&mut tile, [0, at], count);
        for_tile!(tile, |value, pixel, vector| value
            .store_up_to(to.in_row(pixel, at + vector * V::LANES), count));
    }
}

impl<C: Combine> Tasks for Channelwise<C> {
    fn count(&self) -> usize {
        self.strips.blocks()
    }

    unsafe fn run<V: Simd>(&self, task: usize, origin: &Cursor, _scratch: *mut f32) {
        self.strips.visit(task, origin, |strip| self.strip::<V>(strip));
    }
}
