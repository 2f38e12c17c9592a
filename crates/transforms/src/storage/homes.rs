//! The table of homes, and moving a tensor together with all that shares its memory.

use std::borrow::Cow;

use ir_core::{Layout, OpId, Source, TensorId};
use ops::{Graph, InPlace, OpKind};
use rustc_hash::{FxHashMap, FxHashSet};

use super::TensorLocation;
use crate::{Layouts, Target};

/// The most tensors that move at once. It keeps a long chain of moves from taking quadratic time.
const MAX_MOVED: usize = 512;

#[derive(Clone, Debug, Default)]
pub(super) struct Homes(FxHashMap<TensorId, TensorLocation>);

/// New homes for some tensors, not yet taken.
pub(super) struct Relocation(FxHashMap<TensorId, TensorLocation>);

impl TensorLocation {
    /// A buffer of the tensor's own, which `layout` fills.
    pub(super) fn own(tensor: TensorId, layout: Layout) -> Self {
        Self { buffer: tensor, layout }
    }

    /// Other elements of the same buffer.
    pub(super) fn with(&self, layout: Layout) -> Self {
        Self { buffer: self.buffer, layout }
    }

    /// The home of each part, if this is that of a concatenation.
    pub(super) fn parts(&self, graph: &Graph, parts: &[TensorId], axis: usize) -> Option<Vec<Self>> {
        let mut start = 0;
        let window = |&part: &TensorId| {
            let len = graph[part].shape()[axis];
            start += len;
            self.layout.sliced(axis, (start - len..start).into()).map(|layout| self.with(layout))
        };
        parts.iter().map(window).collect()
    }
}

pub(super) fn layouts<'h>(
    graph: &Graph,
    op: OpId,
    home: impl Fn(TensorId) -> Option<&'h TensorLocation>,
) -> Layouts {
    let layout = |&tensor: &TensorId| {
        home(tensor).map_or_else(|| Layout::dense(graph[tensor].shape()), |home| home.layout.clone())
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

impl Relocation {
    pub(super) fn tensors(&self) -> impl Iterator<Item = TensorId> {
        self.0.keys().copied()
    }

    /// Whether it moves an input of the graph.
    pub(super) fn moves_input(&self, graph: &Graph) -> bool {
        self.tensors().any(|tensor| matches!(graph[tensor].source(), Source::Input))
    }
}

impl Homes {
    pub(super) fn get(&self, tensor: TensorId) -> Option<&TensorLocation> {
        self.0.get(&tensor)
    }

    pub(super) fn set(&mut self, tensor: TensorId, home: TensorLocation) {
        self.0.insert(tensor, home);
    }

    /// The same, less all that lies in these buffers.
    pub(super) fn without(&self, buffers: &FxHashSet<TensorId>) -> Cow<'_, Self> {
        let mut homes = Cow::Borrowed(self);
        if !buffers.is_empty() {
            homes.to_mut().0.retain(|_, home| !buffers.contains(&home.buffer));
        }
        homes
    }

    /// The layouts of an op's operands once the move is taken.
    pub(super) fn layouts_after(&self, graph: &Graph, op: OpId, pending: &Relocation) -> Layouts {
        layouts(graph, op, |tensor| pending.0.get(&tensor).or(self.get(tensor)))
    }

    pub(super) fn take(&mut self, pending: Relocation) {
        self.0.extend(pending.0);
    }

    /// Plans to give a tensor another home. Whatever shares its memory must come along, so this fails if
    /// the tensor is only a part of its buffer, or if a producer or reader cannot take the new strides.
    pub(super) fn plan_move(
        &self,
        graph: &Graph,
        target: &dyn Target,
        tensor: TensorId,
        home: TensorLocation,
    ) -> Option<Relocation> {
        let pending = self.followers(graph, tensor, home)?;
        let mut asked = FxHashSet::default();
        for (&moved, new) in &pending.0 {
            let old = &self.get(moved)?.layout;
            if graph[moved].is_output() && old.is_dense() && !new.layout.is_dense() {
                return None;
            }
            if *old == new.layout {
                continue;
            }
            for op in graph[moved].producer().into_iter().chain(graph[moved].consumers().map(|port| port.op))
            {
                let is_settled = graph[op].outputs().iter().all(|&output| self.get(output).is_some());
                if is_settled && graph[op].op().in_place() != Some(InPlace::View) && asked.insert(op) {
                    target.scratch_bytes(graph, op, &self.layouts_after(graph, op, &pending))?;
                }
            }
        }
        Some(pending)
    }

    /// The home of everything that is tied to `tensor` by views and overwrites.
    fn followers(&self, graph: &Graph, tensor: TensorId, home: TensorLocation) -> Option<Relocation> {
        let mut found = FxHashMap::default();
        let mut pending = vec![(tensor, home)];
        let mut wholes = Vec::new();
        while let Some((tensor, home)) = pending.pop() {
            if let Some(known) = found.get(&tensor) {
                (*known == home).then_some(())?;
                continue;
            }
            self.get(tensor).filter(|_| found.len() < MAX_MOVED)?;
            if let Some(node) = graph[tensor].producer().map(|op| &graph[op]) {
                let inputs = node.inputs();
                match (node.op().in_place(), node.op().kind()) {
                    (Some(InPlace::Overwrite(input)), _) if node.outputs()[0] == tensor => {
                        pending.push((inputs[input], home.clone()))
                    }
                    (Some(InPlace::View), OpKind::Concat(concat)) => {
                        pending.extend(inputs.iter().copied().zip(home.parts(graph, inputs, concat.axis)?));
                    }
                    (Some(InPlace::View), OpKind::View(view)) => match view.inverse(graph[inputs[0]].shape())
                    {
                        Some(inverse) => pending.push((inputs[0], home.with(inverse.layout(&home.layout)?))),
                        None => wholes.push(inputs[0]),
                    },
                    _ => {}
                }
            }
            for port in graph[tensor].consumers() {
                let node = &graph[port.op];
                match (node.op().in_place(), node.op().kind()) {
                    (Some(InPlace::Overwrite(input)), _) if input == port.index => {
                        pending.push((node.outputs()[0], home.clone()))
                    }
                    (Some(InPlace::View), OpKind::View(view)) => {
                        pending.push((node.outputs()[0], home.with(view.layout(&home.layout)?)))
                    }
                    (Some(InPlace::View), _) => wholes.push(node.outputs()[0]),
                    _ => {}
                }
            }
            found.insert(tensor, home);
        }
        // A part follows its whole, but cannot lead it.
        wholes.iter().all(|whole| found.contains_key(whole)).then_some(Relocation(found))
    }
}
