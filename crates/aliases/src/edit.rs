//! Editing a graph while its analysis keeps up.

use std::ops::{Deref, DerefMut};
use std::{fmt, mem};

use ir_core::{Data, Graph, OpId, Placement, Port, TensorId, TensorType};

use crate::effects::{Composition, Effects};
use crate::table::Table;
use crate::{Aliases, Aliasing, Error};

/// A graph that is held for editing, with an analysis that is always up to date.
///
/// Each edit succeeds or changes nothing, and costs as much as the one op, however much lies
/// downstream of it.
pub struct AliasesMut<'a, O> {
    graph: &'a mut Graph<O>,
    table: TableRef<'a>,
}

enum TableRef<'a> {
    Owned(Table),
    Borrowed(&'a mut Table),
}

impl Deref for TableRef<'_> {
    type Target = Table;

    fn deref(&self) -> &Table {
        match self {
            Self::Owned(table) => table,
            Self::Borrowed(table) => table,
        }
    }
}

impl DerefMut for TableRef<'_> {
    fn deref_mut(&mut self) -> &mut Table {
        match self {
            Self::Owned(table) => table,
            Self::Borrowed(table) => table,
        }
    }
}

impl<'a, O: Aliasing> AliasesMut<'a, O> {
    /// Analyses a graph, and holds it.
    pub fn new(graph: &'a mut Graph<O>) -> Result<Self, Error> {
        Ok(Self { table: TableRef::Owned(Table::build(graph)?), graph })
    }

    pub(crate) fn borrowed(graph: &'a mut Graph<O>, table: &'a mut Table) -> Self {
        Self { graph, table: TableRef::Borrowed(table) }
    }

    /// The graph as it is now.
    pub fn graph(&self) -> &Graph<O> {
        self.graph
    }

    /// The analysis as it is now. Borrowing it costs nothing.
    pub fn aliases(&self) -> Aliases<'_, O> {
        Aliases::borrowed(self.graph, &self.table)
    }

    /// Gives an op another payload, and returns the old one, with which the edit can be undone.
    pub fn set_op(&mut self, id: OpId, op: O) -> Result<O, Error> {
        let node = self.graph.node(id)?;
        self.table.set(id, node.outputs(), Effects::of(self.graph, &op, node.inputs(), node.outputs())?);
        Ok(mem::replace(self.graph.op_mut(id)?, op))
    }

    /// Changes an op's payload, as when it is made in place. Returns the old one.
    pub fn edit_op(&mut self, id: OpId, edit: impl FnOnce(&mut O)) -> Result<O, Error>
    where
        O: Clone,
    {
        let mut op = self.graph.node(id)?.op().clone();
        edit(&mut op);
        self.set_op(id, op)
    }

    /// As [`Graph::replace_op`].
    pub fn replace_op(&mut self, id: OpId, op: O, inputs: &[TensorId]) -> Result<O, Error> {
        let effects = Effects::of(self.graph, &op, inputs, self.graph.node(id)?.outputs())?;
        let old = self.graph.replace_op(id, op, inputs)?;
        self.table.set(id, self.graph[id].outputs(), effects);
        Ok(old)
    }

    /// As [`Graph::set_input`]. To change many inputs of one op, [`replace_op`](Self::replace_op) is cheaper.
    pub fn set_input(&mut self, port: Port, tensor: TensorId) -> Result<(), Error> {
        let node = self.graph.node(port.op)?;
        let mut inputs = node.inputs().to_vec();
        *inputs.get_mut(port.index).ok_or(ir_core::Error::NoSuchInput(port.op, port.index))? = tensor;
        let effects = Effects::of(self.graph, node.op(), &inputs, node.outputs())?;
        self.graph.set_input(port, tensor)?;
        self.table.set(port.op, self.graph[port.op].outputs(), effects);
        Ok(())
    }

    /// As [`Graph::add_op`].
    pub fn add_op<N: Into<String>>(
        &mut self,
        op: O,
        inputs: &[TensorId],
        outputs: impl IntoIterator<Item = (N, TensorType)>,
    ) -> Result<OpId, Error> {
        let outputs: Vec<(String, _)> = outputs.into_iter().map(|(name, ty)| (name.into(), ty)).collect();
        let effects =
            Effects::of_new(self.graph, &op, inputs, outputs.iter().map(|(name, ty)| (&name[..], ty)))?;
        let id = self.graph.add_op(op, inputs, outputs)?;
        self.table.grow(self.graph);
        self.table.set(id, self.graph[id].outputs(), effects);
        Ok(id)
    }

    /// As [`Graph::remove_op`].
    pub fn remove_op(&mut self, id: OpId) -> Result<O, Error> {
        let outputs = self.graph.node(id)?.outputs().to_vec();
        let detached =
            outputs.iter().map(|&output| Composition::allocated(self.graph[output].shape())).collect();
        let op = self.graph.remove_op(id)?;
        self.table.set(id, &outputs, Effects { inputs: Vec::new(), outputs: detached });
        Ok(op)
    }

    /// As [`Graph::add_constant`].
    pub fn add_constant(&mut self, name: impl Into<String>, value: Data) -> TensorId {
        let id = self.graph.add_constant(name, value);
        self.table.grow(self.graph);
        id
    }

    /// As [`Graph::set_output`].
    pub fn set_output(&mut self, name: &str, tensor: TensorId) -> Result<(), Error> {
        Ok(self.graph.set_output(name, tensor)?)
    }

    /// As [`Graph::rename_op`].
    pub fn rename_op(&mut self, id: OpId, name: impl Into<String>) -> Result<(), Error> {
        Ok(self.graph.rename_op(id, name)?)
    }

    /// As [`Graph::set_priority`].
    pub fn set_priority(&mut self, id: OpId, priority: f32) -> Result<(), Error> {
        Ok(self.graph.set_priority(id, priority)?)
    }

    /// As [`Graph::set_placement`].
    pub fn set_placement(&mut self, id: OpId, placement: Placement) -> Result<(), Error> {
        Ok(self.graph.set_placement(id, placement)?)
    }
}

impl<O> fmt::Debug for AliasesMut<'_, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AliasesMut").field("graph", &self.graph.id()).finish_non_exhaustive()
    }
}
