//! A graph or a function of the file, with its names checked and its needed nodes in order.

use std::sync::Arc;

use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::{Dfs, DfsPostOrder};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Error, limits, proto};

pub(crate) struct Block {
    pub(crate) name: String,
    pub(crate) inputs: Vec<proto::ValueInfo>,
    pub(crate) outputs: Vec<proto::ValueInfo>,
    /// `None` for one that is sparse.
    pub(crate) weights: FxHashMap<String, Option<proto::Tensor>>,
    /// Those that the outputs depend on, each after those that feed it and otherwise as in the file.
    pub(crate) nodes: Vec<Node>,
    /// The names that it reads but does not define.
    pub(crate) captures: Vec<String>,
    /// The weights that it reads.
    used_weights: Vec<String>,
}

pub(crate) struct Node {
    /// Less the attributes that are graphs.
    pub(crate) proto: proto::Node,
    pub(crate) graphs: Vec<(String, Arc<Block>)>,
}

impl Node {
    fn new(mut proto: proto::Node, depth: usize) -> Result<Self, Error> {
        let graphs = proto.attribute.extract_if(.., |attribute| attribute.g.is_some());
        let graphs = graphs.filter(|attribute| !ops::Attribute::is_private(&attribute.name));
        let graphs = graphs.filter_map(|attribute| Some((attribute.name, attribute.g?)));
        let graphs = graphs.map(|(name, graph)| Ok((name, Arc::new(Block::new(*graph, depth + 1)?))));
        Ok(Self { graphs: graphs.collect::<Result<_, Error>>()?, proto })
    }

    /// How messages refer to it.
    pub(crate) fn describe(&self) -> String {
        let proto::Node { name, op_type, output, .. } = &self.proto;
        match output.first() {
            Some(output) if name.is_empty() => {
                format!("the {} that makes {output:?}", op_type.escape_debug())
            }
            _ => format!("{} node {name:?}", op_type.escape_debug()),
        }
    }

    /// How many of its outputs are asked for even if nothing reads them.
    fn least_outputs(&self) -> usize {
        let outputs = &self.proto.output;
        let has_running = || outputs.iter().take(3).skip(1).any(|name| !name.is_empty());
        match self.graphs[..] {
            // The saved mean and variance have no agreed values. The running ones tell that it trains.
            [] if self.proto.is_batch_norm() && has_running() => 3,
            [] => outputs.len(),
            // A loop that stacks nothing may end at run time.
            _ => 0,
        }
    }

    pub(crate) fn reads(&self) -> impl Iterator<Item = &String> {
        let captured = self.graphs.iter().flat_map(|(_, graph)| &graph.captures);
        self.proto.input.iter().filter(|name| !name.is_empty()).chain(captured)
    }
}

impl Block {
    /// A main graph or a function, neither of which can capture anything.
    pub(crate) fn closed(graph: proto::Graph) -> Result<Self, Error> {
        let block = Self::new(graph, 0)?;
        let Some(name) = block.captures.first() else { return Ok(block) };
        let reader = block.nodes.iter().find(|node| node.reads().any(|read| read == name));
        let reader = reader.map_or("the list of outputs".into(), Node::describe);
        Err(Error::Malformed(format!("{reader} names the tensor {name:?}, which nothing defines")))
    }

    fn new(graph: proto::Graph, depth: usize) -> Result<Self, Error> {
        limits::check_nesting(depth)?;
        limits::check(graph.output.len(), limits::MAX_ENDS, "outputs of one graph")?;
        let twice = |name: &str| Error::Malformed(format!("tensor {name:?} is defined twice"));
        let sparse =
            graph.sparse_initializer.into_iter().filter_map(|tensor| Some((tensor.values?.name, None)));
        let dense = graph.initializer.into_iter().map(|tensor| (tensor.name.clone(), Some(tensor)));
        let mut weights = FxHashMap::default();
        for (name, tensor) in dense.chain(sparse) {
            // Some exporters write a shared weight once for each of its users.
            if weights.get(&name).is_some_and(|earlier| *earlier != tensor) {
                return Err(twice(&name));
            }
            weights.insert(name, tensor);
        }
        let required = graph.input.iter().filter(|input| !weights.contains_key(&input.name));
        limits::check(required.count(), limits::MAX_ENDS, "inputs of one graph")?;
        let nodes =
            graph.node.into_iter().map(|node| Node::new(node, depth)).collect::<Result<Vec<_>, _>>()?;

        let mut defined = FxHashSet::default();
        let inputs = graph.input.iter().map(|input| (&input.name, false));
        let results = nodes.iter().flat_map(|node| &node.proto.output).map(|name| (name, true));
        for (name, is_result) in inputs.chain(results).filter(|(name, _)| !name.is_empty()) {
            if !defined.insert(name) || (is_result && weights.contains_key(name)) {
                return Err(twice(name));
            }
        }
        let order = needed(&nodes, &graph.output)?;
        let reads = order.iter().flat_map(|&node| nodes[node].reads());
        let reads = reads.chain(graph.output.iter().map(|output| &output.name));
        let mut seen = FxHashSet::default();
        let (used_weights, captures) = reads
            .filter(|&name| (weights.contains_key(name) || !defined.contains(name)) && seen.insert(name))
            .cloned()
            .partition(|name| weights.contains_key(name));

        let mut nodes: Vec<_> = nodes.into_iter().map(Some).collect();
        let mut nodes: Vec<_> = order.into_iter().filter_map(|node| nodes[node].take()).collect();
        drop_unread_results(&mut nodes, &graph.output);
        let (name, inputs, outputs) = (graph.name, graph.input, graph.output);
        Ok(Self { name, inputs, outputs, weights, nodes, captures, used_weights })
    }

    /// Its own dense weights that it reads, in the order that it first does.
    pub(crate) fn initializers(&self) -> impl Iterator<Item = &proto::Tensor> {
        self.used_weights.iter().flat_map(|name| &self.weights[name])
    }

    /// Every tensor of the file that it or its subgraphs read.
    pub(crate) fn tensors(&self) -> Vec<&proto::Tensor> {
        let mut tensors: Vec<_> = self.initializers().collect();
        for node in &self.nodes {
            tensors.extend(node.proto.attribute.iter().filter_map(|attribute| attribute.t.as_deref()));
            tensors.extend(node.graphs.iter().flat_map(|(_, graph)| graph.tensors()));
        }
        tensors
    }
}

fn drop_unread_results(nodes: &mut [Node], outputs: &[proto::ValueInfo]) {
    if nodes.iter().all(|node| node.proto.output.len() <= node.least_outputs()) {
        return;
    }
    let read = nodes.iter().flat_map(Node::reads).chain(outputs.iter().map(|output| &output.name));
    let read: FxHashSet<_> = read.cloned().collect();
    for node in nodes {
        let (least, outputs) = (node.least_outputs(), &mut node.proto.output);
        while outputs.len() > least && outputs.pop_if(|name| !read.contains(name)).is_some() {}
    }
}

fn needed(nodes: &[Node], outputs: &[proto::ValueInfo]) -> Result<Vec<usize>, Error> {
    let mut needs = DiGraph::<(), ()>::new();
    let mut producers = FxHashMap::default();
    for node in nodes {
        let index = needs.add_node(());
        producers.extend(node.proto.output.iter().filter(|name| !name.is_empty()).map(|name| (name, index)));
    }
    let caller = needs.add_node(());
    let reads = nodes
        .iter()
        .enumerate()
        .flat_map(|(index, node)| node.reads().map(move |name| (NodeIndex::new(index), name)));
    for (reader, name) in reads.chain(outputs.iter().map(|output| (caller, &output.name))) {
        needs.extend_with_edges(producers.get(name).map(|&producer| (reader, producer)));
    }

    let mut needed = Dfs::new(&needs, caller);
    while needed.next(&needs).is_some() {}
    let mut order = Vec::new();
    let mut walk = DfsPostOrder::empty(&needs);
    for start in needed.discovered.ones().filter(|&index| index != caller.index()) {
        walk.move_to(NodeIndex::new(start));
        while let Some(index) = walk.next(&needs) {
            if needs.neighbors(index).any(|source| source == index || !walk.finished.contains(source.index()))
            {
                return Err(Error::Malformed(format!(
                    "{} is part of a cycle",
                    nodes[index.index()].describe()
                )));
            }
            order.push(index.index());
        }
    }
    Ok(order)
}
