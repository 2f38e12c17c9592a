//! The options of every command that takes a model, and the model and inputs that they come to.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ops::Scalar;
use popfit::{
    Batch, Budget, DType, Data, DeclaredInput, Dim, Explanation, Instance, Model, Options, Shape, SimdLevel,
    TensorType,
};

use crate::parse::{self, InputValue, List};
use crate::{arrays, ipu, output};

#[derive(clap::Args)]
pub(crate) struct ModelArgs {
    /// The ONNX file
    model: PathBuf,
    /// Input values by name, which also fix the shapes
    #[arg(long, value_name = "IN.npz")]
    inputs: Option<PathBuf>,
    /// The value of one input: a file, or numbers as in sr=16000 or ids=[1,2,3]. A model's only input needs no name
    #[arg(long, value_name = "NAME=FILE.npy", value_parser = parse::inputs)]
    input: Vec<List<InputValue>>,
    /// The shape of one input
    #[arg(long, value_name = "NAME=1x128", value_parser = parse::shapes)]
    shape: Vec<List<Shape>>,
    /// The size of a named dimension, or of several, as in batch=1,seq=128
    #[arg(long, value_name = "NAME=SIZE", value_parser = parse::dims)]
    dim: Vec<List<usize>>,
    /// Keep output OUT in input IN's memory, so that it is IN at the next run. It starts as zeros unless given
    #[arg(long, value_name = "OUT=IN", value_parser = parse::states)]
    state: Vec<List<String>>,
    /// Also differentiate: take NAME.grad for each float output (zero if not given), and give it for each float input
    #[arg(long)]
    grad: bool,
    /// The most arena allowed, such as 1500000, 4MiB or 4MB; or min, the least within about twice the time; or
    /// whole, to split nothing
    #[arg(long, value_name = "SIZE", value_parser = parse::budget)]
    budget: Option<Budget>,
    /// Keep every weight at its own size, though 3 x 3 convolutions are faster with larger ones
    #[arg(long)]
    compact_weights: bool,
    /// Refuse a tensor or an array over this size, or an arena and weights that together are [default: 64GiB]
    #[arg(long, value_name = "SIZE", default_value_t = Options::DEFAULT_MEMORY_LIMIT, hide_default_value = true, value_parser = parse::size)]
    pub(crate) max_memory: usize,
    /// How many threads to run on [default: the cores available]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// Force an instruction set: avx512, avx2, neon or portable [default: the best available]
    #[arg(long, value_name = "LEVEL", value_hint = clap::ValueHint::Other, value_parser = parse::simd)]
    simd: Option<SimdLevel>,
    /// Plan for a second-level cache of this size for each core [default: this processor's]
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    cache_bytes: Option<usize>,
    /// Print one JSON object instead of text
    #[arg(long)]
    pub(crate) json: bool,
    /// Print each pass's time and what it changed, on stderr
    #[arg(short, long)]
    pub(crate) verbose: bool,
    #[command(flatten)]
    target: ipu::TargetArgs,
}

/// A model with what the command line says of its inputs.
pub(crate) struct Job {
    pub(crate) model: Model,
    pub(crate) options: Options,
    pub(crate) values: Vec<(String, Data)>,
    /// If it is differentiated, the gradients of its outputs that were given.
    gradients: Option<Vec<(String, Data)>>,
    /// Each output with the input that it becomes.
    states: Vec<(String, String)>,
}

impl ModelArgs {
    pub(crate) fn read_values(&self) -> Result<Vec<(String, Data)>> {
        let mut values =
            self.inputs.as_deref().map_or(Ok(Vec::new()), |path| arrays::read_all(path, self.max_memory))?;
        for (position, (name, value)) in self.input.iter().flatten().enumerate() {
            ensure!(
                self.input.iter().flatten().take(position).all(|(other, _)| other != name),
                "--input gives {name:?} twice"
            );
            values.retain(|(other, _)| other != name);
            if let InputValue::File(path) = value {
                values.push((name.clone(), arrays::read_npy(path, self.max_memory)?));
            }
        }
        Ok(values)
    }

    pub(crate) fn open(&self, mut values: Vec<(String, Data)>) -> Result<Job> {
        for (name, size) in self.dim.iter().flatten() {
            ensure!(
                self.dim.iter().flatten().all(|(other, own)| other != name || own == size),
                "--dim gives {name:?} two sizes"
            );
        }
        let model = Model::open(&self.model)?;
        for input in model.inputs().iter().chain(model.optional_inputs()) {
            if values.iter().all(|(name, _)| *name != input.name) {
                let key = arrays::key_of(&input.name);
                values
                    .iter_mut()
                    .filter(|(name, _)| *name == key)
                    .for_each(|(name, _)| name.clone_from(&input.name));
            }
        }
        values.extend(self.literal_values(&model)?);
        let is_own =
            |name: &str| model.inputs().iter().chain(model.optional_inputs()).any(|input| input.name == name);
        let is_gradient =
            |(name, _): &mut (String, Data)| self.grad && name.ends_with(".grad") && !is_own(name);
        let gradients = values.extract_if(.., is_gradient).collect();
        if let ([(name, _)], [input]) = (&mut values[..], model.inputs())
            && name == arrays::UNNAMED
        {
            name.clone_from(&input.name);
        }
        // A file of training data will do as inputs.
        if values.len() > 1 && !is_own(Batch::LABELS) {
            for (name, _) in values.extract_if(.., |(name, _)| name == Batch::LABELS) {
                output::note(format_args!("note: the array {name:?} is not used"));
            }
        }
        let mut options = Options::default().memory_limit(self.max_memory);
        for (name, value) in &mut values {
            match model.inputs().iter().chain(model.optional_inputs()).find(|input| input.name == *name) {
                Some(input) => *value = converted(value, input)?,
                None => ensure!(
                    name != arrays::UNNAMED,
                    "an array has no name, which will do only as the one value for a model's one input; name it"
                ),
            }
            options = options.value(&*name, value.clone());
        }
        options =
            self.shape.iter().flatten().fold(options, |options, (name, shape)| options.shape(name, shape));
        options = self.dim.iter().flatten().fold(options, |options, (name, size)| options.dim(name, *size));
        options = self
            .state
            .iter()
            .flatten()
            .fold(options, |options, (output, input)| options.state(output, input));
        options = self.threads.into_iter().fold(options, |options, threads| options.threads(threads.into()));
        options = self.budget.into_iter().fold(options, Options::budget);
        options = options.on_progress(output::search_progress());
        options = if self.compact_weights { options.compact_weights() } else { options };
        options = if self.grad { options.gradients() } else { options };
        options = self.simd.into_iter().fold(options, Options::simd);
        options = self.cache_bytes.into_iter().fold(options, Options::cache_bytes);
        options = self.target.ipu_options()?.into_iter().fold(options, Options::ipu);
        Ok(Job {
            model,
            options,
            values,
            gradients: self.grad.then_some(gradients),
            states: self.state.concat(),
        })
    }

    /// The values that were typed out. Only the model says what type they are.
    fn literal_values(&self, model: &Model) -> Result<Vec<(String, Data)>> {
        let mut values = Vec::new();
        for (name, value) in self.input.iter().flatten() {
            let InputValue::Literal(literal) = value else { continue };
            let input = match model.inputs() {
                [only] if name == arrays::UNNAMED => Some(only),
                inputs => inputs.iter().chain(model.optional_inputs()).find(|input| input.name == *name),
            };
            let Some(input) = input else {
                values.push((name.clone(), literal.value(DType::F64, None)?));
                continue;
            };
            let len = |dim: &Dim| match dim {
                Dim::Fixed(len) => Some(*len),
                Dim::Named(name) => self.size_of(name),
                _ => None,
            };
            let given = self.shape_of(&input.name).map(|shape| shape.iter().copied().map(Some).collect());
            let dims: Option<Vec<_>> = given.or_else(|| Some(input.dims.as_ref()?.iter().map(len).collect()));
            let value =
                literal.value(input.dtype, dims.as_deref()).with_context(|| format!("input {input}"))?;
            values.push((name.clone(), value));
        }
        Ok(values)
    }

    /// The size that `--dim` gives to a dimension.
    pub(crate) fn size_of(&self, dimension: &str) -> Option<usize> {
        self.dim.iter().flatten().find(|(name, _)| name == dimension).map(|&(_, size)| size)
    }

    /// The shape that `--shape` gives to an input.
    pub(crate) fn shape_of(&self, input: &str) -> Option<&Shape> {
        self.shape.iter().flatten().find(|(name, _)| name == input).map(|(_, shape)| shape)
    }

    /// What the model is called, for a title.
    pub(crate) fn title(&self) -> String {
        self.model.file_name().unwrap_or_default().to_string_lossy().into()
    }

    /// Refuses a file to write that is the model or one of its inputs.
    pub(crate) fn check_destination(&self, job: &Job, destination: Option<&Path>) -> Result<()> {
        let Some(existing) = destination.and_then(|path| path.canonicalize().ok()) else { return Ok(()) };
        let files = self.input.iter().flatten().filter_map(|(_, value)| value.file());
        let named = [&self.model].into_iter().chain(&self.inputs).chain(files);
        let mut sources = named.map(PathBuf::as_path).chain(job.model.data_files());
        match sources.find(|source| source.canonicalize().is_ok_and(|source| source == existing)) {
            Some(source) => {
                bail!("writing to {} would replace what is being read; choose another file", source.display())
            }
            None => Ok(()),
        }
    }

    pub(crate) fn report_passes(&self, explain: impl FnOnce() -> Explanation) {
        if self.verbose {
            explain().passes.iter().for_each(output::note);
        }
    }
}

/// NumPy makes `float64` and `int64` unless told otherwise, so those are narrowed to what the model takes.
/// So is `float32`, for half precision.
fn converted(value: &Data, input: &DeclaredInput) -> Result<Data> {
    let (from, to) = (value.ty().dtype, input.dtype);
    let is_default = (from == DType::F64 && to.is_float())
        || (from == DType::I64 && to.is_integer())
        || matches!((from, to), (DType::F32, DType::F16 | DType::BF16));
    if from == to || !is_default {
        return Ok(value.clone());
    }
    let narrowed = Data::from_scalars(TensorType::new(to, &value.ty().shape), value.scalars())?;
    let is_lost = |(wide, narrow): &(Scalar, Scalar)| {
        if to.is_float() { wide.to_f64().is_finite() != narrow.to_f64().is_finite() } else { wide != narrow }
    };
    if let Some((wide, _)) = value.scalars().zip(narrowed.scalars()).find(is_lost) {
        bail!("input {input} was given {wide}, which does not fit {to}");
    }
    output::note(format_args!("note: input {:?} was converted from {from} to {to}", input.name));
    Ok(narrowed)
}

impl Job {
    fn is_state(&self, input: &str) -> bool {
        self.states.iter().any(|(_, own)| own == input)
    }

    /// Makes up values if none were given. If some were, all must be: a forgotten mask is not to be guessed.
    pub(crate) fn complete_values(&mut self) -> Result<()> {
        let inputs =
            self.model.inputs_for(&self.options).into_iter().zip(self.model.input_types(&self.options)?);
        let lacking = inputs.filter(|(input, _)| {
            self.values.iter().all(|(name, _)| *name != input.name) && !self.is_state(&input.name)
        });
        let lacking: Vec<_> = lacking.collect();
        let names: Vec<_> = lacking.iter().map(|(input, _)| input.to_string()).collect();
        ensure!(
            self.values.is_empty() || names.is_empty(),
            "no value was given for {}; add each to --inputs, or with --input",
            names.join(", ")
        );
        let (mut random, is_made_up) = (fastrand::Rng::with_seed(0), self.values.is_empty());
        let mut made_up = |ty: TensorType| {
            let is_float = ty.dtype.is_float();
            let element =
                || if is_float { Scalar::Float(2.0 * random.f64() - 1.0) } else { random.bool().into() };
            Data::from_scalars(ty, std::iter::repeat_with(element))
        };
        for (input, ty) in lacking {
            let value = made_up(ty).with_context(|| format!("input {:?}", input.name))?;
            self.values.push((input.name.clone(), value));
        }
        let Some(mut given) = self.gradients.take() else { return Ok(()) };
        for (name, ty) in self.model.gradient_inputs(&self.options)? {
            let value = match given.extract_if(.., |(own, _)| *own == name).next() {
                Some((_, value)) => converted(&value, &DeclaredInput::fixed(&name, &ty))?,
                None if is_made_up => made_up(ty)?,
                None => Data::from_scalars(ty, [])?,
            };
            self.values.push((name, value));
        }
        // Setting one that the model does not have says which it has.
        self.values.extend(given);
        Ok(())
    }

    /// Says so if the values were made up. It comes after compiling, so that a refusal is the only message.
    pub(crate) fn mention_made_up(&self, args: &ModelArgs) {
        if args.inputs.is_none() && args.input.is_empty() && !self.values.is_empty() {
            output::note("note: no inputs were given, so they are seeded random values (integers 0 or 1)");
        }
    }

    /// Interprets one step. States come from the outputs of the last, if there was one.
    pub(crate) fn evaluate(&self, last: &[(String, Data)]) -> Result<Vec<(String, Data)>> {
        let mut values = self.values.clone();
        for (input, ty) in
            self.model.inputs_for(&self.options).into_iter().zip(self.model.input_types(&self.options)?)
        {
            let Some((output, _)) = self.states.iter().find(|(_, own)| *own == input.name) else { continue };
            let carried = last.iter().find(|(name, _)| name == output).map(|(_, value)| value.clone());
            let given = values.extract_if(.., |(name, _)| *name == input.name).next().map(|(_, value)| value);
            values.push((
                input.name.clone(),
                carried.or(given).map_or_else(|| Data::from_scalars(ty, []), Ok)?,
            ));
        }
        Ok(self.model.evaluate(&self.options, &values)?)
    }

    /// Sets the inputs. The states are set only before the first run.
    pub(crate) fn fill(&self, instance: &mut Instance<'_>, is_first: bool) -> Result<()> {
        let mut values = self.values.iter().filter(|(name, _)| is_first || !self.is_state(name));
        Ok(values.try_for_each(|(name, value)| instance.set_input_data(name, value))?)
    }
}

/// What to type to get past an error, where the library cannot know.
pub(crate) fn advice(error: &anyhow::Error) -> &'static str {
    match error.downcast_ref() {
        Some(popfit::Error::Import(onnx_io::Error::Unbound(_))) => {
            "; give them with --dim NAME=SIZE, --shape INPUT=1x128 or --inputs"
        }
        Some(popfit::Error::Import(onnx_io::Error::NeedsValues { .. })) => {
            "; give it with --inputs or --input"
        }
        Some(popfit::Error::Backend(host_backend::Error::Kernel(kernels::Error::OutOfMemory(_)))) => {
            "; `popfit plan` shows what needs them"
        }
        Some(popfit::Error::Backend(host_backend::Error::Graph(transforms::Error::OverBudget {
            ..
        }))) => "; more --threads tend to need more",
        Some(popfit::Error::OverLimit { .. }) => "; --max-memory sets the limit",
        Some(popfit::Error::Ipu(error)) => ipu::advice(error),
        _ => "",
    }
}
