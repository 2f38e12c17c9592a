//! Backward passes, which must use their kernels and give the interpreter's values.

use ir_core::{DType, Data, Shape, TensorId};
use kernels::Machine;
use ops::{Attention, Conv, Function, Gather, Mask, MatMul, Norm, Pool, PoolKind, View, Window};

use crate::generate::Draft;
use crate::graphs::grow;
use crate::seeds;

fn differentiate(d: &mut Draft, result: TensorId) {
    for (number, input) in d.graph.inputs().to_vec().into_iter().enumerate() {
        d.graph.rename_tensor(input, format!("x{number}")).unwrap();
    }
    d.graph.add_output("y", result).unwrap();
    transforms::expose_gradients(&mut d.graph).unwrap();
}

/// Checks many graphs with their gradients. One kernel of each must have `method` in its name.
#[track_caller]
fn each(count: u64, method: &str, build: impl Fn(&mut Draft) -> TensorId) {
    for random in seeds(count) {
        let mut d = Draft::new(random);
        let result = build(&mut d);
        differentiate(&mut d, result);
        let methods = crate::check(&d.graph, &[], &mut d.random);
        assert!(methods.iter().any(|own| own.contains(method)), "{methods:?} for\n{}", d.graph);
    }
}

fn conv(d: &mut Draft, x: TensorId, windows: Vec<Window>, groups: usize, outputs: usize) -> TensorId {
    let channels = [groups * outputs, d.shape(x)[1] / groups];
    let shape: Shape = channels.into_iter().chain(windows.iter().map(|window| window.size)).collect();
    let weights = d.operand(&shape, false);
    d.op(Conv { windows, groups, transposed: None }, &[x, weights])
}

#[test]
fn convolutions() {
    each(40, "weight gradient", |d| {
        let lens: Vec<_> = (0..d.pick(&[1, 2, 2, 3])).map(|_| d.awkward(7)).collect();
        let windows = lens.iter().map(|&len| d.window(len)).collect();
        let [groups, inputs, outputs] = match d.random.u8(..3) {
            0 => [d.awkward(17), 1, 1],
            1 => [2, d.awkward(5), d.awkward(5)],
            _ => [1, d.awkward(17), d.awkward(17)],
        };
        let x = d.operand(&[&[2, groups * inputs], &lens[..]].concat(), false);
        conv(d, x, windows, groups, outputs)
    });
}

#[test]
fn a_block_of_an_image_network() {
    each(4, "weight gradient", |d| {
        let (x, same) =
            (d.operand(&[2, 32, 16, 16], false), Window { before: 1, after: 1, ..Window::new(3) });
        let (sums, groups) = (conv(d, x, vec![same; 2], 1, 32), d.pick(&[1, 4, 32]));
        let lines = d.op(View::Reshape([2, groups, 32 * 16 * 16 / groups].into()), &[sums]);
        let normalised = d.op(Norm { axis: 2, centred: true, epsilon: 1e-3.into() }, &[lines]);
        let image = d.op(View::Reshape(d.shape(sums)), &[normalised]);
        [Function::Mul, Function::Add].into_iter().fold(image, |image, function| {
            let by_channel = d.typed_input(DType::F32, &[32, 1, 1]);
            d.op(function, &[image, by_channel])
        })
    });
}

#[test]
fn pools() {
    for (kind, method) in [(PoolKind::Max, "unpool"), (PoolKind::Average, "conv")] {
        each(20, method, |d| {
            let lens: Vec<_> = (0..d.random.usize(1..=2)).map(|_| 4 + d.awkward(7)).collect();
            let windows = lens
                .iter()
                .map(|_| Window { stride: d.pick(&[1, 2]), before: d.pick(&[0, 1]), ..Window::new(3) })
                .collect();
            let (channels, ceil_mode) = (d.awkward(17), d.random.bool());
            let x = d.operand(&[&[2, channels], &lens[..]].concat(), false);
            d.op(Pool { kind, windows, ceil_mode }, &[x])
        });
    }
}

#[test]
fn attention() {
    each(30, "attention gradient", |d| {
        let (queries, keys, depth, width) = (d.awkward(65), d.awkward(33), d.awkward(17), d.awkward(17));
        let shared = d.thinned(&[2, 2]);
        let shapes = [[&[2, 2][..], &[queries, depth]], [&shared, &[keys, depth]], [&shared, &[keys, width]]];
        let mut inputs = shapes.map(|parts| d.operand(&parts.concat(), false)).to_vec();
        let (mut masks, shape) = (Vec::new(), d.thinned(&[2, 2, queries, keys]));
        if d.random.bool() {
            masks.push(Mask::Replace {
                when: d.random.bool(),
                fill: d.pick(&[f64::NEG_INFINITY, -2.0]).into(),
            });
            inputs.push(d.typed_input(DType::Bool, &shape));
        }
        let causal =
            (0..queries * keys).map(|at| if at % keys <= at / keys { 0.0 } else { f32::NEG_INFINITY });
        let causal = d.graph.add_constant("causal", Data::new([queries, keys], causal.collect()).unwrap());
        let learned = d.operand(&shape, false);
        masks.push(Mask::Add);
        inputs.push(d.pick(&[causal, learned]));
        d.op(Attention { scale: 0.75.into(), masks, zeroed: ops::ZeroedRows::Hidden }, &inputs)
    });
}

#[test]
fn a_large_product() {
    each(2, "matmul blocked", |d| {
        let operands = [[12, 9000], [9000, 20]].map(|shape| d.typed_input(DType::F32, &shape));
        d.op(MatMul, &operands)
    });
}

#[test]
fn random_graphs() {
    for random in seeds(100) {
        let mut d = Draft::new(random);
        let shape: Shape = (0..d.pick(&[2, 3, 4])).map(|_| d.random.usize(1..=4)).collect();
        let mut tensors = vec![d.typed_input(DType::F32, &shape), d.typed_input(DType::F32, &shape)];
        for _ in 0..d.random.usize(2..12) {
            let new = grow(&mut d, &tensors);
            tensors.extend((d.shape(new).element_count() <= 1000).then_some(new));
        }
        differentiate(&mut d, tensors[tensors.len() - 1]);
        crate::check(&d.graph, &[], &mut d.random);
    }
}

fn planned(build: impl FnOnce(&mut Draft) -> TensorId) -> host_backend::Plan {
    let mut d = Draft::new(fastrand::Rng::with_seed(0));
    let result = build(&mut d);
    differentiate(&mut d, result);
    host_backend::Plan::new(d.graph, &host_backend::Options::new(Machine::detect()), &mut Default::default())
        .unwrap()
}

#[test]
fn attention_s_backward_pass_holds_no_score_matrix() {
    const TOKENS: usize = 4096;
    let plan = planned(|d| {
        let inputs = [(); 3].map(|()| d.typed_input(DType::F32, &[TOKENS, 8]));
        d.op(Attention { scale: 0.5.into(), masks: Vec::new(), zeroed: ops::ZeroedRows::None }, &inputs)
    });
    assert!(plan.arena_bytes() < 4 * TOKENS * TOKENS / 10, "{}", plan.arena_bytes());
}

#[test]
fn the_zeros_that_an_embedding_s_gradient_starts_from_are_no_weight() {
    let plan = planned(|d| {
        let inputs = [d.typed_input(DType::F32, &[1000, 64]), d.typed_input(DType::I64, &[5])];
        d.op(Gather { axis: 0 }, &inputs)
    });
    assert!(plan.weight_bytes() < 1000, "{}", plan.weight_bytes());
}
