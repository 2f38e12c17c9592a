//! Gradients, held against central differences in `f64`.

use fastrand::Rng;
use ir_core::{DType, Data, OpId, Permutation, TensorId, TensorType};
use ops::{
    Builder, Cumulative, CumulativeKind, Dynamic, DynamicKind, Function, Fused, Gather, Ir, MatMul, Norm,
    OpKind, Reduce, ReduceKind, Scalar, Scatter,
};
use transforms::{TransformBuilder, autodiff, expose_gradients, inline_calls, simplify};

use crate::{op_names, parse_as, random};

type Built = Result<TensorId, ops::Error>;

pub(crate) fn numbers(data: &Data) -> Vec<f64> {
    data.scalars().map(Scalar::to_f64).collect()
}

fn input_values(ir: &Ir, seeded: &mut Rng) -> Vec<Data> {
    ir.main().inputs().iter().map(|&input| random(ir.main()[input].ty(), seeded)).collect()
}

/// The graph as `--grad` runs it.
fn differentiated(ir: &Ir) -> Result<Ir, transforms::Error> {
    let mut graph = inline_calls(ir)?;
    simplify(&mut graph)?;
    expose_gradients(&mut graph)?;
    simplify(&mut graph)?;
    let mut result = Ir::new("gradients");
    *result.main_mut() = graph;
    ops::verify(&result)?;
    Ok(result)
}

/// Nudges a few elements of each input, and checks that the outputs move as the gradients say.
#[track_caller]
fn check_at(ir: &Ir, inputs: &[Data], seeded: &mut Rng) {
    const STEP: f64 = 1e-6;
    let both = differentiated(ir).unwrap_or_else(|error| panic!("{error} in\n{ir}"));
    let seeds = input_values(&both, seeded).split_off(inputs.len());
    let gradients =
        ops::evaluate(&both, &[inputs, &seeds].concat()).unwrap().split_off(ir.main().outputs().len());
    let loss = |inputs: &[Data]| -> f64 {
        let outputs = ops::evaluate(ir, inputs).unwrap();
        let floats = outputs.iter().filter(|output| output.ty().dtype.is_float()).flat_map(numbers);
        floats.zip(seeds.iter().flat_map(numbers)).map(|(output, seed)| output * seed).sum()
    };
    let floats = (0..inputs.len()).filter(|&input| inputs[input].ty().dtype.is_float());
    for (input, gradient) in floats.zip(&gradients) {
        let (values, gradient) = (numbers(&inputs[input]), numbers(gradient));
        assert_eq!(values.len(), gradient.len());
        for element in seeded.choose_multiple(0..values.len(), 8) {
            let [above, below] = [STEP, -STEP].map(|step| {
                let (mut inputs, mut values) = (inputs.to_vec(), values.clone());
                values[element] += step;
                inputs[input] = Data::new(inputs[input].ty().shape.clone(), values).unwrap();
                loss(&inputs)
            });
            let (expected, got) = ((above - below) / (2.0 * STEP), gradient[element]);
            let allowed = 1e-5 * (1.0 + expected.abs()) + 1e-8 * above.abs();
            assert!(
                (expected - got).abs() <= allowed,
                "{got}, not {expected}, at {element} of input {input} of\n{ir}\n{both}"
            );
        }
    }
}

#[track_caller]
pub(crate) fn check(ir: &Ir, seeded: &mut Rng) {
    check_at(ir, &input_values(ir, seeded), seeded);
}

#[track_caller]
pub(crate) fn check_texts(texts: &[&str]) {
    let mut seeded = Rng::with_seed(7);
    texts.iter().for_each(|text| check(&parse_as(DType::F64, text), &mut seeded));
}

/// A graph with float inputs of these shapes.
pub(crate) fn built(shapes: &[&[usize]], build: impl FnOnce(&mut Builder<'_>, &[TensorId]) -> Built) -> Ir {
    let mut ir = Ir::new("test");
    let graph = ir.main_mut();
    let add =
        |(index, &shape)| graph.add_input(format!("x{index}"), TensorType::new(DType::F64, shape)).unwrap();
    let inputs: Vec<_> = shapes.iter().enumerate().map(add).collect();
    let y = build(&mut Builder::new(graph), &inputs).unwrap();
    graph.add_output("y", y).unwrap();
    ir
}

fn indices(b: &mut Builder<'_>, shape: &[usize], values: &[i64]) -> TensorId {
    b.constant(Data::new(shape, values.to_vec()).unwrap())
}

#[test]
fn every_function() {
    use Function::*;
    let mut seeded = Rng::with_seed(1);
    let anywhere = [Neg, Abs, Sign, Relu, Floor, Ceil, Round, Reciprocal, Exp, Expm1, Sin, Cos, Tan, Atan];
    let anywhere = anywhere.into_iter().chain([Sinh, Cosh, Asinh, Tanh, Sigmoid, Erf, Gelu, GeluTanh]);
    // Each with what brings an input between -2 and 2 into its domain.
    let unary = (anywhere.map(|function| (function, 1.0, 0.0)))
        .chain([Sqrt, Log, Log1p, Acosh].map(|function| (function, 1.0, 3.1)))
        .chain([Asin, Acos, Atanh].map(|function| (function, 0.45, 0.0)));
    for (function, factor, offset) in unary {
        let ir = built(&[&[8]], |b, x| {
            let scaled = b.with_scalar(Mul, x[0], factor)?;
            b.with_scalar(Add, scaled, offset).and_then(|x| b.apply(function, &[x]))
        });
        check(&ir, &mut seeded);
    }
    for function in [Add, Sub, Mul, Div, Rem, Mod, Min, Max] {
        check(&built(&[&[2, 1, 4], &[3, 1]], |b, x| b.apply(function, x)), &mut seeded);
        check(&built(&[&[], &[3]], |b, x| b.apply(function, x)), &mut seeded);
    }
    check(&built(&[&[4, 6], &[4, 1], &[6]], |b, x| b.apply(Clip, x)), &mut seeded);
    check_texts(&[
        "a = input 2,3; b = input 3; e = Exp a; y = Pow e b",
        "a = input 5; y = Pow a 5",
        "a = input 2,3; b = input 3; c = Less a b; y = Where c a b",
        "a = input 6; y = Mul a a; y2 = Max a a; y3 = Add a a",
    ]);
}

#[test]
fn views_and_joins() {
    check_texts(&[
        "x = input 2,3,4; t = Transpose x perm=2,0,1; r = Reshape t [4,6]; y = Expand r [2,4,6]",
        "x = input 4,9; a = Slice x [0] [3] [1]; b = Slice x [3] [6] [1]; c = Slice x [6] [9] [1]; m = Mul a b; y = Mul m c",
        "x = input 4,9; y = Slice x [1] [5] [1]; y2 = Slice x [3] [7] [1]; y3 = Slice x [1] [3] [0]; y4 = Tanh x",
        "x = input 5,8; y = Slice x [4,1] [0,8] [0,1] [-2,3]; y2 = Slice x [7] [2] [1] [-1]; y3 = Slice x [2] [2] [0]",
        "a = input 2,3; b = input 2,1; y = Concat a b a axis=1",
        "x = input 2,3; u = input 1; v = Squeeze u; y = Pad x [1,0,2,1] v",
        "x = input 3,4; y = Tile x [2,3]",
    ]);
}

#[test]
fn the_gradients_of_a_split_are_joined_and_not_added() {
    let ir = parse_as(DType::F32, "x = input 4,6; y = Slice x [0] [2] [1]; y2 = Slice x [2] [6] [1]");
    assert_eq!(op_names(&differentiated(&ir).unwrap()), "Slice Slice Concat");
}

#[test]
fn products() {
    check_texts(&[
        "a = input 3,4; b = input 4,2; y = MatMul a b",
        "a = input 2,3,4; b = input 4,2; y = MatMul a b",
        "a = input 3,4; b = input 2,4,2; y = MatMul a b",
        "a = input 2,1,3,4; b = input 3,4,2; y = MatMul a b",
        "a = input 2,3,4; w = input 5,4; t = Transpose w perm=1,0; y = MatMul a t",
        "a = input 2,4,3; b = input 1,4,2; t = Transpose a perm=0,2,1; y = MatMul t b",
        "a = input 4; b = input 2,4,3; c = input 3; p = MatMul a b; y = MatMul p c",
        "a = input 4,3; b = input 2,4; c = input 2; y = Gemm a b c transA=1 transB=1",
    ]);
}

#[test]
fn lines_and_reductions() {
    let mut seeded = Rng::with_seed(2);
    for axis in 0..2 {
        for centred in [false, true] {
            check(
                &built(&[&[3, 5]], |b, x| b.apply(Norm { axis, centred, epsilon: 0.01.into() }, x)),
                &mut seeded,
            );
            check(&built(&[&[3, 5]], |b, x| b.apply(ops::Softmax { axis, log: centred }, x)), &mut seeded);
        }
        for kind in [CumulativeKind::Sum, CumulativeKind::Product, CumulativeKind::LogSumExp] {
            check(&built(&[&[3, 5]], |b, x| b.apply(Cumulative { kind, axis }, x)), &mut seeded);
        }
    }
    for kind in [ReduceKind::Sum, ReduceKind::Mean, ReduceKind::Product, ReduceKind::Max, ReduceKind::Min] {
        check(&built(&[&[2, 3, 2]], |b, x| b.apply(Reduce { kind, axes: vec![0, 2] }, x)), &mut seeded);
    }
}

#[test]
fn products_with_zeros() {
    let mut seeded = Rng::with_seed(3);
    for values in [[2.0, 0.0, 3.0, -1.5], [0.0, 2.0, 0.0, 3.0]] {
        let x = [Data::vector(values.to_vec())];
        let whole = Reduce { kind: ReduceKind::Product, axes: vec![0] };
        check_at(&built(&[&[4]], |b, x| b.apply(whole, x)), &x, &mut seeded);
        let running = Cumulative { kind: CumulativeKind::Product, axis: 0 };
        check_at(&built(&[&[4]], |b, x| b.apply(running, x)), &x, &mut seeded);
    }
}

#[test]
fn gathers_and_scatters() {
    let mut seeded = Rng::with_seed(4);
    check_texts(&["x = input 3,5,2; y = Gather x [4,0,4,-2] axis=1; y2 = Gather x [2,2,0]; y3 = Sin x"]);
    let picked = built(&[&[2, 3]], |b, x| {
        let at = indices(b, &[2, 2], &[2, 2, -3, 1]);
        b.apply(ops::GatherElements { axis: 1 }, &[x[0], at])
    });
    check(&picked, &mut seeded);
    let mut scatter = |op: Scatter, at: (&[usize], &[i64]), updates: &[usize]| {
        let ir = built(&[&[2, 3, 2], updates], |b, x| {
            let at = indices(b, at.0, at.1);
            b.apply(op, &[x[0], at, x[1]])
        });
        check(&ir, &mut seeded);
    };
    for combine in [None, Some(Function::Add), Some(Function::Mul), Some(Function::Max), Some(Function::Min)]
    {
        // Only a scatter that combines may name a place twice.
        let again = if combine.is_some() { 2 } else { 0 };
        let order = Permutation::new([1, 0, 2]).unwrap();
        scatter(Scatter::Slices { order, combine }, (&[3, 2], &[2, 1, -2, 0, again, -1]), &[3, 2]);
        scatter(
            Scatter::Elements { axis: 1, combine },
            (&[2, 2, 2], &[2, 1, again, 0, 0, -1, 1, again]),
            &[2, 2, 2],
        );
    }
    scatter(Scatter::Rows { axis: 1, circular: false }, (&[2], &[1, 0]), &[2, 2, 2]);
    scatter(Scatter::Rows { axis: 1, circular: true }, (&[2], &[2, 4]), &[2, 2, 2]);
}

#[test]
fn dynamic_windows() {
    let mut seeded = Rng::with_seed(5);
    for no_overlap in [false, true] {
        let op = |kind| Dynamic { kind, axes: vec![0], sizes: vec![1], no_overlap };
        for (kind, part) in [DynamicKind::Slice, DynamicKind::Update, DynamicKind::Add]
            .map(|kind| [(kind, &[1, 2][..]), (kind, &[2])])
            .concat()
        {
            let ir = built(&[&[3, 2], part], |b, x| {
                let at = b.constant(Data::vector(vec![1u32]));
                let terms =
                    [b.apply(op(kind), &[x[0], at, x[1]])?, b.apply(op(DynamicKind::Zero), &[x[0], at])?];
                b.apply(Function::Mul, &terms)
                    .and_then(|product| b.apply(Function::Add, &[product, terms[0]]))
            });
            check(&ir, &mut seeded);
        }
    }
}

/// `h = tanh(h w + x[trip])`, with a counter and a second state that comes to vary only after a trip.
fn recurrence(b: &mut Builder<'_>, x: &[TensorId], trips: Option<usize>) -> Built {
    let (zeros, zero) = (b.zeros_like(x[0])?, b.constant(Data::scalar(0u8)));
    let flag = b.apply(Function::Cast(DType::Bool), &[zero])?;
    let results = b.repeat(trips, &[x[0], zeros, flag], &[x[1], x[2], x[1]], |b, trip| {
        let terms = [
            b.apply(MatMul, &[trip.carried[0], trip.captured[0]])?,
            b.apply(Gather { axis: 0 }, &[trip.captured[1], trip.number])?,
        ];
        let sum =
            b.apply(Function::Add, &terms).and_then(|sum| b.apply(Function::Add, &[sum, trip.carried[1]]))?;
        let (next, echo) =
            (b.apply(Function::Tanh, &[sum])?, b.apply(MatMul, &[trip.carried[0], trip.captured[2]])?);
        Ok([next, echo, trip.carried[2]].into_iter().chain(trips.map(|_| next)).collect())
    })?;
    b.apply(Function::Mul, &[results[0], results[results.len() / 4 * 3]])
}

#[test]
fn loops_and_branches() {
    let mut seeded = Rng::with_seed(6);
    let shapes: [&[usize]; 3] = [&[1, 2], &[2, 2], &[4, 1, 2]];
    for trips in [0, 1, 4] {
        check(&built(&shapes, |b, x| recurrence(b, x, Some(trips))), &mut seeded);
    }
    for sign in [1.0, -1.0] {
        let ir = built(&[&shapes[..], &[&[]]].concat(), |b, x| {
            let signed = b.with_scalar(Function::Mul, x[3], sign)?;
            let condition = b.with_scalar(Function::Less, signed, 0.0)?;
            let side = |b: &mut Builder<'_>, side, x: &[TensorId]| {
                Ok(vec![if side { recurrence(b, x, Some(2))? } else { b.expand(x[0], [2, 1, 2])? }])
            };
            Ok(b.branch(condition, &x[..3], side)?[0])
        });
        check(&ir, &mut Rng::with_seed(0));
    }
    let refusal = differentiated(&built(&shapes, |b, x| recurrence(b, x, None))).unwrap_err().to_string();
    assert!(refusal.contains("Loop") && refusal.contains("unknown length"), "{refusal}");
}

#[test]
fn calls_and_fused_ops() {
    let mut ir = Ir::new("caller");
    let mut b = TransformBuilder::new(&mut ir);
    let ty = TensorType::new(DType::F64, [3]);
    let (x, callee) = (b.input("x", ty.clone()).unwrap(), b.add_graph("callee"));
    b.enter(callee).unwrap();
    let inner = b.input("inner", ty).unwrap();
    let sine = b.op(Function::Sin, &[inner], "sine").unwrap();
    b.output(sine).unwrap();
    b.enter(ir_core::GraphId::MAIN).unwrap();
    let once = b.call(callee, &[x], ["once"]).unwrap();
    let twice = b.call(callee, &once, ["twice"]).unwrap();
    b.output(twice[0]).unwrap();
    check(&ir, &mut Rng::with_seed(0));

    let fused = built(&[&[3], &[3]], |b, x| {
        b.apply(Function::Mul, x).and_then(|product| b.apply(Function::Div, &[x[0], product]))?;
        let (op, inputs) = Fused::new(b.graph(), &b.graph().topological_order())?;
        b.apply(op, &inputs)
    });
    check(&fused, &mut Rng::with_seed(0));
}

#[test]
fn integers_and_unused_inputs_get_no_gradient() {
    check_texts(&[
        "x = input 4; u = input 2; m = mask 4; i = Cast x to=7; f = Cast i to=11; y = Where m f x; y2 = Not m",
    ]);
}

#[test]
fn a_frozen_layer_costs_nothing() {
    let mut ir = parse_as(
        DType::F32,
        "x = input 2,3; frozen = parameter 3,3; head = parameter 3,1; h = MatMul x frozen; a = Tanh h; y = MatMul a head",
    );
    let graph = ir.main_mut();
    let named = |name| graph.tensors().find(|(_, tensor)| tensor.name() == name).unwrap().0;
    let (head, y, first) = (named("head"), named("y"), graph.op_bound());
    assert!(autodiff(graph, &[(y, y)], &[head]).unwrap()[0].is_some());
    let is_product = |&op: &OpId| matches!(graph[op].op().kind(), OpKind::MatMul(_));
    let (products, others): (Vec<_>, Vec<_>) = graph.ops_since(first).into_iter().partition(is_product);
    assert_eq!((products.len(), others.len()), (1, 1), "{ir}");
}

#[test]
fn a_seed_of_another_type_is_refused() {
    let mut ir = parse_as(DType::F32, "x = input 2; s = input 3; y = Sin x");
    let (inputs, y) = (ir.main().inputs().to_vec(), ir.main().outputs()[0].tensor);
    let refusal = autodiff(ir.main_mut(), &[(y, inputs[1])], &inputs[..1]).unwrap_err().to_string();
    assert_eq!(refusal, "\"y\" is f32[2], but its gradient is f32[3]");
}

#[test]
fn random_graphs() {
    const UNARY: &[&str] = &[
        "Tanh @",
        "Sigmoid @",
        "Relu @",
        "Softplus @",
        "HardSwish @",
        "Elu @",
        "Transpose @ perm=1,0",
        "Softmax @ axis=0",
        "LogSoftmax @",
        "Gather @ [3,0,0,2] axis=1",
        "Slice @ [3] [-5] [0] [-1]",
        "Trilu @",
        "MeanVarianceNormalization @ axes=1,",
    ];
    const BINARY: &[&str] = &["Add", "Sub", "Mul", "MatMul", "PRelu", "Mean"];
    const REDUCED: &[&str] =
        &["ReduceSum @ [0]", "ReduceLogSumExp @ [1]", "Slice @ [1] [2] [1]", "Slice @ [3] [4] [0]"];
    let mut seeded = Rng::with_seed(8);
    for _ in 0..if std::env::var_os("POPFIT_LONG").is_some() { 1000 } else { 40 } {
        let mut text = "t0 = input 4,4; t1 = input 4,4\n".to_owned();
        let count = seeded.usize(4..10);
        for new in 2..count {
            let [a, b] = [new - 1, seeded.usize(..new)].map(|old| format!("t{old}"));
            let mut pick = |list: &[&str]| list[seeded.usize(..list.len())].replace('@', &b);
            let (unary, binary, reduced) = (pick(UNARY), pick(BINARY), pick(REDUCED));
            text += &match seeded.u8(..3) {
                0 => format!("u{new} = {unary}; t{new} = {binary} {a} u{new}\n"),
                1 => format!("t{new} = {binary} {a} {b}\n"),
                _ => format!("r{new} = {reduced}; t{new} = Sub {a} r{new}\n"),
            };
        }
        text += &format!("y = Tanh t{}; y2 = Sin t{}", count - 1, seeded.usize(..count));
        check(&parse_as(DType::F64, &text), &mut seeded);
    }
}

#[test]
fn a_taken_name_leaves_the_graph_as_it_was() {
    let mut graph = ops::Graph::new("test");
    let x = graph.add_input("b.grad", TensorType::new(DType::F32, [2])).unwrap();
    ["a", "b"].into_iter().for_each(|name| graph.add_output(name, x).unwrap());
    assert!(matches!(transforms::expose_gradients(&mut graph), Err(transforms::Error::NameTaken(_))));
    assert_eq!(graph.inputs(), [x]);
}
