//! What runs batches and updates weights, on the host or on simulated IPUs.

use std::collections::BTreeSet;
use std::ops::Range;

use host_backend::WeightCache;
use ipu_backend::{Program, TrainingConfig};
use ir_core::{Data, TensorType};
use kernels::{Pages, ThreadPool};
use ops::Graph;
use runtime::Runner;
use transforms::{LossGraph, PassLog, Rates, TrainingGraph};

use super::config::Training;
use crate::compile::Planned;
use crate::compiled::{Engine, Parts};
use crate::instance::Memory;
use crate::simulated::Simulated;
use crate::slot::Slot;
use crate::{Arena, Compiled, Error, Explanation, Instance, Model, Options};

#[derive(Debug)]
pub(super) struct TrainingEngine {
    pub(super) compiled: Compiled,
    /// What runs a batch.
    pub(super) instance: Instance<'static>,
    update: Update,
    pub(super) learned: Vec<Parameter>,
    pub(super) classes: Option<usize>,
    pub(super) arena_bytes: usize,
    pub(super) weight_bytes: usize,
}

/// Where a trained tensor lies in the engine's [memory](TrainingEngine::memory).
#[derive(Debug)]
pub(super) struct Parameter {
    pub(super) name: String,
    pub(super) ty: TensorType,
    /// Its value, and then each of its moments.
    pub(super) kept: Vec<Range<usize>>,
    /// The sum of its gradients. Empty unless batches are accumulated.
    sum: Range<usize>,
}

/// What changes the weights.
#[derive(Debug)]
enum Update {
    /// The run of a batch, which takes the rates as inputs of these names.
    Within { rates: Vec<String> },
    /// A plan of its own over the same memory, once the batches' gradients have been added up.
    Apart { runner: Box<Runner>, rates: Vec<Range<usize>> },
    /// The end of the IPUs' program. The host keeps a copy of what is learned, to save it from.
    Tiles { copy: Pages, is_on_tiles: bool },
}

impl TrainingEngine {
    /// Also gives the first value of each trained tensor, which is still to be loaded.
    pub(super) fn on_host(
        source: &Model,
        model: &Graph,
        wanted: &BTreeSet<String>,
        options: &Options,
        training: &Training,
        mut log: PassLog,
    ) -> Result<(Self, Vec<Data>), Error> {
        let backward = log.run("autodiff", || {
            let backward = LossGraph::new(model, wanted, &training.objective)?;
            let summary =
                format!("{} ops, {} gradients", backward.graph().nodes().count(), backward.trained().len());
            Ok::<_, Error>((backward, summary))
        })?;
        let plan = |step: TrainingGraph, options: &Options, log: &mut PassLog| -> Result<_, Error> {
            let mut backend = host_backend::Options::new(options.machine());
            (backend.storage.states, backend.budget) = (step.states, options.budget);
            backend.progress = options.progress.clone();
            let rates: Vec<_> = step.rates.iter().map(|&rate| step.graph[rate].name().to_owned()).collect();
            Ok((options.plan(step.graph, backend, log)?, rates))
        };
        let (optimizer, accumulates) = (&training.optimizer, training.objective.batches > 1);
        let (pool, options) = (ThreadPool::new(options.machine().threads()), &mut options.clone());
        let (main, memory_bytes, update) = if accumulates {
            let update = plan(
                TrainingGraph::updating(&backward, optimizer)?,
                &options.for_importing(),
                &mut PassLog::default(),
            );
            if let Ok(((update, memory), _)) = &update {
                *options = options
                    .clone()
                    .reserve(memory.total() - memory.process - memory.buffers - update.learned_bytes());
            }
            let main = plan(TrainingGraph::accumulating(&backward, optimizer)?, options, &mut log);
            // A refusal names the least size that both can meet.
            let ((main, _), ((update, _), rates)) = match (main, update) {
                (Err(main), Err(update)) if main.least_budget().is_some() => {
                    return Err(std::cmp::max_by_key(update, main, Error::least_budget));
                }
                (main, update) => (main?, update?),
            };
            let [inputs, _] = Slot::of_program(update.program());
            let bytes_of =
                |name: String| inputs.iter().find(|slot| slot.name == name).map(|slot| slot.bytes.clone());
            let rates = rates.into_iter().map(|name| bytes_of(name).unwrap_or_default()).collect();
            let bytes = main.0.arena_bytes().max(update.arena_bytes());
            (
                main,
                bytes,
                Update::Apart {
                    runner: Runner::new(update.into_executable(&WeightCache::default(), &pool)?.into())
                        .into(),
                    rates,
                },
            )
        } else {
            let (main, rates) = plan(TrainingGraph::whole(&backward, optimizer)?, options, &mut log)?;
            let bytes = main.0.arena_bytes();
            (main, bytes, Update::Within { rates })
        };
        let (main, memory) = main;
        let total = memory_bytes.saturating_add(main.weight_bytes());
        options
            .for_importing()
            .check_memory(total, || "the arena with the weights and the optimiser's state".into())?;

        let [inputs, _] = Slot::of_program(main.program());
        let states: Vec<_> = inputs.into_iter().filter(|slot| slot.is_state).map(|slot| slot.bytes).collect();
        let kept = 1 + optimizer.moments().len();
        let each = states.chunks(kept + usize::from(accumulates)).zip(backward.trained());
        let learned = each.map(|(bytes, (id, value))| Parameter {
            name: backward.graph()[*id].name().into(),
            ty: value.ty().clone(),
            kept: bytes[..kept].to_vec(),
            sum: bytes.get(kept).cloned().unwrap_or_default(),
        });
        let initial: Vec<_> = backward.trained().iter().map(|(_, value)| value.clone()).collect();
        let weight_bytes =
            main.weight_bytes() + initial.iter().map(|value| value.bytes().len()).sum::<usize>();
        let arena_bytes = memory_bytes - main.learned_bytes();
        let (learned, classes) = (learned.collect(), backward.classes());
        drop((backward, pool));
        let planned = Planned::new((main, memory), &[], 1 + training.objective.reported.len(), options, log)?;
        let compiled = planned.pack(source, &WeightCache::default(), options)?.load(options)?;
        let instance = Instance::new(&compiled, Memory::Owned(Arena::unlimited(memory_bytes)?))?;
        Ok((Self { compiled, instance, update, learned, classes, arena_bytes, weight_bytes }, initial))
    }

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
        let mut engine = Self { compiled, instance, update, learned, classes, arena_bytes, weight_bytes: 0 };
        engine.weight_bytes = engine.compiled.weight_bytes().saturating_sub(engine.optimizer_bytes());
        Ok((engine, initial))
    }

    pub(super) fn optimizer_bytes(&self) -> usize {
        let ranges = self.learned.iter().flat_map(|learned| learned.kept[1..].iter().chain([&learned.sum]));
        ranges.map(Range::len).sum()
    }

    /// Where what is learned lies.
    pub(super) fn memory(&self) -> &[u8] {
        if let Update::Tiles { copy, .. } = &self.update { copy } else { self.instance.arena() }
    }

    pub(super) fn memory_mut(&mut self) -> &mut [u8] {
        let Update::Tiles { copy, is_on_tiles } = &mut self.update else { return self.instance.parts().0 };
        *is_on_tiles = false;
        copy
    }

    /// Leaves nothing in the sums, even if the last step was given up.
    pub(super) fn begin_step(&mut self) -> Result<(), Error> {
        match (&mut self.update, self.instance.parts()) {
            (Update::Tiles { copy, is_on_tiles }, (.., Some(simulator))) => {
                if !std::mem::take(is_on_tiles) {
                    for (tensor, learned) in self.learned.iter().enumerate() {
                        for (part, bytes) in learned.kept.iter().chain([&learned.sum]).enumerate() {
                            simulator.upload(tensor, part, &copy[bytes.clone()])?;
                        }
                    }
                }
            }
            (_, (memory, ..)) => self.learned.iter().for_each(|learned| memory[learned.sum.clone()].fill(0)),
        }
        Ok(())
    }

    /// Runs the batch that has been set, and gives its loss.
    pub(super) fn run_batch(
        &mut self,
        rates: Rates,
        run: &mut dyn FnMut(&mut Instance<'static>) -> Result<(), Error>,
    ) -> Result<f32, Error> {
        if let Update::Within { rates: names } = &self.update {
            names
                .iter()
                .zip(rates.iter().copied())
                .try_for_each(|(name, rate)| self.instance.set_input(name, &[rate]))?;
        }
        run(&mut self.instance)?;
        // A pipeline gives one for each micro-batch.
        let losses = self.instance.output::<f32>("loss")?;
        Ok(losses.iter().sum::<f32>() / losses.len() as f32)
    }

    pub(super) fn end_step(&mut self, rates: Rates) -> Result<(), Error> {
        match (&mut self.update, self.instance.parts()) {
            (Update::Apart { runner, rates: places }, (memory, pool, _)) => {
                for (bytes, rate) in places.iter().zip(rates.iter().copied()) {
                    memory[bytes.clone()].copy_from_slice(&rate.to_ne_bytes());
                }
                runner.run(memory, pool)?;
            }
            (Update::Tiles { copy, is_on_tiles }, (.., Some(simulator))) => {
                simulator.update(rates)?;
                for (tensor, learned) in self.learned.iter().enumerate() {
                    for (part, bytes) in learned.kept.iter().enumerate() {
                        simulator.download(tensor, part, &mut copy[bytes.clone()])?;
                    }
                }
                *is_on_tiles = true;
            }
            _ => {}
        }
        Ok(())
    }
}
