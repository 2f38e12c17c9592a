//! Replacing repeated runs of ops by calls of one subgraph.

use std::collections::BTreeMap;

use ir_core::{GraphId, OpId, Placement, TensorId};
use ops::{Graph, Ir};
use rustc_hash::{FxHashMap, FxHashSet};
use topocons::TopoCons;

use super::order;
use super::recurring::Search;
use crate::{Error, TransformBuilder};

/// Replaces runs of ops that recur in the main graph by calls of one subgraph each, so that their code is held
/// once. Says how many calls it made.
///
/// Ops match by their [`OutlineKey`](ops::OutlineKey) and priority, and runs by their wiring too. A run stays
/// within one stage and phase, and must save more ops than its calls add copies. A call may have to copy its
/// arguments, weights included, so they come to at most `argument_bytes`.
///
/// A constraint within a run goes into the subgraph, and any other to the call.
pub fn outline(ir: &mut Ir, constraints: &mut TopoCons, argument_bytes: usize) -> Result<usize, Error> {
    ops::verify_types(ir.main())?;
    let order = order::by_placement(ir.main(), constraints);
    let mut search = Search::new(ir.main(), &order, argument_bytes)?;
    let repeats: Vec<_> = std::iter::from_fn(|| search.take_best()).collect();

    let mut outliner = Outliner { builder: TransformBuilder::new(ir), names: Vec::new() };
    let mut calls = 0;
    for runs in repeats {
        let results = results(outliner.builder.ir().main(), &runs);
        if results.is_empty() {
            continue;
        }
        let (callee, body) = outliner.subgraph(&runs[0], &results)?;
        for run in runs {
            let call = outliner.call(callee, &run, &results)?;
            let copies: BTreeMap<_, _> = run.into_iter().zip(body.iter().map(|&copy| vec![copy])).collect();
            constraints.transfer_to_subgraph(outliner.builder.ir(), call, &copies)?;
            calls += 1;
        }
    }
    for (op, name) in outliner.names {
        ir.graph_mut(op.graph())?.rename_op(op, name)?;
    }
    for tensor in ir.main().tensors_since(0) {
        if matches!(ir.main()[tensor].source(), ir_core::Source::Pending) && !ir.main()[tensor].is_used() {
            ir.main_mut().remove_tensor(tensor)?;
        }
    }
    Ok(calls)
}

/// The tensors that a run makes, in order.
fn definitions(graph: &Graph, run: &[OpId]) -> Vec<TensorId> {
    run.iter().flat_map(|&op| graph[op].outputs()).copied().collect()
}

/// The tensors that a run takes from outside, in the order first read.
fn arguments(graph: &Graph, run: &[OpId]) -> Vec<TensorId> {
    let mut known: FxHashSet<_> = definitions(graph, run).into_iter().collect();
    run.iter().flat_map(|&op| graph[op].inputs()).copied().filter(|&input| known.insert(input)).collect()
}

/// Which of their [`definitions`] any of the runs must give back.
fn results(graph: &Graph, runs: &[Vec<OpId>]) -> Vec<usize> {
    let mut results = Vec::new();
    for run in runs {
        let inside: FxHashSet<_> = run.iter().collect();
        let leaves = |&(_, tensor): &(usize, TensorId)| {
            graph[tensor].is_output() || graph[tensor].consumers().any(|port| !inside.contains(&port.op))
        };
        results
            .extend(definitions(graph, run).into_iter().enumerate().filter(leaves).map(|(number, _)| number));
    }
    results.sort_unstable();
    results.dedup();
    results
}

struct Outliner<'ir> {
    builder: TransformBuilder<'ir>,
    /// What the new ops are to be called.
    names: Vec<(OpId, String)>,
}

impl Outliner<'_> {
    fn main(&self) -> &Graph {
        self.builder.ir().main()
    }

    fn inner_name(&mut self, outer: TensorId) -> String {
        let stem = self.main()[outer].name().to_owned();
        self.builder.unique_name(&stem)
    }

    /// Finishes the op that made `outputs` as the replacement of a node of this name and priority.
    fn adopt(&mut self, outputs: &[TensorId], name: &str, priority: f32) -> Result<OpId, Error> {
        let op = outputs.first().and_then(|&output| self.builder.producer(output));
        let op = op.ok_or_else(|| ops::Error::Invalid(format!("node {name:?} has no output")))?;
        self.builder.set_priority(op, priority)?;
        self.names.push((op, name.to_owned()));
        Ok(op)
    }

    /// A subgraph that does what the run does, with the copy of each op.
    fn subgraph(&mut self, run: &[OpId], results: &[usize]) -> Result<(GraphId, Vec<OpId>), Error> {
        let callee = self.builder.add_graph("outlined");
        self.builder.enter(callee)?;
        let (mut inner, mut body) = (FxHashMap::default(), Vec::new());
        for argument in arguments(self.main(), run) {
            let (name, ty) = (self.inner_name(argument), self.main()[argument].ty().clone());
            inner.insert(argument, self.builder.input(&name, ty)?);
        }
        for &op in run {
            let node = self.main()[op].clone();
            // The calls may be in several stages and phases, but all are on this device.
            let mut placement = Placement::default();
            placement.virtual_graph = node.placement().virtual_graph;
            self.builder.set_placement(placement);
            let inputs: Vec<_> = node.inputs().iter().map(|input| inner[input]).collect();
            let names: Vec<_> = node.outputs().iter().map(|&output| self.inner_name(output)).collect();
            let outputs = self.builder.multi_output_op(node.op().clone(), &inputs, names)?;
            body.push(self.adopt(&outputs, node.name(), node.priority())?);
            inner.extend(node.outputs().iter().copied().zip(outputs));
        }
        let defined = definitions(self.main(), run);
        results.iter().try_for_each(|&result| self.builder.output(inner[&defined[result]]))?;
        Ok((callee, body))
    }

    fn call(&mut self, callee: GraphId, run: &[OpId], results: &[usize]) -> Result<OpId, Error> {
        let first = self.main()[run[0]].clone();
        let (arguments, defined) = (arguments(self.main(), run), definitions(self.main(), run));
        run.iter().try_for_each(|&op| self.builder.detach(op).map(drop))?;
        self.builder.enter(GraphId::MAIN)?;
        self.builder.set_placement(first.placement());
        let outputs = self.builder.call(callee, &arguments, results.iter().map(|&result| defined[result]))?;
        self.adopt(&outputs, first.name(), first.priority())
    }
}
