//! The constraints that make it safe for an op to overwrite a tensor.

use aliases::Aliases;
use ir_core::{OpId, Port, TensorId};
use regions::Region;

use crate::{Constraint, Error};

/// The constraints that make `last` the final op to need the memory of its input `tensor`.
/// They come in id order, and are not inserted.
///
/// There is one from each other op that reads or writes any element of that memory, through any
/// alias. Those that reach it through the outputs of `last` want the new value and get none, so the
/// answer is the same whether or not `last` is in place yet. A reader of the old value that depends
/// on `last` does get one: [inserting](crate::TopoCons::insert_all) it fails with the cycle, and
/// means that `last` must not overwrite the tensor. Nor may it if the graph returns the old value,
/// which is an error here.
///
/// Values that an earlier op overwrote to make `tensor` are that op's concern, so a chain of in-place
/// ops takes linear time.
///
/// Whether the op can itself work in place is not judged: see [`Aliases::is_writable`], and
/// [`Aliases::overlaps`] for its other inputs.
pub fn final_consumer_constraints<O>(
    aliases: &Aliases<O>,
    tensor: TensorId,
    last: OpId,
) -> Result<Vec<Constraint>, Error> {
    final_consumer_constraints_in(
        aliases,
        tensor,
        &Region::full(aliases.graph().tensor(tensor)?.shape()),
        last,
    )
}

/// As [`final_consumer_constraints`], for an op that writes only a region of the tensor.
pub fn final_consumer_constraints_in<O>(
    aliases: &Aliases<O>,
    tensor: TensorId,
    written: &Region,
    last: OpId,
) -> Result<Vec<Constraint>, Error> {
    let graph = aliases.graph();
    let index = graph.node(last)?.inputs().iter().position(|&input| input == tensor);
    let writer = Port { op: last, index: index.ok_or(Error::NotAConsumer(last, tensor))? };

    let mut constraints = Vec::new();
    for (alias, lost) in aliases.clobbered_by(writer, written)? {
        if graph[alias].is_output() {
            return Err(Error::OutputOverwritten(alias));
        }
        let others = aliases.accessors(alias, &lost)?.into_iter().filter(|port| port.op != last);
        constraints.extend(others.map(|port| Constraint::new(port.op, last)));
    }
    constraints.sort_unstable();
    constraints.dedup();
    Ok(constraints)
}
