//! The options of every command that takes a model, and the model and inputs that they come to.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::generate::LanguageModel;
use crate::{Batch, Chunking, DType, Data, Explanation, InputValues, Model, Options, npz};

use crate::cli::limit::Guard;
use crate::cli::output;
use crate::cli::parse::{self, InputValue, List};
use crate::cli::planning::PlanningArgs;
use crate::cli::target::TargetArgs;

#[derive(clap::Args)]
pub(crate) struct ModelArgs {
    /// The ONNX or TensorFlow Lite file, or a program that `compile` saved
    pub(crate) model: PathBuf,
    /// Input values by name, which also fix the shapes
    #[arg(long, value_name = "IN.npz")]
    inputs: Option<PathBuf>,
    /// The value of one input: a file, or numbers as in sr=16000 or ids=[1,2,3]. A model's only input needs no name
    #[arg(long, value_name = "NAME=FILE.npy", value_parser = parse::inputs)]
    input: Vec<List<InputValue>>,
    /// The shape of one input. An axis may have a range, as in x=1x3x32..640x32..640
    #[arg(long, value_name = "NAME=1x128", value_parser = parse::shapes)]
    shape: Vec<List<Vec<RangeInclusive<usize>>>>,
    /// The size of a named dimension, or of several, as in batch=1,seq=128. With a range, as in seq=1..512, one plan
    /// serves every size in it
    #[arg(long, value_name = "NAME=SIZE", value_parser = parse::dims)]
    dim: Vec<List<RangeInclusive<usize>>>,
    /// The bound on a length that depends on data and has none of its own, such as a sum of durations
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i32::MAX.into()))]
    max_length: Option<u32>,
    /// Keep output OUT in input IN's memory, so that it is IN at the next run. It starts as zeros unless given
    #[arg(long, value_name = "OUT=IN", value_parser = parse::states)]
    state: Vec<List<String>>,
    /// Also differentiate: take NAME.grad for each float output (zero if not given), and give it for each float input
    #[arg(long)]
    grad: bool,
    /// The entry point of a saved program [default: the first that takes the inputs]
    #[arg(long, value_name = "NAME")]
    pub(crate) entry: Vec<String>,
    #[command(flatten)]
    pub(crate) planning: PlanningArgs,
    /// Print one JSON object instead of text
    #[arg(long)]
    pub(crate) json: bool,
    /// Print each pass's time and what it changed, on stderr
    #[arg(short, long)]
    pub(crate) verbose: bool,
    #[command(flatten)]
    pub(crate) target: TargetArgs,
}

/// A model with the options and the values that the command line gives it.
pub(crate) struct Job {
    pub(crate) model: Model,
    pub(crate) options: Options,
    pub(crate) inputs: InputValues,
    /// The time that it took to open the model.
    pub(crate) opening: Duration,
}

/// What a model is opened for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// The process keeps to the limit.
    Run,
    /// The same, though it cannot be compiled beforehand.
    RunFromModel,
    /// The limit describes a later run.
    Describe,
    /// The same, and entry points are made and not chosen.
    Compile,
}

impl ModelArgs {
    fn read_values(&self) -> Result<Vec<(String, Data)>> {
        let mut values = self
            .inputs
            .as_deref()
            .map_or(Ok(Vec::new()), |path| npz::read_npz(path, self.planning.array_limit()))?;
        for (position, (name, value)) in self.input.iter().flatten().enumerate() {
            ensure!(
                self.input.iter().flatten().take(position).all(|(other, _)| other != name),
                "--input gives {name:?} twice"
            );
            values.retain(|(other, _)| other != name);
            if let InputValue::File(path) = value {
                values.push((name.clone(), npz::read_npy(path, self.planning.array_limit())?));
            }
        }
        Ok(values)
    }

    /// The language model, if a folder or a context is given.
    pub(crate) fn language_model(&self, context: Option<usize>) -> Result<Option<LanguageModel>> {
        if context.is_none() && !self.model.is_dir() {
            return Ok(None);
        }
        ensure!(
            self.has_only_planning_options(),
            "a language model takes its shapes and states from --context alone"
        );
        Ok(Some(LanguageModel::open(&self.model)?))
    }

    /// Whether it says nothing of inputs, shapes, states or targets.
    fn has_only_planning_options(&self) -> bool {
        let has_shapes = !self.shape.is_empty()
            || !self.dim.is_empty()
            || self.max_length.is_some()
            || !self.entry.is_empty();
        let has_target = !self.target.is_host();
        !(has_shapes
            || has_target
            || self.inputs.is_some()
            || !self.input.is_empty()
            || !self.state.is_empty()
            || self.grad)
    }

    pub(crate) fn open(&self, purpose: Purpose, chunkings: &[Chunking]) -> Result<Job> {
        let mut options = self.options()?;
        if purpose != Purpose::Compile {
            ensure!(self.entry.len() <= 1, "only one --entry can be chosen");
            options = self.entry.iter().fold(options, Options::entry);
        }
        let keeps_limit = matches!(purpose, Purpose::Run | Purpose::RunFromModel) && self.target.is_host();
        let start = Instant::now();
        let guard = keeps_limit.then(|| Guard::new(self.planning.max_memory, purpose == Purpose::Run));
        let model = Model::open(&self.model)?;
        let guard = guard.map(|guard| guard.for_model(&model)).unwrap_or_default();
        let opening = start.elapsed();
        let (inputs, options) =
            guard.reading("reading the inputs", || self.input_values(&model, options, chunkings))?;
        mention_conversions(inputs.conversions());
        Ok(Job { model, options, inputs, opening })
    }

    fn input_values(
        &self,
        model: &Model,
        options: Options,
        chunkings: &[Chunking],
    ) -> Result<(InputValues, Options)> {
        let mut values = self.read_values()?;
        values.extend(self.literal_values(model, &options)?);
        // A file of training data will do as inputs.
        if values.len() > 1
            && model.inputs().iter().chain(model.optional_inputs()).all(|own| own.name != Batch::LABELS)
        {
            for (name, _) in values.extract_if(.., |(name, _)| name == Batch::LABELS) {
                output::note(format_args!("note: the array {name:?} is not used"));
            }
        }
        npz::match_inputs(&mut values, model)?;
        Ok(InputValues::in_chunks(model, options, values, chunkings)?)
    }

    fn options(&self) -> Result<Options> {
        let mut options = self.planning.options();
        for (name, size) in self.dim.iter().flatten() {
            ensure!(
                self.dim.iter().flatten().all(|(other, own)| other != name || own == size),
                "--dim gives {name:?} two sizes"
            );
            options = options.dim_range(name, size.clone());
        }
        options = self
            .shape
            .iter()
            .flatten()
            .fold(options, |options, (name, shape)| options.shape_range(name, shape.clone()));
        options = self.max_length.into_iter().fold(options, |options, len| options.max_length(len as usize));
        options = self
            .state
            .iter()
            .flatten()
            .fold(options, |options, (output, input)| options.state(output, input));
        options = if self.grad { options.gradients() } else { options };
        options = if self.target.is_mcu() { options.mcu() } else { options };
        Ok(self.target.ipu_options()?.into_iter().fold(options, Options::ipu))
    }

    /// The values that were typed out. Only the model says what type they are.
    fn literal_values(&self, model: &Model, options: &Options) -> Result<Vec<(String, Data)>> {
        let mut values = Vec::new();
        for (name, value) in self.input.iter().flatten() {
            let InputValue::Literal(literal) = value else { continue };
            let input = match model.inputs() {
                [only] if name == npz::UNNAMED => Some(only),
                inputs => inputs.iter().chain(model.optional_inputs()).find(|input| input.name == *name),
            };
            let value = match input {
                Some(input) => literal
                    .value(input.dtype, options.known_dims(input).as_deref())
                    .with_context(|| format!("input {input}")),
                None => literal.value(DType::F64, None),
            };
            values.push((name.clone(), value?));
        }
        Ok(values)
    }

    /// Says so if the values are random. It comes after compiling, so that a refusal is the only message.
    pub(crate) fn mention_random_values(&self, inputs: &InputValues) {
        if self.inputs.is_none() && self.input.is_empty() && !inputs.values().is_empty() {
            output::note("note: no inputs were given, so they are seeded random values (integers 0 or 1)");
        }
    }

    /// What the model is called, for a title.
    pub(crate) fn title(&self) -> String {
        self.model.file_name().unwrap_or_default().to_string_lossy().into()
    }

    /// Refuses files to write that cannot be written, or are among the model's, its inputs' and `other_sources`.
    pub(crate) fn check_destinations<'a>(
        &self,
        job: &Job,
        destinations: impl IntoIterator<Item = &'a PathBuf>,
        other_sources: &[&Path],
    ) -> Result<()> {
        let files = self.input.iter().flatten().filter_map(|(_, value)| value.file());
        let named = [&self.model].into_iter().chain(&self.inputs).chain(files).map(PathBuf::as_path);
        let sources: Vec<_> =
            named.chain(job.model.data_files()).chain(other_sources.iter().copied()).collect();
        let destinations: Vec<_> = destinations.into_iter().map(PathBuf::as_path).collect();
        Ok(crate::check_destinations(&destinations, &sources)?)
    }

    pub(crate) fn report_passes(&self, plan: &Explanation) {
        if self.verbose {
            plan.passes.iter().for_each(output::note);
        }
    }
}

impl Job {
    pub(crate) fn complete_inputs(&mut self) -> Result<()> {
        let mentioned = self.inputs.conversions().len();
        self.inputs.complete(&self.model, &self.options)?;
        mention_conversions(&self.inputs.conversions()[mentioned..]);
        Ok(())
    }
}

fn mention_conversions(conversions: &[crate::Conversion]) {
    for crate::Conversion { input, from, to, .. } in conversions {
        output::note(format_args!("note: input {input:?} was converted from {from} to {to}"));
    }
}
