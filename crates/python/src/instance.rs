//! An instance whose inputs and outputs are arrays in its arena.
//!
//! An array may outlive the run that it was for, and nothing can stop a write through one. So an arena that still has arrays
//! from an earlier run is left to them, and the instance moves to another.

use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard};

use popfit::{Arena, Input};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::{self, Given, Lent};
use crate::detached::exclusively;
use crate::error::{InputError, PopfitError, Result};
use crate::model::Compiled;

/// An arena, which is reached only through this pointer.
struct Memory {
    bytes: NonNull<[u8]>,
    _arena: Arena,
}

// SAFETY: the bytes belong to the arena, which may be sent and shared.
unsafe impl Send for Memory {}
// SAFETY: as above.
unsafe impl Sync for Memory {}

/// The base of an array. The counts of these tell which kinds of array an arena has.
#[pyclass(frozen, module = "popfit._native")]
struct Lease {
    _memory: Arc<Memory>,
    _kind: Arc<()>,
}

struct Room {
    memory: Arc<Memory>,
    inputs: Arc<()>,
    outputs: Arc<()>,
}

impl Room {
    fn new(compiled: &popfit::Compiled) -> Result<Self> {
        let mut arena = compiled.arena()?;
        Ok(Self {
            memory: Memory { bytes: NonNull::from(&mut *arena), _arena: arena }.into(),
            inputs: Arc::default(),
            outputs: Arc::default(),
        })
    }

    fn is_free(&self) -> bool {
        Arc::strong_count(&self.memory) == 1
    }

    /// # Safety
    /// The room must outlive the slice, and no other instance may have it.
    unsafe fn bytes(&self) -> &'static mut [u8] {
        // SAFETY: the arena is a mapping, so it stays where it is when its owner moves.
        unsafe { &mut *self.memory.bytes.as_ptr() }
    }

    fn lend<'a, 'py>(
        &self,
        py: Python<'py>,
        offset: usize,
        strides: Option<&'a [isize]>,
        kind: &Arc<()>,
    ) -> PyResult<Lent<'a, 'py>> {
        let owner =
            Bound::new(py, Lease { _memory: Arc::clone(&self.memory), _kind: Arc::clone(kind) })?.into_any();
        Ok(Lent {
            start: self.memory.bytes.cast::<u8>().as_ptr().wrapping_add(offset),
            strides,
            owner,
            is_writable: Arc::ptr_eq(kind, &self.inputs),
        })
    }
}

struct State {
    /// It is dropped before its room.
    instance: popfit::Instance<'static>,
    room: Room,
    /// The room before, which a caller who keeps only the last outputs has given up by the time that it is needed.
    last: Option<Room>,
    compiled: popfit::Compiled,
    /// Whether nothing has been written since the last run.
    has_run: bool,
}

impl State {
    /// Makes sure that no array of an earlier run lies in the arena.
    fn begin_writing(&mut self) -> Result<()> {
        if self.has_run && !self.room.is_free() {
            let next =
                self.last.take().filter(Room::is_free).map_or_else(|| Room::new(&self.compiled), Ok)?;
            // SAFETY: the room is kept until the instance has moved on again.
            self.instance.move_to(unsafe { next.bytes() })?;
            self.last = Some(std::mem::replace(&mut self.room, next));
        }
        self.has_run = false;
        Ok(())
    }
}

#[pyclass(frozen, module = "popfit._native")]
pub(crate) struct Instance(Mutex<State>);

impl Instance {
    fn state(&self) -> PyResult<MutexGuard<'_, State>> {
        self.0.try_lock().map_err(|_| PopfitError::new_err("it is in use by another call"))
    }
}

#[pymethods]
impl Instance {
    #[new]
    fn new(compiled: &Compiled) -> Result<Self> {
        let room = Room::new(&compiled.0)?;
        // SAFETY: the room is kept beside the instance.
        let instance = compiled.0.instance_in(unsafe { room.bytes() })?;
        Ok(Self(State { instance, room, last: None, compiled: compiled.0.clone(), has_run: false }.into()))
    }

    /// Copies inputs in, and runs if it is asked to.
    fn feed(&self, py: Python<'_>, inputs: &Bound<'_, PyDict>, runs: bool) -> Result<()> {
        let given = Given::all(inputs)?;
        let inputs: Vec<_> = given.iter().map(Given::input).collect();
        exclusively(py, &self.0, |state| {
            state.begin_writing()?;
            for &Input { name, dtype, shape, bytes } in &inputs {
                state.instance.set_input_bytes(name, dtype, shape, bytes)?;
            }
            state.has_run = runs;
            Ok(if runs { state.instance.run() } else { Ok(()) }?)
        })
    }

    fn input<'py>(&self, py: Python<'py>, name: &str, shape: Vec<usize>) -> Result<Bound<'py, PyAny>> {
        let state = &mut *self.state()?;
        state.begin_writing()?;
        let (offset, strides) = state.instance.claim_input(name, &shape)?;
        let dtype = state
            .compiled
            .inputs()
            .find(|(own, _)| *own == name)
            .ok_or_else(|| InputError::new_err(format!("there is no input {name:?}")))?
            .1
            .dtype;
        // SAFETY: the input lies there with those strides, and the lease keeps the arena.
        Ok(unsafe {
            arrays::array(
                py,
                dtype,
                &shape,
                Some(state.room.lend(py, offset, Some(strides), &state.room.inputs)?),
            )
        }?
        .into_any())
    }

    fn output<'py>(&self, py: Python<'py>, name: &str, copies: bool) -> Result<Bound<'py, PyAny>> {
        let State { instance, room, compiled, .. } = &*self.state()?;
        let place = instance.output_place(name)?;
        let dtype = compiled.outputs().find(|(own, _)| *own == name).expect("it has a place").1.dtype;
        let states: usize = compiled
            .inputs()
            .filter(|(name, _)| compiled.states().any(|own| own == *name))
            .map(|(_, ty)| ty.byte_len())
            .sum();
        // An input's array could still be written over it. And to move on would copy the states, which may be far larger.
        let copies = copies || dtype == popfit::DType::BF16;
        match place.filter(|bytes| !copies && Arc::strong_count(&room.inputs) == 1 && bytes.len() > states) {
            // SAFETY: the output lies there in row-major order, and the lease keeps the arena.
            Some(bytes) => Ok(unsafe {
                arrays::array(
                    py,
                    dtype,
                    &instance.output_shape(name)?,
                    Some(room.lend(py, bytes.start, None, &room.outputs)?),
                )
            }?
            .into_any()),
            None => arrays::output(py, instance, name, dtype),
        }
    }

    fn reset_states(&self) -> Result<()> {
        let state = &mut *self.state()?;
        state.begin_writing().map(|()| state.instance.reset_states())
    }

    fn reseed(&self, seed: u64) -> Result<()> {
        Ok(self.state().map(|mut state| state.instance.reseed(seed))?)
    }
}
