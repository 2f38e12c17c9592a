//! A matrix product in equal parts, as PopART's attributes ask for it.

use ir_core::TensorId;
use reference::shapes::matrices;
use reference::{Concat, Function, MatMul};

use crate::error::{invalid, require};
use crate::registry::steps::working_type;
use crate::{Builder, Error, Request};

const MAX_PARTS: usize = 1024;

/// `left` times `right`, in parts if the node says so.
pub(super) fn product(
    b: &mut Builder<'_>,
    node: &Request,
    left: TensorId,
    right: TensorId,
) -> Result<TensorId, Error> {
    let mode = node.text("__serialize_matmul_mode", "none")?;
    let factor = node.int("__serialize_matmul_factor")?;
    let keeps_precision = node.flag("__serialize_matmul_precision", false)?;
    if mode == "none" {
        return b.matmul(left, right);
    }
    let (left_type, right_type) = (b.ty(left)?, b.ty(right)?);
    let ((_, rows, depth), (_, right_depth, columns)) = (matrices(&left_type)?, matrices(&right_type)?);
    require!(
        depth == right_depth,
        "{left_type} has {depth} columns, but {right_type} has {right_depth} rows"
    );
    // The axis of each side that is cut, counted from the end.
    let (len, cuts) = match mode {
        "input_channels" => (rows, [Some(2), None]),
        "output_channels" => (columns, [None, Some(1)]),
        "reducing_dim" => (depth, [Some(1), Some(2)]),
        _ => {
            return Err(invalid!(
                "`__serialize_matmul_mode` is {mode:?}, not input_channels, output_channels, reducing_dim or none"
            ));
        }
    };
    let factor =
        factor.ok_or_else(|| invalid!("`__serialize_matmul_mode` needs a `__serialize_matmul_factor`"))?;
    let count = usize::try_from(factor).ok().filter(|&count| (1..=MAX_PARTS.min(len)).contains(&count));
    let count = count.filter(|&count| len.is_multiple_of(count)).ok_or_else(|| {
        invalid!(
            "{mode} has length {len}, which cannot be cut into {factor} equal parts (at most {MAX_PARTS})"
        )
    })?;
    let dtype = if keeps_precision { working_type(left_type.dtype) } else { left_type.dtype };
    let mut parts = Vec::new();
    for start in (0..len).step_by(len / count) {
        let mut sides = [left, right];
        for (side, cut) in sides.iter_mut().zip(cuts) {
            if let Some(from_end) = cut {
                *side = b.slice(*side, b.shape_of(*side)?.len() - from_end, start..start + len / count)?;
            }
            *side = if keeps_precision { b.convert(*side, dtype)? } else { *side };
        }
        parts.push(b.apply(MatMul, &sides)?);
    }
    let whole = match cuts {
        [Some(from_end), None] | [None, Some(from_end)] => {
            b.apply(Concat { axis: b.shape_of(parts[0])?.len() - from_end }, &parts)?
        }
        _ => parts[1..].iter().try_fold(parts[0], |sum, &part| b.apply(Function::Add, &[sum, part]))?,
    };
    b.convert(whole, left_type.dtype)
}
