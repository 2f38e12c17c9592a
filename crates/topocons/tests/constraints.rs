//! `TopoCons` against a naive model, and case by case.

mod common;

use std::collections::{BTreeMap, BTreeSet};

use common::{Toy, add, config};
use fastrand::Rng;
use ir_core::{Graph, Ir, OpId, Port};
use proptest::prelude::*;
use topocons::{Constraint, Error, TopoCons};

/// Each constraint, and whether it is tied.
#[derive(Clone, Default)]
struct Model(BTreeMap<(OpId, OpId), bool>);

impl Model {
    fn insert(&mut self, before: OpId, after: OpId, tied: bool) {
        *self.0.entry((before, after)).or_default() |= tied;
    }

    fn remove_op(&mut self, op: OpId) {
        self.0.retain(|&(before, after), _| before != op && after != op);
    }

    fn edges(&self, graph: &Graph<Toy>) -> BTreeSet<(OpId, OpId)> {
        let data = graph.nodes().flat_map(|(op, _)| graph.successors(op).map(move |next| (op, next)));
        let present = |&(a, b): &(OpId, OpId)| graph.node(a).is_ok() && graph.node(b).is_ok();
        data.chain(self.0.keys().copied()).filter(present).collect()
    }

    fn has_cycle(&self, graph: &Graph<Toy>) -> bool {
        let mut edges = self.edges(graph);
        while let Some(&first) = edges.iter().find(|(from, _)| edges.iter().all(|(_, to)| to != from)) {
            edges.remove(&first);
        }
        !edges.is_empty()
    }

    fn copy(&mut self, old: OpId, new: &[OpId], keep: bool) {
        let originals = self.0.clone();
        if !keep {
            self.remove_op(old);
        }
        for (&heir, (&(a, b), &tied)) in
            new.iter().flat_map(|heir| originals.iter().map(move |edge| (heir, edge)))
        {
            if a == old && b != heir {
                self.insert(heir, b, tied);
            } else if b == old && a != heir {
                self.insert(a, heir, tied);
            }
        }
    }

    fn bypass(&mut self, graph: &Graph<Toy>, op: OpId) {
        let originals = self.0.clone();
        let all: BTreeSet<_> = self.edges(graph).into_iter().chain(originals.keys().copied()).collect();
        self.remove_op(op);
        for entering in all.iter().filter(|edge| edge.1 == op) {
            for leaving in all.iter().filter(|edge| edge.0 == op && edge.1 != entering.0) {
                let states = [entering, leaving].map(|edge| originals.get(edge));
                if states != [None, None] {
                    self.insert(entering.0, leaving.1, states == [Some(&true); 2]);
                }
            }
        }
    }

    fn assert_matches(&self, cons: &TopoCons, ops: &[OpId]) {
        let listed: Vec<_> = cons.iter().map(|edge| ((edge.before, edge.after), edge.tied)).collect();
        assert_eq!(listed, Vec::from_iter(self.0.clone()));
        assert_eq!(cons.is_empty(), listed.is_empty());
        for &op in ops {
            let edges =
                |only_tied: bool| listed.iter().filter(move |edge| edge.1 || !only_tied).map(|edge| edge.0);
            let befores = |only_tied| edges(only_tied).filter(|edge| edge.1 == op).map(|edge| edge.0);
            let afters = |only_tied| edges(only_tied).filter(|edge| edge.0 == op).map(|edge| edge.1);
            assert!(cons.befores(op).eq(befores(false)) && cons.tied_befores(op).eq(befores(true)));
            assert!(cons.afters(op).eq(afters(false)) && cons.tied_afters(op).eq(afters(true)));
            assert_eq!(cons.has_constraint(op), befores(false).chain(afters(false)).count() > 0);
        }
    }
}

/// Adds, rewires or removes an op, with no regard for constraints.
fn edit_graph(graph: &mut Graph<Toy>, ops: &mut Vec<OpId>, rng: &mut Rng) {
    let tensors: Vec<_> = graph.tensors().map(|(id, _)| id).collect();
    let op = ops[rng.usize(..ops.len())];
    match (rng.u8(..5), rng.choice(tensors)) {
        (0 | 1, input) => ops.push(add(graph, Toy::Compute, input.as_slice()).0),
        (2 | 3, Some(input)) => _ = graph.set_input(Port { op, index: 0 }, input),
        _ if graph.nodes().count() > 1 => _ = graph.remove_op(op),
        _ => {}
    }
}

proptest! {
    #![proptest_config(config(300))]

    #[test]
    fn edits_match_a_naive_model_while_the_graph_changes(seed: u64) {
        let rng = &mut Rng::with_seed(seed);
        let (mut graph, first) = loose_ops::<4>();
        let (mut ops, mut cons, mut model) = (first.to_vec(), TopoCons::new(), Model::default());
        let mut earlier = graph.clone();
        for _ in 0..80 {
            let present: Vec<_> = graph.nodes().map(|(op, _)| op).collect();
            let [a, b, c, d] = [(); 4].map(|()| present[rng.usize(..present.len())]);
            let (any, tied, mut wanted) = (ops[rng.usize(..ops.len())], rng.bool(), model.clone());
            let outcome = match rng.u8(..16) {
                0..4 => {
                    wanted.insert(a, b, tied);
                    if tied { cons.insert_tied(&graph, a, b) } else { cons.insert(&graph, a, b) }
                }
                4 | 5 => {
                    wanted.insert(a, b, true);
                    wanted.insert(c, d, false);
                    cons.insert_all(&graph, [Constraint::tied(a, b), Constraint::new(c, d)])
                }
                6 => {
                    wanted.copy(any, &[a, b], false);
                    cons.transfer(&graph, any, &[a, b])
                }
                7 => {
                    wanted.copy(any, &[a], true);
                    cons.copy(&graph, any, &[a])
                }
                8 => {
                    wanted.bypass(&graph, any);
                    cons.bypass(&graph, any)
                }
                9 => {
                    prop_assert_eq!(cons.remove(a, b), wanted.0.remove(&(a, b)).is_some());
                    wanted.remove_op(any);
                    cons.remove_op(any);
                    model = wanted.clone();
                    cons.verify(&graph)
                }
                10 if ops.len() == earlier.op_bound() && present.len() == earlier.nodes().count() => {
                    std::mem::swap(&mut graph, &mut earlier);
                    cons.verify(&graph)
                }
                _ => {
                    earlier = graph.clone();
                    edit_graph(&mut graph, &mut ops, rng);
                    continue;
                }
            };
            prop_assert_eq!(outcome.is_err(), wanted.has_cycle(&graph));
            match outcome {
                Ok(()) => model = wanted,
                Err(Error::Cycle(path)) => {
                    let edges = wanted.edges(&graph);
                    prop_assert!(!path.is_empty());
                    prop_assert!((0..path.len()).all(|i| edges.contains(&(path[i], path[(i + 1) % path.len()]))));
                }
                Err(other) => panic!("{other}"),
            }
            model.assert_matches(&cons, &ops);
        }
    }
}

fn add_loose<const N: usize>(graph: &mut Graph<Toy>) -> [OpId; N] {
    [(); N].map(|()| add(graph, Toy::Compute, &[]).0)
}

/// A graph of ops with no data between them.
fn loose_ops<const N: usize>() -> (Graph<Toy>, [OpId; N]) {
    let mut graph = Graph::new("test");
    let ops = add_loose(&mut graph);
    (graph, ops)
}

fn tied_chain(graph: &Graph<Toy>, ops: &[OpId]) -> TopoCons {
    let mut cons = TopoCons::new();
    cons.insert_all(graph, ops.windows(2).map(|pair| Constraint::tied(pair[0], pair[1]))).unwrap();
    cons
}

fn listed(cons: &TopoCons) -> Vec<Constraint> {
    cons.iter().collect()
}

#[test]
fn a_tie_wins_in_either_order() {
    let (graph, [a, b, c]) = loose_ops();
    let mut cons = TopoCons::new();
    let edges = [(a, b).into(), Constraint::tied(a, b), Constraint::tied(b, c), (b, c).into()];
    cons.insert_all(&graph, edges).unwrap();
    assert_eq!(cons, tied_chain(&graph, &[a, b, c]));
    assert!(cons.is_tied(a, b) && cons.contains(b, c) && !cons.contains(a, c));
}

#[test]
fn a_cycle_through_data_is_refused_with_its_path() {
    let (mut graph, [a, b]) = loose_ops();
    let result = graph[b].outputs()[0];
    let (c, _) = add(&mut graph, Toy::Compute, &[result]);
    let mut cons = tied_chain(&graph, &[a, b]);
    assert_eq!(cons.insert(&graph, c, a), Err(Error::Cycle(vec![a, b, c])));
    assert_eq!(cons.insert(&graph, c, c), Err(Error::Cycle(vec![c])));
}

#[test]
fn a_cycle_that_a_graph_edit_closes_is_reported_until_it_is_mended() {
    let (mut graph, [a, b]) = loose_ops();
    let mut cons = tied_chain(&graph, &[a, b]);
    let result = graph[b].outputs()[0];
    graph.replace_op(a, Toy::Compute, &[result]).unwrap();
    for _ in 0..2 {
        assert!(matches!(cons.verify(&graph), Err(Error::Cycle(path)) if path.len() == 2));
    }
    cons.remove(a, b);
    assert_eq!(cons.verify(&graph), Ok(()));
}

#[test]
fn an_op_has_a_constraint_only_while_it_has_an_edge() {
    let (graph, [a, b, c]) = loose_ops();
    let mut cons = tied_chain(&graph, &[a, b]);
    assert!(!cons.remove(b, c) && cons.remove(a, b));
    assert_eq!([a, b, c].map(|op| cons.has_constraint(op)), [false; 3]);
}

#[test]
fn a_refused_bulk_insert_or_transfer_changes_nothing() {
    let (graph, [a, b, c, d, e]) = loose_ops();
    let mut cons = tied_chain(&graph, &[a, b, c, d]);
    let before = cons.clone();
    assert!(cons.insert_all(&graph, [(d, e), (a, b), (e, a)]).is_err());
    assert!(cons.transfer(&graph, a, &[e, d]).is_err());
    assert_eq!(cons, before);
}

#[test]
fn transfer_to_a_neighbour_drops_the_collapsed_edge_and_to_itself_does_nothing() {
    let (graph, [a, b, c]) = loose_ops();
    let mut cons = tied_chain(&graph, &[a, b, c]);
    cons.transfer(&graph, b, &[b]).unwrap();
    assert_eq!(cons, tied_chain(&graph, &[a, b, c]));
    cons.transfer(&graph, b, &[c]).unwrap();
    assert_eq!(cons, tied_chain(&graph, &[a, c]));
}

#[test]
fn transfer_to_several_ops_leaves_them_unordered_and_to_none_keeps_the_order() {
    let (graph, [a, x, b, y, z]) = loose_ops();
    let mut cons = tied_chain(&graph, &[a, x, b]);
    let mut bypassed = cons.clone();
    cons.transfer(&graph, x, &[y, z]).unwrap();
    assert_eq!(listed(&cons), [(a, y), (a, z), (y, b), (z, b)].map(|(a, b)| Constraint::tied(a, b)));
    bypassed.transfer(&graph, x, &[]).unwrap();
    assert_eq!(bypassed, tied_chain(&graph, &[a, b]));
}

#[test]
fn constraints_outlive_their_op_until_they_are_pruned() {
    let (mut graph, [a, x, b]) = loose_ops();
    let mut cons = tied_chain(&graph, &[a, x, b]);
    graph.remove_op(x).unwrap();
    cons.insert(&graph, b, a).unwrap();
    assert!(cons.contains(a, x));
    cons.prune(&graph);
    assert_eq!(listed(&cons), [Constraint::new(b, a)]);
}

/// `a -> b -> c -> d` and a call, with two ops in a subgraph.
fn outlining() -> (Ir<Toy>, TopoCons, [OpId; 5], [OpId; 2]) {
    let (graph, outer) = loose_ops();
    let cons = tied_chain(&graph, &outer[..4]);
    let mut ir = Ir::try_from(graph).unwrap();
    let inner = add_loose(ir.add_graph("callee"));
    (ir, cons, outer, inner)
}

#[test]
fn transfer_to_a_subgraph_keeps_ties_inside_and_out() {
    let (mut ir, mut cons, [a, b, c, d, call], [b2, c2]) = outlining();
    let copies = BTreeMap::from([(b, vec![b2]), (c, vec![c2])]);
    let heirs = [(a, call), (call, d), (b2, c2)].map(|(a, b)| Constraint::tied(a, b));

    let mut kept = cons.clone();
    kept.copy_to_subgraph(&ir, call, &copies).unwrap();
    assert_eq!(BTreeSet::from_iter(kept.iter()), cons.iter().chain(heirs).collect());

    ir.main_mut().remove_op(b).unwrap();
    cons.transfer_to_subgraph(&ir, call, &copies).unwrap();
    assert_eq!(listed(&cons), heirs);
}

#[test]
fn in_a_subgraph_a_shared_copy_drops_the_edge_and_a_missing_one_keeps_the_order() {
    let (ir, mut cons, [a, b, c, d, call], [first, last]) = outlining();
    let copies = BTreeMap::from([(a, vec![first]), (b, vec![first]), (c, vec![]), (d, vec![last])]);
    cons.transfer_to_subgraph(&ir, call, &copies).unwrap();
    assert_eq!(listed(&cons), [Constraint::tied(first, last)]);
}

#[test]
fn a_group_with_an_outsider_in_its_middle_is_refused_first() {
    let (ir, mut cons, [a, b, c, d, call], [first, last]) = outlining();
    let before = cons.clone();
    let copies = BTreeMap::from([(a, vec![first]), (d, vec![last])]);
    assert_eq!(cons.transfer_to_subgraph(&ir, call, &copies), Err(Error::Interleaved(vec![a, b, c, d])));
    assert_eq!(cons.check_group(ir.main(), &[c, b]), Ok(()));
    assert_eq!(cons, before);
}

#[test]
fn a_cycle_in_the_subgraph_leaves_the_outer_graph_as_it_was() {
    let (ir, mut cons, [_, b, c, _, call], [b2, c2]) = outlining();
    cons.insert(ir.graph(b2.graph()).unwrap(), c2, b2).unwrap();
    let before = cons.clone();
    let copies = BTreeMap::from([(b, vec![b2]), (c, vec![c2])]);
    assert_eq!(cons.transfer_to_subgraph(&ir, call, &copies), Err(Error::Cycle(vec![c2, b2])));
    assert_eq!(cons, before);
}

#[test]
fn ops_of_other_graphs_are_refused() {
    let (ir, mut cons, [a, b, .., call], [stranger, _]) = outlining();
    let refusal = Err(Error::Graph(ir_core::Error::NoSuchOp(stranger)));
    assert_eq!(cons.insert(ir.main(), a, stranger), refusal);
    assert_eq!(cons.transfer(ir.main(), a, &[stranger]), refusal);
    assert_eq!(cons.transfer(ir.main(), stranger, &[a]), refusal);
    assert_eq!(cons.transfer_to_subgraph(&ir, call, &[(stranger, vec![])].into()), refusal);
    assert_eq!(cons.transfer_to_subgraph(&ir, call, &[(a, vec![b])].into()), Err(Error::NotInSubgraph(b)));
}

#[test]
fn display_gives_each_edge_once_with_its_flag() {
    let (graph, [a, b, c, d]) = loose_ops();
    let mut cons = tied_chain(&graph, &[b, c, d]);
    cons.insert(&graph, a, c).unwrap();
    cons.remove_op(d);
    assert_eq!(cons.to_string(), "TopoCons:\n  op0 -> op2\n  op1 -> op2 (tied)\n");
}
