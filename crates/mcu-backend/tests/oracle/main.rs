//! Programs against the interpreter, with every dead byte of the arena overwritten.
//!
//! `POPFIT_LONG=1` runs forty times as many graphs.

mod emit;
mod memory;
mod networks;

use fastrand::Rng;
use ir_core::{Data, Scalar};
use mcu_backend::Program;
use networks::Network;
use ops::{Graph, Ir};
use transforms::Budget;

fn compile(graph: &Graph, budget: Budget) -> Program {
    let mut simplified = graph.clone();
    transforms::simplify(&mut simplified).unwrap();
    Program::compile(simplified, &[], budget, &mut Default::default())
        .unwrap_or_else(|error| panic!("{error}\n{graph}"))
}

fn networks(count: u64, is_quantised: bool) -> impl Iterator<Item = (Graph, Vec<Data>)> {
    (0..if std::env::var_os("POPFIT_LONG").is_some() { 40 * count } else { count }).map(move |seed| {
        let mut network = Network::new(Rng::with_seed(seed), is_quantised);
        let graph = network.random();
        let inputs = graph.inputs().iter().map(|&input| network.values(graph[input].ty())).collect();
        (graph, inputs)
    })
}

fn interpreted(graph: &Graph, inputs: &[Data]) -> Vec<Data> {
    ops::evaluate(&Ir::try_from(graph.clone()).unwrap(), inputs).unwrap()
}

fn largest_gap(found: &Data, expected: &Data) -> f64 {
    assert_eq!(found.ty(), expected.ty());
    let gaps = found.scalars().zip(expected.scalars()).map(|(a, b)| (a.to_f64() - b.to_f64()).abs());
    gaps.max_by(f64::total_cmp).unwrap_or_default()
}

#[test]
fn float_networks_give_the_interpreter_s_values_and_the_same_bits_at_every_budget() {
    for (graph, inputs) in networks(150, false) {
        let [found, whole] = [Budget::default(), Budget::Whole]
            .map(|budget| compile(&graph, budget).evaluate(&inputs).unwrap());
        assert_eq!(found, whole, "{graph}");
        for (found, expected) in found.iter().zip(&interpreted(&graph, &inputs)) {
            let largest =
                expected.scalars().map(Scalar::to_f64).fold(1.0, |largest, value| value.abs().max(largest));
            assert!(largest_gap(found, expected) <= 1e-4 * largest, "{graph}");
        }
    }
}

#[test]
fn quantised_networks_use_no_floats_and_give_the_very_bytes_of_their_fixed_point() {
    for (graph, inputs) in networks(150, true) {
        let mut fixed = graph.clone();
        transforms::simplify(&mut fixed).unwrap();
        transforms::to_fixed_point(&mut fixed).unwrap();
        for budget in [Budget::default(), Budget::Whole] {
            let program = compile(&graph, budget);
            assert!(program.layers().iter().all(|layer| !layer.has_floats), "{graph}\nbecame\n{fixed}");
            assert_eq!(
                program.evaluate(&inputs).unwrap(),
                interpreted(&fixed, &inputs),
                "{fixed}\n{program}"
            );
        }
    }
}

#[test]
fn a_layer_in_fixed_point_is_within_a_step_of_its_floats() {
    for seed in 0..400 {
        let mut network = Network::new(Rng::with_seed(seed), true);
        let x = network.input(&[1, 4, 5, 6]);
        let y = network.layer(&[x]);
        let graph = network.finish(&[y]);
        let inputs = [network.values(graph[graph.inputs()[0]].ty())];
        let found = compile(&graph, Budget::Whole).evaluate(&inputs).unwrap();
        assert!(largest_gap(&found[0], &interpreted(&graph, &inputs)[0]) <= 1.0, "{graph}");
    }
}
