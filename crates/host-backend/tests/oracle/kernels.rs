//! Each kernel, at awkward sizes and strides, with what can be fused to it.

use ir_core::{DType, Data, Shape, TensorId};
use ops::{
    Attention, Blend, Conv, Function, Gather, Mask, MatMul, Norm, Pool, PoolKind, Reduce, ReduceKind,
    Resample, Softmax, View, Window,
};

use crate::generate::Draft;
use crate::seeds;

/// Checks many graphs, each of which must use a kernel whose name has `method` in it.
#[track_caller]
pub(crate) fn each(count: u64, method: &str, build: impl Fn(&mut Draft) -> TensorId) {
    for random in seeds(count) {
        let mut draft = Draft::new(random);
        let result = build(&mut draft);
        let text = draft.graph.to_string();
        let methods = draft.check(&[result]);
        assert!(methods.iter().any(|own| own.contains(method)), "{methods:?} for\n{text}");
    }
}

fn any_shape(d: &mut Draft) -> Shape {
    (0..d.random.usize(1..=3)).map(|_| d.awkward(17) + 1).collect()
}

#[test]
fn matmul() {
    each(150, "matmul", |d| {
        let batch: Shape = (0..d.random.usize(..3)).map(|_| d.awkward(3)).collect();
        let (rows, depth, columns, is_weight) =
            (d.awkward(33), d.awkward(130), d.awkward(65), d.random.bool());
        let (left_batch, right_batch) = (d.thinned(&batch), d.thinned(&batch));
        let left = d.operand(&[&left_batch[..], &[rows, depth]].concat(), false);
        let right = d.operand(&[&right_batch[..], &[depth, columns]].concat(), is_weight);
        let product = d.op(MatMul, &[left, right]);
        d.epilogue(product, d.shape(product).len() - 1)
    });
}

#[test]
fn convolution() {
    each(200, "conv", |d| {
        let lens: Vec<_> = match d.pick(&[1, 2, 2, 2, 3]) {
            3 => vec![d.awkward(5), d.awkward(3), d.awkward(5)],
            rank => (0..rank).map(|_| d.awkward(13)).collect(),
        };
        let windows: Vec<_> = lens.iter().map(|&len| d.window(len)).collect();
        let (groups, inputs, outputs) = match d.random.u8(..4) {
            0 => (d.awkward(33), 1, d.pick(&[1, 1, 2])),
            1 => (d.pick(&[2, 3]), d.awkward(9), d.awkward(9)),
            _ => (1, d.awkward(33), d.awkward(33)),
        };
        let is_transposed = d.random.u8(..4) == 0
            && windows.iter().all(|window| window.before + window.after < window.extent());
        let transposed =
            is_transposed.then(|| windows.iter().map(|window| d.random.usize(..window.stride)).collect());
        let channels = if is_transposed { [groups * inputs, outputs] } else { [groups * outputs, inputs] };
        let is_weight = d.random.u8(..4) > 0;
        let weights = d.operand(
            &channels.into_iter().chain(windows.iter().map(|window| window.size)).collect::<Shape>(),
            is_weight,
        );
        let batch = d.pick(&[1, 1, 2]);
        let mut image = d.operand(&[&[batch, groups * inputs][..], &lens].concat(), false);
        if d.random.bool() {
            image = d.epilogue(image, 1);
        }
        let sums = d.op(Conv { windows, groups, transposed }, &[image, weights]);
        d.epilogue(sums, 1)
    });
}

#[test]
fn attention() {
    each(120, "attention", |d| {
        let (batch, queries, keys) = ([d.awkward(2), d.awkward(3)], d.awkward(33), d.awkward(65));
        let (depth, shared) = (d.awkward(17), d.thinned(&batch));
        let width = if d.random.bool() { depth } else { d.awkward(17) };
        let shapes = [[&batch[..], &[queries, depth]], [&shared, &[keys, depth]], [&shared, &[keys, width]]];
        let mut inputs = shapes.map(|parts| d.operand(&parts.concat(), false)).to_vec();
        let mut masks = Vec::new();
        for _ in 0..d.random.usize(..3) {
            let (shape, fill) = (
                d.thinned(&[batch[0], batch[1], queries, keys]),
                d.pick(&[f32::NEG_INFINITY, f32::MIN, -2.0]),
            );
            // A band, which leaves the first queries no key at all if it starts late.
            let (late, wide) = (d.random.usize(..3), d.awkward(65));
            let band = (0..queries * keys)
                .map(|at| (at % keys + late..at % keys + late + wide).contains(&(at / keys)));
            let (mask, input) = match d.random.u8(..3) {
                0 => (Mask::Add, d.operand(&shape, false)),
                1 if !masks.contains(&Mask::Add) || fill != f32::MIN => {
                    let added = band.map(|is_seen| if is_seen { 0.0 } else { fill }).collect();
                    (Mask::Add, d.graph.add_constant("band", Data::new([queries, keys], added).unwrap()))
                }
                _ => (
                    Mask::Replace { when: d.random.bool(), fill: f64::from(fill).into() },
                    d.typed_input(DType::Bool, &shape),
                ),
            };
            masks.push(mask);
            inputs.push(input);
        }
        let zeroed = d.pick(&[ops::ZeroedRows::None, ops::ZeroedRows::Hidden, ops::ZeroedRows::Nan]);
        d.op(Attention { scale: 0.75.into(), masks, zeroed }, &inputs)
    });
}

#[test]
fn pools() {
    let averages = [PoolKind::Average, PoolKind::AverageWithPadding];
    each(40, "pool", |d| any_pool(d, &[1, 2, 2, 3], &[PoolKind::Max]));
    each(40, "pool", |d| any_pool(d, &[1, 2, 2], &averages));
    each(20, "conv depthwise", |d| any_pool(d, &[3], &averages));
}

fn any_pool(d: &mut Draft, ranks: &[usize], kinds: &[PoolKind]) -> TensorId {
    let lens: Vec<_> = (0..d.pick(ranks)).map(|_| d.awkward(9) + 2).collect();
    let mut windows: Vec<_> = lens.iter().map(|&len| d.window(len)).collect();
    windows[0].size = windows[0].size.max(2);
    let shape = [&[d.awkward(2), d.awkward(33)][..], &lens].concat();
    let (image, kind) = (d.operand(&shape, false), d.pick(kinds));
    let ceil_mode = d.random.bool();
    d.op(Pool { kind, windows, ceil_mode }, &[image])
}

#[test]
fn windows_that_are_mostly_padding() {
    let pools =
        [("pool", PoolKind::Max), ("conv", PoolKind::Average), ("conv", PoolKind::AverageWithPadding)];
    for (method, kind) in pools.map(|(method, kind)| (method, Some(kind))).into_iter().chain([("conv", None)])
    {
        each(6, method, |d| {
            let size = d.pick(&[7, 13, 61]);
            let windows = vec![Window { before: size / 2, after: size / 2, ..Window::new(size) }; 2];
            let shape = [1, 2, d.awkward(7) + size / 8, d.awkward(9)];
            let image = d.operand(&shape, false);
            let Some(kind) = kind else {
                let weights = d.weight(&[2, 1, size, size]);
                return d.op(Conv { windows, groups: 2, transposed: None }, &[image, weights]);
            };
            d.op(Pool { kind, windows, ceil_mode: false }, &[image])
        });
    }
}

#[test]
fn group_and_instance_norms_of_images() {
    each(30, "reduce", |d| {
        let (batch, groups, members) = (d.awkward(2), d.awkward(9), d.awkward(3));
        let shape = Shape::from([batch, groups * members, d.awkward(5) + 1, d.awkward(7) + 1]);
        let (x, weights) =
            (d.operand(&[batch, 3, shape[2], shape[3]], false), d.weight(&[shape[1], 3, 1, 1]));
        let image =
            d.op(Conv { windows: vec![Window::new(1); 2], groups: 1, transposed: None }, &[x, weights]);
        let lines = d.op(View::Reshape([batch, groups, members * shape[2] * shape[3]].into()), &[image]);
        let lines = d.op(Norm { axis: 2, centred: true, epsilon: 0.01.into() }, &[lines]);
        let normalised = d.op(View::Reshape(shape), &[lines]);
        d.epilogue(normalised, 1)
    });
}

#[test]
fn resampling_and_constant_gathers() {
    each(60, "resample", |d| {
        let shape = any_shape(d);
        let (x, axis) = (d.operand(&shape, false), d.random.usize(..shape.len()));
        let resampled = if d.random.bool() {
            let indices = d.graph.add_constant("i", Data::new([2, 2], vec![1i64, -1, 0, 0]).unwrap());
            d.op(Gather { axis }, &[x, indices])
        } else {
            let blend = |at| Blend { start: at % (shape[axis] - 1), weights: vec![0.25.into(), 0.75.into()] };
            let blends = (0..d.awkward(17)).map(blend).collect();
            d.op(Resample { axis, blends }, &[x])
        };
        d.epilogue(resampled, axis)
    });
}

#[test]
fn softmax() {
    each(60, "softmax", |d| {
        let shape = any_shape(d);
        let (x, op) =
            (d.operand(&shape, false), Softmax { axis: d.random.usize(..shape.len()), log: d.random.bool() });
        d.op(op, &[x])
    });
}

#[test]
fn norms() {
    each(60, "norm", |d| {
        let shape = any_shape(d);
        let (x, axis, centred) = (d.operand(&shape, false), d.random.usize(..shape.len()), d.random.bool());
        let normalised = d.op(Norm { axis, centred, epsilon: 0.01.into() }, &[x]);
        d.epilogue(normalised, axis)
    });
}

#[test]
fn reductions() {
    each(60, "reduce", |d| {
        let shape = any_shape(d);
        let (x, certain) = (d.operand(&shape, false), d.random.usize(..shape.len()));
        let x = if d.random.bool() { d.epilogue(x, certain) } else { x };
        let axes = (0..shape.len()).filter(|&axis| axis == certain || d.random.bool()).collect();
        let kind = d.pick(&[ReduceKind::Sum, ReduceKind::Mean, ReduceKind::Max, ReduceKind::Min]);
        d.op(Reduce { kind, axes }, &[x])
    });
}

#[test]
fn every_function_that_a_program_has() {
    use Function::*;
    each(120, "elementwise", |d| {
        let shape = any_shape(d);
        let thin = d.thinned(&shape);
        let (a, b, flag) =
            (d.operand(&shape, false), d.operand(&thin, false), d.typed_input(DType::Bool, &thin));
        match d.pick(&[
            Sqrt,
            Pow,
            Round,
            Sign,
            Cos,
            Tan,
            Expm1,
            Log1p,
            Log,
            Exp,
            Reciprocal,
            Floor,
            Ceil,
            Div,
            Min,
            Equal,
            LessOrEqual,
            IsNan,
            Not,
            And,
            Or,
            Xor,
            Clip,
            Cast(DType::F32),
        ]) {
            function @ (Div | Pow | Min | Equal | LessOrEqual) => d.op(function, &[a, b]),
            function @ (And | Or | Xor) => {
                let less = d.op(Less, &[a, b]);
                d.op(function, &[less, flag])
            }
            function @ (Not | Cast(_)) => d.op(function, &[flag]),
            IsNan => {
                let root = d.op(Sqrt, &[a]);
                d.op(IsNan, &[root])
            }
            Clip => d.op(Clip, &[a, b, a]),
            function => d.op(function, &[a]),
        }
    });
}

#[test]
fn attention_over_no_keys_is_zero() {
    let mut d = Draft::new(fastrand::Rng::with_seed(0));
    let inputs = [[2, 4, 8], [2, 0, 8], [2, 0, 3]].map(|shape| d.typed_input(DType::F32, &shape));
    let attended =
        d.op(Attention { scale: 1.0.into(), masks: Vec::new(), zeroed: ops::ZeroedRows::None }, &inputs);
    d.check(&[attended]);
}
