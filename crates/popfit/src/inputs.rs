//! Values for a model's inputs, as callers really give them.

use ir_core::{DType, Data, TensorType, Variable};
use onnx_io::DeclaredInput;
use ops::Scalar;
use runtime::random_key;

use crate::error::find;
use crate::{Chunking, Error, Instance, Model, Options};

/// A value for each input of a model, converted to the type that the model takes.
#[derive(Clone, Debug)]
pub struct InputValues {
    values: Vec<(String, Data)>,
    /// The gradients of the outputs that were given. Their types are not known until the model is imported.
    gradients: Vec<(String, Data)>,
    /// Each output with the input that it becomes.
    states: Vec<(String, String)>,
    conversions: Vec<Conversion>,
    /// The whole value of each input that is fed a chunk at a time.
    chunked: Vec<(Chunking, Data)>,
}

/// An input whose value was given in a wider type than the model takes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Conversion {
    /// The input's name.
    pub input: String,
    /// The type that was given.
    pub from: DType,
    /// The model's.
    pub to: DType,
}

impl InputValues {
    /// Takes values by name. It also gives the options with those values added, since they fix the shapes.
    ///
    /// NumPy makes `float64` and `int64` unless told otherwise, so those are narrowed to what the model takes. So is
    /// `float32` for half precision, and a byte for an integer of under 8 bits.
    ///
    /// # Errors
    /// If narrowing would change an integer, or make a float infinite.
    pub fn new(
        model: &Model,
        options: Options,
        values: Vec<(String, Data)>,
    ) -> Result<(Self, Options), Error> {
        Self::in_chunks(model, options, values, &[])
    }

    /// The same, but some inputs are fed a [chunk](Self::select_chunk) at a time, and have the shape of one.
    pub fn in_chunks(
        model: &Model,
        mut options: Options,
        mut values: Vec<(String, Data)>,
        chunkings: &[Chunking],
    ) -> Result<(Self, Options), Error> {
        for Chunking { input, .. } in chunkings {
            find("array", input, values.iter().map(|(name, _)| &**name))?;
        }
        let declared = |name: &str| {
            model.inputs().iter().chain(model.optional_inputs()).find(|input| input.name == name)
        };
        let is_gradient =
            |name: &str| options.gradients && name.ends_with(".grad") && declared(name).is_none();
        let gradients = values.extract_if(.., |(name, _)| is_gradient(name)).collect();
        let mut own = Self {
            values: Vec::new(),
            gradients,
            states: Vec::new(),
            conversions: Vec::new(),
            chunked: Vec::new(),
        };
        for (name, mut value) in values {
            if let Some(input) = declared(&name) {
                value = own.converted(value, input)?;
            }
            if let Some(chunking) = chunkings.iter().find(|chunking| chunking.input == name) {
                let (count, first) = (chunking.count(&value)?, chunking.chunk(&value, 0)?);
                if !own.chunked.is_empty() && count != own.chunk_count() {
                    return Err(Error::BadValue(format!(
                        "input {name:?} has {count} chunks, but {:?} has {}",
                        own.chunked[0].0.input,
                        own.chunk_count()
                    )));
                }
                own.chunked.push((chunking.clone(), std::mem::replace(&mut value, first)));
                options.bindings = options.bindings.varying(&name);
            }
            options = options.value(&name, value.clone());
            own.values.push((name, value));
        }
        own.states = model.states_for(&options)?;
        if options.counts_process {
            let states = own.values.iter().filter(|(name, _)| own.is_state(name)).map(|(_, value)| value);
            let whole: usize = states
                .chain(own.chunked.iter().map(|(_, whole)| whole))
                .map(|value| value.bytes().len())
                .sum();
            options.stacked_runs = if own.chunked.is_empty() { 0 } else { own.chunk_count() };
            options = options.reserve(whole);
        }
        Ok((own, options))
    }

    /// How many chunks there are. Without any input in chunks, there is one.
    pub fn chunk_count(&self) -> usize {
        self.chunked.first().and_then(|(chunking, whole)| chunking.count(whole).ok()).unwrap_or(1)
    }

    /// Each input whose last chunk is filled up with zeros, and how many indices of those it gets.
    pub fn chunk_padding(&self) -> impl Iterator<Item = (&str, usize)> {
        self.chunked
            .iter()
            .map(|(chunking, whole)| (&*chunking.input, chunking.padding(whole)))
            .filter(|&(_, len)| len > 0)
    }

    /// Makes this chunk the value of each input that is fed in chunks.
    pub fn select_chunk(&mut self, number: usize) -> Result<(), Error> {
        for (chunking, whole) in &self.chunked {
            let own = find("input", &chunking.input, self.values.iter().map(|(name, _)| &**name))?;
            self.values[own].1 = chunking.chunk(whole, number)?;
        }
        Ok(())
    }

    /// The type that each of these has beside the values so far. A length that those leave open is its least or its greatest.
    fn in_this_run(
        &self,
        inputs: &[(DeclaredInput, TensorType)],
        ty: &TensorType,
        is_greatest: bool,
    ) -> TensorType {
        let given = |wanted: &Variable| {
            inputs.iter().find_map(|(input, ty)| {
                let axis = ty.shape.extents().position(|own| own.size.variable() == Some(wanted))?;
                self.values
                    .iter()
                    .find(|(name, _)| *name == input.name)?
                    .1
                    .ty()
                    .shape
                    .get(axis)
                    .map(|&len| len as i64)
            })
        };
        TensorType::new(
            ty.dtype,
            ty.shape.at(&|own| given(own).unwrap_or(if is_greatest { own.high } else { own.low })),
        )
    }

    /// The values by name.
    pub fn values(&self) -> &[(String, Data)] {
        &self.values
    }

    /// The values that were narrowed.
    pub fn conversions(&self) -> &[Conversion] {
        &self.conversions
    }

    /// Adds what a run needs beyond the values that were given. The gradient of an output is zero by default.
    ///
    /// If no value was given at all, each gets seeded random elements: floats from -1 to 1, and integers 0 or 1.
    /// Each length that varies is then its greatest.
    ///
    /// # Errors
    /// If some inputs have values and others do not, since a forgotten mask is not to be guessed.
    pub fn complete(&mut self, model: &Model, options: &Options) -> Result<(), Error> {
        let inputs: Vec<_> = model.inputs_for(options).into_iter().zip(model.input_types(options)?).collect();
        let has_value =
            |input: &str| self.values.iter().any(|(name, _)| name == input) || self.is_state(input);
        let has_gradients = model.entries().iter().any(|entry| entry.has_gradients);
        let (zeros, missing): (Vec<_>, Vec<_>) =
            inputs.iter().filter(|(input, _)| !has_value(&input.name)).partition(|(input, _)| {
                has_gradients && input.name.ends_with(".grad") && !self.values.is_empty()
            });
        let (is_random, mut random) = (self.values.is_empty(), fastrand::Rng::with_seed(0));
        if !is_random && !missing.is_empty() {
            return Err(Error::InputsMissing(missing.iter().map(|(input, _)| input.to_string()).collect()));
        }
        let mut random_value = |name: &str, ty: TensorType| {
            let is_float = ty.dtype.is_float();
            let element =
                || if is_float { Scalar::Float(2.0 * random.f64() - 1.0) } else { random.bool().into() };
            let value = Data::from_scalars(ty, std::iter::repeat_with(element));
            value.map_err(|error| Error::from(error).with_context(format!("input {name:?}: "), ""))
        };
        for (input, ty) in missing {
            self.values
                .push((input.name.clone(), random_value(&input.name, self.in_this_run(&inputs, ty, true))?));
        }
        for (input, ty) in zeros {
            self.values
                .push((input.name.clone(), Data::from_scalars(self.in_this_run(&inputs, ty, false), [])?));
        }
        let mut given = std::mem::take(&mut self.gradients);
        for (name, ty) in if options.gradients { model.gradient_inputs(options)? } else { Vec::new() } {
            let ty = self.in_this_run(&inputs, &ty, false);
            let value = match given.extract_if(.., |(own, _)| *own == name).next() {
                Some((_, value)) => self.converted(value, &DeclaredInput::fixed(&name, &ty))?,
                None if is_random => random_value(&name, ty)?,
                None => Data::from_scalars(ty, [])?,
            };
            self.values.push((name, value));
        }
        // Setting one that the model does not have gives an error that lists those that it has.
        self.values.extend(given);
        Ok(())
    }

    /// Sets an instance's inputs. States are set only before the first run, and then carry on.
    pub fn set(&self, instance: &mut Instance<'_>, is_first_run: bool) -> Result<(), Error> {
        let mut values = self.values.iter().filter(|(name, _)| is_first_run || !self.is_state(name));
        values.try_for_each(|(name, value)| instance.set_input_data(name, value))
    }

    /// The run of this number, by the [reference interpreter](Model::evaluate). States come from the last run's outputs, if it
    /// has any.
    pub fn evaluate(
        &self,
        model: &Model,
        options: &Options,
        last: &[(String, Data)],
        number: u64,
    ) -> Result<Vec<(String, Data)>, Error> {
        let mut values = self.values.clone();
        values.push((ops::RANDOM_KEY.into(), Data::scalar(random_key(options.seed.unwrap_or(0), number))));
        let inputs: Vec<_> = model.inputs_for(options).into_iter().zip(model.input_types(options)?).collect();
        for (input, ty) in &inputs {
            let Some((output, _)) = self.states.iter().find(|(_, own)| *own == input.name) else { continue };
            let carried = last.iter().find(|(name, _)| name == output).map(|(_, value)| value.clone());
            let given = values.extract_if(.., |(name, _)| *name == input.name).next().map(|(_, value)| value);
            values.push((
                input.name.clone(),
                carried
                    .or(given)
                    .map_or_else(|| Data::from_scalars(self.in_this_run(&inputs, ty, false), []), Ok)?,
            ));
        }
        model.evaluate(options, &values)
    }

    /// Whether an output is carried to the next run.
    pub fn is_carried(&self, output: &str) -> bool {
        self.states.iter().any(|(own, _)| own == output)
    }

    fn is_state(&self, input: &str) -> bool {
        self.states.iter().any(|(_, own)| own == input)
    }

    fn converted(&mut self, value: Data, input: &DeclaredInput) -> Result<Data, Error> {
        let (from, to) = (value.ty().dtype, input.dtype);
        let is_default = (from == DType::F64 && to.is_float())
            || ((from == DType::I64 || from == to.storage()) && to.is_integer())
            || matches!((from, to), (DType::F32, DType::F16 | DType::BF16));
        if from == to || !is_default {
            return Ok(value);
        }
        let narrowed = Data::from_scalars(TensorType::new(to, &value.ty().shape), value.scalars())?;
        if let Some((wide, _)) =
            value.scalars().zip(narrowed.scalars()).find(|&(wide, narrow)| !survives(wide, narrow))
        {
            return Err(Error::BadValue(format!("input {input} was given {wide}, which does not fit {to}")));
        }
        self.conversions.push(Conversion { input: input.name.clone(), from, to });
        Ok(narrowed)
    }
}

/// Whether narrowing has kept an integer as it was, or a finite float finite.
pub(crate) fn survives(wide: Scalar, narrow: Scalar) -> bool {
    match narrow {
        Scalar::Float(narrow) => wide.to_f64().is_finite() == narrow.is_finite(),
        Scalar::Int(_) => wide == narrow,
    }
}
