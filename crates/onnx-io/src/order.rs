//! Which nodes of a file are needed, and in what order.

use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::{Dfs, DfsPostOrder};
use rustc_hash::FxHashMap;

use crate::{Error, proto};

impl proto::Node {
    /// How messages refer to it.
    pub(crate) fn describe(&self) -> String {
        match self.output.first() {
            Some(output) if self.name.is_empty() => {
                format!("the {} that makes {output:?}", self.op_type.escape_debug())
            }
            _ => format!("{} node {:?}", self.op_type.escape_debug(), self.name),
        }
    }
}

/// The nodes that the outputs depend on, each after those that feed it and otherwise as in the file.
pub(crate) fn needed_nodes(graph: &proto::Graph) -> Result<Vec<&proto::Node>, Error> {
    let mut needs = DiGraph::<(), ()>::new();
    let mut producers = FxHashMap::default();
    for node in &graph.node {
        let index = needs.add_node(());
        for name in node.output.iter().filter(|name| !name.is_empty()) {
            if producers.insert(name, index).is_some() {
                return Err(Error::Malformed(format!("tensor {name:?} is defined twice")));
            }
        }
    }
    let caller = needs.add_node(());
    let reads = graph
        .node
        .iter()
        .enumerate()
        .flat_map(|(index, node)| node.input.iter().map(move |name| (NodeIndex::new(index), name)));
    for (reader, name) in reads.chain(graph.output.iter().map(|output| (caller, &output.name))) {
        needs.extend_with_edges(producers.get(name).map(|&producer| (reader, producer)));
    }

    let mut needed = Dfs::new(&needs, caller);
    while needed.next(&needs).is_some() {}
    let mut order = Vec::new();
    let mut walk = DfsPostOrder::empty(&needs);
    for start in needed.discovered.ones().filter(|&index| index != caller.index()) {
        walk.move_to(NodeIndex::new(start));
        while let Some(index) = walk.next(&needs) {
            let node = &graph.node[index.index()];
            if needs.neighbors(index).any(|source| source == index || !walk.finished.contains(source.index()))
            {
                return Err(Error::Malformed(format!("{} is part of a cycle", node.describe())));
            }
            order.push(node);
        }
    }
    Ok(order)
}
