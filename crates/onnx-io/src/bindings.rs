//! From what a model leaves open to a type for each input.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use ir_core::{Data, Extent, Shape, Size, TensorType, Variable};

use crate::error::list;
use crate::{DeclaredInput, Dim, Error};

/// What a caller knows of a model's inputs before compiling.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Bindings {
    dims: BTreeMap<String, RangeInclusive<usize>>,
    shapes: Vec<(String, Shape)>,
    shape_ranges: Vec<(String, Vec<RangeInclusive<usize>>)>,
    /// Bounds beyond what an input's ranges need.
    rooms: BTreeMap<String, Shape>,
    pub(crate) max_length: Option<usize>,
    values: BTreeMap<String, Data>,
    varying: BTreeSet<String>,
    pub(crate) constants: Vec<(String, Data)>,
    pub(crate) parameters: BTreeSet<String>,
    pub(crate) has_statistics: bool,
    pub(crate) is_for_inference: bool,
    pub(crate) exposed: Vec<String>,
}

impl Bindings {
    /// Gives a size to a named dimension, such as `batch`.
    pub fn dim(self, name: impl Into<String>, size: usize) -> Self {
        self.dim_range(name, size..=size)
    }

    /// Lets a named dimension have any size in a range.
    pub fn dim_range(mut self, name: impl Into<String>, sizes: RangeInclusive<usize>) -> Self {
        self.dims.insert(name.into(), sizes);
        self
    }

    /// Lets each axis of an input have any length in a range.
    pub fn shape_range(mut self, input: impl Into<String>, lens: Vec<RangeInclusive<usize>>) -> Self {
        self.shape_ranges.push((input.into(), lens));
        self
    }

    /// Lays an input out for these bounds where its axes vary, as a state that grows needs.
    pub fn room(mut self, input: impl Into<String>, bounds: Shape) -> Self {
        self.rooms.insert(input.into(), bounds);
        self
    }

    /// Bounds each length that depends on data and has no bound of its own.
    pub fn max_length(self, max_length: usize) -> Self {
        Self { max_length: Some(max_length), ..self }
    }

    /// Gives an input its shape. Named dimensions that it fixes hold for the other inputs too.
    pub fn shape(mut self, input: impl Into<String>, shape: impl Into<Shape>) -> Self {
        self.shapes.push((input.into(), shape.into()));
        self
    }

    /// Gives an input the shape of a value, along the axes that have no range. The value itself is compiled in only if it
    /// decides a shape.
    pub fn value(mut self, input: impl Into<String>, value: Data) -> Self {
        self.values.insert(input.into(), value);
        self
    }

    /// Compiles in the value of an input, whether it decides a shape or not.
    pub fn constant(mut self, input: impl Into<String>, value: Data) -> Self {
        let input = input.into();
        self.constants.push((input.clone(), value.clone()));
        self.value(input, value)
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

    /// Turns dropout off, and gives each batch norm in training mode its running statistics. Those become further inputs, which
    /// have the names that [`batch_statistics`](Self::batch_statistics) gives to outputs.
    pub fn inference_mode(self) -> Self {
        Self { is_for_inference: true, ..self }
    }

    /// Makes a tensor of the main graph a further output, unless it is one. It comes after all others.
    pub fn expose(mut self, tensor: impl Into<String>) -> Self {
        self.exposed.push(tensor.into());
        self
    }

    /// The length of each of an input's axes, as far as the model and these bindings give it. `None` if even the number
    /// of axes is open.
    pub fn known_dims(&self, input: &DeclaredInput) -> Option<Vec<Option<usize>>> {
        let mut sizes = self.named_sizes().ok()?;
        let given = self.given_shape(0, input, &mut sizes).ok().flatten();
        let given = given.or_else(|| Some(self.values.get(&input.name)?.ty().shape.clone()));
        let fixed = |own: Extent| own.is_fixed().then_some(own.bound);
        let len = |dim: &Dim| match dim {
            Dim::Fixed(len) => Some(*len),
            Dim::Named(name) => sizes.get(name).cloned().and_then(fixed),
            Dim::Any => None,
        };
        given
            .map(|shape| shape.extents().map(fixed).collect())
            .or_else(|| Some(input.dims.as_ref()?.iter().map(len).collect()))
    }

    /// Whether it gives any size, shape or bound, other than by a [value](Self::value).
    pub fn has_sizes(&self) -> bool {
        !self.dims.is_empty()
            || !self.shapes.is_empty()
            || !self.shape_ranges.is_empty()
            || self.max_length.is_some()
    }

    /// The value that an input was given, if any.
    pub fn value_of(&self, input: &str) -> Option<&Data> {
        self.values.get(input)
    }

    pub(crate) fn varies(&self, input: &str) -> bool {
        self.varying.contains(input)
    }

    pub(crate) fn names(&self, input: &str) -> bool {
        self.named_inputs().any(|name| name == input)
    }

    fn named_inputs(&self) -> impl Iterator<Item = &String> {
        let shaped =
            self.shapes.iter().map(|(name, _)| name).chain(self.shape_ranges.iter().map(|(name, _)| name));
        shaped.chain(self.values.keys())
    }

    fn named_sizes(&self) -> Result<Sizes, Error> {
        self.dims
            .iter()
            .zip(0..)
            .map(|((name, range), key)| Ok((name.clone(), extent(key, name, range)?)))
            .collect()
    }

    /// The type of each input.
    pub fn resolve(&self, inputs: &[DeclaredInput]) -> Result<Vec<TensorType>, Error> {
        self.check_names(inputs)?;
        let mut sizes = self.named_sizes()?;
        let given = inputs.iter().zip(1..).map(|(input, number)| self.given_shape(number, input, &mut sizes));
        let given = given.collect::<Result<Vec<_>, _>>()?;
        let given = inputs.iter().zip(given).map(|(input, given)| self.with_value(input, given, &mut sizes));
        let given = given.collect::<Result<Vec<_>, _>>()?;
        let (mut unbound, mut reported) = (Vec::new(), BTreeSet::new());
        let mut types = Vec::new();
        for (input, given) in inputs.iter().zip(given) {
            let mut missing = |what: String| {
                unbound.push(what);
                Extent::from(0)
            };
            let shape = match (given, &input.dims) {
                (Some(shape), _) => shape,
                (None, None) => missing(format!("the axes of {:?}", input.name)).into(),
                (None, Some(dims)) => (0..)
                    .zip(dims)
                    .map(|(axis, dim)| match dim {
                        Dim::Fixed(len) => (*len).into(),
                        Dim::Named(name) => match sizes.get(name) {
                            Some(size) => size.clone(),
                            // Exporters make up names such as `?` and `unk__12`, which say nothing without the input's.
                            None if reported.insert(name) => {
                                missing(format!("the dimension {name:?} of {:?}", input.name))
                            }
                            None => 0.into(),
                        },
                        Dim::Any => missing(format!("axis {axis} of {:?}", input.name)),
                    })
                    .collect(),
            };
            let room = self.rooms.get(&input.name).filter(|room| room.len() == shape.len()).unwrap_or(&shape);
            let widened = |(own, &room): (Extent, &usize)| {
                if own.is_fixed() { own } else { Extent { bound: own.bound.max(room), ..own } }
            };
            types.push(TensorType {
                dtype: input.dtype,
                shape: shape.extents().zip(room.iter()).map(widened).collect(),
            });
        }
        if unbound.is_empty() { Ok(types) } else { Err(Error::Unbound(unbound)) }
    }

    fn check_names(&self, inputs: &[DeclaredInput]) -> Result<(), Error> {
        if let Some(name) = self.named_inputs().find(|&name| inputs.iter().all(|input| input.name != *name)) {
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

    /// The shape given for the input of this number, if any. Notes the sizes that it gives to named dimensions.
    fn given_shape(
        &self,
        number: u64,
        input: &DeclaredInput,
        sizes: &mut Sizes,
    ) -> Result<Option<Shape>, Error> {
        let axis_extent = |(axis, range): (usize, &RangeInclusive<usize>)| {
            let dims = input.dims.as_deref().unwrap_or_default();
            let name = match dims.get(axis) {
                Some(Dim::Named(name)) if self.dims.get(name) == Some(range) => {
                    return Ok(sizes[name].clone());
                }
                Some(dim @ Dim::Named(name))
                    if !sizes.contains_key(name) && dims.iter().filter(|&own| own == dim).count() == 1 =>
                {
                    name.clone()
                }
                _ => format!("{}[{axis}]", input.name),
            };
            extent(number << 32 | axis as u64, &name, range)
        };
        let ranged = self.shape_ranges.iter().filter(|(name, _)| *name == input.name);
        let ranged = ranged.map(|(_, ranges)| ranges.iter().enumerate().map(axis_extent).collect());
        let fixed =
            self.shapes.iter().filter(|(name, _)| *name == input.name).map(|(_, shape)| Ok(shape.clone()));
        let given: Vec<Shape> = ranged.chain(fixed).collect::<Result<_, Error>>()?;
        let Some(shape) = given.first() else { return Ok(None) };
        if let Some(other) = given.iter().find(|&other| other != shape) {
            return Err(refusal(input, format!("both the shapes {shape} and {other}")));
        }
        self.note_sizes(input, shape, sizes).map(|()| Some(shape.clone()))
    }

    /// An input's shape, given also any value that it has. Along an axis that varies, that is only the size of one run.
    fn with_value(
        &self,
        input: &DeclaredInput,
        given: Option<Shape>,
        sizes: &mut Sizes,
    ) -> Result<Option<Shape>, Error> {
        let Some(TensorType { dtype, shape }) = self.values.get(&input.name).map(Data::ty) else {
            return Ok(given);
        };
        if *dtype != input.dtype {
            return Err(refusal(input, format!("a value of type {}", TensorType::new(*dtype, shape))));
        }
        if let Some(given) = given {
            let fits = given.len() == shape.len()
                && (0..shape.len()).all(|axis| given.varies(axis) || given[axis] == shape[axis]);
            return if fits {
                Ok(Some(given))
            } else {
                Err(refusal(input, format!("both the shapes {given} and {shape}")))
            };
        }
        let ranged = |axis: usize| match input
            .dims
            .as_ref()
            .filter(|dims| dims.len() == shape.len())
            .map(|dims| &dims[axis])
        {
            Some(Dim::Named(name)) => sizes.get(name).filter(|own| !own.is_fixed()).cloned(),
            _ => None,
        };
        let shape = (0..shape.len()).map(|axis| ranged(axis).unwrap_or_else(|| shape[axis].into())).collect();
        self.note_sizes(input, &shape, sizes).map(|()| Some(shape))
    }

    fn note_sizes(&self, input: &DeclaredInput, shape: &Shape, sizes: &mut Sizes) -> Result<(), Error> {
        let Some(dims) = &input.dims else { return Ok(()) };
        let unfit = |more: String| Err(refusal(input, format!("the shape {shape}{more}")));
        if dims.len() != shape.len() {
            return unfit(String::new());
        }
        for (dim, own) in dims.iter().zip(shape.extents()) {
            match dim {
                Dim::Fixed(fixed) if own != (*fixed).into() => return unfit(String::new()),
                Dim::Named(name) => match self.dims.get(name).map(|range| (range.start(), range.end())) {
                    Some((low, high)) if low == high && own != sizes[name] => {
                        return unfit(format!(", but {name:?} the size {low}"));
                    }
                    Some((low, high)) if own != sizes[name] => {
                        return unfit(format!(", but {name:?} the sizes {low}..{high}"));
                    }
                    // Exporters reuse a name for axes that may differ, so two shapes need not agree on it.
                    _ => drop(sizes.entry(name.clone()).or_insert(own)),
                },
                _ => {}
            }
        }
        Ok(())
    }
}

/// What each named dimension comes to.
type Sizes = BTreeMap<String, Extent>;

/// No range goes beyond this, so that products of a few lengths stay exact.
const MAX_RANGE: usize = i32::MAX as usize;

fn extent(key: u64, name: &str, range: &RangeInclusive<usize>) -> Result<Extent, Error> {
    let refuse = |why: &str| {
        Err(Error::BadBinding(format!("the range {}..{} of {name:?} {why}", range.start(), range.end())))
    };
    match (*range.start(), *range.end()) {
        (low, high) if low == high => Ok(low.into()),
        (low, high) if low > high => refuse("ends before it starts"),
        (_, high) if high > MAX_RANGE => refuse(&format!("passes the limit of {MAX_RANGE}")),
        (low, high) => Ok(Size::from(Variable {
            key,
            name: name.into(),
            low: low as i64,
            high: high as i64,
            is_measured: false,
        })
        .into()),
    }
}

fn refusal(input: &DeclaredInput, given: String) -> Error {
    Error::BadBinding(format!("input {input} was given {given}"))
}
