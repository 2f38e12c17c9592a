//! Worked examples, known pitfalls, large graphs and bad input.

mod common;
#[path = "common/nets.rs"]
mod nets;

use aliases::{Alias, Aliases, AliasesMap, AliasesMut, Aliasing, Error};
use common::{Op, f32s};
use ir_core::{AxisSlice, Graph, GraphId, Ir, Permutation, Port, TensorId, TensorType};
use nets::{add, compute, with_input};
use regions::{Region, RegionMap};

type Outcome = Result<(), Error>;

/// Enough for anything quadratic or recursive to show.
const MANY: usize = 20_000;

fn slice(graph: &mut Graph<Op>, tensor: TensorId, slice: impl Into<AxisSlice>) -> TensorId {
    add(graph, Op::view(RegionMap::slice_along(graph[tensor].shape(), 0, slice)), &[tensor])
}

fn concat(graph: &mut Graph<Op>, tensors: &[TensorId]) -> TensorId {
    let maps = RegionMap::concat(tensors.iter().map(|&tensor| graph[tensor].shape()), 0).unwrap();
    add(graph, Op::view(maps), tensors)
}

fn ids(found: Vec<(TensorId, Region)>) -> Vec<TensorId> {
    found.into_iter().map(|(tensor, _)| tensor).collect()
}

fn last(graph: &Graph<Op>) -> TensorId {
    graph.tensors().next_back().unwrap().0
}

#[test]
fn aliasing_is_not_transitive() -> Outcome {
    let (mut graph, x) = with_input(&[1 << 40]);
    let [even, odd] = [0, 1].map(|start| slice(&mut graph, x, AxisSlice { start, step: 2, len: 1 << 39 }));
    let aliases = Aliases::new(&graph)?;
    assert_eq!(ids(aliases.aliases_of(x)?), [x, even, odd]);
    assert_eq!(ids(aliases.aliases_of(odd)?), [x, odd]);
    assert!(aliases.chains(even, odd)?.is_empty() && aliases.chains(odd, odd)?.is_identity());
    assert_eq!(aliases.chains_from(odd)?[0], (x, aliases.chains(x, odd)?.inverse()));
    assert_eq!(aliases.overlap(odd, x)?.to_string(), "[1:1099511627776:2] of [1099511627776]");
    Ok(())
}

#[test]
fn a_concatenation_with_itself_repeats_however_often_it_is_doubled() -> Outcome {
    let (mut graph, x) = with_input(&[3]);
    let doubled = (0..40).fold(x, |half, _| concat(&mut graph, &[half, half]));
    let aliases = Aliases::new(&graph)?;
    assert!(aliases.repeats(doubled)? && !aliases.is_writable(doubled)?);
    let copies = aliases.overlap_of(x, &Region::along([3], 0, 1..2)?, doubled)?;
    assert_eq!(copies.as_slices(), Some(vec![AxisSlice { start: 1, step: 3, len: 1 << 40 }]));
    assert_eq!(aliases.aliases_of(doubled)?.len(), 41);
    Ok(())
}

#[test]
fn a_pad_allocates_only_its_border() -> Outcome {
    let (mut graph, x) = with_input(&[3]);
    add(&mut graph, Op::view(RegionMap::place([3], [6], &[2])), &[x]);
    assert_eq!(
        Aliases::new(&graph)?.to_string(),
        "%t views %x: all of [3]\n%t views %t: [0:2] + [5] of [6]\n"
    );
    Ok(())
}

#[test]
fn a_long_chain_of_views_stays_one_link() -> Outcome {
    let graph = nets::view_chain(MANY);
    let aliases = Aliases::new(&graph)?;
    let origins = aliases.origins(last(&graph))?;
    assert_eq!((origins[0].map().link_count(), origins[0].region().is_full()), (1, true));
    assert_eq!(aliases.aliases_of(last(&graph))?.len(), MANY + 1);
    Ok(())
}

#[test]
fn a_chain_of_views_that_never_fuse_is_taken_to_repeat() -> Outcome {
    let (mut graph, x) = with_input(&[5, 7]);
    let shuffle =
        RegionMap::transpose([5, 7], &Permutation::reversal(2))?.then(&RegionMap::reshape([7, 5], [5, 7])?);
    let end = (0..MANY).fold(x, |last, _| add(&mut graph, Op::view(shuffle.clone()), &[last]));
    let aliases = Aliases::new(&graph)?;
    assert!(aliases.repeats(end)? && aliases.overlaps(x, end)? && !aliases.overlap(x, end)?.is_exact());
    Ok(())
}

#[test]
fn each_of_many_slices_finds_only_its_own_aliases() -> Outcome {
    let graph = nets::many_slices(MANY);
    let (aliases, x) = (Aliases::new(&graph)?, graph.inputs()[0]);
    for column in graph[x].consumers().map(|port| graph[port.op].outputs()[0]) {
        assert_eq!(ids(aliases.aliases_of(column)?), [x, column]);
    }
    Ok(())
}

#[test]
fn many_slices_concatenated_in_order_are_the_tensor_again() -> Outcome {
    let (mut graph, x) = with_input(&[MANY, 3]);
    let rows: Vec<_> = (0..MANY).map(|row| slice(&mut graph, x, row..row + 1)).collect();
    let whole = concat(&mut graph, &rows);
    let aliases = Aliases::new(&graph)?;
    assert!(aliases.chains(x, whole)?.is_identity() && aliases.is_writable(whole)?);
    Ok(())
}

#[test]
fn concatenations_of_many_allocations_are_not_quadratic() -> Outcome {
    let (mut graph, x) = with_input(&[2]);
    let pieces: Vec<_> = (0..MANY / 4).map(|_| compute(&mut graph, &[x])).collect();
    let flat = concat(&mut graph, &pieces);
    let halves: Vec<_> = (0..pieces.len()).map(|at| slice(&mut graph, flat, 2 * at..2 * at + 1)).collect();
    let nested = pieces[1..].iter().fold(pieces[0], |all, &piece| concat(&mut graph, &[all, piece]));
    let aliases = Aliases::new(&graph)?;
    for (&half, &piece) in halves.iter().zip(&pieces) {
        assert!(aliases.origins(half)?.iter().map(|origin| origin.allocation()).eq([piece]));
    }
    assert!(aliases.overlap(flat, nested)?.is_full() && aliases.is_writable(nested)?);
    Ok(())
}

#[test]
fn a_write_does_not_clobber_what_was_overwritten_before_it() -> Outcome {
    let mut graph = nets::residual_net(MANY);
    let (x, end) = (graph.inputs()[0], last(&graph));
    let (all, ops) = (Region::full(graph[x].shape()), graph.topological_order());
    let mut editor = AliasesMut::new(&mut graph)?;
    for (step, op) in ops.into_iter().enumerate() {
        // The first op of a block would overwrite what its last one adds.
        let conflicts = editor.aliases().conflicts(Port { op, index: 0 }, &all)?;
        assert_eq!(conflicts.len(), usize::from(step % 4 == 0));
        editor.edit_op(op, |op| op.in_place = conflicts.is_empty())?;
    }
    assert_eq!(editor.aliases().aliases_of(end)?.len(), 4);
    assert_eq!(ids(editor.aliases().clobbered(end, &all)?), [end]);
    Ok(())
}

#[test]
fn undoing_an_edit_takes_its_aliases_away() -> Outcome {
    let mut graph = nets::view_chain(MANY);
    let (x, end, first) = (graph.inputs()[0], last(&graph), graph.topological_order()[0]);
    let mut editor = AliasesMut::new(&mut graph)?;
    assert!(editor.aliases().overlaps(x, end)?);
    let view = editor.edit_op(first, |op| op.in_place = false)?;
    assert!(!editor.aliases().overlaps(x, end)?);
    editor.set_op(first, view)?;
    assert!(editor.aliases().overlaps(x, end)?);
    Ok(())
}

#[test]
fn an_output_that_may_be_either_input_aliases_both() -> Outcome {
    let (mut graph, x) = with_input(&[4]);
    let y = compute(&mut graph, &[x]);
    let either = add(&mut graph, Op::view(vec![RegionMap::identity([4]); 2]), &[x, y]);
    let aliases = Aliases::new(&graph)?;
    assert!(aliases.overlaps(either, x)? && aliases.overlaps(either, y)? && !aliases.overlaps(x, y)?);
    assert!(!aliases.overlap(x, either)?.is_exact() && !aliases.is_writable(either)?);
    Ok(())
}

#[test]
fn every_output_of_an_overwriting_op_can_be_clobbered() -> Outcome {
    struct Twice;
    type Types<'a> = &'a [&'a TensorType];
    impl Aliasing for Twice {
        fn aliases(&self, _: Types, _: Types) -> Result<Vec<Alias>, regions::Error> {
            Ok([0, 1].map(|output| Alias::new(0, output, RegionMap::identity([4]))).into())
        }

        fn modifies(&self, _: Types, _: Types, _: usize) -> Result<Region, regions::Error> {
            Ok(Region::full([4]))
        }
    }
    let mut graph = Graph::new("twice");
    let x = graph.add_input("x", f32s([4]))?;
    let op = graph.add_op(Twice, &[x], [("a", f32s([4])), ("b", f32s([4]))])?;
    let outputs = graph[op].outputs();
    assert_eq!(ids(Aliases::new(&graph)?.clobbered(outputs[0], &Region::full([4]))?), outputs);
    Ok(())
}

#[test]
fn a_map_holds_each_graph_apart_and_is_never_stale() -> Outcome {
    let mut ir = Ir::try_from(nets::view_chain(1))?;
    let (x, view) = (ir.main().inputs()[0], last(ir.main()));
    let body = ir.add_graph("body");
    let (body, inner) = (body.id(), body.add_input("inner", f32s([2]))?);
    assert_eq!(AliasesMap::empty(&ir).get(body).err(), Some(Error::NotBuilt(body)));

    let mut map = AliasesMap::new(&mut ir)?;
    assert_eq!(map.get(GraphId::MAIN)?.overlaps(x, inner), Err(ir_core::Error::NoSuchTensor(inner).into()));
    let op = map.ir().main().topological_order()[0];
    map.get_mut(GraphId::MAIN)?.edit_op(op, |op| op.in_place = false)?;
    assert!(!map.get(GraphId::MAIN)?.overlaps(x, view)?);

    let half = slice(map.graph_mut(body)?, inner, 0..1);
    assert_eq!(map.get(body).err(), Some(Error::NotBuilt(body)));
    map.update(body)?;
    assert!(map.get(body)?.overlaps(inner, half)?);
    map.clear();
    assert_eq!(map.get(GraphId::MAIN).err(), Some(Error::NotBuilt(GraphId::MAIN)));
    Ok(())
}

#[test]
fn a_wrong_description_is_refused_and_changes_nothing() -> Outcome {
    let (mut graph, x) = with_input(&[4]);
    let half = slice(&mut graph, x, 0..2);
    let op = graph[half].producer().unwrap();
    let mut editor = AliasesMut::new(&mut graph)?;
    let wrong = editor.set_op(op, Op::view([RegionMap::identity([4])])).unwrap_err();
    assert_eq!(
        wrong.to_string(),
        r#"the op that makes ["t"] describes its memory wrongly: output 0 is [2], not [4]"#
    );
    let wrong = editor.add_op(Op::view([RegionMap::identity([4])]), &[], [("y", f32s([4]))]).unwrap_err();
    assert!(wrong.to_string().ends_with("it has no input 0"));
    assert_eq!(editor.graph().nodes().count(), 1);
    assert_eq!(editor.aliases().overlap(half, x)?.count(), 2);

    let aliases = editor.aliases();
    assert_eq!(
        aliases.accesses(Port { op, index: 1 }).err(),
        Some(ir_core::Error::NoSuchInput(op, 1).into())
    );
    assert!(matches!(aliases.clobbered(x, &Region::full([5])), Err(Error::Region(_))));
    Ok(())
}

#[test]
fn direct_aliases_follow_edits_and_include_empty_views() -> Outcome {
    let (mut graph, x) = with_input(&[4]);
    let other = graph.add_input("other", f32s([4]))?;
    let (half, nothing) = (slice(&mut graph, x, 0..2), slice(&mut graph, x, 1..1));
    let [of_half, of_nothing] =
        [half, nothing].map(|view| Port { op: graph[view].producer().unwrap(), index: 0 });
    let mut editor = AliasesMut::new(&mut graph)?;
    assert!(editor.aliases().aliasing_results(x)?.eq([(of_half, half), (of_nothing, nothing)]));
    assert!(editor.aliases().aliasing_operands(nothing)?.eq([of_nothing]));
    assert!(editor.aliases().allocates(x)? && !editor.aliases().allocates(half)?);

    editor.set_input(of_half, other)?;
    assert!(editor.aliases().aliasing_results(other)?.eq([(of_half, half)]));
    assert!(editor.aliases().overlaps(half, other)? && !editor.aliases().overlaps(half, x)?);
    Ok(())
}
