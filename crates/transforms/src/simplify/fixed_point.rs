//! A quantiser and the floats before it, as fixed point.

use ir_core::{DType, Data, OpId, TensorId};
use ops::Function::{Clip, Max, Min, Quantise, Relu};
use ops::{Builder, FixedPoint, Graph, Multiplier, OpKind, PoolKind, Rounding, Saturation, Softmax};

use super::affine::{Affine, Numbers, Steps};
use super::matching::{Matching, Rewritten, some};

/// The most that rounding a bias to the integers' own steps may move a result, in its steps.
const MAX_BIAS_ERROR: f64 = 0.25;

/// What a tensor is before any functions that only clamp it, and their bounds.
fn unclamped(graph: &Graph, mut x: TensorId) -> (TensorId, [f64; 2]) {
    let (mut low, mut high) = (f64::NEG_INFINITY, f64::INFINITY);
    loop {
        let bounds = || match graph.made_by(x)? {
            (OpKind::Function(Relu), &[x]) => Some((x, 0.0, f64::INFINITY)),
            (OpKind::Function(Clip), &[x, low, high]) => Some((x, graph.number(low)?, graph.number(high)?)),
            (OpKind::Function(Max), &[x, low]) => Some((x, graph.number(low)?, f64::INFINITY)),
            (OpKind::Function(Min), &[x, high]) => Some((x, f64::NEG_INFINITY, graph.number(high)?)),
            _ => None,
        };
        // Bounds that do not meet would have to be applied in their order.
        let Some((inner, least, most)) =
            bounds().filter(|&(_, least, most)| least <= most && least <= high && low <= most)
        else {
            return (x, [low, high]);
        };
        (x, low, high) = (inner, low.max(least), high.min(most));
    }
}

pub(super) fn replace_quantiser(b: &mut Builder<'_>, op: OpId) -> Rewritten {
    let graph = b.graph();
    let (&OpKind::Function(quantise @ Quantise(dtype)), &[clamped, scale_input, zero_input]) =
        (graph[op].op().kind(), graph[op].inputs())
    else {
        return Ok(None);
    };
    let (scale, zero) = (
        some!(graph.number(scale_input).filter(|scale| scale.is_normal() && *scale > 0.0)),
        some!(graph.number(zero_input)),
    );
    let ((x, bounds), whole, shape) = (
        unclamped(graph, clamped),
        Saturation::new(dtype, zero as i32),
        graph[graph.result(op)].shape().clone(),
    );
    let [low, high] =
        bounds.map(|bound| whole.of((bound as f32 / scale as f32).round_ties_even() as i64) as i32);
    let to = Saturation { low, high, ..whole };
    if dtype.bits() < 8 || graph[x].shape() != &shape {
        return Ok(None);
    }
    let (kind, inputs) = some!(graph.made_by(x));
    let only_picks = match kind {
        OpKind::View(_) => true,
        OpKind::Pool(pool) => pool.kind == PoolKind::Max,
        _ => false,
    };
    if only_picks
        && graph.is_private(x)
        && graph[scale_input].shape().is_empty()
        && graph[zero_input].shape().is_empty()
    {
        let (picking, mut source) = (graph[some!(graph[x].producer())].op().clone(), inputs[0]);
        if x != clamped {
            let inputs = [source, b.scalar_like(bounds[0], source)?, b.scalar_like(bounds[1], source)?];
            source = b.apply(Clip, &inputs)?;
        }
        return Ok(Some(
            b.apply(quantise, &[source, scale_input, zero_input])
                .and_then(|early| b.apply(picking, &[early]))?,
        ));
    }
    if let OpKind::Softmax(Softmax { axis, log: false }) = *kind {
        let (bytes, _, own) = some!(Affine::of(graph, inputs[0]).and_then(|own| own.plain()));
        let fits =
            graph[bytes].dtype().is_byte() && graph[bytes].shape() == &shape && own > 0.0 && scale > 1e-6;
        return fits.then(|| b.fixed_softmax(bytes, axis, [own, scale], to)).transpose();
    }
    let affine = some!(Affine::of(graph, x));
    let result = some!(computed(b, &affine, scale, to)?);
    b.expand(result, shape).map(Some)
}

fn computed(b: &mut Builder<'_>, Affine { terms, bias }: &Affine, scale: f64, to: Saturation) -> Rewritten {
    let (is_unbiased, size) = (bias.single() == Some(0.0), |x: TensorId| b.graph()[x].dtype().size());
    let ratio = |own: &Numbers| own.single().map(|own| own / scale).filter(|ratio| ratio.is_normal());
    match terms[..] {
        [(Steps::Tensor(x, x_zero), ref x_scale), (Steps::Tensor(y, y_zero), ref y_scale)]
            if is_unbiased && size(x).max(size(y)) == 1 =>
        {
            b.fixed_add([x, y], [some!(ratio(x_scale)), some!(ratio(y_scale))], [x_zero, y_zero], false, to)
                .map(Some)
        }
        [(Steps::Product(inputs, zeros), ref own)] if is_unbiased => b
            .apply(FixedPoint::Mul { zeros, multiplier: Multiplier::of(some!(ratio(own))), to }, &inputs)
            .map(Some),
        [(Steps::Tensor(x, zero), ref own)] => {
            let left_shift = [16, 8, 0][size(x).ilog2() as usize];
            requantised(b, |_| Ok(x), (zero, left_shift), [own, bias], scale, to)
        }
        [(Steps::Sum { of, zero, ref axes, count }, ref own)] => {
            let sums = |b: &mut Builder<'_>| {
                let one = b.constant(Data::scalar(1i32));
                b.apply(FixedPoint::Sum(axes.clone()), &[of, one])
            };
            requantised(b, sums, (zero * count as i32, 0), [own, bias], scale, to)
        }
        _ => Ok(None),
    }
}

/// `((x - zero) * own + bias) / scale`
fn requantised(
    b: &mut Builder<'_>,
    x: impl FnOnce(&mut Builder<'_>) -> Result<TensorId, ops::Error>,
    (zero, left_shift): (i32, u32),
    [own, bias]: [&Numbers; 2],
    scale: f64,
    to: Saturation,
) -> Rewritten {
    let unit = f64::from(1 << left_shift);
    // A bias that was an `i32` may have been rounded to a float just beyond those.
    let most = if left_shift == 0 { f64::from(i32::MAX) } else { f64::from(1 << 30) };
    let offset = |own: f64, bias: f64| {
        let exact = (if bias == 0.0 { 0.0 } else { bias / own } - f64::from(zero)) * unit;
        let rounded = exact.round().clamp(-most, most);
        if ((exact - rounded) * own / unit / scale).abs() <= MAX_BIAS_ERROR { rounded } else { f64::NAN }
    };
    let offsets =
        some!(own.zip(bias, offset).filter(|offsets| offsets.values.iter().all(|offset| offset.is_finite())));
    let multipliers = Vec::from_iter(own.values.iter().map(|own| Multiplier::of(own / unit / scale)));
    let offsets = Data::from_scalars(
        ir_core::TensorType::new(DType::I32, offsets.shape),
        offsets.values.into_iter().map(Into::into),
    )?;
    let inputs = [x(b)?, b.constant(offsets)];
    b.requantise(inputs, left_shift, (&multipliers, &own.shape), Rounding::Once, to).map(Some)
}
