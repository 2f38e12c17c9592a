//! Running a program in the caller's arena.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;
use std::sync::Arc;

use runtime::{RANDOM_KEY, Runner, ThreadPool, random_key};

use crate::program::{Program, popfit_program};
use crate::status::popfit_status::POPFIT_BAD_ORDER;
use crate::status::{Failure, elements, free, guarded, made, popfit_status, required, text};
use crate::tensor_info::{POPFIT_MAX_RANK, number_of, popfit_tensor};

/// A program with an arena and threads. One thread at a time may use it.
pub struct popfit_instance {
    program: Arc<Program>,
    runner: Runner,
    arena: *mut [u8],
    pool: ThreadPool,
    /// For each input, whether it has a value, and whether it still has one after a run.
    inputs: Vec<(bool, bool)>,
    has_outputs: bool,
    seed: u64,
    runs: u64,
}

impl popfit_instance {
    fn reset_states(&mut self) -> Result<(), Failure> {
        for state in &self.program.executable.program().states {
            // SAFETY: the caller has lent the arena for as long as the instance lives.
            self.runner.clear_input(state.input, unsafe { &mut *self.arena })?;
            (self.inputs[state.input].0, self.has_outputs) = (true, false);
        }
        Ok(())
    }

    fn write(&mut self, input: usize, shape: &[usize], bytes: &[u8]) -> Result<(), Failure> {
        // SAFETY: as above.
        self.runner.write_input(input, shape, bytes, unsafe { &mut *self.arena }, &self.pool)?;
        (self.inputs[input].0, self.has_outputs) = (true, false);
        Ok(())
    }

    fn overlaps_arena(&self, start: usize, len: usize) -> bool {
        len > 0
            && start < self.arena.addr() + self.arena.len()
            && self.arena.addr() < start.saturating_add(len)
    }

    /// The position of an output that a run has given.
    fn output(&self, name: &str) -> Result<usize, Failure> {
        let names = || self.program.outputs.iter().map(|own| own.to_string_lossy());
        let missing = || {
            Failure::argument(format_args!(
                "there is no output {name:?}; there are {:?}",
                Vec::from_iter(names())
            ))
        };
        let output = names().position(|own| own == name).ok_or_else(missing)?;
        let stale = || {
            Failure(
                POPFIT_BAD_ORDER,
                "there are no outputs: they last from the end of a run until an input is next set".into(),
            )
        };
        self.has_outputs.then_some(output).ok_or_else(stale)
    }
}

/// Makes an instance in the caller's arena, which may hold anything and must outlive it. The arena needs `arena_bytes` of
/// `popfit_info`, and must start at a multiple of 8; a multiple of 64 is fastest.
///
/// `threads` counts the caller's, and is zero for as many as were planned and as there are cores. This starts the others, and
/// allocates all that the calls on an instance need.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn popfit_instance_new(
    program: Option<&popfit_program>,
    arena: *mut c_void,
    arena_bytes: usize,
    threads: usize,
    instance: Option<&mut *mut popfit_instance>,
) -> popfit_status {
    made(instance, || {
        let program = Arc::clone(&required(program, "the program")?.0);
        // SAFETY: the header asks for so many bytes.
        program.executable.check_arena(unsafe { elements(arena.cast(), arena_bytes, "the arena") }?)?;
        let start = if arena_bytes == 0 { std::ptr::dangling_mut::<u64>().cast() } else { arena.cast() };
        let (plan, cores) =
            (program.executable.program(), || std::thread::available_parallelism().map_or(1, Into::into));
        let inputs = plan
            .inputs
            .iter()
            .map(|port| (false, plan.outputs.iter().any(|output| output.value == port.value)));
        let mut own = popfit_instance {
            runner: Runner::new(Arc::clone(&program.executable)),
            arena: std::ptr::slice_from_raw_parts_mut(start, plan.arena_bytes),
            pool: ThreadPool::new(plan.machine.threads().min(if threads == 0 { cores() } else { threads })),
            inputs: inputs.collect(),
            has_outputs: false,
            seed: program.seed,
            runs: 0,
            program,
        };
        own.reset_states().map(|()| own)
    })
}

/// Frees an instance, which may be null. The arena stays the caller's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn popfit_instance_free(instance: *mut popfit_instance) {
    // SAFETY: the header asks for an instance of ours.
    unsafe { free(instance) }
}

/// Copies an input into the arena. A run reuses the memory of its inputs, so set each one before every run, except for states.
///
/// An input that was compiled in need not be set, and takes no other value.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn popfit_set_input(
    instance: Option<&mut popfit_instance>,
    name: *const c_char,
    value: Option<&popfit_tensor>,
) -> popfit_status {
    guarded(|| {
        // SAFETY: the header asks for text, and for a value that has its bytes.
        let (own, name) = (required(instance, "the instance")?, unsafe { text(name, "the name") }?);
        // SAFETY: as above.
        let (dtype, shape, bytes) = unsafe { required(value, "the value")?.parts(name) }?;
        if let Some(fixed) = own.program.fixed_inputs.iter().find(|fixed| fixed.name == name) {
            let is_same = (fixed.ty.dtype, &fixed.ty.shape[..], &fixed.bytes[..]) == (dtype, shape, bytes);
            return is_same.then_some(()).ok_or_else(|| {
                Failure::argument(format_args!("input {name:?} decides a shape, and was compiled in"))
            });
        }
        let plan = own.program.executable.program();
        let names = || plan.inputs.iter().map(|port| &*port.name);
        let missing = || {
            Failure::argument(format_args!(
                "there is no input {name:?}; there are {:?}",
                Vec::from_iter(names().filter(|&own| own != RANDOM_KEY))
            ))
        };
        let input = names().position(|own| own == name).ok_or_else(missing)?;
        let taken = plan.view(&plan.inputs[input]).dtype;
        if dtype != taken {
            return Err(Failure::argument(format_args!("input {name:?} holds {taken}, not {dtype}")));
        }
        if own.overlaps_arena(bytes.as_ptr().addr(), bytes.len()) {
            return Err(Failure::argument(format_args!(
                "the value for {name:?} lies in the arena; copy it out first, or compile it as a state"
            )));
        }
        own.write(input, shape, bytes)
    })
}

/// Computes the outputs. If a step fails, the states must be set or reset before the next run.
#[unsafe(no_mangle)]
pub extern "C" fn popfit_run(instance: Option<&mut popfit_instance>) -> popfit_status {
    guarded(|| {
        let own = required(instance, "the instance")?;
        let program = Arc::clone(&own.program);
        let plan = program.executable.program();
        if let Some((port, _)) =
            plan.inputs.iter().zip(&own.inputs).find(|(port, (is_set, _))| !is_set && port.name != RANDOM_KEY)
        {
            let message = format!(
                "input {:?} has no value; a run reuses the memory of its inputs, so set each one before every run",
                port.name
            );
            return Err(Failure(POPFIT_BAD_ORDER, message));
        }
        if let Some(key) = plan.inputs.iter().position(|port| port.name == RANDOM_KEY) {
            own.write(key, &[], &random_key(own.seed, own.runs).to_ne_bytes())?;
        }
        own.has_outputs = false;
        // SAFETY: the caller has lent the arena for as long as the instance lives.
        let outcome = match own.runner.run(unsafe { &mut *own.arena }, &own.pool) {
            // No step has run, so nothing is lost.
            Err(error @ runtime::Error::BadShape(_)) => return Err(error.into()),
            outcome => (program.check)().and(outcome.map_err(Failure::from)),
        };
        (own.runs, own.has_outputs) = (own.runs + 1, outcome.is_ok());
        own.inputs.iter_mut().for_each(|(is_set, is_kept)| *is_set = *is_kept);
        plan.states.iter().for_each(|state| own.inputs[state.input].0 = outcome.is_ok());
        outcome
    })
}

/// Gives an output of the last run where it lies in the arena, until an input is next set or a run begins.
///
/// `data` is null for a state that has room to grow along an inner axis, and so lies in pieces. `popfit_copy_output` takes any output.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn popfit_get_output(
    instance: Option<&popfit_instance>,
    name: *const c_char,
    value: Option<&mut MaybeUninit<popfit_tensor>>,
) -> popfit_status {
    guarded(|| {
        let own = required(instance, "the instance")?;
        // SAFETY: the header asks for text.
        let (output, plan) =
            (own.output(unsafe { text(name, "the name") }?)?, own.program.executable.program());
        let (dtype, mut shape) = (plan.view(&plan.outputs[output]).dtype, [0; POPFIT_MAX_RANK]);
        let rank =
            shape.iter_mut().zip(own.runner.output_lens(output)?).map(|(place, len)| *place = len).count();
        // SAFETY: the caller has lent the arena for as long as the instance lives.
        let data = own
            .runner
            .output_unless_in_pieces(output, unsafe { &*own.arena })?
            .map_or(std::ptr::null(), |bytes| bytes.as_ptr().cast());
        let bytes = shape[..rank].iter().product::<usize>() * dtype.size();
        required(value, "the place for the result")?.write(popfit_tensor {
            element_type: number_of(dtype),
            rank,
            shape,
            data,
            bytes,
        });
        Ok(())
    })
}

/// Copies an output of the last run, in row-major order. `bytes` must be just its size.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn popfit_copy_output(
    instance: Option<&popfit_instance>,
    name: *const c_char,
    to: *mut c_void,
    bytes: usize,
) -> popfit_status {
    guarded(|| {
        // SAFETY: the header asks for text.
        let (own, name) = (required(instance, "the instance")?, unsafe { text(name, "the name") }?);
        let (output, plan) = (own.output(name)?, own.program.executable.program());
        let needed = own.runner.output_lens(output)?.product::<usize>()
            * plan.view(&plan.outputs[output]).dtype.size();
        if bytes != needed || own.overlaps_arena(to.addr(), bytes) {
            return Err(Failure::argument(format_args!(
                "output {name:?} needs {needed} bytes outside the arena, and is given {bytes}"
            )));
        }
        if bytes > 0 {
            required((!to.is_null()).then_some(()), "the place for the copy")?;
            // SAFETY: the header asks for so many bytes, they are not the arena's, and that is lent.
            unsafe {
                own.runner.copy_output(output, &*own.arena, std::slice::from_raw_parts_mut(to.cast(), bytes))
            }?;
        }
        Ok(())
    })
}

/// Sets every state to zeros, and as short as it can be.
#[unsafe(no_mangle)]
pub extern "C" fn popfit_reset_states(instance: Option<&mut popfit_instance>) -> popfit_status {
    guarded(|| required(instance, "the instance")?.reset_states())
}

/// Starts the series of values for random ops again, from this seed.
#[unsafe(no_mangle)]
pub extern "C" fn popfit_reseed(instance: Option<&mut popfit_instance>, seed: u64) -> popfit_status {
    guarded(|| required(instance, "the instance").map(|own| (own.seed, own.runs) = (seed, 0)))
}
