//! A model with a loss, and the loss's gradients.

use std::collections::{BTreeMap, BTreeSet};

use ir_core::{Data, Placement, Source, TensorId, TensorType};
use ops::{Builder, Function, Graph, Ir, OpKind};
use rustc_hash::FxHashMap;

use super::Objective;
use super::precision::{widen_gradients, working_type};
use crate::inline::splice;
use crate::{Error, TransformBuilder, Weight, autodiff, simplify};

/// The forward pass, the loss and the backward pass of one batch.
///
/// ```
/// use ir_core::{DType, Data, TensorType};
/// use ops::{Builder, Function, Graph, Ir};
/// use transforms::{LossGraph, Loss, Objective};
///
/// let mut model = Graph::new("line");
/// let x = model.add_input("x", TensorType::new(DType::F32, [1]))?;
/// let slope = model.add_parameter("slope", Data::vector(vec![2.0f32]));
/// let y = Builder::new(&mut model).apply(Function::Mul, &[x, slope])?;
/// model.add_output("y", y)?;
///
/// let backward = LossGraph::new(&model, &["slope".into()].into(), &Objective::new(Loss::MeanSquaredError))?;
/// let mut ir = Ir::new("backward");
/// *ir.main_mut() = backward.graph().clone();
/// let [x, label, loss, gradient] = [3.0f32, 5.0, 1.0, 6.0].map(|number| Data::vector(vec![number]));
/// assert_eq!(ops::evaluate(&ir, &[x, label])?, [loss, gradient]);
/// # Ok::<(), transforms::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct LossGraph {
    pub(super) graph: Graph,
    pub(super) trained: Vec<(TensorId, Data)>,
    pub(super) classes: Option<usize>,
}

impl LossGraph {
    /// Differentiates a loss on the first output of a model that has no calls, with respect to the parameters
    /// of these names. The others cost no gradient and no saved activation. Neither do those that the loss does not depend on.
    ///
    /// In a model with pipeline stages the backward pass gets stages of its own, which go back over the same devices.
    ///
    /// # Errors
    /// If the output does not suit the loss, an op on the way has no gradient, or nothing is left to train.
    pub fn new(model: &Graph, parameters: &BTreeSet<String>, objective: &Objective) -> Result<Self, Error> {
        ops::verify_types(model)?;
        let refuse = |why: &str| Error::Training(why.into());
        let output = model.outputs().first().ok_or_else(|| refuse("the model has no output"))?;
        if objective.batches == 0 {
            return Err(refuse("an update needs at least one batch"));
        }
        let mut ir = Ir::new(model.name());
        let (inputs, mut weights) = (copy_inputs(model, ir.main_mut())?, FxHashMap::default());
        let mut trained = Vec::new();
        for (id, tensor) in model.tensors().filter(|(_, tensor)| parameters.contains(tensor.name())) {
            if let (Source::Parameter(value), true) = (tensor.source(), tensor.dtype().is_float()) {
                let (master, value, as_read) = copy_parameter(model, id, value, ir.main_mut())?;
                weights.insert(id, as_read);
                trained.push((master, value));
            }
        }
        let results = splice(ir.main_mut(), model, inputs, None, &mut weights)?.0;
        // The loss looks at how the model ends, which must not depend on whether the caller has simplified it.
        ir.main_mut().add_output("result", results[0])?;
        for name in &objective.reported {
            let position = model.outputs().iter().position(|output| output.name == *name);
            ir.main_mut().add_output(
                name,
                results[position.ok_or_else(|| ir_core::Error::NoSuchOutput(name.clone()))?],
            )?;
        }
        simplify(ir.main_mut())?;
        let (result, reported) = (ir.main().outputs()[0].tensor, ir.main().outputs()[1..].to_vec());
        ir.main_mut().clear_outputs();
        let placement = ir.main()[result].producer().map(|op| ir.main()[op].placement()).unwrap_or_default();
        let mut builder = TransformBuilder::new(&mut ir);
        builder.set_placement(placement);
        let (result, outputs) = objective.write(&mut builder, &output.name, result)?;

        // Simplifying lets attention and norms be differentiated whole. It changes ids, so these are tracked as outputs.
        let mut forward = ir.main().clone();
        for (name, tensor) in [("loss", outputs.loss), ("result", result), ("seed", outputs.gradient)] {
            forward.add_output(name, tensor)?;
        }
        reported.iter().try_for_each(|output| forward.add_output(&output.name, output.tensor))?;
        simplify(&mut forward)?;
        let [loss, result, seed] = [0, 1, 2].map(|output| forward.outputs()[output].tensor);
        let (reported, first_backward) = (forward.outputs()[3..].to_vec(), forward.op_bound());
        let narrow = Function::Cast(forward[result].dtype());
        let narrow =
            Builder::new(&mut forward).with_label("loss").with_placement(placement).apply(narrow, &[seed])?;
        let masters: Vec<_> = trained.iter().map(|&(master, _)| master).collect();
        let gradients = autodiff(&mut forward, &[(result, narrow)], &masters)?;
        mirror_stages(&mut forward, first_backward)?;

        forward.clear_outputs();
        forward.add_output("loss", loss)?;
        let mut reached = Vec::new();
        for (parameter, gradient) in trained.into_iter().zip(gradients) {
            let Some(gradient) = gradient else { continue };
            forward.add_output(format!("gradient {}", reached.len()), gradient)?;
            reached.push(parameter);
        }
        if reached.is_empty() {
            return Err(refuse("the loss depends on no weight that may be trained"));
        }
        reported.iter().try_for_each(|output| forward.add_output(&output.name, output.tensor))?;
        widen_gradients(&mut forward, &[seed])?;
        simplify(&mut forward)?;
        Ok(Self { graph: forward, trained: reached, classes: outputs.classes })
    }

    /// Its inputs are the model's and then any labels. Its outputs are the loss, an `f32[1]`, then the
    /// gradient of each tensor that is [trained](Self::trained), and then those that are [reported](Objective::reported).
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// The parameters of [`graph`](Self::graph) that have gradients, with their first values. They keep their names
    /// and their order. One of half precision has become `f32`, and is cast as it is read.
    pub fn trained(&self) -> &[(TensorId, Data)] {
        &self.trained
    }

    /// The names of the frozen weights that several ops read, as a layer and its gradient do.
    pub fn read_twice(&self) -> BTreeSet<String> {
        let (graph, mut readers) = (&self.graph, FxHashMap::<_, usize>::default());
        let computing = graph.nodes().filter(|(_, node)| !matches!(node.op().kind(), OpKind::View(_)));
        for &input in computing.flat_map(|(_, node)| node.inputs()) {
            Weight::of(graph, input)
                .into_iter()
                .for_each(|weight| *readers.entry(weight.root).or_default() += 1);
        }
        self.trained.iter().for_each(|(trained, _)| _ = readers.remove(trained));
        readers.retain(|&root, &mut count| count > 1 && graph[root].shape().len() > 1);
        readers.into_keys().map(|root| graph[root].name().into()).collect()
    }

    /// How many classes there are, if the labels are class numbers.
    pub fn classes(&self) -> Option<usize> {
        self.classes
    }
}

pub(super) fn copy_inputs(from: &Graph, to: &mut Graph) -> Result<FxHashMap<TensorId, TensorId>, Error> {
    let copy = |&input: &TensorId| Ok((input, to.add_input(from[input].name(), from[input].ty().clone())?));
    from.inputs().iter().map(copy).collect()
}

/// Gives the copy, its value, and the copy in the type that the model reads.
fn copy_parameter(
    model: &Graph,
    id: TensorId,
    value: &Data,
    to: &mut Graph,
) -> Result<(TensorId, Data, TensorId), Error> {
    let tensor = &model[id];
    let (name, dtype) = (tensor.name(), tensor.dtype());
    let value = if dtype == working_type(dtype) {
        value.clone()
    } else {
        let wide = TensorType::new(working_type(dtype), tensor.shape());
        Data::from_scalars(wide, value.scalars()).inspect(|_| value.evict())?
    };
    let master = to.add_parameter(name, value.clone());
    let reader = tensor.consumers().next().map(|port| model[port.op].placement());
    let mut builder = Builder::new(to).with_label(name).with_placement(reader.unwrap_or_default());
    Ok((master, value, builder.apply(Function::Cast(dtype), &[master])?))
}

/// Moves the backward ops of stage `s` to stage `2 * last - s`, on the same device.
fn mirror_stages(graph: &mut Graph, first_backward: usize) -> Result<(), Error> {
    let stage = |placement: Placement| placement.pipeline_stage;
    let placements = graph.nodes().map(|(_, node)| node.placement());
    let devices: BTreeMap<_, _> = placements.filter_map(|at| Some((stage(at)?, at.virtual_graph))).collect();
    let Some(&last) = devices.keys().next_back() else { return Ok(()) };
    let mirrored = |stage: u32| last.saturating_mul(2).saturating_sub(stage);
    for op in graph.topological_order().into_iter().filter(|op| op.index() >= first_backward) {
        // Gradients from several stages are added up in the last of them.
        let ready = graph.predecessors(op).filter_map(|before| stage(graph[before].placement())).max();
        let own = stage(graph[op].placement()).map_or(last, mirrored).max(ready.unwrap_or(last));
        let mut placement = Placement::default().with_pipeline_stage(own);
        placement.virtual_graph = devices.get(&mirrored(own)).copied().flatten();
        graph.set_placement(op, placement)?;
    }
    Ok(())
}
