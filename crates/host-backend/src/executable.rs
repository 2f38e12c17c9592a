//! Running a plan.

#![allow(unsafe_code)]

use std::ops::Range;
use std::slice;

use kernels::{Handle, Kernel, Pool, StridedCopy, View};
use ops::Operands;
use smallvec::SmallVec;

use crate::lower::{Action, Form, MAX_OPERANDS};
use crate::weights::Weights;
use crate::{Error, Plan, Slot};

/// What a step is given for one input.
#[derive(Debug)]
enum Location {
    Arena(Range<usize>),
    Weight(usize),
}

/// Where one step's operands are.
#[derive(Debug)]
struct Binding {
    inputs: Vec<Location>,
    outputs: Vec<Range<usize>>,
    scratch: Range<usize>,
}

/// A plan with its weights. Any number of threads can run it at once, each in an arena of its own.
#[derive(Debug)]
pub struct Executable {
    plan: Plan,
    weights: Weights,
    bindings: Vec<Binding>,
    /// For each input, the copy from row-major order into its slot.
    fillers: Vec<Kernel>,
}

impl Executable {
    /// Packs the plan's weights, on the threads of `pool`.
    pub fn new(mut plan: Plan, pool: &Pool) -> Result<Self, Error> {
        let filler = |slot: &Slot| {
            let (shape, size) = (&slot.ty().shape[..], slot.ty().dtype.size());
            let (from, to) = (
                View::contiguous(shape),
                View::new(shape, slot.layout().strides()).with_offset(slot.layout().offset()),
            );
            StridedCopy::new(from.with_element_bytes(size), to.with_element_bytes(size)).build(plan.machine())
        };
        let fillers = plan.inputs().iter().map(filler).collect::<Result<_, _>>()?;
        let bindings =
            (0..plan.steps.len()).map(|step| Binding::new(&plan, step)).collect::<Result<_, _>>()?;
        let weights =
            Weights::load(&plan.weights, &plan.graph, &std::mem::take(&mut plan.options.weights), pool)?;
        // What was packed from memory, not from a file, would otherwise be held twice.
        for tensor in plan.graph.tensors().map(|(id, _)| id).collect::<Vec<_>>() {
            plan.graph.take_constant(tensor);
        }
        Ok(Self { plan, weights, bindings, fillers })
    }

    /// Its plan.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Refuses memory that cannot serve as the arena. It must start at a multiple of 8; one of 64 is fastest.
    pub fn check_arena(&self, arena: &[u8]) -> Result<(), Error> {
        let (needed, given, address) = (self.plan.arena_bytes(), arena.len(), arena.as_ptr().addr());
        if given >= needed && (needed == 0 || address.is_multiple_of(8)) {
            Ok(())
        } else {
            Err(Error::BadArena { needed, given, address })
        }
    }

    /// Copies an input, given in row-major order, to its slot.
    pub fn write_input(
        &self,
        input: usize,
        bytes: &[u8],
        arena: &mut [u8],
        pool: &Pool,
    ) -> Result<(), Error> {
        self.check_arena(arena)?;
        let slot = self.plan.inputs().get(input).filter(|slot| slot.ty().byte_len() == bytes.len());
        let destination =
            Handle::new_mut(&mut arena[slot.ok_or(Error::BadInput(input, bytes.len()))?.bytes()]);
        // SAFETY: the handles come from separate, live borrows, the checker saw that the slot repeats no
        // element, and a copy takes no scratch.
        Ok(unsafe {
            self.fillers[input].run(pool, &[Handle::new(bytes)], destination, Handle::new_mut::<u8>(&mut []))
        }?)
    }

    /// Runs every step. It allocates nothing, unless it fails.
    ///
    /// # Errors
    /// If the arena will not do, or an op refuses a value, such as an index that is out of range.
    pub fn run(&self, arena: &mut [u8], pool: &Pool) -> Result<(), Error> {
        self.run_watched(arena, pool, |_, _| {})
    }

    /// As [`run`](Self::run), and calls `after` with each step's number, and the arena, once that step is done.
    pub fn run_watched(
        &self,
        arena: &mut [u8],
        pool: &Pool,
        mut after: impl FnMut(usize, &mut [u8]),
    ) -> Result<(), Error> {
        self.check_arena(arena)?;
        for (number, (step, binding)) in self.plan.steps.iter().zip(&self.bindings).enumerate() {
            match &step.lowered.action {
                Action::Kernel(kernel) => self.run_kernel(kernel, binding, arena, pool)?,
                Action::Plain(evaluator) => self
                    .run_plain(evaluator, binding, arena)
                    .map_err(|error| error.at(ops::describe(&self.plan.graph, &self.plan.graph[step.op])))?,
            }
            after(number, arena);
        }
        Ok(())
    }

    fn run_kernel(
        &self,
        kernel: &Kernel,
        binding: &Binding,
        arena: &mut [u8],
        pool: &Pool,
    ) -> Result<(), kernels::Error> {
        let base = arena.as_mut_ptr();
        let handle = |range: &Range<usize>| Handle::from_raw(base.wrapping_add(range.start), range.len());
        let inputs = binding.inputs.iter().map(|input| match input {
            Location::Arena(range) => handle(range),
            Location::Weight(number) => Handle::new(self.weights.get(*number)),
        });
        let inputs: SmallVec<[_; MAX_OPERANDS]> = inputs.collect();
        // SAFETY: the arena is borrowed exclusively and is as long as the packing that the ranges come from.
        // The checker proved that the output and the scratch share no element with each other or with an
        // input, but for the one that is overwritten in place, which lowering allows only where the kernel does.
        unsafe { kernel.run(pool, &inputs, handle(&binding.outputs[0]), handle(&binding.scratch)) }
    }

    fn run_plain(
        &self,
        evaluator: &ops::Evaluator,
        binding: &Binding,
        arena: &mut [u8],
    ) -> Result<(), ops::Error> {
        let base = arena.as_mut_ptr();
        // SAFETY: the arena is borrowed exclusively and is as long as the packing that the ranges come from.
        // Plain operands fill their ranges, and the checker proved that what is written overlaps nothing
        // else. An input that is overwritten is not passed.
        let write =
            |range: &Range<usize>| unsafe { slice::from_raw_parts_mut(base.add(range.start), range.len()) };
        let inputs = binding.inputs.iter().map(|input| match input {
            // SAFETY: as above.
            Location::Arena(range) => unsafe { slice::from_raw_parts(base.add(range.start), range.len()) },
            Location::Weight(number) => self.weights.get(*number),
        });
        let inputs: SmallVec<[_; MAX_OPERANDS]> = inputs.collect();
        let mut outputs: SmallVec<[_; MAX_OPERANDS]> = binding.outputs.iter().map(write).collect();
        evaluator.run(Operands { inputs: &inputs, outputs: &mut outputs, scratch: write(&binding.scratch) })
    }
}

impl Binding {
    fn new(plan: &Plan, number: usize) -> Result<Self, Error> {
        let step = &plan.steps[number];
        let node = &plan.graph[step.op];
        // A kernel finds its elements in their buffer, but a plain evaluation is given just the elements.
        let range = |tensor| match step.lowered.action {
            Action::Kernel(_) => plan.locate(tensor).map(|(buffer, _)| buffer),
            Action::Plain(_) => plan.span(tensor),
        };
        let inputs = step.lowered.arguments.iter().enumerate().map(|(position, argument)| {
            match plan.weights.number(number, position) {
                Some(weight) => Ok(Location::Weight(weight)),
                None if argument.form == Form::Overwritten => Ok(Location::Arena(0..0)),
                None => range(node.inputs()[argument.input]).map(Location::Arena),
            }
        });
        Ok(Self {
            inputs: inputs.collect::<Result<_, _>>()?,
            outputs: node.outputs().iter().map(|&output| range(output)).collect::<Result<_, _>>()?,
            scratch: plan.arena.scratch_of(number),
        })
    }
}
