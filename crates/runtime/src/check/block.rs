//! The trace of one block, and the rules for each of its instructions.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use checker::{Selection, Trace};

use super::addresses::Addresses;
use crate::error::{bad_program, ensure};
use crate::{
    Action, Alias, AliasKind, Block, BufferView, Error, Instruction, Memory, Operand, Step, ValueId,
};

pub(super) struct BlockTrace<'a> {
    block: &'a Block,
    addresses: &'a Addresses<'a>,
    trace: Trace,
    /// The trace's id for each value of the block.
    ids: Vec<checker::ValueId>,
}

impl<'a> BlockTrace<'a> {
    pub(super) fn new(block: &'a Block, addresses: &'a Addresses<'a>) -> Result<Self, Error> {
        let mut trace = Trace::new(addresses.end);
        let ids = block.values.iter().map(|value| Ok(trace.value(addresses.place(&value.view)?)));
        Ok(Self { ids: ids.collect::<Result<_, Error>>()?, block, addresses, trace })
    }

    fn id(&self, value: ValueId) -> Result<checker::ValueId, Error> {
        self.ids.get(value.0).copied().ok_or_else(|| bad_program!("there is no value {value}"))
    }

    pub(super) fn view(&self, value: ValueId) -> Result<&'a BufferView, Error> {
        self.id(value).map(|_| &self.block.values[value.0].view)
    }

    /// The value is defined at the start, in memory of its own.
    pub(super) fn given(&mut self, value: ValueId) -> Result<(), Error> {
        self.id(value).map(|id| self.trace.given(id))
    }

    /// The value is defined at the start, and may share memory with others like it.
    pub(super) fn borrowed(&mut self, value: ValueId) -> Result<(), Error> {
        self.id(value).map(|id| self.trace.borrowed(id))
    }

    /// The value must be intact at the end.
    pub(super) fn keep(&mut self, value: ValueId) -> Result<(), Error> {
        self.id(value).map(|id| self.trace.keep(id))
    }

    /// After the instructions, the value is copied to a place that must then stay intact.
    pub(super) fn copy_out(&mut self, value: ValueId, to: &BufferView) -> Result<(), Error> {
        let (from, to) = (self.id(value)?, self.trace.value(self.addresses.place(to)?));
        self.trace.step(checker::Step::new().read(from).write(to));
        self.trace.keep(to);
        Ok(())
    }

    pub(super) fn add_instructions(&mut self) -> Result<(), Error> {
        self.block.instructions.iter().try_for_each(|instruction| match instruction {
            Instruction::Step(step) => self.add_step(step),
            Instruction::Alias(alias) => self.add_alias(alias),
            Instruction::Require(_) => Ok(()),
        })
    }

    pub(super) fn replay(&self) -> Result<(), Error> {
        let value = |id: checker::ValueId| match self.block.values.get(id.index()) {
            Some(value) => format!("{:?}", value.name),
            None => "an output of the branch".into(),
        };
        let step = |number: usize| -> String {
            self.block.steps().nth(number).map_or("the copy of a result", |step| &step.label).into()
        };
        self.trace.check().map_err(|fault| Error::BadProgram(fault.describe(value, step)))
    }

    fn add_step(&mut self, step: &Step) -> Result<(), Error> {
        let label = &step.label;
        let mut accesses = checker::Step::new().scratch(step.scratch.clone());
        ensure!(
            step.scratch.end <= self.addresses.program.arena_bytes,
            "the scratch of {label} reaches outside the arena"
        );
        for input in &step.inputs {
            accesses = self.operand(step, input)?.into_iter().fold(accesses, checker::Step::read);
        }
        let mut written = Vec::new();
        for output in &step.outputs {
            let id = self
                .operand(step, output)?
                .filter(|id| output.view.memory == Memory::Arena && !written.contains(id));
            let id = id.ok_or_else(|| bad_program!("{label} writes to a weight, or to one value twice"))?;
            let counts =
                [&output.view, self.view(ValueId(id.index()))?].map(|view| view.dims().element_count());
            ensure!(counts[0] == counts[1], "{label} does not write each element of its output once");
            accesses = accesses.write(id);
            written.push(id);
        }
        if let Some(position) = step.in_place {
            let replaced = step.inputs.get(position).and_then(|input| input.value).zip(written.first());
            let (old, &new) =
                replaced.ok_or_else(|| bad_program!("{label} has no input {position} to overwrite"))?;
            self.check_in_place(step, position)?;
            accesses = accesses.overwrite(new, self.id(old)?);
        }
        self.trace.step(accesses);
        Ok(())
    }

    /// Checks that an operand addresses the elements of its value, and gives that value unless it is a weight.
    fn operand(&self, step: &Step, operand: &Operand) -> Result<Option<checker::ValueId>, Error> {
        let (label, view, is_kernel) = (&step.label, &operand.view, matches!(step.action, Action::Kernel(_)));
        ensure!(is_kernel || view.is_dense(), "{label} needs row-major operands, not {view}");
        let Some(value) = operand.value else {
            ensure!(view.memory != Memory::Arena, "{label} has an operand in the arena that names no value");
            if !(is_kernel && self.addresses.is_packed(view)) {
                self.addresses.place(view)?;
            }
            return Ok(None);
        };
        let own = self.view(value)?;
        let is_alike = view == own
            || (view.dtype == own.dtype
                && self.addresses.place(view)?.has_elements_of(&self.addresses.place(own)?));
        // A broadcast to no elements reads nothing.
        let is_unread =
            view.bytes().is_empty() && step.outputs.iter().all(|output| output.view.bytes().is_empty());
        ensure!(is_alike || is_unread, "{label} takes {view} for {value}, which is {own}");
        self.id(value).map(Some)
    }

    /// The trace excuses every read of the overwritten value, so the action must allow each of them.
    fn check_in_place(&self, step: &Step, position: usize) -> Result<(), Error> {
        let overwritten = step.inputs[position].value;
        for (own, input) in step.inputs.iter().enumerate().filter(|(_, input)| input.value == overwritten) {
            let is_allowed = match &step.action {
                Action::Kernel(spec) => spec.may_overwrite(own),
                Action::Reference(_) | Action::Custom(_) => own == position,
                Action::If(_) | Action::GatherRows => false,
                Action::Loop { carried, .. } => own == 0 && *carried > 0,
            };
            let is_aligned = self.addresses.is_same_place(&input.view, &step.outputs[0].view)?;
            ensure!(is_allowed && is_aligned, "{} cannot run in place on its input {own}", step.label);
        }
        Ok(())
    }

    fn add_alias(&mut self, alias: &Alias) -> Result<(), Error> {
        let (result, dims) = (self.id(alias.result)?, self.view(alias.result)?.dims());
        let mismatch = || bad_program!("{} is no {:?} of its sources", alias.result, alias.kind);
        let mut sources = Vec::new();
        for &source in &alias.sources {
            sources.push((self.id(source)?, self.view(source)?.dims()));
        }
        match (&alias.kind, &sources[..]) {
            (&AliasKind::Concat(axis), parts) => {
                let mut end = 0;
                let part = |(id, own): &(checker::ValueId, tensor::Shape)| {
                    let start = end;
                    end = own.get(axis)?.checked_add(start)?;
                    let slices = own
                        .iter()
                        .enumerate()
                        .map(|(other, &len)| (if other == axis { start } else { 0 }, 1, len));
                    Some((*id, Selection::slice(&dims, slices)?))
                };
                self.trace
                    .join(result, parts.iter().map(part).collect::<Option<Vec<_>>>().ok_or_else(mismatch)?);
            }
            (kind, [(source, whole)]) => {
                self.trace.view(result, *source, selection(kind, whole, &dims).ok_or_else(mismatch)?);
            }
            _ => return Err(mismatch()),
        }
        Ok(())
    }
}

/// The elements of a source of shape `whole` that an alias of shape `dims` stands for.
fn selection(kind: &AliasKind, whole: &tensor::Shape, dims: &tensor::Shape) -> Option<Selection> {
    match kind {
        AliasKind::Reshape => (whole.element_count() == dims.element_count()).then(|| Selection::dense(0)),
        AliasKind::Transpose(axes) => Selection::transpose(whole, axes)
            .filter(|_| axes.iter().map(|&axis| &whole[axis]).eq(dims.iter())),
        AliasKind::Slice(slices) => {
            Selection::slice(whole, slices.iter().map(|slice| (slice.start, slice.step, slice.len)))
                .filter(|_| slices.iter().map(|slice| &slice.len).eq(dims.iter()))
        }
        AliasKind::Truncate => Selection::slice(whole, dims.iter().map(|&len| (0, 1, len))),
        AliasKind::Broadcast => Selection::broadcast(whole, dims),
        AliasKind::Concat(_) => None,
    }
}
