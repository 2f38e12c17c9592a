//! The analysis of one graph, and the questions that origins answer at once.

use std::borrow::Cow;
use std::fmt;

use ir_core::{Graph, Port, TensorId};
use regions::{Accesses, Region, RegionMap};

use crate::table::Table;
use crate::{Aliasing, Error, Origin};

/// Which elements of a graph's tensors share memory.
///
/// The relation is symmetric but not transitive: two disjoint slices each alias their parent, and
/// not each other. Each input, constant and parameter is an allocation of its own.
pub struct Aliases<'a, O> {
    graph: &'a Graph<O>,
    table: Cow<'a, Table>,
}

impl<'a, O: Aliasing> Aliases<'a, O> {
    /// Analyses a graph, in time that follows its size.
    pub fn new(graph: &'a Graph<O>) -> Result<Self, Error> {
        Ok(Self { graph, table: Cow::Owned(Table::build(graph)?) })
    }
}

impl<'a, O> Aliases<'a, O> {
    pub(crate) fn borrowed(graph: &'a Graph<O>, table: &'a Table) -> Self {
        Self { graph, table: Cow::Borrowed(table) }
    }

    pub(crate) fn table(&self) -> &Table {
        &self.table
    }

    /// The graph that it describes.
    pub fn graph(&self) -> &'a Graph<O> {
        self.graph
    }

    /// What an op reads and overwrites of one of its inputs.
    pub fn accesses(&self, input: Port) -> Result<&Accesses, Error> {
        self.input(input).map(|_| self.table.accesses(input))
    }

    /// The op inputs through which a region of this very tensor may be read or written, in id order.
    pub fn accessors(&self, tensor: TensorId, region: &Region) -> Result<Vec<Port>, Error> {
        self.check_region(tensor, region)?;
        let mut ports = self.table.info(tensor).accessors.near(|| region).into_vec();
        ports.retain(|&port| self.table.touched(port).overlaps(region) != Ok(false));
        ports.sort_unstable();
        Ok(ports)
    }

    /// The inputs of a tensor's producer that the tensor directly aliases, in order.
    ///
    /// This and [`aliasing_results`](Self::aliasing_results) give the edges as the ops declare them, even those
    /// between tensors with no elements. They suit a pass that carries a property of a buffer from tensor to tensor.
    pub fn aliasing_operands(&self, tensor: TensorId) -> Result<impl Iterator<Item = Port>, Error> {
        let producer = self.graph.tensor(tensor)?.producer();
        let operands = self.table.info(tensor).composition.operands.iter();
        Ok(operands.filter_map(move |&index| Some(Port { op: producer?, index })))
    }

    /// The op outputs that directly alias a tensor, each with the input through which it does.
    pub fn aliasing_results(
        &self,
        tensor: TensorId,
    ) -> Result<impl Iterator<Item = (Port, TensorId)>, Error> {
        let readers = self.graph.tensor(tensor)?.consumers();
        let results =
            readers.flat_map(|port| self.graph[port.op].outputs().iter().map(move |&result| (port, result)));
        Ok(results.filter(|&(port, result)| {
            self.table.info(result).composition.operands.binary_search(&port.index).is_ok()
        }))
    }

    /// Whether a tensor has elements that are allocated for it, rather than aliased from its producer's inputs.
    pub fn allocates(&self, tensor: TensorId) -> Result<bool, Error> {
        self.graph.tensor(tensor)?;
        Ok(!self.table.info(tensor).composition.fresh.is_empty())
    }

    /// Whether two tensors may share an element. False is certain.
    pub fn overlaps(&self, a: TensorId, b: TensorId) -> Result<bool, Error> {
        let (ours, theirs) = (self.origins(a)?, self.origins(b)?);
        Ok(in_common(&ours, &theirs).any(|(a, b)| a.region().overlaps(b.region()) != Ok(false)))
    }

    /// The elements of `b` that are also elements of `a`.
    pub fn overlap(&self, a: TensorId, b: TensorId) -> Result<Region, Error> {
        self.image(a, b, |origin| Ok(origin.region().clone()))
    }

    /// The elements of `b` that are also in a region of `a`.
    pub fn overlap_of(&self, a: TensorId, region: &Region, b: TensorId) -> Result<Region, Error> {
        self.check_region(a, region)?;
        self.image(a, b, |origin| origin.map().backward(region))
    }

    /// Pairs each element of `a` with the elements of `b` that share its memory. From a tensor to
    /// itself it is the identity, even if the tensor [`repeats`](Self::repeats).
    pub fn chains(&self, a: TensorId, b: TensorId) -> Result<RegionMap, Error> {
        let (ours, theirs) = (self.origins(a)?, self.origins(b)?);
        if a == b {
            return Ok(RegionMap::identity(self.graph[a].shape()));
        }
        let nothing = RegionMap::nothing(self.graph[a].shape(), self.graph[b].shape());
        let join = |all: RegionMap, (a, b): (&Origin, &Origin)| all.union(&a.map().inverse().then(b.map())?);
        Ok(in_common(&ours, &theirs).try_fold(nothing, join)?)
    }

    /// Whether two of a tensor's elements may share memory, as after a broadcast. False is certain.
    pub fn repeats(&self, tensor: TensorId) -> Result<bool, Error> {
        let origins = self.origins(tensor)?;
        let distinct =
            origins.iter().map(Origin::region).filter(|region| region.is_exact()).map(Region::count);
        Ok(distinct.sum::<usize>() < self.graph[tensor].shape().element_count())
    }

    /// Whether all its elements can be written at once: none repeats, and none is of a constant.
    pub fn is_writable(&self, tensor: TensorId) -> Result<bool, Error> {
        let is_constant = |origin: &Origin| self.graph[origin.allocation()].constant().is_some();
        Ok(!self.repeats(tensor)? && !self.origins(tensor)?.iter().any(is_constant))
    }

    /// The elements of `b` that lie in the chosen part of each of `a`'s allocations.
    fn image(
        &self,
        a: TensorId,
        b: TensorId,
        chosen: impl Fn(&Origin) -> Result<Region, regions::Error>,
    ) -> Result<Region, Error> {
        let (ours, theirs) = (self.origins(a)?, self.origins(b)?);
        let images = in_common(&ours, &theirs).map(|(a, b)| b.map().forward(&chosen(a)?));
        Ok(Region::union_of(self.graph[b].shape(), images.collect::<Result<Vec<_>, _>>()?)?)
    }

    pub(crate) fn input(&self, port: Port) -> Result<TensorId, Error> {
        let input = self.graph.node(port.op)?.inputs().get(port.index);
        Ok(*input.ok_or(ir_core::Error::NoSuchInput(port.op, port.index))?)
    }

    pub(crate) fn check_region(&self, tensor: TensorId, region: &Region) -> Result<(), Error> {
        let shape = self.graph.tensor(tensor)?.shape();
        if region.shape()[..] != shape[..] {
            return Err(
                regions::Error::ShapeMismatch(region.shape().clone().into(), shape.clone().into()).into()
            );
        }
        Ok(())
    }
}

fn in_common<'o>(ours: &'o [Origin], theirs: &'o [Origin]) -> impl Iterator<Item = (&'o Origin, &'o Origin)> {
    ours.iter().filter_map(|origin| {
        let position = theirs.binary_search_by_key(&origin.allocation(), Origin::allocation).ok()?;
        Some((origin, &theirs[position]))
    })
}

/// Prints the origins of each tensor that views another, one to a line.
impl<O> fmt::Display for Aliases<'_, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (id, tensor) in
            self.graph.tensors().filter(|&(id, _)| !self.table.info(id).composition.parts.is_empty())
        {
            for origin in self.origins(id).map_err(|_| fmt::Error)?.iter() {
                writeln!(
                    f,
                    "%{} views %{}: {}",
                    tensor.name(),
                    self.graph[origin.allocation()].name(),
                    origin.region()
                )?;
            }
        }
        Ok(())
    }
}

impl<O> fmt::Debug for Aliases<'_, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Aliases").field("graph", &self.graph.id()).finish_non_exhaustive()
    }
}
