//! The location of every tensor, and relocating a tensor together with its aliases.

use aliases::Aliases;
use ir_core::{Layout, OpId, Source, TensorId};
use ops::{Graph, InPlace, Op, OpKind};
use rustc_hash::{FxHashMap, FxHashSet};

use super::location::TensorLocation;
use crate::{Layouts, Target};

/// The most tensors in one relocation. It keeps a long chain of relocations from taking quadratic time.
const MAX_RELOCATED: usize = 512;

/// The location of each tensor. Weights have none.
#[derive(Clone, Debug, Default)]
pub(super) struct BufferAssignment(FxHashMap<TensorId, TensorLocation>);

/// New locations for a tensor and its aliases, not yet applied.
pub(super) struct Relocation(FxHashMap<TensorId, TensorLocation>);

impl Relocation {
    pub(super) fn tensors(&self) -> impl Iterator<Item = TensorId> {
        self.0.keys().copied()
    }

    pub(super) fn includes_graph_input(&self, graph: &Graph) -> bool {
        self.tensors().any(|tensor| matches!(graph[tensor].source(), Source::Input))
    }
}

impl BufferAssignment {
    pub(super) fn get(&self, tensor: TensorId) -> Option<&TensorLocation> {
        self.0.get(&tensor)
    }

    pub(super) fn set(&mut self, tensor: TensorId, location: TensorLocation) {
        self.0.insert(tensor, location);
    }

    pub(super) fn apply(&mut self, relocation: Relocation) {
        self.0.extend(relocation.0);
    }

    /// The layouts of an op's operands.
    pub(super) fn layouts(&self, graph: &Graph, op: OpId) -> Layouts {
        self.layouts_after(graph, op, &Relocation(FxHashMap::default()))
    }

    /// The layouts that an op's operands would have after a relocation.
    pub(super) fn layouts_after(&self, graph: &Graph, op: OpId, relocation: &Relocation) -> Layouts {
        let layout = |tensor: &TensorId| match relocation.0.get(tensor).or_else(|| self.0.get(tensor)) {
            Some(location) => location.layout.clone(),
            None => Layout::dense(graph[*tensor].shape()),
        };
        let node = &graph[op];
        let overwritten =
            if let Some(InPlace::Overwrite(input)) = node.op().in_place() { Some(input) } else { None };
        Layouts {
            inputs: node.inputs().iter().map(layout).collect(),
            outputs: node.outputs().iter().map(layout).collect(),
            overwritten,
        }
    }

    /// A [relocation](Self::relocation) that the target can run every affected op with.
    pub(super) fn checked_relocation(
        &self,
        aliases: &Aliases<'_, Op>,
        target: &dyn Target,
        tensor: TensorId,
        location: TensorLocation,
    ) -> Option<Relocation> {
        let (graph, relocation) = (aliases.graph(), self.relocation(aliases, tensor, location)?);
        let affected = self.affected_ops(graph, &relocation, |_, _| true);
        self.can_run(graph, target, &affected, &relocation).then_some(relocation)
    }

    /// The locations that follow for all of a tensor's aliases if it gets a new one.
    ///
    /// `None` if the tensor is only a part of its buffer, if some view has no strides there, or if a graph output
    /// would no longer be dense.
    pub(super) fn relocation(
        &self,
        aliases: &Aliases<'_, Op>,
        tensor: TensorId,
        location: TensorLocation,
    ) -> Option<Relocation> {
        let graph = aliases.graph();
        let (mut found, mut pending) = (FxHashMap::default(), vec![(tensor, location)]);
        // The location of a part does not determine that of the whole, so these must be reached another way.
        let mut wholes = Vec::new();
        while let Some((tensor, location)) = pending.pop() {
            // An op that runs in place may lengthen its tensor.
            let location = location.with(location.layout.with_sizes(graph[tensor].shape())?);
            if let Some(known) = found.get(&tensor) {
                (*known == location).then_some(())?;
                continue;
            }
            let old = self.get(tensor).filter(|_| found.len() < MAX_RELOCATED)?;
            if graph[tensor].is_output() && old.layout.is_dense() && !location.layout.is_dense() {
                return None;
            }
            let mut parts = None;
            for port in aliases.aliasing_operands(tensor).ok()? {
                let node = &graph[port.op];
                let operand = node.inputs()[port.index];
                match as_view(node.op()) {
                    None => pending.push((operand, location.clone())),
                    Some(OpKind::Concat(concat)) => {
                        let parts =
                            parts.get_or_insert_with(|| location.parts(graph, node.inputs(), concat.axis));
                        pending.push((operand, parts.as_ref()?[port.index].clone()));
                    }
                    Some(OpKind::View(view)) => match view.inverse(graph[operand].shape()) {
                        Some(inverse) => {
                            pending.push((operand, location.with(inverse.layout(&location.layout)?)))
                        }
                        None => wholes.push(operand),
                    },
                    Some(_) => wholes.push(operand),
                }
            }
            for (port, result) in aliases.aliasing_results(tensor).ok()? {
                match as_view(graph[port.op].op()) {
                    None => pending.push((result, location.clone())),
                    Some(OpKind::View(view)) => {
                        pending.push((result, location.with(view.layout(&location.layout)?)))
                    }
                    Some(_) => wholes.push(result),
                }
            }
            found.insert(tensor, location);
        }
        wholes.iter().all(|whole| found.contains_key(whole)).then_some(Relocation(found))
    }

    /// The steps that have their layouts already and read or write a tensor whose layout would change.
    /// Only changes that `counts` accepts, given the old and the new layout, are considered.
    pub(super) fn affected_ops(
        &self,
        graph: &Graph,
        relocation: &Relocation,
        counts: impl Fn(&Layout, &Layout) -> bool,
    ) -> FxHashSet<OpId> {
        let changed = relocation.0.iter().filter(|&(&tensor, new)| {
            self.get(tensor).is_some_and(|old| old.layout != new.layout && counts(&old.layout, &new.layout))
        });
        let users = changed.flat_map(|(&tensor, _)| {
            graph[tensor].producer().into_iter().chain(graph[tensor].consumers().map(|port| port.op))
        });
        let is_laid_out = |op: OpId| graph[op].outputs().iter().all(|&output| self.get(output).is_some());
        users.filter(|&op| as_view(graph[op].op()).is_none() && is_laid_out(op)).collect()
    }

    /// Whether the target can run all of these ops after a relocation.
    pub(super) fn can_run(
        &self,
        graph: &Graph,
        target: &dyn Target,
        ops: &FxHashSet<OpId>,
        relocation: &Relocation,
    ) -> bool {
        ops.iter()
            .all(|&op| target.scratch_bytes(graph, op, &self.layouts_after(graph, op, relocation)).is_some())
    }
}

/// The op's kind, if it is a view. Any other op that aliases an input runs in place, at the same location.
fn as_view(op: &Op) -> Option<&OpKind> {
    (op.in_place() == Some(InPlace::View)).then(|| op.kind())
}
