//! Sliding windows, cut into strips of pixels that all see the same taps.
//!
//! Within a strip no tap falls in the padding and pixels are evenly spaced, so a strip is a plain strided
//! matrix: there is no im2col, no table of pointers, and no work spent on zeros.

use core::ops::Range;

use serde::{Deserialize, Serialize};

use crate::View;
use crate::error::{Error, Result, ensure};
use crate::gemm::{TILE_ROWS, row_cost};
use crate::list::List;
use crate::nest::{Axis, Cursor, Partition, simplified};

/// The slot of the image that windows slide over.
pub(crate) const IMAGE: usize = 1;
/// Up to this many input channels may lie apart, as in the planes of a picture.
pub(crate) const FEW_CHANNELS: usize = 8;
/// Sizes and pads are below this, so that their products cannot overflow.
const LIMIT: usize = 1 << 20;

/// How a window slides over an image, down and then across.
///
/// The output's shape says how far it goes, so only the padding before the image is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Window {
    /// The distance between windows.
    pub strides: [usize; 2],
    /// The distance between taps.
    pub dilations: [usize; 2],
    /// The padding above and to the left. For a transposed convolution, the output that is cut off there.
    pub pads: [usize; 2],
    /// The stride, the dilation and the padding across planes, for a convolution in three dimensions.
    pub across_planes: [usize; 3],
}

impl Window {
    /// Describes a window.
    pub fn new(strides: [usize; 2], dilations: [usize; 2], pads: [usize; 2]) -> Self {
        Self { strides, dilations, pads, across_planes: [1, 1, 0] }
    }

    pub(crate) fn check(&self, taps: [usize; 2]) -> Result<()> {
        let Self { strides, dilations, pads, across_planes: [stride, dilation, pad] } = *self;
        let (sizes, pads) = ([strides, dilations, taps, [stride, dilation]], [pads[0], pads[1], pad]);
        let sizes = sizes.as_flattened();
        ensure!(
            sizes.iter().all(|n| (1..LIMIT).contains(n)),
            "a window's sizes must be 1 to {LIMIT}: {sizes:?}"
        );
        ensure!(pads.iter().all(|&n| n < LIMIT), "a window's pads must be below {LIMIT}: {pads:?}");
        Ok(())
    }
}

impl Default for Window {
    fn default() -> Self {
        Self::new([1, 1], [1, 1], [0, 0])
    }
}

/// The third axis of a window and its input.
#[derive(Clone, Copy)]
pub(crate) struct Planes {
    pub(crate) taps: usize,
    pub(crate) len: usize,
    pub(crate) stride: isize,
}

impl Planes {
    pub(crate) const ONE: Self = Self { taps: 1, len: 1, stride: 0 };
}

/// A window with its size, between an input and an output.
#[derive(Clone, Copy)]
pub(crate) struct Sliding {
    pub(crate) window: Window,
    pub(crate) taps: [usize; 2],
    pub(crate) input: [usize; 2],
    pub(crate) input_strides: [isize; 3],
    /// The size of the input's elements.
    pub(crate) element_bytes: isize,
    pub(crate) planes: Planes,
    pub(crate) transposed: bool,
    /// The padding after the image, if it matters where that ends.
    pub(crate) end_pads: Option<[usize; 2]>,
}

impl Sliding {
    /// A convolution's window over an input, where both views have an axis of planes.
    pub(crate) fn of_conv(window: Window, input: &View, weights: &View, transposed: bool) -> Self {
        Self {
            window,
            taps: weights.matrix_dims(),
            input: input.matrix_dims(),
            input_strides: [0, 3, 4].map(|axis| input.strides[axis]),
            element_bytes: input.element.size() as isize,
            planes: Planes { taps: weights.dims[2], len: input.dims[2], stride: input.strides[2] },
            transposed,
            end_pads: None,
        }
    }

    /// The same, with the planes in place of the lines.
    fn across_planes(mut self) -> Self {
        let Window { strides, dilations, pads, across_planes } = &mut self.window;
        [strides[0], dilations[0], pads[0]] = *across_planes;
        let Planes { taps, len, stride } = self.planes;
        (self.taps[0], self.input[0], self.input_strides[1]) = (taps, len, stride);
        Self { end_pads: None, ..self }
    }

    fn check(&self) -> Result<()> {
        self.window.check(self.taps)?;
        let end_pads = self.end_pads.unwrap_or_default();
        ensure!(end_pads.iter().all(|&n| n < LIMIT), "a window's pads must be below {LIMIT}: {end_pads:?}");
        Ok(())
    }
}

/// A tap along one axis.
#[derive(Clone, Copy)]
pub(crate) struct Tap {
    pub(crate) index: usize,
    /// In elements, from a pixel's place in the input.
    pub(crate) offset: isize,
}

/// Evenly spaced outputs along one axis that see the same taps.
pub(crate) struct Run {
    phase: usize,
    /// Step `j` is output `phase + j * period`.
    steps: Range<usize>,
    pub(crate) taps: List<Tap>,
    /// The taps that fall on the image or its padding.
    pub(crate) padded_taps: usize,
}

struct Runs {
    runs: List<Run>,
    period: usize,
    /// Moves all operands but the input by one output.
    outputs: Axis,
    /// Moves all operands by one step.
    step: Axis,
}

impl Runs {
    fn new(sliding: &Sliding, axis: usize, outputs: Axis) -> Self {
        let Window { strides, dilations, pads, .. } = sliding.window;
        let [stride, dilation, pad, len] =
            [strides[axis], dilations[axis], pads[axis], sliding.input[axis]].map(|n| n as isize);
        let pixel = sliding.input_strides[axis + 1];
        let (period, advance) = if sliding.transposed { (strides[axis], 1) } else { (1, stride) };
        let padded_end = sliding.end_pads.map_or(0, |pads| len + pads[axis] as isize);
        let mut runs = List::new();
        for phase in 0..period.min(outputs.len) {
            let count = (outputs.len - phase).div_ceil(period);
            // Where each tap falls at step 0, and the first step at which it reaches a position.
            let place = |index: usize| match index as isize * dilation - pad {
                place if sliding.transposed => {
                    Some(phase as isize - place).filter(|p| p % stride == 0).map(|p| p / stride)
                }
                place => Some(place),
            };
            let reaches = |place: isize, goal: isize| {
                ((goal - place).max(0) as usize).div_ceil(advance as usize).min(count)
            };
            let taps: List<_> =
                (0..sliding.taps[axis]).filter_map(|index| Some((index, place(index)?))).collect();
            let changes =
                taps.iter().flat_map(|&(_, place)| [0, len, padded_end].map(|goal| reaches(place, goal)));
            let mut cuts: List<_> = changes.chain([0, count]).collect();
            cuts.sort_unstable();
            cuts.dedup();
            runs.extend(cuts.windows(2).map(|cut| {
                let moved = cut[0] as isize * advance;
                let inside = taps.iter().filter(|(_, place)| (0..len).contains(&(place + moved)));
                Run {
                    phase,
                    steps: cut[0]..cut[1],
                    taps: inside
                        .map(|&(index, place)| Tap { index, offset: place.wrapping_mul(pixel) })
                        .collect(),
                    padded_taps: taps.iter().filter(|(_, place)| place + moved < padded_end).count(),
                }
            }));
        }
        let mut step =
            Axis { steps: outputs.steps.map(|step| step.wrapping_mul(period as isize)), ..outputs };
        step.steps[IMAGE] = pixel.wrapping_mul(advance * sliding.element_bytes);
        Self { runs, period, outputs, step }
    }

    /// The steps of a run that lie within some outputs.
    fn clip(&self, run: &Run, outputs: &Range<usize>) -> Range<usize> {
        let step = |output: usize| output.saturating_sub(run.phase).div_ceil(self.period);
        step(outputs.start).max(run.steps.start)..step(outputs.end).min(run.steps.end)
    }
}

/// Pixels that see the same taps.
pub(crate) struct Strip<'a> {
    /// Which taps, as an index into [`Strips::classes`].
    pub(crate) class: usize,
    pub(crate) first: Cursor,
    pub(crate) step: &'a Axis,
    pub(crate) pixels: usize,
}

/// All the output pixels of a batch of images, in blocks.
pub(crate) struct Strips {
    images: Axis,
    planes: Runs,
    down: Runs,
    /// For each run of planes, the runs down with the taps of all those planes.
    faces: List<Run>,
    across: Runs,
    /// Over the lines of all the planes of all the images.
    bands: Partition,
    spans: Partition,
}

impl Strips {
    /// `axes` are the output's images, lines and pixels.
    pub(crate) fn new(mut sliding: Sliding, planes: Axis, mut axes: [Axis; 3]) -> Result<Self> {
        const MOST_TAPS: usize = 1 << 22;
        sliding.check().and(sliding.across_planes().check())?;
        let Window { strides, pads, across_planes, .. } = sliding.window;
        let same_size = sliding.input == [axes[1].len, axes[2].len] && !sliding.input.contains(&0);
        let is_flat = (planes.len, sliding.planes.len, sliding.planes.taps, across_planes[2]) == (1, 1, 1, 0);
        if is_flat && same_size && sliding.taps == [1, 1] && strides == [1, 1] && pads == [0, 0] {
            // Pixels do not meet their neighbours, so lines and images can join into one long line.
            axes.iter_mut()
                .zip(sliding.input_strides)
                .for_each(|(axis, stride)| axis.steps[IMAGE] = stride * sliding.element_bytes);
            let joined = simplified(axes);
            axes = [Axis::ONCE; 3];
            axes[3 - joined.len()..].copy_from_slice(&joined);
            sliding.input = [axes[1].len, axes[2].len];
            sliding.input_strides =
                axes.each_mut().map(|axis| core::mem::take(&mut axis.steps[IMAGE]) / sliding.element_bytes);
        }
        let [mut images, lines, pixels] = axes;
        images.steps[IMAGE] = sliding.input_strides[0] * sliding.element_bytes;
        // Each different overlap with the padding gets a list of taps, and those must not fill the memory.
        let too_many = Error::WindowTooLarge(sliding.taps);
        let listed = |taps: usize, outputs: usize| taps.saturating_mul(outputs.min(3 * taps + 1));
        let sides = [(sliding.planes.taps, planes), (sliding.taps[0], lines), (sliding.taps[1], pixels)];
        if sides.iter().any(|(taps, outputs)| listed(*taps, outputs.len) > 16 * MOST_TAPS) {
            return Err(too_many);
        }
        let planes = Runs::new(&sliding.across_planes(), 0, planes);
        let (down, across) = (Runs::new(&sliding, 0, lines), Runs::new(&sliding, 1, pixels));
        let listed = |runs: &Runs| runs.runs.iter().map(|run| run.taps.len().max(1)).sum::<usize>();
        if [&planes, &down, &across].map(listed).into_iter().fold(1, usize::saturating_mul) > MOST_TAPS {
            return Err(too_many);
        }
        let face = |z: &Run, y: &Run| {
            let pairs = z.taps.iter().flat_map(|z| y.taps.iter().map(move |y| (z, y)));
            let taps = pairs.map(|(z, y)| Tap {
                index: z.index * sliding.taps[0] + y.index,
                offset: z.offset + y.offset,
            });
            Run { taps: taps.collect(), steps: y.steps.clone(), ..*y }
        };
        let faces = planes.runs.iter().flat_map(|z| down.runs.iter().map(move |y| face(z, y))).collect();
        let (bands, spans) = (
            Partition::new(images.len * planes.outputs.len * lines.len, 1, 1),
            Partition::new(pixels.len, 1, 1),
        );
        Ok(Self { images, planes, down, faces, across, bands, spans })
    }

    /// Cuts the pixels into about this many blocks, and returns how many there are.
    pub(crate) fn cut(&mut self, blocks: usize, threads: usize) -> usize {
        let (lines, width) =
            (self.images.len * self.planes.outputs.len * self.down.outputs.len, self.across.outputs.len);
        // The sides of a narrow image are computed as vertical strips, which should not be cut short.
        let has_sides = self.across.runs.len() > self.across.period && width < 16 * TILE_ROWS;
        let tall = if has_sides { (lines / 2).clamp(1, 4) } else { 1 } * self.down.period;
        let most = lines / tall;
        let most = if most > threads { most - most % threads } else { most };
        self.bands = Partition::new(lines, self.down.period, blocks.min(most));
        let spans = (blocks / self.bands.parts.max(1)).min(if has_sides && lines > 1 { 1 } else { width });
        self.spans = Partition::new(width, TILE_ROWS * self.across.period, spans);
        self.blocks()
    }

    pub(crate) fn blocks(&self) -> usize {
        self.bands.parts * self.spans.parts
    }

    pub(crate) fn pixels(&self, block: usize) -> usize {
        self.bands.part(block / self.spans.parts).len() * self.spans.part(block % self.spans.parts).len()
    }

    /// Each combination of taps down and across that some pixel sees.
    pub(crate) fn classes(&self) -> impl Iterator<Item = (&Run, &Run)> {
        self.faces.iter().flat_map(|down| self.across.runs.iter().map(move |across| (down, across)))
    }

    pub(crate) fn visit(&self, block: usize, origin: &Cursor, mut visit: impl FnMut(&Strip<'_>)) {
        let Self { planes, down, across, .. } = self;
        let (band, span) =
            (self.bands.part(block / self.spans.parts), self.spans.part(block % self.spans.parts));
        let height = down.outputs.len;
        for image in band.start / height..band.end.div_ceil(height) {
            let lines = band.start.saturating_sub(image * height)..band.end - image * height;
            let (image, plane) = (image / planes.outputs.len, image % planes.outputs.len);
            let steps = planes.runs.iter().map(|z| (z, planes.clip(z, &(plane..plane + 1))));
            let Some((face, (z, zs))) = steps.enumerate().find(|(_, (_, zs))| !zs.is_empty()) else {
                continue;
            };
            let origin = origin
                .along(&self.images, image)
                .along(&planes.outputs, z.phase)
                .along(&planes.step, zs.start);
            let pairs = down.runs.iter().flat_map(|y| across.runs.iter().map(move |x| (y, x)));
            for (class, (y, x)) in (face * down.runs.len() * across.runs.len()..).zip(pairs) {
                let (ys, xs) = (down.clip(y, &lines), across.clip(x, &span));
                if ys.is_empty() || xs.is_empty() {
                    continue;
                }
                let mut first = origin;
                for (runs, run, start) in [(down, y, ys.start), (across, x, xs.start)] {
                    first = first.along(&runs.outputs, run.phase).along(&runs.step, start);
                }
                let (tall, wide) = ((&down.step, ys.len()), (&across.step, xs.len()));
                let is_across = row_cost(wide.1) * tall.1 <= row_cost(tall.1) * wide.1;
                let ((next, strips), (step, pixels)) = if is_across { (tall, wide) } else { (wide, tall) };
                let mut strip = Strip { class, first, step, pixels };
                for _ in 0..strips {
                    visit(&strip);
                    strip.first = strip.first.along(next, 1);
                }
            }
        }
    }
}
