//! The kernels that take an op almost as it is.

use ir_core::{Layout, Permutation};
use kernels::{Kernel, PoolingKind, Reduction};
use ops::{Function, PoolKind, ReduceKind};

use super::linear::{as_image, image_windows, window};
use super::operands::{Operands, Strided};
use super::parts::{Part, Value};
use super::program;
use crate::target::Host;

const FIRST: Value = Value::Input(0);

pub(super) fn elementwise(host: &Host, operands: &mut Operands<'_, '_>) -> Option<Kernel> {
    let (program, inputs) = program::translate(operands, operands.parts.all(), None)?;
    kernels::Elementwise::new(program, inputs.iter().map(Strided::view).collect(), operands.output().view())
        .build(&host.machine)
        .ok()
}

pub(super) fn copy(host: &Host, operands: &mut Operands<'_, '_>) -> Option<Kernel> {
    kernels::StridedCopy::new(operands.take_intact(FIRST)?.view(), operands.output().view())
        .build(&host.machine)
        .ok()
}

pub(super) fn pool(host: &Host, operands: &mut Operands<'_, '_>, pool: &ops::Pool) -> Option<Kernel> {
    let (input, output) =
        (operands.take_intact(FIRST)?.floats()?.map(as_image)?, operands.output().map(as_image)?);
    let both = image_windows(&pool.windows)?;
    let kind = match pool.kind {
        PoolKind::Max => PoolingKind::Max,
        PoolKind::Average => PoolingKind::Average,
        PoolKind::AverageWithPadding => {
            PoolingKind::AverageWithPads { end_pads: both.map(|axis| axis.after) }
        }
        _ => return None,
    };
    kernels::Pooling::new(
        kind,
        input.view(),
        output.view(),
        both.map(|axis| axis.size),
        window(&pool.windows)?,
    )
    .build(&host.machine)
    .ok()
}

pub(super) fn reduce(host: &Host, operands: &mut Operands<'_, '_>, reduce: &ops::Reduce) -> Option<Kernel> {
    let reduction = match reduce.kind {
        ReduceKind::Sum => Reduction::Sum,
        ReduceKind::Mean => Reduction::Mean,
        ReduceKind::Max => Reduction::Max,
        ReduceKind::Min => Reduction::Min,
        _ => return None,
    };
    kernels::Reduce::new(reduction, operands.take_intact(FIRST)?.floats()?.view(), operands.output().view())
        .build(&host.machine)
        .ok()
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
