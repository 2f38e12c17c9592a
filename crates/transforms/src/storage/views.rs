//! Layout assignment: a layout for every tensor, with views wherever strides allow and copies elsewhere.

use ir_core::{Layout, OpId, Port, TensorId};
use ops::{Graph, InPlace, Op, OpKind, View};
use rustc_hash::{FxHashMap, FxHashSet};

use super::SMALLEST_SHARE;
use super::assignment::BufferAssignment;
use super::edit::{self, Editor};
use super::location::TensorLocation;
use super::reasons::{Reason, Reasons};
use crate::{Error, Target, Weight};

/// A tensor with more readers is not examined for being mostly unread, since each reader would repeat the test.
const MAX_SLICES: usize = 4;

/// When the target is asked about an op whose operand moves from one concatenation into a larger one.
///
/// In a nest of `n` concatenations each part is relocated up to `n` times. An op that accepts gaps between its rows
/// nearly always accepts wider ones, so it is enough to ask once, at the end.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Checks {
    Deferred,
    Immediate,
}

pub(super) struct Limits<'a> {
    /// Tensors that are copied into their concatenation, and slices that are copied out of their buffer.
    pub(super) copied: &'a FxHashSet<TensorId>,
    /// These cannot be relocated into a concatenation either.
    pub(super) state_inputs: &'a FxHashSet<TensorId>,
    pub(super) checks: Checks,
}

/// `None` if the target rejects a layout whose check was deferred.
pub(super) fn lay_out(
    editor: &mut Editor<'_>,
    target: &dyn Target,
    limits: &Limits<'_>,
    reasons: &mut Reasons,
) -> Result<Option<BufferAssignment>, Error> {
    let (assignment, copies, unchecked) = Default::default();
    let mut sweep = Sweep { editor, target, limits, reasons, assignment, copies, unchecked };
    let outcome = sweep.run();
    let (graph, assignment) = (sweep.editor.graph(), sweep.assignment);
    let runs = |&op: &OpId| target.scratch_bytes(graph, op, &assignment.layouts(graph, op)).is_some();
    if sweep.unchecked.iter().all(runs) { outcome.map(|()| Some(assignment)) } else { Ok(None) }
}

struct Sweep<'a, 'g> {
    editor: &'a mut Editor<'g>,
    target: &'a dyn Target,
    limits: &'a Limits<'a>,
    reasons: &'a mut Reasons,
    assignment: BufferAssignment,
    /// Copies that other readers can use too.
    copies: FxHashMap<(TensorId, Layout), TensorId>,
    /// The ops whose checks were deferred.
    unchecked: FxHashSet<OpId>,
}

impl Sweep<'_, '_> {
    fn graph(&self) -> &Graph {
        self.editor.graph()
    }

    fn run(&mut self) -> Result<(), Error> {
        for &input in self.editor.graph().inputs() {
            self.assignment
                .set(input, TensorLocation::own(input, Layout::dense(self.graph()[input].shape())));
        }
        for op in self.graph().topological_order() {
            match self.graph()[op].op().kind() {
                OpKind::View(view) if *view != View::Copy => self.view(op, &view.clone())?,
                OpKind::Concat(concat) => self.concat(op, concat.axis)?,
                _ => self.computation(op)?,
            }
        }
        for output in self.graph().outputs().to_vec() {
            self.output(&output.name, output.tensor)?;
        }
        Ok(())
    }

    fn bytes(&self, tensor: TensorId) -> usize {
        self.graph()[tensor].ty().byte_len()
    }

    fn view(&mut self, op: OpId, view: &View) -> Result<(), Error> {
        let (port, result) = (Port { op, index: 0 }, self.graph()[op].outputs()[0]);
        if Weight::of(self.graph(), result).is_some() {
            return edit::set_in_place(self.editor, op, InPlace::View);
        }
        let viewed = |sweep: &Self| {
            let source = sweep.assignment.get(sweep.graph()[op].inputs()[0])?;
            view.layout(&source.layout).map(|layout| source.with(layout))
        };
        if viewed(self).is_none() {
            self.rearrange(port, Layout::dense(self.graph()[self.graph()[op].inputs()[0]].shape()))?;
        }
        let location = viewed(self).ok_or_else(|| self.unrunnable(op))?;
        let is_copied_out = matches!(view, View::Slice(_))
            && (self.limits.copied.contains(&result)
                || self.is_mostly_unread(self.graph()[op].inputs()[0], &location));
        let layout = Layout::ordered(location.layout.shape(), &location.layout.axis_order());
        let Some(layout) = layout.filter(|_| is_copied_out) else {
            self.assignment.set(result, location);
            return edit::set_in_place(self.editor, op, InPlace::View);
        };
        // The slice op itself becomes the copy, so that its readers need not change.
        let (source, name) =
            (self.graph()[op].inputs()[0], format!("{} (view)", self.graph()[result].name()));
        let slice = Op::from(view.clone()).with_in_place(Some(InPlace::View));
        let (_, sliced) = edit::insert(self.editor, slice, [source, result], name, Some(op))?;
        self.editor.replace_op(op, View::Copy.into(), &[sliced])?;
        self.assignment.set(sliced, location);
        self.assignment.set(result, TensorLocation::own(result, layout));
        self.reasons.record(result, Reason::CopiedToFreeBuffer);
        Ok(())
    }

    /// Whether a tensor that fills its buffer is only sliced, and the slices are small.
    fn is_mostly_unread(&self, tensor: TensorId, slice: &TensorLocation) -> bool {
        let limit = self.bytes(tensor) / SMALLEST_SHARE;
        let mut readers = self.graph()[tensor].consumers().map(|port| &self.graph()[port.op]);
        let fills_buffer = self.bytes(slice.buffer) == self.bytes(tensor);
        let read = |total: usize, node: &ir_core::Node<ops::Op>| match node.op().kind() {
            OpKind::View(View::Slice(_)) => {
                Some(total + self.bytes(node.outputs()[0])).filter(|&total| total < limit)
            }
            _ => None,
        };
        fills_buffer
            && !self.graph()[tensor].is_output()
            && readers.len() <= MAX_SLICES
            && readers.try_fold(0, read).is_some()
    }

    fn concat(&mut self, op: OpId, axis: usize) -> Result<(), Error> {
        let (mut parts, result) = (self.graph()[op].inputs().to_vec(), self.graph()[op].outputs()[0]);
        let shape = self.graph()[result].shape();
        let largest = parts
            .iter()
            .filter_map(|&part| self.assignment.get(part))
            .filter(|location| !location.layout.repeats());
        let largest = largest
            .max_by_key(|location| location.layout.shape().element_count())
            .filter(|_| !self.graph()[result].is_output());
        let layout = largest.and_then(|location| Layout::ordered(shape, &location.layout.axis_order()));
        let whole = TensorLocation::own(result, layout.unwrap_or_else(|| Layout::dense(shape)));
        let windows = whole.parts(self.graph(), &parts, axis).ok_or_else(|| self.unrunnable(op))?;
        for (part, window) in parts.iter_mut().zip(windows) {
            if !self.try_write_into(*part, &window) {
                *part = self.copy(*part, Some(op))?;
                self.assignment.set(*part, window);
            }
        }
        self.assignment.set(result, whole);
        let view = self.graph()[op].op().clone().with_in_place(Some(InPlace::View));
        self.editor.replace_op(op, view, &parts)?;
        Ok(())
    }

    /// Tries to relocate an input of a concatenation to its window of the result.
    fn try_write_into(&mut self, part: TensorId, window: &TensorLocation) -> bool {
        let (graph, limits) = (self.editor.graph(), self.limits);
        if self.assignment.get(part).is_none_or(|location| location.buffer == window.buffer) {
            return false;
        }
        let Some(relocation) = self.assignment.relocation(&self.editor.aliases(), part, window.clone())
        else {
            return false;
        };
        // A graph input in the result keeps the whole result live from the start.
        let takes_inputs = 2 * self.bytes(part) > self.bytes(window.buffer);
        let is_barred = |tensor| limits.copied.contains(&tensor) || limits.state_inputs.contains(&tensor);
        if relocation.tensors().any(is_barred) || (!takes_inputs && relocation.includes_graph_input(graph)) {
            return false;
        }
        let can_wait =
            |old: &Layout, new: &Layout| limits.checks == Checks::Deferred && only_widens_gaps(old, new);
        let now = self.assignment.affected_ops(graph, &relocation, |old, new| !can_wait(old, new));
        if !self.assignment.can_run(graph, self.target, &now, &relocation) {
            return false;
        }
        self.unchecked.extend(self.assignment.affected_ops(graph, &relocation, can_wait));
        self.assignment.apply(relocation);
        true
    }

    fn computation(&mut self, op: OpId) -> Result<(), Error> {
        let current = |sweep: &Self| sweep.assignment.layouts(sweep.graph(), op);
        let preferred = self.target.preferred_layouts(self.graph(), op, &current(self).inputs)?;
        if !preferred.fill_operands_of(self.graph(), op) {
            return Err(self.unrunnable(op));
        }
        let runs_with = |sweep: &Self, inputs| {
            sweep
                .target
                .scratch_bytes(sweep.graph(), op, &crate::Layouts { inputs, ..preferred.clone() })
                .is_some()
        };
        // First only the inputs that the target rejects on their own are rearranged, and then all.
        for only_rejected in [true, false] {
            if runs_with(self, current(self).inputs) {
                break;
            }
            for (index, wanted) in preferred.inputs.iter().enumerate() {
                let Some(location) = self
                    .assignment
                    .get(self.graph()[op].inputs()[index])
                    .filter(|location| location.layout != *wanted)
                else {
                    continue;
                };
                let mut alone = preferred.inputs.clone();
                alone[index] = location.layout.clone();
                if !only_rejected || !runs_with(self, alone) {
                    self.rearrange(Port { op, index }, wanted.clone())?;
                }
            }
            if !only_rejected && !runs_with(self, current(self).inputs) {
                return Err(self.unrunnable(op));
            }
        }
        for (&output, layout) in self.editor.graph()[op].outputs().iter().zip(preferred.outputs) {
            self.assignment.set(output, TensorLocation::own(output, layout));
        }
        Ok(())
    }

    fn output(&mut self, name: &str, tensor: TensorId) -> Result<(), Error> {
        let dense = Layout::dense(self.graph()[tensor].shape());
        if !self.assignment.get(tensor).is_some_and(|location| location.layout.is_dense())
            && !self.try_relocate(tensor, &dense)
        {
            let copy = self.shared_copy(tensor, dense, self.graph()[tensor].producer())?;
            self.reasons.record(copy, Reason::CopiedAsOutput);
            self.editor.set_output(name, copy)?;
        }
        Ok(())
    }

    /// Makes an op's input have a layout: by having it produced so if possible, or else by a copy.
    fn rearrange(&mut self, port: Port, layout: Layout) -> Result<(), Error> {
        let tensor = self.graph()[port.op].inputs()[port.index];
        // Relocating a tensor that the op reads twice would undo what was done for the other operand.
        let is_read_once = || {
            let buffer = |&input: &TensorId| self.assignment.get(input).map(|location| location.buffer);
            self.graph()[port.op].inputs().iter().filter(|input| buffer(input) == buffer(&tensor)).count()
                == 1
        };
        if !(is_read_once() && self.try_relocate(tensor, &layout)) {
            let copy = self.shared_copy(tensor, layout, Some(port.op))?;
            self.reasons.record(copy, Reason::CopiedFor(port.op));
            self.editor.set_input(port, copy)?;
        }
        Ok(())
    }

    fn try_relocate(&mut self, tensor: TensorId, layout: &Layout) -> bool {
        let location = TensorLocation::own(tensor, layout.clone());
        let relocation =
            self.assignment.checked_relocation(&self.editor.aliases(), self.target, tensor, location);
        let relocation = relocation.filter(|relocation| !relocation.includes_graph_input(self.graph()));
        relocation.map(|relocation| self.assignment.apply(relocation)).is_some()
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
            .filter(|&&copy| self.assignment.get(copy).is_some_and(|location| location.layout == key.1));
        if let Some(&copy) = made {
            return Ok(copy);
        }
        let copy = self.copy(tensor, beside)?;
        self.assignment.set(copy, TensorLocation::own(copy, key.1.clone()));
        self.copies.insert(key, copy);
        Ok(copy)
    }

    fn copy(&mut self, tensor: TensorId, beside: Option<OpId>) -> Result<TensorId, Error> {
        let name = format!("{} (copy)", self.graph()[tensor].name());
        Ok(edit::insert(self.editor, View::Copy.into(), [tensor; 2], name, beside)?.1)
    }

    fn unrunnable(&self, op: OpId) -> Error {
        Error::Unrunnable(ops::describe(self.graph(), &self.graph()[op]))
    }
}

/// Whether `old` has gaps already, and `new` differs only in its offset and in having wider ones.
fn only_widens_gaps(old: &Layout, new: &Layout) -> bool {
    let widens = |(&old, &new): (&isize, &isize)| old == new || (1 < old && old < new);
    old.span().len() > old.shape().element_count() && old.strides().iter().zip(new.strides()).all(widens)
}
