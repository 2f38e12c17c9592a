//! Compiling a training step for the host, with the other programs that work in its memory.

use std::collections::BTreeSet;

use host_backend::{Plan, WeightCache};
use ir_core::Data;
use kernels::ThreadPool;
use ops::Graph;
use runtime::Runner;
use transforms::{Budget, LossGraph, Objective, PassLog, TrainingGraph, order_exchanges};

use super::buckets::Buckets;
use super::config::Training;
use super::engine::{Parameter, TrainingEngine, Update};
use super::ranks::{Share, Traffic, agree};
use crate::compile::Planned;
use crate::instance::Memory;
use crate::slot::Slot;
use crate::{Arena, Error, Instance, MemoryUse, Model, Options};

/// Under a limit, validation streams its weights if they would take more than 1/N of it. That leaves the room to training.
const VALIDATION_SHARE: usize = 8;

/// A model in inference mode, and its loss.
pub(super) type Validated = (Graph, Objective);

/// Plans the programs of one trainer alike.
struct Planner {
    /// What is reserved grows with each program beside the main one.
    options: Options,
    unpacked: BTreeSet<String>,
}

/// A plan, with the names of the inputs that take its rates.
type Rated = ((Plan, MemoryUse), Vec<String>);

impl Planner {
    fn backend(&self, step: &TrainingGraph) -> host_backend::Options {
        let mut backend = host_backend::Options::new(self.options.machine());
        (backend.storage.states, backend.budget) = (step.states.clone(), self.options.budget);
        (backend.progress, backend.unpacked) = (self.options.progress.clone(), self.unpacked.clone());
        backend
    }

    fn plan(&self, step: TrainingGraph, options: &Options, log: &mut PassLog) -> Result<Rated, Error> {
        let mut backend = self.backend(&step);
        order_exchanges(&step.graph, &mut backend.storage.constraints)?;
        let rates = step.rates.iter().map(|&rate| step.graph[rate].name().to_owned()).collect();
        Ok((options.plan(step.graph, backend, log)?, rates))
    }

    fn reserve(&mut self, bytes: usize) {
        self.options = self.options.clone().reserve(bytes);
    }

    fn validator(&self, step: &TrainingGraph, budget: Budget) -> Result<Plan, Error> {
        let mut backend = self.backend(step);
        let weights: usize = step
            .graph
            .tensors()
            .filter_map(|(id, _)| transforms::Weight::of(&step.graph, id).filter(|own| own.root == id))
            .map(|own| own.data.bytes().len())
            .sum();
        let room =
            self.options.memory_limit.map(|limit| limit / VALIDATION_SHARE).filter(|&room| weights > room);
        (backend.budget, backend.piece_bytes) = (budget, room.map(|room| room / VALIDATION_SHARE));
        Ok(Plan::new(step.graph.clone(), &backend, &mut PassLog::default())?)
    }
}

impl TrainingEngine {
    /// Also gives the first value of each trained tensor, which is still to be loaded.
    pub(super) fn on_host(
        source: &Model,
        (model, validated): (Graph, Vec<Validated>),
        wanted: &BTreeSet<String>,
        options: &Options,
        training: &Training,
        mut log: PassLog,
    ) -> Result<(Self, Vec<Data>), Error> {
        let whole = log.run("autodiff", || {
            let backward = LossGraph::new(&model, wanted, &training.objective)?;
            let summary =
                format!("{} ops, {} gradients", backward.graph().nodes().count(), backward.trained().len());
            Ok::<_, Error>((backward, summary))
        })?;
        drop(model);
        let share = Share::new(training, training.batch_of(whole.graph(), whole.graph().inputs()).1)?;
        let (backward, whole_nodes) = share.of_graph(whole, training)?;
        let (optimizer, has_sums) =
            (&training.optimizer, training.objective.batches > 1 || training.world.is_some());
        let step = if has_sums {
            TrainingGraph::accumulating(&backward, optimizer)
        } else {
            TrainingGraph::whole(&backward, optimizer)
        }?;
        let exchanges = order_exchanges(&step.graph, &mut Default::default())?;
        training.world.map_or(Ok(()), |world| {
            agree(world, &[("the exchanges that they compiled", &format!("{exchanges:?}"))])
        })?;

        let mut planner = Planner { options: options.clone(), unpacked: backward.read_twice() };
        let mut validators = Vec::new();
        for (model, objective) in validated {
            let graph = step.validating(&backward, &model, &objective)?;
            let plan = planner.validator(&graph, options.budget)?;
            planner.reserve(plan.footprint().total() - plan.arena_bytes());
            validators.push((graph, plan));
        }
        let update = has_sums.then(|| {
            planner.plan(
                TrainingGraph::updating(&backward, optimizer)?,
                &options.for_importing(),
                &mut PassLog::default(),
            )
        });
        if let Some(Ok(((update, memory), _))) = &update {
            planner.reserve(memory.total() - memory.process - memory.buffers - update.learned_bytes());
        }
        // A refusal names the least size that both can meet.
        let (((main, memory), rates), update) =
            match (planner.plan(step, &planner.options, &mut log), update.transpose()) {
                (Err(main), Err(update)) if main.least_budget().is_some() => {
                    return Err(std::cmp::max_by_key(update, main, Error::least_budget));
                }
                (main, update) => (main?, update?),
            };
        let within_main = |(graph, plan): (TrainingGraph, Plan)| match options.memory_limit.is_some()
            && plan.arena_bytes() > main.arena_bytes()
        {
            true => planner.validator(&graph, Budget::Bytes(main.arena_bytes() - main.learned_bytes())),
            false => Ok(plan),
        };
        let validators = validators.into_iter().map(within_main).collect::<Result<Vec<_>, _>>()?;
        let others = validators.iter().chain(update.as_ref().map(|((plan, _), _)| plan));
        let memory_bytes = others.map(Plan::arena_bytes).fold(main.arena_bytes(), usize::max);
        options.for_importing().check_memory(memory_bytes.saturating_add(main.weight_bytes()), || {
            "the arena with the weights and the optimiser's state".into()
        })?;

        let learned = parameters(&main, &backward, 1 + optimizer.moments().len(), has_sums);
        let exchange = training.world.map(|world| {
            let sums = Vec::from_iter(learned.iter().map(|own| (own.ty.dtype, own.sum.clone())));
            let traffic = Traffic {
                ranks: world.ranks(),
                gradient_bytes: sums.iter().map(|(_, bytes)| bytes.len()).sum(),
                exchanges: exchanges.len() * share.batches.len(),
                exchange_bytes: exchanges.iter().map(|[_, bytes]| bytes).sum::<usize>() * share.batches.len(),
                whole_nodes,
            };
            (Buckets::new(world, main.program(), &sums), traffic)
        });
        let initial: Vec<_> = backward.trained().iter().map(|(_, value)| value.clone()).collect();
        let weight_bytes =
            main.weight_bytes() + initial.iter().map(|value| value.bytes().len()).sum::<usize>();
        let (arena_bytes, classes) = (memory_bytes - main.learned_bytes(), backward.classes());
        drop(backward);

        let (options, cache) = (&planner.options, WeightCache::default());
        let update = update.map_or(Ok(Update::Within { rates }), |update| apart(update, options))?;
        let planned = Planned::new((main, memory), &[], 1 + training.objective.reported.len(), options, log)?;
        let packed = planned.pack(source, &cache, options)?;
        let load = |plan: Plan| {
            let (memory, mut own) = (MemoryUse::default().with(plan.footprint()), options.clone());
            (own.memory_limit, own.counts_process, own.reserved) =
                (plan.streams().then(|| memory.total()), false, 0);
            let outputs = plan.program().outputs.len();
            Planned::new((plan, memory), &[], outputs, &own, PassLog::default())?
                .pack(source, &cache, &own)?
                .load(&own)
        };
        let validators = validators.into_iter().map(load).collect::<Result<_, _>>()?;
        let compiled = packed.load(options)?;
        let instance = Instance::new(&compiled, Memory::Owned(Arena::unlimited(memory_bytes)?))?;
        Ok((
            Self {
                compiled,
                instance,
                update,
                validators,
                selected: None,
                share,
                exchange,
                learned,
                classes,
                arena_bytes,
                weight_bytes,
            },
            initial,
        ))
    }
}

/// Each has so many states for its value and its moments.
fn parameters(plan: &Plan, backward: &LossGraph, kept: usize, has_sums: bool) -> Vec<Parameter> {
    let [inputs, _] = Slot::of_program(plan.program());
    let states: Vec<_> = inputs.into_iter().filter(|slot| slot.is_state).map(|slot| slot.bytes).collect();
    let each = states.chunks(kept + usize::from(has_sums)).zip(backward.trained());
    let parameter = each.map(|(bytes, (id, value))| Parameter {
        name: backward.graph()[*id].name().into(),
        ty: value.ty().clone(),
        kept: bytes[..kept].to_vec(),
        sum: bytes.get(kept).cloned().unwrap_or_default(),
    });
    parameter.collect()
}

fn apart(((plan, _), rates): Rated, options: &Options) -> Result<Update, Error> {
    let [inputs, _] = Slot::of_program(plan.program());
    let bytes_of = |name: String| {
        inputs.iter().find(|slot| slot.name == name).map(|slot| slot.bytes.clone()).unwrap_or_default()
    };
    let executable =
        plan.into_executable(&WeightCache::default(), &ThreadPool::new(options.machine().threads()))?;
    Ok(Update::Apart {
        runner: Runner::new(executable.into()).into(),
        rates: rates.into_iter().map(bytes_of).collect(),
    })
}
