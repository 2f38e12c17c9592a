//! Loading a program, and what it takes and gives.

use std::ffi::{CString, c_char, c_void};
use std::sync::Arc;

use runtime::file::{FixedInput, ProgramFile};
use runtime::{Bytes, Executable, Port, RANDOM_KEY};

use crate::status::{Failure, elements, free, guarded, made, path, popfit_status, required, text};
use crate::tensor_info::{POPFIT_MAX_RANK, number_of, popfit_port};

/// A compiled model with its weights. Any number of threads may use it at once.
pub struct popfit_program(pub(crate) Arc<Program>);

/// Says whether the weights that a run has read were as they should be.
pub type FileCheck = Box<dyn Fn() -> Result<(), Failure> + Send + Sync>;

pub(crate) struct Program {
    pub(crate) executable: Arc<Executable>,
    /// The caller's inputs, each with its position among the program's.
    inputs: Vec<(usize, CString)>,
    pub(crate) outputs: Vec<CString>,
    pub(crate) fixed_inputs: Vec<FixedInput>,
    pub(crate) seed: u64,
    pub(crate) check: FileCheck,
}

impl popfit_program {
    /// The model's outputs are the first `output_count` of the executable's.
    pub fn new(
        executable: Arc<Executable>,
        output_count: usize,
        fixed_inputs: Vec<FixedInput>,
        seed: u64,
        check: FileCheck,
    ) -> Self {
        let (program, name) = (executable.program(), |port: &Port| {
            CString::new(port.name.replace('\0', "\\0")).unwrap_or_default()
        });
        let inputs = program
            .inputs
            .iter()
            .enumerate()
            .filter(|(_, port)| port.name != RANDOM_KEY)
            .map(|(input, port)| (input, name(port)))
            .collect();
        let outputs = program.outputs.iter().take(output_count).map(name).collect();
        Self(Program { executable, inputs, outputs, fixed_inputs, seed, check }.into())
    }

    /// # Safety
    /// `entry` is null or text.
    unsafe fn load(file: &ProgramFile, entry: *const c_char) -> Result<Self, Failure> {
        // SAFETY: as the caller promises.
        let name = (!entry.is_null()).then(|| unsafe { text(entry, "the entry point") }).transpose()?;
        let names = || file.entries().iter().map(|entry| &*entry.name);
        let missing = || {
            Failure::argument(format_args!(
                "there is no entry point {:?}; there are {:?}",
                name.unwrap_or(""),
                Vec::from_iter(names())
            ))
        };
        let number = names().position(|own| name.is_none_or(|name| name == own)).ok_or_else(missing)?;
        let entry = &file.entries()[number];
        Ok(Self::new(
            file.load(number)?.into(),
            entry.output_count,
            entry.fixed_inputs.clone(),
            entry.seed,
            Box::new(|| Ok(())),
        ))
    }
}

/// Loads a file that `popfit compile` or `popfit_save` wrote. `entry` names its entry point, or is null for the first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn popfit_load(
    file: *const c_char,
    entry: *const c_char,
    program: Option<&mut *mut popfit_program>,
) -> popfit_status {
    // SAFETY: the header asks for text.
    made(program, || unsafe { popfit_program::load(&ProgramFile::open(&path(file)?)?, entry) })
}

/// The same from memory, which must stay as it is until the program and its instances have been freed. The weights are not
/// copied if it starts at a multiple of 8.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn popfit_load_memory(
    data: *const c_void,
    bytes: usize,
    entry: *const c_char,
    program: Option<&mut *mut popfit_program>,
) -> popfit_status {
    // SAFETY: the header asks for text, and for bytes that outlive all that refers to them.
    made(program, || unsafe {
        popfit_program::load(
            &ProgramFile::from_bytes(Bytes::from_static(elements(data.cast(), bytes, "the data")?))?,
            entry,
        )
    })
}

/// Frees a program, which may be null. Its instances stay usable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn popfit_program_free(program: *mut popfit_program) {
    // SAFETY: the header asks for a program of ours.
    unsafe { free(program) }
}

/// What a program needs.
#[repr(C)]
#[derive(Debug)]
pub struct popfit_info {
    /// The size of each instance's arena.
    pub arena_bytes: usize,
    /// The threads that it was planned for.
    pub threads: usize,
    /// How many inputs it has. Those that were compiled in are not among them.
    pub inputs: usize,
    /// How many outputs it has.
    pub outputs: usize,
}

/// Says what a program needs.
#[unsafe(no_mangle)]
pub extern "C" fn popfit_program_info(
    program: Option<&popfit_program>,
    info: Option<&mut std::mem::MaybeUninit<popfit_info>>,
) -> popfit_status {
    guarded(|| {
        let own = &required(program, "the program")?.0;
        let (arena_bytes, threads) =
            (own.executable.program().arena_bytes, own.executable.program().machine.threads());
        required(info, "the place for the result")?.write(popfit_info {
            arena_bytes,
            threads,
            inputs: own.inputs.len(),
            outputs: own.outputs.len(),
        });
        Ok(())
    })
}

type PortPlace<'a> = Option<&'a mut std::mem::MaybeUninit<popfit_port>>;

/// Describes the input of this number.
#[unsafe(no_mangle)]
pub extern "C" fn popfit_program_input(
    program: Option<&popfit_program>,
    number: usize,
    port: Option<&mut std::mem::MaybeUninit<popfit_port>>,
) -> popfit_status {
    guarded(|| {
        let own = &required(program, "the program")?.0;
        let (input, name) = own
            .inputs
            .get(number)
            .ok_or_else(|| Failure::argument(format_args!("there is no input {number}")))?;
        let program = own.executable.program();
        describe(
            own,
            &program.inputs[*input],
            name,
            program.states.iter().any(|state| state.input == *input),
            port,
        )
    })
}

/// Describes the output of this number.
#[unsafe(no_mangle)]
pub extern "C" fn popfit_program_output(
    program: Option<&popfit_program>,
    number: usize,
    port: Option<&mut std::mem::MaybeUninit<popfit_port>>,
) -> popfit_status {
    guarded(|| {
        let own = &required(program, "the program")?.0;
        let name = own
            .outputs
            .get(number)
            .ok_or_else(|| Failure::argument(format_args!("there is no output {number}")))?;
        let program = own.executable.program();
        describe(
            own,
            &program.outputs[number],
            name,
            program.states.iter().any(|state| state.output == number),
            port,
        )
    })
}

fn describe(
    program: &Program,
    port: &Port,
    name: &CString,
    is_state: bool,
    place: PortPlace<'_>,
) -> Result<(), Failure> {
    let ty = program.executable.program().view(port).ty();
    let (mut min_shape, mut max_shape) = ([0; POPFIT_MAX_RANK], [0; POPFIT_MAX_RANK]);
    for ((min, max), own) in min_shape.iter_mut().zip(&mut max_shape).zip(ty.shape.extents()) {
        (*min, *max) = (own.size.low().max(0) as usize, own.size.bound().min(own.bound));
    }
    let (element_type, rank) = (number_of(ty.dtype), ty.shape.len().min(POPFIT_MAX_RANK));
    let max_bytes = max_shape[..rank].iter().fold(ty.dtype.size(), |bytes, &len| bytes.saturating_mul(len));
    required(place, "the place for the result")?.write(popfit_port {
        name: name.as_ptr(),
        element_type,
        rank,
        min_shape,
        max_shape,
        max_bytes,
        is_state,
    });
    Ok(())
}
