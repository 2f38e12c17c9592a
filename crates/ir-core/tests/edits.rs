//! Random edits against a naive model: each succeeds or changes nothing.

mod common;

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use ir_core::{DType, Error, Graph, OpId, Port, ShapeError, Source, TensorId, TensorType};
use proptest::prelude::*;

/// Stands for an op that does not exist yet, so has no id.
const NEW: usize = usize::MAX;

/// Connections only, with ops by index. Edits are applied blindly, and judged afterwards.
#[derive(Clone, Debug, Default, PartialEq)]
struct Model {
    tensors: BTreeSet<TensorId>,
    ops: BTreeMap<usize, (Vec<TensorId>, Vec<TensorId>)>,
    inputs: Vec<TensorId>,
    outputs: Vec<TensorId>,
}

impl Model {
    fn of(graph: &Graph<()>) -> Self {
        let ops = graph.nodes().map(|(id, node)| (id.index(), (node.inputs().into(), node.outputs().into())));
        Self {
            tensors: graph.tensors().map(|(id, _)| id).collect(),
            ops: ops.collect(),
            inputs: graph.inputs().into(),
            outputs: graph.outputs().iter().map(|output| output.tensor).collect(),
        }
    }

    fn feeds(&self, a: usize, b: usize) -> bool {
        self.ops[&a].1.iter().any(|tensor| self.ops[&b].0.contains(tensor))
    }

    fn is_valid(&self) -> bool {
        let defined: Vec<_> = self.ops.values().flat_map(|op| &op.1).chain(&self.inputs).collect();
        let mut named = self.ops.values().flat_map(|op| &op.0).chain(&self.outputs).chain(defined.clone());
        let mut left: Vec<_> = self.ops.keys().copied().collect();
        while let Some(free) = left.iter().position(|&b| !left.iter().any(|&a| self.feeds(a, b))) {
            left.remove(free);
        }
        let defined_once = BTreeSet::from_iter(&defined).len() == defined.len();
        left.is_empty() && defined_once && named.all(|tensor| self.tensors.contains(tensor))
    }

    fn replace_uses(&mut self, old: TensorId, new: TensorId) -> bool {
        let uses = self.ops.values_mut().flat_map(|op| &mut op.0).chain(&mut self.outputs);
        uses.filter(|tensor| **tensor == old).for_each(|tensor| *tensor = new);
        self.tensors.contains(&old) && self.tensors.contains(&new)
    }
}

fn scalar() -> TensorType {
    TensorType::new(DType::F32, [])
}

/// Checks what the graph derives from its connections.
fn assert_consistent(graph: &Graph<()>) {
    for (id, tensor) in graph.tensors() {
        let ports = |side: fn(&ir_core::Node<()>) -> &[TensorId]| -> Vec<_> {
            let all = graph
                .nodes()
                .flat_map(|(op, node)| (0..).zip(side(node)).map(move |(index, &t)| (Port { op, index }, t)));
            all.filter(|&(_, tensor)| tensor == id).map(|(port, _)| port).collect()
        };
        assert!(tensor.consumers().eq(ports(ir_core::Node::inputs)));
        let producer = if let Source::Op(port) = tensor.source() { Some(*port) } else { None };
        assert_eq!(producer, ports(ir_core::Node::outputs).pop());
        assert_eq!(tensor.is_output(), graph.outputs().iter().any(|output| output.tensor == id));
    }
    let order = graph.topological_order();
    assert_eq!(order.len(), graph.nodes().count());
    for (step, &op) in order.iter().enumerate() {
        assert!(graph.predecessors(op).all(|p| order[..step].contains(&p) && graph.rank(p) < graph.rank(op)));
    }
}

fn data_edges(graph: &Graph<()>) -> BTreeSet<(OpId, OpId)> {
    graph.nodes().flat_map(|(op, _)| graph.successors(op).map(move |next| (op, next))).collect()
}

proptest! {
    #![proptest_config(common::seeded(200))]

    #[test]
    fn an_edit_succeeds_exactly_if_its_result_is_valid(seed: u64) {
        let (mut rng, mut graph) = (Rng::with_seed(seed), Graph::new("test"));
        let mut tensors = vec![graph.add_input("x", scalar()).unwrap()];
        let mut ops = vec![graph.add_op((), &tensors, [("", scalar())]).unwrap()];
        tensors.push(graph[ops[0]].outputs()[0]);
        graph.add_output("result", tensors[1]).unwrap();

        for _ in 0..80 {
            if rng.u8(..3) == 0 {
                tensors.push(graph.add_pending("", scalar()).unwrap());
            }
            let [a, b, c] = [(); 3].map(|()| tensors[rng.usize(..tensors.len())]);
            let (op, index, newest) = (ops[rng.usize(..ops.len())], rng.usize(..3), tensors[tensors.len() - 1]);
            let (before, revision, old_edges) = (Model::of(&graph), graph.revision(), data_edges(&graph));
            let mut wanted = before.clone();
            let (possible, outcome) = match rng.u8(..14) {
                0..5 => {
                    let outputs = &[newest, c][..1 + index / 2];
                    wanted.ops.insert(NEW, (vec![a, b], outputs.into()));
                    (true, graph.add_op_into((), &[a, b], outputs).map(|id| ops.push(id)))
                }
                5 | 6 => {
                    let found = wanted.ops.get_mut(&op.index()).map(|op| op.0 = vec![a, b, c]);
                    (found.is_some(), graph.replace_op(op, (), &[a, b, c]))
                }
                7 => {
                    let slot = wanted.ops.get_mut(&op.index()).and_then(|op| op.0.get_mut(index));
                    (slot.map(|slot| *slot = a).is_some(), graph.set_input(Port { op, index }, a))
                }
                8 => (wanted.replace_uses(a, b), graph.replace_uses(a, b)),
                9 => {
                    let slot = wanted.ops.values_mut().flat_map(|op| &mut op.1).find(|output| **output == a);
                    let possible = slot.map(|slot| *slot = b).is_some() && wanted.replace_uses(a, b);
                    wanted.tensors.remove(&a);
                    (possible, graph.redirect_output(a, b))
                }
                10 => {
                    let removed = wanted.ops.remove(&op.index());
                    removed.iter().flat_map(|op| &op.1).for_each(|output| _ = wanted.tensors.remove(output));
                    (removed.is_some(), graph.remove_op(op))
                }
                11 => (wanted.ops.remove(&op.index()).is_some(), graph.detach_op(op)),
                12 => (wanted.tensors.remove(&a), graph.remove_tensor(a)),
                _ => {
                    wanted.outputs[0] = a;
                    (true, graph.set_output("result", a))
                }
            };
            prop_assert_eq!(outcome.is_ok(), possible && wanted.is_valid(), "{:?}", outcome);
            if let Some(new) = wanted.ops.remove(&NEW) {
                wanted.ops.insert(graph.op_bound() - usize::from(outcome.is_ok()), new);
            }
            if let Err(Error::Cycle(path)) = &outcome {
                let mut steps = path.iter().zip(path.iter().cycle().skip(1));
                prop_assert!(!path.is_empty() && steps.all(|(a, b)| wanted.feeds(a.index(), b.index())));
            }
            prop_assert_eq!(Model::of(&graph), if outcome.is_ok() { wanted } else { before });
            assert_consistent(&graph);

            let edited: Vec<_> = graph.edited_since(revision).unwrap().collect();
            prop_assert!(outcome.is_ok() || edited.is_empty());
            for (from, to) in data_edges(&graph).difference(&old_edges) {
                prop_assert!(edited.contains(from) || edited.contains(to));
            }
        }

        graph.prune();
        assert_consistent(&graph);
        prop_assert!(graph.nodes().all(|(_, node)| node.outputs().iter().any(|&output| graph[output].is_used())));
    }
}

fn chain(links: usize) -> (Graph<()>, Vec<OpId>) {
    let mut graph = Graph::new("chain");
    let mut last = graph.add_input("x", scalar()).unwrap();
    let mut ops = Vec::new();
    for _ in 0..links {
        ops.push(graph.add_op((), &[last], [("y", scalar())]).unwrap());
        last = graph[ops[ops.len() - 1]].outputs()[0];
    }
    (graph, ops)
}

#[test]
fn a_long_cycle_is_refused_with_all_of_its_path() {
    let (mut graph, ops) = chain(100_000);
    let last = graph[ops[ops.len() - 1]].outputs()[0];
    assert!(graph.set_input(Port { op: ops[0], index: 0 }, last) == Err(Error::Cycle(ops.clone())));
    assert_eq!(graph.prune(), ops.len());
}

#[test]
fn splices_at_one_spot_keep_their_order() {
    let (mut graph, mut ops) = chain(2);
    for _ in 0..5000 {
        // In turn before and after the last one, so that neither side has room to spare.
        let reader = ops[ops.len() / 2];
        let input = graph[reader].inputs()[0];
        let splice = graph.add_op((), &[input], [("s", scalar())]).unwrap();
        graph.set_input(Port { op: reader, index: 0 }, graph[splice].outputs()[0]).unwrap();
        ops.insert(ops.len() / 2, splice);
    }
    assert_eq!(graph.topological_order(), ops);
    assert!(ops.windows(2).all(|pair| graph.rank(pair[0]) < graph.rank(pair[1])));
}

#[test]
fn a_revision_of_a_clone_that_went_another_way_is_unknown() {
    let (mut graph, ops) = chain(3);
    let (mut other, shared) = (graph.clone(), graph.revision());
    graph.remove_op(ops[2]).unwrap();
    other.detach_op(ops[1]).unwrap();
    assert!(other.edited_since(graph.revision()).is_none());
    assert!(other.edited_since(shared).unwrap().eq([ops[1]]));
}

#[test]
fn bad_types_names_and_priorities_are_refused_and_leave_nothing_behind() {
    let (mut graph, ops) = chain(1);
    let (x, wide) = (graph.inputs()[0], graph.add_input("wide", TensorType::new(DType::F32, [2])).unwrap());
    graph.add_output("result", x).unwrap();
    let before = Model::of(&graph);

    let huge = TensorType::new(DType::F32, [usize::MAX, 0]);
    assert_eq!(
        graph.add_op((), &[x], [("a", scalar()), ("b", huge.clone())]),
        Err(ShapeError::TooLarge(huge).into())
    );
    assert_eq!(
        graph.add_input("deep", TensorType::new(DType::U8, [1; 17])),
        Err(ShapeError::RankTooHigh(17).into())
    );
    assert_eq!(graph.replace_uses(x, wide).unwrap_err().to_string(), "f32[2] cannot stand in for f32[]");
    assert_eq!(graph.add_output("result", wide), Err(Error::DuplicateOutput("result".into())));
    assert_eq!(graph.set_output("other", x), Err(Error::NoSuchOutput("other".into())));
    assert_eq!(graph.set_priority(ops[0], f32::NAN), Err(Error::BadPriority(ops[0])));
    assert_eq!(Model::of(&graph), before);
}
