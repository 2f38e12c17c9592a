//! What cutting into rows saves, and what it must not cost.

use fastrand::Rng;
use mcu_backend::{Error, Program};
use ops::{Graph, Window};
use transforms::Budget;

use crate::compile;
use crate::networks::Network;

const SIDE: usize = 32;

/// Quantised convolutions that keep the size of an image of one channel, and give it so many channels in turn.
fn chain(channels: &[usize]) -> Graph {
    let (mut network, window) =
        (Network::new(Rng::with_seed(0), true), Window { before: 1, after: 1, ..Window::new(3) });
    let x = network.input(&[1, 1, SIDE, SIDE]);
    let y = channels.iter().fold(x, |x, &count| network.conv(x, [window; 2], count, 1));
    network.finish(&[y])
}

#[test]
fn an_output_takes_the_place_of_the_dead_rows_of_its_input() {
    let [rows, whole] =
        [Budget::default(), Budget::Whole].map(|budget| compile(&chain(&[1]), budget).arena_bytes());
    assert!(rows <= SIDE * (SIDE + 4) && whole >= 2 * SIDE * SIDE, "{rows} {whole}");
}

#[test]
fn a_chain_holds_only_the_rows_that_its_windows_need_and_repeats_nothing() {
    let [rows, whole] =
        [Budget::default(), Budget::Whole].map(|budget| compile(&chain(&[16, 16, 16, 1]), budget));
    assert!(rows.arena_bytes() <= SIDE * SIDE + 10 * 16 * SIDE, "{}", rows.arena_bytes());
    assert!(whole.arena_bytes() >= 2 * 16 * SIDE * SIDE);
    assert_eq!((rows.weight_bytes(), rows.steps().len()), (whole.weight_bytes(), whole.steps().len()));
}

#[test]
fn a_budget_is_met_or_refused_with_the_least_that_is() {
    let mut graph = chain(&[2, 1]);
    transforms::simplify(&mut graph).unwrap();
    let within = |bytes| Program::compile(graph.clone(), &[], Budget::Bytes(bytes), &mut Default::default());
    let Err(Error::OverBudget { least, .. }) = within(SIDE) else { panic!("the input alone is larger") };
    assert_eq!(within(least).unwrap().arena_bytes(), least);
}
