//! Random graphs of views, overwrites and shared outputs.

use ir_core::{AxisSlice, DType, Data, Permutation, Shape, TensorId};
use ops::{
    Concat, Conv, Dynamic, DynamicKind, Function, Gather, MatMul, Pad, Pool, PoolKind, Reduce, ReduceKind,
    Scatter, Softmax, View,
};

use crate::generate::Draft;
use crate::seeds;

const MAX_ELEMENTS: usize = 600;

fn view(d: &mut Draft, x: TensorId) -> TensorId {
    let shape = d.shape(x);
    let view = match d.random.u8(..5) {
        0 => View::Transpose(d.permutation(shape.len())),
        1 if !shape.contains(&0) => {
            let mut lens = Vec::new();
            let mut rest = shape.element_count();
            for _ in 0..d.random.usize(..4) {
                let len = d.pick(&(1..=rest).filter(|&len| rest.is_multiple_of(len)).collect::<Vec<_>>());
                lens.push(len);
                rest /= len;
            }
            View::Reshape(lens.into_iter().chain((rest > 1).then_some(rest)).collect())
        }
        2 if shape.len() < 5 => View::Expand(
            [d.pick(&[1, 2])]
                .into_iter()
                .chain(shape.iter().map(|&len| if len == 1 { 2 } else { len }))
                .collect(),
        ),
        _ => {
            let slice = |&len: &usize| {
                let step: isize = d.pick(&[1, 1, 1, 1, 1, 2, -1, -2]);
                let start = if step == 1 && d.random.bool() { 0 } else { d.random.usize(..len.max(1)) };
                let most = if step > 0 {
                    (len - start).div_ceil(step as usize)
                } else {
                    (start / step.unsigned_abs() + 1).min(len)
                };
                AxisSlice { start, step, len: most - usize::from(most > 0 && d.random.u8(..12) == 0) }
            };
            View::Slice(shape.iter().map(slice).collect())
        }
    };
    d.op(view, &[x])
}

fn dynamic(d: &mut Draft, x: TensorId, axis: usize) -> TensorId {
    let shape = d.shape(x);
    let mut op = Dynamic {
        kind: DynamicKind::Slice,
        axes: vec![axis],
        sizes: vec![shape[axis] - 1],
        no_overlap: false,
    };
    let [from, to] = [(); 2].map(|()| d.typed_input(DType::U32, &[1]));
    let part = d.op(op.clone(), &[x, from]);
    op.kind = d.pick(&[DynamicKind::Slice, DynamicKind::Update, DynamicKind::Add, DynamicKind::Zero]);
    let count = if op.kind == DynamicKind::Zero { 2 } else { 3 };
    d.op(op, &[x, to, part][..count])
}

/// Writes the last slice along an axis over the first.
fn scatter(d: &mut Draft, x: TensorId, axis: usize) -> TensorId {
    let shape = d.shape(x);
    let last = d.op(View::slice(&shape, [(axis, (shape[axis] - 1..shape[axis]).into())]).unwrap(), &[x]);
    let is_by_rows = axis > 0 && d.random.bool();
    let index_shape = if is_by_rows { vec![shape[0]] } else { vec![1, 1] };
    let zeros = d.graph.add_constant("i", Data::new(&index_shape[..], vec![0i64; index_shape[0]]).unwrap());
    if is_by_rows {
        return d.op(Scatter::Rows { axis, circular: false }, &[x, zeros, last]);
    }
    let order = Permutation::sorted_by_key(shape.len(), |other| other != axis);
    let [turned, updates] = [x, last].map(|tensor| d.op(View::Transpose(order.clone()), &[tensor]));
    let scatter = Scatter::Slices {
        order: Permutation::identity(shape.len()),
        combine: d.pick(&[None, Some(Function::Add)]),
    };
    let scattered = d.op(scatter, &[turned, zeros, updates]);
    d.op(View::Transpose(order.inverse()), &[scattered])
}

/// One more op, on tensors that exist already.
pub(crate) fn grow(d: &mut Draft, tensors: &[TensorId]) -> TensorId {
    let recent = &tensors[tensors.len().saturating_sub(3)..];
    let x = if d.random.bool() { d.pick(recent) } else { d.pick(tensors) };
    let shape = d.shape(x);
    let axis = d.random.usize(..shape.len().max(1));
    let those = |d: &Draft, fits: &dyn Fn(&Shape) -> bool| {
        tensors.iter().copied().filter(|&other| fits(&d.shape(other))).collect::<Vec<_>>()
    };
    match (d.random.u8(..19), &shape[..]) {
        (0..=2, _) => d.activation(x),
        (3..=5, _) => {
            let others = those(d, &|other| shape.broadcast(other).is_some());
            let (other, function) = (d.pick(&others), d.pick(&[Function::Add, Function::Sub, Function::Max]));
            d.op(function, &[x, other])
        }
        (6 | 7, [_, ..]) => {
            let others = those(d, &|other| {
                other.len() == shape.len()
                    && (0..shape.len()).all(|own| own == axis || other[own] == shape[own])
            });
            let parts: Vec<_> = (0..d.random.usize(2..4)).map(|_| d.pick(&others)).collect();
            d.op(Concat { axis }, &parts)
        }
        (8, _) => {
            let (margins, value) =
                (shape.iter().map(|_| (d.pick(&[0, 0, 1]), d.pick(&[0, 0, 2]))).collect(), d.number(0.5));
            d.op(Pad { margins }, &[x, value])
        }
        (9, [_, ..]) => d.op(Softmax { axis, log: false }, &[x]),
        (10, [_, ..]) => d.op(Reduce { kind: ReduceKind::Sum, axes: vec![axis] }, &[x]),
        (11, &[.., _, depth]) => {
            let weights = d.weight(&[depth, depth]);
            d.op(MatMul, &[x, weights])
        }
        (12, &[_, channels, height, width]) if !shape.contains(&0) => {
            let windows = vec![d.window(height), d.window(width)];
            let weights = d.weight(&[channels, channels, windows[0].size, windows[1].size]);
            match d.random.bool() {
                true => d.op(Conv { windows, groups: 1, transposed: None }, &[x, weights]),
                false => d.op(Pool { kind: PoolKind::AverageWithPadding, windows, ceil_mode: false }, &[x]),
            }
        }
        (13, [_, ..]) if shape[axis] > 1 => dynamic(d, x, axis),
        (14, [_, ..]) if shape[axis] > 1 => {
            let indices = if d.random.bool() {
                d.typed_input(DType::I64, &[2])
            } else {
                d.graph.add_constant("i", Data::vector(vec![-1i64, 0]))
            };
            d.op(Gather { axis }, &[x, indices])
        }
        (15, [_, ..]) if !shape.contains(&0) => scatter(d, x, axis),
        _ => view(d, x),
    }
}

#[test]
fn random_graphs_give_the_interpreter_s_values() {
    for random in seeds(400) {
        let mut d = Draft::new(random);
        let shape: Shape = (0..d.pick(&[1, 2, 3, 4, 4])).map(|_| d.random.usize(1..=4)).collect();
        let mut tensors =
            vec![d.typed_input(DType::F32, &shape), d.typed_input(DType::F32, &shape), d.weight(&shape)];
        for _ in 0..d.random.usize(2..24) {
            let new = grow(&mut d, &tensors);
            tensors.extend((d.shape(new).element_count() <= MAX_ELEMENTS).then_some(new));
        }
        let mut outputs: Vec<_> = (0..d.random.usize(..3)).map(|_| d.pick(&tensors)).collect();
        outputs.extend(tensors[3..].iter().filter(|&&tensor| !d.graph[tensor].is_used()));
        outputs.extend(tensors.last());
        d.check(&outputs);
    }
}

#[test]
fn a_part_that_no_one_reads_through_its_concatenation_is_not_overwritten_before_the_join() {
    let mut d = Draft::new(fastrand::Rng::with_seed(0));
    let (x, weights) = (d.typed_input(DType::F32, &[4, 4]), d.weight(&[4, 4]));
    let first = d.op(Function::Relu, &[x]);
    let soft = d.op(Softmax { axis: 1, log: false }, &[first]);
    let second = d.op(MatMul, &[soft, weights]);
    let both = d.op(Concat { axis: 0 }, &[first, second]);
    let tail = d.op(View::Slice(vec![(4..8).into(), (0..4).into()]), &[both]);
    let result = d.op(Function::Neg, &[tail]);
    assert!(d.check(&[result]).contains(&"softmax"));
}
