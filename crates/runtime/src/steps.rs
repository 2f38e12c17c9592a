//! Runs the steps of a checked program in an arena.
#![allow(unsafe_code)]

use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::fmt::Display;
use core::ops::Range;
use core::slice;
use core::sync::atomic::{AtomicBool, AtomicPtr, Ordering::Relaxed};

use kernels::{Kernel, RawBuffer, ResizableKernels, Spec, ThreadPool, WeightFormat};
use reference::{Evaluation, Op, Repack};
use smallvec::SmallVec;
use tensor::Scalar;

use crate::error::bad_program;
use crate::gaps::Runs;
use crate::lengths::Lengths;
use crate::load::{LoadedAction, LoadedBody, LoadedStep, MAX_OPERANDS, Ranged, Span};
use crate::streaming::Fetch;
use crate::{BufferView, Error, Executable, Memory, Requirement, WeightStore};

/// No length has this value.
const UNPREPARED: i64 = i64::MIN;

/// What a runner keeps from run to run.
#[derive(Debug)]
pub(crate) struct Workspace {
    pub(crate) lengths: Lengths,
    /// The value that each watched length had when its step was last prepared.
    prepared_for: Vec<i64>,
    kernels: ResizableKernels,
    evaluations: Vec<Evaluation>,
    /// Scratch for a kernel that needs more at some length than the plan foresaw.
    spare: Vec<u8>,
}

impl Workspace {
    pub(crate) fn new(executable: &Executable) -> Self {
        let templates = &executable.templates;
        Self {
            lengths: templates.lengths.clone(),
            prepared_for: alloc::vec![UNPREPARED; templates.watched.len()],
            kernels: ResizableKernels::new(templates.kernels.clone(), executable.program().machine.clone()),
            evaluations: templates.evaluations.clone(),
            spare: Vec::new(),
        }
    }
}

/// One run.
pub(crate) struct Run<'a> {
    pub(crate) executable: &'a Executable,
    pub(crate) workspace: &'a mut Workspace,
    pub(crate) arena: &'a mut [u8],
    pub(crate) pool: &'a ThreadPool,
}

fn refusal(label: &str, cause: impl Display) -> Error {
    Error::Step { step: label.into(), cause: cause.to_string(), is_length: false }
}

impl Run<'_> {
    pub(crate) fn block(
        &mut self,
        body: &LoadedBody,
        after_step: &mut dyn FnMut(usize, &mut [u8]),
    ) -> Result<(), Error> {
        for (number, step) in body.steps.iter().enumerate() {
            self.require(&step.requirements)?;
            self.step(step)?;
            after_step(number, self.arena);
        }
        self.require(&body.requirements)
    }

    fn require(&self, requirements: &[Requirement]) -> Result<(), Error> {
        let value = self.workspace.lengths.value();
        requirements.iter().try_for_each(|own| {
            own.condition.check(&value).map_err(|cause| Error::Step {
                step: own.label.clone(),
                cause,
                is_length: true,
            })
        })
    }

    fn step(&mut self, step: &LoadedStep) -> Result<(), Error> {
        let executable = self.executable;
        if let Some(store) =
            executable.store.as_deref().filter(|_| !(step.fetches.is_empty() && step.read_ahead.is_empty()))
        {
            step.read_ahead.iter().for_each(|bytes| store.read_ahead(bytes.clone()));
            fetch(store, &step.fetches, self.arena, self.pool)?;
        }
        match &step.action {
            LoadedAction::GatherRows { stored, rows, indices } => {
                self.gather_rows(step, *stored, *rows, indices)
            }
            LoadedAction::Kernel(kernel) => run_kernel(executable, kernel, step, self.arena, None, self.pool),
            LoadedAction::RangedKernel(own) => self.ranged_kernel(step, &own.0, &own.1, own.2.as_ref()),
            LoadedAction::Reference(evaluation) => self.on_slices(step, &|inputs, outputs, scratch| {
                evaluation.run(inputs, outputs, scratch).map_err(|error| error.to_string())
            }),
            LoadedAction::RangedReference(own) => self.ranged_reference(step, &own.0, own.1),
            LoadedAction::Custom(index) => self.on_slices(step, &|inputs, outputs, scratch| {
                executable.custom_kernels[*index].run(inputs, outputs, scratch)
            }),
            LoadedAction::Sizes(sizes) => {
                sizes.write(&self.workspace.lengths.value(), &mut self.arena[step.outputs[0].bytes.clone()]);
                Ok(())
            }
            LoadedAction::Measure(measure) => {
                let len =
                    measure.read(read(executable, &step.inputs[0], self.arena)).map_err(
                        |error| match error {
                            reference::Error::TooLong { .. } => Error::TooLong(error.to_string()),
                            _ => refusal(&step.label, error),
                        },
                    )?;
                self.workspace.lengths.set(&measure.variable, len);
                Ok(())
            }
            LoadedAction::If([then, otherwise]) => {
                let body =
                    if read(executable, &step.inputs[0], self.arena) == [0] { otherwise } else { then };
                self.body(step, body)?;
                body.results
                    .iter()
                    .zip(&step.outputs)
                    .for_each(|(result, output)| self.copy(result, output.bytes.start));
                Ok(())
            }
            LoadedAction::Loop { trips, carried, counter, body } => {
                let (states, stacks) = step.outputs.split_at(*carried);
                step.inputs.iter().zip(states).for_each(|(first, state)| self.copy(first, state.bytes.start));
                let mut trip = 0;
                while trips
                    .map_or_else(|| self.arena[states[carried - 1].bytes.start] != 0, |trips| trip < trips)
                {
                    self.arena[counter.clone()].copy_from_slice(&(trip as i64).to_ne_bytes());
                    self.body(step, body)?;
                    for (row, stack) in body.results[*carried..].iter().zip(stacks) {
                        self.copy(row, stack.bytes.start + trip * row.bytes.len());
                    }
                    trip += 1;
                }
                Ok(())
            }
        }
    }

    fn body(&mut self, owner: &LoadedStep, body: &LoadedBody) -> Result<(), Error> {
        self.block(body, &mut |_, _| {}).map_err(|error| match error {
            Error::Step { .. } => refusal(&owner.label, error),
            other => other,
        })
    }

    /// Each row goes to its index's place in the result, so that has the same gaps as the indices.
    fn gather_rows(
        &mut self,
        step: &LoadedStep,
        stored: Option<usize>,
        rows: usize,
        indices: &BufferView,
    ) -> Result<(), Error> {
        let (executable, [table, listed], result) =
            (self.executable, [0, 1].map(|input| &step.inputs[input]), &step.outputs[0].bytes);
        let (row_bytes, size) = (table.bytes.len().checked_div(rows).unwrap_or(0), indices.dtype.size());
        for (run, _) in Runs::of(indices, &self.workspace.lengths).each().filter(|_| !result.is_empty()) {
            let (mut at, end) =
                ((run.start - listed.bytes.start) / size, (run.end - listed.bytes.start) / size);
            while at < end {
                let index = |at: usize| {
                    Scalar::read(indices.dtype, read(executable, listed, self.arena), at).to_int() as i64
                };
                let first = reference::Gather::resolve(index(at).into(), rows)
                    .map_err(|error| refusal(&step.label, error))?;
                // Rows that follow each other, as positions do, are read at once.
                let count = 1
                    + (at + 1..end)
                        .zip(first + 1..rows)
                        .take_while(|&(at, row)| index(at) == row as i64)
                        .count();
                let to = &mut self.arena[result.clone()][at * row_bytes..][..count * row_bytes];
                match stored.zip(executable.store.as_deref()) {
                    Some((offset, store)) => {
                        store.read(offset + table.bytes.start + first * row_bytes, to)?
                    }
                    None => {
                        to.copy_from_slice(&read(executable, table, &[])[first * row_bytes..][..to.len()])
                    }
                }
                at += count;
            }
        }
        Ok(())
    }

    /// Copies a row-major operand to the same layout elsewhere.
    fn copy(&mut self, from: &Span, to: usize) {
        let mut copy = |bytes: Range<usize>| {
            let to = to + (bytes.start - from.bytes.start);
            match from.memory {
                Memory::Arena => self.arena.copy_within(bytes, to),
                Memory::Weight(segment) => self.arena[to..][..bytes.len()]
                    .copy_from_slice(&self.executable.weights()[segment][bytes]),
            }
        };
        match &from.ranged {
            _ if from.memory == Memory::Arena && from.bytes.start == to => {}
            Some(view) => Runs::of(view, &self.workspace.lengths).each().for_each(|(run, _)| copy(run)),
            None => copy(from.bytes.clone()),
        }
    }

    /// Calls `prepare` if a step's lengths are not those that it was last prepared for.
    fn keep_prepared(
        &mut self,
        step: &LoadedStep,
        ranged: &Ranged,
        prepare: impl FnOnce(&mut Workspace) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (workspace, watched) = (&mut *self.workspace, &self.executable.templates.watched);
        if ranged
            .watched
            .clone()
            .all(|at| workspace.prepared_for[at] == workspace.lengths.values[watched[at]])
        {
            return Ok(());
        }
        workspace.prepared_for[ranged.watched.clone()].fill(UNPREPARED);
        let output = &ranged.views[ranged.views.len() - 1].shape;
        workspace.lengths.check_room(output).map_err(|cause| refusal(&step.label, cause))?;
        prepare(workspace)?;
        ranged
            .watched
            .clone()
            .for_each(|at| workspace.prepared_for[at] = workspace.lengths.values[watched[at]]);
        Ok(())
    }

    fn ranged_kernel(
        &mut self,
        step: &LoadedStep,
        ranged: &Ranged,
        spec: &Spec,
        format: Option<&WeightFormat>,
    ) -> Result<(), Error> {
        self.keep_prepared(step, ranged, |Workspace { lengths, kernels, spare, .. }| {
            let len = |operand: usize, axis: usize| lengths.len(&ranged.views[operand].shape, axis);
            let kernel = kernels
                .resize(ranged.number, spec, step.scratch.len(), &len)
                .map_err(|error| refusal(&step.label, error))?;
            let Some(kernel) = kernel else { return Ok(()) };
            if kernel.scratch_bytes() > step.scratch.len().max(spare.len()) {
                spare.resize(kernel.scratch_bytes(), 0);
            }
            (kernel.weight_format() == format)
                .then_some(())
                .ok_or_else(|| bad_program!("{} reads its weights in another packing", step.label))
        })?;
        let Workspace { kernels, spare, .. } = &mut *self.workspace;
        let Some(kernel) = kernels.get(ranged.number) else { return Ok(()) };
        let spare = (kernel.scratch_bytes() > step.scratch.len()).then_some(&mut spare[..]);
        run_kernel(self.executable, kernel, step, self.arena, spare, self.pool)
    }

    /// An evaluation takes operands with no gaps. So inputs are packed in scratch, and the result is spread where it lies.
    fn ranged_reference(
        &mut self,
        step: &LoadedStep,
        ranged: &Ranged,
        in_place: Option<usize>,
    ) -> Result<(), Error> {
        self.keep_prepared(step, ranged, |Workspace { lengths, evaluations, .. }| {
            let len = |operand: usize, axis: usize| lengths.len(&ranged.views[operand].shape, axis);
            evaluations[ranged.number].resize(&len).map_err(|error| refusal(&step.label, error))
        })?;
        let (lengths, evaluation) = (&self.workspace.lengths, &self.workspace.evaluations[ranged.number]);
        let result = Runs::of(&ranged.views[step.inputs.len()], lengths);
        if result.packed().is_empty() {
            return Ok(());
        }
        let is_repack = matches!(evaluation.op(), Op::Repack(_));
        let (mut inputs, mut scratch) = (SmallVec::<[_; MAX_OPERANDS]>::new(), step.scratch.clone());
        for (position, view) in ranged.views[..step.inputs.len()].iter().enumerate() {
            let (runs, is_in_result) = (Runs::of(view, lengths), is_repack || in_place == Some(position));
            if !runs.has_gaps() && !is_in_result {
                inputs.push(Span { memory: view.memory, bytes: runs.packed(), ranged: None });
                continue;
            }
            let (to, len) =
                (if is_in_result { result.packed().start } else { scratch.start }, runs.packed().len());
            match view.memory {
                Memory::Arena => runs.pack(self.arena, to),
                Memory::Weight(segment) => {
                    runs.gather(&self.executable.weights()[segment], &mut self.arena[to..])
                }
            }
            inputs.push(Span {
                memory: Memory::Arena,
                bytes: if is_in_result { 0..0 } else { to..to + len },
                ranged: None,
            });
            scratch.start += if is_in_result { 0 } else { len.next_multiple_of(8) };
        }
        if !is_repack {
            let outputs = [Span { memory: Memory::Arena, bytes: result.packed(), ranged: None }];
            let action: &SliceAction<'_> = &|inputs, outputs, scratch| {
                evaluation.run(inputs, outputs, scratch).map_err(|error| error.to_string())
            };
            on_slices(self.executable, self.arena, [&inputs, &outputs], &scratch, action)
                .map_err(|cause| refusal(&step.label, cause))?;
        }
        if !matches!(evaluation.op(), Op::Repack(Repack::Output)) {
            result.spread(self.arena);
        }
        Ok(())
    }

    fn on_slices(&mut self, step: &LoadedStep, action: &SliceAction<'_>) -> Result<(), Error> {
        on_slices(self.executable, self.arena, [&step.inputs, &step.outputs], &step.scratch, action)
            .map_err(|cause| refusal(&step.label, cause))
    }
}

fn read<'a>(executable: &'a Executable, span: &Span, arena: &'a [u8]) -> &'a [u8] {
    match span.memory {
        Memory::Arena => &arena[span.bytes.clone()],
        Memory::Weight(segment) => &executable.weights()[segment][span.bytes.clone()],
    }
}

/// Copies a step's weights from the store. Each thread copies the parts that it is likely to multiply by, into its own cache.
fn fetch(
    store: &dyn WeightStore,
    fetches: &[Fetch],
    arena: &mut [u8],
    pool: &ThreadPool,
) -> Result<(), Error> {
    /// Fewer bytes are not worth a read of their own, nor a task.
    const LEAST_PART: usize = 16 << 10;
    /// From this size on a thread's share is divided, so that the others can take some of it over.
    const LARGE_SHARE: usize = 512 << 10;

    let total: usize = fetches.iter().map(|own| own.to.len()).sum();
    let tasks = (pool.threads() * (total / pool.threads() / LARGE_SHARE).clamp(1, 4))
        .min(total.div_ceil(2 * LEAST_PART));
    let (base, has_failed) = (AtomicPtr::new(arena.as_mut_ptr()), AtomicBool::new(false));
    pool.run(tasks, |task, _| {
        for Fetch { offset, to, .. } in fetches {
            let part = to.len().div_ceil(tasks).next_multiple_of(64).max(LEAST_PART);
            let Some(len) =
                to.len().checked_sub(task * part).map(|rest| rest.min(part)).filter(|&len| len > 0)
            else {
                continue;
            };
            // SAFETY: the arena is borrowed exclusively, the fetches go to separate parts of the step's scratch, and each
            // task has a part of its own in each.
            let own =
                unsafe { slice::from_raw_parts_mut(base.load(Relaxed).add(to.start + task * part), len) };
            if store.read(offset + task * part, own).is_err() {
                has_failed.store(true, Relaxed);
            }
        }
    });
    // A task cannot hand its error over.
    fetches
        .iter()
        .filter(|_| has_failed.load(Relaxed))
        .try_for_each(|own| store.read(own.offset, &mut arena[own.to.clone()]))
}

fn run_kernel(
    executable: &Executable,
    kernel: &Kernel,
    step: &LoadedStep,
    arena: &mut [u8],
    spare: Option<&mut [u8]>,
    pool: &ThreadPool,
) -> Result<(), Error> {
    let base = arena.as_mut_ptr();
    let buffer = |bytes: &Range<usize>| RawBuffer::from_raw(base.wrapping_add(bytes.start), bytes.len());
    let inputs = step.inputs.iter().map(|input| match input.memory {
        Memory::Arena => buffer(&input.bytes),
        Memory::Weight(_) => RawBuffer::new(read(executable, input, &[])),
    });
    let inputs: SmallVec<[_; MAX_OPERANDS]> = inputs.collect();
    let scratch = spare.map_or_else(|| buffer(&step.scratch), RawBuffer::new_mut);
    // SAFETY: the arena is borrowed exclusively, and the checker proved that every range lies within it. It also
    // proved that the output and the scratch share no element with each other or with an input, except one that
    // the kernel may overwrite. Shorter lengths only leave elements out.
    unsafe { kernel.run(pool, &inputs, buffer(&step.outputs[0].bytes), scratch) }.map_err(|error| match error
    {
        kernels::Error::IndexOutOfRange { .. } => refusal(&step.label, error),
        _ => error.into(),
    })
}

/// Takes the inputs, the outputs and the scratch.
type SliceAction<'a> = dyn for<'b> Fn(&[&'b [u8]], &mut [&'b mut [u8]], &mut [u8]) -> Result<(), String> + 'a;

/// The spans are a step's own, or the starts of those, or separate parts of its scratch.
fn on_slices(
    executable: &Executable,
    arena: &mut [u8],
    [inputs, outputs]: [&[Span]; 2],
    scratch: &Range<usize>,
    action: &SliceAction<'_>,
) -> Result<(), String> {
    let base = arena.as_mut_ptr();
    // SAFETY: the arena is borrowed exclusively, and the checker proved that every range lies within it. These
    // operands fill their ranges, and what is written overlaps nothing else. An overwritten input is left out.
    let write =
        |bytes: &Range<usize>| unsafe { slice::from_raw_parts_mut(base.add(bytes.start), bytes.len()) };
    let inputs = inputs.iter().map(|input| match input.memory {
        // SAFETY: as above.
        Memory::Arena => unsafe { slice::from_raw_parts(base.add(input.bytes.start), input.bytes.len()) },
        Memory::Weight(_) => read(executable, input, &[]),
    });
    let inputs: SmallVec<[_; MAX_OPERANDS]> = inputs.collect();
    let mut outputs: SmallVec<[_; MAX_OPERANDS]> =
        outputs.iter().map(|output| write(&output.bytes)).collect();
    action(&inputs, &mut outputs, write(scratch))
}
