//! An analysis for each graph of an IR.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Deref, DerefMut};

use ir_core::{Graph, GraphId, Ir};

use crate::table::Table;
use crate::{Aliases, AliasesMut, Aliasing, Error};

/// An [`Aliases`] for each graph of an IR. Nothing is shared between graphs.
///
/// `I` is `&Ir<O>`, or `&mut Ir<O>` to edit as well.
pub struct AliasesMap<I> {
    ir: I,
    tables: BTreeMap<GraphId, Table>,
}

impl<O: Aliasing, I: Deref<Target = Ir<O>>> AliasesMap<I> {
    /// Analyses every graph.
    pub fn new(ir: I) -> Result<Self, Error> {
        let mut map = Self::empty(ir);
        map.update_all()?;
        Ok(map)
    }

    /// Analyses nothing yet.
    pub fn empty(ir: I) -> Self {
        Self { ir, tables: BTreeMap::new() }
    }

    /// The IR that it describes.
    pub fn ir(&self) -> &Ir<O> {
        &self.ir
    }

    /// Analyses one graph, unless its analysis is held already, and so is up to date.
    pub fn update(&mut self, graph: GraphId) -> Result<(), Error> {
        if !self.tables.contains_key(&graph) {
            self.tables.insert(graph, Table::build(self.ir.graph(graph)?)?);
        }
        Ok(())
    }

    /// Analyses every graph that needs it.
    pub fn update_all(&mut self) -> Result<(), Error> {
        let graphs: Vec<_> = self.ir.graphs().map(Graph::id).collect();
        graphs.into_iter().try_for_each(|graph| self.update(graph))
    }

    /// Drops every analysis.
    pub fn clear(&mut self) {
        self.tables.clear();
    }

    /// The analysis of one graph. It is an error if there is none.
    pub fn get(&self, graph: GraphId) -> Result<Aliases<'_, O>, Error> {
        Ok(Aliases::borrowed(self.ir.graph(graph)?, self.tables.get(&graph).ok_or(Error::NotBuilt(graph))?))
    }
}

impl<O: Aliasing, I: DerefMut<Target = Ir<O>>> AliasesMap<I> {
    /// One graph, to edit op by op while its analysis keeps up.
    pub fn get_mut(&mut self, graph: GraphId) -> Result<AliasesMut<'_, O>, Error> {
        Ok(AliasesMut::borrowed(
            self.ir.graph_mut(graph)?,
            self.tables.get_mut(&graph).ok_or(Error::NotBuilt(graph))?,
        ))
    }

    /// One graph, to edit freely. Its analysis is dropped until the next [`update`](Self::update).
    pub fn graph_mut(&mut self, graph: GraphId) -> Result<&mut Graph<O>, Error> {
        self.tables.remove(&graph);
        Ok(self.ir.graph_mut(graph)?)
    }
}

impl<I> fmt::Debug for AliasesMap<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AliasesMap").field("analysed", &self.tables.keys()).finish_non_exhaustive()
    }
}
