//! The kernels that take an op almost as it is.

use ir_core::{Layout, Permutation};
use kernels::{Kernel, PoolingKind, Reduction};
use ops::{Function, Gather, PoolKind, ReduceKind, Window};

use super::linear::{as_image, image_windows, window};
use super::operands::{Operands, Strided};
use super::parts::{Part, Value};
use super::program::{self, Domain};
use crate::target::Host;

const FIRST: Value = Value::Input(0);

pub(super) fn elementwise(host: &Host, operands: &mut Operands<'_, '_>, domain: Domain) -> Option<Kernel> {
    let (program, inputs) = program::translate(operands, operands.parts.all(), None, domain)?;
    let inputs = inputs.iter().map(Strided::view).collect();
    let mut spec = kernels::Elementwise::new(program, inputs, operands.output().view());
    spec.on_integers = domain == Domain::Integers;
    spec.build(&host.machine).ok()
}

pub(super) fn copy(host: &Host, operands: &mut Operands<'_, '_>) -> Option<Kernel> {
    kernels::StridedCopy::new(operands.take_intact(FIRST)?.view(), operands.output().view())
        .build(&host.machine)
        .ok()
}

pub(super) fn pool(host: &Host, operands: &mut Operands<'_, '_>, pool: &ops::Pool) -> Option<Kernel> {
    let (input, output) = (operands.take_intact(FIRST)?.floats()?, operands.output());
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
        PoolKind::AverageWithPadding => {
            PoolingKind::AverageWithPads { end_pads: both.map(|axis| axis.after) }
        }
        _ => return None,
    };
    kernels::Pooling::new(kind, input.view(), output.view(), both.map(|axis| axis.size), window(windows)?)
        .build(&host.machine)
        .ok()
}

fn planes_as_images(layout: &Layout) -> Option<Layout> {
    let [batch, channels, planes, height, width] = layout.shape()[..] else { return None };
    layout.transposed(&Permutation::new([0, 2, 1, 3, 4]).ok()?)?.reshaped(&[
        batch * planes,
        channels,
        height,
        width,
    ])
}

fn planes_as_lines(layout: &Layout) -> Option<Layout> {
    let [batch, channels, planes, height, width] = layout.shape()[..] else { return None };
    layout.reshaped(&[batch, channels, planes, height * width])
}

pub(super) fn reduce(
    host: &Host,
    operands: &mut Operands<'_, '_>,
    anchor: &Part<'_>,
    reduce: &ops::Reduce,
) -> Option<Kernel> {
    let reduction = same_names!(reduce.kind, ReduceKind => Reduction: Sum Mean Max Min)?;
    let before = operands.parts.all().split_last().filter(|(last, _)| last.index == anchor.index)?.1;
    let (program, inputs) = match before {
        [] => (kernels::Program::new(), vec![operands.take_intact(FIRST)?]),
        _ => program::translate(operands, before, None, Domain::Floats)?,
    };
    let (first, others) = inputs.split_first()?;
    let first = first.map(|layout| layout.broadcast(&operands.parts.ty(anchor.reads[0]).shape))?;
    let mut spec = kernels::Reduce::new(reduction, first.view(), operands.output().floats()?.view());
    (spec.program, spec.others) = (program, others.iter().map(Strided::view).collect());
    spec.build(&host.machine).ok()
}

/// The kernel holds a table of its indices, so more of them are left to plain evaluation.
const MAX_PICKED: usize = 1 << 16;

/// A gather of floats by a constant list of indices.
pub(super) fn gather(host: &Host, operands: &mut Operands<'_, '_>, axis: usize) -> Option<Kernel> {
    let indices = operands.parts.graph()[operands.parts.tensor(Value::Input(1))?].constant()?;
    let (count, len) = (indices.ty().shape.element_count(), operands.ty(FIRST)?.shape[axis]);
    let indices = Some(indices.scalars()).filter(|_| count <= MAX_PICKED)?;
    let picks =
        indices.map(|index| Some([(Gather::resolve(index, len).ok()?, 1.0)])).collect::<Option<Vec<_>>>()?;
    blend(host, operands, axis, picks)
}

pub(super) fn resample(
    host: &Host,
    operands: &mut Operands<'_, '_>,
    resample: &ops::Resample,
) -> Option<Kernel> {
    let blends = resample
        .blends
        .iter()
        .map(|blend| blend.range().zip(blend.weights.iter().map(|weight| weight.to_f64() as f32)));
    blend(host, operands, resample.axis, blends.collect())
}

fn blend(
    host: &Host,
    operands: &mut Operands<'_, '_>,
    axis: usize,
    blends: Vec<impl IntoIterator<Item = (usize, f32)>>,
) -> Option<Kernel> {
    let input = operands.take_intact(FIRST)?.floats()?;
    let mut shape = input.layout.shape().clone();
    shape[axis] = blends.len();
    let output = operands.output().map(|layout| layout.reshaped(&shape))?;
    // Transposing on the way would take an element at a time, so the smaller side is better copied.
    let innermost = |side: &Strided| {
        let long = (0..shape.len()).filter(|&own| shape[own].min(input.layout.shape()[own]) > 1);
        long.min_by_key(|&own| side.layout.strides()[own].unsigned_abs())
    };
    let is_alike = innermost(&input) == innermost(&output) || operands.weight(FIRST).is_some();
    is_alike.then(|| {
        kernels::Resample::new(input.view(), output.view(), axis, blends).build(&host.machine).ok()
    })?
}

pub(super) fn softmax(
    host: &Host,
    operands: &mut Operands<'_, '_>,
    softmax: &ops::Softmax,
) -> Option<Kernel> {
    let [input, output] = [operands.take(FIRST)?.floats()?, operands.output()]
        .map(|operand| operand.map(|layout| with_last(layout, softmax.axis)));
    let mut spec = kernels::Softmax::new(input?.view(), output?.view());
    spec.log = softmax.log;
    spec.build(&host.machine).ok()
}

pub(super) fn norm(
    host: &Host,
    operands: &mut Operands<'_, '_>,
    anchor: &Part<'_>,
    norm: &ops::Norm,
) -> Option<Kernel> {
    let lines = |operand: Strided| {
        Some(
            operand
                .floats()?
                .map(|layout| with_last(&layout.broadcast(&anchor.ty.shape)?, norm.axis))?
                .view(),
        )
    };
    let mut spec = kernels::Norm::new(
        lines(operands.take(anchor.reads[0])?)?,
        lines(operands.output())?,
        norm.epsilon.to_f64() as f32,
    );
    spec.rms = !norm.centred;
    let mut after = operands.parts.all()[1..].iter().peekable();
    for (function, slot) in [(Function::Mul, &mut spec.scale), (Function::Add, &mut spec.bias)] {
        if let Some(operand) =
            after.peek().and_then(|part| part.applies(function, Value::Part(part.index - 1)))
        {
            *slot = Some(lines(operands.take_intact(operand)?)?);
            after.next();
        }
    }
    after.next().is_none().then(|| spec.build(&host.machine).ok())?
}

/// The same elements with one axis moved to the end, where kernels that work on lines look for it.
fn with_last(layout: &Layout, axis: usize) -> Option<Layout> {
    layout.transposed(&Permutation::sorted_by_key(layout.shape().len(), |other| other == axis))
}
