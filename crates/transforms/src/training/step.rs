//! Graphs whose states are the weights and what the optimiser keeps.

use ir_core::{DType, Placement, TensorId, TensorType};
use ops::{Function, Graph, Ir};

use super::backward::copy_inputs;
use super::writer::{Writer, with_writer};
use super::{LossGraph, Optimizer};
use crate::inline::splice;
use crate::{Error, State, simplify};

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
struct Kept {
    weight: TensorId,
    moments: Vec<TensorId>,
    sum: Option<TensorId>,
}

impl Kept {
    fn all(&self) -> impl Iterator<Item = TensorId> {
        [self.weight].into_iter().chain(self.moments.iter().copied()).chain(self.sum)
    }
}

/// Which halves of a step a graph does.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Both,
    Accumulate,
    Update,
}

impl TrainingGraph {
    /// Takes a batch, and updates the weights by its gradients.
    pub fn whole(backward: &LossGraph, optimizer: &Optimizer) -> Result<Self, Error> {
        Self::new(backward, optimizer, Part::Both)
    }

    /// Takes a batch, and adds its gradients to the sums.
    pub fn accumulating(backward: &LossGraph, optimizer: &Optimizer) -> Result<Self, Error> {
        Self::new(backward, optimizer, Part::Accumulate)
    }

    /// Updates the weights by the sums, which the caller then sets to zero. It has the same states as
    /// [`accumulating`](Self::accumulating).
    pub fn updating(backward: &LossGraph, optimizer: &Optimizer) -> Result<Self, Error> {
        Self::new(backward, optimizer, Part::Update)
    }

    fn new(backward: &LossGraph, optimizer: &Optimizer, part: Part) -> Result<Self, Error> {
        optimizer.check()?;
        let (source, mut ir) = (backward.graph(), Ir::new(backward.graph().name()));
        let inputs = (part != Part::Update).then(|| copy_inputs(source, ir.main_mut())).transpose()?;
        let (mut kept, rates) = with_writer(&mut ir, Placement::default(), |w| {
            let kept = backward.trained().iter().map(|&(id, _)| declare(w, &source[id], optimizer, part));
            let kept = kept.collect::<Result<Vec<_>, _>>()?;
            let mut rate = |name| w.input(name, TensorType::new(DType::F32, []));
            let rates = match part {
                Part::Accumulate => None,
                _ => Some([rate("step size")?, rate("decay")?, rate("correction")?]),
            };
            Ok((kept, rates))
        })?;
        let holders: Vec<_> = kept.iter().flat_map(Kept::all).collect();

        let gradients = match inputs {
            None => kept.iter().filter_map(|kept| kept.sum).collect(),
            Some(inputs) => {
                let weights = backward.trained().iter().zip(&kept).map(|((id, _), kept)| (*id, kept.weight));
                let (mut results, ops) = splice(ir.main_mut(), source, inputs, None, &mut weights.collect())?;
                ir.main_mut().add_output("loss", results.remove(0))?;
                let reported = results.split_off(kept.len());
                for (output, tensor) in source.outputs()[1 + kept.len()..].iter().zip(reported) {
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
        with_writer(&mut ir, Placement::default(), |w| {
            for ((kept, gradient), (id, _)) in kept.iter_mut().zip(gradients).zip(backward.trained()) {
                w.subject = format!("{}.update", source[*id].name());
                match (rates, &mut kept.sum) {
                    (Some(rates), _) => {
                        kept.weight = optimizer.write(w, kept.weight, gradient, &mut kept.moments, rates)?;
                    }
                    (None, Some(sum)) => *sum = w.op(Function::Add, &[gradient, *sum])?,
                    (None, None) => {}
                }
            }
            Ok(())
        })?;

        let (mut graph, mut states) = (ir.main().clone(), Vec::new());
        for (holder, value) in holders.into_iter().zip(kept.iter().flat_map(Kept::all)) {
            let name = format!("next {}", graph[holder].name());
            graph.add_output(&name, value)?;
            states.push(State::new(name, holder).learned());
        }
        simplify(&mut graph)?;
        Ok(Self { graph, states, rates: rates.into_iter().flatten().collect() })
    }
}

fn declare(
    w: &mut Writer<'_>,
    tensor: &ir_core::Tensor,
    optimizer: &Optimizer,
    part: Part,
) -> Result<Kept, Error> {
    let weight = w.input(tensor.name(), tensor.ty().clone())?;
    let mut beside = |what: &&str| w.input(&format!("{}.{what}", tensor.name()), tensor.ty().clone());
    let moments = optimizer.moments().iter().map(&mut beside).collect::<Result<_, _>>()?;
    Ok(Kept { weight, moments, sum: (part != Part::Both).then(|| beside(&"sum")).transpose()? })
}
