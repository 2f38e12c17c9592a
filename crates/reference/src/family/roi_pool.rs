//! Pooling regions of interest to one size.

use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};
use core::ops::Range;

use serde::{Deserialize, Serialize};
use tensor::{Scalar, TensorType};

use super::grid_sample::{GridSample, Interpolation, PaddingMode, Taps};
use crate::definition::{Evaluate, Plan};
use crate::error::{invalid, require};
use crate::number::{Real, with_float};
use crate::operands::{Input, Operands, elements, elements_mut};
use crate::shapes::{exactly, same_float};
use crate::{Definition, Error, math};

/// The most samples that may be asked for along one side of a bin.
const MAX_SAMPLES: usize = 256;

const BILINEAR: GridSample =
    GridSample { interpolation: Interpolation::Linear, padding: PaddingMode::Edge, align_corners: false };

/// What becomes of a region's bins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RoiPool {
    /// What becomes of a bin.
    pub kind: RoiKind,
    /// How many bins there are down and across.
    pub bins: [usize; 2],
    /// What the regions' coordinates are multiplied by.
    pub scale: Scalar,
}

/// The sample coordinates along one side of a bin: `first + step * index`, for `count` indices.
struct SamplePoints {
    first: f64,
    step: f64,
    count: f64,
    /// Indices that include all those near the image, so that a huge region takes no more time.
    near: Range<u64>,
}

impl SamplePoints {
    fn inside(&self, len: usize) -> impl Iterator<Item = f64> {
        let points = self.near.clone().map(|index| self.first + self.step * index as f64);
        points.filter(move |point| (-1.0..=len as f64).contains(point))
    }
}

/// The samples of one bin.
pub(super) struct Bin {
    sides: [SamplePoints; 2],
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
    /// Bins are computed in `f32`, where a span that should be a whole number more often rounds to one.
    fn sample_points(self, ends: [f64; 2], bin: usize, bins: usize, len: usize) -> SamplePoints {
        let [start, end] = ends.map(|end| (end * self.scale.to_f64()) as f32);
        let RoiKind::Aligned { samples, half_pixel, .. } = self.kind else {
            let width = (libm::roundf(end) - libm::roundf(start) + 1.0).max(1.0) / bins as f32;
            let [first, end] = [libm::floorf(bin as f32 * width), libm::ceilf((bin + 1) as f32 * width)]
                .map(|bound| ((bound + libm::roundf(start)) as u64).min(len as u64));
            return SamplePoints {
                first: 0.0,
                step: 1.0,
                count: end.saturating_sub(first) as f64,
                near: first..end,
            };
        };
        let (start, width) =
            if half_pixel { (start - 0.5, end - start) } else { (start, (end - start).max(1.0)) };
        let width = f64::from(width / bins as f32);
        let count = if samples > 0 { samples as f64 } else { math::ceil(width).max(0.0) };
        let step = width / count;
        let first = f64::from(start) + bin as f64 * width + step / 2.0;
        if samples > 0 {
            return SamplePoints { first, step, count, near: 0..samples as u64 };
        }
        // Here there is one point, or steps of over a half.
        let from = ((-1.0 - first) / step).min(count - 1.0) as u64;
        SamplePoints {
            first,
            step,
            count,
            near: from..from.saturating_add(2 * len as u64 + 4).min(count as u64),
        }
    }

    /// A bin, by its row-major number, of one of the regions.
    pub(super) fn bin(self, regions: Input<'_>, region: usize, bin: usize, lens: [usize; 2]) -> Bin {
        let [left, top, right, bottom] = [0, 1, 2, 3].map(|side| regions.float(4 * region + side));
        let [down, across] = self.bins;
        let sides = [
            self.sample_points([top, bottom], bin / across, down, lens[0]),
            self.sample_points([left, right], bin % across, across, lens[1]),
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

    fn run_as<T: Real>(self, io: Operands<'_>) -> Result<(), Error> {
        let [images, regions, examples] = io.inputs.first();
        let (shape, bins, images) = (images.shape, self.bins[0] * self.bins[1], elements::<T>(images.bytes)?);
        let (batch, channels, lens) = (shape[0], shape[1], [shape[2], shape[3]]);
        require!(!lens.contains(&0), "an image has no elements");
        let (totals, mut taps) = (elements_mut::<f64>(io.scratch)?, Taps::new());
        for (number, result) in
            elements_mut::<T>(io.output.bytes)?.chunks_exact_mut(channels * bins).enumerate()
        {
            let example = Self::example(examples.scalar(number), batch)?;
            let image = &images[example * channels * lens[0] * lens[1]..];
            for bin in 0..bins {
                self.bin(regions, number, bin, lens).pool(image, &mut taps, totals);
                let cells = result[bin..].iter_mut().step_by(bins);
                cells.zip(&*totals).for_each(|(cell, &total)| *cell = T::narrow(total));
            }
        }
        Ok(())
    }
}

impl Definition for RoiPool {
    fn name(&self) -> &'static str {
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
}

impl Evaluate for RoiPool {
    fn plan(&self, _inputs: &[TensorType], output: &TensorType) -> Result<Plan, Error> {
        Ok(Plan::with_floats(output.shape[1]))
    }

    fn run(&self, io: Operands<'_>) -> Result<(), Error> {
        with_float!(io.output.dtype, T => self.run_as::<T>(io))
    }
}
