//! The ops that only a backward pass has.

use kernels::{Binary, Kernel, Program};
use ops::{AttentionGradient, Mask, MaxPoolIndices, Unpool, WeightGradient, Window};

use super::attention;
use super::linear::{as_image, image_windows, window};
use super::operands::{Operands, Strided};
use super::parts::Value;
use crate::target::Host;

/// The op's first inputs, as images.
fn images<const N: usize>(operands: &mut Operands<'_, '_>) -> Option<[Strided; N]> {
    let all: Option<Vec<_>> =
        (0..N).map(|input| operands.take_intact(Value::Input(input))?.map(as_image)).collect();
    all?.try_into().ok()
}

pub(super) fn weights(host: &Host, operands: &mut Operands<'_, '_>, op: &WeightGradient) -> Option<Kernel> {
    let ([input, gradient], output) = (images(operands)?, operands.output().map(as_image)?);
    let mut spec =
        kernels::WeightGradient::new(input.view(), gradient.view(), output.view(), window(&op.windows)?);
    spec.groups = op.groups;
    spec.build(&host.machine).ok()
}

fn pool(input: &Strided, winners: &Strided, windows: &[Window]) -> Option<kernels::MaxPoolIndices> {
    let size = image_windows(windows)?.map(|axis| axis.size);
    Some(kernels::MaxPoolIndices::new(input.view(), winners.view(), size, window(windows)?))
}

pub(super) fn winners(host: &Host, operands: &mut Operands<'_, '_>, op: &MaxPoolIndices) -> Option<Kernel> {
    let [input] = images(operands)?;
    pool(&input, &operands.output().map(as_image)?, &op.0.windows)?.build(&host.machine).ok()
}

pub(super) fn unpool(host: &Host, operands: &mut Operands<'_, '_>, op: &Unpool) -> Option<Kernel> {
    let [gradient, winners] = images(operands)?;
    let forward = pool(&operands.output().map(as_image)?, &winners, &op.windows)?;
    kernels::Unpooling::new(forward, gradient.view()).build(&host.machine).ok()
}

pub(super) fn attention(
    host: &Host,
    operands: &mut Operands<'_, '_>,
    op: &AttentionGradient,
) -> Option<Kernel> {
    let (mut forward, masks) = attention::spec(host, operands, &op.0)?;
    forward.output = operands.take_intact(Value::Input(3 + op.0.masks.len()))?.view();
    let mut program = Program::new();
    let (of_score, scale) = (program.input(0), program.constant(op.0.scale.to_f64() as f32));
    let mut slope = program.binary(Binary::Mul, of_score, scale);
    for (input, mask) in (1..).zip(masks) {
        if let Mask::Replace { when, .. } = mask {
            let (mask, zero) = (program.input(input), program.constant(0.0));
            slope = if when { program.select(mask, zero, slope) } else { program.select(mask, slope, zero) };
        }
    }
    let mut spec = kernels::AttentionGradient::new(forward, operands.output().view());
    spec.slopes = program;
    spec.build(&host.machine).ok()
}
