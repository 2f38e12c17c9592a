//! From a model to a trainer.

use std::collections::BTreeSet;

use ir_core::Data;
use onnx_io::Bindings;
use ops::Graph;
use transforms::{Lora, PassLog};

use super::adapters::{Adapter, Sites};
use super::batch::{Batch, Port};
use super::buckets::Buckets;
use super::checkpoint;
use super::config::Training;
use super::divergence::is_finite;
use super::engine::TrainingEngine;
use super::error::TrainError;
use super::selection::{self, ParameterRole, TensorStatus};
use super::statistics::Statistics;
use super::trainer::Trainer;
use crate::model::{Source, check_tensors};
use crate::{Compiled, Error, Model, Options};

/// What an MPI library is taken to hold, with its shared memory.
const MPI_BYTES: usize = 32 << 20;
/// A weight is copied in so many elements at a time, so that the file's pages can go back as it is read.
const CHUNK: usize = 1 << 18;
/// What that leaves resident at most, as does writing the model out again.
const MAPPED_BYTES: usize = 4 << 20;

impl Model {
    /// Compiles the forward pass, the loss, the backward pass and the update, and loads the weights.
    ///
    /// The options give the shapes of one batch. A budget limits the arena, which leaves out the weights and what the
    /// optimiser keeps.
    ///
    /// From now on the model maps a temporary copy of each of its files, if there is ample room for one, so that
    /// training does not depend on what becomes of them.
    pub fn trainer(&self, options: &Options, training: &Training) -> Result<Trainer, Error> {
        self.source.snapshot().read(|| self.trainer_unchecked(options, training))
    }

    /// Refuses a kind of file that cannot be trained.
    pub(crate) fn check_trainable(&self) -> Result<(), Error> {
        if !self.entries().is_empty() {
            return Err(Error::NeedsModel("trained".into()));
        }
        let why = "a TensorFlow Lite model cannot be trained; train the ONNX or the framework's own model";
        self.tflite.as_ref().map_or(Ok(()), |_| Err(TrainError::BadSettings(why.into()).into()))
    }

    fn check_options(&self, options: &Options, training: &Training) -> Result<(), Error> {
        self.check_trainable()?;
        let has_labels = self.inputs_for(options).iter().any(|input| input.name == Batch::LABELS);
        refuse(if options.is_for_mcu {
            "a microcontroller only runs models; train on the host"
        } else if !options.states.is_empty() || !options.kept.is_empty() {
            "training carries no states and keeps no inputs: each batch gives every input"
        } else if options.gradients {
            "training takes no gradients of the outputs, and gives none of the inputs"
        } else if has_labels && training.objective.loss.has_labels() {
            "the model has an input called \"labels\"; if its first output is its own loss, the loss to ask for is \"output\""
        } else if options.ipu.is_some() && (training.world.is_some() || !training.validated.is_empty()) {
            "simulated IPUs take no validation data and no MPI ranks; train on the host for those"
        } else {
            return Ok(());
        })
    }

    fn trainer_unchecked(&self, options: &Options, training: &Training) -> Result<Trainer, Error> {
        self.check_options(options, training)?;
        let products = match (&self.source, training.lora) {
            (Source::Onnx(model), Some(_)) => model.quantised_products(),
            _ => Vec::new(),
        };
        let (mut tensors, mut log) =
            (selection::select(&self.source, training, &products)?, PassLog::default());
        let (training, mut options) = (&mut training.clone(), options.clone());
        training.lora.iter_mut().for_each(|lora| lora.seed = options.seed.unwrap_or(0));
        if let Some(world) = training.world {
            options = options.or_threads(world.cores()).reserve(Buckets::MEMORY_BYTES + MPI_BYTES);
        }
        if options.counts_process {
            options = options.reserve(MAPPED_BYTES);
        }
        let trained = tensors.iter().filter(|tensor| tensor.role == ParameterRole::Trained);
        let mut importer = Importer {
            model: self,
            options: options.for_importing(),
            trained: trained.map(|tensor| tensor.name.clone()).collect(),
            sites: training.lora.map(|lora| Sites::new(lora, &tensors, products)),
        };
        let (graph, statistics, mut adapters) = log.run("import", || {
            let imported = importer.import(options.bindings.clone().batch_statistics())?;
            let summary = format!("{} ops", imported.0.nodes().count());
            Ok::<_, Error>((imported, summary))
        })?;
        training.objective.reported = statistics.outputs().cloned().collect();
        let validated = training.validated.iter().map(|shapes| {
            let (mut objective, mut bindings) = (training.objective.clone(), options.bindings.clone());
            if let Some(own) = shapes {
                (bindings, objective.label_shape) = own.clone();
            }
            Ok((importer.import(bindings.inference_mode())?.0, objective))
        });
        let validated = validated.collect::<Result<_, Error>>()?;
        importer.trained.extend(adapters.iter().flat_map(|adapter| Lora::factor_names(&adapter.name)));
        let (inputs, has_dropout) = (
            graph.inputs().len(),
            graph.inputs().iter().any(|&input| graph[input].name() == ops::RANDOM_KEY),
        );
        let (mut engine, initial) = match &options.ipu {
            None => {
                TrainingEngine::on_host(self, (graph, validated), &importer.trained, &options, training, log)
            }
            Some(ipus) => TrainingEngine::on_ipus(&graph, &importer.trained, ipus, &options, training, log),
        }
        .map_err(alike_on_all_targets)?;

        let mut reached = load_all(&mut engine, &initial)?;
        adapters.retain(|adapter| reached.contains(&Lora::factor_names(&adapter.name)[0]));
        reached.extend(adapters.iter().map(|adapter| adapter.name.clone()));
        for tensor in tensors.iter_mut().filter(|own| {
            matches!(own.role, ParameterRole::Trained | ParameterRole::Adapted)
                && !reached.contains(&own.name)
        }) {
            tensor.role = ParameterRole::Unreached;
        }
        let factors = engine.learned.iter().filter(|_| training.lora.is_some());
        tensors.extend(factors.map(|own| TensorStatus::new(&own.name, &own.ty, ParameterRole::Trained)));
        let loss = training.objective.loss;
        let given = |compiled: &Compiled| {
            Port::all(
                compiled
                    .0
                    .inputs
                    .iter()
                    .filter(|slot| !slot.is_state && !statistics.outputs().any(|own| *own == slot.name)),
                loss,
            )
        };
        Ok(Trainer {
            source: self.source.clone(),
            files: self.source.files(),
            fingerprint: checkpoint::fingerprint(&self.source),
            training: training.clone(),
            tensors,
            adapters,
            has_dropout,
            ports: Port::all(
                engine.compiled.0.inputs[..inputs + usize::from(loss.has_labels())].iter(),
                loss,
            ),
            validation_ports: engine.validators.iter().map(given).collect(),
            engine,
            statistics,
            steps: 0,
            examples: 0,
            is_corrupted: false,
            history: Default::default(),
        })
    }
}

fn refuse<T>(why: &str) -> Result<T, Error> {
    Err(TrainError::BadSettings(why.into()).into())
}

/// Makes the graphs of one model, with the same parameters.
struct Importer<'a> {
    model: &'a Model,
    options: Options,
    trained: BTreeSet<String>,
    sites: Option<Sites>,
}

impl Importer<'_> {
    fn import(&self, bindings: Bindings) -> Result<(Graph, Statistics, Vec<Adapter>), Error> {
        let bindings = self
            .sites
            .iter()
            .fold(self.trained.iter().fold(bindings, Bindings::parameter), |bindings, sites| {
                sites.bind(bindings)
            });
        let (mut graph, statistics) = if let Source::Onnx(model) = &self.model.source {
            let imported = model.import(&bindings, &self.options.registry)?;
            check_tensors(imported.ir.main(), &self.options)?;
            (transforms::inline_calls(&imported.ir)?, Statistics::new(imported.statistics))
        } else {
            let mut options = self.options.clone();
            options.bindings = bindings;
            (transforms::inline_calls(&self.model.import_forward(&options)?.0)?, Statistics::default())
        };
        let ends =
            graph.inputs().iter().copied().chain(graph.outputs().iter().take(1).map(|output| output.tensor));
        if let Some(ranged) = ends.map(|end| &graph[end]).find(|end| end.shape().is_ranged()) {
            let (name, ty) = (ranged.name(), ranged.ty());
            return refuse(&format!(
                "training takes batches of one shape, but {name:?} is {ty}, which varies"
            ));
        }
        let adapters = self.sites.as_ref().map_or(Ok(Vec::new()), |sites| sites.adapt(&mut graph))?;
        Ok((graph, statistics, adapters))
    }
}

/// Gives each trained tensor its first value, and gives their names.
fn load_all(engine: &mut TrainingEngine, initial: &[Data]) -> Result<BTreeSet<String>, Error> {
    let mut names = BTreeSet::new();
    for (number, value) in initial.iter().enumerate() {
        let (name, bytes) = (engine.learned[number].name.clone(), engine.learned[number].kept[0].clone());
        let bytes = &mut engine.memory_mut()[bytes];
        load(value, bytes);
        if !is_finite(value.ty().dtype, bytes) {
            return refuse(&format!("{name:?} is not finite, so it cannot be trained; freeze it"));
        }
        if let Some(name) = names.replace(name) {
            return refuse(&format!("two parameters are called {name:?}"));
        }
    }
    Ok(names)
}

fn alike_on_all_targets(error: Error) -> Error {
    let (Error::Backend(host_backend::Error::Graph(cause)) | Error::Ipu(ipu_backend::Error::Graph(cause))) =
        &error
    else {
        return error;
    };
    match cause {
        transforms::Error::Training(_) => TrainError::BadSettings(cause.to_string()).into(),
        transforms::Error::Loss(_) => TrainError::BadLoss(cause.to_string()).into(),
        transforms::Error::ClassAxis { .. } => TrainError::UnknownClassAxis(cause.to_string()).into(),
        _ => error,
    }
}

fn load(value: &Data, bytes: &mut [u8]) {
    let size = value.ty().dtype.size();
    for (number, bytes) in bytes.chunks_mut(CHUNK * size).enumerate() {
        if let Some(chunk) = value.flat_slice(number * CHUNK..number * CHUNK + bytes.len() / size) {
            bytes.copy_from_slice(chunk.bytes());
            chunk.evict();
        }
    }
}
