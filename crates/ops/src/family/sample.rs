//! Sampling an image between its elements, at points that are known only at run time.

use ir_core::TensorType;
use regions::Reads;

use super::cubic_weight;
use super::window::three;
use crate::error::require;
use crate::evaluator::{elements, elements_mut};
use crate::rules::{exactly, joined, same_float};
use crate::scalar::{Real, with_float};
use crate::{Backward, Error, Evaluator, Operator, SampleGradient, Scalar, Signature};

/// How a value between elements is found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Interpolation {
    /// The nearest element; of two, the one with the even index.
    Nearest,
    /// From two elements along each axis.
    Linear,
    /// From four elements along each axis, by Keys' cubic with the coefficient -0.75.
    Cubic,
}

/// What lies beyond an image's edge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PaddingMode {
    /// Zeros.
    Zeros,
    /// The element at the edge.
    Edge,
    /// The image, mirrored at the coordinates -1 and 1.
    Mirror,
}

/// Samples images `[batch, channels, ..]` of one to three axes at the points of a grid `[batch, .., axes]`, which
/// has as many axes as they do. A point's coordinates run from -1 to 1, and the innermost axis's comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GridSample {
    /// How a value between elements is found.
    pub interpolation: Interpolation,
    /// What lies beyond the edges.
    pub beyond: PaddingMode,
    /// -1 and 1 are the centres of the outermost elements, and not their outer edges.
    pub align_corners: bool,
}

const CUBIC: f64 = -0.75;

/// The derivative of a neighbour's cubic weight by its distance, which is at most two.
fn cubic_slope(distance: f64) -> f64 {
    if distance <= 1.0 {
        distance * (3.0 * (CUBIC + 2.0) * distance - 2.0 * (CUBIC + 3.0))
    } else {
        CUBIC * (distance - 2.0) * (3.0 * distance - 4.0)
    }
}

/// The elements that a sample is made of, by position and weight.
pub(super) struct Taps {
    taps: [(usize, f64); 64],
    count: usize,
}

impl Taps {
    pub(super) fn new() -> Self {
        Self { taps: [(0, 1.0); 64], count: 1 }
    }

    /// Starts a point with no axes.
    pub(super) fn clear(&mut self) {
        (self.taps[0], self.count) = ((0, 1.0), 1);
    }

    /// Adds an inner axis of length `len`, along which the point is at the index `x`.
    pub(super) fn extend(&mut self, x: f64, len: usize, sampler: GridSample) {
        self.extend_by(x, len, sampler, None);
    }

    /// With `rate`, the weights are their derivatives by something that moves `x` at that rate.
    fn extend_by(&mut self, x: f64, len: usize, sampler: GridSample, rate: Option<f64>) {
        // Further out, an `f64` has no fraction.
        let x = x.clamp(-1e15, 1e15);
        let (first, width) = match sampler.interpolation {
            Interpolation::Nearest => (x.round_ties_even(), 1),
            Interpolation::Linear => (x.floor(), 2),
            Interpolation::Cubic => (x.floor() - 1.0, 4),
        };
        let (mut own, mut count) = ([(0, 0.0); 4], 0);
        for tap in (0..width).map(|tap| first + f64::from(tap)) {
            let (distance, side) = ((tap - x).abs(), if tap <= x { 1.0 } else { -1.0 });
            let weight = match (sampler.interpolation, rate) {
                _ if x.is_nan() => x,
                (Interpolation::Nearest, None) => 1.0,
                (Interpolation::Nearest, Some(_)) => 0.0,
                (Interpolation::Linear, None) => 1.0 - distance,
                (Interpolation::Linear, Some(rate)) => -side * rate,
                (Interpolation::Cubic, None) => cubic_weight(distance, CUBIC),
                (Interpolation::Cubic, Some(rate)) => side * rate * cubic_slope(distance),
            };
            let index = match sampler.beyond {
                PaddingMode::Zeros if tap < 0.0 || tap >= len as f64 => continue,
                PaddingMode::Mirror => sampler.mirrored(tap, len),
                _ => tap,
            };
            own[count] = ((index as usize).min(len - 1), weight);
            count += 1;
        }
        // Backwards, so that no tap is overwritten before it is read.
        for outer in (0..self.count).rev() {
            let (position, weight) = self.taps[outer];
            for (inner, (index, share)) in own[..count].iter().enumerate() {
                self.taps[outer * count + inner] = (position * len + index, weight * share);
            }
        }
        self.count *= count;
    }

    pub(super) fn all(&self) -> &[(usize, f64)] {
        &self.taps[..self.count]
    }

    pub(super) fn terms<T: Real>(&self, plane: &[T]) -> impl Iterator<Item = f64> {
        self.all().iter().map(|&(position, weight)| weight * plane[position].widen())
    }
}

impl GridSample {
    /// The index that the coordinate -1 stands for, and how much further 1 is.
    fn span(self, len: usize) -> (f64, f64) {
        if self.align_corners { (0.0, len as f64 - 1.0) } else { (-0.5, len as f64) }
    }

    fn mirrored(self, x: f64, len: usize) -> f64 {
        let (start, width) = self.span(len);
        if width == 0.0 { 0.0 } else { start + width - ((x - start).rem_euclid(2.0 * width) - width).abs() }
    }

    /// Finds the taps of a point, or with `by` the derivatives of their weights by one of its coordinates.
    pub(super) fn place(
        self,
        taps: &mut Taps,
        lens: &[usize],
        point: impl Fn(usize) -> f64,
        by: Option<usize>,
    ) {
        taps.clear();
        for (coordinate, &len) in (0..lens.len()).rev().zip(lens) {
            let (start, width) = self.span(len);
            let rate = (by == Some(coordinate)).then_some(width / 2.0);
            taps.extend_by(start + (point(coordinate) + 1.0) / 2.0 * width, len, self, rate);
        }
    }

    fn evaluator_for<T: Real>(self, signature: &Signature<'_>) -> Evaluator {
        let (image, grid) = (&signature.inputs()[0].shape, signature.inputs()[1]);
        let (batch, channels, rank, lens) = (image[0], image[1], image.len() - 2, three(&image[2..], 1));
        let (points, grid_type) = (grid.shape[1..=rank].iter().product::<usize>(), grid.dtype);
        let area: usize = lens.iter().product();
        Evaluator::new(signature, move |io| {
            let (images, output) = (elements::<T>(io.inputs[0])?, elements_mut::<T>(io.outputs[0])?);
            let mut taps = Taps::new();
            for number in 0..batch * points {
                let point =
                    |coordinate| Scalar::read(grid_type, io.inputs[1], number * rank + coordinate).to_f64();
                self.place(&mut taps, &lens[3 - rank..], point, None);
                let (example, point) = (number / points, number % points);
                for plane in example * channels..(example + 1) * channels {
                    let terms = taps.terms(&images[plane * area..]);
                    output[plane * points + point] = T::narrow(terms.fold(0.0, |sum, term| sum + term));
                }
            }
            Ok(())
        })
    }
}

impl Operator for GridSample {
    fn name(&self) -> &str {
        "GridSample"
    }

    fn attributes(&self) -> String {
        let corners = if self.align_corners { ", aligns corners" } else { "" };
        format!("{:?}, {:?}{corners}", self.interpolation, self.beyond)
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        let [image, grid] = exactly(inputs)?;
        let rank = image.shape.len().saturating_sub(2);
        if !(1..=3).contains(&rank) {
            return Err(Error::Unsupported(format!("sampling along {rank} axes")));
        }
        require!(
            grid.shape.len() == rank + 2 && (grid.shape[0], grid.shape[rank + 1]) == (image.shape[0], rank),
            "the grid {grid} does not suit {image}"
        );
        require!(!image.shape[2..].contains(&0), "{image} has no elements to sample");
        same_float(&[grid])?;
        Ok(vec![TensorType::new(same_float(&[image])?, joined(&image.shape[..2], &grid.shape[1..=rank]))])
    }

    fn evaluator(&self, signature: &Signature<'_>) -> Result<Evaluator, Error> {
        Ok(with_float!(signature.inputs()[0].dtype, T => self.evaluator_for::<T>(signature)))
    }

    fn backward(&self, b: &mut Backward<'_>) -> Result<(), Error> {
        let inputs = [b.input(0), b.input(1), b.gradient()];
        b.give(0, |b| b.apply(SampleGradient::Images(*self), &inputs))?;
        b.give(1, |b| b.apply(SampleGradient::Grid(*self), &inputs))
    }

    fn reads(&self, signature: &Signature<'_>, input: usize, axis: usize) -> Option<Reads> {
        Some(match (input, axis) {
            (0, ..2) | (_, 0) => Reads::Same(axis),
            (1, _) if axis + 1 < signature.inputs()[1].shape.len() => Reads::Same(axis + 1),
            _ => Reads::All,
        })
    }

    fn flops(&self, signature: &Signature<'_>) -> u64 {
        let result = &signature.outputs()[0].shape;
        let width: u64 = match self.interpolation {
            Interpolation::Nearest => 1,
            Interpolation::Linear => 2,
            Interpolation::Cubic => 4,
        };
        (result.element_count() as u64).saturating_mul(2 * width.pow(result.len() as u32 - 2))
    }
}
