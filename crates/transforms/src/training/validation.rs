//! The graph that scores a batch with the weights as they are.

use ir_core::{DType, Source, TensorId};
use ops::Function::{Equal, Less};
use ops::{Graph, Ir, TopK};
use rustc_hash::FxHashMap;

use super::backward::{LossGraph, copy_inputs};
use super::loss::{Objective, Prediction};
use super::precision::converted;
use super::step::TrainingGraph;
use crate::Destination::Auto;
use crate::inline::splice;
use crate::{Error, State, TransformBuilder, simplify};

impl TrainingGraph {
    /// The outputs of a [validating](Self::validating) graph, each with an `f32` for each example: the sum of the losses of its
    /// labels, how many of those count, and how many are predicted rightly. The last is there only for classes.
    pub const SCORES: [&str; 3] = ["losses", "counts", "hits"];

    /// A graph with the same states as this, which it leaves as they are. `model` is the one that `backward` was made from, in inference
    /// mode and perhaps for other shapes. Its inputs are the model's, the states and any labels.
    pub fn validating(
        &self,
        backward: &LossGraph,
        model: &Graph,
        objective: &Objective,
    ) -> Result<Self, Error> {
        let mut ir = Ir::new(model.name());
        let inputs = copy_inputs(model, ir.main_mut())?;
        let b = &mut TransformBuilder::new(&mut ir);
        let copy =
            |state: &State| b.input(self.graph[state.input].name(), self.graph[state.input].ty().clone());
        let states = self.states.iter().map(copy).collect::<Result<Vec<_>, _>>()?;
        let names = backward.trained().iter().map(|&(id, _)| backward.graph()[id].name());
        let by_name: FxHashMap<_, _> =
            names.zip(states.iter().step_by(states.len() / backward.trained().len())).collect();
        let mut weights = FxHashMap::default();
        for (id, tensor) in
            model.tensors().filter(|(_, tensor)| matches!(tensor.source(), Source::Parameter(_)))
        {
            if let Some(&&state) = by_name.get(tensor.name()) {
                weights.insert(id, converted(b, state, tensor.dtype())?);
            }
        }
        let result = splice(ir.main_mut(), model, inputs, None, &mut weights)?.0[0];
        // The loss looks at how the model ends, as it does in training.
        ir.main_mut().add_output("result", result)?;
        simplify(ir.main_mut())?;
        let result = ir.main().outputs()[0].tensor;
        ir.main_mut().clear_outputs();

        let b = &mut TransformBuilder::new(&mut ir);
        let loss = objective.write(b, &model.outputs()[0].name, result)?.1;
        let labels = b.ir().main().inputs().last().filter(|_| objective.loss.has_labels());
        let examples = labels.and_then(|&labels| b.ir().main()[labels].shape().first().copied()).unwrap_or(1);
        let weights = match loss.weights {
            Some(weights) => weights,
            None => b
                .scalar_like(1.0, loss.terms)
                .and_then(|one| b.op(ops::View::Expand(b.ty(loss.terms)?.shape), &[one], Auto))?,
        };
        let hits = loss.prediction.map(|prediction| hits(b, prediction)).transpose()?;
        let sums = [loss.terms, weights].into_iter().chain(hits).map(|terms| {
            let each = b.ty(terms)?.shape.element_count() / examples;
            let rows =
                converted(b, terms, DType::F32).and_then(|terms| b.reshape(terms, [examples, each], Auto))?;
            b.reduce_sum(rows, &[1], false, Auto)
        });
        let (sums, mut graph) = (sums.collect::<Result<Vec<_>, _>>()?, ir.main().clone());
        Self::SCORES.into_iter().zip(sums).try_for_each(|(name, sum)| graph.add_output(name, sum))?;
        let keep = |(old, &input): (&State, &TensorId)| {
            graph.add_output(&old.output, input).map(|()| State::new(&old.output, input).learned())
        };
        let states = self.states.iter().zip(&states).map(keep).collect::<Result<_, _>>()?;
        simplify(&mut graph)?;
        Ok(Self { graph, states, rates: Vec::new() })
    }
}

/// For each label, whether it is the prediction.
fn hits(
    b: &mut TransformBuilder<'_>,
    Prediction { logits, labels, class_axis }: Prediction,
) -> Result<TensorId, Error> {
    let mut is_above =
        |x: TensorId, bound: f64| b.scalar_like(bound, x).and_then(|bound| b.op(Less, &[bound, x], Auto));
    let sides = match class_axis {
        None => [is_above(logits, 0.0)?, is_above(labels, 0.5)?],
        Some(axis) => [b.op(TopK { axis, count: 1, largest: true }, &[logits], Auto)?, labels],
    };
    b.op(Equal, &sides, Auto)
}
