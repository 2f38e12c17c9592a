//! Final-consumer constraints and the scheduling of graphs, held against an interpreter with real memory.

mod common;

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use aliases::{Aliases, AliasesMut};
use common::{Toy, add, bytes, config, graph_with_input, overwrite};
use fastrand::Rng;
use ir_core::{AxisSlice, Data, Graph, OpId, Placement, TensorId};
use proptest::prelude::*;
use rustc_hash::FxBuildHasher;
use topocons::{Constraint, Error, Options, Schedule, Sizes, TopoCons, final_consumer_constraints, schedule};

fn random_graph(rng: &mut Rng) -> Graph<Toy> {
    let (mut graph, x) = graph_with_input(6);
    let mut tensors = vec![x];
    for _ in 0..rng.usize(1..14) {
        let [a, b] = [(); 2].map(|()| tensors[rng.usize(tensors.len().saturating_sub(5)..tensors.len())]);
        let (len, step) = (graph[a].shape()[0], [-1, 1, 1, 2][rng.usize(..4)]);
        let slice = AxisSlice { start: rng.usize(..len), step, len: rng.usize(1..=len.div_ceil(2)) };
        let (_, result) = match rng.u8(..8) {
            0..3 if slice.fits(len) => add(&mut graph, Toy::Slice(slice), &[a]),
            3 => add(&mut graph, Toy::Concat, &[a, b]),
            4 | 5 => add(&mut graph, Toy::Compute, &[a, b]),
            _ => add(&mut graph, Toy::Compute, &[a]),
        };
        tensors.push(result);
    }
    graph.add_output("last", tensors[tensors.len() - 1]).unwrap();
    graph.add_output("any", tensors[rng.usize(..tensors.len())]).unwrap();
    graph
}

/// What each op read and what the graph returned, and the peak bytes that were needed.
fn run(graph: &Graph<Toy>, order: &[OpId]) -> (BTreeMap<Option<OpId>, Vec<u64>>, u64) {
    // For each byte: its value and its allocation. For each allocation: its size, first and last step.
    let mut memory: Vec<(u64, usize)> = (0..6).map(|value| (value, 0)).collect();
    let mut allocations = vec![(6, 0, 0)];
    let mut addresses = BTreeMap::from([(graph.inputs()[0], Vec::from_iter(0..6))]);
    let mut seen = BTreeMap::new();
    for (step, op) in (1..).zip(order.iter().copied().map(Some).chain([None])) {
        let outputs: Vec<_> = graph.outputs().iter().map(|output| output.tensor).collect();
        let inputs = op.map_or(&outputs[..], |op| graph[op].inputs());
        let all: Vec<usize> = inputs.iter().flat_map(|input| addresses[input].clone()).collect();
        let kind = op.map_or(Toy::Compute, |op| *graph[op].op());
        if matches!(kind, Toy::Compute | Toy::InPlace) {
            all.iter().for_each(|&at| allocations[memory[at].1].2 = step);
            seen.insert(op, all.iter().map(|&at| memory[at].0).collect::<Vec<_>>());
        }
        let Some(id) = op else { break };
        let (output, len) = (graph[id].outputs()[0], addresses[&inputs[0]].len());
        let place = match kind {
            Toy::Concat => all,
            Toy::Slice(AxisSlice { start, step, len }) => {
                (0..len as isize).map(|i| all[start.strict_add_signed(i * step)]).collect()
            }
            Toy::InPlace => all[..len].to_vec(),
            Toy::Compute => {
                memory.extend(vec![(0, allocations.len()); len]);
                allocations.push((len as u64, step, step));
                (memory.len() - len..memory.len()).collect()
            }
        };
        if let Some(read) = seen.get(&op) {
            place
                .iter()
                .enumerate()
                .for_each(|(i, &at)| memory[at].0 = FxBuildHasher.hash_one((id, i, read)));
        }
        addresses.insert(output, place);
    }
    let live = |step| allocations.iter().filter(|a| (a.1..=a.2).contains(&step)).map(|a| a.0).sum();
    (seen, (0..order.len() + 2).map(live).max().unwrap())
}

fn ordered(graph: &Graph<Toy>, cons: &TopoCons, sizes: &Sizes) -> Result<Schedule<OpId>, Error> {
    schedule(&Aliases::new(graph).unwrap(), cons, sizes, &Options::default())
}

fn peak(graph: &Graph<Toy>, sizes: &Sizes) -> u64 {
    ordered(graph, &TopoCons::new(), sizes).unwrap().peak_bytes
}

proptest! {
    #![proptest_config(config(1000))]

    #[test]
    fn overwriting_wherever_it_is_allowed_changes_no_value(seed: u64) {
        let rng = &mut Rng::with_seed(seed);
        let mut graph = random_graph(rng);
        let mut ops = graph.topological_order();
        let (expected, _) = run(&graph, &ops);

        let (mut editor, mut cons) = (AliasesMut::new(&mut graph).unwrap(), TopoCons::new());
        rng.shuffle(&mut ops);
        for &op in &ops {
            let input = editor.graph()[op].inputs()[0];
            if *editor.graph()[op].op() == Toy::Compute && editor.aliases().is_writable(input).unwrap() {
                let outcome = overwrite(&mut editor, &mut cons, op);
                prop_assert!(matches!(outcome, Ok(()) | Err(Error::Cycle(_) | Error::OutputOverwritten(_))));
            }
        }

        // Random priorities lead to other legal orders.
        for _ in 0..4 {
            let found = ordered(&graph, &cons, &Sizes::default()).unwrap();
            prop_assert_eq!(run(&graph, &found.order), (expected.clone(), found.peak_bytes));
            ops.iter().for_each(|&op| graph.set_priority(op, rng.f32()).unwrap());
        }
    }
}

fn slice(graph: &mut Graph<Toy>, of: TensorId, start: usize, step: isize) -> TensorId {
    add(graph, Toy::Slice(AxisSlice { start, step, len: 4 }), &[of]).1
}

fn constraints(graph: &Graph<Toy>, tensor: TensorId, last: OpId) -> Result<Vec<Constraint>, Error> {
    final_consumer_constraints(&Aliases::new(graph).unwrap(), tensor, last)
}

#[test]
fn readers_of_overlapping_memory_go_first_and_no_others() {
    let (mut graph, x) = graph_with_input(8);
    let [even, odd, front] = [(0, 2), (1, 2), (0, 1)].map(|(start, step)| slice(&mut graph, x, start, step));
    let [last, of_even, _, of_front, of_all] =
        [even, even, odd, front, x].map(|input| add(&mut graph, Toy::Compute, &[input]).0);
    let expected = [of_even, of_front, of_all].map(|reader| Constraint::new(reader, last));
    assert_eq!(constraints(&graph, even, last), Ok(expected.to_vec()));
    assert_eq!(constraints(&graph, odd, last), Err(Error::NotAConsumer(last, odd)));
}

#[test]
fn readers_of_the_new_value_need_no_constraint() {
    let (mut graph, x) = graph_with_input(8);
    let (relu, y) = add(&mut graph, Toy::InPlace, &[x]);
    let view = slice(&mut graph, y, 0, 1);
    add(&mut graph, Toy::Compute, &[y, view]);
    assert_eq!(constraints(&graph, x, relu), Ok(Vec::new()));
}

#[test]
fn a_reader_of_the_old_value_that_depends_on_the_writer_is_a_refusal() {
    for (writer, through_view) in
        [Toy::Compute, Toy::InPlace].into_iter().flat_map(|op| [(op, false), (op, true)])
    {
        let (mut graph, x) = graph_with_input(8);
        let (relu, y) = add(&mut graph, writer, &[x]);
        let old = if through_view { slice(&mut graph, x, 2, 1) } else { x };
        let (sum, _) = add(&mut graph, Toy::Compute, &[y, old]);
        let outcome = TopoCons::new().insert_all(&graph, constraints(&graph, x, relu).unwrap());
        assert_eq!(outcome, Err(Error::Cycle(vec![relu, sum])));
    }
}

#[test]
fn an_output_may_not_be_overwritten_through_an_alias() {
    let (mut graph, x) = graph_with_input(8);
    let returned = slice(&mut graph, x, 0, 1);
    graph.add_output("front", returned).unwrap();
    let (relu, _) = add(&mut graph, Toy::Compute, &[x]);
    assert_eq!(constraints(&graph, x, relu), Err(Error::OutputOverwritten(returned)));
}

#[test]
fn a_long_chain_goes_in_place_with_one_constraint_for_each_side_reader() {
    let (mut graph, mut x) = graph_with_input(8);
    let mut links = Vec::new();
    for _ in 0..10_000 {
        let (link, next) = add(&mut graph, Toy::Compute, &[x]);
        links.push(Constraint::new(add(&mut graph, Toy::Compute, &[x]).0, link));
        x = next;
    }
    let (mut editor, mut cons) = (AliasesMut::new(&mut graph).unwrap(), TopoCons::new());
    links.iter().for_each(|link| overwrite(&mut editor, &mut cons, link.after).unwrap());
    assert!(cons.iter().eq(links));
    assert_eq!(ordered(&graph, &cons, &Sizes::default()).unwrap().peak_bytes, 16);
}

#[test]
fn weights_do_not_count_and_scratch_does() {
    let (mut graph, x) = graph_with_input(8);
    let constant = graph.add_constant("c", Data::vector(vec![0_u8; 100]));
    let parameter = graph.add_parameter("p", Data::vector(vec![0_u8; 100]));
    let view = slice(&mut graph, constant, 0, 1);
    let (op, _) = add(&mut graph, Toy::Compute, &[x, view, parameter]);
    let mut sizes = Sizes::default();
    assert_eq!(peak(&graph, &sizes), 16);
    sizes.set_scratch(op, 5);
    assert_eq!(peak(&graph, &sizes), 21);

    graph.add_input("unread", bytes(50)).unwrap();
    assert_eq!(peak(&graph, &sizes), 58);
}

#[test]
fn a_shared_buffer_is_live_while_any_of_its_parts_is() {
    let (mut graph, x) = graph_with_input(8);
    let (_, a) = add(&mut graph, Toy::Compute, &[x]);
    let (_, b) = add(&mut graph, Toy::Compute, &[a]);
    let (_, c) = add(&mut graph, Toy::Compute, &[b]);
    let (_, joined) = add(&mut graph, Toy::Concat, &[a, b]);
    let mut sizes = Sizes::default();
    assert_eq!(peak(&graph, &sizes), 16);
    sizes.share([b, c], 24);
    sizes.share([joined], 16);
    assert_eq!(peak(&graph, &sizes), 8 + 24);
    sizes.share([x], 0);
    assert_eq!(peak(&graph, &sizes), 24);
}

#[test]
fn a_graph_is_ordered_by_its_phases_priorities_and_ties() {
    let (mut graph, x) = graph_with_input(8);
    let [a, b, c, d] = [(); 4].map(|()| add(&mut graph, Toy::Compute, &[x]).0);
    let mut cons = TopoCons::new();
    cons.insert_tied(&graph, b, a).unwrap();
    graph.set_priority(d, 1.0).unwrap();
    graph.set_placement(c, Placement::default().with_pipeline_stage(0)).unwrap();
    graph.set_placement(b, Placement::default().with_pipeline_stage(1)).unwrap();
    assert_eq!(ordered(&graph, &cons, &Sizes::default()).unwrap().order, [d, c, b, a]);

    cons.insert(&graph, a, c).unwrap();
    assert_eq!(ordered(&graph, &cons, &Sizes::default()), Err(Error::Cycle(vec![a, c, b])));
}
