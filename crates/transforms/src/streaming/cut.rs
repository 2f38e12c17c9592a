//! Cutting an op whose weights are too large to load at once.
//!
//! Each piece computes some columns or channels of the result from its own part of the weights, so no sum is divided.

use std::collections::BTreeSet;

use ir_core::{OpId, TensorId};
use ops::{Builder, Concat, Graph, OpKind, Signature, TiledOp, View};
use regions::IndexBox;
use rustc_hash::FxHashMap;
use topocons::TopoCons;

use crate::{Error, Weight};

/// A piece has a multiple of the first of these that leaves it small enough, so that it fills a kernel's tiles.
const GRANULES: [usize; 2] = [64, 16];
/// The most ops between a weight and its reader, such as those that widen it.
const MAX_WIDENING: usize = 4;
/// The most elementwise ops that are cut along with the op before them.
const MAX_FOLLOWERS: usize = 24;

/// The bytes of the weights that a tensor is, or is computed from alone.
fn weights_behind(graph: &Graph, tensor: TensorId, depth: usize) -> Option<usize> {
    if let Some(weight) = Weight::of(graph, tensor) {
        return Some(weight.data.bytes().len().min(graph[tensor].ty().byte_len()));
    }
    let node = &graph[graph[tensor].producer().filter(|_| depth > 0)?];
    let widens =
        matches!(node.op().kind(), OpKind::Function(_) | OpKind::BlockDequantise(_) | OpKind::View(_));
    node.inputs().iter().map(|&input| weights_behind(graph, input, depth - 1).filter(|_| widens)).sum()
}

/// The bytes of the weights that an op reads, as they are stored. Those that are widened for it count too.
pub fn stored_bytes(graph: &Graph, op: OpId) -> usize {
    graph[op].inputs().iter().filter_map(|&input| weights_behind(graph, input, MAX_WIDENING)).sum()
}

/// Cuts each op that loads more than `piece_bytes` into pieces that load about that much at most, and says how many it cut.
///
/// `loaded_bytes` says what an op loads, which is its [`stored_bytes`] unless the target enlarges or skips them. The
/// elementwise ops after it are cut with it, so that a back end can still fuse them. Ops with constraints stay whole.
pub fn cut_weights(
    graph: &mut Graph,
    constraints: &TopoCons,
    piece_bytes: usize,
    loaded_bytes: &dyn Fn(&Graph, OpId) -> usize,
) -> Result<usize, Error> {
    let order = graph.topological_order();
    let (positions, mut count) = (order.iter().copied().zip(0..).collect(), 0);
    for op in order {
        let Ok(&[result]) = graph.node(op).map(|node| node.outputs()) else { continue };
        if constraints.has_constraint(op) || weights_behind(graph, result, MAX_WIDENING).is_some() {
            continue;
        }
        let Some((axis, boxes)) = pieces(graph, op, loaded_bytes(graph, op), piece_bytes) else { continue };
        let group = with_followers(graph, constraints, &positions, op);
        let old = graph[group[group.len() - 1]].outputs()[0];
        let mut cutter = Cutter { graph, group: &group, made: FxHashMap::default() };
        let parts = boxes.iter().map(|part| cutter.piece(old, part, op)).collect::<Result<Vec<_>, _>>()?;
        let whole = Builder::replacing(graph, op)?.apply(Concat { axis }, &parts)?;
        graph.rename_tensor(whole, graph[old].name().to_owned())?;
        graph.replace_uses(old, whole)?;
        for &old in group.iter().rev() {
            if !graph[graph[old].outputs()[0]].is_used() {
                graph.remove_op(old)?;
            }
        }
        count += 1;
    }
    if count > 0 {
        graph.prune();
    }
    Ok(count)
}

/// The axis of an op's result that divides its weights best, and the box of each piece.
fn pieces(graph: &Graph, op: OpId, bytes: usize, piece_bytes: usize) -> Option<(usize, Vec<IndexBox>)> {
    let signature = Signature::of(graph, op).ok().filter(|_| bytes > piece_bytes)?;
    let shape = &signature.outputs()[0].shape;
    let read = |tiled: TiledOp| -> f64 {
        let share = |(&input, part): (&TensorId, &IndexBox)| {
            Some(
                weights_behind(graph, input, MAX_WIDENING)? as f64 * part.count() as f64
                    / graph[input].shape().element_count().max(1) as f64,
            )
        };
        graph[op].inputs().iter().zip(&tiled.inputs).filter_map(share).sum()
    };
    let along = |axis: usize| {
        let (len, most) = (shape[axis], (shape[axis] as u128 * piece_bytes as u128 / bytes as u128) as usize);
        // The last resort suits groups of any size.
        let steps = GRANULES.into_iter().filter(|&granule| granule <= most.max(GRANULES[1])).map(|granule| {
            len.div_ceil(len.div_ceil((most - most % granule).max(granule))).next_multiple_of(granule)
        });
        steps
            .chain((1..=most).rev().filter(|step| len % step == 0).take(8))
            .filter(|&step| step < len)
            .find_map(|step| {
                let boxes = (0..len)
                    .step_by(step)
                    .map(|start| IndexBox::full(shape).with_range(axis, start..len.min(start + step)));
                let first = read(graph[op].op().cut(&signature, &boxes.clone().next()?)?);
                let divides = first <= 0.75 * stored_bytes(graph, op) as f64;
                (divides && boxes.clone().all(|part| graph[op].op().cut(&signature, &part).is_some()))
                    .then(|| (first, axis, boxes.collect()))
            })
    };
    let options = (0..shape.len()).filter(|&axis| !shape.varies(axis) && shape[axis] > 1).filter_map(along);
    options.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, axis, boxes)| (axis, boxes))
}

/// An op and the most elementwise ops after it that have its shape and leave one result.
fn with_followers(
    graph: &Graph,
    constraints: &TopoCons,
    positions: &FxHashMap<OpId, usize>,
    first: OpId,
) -> Vec<OpId> {
    let result = |op: OpId| &graph[graph[op].outputs()[0]];
    let follows = |op: OpId| {
        let is_alike = graph[op].placement() == graph[first].placement() && !constraints.has_constraint(op);
        matches!(graph[op].op().kind(), OpKind::Function(_))
            && is_alike
            && result(op).shape() == result(first).shape()
    };
    let (mut group, mut readers) = (Vec::new(), BTreeSet::from([(Some(0), first)]));
    while let Some((Some(_), op)) =
        readers.pop_first().filter(|&(_, op)| op == first || (follows(op) && group.len() <= MAX_FOLLOWERS))
    {
        group.push(op);
        readers.extend(graph.successors(op).map(|reader| (positions.get(&reader).copied(), reader)));
    }
    let stays_inside = |op: OpId, group: &[OpId]| {
        !result(op).is_output() && result(op).consumers().all(|port| group.contains(&port.op))
    };
    while !group[..group.len() - 1].iter().all(|&op| stays_inside(op, &group)) {
        group.pop();
    }
    group
}

struct Cutter<'a> {
    graph: &'a mut Graph,
    group: &'a [OpId],
    made: FxHashMap<(TensorId, IndexBox), TensorId>,
}

impl Cutter<'_> {
    /// A box of a tensor that `reader` reads. It is computed on its own if the tensor is of the group or a widened
    /// weight, and is otherwise a slice.
    fn piece(&mut self, tensor: TensorId, part: &IndexBox, reader: OpId) -> Result<TensorId, Error> {
        let graph = &*self.graph;
        if let Some(&made) = self.made.get(&(tensor, part.clone())) {
            return Ok(made);
        }
        if *part == IndexBox::full(graph[tensor].shape()) {
            return Ok(tensor);
        }
        let is_widened =
            Weight::of(graph, tensor).is_none() && weights_behind(graph, tensor, MAX_WIDENING).is_some();
        let producer = graph[tensor].producer().filter(|op| is_widened || self.group.contains(op));
        let made = match producer
            .and_then(|op| Some((op, graph[op].op().cut(&Signature::of(graph, op).ok()?, part)?)))
        {
            Some((op, tiled)) => {
                let operands = graph[op].inputs().to_vec().into_iter().zip(&tiled.inputs);
                let inputs = operands
                    .map(|(input, part)| self.piece(input, part, op))
                    .collect::<Result<Vec<_>, _>>()?;
                Builder::replacing(self.graph, op)?.apply(tiled.op, &inputs)?
            }
            None => Builder::replacing(self.graph, reader)?.apply(View::window(part), &[tensor])?,
        };
        self.made.insert((tensor, part.clone()), made);
        Ok(made)
    }
}
