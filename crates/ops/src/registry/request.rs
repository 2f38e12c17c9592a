//! One use of a named op.

use std::cell::Cell;

use ir_core::{Data, MAX_RANK, Size, TensorId};

use crate::error::invalid;
use crate::{Builder, Error, OpName, Subgraph};

/// The value of an attribute.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Attribute {
    /// An integer, or a flag.
    Int(i64),
    /// A list of integers.
    Ints(Vec<i64>),
    /// A number.
    Float(f32),
    /// A list of numbers.
    Floats(Vec<f32>),
    /// A word, such as a mode.
    Text(String),
    /// A list of words.
    Texts(Vec<String>),
    /// A tensor.
    Tensor(Data),
    /// A graph.
    Graph(Subgraph),
}

impl Attribute {
    /// Whether the name is of those that ONNX leaves to tools, for their own notes. They need not be understood.
    pub fn is_private(name: &str) -> bool {
        name.starts_with("__")
    }
}

/// One use of a named op: its inputs, its attributes, and how many outputs are wanted.
///
/// It notes which of them a definition looks at, so that the [`Registry`](crate::Registry) can refuse the rest.
#[derive(Clone, Debug)]
pub struct Request {
    op: OpName,
    inputs: Vec<(Option<TensorId>, Cell<bool>)>,
    attributes: Vec<(String, Attribute, Cell<bool>)>,
    outputs: usize,
    pub(super) has_run_time_offsets: bool,
}

impl Request {
    /// A use with no attributes and one output. An optional input that is left out is `None`.
    pub fn new<T: Into<Option<TensorId>>>(op: OpName, inputs: impl IntoIterator<Item = T>) -> Self {
        let inputs = inputs.into_iter().map(|input| (input.into(), Cell::new(false))).collect();
        Self { op, inputs, attributes: Vec::new(), outputs: 1, has_run_time_offsets: false }
    }

    /// Adds an attribute.
    pub fn with(mut self, name: impl Into<String>, value: Attribute) -> Self {
        self.attributes.push((name.into(), value, Cell::new(false)));
        self
    }

    /// Asks for this many outputs.
    pub fn with_outputs(self, outputs: usize) -> Self {
        Self { outputs, ..self }
    }

    /// Lets a slice take its offset, and an op its lengths, at run time, even where [binding](Error::NotConstant) inputs would
    /// make that a constant.
    pub fn with_run_time_offsets(self, has_run_time_offsets: bool) -> Self {
        Self { has_run_time_offsets, ..self }
    }

    /// A use of another op, which takes over those of these attributes that this one has.
    pub(super) fn forwarded<T: Into<Option<TensorId>>>(
        &self,
        op: OpName,
        inputs: impl IntoIterator<Item = T>,
        attributes: &[&str],
    ) -> Self {
        let present = attributes.iter().filter_map(|&name| Some((name, self.attribute(name)?.clone())));
        present.fold(Self::new(op, inputs), |request, (name, value)| request.with(name, value))
    }

    /// Which op it is.
    pub fn op(&self) -> &OpName {
        &self.op
    }

    /// The version of the operator set that it is taken from.
    pub fn version(&self) -> u32 {
        self.op.version
    }

    /// How many outputs are wanted.
    pub fn outputs(&self) -> usize {
        self.outputs
    }

    /// An input that may be left out.
    pub fn optional_input(&self, index: usize) -> Option<TensorId> {
        let (input, read) = self.inputs.get(index)?;
        read.set(true);
        *input
    }

    /// An input that must be there.
    pub fn input(&self, index: usize) -> Result<TensorId, Error> {
        self.optional_input(index).ok_or_else(|| invalid!("input {index} is missing"))
    }

    /// Every input, none of which may be left out.
    pub fn inputs(&self) -> Result<Vec<TensorId>, Error> {
        self.inputs_from(0)
    }

    /// Every input from this one on, none of which may be left out.
    pub fn inputs_from(&self, first: usize) -> Result<Vec<TensorId>, Error> {
        (first..self.inputs.len()).map(|index| self.input(index)).collect()
    }

    /// The integers in an optional input that decides a shape. See [`Builder::known`].
    pub fn known_ints(
        &self,
        builder: &Builder<'_>,
        index: usize,
        what: &str,
    ) -> Result<Option<Vec<i64>>, Error> {
        let Some(input) = self.optional_input(index) else { return Ok(None) };
        let value = builder.known(input, &format!("its input {what:?}"))?;
        if !value.ty().dtype.is_integer() || value.ty().shape.len() > 1 {
            return Err(invalid!("its input {what:?} is {}, not a list of integers", value.ty()));
        }
        Ok(Some(value.scalars().map(|element| element.to_int().try_into().unwrap_or(i64::MAX)).collect()))
    }

    /// The integers in an optional input that decides a shape. Unlike [`known_ints`](Self::known_ints), they may vary from
    /// run to run.
    pub(super) fn lengths(
        &self,
        b: &mut Builder<'_>,
        index: usize,
        what: &str,
    ) -> Result<Option<Vec<Size>>, Error> {
        let unknown = match self.known_ints(b, index, what) {
            Ok(known) => return Ok(known.map(|list| list.into_iter().map(Size::from).collect())),
            Err(error) => error,
        };
        let (list, ty) = (self.input(index)?, b.ty(self.input(index)?)?);
        if !self.is_left_to_run(&unknown)
            || !ty.dtype.is_integer()
            || ty.shape.is_ranged()
            || ty.shape.element_count() > 2 * MAX_RANK
        {
            return Err(unknown);
        }
        let length = |at: usize| {
            b.element(list, at).and_then(|one| b.length(one, None, &format!("its input {what:?}")))
        };
        (0..ty.shape.element_count())
            .map(length)
            .collect::<Result<_, _>>()
            .map(Some)
            .map_err(|error| preferred(unknown, error))
    }

    /// Whether a value that is not known for this reason is to be taken in each run, and not compiled in.
    pub(super) fn is_left_to_run(&self, unknown: &Error) -> bool {
        match unknown {
            Error::NotConstant { inputs, .. } => inputs.is_empty() || self.has_run_time_offsets,
            other => matches!(other, Error::Ranged(_)),
        }
    }

    /// An attribute of any kind. Call it, too, for one that is known to make no difference.
    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        let (_, value, read) = self.attributes.iter().find(|(own, ..)| own == name)?;
        read.set(true);
        Some(value)
    }

    fn typed<'a, T>(
        &'a self,
        name: &str,
        kind: &str,
        pick: fn(&'a Attribute) -> Option<T>,
    ) -> Result<Option<T>, Error> {
        self.attribute(name)
            .map(|value| pick(value).ok_or_else(|| invalid!("attribute {name:?} must be {kind}")))
            .transpose()
    }

    /// An integer attribute.
    pub fn int(&self, name: &str) -> Result<Option<i64>, Error> {
        self.typed(
            name,
            "an integer",
            |value| if let Attribute::Int(value) = value { Some(*value) } else { None },
        )
    }

    /// An integer attribute that is zero for no.
    pub fn flag(&self, name: &str, default: bool) -> Result<bool, Error> {
        Ok(self.int(name)?.map_or(default, |value| value != 0))
    }

    /// An attribute that is a list of integers.
    pub fn ints(&self, name: &str) -> Result<Option<Vec<i64>>, Error> {
        self.typed(name, "a list of integers", |value| {
            if let Attribute::Ints(value) = value { Some(value.clone()) } else { None }
        })
    }

    /// An attribute that is a number.
    pub fn float(&self, name: &str, default: f32) -> Result<f64, Error> {
        let value = self.typed(name, "a number", |value| {
            if let Attribute::Float(value) = value { Some(*value) } else { None }
        });
        Ok(value?.unwrap_or(default).into())
    }

    /// An attribute that is a list of numbers.
    pub fn floats(&self, name: &str) -> Result<Option<Vec<f64>>, Error> {
        self.typed(name, "a list of numbers", |value| match value {
            Attribute::Floats(values) => Some(values.iter().copied().map(f64::from).collect()),
            _ => None,
        })
    }

    /// An attribute that is a word.
    pub fn text<'a>(&'a self, name: &str, default: &'a str) -> Result<&'a str, Error> {
        let value =
            self.typed(
                name,
                "text",
                |value| if let Attribute::Text(value) = value { Some(&**value) } else { None },
            );
        Ok(value?.unwrap_or(default))
    }

    /// An attribute that is a list of words.
    pub fn texts(&self, name: &str) -> Result<Option<&[String]>, Error> {
        self.typed(name, "a list of words", |value| {
            if let Attribute::Texts(value) = value { Some(&value[..]) } else { None }
        })
    }

    /// An attribute that is a tensor.
    pub fn tensor(&self, name: &str) -> Result<Option<Data>, Error> {
        self.typed(name, "a tensor", |value| {
            if let Attribute::Tensor(value) = value { Some(value.clone()) } else { None }
        })
    }

    /// An attribute that is a graph.
    pub fn graph(&self, name: &str) -> Result<Option<&Subgraph>, Error> {
        self.typed(
            name,
            "a graph",
            |value| if let Attribute::Graph(value) = value { Some(value) } else { None },
        )
    }

    /// The inputs that are there, without noting that they were looked at.
    pub(super) fn given(&self) -> impl Iterator<Item = TensorId> {
        self.inputs.iter().filter_map(|(input, _)| *input)
    }

    pub(super) fn forget_reads(&self) {
        self.inputs
            .iter()
            .map(|(_, read)| read)
            .chain(self.attributes.iter().map(|(.., read)| read))
            .for_each(|read| read.set(false));
    }

    pub(super) fn check_served(&self, outputs: usize) -> Result<(), Error> {
        let attribute = self
            .attributes
            .iter()
            .find(|(name, _, read)| !read.get() && !Attribute::is_private(name))
            .map(|(name, ..)| format!("attribute {name:?}"));
        let input = self
            .inputs
            .iter()
            .position(|(input, read)| input.is_some() && !read.get())
            .map(|index| format!("input {index}"));
        let output = (outputs < self.outputs).then(|| format!("output {outputs}"));
        attribute.or(input).or(output).map_or(Ok(()), |what| Err(Error::Unsupported(what)))
    }
}

/// Of the reason why a value is not known, and the error in taking it at run time, the one that a user can best act on.
pub(super) fn preferred(unknown: Error, at_run_time: Error) -> Error {
    if matches!(&unknown, Error::NotConstant { inputs, .. } if !inputs.is_empty()) {
        unknown
    } else {
        at_run_time
    }
}
