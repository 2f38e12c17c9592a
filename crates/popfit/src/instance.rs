//! One arena, and the threads that work in it.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ipu_backend::Simulator;
use ir_core::{Data, Element};
use kernels::{Pages, ThreadPool};
use ndarray::{ArrayViewMutD, IxDyn, ShapeBuilder};

use crate::compiled::{Engine, Shared};
use crate::error::find;
use crate::slot::Slot;
use crate::{Compiled, Error};

pub(crate) enum Memory<'a> {
    Owned(Pages),
    Borrowed(&'a mut [u8]),
}

impl Deref for Memory<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Owned(pages) => pages,
            Self::Borrowed(bytes) => bytes,
        }
    }
}

impl DerefMut for Memory<'_> {
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Owned(pages) => pages,
            Self::Borrowed(bytes) => bytes,
        }
    }
}

/// A compiled model with an arena and threads of its own. Set the inputs, run, read the outputs, and repeat.
///
/// A run reuses the memory of its inputs, so **set every input again before the next run**, except those that are
/// [kept](crate::Options::keep) or hold a [state](crate::Options::state). Likewise, writing an input invalidates the
/// last run's outputs. Either mistake is an error, never a wrong value. A run that fails may have changed a state
/// halfway, so the states must then be set again too.
///
/// Booleans are read and written as `u8`.
pub struct Instance<'a> {
    model: Arc<Shared>,
    arena: Memory<'a>,
    pool: ThreadPool,
    /// The tiles, if the model is for IPUs.
    simulator: Option<Box<Simulator>>,
    has_input: Vec<bool>,
    has_outputs: bool,
}

impl Compiled {
    /// Allocates an arena and starts the threads.
    pub fn instance(&self) -> Result<Instance<'static>, Error> {
        Instance::new(self, Memory::Owned(Pages::zeroed(self.arena_bytes())?))
    }

    /// An instance in the caller's memory, which may hold anything. It must have at least
    /// [`arena_bytes`](Self::arena_bytes) and start at a multiple of 8; a multiple of 64 is fastest.
    pub fn instance_in<'a>(&self, arena: &'a mut [u8]) -> Result<Instance<'a>, Error> {
        Instance::new(self, Memory::Borrowed(arena))
    }
}

impl<'a> Instance<'a> {
    pub(crate) fn new(compiled: &Compiled, arena: Memory<'a>) -> Result<Self, Error> {
        let model = Arc::clone(&compiled.0);
        let (threads, simulator) = prepare(&model, &arena)?;
        let (pool, has_input) = (ThreadPool::new(threads), vec![false; model.inputs.len()]);
        let mut instance = Self { model, arena, pool, simulator, has_input, has_outputs: false };
        instance.reset_states();
        Ok(instance)
    }

    pub(crate) fn arena(&self) -> &[u8] {
        &self.arena
    }

    /// For a trainer, which also runs its update on them.
    pub(crate) fn parts(&mut self) -> (&mut [u8], &ThreadPool, Option<&mut Simulator>) {
        (&mut self.arena, &self.pool, self.simulator.as_deref_mut())
    }

    /// Whether each input has a value.
    pub(crate) fn inputs_set(&self) -> &[bool] {
        &self.has_input
    }

    /// Forgets that the first so many inputs were set.
    pub(crate) fn unset_inputs(&mut self, count: usize) {
        self.has_input[..count].fill(false);
    }

    /// Sets every state to zeros, as it is at first.
    pub fn reset_states(&mut self) {
        for (slot, has_input) in
            self.model.inputs.iter().zip(&mut self.has_input).filter(|(slot, _)| slot.is_state)
        {
            self.arena[slot.bytes.clone()].fill(0);
            (*has_input, self.has_outputs) = (true, false);
        }
    }

    /// Goes over to the same model compiled for other shapes, as from a prompt to single tokens. The states stay
    /// where they are, and the other inputs must be set again.
    ///
    /// An arena that the instance allocated grows if it must. The caller's must be large enough for both.
    pub fn switch_to(&mut self, compiled: &Compiled) -> Result<(), Error> {
        let next = Arc::clone(&compiled.0);
        let place = |slot: &Slot| (slot.name.clone(), slot.ty.clone(), slot.bytes.clone());
        if !self.model.states().map(place).eq(next.states().map(place)) {
            return Err(Error::OtherStates);
        }
        let is_short = matches!(self.arena, Memory::Owned(_)) && self.arena.len() < compiled.arena_bytes();
        let larger = is_short.then(|| Pages::zeroed(compiled.arena_bytes())).transpose()?;
        let threads;
        (threads, self.simulator) = prepare(&next, larger.as_deref().unwrap_or(&self.arena))?;
        if let Some(mut larger) = larger {
            next.states()
                .for_each(|slot| larger[slot.bytes.clone()].copy_from_slice(&self.arena[slot.bytes.clone()]));
            self.arena = Memory::Owned(larger);
        }
        if threads > self.pool.threads() {
            self.pool = ThreadPool::new(threads);
        }
        let mut states = self.model.inputs.iter().zip(&self.has_input).filter(|(slot, _)| slot.is_state);
        self.has_input = next
            .inputs
            .iter()
            .map(|slot| slot.is_state && states.next().is_some_and(|(_, &has)| has))
            .collect();
        (self.model, self.has_outputs) = (next, false);
        Ok(())
    }

    /// Copies an input's elements, in row-major order, into the arena.
    pub fn set_input<T: Element>(&mut self, name: &str, values: &[T]) -> Result<(), Error> {
        let fits = |ty: &ir_core::TensorType| {
            ty.dtype.is_stored_as::<T>() && ty.shape.element_count() == values.len()
        };
        self.write(name, bytemuck::cast_slice(values), fits, || {
            format!("{} elements of {}", values.len(), T::DTYPE)
        })
    }

    /// As [`set_input`](Self::set_input), from a value whose type is known only at run time.
    pub fn set_input_data(&mut self, name: &str, value: &Data) -> Result<(), Error> {
        self.write(name, value.bytes(), |ty| ty == value.ty(), || value.ty().to_string())
    }

    pub(crate) fn write(
        &mut self,
        name: &str,
        bytes: &[u8],
        fits: impl Fn(&ir_core::TensorType) -> bool,
        given: impl Fn() -> String,
    ) -> Result<(), Error> {
        if self
            .model
            .bound
            .iter()
            .any(|(own, value)| own == name && fits(value.ty()) && value.bytes() == bytes)
        {
            return Ok(());
        }
        let input = self.input_number(name)?;
        let slot = &self.model.inputs[input];
        if !fits(&slot.ty) {
            return Err(wrong_type(slot, given()));
        }
        (self.has_input[input], self.has_outputs) = (true, false);
        match &self.model.engine {
            Engine::Host(executable) => executable.write_input(input, bytes, &mut self.arena, &self.pool)?,
            Engine::Ipu(_) => self.arena[slot.bytes.clone()].copy_from_slice(bytes),
        }
        Ok(())
    }

    /// An input where it lies in the arena, to fill with no copy. Unless it is kept or a state, it holds arbitrary bytes at
    /// first. It counts as set from the first write on, so fill all of it.
    ///
    /// It is in row-major order, except that an input which makes up most of a concatenation has that one's strides.
    pub fn input_mut<T: Element>(&mut self, name: &str) -> Result<InputMut<'_, T>, Error> {
        let input = self.input_number(name)?;
        let slot = &self.model.inputs[input];
        let refusal = || wrong_type(slot, T::DTYPE.to_string());
        if !slot.ty.dtype.is_stored_as::<T>() {
            return Err(refusal());
        }
        self.has_outputs = false;
        let mut strides = IxDyn::zeros(slot.ty.shape.len());
        slot.strides.iter().enumerate().for_each(|(axis, stride)| strides[axis] = stride.unsigned_abs());
        let bytes = &mut self.arena[slot.bytes.clone()];
        let elements = if bytes.is_empty() { &mut [] } else { bytemuck::cast_slice_mut(bytes) };
        let view = ArrayViewMutD::from_shape(IxDyn(&slot.ty.shape).strides(strides), elements)
            .map_err(|_| refusal())?;
        self.has_input[input] |= view.is_empty();
        Ok(InputMut { view, is_set: &mut self.has_input[input] })
    }

    fn input_number(&self, name: &str) -> Result<usize, Error> {
        if self.model.bound.iter().any(|(own, _)| own == name) {
            return Err(Error::InputBound(name.into()));
        }
        find("input", name, self.model.inputs.iter().map(|slot| &*slot.name))
    }

    /// Computes the outputs. It allocates nothing.
    ///
    /// # Errors
    /// If an input has no value, an op refuses one, such as an index that is out of range, or a file that the run
    /// reads weights from has been [changed](crate::ImportError::Changed).
    pub fn run(&mut self) -> Result<(), Error> {
        self.run_with_callback(|| {})
    }

    /// As [`run`](Self::run), and gives the time of each of the [`Explanation`](crate::Explanation)'s steps.
    pub fn profile(&mut self) -> Result<Vec<Duration>, Error> {
        let Engine::Host(executable) = &self.model.engine else {
            return Err(Error::HostOnly("timing each step"));
        };
        let mut times = Vec::with_capacity(executable.program().main.steps().count());
        let mut last = Instant::now();
        self.run_with_callback(|| {
            let now = Instant::now();
            times.push(now - std::mem::replace(&mut last, now));
        })?;
        Ok(times)
    }

    fn run_with_callback(&mut self, mut after_step: impl FnMut()) -> Result<(), Error> {
        if let Some(input) = self.has_input.iter().position(|has| !has) {
            return Err(Error::InputNotSet(self.model.inputs[input].name.clone()));
        }
        let outcome = match (&self.model.engine, &mut self.simulator) {
            (Engine::Host(executable), _) => executable
                .run_with_callback(&mut self.arena, &self.pool, &mut |_, _| after_step())
                .map_err(Error::from),
            (Engine::Ipu(model), simulator) => {
                model.run(simulator.as_mut().expect("it was prepared"), &mut self.arena)
            }
        };
        let outcome = self.model.files.check().map_err(Error::from).and(outcome);
        self.has_outputs = outcome.is_ok();
        for (has_input, slot) in self.has_input.iter_mut().zip(&self.model.inputs) {
            *has_input = if slot.is_state { outcome.is_ok() } else { slot.is_kept };
        }
        outcome
    }

    /// An output's elements, in row-major order, where they lie in the arena.
    pub fn output<T: Element>(&self, name: &str) -> Result<&[T], Error> {
        match self.output_bytes(name)? {
            (slot, _) if !slot.ty.dtype.is_stored_as::<T>() => Err(wrong_type(slot, T::DTYPE.to_string())),
            (_, []) => Ok(&[]),
            (_, bytes) => Ok(bytemuck::cast_slice(bytes)),
        }
    }

    /// A copy of an output, whatever its type.
    pub fn output_data(&self, name: &str) -> Result<Data, Error> {
        let (slot, bytes) = self.output_bytes(name)?;
        Ok(Data::build(slot.ty.clone(), |copy| copy.copy_from_slice(bytes))?)
    }

    fn output_bytes(&self, name: &str) -> Result<(&Slot, &[u8]), Error> {
        let slot =
            &self.model.outputs[find("output", name, self.model.outputs.iter().map(|slot| &*slot.name))?];
        if self.has_outputs { Ok((slot, &self.arena[slot.bytes.clone()])) } else { Err(Error::NoOutputs) }
    }
}

impl std::fmt::Debug for Instance<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Instance")
            .field("arena_bytes", &self.arena.len())
            .field("pool", &self.pool)
            .finish_non_exhaustive()
    }
}

/// An input where it lies in the arena. It dereferences to an array.
#[derive(Debug)]
pub struct InputMut<'a, T> {
    view: ArrayViewMutD<'a, T>,
    is_set: &'a mut bool,
}

impl<'a, T> Deref for InputMut<'a, T> {
    type Target = ArrayViewMutD<'a, T>;

    fn deref(&self) -> &Self::Target {
        &self.view
    }
}

impl<T> DerefMut for InputMut<'_, T> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        *self.is_set = true;
        &mut self.view
    }
}

/// Checks an arena for a model, and gives the size of its pool and any simulator that it runs on.
fn prepare(model: &Shared, arena: &[u8]) -> Result<(usize, Option<Box<Simulator>>), Error> {
    match &model.engine {
        Engine::Host(executable) => {
            executable.check_arena(arena)?;
            Ok((executable.program().machine.threads(), None))
        }
        Engine::Ipu(model) => {
            model.check_arena(arena)?;
            Ok((1, Some(Box::new(model.start()?))))
        }
    }
}

fn wrong_type(slot: &Slot, given: String) -> Error {
    Error::WrongType { name: slot.name.clone(), ty: slot.ty.clone(), given }
}
