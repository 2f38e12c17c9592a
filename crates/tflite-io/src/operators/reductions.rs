//! Operators along axes.

use ir_core::Data;
use ops::Function::{Cast, Div, Max, Mul, Sqrt};
use ops::{Builder, FixedPoint, Multiplier, Reduce, ReduceKind, Softmax, TopK};

use crate::node::{Activation, Built, Node, axis, requantised, rescaled};
use crate::table::invalid;
use crate::tensor::Tensor;

pub(super) fn softmax(b: &mut Builder<'_>, node: &Node<'_>) -> Built {
    let (x, result, log) = (node.input(0)?, node.result(), node.name == "LOG_SOFTMAX");
    let (axis, beta) =
        (axis(-1, x.ty.shape.len())?, if log { 1.0 } else { node.options.get::<f32>(0)?.into() });
    if x.is_quantised() && x.ty.dtype.is_byte() && !log && beta > 0.0 {
        return b.fixed_softmax(
            x.id,
            axis,
            [f64::from(x.scale()?) * beta, result.scale()?.into()],
            result.saturation(),
        );
    }
    node.in_floats(b, 1, |b, x| {
        b.with_scalar(Mul, x[0], beta).and_then(|scaled| b.apply(Softmax { axis, log }, &[scaled]))
    })
}

pub(super) fn normalise(b: &mut Builder<'_>, node: &Node<'_>) -> Built {
    let (axes, activation) = (vec![axis(-1, node.input(0)?.ty.shape.len())?], node.activation(0)?);
    node.in_floats(b, 1, |b, x| {
        let squares = b
            .apply(Mul, &[x[0], x[0]])
            .and_then(|squares| b.apply(Reduce { kind: ReduceKind::Sum, axes }, &[squares]))?;
        let norm = b.apply(Sqrt, &[squares]).and_then(|norm| b.with_scalar(Max, norm, 1e-6))?;
        b.apply(Div, &[x[0], norm]).and_then(|unit| activation.apply(b, unit))
    })
}

pub(super) fn reduce(b: &mut Builder<'_>, node: &Node<'_>) -> Built {
    let (x, result) = (node.input(0)?, node.result());
    let mut axes = node.axes(b, 1, x)?;
    axes.sort_unstable();
    axes.dedup();
    let kind = match &*node.name {
        "MEAN" => ReduceKind::Mean,
        "SUM" => ReduceKind::Sum,
        "REDUCE_PROD" => ReduceKind::Product,
        "REDUCE_MAX" | "REDUCE_ANY" => ReduceKind::Max,
        _ => ReduceKind::Min,
    };
    let count: usize = axes.iter().map(|&axis| x.ty.shape[axis]).product();
    match kind {
        ReduceKind::Max | ReduceKind::Min => {
            let extreme = Tensor { id: b.apply(Reduce { kind, axes }, &[x.id])?, ..x.clone() };
            rescaled(b, &extreme, result, Activation::NONE)
        }
        ReduceKind::Mean | ReduceKind::Sum if x.is_quantised() && count > 0 => {
            let Multiplier { value, shift } =
                Multiplier::of(f64::from(x.scale()?) / f64::from(result.scale()?));
            // TensorFlow Lite divides the multiplier's own bits by the count.
            let (divisor, bits) = if kind == ReduceKind::Mean {
                (count as i64, (count.ilog2() as i32).min(32).min(31 + shift))
            } else {
                (1, 0)
            };
            let (multiplier, one) = (
                Multiplier { value: ((i64::from(value) << bits) / divisor) as i32, shift: shift - bits },
                b.constant(Data::scalar(1i32)),
            );
            let sums = b.apply(FixedPoint::Sum(axes), &[x.id, one])?;
            requantised(
                b,
                sums,
                x.zero().wrapping_mul(count as i32).wrapping_neg(),
                multiplier,
                result.saturation(),
            )
        }
        _ => node.in_floats(b, 1, |b, x| b.apply(Reduce { kind, axes }, x)),
    }
}

pub(super) fn position(b: &mut Builder<'_>, node: &Node<'_>) -> Built {
    let x = node.input(0)?;
    let [axis] = node.axes(b, 1, x)?[..] else { return Err(invalid("it needs one axis")) };
    let found = b.apply(TopK { axis, count: 1, largest: node.name == "ARG_MAX" }, &[x.id])?;
    b.apply(Cast(node.result().ty.dtype), &[found])
}
