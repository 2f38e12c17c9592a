//! Resize and Upsample, one axis at a time.

mod method;
mod varying;

use ir_core::{DType, Shape, Size, TensorId};
use reference::{Function, ReduceKind, Resample};

use crate::error::require;
use crate::registry::arguments::{known_numbers, listed_axes, required, unsupported_value};
use crate::registry::steps::{along, check_table};
use crate::{Builder, Error, Registry, Request};
use method::{AxisScale, Filter, Mapping, Method, Rounding, repeats};
use varying::VaryingAxis;

/// The axes that a resize changes.
#[derive(Default)]
struct Axes {
    fixed: Vec<AxisScale>,
    varying: Vec<VaryingAxis>,
}

impl Axes {
    fn add_scaled(
        &mut self,
        b: &mut Builder<'_>,
        shape: &Shape,
        axis: usize,
        scale: f64,
    ) -> Result<(), Error> {
        let at_bound = AxisScale::scaled(axis, shape[axis], scale)?;
        match shape.varies(axis) {
            true if scale == 1.0 => {}
            true => self.varying.push(VaryingAxis::scaled(b, axis, shape.size(axis), scale, at_bound.to)?),
            false => self.fixed.push(at_bound),
        }
        Ok(())
    }

    fn add_sized(&mut self, shape: &Shape, axis: usize, to: Size) -> Result<(), Error> {
        require!(to.high() >= 0, "\"sizes\" may not be negative: {to}");
        match shape.size(axis) {
            from if from.fixed().and(to.fixed()).is_some() => {
                self.fixed.push(AxisScale::sized(axis, shape[axis], to.bound()))
            }
            from if from == to => {}
            from => self.varying.push(VaryingAxis { axis, from, to, scale: None }),
        }
        Ok(())
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.define("Upsample", 7, |b, node| early(b, node, required(node.floats("scales")?, "scales")?));
    for (name, since) in [("Upsample", 9), ("Resize", 10)] {
        registry.define(name, since, |b, node| {
            early(b, node, required(known_numbers(b, node, 1, "scales")?, "scales")?)
        });
    }
    registry.define("Resize", 11, |b, node| {
        let method = Method::of(node)?;
        let axes = axes(b, node, method.mapping == Mapping::Crop)?;
        resize(b, node.input(0)?, &axes, &method)
    });
}

/// The versions before 11, which have no attribute but the mode.
fn early(b: &mut Builder<'_>, node: &Request, scales: Vec<f64>) -> Result<TensorId, Error> {
    let shape = b.shape_of(node.input(0)?)?;
    require!(scales.len() == shape.len(), "it has {} scales for the shape {shape}", scales.len());
    let filter = match node.text("mode", "nearest")? {
        "nearest" => Filter::Nearest(Rounding::ByScale),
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
    let mut axes = Axes::default();
    (0..shape.len()).try_for_each(|axis| axes.add_scaled(b, &shape, axis, scales[axis]))?;
    resize(b, node.input(0)?, &axes, &method)
}

fn axes(b: &mut Builder<'_>, node: &Request, crops: bool) -> Result<Axes, Error> {
    let shape = b.shape_of(node.input(0)?)?;
    let listed = listed_axes(node.ints("axes")?, shape.len())?;
    let scales = known_numbers(b, node, 2, "scales")?.unwrap_or_default();
    let lens = node.lengths(b, 3, "sizes")?.unwrap_or_default();
    require!(scales.is_empty() != lens.is_empty(), "it needs either \"scales\" or \"sizes\"");
    let given = scales.len() + lens.len();
    require!(given == listed.len(), "it has {given} scales or sizes for {} axes", listed.len());
    let mut axes = Axes::default();
    listed.iter().zip(lens).try_for_each(|(&axis, to)| axes.add_sized(&shape, axis, to))?;
    let factors = axes.fixed.iter().map(AxisScale::factor);
    let policy = node.text("keep_aspect_ratio_policy", "stretch")?;
    let common = match policy {
        "stretch" => None,
        "not_larger" => factors.reduce(f64::min),
        "not_smaller" => factors.reduce(f64::max),
        other => return Err(unsupported_value("keep_aspect_ratio_policy", other)),
    };
    for axis_scale in &mut axes.fixed {
        axis_scale.to =
            common.map_or(axis_scale.to, |scale| (scale * axis_scale.from as f64).round() as usize);
        axis_scale.scale = common;
    }
    listed.iter().zip(scales).try_for_each(|(&axis, scale)| axes.add_scaled(b, &shape, axis, scale))?;
    if axes.fixed.len() < listed.len() && (crops || policy != "stretch") {
        return Err(Error::Ranged("an axis that is cropped, or resized in proportion to another,".into()));
    }
    // Only a crop looks at the region.
    if node.optional_input(1).is_some() && crops {
        let region = known_numbers(b, node, 1, "roi")?.unwrap_or_default();
        require!(
            region.len() == 2 * listed.len() && region.iter().all(|bound| bound.is_finite()),
            "\"roi\" {region:?} is not a start and an end for each of {} axes",
            listed.len()
        );
        for (index, axis_scale) in axes.fixed.iter_mut().enumerate() {
            axis_scale.part = (region[index], region[listed.len() + index]);
        }
    }
    Ok(axes)
}

fn resize(b: &mut Builder<'_>, x: TensorId, axes: &Axes, method: &Method) -> Result<TensorId, Error> {
    let changes = |axis_scale: &&AxisScale| {
        axis_scale.from != axis_scale.to
            || (axis_scale.to > 0 && axis_scale.factor() != 1.0)
            || axis_scale.part != (0.0, 1.0)
    };
    let mut axis_scales: Vec<_> = axes.fixed.iter().filter(changes).collect();
    for AxisScale { axis, from, to, .. } in &axis_scales {
        require!(*from > 0, "axis {axis} is empty, so it cannot be resized to {to}");
        check_table(to.saturating_mul(2))?;
    }
    // What shrinks goes first. Of the rest the outermost goes last, since it moves the longest rows.
    axis_scales
        .sort_by_key(|axis_scale| (axis_scale.to >= axis_scale.from, std::cmp::Reverse(axis_scale.axis)));
    let mut result = match method.filter {
        Filter::Nearest(rounding) => nearest(b, x, (&axis_scales, &axes.varying), method.mapping, rounding)?,
        _ => interpolated(b, x, (&axis_scales, &axes.varying), method)?,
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
    (fixed, varying): (&[&AxisScale], &[VaryingAxis]),
    mapping: Mapping,
    rounding: Rounding,
) -> Result<TensorId, Error> {
    let mut times = vec![(Size::from(1i64), 1); b.shape_of(x)?.len()];
    for axis_scale in fixed {
        let indices = rounding.indices(axis_scale, mapping);
        match repeats(&indices, axis_scale.from) {
            Some(each) => times[axis_scale.axis].1 = each,
            None => x = b.take(x, axis_scale.axis, &indices)?,
        }
    }
    for own in varying {
        match own.repeats(mapping, rounding) {
            Some(each) => times[own.axis].1 = each,
            None => x = own.nearest(b, x, mapping, rounding)?,
        }
    }
    if times.iter().all(|&(_, each)| each == 1) { Ok(x) } else { b.repeated(x, &times) }
}

fn interpolated(
    b: &mut Builder<'_>,
    x: TensorId,
    (axis_scales, varying): (&[&AxisScale], &[VaryingAxis]),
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
    for own in varying.iter().rev() {
        x = b.widened(x, |b, x| own.interpolated(b, x, method))?;
    }
    if dtype.is_integer() {
        let [low, high] = [ReduceKind::Max, ReduceKind::Min].map(|kind| kind.identity(dtype).to_f64());
        let rounded = b.apply(Function::Round, &[x])?;
        // The largest 64-bit integers have no `f64`, and the nearest is beyond them.
        x = b.clamp(rounded, low, if dtype.size() == 8 { high.next_down() } else { high })?;
    }
    b.convert(x, dtype)
}
