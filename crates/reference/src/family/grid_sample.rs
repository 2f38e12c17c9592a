//! Sampling an image between its elements, at points that are known only at run time.

use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};

use serde::{Deserialize, Serialize};
use tensor::TensorType;

use super::resample::Resample;
use super::window::area;
use crate::definition::Evaluate;
use crate::error::require;
use crate::number::{Real, with_float};
use crate::operands::{Input, Operands, elements, elements_mut};
use crate::shapes::{exactly, joined, same_float};
use crate::{Definition, Error, math};

/// How a value between elements is found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GridSample {
    /// How a value between elements is found.
    pub interpolation: Interpolation,
    /// What lies beyond the edges.
    pub padding: PaddingMode,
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
            Interpolation::Nearest => (math::round_ties_even(x), 1),
            Interpolation::Linear => (math::floor(x), 2),
            Interpolation::Cubic => (math::floor(x) - 1.0, 4),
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
                (Interpolation::Cubic, None) => Resample::cubic_weight(distance, CUBIC),
                (Interpolation::Cubic, Some(rate)) => side * rate * cubic_slope(distance),
            };
            let index = match sampler.padding {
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
        let remainder = (x - start) % (2.0 * width);
        let phase = if remainder < 0.0 { remainder + 2.0 * width } else { remainder };
        if width == 0.0 { 0.0 } else { start + width - (phase - width).abs() }
    }

    /// Finds the taps of a point of the grid, or with `by` the derivatives of their weights by one of its coordinates.
    pub(super) fn find_taps(
        self,
        taps: &mut Taps,
        lens: &[usize],
        grid: Input<'_>,
        point: usize,
        by: Option<usize>,
    ) {
        taps.clear();
        for (coordinate, &len) in (0..lens.len()).rev().zip(lens) {
            let (start, width) = self.span(len);
            let rate = (by == Some(coordinate)).then_some(width / 2.0);
            let value = grid.float(point * lens.len() + coordinate);
            taps.extend_by(start + (value + 1.0) / 2.0 * width, len, self, rate);
        }
    }

    fn run_as<T: Real>(self, io: Operands<'_>) -> Result<(), Error> {
        let [image, grid] = io.inputs.first();
        let (channels, lens, area) = (image.shape[1], &image.shape[2..], area(image.shape));
        let (points, mut taps) = (grid.shape[1..=lens.len()].iter().product::<usize>(), Taps::new());
        let (images, output) = (elements::<T>(image.bytes)?, elements_mut::<T>(io.output.bytes)?);
        for number in 0..image.shape[0] * points {
            self.find_taps(&mut taps, lens, grid, number, None);
            let (example, point) = (number / points, number % points);
            for plane in example * channels..(example + 1) * channels {
                let terms = taps.terms(&images[plane * area..]);
                output[plane * points + point] = T::narrow(terms.fold(0.0, |sum, term| sum + term));
            }
        }
        Ok(())
    }
}

impl Definition for GridSample {
    fn name(&self) -> &'static str {
        "GridSample"
    }

    fn attributes(&self) -> String {
        let corners = if self.align_corners { ", aligns corners" } else { "" };
        format!("{:?}, {:?}{corners}", self.interpolation, self.padding)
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
}

impl Evaluate for GridSample {
    fn run(&self, io: Operands<'_>) -> Result<(), Error> {
        with_float!(io.output.dtype, T => self.run_as::<T>(io))
    }
}
