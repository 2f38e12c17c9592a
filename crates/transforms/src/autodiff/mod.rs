//! Reverse-mode differentiation. Each op knows its own gradient; this takes the ops in turn.

mod bodies;

use ir_core::{OpId, TensorId, TensorType};
use ops::{Backward, Builder, Gradients, Graph, OpKind};

use crate::Error;

/// Appends a backward pass to a graph, and gives the gradient of each of `wanted`: `None` where it is zero.
///
/// Each of `seeds` is a tensor and its gradient. Only what leads from those to `wanted` is built, so a frozen
/// weight costs neither a gradient nor a saved activation. A path ends at an integer or a boolean.
///
/// [Inline](crate::inline_calls) the calls and [`simplify`](crate::simplify) first, so that attention and norms
/// are single ops, and simplify again afterwards. Every tensor keeps its id.
///
/// ```
/// use ir_core::Data;
/// use ops::{Builder, Function, Ir};
///
/// let (mut ir, three) = (Ir::new("square"), Data::scalar(3f32));
/// let graph = ir.main_mut();
/// let x = graph.add_input("x", three.ty().clone())?;
/// let y = Builder::new(graph).apply(Function::Mul, &[x, x])?;
/// let one = graph.add_constant("one", Data::scalar(1f32));
///
/// let gradients = transforms::autodiff(graph, &[(y, one)], &[x])?;
/// graph.add_output("slope", gradients[0].unwrap())?;
/// assert_eq!(ops::evaluate(&ir, &[three])?, [Data::scalar(6f32)]);
/// # Ok::<(), transforms::Error>(())
/// ```
///
/// # Errors
/// If a seed's two tensors differ in type, or if an op on the way has no gradient, which it then names.
/// The graph then computes what it did, but may have results that nothing uses.
pub fn autodiff(
    graph: &mut Graph,
    seeds: &[(TensorId, TensorId)],
    wanted: &[TensorId],
) -> Result<Vec<Option<TensorId>>, Error> {
    ops::verify_types(graph)?;
    let (order, mut sums) = (graph.topological_order(), Gradients::new(graph, wanted)?);
    propagate(graph, &order, seeds, &mut sums)?;
    let mut builder = Builder::new(graph);
    wanted.iter().map(|&tensor| Ok(sums.total(&mut builder, tensor)?)).collect()
}

/// Gives a graph an input `NAME.grad` for each output that is a float, and an output `NAME.grad` for each input
/// that is one. They come after the others, and in their order.
///
/// # Errors
/// As for [`autodiff`], or if one of those names is taken. The graph is then as it was.
pub fn expose_gradients(graph: &mut Graph) -> Result<(), Error> {
    let mut exposed = graph.clone();
    add_gradients(&mut exposed)?;
    *graph = exposed;
    Ok(())
}

fn add_gradients(graph: &mut Graph) -> Result<(), Error> {
    let mut wanted = graph.inputs().to_vec();
    wanted.retain(|&input| graph[input].dtype().is_float());
    let mut outputs: Vec<_> = graph.outputs().iter().map(|output| output.tensor).collect();
    outputs.retain(|&output| graph[output].dtype().is_float());
    let mut seeds = Vec::new();
    for (output, (name, ty)) in outputs.into_iter().zip(gradient_inputs(graph)) {
        if graph.inputs().iter().any(|&input| graph[input].name() == name) {
            return Err(Error::NameTaken(name));
        }
        if ty.shape.variables().any(|variable| variable.is_measured) {
            return Err(ops::Error::Unsupported(format!(
                "the input {name:?}, whose length depends on data,"
            ))
            .into());
        }
        seeds.push((output, graph.add_input(name, ty)?));
    }
    for (&input, gradient) in wanted.iter().zip(autodiff(graph, &seeds, &wanted)?) {
        let gradient = gradient.map_or_else(|| Builder::new(graph).zeros_like(input), Ok)?;
        graph.add_output(format!("{}.grad", graph[input].name()), gradient)?;
    }
    Ok(())
}

/// The name and the type of each input that [`expose_gradients`] would add.
pub fn gradient_inputs(graph: &Graph) -> Vec<(String, TensorType)> {
    let all = graph
        .outputs()
        .iter()
        .map(|output| (format!("{}.grad", output.name), graph[output.tensor].ty().clone()));
    all.filter(|(_, ty)| ty.dtype.is_float()).collect()
}

/// Takes the seeds back through some ops, which are given in an order that they can run in.
fn propagate(
    graph: &mut Graph,
    order: &[OpId],
    seeds: &[(TensorId, TensorId)],
    sums: &mut Gradients,
) -> Result<(), Error> {
    for &(tensor, gradient) in seeds {
        sums.add(&mut Builder::new(graph), tensor, gradient)?;
    }
    for &id in order.iter().rev() {
        let (op, name) = (graph[id].op().clone(), ops::describe(graph, &graph[id]));
        let stepped = match op.kind() {
            OpKind::Control(control) => bodies::control(graph, id, control, sums, propagate),
            OpKind::Fused(fused) => bodies::fused(graph, id, fused, sums, propagate),
            _ => Backward::new(graph, id, sums)
                .and_then(|step| step.map_or(Ok(()), |mut step| op.backward(&mut step)))
                .map_err(Error::Op),
        };
        stepped.map_err(|error| if let Error::Op(error) = error { error.at(name).into() } else { error })?;
    }
    Ok(())
}
