//! Fourier transforms, as matrix products. The last axis of a signal has a real part, and perhaps an imaginary one.

use std::f64::consts::TAU;

use ir_core::{Condition, Extent, Shape, TensorId, TensorType};
use reference::Function::{Add, Mul};
use reference::{Gather, MatMul};

use crate::error::require;
use crate::registry::arguments::{axis, known_len, known_number};
use crate::registry::steps::check_table;
use crate::{Builder, Error, Registry, Request};

/// A longer transform is split into two shorter ones, so that its matrices stay small.
const MAX_DIRECT: usize = 512;

pub(super) fn register(registry: &mut Registry) {
    registry.define("DFT", 17, |b, node| b.widened(node.input(0)?, |b, x| dft(b, node, x)));
    registry.define("STFT", 17, |b, node| b.widened(node.input(0)?, |b, x| short_time(b, node, x)));
    registry.refuses(&["DFT", "STFT"], "a length with a prime factor over about 4,000");
}

fn optional_len(b: &Builder<'_>, node: &Request, index: usize, what: &str) -> Result<Option<usize>, Error> {
    node.optional_input(index).map(|_| known_len(b, node, index, what)).transpose()
}

#[derive(Clone, Copy)]
struct Transform {
    len: usize,
    /// How many frequencies are wanted.
    bins: usize,
    inverse: bool,
}

impl Transform {
    fn whole(self, len: usize) -> Self {
        Self { len, bins: len, ..self }
    }

    /// The cosine and the sine of so many steps round the circle.
    fn turn(self, steps: usize) -> (f64, f64) {
        let (sin, cos) = (TAU * (steps % self.len) as f64 / self.len as f64).sin_cos();
        (cos, if self.inverse { sin } else { -sin })
    }

    /// From `[.., at most len, 1 or 2]` to `[.., bins, 2]`, with no scaling.
    fn apply(self, b: &mut Builder<'_>, x: TensorId) -> Result<TensorId, Error> {
        let TensorType { dtype, shape } = b.ty(x)?;
        let (axis, rows) = (shape.len() - 2, shape.select(0..shape.len() - 2));
        let (given, parts) = (shape[axis], shape[axis + 1]);
        check_table(self.len)?;
        let divisor = (2..=self.len.isqrt()).rev().find(|&divisor| self.len.is_multiple_of(divisor));
        let Some(outer) = divisor.filter(|_| self.len > MAX_DIRECT) else {
            let matrix = b.table(dtype, [given * parts, self.bins * 2], |at| {
                let (row, column) = (at / (self.bins * 2), at % (self.bins * 2));
                let (cos, sin) = self.turn(row / parts * (column / 2));
                [[cos, sin], [-sin, cos]][row % parts][column % 2]
            })?;
            let flat = b.reshape(x, rows.then([given * parts]))?;
            let product = b.apply(MatMul, &[flat, matrix])?;
            return b.reshape(product, rows.then([self.bins, 2]));
        };

        // Cooley and Tukey's step: down the columns of an `outer` by `inner` matrix, a twist, then along its rows.
        let inner = self.len / outer;
        let transposed = |b: &mut Builder<'_>, x: TensorId, [down, across, parts]: [usize; 3]| {
            b.reshape(x, rows.then([down, across, parts]))
                .and_then(|matrices| b.move_axis(matrices, axis, axis + 1))
        };
        let x = b.fit_axis(x, axis, self.len)?;
        let columns = transposed(b, x, [outer, inner, parts])?;
        let columns = self.whole(outer).apply(b, columns)?;

        let twist = |at: usize| self.turn(at / 2 / outer * (at / 2 % outer));
        let cosines = b.table(dtype, [inner, outer, 2], |at| twist(at).0)?;
        let sines = b.table(dtype, [inner, outer, 2], |at| [-1.0, 1.0][at % 2] * twist(at).1)?;
        let swapped = b.reversed(columns, axis + 2)?;
        let terms = [b.apply(Mul, &[columns, cosines])?, b.apply(Mul, &[swapped, sines])?];
        let twisted = b.apply(Add, &terms)?;
        let lines = transposed(b, twisted, [inner, outer, 2])?;
        let kept = self.bins.div_ceil(outer);
        let lines = Self { bins: kept, ..self.whole(inner) }.apply(b, lines)?;
        let spectrum = transposed(b, lines, [outer, kept, 2])?;
        let spectrum = b.reshape(spectrum, rows.then([kept * outer, 2]))?;
        b.slice(spectrum, axis, 0..self.bins)
    }
}

fn dft(b: &mut Builder<'_>, node: &Request, x: TensorId) -> Result<TensorId, Error> {
    let ty = b.ty(x)?;
    let rank = ty.shape.len();
    require!(rank >= 2 && matches!(ty.shape[rank - 1], 1 | 2), "{ty} is not a real or complex signal");
    let given_axis = match node.version() {
        ..20 => node.int("axis")?.unwrap_or(1),
        _ if node.optional_input(2).is_some() => known_number(b, node, 2, "axis")?.to_f64() as i64,
        _ => -2,
    };
    let (axis, parts) = (axis(given_axis, rank)?, ty.shape[rank - 1]);
    require!(axis < rank - 1, "axis {given_axis} is that of the real and imaginary parts");
    let (inverse, one_sided) = (node.flag("inverse", false)?, node.flag("onesided", false)?);
    let to_real = inverse && one_sided;
    require!(!one_sided || parts == 1 + usize::from(inverse), "{ty} has no one-sided transform this way");
    let own = ty.shape[axis];
    if ty.shape.varies(axis) || ty.shape.varies(rank - 1) {
        return Err(Error::Ranged("the length of its transform".into()));
    }
    let len = optional_len(b, node, 1, "dft_length")?.unwrap_or(if to_real {
        2 * own.saturating_sub(1)
    } else {
        own
    });
    require!(len > 0, "its length is zero");
    let half = len / 2 + 1;
    let given = own.min(if to_real { half } else { len });

    let x = b.slice(x, axis, 0..given)?;
    let x = b.move_axis(x, axis, rank - 2)?;
    let rows = b.shape_of(x)?.select(0..rank - 2);
    let mut lines = b.reshape(x, Shape::from(rows.flattened()).then([given, parts]))?;
    if inverse {
        // In a one-sided spectrum, most frequencies also stand for their mirror image.
        let share = |bin: usize| if to_real && bin > 0 && 2 * bin < len { 2.0 } else { 1.0 } / len as f64;
        let shares = b.table(ty.dtype, [given, 1], share)?;
        lines = b.apply(Mul, &[lines, shares])?;
    }
    let bins = if one_sided && !inverse { half } else { len };
    let result = Transform { len, bins, inverse }.apply(b, lines)?;
    let shape = rows.then([bins, if to_real { 1 } else { 2 }]);
    let result = b.slice(result, 2, 0..shape[rank - 1])?;
    let result = b.reshape(result, shape)?;
    b.move_axis(result, rank - 2, axis)
}

fn short_time(b: &mut Builder<'_>, node: &Request, x: TensorId) -> Result<TensorId, Error> {
    // PyTorch exports a real signal without its last axis, and ONNX Runtime takes that.
    let x = if b.shape_of(x)?.len() == 2 { b.reshape(x, b.shape_of(x)?.then([1]))? } else { x };
    let ([_, samples, parts], shape) = (b.lens(x, "signal")?, b.shape_of(x)?);
    let (window, one_sided) = (node.optional_input(2), node.flag("onesided", true)?);
    require!(parts == 1 || (parts == 2 && !one_sided), "{} is not a signal with such a transform", b.ty(x)?);
    let hop = known_len(b, node, 1, "frame_step")?;
    require!(hop > 0, "its step is zero");
    let window_len = window.map(|window| b.lens(window, "window")).transpose()?.map(|[len]| len);
    let len =
        optional_len(b, node, 3, "frame_length")?.or(window_len).or((!shape.varies(1)).then_some(samples));
    let len = len.ok_or_else(|| Error::Ranged("the length of its one frame".into()))?;
    require!((1..=samples).contains(&len), "a frame of {len} does not fit {samples} samples");
    check_table(len)?;
    let x = b.requiring(x, [Condition::AtMost(len.into(), shape.size(1))])?;
    let count = Extent::from(((shape.size(1) - len.into()).div_floor(hop as i64) + 1).clamped(0, i64::MAX));

    // Frames are gathered in the longest runs that both they and their starts are multiples of.
    let run =
        (1..=len.min(hop)).rev().find(|&run| len.is_multiple_of(run) && hop.is_multiple_of(run)).unwrap_or(1);
    let runs = Extent::from(shape.size(1).div_floor(run as i64));
    let starts = b.counting(Shape::from(count.clone()).then([1]), hop / run)?;
    let indices = b.counting([len / run], 1).and_then(|steps| b.apply(Add, &[starts, steps]))?;
    let x = b.truncate(
        x,
        &shape.with(1, Extent { bound: runs.bound * run, size: runs.size.clone() * run as i64 }),
        Vec::new(),
    )?;
    let x = b.reshape(x, shape.with(1, runs).with(2, run * parts))?;
    let frames = b.apply(Gather { axis: 1 }, &[x, indices])?;
    let mut frames = b.reshape(frames, shape.select([0]).then(count).then([len, parts]))?;
    if let Some(window) = window {
        let window = b.convert(b.shaped(window, "window", &[len])?, b.ty(x)?.dtype)?;
        let window = b.reshape(window, [len, 1])?;
        frames = b.apply(Mul, &[frames, window])?;
    }
    let bins = if one_sided { len / 2 + 1 } else { len };
    Transform { len, bins, inverse: false }.apply(b, frames)
}
