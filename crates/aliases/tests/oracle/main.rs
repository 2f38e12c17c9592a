//! Every answer against the addresses of single elements, between random edits.
//! `PROPTEST_CASES` sets the length of the run.

#[path = "../common/mod.rs"]
mod common;
mod model;

use std::collections::BTreeMap;

use aliases::{Aliases, AliasesMut};
use common::{Op, f32s};
use fastrand::Rng;
use ir_core::{Data, Graph, OpId, Port, Shape, TensorId};
use model::{Element, Wiring};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use regions::Region;

type Elements = BTreeMap<TensorId, Vec<Element>>;

fn positions(region: &Region) -> Vec<usize> {
    assert!(region.is_exact(), "{region}");
    region.positions().collect()
}

fn listed(found: Result<Vec<(TensorId, Region)>, aliases::Error>) -> BTreeMap<TensorId, Vec<usize>> {
    found.unwrap().iter().map(|(tensor, region)| (*tensor, positions(region))).collect()
}

/// The positions, in each tensor that has any, of the elements related to any in a region of `tensor`.
fn related(
    all: &Elements,
    tensor: TensorId,
    region: &Region,
    relation: impl Fn(&Element, &Element) -> bool,
) -> BTreeMap<TensorId, Vec<usize>> {
    let ours: Vec<_> = region.positions().map(|at| &all[&tensor][at]).collect();
    let wanted =
        |theirs: &Element| ours.iter().any(|our| our.address == theirs.address && relation(our, theirs));
    let found = all
        .iter()
        .map(|(&id, elements)| (id, (0..elements.len()).filter(|&at| wanted(&elements[at])).collect()));
    found.filter(|(_, at): &(_, Vec<_>)| !at.is_empty()).collect()
}

fn check_tensor(rng: &mut Rng, aliases: &Aliases<Op>, all: &Elements, a: TensorId) {
    let graph = aliases.graph();
    let mut allocations: Vec<_> = all[&a].iter().map(|element| element.address).collect();
    allocations.sort_unstable();
    allocations.dedup();
    let origins = aliases.origins(a).unwrap();
    let viewed =
        origins.iter().flat_map(|o| positions(o.region()).into_iter().map(|at| (o.allocation(), at)));
    assert_eq!(viewed.collect::<Vec<_>>(), allocations);
    let constant = allocations.iter().any(|&(id, _)| graph[id].constant().is_some());
    assert_eq!(aliases.repeats(a), Ok(model::repeats(&all[&a])));
    assert_eq!(aliases.is_writable(a), Ok(!constant && !model::repeats(&all[&a])));

    let shared = related(all, a, &Region::full(graph[a].shape()), |_, _| true);
    assert_eq!(listed(aliases.aliases_of(a)), shared);
    let part = model::region(rng, graph[a].shape());
    let shared_by_part = related(all, a, &part, |_, _| true);
    for &b in all.keys() {
        let within = |map: &BTreeMap<_, Vec<usize>>| map.get(&b).cloned().unwrap_or_default();
        assert_eq!(aliases.overlaps(a, b), Ok(shared.contains_key(&b)));
        assert_eq!(positions(&aliases.overlap(a, b).unwrap()), within(&shared));
        assert_eq!(positions(&aliases.overlap_of(a, &part, b).unwrap()), within(&shared_by_part));
        let chained = positions(&aliases.chains(a, b).unwrap().forward(&part).unwrap());
        assert_eq!(chained, if a == b { positions(&part) } else { within(&shared_by_part) });
    }

    let intact = |ours: &Element, theirs: &Element| theirs.writers.starts_with(&ours.writers);
    assert_eq!(listed(aliases.clobbered(a, &part)), related(all, a, &part, intact));
    for writer in graph[a].consumers() {
        let lost =
            related(all, a, &part, |ours, theirs| intact(ours, theirs) && !theirs.path.contains(&writer.op));
        assert_eq!(listed(aliases.clobbered_by(writer, &part)), lost);
        let reads = |port: &Port| !graph[port.op].op().in_place || graph[port.op].op().writes.is_some();
        let mut readers: Vec<_> = lost.keys().flat_map(|&id| graph[id].consumers()).filter(reads).collect();
        readers.retain(|&port| port != writer);
        readers.sort_unstable();
        assert_eq!(aliases.conflicts(writer, &part), Ok(readers));
    }
}

fn edit(rng: &mut Rng, editor: &mut AliasesMut<Op>, wirings: &mut BTreeMap<OpId, Wiring>, fan_out: bool) {
    let tensors: Vec<_> = editor.graph().tensors().map(|(id, _)| id).collect();
    let some = rng.choice(&tensors).copied().unwrap();
    match (rng.u8(..10), rng.choice(wirings.keys().copied())) {
        (0..2, Some(op)) => _ = editor.edit_op(op, |op| op.in_place ^= true).unwrap(),
        // These two are often refused, and must then change nothing.
        (2, Some(op)) if editor.remove_op(op).is_ok() => _ = wirings.remove(&op),
        (3, Some(op)) => {
            let node = &editor.graph()[op];
            let (payload, inputs) = (node.op().clone(), [&[some], &node.inputs()[1..]].concat());
            _ = editor.replace_op(op, Op { in_place: true, ..payload }, &inputs);
        }
        _ => {
            let usual = if fan_out { tensors[1] } else { tensors[tensors.len() - 1] };
            let input = if rng.u8(..4) == 0 { some } else { usual };
            let (op, inputs, wiring) = model::op(rng, editor.graph(), input);
            wirings.insert(editor.add_op(op.clone(), &inputs, op.output()).unwrap(), wiring);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(2),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Default::default()
    })]

    #[test]
    fn answers_match_addresses(seed: u64, fan_out: bool) {
        let rng = &mut Rng::with_seed(seed);
        let shape: Shape = (0..rng.usize(..4)).map(|_| rng.usize(1..6)).collect();
        let mut graph = Graph::new("random");
        graph.add_constant("c", Data::build(f32s(&shape), |_| ()).unwrap());
        graph.add_input("x", f32s(shape)).unwrap();
        let (mut editor, mut wirings) = (AliasesMut::new(&mut graph).unwrap(), BTreeMap::new());
        for _ in 0..30 {
            edit(rng, &mut editor, &mut wirings, fan_out);
            let all = model::trace(editor.graph(), &wirings);
            let tensor = *rng.choice(all.keys()).unwrap();
            check_tensor(rng, &editor.aliases(), &all, tensor);
        }
        let (all, aliases) = (model::trace(&graph, &wirings), Aliases::new(&graph).unwrap());
        all.keys().rev().for_each(|&tensor| check_tensor(rng, &aliases, &all, tensor));
    }
}
