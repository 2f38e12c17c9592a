//! Matmuls and convolutions, with what is fused before and after them.

use std::cell::RefCell;

use ir_core::{DType, Data, Layout, Shape};
use kernels::{Expression, WinogradUse};
use ops::{Function, OpKind, Window};
use rustc_hash::FxHashMap;

use super::expression::{self, Domain};
use super::lowered::{KernelCall, Operand};
use super::operands::Operands;
use super::parts::{Part, Value};

/// Whether each weight suits Winograd's method. Planning asks many times, and to read it makes its file resident.
#[derive(Default)]
pub(super) struct WinogradCache(RefCell<FxHashMap<*const [u8], (Data, bool)>>);

impl WinogradCache {
    fn suits(&self, weights: &Data) -> bool {
        let sample = || {
            let suits = kernels::Conv::suits_winograd(weights.bytes());
            weights.evict();
            // The clone keeps the address from being used again.
            (weights.clone(), suits)
        };
        self.0.borrow_mut().entry(weights.bytes()).or_insert_with(sample).1
    }
}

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
        let is_narrow =
            operands.fixed_weight(cast.reads[0]).is_some() && is(cast, Function::Cast(DType::F32));
        (is_narrow && last + 1 == anchor.index).then_some(Self {
            stored: cast.reads[0],
            zeros,
            parts: last + 1,
        })
    }

    /// The zero points, if there are any, as a list along this axis of the weights.
    fn zero_points(&self, operands: &Operands<'_, '_>, axis: usize) -> Option<Option<Operand>> {
        let Some(zeros) = self.zeros else { return Some(None) };
        let count = operands.ty(zeros)?.shape.element_count();
        let fits = count == 1 || is_along(operands, zeros, &operands.ty(self.stored)?.shape, axis);
        operands.input(zeros)?.map(|layout| layout.reshaped([count])).filter(|_| fits).map(Some)
    }
}

pub(super) fn matmul(
    operands: &Operands<'_, '_>,
    anchor: &Part<'_>,
    always_pack: bool,
) -> Option<KernelCall> {
    let weights = Weights::of(operands, anchor).filter(|weights| weights.parts == anchor.index)?;
    let (a, b) = (operands.input(anchor.reads[0])?.floats()?, operands.input(weights.stored)?);
    let zero_points = weights.zero_points(operands, b.layout.shape().len() - 1)?;
    let (epilogue, further) = epilogue(operands, anchor)?;
    let constant_b = operands.fixed_weight(weights.stored).is_some();
    let spec = kernels::MatMul {
        constant_b,
        always_pack: (always_pack || anchor.ty.shape.is_ranged()) && constant_b,
        has_zero_points: zero_points.is_some(),
        epilogue,
    };
    let inputs = [a, b].into_iter().chain(zero_points).chain(further).collect();
    Some(KernelCall::new(spec, inputs, operands.output().floats()?))
}

pub(super) fn conv(
    operands: &Operands<'_, '_>,
    anchor: &Part<'_>,
    conv: &ops::Conv,
    winograd: &WinogradCache,
) -> Option<KernelCall> {
    let weights = Weights::of(operands, anchor)?;
    let before = &operands.parts.all()[weights.parts..anchor.index];
    let affine =
        if before.is_empty() { None } else { Some(affine_prologue(operands, before, anchor, conv)?) };
    let input = operands.input(affine.as_ref().map_or(anchor.reads[0], |affine| affine.input))?.floats()?;
    let mut inputs = vec![input.map(as_image)?, operands.input(weights.stored)?.map(as_image)?];
    inputs.extend(weights.zero_points(operands, usize::from(conv.transposed.is_some()))?);
    for vector in affine.iter().flat_map(|affine| [affine.scale, affine.shift]) {
        inputs.push(operands.input(vector)?.map(|layout| layout.reshaped([layout.shape().element_count()]))?);
    }
    let (epilogue, further) = epilogue(operands, anchor)?;
    for input in further {
        inputs.push(like_image(input, &anchor.ty.shape)?);
    }
    let constant = operands.fixed_weight(weights.stored).map(|weight| weight.data);
    let candidate =
        constant.filter(|data| data.ty().dtype == DType::F32 && data.ty().shape.ends_with(&[3, 3]));
    let spec = kernels::Conv {
        window: window(&conv.windows)?,
        groups: conv.groups,
        transposed: conv.transposed.is_some(),
        constant_weights: constant.is_some(),
        has_zero_points: weights.zeros.is_some(),
        prologue: affine.map(|affine| [affine.low.into(), affine.high.into()]),
        epilogue,
        sharers: operands.parts.graph()[operands.parts.tensor(weights.stored)?].consumers().len(),
        winograd: if candidate.is_none_or(|data| winograd.suits(data)) {
            WinogradUse::IfItPays
        } else {
            WinogradUse::Never
        },
    };
    Some(KernelCall::new(spec, inputs, operands.output().floats()?.map(as_image)?))
}

/// `[batch, channels, length]` as an image one row high. An image or a volume stays as it is.
pub(super) fn as_image(layout: &Layout) -> Option<Layout> {
    match layout.shape()[..] {
        [_, _, _] => layout.reshaped(layout.shape().select(0..2).then([1]).then(layout.shape().select([2]))),
        [_, _, _, _] | [_, _, _, _, _] => Some(layout.clone()),
        _ => None,
    }
}

/// An operand that broadcasts to a convolution's result, so that it still does when that is taken [as an image](as_image).
pub(super) fn like_image(operand: Operand, result: &Shape) -> Option<Operand> {
    if result.len() > 3 { Some(operand) } else { operand.map(|layout| as_image(&layout.broadcast(result)?)) }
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

/// The parts that follow the anchor, and the inputs that they read.
pub(super) fn epilogue(operands: &Operands<'_, '_>, anchor: &Part<'_>) -> Option<(Expression, Vec<Operand>)> {
    let (sums, after) = (Value::Part(anchor.index), &operands.parts.all()[anchor.index + 1..]);
    expression::translate(operands, after, Some(sums), Domain::Floats)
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
