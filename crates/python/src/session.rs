//! A model that takes any shapes.

use std::sync::Arc;

use popfit::Error;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::PyDict;

use crate::arrays::{self, Given};
use crate::detached::{detached, interruptible, refuse_nesting};
use crate::error::{InputError, Result};
use crate::model::Model;
use crate::options::Fields;

#[pyclass(frozen, module = "popfit._native")]
pub(crate) struct Session(popfit::Session);

type Arrays<'py> = Vec<Bound<'py, PyAny>>;

#[pymethods]
impl Session {
    #[new]
    fn new(model: &Model, options: Fields<'_>) -> Result<Self> {
        let compiler = |model: &Arc<popfit::Model>, options| -> std::result::Result<_, Error> {
            let model = Arc::clone(model);
            interruptible(options, move |options| model.compile(&options))
        };
        Ok(Self(popfit::Session::new(Arc::clone(&model.0), options.options()?).with_compiler(compiler)))
    }

    /// Copies of these outputs, or of all. It gives `None` instead if an input must first be converted.
    fn run<'py>(
        &self,
        py: Python<'py>,
        names: Option<Vec<PyBackedStr>>,
        inputs: &Bound<'py, PyDict>,
    ) -> Result<Option<Arrays<'py>>> {
        refuse_nesting()?;
        let Some(given) = Given::all_ready(inputs) else { return Ok(None) };
        let inputs: Vec<_> = given.iter().map(Given::input).collect();
        let outputs = detached(py, || self.0.run(&inputs))?;
        let all = || outputs.compiled().outputs();
        let Some(names) = names.filter(|names| !names.is_empty()) else {
            return all()
                .map(|(name, ty)| arrays::output(py, &outputs, name, ty.dtype))
                .collect::<Result<_>>()
                .map(Some);
        };
        let output = |name: &PyBackedStr| {
            let missing = || {
                InputError::new_err(format!(
                    "the model has no output {:?}; it has {:?}",
                    &**name,
                    Vec::from_iter(all().map(|own| own.0))
                ))
            };
            arrays::output(
                py,
                &outputs,
                name,
                all().find(|(own, _)| *own == &**name).ok_or_else(missing)?.1.dtype,
            )
        };
        names.iter().map(output).collect::<Result<_>>().map(Some)
    }

    fn compilations(&self) -> usize {
        self.0.compilations()
    }
}
