//! popfit's errors as Python's exceptions.

use popfit::{Error, ImportError, RuntimeError};
use pyo3::exceptions::{PyException, PyKeyboardInterrupt};
use pyo3::prelude::*;

pyo3::create_exception!(
    popfit,
    PopfitError,
    PyException,
    "Any refusal of popfit's. Its message names the cause."
);
pyo3::create_exception!(
    popfit,
    InputError,
    PopfitError,
    "An input has no value, or one that the model cannot take."
);
pyo3::create_exception!(popfit, ModelError, PopfitError, "A file is no model that popfit can run.");

/// What a call into popfit may fail with.
pub(crate) enum Failure {
    Own(Error),
    Python(PyErr),
}

pub(crate) type Result<T> = std::result::Result<T, Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Own(error)
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self::Python(error)
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        let error = match failure {
            Failure::Own(error) => error,
            Failure::Python(error) => return error,
        };
        let message = error.to_string();
        match error.root_cause() {
            // The signal's handler has left its exception with the thread.
            Error::Cancelled => {
                Python::attach(PyErr::take).unwrap_or_else(|| PyKeyboardInterrupt::new_err(()))
            }
            Error::Import(ImportError::Io { cause, .. }) | Error::Write { cause, .. } => {
                std::io::Error::new(cause.kind(), message).into()
            }
            Error::Import(
                ImportError::BadBinding(_) | ImportError::Unbound(_) | ImportError::NeedsValues { .. },
            )
            | Error::Runtime(
                RuntimeError::BadShape(_) | RuntimeError::Step { .. } | RuntimeError::TooLong(_),
            )
            | Error::NoSuchTensor { .. }
            | Error::WrongType { .. }
            | Error::InputNotSet(_)
            | Error::InputsMissing(_)
            | Error::InputBound(_)
            | Error::NeedsShape(_)
            | Error::BadValue(_) => InputError::new_err(message),
            Error::Import(_) | Error::Runtime(RuntimeError::BadFile { .. }) | Error::BadModelFile { .. } => {
                ModelError::new_err(message)
            }
            _ => PopfitError::new_err(message),
        }
    }
}
