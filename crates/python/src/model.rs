//! Models, their plans, and what they are compiled into.

use std::path::PathBuf;
use std::sync::Arc;

use popfit::{DeclaredInput, Dim, Explanation, Labels, TensorType, TradeOff, ValueInfo};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::detached::{detached, interruptible};
use crate::error::Result;
use crate::options::Fields;

#[derive(IntoPyObject)]
pub(crate) enum Axis {
    Fixed(usize),
    Named(Option<String>),
}

fn axes(dims: &Option<Vec<Dim>>) -> Option<Vec<Axis>> {
    let axis = |dim: &Dim| match dim {
        Dim::Fixed(len) => Axis::Fixed(*len),
        Dim::Named(name) => Axis::Named(Some(name.clone())),
        _ => Axis::Named(None),
    };
    dims.as_ref().map(|dims| dims.iter().map(axis).collect())
}

/// A name, a type and any axes.
type Declared<T> = (String, T, Option<Vec<Axis>>);

fn declared(input: &DeclaredInput) -> Declared<String> {
    (input.name.clone(), input.dtype.to_string(), axes(&input.dims))
}

/// A name, a type, and the least and the greatest length of each axis.
pub(crate) type Ranged = (String, String, Vec<(usize, usize)>);

pub(crate) fn ranged((name, ty): (&str, &TensorType)) -> Ranged {
    let lens =
        ty.shape.extents().map(|own| (own.size.low().max(0) as usize, own.size.bound().min(own.bound)));
    (name.into(), ty.dtype.to_string(), lens.collect())
}

#[derive(IntoPyObject)]
enum LabelList {
    Ints(Vec<i64>),
    Texts(Vec<String>),
}

#[derive(IntoPyObject)]
struct Metadata {
    producer_name: String,
    domain: String,
    version: i64,
    description: String,
    graph_name: String,
    graph_description: String,
    properties: Vec<(String, String)>,
    outputs: Vec<Declared<i32>>,
    has_seeds: bool,
}

#[pyclass(frozen, module = "popfit._native")]
pub(crate) struct Model(pub(crate) Arc<popfit::Model>);

#[pymethods]
impl Model {
    #[staticmethod]
    fn open(py: Python<'_>, path: PathBuf) -> Result<Self> {
        Ok(Self(detached(py, || popfit::Model::open(path))?.into()))
    }

    #[staticmethod]
    fn from_bytes(py: Python<'_>, bytes: PyBackedBytes) -> Result<Self> {
        Ok(Self(detached(py, || popfit::Model::from_bytes(bytes))?.into()))
    }

    fn inputs(&self) -> Vec<Declared<String>> {
        self.0.inputs().iter().map(declared).collect()
    }

    fn optional_inputs(&self) -> Vec<Declared<String>> {
        self.0.optional_inputs().iter().map(declared).collect()
    }

    fn snapshot(&self, py: Python<'_>) {
        detached(py, || self.0.snapshot());
    }

    fn entries(&self) -> Vec<String> {
        self.0.entries().iter().map(|entry| entry.name.clone()).collect()
    }

    /// Each output that has labels, with those and with whether it stands for dictionaries.
    fn labels(&self) -> Vec<(String, LabelList, bool)> {
        let list = |labels: &Labels| match labels.clone() {
            Labels::Ints(labels) => LabelList::Ints(labels),
            Labels::Texts(labels) => LabelList::Texts(labels),
        };
        self.0
            .class_labels()
            .iter()
            .map(|own| (own.output.clone(), list(&own.labels), own.is_zip_map))
            .collect()
    }

    fn metadata(&self, py: Python<'_>) -> Result<Metadata> {
        let popfit::Metadata {
            producer_name,
            domain,
            version,
            description,
            graph_name,
            graph_description,
            properties,
            outputs,
            has_seeds,
            ..
        } = detached(py, || self.0.metadata())?;
        let outputs = outputs
            .into_iter()
            .map(|ValueInfo { name, element_type, dims, .. }| (name, element_type, axes(&dims)))
            .collect();
        Ok(Metadata {
            producer_name,
            domain,
            version,
            description,
            graph_name,
            graph_description,
            properties,
            outputs,
            has_seeds,
        })
    }

    fn compile(&self, py: Python<'_>, options: Fields<'_>) -> Result<Compiled> {
        let (model, options) = (Arc::clone(&self.0), options.options()?);
        Ok(Compiled(detached(py, || interruptible(options, move |options| model.compile(&options)))?))
    }

    fn plan(&self, py: Python<'_>, options: Fields<'_>, has_trade_offs: bool) -> Result<Plan> {
        let (model, options) = (Arc::clone(&self.0), options.options()?);
        let plan = move |options| {
            Ok(Plan(
                model.explain(&options)?,
                if has_trade_offs { model.trade_offs(&options)? } else { Vec::new() },
            ))
        };
        Ok(detached(py, || interruptible(options, plan))?)
    }

    /// With no entry points, the options are those of the only one.
    fn save(
        &self,
        py: Python<'_>,
        path: PathBuf,
        options: Fields<'_>,
        entries: Vec<(String, Fields<'_>)>,
    ) -> Result<()> {
        let entries =
            entries.into_iter().map(|(name, own)| Ok((name, own.options()?))).collect::<Result<Vec<_>>>()?;
        let (model, options) = (Arc::clone(&self.0), options.options()?);
        let save = move |options| match entries.is_empty() {
            true => model.save(path, &options),
            false => model.save_entries(
                path,
                &Vec::from_iter(entries.iter().map(|(name, options)| (&**name, options))),
            ),
        };
        Ok(detached(py, || interruptible(options, save)).map(drop)?)
    }
}

#[pyclass(frozen, module = "popfit._native")]
pub(crate) struct Plan(pub(crate) Explanation, pub(crate) Vec<TradeOff>);

#[pymethods]
impl Plan {
    fn text(&self) -> String {
        self.0.to_string()
    }

    fn json(&self) -> String {
        self.0.to_json().to_string()
    }

    fn html(&self, title: &str) -> String {
        self.0.to_html(title, &self.1)
    }
}

#[pyclass(frozen, module = "popfit._native")]
pub(crate) struct Compiled(pub(crate) popfit::Compiled);

#[pymethods]
impl Compiled {
    fn sizes(&self) -> (usize, usize) {
        (self.0.arena_bytes(), self.0.weight_bytes())
    }

    fn inputs(&self) -> Vec<Ranged> {
        self.0.inputs().map(ranged).collect()
    }

    fn fixed_inputs(&self) -> Vec<Ranged> {
        self.0.fixed_inputs().map(|(name, value)| ranged((name, value.ty()))).collect()
    }

    fn outputs(&self) -> Vec<Ranged> {
        self.0.outputs().map(ranged).collect()
    }

    /// Each output that is one, with its input.
    fn states(&self) -> Vec<(String, String)> {
        let executable = self.0.executable().expect("no option chooses an IPU");
        let program = executable.program();
        program
            .states
            .iter()
            .map(|own| (program.outputs[own.output].name.clone(), program.inputs[own.input].name.clone()))
            .collect()
    }

    fn plan(&self, py: Python<'_>) -> Plan {
        Plan(detached(py, || self.0.explain()), Vec::new())
    }
}
