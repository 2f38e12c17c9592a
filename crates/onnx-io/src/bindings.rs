//! From what a model leaves open to a type for each input.

use std::collections::{BTreeMap, BTreeSet};

use ir_core::{Data, Shape, TensorType};

use crate::error::list;
use crate::{DeclaredInput, Dim, Error};

/// What a caller knows of a model's inputs before compiling.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Bindings {
    dims: BTreeMap<String, usize>,
    shapes: Vec<(String, Shape)>,
    values: BTreeMap<String, Data>,
    varying: BTreeSet<String>,
    pub(crate) parameters: BTreeSet<String>,
    pub(crate) has_statistics: bool,
}

impl Bindings {
    /// Gives a size to a named dimension, such as `batch`.
    pub fn dim(mut self, name: impl Into<String>, size: usize) -> Self {
        self.dims.insert(name.into(), size);
        self
    }

    /// Gives an input its shape. Named dimensions that it fixes hold for the other inputs too.
    pub fn shape(mut self, input: impl Into<String>, shape: impl Into<Shape>) -> Self {
        self.shapes.push((input.into(), shape.into()));
        self
    }

    /// Gives an input the shape of a value. The value itself is compiled in only if it decides a shape.
    pub fn value(mut self, input: impl Into<String>, value: Data) -> Self {
        let input = input.into();
        self.shapes.push((input.clone(), value.ty().shape.clone()));
        self.values.insert(input, value);
        self
    }

    /// Says that an input changes from run to run, as a state does. Its [value](Self::value) is then not compiled in
    /// just to place a slice of fixed length.
    pub fn varying(mut self, input: impl Into<String>) -> Self {
        self.varying.insert(input.into());
        self
    }

    /// Makes an initializer of the main graph a parameter, which nothing folds or merges, instead of a constant.
    pub fn parameter(mut self, initializer: impl Into<String>) -> Self {
        self.parameters.insert(initializer.into());
        self
    }

    /// Gives the graph further outputs, with the statistics of each batch norm in training mode.
    /// [`Imported::statistics`](crate::Imported::statistics) lists them.
    pub fn batch_statistics(self) -> Self {
        Self { has_statistics: true, ..self }
    }

    /// The length of each of an input's axes, as far as the model and these bindings give it. `None` if even the number
    /// of axes is open.
    pub fn known_dims(&self, input: &DeclaredInput) -> Option<Vec<Option<usize>>> {
        let len = |dim: &Dim| match dim {
            Dim::Fixed(len) => Some(*len),
            Dim::Named(name) => self.dims.get(name).copied(),
            Dim::Any => None,
        };
        let given = self.shapes.iter().find(|(name, _)| *name == input.name);
        let given = given.map(|(_, shape)| shape.iter().copied().map(Some).collect());
        given.or_else(|| Some(input.dims.as_ref()?.iter().map(len).collect()))
    }

    pub(crate) fn value_of(&self, input: &str) -> Option<&Data> {
        self.values.get(input)
    }

    pub(crate) fn varies(&self, input: &str) -> bool {
        self.varying.contains(input)
    }

    pub(crate) fn names(&self, input: &str) -> bool {
        self.shapes.iter().any(|(name, _)| name == input)
    }

    /// The type of each input.
    pub fn resolve(&self, inputs: &[DeclaredInput]) -> Result<Vec<TensorType>, Error> {
        self.check_names(inputs)?;
        let mut sizes = self.dims.clone();
        let given =
            inputs.iter().map(|input| self.given_shape(input, &mut sizes)).collect::<Result<Vec<_>, _>>()?;
        let (mut unbound, mut reported) = (Vec::new(), BTreeSet::new());
        let mut types = Vec::new();
        for (input, given) in inputs.iter().zip(given) {
            let mut missing = |what: String| {
                unbound.push(what);
                0
            };
            let shape = match (given, &input.dims) {
                (Some(shape), _) => shape.clone(),
                (None, None) => [missing(format!("the axes of {:?}", input.name))].into(),
                (None, Some(dims)) => (0..)
                    .zip(dims)
                    .map(|(axis, dim)| match dim {
                        Dim::Fixed(len) => *len,
                        Dim::Named(name) => match sizes.get(name) {
                            Some(&size) => size,
                            // Exporters make up names such as `?` and `unk__12`, which say nothing without the input's.
                            None if reported.insert(name) => {
                                missing(format!("the dimension {name:?} of {:?}", input.name))
                            }
                            None => 0,
                        },
                        Dim::Any => missing(format!("axis {axis} of {:?}", input.name)),
                    })
                    .collect(),
            };
            types.push(TensorType { dtype: input.dtype, shape });
        }
        if unbound.is_empty() { Ok(types) } else { Err(Error::Unbound(unbound)) }
    }

    fn check_names(&self, inputs: &[DeclaredInput]) -> Result<(), Error> {
        if let Some((name, _)) =
            self.shapes.iter().find(|(name, _)| inputs.iter().all(|input| input.name != *name))
        {
            return Err(Error::BadBinding(format!(
                "the model has no input {name:?}; it has {}",
                list(inputs)
            )));
        }
        let is_used = |name: &String| {
            inputs
                .iter()
                .flat_map(|input| input.dims.iter().flatten())
                .any(|dim| matches!(dim, Dim::Named(own) if own == name))
        };
        match self.dims.keys().find(|name| !is_used(name)) {
            Some(name) => Err(Error::BadBinding(format!(
                "no input has a dimension {name:?}; the model has {}",
                list(inputs)
            ))),
            None => Ok(()),
        }
    }

    /// The shape given for an input, if any. Notes the sizes that it gives to named dimensions.
    fn given_shape(
        &self,
        input: &DeclaredInput,
        sizes: &mut BTreeMap<String, usize>,
    ) -> Result<Option<&Shape>, Error> {
        let refuse = |why: String| Err(Error::BadBinding(format!("input {input} was given {why}")));
        let mut given = self.shapes.iter().filter(|(name, _)| *name == input.name).map(|(_, shape)| shape);
        let Some(shape) = given.next() else { return Ok(None) };
        if let Some(other) = given.find(|&other| other != shape) {
            return refuse(format!("both the shapes {shape} and {other}"));
        }
        if let Some(value) = self.values.get(&input.name).filter(|value| value.ty().dtype != input.dtype) {
            return refuse(format!("a value of type {}", value.ty()));
        }
        let Some(dims) = &input.dims else { return Ok(Some(shape)) };
        if dims.len() != shape.len() {
            return refuse(format!("the shape {shape}"));
        }
        for (dim, &len) in dims.iter().zip(shape.iter()) {
            match dim {
                Dim::Fixed(fixed) if *fixed != len => return refuse(format!("the shape {shape}")),
                Dim::Named(name) => match self.dims.get(name) {
                    Some(&size) if size != len => {
                        return refuse(format!("the shape {shape}, but {name:?} the size {size}"));
                    }
                    // Exporters reuse a name for axes that may differ, so two shapes need not agree on it.
                    _ => drop(sizes.entry(name.clone()).or_insert(len)),
                },
                _ => {}
            }
        }
        Ok(Some(shape))
    }
}
