//! A function from one byte to another, however it is computed, is a lookup in a table of 256.

use ir_core::{Data, OpId, Scalar, TensorId, TensorType};
use ops::{Builder, Error, Function, Gather, Graph, OpKind};

use super::matching::{Matching, Rewritten, some};

/// The most ops between the two bytes. It bounds the search, which does not share work between branches.
const MAX_DEPTH: usize = 10;

/// The bytes that a tensor's elements are looked up by, if it is such a lookup.
fn index_of(graph: &Graph, tensor: TensorId) -> Option<TensorId> {
    let (OpKind::Gather(_), &[table, index]) = graph.made_by(tensor)? else { return None };
    let is_table = graph[table]
        .constant()
        .is_some_and(|table| table.ty().dtype.is_byte() && table.ty().shape[..] == [256]);
    (is_table && graph[index].dtype().is_byte()).then_some(index)
}

/// The one tensor of bytes that the inputs of a function are all computed from, but for numbers.
fn source(graph: &Graph, tensor: TensorId, depth: usize) -> Option<TensorId> {
    let (OpKind::Function(_), inputs) = graph.made_by(tensor).filter(|_| depth > 0)? else { return None };
    let mut found = None;
    for &input in inputs.iter().filter(|&&input| graph.number(input).is_none()) {
        let own = match graph[input].dtype().is_byte() {
            true => index_of(graph, input).unwrap_or(input),
            false => source(graph, input, depth - 1)?,
        };
        (*found.get_or_insert(own) == own).then_some(())?;
    }
    found.filter(|&found| graph[found].shape() == graph[tensor].shape())
}

/// A tensor's value for each of the bytes of its source.
fn values(graph: &Graph, tensor: TensorId, source: (TensorId, &Data)) -> Result<Data, Error> {
    let Some(op) = graph[tensor].producer().filter(|_| tensor != source.0) else {
        let Some(value) = graph[tensor].constant().filter(|_| tensor != source.0) else {
            return Ok(source.1.clone());
        };
        return Ok(
            value.reinterpreted(TensorType::new(value.ty().dtype, [value.ty().shape.element_count()]))?
        );
    };
    let inputs = graph[op]
        .inputs()
        .iter()
        .map(|&input| values(graph, input, source))
        .collect::<Result<Vec<_>, _>>()?;
    Ok(ops::evaluate_op(&**graph[op].op(), &inputs)?.remove(0))
}

pub(super) fn tabulate(b: &mut Builder<'_>, op: OpId) -> Rewritten {
    let (graph, result) = (b.graph(), b.graph().result(op));
    if !matches!(graph[op].op().kind(), OpKind::Function(Function::Quantise(dtype)) if dtype.is_byte()) {
        return Ok(None);
    }
    let x = some!(source(graph, result, MAX_DEPTH));
    // A negative index counts from the end, which is where a negative byte has its entry.
    let bytes = Data::from_scalars(TensorType::new(graph[x].dtype(), [256]), (0..).map(Scalar::Int))?;
    let table = some!(values(graph, result, (x, &bytes)).ok());
    if table == bytes {
        return Ok(Some(x));
    }
    let table = b.constant(table);
    b.apply(Gather { axis: 0 }, &[table, x]).map(Some)
}
