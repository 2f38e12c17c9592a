//! The facts about each op and tensor of one graph.
//!
//! All but the origins are local to one op, which is why an edit costs as much as that op. Origins
//! are worked out when asked for, and forgotten when something above them changes.

use std::mem;

use ir_core::{Graph, OpId, Port, TensorId};
use regions::{Accesses, Region};

use crate::effects::{Effects, Makeup, Part};
use crate::lookup::Lookup;
use crate::origins::Memo;
use crate::{Aliasing, Error};

/// A tensor, and the number of one of its parts.
pub(crate) type PartId = (TensorId, usize);

#[derive(Clone, Debug)]
pub(crate) struct Facts {
    pub(crate) makeup: Makeup,
    /// The numbers of its parts, by the elements that they cover.
    pub(crate) parts: Lookup<usize>,
    /// The parts of other tensors that view it.
    pub(crate) views: Lookup<PartId>,
    /// The op inputs that read or write it.
    pub(crate) accessors: Lookup<Port>,
    pub(crate) memo: Memo,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Table {
    tensors: Vec<Facts>,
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
            let (parts, views, accessors, memo) = Default::default();
            Facts { makeup: Makeup::allocated(&[0].into()), parts, views, accessors, memo }
        });
        for (id, tensor) in graph.tensors().rev().take_while(|(id, _)| id.index() >= known) {
            self.facts_mut(id).makeup = Makeup::allocated(tensor.shape());
        }
    }

    pub(crate) fn facts(&self, tensor: TensorId) -> &Facts {
        &self.tensors[tensor.index()]
    }

    fn facts_mut(&mut self, tensor: TensorId) -> &mut Facts {
        &mut self.tensors[tensor.index()]
    }

    pub(crate) fn part(&self, (tensor, number): PartId) -> &Part {
        &self.facts(tensor).makeup.parts[number]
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
            self.file_accesses(op, |lookup, port, table| lookup.remove(port, |port| table.touched(port)));
            self.ops[op.index()] = effects.inputs;
            self.file_accesses(op, |lookup, port, table| lookup.insert(port, |port| table.touched(port)));
        }
        for (&output, makeup) in outputs.iter().zip(effects.outputs) {
            if self.facts(output).makeup != makeup {
                self.forget_origins(output);
                self.file_parts(output, |lookup, id, table| {
                    lookup.remove(id, |id| table.part(id).map.domain())
                });
                let mut parts = Lookup::default();
                (0..makeup.parts.len()).for_each(|k| parts.insert(k, |k| makeup.parts[k].map.range()));
                (self.facts_mut(output).makeup, self.facts_mut(output).parts) = (makeup, parts);
                self.file_parts(output, |lookup, id, table| {
                    lookup.insert(id, |id| table.part(id).map.domain())
                });
            }
        }
    }

    /// Calls `file` with the accessors of each tensor that the op touches.
    fn file_accesses(&mut self, op: OpId, file: impl Fn(&mut Lookup<Port>, Port, &Self)) {
        for index in 0..self.ops[op.index()].len() {
            let (tensor, ref accesses) = self.ops[op.index()][index];
            if !accesses.read().is_empty() || !accesses.written().is_empty() {
                let mut accessors = mem::take(&mut self.facts_mut(tensor).accessors);
                file(&mut accessors, Port { op, index }, self);
                self.facts_mut(tensor).accessors = accessors;
            }
        }
    }

    /// Calls `file` with the views of the source of each of the tensor's parts.
    fn file_parts(&mut self, tensor: TensorId, file: impl Fn(&mut Lookup<PartId>, PartId, &Self)) {
        for number in 0..self.facts(tensor).makeup.parts.len() {
            let source = self.part((tensor, number)).source;
            let mut views = mem::take(&mut self.facts_mut(source).views);
            file(&mut views, (tensor, number), self);
            self.facts_mut(source).views = views;
        }
    }

    /// It goes only as far as questions have gone since the last time, so they pay for it.
    fn forget_origins(&mut self, tensor: TensorId) {
        let mut pending = vec![tensor];
        while let Some(tensor) = pending.pop() {
            let facts = self.facts_mut(tensor);
            if mem::take(&mut facts.memo).is_visited() {
                let views = facts.views.near(|| Region::full(facts.makeup.fresh.shape()));
                pending.extend(views.into_iter().map(|(view, _)| view));
            }
        }
    }
}
