//! Windows in which channels do not mix: depthwise convolution and pooling.

use core::marker::PhantomData;

use crate::Machine;
use crate::address::Address;
use crate::element::WeightElement;
use crate::expression::{BoundPrefix, CompiledEpilogue};
use crate::gemm::Segment;
use crate::kernel::Tasks;
use crate::list::List;
use crate::matrix::{Matrix, Site};
use crate::nest::{Axis, Cursor, OUTPUT, chunks};
use crate::panel_source::{PanelSource, ZEROS};
use crate::simd::math::Math;
use crate::simd::{Simd, StackBuffer, for_tile, vectorised};
use crate::window::{IMAGE, Run, Strip, Strips};

/// The pixels and channels whose sums are gathered before an epilogue is interpreted.
const GATHERED: [usize; 2] = [12, 128];

/// The slot of the zero point of an image of integers.
pub(crate) const IMAGE_ZERO: usize = ZEROS + 1;

/// How the taps of a window become one value.
pub(crate) trait Combine: Send + Sync + 'static {
    /// The type of the image. Integers have their zero point in the slot [`IMAGE_ZERO`].
    type Element: WeightElement;

    const START: f32 = 0.0;
    const WEIGHTED: bool = false;
    const DIVIDES: bool = false;
    fn combine<V: Simd>(so_far: V, tap: V, weight: V) -> V;
}

/// Input 1 holds a row of weights for each tap, padded to whole vectors.
#[derive(Default)]
pub(crate) struct WeightedSum<T>(PhantomData<T>);
pub(crate) struct Average;
pub(crate) struct Maximum;

impl<T: WeightElement + Send + Sync + 'static> Combine for WeightedSum<T> {
    type Element = T;
    const WEIGHTED: bool = true;
    #[inline(always)]
    fn combine<V: Simd>(so_far: V, tap: V, weight: V) -> V {
        tap.mul_add(weight, so_far)
    }
}

impl Combine for Average {
    type Element = f32;
    const DIVIDES: bool = true;
    #[inline(always)]
    fn combine<V: Simd>(so_far: V, tap: V, _: V) -> V {
        so_far.add(tap)
    }
}

impl Combine for Maximum {
    type Element = f32;
    const START: f32 = f32::NEG_INFINITY;
    #[inline(always)]
    fn combine<V: Simd>(so_far: V, tap: V, _: V) -> V {
        so_far.maximum(tap)
    }
}

struct Class {
    /// `right` is the offset of the tap's weights.
    taps: List<Segment>,
    /// The same taps, as threes that are `spacing` floats apart and the rest.
    triples: List<Segment>,
    singles: List<Segment>,
    spacing: Option<isize>,
    divisor: f32,
}

pub(crate) struct Channelwise<C> {
    strips: Strips,
    classes: List<Class>,
    channels: Axis,
    finish: CompiledEpilogue,
    pub(crate) threads: usize,
    /// The weights, if it has any.
    pub(crate) weights: Option<PanelSource>,
    _combine: C,
}

impl<C: Combine> Channelwise<C> {
    /// `taps` is the size of the window. With `count_pads` an average
    /// is over the padding too.
    pub(crate) fn new(
        combine: C,
        mut strips: Strips,
        (mut channels, finish): (Axis, CompiledEpilogue),
        (taps, count_pads): ([usize; 2], bool),
        machine: &Machine,
    ) -> Self {
        let row = channels.len.next_multiple_of(machine.level.lanes());
        let class = |(down, across): (&Run, &Run)| {
            let pairs = down.taps.iter().flat_map(|y| across.taps.iter().map(move |x| (y, x)));
            let taps: List<_> = pairs
                .map(|(y, x)| Segment {
                    left: y.offset + x.offset,
                    right: (y.index * taps[1] + x.index) * row,
                })
                .collect();
            let divisor = if count_pads { down.padded_taps * across.padded_taps } else { taps.len() };
            let gaps = || across.taps.windows(2).map(|pair| pair[1].offset - pair[0].offset);
            let spacing = gaps().next().filter(|&first| C::WEIGHTED && gaps().all(|gap| gap == first));
            let lines =
                taps.chunks(across.taps.len().max(1)).map(|line| line.split_at(line.len() - line.len() % 3));
            let (triples, singles): (List<_>, List<_>) = lines.unzip();
            Class {
                triples: List::joined(triples),
                singles: List::joined(singles),
                taps,
                spacing,
                divisor: divisor as f32,
            }
        };
        let classes = strips.classes().map(class).collect();
        let pixels: usize = (0..strips.blocks()).map(|block| strips.pixels(block)).sum();
        let cycles = (pixels * row / machine.level.lanes()).saturating_mul(taps[0] * taps[1] + 2);
        strips.cut(machine.tasks_for(cycles), machine.threads_for(cycles));
        channels.steps[IMAGE] = size_of::<C::Element>() as isize;
        Self {
            strips,
            classes,
            channels,
            finish,
            threads: machine.threads_for(cycles),
            weights: None,
            _combine: combine,
        }
    }

    unsafe fn strip<V: Simd>(&self, strip: &Strip<'_>, weights: *mut f32) {
        let (class, site) = (&self.classes[strip.class], Site::new(&strip.first, strip.step, &self.channels));
        let slides = class.spacing == Some(strip.step.steps[IMAGE] / size_of::<C::Element>() as isize);
        let (triples, taps) =
            if slides { (&class.triples[..], &class.singles[..]) } else { (&[][..], &class.taps[..]) };
        let zero = if C::Element::IS_INTEGER {
            strip.first.0[IMAGE_ZERO].cast::<C::Element>().read().widen()
        } else {
            0.0
        };
        let operands = |site: Site<'_>, channel: usize, to: Matrix| Operands::<C> {
            triples,
            taps,
            divisor: class.divisor,
            image: site.matrix(IMAGE),
            zero,
            weights: weights.at(channel),
            prefix: self.finish.prefix.bind(site),
            to,
        };
        let Some(rest) = &self.finish.rest else {
            return operands(site, 0, site.matrix(OUTPUT)).block::<V>(strip.pixels, self.channels.len);
        };
        let mut gathered = StackBuffer::<{ GATHERED[0] * GATHERED[1] }>::new();
        for (pixel, pixels) in chunks(0..strip.pixels, GATHERED[0]) {
            for (channel, channels) in chunks(0..self.channels.len, GATHERED[1]) {
                let (site, sums) = (site.from(pixel, channel), Matrix::dense(gathered.start(), channels));
                operands(site, channel, sums).block::<V>(pixels, channels);
                rest.run::<V>(site, sums, [pixels, channels]);
            }
        }
    }
}

/// Pixels by channels.
struct Operands<'a, C: Combine> {
    triples: &'a [Segment],
    taps: &'a [Segment],
    divisor: f32,
    image: Matrix<C::Element>,
    zero: f32,
    weights: *mut f32,
    prefix: BoundPrefix,
    to: Matrix,
}

impl<C: Combine> Operands<'_, C> {
    #[inline(always)]
    unsafe fn load<V: Simd>(&self, from: *mut C::Element, count: usize) -> V {
        let value: V = C::Element::load_up_to(from, count);
        if C::Element::IS_INTEGER { value.sub(V::splat(self.zero)) } else { value }
    }

    unsafe fn block<V: Simd>(&self, pixels: usize, channels: usize) {
        let sixes = pixels - pixels % 6;
        let pairs = pixels - pixels % 2;
        self.rows::<V, 6>(0, sixes, channels);
        self.rows::<V, 2>(sixes, pairs, channels);
        self.rows::<V, 1>(pairs, pixels, channels);
    }

    /// Computes all the channels of some pixels, `R` at a time.
    #[inline(always)]
    unsafe fn rows<V: Simd, const R: usize>(&self, first: usize, end: usize, channels: usize) {
        if first == end {
            return;
        }
        vectorised!(V, {
            let paired = channels - channels % (2 * V::LANES);
            for pixel in (first..end).step_by(R) {
                for at in (0..paired).step_by(2 * V::LANES) {
                    self.tile::<V, R, 2>([pixel, at], V::LANES);
                }
                for (at, count) in chunks(paired..channels, V::LANES) {
                    self.tile::<V, R, 1>([pixel, at], count);
                }
            }
        });
    }

    /// Computes `R` pixels by `N` vectors of `count` channels each.
    #[inline(always)]
    unsafe fn tile<V: Simd, const R: usize, const N: usize>(&self, [top, at]: [usize; 2], count: usize) {
        let (image, weights) = (self.image.in_row(top, at), self.weights.at(at));
        let read = |tap: &Segment, pixel: usize, vector: usize| {
            image.wrapping_offset(tap.left).step(pixel, self.image.row).at(vector * V::LANES)
        };
        let mut tile = [[V::splat(C::START); N]; R];
        if C::WEIGHTED {
            // Three taps in a row share their inputs with the neighbouring pixels, so each is loaded once.
            for triple in self.triples.as_chunks::<3>().0 {
                for vector in 0..N {
                    let ([a, b, c], weights) = (triple, weights.at(vector * V::LANES));
                    let three = [
                        V::load(weights.at(a.right)),
                        V::load(weights.at(b.right)),
                        V::load(weights.at(c.right)),
                    ];
                    for place in 0..R + 2 {
                        let input = self.load(read(&triple[0], place, vector), count);
                        for tap in 0..3 {
                            if let Some(row) = tile.get_mut(place.wrapping_sub(tap)) {
                                row[vector] = C::combine(row[vector], input, three[tap]);
                            }
                        }
                    }
                }
            }
        }
        for tap in self.taps {
            let mut tap_weights = [V::zero(); N];
            for vector in 0..if C::WEIGHTED { N } else { 0 } {
                tap_weights[vector] = V::load(weights.at(tap.right + vector * V::LANES));
            }
            for_tile!(tile, |value, pixel, vector| {
                *value = C::combine(*value, self.load(read(tap, pixel, vector), count), tap_weights[vector]);
            });
        }
        if C::DIVIDES {
            for_tile!(tile, |value, _pixel, _vector| *value = value.div(V::splat(self.divisor)));
        }
        self.prefix.apply(&mut tile, [top, at], count);
        let to = self.to.corner(top, at);
        for_tile!(tile, |value, pixel, vector| value.store_up_to(to.in_row(pixel, vector * V::LANES), count));
    }
}

impl<C: Combine> Tasks for Channelwise<C> {
    fn count(&self) -> usize {
        self.strips.blocks()
    }

    fn scratch(&self) -> usize {
        self.weights.as_ref().map_or(0, |weights| weights.scratch(self.channels.len))
    }

    unsafe fn run<V: Simd>(&self, task: usize, origin: &Cursor, scratch: *mut f32) {
        let weights = match self.weights.as_ref().filter(|_| C::WEIGHTED) {
            Some(weights) => weights.panels::<V>(origin, 0, 0..self.channels.len, scratch),
            None => scratch,
        };
        self.strips.visit(task, origin, |strip| self.strip::<V>(strip, weights));
    }
}
