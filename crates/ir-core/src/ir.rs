//! A main graph with its subgraphs.

use std::fmt;

use petgraph::algo::toposort;
use petgraph::graph::DiGraph;

use crate::{Error, Graph, GraphId};

/// An op payload that may run other graphs, as a call, a branch or a loop does.
pub trait Subgraphs {
    /// The graphs that it runs. Values that they capture are inputs of the op.
    fn subgraphs(&self) -> &[GraphId] {
        &[]
    }
}

/// A main graph and the subgraphs that its ops run. No tensor is shared between graphs.
#[derive(Clone, Debug)]
pub struct Ir<O> {
    graphs: Vec<Graph<O>>,
}

impl<O> Ir<O> {
    /// An empty main graph, and no others.
    pub fn new(name: impl Into<String>) -> Self {
        Self { graphs: vec![Graph::new(name)] }
    }

    /// Adds an empty subgraph.
    pub fn add_graph(&mut self, name: impl Into<String>) -> &mut Graph<O> {
        let index = self.graphs.len();
        let id = GraphId(u32::try_from(index).expect("memory runs out before ids do"));
        self.graphs.push(Graph::with_id(id, name.into()));
        &mut self.graphs[index]
    }

    /// The graph that a run starts in.
    pub fn main(&self) -> &Graph<O> {
        &self.graphs[0]
    }

    /// The main graph, to edit.
    pub fn main_mut(&mut self) -> &mut Graph<O> {
        &mut self.graphs[0]
    }

    /// The graph with this id.
    pub fn graph(&self, id: GraphId) -> Result<&Graph<O>, Error> {
        self.graphs.get(id.index()).filter(|graph| graph.id() == id).ok_or(Error::NoSuchGraph(id))
    }

    /// The graph with this id, to edit. Replacing it by one with another id makes the IR invalid.
    pub fn graph_mut(&mut self, id: GraphId) -> Result<&mut Graph<O>, Error> {
        self.graphs.get_mut(id.index()).ok_or(Error::NoSuchGraph(id))
    }

    /// Every graph in id order, so the main graph first.
    pub fn graphs(&self) -> impl ExactSizeIterator<Item = &Graph<O>> {
        self.graphs.iter()
    }
}

impl<O: Subgraphs> Ir<O> {
    /// Every graph, each after all that it runs. Refuses recursion, and calls of graphs that do not exist.
    pub fn callees_first(&self) -> Result<Vec<GraphId>, Error> {
        // A graph from elsewhere may have been assigned to a slot.
        (0..self.graphs.len() as u32).try_for_each(|slot| self.graph(GraphId(slot)).map(drop))?;
        let mut callers = DiGraph::<GraphId, ()>::new();
        let slots: Vec<_> = self.graphs().map(|graph| callers.add_node(graph.id())).collect();
        for (graph, &caller) in self.graphs().zip(&slots) {
            for &callee in graph.nodes().flat_map(|(_, node)| node.op().subgraphs()) {
                callers.add_edge(*slots.get(callee.index()).ok_or(Error::NoSuchGraph(callee))?, caller, ());
            }
        }
        let order = toposort(&callers, None).map_err(|cycle| Error::Recursion(callers[cycle.node_id()]))?;
        Ok(order.into_iter().map(|slot| callers[slot]).collect())
    }

    /// Checks each graph, and the calls between them.
    pub fn verify(&self) -> Result<(), Error> {
        self.callees_first()?;
        self.graphs().try_for_each(Graph::verify)
    }
}

impl<O> TryFrom<Graph<O>> for Ir<O> {
    type Error = Error;

    /// Makes a graph that stands alone the main graph. A subgraph of another IR is refused.
    fn try_from(main: Graph<O>) -> Result<Self, Error> {
        if main.id() == GraphId::MAIN {
            Ok(Self { graphs: vec![main] })
        } else {
            Err(Error::NoSuchGraph(main.id()))
        }
    }
}

impl<O: fmt::Display> fmt::Display for Ir<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.graphs().try_for_each(|graph| graph.fmt(f))
    }
}
