//! Runs a checked program in an arena.

#![allow(unsafe_code)]

use alloc::boxed::Box;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::ops::Range;
use core::{fmt, slice};

use bytes::Bytes;
use kernels::{Kernel, RawBuffer, ThreadPool};
use smallvec::SmallVec;

use crate::error::ensure;
use crate::load::{self, LoadedAction, LoadedBody, LoadedStep, MAX_OPERANDS, Span};
use crate::{CheckedProgram, Error, Memory, Program};

/// The caller's code for an op that the runtime does not have.
pub trait CustomKernel: Send + Sync {
    /// Computes the outputs, or says which value it refuses.
    ///
    /// Each operand is in row-major order. An input that the step overwrites is empty, and is found in the first output.
    fn run<'a>(
        &self,
        inputs: &[&'a [u8]],
        outputs: &mut [&'a mut [u8]],
        scratch: &mut [u8],
    ) -> Result<(), String>;
}

/// A program with its weights, ready to run. Any number of threads can run it at once, each in an arena of its own.
pub struct Executable {
    program: CheckedProgram,
    weights: Vec<Bytes>,
    custom_kernels: Vec<Box<dyn CustomKernel>>,
    steps: Vec<LoadedStep>,
    /// For each input, the copy from row-major order to its bytes of the arena.
    input_copies: Vec<(Kernel, Range<usize>)>,
}

impl Executable {
    /// Takes the bytes of each of the program's [weight segments](Program::weights), and a kernel for each of its
    /// [custom ops](Program::custom_ops). The weights are not copied.
    ///
    /// # Errors
    /// If this processor lacks the program's instruction set, the weights are of other sizes, or a step's action
    /// refuses its operands.
    pub fn new(
        program: CheckedProgram,
        weights: Vec<Bytes>,
        custom_kernels: Vec<Box<dyn CustomKernel>>,
    ) -> Result<Self, Error> {
        program.machine.level().require()?;
        let sizes = program.weights.iter().map(|segment| segment.bytes);
        ensure!(weights.iter().map(Bytes::len).eq(sizes), "the weights are not of the sizes that it lists");
        let (needed, given) = (program.custom_ops.len(), custom_kernels.len());
        ensure!(needed == given, "it needs kernels for {needed} custom ops, but is given {given}");
        let views = program.inputs.iter().map(|port| program.view(port));
        let input_copies = views.map(|view| Ok((load::input_copy(&program, view)?, view.bytes())));
        let input_copies = input_copies.collect::<Result<_, Error>>()?;
        Ok(Self {
            steps: load::steps(&program, &program.main)?,
            program,
            weights,
            custom_kernels,
            input_copies,
        })
    }

    /// What it runs.
    pub fn program(&self) -> &Program {
        &self.program
    }

    /// The bytes of each weight segment.
    pub fn weights(&self) -> &[Bytes] {
        &self.weights
    }

    /// Refuses memory that cannot serve as the arena. It must start at a multiple of 8; a multiple of 64 is fastest.
    pub fn check_arena(&self, arena: &[u8]) -> Result<(), Error> {
        let (needed, given, address) = (self.program.arena_bytes, arena.len(), arena.as_ptr().addr());
        if given >= needed && (needed == 0 || address.is_multiple_of(8)) {
            Ok(())
        } else {
            Err(Error::BadArena { needed, given, address })
        }
    }

    /// Copies an input, given in row-major order, to its place in the arena.
    pub fn write_input(
        &self,
        input: usize,
        bytes: &[u8],
        arena: &mut [u8],
        pool: &ThreadPool,
    ) -> Result<(), Error> {
        self.check_arena(arena)?;
        let expected = self.program.inputs.get(input).map(|port| self.program.view(port));
        let len = |view: &crate::BufferView| {
            view.shape.iter().fold(view.dtype.size(), |len, size| len.saturating_mul(size.bound()))
        };
        if expected.map(len) != Some(bytes.len()) {
            return Err(Error::BadInput(input, bytes.len()));
        }
        let (copy, place) = &self.input_copies[input];
        let (from, to) = (RawBuffer::new(bytes), RawBuffer::new_mut(&mut arena[place.clone()]));
        // SAFETY: the buffers come from separate, live borrows, the checker saw that an input repeats no element,
        // and a copy takes no scratch.
        Ok(unsafe { copy.run(pool, &[from], to, RawBuffer::new_mut::<u8>(&mut [])) }?)
    }

    /// The bytes of an output after a run, in row-major order.
    pub fn output<'a>(&self, output: usize, arena: &'a [u8]) -> Result<&'a [u8], Error> {
        self.check_arena(arena)?;
        let port = self.program.outputs.get(output).ok_or(Error::BadOutput(output))?;
        Ok(&arena[self.program.view(port).bytes()])
    }

    /// Runs every step. It allocates nothing, unless it fails.
    ///
    /// # Errors
    /// If the arena will not do, or a step refuses a value, such as an index that is out of range.
    pub fn run(&self, arena: &mut [u8], pool: &ThreadPool) -> Result<(), Error> {
        self.run_with_callback(arena, pool, &mut |_, _| {})
    }

    /// As [`run`](Self::run). After each step of the main block, it calls `after_step` with the step's number.
    pub fn run_with_callback(
        &self,
        arena: &mut [u8],
        pool: &ThreadPool,
        after_step: &mut dyn FnMut(usize, &mut [u8]),
    ) -> Result<(), Error> {
        self.check_arena(arena)?;
        for (number, step) in self.steps.iter().enumerate() {
            self.run_step(step, arena, pool)?;
            after_step(number, arena);
        }
        Ok(())
    }

    fn run_step(&self, step: &LoadedStep, arena: &mut [u8], pool: &ThreadPool) -> Result<(), Error> {
        match &step.action {
            LoadedAction::Kernel(kernel) => self.run_kernel(kernel, step, arena, pool),
            LoadedAction::Reference(evaluation) => {
                self.run_on_slices(step, arena, &|inputs, outputs, scratch| {
                    evaluation.run(inputs, outputs, scratch).map_err(|error| error.to_string())
                })
            }
            LoadedAction::Custom(index) => self.run_on_slices(step, arena, &|inputs, outputs, scratch| {
                self.custom_kernels[*index].run(inputs, outputs, scratch)
            }),
            LoadedAction::If([then, otherwise]) => {
                let body = if self.read(&step.inputs[0], arena) == [0] { otherwise } else { then };
                self.run_body(step, body, arena, pool)?;
                body.results
                    .iter()
                    .zip(&step.outputs)
                    .for_each(|(result, output)| self.copy(result, output.start, arena));
                Ok(())
            }
            LoadedAction::Loop { trips, carried, counter, body } => {
                let (states, stacks) = step.outputs.split_at(*carried);
                step.inputs
                    .iter()
                    .zip(states)
                    .for_each(|(first, state)| self.copy(first, state.start, arena));
                let mut trip = 0;
                while trips.map_or_else(|| arena[states[carried - 1].start] != 0, |trips| trip < trips) {
                    arena[counter.clone()].copy_from_slice(&(trip as i64).to_ne_bytes());
                    self.run_body(step, body, arena, pool)?;
                    for (row, stack) in body.results[*carried..].iter().zip(stacks) {
                        self.copy(row, stack.start + trip * row.bytes.len(), arena);
                    }
                    trip += 1;
                }
                Ok(())
            }
        }
    }

    fn run_body(
        &self,
        owner: &LoadedStep,
        body: &LoadedBody,
        arena: &mut [u8],
        pool: &ThreadPool,
    ) -> Result<(), Error> {
        body.steps.iter().try_for_each(|step| self.run_step(step, arena, pool)).map_err(|error| match error {
            Error::Step { .. } => Error::Step { step: owner.label.clone(), cause: error.to_string() },
            other => other,
        })
    }

    fn read<'a>(&'a self, span: &Span, arena: &'a [u8]) -> &'a [u8] {
        match span.memory {
            Memory::Arena => &arena[span.bytes.clone()],
            Memory::Weight(segment) => &self.weights[segment][span.bytes.clone()],
        }
    }

    fn copy(&self, from: &Span, to: usize, arena: &mut [u8]) {
        match from.memory {
            Memory::Arena if from.bytes.start == to => {}
            Memory::Arena => arena.copy_within(from.bytes.clone(), to),
            Memory::Weight(_) => arena[to..][..from.bytes.len()].copy_from_slice(self.read(from, &[])),
        }
    }

    fn run_kernel(
        &self,
        kernel: &Kernel,
        step: &LoadedStep,
        arena: &mut [u8],
        pool: &ThreadPool,
    ) -> Result<(), Error> {
        let base = arena.as_mut_ptr();
        let buffer = |bytes: &Range<usize>| RawBuffer::from_raw(base.wrapping_add(bytes.start), bytes.len());
        let inputs = step.inputs.iter().map(|input| match input.memory {
            Memory::Arena => buffer(&input.bytes),
            Memory::Weight(_) => RawBuffer::new(self.read(input, &[])),
        });
        let inputs: SmallVec<[_; MAX_OPERANDS]> = inputs.collect();
        // SAFETY: the arena is borrowed exclusively, and the checker proved that every range lies within it. It also
        // proved that the output and the scratch share no element with each other or with an input, except one that
        // the kernel may overwrite.
        Ok(unsafe { kernel.run(pool, &inputs, buffer(&step.outputs[0]), buffer(&step.scratch)) }?)
    }

    fn run_on_slices(
        &self,
        step: &LoadedStep,
        arena: &mut [u8],
        action: &SliceAction<'_>,
    ) -> Result<(), Error> {
        let base = arena.as_mut_ptr();
        // SAFETY: the arena is borrowed exclusively, and the checker proved that every range lies within it. These
        // operands fill their ranges, and what is written overlaps nothing else. An overwritten input is left out.
        let write =
            |bytes: &Range<usize>| unsafe { slice::from_raw_parts_mut(base.add(bytes.start), bytes.len()) };
        let inputs = step.inputs.iter().map(|input| match input.memory {
            // SAFETY: as above.
            Memory::Arena => unsafe { slice::from_raw_parts(base.add(input.bytes.start), input.bytes.len()) },
            Memory::Weight(_) => self.read(input, &[]),
        });
        let inputs: SmallVec<[_; MAX_OPERANDS]> = inputs.collect();
        let mut outputs: SmallVec<[_; MAX_OPERANDS]> = step.outputs.iter().map(write).collect();
        action(&inputs, &mut outputs, write(&step.scratch))
            .map_err(|cause| Error::Step { step: step.label.clone(), cause })
    }
}

/// Takes the inputs, the outputs and the scratch.
type SliceAction<'a> = dyn for<'b> Fn(&[&'b [u8]], &mut [&'b mut [u8]], &mut [u8]) -> Result<(), String> + 'a;

impl fmt::Debug for Executable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Executable");
        fields
            .field("arena_bytes", &self.program.arena_bytes)
            .field("steps", &self.steps.len())
            .finish_non_exhaustive()
    }
}
