//! Branches and loops.

use ir_core::{DType, Data, Permutation, TensorId};
use ops::{Builder, Function, Gather, MatMul, View};

use crate::{Draft, tiny};

/// A recurrent layer that stacks its states, and on each trip takes a branch that has a loop of its own.
fn recurrent(seed: u64, trips: usize) -> Draft {
    let mut d = Draft::new(seed);
    let (rows, first) = (d.input(DType::F32, &[trips, 12, 12]), d.input(DType::F32, &[12, 12]));
    let (choices, weights) = (d.input(DType::Bool, &[trips]), d.weight(DType::F32, &[12, 12]));
    let early = d.op(Function::Neg, &[first]);
    let results = Builder::new(&mut d.graph).repeat(
        Some(trips),
        &[first, early],
        &[rows, choices, weights, early],
        |b, trip| {
            let [row, choice] =
                [0, 1].map(|own| b.apply(Gather { axis: 0 }, &[trip.captured[own], trip.number]));
            let product = b.apply(MatMul, &[trip.carried[0], trip.captured[2]])?;
            let sum = b.apply(Function::Add, &[product, row?])?;
            let chosen = b.branch(choice?, &[sum, trip.captured[3]], |b, side, captured| match side {
                true => Ok(vec![captured[1]]),
                false => b.repeat(Some(2), &captured[..1], &captured[1..], |b, trip| {
                    let sum = b.apply(Function::Sub, &[trip.carried[0], trip.captured[0]])?;
                    Ok(vec![b.apply(Function::Sin, &[sum])?])
                }),
            })?;
            let next = b
                .apply(Function::Add, &[chosen[0], trip.carried[1]])
                .and_then(|sum| b.apply(Function::Tanh, &[sum]))?;
            // The second state is a view of the first.
            Ok(vec![
                next,
                b.apply(View::Transpose(Permutation::reversal(2)), &[trip.carried[0]])?,
                next,
                trip.number,
            ])
        },
    );
    results.unwrap().into_iter().for_each(|result| d.output(result));
    d
}

#[test]
fn nested_bodies_give_the_interpreter_s_values_on_any_machine() {
    for (seed, (tiles, ipus)) in (0..).zip([(1, 1), (3, 1), (8, 1), (32, 1), (4, 2)]) {
        let mut options = tiny(tiles, 1 << 15);
        (options.ipus, options.pipeline) = (ipus, false);
        recurrent(seed, 7).check(&options);
    }
}

#[test]
fn a_body_s_code_is_held_once_and_its_cycles_count_for_every_trip() {
    let [short, long] = [16, 64].map(|trips| recurrent(0, trips).compile(&tiny(8, 1 << 16)).unwrap());
    assert!(long.steps().len() <= short.steps().len() + 2 && long.steps().len() < 32);
    assert!(long.cycles().total() > 3 * short.cycles().total());
}

#[test]
fn a_loop_runs_while_its_condition_holds_which_may_be_never() {
    for seed in 0..6 {
        let mut d = Draft::new(seed);
        let (x, starts) = (d.input(DType::F32, &[40]), d.input(DType::Bool, &[]));
        let (empty, limit) =
            (d.input(DType::F32, &[0, 3]), d.graph.add_constant("limit", Data::scalar(3i64)));
        let results = Builder::new(&mut d.graph).repeat(None, &[x, empty, starts], &[limit], |b, trip| {
            let &[x, empty, _]: &[TensorId] = trip.carried else { unreachable!() };
            Ok(vec![
                b.apply(Function::Cos, &[x])?,
                empty,
                b.apply(Function::Less, &[trip.number, trip.captured[0]])?,
            ])
        });
        results.unwrap().into_iter().for_each(|result| d.output(result));
        d.check(&tiny(4, 4096));
    }
}

#[test]
fn the_weights_of_bodies_are_sharded_or_streamed_and_held_once() {
    let mut d = Draft::new(0);
    let mut x = d.input(DType::F32, &[1, 32]);
    let weights = [0; 6].map(|_| d.weight(DType::F32, &[32, 32]));
    for weight in weights.into_iter().flat_map(|weight| [weight; 2]) {
        let results = Builder::new(&mut d.graph).repeat(Some(2), &[x], &[weight], |b, trip| {
            let product = b.apply(MatMul, &[trip.carried[0], trip.captured[0]])?;
            Ok(vec![b.with_scalar(Function::Mul, product, 0.25)?])
        });
        x = results.unwrap()[0];
    }
    d.output(x);
    let held: usize = d.check(&tiny(2, 1 << 16)).tiles().iter().map(|tile| tile.weight_bytes).sum();
    assert!(held < 7 * 4096, "{held}");

    let (mut sharded, mut streamed) = (tiny(2, 16384), tiny(2, 16384));
    assert!(d.compile(&sharded).is_err());
    (sharded.ipus, sharded.pipeline, streamed.phases) = (3, false, true);
    d.check(&sharded);
    assert!(d.check(&streamed).streamed_bytes() >= 6 * 4096);
}
