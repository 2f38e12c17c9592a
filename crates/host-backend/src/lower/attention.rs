//! Attention and its gradient.

use kernels::{Binary, Expression};
use ops::{Attention, AttentionGradient, Mask, ZeroedRows};

use super::lowered::{KernelCall, Operand};
use super::masks::{MaskCache, MaskUse};
use super::operands::Operands;
use super::parts::Value;

/// The kernel's parameters and inputs.
struct Forward {
    spec: kernels::Attention,
    inputs: Vec<Operand>,
    /// The masks among those inputs. One that only hides ranges of keys is left out.
    masks: Vec<Mask>,
}

pub(super) fn attention(
    operands: &Operands<'_, '_>,
    op: &Attention,
    cache: &MaskCache,
) -> Option<KernelCall> {
    let Forward { spec, inputs, .. } = forward(operands, op, cache)?;
    Some(KernelCall::new(spec, inputs, operands.output()))
}

pub(super) fn gradient(
    operands: &Operands<'_, '_>,
    op: &AttentionGradient,
    cache: &MaskCache,
) -> Option<KernelCall> {
    let Forward { spec, mut inputs, masks } = forward(operands, &op.0, cache)?;
    inputs.push(operands.input(Value::Input(3 + op.0.masks.len()))?);
    let mut slopes = Expression::new();
    let (of_score, scale) = (slopes.input(0), slopes.constant(op.0.scale.to_f64() as f32));
    let mut slope = slopes.binary(Binary::Mul, of_score, scale);
    for (input, mask) in (1..).zip(masks) {
        if let Mask::Replace { when, .. } = mask {
            let (mask, zero) = (slopes.input(input), slopes.constant(0.0));
            slope = if when { slopes.select(mask, zero, slope) } else { slopes.select(mask, slope, zero) };
        }
    }
    Some(KernelCall::new(kernels::AttentionGradient { forward: spec, slopes }, inputs, operands.output()))
}

fn forward(operands: &Operands<'_, '_>, op: &Attention, cache: &MaskCache) -> Option<Forward> {
    let [q, k, v] = [0, 1, 2].map(|input| operands.input(Value::Input(input)));
    let (mut inputs, mut masks, mut visible) = (vec![q?.floats()?, k?, v?], Vec::new(), None);
    let size = [0, 1].map(|input| inputs[input].layout.shape()).map(|shape| shape[shape.len() - 2]);

    let varies =
        inputs[..2].iter().map(|input| input.layout.shape()).any(|shape| shape.varies(shape.len() - 2));
    let mut scores = Expression::new();
    let (raw, scale) = (scores.input(0), scores.constant(op.scale.to_f64() as f32));
    let mut score = scores.binary(Binary::Mul, raw, scale);
    for (index, &mask) in op.masks.iter().enumerate() {
        let value = Value::Input(3 + index);
        // A later mask that replaces scores could bring a hidden one back.
        if visible.is_none() && !varies && op.masks[index + 1..].iter().all(|&later| later == Mask::Add) {
            let used =
                MaskUse { tensor: operands.parts.tensor(value)?, mask, size, is_alone: op.masks.len() == 1 };
            if let Some(visibility) = cache.visibility(operands.parts.graph(), used) {
                visible = Some(visibility.keys.clone());
                if visibility.is_all {
                    continue;
                }
            }
        }
        inputs.push(operands.input(value)?);
        masks.push(mask);
        let input = scores.input(masks.len());
        score = match mask {
            Mask::Add => scores.binary(Binary::Add, score, input),
            Mask::Replace { when, fill } => {
                let fill = scores.constant(fill.to_f64() as f32);
                if when { scores.select(input, fill, score) } else { scores.select(input, score, fill) }
            }
            _ => return None,
        };
    }
    let (zero_hidden_rows, zero_nan_rows) = (op.zeroed == ZeroedRows::Hidden, op.zeroed == ZeroedRows::Nan);
    Some(Forward {
        spec: kernels::Attention { scores, zero_hidden_rows, zero_nan_rows, visible },
        inputs,
        masks,
    })
}
