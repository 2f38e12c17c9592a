//! The part of popfit's C interface that compiles ONNX models. The library that it makes also has all of the runtime's.

#![allow(unsafe_code, non_camel_case_types, clippy::missing_safety_doc)]

mod options;

use std::ffi::{c_char, c_void};

use c_runtime::popfit_status::*;
use c_runtime::{Failure, elements, guarded, made, path, popfit_program, popfit_status};
use popfit::{BackendError, Error, ImportError, Model, Options};
use runtime::file::FixedInput;

pub use options::*;

fn failure(error: Error) -> Failure {
    let status = match error.root_cause() {
        Error::Runtime(cause) => Failure::from(cause.clone()).0,
        Error::Import(
            ImportError::Io { .. }
            | ImportError::NotOnnx { .. }
            | ImportError::Malformed(_)
            | ImportError::Changed { .. },
        )
        | Error::Write { .. }
        | Error::NoSpill(_)
        | Error::WouldReplace(_) => POPFIT_BAD_FILE,
        Error::Import(
            ImportError::Unbound(_) | ImportError::BadBinding(_) | ImportError::NeedsValues { .. },
        )
        | Error::NoSuchTensor { .. }
        | Error::NeedsModel(_)
        | Error::BadValue(_) => POPFIT_BAD_ARGUMENT,
        Error::DoesNotFit { .. }
        | Error::OverLimit { .. }
        | Error::Backend(BackendError::Kernel(runtime::KernelError::OutOfMemory(_))) => POPFIT_NO_MEMORY,
        other if other.least_budget().is_some() => POPFIT_NO_MEMORY,
        _ => POPFIT_UNSUPPORTED,
    };
    Failure(status, error.to_string())
}

fn or_default(options: Option<&popfit_options>) -> Options {
    options.map_or_else(Options::default, |options| options.0.clone())
}

fn compiled(
    model: Result<Model, Error>,
    options: Option<&popfit_options>,
) -> Result<popfit_program, Failure> {
    let compiled = model.and_then(|model| model.into_compiled(&or_default(options))).map_err(failure)?;
    let fixed = compiled.fixed_inputs().map(|(name, value)| FixedInput {
        name: name.into(),
        ty: value.ty().clone(),
        bytes: value.bytes().into(),
    });
    let (executable, fixed) = (compiled.executable().expect("no option chooses an IPU"), fixed.collect());
    let (outputs, seed) = (compiled.outputs().len(), compiled.seed());
    Ok(popfit_program::new(
        executable,
        outputs,
        fixed,
        seed,
        Box::new(move || compiled.check_files().map_err(failure)),
    ))
}

/// Compiles an ONNX file. `options` may be null. It is not in the runtime alone.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn popfit_compile(
    file: *const c_char,
    options: Option<&popfit_options>,
    program: Option<&mut *mut popfit_program>,
) -> popfit_status {
    // SAFETY: the header asks for text.
    made(program, || compiled(Model::open(unsafe { path(file) }?), options))
}

/// The same from memory, which must stay as it is until the program and its instances have been freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn popfit_compile_memory(
    data: *const c_void,
    bytes: usize,
    options: Option<&popfit_options>,
    program: Option<&mut *mut popfit_program>,
) -> popfit_status {
    made(program, || {
        // SAFETY: the header asks for bytes that outlive all that refers to them.
        compiled(Model::from_bytes(unsafe { elements::<u8>(data.cast(), bytes, "the data") }?), options)
    })
}

/// Compiles an ONNX file, and writes the program to `out` for `popfit_load`. It is not in the runtime alone.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn popfit_save(
    file: *const c_char,
    options: Option<&popfit_options>,
    out: *const c_char,
) -> popfit_status {
    guarded(|| {
        // SAFETY: the header asks for text.
        let (file, out) = unsafe { (path(file)?, path(out)?) };
        Model::open(file).and_then(|model| model.save(out, &or_default(options))).map(drop).map_err(failure)
    })
}
