//! Random networks, fitted to random budgets.

use fastrand::Rng;
use host_backend::{Error, Options, Plan};
use ir_core::{DType, Data, Permutation, TensorId};
use kernels::Machine;
use ops::{
    Attention, Concat, Conv, Function, Graph, MatMul, Norm, Pad, Pool, PoolKind, Reduce, ReduceKind, Scatter,
    View, Window,
};
use transforms::{Budget, Loss, LossGraph, Objective, Optimizer, RewriteKind, TrainingGraph};

use crate::generate::Draft;
use crate::{check_plans, seeds};

/// Any budget from the least size that a refusal names must be met.
pub(crate) fn plan_within_a_random_budget(
    graph: &Graph,
    options: &Options,
    random: &mut Rng,
) -> Result<Plan, Error> {
    let within = |budget| {
        let mut options = options.clone();
        options.budget = budget;
        Plan::new(graph.clone(), &options, &mut Default::default())
    };
    let least = match within(Budget::Bytes(0)) {
        Err(Error::Graph(transforms::Error::OverBudget { least, .. })) => least,
        other => return other,
    };
    let spare = within(Budget::FullSpeed)?.arena_bytes() - least;
    let budget = least + random.usize(..=spare) * random.usize(..3) / 2;
    let plan = within(Budget::Bytes(budget))?;
    assert!((least..=budget).contains(&(plan.arena_bytes() - plan.learned_bytes())));
    Ok(plan)
}

fn conv(d: &mut Draft, x: TensorId, windows: Vec<Window>, channels: usize) -> TensorId {
    let own = d.shape(x)[1];
    let groups = d.pick(&[1, 1, 2, own]);
    let groups = if own.is_multiple_of(groups) && channels.is_multiple_of(groups) { groups } else { 1 };
    let weights = d.weight(&[channels, own / groups, windows[0].size, windows[1].size]);
    let sums = d.op(Conv { windows, groups, transposed: None }, &[x, weights]);
    let bias = d.weight(&[channels, 1, 1]);
    let biased = d.op(Function::Add, &[sums, bias]);
    d.op(Function::Tanh, &[biased])
}

/// A convolution that keeps the size of the image, padded unevenly.
fn same_size(d: &mut Draft, x: TensorId, channels: usize) -> TensorId {
    let mut window = || {
        let window = Window { dilation: d.pick(&[1, 1, 2]), ..Window::new(d.pick(&[1, 2, 3, 3])) };
        let before = d.random.usize(..window.extent());
        Window { before, after: window.extent() - 1 - before, ..window }
    };
    let windows = vec![window(), window()];
    conv(d, x, windows, channels)
}

fn image_layer(d: &mut Draft, x: TensorId, earlier: &[TensorId]) -> TensorId {
    let (shape, channels) = (d.shape(x), d.pick(&[2, 4, 8, 12]));
    let windows = vec![d.window(shape[2]), d.window(shape[3])];
    match d.random.u8(..9) {
        0 | 1 => conv(d, x, windows, channels),
        2 => {
            let kind = d.pick(&[PoolKind::Max, PoolKind::Average, PoolKind::AverageWithPadding]);
            let windows = windows.into_iter().map(|window| Window { dilation: 1, ..window }).collect();
            let ceil_mode = d.random.bool();
            d.op(Pool { kind, windows, ceil_mode }, &[x])
        }
        3 | 4 => {
            let wide = same_size(d, x, 2 * channels);
            let narrow = same_size(d, wide, shape[1]);
            d.op(Function::Add, &[narrow, x])
        }
        5 => {
            let alike: Vec<_> =
                earlier.iter().copied().filter(|&skip| d.shape(skip)[2..] == shape[2..]).collect();
            let (skip, new) = (d.pick(&alike), same_size(d, x, channels));
            d.op(Concat { axis: 1 }, &[skip, new])
        }
        6 if shape[2] < 20 => {
            let windows =
                vec![Window { stride: 2, before: 1, ..Window::new(d.pick(&[2, 3, 4])) }, Window::new(1)];
            let weights = d.weight(&[shape[1], channels, windows[0].size, 1]);
            d.op(Conv { windows, groups: 1, transposed: Some([1, 0].into()) }, &[x, weights])
        }
        7 => {
            let (margins, value) = (vec![(0, 0), (0, 0), (2, 1), (0, 1)], d.number(0.5));
            d.op(Pad { margins }, &[x, value])
        }
        _ => same_size(d, x, channels),
    }
}

fn linear(d: &mut Draft, x: TensorId, columns: usize) -> TensorId {
    let (weights, bias) = (d.weight(&[d.shape(x)[2], columns]), d.weight(&[columns]));
    let product = d.op(MatMul, &[x, weights]);
    d.op(Function::Add, &[product, bias])
}

fn transformer_layer(d: &mut Draft, x: TensorId) -> TensorId {
    let [batch, tokens, width] = d.shape(x)[..] else { unreachable!() };
    let normed = d.op(Norm { axis: 2, centred: true, epsilon: 0.1.into() }, &[x]);
    let source = d.pick(&[x, normed]);
    let mixed = if d.random.bool() {
        let hidden = linear(d, source, 3 * width);
        d.op(Function::Gelu, &[hidden])
    } else {
        let (heads, by_head) = (d.pick(&[2, 4]), Permutation::new([0, 2, 1, 3]).unwrap());
        let all = linear(d, source, 3 * width);
        let thirds = View::split(&d.shape(all), 2, &[width; 3]).unwrap();
        let inputs = thirds.into_iter().map(|third| {
            let views = [
                third,
                View::Reshape([batch, tokens, heads, width / heads].into()),
                View::Transpose(by_head.clone()),
            ];
            views.into_iter().fold(all, |x, view| d.op(view, &[x]))
        });
        let inputs: Vec<_> = inputs.collect();
        let attended =
            d.op(Attention { scale: 0.05.into(), masks: Vec::new(), zeroed: ops::ZeroedRows::None }, &inputs);
        let by_token = d.op(View::Transpose(by_head), &[attended]);
        d.op(View::Reshape([batch, tokens, width].into()), &[by_token])
    };
    let update = linear(d, mixed, width);
    d.op(Function::Add, &[update, x])
}

/// Checks the networks that `build` makes, and gives the moves that fitting them took.
fn moves_for(count: u64, build: impl Fn(&mut Draft) -> Vec<TensorId>) -> Vec<transforms::Rewrite> {
    let mut moves = Vec::new();
    for random in seeds(count) {
        let mut d = Draft::new(random);
        let tensors = build(&mut d);
        let extra = d.pick(&tensors);
        d.graph.add_output("y", *tensors.last().unwrap()).unwrap();
        if d.random.u8(..4) == 0 {
            d.graph.add_output("extra", extra).unwrap();
        }
        check_plans(&d.graph, &[], &mut d.random, |graph, options, random| {
            plan_within_a_random_budget(graph, options, random)
                .inspect(|plan| moves.extend_from_slice(&plan.fit_report().rewrites))
        });
    }
    moves
}

#[test]
fn convolutional_networks_keep_their_values_within_any_budget() {
    let moves = moves_for(12, |d| {
        let shape = [d.pick(&[1, 1, 2]), d.pick(&[1, 3, 4]), d.random.usize(9..24), d.random.usize(3..9)];
        let mut tensors = vec![d.typed_input(DType::F32, &shape)];
        for _ in 0..d.random.usize(2..6) {
            tensors.push(image_layer(d, *tensors.last().unwrap(), &tensors));
        }
        tensors
    });
    assert!(
        moves.iter().any(|one| matches!(one.kind, RewriteKind::Split { axis: 2, .. }) && one.nodes.len() > 2)
    );
}

#[test]
fn transformers_keep_their_values_within_any_budget() {
    let moves = moves_for(6, |d| {
        let shape = [d.pick(&[1, 1, 3]), d.random.usize(5..20), d.pick(&[8, 16])];
        let mut tensors = vec![d.typed_input(DType::F32, &shape)];
        for _ in 0..d.random.usize(1..3) {
            tensors.push(transformer_layer(d, *tensors.last().unwrap()));
        }
        tensors
    });
    assert!(
        moves.iter().any(|one| matches!(one.kind, RewriteKind::Serialised { .. }) && one.nodes.len() > 2)
    );
}

#[test]
fn a_reduction_takes_its_input_in_parts() {
    let moves = moves_for(10, |d| {
        let shape = [d.random.usize(20..40), 2];
        let (x, weights) = (d.typed_input(DType::F32, &shape), d.weight(&[2, 48]));
        let wide = d.op(MatMul, &[x, weights]);
        let kind = d.pick(&[ReduceKind::Mean, ReduceKind::Max, ReduceKind::Min, ReduceKind::Sum]);
        let reduced = d.op(Reduce { kind, axes: vec![0, 1] }, &[wide]);
        let one = d.number(1.0);
        vec![d.op(Function::Add, &[reduced, one])]
    });
    assert!(moves.iter().filter(|one| matches!(one.kind, RewriteKind::Serialised { .. })).count() >= 5);
}

#[test]
fn a_batch_is_divided_with_the_gradients_that_sum_over_it() {
    let moves = moves_for(6, |d| {
        let is_image = d.random.bool();
        let batch = d.pick(&[2, 5, 6]);
        let x = d.typed_input(DType::F32, &if is_image { vec![batch, 2, 9, 6] } else { vec![batch, 7, 8] });
        let mut y = if is_image { image_layer(d, x, &[x]) } else { transformer_layer(d, x) };
        y = if is_image { same_size(d, y, 3) } else { linear(d, y, 5) };
        if d.random.u8(..3) == 0 {
            // Every part needs this mean, so all before it stays whole.
            let mean = d.op(Reduce { kind: ReduceKind::Mean, axes: vec![0] }, &[y]);
            y = d.op(Function::Sub, &[y, mean]);
        }
        let is_weight =
            |tensor: &ir_core::Tensor| tensor.constant().is_some() && tensor.shape().element_count() > 1;
        let weights: Vec<_> =
            d.graph.tensors().filter(|(_, tensor)| is_weight(tensor)).map(|(id, _)| id).collect();
        let seed = d.op(Function::Tanh, &[y]);
        let gradients = transforms::autodiff(&mut d.graph, &[(y, seed)], &weights).unwrap();
        for (number, gradient) in gradients.into_iter().flatten().enumerate() {
            d.graph.add_output(format!("gradient {number}"), gradient).unwrap();
        }
        vec![y]
    });
    assert!(moves.iter().any(|one| matches!(one.kind, RewriteKind::Batched { .. })));
}

/// The plan for a budget, or the least size that its refusal names.
fn planned(graph: &Graph, options: &Options, budget: Budget) -> Result<Plan, usize> {
    let mut options = options.clone();
    options.budget = budget;
    Plan::new(graph.clone(), &options, &mut Default::default()).map_err(|error| match error {
        Error::Graph(transforms::Error::OverBudget { least, .. }) => least,
        other => panic!("{other}"),
    })
}

fn own_bytes(plan: Plan) -> usize {
    plan.arena_bytes() - plan.learned_bytes()
}

fn two_threads() -> Options {
    Options::new(Machine::detect().with_threads(2))
}

/// A step of training the weights of a graph's products.
fn training_step(mut graph: Graph) -> (Graph, Options) {
    let weights = graph.tensors().filter(|(_, tensor)| tensor.shape().element_count() > 1);
    let weights: Vec<_> = weights.filter_map(|(id, tensor)| Some((id, tensor.constant()?.clone()))).collect();
    let mut names = std::collections::BTreeSet::new();
    for (id, value) in weights {
        let name = format!("w{}", id.index());
        let parameter = graph.add_parameter(&name, value);
        graph.replace_uses(id, parameter).unwrap();
        names.insert(name);
    }
    let backward = LossGraph::new(&graph, &names, &Objective::new(Loss::MeanSquaredError)).unwrap();
    let (step, mut options) = (TrainingGraph::whole(&backward, &Optimizer::sgd(0.9)).unwrap(), two_threads());
    options.storage.states = step.states;
    (step.graph, options)
}

#[test]
fn a_budget_is_met_exactly_if_it_is_at_least_the_size_that_refusals_name() {
    for (case, random) in seeds(6).enumerate() {
        let mut d = Draft::new(random);
        let (batch, side) = (d.pick(&[1, 2]), d.random.usize(8..14));
        let y = if case % 2 == 0 {
            // The first convolution suits Winograd's method, which the least sizes do without.
            let x = d.typed_input(DType::F32, &[batch, 8, side, 12]);
            let wide = conv(&mut d, x, vec![Window { before: 1, after: 1, ..Window::new(3) }; 2], 17);
            same_size(&mut d, wide, 2)
        } else {
            let x = d.typed_input(DType::F32, &[batch, side, 8]);
            transformer_layer(&mut d, x)
        };
        d.graph.add_output("y", y).unwrap();
        if case % 3 == 1 {
            transforms::expose_gradients(&mut d.graph).unwrap();
        }
        let (graph, options) = if case % 3 == 2 { training_step(d.graph) } else { (d.graph, two_threads()) };

        let size = |budget| planned(&graph, &options, budget).map(own_bytes);
        let (least, most) = (size(Budget::Bytes(0)).unwrap_err(), size(Budget::FullSpeed).unwrap());
        assert!((least..=most).contains(&size(Budget::Min).unwrap()));
        for budget in [least - 1, d.random.usize(least * 3 / 4..least)] {
            assert_eq!(size(Budget::Bytes(budget)), Err(least), "{budget}\n{graph}");
        }
        for budget in [least, least + d.random.usize(..=(most - least) / 4), d.random.usize(least..=most)] {
            let met = size(Budget::Bytes(budget));
            assert!(met.is_ok_and(|bytes| (least..=budget).contains(&bytes)), "{budget}: {met:?}\n{graph}");
        }
    }
}

/// The gradient of `for i in 1..n { x[i] = f(x[i - 1], x[i]) }`, along an axis.
fn gradient_of_a_recurrence(d: &mut Draft, n: usize, axis: usize, function: Function) {
    let order = Permutation::new([axis, 1 - axis]).unwrap();
    let mut x = d.typed_input(DType::F32, &order.apply::<_, Vec<_>>(&[n, 16]).unwrap());
    for i in 1..n {
        let rows = [i - 1, i].map(|row| {
            let row = d.op(View::slice(&d.shape(x), [(axis, (row..row + 1).into())]).unwrap(), &[x]);
            d.op(View::Reshape([1, 16].into()), &[row])
        });
        let mixed = d.op(function, &rows);
        let row = d.op(Function::Tanh, &[mixed]);
        let index = d.graph.add_constant("i", Data::new([1, 1], vec![i as i64]).unwrap());
        x = d.op(Scatter::Slices { order: order.clone(), combine: None }, &[x, index, row]);
    }
    d.graph.add_output("y", x).unwrap();
    transforms::expose_gradients(&mut d.graph).unwrap();
}

#[test]
fn rows_that_are_saved_of_a_tensor_written_row_by_row_take_no_more_than_their_own_bytes() {
    const ROWS: usize = 32;
    // A sum saves the new rows for the backward pass, and a product the old ones too.
    for (axis, function) in [(0, Function::Add), (1, Function::Add), (0, Function::Mul), (1, Function::Mul)] {
        let mut d = Draft::new(Rng::with_seed(0));
        gradient_of_a_recurrence(&mut d, ROWS, axis, function);
        check_plans(&d.graph, &[], &mut d.random, |graph, options, _| {
            let (plan, bytes) = (Plan::new(graph.clone(), options, &mut Default::default())?, ROWS * 16 * 4);
            let (arena, peak) = (plan.arena_bytes(), *plan.live_bytes().iter().max().unwrap());
            assert!(arena <= 2 * peak && peak <= 8 * bytes, "{function:?} along {axis}: {arena}, {peak}");
            assert!(plan.weight_bytes() <= bytes, "{}", plan.weight_bytes());
            Ok(plan)
        });
    }
}

#[test]
fn the_least_arena_is_not_bought_with_a_second_copy_of_the_weights() {
    // Two blocks share their weights, and only the first has enough rows to be worth cutting.
    let mut d = Draft::new(Rng::with_seed(0));
    let (up, down) = (d.weight(&[64, 1024]), d.weight(&[1024, 64]));
    let mut x = d.typed_input(DType::F32, &[12, 64]);
    for rows in [12, 3] {
        x = d.op(View::window(&[0..rows, 0..64]), &[x]);
        let hidden = d.op(MatMul, &[x, up]);
        let product = d.op(MatMul, &[hidden, down]);
        x = d.op(ops::Softmax { axis: 0, log: false }, &[product]);
    }
    d.graph.add_output("y", x).unwrap();
    let [whole, least] =
        [Budget::Whole, Budget::Min].map(|budget| planned(&d.graph, &two_threads(), budget).unwrap());
    assert!(least.arena_bytes() < whole.arena_bytes());
    assert!(least.arena_bytes() + least.weight_bytes() < whole.arena_bytes() + whole.weight_bytes());
}
