//! What passes must mind when shapes vary from run to run.

use ir_core::{Data, OpId, TensorId};
use ops::{Builder, Gather, Graph, Repack};

use crate::{Error, State};

/// What a rule gave for an op's one result, unless that holds only at the bounds of its shapes.
///
/// Rules reason about bounds. The builder refuses what cannot vary, and a result with other lengths is no replacement.
pub fn if_lengths_allow(
    graph: &Graph,
    op: OpId,
    rewritten: Result<Option<TensorId>, ops::Error>,
) -> Result<Option<TensorId>, ops::Error> {
    let shape = |tensor: TensorId| graph[tensor].shape();
    match rewritten {
        Err(error) if matches!(error.cause(), ops::Error::Ranged(_)) => Ok(None),
        Ok(Some(new))
            if shape(new) != shape(graph[op].outputs()[0])
                && shape(new)[..] == shape(graph[op].outputs()[0])[..] =>
        {
            Ok(None)
        }
        other => other,
    }
}

/// Closes the gaps in each output that has an inner axis which varies, so that a caller gets its elements in one piece.
/// A state keeps its gaps, which are its room to grow.
pub fn pack_outputs(graph: &mut Graph, states: &[State]) -> Result<(), Error> {
    for output in graph.outputs().to_vec() {
        if !graph[output.tensor].shape().is_compact()
            && states.iter().all(|state| state.output != output.name)
        {
            let op = Builder::new(graph).with_label(&output.name).insert(Repack::Output, &[output.tensor])?;
            graph.set_output(&output.name, graph[op].outputs()[0])?;
        }
    }
    Ok(())
}

/// Cuts an output down to its last index along an axis. [`simplify`](crate::simplify) then drops the work for the others.
pub fn keep_last(graph: &mut Graph, output: &str, axis: usize) -> Result<(), Error> {
    let mut outputs = graph.outputs().to_vec();
    let cut = outputs
        .iter_mut()
        .find(|own| own.name == output)
        .ok_or_else(|| ir_core::Error::NoSuchOutput(output.into()))?;
    let mut builder = Builder::new(graph).with_label(output);
    let last = builder.constant(Data::vector(vec![-1i64]));
    cut.tensor = builder.apply(Gather { axis }, &[cut.tensor, last])?;
    graph.clear_outputs();
    Ok(outputs.into_iter().try_for_each(|own| graph.add_output(own.name, own.tensor))?)
}
