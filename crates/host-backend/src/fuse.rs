//! Grouping ops that one kernel can do. This proposes groups; lowering alone knows which will work.

use std::collections::BTreeSet;

use ir_core::{OpId, TensorId};
use ops::{Builder, Function, Fused, Graph, OpKind};
use topocons::TopoCons;

use crate::Error;
use crate::lower::Parts;
use crate::target::Host;

/// The most ops in one group.
const MAX_PARTS: usize = 24;

/// Fuses elementwise ops into the convolution, matmul or norm before them, then into the pointwise
/// convolution or the reduction after them, and what is left into chains. Says how many ops went.
pub(crate) fn fuse(graph: &mut Graph, host: &Host, constraints: &TopoCons) -> Result<usize, Error> {
    let count = graph.nodes().count();
    let (mut grouper, order) = Grouper::new(graph, host, constraints);
    // Backwards, so that of two branches that are added, the later one takes the addition.
    let is_anchor = |op: &&OpId| {
        matches!(
            graph[**op].op().kind(),
            OpKind::Conv(_)
                | OpKind::MatMul(_)
                | OpKind::Norm(_)
                | OpKind::IntegerConv(_)
                | OpKind::IntegerMatMul(_)
                | OpKind::BlockMatMul(_)
        )
    };
    let anchors = order.iter().rev().filter(is_anchor).filter(|&&op| !constraints.has_constraint(op));
    let mut groups: Vec<_> = anchors.map(|&op| grouper.with_epilogue(op)).collect();
    for group in &mut groups {
        grouper.add_side_branches(group);
        grouper.add_prologue(group);
    }
    replace(graph, host, groups)?;

    let (mut grouper, order) = Grouper::new(graph, host, constraints);
    let chains = order.iter().rev().filter_map(|&op| grouper.chain_ending_at(op)).collect();
    replace(graph, host, chains)?;
    Ok(count - graph.nodes().count())
}

/// Puts one op in place of each group. A part that others read too stays for them.
fn replace(graph: &mut Graph, host: &Host, groups: Vec<Vec<OpId>>) -> Result<(), Error> {
    // A lone function is wrapped too if it reads a tensor twice, since it may then overwrite that tensor.
    let reads_twice = |graph: &Graph, op: OpId| matches!(graph[op].inputs(), [a, b, ..] if a == b);
    for group in groups {
        let Some((&last, rest)) =
            group.split_last().filter(|(last, rest)| !rest.is_empty() || reads_twice(graph, **last))
        else {
            continue;
        };
        let named =
            group.iter().find(|&&op| !matches!(graph[op].op().kind(), OpKind::Function(_))).unwrap_or(&last);
        let name = graph[*named].name().to_owned();
        let (fused, inputs) = Fused::new(graph, &group)?;
        if host.has_kernel(&Parts::of_ops(graph, &group)) {
            Builder::new(graph).rewrite(last, fused, &inputs)?;
            graph.rename_op(last, name)?;
            for &part in rest.iter().rev() {
                if !graph[graph[part].outputs()[0]].is_used() {
                    graph.remove_op(part)?;
                }
            }
        }
    }
    Ok(())
}

struct Grouper<'a> {
    graph: &'a Graph,
    host: &'a Host,
    position: Vec<usize>,
    claimed: Vec<bool>,
}

impl<'a> Grouper<'a> {
    /// Also gives the ops in an order that they can run in.
    fn new(graph: &'a Graph, host: &'a Host, constraints: &TopoCons) -> (Self, Vec<OpId>) {
        let order = graph.topological_order();
        let mut position = vec![0; graph.op_bound()];
        order.iter().enumerate().for_each(|(index, op)| position[op.index()] = index);
        // An op that must run before or after another keeps a step of its own.
        let mut claimed = vec![false; graph.op_bound()];
        order.iter().for_each(|&op| claimed[op.index()] = constraints.has_constraint(op));
        (Self { graph, host, position, claimed }, order)
    }

    fn result(&self, op: OpId) -> TensorId {
        self.graph[op].outputs()[0]
    }

    /// Whether `op` is an unclaimed function that runs where and when `member` does.
    fn is_free_function(&self, op: OpId, member: OpId) -> bool {
        let (node, other) = (&self.graph[op], &self.graph[member]);
        matches!(node.op().kind(), OpKind::Function(_))
            && !self.claimed[op.index()]
            && (node.placement(), node.priority()) == (other.placement(), other.priority())
    }

    /// Whether it also has the shape that `member` works on, so that fusing it repeats no work.
    fn can_join(&self, op: OpId, member: OpId) -> bool {
        let worked_on =
            if self.is_reduction(member) { self.graph[member].inputs()[0] } else { self.result(member) };
        self.is_free_function(op, member)
            && self.graph[self.result(op)].shape() == self.graph[worked_on].shape()
    }

    fn is_reduction(&self, op: OpId) -> bool {
        matches!(self.graph[op].op().kind(), OpKind::Reduce(_))
    }

    /// The ops that widen a product's narrow weights, if its kernel can do so as it reads them.
    fn widening(&self, anchor: OpId) -> Vec<OpId> {
        let maker =
            |tensor: &TensorId| self.graph[*tensor].producer().filter(|&op| !self.claimed[op.index()]);
        let Some(last) = self.graph[anchor].inputs().get(1).and_then(maker) else { return Vec::new() };
        let is_difference = *self.graph[last].op().kind() == OpKind::Function(Function::Sub);
        let cast = self.graph[last].inputs().first().and_then(maker).filter(|_| is_difference);
        let parts: Vec<_> = cast.into_iter().chain([last]).collect();
        let is_cast = matches!(self.graph[parts[0]].op().kind(), OpKind::Function(Function::Cast(_)));
        if is_cast && self.runs(&[&parts[..], &[anchor]].concat()) { parts } else { Vec::new() }
    }

    /// The op that quantises an integer matmul's input by its own range, if the kernel can do so as it reads. The floats
    /// must exist whole to have a range, so this saves the bytes.
    fn quantising(&self, anchor: OpId) -> Option<OpId> {
        let op = self.graph[*self.graph[anchor].inputs().first()?]
            .producer()
            .filter(|&op| !self.claimed[op.index()])?;
        let (OpKind::Function(Function::Quantise(_)), &[_, scale, _]) =
            (self.graph[op].op().kind(), self.graph[op].inputs())
        else {
            return None;
        };
        (self.graph[scale].producer().is_some() && self.runs(&[op, anchor])).then_some(op)
    }

    /// Whether an op widens integers. Each reader then does so for itself, so that the floats are never stored.
    fn dequantises(&self, op: OpId) -> bool {
        *self.graph[op].op().kind() == OpKind::Function(Function::Dequantise)
    }

    fn stays_inside(&self, op: OpId, group: &[OpId]) -> bool {
        let result = &self.graph[self.result(op)];
        !result.is_output() && result.consumers().all(|port| group.contains(&port.op))
    }

    fn runs(&self, group: &[OpId]) -> bool {
        self.host.has_kernel(&Parts::of_ops(self.graph, group))
    }

    fn claim(&mut self, group: &[OpId]) {
        for &op in group {
            self.claimed[op.index()] = !self.dequantises(op) || self.stays_inside(op, group);
        }
    }

    /// The anchor with the most functions after it that leave one result and fit its kernel.
    fn with_epilogue(&mut self, anchor: OpId) -> Vec<OpId> {
        let mut group = Vec::new();
        let mut readers = BTreeSet::from([(0, anchor)]);
        while let Some((_, op)) =
            readers.pop_first().filter(|&(_, op)| op == anchor || self.can_join(op, anchor))
        {
            group.push(op);
            if group.len() == MAX_PARTS {
                break;
            }
            readers.extend(self.graph.successors(op).map(|reader| (self.position[reader.index()], reader)));
        }
        let has_one_result =
            |group: &[OpId]| group[..group.len() - 1].iter().all(|&op| self.stays_inside(op, group));
        // Every reader does these ops for itself, so they are never claimed.
        let widening = self.quantising(anchor).map_or_else(|| self.widening(anchor), |op| vec![op]);
        // What has been quantised is stored so, and not after it has been widened again.
        let is_narrowest = |group: &[OpId]| {
            let size = |op: &OpId| self.graph[self.result(*op)].dtype().size();
            group
                .iter()
                .filter(|&&op| matches!(self.graph[op].op().kind(), OpKind::Function(Function::Quantise(_))))
                .all(|op| size(op) >= size(&group[group.len() - 1]))
        };
        while group.len() > 1
            && !(has_one_result(&group)
                && is_narrowest(&group)
                && self.runs(&[&widening[..], &group].concat()))
        {
            group.pop();
        }
        self.claim(&group);
        [widening, group].concat()
    }

    /// Takes in the functions that make the epilogue's other operands, where what they read is no larger than
    /// what they make. An optimiser's moment is so updated as its gradient is computed.
    fn add_side_branches(&mut self, group: &mut Vec<OpId>) {
        let is_anchor = |&op: &OpId| !matches!(self.graph[op].op().kind(), OpKind::Function(_));
        let Some(epilogue) = group.iter().position(is_anchor).map(|anchor| anchor + 1) else { return };
        let last = group[group.len() - 1];
        let feeders: Vec<_> = group[epilogue..].iter().flat_map(|&op| self.graph.predecessors(op)).collect();
        for feeder in feeders {
            if !self.can_join(feeder, last)
                || group.contains(&feeder)
                || !(self.stays_inside(feeder, group) || self.dequantises(feeder))
            {
                continue;
            }
            let branch = self.private_chain(feeder);
            let (parts, made) = (Parts::of_ops(self.graph, &branch), self.graph[self.result(feeder)].ty());
            let read = parts.inputs().iter().map(|&input| self.graph[input].ty());
            let read: usize = read.filter(|ty| ty.shape == made.shape).map(|ty| ty.byte_len()).sum();
            let reads_it = |&op: &OpId| self.graph[op].inputs().contains(&self.result(feeder));
            let first_reader = epilogue + group[epilogue..].iter().position(reads_it).unwrap_or(0);
            let longer = [&group[..first_reader], &branch, &group[first_reader..]].concat();
            if read <= made.byte_len() && longer.len() <= MAX_PARTS && self.runs(&longer) {
                self.claim(&longer[epilogue..]);
                *group = longer;
            }
        }
    }

    /// Takes in a batch norm and activation before a convolution, if its kernel can apply them as it reads.
    fn add_prologue(&mut self, group: &mut Vec<OpId>) {
        let anchor = group[0];
        if !matches!(self.graph[anchor].op().kind(), OpKind::Conv(_)) {
            return;
        }
        let before = |&op: &OpId| {
            let mut producers =
                self.graph[op].inputs().iter().filter_map(|&input| self.graph[input].producer());
            producers
                .next()
                .filter(|&before| self.is_free_function(before, anchor) && self.stays_inside(before, &[op]))
        };
        let mut prologue: Vec<_> = std::iter::successors(before(&anchor), before).take(3).collect();
        prologue.reverse();
        let mut longer = (0..prologue.len()).map(|start| [&prologue[start..], group].concat());
        if let Some(longer) = longer.find(|longer| self.runs(longer)) {
            self.claim(&longer);
            *group = longer;
        }
    }

    fn chain_ending_at(&mut self, last: OpId) -> Option<Vec<OpId>> {
        let is_free_reduction = self.is_reduction(last) && !self.claimed[last.index()];
        if !(self.is_free_function(last, last) || is_free_reduction)
            || self.dequantises(last)
            || !self.runs(&[last])
        {
            return None;
        }
        let group = self.private_chain(last);
        self.claim(&group);
        Some(group)
    }

    /// A function or a reduction, with as many as possible of the functions that only it needs.
    fn private_chain(&self, last: OpId) -> Vec<OpId> {
        let sources = |op| self.graph.predecessors(op).map(|source| (self.position[source.index()], source));
        let mut group = vec![last];
        let mut candidates: BTreeSet<_> = sources(last).collect();
        while let Some((_, op)) = candidates.pop_last().filter(|_| group.len() < MAX_PARTS) {
            let longer = [&[op], &group[..]].concat();
            let is_private = self.stays_inside(op, &group)
                && self
                    .graph
                    .successors(op)
                    .all(|reader| self.stays_inside(reader, &group) || reader == last);
            if self.can_join(op, last) && (is_private || self.dequantises(op)) && self.runs(&longer) {
                candidates.extend(sources(op));
                group = longer;
            }
        }
        group
    }
}
