//! The gradients of the ops that sample images at places known only at run time.

use ir_core::TensorType;
use regions::Reads;

use super::sample::Taps;
use super::{GridSample, RoiPool};
use crate::error::{invalid, require};
use crate::evaluator::{elements, elements_mut};
use crate::scalar::{Real, with_float};
use crate::{Error, Evaluator, Operator, Scalar, Signature};

/// Takes the inputs of an op that samples images, and then the gradient of its result. Gives that of one input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SampleGradient {
    /// Of the images that a grid samples.
    Images(GridSample),
    /// Of the grid.
    Grid(GridSample),
    /// Of the images whose regions are pooled.
    Pooled(RoiPool),
}

fn add<T: Real>(sum: &mut T, term: f64) {
    *sum = T::narrow(sum.widen() + term);
}

impl SampleGradient {
    fn forward(&self) -> &dyn Operator {
        match self {
            Self::Images(op) | Self::Grid(op) => op,
            Self::Pooled(op) => op,
        }
    }

    fn sampled<T: Real>(sampler: GridSample, of_grid: bool, signature: &Signature<'_>) -> Evaluator {
        let (image, grid) = (signature.inputs()[0].shape.clone(), signature.inputs()[1].clone());
        let (channels, rank, area) = (image[1], image.len() - 2, image[2..].iter().product::<usize>());
        let points: usize = grid.shape[1..=rank].iter().product();
        Evaluator::new(signature, move |io| {
            let (images, gradient, mut taps) =
                (elements::<T>(io.inputs[0])?, elements::<T>(io.inputs[2])?, Taps::new());
            io.outputs[0].fill(0);
            for number in 0..image[0] * points {
                let point =
                    |coordinate| Scalar::read(grid.dtype, io.inputs[1], number * rank + coordinate).to_f64();
                let planes = (number / points * channels..).take(channels);
                let planes =
                    planes.map(|plane| (plane * area, gradient[plane * points + number % points].widen()));
                if !of_grid {
                    sampler.place(&mut taps, &image[2..], point, None);
                    let sums = elements_mut::<T>(io.outputs[0])?;
                    for (start, factor) in planes {
                        taps.all()
                            .iter()
                            .for_each(|&(at, weight)| add(&mut sums[start + at], weight * factor));
                    }
                    continue;
                }
                for coordinate in 0..rank {
                    sampler.place(&mut taps, &image[2..], point, Some(coordinate));
                    let terms = planes
                        .clone()
                        .map(|(start, factor)| factor * taps.terms(&images[start..]).sum::<f64>());
                    Scalar::Float(terms.sum()).write(grid.dtype, io.outputs[0], number * rank + coordinate);
                }
            }
            Ok(())
        })
    }

    fn pooled<T: Real>(pool: RoiPool, signature: &Signature<'_>) -> Evaluator {
        let (shape, index_type) = (signature.inputs()[0].shape.clone(), signature.inputs()[2].dtype);
        let (channels, lens, bins) = (shape[1], [shape[2], shape[3]], pool.bins[0] * pool.bins[1]);
        let area = lens[0] * lens[1];
        Evaluator::new(signature, move |io| {
            io.outputs[0].fill(0);
            let (images, gradient) = (elements::<T>(io.inputs[0])?, elements::<T>(io.inputs[3])?);
            let (sums, mut taps) = (elements_mut::<T>(io.outputs[0])?, Taps::new());
            for (number, region) in elements::<T>(io.inputs[1])?.as_chunks::<4>().0.iter().enumerate() {
                let example = RoiPool::example(Scalar::read(index_type, io.inputs[2], number), shape[0])?;
                for (bin, channel) in
                    (0..bins).flat_map(|bin| (0..channels).map(move |channel| (bin, channel)))
                {
                    let (bin, factor) = (
                        pool.bin(region.map(T::widen), bin, lens),
                        gradient[(number * channels + channel) * bins + bin].widen(),
                    );
                    let (start, mut most, mut winner) =
                        ((example * channels + channel) * area, bin.start, None);
                    bin.visit(&mut taps, |taps| {
                        for (&(at, weight), term) in taps.all().iter().zip(taps.terms(&images[start..])) {
                            if !bin.largest {
                                add(&mut sums[start + at], weight * factor / bin.count);
                            } else if term > most || term.is_nan() {
                                (most, winner) = (term, Some((at, weight)));
                            }
                        }
                    });
                    winner.into_iter().for_each(|(at, weight)| add(&mut sums[start + at], weight * factor));
                }
            }
            Ok(())
        })
    }
}

impl Operator for SampleGradient {
    fn name(&self) -> &str {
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

    fn evaluator(&self, signature: &Signature<'_>) -> Result<Evaluator, Error> {
        Ok(with_float!(signature.inputs()[0].dtype, T => match *self {
            Self::Images(sampler) => Self::sampled::<T>(sampler, false, signature),
            Self::Grid(sampler) => Self::sampled::<T>(sampler, true, signature),
            Self::Pooled(pool) => Self::pooled::<T>(pool, signature),
        }))
    }

    fn reads(&self, _signature: &Signature<'_>, input: usize, axis: usize) -> Option<Reads> {
        let is_kept = matches!(
            (self, input, axis),
            (Self::Images(_) | Self::Grid(_), _, 0)
                | (Self::Images(_), 0 | 2, 1)
                | (Self::Pooled(_), 0 | 3, 1)
        );
        Some(if is_kept { Reads::Same(axis) } else { Reads::All })
    }

    fn flops(&self, signature: &Signature<'_>) -> u64 {
        let inputs = &signature.inputs()[..signature.inputs().len() - 1];
        Signature::infer(self.forward(), inputs.iter().copied())
            .map_or(0, |forward| self.forward().flops(&forward))
    }
}
