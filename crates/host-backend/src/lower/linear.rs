//! Matmuls and convolutions, with what is fused before and after them.

use ir_core::{Data, Layout};
use kernels::{Epilogue, Kernel, Prologue};
use ops::{Function, Window};

use super::operands::{Operands, Strided};
use super::parts::{Part, Value};
use super::program;
use crate::target::Host;

pub(super) fn matmul(host: &Host, operands: &mut Operands<'_, '_>, anchor: &Part<'_>) -> Option<Kernel> {
    let (a, b) = (operands.take_intact(anchor.reads[0])?.floats()?, operands.take_intact(anchor.reads[1])?);
    let mut spec = kernels::MatMul::new(a.view(), b.view(), operands.output().floats()?.view());
    let weight = operands.weight(anchor.reads[1]);
    spec.constant_b = weight.is_some();
    // Reading the file as well as another plan's packed copy would keep both in memory.
    spec.always_pack = weight
        .and_then(|weight| weight.data.flat_slice(weight.layout()?.span()))
        .is_some_and(|data| host.weights.holds(&data));
    // Packing is what applies a scale, and a product that reads its weights once gains nothing by packing.
    let packs = spec.constant_b && spec.build(&host.machine).ok()?.weight_format().is_some();
    let columns = anchor.ty.shape.len() - 1;
    spec.epilogue = epilogue(operands, anchor, packs.then_some(columns), |input| Some(input.clone()))?;
    spec.build(&host.machine).ok()
}

pub(super) fn conv(
    host: &Host,
    operands: &mut Operands<'_, '_>,
    anchor: &Part<'_>,
    conv: &ops::Conv,
) -> Option<Kernel> {
    let before = &operands.parts.all()[..anchor.index];
    let rank = anchor.ty.shape.len();
    let affine =
        if before.is_empty() { None } else { Some(affine_prologue(operands, before, anchor, conv)?) };
    let input =
        operands.take_intact(affine.as_ref().map_or(anchor.reads[0], |affine| affine.input))?.floats()?;
    operands.weight(anchor.reads[1])?;
    let weights = operands.take(anchor.reads[1])?;
    let [input, weights, output] =
        [input, weights, operands.output().floats()?].map(|operand| operand.map(as_image));
    let mut spec = kernels::Conv::new(input?.view(), weights?.view(), output?.view(), window(&conv.windows)?);
    spec.sharers = operands.parts.graph()[operands.parts.tensor(anchor.reads[1])?].consumers().len();
    (spec.groups, spec.transposed) = (conv.groups, conv.transposed.is_some());
    if let Some(Affine { scale, shift, low, high, .. }) = affine {
        let mut vector = |value| {
            operands.take_intact(value)?.map(|layout| layout.reshaped(&[layout.shape().element_count()]))
        };
        spec.prologue = Some(Prologue::new(vector(scale)?.view(), vector(shift)?.view(), low, high));
    }
    let shape = &anchor.ty.shape;
    spec.epilogue = epilogue(operands, anchor, Some(1), |input| match rank {
        4 => Some(input.clone()),
        _ => input.map(|layout| as_image(&layout.broadcast(shape)?)),
    })?;
    spec.build(&host.machine).ok()
}

/// `[batch, channels, length]` as an image one row high. An image stays as it is.
pub(super) fn as_image(layout: &Layout) -> Option<Layout> {
    match layout.shape()[..] {
        [batch, channels, len] => layout.reshaped(&[batch, channels, 1, len]),
        [_, _, _, _] => Some(layout.clone()),
        _ => None,
    }
}

pub(super) fn image_windows(windows: &[Window]) -> Option<[Window; 2]> {
    match *windows {
        [across] => Some([Window::new(1), across]),
        [down, across] => Some([down, across]),
        _ => None,
    }
}

pub(super) fn window(windows: &[Window]) -> Option<kernels::Window> {
    let both = image_windows(windows)?;
    Some(kernels::Window::new(
        both.map(|axis| axis.stride),
        both.map(|axis| axis.dilation),
        both.map(|axis| axis.before),
    ))
}

/// What follows the anchor. If `channels` names an axis, a leading constant scale along it goes into the weights.
fn epilogue(
    operands: &mut Operands<'_, '_>,
    anchor: &Part<'_>,
    channels: Option<usize>,
    adapt: impl Fn(&Strided) -> Option<Strided>,
) -> Option<Epilogue> {
    let (mut sums, mut after) = (Value::Part(anchor.index), &operands.parts.all()[anchor.index + 1..]);
    if let Some((first, rest)) = after.split_first()
        && rest.iter().all(|part| !part.reads.contains(&sums))
        && let Some(factors) = first
            .applies(Function::Mul, sums)
            .and_then(|scale| channel_factors(operands, scale, &anchor.ty.shape, channels?))
    {
        operands.scale_weights(factors);
        (sums, after) = (Value::Part(first.index), rest);
    }
    let (program, inputs) = program::translate(operands, after, Some(sums))?;
    Some(Epilogue::new(
        program,
        inputs.iter().map(|input| Some(adapt(input)?.view())).collect::<Option<_>>()?,
    ))
}

/// Whether a value has one element for each index along `axis` of a tensor that it broadcasts to.
fn is_along(operands: &Operands<'_, '_>, value: Value, shape: &[usize], axis: usize) -> bool {
    let own = operands.ty(value).map(|ty| &ty.shape);
    own.is_some_and(|own| {
        own.element_count() == shape[axis]
            && (axis + own.len())
                .checked_sub(shape.len())
                .is_some_and(|axis| own[axis] == own.element_count())
    })
}

fn channel_factors(operands: &Operands<'_, '_>, scale: Value, shape: &[usize], axis: usize) -> Option<Data> {
    let factors = operands.parts.graph()[operands.parts.tensor(scale)?]
        .constant()
        .filter(|_| is_along(operands, scale, shape, axis))?;
    // An infinite factor would make NaN of each weight that is zero.
    factors.values::<f32>()?.iter().all(|factor| factor.is_finite()).then(|| factors.clone())
}

/// `clamp(input * scale + shift)`
struct Affine {
    input: Value,
    scale: Value,
    shift: Value,
    low: f32,
    high: f32,
}

fn affine_prologue(
    operands: &Operands<'_, '_>,
    before: &[Part<'_>],
    anchor: &Part<'_>,
    conv: &ops::Conv,
) -> Option<Affine> {
    // A larger window reads each element many times, and would redo the prologue as often.
    let is_pointwise =
        conv.groups == 1 && conv.transposed.is_none() && conv.windows.iter().all(|window| window.size == 1);
    let ([product, sum], activation) = before
        .split_first_chunk()
        .filter(|_| is_pointwise && anchor.reads[0] == Value::Part(before.len() - 1))?;
    let (low, high) = match activation {
        [] => (f32::NEG_INFINITY, f32::INFINITY),
        [part] if part.reads[0] == Value::Part(1) => operands.parts.clamp(part)?,
        _ => return None,
    };
    let shape = &product.ty.shape;
    let input = *product.reads.iter().find(|&&read| operands.ty(read) == Some(product.ty))?;
    let (scale, shift) =
        (product.applies(Function::Mul, input)?, sum.applies(Function::Add, Value::Part(0))?);
    let fits =
        sum.ty == product.ty && [scale, shift].iter().all(|&vector| is_along(operands, vector, shape, 1));
    fits.then_some(Affine { input, scale, shift, low, high })
}
