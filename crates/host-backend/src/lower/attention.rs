//! Attention, and what its constant masks let it skip.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use ir_core::{Layout, TensorId};
use kernels::{Binary, Epilogue, Kernel, Program};
use ops::{Attention, Mask, ZeroedRows};
use rustc_hash::FxHashMap;
use transforms::Weight;

use super::operands::Operands;
use super::parts::Value;
use crate::target::Host;

/// A score that is lowered by this much has no weight beside one that is not.
const HUGE: f32 = -1e30;

/// What a constant mask leaves each query.
struct Visibility {
    /// From the first key that it sees to the last.
    keys: Vec<Range<usize>>,
    /// Whether the mask does nothing more than that.
    is_all: bool,
}

/// Each mask is read once, though planning lowers an op many times and every layer shares the mask.
#[derive(Default)]
pub(crate) struct MaskCache(RefCell<FxHashMap<MaskUse, Option<Rc<Visibility>>>>);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct MaskUse {
    tensor: TensorId,
    mask: Mask,
    /// The numbers of queries and keys.
    size: [usize; 2],
    /// With other masks, a score that is merely lowered a long way may still be its row's highest.
    is_alone: bool,
}

pub(super) fn attention(host: &Host, operands: &mut Operands<'_, '_>, op: &Attention) -> Option<Kernel> {
    spec(host, operands, op)?.0.build(&host.machine).ok()
}

/// Also gives the masks that the kernel is to read.
pub(super) fn spec(
    host: &Host,
    operands: &mut Operands<'_, '_>,
    op: &Attention,
) -> Option<(kernels::Attention, Vec<Mask>)> {
    let q = operands.take(Value::Input(0))?.floats()?;
    let (k, v) = (operands.take_intact(Value::Input(1))?, operands.take_intact(Value::Input(2))?);
    let mut spec = kernels::Attention::new(q.view(), k.view(), v.view(), operands.output().view());
    let size = [&q, &k].map(|operand| operand.layout.shape()[operand.layout.shape().len() - 2]);

    let (mut program, mut inputs, mut masks) = (Program::new(), Vec::new(), Vec::new());
    let (raw, scale) = (program.input(0), program.constant(op.scale.to_f64() as f32));
    let mut score = program.binary(Binary::Mul, raw, scale);
    for (index, &mask) in op.masks.iter().enumerate() {
        let value = Value::Input(3 + index);
        // A later mask that replaces scores could bring a hidden one back.
        if spec.visible.is_none() && op.masks[index + 1..].iter().all(|&later| later == Mask::Add) {
            let key =
                MaskUse { tensor: operands.parts.tensor(value)?, mask, size, is_alone: op.masks.len() == 1 };
            let read = || {
                visibility(
                    &operands
                        .weight(value)
                        .filter(|weight| operands.parts.graph()[weight.root].constant().is_some())?,
                    key,
                )
                .map(Rc::new)
            };
            if let Some(visibility) = host.masks.0.borrow_mut().entry(key).or_insert_with(read) {
                spec.visible = Some(visibility.keys.clone());
                if visibility.is_all {
                    continue;
                }
            }
        }
        inputs.push(operands.take_intact(value)?.view());
        masks.push(mask);
        let input = program.input(inputs.len());
        score = match mask {
            Mask::Add => program.binary(Binary::Add, score, input),
            Mask::Replace { when, fill } => {
                let fill = program.constant(fill.to_f64() as f32);
                if when { program.select(input, fill, score) } else { program.select(input, score, fill) }
            }
            _ => return None,
        };
    }
    spec.scores = Epilogue::new(program, inputs);
    (spec.zero_hidden_rows, spec.zero_nan_rows) =
        (op.zeroed == ZeroedRows::Hidden, op.zeroed == ZeroedRows::Nan);
    Some((spec, masks))
}

/// `None` if the mask differs between heads or examples, or hides nothing.
fn visibility(weight: &Weight<'_>, used: MaskUse) -> Option<Visibility> {
    let layout = weight.layout()?;
    let (leading, last) = layout.shape().split_at(layout.shape().len().saturating_sub(2));
    let matrix = (0..leading.len()).try_fold(layout.clone(), |layout, axis| {
        layout.sliced(axis, (0..1).into()).filter(|_| layout.strides()[axis] == 0)
    });
    let matrix: Layout = matrix?.reshaped(last)?.broadcast(&used.size)?;

    // What the mask adds to a score, where replacing it by a huge number counts as adding that.
    let (numbers, flags) = (weight.data.values::<f32>(), weight.data.values::<u8>());
    let added = |position: usize| match used.mask {
        Mask::Replace { when, fill } if (flags.as_ref()?[position] != 0) == when => {
            Some(Some(fill.to_f64() as f32).filter(|&fill| fill <= HUGE).unwrap_or(1.0))
        }
        Mask::Replace { .. } => Some(0.0),
        _ => Some(numbers.as_ref()?[position]),
    };
    let (mut keys, mut is_all) = (Vec::new(), true);
    for query in 0..used.size[0] {
        let row = matrix
            .sliced(0, (query..query + 1).into())?
            .positions()
            .map(added)
            .collect::<Option<Vec<_>>>()?;
        let floor = if used.is_alone && row.iter().any(|&value| value > HUGE / 1e10) {
            HUGE
        } else {
            f32::NEG_INFINITY
        };
        let is_seen = |value: &f32| *value > floor || value.is_nan();
        let seen = row.iter().position(is_seen).unwrap_or(0)
            ..row.iter().rposition(is_seen).map_or(0, |last| last + 1);
        is_all &= row[seen.clone()].iter().all(|&value| value == 0.0);
        keys.push(seen);
    }
    keys.iter().any(|seen| seen.len() < used.size[1]).then_some(Visibility { keys, is_all })
}
