//! Running a whole graph on one part of its batch after another.
//!
//! A chain ends in at most one reduction. A training step has one for each weight, and keeps its activations live
//! from the first op to the last. So it is divided here instead, before chains are looked for.

use ir_core::{OpId, TensorId};
use ops::{Builder, Concat, Graph, ReduceKind, Signature, TiledOp};
use regions::IndexBox;
use rustc_hash::{FxHashMap, FxHashSet};

use super::profile::MemoryProfile;
use crate::Error;
use crate::batch::{BatchSplit, slice_operands};
use crate::reduction;

/// An op with one tile for each part of the batch.
struct Division {
    tiles: Vec<TiledOp>,
    result: Combine,
}

#[derive(Clone, Copy)]
enum Combine {
    /// The examples lie along this axis of its result.
    Concat(usize),
    /// It reduces over the examples.
    Reduce(ReduceKind),
}

/// The length of the batch, and the inputs whose first axis is taken for it: those where it is as long as in the first.
pub(super) fn batch_of(profile: &MemoryProfile) -> (usize, Vec<TensorId>) {
    let graph = &profile.graph;
    let inputs = graph.inputs().iter().copied().filter(|input| !profile.tensors[input.index()].is_state);
    let mut inputs: Vec<_> = inputs.filter(|&input| !graph[input].shape().is_empty()).collect();
    let len = inputs.first().map_or(0, |&first| graph[first].shape()[0]);
    inputs.retain(|&input| graph[input].shape()[0] == len);
    (len, inputs)
}

/// The graph with the ops that keep examples apart run for each of so many parts of these inputs in turn.
/// Also gives the names of those ops.
pub(super) fn divide(profile: &MemoryProfile, parts: usize) -> Result<(Graph, Vec<String>), Error> {
    let (graph, (len, inputs)) = (&profile.graph, batch_of(profile));
    let (mut divider, order) = (
        Divider { graph, split: BatchSplit { examples: len, parts }, axes: FxHashMap::default() },
        graph.topological_order(),
    );
    divider.axes.extend(inputs.iter().map(|&input| (input, 0)));
    let updates_state =
        |op: OpId| graph[op].outputs().iter().any(|output| profile.tensors[output.index()].is_state);
    let free = order.iter().filter(|&&op| !updates_state(op));
    let mut divisions: Vec<_> = free.filter_map(|&op| Some((op, divider.divide(op)?))).collect();
    let early = divider.needed_whole(&divisions);
    divisions.retain(|(op, _)| !early.contains(op));

    // What comes after the parts shares the last one's priority, so that it can be fused with it.
    let mut divided = graph.clone();
    for &op in &order {
        divided.set_priority(op, if early.contains(&op) { parts as f32 } else { 0.0 })?;
    }
    let mut made = FxHashMap::<TensorId, Vec<TensorId>>::default();
    for part in 0..parts {
        for (op, Division { tiles, result }) in &divisions {
            let mut b = Builder::replacing(&mut divided, *op)?.with_priority((parts - 1 - part) as f32);
            let operand = |(&input, read): (&TensorId, &IndexBox)| match made.get(&input) {
                Some(values) => (values[part], read.relative_to(&divider.window(input, part))),
                None => (input, read.clone()),
            };
            let operands =
                slice_operands(&mut b, graph[*op].inputs().iter().zip(&tiles[part].inputs).map(operand))?;
            let (whole, first_new) = (graph[*op].outputs()[0], b.graph().tensor_bound());
            let mut value = b.apply(tiles[part].op.clone(), &operands)?;
            let values = made.entry(whole).or_default();
            if let Combine::Reduce(merge) = *result {
                let divisor = reduction::divisor(graph, *op).filter(|_| part + 1 == parts);
                value = reduction::merge(&mut b, merge, divisor, value, values.pop())?;
            }
            values.push(value);
            if value.index() >= first_new {
                divided.rename_tensor(
                    value,
                    format!("{} (part {} of {parts})", graph[whole].name(), part + 1),
                )?;
            }
        }
    }
    for (op, division) in &divisions {
        let old = graph[*op].outputs()[0];
        let new = match division.result {
            Combine::Reduce(_) => made[&old][0],
            // A part that has to be copied in gets this priority, and so is copied as soon as it is made.
            Combine::Concat(axis) => Builder::replacing(&mut divided, *op)?
                .with_priority(parts as f32)
                .apply(Concat { axis }, &made[&old])?,
        };
        divided.rename_tensor(new, graph[old].name())?;
        divided.replace_uses(old, new)?;
    }
    divided.prune();
    Ok((divided, divisions.iter().map(|&(op, _)| graph[op].name().into()).collect()))
}

struct Divider<'a> {
    graph: &'a Graph,
    split: BatchSplit,
    /// The axis that the examples lie along, in each tensor that keeps them apart.
    axes: FxHashMap<TensorId, usize>,
}

impl Divider<'_> {
    fn window(&self, tensor: TensorId, part: usize) -> IndexBox {
        self.split.window(self.graph[tensor].shape(), self.axes[&tensor], part)
    }

    /// Finds an axis of the result, or else a reduction axis, along which each part reads only its own examples.
    fn divide(&mut self, op: OpId) -> Option<Division> {
        let (graph, node, split) = (self.graph, &self.graph[op], self.split);
        let &[result] = node.outputs() else { return None };
        node.inputs().iter().any(|input| self.axes.contains_key(input)).then_some(())?;
        let signature = Signature::of(graph, op).ok()?;
        let reads_own_part = |tile: &TiledOp, part: usize| {
            let mut reads =
                node.inputs().iter().zip(&tile.inputs).filter(|(input, _)| self.axes.contains_key(input));
            reads.all(|(&input, read)| self.window(input, part).encloses(read))
        };
        for axis in 0..graph[result].shape().len() {
            if let Some(tiles) = split.tiles(node.op(), &signature, axis, &reads_own_part) {
                self.axes.insert(result, axis);
                return Some(Division { tiles, result: Combine::Concat(axis) });
            }
        }
        reduction::axes(graph, op).into_iter().find_map(|axes| {
            let len = Some(reduction::parts(graph, op, &axes)).filter(|&len| split.divides(len))?;
            let tile = |part| {
                let tile = reduction::partial(graph, op, &axes, split.range(len, part))?;
                reads_own_part(&tile, part).then_some(tile)
            };
            Some(Division {
                tiles: (0..split.parts).map(tile).collect::<Option<_>>()?,
                result: Combine::Reduce(axes.merge),
            })
        })
    }

    /// The ops that compute what every part reads, such as a count of the labels. They run first, and whole.
    fn needed_whole(&self, divisions: &[(OpId, Division)]) -> FxHashSet<OpId> {
        let read = divisions.iter().flat_map(|&(op, _)| self.graph[op].inputs());
        let shared = read.filter(|input| !self.axes.contains_key(input));
        let mut pending: Vec<_> = shared.filter_map(|&input| self.graph[input].producer()).collect();
        let mut early = FxHashSet::default();
        while let Some(op) = pending.pop() {
            if early.insert(op) {
                pending.extend(self.graph.predecessors(op));
            }
        }
        early
    }
}
