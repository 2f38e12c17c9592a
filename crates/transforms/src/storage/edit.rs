//! The graph edits of storage planning, made through the alias analysis so that it stays up to date.

use aliases::AliasesMut;
use ir_core::{OpId, TensorId};
use ops::{InPlace, Op};

use crate::Error;

pub(super) type Editor<'g> = AliasesMut<'g, Op>;

pub(super) fn set_in_place(editor: &mut Editor<'_>, op: OpId, mode: InPlace) -> Result<(), Error> {
    let payload = editor.graph()[op].op().clone().with_in_place(Some(mode));
    editor.set_op(op, payload)?;
    Ok(())
}

/// Adds an op that reads `input` and has one result, of the type of `like`. The op takes the name, placement and
/// priority of `beside`.
pub(super) fn insert(
    editor: &mut Editor<'_>,
    payload: Op,
    [input, like]: [TensorId; 2],
    name: String,
    beside: Option<OpId>,
) -> Result<(OpId, TensorId), Error> {
    let ty = editor.graph()[like].ty().clone();
    let op = editor.add_op(payload, &[input], [(name, ty)])?;
    if let Some(node) = beside.map(|beside| &editor.graph()[beside]) {
        let (name, placement, priority) = (node.name().to_owned(), node.placement(), node.priority());
        editor.rename_op(op, name)?;
        editor.set_placement(op, placement)?;
        editor.set_priority(op, priority)?;
    }
    Ok((op, editor.graph()[op].outputs()[0]))
}
