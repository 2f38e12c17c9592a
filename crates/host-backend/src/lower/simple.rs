//! The kernels that take an op almost as it is.

use ir_core::{Layout, Permutation};
use kernels::{PoolingKind, Reduction, Spec};
use ops::{Function, Gather, PoolKind, ReduceKind, Window};

use super::expression::{self, Domain};
use super::linear::{as_image, image_windows, window};
use super::lowered::{KernelCall, Operand};
use super::operands::Operands;
use super::parts::{Part, Value};

const FIRST: Value = Value::Input(0);

pub(super) fn elementwise(operands: &Operands<'_, '_>, domain: Domain) -> Option<KernelCall> {
    let (expression, inputs) = expression::translate(operands, operands.parts.all(), None, domain)?;
    let spec = kernels::Elementwise { expression, on_integers: domain == Domain::Integers };
    Some(KernelCall::new(spec, inputs, operands.output()))
}

pub(super) fn copy(operands: &Operands<'_, '_>) -> Option<KernelCall> {
    Some(KernelCall::new(Spec::Copy, vec![operands.input(FIRST)?], operands.output()))
}

pub(super) fn pool(operands: &Operands<'_, '_>, pool: &ops::Pool) -> Option<KernelCall> {
    let (input, output) = (operands.input(FIRST)?, operands.output());
    // A pool in three dimensions must leave one of them alone, or two.
    let still = Window::new(1);
    let (windows, flatten): (_, fn(&Layout) -> Option<Layout>) = match &pool.windows[..] {
        [first, rest @ ..] if rest.len() == 2 && *first == still => (rest, planes_as_images),
        [_, down, across] if [*down, *across] == [still; 2] => (&pool.windows[..2], planes_as_lines),
        all => (all, as_image),
    };
    let (input, output, both) = (input.map(flatten)?, output.map(flatten)?, image_windows(windows)?);
    let kind = match pool.kind {
        PoolKind::Max => PoolingKind::Max,
        PoolKind::Average => PoolingKind::Average,
        PoolKind::AverageWithPadding => PoolingKind::AverageWithPads {
            end_pads: both.map(|axis| axis.after.saturating_add_signed(axis.slack)),
        },
        _ => return None,
    };
    let spec = kernels::Pooling { kind, size: both.map(|axis| axis.size), window: window(windows)? };
    Some(KernelCall::new(spec, vec![input], output))
}

fn planes_as_images(layout: &Layout) -> Option<Layout> {
    let [batch, channels, planes, height, width] = layout.shape()[..] else { return None };
    layout.transposed(&Permutation::new([0, 2, 1, 3, 4]).ok()?)?.reshaped([
        batch * planes,
        channels,
        height,
        width,
    ])
}

fn planes_as_lines(layout: &Layout) -> Option<Layout> {
    let [batch, channels, planes, height, width] = layout.shape()[..] else { return None };
    layout.reshaped([batch, channels, planes, height * width])
}

pub(super) fn reduce(
    operands: &Operands<'_, '_>,
    anchor: &Part<'_>,
    reduce: &ops::Reduce,
) -> Option<KernelCall> {
    let reduction = same_names!(reduce.kind, ReduceKind => Reduction: Sum Mean Max Min)?;
    let before = operands.parts.all().split_last().filter(|(last, _)| last.index == anchor.index)?.1;
    let (expression, mut inputs) = match before {
        [] => (kernels::Expression::new(), vec![operands.input(FIRST)?]),
        _ => expression::translate(operands, before, None, Domain::Floats)?,
    };
    let first = inputs.first_mut()?;
    *first = first.map(|layout| layout.broadcast(&operands.parts.ty(anchor.reads[0]).shape))?;
    Some(KernelCall::new(kernels::Reduce { reduction, expression }, inputs, operands.output().floats()?))
}

/// The kernel holds a table of its indices, so more of them are left to the reference evaluation.
const MAX_PICKED: usize = 1 << 16;

/// A gather of floats by a constant list of indices.
pub(super) fn gather(operands: &Operands<'_, '_>, axis: usize) -> Option<KernelCall> {
    let indices = operands.parts.graph()[operands.parts.tensor(Value::Input(1))?].constant()?;
    let (count, len) = (indices.ty().shape.element_count(), operands.ty(FIRST)?.shape[axis]);
    let indices = Some(indices.scalars()).filter(|_| count <= MAX_PICKED)?;
    let picks =
        indices.map(|index| Some([(Gather::resolve(index, len).ok()?, 1.0)])).collect::<Option<Vec<_>>>()?;
    blend(operands, axis, picks)
}

/// Any gather of which some shape varies. The reference evaluation would first pack the whole source.
pub(super) fn ranged_gather(operands: &Operands<'_, '_>, axis: usize) -> Option<KernelCall> {
    let inputs =
        all_inputs(operands).filter(|inputs| inputs.iter().any(|input| input.layout.shape().is_ranged()))?;
    Some(KernelCall::new(kernels::Gather { axis }, inputs, operands.output()))
}

pub(super) fn append(operands: &Operands<'_, '_>, op: &ops::Append) -> Option<KernelCall> {
    Some(KernelCall::new(kernels::Append { axis: op.axis }, all_inputs(operands)?, operands.output()))
}

fn all_inputs(operands: &Operands<'_, '_>) -> Option<Vec<Operand>> {
    (0..operands.parts.inputs().len()).map(|input| operands.input(Value::Input(input))).collect()
}

pub(super) fn resample(operands: &Operands<'_, '_>, resample: &ops::Resample) -> Option<KernelCall> {
    let blends = resample
        .blends
        .iter()
        .map(|blend| blend.range().zip(blend.weights.iter().map(|weight| weight.to_f64() as f32)));
    blend(operands, resample.axis, blends.collect())
}

fn blend(
    operands: &Operands<'_, '_>,
    axis: usize,
    blends: Vec<impl IntoIterator<Item = (usize, f32)>>,
) -> Option<KernelCall> {
    let input = operands.input(FIRST)?.floats()?;
    let shape = Some(input.layout.shape()).filter(|shape| !shape.varies(axis))?.with(axis, blends.len());
    let output = operands.output().map(|layout| layout.reshaped(&shape))?;
    // Transposing on the way would take an element at a time, so the smaller side is better copied.
    let innermost = |side: &Operand| {
        let long = (0..shape.len()).filter(|&own| shape[own].min(input.layout.shape()[own]) > 1);
        long.min_by_key(|&own| side.layout.strides()[own].unsigned_abs())
    };
    let is_alike = innermost(&input) == innermost(&output) || operands.weight(FIRST).is_some();
    is_alike.then(|| KernelCall::new(kernels::Resample::new(axis, blends), vec![input], output))
}

pub(super) fn arg_max(operands: &Operands<'_, '_>, op: &ops::TopK) -> Option<KernelCall> {
    let input = operands.input(FIRST).filter(|_| op.count == 1 && op.largest)?;
    Some(KernelCall::new(kernels::ArgMax { axis: op.axis }, vec![input], operands.output()))
}

pub(super) fn cumulative_sum(operands: &Operands<'_, '_>, op: &ops::Cumulative) -> Option<KernelCall> {
    let input = operands.input(FIRST).filter(|_| op.kind == ops::CumulativeKind::Sum)?;
    Some(KernelCall::new(kernels::CumSum { axis: op.axis }, vec![input], operands.output()))
}

pub(super) fn softmax(operands: &Operands<'_, '_>, softmax: &ops::Softmax) -> Option<KernelCall> {
    let [input, output] = [operands.input(FIRST)?.floats()?, operands.output()]
        .map(|operand| operand.map(|layout| with_last(layout, softmax.axis)));
    Some(KernelCall::new(kernels::Softmax { log: softmax.log }, vec![input?], output?))
}

pub(super) fn norm(operands: &Operands<'_, '_>, anchor: &Part<'_>, norm: &ops::Norm) -> Option<KernelCall> {
    let lines = |operand: Operand| {
        operand.floats()?.map(|layout| with_last(&layout.broadcast(&anchor.ty.shape)?, norm.axis))
    };
    let mut inputs = vec![lines(operands.input(anchor.reads[0])?)?];
    let mut spec = kernels::Norm {
        epsilon: (norm.epsilon.to_f64() as f32).into(),
        rms: !norm.centred,
        ..Default::default()
    };
    let mut after = operands.parts.all()[1..].iter().peekable();
    for (function, is_present) in [(Function::Mul, &mut spec.has_scale), (Function::Add, &mut spec.has_bias)]
    {
        if let Some(operand) =
            after.peek().and_then(|part| part.applies(function, Value::Part(part.index - 1)))
        {
            inputs.push(lines(operands.input(operand)?)?);
            *is_present = true;
            after.next();
        }
    }
    let output = lines(operands.output())?;
    after.next().is_none().then(|| KernelCall::new(spec, inputs, output))
}

/// The same elements with one axis moved to the end, where kernels that work on lines look for it.
fn with_last(layout: &Layout, axis: usize) -> Option<Layout> {
    layout.transposed(&Permutation::sorted_by_key(layout.shape().len(), |other| other == axis))
}
