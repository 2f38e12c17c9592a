//! Matmuls and convolutions, with what is fused before and after them.

use ir_core::{DType, Data, Layout};
use kernels::{Epilogue, Kernel, Prologue};
use ops::{Function, OpKind, Window};

use super::operands::{Operands, Strided};
use super::parts::{Part, Value};
use super::program::{self, Domain};
use crate::target::Host;

/// A product's weights, and the parts that widen them: `Cast(stored) - zeros`.
struct Weights {
    stored: Value,
    zeros: Option<Value>,
    parts: usize,
}

impl Weights {
    fn of(operands: &Operands<'_, '_>, anchor: &Part<'_>) -> Option<Self> {
        let is = |part: &Part<'_>, function| *part.kind == OpKind::Function(function);
        let Value::Part(last) = anchor.reads[1] else {
            return Some(Self { stored: anchor.reads[1], zeros: None, parts: 0 });
        };
        let (cast, zeros) = match &operands.parts.all()[..=last] {
            [cast] => (cast, None),
            [cast, sub] if is(sub, Function::Sub) && sub.reads[0] == Value::Part(0) && sub.ty == cast.ty => {
                (cast, Some(sub.reads[1]))
            }
            _ => return None,
        };
        let is_narrow = operands.weight(cast.reads[0]).is_some() && is(cast, Function::Cast(DType::F32));
        (is_narrow && last + 1 == anchor.index).then_some(Self {
            stored: cast.reads[0],
            zeros,
            parts: last + 1,
        })
    }

    /// The zero points, if there are any, as a list along this axis of the weights.
    fn take_zeros(&self, operands: &mut Operands<'_, '_>, axis: usize) -> Option<Option<kernels::View>> {
        let Some(zeros) = self.zeros else { return Some(None) };
        let count = operands.ty(zeros)?.shape.element_count();
        let fits = count == 1 || is_along(operands, zeros, &operands.ty(self.stored)?.shape, axis);
        Some(Some(
            operands.take_intact(zeros)?.map(|layout| layout.reshaped(&[count])).filter(|_| fits)?.view(),
        ))
    }
}

pub(super) fn matmul(host: &Host, operands: &mut Operands<'_, '_>, anchor: &Part<'_>) -> Option<Kernel> {
    let weights = Weights::of(operands, anchor).filter(|weights| weights.parts == anchor.index)?;
    let (a, b) = (operands.take_intact(anchor.reads[0])?.floats()?, operands.take_intact(weights.stored)?);
    let mut spec = kernels::MatMul::new(a.view(), b.view(), operands.output().floats()?.view());
    spec.b_zeros = weights.take_zeros(operands, b.layout.shape().len() - 1)?;
    let weight = operands.weight(weights.stored);
    spec.constant_b = weight.is_some();
    // Reading the file as well as another plan's packed copy would keep both in memory.
    spec.always_pack = weight
        .and_then(|weight| weight.data.flat_slice(weight.layout()?.span()))
        .is_some_and(|data| host.weights.holds(&data));
    spec.epilogue = epilogue(operands, anchor, |input| Some(input.clone()))?;
    spec.build(&host.machine).ok()
}

pub(super) fn conv(
    host: &Host,
    operands: &mut Operands<'_, '_>,
    anchor: &Part<'_>,
    conv: &ops::Conv,
) -> Option<Kernel> {
    let weights = Weights::of(operands, anchor)?;
    let before = &operands.parts.all()[weights.parts..anchor.index];
    let rank = anchor.ty.shape.len();
    let affine =
        if before.is_empty() { None } else { Some(affine_prologue(operands, before, anchor, conv)?) };
    let input =
        operands.take_intact(affine.as_ref().map_or(anchor.reads[0], |affine| affine.input))?.floats()?;
    let [input, taps, output] = [input, operands.take_intact(weights.stored)?, operands.output().floats()?]
        .map(|operand| operand.map(as_image));

    let mut spec = kernels::Conv::new(input?.view(), taps?.view(), output?.view(), window(&conv.windows)?);
    spec.constant_weights = operands.weight(weights.stored).is_some();
    spec.weight_zeros = weights.take_zeros(operands, usize::from(conv.transposed.is_some()))?;
    spec.sharers = operands.parts.graph()[operands.parts.tensor(weights.stored)?].consumers().len();
    (spec.groups, spec.transposed) = (conv.groups, conv.transposed.is_some());
    if let Some(Affine { scale, shift, low, high, .. }) = affine {
        let mut vector = |value| {
            operands.take_intact(value)?.map(|layout| layout.reshaped(&[layout.shape().element_count()]))
        };
        spec.prologue = Some(Prologue::new(vector(scale)?.view(), vector(shift)?.view(), low, high));
    }
    let shape = &anchor.ty.shape;
    spec.epilogue = epilogue(operands, anchor, |input| match rank {
        4 | 5 => Some(input.clone()),
        _ => input.map(|layout| as_image(&layout.broadcast(shape)?)),
    })?;
    if operands.weight(weights.stored).is_some_and(|weight| defeats_winograd(weight.data)) {
        return spec.build(&host.machine.clone().with_scratch_limit(0)).ok();
    }
    spec.build(&host.machine).ok()
}

/// Whether a sample of the weights mostly has taps of zero, or only short ones, as after pruning or half precision.
/// Winograd's kernel would sum nearly every patch of those directly, so its larger weights would buy nothing.
fn defeats_winograd(weights: &Data) -> bool {
    const SAMPLES: usize = 32;
    let ty = weights.ty();
    if ty.dtype != DType::F32 || !ty.shape.ends_with(&[3, 3]) {
        return false;
    }
    let kernels = weights.bytes().as_chunks::<{ 9 * size_of::<f32>() }>().0;
    let sampled = kernels.iter().step_by((kernels.len() / SAMPLES) | 1);
    let is_unsuitable = |kernel: &&[u8; 36]| {
        let taps = || kernel.as_chunks().0.iter().map(|&tap| u32::from_ne_bytes(tap) << 1);
        taps().any(|tap| tap != 0)
            && (taps().any(|tap| tap == 0) || taps().all(|tap| tap.trailing_zeros() > 8))
    };
    4 * sampled.clone().filter(is_unsuitable).count() > 3 * sampled.len()
}

/// `[batch, channels, length]` as an image one row high. An image or a volume stays as it is.
pub(super) fn as_image(layout: &Layout) -> Option<Layout> {
    match layout.shape()[..] {
        [batch, channels, len] => layout.reshaped(&[batch, channels, 1, len]),
        [_, _, _, _] | [_, _, _, _, _] => Some(layout.clone()),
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
    let (planes, image) = windows.split_at(windows.len().saturating_sub(2));
    let both = image_windows(image)?;
    let mut window = kernels::Window::new(
        both.map(|axis| axis.stride),
        both.map(|axis| axis.dilation),
        both.map(|axis| axis.before),
    );
    if let [planes] = planes {
        window.across_planes = [planes.stride, planes.dilation, planes.before];
    }
    Some(window)
}

/// What follows the anchor.
fn epilogue(
    operands: &mut Operands<'_, '_>,
    anchor: &Part<'_>,
    adapt: impl Fn(&Strided) -> Option<Strided>,
) -> Option<Epilogue> {
    let (sums, after) = (Value::Part(anchor.index), &operands.parts.all()[anchor.index + 1..]);
    let (program, inputs) = program::translate(operands, after, Some(sums), Domain::Floats)?;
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
