//! `popfit.Options`, once Python has put its fields into one form each.

use std::fmt::Display;

use popfit::Options;
use popfit::text::{parse_budget, parse_size};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::Given;
use crate::error::Result;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct Fields<'py> {
    dims: Vec<(String, (usize, usize))>,
    shapes: Vec<(String, Vec<(usize, usize)>)>,
    values: Bound<'py, PyDict>,
    states: Vec<(String, String)>,
    keep: Vec<String>,
    budget: Option<String>,
    max_memory: Option<String>,
    max_length: Option<usize>,
    threads: Option<usize>,
    simd: Option<String>,
    cache_bytes: Option<String>,
    seed: Option<u64>,
    entry: Option<String>,
    gradients: bool,
    compact_weights: bool,
}

fn parsed<T, E: Display>(
    name: &str,
    text: Option<String>,
    parse: impl Fn(&str) -> std::result::Result<T, E>,
) -> PyResult<Option<T>> {
    let refusal = |text: &str, cause| PyValueError::new_err(format!("{name} cannot be {text:?}: {cause}"));
    text.map(|text| parse(&text).map_err(|cause| refusal(&text, cause))).transpose()
}

impl Fields<'_> {
    pub(crate) fn options(self) -> Result<Options> {
        let mut options = Options::default().share_threads();
        options = self
            .dims
            .into_iter()
            .fold(options, |options, (name, (low, high))| options.dim_range(name, low..=high));
        for (name, lens) in self.shapes {
            options = options.shape_range(name, lens.into_iter().map(|(low, high)| low..=high));
        }
        for given in Given::all(&self.values)? {
            let (name, value) = given.copied()?;
            options = options.value(name, value);
        }
        options =
            self.states.into_iter().fold(options, |options, (output, input)| options.state(output, input));
        options = self.keep.into_iter().fold(options, Options::keep);
        options = parsed("budget", self.budget, parse_budget)?.into_iter().fold(options, Options::budget);
        options = parsed("max_memory", self.max_memory, parse_size)?
            .into_iter()
            .fold(options, Options::memory_limit);
        options = parsed("cache_bytes", self.cache_bytes, parse_size)?
            .into_iter()
            .fold(options, Options::cache_bytes);
        options = parsed("simd", self.simd, str::parse)?.into_iter().fold(options, Options::simd);
        options = self.max_length.into_iter().fold(options, Options::max_length);
        options = self.threads.into_iter().fold(options, Options::threads);
        options = self.seed.into_iter().fold(options, Options::seed);
        options = self.entry.into_iter().fold(options, Options::entry);
        options = if self.gradients { options.gradients() } else { options };
        Ok(if self.compact_weights { options.compact_weights() } else { options })
    }
}
