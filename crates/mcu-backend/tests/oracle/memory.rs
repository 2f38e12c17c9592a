//! What cutting into rows saves, and what it must not cost.

use fastrand::Rng;
use ir_core::Data;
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

#[test]
fn a_long_line_is_cut_into_a_few_bands_along_either_axis() {
    const LEN: usize = 4000;
    for long in 0..2 {
        let (mut network, mut lens, mut windows) =
            (Network::new(Rng::with_seed(0), true), [1; 2], [Window::new(1); 2]);
        (lens[long], windows[long]) = (LEN, Window { before: 4, after: 4, ..Window::new(9) });
        let x = network.input(&[1, 1, lens[0], lens[1]]);
        let y = [16, 16, 1].iter().fold(x, |x, &count| network.conv(x, windows, count, 1));
        let program = compile(&network.finish(&[y]), Budget::default());
        assert!(
            program.arena_bytes() < 3 * LEN && program.steps().len() < 1000,
            "{} {}",
            program.arena_bytes(),
            program.steps().len()
        );
    }
}

#[test]
fn float_weights_take_no_more_flash_than_their_values_need() {
    for (unit, bytes) in [(1.0, 1), (1.0 / 65536.0 / 64.0, 2), (0.1, 4)] {
        let mut graph = Graph::new("product");
        let x = graph.add_input("x", ir_core::TensorType::new(ir_core::DType::F32, [1, 100])).unwrap();
        let values = Vec::from_iter((0..2000).map(|at| (at % 200 - 100) as f32 * unit));
        let weights = graph.add_constant("w", Data::new([100, 20], values.clone()).unwrap());
        let y = ops::Builder::new(&mut graph).matmul(x, weights).unwrap();
        graph.add_output("y", y).unwrap();
        let (program, picks) =
            (compile(&graph, Budget::Whole), Vec::from_iter((0..100).map(|at| f32::from(at == 1))));
        assert_eq!(program.weight_bytes() / 2000, bytes);
        assert_eq!(
            program.evaluate(&[Data::new([1, 100], picks).unwrap()]).unwrap(),
            [Data::new([1, 20], values[20..40].to_vec()).unwrap()]
        );
    }
}
