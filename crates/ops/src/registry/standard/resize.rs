//! Resize and Upsample, one axis at a time.

use ir_core::{DType, TensorId};
use reference::{Blend, Function, ReduceKind, Resample};

use crate::error::require;
use crate::registry::arguments::{known_numbers, listed_axes, required, sizes, unsupported_value};
use crate::registry::steps::{along, check_table};
use crate::{Builder, Error, Registry, Request};

/// A blend takes several times the room of a table's element.
const BLEND_COST: usize = 16;

pub(super) fn register(registry: &mut Registry) {
    registry.define("Upsample", 7, |b, node| early(b, node, required(node.floats("scales")?, "scales")?));
    for (name, since) in [("Upsample", 9), ("Resize", 10)] {
        registry.define(name, since, |b, node| {
            early(b, node, required(known_numbers(b, node, 1, "scales")?, "scales")?)
        });
    }
    registry.define("Resize", 11, |b, node| {
        let method = Method::of(node)?;
        let axis_scales = axis_scales(b, node, method.mapping == Mapping::Crop)?;
        resize(b, node.input(0)?, &axis_scales, &method)
    });
}

/// How an index of the output is found in the input.
#[derive(Clone, Copy, PartialEq)]
enum Mapping {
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
enum Filter {
    /// Rounds a coordinate, given the scale.
    Nearest(fn(f64, f64) -> f64),
    Linear,
    Cubic(f64),
}

struct Method {
    mapping: Mapping,
    filter: Filter,
    antialias: bool,
    exclude_outside: bool,
    /// The value of what a crop finds outside the input.
    outside: f64,
}

/// What happens to one axis.
#[derive(Clone, Copy)]
struct AxisScale {
    axis: usize,
    from: usize,
    to: usize,
    /// The scale, where it is not just the ratio of the lengths.
    scale: Option<f64>,
    /// The part of the axis that a crop takes, as fractions.
    part: (f64, f64),
}

impl AxisScale {
    fn sized(axis: usize, from: usize, to: usize) -> Self {
        Self { axis, from, to, scale: None, part: (0.0, 1.0) }
    }

    fn scaled(axis: usize, from: usize, scale: f64) -> Result<Self, Error> {
        require!(scale > 0.0 && scale.is_finite(), "the scale {scale} is not a positive number");
        // In `f32`, as the scale is: ten times 0.7 is then seven, and not just under.
        let to = if scale == 1.0 { from } else { (from as f32 * scale as f32) as usize };
        Ok(Self { scale: Some(scale), ..Self::sized(axis, from, to) })
    }

    fn factor(&self) -> f64 {
        self.scale.unwrap_or(self.to as f64 / self.from as f64)
    }

    /// Where an index of the output lies in the input.
    fn source(&self, mapping: Mapping, index: usize) -> f64 {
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
    fn of(node: &Request) -> Result<Self, Error> {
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
            "round_prefer_floor" => |x, _| (x - 0.5).ceil(),
            "round_prefer_ceil" => |x, _| (x + 0.5).floor(),
            "floor" => |x, _| x.floor(),
            "ceil" => |x, _| x.ceil(),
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

    fn blends(&self, axis_scale: &AxisScale) -> Result<Vec<Blend>, Error> {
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

/// The versions before 11, which have no attribute but the mode.
fn early(b: &mut Builder<'_>, node: &Request, scales: Vec<f64>) -> Result<TensorId, Error> {
    let shape = b.shape_of(node.input(0)?)?;
    require!(scales.len() == shape.len(), "it has {} scales for the shape {shape}", scales.len());
    let filter = match node.text("mode", "nearest")? {
        "nearest" => Filter::Nearest(|x, scale| if scale < 1.0 { x.ceil() } else { x.floor() }),
        "linear" => Filter::Linear,
        other => return Err(unsupported_value("mode", other)),
    };
    let method = Method {
        mapping: Mapping::Asymmetric,
        filter,
        antialias: false,
        exclude_outside: false,
        outside: 0.0,
    };
    let axis_scales = (0..shape.len()).map(|axis| AxisScale::scaled(axis, shape[axis], scales[axis]));
    resize(b, node.input(0)?, &axis_scales.collect::<Result<Vec<_>, _>>()?, &method)
}

fn axis_scales(b: &Builder<'_>, node: &Request, crops: bool) -> Result<Vec<AxisScale>, Error> {
    let shape = b.shape_of(node.input(0)?)?;
    let axes = listed_axes(node.ints("axes")?, shape.len())?;
    let scales = known_numbers(b, node, 2, "scales")?.unwrap_or_default();
    let lens = sizes(&node.known_ints(b, 3, "sizes")?.unwrap_or_default(), "sizes")?;
    require!(scales.is_empty() != lens.is_empty(), "it needs either \"scales\" or \"sizes\"");
    let given = scales.len() + lens.len();
    require!(given == axes.len(), "it has {given} scales or sizes for {} axes", axes.len());
    let mut axis_scales: Vec<_> =
        axes.iter().zip(lens).map(|(&axis, to)| AxisScale::sized(axis, shape[axis], to)).collect();

    let factors = axis_scales.iter().map(AxisScale::factor);
    let common = match node.text("keep_aspect_ratio_policy", "axis_scale")? {
        "axis_scale" => None,
        "not_larger" => factors.reduce(f64::min),
        "not_smaller" => factors.reduce(f64::max),
        other => return Err(unsupported_value("keep_aspect_ratio_policy", other)),
    };
    for axis_scale in &mut axis_scales {
        axis_scale.to =
            common.map_or(axis_scale.to, |scale| (scale * axis_scale.from as f64).round() as usize);
        axis_scale.scale = common;
    }
    for (&axis, scale) in axes.iter().zip(scales) {
        axis_scales.push(AxisScale::scaled(axis, shape[axis], scale)?);
    }

    // Only a crop looks at the region.
    if node.optional_input(1).is_some() && crops {
        let region = known_numbers(b, node, 1, "roi")?.unwrap_or_default();
        require!(
            region.len() == 2 * axes.len() && region.iter().all(|bound| bound.is_finite()),
            "\"roi\" {region:?} is not a start and an end for each of {} axes",
            axes.len()
        );
        for (index, axis_scale) in axis_scales.iter_mut().enumerate() {
            axis_scale.part = (region[index], region[axes.len() + index]);
        }
    }
    Ok(axis_scales)
}

fn resize(
    b: &mut Builder<'_>,
    x: TensorId,
    axis_scales: &[AxisScale],
    method: &Method,
) -> Result<TensorId, Error> {
    let changes = |axis_scale: &&AxisScale| {
        axis_scale.from != axis_scale.to
            || (axis_scale.to > 0 && axis_scale.factor() != 1.0)
            || axis_scale.part != (0.0, 1.0)
    };
    let mut axis_scales: Vec<_> = axis_scales.iter().filter(changes).collect();
    for AxisScale { axis, from, to, .. } in &axis_scales {
        require!(*from > 0, "axis {axis} is empty, so it cannot be resized to {to}");
        check_table(to.saturating_mul(2))?;
    }
    // What shrinks goes first. Of the rest the outermost goes last, since it moves the longest rows.
    axis_scales
        .sort_by_key(|axis_scale| (axis_scale.to >= axis_scale.from, std::cmp::Reverse(axis_scale.axis)));
    let mut result = match method.filter {
        Filter::Nearest(round) => nearest(b, x, &axis_scales, method.mapping, round)?,
        _ => interpolated(b, x, &axis_scales, method)?,
    };
    let rank = b.shape_of(x)?.len();
    for axis_scale in axis_scales.iter().filter(|_| method.mapping == Mapping::Crop) {
        let inside =
            |index| (0.0..=axis_scale.from as f64 - 1.0).contains(&axis_scale.source(Mapping::Crop, index));
        if !(0..axis_scale.to).all(inside) {
            let inside = b.table(DType::Bool, along(rank, axis_scale.axis, axis_scale.to), inside)?;
            result = b.only_where(inside, result, method.outside)?;
        }
    }
    Ok(result)
}

fn nearest(
    b: &mut Builder<'_>,
    mut x: TensorId,
    axis_scales: &[&AxisScale],
    mapping: Mapping,
    round: fn(f64, f64) -> f64,
) -> Result<TensorId, Error> {
    let mut repeats = vec![(1, 1); b.shape_of(x)?.len()];
    for axis_scale in axis_scales {
        let source = |index| {
            (round(axis_scale.source(mapping, index), axis_scale.factor()) as usize).min(axis_scale.from - 1)
        };
        let (indices, times): (Vec<_>, _) =
            ((0..axis_scale.to).map(source).collect(), axis_scale.to / axis_scale.from);
        if indices.iter().copied().eq((0..axis_scale.from * times).map(|index| index / times)) {
            repeats[axis_scale.axis].1 = times;
        } else {
            x = b.take(x, axis_scale.axis, &indices)?;
        }
    }
    if repeats.iter().all(|&times| times == (1, 1)) { Ok(x) } else { b.repeated(x, &repeats) }
}

fn interpolated(
    b: &mut Builder<'_>,
    x: TensorId,
    axis_scales: &[&AxisScale],
    method: &Method,
) -> Result<TensorId, Error> {
    let dtype = b.ty(x)?.dtype;
    require!(dtype != DType::Bool, "it cannot interpolate {dtype}");
    let working = match dtype.size() {
        _ if dtype.is_float() => dtype,
        1 => DType::F32,
        _ => DType::F64,
    };
    let mut x = b.convert(x, working)?;
    for axis_scale in axis_scales {
        x = b.apply(Resample { axis: axis_scale.axis, blends: method.blends(axis_scale)?.into() }, &[x])?;
    }
    if dtype.is_integer() {
        let [low, high] = [ReduceKind::Max, ReduceKind::Min].map(|kind| kind.identity(dtype).to_f64());
        let rounded = b.apply(Function::Round, &[x])?;
        // The largest 64-bit integers have no `f64`, and the nearest is beyond them.
        x = b.clamp(rounded, low, if dtype.size() == 8 { high.next_down() } else { high })?;
    }
    b.convert(x, dtype)
}
