//! A graph as text, and as DOT for Graphviz.

use std::borrow::Cow;
use std::fmt;

use petgraph::dot::Dot;
use petgraph::graph::DiGraph;
use rustc_hash::FxHashMap;

use crate::{Graph, GraphId, Node, Placement, Source, TensorId};

/// Quotes a name unless it is plain, so that no name can pass for syntax.
fn quoted(name: &str) -> Cow<'_, str> {
    let plain = !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_./:-".contains(c));
    if plain { name.into() } else { format!("{name:?}").into() }
}

/// How each tensor is written: by name, with its number too where several share the name.
struct Labels<'g, O> {
    graph: &'g Graph<O>,
    bearers: FxHashMap<&'g str, usize>,
}

impl<'g, O: fmt::Display> Labels<'g, O> {
    fn new(graph: &'g Graph<O>) -> Self {
        let mut bearers = FxHashMap::default();
        graph.tensors().for_each(|(_, tensor)| *bearers.entry(tensor.name()).or_default() += 1);
        Self { graph, bearers }
    }

    fn name(&self, id: TensorId) -> String {
        let name = self.graph[id].name();
        match self.bearers[name] {
            1 => format!("%{}", quoted(name)),
            _ => format!("%{}#{}", quoted(name), id.index()),
        }
    }

    fn typed(&self, id: TensorId) -> String {
        format!("{}: {}", self.name(id), self.graph[id].ty())
    }

    /// The line for a tensor that no op produces.
    fn declaration(&self, id: TensorId) -> Option<String> {
        let keyword = match self.graph[id].source() {
            Source::Input => "input",
            Source::Constant(_) => "constant",
            Source::Parameter(_) => "parameter",
            Source::Pending => "pending",
            Source::Op(_) => return None,
        };
        Some(format!("{keyword} {}", self.typed(id)))
    }
}

fn annotations<O>(node: &Node<O>) -> String {
    let placement = (node.placement() != Placement::default()).then(|| format!(" @ {}", node.placement()));
    let priority = (node.priority() != 0.0).then(|| format!(" @ priority {}", node.priority()));
    placement.into_iter().chain(priority).collect()
}

impl<O: fmt::Display> fmt::Display for Graph<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let labels = Labels::new(self);
        match self.id() {
            GraphId::MAIN => writeln!(f, "graph {} {{", quoted(self.name()))?,
            id => writeln!(f, "graph {} as {id} {{", quoted(self.name()))?,
        }
        for line in self.tensors().filter_map(|(id, _)| labels.declaration(id)) {
            writeln!(f, "  {line}")?;
        }
        for node in self.topological_order().into_iter().map(|op| &self[op]) {
            let outputs: Vec<_> = node.outputs().iter().map(|&id| labels.typed(id)).collect();
            let inputs: Vec<_> = node.inputs().iter().map(|&id| labels.name(id)).collect();
            writeln!(
                f,
                "  {} = {}({}){}",
                outputs.join(", "),
                node.op(),
                inputs.join(", "),
                annotations(node)
            )?;
        }
        for output in self.outputs() {
            writeln!(f, "  output {} = {}", quoted(&output.name), labels.name(output.tensor))?;
        }
        writeln!(f, "}}")
    }
}

impl<O: fmt::Display> Graph<O> {
    /// The graph in Graphviz's DOT language, with tensors on the edges.
    pub fn to_dot(&self) -> String {
        let labels = Labels::new(self);
        let mut picture = DiGraph::<String, String>::new();
        let ops: FxHashMap<_, _> = self
            .nodes()
            .map(|(id, node)| (id, picture.add_node(format!("{}{}", node.op(), annotations(node)))))
            .collect();
        let mut sources = FxHashMap::default();
        for (id, tensor) in self.tensors() {
            let source = match tensor.producer() {
                Some(producer) => ops[&producer],
                None => picture.add_node(labels.declaration(id).unwrap_or_default()),
            };
            sources.insert(id, source);
            for reader in tensor.consumers() {
                picture.add_edge(source, ops[&reader.op], labels.typed(id));
            }
        }
        for output in self.outputs() {
            let sink = picture.add_node(format!("output {}", quoted(&output.name)));
            picture.add_edge(sources[&output.tensor], sink, labels.typed(output.tensor));
        }
        Dot::new(&picture).to_string()
    }
}
