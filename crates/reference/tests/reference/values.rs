//! Each family on a small case that was worked out by hand, in each type that it takes.

use reference::{
    Attention, AttentionGradient, Blend, Concat, Cumulative, CumulativeKind, Dynamic, DynamicKind, Function,
    Gather, GatherElements, GridSample, Interpolation, Mask, MatMul, MaxPoolIndices, Norm, NormScale, Pad,
    PaddingMode, Pool, PoolKind, Reduce, ReduceKind, Resample, RoiKind, RoiPool, SampleGradient, Scatter,
    Softmax, TopK, Unpool, View, Window, ZeroedRows,
};
use tensor::{DType, Permutation};

use crate::{FLOATS, INTEGERS, Value, check, indices};

fn numeric_types() -> impl Iterator<Item = DType> {
    FLOATS.into_iter().chain(INTEGERS)
}

#[test]
fn copies() {
    for dtype in numeric_types() {
        let (x, column) =
            (Value::new(dtype, &[2, 3], &[1, 2, 3, 4, 5, 6]), Value::new(dtype, &[2, 1], &[7, 8]));
        check(View::Transpose(Permutation::reversal(2)), &[&x], &[1, 4, 2, 5, 3, 6]);
        check(View::window(&[1..2, 1..3]), &[&x], &[5, 6]);
        check(View::Expand([2, 2].into()), &[&column], &[7, 7, 8, 8]);
        check(Concat { axis: 1 }, &[&column, &x], &[7, 1, 2, 3, 8, 4, 5, 6]);
        check(
            Pad { margins: vec![(1, 0), (0, 1)] },
            &[&column, &Value::new(dtype, &[], &[9])],
            &[9, 9, 7, 9, 8, 9],
        );
        check(Gather { axis: 1 }, &[&x, &indices(&[2], &[-1, 0])], &[3, 1, 6, 4]);
        check(GatherElements { axis: 0 }, &[&x, &indices(&[1, 3], &[1, 0, -1])], &[4, 2, 6]);
    }
}

#[test]
fn updates() {
    for dtype in numeric_types() {
        let (x, column) =
            (Value::new(dtype, &[2, 3], &[1, 2, 3, 4, 5, 6]), Value::new(dtype, &[2, 1], &[7, 8]));
        let dynamic = |kind| Dynamic { kind, axes: vec![1], sizes: vec![1], no_overlap: false };
        let start = indices(&[1], &[1]);
        check(dynamic(DynamicKind::Slice), &[&x, &start], &[2, 5]);
        check(dynamic(DynamicKind::Zero), &[&x, &start], &[1, 0, 3, 4, 0, 6]);
        check(dynamic(DynamicKind::Update), &[&x, &start, &column], &[1, 7, 3, 4, 8, 6]);
        check(dynamic(DynamicKind::Add), &[&x, &start, &column], &[1, 9, 3, 4, 13, 6]);

        let at = indices(&[2, 1], &[1, -1]);
        check(
            Scatter::Elements { axis: 1, combine: Some(Function::Mul) },
            &[&x, &at, &column],
            &[1, 14, 3, 4, 5, 48],
        );
        let rows = |combine| Scatter::Slices { order: Permutation::identity(2), combine };
        check(rows(None), &[&x, &indices(&[2, 1], &[1, 0]), &x], &[4, 5, 6, 1, 2, 3]);
        check(rows(Some(Function::Add)), &[&x, &at, &x], &[1, 2, 3, 9, 12, 15]);
        check(
            Scatter::Rows { axis: 1, circular: true },
            &[&x, &indices(&[2], &[2, 3]), &column],
            &[1, 2, 7, 8, 5, 6],
        );
    }
}

#[test]
fn arithmetic() {
    for dtype in numeric_types() {
        let (x, column) =
            (Value::new(dtype, &[2, 3], &[1, 3, 2, 6, 5, 4]), Value::new(dtype, &[2, 1], &[2, 5]));
        check(Function::Mul, &[&x, &column], &[2, 6, 4, 30, 25, 20]);
        check(Function::Less, &[&x, &column], &[1, 0, 0, 0, 0, 1]);
        check(Reduce { kind: ReduceKind::Mean, axes: vec![1] }, &[&x], &[2, 5]);
        check(Reduce { kind: ReduceKind::Min, axes: vec![0] }, &[&x], &[1, 3, 2]);
        check(Cumulative { kind: CumulativeKind::Sum, axis: 1 }, &[&x], &[1, 4, 6, 6, 11, 15]);
        check(Cumulative { kind: CumulativeKind::Product, axis: 0 }, &[&x], &[1, 3, 2, 6, 15, 8]);
        check(TopK { axis: 1, count: 2, largest: true }, &[&x], &[1, 2, 0, 1]);
        check(MatMul, &[&x, &Value::new(dtype, &[2, 3, 1], &[1, 0, 2, 0, 1, 0])], &[5, 14, 3, 5]);
    }
}

#[test]
fn integers_wrap_and_casts_drop_fractions() {
    let x = Value::new(DType::I8, &[1, 1], &[-100]);
    check(Function::Add, &[&x, &x], &[56]);
    check(MatMul, &[&x, &Value::new(DType::I8, &[1, 1], &[3])], &[-44]);
    let x = Value::new(DType::F32, &[3], &[-1.75, 0.5, 0.0]);
    check(Function::Cast(DType::I32), &[&x], &[-1, 0, 0]);
    check(Function::Cast(DType::Bool), &[&x], &[1, 1, 0]);
    check(Function::BitCast(DType::U32), &[&x], &[0xbfe0_0000_u32, 0x3f00_0000, 0]);
}

#[test]
fn functions_of_floats() {
    let x = Value::new(DType::F64, &[1], &[0.5]);
    for (function, expected) in [
        (Function::Exp, 1.648_721_270_700_128),
        (Function::Log1p, 0.405_465_108_108_164),
        (Function::Sin, 0.479_425_538_604_203),
        (Function::Tanh, 0.462_117_157_260_01),
        (Function::Sigmoid, 0.622_459_331_201_855),
        (Function::Erf, 0.520_499_877_813_047),
        (Function::Round, 0.0),
        (Function::Ceil, 1.0),
    ] {
        check(function, &[&x], &[expected]);
    }
}

#[test]
fn softmax_and_norms() {
    for dtype in FLOATS {
        let (x, sum) = (Value::new(dtype, &[2, 2], &[1, 2, 7, 2]), 1.0 + 6f64.exp());
        check(Softmax { axis: 0, log: false }, &[&x], &[1.0 / sum, 0.5, 1.0 - 1.0 / sum, 0.5]);
        let half = 0.5f64.ln();
        check(Softmax { axis: 0, log: true }, &[&x], &[-sum.ln(), half, 6.0 - sum.ln(), half]);
        let log_sum_exp = Cumulative { kind: CumulativeKind::LogSumExp, axis: 0 };
        check(log_sum_exp, &[&x], &[1.0, 2.0, 1.0 + sum.ln(), 2.0 - half]);
        let norm = |centred, epsilon: f64| Norm { axis: 0, centred, epsilon: epsilon.into() };
        check(norm(false, 0.0), &[&x], &[0.2, 1.0, 1.4, 1.0]);
        check(norm(true, 16.0), &[&x], &[-0.6, 0.0, 0.6, 0.0]);
        check(NormScale(norm(true, 16.0)), &[&x], &[0.2, 0.25]);
    }
}

#[test]
fn pools() {
    for dtype in FLOATS {
        let x = Value::new(dtype, &[1, 1, 4], &[4, 2, 8, 6]);
        let windows = vec![Window { stride: 2, before: 1, ..Window::new(2) }];
        let pool = |kind| Pool { kind, windows: windows.clone(), ceil_mode: true };
        check(pool(PoolKind::Max), &[&x], &[4, 8, 6]);
        check(pool(PoolKind::Average), &[&x], &[4, 5, 6]);
        check(pool(PoolKind::AverageWithPadding), &[&x], &[2, 5, 6]);
        check(MaxPoolIndices(pool(PoolKind::Max)), &[&x], &[1, 1, 0]);
        let inputs =
            [&Value::new(dtype, &[1, 1, 3], &[1, 2, 3]), &Value::new(DType::U8, &[1, 1, 3], &[1, 1, 0])];
        check(Unpool { windows, lens: [4].into() }, &inputs, &[1, 0, 2, 3]);
    }
}

#[test]
fn attention() {
    for dtype in FLOATS {
        // The first query scores both keys alike, and the second has both masked.
        let q = Value::new(dtype, &[2, 2], &[1, 1, 1, 0]);
        let (k, v) = (Value::new(dtype, &[2, 2], &[1, 0, 0, 1]), Value::new(dtype, &[2, 1], &[2, 6]));
        let mask = Value::new(DType::Bool, &[2, 1], &[0, 1]);
        let masks = vec![Mask::Replace { when: true, fill: f64::NEG_INFINITY.into() }];
        let op = |zeroed| Attention { scale: 0.5.into(), masks: masks.clone(), zeroed };
        check(op(ZeroedRows::None), &[&q, &k, &v, &mask], &[4.0, f64::NAN]);
        check(op(ZeroedRows::Hidden), &[&q, &k, &v, &mask], &[4, 0]);
        let gradient = Value::new(dtype, &[2, 1], &[2, 2]);
        let expected = [[-1, 1, 0, 0], [-1, -1, 1, 1], [1, 0, 1, 0]].concat();
        check(AttentionGradient(op(ZeroedRows::Hidden)), &[&q, &k, &v, &mask, &gradient], &expected);
    }
}

#[test]
fn sampling() {
    for dtype in FLOATS {
        let image = Value::new(dtype, &[1, 1, 2, 2], &[0, 4, 8, 12]);
        let blends = [Blend { start: 0, weights: vec![0.25.into(), 0.75.into()] }];
        check(Resample { axis: 2, blends: blends.clone().into() }, &[&image], &[6, 10]);
        check(Resample { axis: 3, blends: blends.into() }, &[&image], &[3, 11]);

        let sampler =
            |padding| GridSample { interpolation: Interpolation::Linear, padding, align_corners: true };
        let grid = Value::new(dtype, &[1, 1, 2, 2], &[0, 0, 2, 1]);
        check(sampler(PaddingMode::Zeros), &[&image, &grid], &[6, 6]);
        check(sampler(PaddingMode::Edge), &[&image, &grid], &[6, 12]);
        check(sampler(PaddingMode::Mirror), &[&image, &grid], &[6, 10]);
        let inputs = [&image, &grid, &Value::new(dtype, &[1, 1, 1, 2], &[4, 0])];
        check(SampleGradient::Images(sampler(PaddingMode::Zeros)), &inputs, &[1, 1, 1, 1]);
        check(SampleGradient::Grid(sampler(PaddingMode::Zeros)), &inputs, &[8, 16, 0, 0]);

        let pool = |kind| RoiPool { kind, bins: [1, 1], scale: 1.0.into() };
        let aligned = pool(RoiKind::Aligned { samples: 1, largest: false, half_pixel: false });
        let (region, example) = (Value::new(dtype, &[1, 4], &[0, 0, 1, 1]), indices(&[1], &[0]));
        check(aligned, &[&image, &region, &example], &[6]);
        check(pool(RoiKind::Rounded), &[&image, &region, &example], &[12]);
        let inputs = [&image, &region, &example, &Value::new(dtype, &[1; 4], &[4])];
        check(SampleGradient::Pooled(aligned), &inputs, &[1, 1, 1, 1]);
        check(SampleGradient::Pooled(pool(RoiKind::Rounded)), &inputs, &[0, 0, 0, 4]);
    }
}
