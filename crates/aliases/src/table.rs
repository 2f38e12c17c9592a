//! The facts about each op and tensor of one graph.
//!
//! All but the origins are local to one op, which is why an edit costs as much as that op. Origins
//! are worked out when asked for, and forgotten when something above them changes.

use std::mem;

use ir_core::{Graph, OpId, Port, TensorId};
use regions::{Accesses, Region};

use crate::effects::{Composition, Effects, Part};
use crate::lookup::Lookup;
use crate::origin::OriginCache;
use crate::{Aliasing, Error};

/// A tensor, and the number of one of its parts.
pub(crate) type PartId = (TensorId, usize);

#[derive(Clone, Debug)]
pub(crate) struct TensorInfo {
    pub(crate) composition: Composition,
    /// The numbers of its parts, by the elements that they cover.
    pub(crate) parts: Lookup<usize>,
    /// The parts of other tensors that view it.
    pub(crate) views: Lookup<PartId>,
    /// The op inputs that read or write it.
    pub(crate) accessors: Lookup<Port>,
    pub(crate) cache: OriginCache,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Table {
    tensors: Vec<TensorInfo>,
    ops: Vec<Vec<(TensorId, Accesses)>>,
}

impl Table {
    pub(crate) fn build<O: Aliasing>(graph: &Graph<O>) -> Result<Self, Error> {
        let mut table = Self::default();
        table.grow(graph);
        for (id, node) in graph.nodes() {
            table.set(id, node.outputs(), Effects::of(graph, node.op(), node.inputs(), node.outputs())?);
        }
        Ok(table)
    }

    /// Makes room for the graph's new ops and tensors.
    pub(crate) fn grow<O>(&mut self, graph: &Graph<O>) {
        let known = self.tensors.len();
        self.ops.resize_with(graph.op_bound(), Vec::new);
        self.tensors.resize_with(graph.tensor_bound(), || {
            let (parts, views, accessors, cache) = Default::default();
            TensorInfo { composition: Composition::allocated(&[0].into()), parts, views, accessors, cache }
        });
        for (id, tensor) in graph.tensors().rev().take_while(|(id, _)| id.index() >= known) {
            self.info_mut(id).composition = Composition::allocated(tensor.shape());
        }
    }

    pub(crate) fn info(&self, tensor: TensorId) -> &TensorInfo {
        &self.tensors[tensor.index()]
    }

    fn info_mut(&mut self, tensor: TensorId) -> &mut TensorInfo {
        &mut self.tensors[tensor.index()]
    }

    pub(crate) fn part(&self, (tensor, number): PartId) -> &Part {
        &self.info(tensor).composition.parts[number]
    }

    pub(crate) fn accesses(&self, port: Port) -> &Accesses {
        &self.ops[port.op.index()][port.index].1
    }

    /// The elements that an op reads or writes through one input.
    pub(crate) fn touched(&self, port: Port) -> Region {
        let accesses = self.accesses(port);
        accesses.read().union(accesses.written()).expect("accesses have one shape")
    }

    /// Replaces what is known of one op.
    pub(crate) fn set(&mut self, op: OpId, outputs: &[TensorId], effects: Effects) {
        if self.ops[op.index()] != effects.inputs {
            self.index_accesses(op, |lookup, port, table| lookup.remove(port, |port| table.touched(port)));
            self.ops[op.index()] = effects.inputs;
            self.index_accesses(op, |lookup, port, table| lookup.insert(port, |port| table.touched(port)));
        }
        for (&output, composition) in outputs.iter().zip(effects.outputs) {
            if self.info(output).composition != composition {
                self.forget_origins(output);
                self.index_parts(output, |lookup, id, table| {
                    lookup.remove(id, |id| table.part(id).map.domain())
                });
                let mut parts = Lookup::default();
                (0..composition.parts.len())
                    .for_each(|k| parts.insert(k, |k| composition.parts[k].map.range()));
                (self.info_mut(output).composition, self.info_mut(output).parts) = (composition, parts);
                self.index_parts(output, |lookup, id, table| {
                    lookup.insert(id, |id| table.part(id).map.domain())
                });
            }
        }
    }

    /// Calls `update` with the accessors of each tensor that the op touches.
    fn index_accesses(&mut self, op: OpId, update: impl Fn(&mut Lookup<Port>, Port, &Self)) {
        for index in 0..self.ops[op.index()].len() {
            let (tensor, ref accesses) = self.ops[op.index()][index];
            if !accesses.read().is_empty() || !accesses.written().is_empty() {
                let mut accessors = mem::take(&mut self.info_mut(tensor).accessors);
                update(&mut accessors, Port { op, index }, self);
                self.info_mut(tensor).accessors = accessors;
            }
        }
    }

    /// Calls `update` with the views of the source of each of the tensor's parts.
    fn index_parts(&mut self, tensor: TensorId, update: impl Fn(&mut Lookup<PartId>, PartId, &Self)) {
        for number in 0..self.info(tensor).composition.parts.len() {
            let source = self.part((tensor, number)).source;
            let mut views = mem::take(&mut self.info_mut(source).views);
            update(&mut views, (tensor, number), self);
            self.info_mut(source).views = views;
        }
    }

    /// It goes only as far as questions have gone since the last time, so they pay for it.
    fn forget_origins(&mut self, tensor: TensorId) {
        let mut pending = vec![tensor];
        while let Some(tensor) = pending.pop() {
            let info = self.info_mut(tensor);
            if mem::take(&mut info.cache).is_visited() {
                let views = info.views.near(|| Region::full(info.composition.fresh.shape()));
                pending.extend(views.into_iter().map(|(view, _)| view));
            }
        }
    }
}
