//! The gradients of convolutions and max pools.

use ops::{MaxPoolIndices, Unpool, WeightGradient, Window};

use super::linear::{as_image, image_windows, window};
use super::lowered::KernelCall;
use super::operands::Operands;
use super::parts::Value;

/// A call on all the op's inputs, with every operand as an image.
fn on_images(operands: &Operands<'_, '_>, spec: impl Into<kernels::Spec>) -> Option<KernelCall> {
    let inputs =
        (0..operands.parts.inputs().len()).map(|input| operands.input(Value::Input(input))?.map(as_image));
    Some(KernelCall::new(spec, inputs.collect::<Option<_>>()?, operands.output().map(as_image)?))
}

fn pool(windows: &[Window]) -> Option<kernels::MaxPoolIndices> {
    Some(kernels::MaxPoolIndices {
        size: image_windows(windows)?.map(|axis| axis.size),
        window: window(windows)?,
    })
}

pub(super) fn weights(operands: &Operands<'_, '_>, op: &WeightGradient) -> Option<KernelCall> {
    on_images(operands, kernels::WeightGradient { window: window(&op.windows)?, groups: op.groups })
}

pub(super) fn max_pool_indices(operands: &Operands<'_, '_>, op: &MaxPoolIndices) -> Option<KernelCall> {
    on_images(operands, pool(&op.0.windows)?)
}

pub(super) fn unpool(operands: &Operands<'_, '_>, op: &Unpool) -> Option<KernelCall> {
    on_images(operands, kernels::Unpooling(pool(&op.windows)?))
}
