use fastrand::Rng;
use ir_core::{AxisSlice, Data, Permutation, Shape};
use ops::{
    Attention, Builder, Concat, Conv, Function, Fused, Graph, Mask, MatMul, Norm, Op, Operator, Pad, Pool,
    PoolKind, Reduce, ReduceKind, Signature, Softmax, View, Window, evaluate_op,
};
use regions::Region;

use crate::f32s;

/// NaN in one input element must reach just the outputs that the map says.
#[track_caller]
fn check_map(op: &dyn Operator, shapes: &[Shape]) {
    let types: Vec<_> = shapes.iter().map(f32s).collect();
    let signature = Signature::infer(op, &types).unwrap();
    for (input, shape) in shapes.iter().enumerate().filter(|(_, shape)| !shape.is_empty()) {
        let map = op.region_map(&signature, input, 0).unwrap();
        for element in 0..shape.element_count() {
            let values = |(index, shape): (usize, &Shape)| {
                let value = |at| if (index, at) == (input, element) { f32::NAN } else { 1.0 };
                Data::new(shape, (0..shape.element_count()).map(value).collect()).unwrap()
            };
            let result = evaluate_op(op, &shapes.iter().enumerate().map(values).collect::<Vec<_>>())
                .unwrap()
                .remove(0);
            let result = result.values::<f32>().unwrap();
            let reached: Vec<_> = (0..result.len()).filter(|&at| result[at].is_nan()).collect();
            let one = Region::along([shape.element_count()], 0, element..element + 1)
                .unwrap()
                .reshaped(shape)
                .unwrap();
            let mapped: Vec<_> = map.forward(&one).unwrap().positions().collect();
            // A weight is said to reach a whole channel, even where it meets only padding.
            if input == 1 && op.name().starts_with("Conv") {
                assert!(reached.iter().all(|at| mapped.contains(at)), "{op:?} {shapes:?}, weight {element}");
            } else {
                assert_eq!(mapped, reached, "{op:?} {shapes:?}, input {input}, element {element}");
            }
        }
    }
}

#[test]
fn maps_follow_the_values() {
    let backwards = AxisSlice { start: 4, step: -2, len: 3 };
    let attention = Attention { scale: 1.0.into(), masks: vec![Mask::Add], zeroed: ops::ZeroedRows::None };
    let cases: [(Op, &[&[usize]]); 12] = [
        (Function::Add.into(), &[&[2, 1, 3], &[2, 3]]),
        (MatMul.into(), &[&[2, 1, 2, 3], &[3, 3, 2]]),
        (Softmax { axis: 1, log: false }.into(), &[&[2, 3, 2]]),
        (Norm { axis: 0, centred: true, epsilon: 1.0.into() }.into(), &[&[3, 2]]),
        (Reduce { kind: ReduceKind::Sum, axes: vec![0, 2] }.into(), &[&[2, 3, 2]]),
        (Concat { axis: 1 }.into(), &[&[2, 1], &[2, 3]]),
        (Pad { margins: vec![(1, 0), (2, 1)] }.into(), &[&[2, 2], &[]]),
        (View::Slice(vec![(1..2).into(), backwards]).into(), &[&[2, 5]]),
        (View::Transpose(Permutation::new([2, 0, 1]).unwrap()).into(), &[&[2, 3, 4]]),
        (View::Reshape([3, 2].into()).into(), &[&[2, 3]]),
        (View::Expand([2, 2, 3].into()).into(), &[&[2, 1]]),
        (attention.into(), &[&[2, 2, 3], &[1, 4, 3], &[2, 4, 2], &[2, 4]]),
    ];
    for (op, shapes) in cases {
        check_map(&*op, &shapes.iter().map(|&shape| shape.into()).collect::<Vec<_>>());
    }
}

#[test]
fn maps_of_random_windows_follow_the_values() {
    let mut random = Rng::with_seed(1);
    for _ in 0..40 {
        let mut window = || {
            let size = random.usize(1..=3);
            Window {
                size,
                stride: random.usize(1..=3),
                dilation: random.usize(1..=2),
                before: random.usize(..size),
                after: random.usize(..size),
                slack: 0,
            }
        };
        let windows = vec![window(), window()];
        let groups = random.usize(1..=2);
        let (image, weights): (Shape, Shape) =
            ([1, 2, 5, 6].into(), [2, 2 / groups, windows[0].size, windows[1].size].into());
        for transposed in [None, Some([1, 0].into())] {
            check_map(
                &Conv { windows: windows.clone(), groups, transposed },
                &[image.clone(), weights.clone()],
            );
        }
        check_map(&Pool { kind: PoolKind::Max, windows, ceil_mode: random.bool() }, &[image]);
    }
}

#[test]
fn a_fused_op_maps_and_evaluates_as_its_parts() {
    let mut graph = Graph::new("test");
    let [x, w] = [[2, 3], [3, 3]].map(|shape| graph.add_input("", f32s(shape)).unwrap());
    let mut builder = Builder::new(&mut graph);
    let product = builder.apply(MatMul, &[x, w]).unwrap();
    builder.apply(Function::Add, &[product, x]).unwrap();
    let (fused, inputs) = Fused::new(&graph, &graph.topological_order()).unwrap();
    assert_eq!((fused.name(), &inputs[..]), ("MatMul+Add", &[x, w][..]));
    check_map(&fused, &[[2, 3].into(), [3, 3].into()]);
    // The product still reads `x` when the sum would overwrite it.
    assert_eq!(fused.in_place_modes(&Signature::infer(&fused, [graph[x].ty(), graph[w].ty()]).unwrap()), []);
}

#[test]
fn transpose_maps_a_box_and_the_batch_axis() {
    let (op, ty) = (View::Transpose(Permutation::new([2, 0, 1]).unwrap()), f32s([2, 3, 4]));
    let signature = Signature::infer(&op, [&ty]).unwrap();
    assert_eq!(signature.outputs(), [f32s([4, 2, 3])]);
    let map = op.region_map(&signature, 0, 0).unwrap();
    let (from, to) = (
        Region::from_box([2, 3, 4], &[0..1, 1..3, 2..4]).unwrap(),
        Region::from_box([4, 2, 3], &[2..4, 0..1, 1..3]).unwrap(),
    );
    assert_eq!((map.forward(&from).unwrap(), map.backward(&to).unwrap()), (to, from));
    assert!(map.forward(&Region::empty([2, 3, 4])).unwrap().is_empty());
    assert_eq!(
        Op::from(op.clone()).checked_region_map(&signature, 1, 0).unwrap_err().to_string(),
        "Transpose has no input 1"
    );
    assert_eq!([0, 2, 3].map(|axis| op.batch_axis(&signature, 0, axis)), [Some(1), Some(0), None]);
    assert_eq!(op.inverse(&ty.shape), Some(View::Transpose(Permutation::new([1, 2, 0]).unwrap())));

    let is_identity = |permutation| {
        let op = View::Transpose(permutation);
        op.is_identity(&Signature::infer(&op, [&f32s([2, 2])]).unwrap())
    };
    assert!(is_identity(Permutation::identity(2)) && !is_identity(Permutation::reversal(2)));
}

#[test]
fn a_batch_axis_is_one_whose_indices_stay_apart() {
    let batch_axes = |op: &dyn Operator, shapes: &[&[usize]]| {
        let types: Vec<_> = shapes.iter().map(|&shape| f32s(shape)).collect();
        let signature = Signature::infer(op, &types).unwrap();
        (0..shapes[0].len()).map(|axis| op.batch_axis(&signature, 0, axis)).collect::<Vec<_>>()
    };
    assert_eq!(batch_axes(&MatMul, &[&[4, 4], &[2, 4, 4]]), [Some(1), None]);
    assert_eq!(batch_axes(&Softmax { axis: 0, log: false }, &[&[3, 3]]), [None, Some(1)]);
    assert_eq!(batch_axes(&View::Reshape([6, 4].into()), &[&[2, 3, 4]]), [None, None, Some(1)]);
    let conv =
        Conv { windows: vec![Window { before: 1, after: 1, ..Window::new(3) }], groups: 1, transposed: None };
    assert_eq!(batch_axes(&conv, &[&[2, 2, 5], &[2, 2, 3]]), [Some(0), None, None]);
}
