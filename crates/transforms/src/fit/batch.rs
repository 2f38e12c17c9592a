//! Running a whole graph on one part of its batch after another.
//!
//! A chain ends in one sum. A step of training has one for each weight, and holds its activations from the first op
//! to the last, so it is divided here instead, before any chain is looked for.

use std::ops::Range;

use ir_core::{OpId, TensorId};
use ops::{Builder, Concat, Graph, ReduceKind, Signature, TiledOp, View};
use rustc_hash::{FxHashMap, FxHashSet};

use super::block::{self, Block};
use super::sketch::Sketch;
use super::terms;
use crate::Error;

/// How an op is done in parts.
struct Division {
    pieces: Vec<TiledOp>,
    result: Joining,
}

#[derive(Clone, Copy)]
enum Joining {
    /// The examples lie along this axis of its result.
    Along(usize),
    /// It sums over the examples, or the like.
    Merged(ReduceKind),
}

/// The length of the batch, and the inputs whose first axis is taken for it: those where it is as long as in the first.
pub(super) fn batch_of(sketch: &Sketch) -> (usize, Vec<TensorId>) {
    let graph = &sketch.graph;
    let inputs = graph.inputs().iter().copied().filter(|input| !sketch.fates[input.index()].is_state);
    let mut inputs: Vec<_> = inputs.filter(|&input| !graph[input].shape().is_empty()).collect();
    let len = inputs.first().map_or(0, |&first| graph[first].shape()[0]);
    inputs.retain(|&input| graph[input].shape()[0] == len);
    (len, inputs)
}

/// The graph with the ops that keep examples apart run for each of so many parts of these inputs in turn.
/// Also gives the names of those ops.
pub(super) fn divide(sketch: &Sketch, parts: usize) -> Result<(Graph, Vec<String>), Error> {
    let (graph, (len, inputs)) = (&sketch.graph, batch_of(sketch));
    let (mut divider, order) =
        (Divider { graph, len, parts, axes: FxHashMap::default() }, graph.topological_order());
    divider.axes.extend(inputs.iter().map(|&input| (input, 0)));
    let updates_state =
        |op: OpId| graph[op].outputs().iter().any(|output| sketch.fates[output.index()].is_state);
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
        for (op, Division { pieces, result }) in &divisions {
            let mut b = Builder::replacing(&mut divided, *op)?.with_priority((parts - 1 - part) as f32);
            let mut operands = Vec::new();
            for (&input, taken) in graph[*op].inputs().iter().zip(&pieces[part].inputs) {
                let (source, taken) = match made.get(&input) {
                    Some(values) => (values[part], block::relative(taken, &divider.window(input, part))),
                    None => (input, taken.clone()),
                };
                operands.push(b.apply(View::window(&taken), &[source])?);
            }
            let (whole, first_new) = (graph[*op].outputs()[0], b.graph().tensor_bound());
            let mut value = b.apply(pieces[part].op.clone(), &operands)?;
            let values = made.entry(whole).or_default();
            if let Joining::Merged(merge) = *result {
                let divisor = terms::divisor(graph, *op).filter(|_| part + 1 == parts);
                value = terms::merge(&mut b, merge, divisor, value, values.pop())?;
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
            Joining::Merged(_) => made[&old][0],
            // A part that has to be copied in gets this priority, and so is copied as soon as it is made.
            Joining::Along(axis) => Builder::replacing(&mut divided, *op)?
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
    /// The examples in the batch.
    len: usize,
    parts: usize,
    /// The axis that the examples lie along, in each tensor that keeps them apart.
    axes: FxHashMap<TensorId, usize>,
}

impl Divider<'_> {
    fn examples(&self, part: usize) -> Range<usize> {
        part * self.len / self.parts..(part + 1) * self.len / self.parts
    }

    /// What a part has of an axis of this length, along which the examples lie.
    fn indices(&self, len: usize, part: usize) -> Range<usize> {
        let (each, examples) = (len / self.len, self.examples(part));
        examples.start * each..examples.end * each
    }

    fn share(&self, tensor: TensorId, axis: usize, part: usize) -> Block {
        let shape = self.graph[tensor].shape();
        block::with_range(&shape.whole_box(), axis, self.indices(shape[axis], part))
    }

    fn window(&self, tensor: TensorId, part: usize) -> Block {
        self.share(tensor, self.axes[&tensor], part)
    }

    fn divide(&mut self, op: OpId) -> Option<Division> {
        let node = &self.graph[op];
        let &[result] = node.outputs() else { return None };
        node.inputs().iter().any(|input| self.axes.contains_key(input)).then_some(())?;
        let signature = Signature::of(self.graph, op).ok()?;
        let keeps_to_its_part = |piece: &TiledOp, part: usize| {
            let mut reads =
                node.inputs().iter().zip(&piece.inputs).filter(|(input, _)| self.axes.contains_key(input));
            reads.all(|(&input, taken)| block::contains(&self.window(input, part), taken))
        };
        let all_parts = |piece: &dyn Fn(usize) -> Option<TiledOp>| {
            let pieces =
                (0..self.parts).map(|part| piece(part).filter(|piece| keeps_to_its_part(piece, part)));
            pieces.collect::<Option<Vec<_>>>()
        };
        let divides =
            |tensor: TensorId, axis: usize| self.graph[tensor].shape()[axis].is_multiple_of(self.len);

        for axis in (0..self.graph[result].shape().len()).filter(|&axis| divides(result, axis)) {
            if let Some(pieces) =
                all_parts(&|part| node.op().cut(&signature, &self.share(result, axis, part)))
            {
                self.axes.insert(result, axis);
                return Some(Division { pieces, result: Joining::Along(axis) });
            }
        }
        let mut sums =
            terms::of(self.graph, op).into_iter().filter(|terms| divides(node.inputs()[0], terms.axes[0]));
        sums.find_map(|terms| {
            let piece = |part| Some(terms::piece(self.graph, op, &terms, |len| self.indices(len, part)));
            Some(Division { pieces: all_parts(&piece)?, result: Joining::Merged(terms.merge) })
        })
    }

    /// The ops behind whatever every part reads, such as a count of the labels. They run first, and whole.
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
