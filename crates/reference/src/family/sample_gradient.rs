//! The gradients of the ops that sample images at points known only at run time.

use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};
use tensor::TensorType;

use super::grid_sample::{GridSample, Taps};
use super::roi_pool::RoiPool;
use super::window::area;
use crate::definition::Evaluate;
use crate::error::{invalid, require};
use crate::operands::{Operands, Output};
use crate::{Definition, Error};

/// Takes the inputs of an op that samples images, and then the gradient of its result. Gives that of one input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum SampleGradient {
    /// Of the images that a grid samples.
    Images(GridSample),
    /// Of the grid.
    Grid(GridSample),
    /// Of the images whose regions are pooled.
    Pooled(RoiPool),
}

impl SampleGradient {
    fn forward(&self) -> &dyn Definition {
        match self {
            Self::Images(op) | Self::Grid(op) => op,
            Self::Pooled(op) => op,
        }
    }
}

impl Definition for SampleGradient {
    fn name(&self) -> &'static str {
        match self {
            Self::Images(_) => "GridSampleGradient",
            Self::Grid(_) => "GridGradient",
            Self::Pooled(_) => "RoiPoolGradient",
        }
    }

    fn attributes(&self) -> String {
        self.forward().attributes()
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        let (&gradient, inputs) = inputs.split_last().ok_or_else(|| invalid!("it needs inputs"))?;
        let result = self.forward().infer(inputs)?.remove(0);
        require!(*gradient == result, "the result is {result}, but its gradient is {gradient}");
        Ok(vec![inputs[usize::from(matches!(self, Self::Grid(_)))].clone()])
    }
}

impl Evaluate for SampleGradient {
    fn run(&self, io: Operands<'_>) -> Result<(), Error> {
        io.output.bytes.fill(0);
        match *self {
            Self::Images(sampler) => of_sampling(sampler, false, io),
            Self::Grid(sampler) => of_sampling(sampler, true, io),
            Self::Pooled(pool) => return of_pooling(pool, io),
        }
        Ok(())
    }
}

#[inline]
fn add(sums: &mut Output<'_>, index: usize, term: f64) {
    sums.set(index, sums.float(index) + term);
}

fn of_sampling(sampler: GridSample, of_grid: bool, mut io: Operands<'_>) {
    let [images, grid, gradient] = io.inputs.first();
    let (channels, lens, area) = (images.shape[1], &images.shape[2..], area(images.shape));
    let (points, mut taps) = (grid.shape[1..=lens.len()].iter().product::<usize>(), Taps::new());
    for number in 0..images.shape[0] * points {
        let planes = (number / points * channels..).take(channels);
        let planes = planes.map(|plane| (plane * area, gradient.float(plane * points + number % points)));
        if !of_grid {
            sampler.find_taps(&mut taps, lens, grid, number, None);
            for (start, factor) in planes {
                for &(at, weight) in taps.all() {
                    add(&mut io.output, start + at, weight * factor);
                }
            }
            continue;
        }
        for coordinate in 0..lens.len() {
            sampler.find_taps(&mut taps, lens, grid, number, Some(coordinate));
            let slope = |start: usize| {
                taps.all().iter().map(|&(at, weight)| weight * images.float(start + at)).sum::<f64>()
            };
            let total = planes.clone().map(|(start, factor)| factor * slope(start)).sum();
            io.output.set(number * lens.len() + coordinate, total);
        }
    }
}

fn of_pooling(pool: RoiPool, mut io: Operands<'_>) -> Result<(), Error> {
    let [images, regions, examples, gradient] = io.inputs.first();
    let (channels, lens) = (images.shape[1], [images.shape[2], images.shape[3]]);
    let (bins, mut taps) = (pool.bins[0] * pool.bins[1], Taps::new());
    for region in 0..regions.shape[0] {
        let example = RoiPool::example(examples.scalar(region), images.shape[0])?;
        for number in 0..bins {
            let bin = pool.bin(regions, region, number, lens);
            for channel in 0..channels {
                let factor = gradient.float((region * channels + channel) * bins + number);
                let start = (example * channels + channel) * lens[0] * lens[1];
                let (mut largest, mut largest_tap) = (bin.start, None);
                bin.visit(&mut taps, |taps| {
                    for &(at, weight) in taps.all() {
                        let term = weight * images.float(start + at);
                        if !bin.largest {
                            add(&mut io.output, start + at, weight * factor / bin.count);
                        } else if term > largest || term.is_nan() {
                            (largest, largest_tap) = (term, Some((at, weight)));
                        }
                    }
                });
                if let Some((at, weight)) = largest_tap {
                    add(&mut io.output, start + at, weight * factor);
                }
            }
        }
    }
    Ok(())
}
