//! One arena, and the threads that work in it.

mod untyped;

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ipu_backend::Simulator;
use ir_core::{Data, Element, Shape, TensorType};
use kernels::ThreadPool;
use ndarray::{ArrayViewMutD, IxDyn, ShapeBuilder};
use runtime::{Runner, random_key};

use crate::compiled::{Engine, Shared};
use crate::error::find;

use crate::slot::Slot;
use crate::{Arena, Compiled, Error};

/// A shape that never needs the heap.
pub(crate) type Dims = smallvec::SmallVec<[usize; ir_core::MAX_RANK]>;

pub(crate) enum Memory<'a> {
    Owned(Arena),
    Borrowed(&'a mut [u8]),
}

impl Deref for Memory<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Owned(arena) => arena,
            Self::Borrowed(bytes) => bytes,
        }
    }
}

impl AsRef<[u8]> for Memory<'_> {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl DerefMut for Memory<'_> {
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Owned(arena) => arena,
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
    pool: Threads,
    worker: Worker,
    has_input: Vec<bool>,
    has_outputs: bool,
    seed: u64,
    /// How many runs have drawn from that.
    draws: u64,
}

/// An instance's own pool, or else the process's.
#[derive(Debug)]
struct Threads(Option<ThreadPool>);

impl Deref for Threads {
    type Target = ThreadPool;

    fn deref(&self) -> &ThreadPool {
        self.0.as_ref().unwrap_or_else(|| ThreadPool::shared())
    }
}

/// An instance's own part of its model's [`Engine`].
enum Worker {
    Host(Box<Runner>),
    Ipu(Box<Simulator>),
    Mcu,
}

impl Compiled {
    /// Allocates an arena and starts the threads.
    ///
    /// # Errors
    /// If the arena would pass the model's [limit](crate::Options::memory_limit), beside those of its other instances.
    pub fn instance(&self) -> Result<Instance<'static>, Error> {
        Instance::new(self, Memory::Owned(self.arena()?))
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
        let worker = prepare(&model, &arena)?;
        let (pool, has_input) =
            (Threads(model.threads.map(ThreadPool::new)), vec![false; model.inputs.len()]);
        let mut instance =
            Self { seed: model.seed, draws: 0, model, arena, pool, worker, has_input, has_outputs: false };
        instance.reset_states();
        Ok(instance)
    }

    pub(crate) fn arena(&self) -> &[u8] {
        &self.arena
    }

    /// For a trainer, which also runs its update on them.
    pub(crate) fn parts(&mut self) -> (&mut [u8], &ThreadPool, Option<&mut Simulator>) {
        (
            &mut self.arena,
            &self.pool,
            if let Worker::Ipu(simulator) = &mut self.worker { Some(simulator) } else { None },
        )
    }

    pub(crate) fn has_input(&self, name: &str) -> bool {
        self.input_number(name).is_ok_and(|input| self.has_input[input])
    }

    /// Forgets that the inputs were set, except for the states.
    pub(crate) fn unset_inputs(&mut self) {
        self.has_input
            .iter_mut()
            .zip(&self.model.inputs)
            .for_each(|(has_input, slot)| *has_input &= slot.is_state);
    }

    /// Gives the pages after its states back to the system, until the next run.
    pub(crate) fn release_scratch(&mut self) {
        if let (Memory::Owned(arena), Worker::Host(_)) = (&mut self.arena, &self.worker) {
            arena.release_from(self.model.states().map(|slot| slot.bytes.end).max().unwrap_or(0));
            self.unset_inputs();
            self.has_outputs = false;
        }
    }

    /// Takes the states for set, after a failed run that cannot have changed them.
    pub(crate) fn keep_states(&mut self) {
        self.has_input
            .iter_mut()
            .zip(&self.model.inputs)
            .for_each(|(has_input, slot)| *has_input |= slot.is_state);
    }

    /// Sets every state to zeros, as it is at first. One that grows is as short again as it can be.
    pub fn reset_states(&mut self) {
        for (input, slot) in self.model.inputs.iter().enumerate().filter(|(_, slot)| slot.is_state) {
            match &mut self.worker {
                Worker::Host(runner) => {
                    runner.clear_input(input, &mut self.arena).expect("the arena was checked")
                }
                Worker::Ipu(_) | Worker::Mcu => self.arena[slot.bytes.clone()].fill(0),
            }
            (self.has_input[input], self.has_outputs) = (true, false);
        }
    }

    /// Keeps only the first indices of each state along its axes that vary. It says whether every state has such an axis,
    /// and otherwise changes nothing.
    #[cfg(feature = "generate")]
    pub(crate) fn shorten_states(&mut self, len: usize) -> Result<bool, Error> {
        let states = || self.model.inputs.iter().enumerate().filter(|(_, slot)| slot.is_state);
        let Worker::Host(runner) = &mut self.worker else { return Ok(false) };
        if !states().all(|(input, slot)| slot.ty.shape.is_ranged() && self.has_input[input]) {
            return Ok(false);
        }
        self.has_outputs = false;
        states().try_for_each(|(input, slot)| runner.set_shape(input, &slot.ty.shape.at(&|_| len as i64)))?;
        Ok(true)
    }

    /// Makes the next run draw the random values of the run with this number.
    pub(crate) fn skip_to_run(&mut self, number: u64) {
        self.draws = number;
    }

    /// Starts the series of random values again, from this [seed](crate::Options::seed).
    pub fn reseed(&mut self, seed: u64) {
        (self.seed, self.draws) = (seed, 0);
    }

    /// Goes over to the same model compiled for other shapes, as from a prompt to single tokens. The states stay
    /// where they are, and the other inputs must be set again.
    ///
    /// An arena that the instance allocated grows if it must. The caller's must be large enough for both.
    pub fn switch_to(&mut self, compiled: &Compiled) -> Result<(), Error> {
        let next = Arc::clone(&compiled.0);
        let place = |slot: &Slot| (slot.name.clone(), slot.ty.at_bounds(), slot.bytes.clone());
        if !self.model.states().map(place).eq(next.states().map(place)) {
            return Err(Error::OtherStates);
        }
        let is_short = matches!(self.arena, Memory::Owned(..)) && self.arena.len() < compiled.arena_bytes();
        let larger = is_short.then(|| compiled.arena()).transpose()?;
        let mut worker = prepare(&next, larger.as_deref().unwrap_or(&self.arena))?;
        let numbers = |model: &Shared| {
            (0..model.inputs.len()).filter(|&input| model.inputs[input].is_state).collect::<Vec<_>>()
        };
        for (old, new) in numbers(&self.model).into_iter().zip(numbers(&next)) {
            match (self.shape_of(old), &mut worker) {
                (Some(shape), Worker::Host(runner)) => runner.set_shape(new, shape)?,
                (None, Worker::Host(_)) if next.inputs[new].ty.shape.is_ranged() => {}
                (Some(shape), Worker::Ipu(_) | Worker::Mcu) if *shape == *next.inputs[new].ty.shape => {}
                _ => return Err(Error::OtherStates),
            }
        }
        self.worker = worker;
        if let Some(mut larger) = larger {
            next.states()
                .for_each(|slot| larger[slot.bytes.clone()].copy_from_slice(&self.arena[slot.bytes.clone()]));
            self.arena = Memory::Owned(larger);
        }
        if next.threads.is_none_or(|threads| threads > self.pool.threads()) {
            self.pool = Threads(next.threads.map(ThreadPool::new));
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

    /// Copies an input's elements, in row-major order, into the arena. If one of its axes varies, their number gives its length.
    pub fn set_input<T: Element>(&mut self, name: &str, values: &[T]) -> Result<(), Error> {
        let shape =
            |ty: &TensorType| ty.dtype.is_stored_as::<T>().then(|| holding(&ty.shape, values.len()))?;
        let is_open = |slot: &Slot| {
            slot.name == name
                && (0..slot.ty.shape.len()).filter(|&axis| slot.ty.shape.varies(axis)).count() > 1
        };
        if self.model.inputs.iter().any(is_open) {
            return Err(Error::NeedsShape(name.into()));
        }
        self.write(name, bytemuck::cast_slice(values), shape, || {
            format!("{} elements of {}", values.len(), T::DTYPE)
        })
    }

    /// As [`set_input`](Self::set_input), with the shape that the input has in this run.
    pub fn set_input_shaped<T: Element>(
        &mut self,
        name: &str,
        shape: &[usize],
        values: &[T],
    ) -> Result<(), Error> {
        let own = |ty: &TensorType| {
            (ty.dtype.is_stored_as::<T>() && element_count(shape) == values.len()).then(|| shape.into())
        };
        self.write(name, bytemuck::cast_slice(values), own, || {
            format!("{} elements of {} in the shape {shape:?}", values.len(), T::DTYPE)
        })
    }

    /// The same, from a value whose type is known only at run time.
    pub fn set_input_data(&mut self, name: &str, value: &Data) -> Result<(), Error> {
        let shape = |ty: &TensorType| (ty.dtype == value.ty().dtype).then(|| value.ty().shape[..].into());
        self.write(name, value.bytes(), shape, || value.ty().to_string())
    }

    /// `shape_as` gives the shape that the bytes have as an input of some type, if they can be one.
    pub(crate) fn write(
        &mut self,
        name: &str,
        bytes: &[u8],
        shape_as: impl Fn(&TensorType) -> Option<Dims>,
        given: impl Fn() -> String,
    ) -> Result<(), Error> {
        let fitting =
            |ty: &TensorType| shape_as(ty).filter(|shape| ty.shape.is_ranged() || shape[..] == ty.shape[..]);
        if self
            .model
            .bound
            .iter()
            .any(|(own, value)| own == name && fitting(value.ty()).is_some() && value.bytes() == bytes)
        {
            return Ok(());
        }
        let input = self.input_number(name)?;
        let slot = &self.model.inputs[input];
        let shape = fitting(&slot.ty).ok_or_else(|| wrong_type(slot, given()))?;
        self.write_numbered(input, &shape, bytes)
    }

    fn write_numbered(&mut self, input: usize, shape: &[usize], bytes: &[u8]) -> Result<(), Error> {
        match &mut self.worker {
            Worker::Host(runner) => runner.write_input(input, shape, bytes, &mut self.arena, &self.pool)?,
            Worker::Ipu(_) | Worker::Mcu => {
                self.arena[self.model.inputs[input].bytes.clone()].copy_from_slice(bytes)
            }
        }
        (self.has_input[input], self.has_outputs) = (true, false);
        Ok(())
    }

    /// The shape that an input last had, unless it varies and has had none.
    fn shape_of(&self, input: usize) -> Option<&[usize]> {
        match &self.worker {
            Worker::Host(runner) => runner.input_shape(input),
            Worker::Ipu(_) | Worker::Mcu => Some(&self.model.inputs[input].ty.shape),
        }
    }

    /// As [`input_mut`](Self::input_mut), with the shape that the input has in this run. Its strides are those of its bounds.
    pub fn input_mut_shaped<T: Element>(
        &mut self,
        name: &str,
        shape: &[usize],
    ) -> Result<InputMut<'_, T>, Error> {
        let input = self.input_number(name)?;
        if self.shape_of(input) != Some(shape) {
            let slot = &self.model.inputs[input];
            match &mut self.worker {
                Worker::Host(runner) if slot.ty.dtype.is_stored_as::<T>() => {
                    runner.set_shape(input, shape)?
                }
                _ => return Err(wrong_type(slot, TensorType::new(T::DTYPE, shape).to_string())),
            }
            self.has_input[input] = false;
        }
        self.input_mut(name)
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
        let shape = IxDyn(self.shape_of(input).ok_or_else(|| Error::NeedsShape(name.into()))?);
        self.has_outputs = false;
        let mut strides = IxDyn::zeros(slot.ty.shape.len());
        slot.strides.iter().enumerate().for_each(|(axis, stride)| strides[axis] = stride.unsigned_abs());
        let bytes = &mut self.arena[slot.bytes.clone()];
        let elements = if bytes.is_empty() { &mut [] } else { bytemuck::cast_slice_mut(bytes) };
        let view = ArrayViewMutD::from_shape(shape.strides(strides), elements).map_err(|_| refusal())?;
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
    /// If an input has no value, the shapes do not suit each other, an op refuses a value, such as an index that is out of range, or a file that the run
    /// reads weights from has been [changed](crate::ImportError::Changed).
    pub fn run(&mut self) -> Result<(), Error> {
        self.run_with_callback(|_, _| {})
    }

    /// As [`run`](Self::run), and gives the time of each of the [`Explanation`](crate::Explanation)'s steps.
    pub fn profile(&mut self) -> Result<Vec<Duration>, Error> {
        let mut times = Vec::with_capacity(match &self.model.engine {
            Engine::Host(executable) => executable.program().main.steps().count(),
            Engine::Mcu(program) => program.steps().len(),
            Engine::Ipu(_) => return Err(Error::HostOnly("timing each step")),
        });
        let mut last = Instant::now();
        self.run_with_callback(|_, _| {
            let now = Instant::now();
            times.push(now - std::mem::replace(&mut last, now));
        })?;
        Ok(times)
    }

    /// `after_step` is given the number of each step, and the arena.
    pub(crate) fn run_with_callback(
        &mut self,
        mut after_step: impl FnMut(usize, &mut [u8]),
    ) -> Result<(), Error> {
        if let Some(input) =
            (0..self.has_input.len()).find(|&input| !self.has_input[input] && self.model.key != Some(input))
        {
            return Err(Error::InputNotSet(self.model.inputs[input].name.clone()));
        }
        if let Some(input) = self.model.key {
            self.write_numbered(input, &[], &random_key(self.seed, self.draws).to_ne_bytes())?;
        }
        let outcome = match (&mut self.worker, &self.model.engine) {
            (Worker::Host(runner), _) => {
                match runner.run_with_callback(&mut self.arena, &self.pool, &mut after_step) {
                    // No step has run, so nothing is lost.
                    Err(error @ runtime::Error::BadShape(_)) => {
                        self.has_outputs = false;
                        return Err(error.into());
                    }
                    outcome => outcome.map_err(Error::from),
                }
            }
            (Worker::Ipu(simulator), Engine::Ipu(model)) => model.run(simulator, &mut self.arena),
            (Worker::Mcu, Engine::Mcu(program)) => {
                program.run(&mut self.arena, &mut after_step).map_err(Error::from)
            }
            _ => unreachable!("a worker is made from its engine"),
        };
        self.draws += 1;
        let outcome = self.model.files.check().map_err(Error::from).and(outcome);
        self.has_outputs = outcome.is_ok();
        for (has_input, slot) in self.has_input.iter_mut().zip(&self.model.inputs) {
            *has_input = if slot.is_state { outcome.is_ok() } else { slot.is_kept };
        }
        outcome
    }

    /// An output's elements, in row-major order, where they lie in the arena.
    ///
    /// A state that has room to grow along an inner axis lies in pieces, and only [`output_data`](Self::output_data) gives it.
    pub fn output<T: Element>(&self, name: &str) -> Result<&[T], Error> {
        let output = self.output_number(name)?;
        let slot = &self.model.outputs[output];
        let bytes = match &self.worker {
            _ if !slot.ty.dtype.is_stored_as::<T>() => return Err(wrong_type(slot, T::DTYPE.to_string())),
            Worker::Host(runner) => runner.output(output, &self.arena)?,
            Worker::Ipu(_) | Worker::Mcu => &self.arena[slot.bytes.clone()],
        };
        Ok(if bytes.is_empty() { &[] } else { bytemuck::cast_slice(bytes) })
    }

    /// The shape that an output had in the last run.
    pub fn output_shape(&self, name: &str) -> Result<Shape, Error> {
        let output = self.output_number(name)?;
        match &self.worker {
            Worker::Host(runner) => Ok(runner.output_shape(output)?),
            Worker::Ipu(_) | Worker::Mcu => Ok(self.model.outputs[output].ty.shape.clone()),
        }
    }

    /// A copy of an output, whatever its type.
    pub fn output_data(&self, name: &str) -> Result<Data, Error> {
        let (dtype, mut copied) = (self.model.outputs[self.output_number(name)?].ty.dtype, Ok(()));
        let value = Data::build(TensorType::new(dtype, self.output_shape(name)?), |copy| {
            copied = self.copy_output(name, copy)
        })?;
        copied.map(|()| value)
    }

    fn output_number(&self, name: &str) -> Result<usize, Error> {
        let output = find("output", name, self.model.outputs.iter().map(|slot| &*slot.name))?;
        if self.has_outputs { Ok(output) } else { Err(Error::NoOutputs) }
    }
}

/// The shape with this many elements that a shape comes to, if at most one of its axes varies.
fn holding(shape: &Shape, count: usize) -> Option<Dims> {
    let mut own = Dims::from(&shape[..]);
    if let Some(axis) = (0..shape.len()).find(|&axis| shape.varies(axis)) {
        own[axis] = 1;
        own[axis] = count.checked_div(element_count(&own))?;
    }
    (element_count(&own) == count).then_some(own)
}

fn element_count(dims: &[usize]) -> usize {
    dims.iter().fold(1, |count, &len| count.saturating_mul(len))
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

/// Checks an arena for a model, and gives what runs in it.
fn prepare(model: &Shared, arena: &[u8]) -> Result<Worker, Error> {
    match &model.engine {
        Engine::Host(executable) => {
            executable.check_arena(arena)?;
            Ok(Worker::Host(Runner::new(Arc::clone(executable)).into()))
        }
        Engine::Mcu(program) => Ok(program.check_arena(arena).map(|()| Worker::Mcu)?),
        Engine::Ipu(model) => {
            model.check_arena(arena)?;
            Ok(Worker::Ipu(model.start()?.into()))
        }
    }
}

fn wrong_type(slot: &Slot, given: String) -> Error {
    Error::WrongType { name: slot.name.clone(), ty: slot.ty.clone(), given }
}
