//! The first sweep: a layout for every tensor, views wherever strides allow, and copies elsewhere.

use ir_core::{Layout, OpId, Port, TensorId};
use ops::{Builder, Graph, InPlace, OpKind, View};
use rustc_hash::{FxHashMap, FxHashSet};

use super::homes::{self, Homes, Relocation};
use super::reasons::{Reason, Reasons};
use super::{SMALLEST_SHARE, TensorLocation};
use crate::{Error, Target, Weight};

/// A tensor with more readers is not examined for being mostly unread: each of them would ask again.
const MAX_SLICES: usize = 4;

/// Tensors that are not to be moved into a concatenation.
pub(super) struct Limits<'a> {
    /// Because they would keep it alive too early. A slice among them is copied out, not to keep its buffer too late.
    pub(super) apart: &'a FxHashSet<TensorId>,
    /// Because they hold states.
    pub(super) fixed: &'a FxHashSet<TensorId>,
}

pub(super) fn lay_out(
    graph: &mut Graph,
    target: &dyn Target,
    limits: &Limits<'_>,
    reasons: &mut Reasons,
) -> Result<Homes, Error> {
    let mut sweep =
        Sweep { graph, target, limits, reasons, homes: Homes::default(), copies: FxHashMap::default() };
    for &input in sweep.graph.inputs() {
        sweep.homes.set(input, TensorLocation::own(input, Layout::dense(sweep.graph[input].shape())));
    }
    for op in sweep.graph.topological_order() {
        match sweep.graph[op].op().kind().clone() {
            OpKind::View(view) if view != View::Copy => sweep.view(op, &view)?,
            OpKind::Concat(concat) => sweep.concat(op, concat.axis)?,
            _ => sweep.computation(op)?,
        }
    }
    for output in sweep.graph.outputs().to_vec() {
        sweep.output(&output.name, output.tensor)?;
    }
    Ok(sweep.homes)
}

struct Sweep<'a> {
    graph: &'a mut Graph,
    target: &'a dyn Target,
    limits: &'a Limits<'a>,
    reasons: &'a mut Reasons,
    homes: Homes,
    /// Copies that other readers can use too.
    copies: FxHashMap<(TensorId, Layout), TensorId>,
}

impl Sweep<'_> {
    fn bytes(&self, tensor: TensorId) -> usize {
        self.graph[tensor].ty().byte_len()
    }

    fn view(&mut self, op: OpId, view: &View) -> Result<(), Error> {
        let (port, result) = (Port { op, index: 0 }, self.graph[op].outputs()[0]);
        if Weight::of(self.graph, result).is_some() {
            return self.make_view(op);
        }
        let seen = |sweep: &Self| {
            let source = sweep.homes.get(sweep.graph[op].inputs()[0])?;
            view.layout(&source.layout).map(|layout| source.with(layout))
        };
        if seen(self).is_none() {
            self.rearrange(port, Layout::dense(self.graph[self.graph[op].inputs()[0]].shape()))?;
        }
        let home = seen(self).ok_or_else(|| self.unrunnable(op))?;
        let pins = matches!(view, View::Slice(_))
            && (self.limits.apart.contains(&result)
                || self.is_mostly_unread(self.graph[op].inputs()[0], &home));
        let layout = Layout::ordered(home.layout.shape(), &home.layout.axis_order());
        self.homes.set(result, home);
        self.make_view(op)?;
        if let Some(layout) = layout.filter(|_| pins) {
            // The slice itself becomes the copy, so that its readers need not change.
            let source = self.graph[op].inputs()[0];
            let mut builder = Builder::replacing(self.graph, op)?;
            let slice =
                builder.insert(ops::Op::from(view.clone()).with_in_place(Some(InPlace::View)), &[source])?;
            let sliced = builder.graph()[slice].outputs()[0];
            builder.rewrite(op, View::Copy, &[sliced])?;
            self.homes.set(sliced, self.homes.get(result).cloned().ok_or_else(|| self.unrunnable(op))?);
            self.homes.set(result, TensorLocation::own(result, layout));
            self.reasons.give(result, Reason::CopiedToFreeBuffer);
        }
        Ok(())
    }

    /// Whether a tensor that fills its buffer is only sliced, and the slices are small.
    fn is_mostly_unread(&self, tensor: TensorId, slice: &TensorLocation) -> bool {
        let limit = self.bytes(tensor) / SMALLEST_SHARE;
        let mut readers = self.graph[tensor].consumers().map(|port| &self.graph[port.op]);
        let fills_buffer = self.bytes(slice.buffer) == self.bytes(tensor);
        let read = |total: usize, node: &ir_core::Node<ops::Op>| match node.op().kind() {
            OpKind::View(View::Slice(_)) => {
                Some(total + self.bytes(node.outputs()[0])).filter(|&total| total < limit)
            }
            _ => None,
        };
        fills_buffer
            && !self.graph[tensor].is_output()
            && readers.len() <= MAX_SLICES
            && readers.try_fold(0, read).is_some()
    }

    fn concat(&mut self, op: OpId, axis: usize) -> Result<(), Error> {
        let (parts, result) = (self.graph[op].inputs().to_vec(), self.graph[op].outputs()[0]);
        let shape = self.graph[result].shape();
        let largest =
            parts.iter().filter_map(|&part| self.homes.get(part)).filter(|home| !home.layout.repeats());
        let largest = largest
            .max_by_key(|home| home.layout.shape().element_count())
            .filter(|_| !self.graph[result].is_output());
        let layout = largest.and_then(|home| Layout::ordered(shape, &home.layout.axis_order()));
        let whole = TensorLocation::own(result, layout.unwrap_or_else(|| Layout::dense(shape)));
        let windows = whole.parts(self.graph, &parts, axis).ok_or_else(|| self.unrunnable(op))?;
        for (index, (&part, window)) in parts.iter().zip(windows).enumerate() {
            let is_free = self.homes.get(part).is_some_and(|home| home.buffer != result);
            // An input in the result keeps all of the result alive from the start.
            let takes_inputs = 2 * self.bytes(part) > self.bytes(result);
            let is_allowed = |pending: &Relocation| {
                let is_barred =
                    |tensor| self.limits.apart.contains(&tensor) || self.limits.fixed.contains(&tensor);
                is_free
                    && (takes_inputs || !pending.moves_input(self.graph))
                    && !pending.tensors().any(is_barred)
            };
            match self.homes.plan_move(self.graph, self.target, part, window.clone()).filter(is_allowed) {
                Some(pending) => self.homes.take(pending),
                None => {
                    let copy = self.copy(part, Some(op))?;
                    self.homes.set(copy, window);
                    self.graph.set_input(Port { op, index }, copy)?;
                }
            }
        }
        self.homes.set(result, whole);
        self.make_view(op)
    }

    fn computation(&mut self, op: OpId) -> Result<(), Error> {
        let present = |sweep: &Self| homes::layouts(sweep.graph, op, |tensor| sweep.homes.get(tensor));
        let preferred = self.target.preferred_layouts(self.graph, op, &present(self).inputs)?;
        if !preferred.fill_operands_of(self.graph, op) {
            return Err(self.unrunnable(op));
        }
        let runs_with = |sweep: &Self, inputs| {
            sweep
                .target
                .scratch_bytes(sweep.graph, op, &crate::Layouts { inputs, ..preferred.clone() })
                .is_some()
        };
        // First only the inputs that are a problem by themselves are rearranged, and then all.
        for only_culprits in [true, false] {
            if runs_with(self, present(self).inputs) {
                break;
            }
            for (index, wanted) in preferred.inputs.iter().enumerate() {
                let Some(home) =
                    self.homes.get(self.graph[op].inputs()[index]).filter(|home| home.layout != *wanted)
                else {
                    continue;
                };
                let mut alone = preferred.inputs.clone();
                alone[index] = home.layout.clone();
                if !only_culprits || !runs_with(self, alone) {
                    self.rearrange(Port { op, index }, wanted.clone())?;
                }
            }
            if !only_culprits && !runs_with(self, present(self).inputs) {
                return Err(self.unrunnable(op));
            }
        }
        for (&output, layout) in self.graph[op].outputs().iter().zip(preferred.outputs) {
            self.homes.set(output, TensorLocation::own(output, layout));
        }
        Ok(())
    }

    fn output(&mut self, name: &str, tensor: TensorId) -> Result<(), Error> {
        let dense = Layout::dense(self.graph[tensor].shape());
        if !self.homes.get(tensor).is_some_and(|home| home.layout.is_dense())
            && !self.try_move(tensor, &dense)
        {
            let copy = self.shared_copy(tensor, dense, self.graph[tensor].producer())?;
            self.reasons.give(copy, Reason::CopiedAsOutput);
            self.graph.set_output(name, copy)?;
        }
        Ok(())
    }

    /// Makes an op's input have a layout: by having it produced so if possible, or else by a copy.
    fn rearrange(&mut self, port: Port, layout: Layout) -> Result<(), Error> {
        let tensor = self.graph[port.op].inputs()[port.index];
        // Moving a tensor that the op reads twice would undo what was done for the other reading.
        let is_read_once = || {
            let buffer = |&input: &TensorId| self.homes.get(input).map(|home| home.buffer);
            self.graph[port.op].inputs().iter().filter(|input| buffer(input) == buffer(&tensor)).count() == 1
        };
        if !(is_read_once() && self.try_move(tensor, &layout)) {
            let copy = self.shared_copy(tensor, layout, Some(port.op))?;
            self.reasons.give(copy, Reason::CopiedFor(port.op));
            self.graph.set_input(port, copy)?;
        }
        Ok(())
    }

    fn try_move(&mut self, tensor: TensorId, layout: &Layout) -> bool {
        let pending = self.homes.plan_move(
            self.graph,
            self.target,
            tensor,
            TensorLocation::own(tensor, layout.clone()),
        );
        pending
            .filter(|pending| !pending.moves_input(self.graph))
            .map(|pending| self.homes.take(pending))
            .is_some()
    }

    fn shared_copy(
        &mut self,
        tensor: TensorId,
        layout: Layout,
        beside: Option<OpId>,
    ) -> Result<TensorId, Error> {
        let key = (tensor, layout);
        let made = self
            .copies
            .get(&key)
            .filter(|&&copy| self.homes.get(copy).is_some_and(|home| home.layout == key.1));
        if let Some(&copy) = made {
            return Ok(copy);
        }
        let copy = self.copy(tensor, beside)?;
        self.homes.set(copy, TensorLocation::own(copy, key.1.clone()));
        self.copies.insert(key, copy);
        Ok(copy)
    }

    fn copy(&mut self, tensor: TensorId, beside: Option<OpId>) -> Result<TensorId, Error> {
        let mut builder = match beside {
            Some(op) => Builder::replacing(self.graph, op)?,
            None => Builder::new(self.graph),
        };
        let op = builder.insert(View::Copy, &[tensor])?;
        let (copy, name) = (self.graph[op].outputs()[0], format!("{} (copy)", self.graph[tensor].name()));
        self.graph.rename_tensor(copy, name)?;
        Ok(copy)
    }

    fn make_view(&mut self, op: OpId) -> Result<(), Error> {
        let payload = self.graph.op_mut(op)?;
        *payload = payload.clone().with_in_place(Some(InPlace::View));
        Ok(())
    }

    fn unrunnable(&self, op: OpId) -> Error {
        Error::Unrunnable(ops::describe(self.graph, &self.graph[op]))
    }
}
