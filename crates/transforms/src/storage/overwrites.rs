//! The second sweep: ops that write their result over an input.
//!
//! It comes after every view is settled, because a later view would give the overwritten memory new readers.

use aliases::AliasesMut;
use ir_core::{OpId, TensorId};
use ops::{Graph, InPlace, Op, Signature};
use topocons::TopoCons;

use super::homes::{Homes, Move};
use crate::{Error, Target};

/// A smaller share of a buffer is not overwritten, since the result would keep all of the buffer alive.
const SMALLEST_SHARE: usize = 4;

/// Clears every in-place decision, and gives the overwrites among them.
pub(super) fn withdraw(graph: &mut Graph) -> Result<Vec<(OpId, usize)>, Error> {
    let decided: Vec<_> = graph.nodes().filter_map(|(op, node)| Some((op, node.op().in_place()?))).collect();
    let mut requests = Vec::new();
    for (op, mode) in decided {
        let payload = graph.op_mut(op)?;
        *payload = payload.clone().with_in_place(None);
        if let InPlace::Overwrite(input) = mode {
            requests.push((op, input));
        }
    }
    Ok(requests)
}

pub(super) fn choose(
    graph: &mut Graph,
    target: &dyn Target,
    homes: &mut Homes,
    constraints: &mut TopoCons,
    requests: &[(OpId, usize)],
) -> Result<(), Error> {
    let mut candidates = Vec::new();
    for op in graph.topological_order() {
        let modes = graph[op].op().in_place_modes(&Signature::of(graph, op)?).into_iter();
        candidates.extend(
            modes.filter_map(
                |mode| if let InPlace::Overwrite(input) = mode { Some((op, input)) } else { None },
            ),
        );
    }
    let requested: rustc_hash::FxHashSet<_> = requests.iter().collect();
    candidates.sort_by_key(|candidate| !requested.contains(candidate));

    let mut editor = AliasesMut::new(graph)?;
    for (op, input) in candidates {
        let tensor = editor.graph()[op].inputs()[input];
        let Some(pending) = shared_home(editor.graph(), target, homes, op, input) else { continue };
        if may_destroy(&editor, op, input)? && order_readers_first(&editor, constraints, tensor, op)? {
            editor.edit_op(op, |payload| {
                *payload = payload.clone().with_in_place(Some(InPlace::Overwrite(input)))
            })?;
            homes.take(pending);
        }
    }
    Ok(())
}

/// The move that gives the result the input's home or, if the result is bound to its own, the reverse.
fn shared_home(graph: &Graph, target: &dyn Target, homes: &Homes, op: OpId, input: usize) -> Option<Move> {
    let node = Some(&graph[op]).filter(|node| node.op().in_place().is_none())?;
    let (source, result) = (node.inputs()[input], node.outputs()[0]);
    let (from, to) = (homes.get(source)?, homes.get(result)?);
    let bytes = |tensor: TensorId| graph[tensor].ty().byte_len();
    if from.buffer == to.buffer
        || from.layout.repeats()
        || bytes(source) < bytes(from.buffer) / SMALLEST_SHARE
    {
        return None;
    }
    let backwards =
        || homes.plan_move(graph, target, source, to.clone()).filter(|pending| !pending.moves_input(graph));
    let pending = homes.plan_move(graph, target, result, from.clone()).or_else(backwards)?;
    let layouts = crate::Layouts { overwritten: Some(input), ..homes.layouts_after(graph, op, &pending) };
    target.scratch_bytes(graph, op, &layouts).map(|_| pending)
}

/// Whether the input can be written at all, and the op does not read that memory in another way too.
fn may_destroy(editor: &AliasesMut<'_, Op>, op: OpId, input: usize) -> Result<bool, Error> {
    let (aliases, inputs) = (editor.aliases(), editor.graph()[op].inputs());
    for (_, &other) in inputs.iter().enumerate().filter(|&(index, _)| index != input) {
        if aliases.overlaps(inputs[input], other)? {
            return Ok(false);
        }
    }
    Ok(aliases.is_writable(inputs[input])?)
}

/// Puts every other reader of the old value before `op`, if there is an order that does.
fn order_readers_first(
    editor: &AliasesMut<'_, Op>,
    constraints: &mut TopoCons,
    tensor: TensorId,
    op: OpId,
) -> Result<bool, Error> {
    let graph = editor.graph();
    let inserted = topocons::final_consumer_constraints(&editor.aliases(), tensor, op).and_then(|needed| {
        // Phases and stages order ops too, and the constraints do not know of them.
        let when = |op: OpId| (graph[op].placement().execution_phase, graph[op].placement().pipeline_stage);
        if needed.iter().any(|constraint| when(constraint.before) != when(op)) {
            return Ok(false);
        }
        constraints.insert_all(graph, needed).map(|()| true)
    });
    match inserted {
        Err(topocons::Error::Cycle(_) | topocons::Error::OutputOverwritten(_)) => Ok(false),
        other => Ok(other?),
    }
}
