//! Running a plan.

#![allow(unsafe_code)]

use std::ops::Range;
use std::slice;

use kernels::{Handle, Kernel, Pool, StridedCopy, View};
use ops::{Flow, Operands};
use smallvec::SmallVec;

use crate::binding::{Binding, BodyBinding, Location, bind};
use crate::lower::{Action, MAX_OPERANDS};
use crate::plan::Bodies;
use crate::weights::Weights;
use crate::{Error, Plan, Slot};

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
        let cache = std::mem::take(&mut plan.options.weights);
        let weights = Weights::load(&plan, &cache, pool)?;
        let bindings = bind(&plan, &weights)?;
        // What was packed from memory, not from a file, would otherwise be held twice.
        plan.release_constants();
        Ok(Self { plan, weights, bindings, fillers })
    }

    /// Its plan.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// The weights that each run reads where they lay at first, such as in a mapped file.
    pub fn borrowed_weights(&self) -> impl Iterator<Item = &[u8]> {
        self.weights.unmoved().map(|data| data.bytes())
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
        for (number, binding) in self.bindings.iter().enumerate() {
            self.run_step(&self.plan, number, binding, arena, pool)?;
            after(number, arena);
        }
        Ok(())
    }

    fn run_step(
        &self,
        plan: &Plan,
        number: usize,
        binding: &Binding,
        arena: &mut [u8],
        pool: &Pool,
    ) -> Result<(), Error> {
        let step = &plan.steps[number];
        let outcome = match &step.lowered.action {
            Action::Kernel(kernel) => self.run_kernel(kernel, binding, arena, pool).map_err(Error::from),
            Action::Plain(evaluator) => self.run_plain(evaluator, binding, arena).map_err(Error::from),
            Action::Bodies(bodies) if bodies.flow == Flow::If => {
                self.run_branch(bodies, binding, arena, pool)
            }
            Action::Bodies(bodies) => self.run_loop(bodies, binding, arena, pool),
        };
        outcome.map_err(|error| match error {
            Error::Graph(transforms::Error::Op(error)) => {
                error.at(ops::describe(&plan.graph, &plan.graph[step.op])).into()
            }
            other => other,
        })
    }

    fn run_body(&self, plan: &Plan, body: &BodyBinding, arena: &mut [u8], pool: &Pool) -> Result<(), Error> {
        body.steps
            .iter()
            .enumerate()
            .try_for_each(|(number, binding)| self.run_step(plan, number, binding, arena, pool))
    }

    fn run_branch(
        &self,
        bodies: &Bodies,
        binding: &Binding,
        arena: &mut [u8],
        pool: &Pool,
    ) -> Result<(), Error> {
        let side = usize::from(self.read(&binding.inputs[0], arena) == [0]);
        self.run_body(&bodies.plans[side], &binding.bodies[side], arena, pool)?;
        for (result, output) in binding.bodies[side].results.iter().zip(&binding.outputs) {
            self.copy(result, output.start, arena);
        }
        Ok(())
    }

    /// What a loop carries lies in its outputs from the first trip on.
    fn run_loop(
        &self,
        bodies: &Bodies,
        binding: &Binding,
        arena: &mut [u8],
        pool: &Pool,
    ) -> Result<(), Error> {
        let (body, carried) = (&binding.bodies[0], bodies.flow.carried());
        for (first, output) in binding.inputs.iter().zip(&binding.outputs[..carried]) {
            self.copy(first, output.start, arena);
        }
        for trip in 0.. {
            match bodies.flow {
                Flow::For { trips, .. } if trip < trips => {}
                Flow::While { .. } if arena[binding.outputs[carried - 1].start] != 0 => {}
                _ => break,
            }
            arena[body.trip.clone()].copy_from_slice(&(trip as i64).to_ne_bytes());
            self.run_body(&bodies.plans[0], body, arena, pool)?;
            for (layer, stack) in body.results.iter().zip(&binding.outputs).skip(carried) {
                self.copy(layer, stack.start + trip * self.read(layer, arena).len(), arena);
            }
        }
        Ok(())
    }

    fn read<'a>(&'a self, location: &Location, arena: &'a [u8]) -> &'a [u8] {
        match location {
            Location::Arena(range) => &arena[range.clone()],
            Location::Weight(number, range) => &self.weights.get(*number)[range.clone()],
        }
    }

    fn copy(&self, from: &Location, to: usize, arena: &mut [u8]) {
        match from {
            Location::Arena(range) if range.start == to => {}
            Location::Arena(range) => arena.copy_within(range.clone(), to),
            weight => {
                let bytes = self.read(weight, &[]);
                arena[to..to + bytes.len()].copy_from_slice(bytes);
            }
        }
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
            weight => Handle::new(self.read(weight, &[])),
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
            weight => self.read(weight, &[]),
        });
        let inputs: SmallVec<[_; MAX_OPERANDS]> = inputs.collect();
        let mut outputs: SmallVec<[_; MAX_OPERANDS]> = binding.outputs.iter().map(write).collect();
        evaluator.run(Operands::new(&inputs, &mut outputs, write(&binding.scratch)))
    }
}
