//! Where each index of a resized axis lies in the input, and which elements it blends.

use reference::{Blend, Resample};

use crate::error::require;
use crate::registry::arguments::unsupported_value;
use crate::registry::steps::check_table;
use crate::{Error, Request};

/// A blend takes several times the room of a table's element.
const BLEND_COST: usize = 16;

/// How an index of the output is found in the input.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mapping {
    HalfPixel,
    HalfPixelSymmetric,
    /// As `HalfPixel`, but a lone element is the first.
    HalfPixelOrFirst,
    /// As `HalfPixel`, but half an element further on.
    HalfPixelAhead,
    AlignCorners,
    Asymmetric,
    Crop,
}

#[derive(Clone, Copy)]
pub(super) enum Filter {
    Nearest(Rounding),
    Linear,
    Cubic(f64),
}

pub(super) struct Method {
    pub(super) mapping: Mapping,
    pub(super) filter: Filter,
    pub(super) antialias: bool,
    pub(super) exclude_outside: bool,
    /// The value of what a crop finds outside the input.
    pub(super) outside: f64,
}

/// What happens to one axis.
#[derive(Clone, Copy)]
pub(super) struct AxisScale {
    pub(super) axis: usize,
    pub(super) from: usize,
    pub(super) to: usize,
    /// The scale, where it is not just the ratio of the lengths.
    pub(super) scale: Option<f64>,
    /// The part of the axis that a crop takes, as fractions.
    pub(super) part: (f64, f64),
}

impl AxisScale {
    pub(super) fn sized(axis: usize, from: usize, to: usize) -> Self {
        Self { axis, from, to, scale: None, part: (0.0, 1.0) }
    }

    pub(super) fn scaled(axis: usize, from: usize, scale: f64) -> Result<Self, Error> {
        require!(scale > 0.0 && scale.is_finite(), "the scale {scale} is not a positive number");
        // In `f32`, as the scale is: ten times 0.7 is then seven, and not just under.
        let to = if scale == 1.0 { from } else { (from as f32 * scale as f32) as usize };
        Ok(Self { scale: Some(scale), ..Self::sized(axis, from, to) })
    }

    pub(super) fn factor(&self) -> f64 {
        self.scale.unwrap_or(self.to as f64 / self.from as f64)
    }

    /// Where an index of the output lies in the input.
    pub(super) fn source(&self, mapping: Mapping, index: usize) -> f64 {
        let (x, from, to) = (index as f64, self.from as f64, self.to as f64);
        // Both ways keep a coordinate that should be whole, or half way, exactly so.
        let unscaled = |x: f64| self.scale.map_or(x * from / to, |scale| (x as f32 / scale as f32).into());
        let (start, end) = self.part;
        match mapping {
            Mapping::HalfPixelOrFirst | Mapping::AlignCorners if self.to == 1 => 0.0,
            Mapping::HalfPixel | Mapping::HalfPixelOrFirst => unscaled(x + 0.5) - 0.5,
            Mapping::HalfPixelSymmetric => (from - 1.0) / 2.0 + unscaled(x + 0.5 - to / 2.0),
            Mapping::HalfPixelAhead => unscaled(x + 0.5),
            Mapping::AlignCorners => x * (from - 1.0) / (to - 1.0),
            Mapping::Asymmetric => unscaled(x),
            Mapping::Crop if self.to == 1 => (start + end) / 2.0 * (from - 1.0),
            Mapping::Crop => {
                f64::from((start * (from - 1.0) + x * (end - start) * (from - 1.0) / (to - 1.0)) as f32)
            }
        }
    }
}

impl Method {
    pub(super) fn of(node: &Request) -> Result<Self, Error> {
        let mapping = match node.text("coordinate_transformation_mode", "half_pixel")? {
            "half_pixel" => Mapping::HalfPixel,
            "half_pixel_symmetric" => Mapping::HalfPixelSymmetric,
            "pytorch_half_pixel" => Mapping::HalfPixelOrFirst,
            "tf_half_pixel_for_nn" => Mapping::HalfPixelAhead,
            "align_corners" => Mapping::AlignCorners,
            "asymmetric" => Mapping::Asymmetric,
            "tf_crop_and_resize" => Mapping::Crop,
            other => return Err(unsupported_value("coordinate_transformation_mode", other)),
        };
        let nearest = Filter::Nearest(match node.text("nearest_mode", "round_prefer_floor")? {
            "round_prefer_floor" => Rounding::Up(-0.5),
            "round_prefer_ceil" => Rounding::Down(0.5),
            "floor" => Rounding::Down(0.0),
            "ceil" => Rounding::Up(0.0),
            other => return Err(unsupported_value("nearest_mode", other)),
        });
        let cubic = Filter::Cubic(node.float("cubic_coeff_a", -0.75)?);
        let filter = match node.text("mode", "nearest")? {
            "nearest" => nearest,
            "linear" => Filter::Linear,
            "cubic" => cubic,
            other => return Err(unsupported_value("mode", other)),
        };
        Ok(Self {
            mapping,
            filter,
            antialias: node.flag("antialias", false)?,
            exclude_outside: node.flag("exclude_outside", false)?,
            outside: node.float("extrapolation_value", 0.0)?,
        })
    }

    pub(super) fn blends(&self, axis_scale: &AxisScale) -> Result<Vec<Blend>, Error> {
        let squeeze = if self.antialias { axis_scale.factor().min(1.0) } else { 1.0 };
        let radius = if matches!(self.filter, Filter::Cubic(_)) { 2.0 } else { 1.0 } / squeeze;
        check_table(axis_scale.to.saturating_mul(BLEND_COST.saturating_add((4.0 * radius) as usize)))?;
        let last = axis_scale.from as i64 - 1;
        let blend = |index: usize| {
            let centre = axis_scale.source(self.mapping, index).clamp(-1.0, axis_scale.from as f64);
            let taps = ((centre - radius).floor() as i64..=(centre + radius).ceil() as i64).map(|tap| {
                let distance = (tap as f64 - centre).abs() * squeeze;
                let weight = match self.filter {
                    Filter::Cubic(a) => Resample::cubic_weight(distance, a),
                    _ => (1.0 - distance).max(0.0),
                };
                (tap, weight)
            });
            let taps = taps.filter(|&(tap, weight)| {
                weight != 0.0 && (!self.exclude_outside || (0..=last).contains(&tap))
            });
            let total: f64 = taps.clone().map(|(_, weight)| weight).sum();
            // A tap beyond an edge falls on the edge.
            let mut taps = taps.map(|(tap, weight)| (tap.clamp(0, last) as usize, weight / total)).peekable();
            let (start, mut weights) = (taps.peek().map_or(0, |&(tap, _)| tap), Vec::new());
            for (tap, weight) in taps {
                weights.resize(tap - start + 1, 0.0);
                weights[tap - start] += weight;
            }
            Blend { start, weights: weights.into_iter().map(Into::into).collect() }
        };
        Ok((0..axis_scale.to).map(blend).collect())
    }
}

/// How a coordinate becomes the index of the nearest element.
#[derive(Clone, Copy)]
pub(super) enum Rounding {
    /// Adds this, and rounds down.
    Down(f64),
    /// Adds this, and rounds up.
    Up(f64),
    /// Up if the axis shrinks, and otherwise down.
    ByScale,
}

impl Rounding {
    /// What is added, and whether the sum is rounded up.
    pub(super) fn steps(self, scale: f64) -> (f64, bool) {
        match self {
            Self::Down(added) => (added, false),
            Self::Up(added) => (added, true),
            Self::ByScale => (0.0, scale < 1.0),
        }
    }

    /// The index of the input that each index of the output takes.
    pub(super) fn indices(self, axis_scale: &AxisScale, mapping: Mapping) -> Vec<usize> {
        let (added, is_up) = self.steps(axis_scale.factor());
        let places = (0..axis_scale.to).map(|index| axis_scale.source(mapping, index) + added);
        places.map(|x| (if is_up { x.ceil() } else { x.floor() } as usize).min(axis_scale.from - 1)).collect()
    }
}

/// How often each of `from` elements is repeated, if that is all that these indices do.
pub(super) fn repeats(indices: &[usize], from: usize) -> Option<usize> {
    let times = indices.len() / from;
    indices.iter().copied().eq((0..from * times).map(|index| index / times)).then_some(times)
}
