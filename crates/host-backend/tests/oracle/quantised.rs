//! Quantised layers reach the integer kernels, and keep their activations and weights narrow.

use fastrand::Rng;
use host_backend::{Options, Plan};
use ir_core::{DType, Data, TensorId, TensorType};
use kernels::Machine;
use ops::Function::{Add, Dequantise, Quantise, Relu, Sigmoid};
use ops::{BlockMatMul, Conv, Graph, MatMul, Pool, PoolKind, Scalar, Window};
use transforms::Budget;

use crate::generate::Draft;
use crate::seeds;

fn bytes(d: &mut Draft, dtype: DType, shape: &[usize]) -> TensorId {
    let values = std::iter::repeat_with(|| Scalar::from(d.random.i64(..)));
    let value = Data::from_scalars(TensorType::new(dtype, shape), values).unwrap();
    d.graph.add_constant("w", value)
}

/// The scale is a power of two, so that nothing rounds and the interpreter's bytes are the only right ones.
fn parameters(d: &mut Draft, dtype: DType, exponent: i32) -> [TensorId; 2] {
    [d.graph.add_constant("scale", Data::scalar(2f32.powi(exponent))), bytes(d, dtype, &[])]
}

fn dequantised(d: &mut Draft, x: TensorId, exponent: i32) -> TensorId {
    let [scale, zero] = parameters(d, d.graph[x].dtype(), exponent);
    d.op(Dequantise, &[x, scale, zero])
}

fn quantised(d: &mut Draft, x: TensorId, exponent: i32) -> TensorId {
    let dtype = d.pick(&[DType::U8, DType::I8]);
    let [scale, zero] = parameters(d, dtype, exponent);
    d.op(Quantise(dtype), &[x, scale, zero])
}

fn weights(d: &mut Draft, shape: &[usize]) -> TensorId {
    let dtype = d.pick(&[DType::U8, DType::I8]);
    let stored = bytes(d, dtype, shape);
    dequantised(d, stored, -8)
}

/// A convolution with a residual, a pool, an activation and a matmul, each between quantisers.
fn layers(d: &mut Draft, channels: usize, side: usize) -> TensorId {
    let (dtype, groups) = (d.pick(&[DType::U8, DType::I8]), d.pick(&[1, channels]));
    let image = d.typed_input(dtype, &[1, channels, side, side]);
    let (x, w) = (dequantised(d, image, -4), weights(d, &[channels, channels / groups, 3, 3]));
    let window = Window { before: 1, after: 1, ..Window::new(3) };
    let sums = d.op(Conv { windows: vec![window; 2], groups, transposed: None }, &[x, w]);
    let active = d.op(Relu, &[sums]);
    let q = quantised(d, active, -2);
    let branch = dequantised(d, q, -2);
    let sum = d.op(Add, &[branch, x]);
    let q = quantised(d, sum, -1);
    let [scale, zero] = parameters(d, d.graph[q].dtype(), -1);
    let wide = d.op(Dequantise, &[q, scale, zero]);
    let pooled = d.op(Pool { kind: PoolKind::Max, windows: vec![window; 2], ceil_mode: false }, &[wide]);
    let squashed = d.op(Sigmoid, &[pooled]);
    let q = quantised(d, squashed, -8);
    let (rows, w) = (dequantised(d, q, -8), weights(d, &[side, side]));
    let product = d.op(MatMul, &[rows, w]);
    quantised(d, product, -5)
}

fn plan(d: &Draft, output: TensorId, budget: Budget) -> Plan {
    let (mut graph, mut options): (Graph, _) =
        (d.graph.clone(), Options::new(Machine::detect().with_threads(1)));
    graph.add_output("y", output).unwrap();
    transforms::simplify(&mut graph).unwrap();
    options.budget = budget;
    Plan::new(graph, &options, &mut Default::default()).unwrap()
}

#[test]
fn layers_between_quantisers_give_the_very_bytes_of_the_model() {
    for random in seeds(30) {
        let mut d = Draft::new(random);
        let (channels, side) = (d.awkward(17) + 1, d.awkward(9) + 2);
        let output = layers(&mut d, channels, side);
        assert!(!d.check(&[output]).contains(&"reference"));
    }
}

#[test]
fn no_step_between_quantisers_stores_floats() {
    for random in seeds(4) {
        let mut d = Draft::new(random);
        let output = layers(&mut d, 16, 12);
        let plan = plan(&d, output, Budget::Whole);
        let (graph, methods): (_, Vec<_>) = (plan.graph(), plan.steps().map(|step| step.method).collect());
        assert!(plan.steps().all(|step| graph[graph[step.op].outputs()[0]].dtype().is_byte()), "{graph}");
        assert!(methods.contains(&"lookup") && methods.contains(&"integer matmul"), "{methods:?}");
    }
}

fn packed_product(d: &mut Draft, x: TensorId, columns: usize, bits: usize) -> TensorId {
    let blocks = d.graph[x].shape()[1].div_ceil(32);
    let inputs = [
        x,
        bytes(d, DType::U8, &[columns, blocks, 4 * bits]),
        d.weight(&[columns, blocks]),
        bytes(d, DType::U8, &[]),
    ];
    d.op(BlockMatMul { bits, rounds_input: false }, &inputs)
}

#[test]
fn products_with_packed_weights() {
    for random in seeds(30) {
        let mut d = Draft::new(random);
        let ([rows, depth, hidden], bits) = ([17, 130, 130].map(|most| d.awkward(most)), d.pick(&[2, 4, 8]));
        let x = d.operand(&[rows, depth], false);
        let wide = packed_product(&mut d, x, hidden, bits);
        let output = packed_product(&mut d, wide, 9, bits);
        assert!(!d.check(&[output]).contains(&"reference"));
    }
}

#[test]
fn packed_weights_are_split_along_their_blocks_and_held_once() {
    let mut d = Draft::new(Rng::with_seed(0));
    let x = d.typed_input(DType::F32, &[1, 32]);
    let hidden = packed_product(&mut d, x, 8192, 4);
    let output = packed_product(&mut d, hidden, 8, 4);
    let [whole, least] = [Budget::Whole, Budget::Min].map(|budget| plan(&d, output, budget));
    assert!(least.arena_bytes() < whole.arena_bytes() / 2, "{}", least.graph());
    assert!(least.weight_bytes() <= whole.weight_bytes() + 64);
}
