//! From a graph to a program that fits.

use ir_core::TensorId;
use ops::{Graph, OpKind, describe};
use transforms::{Budget, FitReport, PassLog};

use crate::attempt::{ATTEMPTS, Attempt};
use crate::training::TrainingGraphs;
use crate::{Error, Options, Overflow, Program, TrainingConfig, captures, expand, split};

impl Program {
    /// Compiles the training of a model whose calls have been [inlined](transforms::inline_calls).
    ///
    /// The program's inputs are the model's and then the labels. Its outputs are the loss of each micro-batch, and
    /// those that the objective reports. A run only adds up gradients; [`Simulator::update`](crate::Simulator::update) applies them.
    ///
    /// # Errors
    /// As for [`compile`](Self::compile) and [`transforms::LossGraph::new`]. Weights that are trained cannot be streamed.
    pub fn compile_training(
        model: &Graph,
        config: &TrainingConfig,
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
            outputs.iter().skip(1).filter(|output| config.objective.reported.contains(&output.name));
        model.clear_outputs();
        for output in outputs.iter().take(1).chain(reported) {
            model.add_output(&output.name, output.tensor)?;
        }
        transforms::simplify(&mut model)?;
        let prepared = prepare(&model, options, log)?;
        Search::new(options, Some(config), log).run(&prepared, &[false])
    }

    /// Compiles a graph whose calls have been [inlined](transforms::inline_calls), and logs each pass.
    ///
    /// # Errors
    /// If its shapes vary, its placement contradicts itself or the options, or it does not fit.
    pub fn compile(graph: &Graph, options: &Options, log: &mut PassLog) -> Result<Self, Error> {
        options.check()?;
        let prepared = prepare(graph, options, log)?;
        let has_phases = graph.nodes().any(|(_, node)| node.placement().execution_phase.is_some());
        let weights =
            graph.tensors().filter_map(|(_, tensor)| tensor.constant()).map(|value| value.bytes().len());
        let must_stream = has_phases || weights.sum::<usize>() / options.ipus > options.machine.bytes();
        let streaming: &[bool] = match (options.phases, must_stream) {
            (false, _) => &[false],
            (true, false) => &[false, true],
            (true, true) => &[true],
        };

        let mut program = Search::new(options, None, log).run(&prepared, streaming)?;
        let port = |name: &str, tensor: TensorId| (name.to_owned(), graph[tensor].ty().clone());
        program.inputs = graph.inputs().iter().map(|&input| port(graph[input].name(), input)).collect();
        program.outputs = graph.outputs().iter().map(|output| port(&output.name, output.tensor)).collect();
        Ok(program)
    }
}

/// Tries ever slower and smaller programs, until one fits the tiles and the budget.
struct Search<'a> {
    options: &'a Options,
    /// What the program is to learn, if it trains.
    config: Option<&'a TrainingConfig>,
    log: &'a mut PassLog,
    /// The smallest so far that fits the tiles.
    least: Option<Program>,
    /// How slow a program may be for [`Budget::Min`].
    allowed_cycles: Option<u64>,
    /// Why the nearest miss did not.
    overflow: Option<Box<Overflow>>,
}

impl<'a> Search<'a> {
    fn new(options: &'a Options, config: Option<&'a TrainingConfig>, log: &'a mut PassLog) -> Self {
        Self { options, config, log, least: None, allowed_cycles: None, overflow: None }
    }

    fn run(&mut self, graph: &Graph, streaming: &[bool]) -> Result<Program, Error> {
        let mut is_done = false;
        for (&streams, attempt) in
            streaming.iter().flat_map(|streams| ATTEMPTS.map(|attempt| (streams, attempt)))
        {
            if !is_done {
                let (graph, training) = self.whole(attempt, graph)?;
                is_done = self.attempt(attempt, (graph, FitReport::default()), training.as_ref(), streams)?;
            }
        }
        if !is_done
            && self.options.budget != Budget::Whole
            && (self.least.is_some()
                || self.overflow.as_ref().is_some_and(|overflow| !overflow.is_due_to_weights()))
        {
            let (graph, training) = self.whole(ATTEMPTS[1], graph)?;
            for rewritten in split::smaller(&graph, &self.options.machine) {
                match self.attempt(ATTEMPTS[1], rewritten, training.as_ref(), streaming.contains(&true)) {
                    Ok(true) => break,
                    // The rewrites know nothing of stages, and may have made data flow to an earlier one.
                    Ok(false) | Err(Error::Graph(transforms::Error::Placement(_))) => {}
                    Err(error) => return Err(error),
                }
            }
        }
        match (self.least.take(), self.options.budget) {
            (Some(program), Budget::Bytes(budget)) if program.max_tile_bytes() > budget => {
                Err(Error::OverBudget {
                    budget,
                    least: program.max_tile_bytes(),
                    peak: Box::new(program.peak),
                })
            }
            (Some(program), _) => Ok(program),
            (None, _) => Err(self.overflow.take().expect("an attempt either fits or overflows").into()),
        }
    }

    /// All that a run computes. In training that is both passes, since splitting only the forward one would save nothing.
    fn whole(&mut self, attempt: Attempt, graph: &Graph) -> Result<(Graph, Option<TrainingGraphs>), Error> {
        let Some(config) = self.config else { return Ok((graph.clone(), None)) };
        let training = self.log.run("autodiff", || {
            let training = attempt.training_graphs(graph.clone(), config, self.options)?;
            let summary = format!("{} gradients", training.backward.trained().len());
            Ok::<_, Error>((training, summary))
        })?;
        let mut graph = training.backward.graph().clone();
        expand::expand(&mut graph, &self.options.machine)?;
        Ok((graph, Some(training)))
    }

    /// Makes one attempt, and says whether that ends the search.
    fn attempt(
        &mut self,
        attempt: Attempt,
        (graph, fit_report): (Graph, FitReport),
        training: Option<&TrainingGraphs>,
        streams: bool,
    ) -> Result<bool, Error> {
        let compiled = match training {
            Some(training) => attempt.compile_training(graph, training, self.options, self.log),
            None => attempt.compile(graph.try_into()?, self.options, streams, None, self.log),
        };
        let program = match compiled {
            Err(Error::DoesNotFit(overflow)) => {
                // One vertex says less than a whole tile of how far the model is from fitting.
                let both = self.overflow.take().into_iter().chain([overflow]);
                self.overflow = both.min_by_key(|overflow| (overflow.is_one_vertex, overflow.needed_bytes));
                return Ok(false);
            }
            outcome => Program { fit_report, ..outcome? },
        };
        let (bytes, cycles) = (program.max_tile_bytes(), program.cycles().total());
        let is_quick = cycles <= *self.allowed_cycles.get_or_insert(cycles.saturating_mul(2));
        let is_least = self.least.as_ref().is_none_or(|least| bytes < least.max_tile_bytes());
        if is_least && (is_quick || self.options.budget != Budget::Min) {
            self.least = Some(program);
        }
        Ok(match self.options.budget {
            Budget::Bytes(budget) => bytes <= budget,
            budget => budget != Budget::Min,
        })
    }
}

/// The graph of one micro-batch, with only ops that the tiles can share.
fn prepare(graph: &Graph, options: &Options, log: &mut PassLog) -> Result<Graph, Error> {
    ops::verify_types(graph)?;
    let mut graph = graph.clone();
    graph.prune();
    if let Some((_, node)) = graph.nodes().find(|(_, node)| matches!(node.op().kind(), OpKind::Call(_))) {
        return Err(Error::NotInlined(describe(&graph, node)));
    }
    check_shapes_are_fixed(&graph)?;
    for op in graph.ops_since(0) {
        let out_of_place = graph[op].op().clone().with_in_place(None);
        *graph.op_mut(op)? = out_of_place;
    }
    if options.micro_batches > 1 {
        graph = log.run("micro-batch", || {
            let summary = format!("one of {}", options.micro_batches);
            transforms::micro_batch(&graph, options.micro_batches).map(|graph| (graph, summary))
        })?;
    }
    log.run("expand", || {
        expand::expand(&mut graph, &options.machine).map(|count| ((), format!("{count} ops written out")))
    })?;
    captures::capture_weights(&mut graph)?;
    ops::verify(&graph.clone().try_into()?)?;
    Ok(graph)
}

fn check_shapes_are_fixed(graph: &Graph) -> Result<(), Error> {
    if let Some((_, tensor)) = graph.tensors().find(|(_, tensor)| tensor.shape().is_ranged()) {
        return Err(Error::Ranged(format!("{:?} is {}", tensor.name(), tensor.ty())));
    }
    graph.nodes().try_for_each(|(_, node)| match node.op().kind() {
        OpKind::Control(control) => control.bodies().iter().try_for_each(check_shapes_are_fixed),
        _ => Ok(()),
    })
}
