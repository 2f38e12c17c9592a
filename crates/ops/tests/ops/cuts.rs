use std::ops::Range;

use fastrand::Rng;
use ir_core::{AxisSlice, Data, Permutation, Shape};
use ops::{
    Attention, Builder, Concat, Conv, Dynamic, DynamicKind, Function, Fused, Gather, Graph, Mask, MatMul,
    Norm, Op, Pad, Pool, PoolKind, Reduce, ReduceKind, Scatter, Signature, Softmax, View, Window,
    evaluate_op,
};

use crate::{f32s, ints};

fn part(whole: &Data, window: &[Range<usize>]) -> Data {
    let slices = View::Slice(window.iter().cloned().map(AxisSlice::from).collect());
    evaluate_op(&slices, std::slice::from_ref(whole)).unwrap().remove(0)
}

pub(crate) fn noise(shapes: &[&[usize]]) -> Vec<Data> {
    let mut random = Rng::with_seed(2);
    let mut values = |shape: Shape| (0..shape.element_count()).map(|_| random.f32() - 0.5).collect();
    shapes.iter().map(|&shape| Data::new(shape, values(shape.into())).unwrap()).collect()
}

/// Holds tiles for random boxes against the whole, and gives the axes along which it could be cut.
#[track_caller]
pub(crate) fn check_cuts(op: impl Into<Op>, inputs: &[Data]) -> Vec<usize> {
    let (op, mut random) = (op.into(), Rng::with_seed(3));
    let signature = Signature::infer(&*op, inputs.iter().map(Data::ty)).unwrap();
    let whole = evaluate_op(&*op, inputs).unwrap().remove(0);
    let shape = &whole.ty().shape;
    let mut was_cut = vec![false; shape.len()];
    for _ in 0..40 {
        let run = |&len: &usize| {
            let start = random.usize(..len);
            if random.bool() { 0..len } else { start..random.usize(start + 1..=len) }
        };
        let window: Vec<_> = shape.iter().map(run).collect();
        let Some(tile) = op.cut(&signature, &window) else { continue };
        let parts: Vec<_> =
            inputs.iter().zip(&tile.inputs).map(|(input, taken)| part(input, taken)).collect();
        let result = evaluate_op(&*tile.op, &parts).unwrap().remove(0);
        assert_eq!(result.bytes(), part(&whole, &window).bytes(), "{op} at {window:?} as {}", tile.op);
        (0..shape.len()).for_each(|axis| was_cut[axis] |= window[axis].len() < shape[axis]);
    }
    (0..shape.len()).filter(|&axis| was_cut[axis]).collect()
}

#[test]
fn pieces_have_the_values_of_the_whole() {
    let backwards = AxisSlice { start: 4, step: -2, len: 3 };
    let attention = Attention { scale: 1.0.into(), masks: vec![Mask::Add], zeroed: ops::ZeroedRows::None };
    type Case<'a> = (Op, &'a [&'a [usize]], &'a [usize]);
    let cases: [Case<'_>; 12] = [
        (Function::Add.into(), &[&[2, 1, 3], &[2, 3]], &[0, 1, 2]),
        (MatMul.into(), &[&[2, 1, 2, 3], &[3, 3, 2]], &[0, 1, 2, 3]),
        (Softmax { axis: 1, log: false }.into(), &[&[2, 3, 2]], &[0, 2]),
        (Norm { axis: 0, centred: true, epsilon: 1.0.into() }.into(), &[&[3, 2]], &[1]),
        (Reduce { kind: ReduceKind::Sum, axes: vec![0, 2] }.into(), &[&[2, 3, 2]], &[1]),
        (Concat { axis: 1 }.into(), &[&[2, 1], &[2, 3], &[2, 2]], &[0, 1]),
        (Pad { margins: vec![(1, 0), (2, 3)] }.into(), &[&[2, 2], &[]], &[0, 1]),
        (View::Slice(vec![(1..3).into(), backwards]).into(), &[&[3, 5]], &[0, 1]),
        (View::Transpose(Permutation::new([2, 0, 1]).unwrap()).into(), &[&[2, 3, 4]], &[0, 1, 2]),
        (View::Reshape([3, 2, 4].into()).into(), &[&[3, 8]], &[0, 1, 2]),
        (View::Expand([2, 2, 3].into()).into(), &[&[2, 1]], &[0, 1, 2]),
        (attention.into(), &[&[2, 2, 3], &[1, 4, 3], &[2, 4, 2], &[2, 4]], &[0, 1, 2]),
    ];
    for (op, shapes, axes) in cases {
        assert_eq!(check_cuts(op.clone(), &noise(shapes)), axes, "{op}");
    }
}

#[test]
fn indexed_ops_are_cut_across_their_indices() {
    let [table, rows] = <[_; 2]>::try_from(noise(&[&[2, 4, 3], &[2, 2, 3]])).unwrap();
    assert_eq!(check_cuts(Gather { axis: 1 }, &[table.clone(), ints(&[3, 0, 3])]), [0, 1, 2]);
    let cache = Scatter::Rows { axis: 1, circular: false };
    assert_eq!(check_cuts(cache, &[table.clone(), ints(&[2, 1]), rows.clone()]), [0, 2]);
    let dynamic = |kind| Dynamic { kind, axes: vec![1], sizes: vec![2], no_overlap: false };
    let inputs = [table, Data::vector(vec![1u32]), rows];
    assert_eq!(check_cuts(dynamic(DynamicKind::Slice), &inputs[..2]), [0, 2]);
    assert_eq!(check_cuts(dynamic(DynamicKind::Add), &inputs), [0, 2]);
}

#[test]
fn random_windows_are_cut_with_their_padding() {
    let mut random = Rng::with_seed(1);
    for _ in 0..60 {
        let size = random.usize(1..=3);
        let (stride, dilation) = (random.usize(1..=4), random.usize(1..=2));
        let windows = vec![Window {
            size,
            stride,
            dilation,
            before: random.usize(..4),
            after: random.usize(..4),
            slack: 0,
        }];
        let groups = random.usize(1..=2);
        let inputs = noise(&[&[2, 4, 13], &[4, 4 / groups, size]]);
        for transposed in [None, Some([random.usize(..3)].into())] {
            assert_eq!(check_cuts(Conv { windows: windows.clone(), groups, transposed }, &inputs), [0, 1, 2]);
        }
        for kind in [PoolKind::Max, PoolKind::Average, PoolKind::AverageWithPadding] {
            let pool = Pool { kind, windows: windows.clone(), ceil_mode: random.bool() };
            assert_eq!(check_cuts(pool, &inputs[..1]), [0, 1, 2]);
        }
    }
}

#[test]
fn the_ops_of_a_backward_pass_are_cut() {
    let window = Window { size: 3, stride: 2, dilation: 1, before: 1, after: 1, slack: 0 };
    for groups in [1, 2] {
        let op = ops::WeightGradient { windows: vec![window], groups };
        assert_eq!(check_cuts(op, &noise(&[&[2, 4, 9], &[2, 6, 5]])), [0, 1]);
    }
    let [x, gradient] = <[_; 2]>::try_from(noise(&[&[2, 2, 9], &[2, 2, 5]])).unwrap();
    let (choose, x) =
        (ops::MaxPoolIndices(Pool { kind: PoolKind::Max, windows: vec![window], ceil_mode: false }), [x]);
    let winners = evaluate_op(&choose, &x).unwrap().remove(0);
    assert_eq!(check_cuts(choose, &x), [0, 1, 2]);
    assert_eq!(
        check_cuts(ops::Unpool { windows: vec![window], lens: [9].into() }, &[gradient, winners]),
        [0, 1, 2]
    );
    assert_eq!(check_cuts(ops::NormScale(Norm { axis: 1, centred: true, epsilon: 1.0.into() }), &x), [0, 2]);

    let attention = ops::AttentionGradient(Attention {
        scale: 1.0.into(),
        masks: vec![Mask::Add],
        zeroed: ops::ZeroedRows::None,
    });
    assert_eq!(
        check_cuts(attention, &noise(&[&[2, 2, 2, 3], &[2, 1, 4, 3], &[4, 2], &[2, 4], &[2, 2, 2, 2]])),
        [0, 1]
    );
    let sampler = ops::GridSample {
        interpolation: ops::Interpolation::Linear,
        padding: ops::PaddingMode::Zeros,
        align_corners: false,
    };
    let inputs = noise(&[&[2, 2, 3], &[2, 4, 1], &[2, 2, 4]]);
    assert_eq!(check_cuts(ops::SampleGradient::Images(sampler), &inputs), [0, 1]);
    assert_eq!(check_cuts(ops::SampleGradient::Grid(sampler), &inputs), [0]);
}

#[test]
fn a_fused_op_is_cut_where_its_parts_agree() {
    let mut graph = Graph::new("test");
    let [x, w] = [[4, 3], [3, 3]].map(|shape| graph.add_input("", f32s(shape)).unwrap());
    let mut builder = Builder::new(&mut graph);
    let product = builder.apply(MatMul, &[x, w]).unwrap();
    builder.apply(Function::Add, &[product, x]).unwrap();
    let (fused, _) = Fused::new(&graph, &graph.topological_order()).unwrap();
    assert_eq!(check_cuts(fused, &noise(&[&[4, 3], &[3, 3]])), [0]);
}

#[test]
fn a_box_outside_the_output_has_no_piece() {
    let (op, ty) = (Op::from(Function::Relu), f32s([2, 3]));
    let signature = Signature::infer(&*op, [&ty]).unwrap();
    for window in [&[0..2, 0..4][..], &[0..2, 1..1], &[0..2, 0..3, 0..1]] {
        assert_eq!(op.cut(&signature, window), None);
    }
}
