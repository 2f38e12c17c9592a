//! One op's description of itself, checked before anything is changed.

use ir_core::{Graph, Shape, TensorId, TensorType};
use regions::{Accesses, Region, RegionMap};
use smallvec::SmallVec;

use crate::{Alias, Aliasing, Error};

/// Some elements of a tensor that are elements of an input of its producer.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Part {
    pub(crate) input: usize,
    pub(crate) source: TensorId,
    /// From the source to the tensor. It is not empty.
    pub(crate) map: RegionMap,
}

/// What a tensor's memory is made of.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Composition {
    pub(crate) parts: Vec<Part>,
    /// The inputs of its producer that it aliases, ascending. Unlike `parts`, this includes those with an empty map.
    pub(crate) operands: SmallVec<[usize; 2]>,
    /// The elements that are allocated for it.
    pub(crate) fresh: Region,
}

impl Composition {
    pub(crate) fn allocated(shape: &Shape) -> Self {
        Self { parts: Vec::new(), operands: SmallVec::new(), fresh: Region::full(shape) }
    }

    fn new(shape: &Shape, mut parts: Vec<Part>) -> Result<Self, regions::Error> {
        let mut operands: SmallVec<_> = parts.iter().map(|part| part.input).collect();
        operands.sort_unstable();
        operands.dedup();
        parts.retain(|part| !part.map.is_empty());
        if parts.is_empty() {
            return Ok(Self { operands, ..Self::allocated(shape) });
        }
        let ranges: Vec<_> = parts.iter().map(|part| part.map.range()).collect();
        let claimed = ranges.iter().map(Region::count).fold(0, usize::saturating_add);
        let mut covered = Region::union_of(shape, ranges)?;
        if claimed != covered.count() || !parts.iter().all(|part| part.map.is_view()) {
            parts.iter_mut().for_each(|part| part.map = part.map.clone().into_approximate());
            covered = covered.into_approximate();
        }
        Ok(Self {
            parts,
            operands,
            fresh: if covered.is_full() { Region::empty(shape) } else { covered.complement() },
        })
    }
}

pub(crate) struct Effects {
    pub(crate) inputs: Vec<(TensorId, Accesses)>,
    pub(crate) outputs: Vec<Composition>,
}

impl Effects {
    /// Of an op whose outputs are in the graph.
    pub(crate) fn of<O: Aliasing>(
        graph: &Graph<O>,
        op: &O,
        inputs: &[TensorId],
        outputs: &[TensorId],
    ) -> Result<Self, Error> {
        Self::of_new(
            graph,
            op,
            inputs,
            outputs.iter().map(|&output| (graph[output].name(), graph[output].ty())),
        )
    }

    /// Of an op whose outputs have these names and types.
    pub(crate) fn of_new<'a, O: Aliasing>(
        graph: &Graph<O>,
        op: &O,
        inputs: &[TensorId],
        outputs: impl Iterator<Item = (&'a str, &'a TensorType)> + Clone,
    ) -> Result<Self, Error> {
        let ins =
            inputs.iter().map(|&input| Ok(graph.tensor(input)?.ty())).collect::<Result<Vec<_>, Error>>()?;
        let outs: Vec<_> = outputs.clone().map(|(_, ty)| ty).collect();
        Self::describe(op, inputs, &ins, &outs).map_err(|cause| Error::BadDescription {
            outputs: outputs.map(|(name, _)| name.to_owned()).collect(),
            cause: cause.to_string(),
        })
    }

    fn describe(
        op: &impl Aliasing,
        inputs: &[TensorId],
        ins: &[&TensorType],
        outs: &[&TensorType],
    ) -> Result<Self, Box<dyn std::error::Error>> {
        let mut parts = vec![Vec::new(); outs.len()];
        for Alias { input, output, map } in op.aliases(ins, outs)? {
            check_shape(map.source(), ins, "input", input)?;
            check_shape(map.target(), outs, "output", output)?;
            // Most tensors have one part, and the table keeps this list.
            let room = usize::from(parts[output].is_empty());
            parts[output].reserve_exact(room);
            parts[output].push(Part { input, source: inputs[input], map });
        }
        let mut accesses = Vec::with_capacity(inputs.len());
        for (input, &tensor) in inputs.iter().enumerate() {
            let (read, written) = (op.uses(ins, outs, input)?, op.modifies(ins, outs, input)?);
            check_shape(read.shape(), ins, "input", input)?;
            check_shape(written.shape(), ins, "input", input)?;
            accesses.push((tensor, Accesses::from_regions(read, written)?));
        }
        let outputs = outs.iter().zip(parts).map(|(ty, parts)| Composition::new(&ty.shape, parts));
        Ok(Self { inputs: accesses, outputs: outputs.collect::<Result<_, _>>()? })
    }
}

fn check_shape(given: &Shape, types: &[&TensorType], side: &str, position: usize) -> Result<(), String> {
    match types.get(position) {
        None => Err(format!("it has no {side} {position}")),
        Some(ty) if ty.shape[..] != given[..] => {
            Err(format!("{side} {position} is {}, not {given}", ty.shape))
        }
        Some(_) => Ok(()),
    }
}
