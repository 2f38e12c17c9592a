//! Programs that train.
//!
//! Each micro-batch goes forward through the stages and back over the same IPUs, and adds its gradients to sums
//! on the tiles. The [`Update`] runs once they all have, so every micro-batch sees the same weights.

use std::collections::BTreeSet;

use ir_core::{Data, Output, TensorId};
use ops::{Graph, Ir};
use topocons::TopoCons;
use transforms::{LossGraph, Objective, Optimizer, PassLog, TrainingGraph};

use crate::compile::{Attempt, Search, prepare};
use crate::plan::Planner;
use crate::{Error, Message, Options, Program, expand};

/// What a program is to learn, and how.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TrainingConfig {
    /// The loss of one run, with all its micro-batches.
    pub objective: Objective,
    /// What updates the weights.
    pub optimizer: Optimizer,
    /// The names of the parameters that are trained.
    pub parameters: BTreeSet<String>,
}

impl TrainingConfig {
    /// Trains the parameters of these names.
    pub fn new(objective: Objective, optimizer: Optimizer, parameters: BTreeSet<String>) -> Self {
        Self { objective, optimizer, parameters }
    }
}

/// The part of a program that changes its weights.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Update {
    /// Its steps, which end by setting the sums to zero.
    pub steps: Vec<usize>,
    /// The tensors that it trains.
    pub tensors: Vec<Trained>,
    /// How many classes there are, if the labels are class numbers.
    pub classes: Option<usize>,
    /// The variables that the host puts the optimiser's rates in.
    pub(crate) rates: Vec<usize>,
}

/// A tensor that is trained where it lies on the tiles.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Trained {
    /// Its name.
    pub name: String,
    /// Its first value.
    pub initial: Data,
    /// Itself, each of its moments, and the sum of its gradients.
    pub(crate) parts: Vec<Part>,
}

#[derive(Clone, Debug)]
pub(crate) struct Part {
    /// A weight has one on each IPU that reads it.
    pub(crate) variables: Vec<usize>,
    /// What brings it to the host.
    pub(crate) download: Message,
}

/// The graphs that lowering makes an [`Update`] from.
pub(crate) struct TrainingGraphs {
    pub(crate) backward: LossGraph,
    pub(crate) update: TrainingGraph,
}

impl TrainingGraphs {
    /// The outputs of the backward graph that go to the host. The gradients stay on the tiles.
    pub(crate) fn returned<'g>(&self, graph: &'g Graph) -> impl Iterator<Item = &'g Output> + use<'g> {
        graph.outputs()[..1].iter().chain(&graph.outputs()[1 + self.backward.trained().len()..])
    }
}

impl Program {
    /// Compiles the training of a model whose calls have been [inlined](transforms::inline_calls).
    ///
    /// The program's inputs are the model's and then the labels. Its outputs are the loss of each micro-batch, and
    /// those that the objective reports. A run only adds up gradients; [`Simulator::update`](crate::Simulator::update) applies them.
    ///
    /// # Errors
    /// As for [`compile`](Self::compile) and [`LossGraph::new`]. Weights that are trained cannot be streamed.
    pub fn compile_training(
        model: &Graph,
        lesson: &TrainingConfig,
        options: &Options,
        log: &mut PassLog,
    ) -> Result<Self, Error> {
        options.check()?;
        if options.phases {
            return Err(Error::BadOptions(
                "training keeps its weights on the tiles, so it takes no phases".into(),
            ));
        }
        let (outputs, mut model) = (model.outputs(), model.clone());
        let reported =
            outputs.iter().skip(1).filter(|output| lesson.objective.reported.contains(&output.name));
        model.clear_outputs();
        for output in outputs.iter().take(1).chain(reported) {
            model.add_output(&output.name, output.tensor)?;
        }
        transforms::simplify(&mut model)?;
        let prepared = prepare(&model, options, log)?;
        Search::new(options, Some(lesson), log).run(&prepared, &[false])
    }

    /// What changes its weights, if it trains.
    pub fn update(&self) -> Option<&Update> {
        self.update.as_ref()
    }

    pub(crate) fn update_steps(&self) -> impl Iterator<Item = usize> {
        self.update.iter().flat_map(|update| &update.steps).copied()
    }
}

impl Attempt {
    pub(crate) fn compile_training(
        self,
        forward: Graph,
        lesson: &TrainingConfig,
        options: &Options,
        log: &mut PassLog,
    ) -> Result<Program, Error> {
        let course = log.run("autodiff", || {
            let course = self.course(forward, lesson, options)?;
            let summary = format!("{} gradients", course.backward.trained().len());
            Ok::<_, Error>((course, summary))
        })?;
        let mut graph = course.backward.graph().clone();
        expand::expand(&mut graph, &options.machine)?;
        let whole = |name: &str, tensor: TensorId| {
            let mut ty = graph[tensor].ty().clone();
            ty.shape.iter_mut().take(1).for_each(|len| *len *= options.micro_batches);
            (name.to_owned(), ty)
        };
        let inputs = graph.inputs().iter().map(|&input| whole(graph[input].name(), input)).collect();
        let outputs = course.returned(&graph).map(|output| whole(&output.name, output.tensor)).collect();
        Ok(Program {
            inputs,
            outputs,
            ..self.compile(graph.try_into()?, options, false, Some(&course), log)?
        })
    }

    /// The forward pass is spread over the IPUs first, so that each backward op can follow its forward op.
    fn course(
        self,
        mut forward: Graph,
        lesson: &TrainingConfig,
        options: &Options,
    ) -> Result<TrainingGraphs, Error> {
        let (mut sharded, mut planner) =
            (Ir::try_from(forward.clone())?, Planner::new(&options.machine, self.thrift));
        let mut sharding = self.sharding(&sharded, options, false, &mut planner)?;
        sharding.weight_limit /= 2 + lesson.optimizer.moments().len();
        transforms::shard(&mut sharded, &TopoCons::new(), &sharding)?;
        for op in forward.ops_since(0) {
            forward.set_placement(op, sharded.main()[op].placement())?;
        }

        let mut objective = lesson.objective.clone();
        objective.batches = objective.batches.saturating_mul(options.micro_batches);
        if let Some(shape) = objective.label_shape.as_mut().filter(|_| options.micro_batches > 1) {
            if !shape.first().is_some_and(|len| len.is_multiple_of(options.micro_batches)) {
                let count = options.micro_batches;
                return Err(Error::BadOptions(format!(
                    "the labels, {shape}, cannot be cut into {count} micro-batches"
                )));
            }
            shape[0] /= options.micro_batches;
        }
        let backward = LossGraph::new(&forward, &lesson.parameters, &objective)?;
        Ok(TrainingGraphs { update: TrainingGraph::updating(&backward, &lesson.optimizer)?, backward })
    }
}
