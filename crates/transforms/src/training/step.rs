//! Graphs whose states are the weights and what the optimiser keeps.

use ir_core::{DType, Placement, TensorId, TensorType};
use ops::{Graph, Ir};

use super::backward::copy_inputs;
use super::{LossGraph, Optimizer};
use crate::Destination::Auto;
use crate::inline::splice;
use crate::{Error, State, TransformBuilder, simplify};

/// A step of training, or half of one.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TrainingGraph {
    /// If it takes a batch, its first inputs and outputs are those of [`LossGraph::graph`], less the gradients.
    pub graph: Graph,
    /// For each trained tensor in turn: itself, its [moments](Optimizer::moments), and, if batches are
    /// accumulated, the sum of its gradients.
    pub states: Vec<State>,
    /// The inputs that take [`Optimizer::rates`]. None unless it updates the weights.
    pub rates: Vec<TensorId>,
}

/// The latest value of each state of one trained tensor.
struct ParameterState {
    weight: TensorId,
    moments: Vec<TensorId>,
    sum: Option<TensorId>,
}

impl ParameterState {
    fn all(&self) -> impl Iterator<Item = TensorId> {
        [self.weight].into_iter().chain(self.moments.iter().copied()).chain(self.sum)
    }
}

/// Which halves of a step a graph does.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Both,
    Accumulate,
    Update,
}

impl TrainingGraph {
    /// Takes a batch, and updates the weights by its gradients.
    pub fn whole(backward: &LossGraph, optimizer: &Optimizer) -> Result<Self, Error> {
        Self::new(backward, optimizer, Phase::Both)
    }

    /// Takes a batch, and adds its gradients to the sums.
    pub fn accumulating(backward: &LossGraph, optimizer: &Optimizer) -> Result<Self, Error> {
        Self::new(backward, optimizer, Phase::Accumulate)
    }

    /// Updates the weights by the sums, which the caller then sets to zero. It has the same states as
    /// [`accumulating`](Self::accumulating).
    pub fn updating(backward: &LossGraph, optimizer: &Optimizer) -> Result<Self, Error> {
        Self::new(backward, optimizer, Phase::Update)
    }

    fn new(backward: &LossGraph, optimizer: &Optimizer, phase: Phase) -> Result<Self, Error> {
        optimizer.check()?;
        let (source, mut ir) = (backward.graph(), Ir::new(backward.graph().name()));
        let inputs = (phase != Phase::Update).then(|| copy_inputs(source, ir.main_mut())).transpose()?;
        let b = &mut TransformBuilder::new(&mut ir);
        let parameters = backward.trained().iter().map(|&(id, _)| declare(b, &source[id], optimizer, phase));
        let mut parameters = parameters.collect::<Result<Vec<_>, _>>()?;
        let mut rate = |name| unique_input(b, name, &TensorType::new(DType::F32, []));
        let rates = match phase {
            Phase::Accumulate => None,
            _ => Some([rate("step size")?, rate("decay")?, rate("correction")?]),
        };
        let state_inputs: Vec<_> = parameters.iter().flat_map(ParameterState::all).collect();

        let mut gradients: Vec<_> = match inputs {
            None => parameters.iter().filter_map(|parameter| parameter.sum).collect(),
            Some(inputs) => {
                let weights = backward
                    .trained()
                    .iter()
                    .zip(&parameters)
                    .map(|((id, _), parameter)| (*id, parameter.weight));
                let (mut results, ops) = splice(ir.main_mut(), source, inputs, None, &mut weights.collect())?;
                ir.main_mut().add_output("loss", results.remove(0))?;
                let reported = results.split_off(parameters.len());
                for (output, tensor) in source.outputs()[1 + parameters.len()..].iter().zip(reported) {
                    ir.main_mut().add_output(&output.name, tensor)?;
                }
                // In one memory, the model's own order for its forward pass would only keep gradients waiting.
                for op in ops {
                    ir.main_mut().set_placement(op, Placement::default())?;
                    ir.main_mut().set_priority(op, 0.0)?;
                }
                results
            }
        };
        let b = &mut TransformBuilder::new(&mut ir);
        if rates.is_some() {
            optimizer.clip(b, &mut gradients)?;
        }
        for ((parameter, gradient), (id, _)) in parameters.iter_mut().zip(gradients).zip(backward.trained()) {
            b.set_scope(format!("{}.update", source[*id].name()));
            match (rates, &mut parameter.sum) {
                (Some(rates), _) => {
                    parameter.weight =
                        optimizer.write(b, parameter.weight, gradient, &mut parameter.moments, rates)?
                }
                (None, Some(sum)) => *sum = b.add(gradient, *sum, Auto)?,
                (None, None) => {}
            }
        }

        let (mut graph, mut states) = (ir.main().clone(), Vec::new());
        for (input, value) in state_inputs.into_iter().zip(parameters.iter().flat_map(ParameterState::all)) {
            let name = format!("next {}", graph[input].name());
            graph.add_output(&name, value)?;
            states.push(State::new(name, input).learned());
        }
        simplify(&mut graph)?;
        Ok(Self { graph, states, rates: rates.into_iter().flatten().collect() })
    }
}

fn declare(
    b: &mut TransformBuilder<'_>,
    tensor: &ir_core::Tensor,
    optimizer: &Optimizer,
    phase: Phase,
) -> Result<ParameterState, Error> {
    let weight = unique_input(b, tensor.name(), tensor.ty())?;
    let mut beside = |what: &&str| unique_input(b, &format!("{}.{what}", tensor.name()), tensor.ty());
    let moments = optimizer.moments().iter().map(&mut beside).collect::<Result<_, _>>()?;
    Ok(ParameterState { weight, moments, sum: (phase != Phase::Both).then(|| beside(&"sum")).transpose()? })
}

fn unique_input(b: &mut TransformBuilder<'_>, stem: &str, ty: &TensorType) -> Result<TensorId, Error> {
    let name = b.unique_name(stem);
    b.input(&name, ty.clone())
}
