//! Pooling regions of interest to one size.

use std::ops::Range;

use ir_core::TensorType;
use regions::Reads;

use super::sample::{GridSample, Interpolation, PaddingMode, Taps};
use crate::error::{invalid, require};
use crate::evaluator::{elements, elements_mut};
use crate::rules::{exactly, same_float};
use crate::scalar::{Real, with_float};
use crate::{Backward, Error, Evaluator, Operator, SampleGradient, Scalar, Signature};

/// The most samples that may be asked for along one side of a bin.
const MAX_SAMPLES: usize = 256;

const BILINEAR: GridSample =
    GridSample { interpolation: Interpolation::Linear, beyond: PaddingMode::Edge, align_corners: false };

/// What becomes of a region's bins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RoiKind {
    /// Bilinear samples, evenly spread. Those more than one element outside the image are zero.
    Aligned {
        /// How many there are along each side of a bin. Zero is one for each element that it spans.
        samples: usize,
        /// Takes not the mean but the largest of the weighted elements that the samples are sums of, as ONNX's
        /// tests and ONNX Runtime do.
        largest: bool,
        /// Whole coordinates lie between elements. Otherwise they lie on them, and no region is under one wide.
        half_pixel: bool,
    },
    /// The largest element that a bin touches, or zero, once the region is rounded to whole elements.
    Rounded,
}

/// Cuts regions of images `[batch, channels, height, width]` into bins, and gives `[regions, channels, ..bins]`.
///
/// The second input has each region's left, top, right and bottom, and the third the number of its image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RoiPool {
    /// What becomes of a bin.
    pub kind: RoiKind,
    /// How many bins there are down and across.
    pub bins: [usize; 2],
    /// What the regions' coordinates are multiplied by.
    pub scale: Scalar,
}

/// The places along one side of a bin: `first + step * index`, for `count` indices.
struct Places {
    first: f64,
    step: f64,
    count: f64,
    /// Indices that include all those near the image, so that a huge region takes no more time.
    near: Range<u64>,
}

impl Places {
    fn inside(&self, len: usize) -> impl Iterator<Item = f64> {
        let places = self.near.clone().map(|index| self.first + self.step * index as f64);
        places.filter(move |place| (-1.0..=len as f64).contains(place))
    }
}

/// The samples of one bin.
pub(super) struct Bin {
    sides: [Places; 2],
    lens: [usize; 2],
    sampler: GridSample,
    pub(super) largest: bool,
    /// How many there are, with those outside the image.
    pub(super) count: f64,
    /// The result before any of those inside.
    pub(super) start: f64,
}

impl Bin {
    pub(super) fn visit(&self, taps: &mut Taps, mut visit: impl FnMut(&Taps)) {
        let Self { sides: [down, across], lens: [height, width], sampler, .. } = self;
        for y in down.inside(*height) {
            for x in across.inside(*width) {
                taps.clear();
                taps.extend(y.clamp(0.0, *height as f64 - 1.0), *height, *sampler);
                taps.extend(x.clamp(0.0, *width as f64 - 1.0), *width, *sampler);
                visit(taps);
            }
        }
    }

    /// Pools it in each channel of an image.
    fn pool<T: Real>(&self, image: &[T], taps: &mut Taps, totals: &mut [f64]) {
        totals.fill(self.start);
        self.visit(taps, |taps| {
            for (total, plane) in totals.iter_mut().zip(image.chunks_exact(self.lens[0] * self.lens[1])) {
                *total = if self.largest {
                    taps.terms(plane)
                        .fold(*total, |most, term| if term > most || term.is_nan() { term } else { most })
                } else {
                    *total + taps.terms(plane).sum::<f64>() / self.count
                };
            }
        });
    }
}

impl RoiPool {
    /// Bins are found in `f32`, where a span that should be whole more often is.
    fn places(self, ends: [f64; 2], bin: usize, bins: usize, len: usize) -> Places {
        let [start, end] = ends.map(|end| (end * self.scale.to_f64()) as f32);
        let RoiKind::Aligned { samples, half_pixel, .. } = self.kind else {
            let width = (end.round() - start.round() + 1.0).max(1.0) / bins as f32;
            let [first, end] = [(bin as f32 * width).floor(), ((bin + 1) as f32 * width).ceil()]
                .map(|bound| ((bound + start.round()) as u64).min(len as u64));
            return Places {
                first: 0.0,
                step: 1.0,
                count: end.saturating_sub(first) as f64,
                near: first..end,
            };
        };
        let (start, width) =
            if half_pixel { (start - 0.5, end - start) } else { (start, (end - start).max(1.0)) };
        let width = f64::from(width / bins as f32);
        let count = if samples > 0 { samples as f64 } else { width.ceil().max(0.0) };
        let step = width / count;
        let first = f64::from(start) + bin as f64 * width + step / 2.0;
        if samples > 0 {
            return Places { first, step, count, near: 0..samples as u64 };
        }
        // Here there is one place, or steps of over a half.
        let from = ((-1.0 - first) / step).min(count - 1.0) as u64;
        Places { first, step, count, near: from..from.saturating_add(2 * len as u64 + 4).min(count as u64) }
    }

    /// A bin, by its row-major number, of the region with this left, top, right and bottom.
    pub(super) fn bin(self, [left, top, right, bottom]: [f64; 4], bin: usize, lens: [usize; 2]) -> Bin {
        let [down, across] = self.bins;
        let sides = [
            self.places([top, bottom], bin / across, down, lens[0]),
            self.places([left, right], bin % across, across, lens[1]),
        ];
        let largest = !matches!(self.kind, RoiKind::Aligned { largest: false, .. });
        let sampler = match self.kind {
            RoiKind::Rounded => GridSample { interpolation: Interpolation::Nearest, ..BILINEAR },
            _ => BILINEAR,
        };
        let count = sides[0].count * sides[1].count;
        let inside = (sides[0].inside(lens[0]).count() * sides[1].inside(lens[1]).count()) as f64;
        let start = if largest && inside == count && count > 0.0 { f64::NEG_INFINITY } else { 0.0 };
        Bin { sides, lens, sampler, largest, count, start }
    }

    pub(super) fn example(index: Scalar, batch: usize) -> Result<usize, Error> {
        let example = usize::try_from(index.to_int()).ok().filter(|&example| example < batch);
        example.ok_or_else(|| invalid!("index {index} is out of range for a batch of {batch}"))
    }

    fn evaluator_for<T: Real>(self, signature: &Signature<'_>) -> Evaluator {
        let (shape, index_type) = (&signature.inputs()[0].shape, signature.inputs()[2].dtype);
        let (batch, channels, lens, [down, across]) = (shape[0], shape[1], [shape[2], shape[3]], self.bins);
        Evaluator::new(signature, move |io| {
            let (images, regions) =
                (elements::<T>(io.inputs[0])?, elements::<T>(io.inputs[1])?.as_chunks::<4>().0);
            let (totals, mut taps) = (elements_mut::<f64>(io.scratch)?, Taps::new());
            let results = elements_mut::<T>(io.outputs[0])?.chunks_exact_mut(channels * down * across);
            for (number, (region, result)) in regions.iter().zip(results).enumerate() {
                let example = Self::example(Scalar::read(index_type, io.inputs[2], number), batch)?;
                let image = &images[example * channels * lens[0] * lens[1]..];
                for bin in 0..down * across {
                    self.bin(region.map(T::widen), bin, lens).pool(image, &mut taps, totals);
                    let cells = result[bin..].iter_mut().step_by(down * across);
                    cells.zip(&*totals).for_each(|(cell, &total)| *cell = T::narrow(total));
                }
            }
            Ok(())
        })
        .with_scratch(channels.saturating_mul(size_of::<f64>()))
    }
}

impl Operator for RoiPool {
    fn name(&self) -> &str {
        if self.kind == RoiKind::Rounded { "MaxRoiPool" } else { "RoiAlign" }
    }

    fn attributes(&self) -> String {
        format!("{:?}, {} x {}, scale {}", self.kind, self.bins[0], self.bins[1], self.scale)
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        let [images, regions, examples] = exactly(inputs)?;
        require!(
            images.shape.len() == 4 && !images.shape[2..].contains(&0),
            "{images} is not a batch of images"
        );
        require!(
            examples.dtype.is_integer()
                && examples.shape.len() == 1
                && *regions.shape == [examples.shape[0], 4],
            "{regions} and {examples} are not four coordinates and an index for each region"
        );
        if let RoiKind::Aligned { samples, .. } = self.kind {
            require!(
                samples <= MAX_SAMPLES,
                "it takes {samples} samples a side, and the limit is {MAX_SAMPLES}"
            );
        }
        let shape = [examples.shape[0], images.shape[1], self.bins[0], self.bins[1]];
        Ok(vec![TensorType::new(same_float(&[images, regions])?, shape)])
    }

    fn evaluator(&self, signature: &Signature<'_>) -> Result<Evaluator, Error> {
        Ok(with_float!(signature.inputs()[0].dtype, T => self.evaluator_for::<T>(signature)))
    }

    fn backward(&self, b: &mut Backward<'_>) -> Result<(), Error> {
        // As in other frameworks, the regions count as given.
        let inputs = [b.inputs(), b.gradients()].concat();
        b.give(0, |b| b.apply(SampleGradient::Pooled(*self), &inputs))
    }

    fn reads(&self, _signature: &Signature<'_>, input: usize, axis: usize) -> Option<Reads> {
        Some(if matches!((input, axis), (0, 1) | (1.., 0)) { Reads::Same(axis) } else { Reads::All })
    }

    fn flops(&self, signature: &Signature<'_>) -> u64 {
        let side = match self.kind {
            RoiKind::Aligned { samples: samples @ 1.., .. } => samples as u64,
            // The regions are not known, so say that each is the whole image.
            _ => signature.inputs()[0].shape[2].div_ceil(self.bins[0].max(1)) as u64,
        };
        (signature.outputs()[0].shape.element_count() as u64)
            .saturating_mul(side.saturating_mul(side).saturating_mul(8))
    }
}
