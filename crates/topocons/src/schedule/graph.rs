//! Turns a graph, its constraints and its aliases into a [`Problem`].

use std::collections::BTreeMap;

use aliases::Aliases;
use ir_core::{OpId, Placement, Port, Source, TensorId};
use petgraph::unionfind::UnionFind;
use smallvec::{SmallVec, smallvec};

use super::{Lifetime, Options, Problem, Schedule};
use crate::{Error, TopoCons};

/// What a back end knows about memory that the graph does not say. The default says nothing more.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sizes {
    scratch: BTreeMap<OpId, u64>,
    shared: Vec<(Vec<TensorId>, u64)>,
}

impl Sizes {
    /// `op` needs so many bytes of its own while it runs.
    pub fn set_scratch(&mut self, op: OpId, bytes: u64) {
        self.scratch.insert(op, bytes);
    }

    /// All the allocations under `tensors` lie in one buffer of `bytes`, which is live while any of
    /// them is. Buffers that have an allocation in common are one, of the greatest size given.
    ///
    /// This suits the parts of a concatenation, a state that comes in and goes out, or a single
    /// tensor that is stored padded, or outside the memory that counts (with no bytes).
    pub fn share(&mut self, tensors: impl IntoIterator<Item = TensorId>, bytes: u64) {
        self.shared.push((tensors.into_iter().collect(), bytes));
    }
}

/// Orders the ops of the graph that `aliases` describes, as [`Problem::solve`] does.
///
/// Each allocation counts once, however many tensors view it, from the op that makes it to the last
/// that reads or writes it. Inputs are live from the start and outputs to the end. Constants and
/// parameters do not count. An op that overwrites an input needs its
/// [constraints](crate::final_consumer_constraints) in `cons`.
pub fn schedule<O>(
    aliases: &Aliases<O>,
    cons: &TopoCons,
    sizes: &Sizes,
    options: &Options,
) -> Result<Schedule<OpId>, Error> {
    let graph = aliases.graph();
    graph.verify()?;
    let ops = graph.topological_order();
    let mut numbers = vec![0; graph.op_bound()];
    ops.iter().enumerate().for_each(|(number, op)| numbers[op.index()] = number);

    let mut problem = Problem::new(ops.len())?;
    for (number, &op) in ops.iter().enumerate() {
        graph.predecessors(op).try_for_each(|before| problem.add_edge(numbers[before.index()], number))?;
        for before in cons.befores(op).filter(|&before| graph.node(before).is_ok()) {
            let add = if cons.is_tied(before, op) { Problem::add_tie } else { Problem::add_edge };
            add(&mut problem, numbers[before.index()], number)?;
        }
        if graph[op].placement() != Placement::default() {
            problem.set_placement(number, graph[op].placement())?;
        }
        if graph[op].priority() != 0.0 {
            problem.set_priority(number, graph[op].priority())?;
        }
    }
    for Buffer { bytes, ops, lifetime } in buffers(aliases, &ops, sizes)? {
        problem.add_buffer(bytes, ops.iter().map(|op| numbers[op.index()]), lifetime)?;
    }
    for (&op, &bytes) in &sizes.scratch {
        graph.node(op)?;
        problem.add_buffer(bytes, [numbers[op.index()]], Lifetime::TEMPORARY)?;
    }

    let ids = |numbers: Vec<usize>| numbers.into_iter().map(|number| ops[number]).collect();
    match problem.solve(options) {
        Ok(Schedule { order, peak_bytes, lower_bound, proven_best }) => {
            Ok(Schedule { order: ids(order), peak_bytes, lower_bound, proven_best })
        }
        Err(Error::Unschedulable(cycle)) => Err(Error::Cycle(ids(cycle))),
        Err(other) => Err(other),
    }
}

#[derive(Clone, Default)]
struct Buffer {
    bytes: u64,
    ops: Vec<OpId>,
    lifetime: Lifetime,
}

/// The allocations under a tensor, except for weights, each with the number of its elements that the tensor views.
fn counted_origins<O>(
    aliases: &Aliases<O>,
    tensor: TensorId,
) -> Result<SmallVec<[(TensorId, usize); 2]>, Error> {
    let graph = aliases.graph();
    let mut found: SmallVec<[(TensorId, usize); 2]> = if aliases.aliasing_operands(tensor)?.next().is_none() {
        smallvec![(tensor, graph[tensor].shape().element_count())]
    } else {
        aliases.origins(tensor)?.iter().map(|origin| (origin.allocation(), origin.region().count())).collect()
    };
    found.retain(|&mut (id, count)| count > 0 && matches!(graph[id].source(), Source::Input | Source::Op(_)));
    Ok(found)
}

/// A buffer for each tensor. Those of views, weights, and all but one of each shared set, have no bytes.
///
/// `ops` is a topological order. Origins are costly under nested concatenations, so they are not asked for where
/// the tensors that a view aliases already tell which buffer it is in.
fn buffers<O>(aliases: &Aliases<O>, ops: &[OpId], sizes: &Sizes) -> Result<Vec<Buffer>, Error> {
    let graph = aliases.graph();
    let operand = |port: Port| graph[port.op].inputs()[port.index];

    let (mut sets, mut given_sizes) = (UnionFind::new(graph.tensor_bound()), Vec::new());
    let mut listed_in = vec![None; graph.tensor_bound()];
    for (number, (tensors, bytes)) in sizes.shared.iter().enumerate() {
        for &tensor in tensors {
            graph.tensor(tensor)?;
            listed_in[tensor.index()] = Some(number);
        }
        let mut first = None;
        for &tensor in tensors {
            let is_listed = |port| listed_in[operand(port).index()] == Some(number);
            if aliases.allocates(tensor)? || !aliases.aliasing_operands(tensor)?.all(is_listed) {
                for (allocation, _) in counted_origins(aliases, tensor)? {
                    sets.union(*first.get_or_insert(allocation.index()), allocation.index());
                }
            }
        }
        given_sizes.extend(first.map(|member| (member, *bytes)));
    }
    let buffer_of = sets.into_labeling();

    let mut buffers = vec![Buffer::default(); graph.tensor_bound()];
    // For each tensor that lies wholly in one buffer, that buffer.
    let mut sole_buffer = vec![None; graph.tensor_bound()];
    let results = ops.iter().flat_map(|&op| graph[op].outputs());
    for &id in graph.inputs().iter().chain(results).filter(|&&id| !graph[id].shape().contains(&0)) {
        let tensor = &graph[id];
        let mut accessors = SmallVec::<[OpId; 4]>::new();
        for port in tensor.consumers() {
            let accesses = aliases.accesses(port)?;
            if !accesses.read().is_empty() || !accesses.written().is_empty() {
                accessors.push(port.op);
            }
        }
        let touch = |buffer: &mut Buffer| {
            buffer.ops.extend(&accessors);
            buffer.lifetime.to_end |= tensor.is_output();
        };

        let mut aliased = aliases.aliasing_operands(id)?.map(|port| sole_buffer[operand(port).index()]);
        let sole = match aliased.next() {
            None => Some(buffer_of[id.index()]),
            Some(first) if !aliases.allocates(id)? && aliased.all(|other| other == first) => first,
            Some(_) => None,
        };
        sole_buffer[id.index()] = sole;
        if let Some(buffer) = sole
            && !aliases.allocates(id)?
        {
            touch(&mut buffers[buffer]);
            continue;
        }
        for (allocation, count) in counted_origins(aliases, id)? {
            let buffer = &mut buffers[buffer_of[allocation.index()]];
            touch(buffer);
            if allocation == id {
                buffer.bytes = (count * tensor.dtype().size()) as u64;
                buffer.ops.extend(tensor.producer());
                buffer.lifetime.from_start |= matches!(tensor.source(), Source::Input);
            }
        }
    }
    given_sizes.sort_by_key(|&(_, bytes)| bytes);
    given_sizes.into_iter().for_each(|(member, bytes)| buffers[buffer_of[member]].bytes = bytes);
    Ok(buffers)
}
