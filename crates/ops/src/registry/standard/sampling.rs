//! Ops that sample images at points or over regions.

use ir_core::{DType, Shape, TensorId};
use reference::Function::{Add, Mul};
use reference::shapes::{joined, same_float};
use reference::{GridSample, Interpolation, MatMul, PaddingMode, RoiKind, RoiPool};

use super::sliding::add_bias;
use super::taps::Taps;
use super::windows::{kernel, windows};
use crate::error::{invalid, require};
use crate::registry::arguments::{count, required, sizes, unsupported_value};
use crate::registry::steps::working_type;
use crate::{Builder, Error, Registry, Request};

pub(super) fn register(registry: &mut Registry) {
    registry.define("GridSample", 16, grid_sample);
    registry.define("AffineGrid", 20, |b, node| {
        b.widened(node.input(0)?, |b, theta| affine_grid(b, node, theta))
    });
    registry.define("DeformConv", 19, deformed_conv);
    registry.define("RoiAlign", 10, roi_align);
    registry.define("MaxRoiPool", 1, |b, node| {
        let bins = sizes(&required(node.ints("pooled_shape")?, "pooled_shape")?, "pooled_shape")?;
        let bins = bins
            .try_into()
            .map_err(|bins| invalid!("\"pooled_shape\" {bins:?} is not a height and a width"))?;
        let [regions, _] = b.lens(node.input(1)?, "rois")?;
        let rows = b.shaped(node.input(1)?, "rois", &[regions, 5])?;
        let examples = b.slice(rows, 1, 0..1)?;
        let examples = b.reshape(examples, [regions])?;
        let inputs = [node.input(0)?, b.slice(rows, 1, 1..5)?, b.convert(examples, DType::I64)?];
        b.apply(
            RoiPool { kind: RoiKind::Rounded, bins, scale: node.float("spatial_scale", 1.0)?.into() },
            &inputs,
        )
    });
    registry.refuses(&["GridSample", "DeformConv"], "over 3 spatial axes");
    registry.refuses(&["RoiAlign"], "a `sampling_ratio` over 256");
}

fn grid_sample(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let interpolation = match node.text("mode", "linear")? {
        "nearest" => Interpolation::Nearest,
        "linear" | "bilinear" => Interpolation::Linear,
        "cubic" | "bicubic" => Interpolation::Cubic,
        other => return Err(unsupported_value("mode", other)),
    };
    let padding = match node.text("padding_mode", "zeros")? {
        "zeros" => PaddingMode::Zeros,
        "border" => PaddingMode::Edge,
        "reflection" => PaddingMode::Mirror,
        other => return Err(unsupported_value("padding_mode", other)),
    };
    let op = GridSample { interpolation, padding, align_corners: node.flag("align_corners", false)? };
    b.in_floats(node.input(0)?, |b, image| b.apply(op, &[image, node.input(1)?]))
}

/// The coordinate, from -1 to 1, of an index along an axis.
fn coordinate(index: f64, len: usize, align_corners: bool) -> f64 {
    let len = len as f64;
    if align_corners { 2.0 * index / (len - 1.0).max(1.0) - 1.0 } else { (2.0 * index + 1.0) / len - 1.0 }
}

/// The sum of each matrix's last column and the others, each times the coordinates along its axis.
fn affine_grid(b: &mut Builder<'_>, node: &Request, theta: TensorId) -> Result<TensorId, Error> {
    let size = sizes(&required(node.known_ints(b, 1, "size")?, "size")?, "size")?;
    require!(matches!(size.len(), 4 | 5), "\"size\" {size:?} is not that of images of 2 or 3 axes");
    let (rank, align_corners, dtype) =
        (size.len() - 2, node.flag("align_corners", false)?, b.ty(theta)?.dtype);
    let theta = b.shaped(theta, "theta", &[size[0], rank, rank + 1])?;
    let column = |b: &mut Builder<'_>, column: usize| {
        let taken = b.slice(theta, 2, column..column + 1)?;
        b.reshape(taken, [&size[..1], &vec![1; rank], &[rank]].concat())
    };
    let mut grid = column(b, rank)?;
    for (inner, &len) in size[2..].iter().rev().enumerate() {
        let coordinates = |index: usize| coordinate(index as f64, len, align_corners);
        let factors = [column(b, inner)?, b.table(dtype, joined(&[len], &vec![1; inner + 1]), coordinates)?];
        let term = b.apply(Mul, &factors)?;
        grid = b.apply(Add, &[grid, term])?;
    }
    Ok(grid)
}

/// Samples what each tap meets, and multiplies those columns by the weights.
fn deformed_conv(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let (x, weights) = (node.input(0)?, node.input(1)?);
    let (shape, weight_shape) = (b.shape_of(x)?, b.shape_of(weights)?);
    let taps = Taps::new(windows(node, kernel(node, &weight_shape)?, &shape)?, &shape[2..])?;
    let (batch, channels, rank) = (shape[0], shape[1], shape.len() - 2);
    let (groups, fields) = (count(node, "group", Some(1))?, count(node, "offset_group", Some(1))?);
    require!(
        weight_shape[1].checked_mul(groups) == Some(channels)
            && weight_shape[0].is_multiple_of(groups)
            && channels.is_multiple_of(fields)
            && fields <= channels,
        "the weights {weight_shape}, {groups} groups and {fields} groups of offsets do not suit the shape {shape}"
    );
    let (size, positions) = (taps.size(), taps.positions.element_count());
    let per_position = |each: usize| joined(&[batch, fields.saturating_mul(size * each)], &taps.positions);

    let offsets = b.shaped(node.input(2)?, "offset", &per_position(rank))?;
    let dtype = working_type(same_float(&[&b.ty(offsets)?])?);
    let offsets = b.convert(offsets, dtype)?;
    let offsets = b.reshape(offsets, [batch * fields, size, rank, positions])?;
    let units = b.table(dtype, [rank, 1], |axis| 2.0 / shape[2 + axis] as f64)?;
    let unmoved = b.table(dtype, [size, rank, positions], |at| {
        let axis = at / positions % rank;
        coordinate(taps.index(at / positions / rank, at % positions, axis) as f64, shape[2 + axis], false)
    })?;
    let moves = b.apply(Mul, &[offsets, units])?;
    let points = b.apply(Add, &[moves, unmoved])?;
    let points = b.transpose_matrices(points)?;
    let points = b.reversed(points, 3)?;
    let grid =
        b.reshape(points, [&[batch * fields, size * positions][..], &vec![1; rank - 1], &[rank]].concat())?;

    let images = b.reshape(x, joined(&[batch * fields, channels / fields], &shape[2..]))?;
    let op = GridSample {
        interpolation: Interpolation::Linear,
        padding: PaddingMode::Zeros,
        align_corners: false,
    };
    let mut columns = b.apply(op, &[images, grid])?;
    if let Some(mask) = node.optional_input(4) {
        let mask = b.shaped(mask, "mask", &per_position(1))?;
        let mask = b.reshape(mask, joined(&[batch * fields, 1], &b.shape_of(columns)?[2..]))?;
        columns = b.apply(Mul, &[columns, mask])?;
    }
    let depth = weight_shape[1] * size;
    let sides = [
        b.reshape(weights, [groups, weight_shape[0] / groups, depth])?,
        b.reshape(columns, [batch, groups, depth, positions])?,
    ];
    let product = b.apply(MatMul, &sides)?;
    let result_shape: Shape = joined(&[batch, weight_shape[0]], &taps.positions);
    let result = b.reshape(product, result_shape)?;
    add_bias(b, result, node.optional_input(3))
}

fn roi_align(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let largest = match node.text("mode", "avg")? {
        "avg" => false,
        "max" => true,
        other => return Err(unsupported_value("mode", other)),
    };
    let default = if node.version() < 16 { "output_half_pixel" } else { "half_pixel" };
    let half_pixel = match node.text("coordinate_transformation_mode", default)? {
        "half_pixel" => true,
        "output_half_pixel" => false,
        other => return Err(unsupported_value("coordinate_transformation_mode", other)),
    };
    let samples = sizes(&[node.int("sampling_ratio")?.unwrap_or(0)], "sampling_ratio")?[0];
    let op = RoiPool {
        kind: RoiKind::Aligned { samples, largest, half_pixel },
        bins: [count(node, "output_height", Some(1))?, count(node, "output_width", Some(1))?],
        scale: node.float("spatial_scale", 1.0)?.into(),
    };
    b.apply(op, &node.inputs()?)
}
