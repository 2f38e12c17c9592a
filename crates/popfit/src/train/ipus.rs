//! Compiling a training step for simulated IPUs.

use std::collections::BTreeSet;

use ipu_backend::{Program, TrainingConfig};
use ir_core::Data;
use kernels::Pages;
use ops::Graph;
use transforms::PassLog;

use super::config::Training;
use super::engine::{Parameter, TrainingEngine, Update};
use super::ranks::Share;
use crate::compiled::{Engine, Parts};
use crate::simulated::Simulated;
use crate::{Compiled, Error, Explanation, Options};

impl TrainingEngine {
    /// As [`on_host`](Self::on_host).
    pub(super) fn on_ipus(
        model: &Graph,
        wanted: &BTreeSet<String>,
        ipus: &ipu_backend::Options,
        options: &Options,
        training: &Training,
        mut log: PassLog,
    ) -> Result<(Self, Vec<Data>), Error> {
        let lesson = TrainingConfig::new(training.objective.clone(), training.optimizer, wanted.clone());
        let simulated = Simulated::of(model, ipus, options, |ipus| {
            Program::compile_training(model, &lesson, ipus, &mut log)
        })?;
        let (mut learned, mut initial, mut end) = (Vec::new(), Vec::new(), 0);
        for tensor in simulated.program.update().into_iter().flat_map(|update| &update.tensors) {
            let ty = tensor.initial.ty();
            let mut reserve = || {
                end += ty.byte_len();
                end - ty.byte_len()..end
            };
            let kept = (0..=training.optimizer.moments().len()).map(|_| reserve()).collect();
            learned.push(Parameter { name: tensor.name.clone(), ty: ty.clone(), kept, sum: reserve() });
            initial.push(tensor.initial.clone());
        }
        let tiles = simulated.program.tiles().iter().map(|tile| tile.data_bytes);
        options.check_memory(tiles.fold(end, usize::saturating_add), || {
            "training on the simulated tiles".into()
        })?;
        let classes = simulated.program.update().and_then(|update| update.classes);
        let (explanation, outputs) =
            (Explanation::simulated(&simulated, &log), 1 + training.objective.reported.len());
        let compiled = Compiled::new(Parts::new(Engine::Ipu(simulated), outputs, explanation, options));
        let update = Update::Tiles { copy: Pages::zeroed(end)?, is_on_tiles: false };
        let (instance, arena_bytes) = (compiled.instance()?, compiled.explain().arena_bytes);
        let inputs =
            &compiled.0.inputs[..model.inputs().len() + usize::from(training.objective.loss.has_labels())];
        let mut lens = inputs.iter().filter_map(|slot| slot.ty.shape.first().copied());
        let batch = if training.objective.loss.has_labels() { lens.next_back() } else { lens.next() };
        let (share, (validators, selected, exchange, weight_bytes)) =
            (Share::new(training, batch.unwrap_or(1))?, Default::default());
        let mut engine = Self {
            compiled,
            instance,
            update,
            validators,
            selected,
            share,
            exchange,
            learned,
            classes,
            arena_bytes,
            weight_bytes,
        };
        engine.weight_bytes = engine.compiled.weight_bytes().saturating_sub(engine.optimizer_bytes());
        Ok((engine, initial))
    }
}
