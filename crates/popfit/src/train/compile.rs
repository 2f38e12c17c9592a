//! From a model to a trainer.

use std::collections::BTreeSet;

use ir_core::Data;
use ops::Graph;
use transforms::PassLog;

use super::batch::Batch;
use super::batch::Port;
use super::checkpoint;
use super::config::Training;
use super::engine::TrainingEngine;
use super::error::TrainError;
use super::selection;
use super::selection::ParameterRole;
use super::statistics::Statistics;
use super::trainer::Trainer;
use super::trainer::is_finite;
use crate::model::{Source, check_tensors};
use crate::{Error, Model, Options};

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

    fn trainer_unchecked(&self, options: &Options, training: &Training) -> Result<Trainer, Error> {
        let refuse = |why: &str| Err(TrainError::BadSettings(why.into()).into());
        self.check_trainable()?;

        if options.is_for_mcu {
            return refuse("a microcontroller only runs models; train on the host");
        }
        if !options.states.is_empty() || !options.kept.is_empty() {
            return refuse("training carries no states and keeps no inputs: each batch gives every input");
        }
        if options.gradients {
            return refuse("training takes no gradients of the outputs, and gives none of the inputs");
        }
        if self.inputs_for(options).iter().any(|input| input.name == Batch::LABELS) {
            return refuse("the model has an input called \"labels\"; export it without its loss");
        }
        let (mut tensors, mut log) = (selection::select(&self.source, training)?, PassLog::default());
        let wanted = tensors.iter().filter(|tensor| tensor.role == ParameterRole::Trained);
        let wanted: BTreeSet<_> = wanted.map(|tensor| tensor.name.clone()).collect();
        let mut options = options.clone().reserve(if options.counts_process { MAPPED_BYTES } else { 0 });
        options.bindings = wanted.iter().fold(options.bindings, |bindings, name| bindings.parameter(name));
        let (graph, statistics) = log.run("import", || {
            let (graph, statistics) = self.import_for_training(&options.for_importing())?;
            let summary = format!("{} ops", graph.nodes().count());
            Ok::<_, Error>(((graph, statistics), summary))
        })?;
        let ends =
            graph.inputs().iter().copied().chain(graph.outputs().iter().take(1).map(|output| output.tensor));
        if let Some(ranged) = ends.map(|end| &graph[end]).find(|end| end.shape().is_ranged()) {
            let (name, ty) = (ranged.name(), ranged.ty());
            return refuse(&format!(
                "training takes batches of one shape, but {name:?} is {ty}, which varies"
            ));
        }
        let training = &mut training.clone();
        training.objective.reported = statistics.outputs().cloned().collect();
        let (mut engine, initial) = match &options.ipu {
            None => TrainingEngine::on_host(self, &graph, &wanted, &options, training, log),
            Some(ipus) => TrainingEngine::on_ipus(&graph, &wanted, ipus, &options, training, log),
        }
        .map_err(alike_on_all_targets)?;

        let mut reached = BTreeSet::new();
        for (number, value) in initial.iter().enumerate() {
            let (name, bytes) = (engine.learned[number].name.clone(), engine.learned[number].kept[0].clone());
            let bytes = &mut engine.memory_mut()[bytes];
            load(value, bytes);
            if !is_finite(value.ty().dtype, bytes) {
                return refuse(&format!("{name:?} is not finite, so it cannot be trained; freeze it"));
            }
            if let Some(name) = reached.replace(name) {
                return refuse(&format!("two parameters are called {name:?}"));
            }
        }
        for tensor in
            tensors.iter_mut().filter(|own| wanted.contains(&own.name) && !reached.contains(&own.name))
        {
            tensor.role = ParameterRole::Unreached;
        }
        let labels = graph.inputs().len();
        let ports = engine.compiled.0.inputs[..=labels]
            .iter()
            .enumerate()
            .filter(|(_, slot)| slot.name != ops::RANDOM_KEY)
            .map(|(number, slot)| Port {
                name: if number == labels { Batch::LABELS } else { &slot.name }.into(),
                slot: slot.clone(),
            });
        Ok(Trainer {
            source: self.source.clone(),
            files: self.source.files(),
            fingerprint: checkpoint::fingerprint(&self.source),
            training: training.clone(),
            tensors,
            ports: ports.collect(),
            engine,
            statistics,
            steps: 0,
            examples: 0,
            is_corrupted: false,
            history: Default::default(),
        })
    }

    fn import_for_training(&self, options: &Options) -> Result<(Graph, Statistics), Error> {
        let Source::Onnx(model) = &self.source else {
            return Ok((transforms::inline_calls(&self.import_forward(options)?.0)?, Statistics::default()));
        };
        let imported = model.import(&options.bindings.clone().batch_statistics(), &options.registry)?;
        check_tensors(imported.ir.main(), options)?;
        Ok((transforms::inline_calls(&imported.ir)?, Statistics::new(imported.statistics)))
    }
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
