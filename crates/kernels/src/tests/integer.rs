//! The kernels on bytes, bit for bit.

use tensor::DType;

use super::conv::{output_size, tap_place, window};
use super::{Array, Case, for_cases, indices};
use crate::{
    Binary, Elementwise, Expression, IntegerConv, IntegerMatMul, Lookup, Pooling, PoolingKind, View,
};

fn byte_type(case: &mut Case<'_>) -> DType {
    case.pick(&[DType::U8, DType::I8])
}

fn lowest(element: DType) -> f32 {
    if element == DType::I8 { -128.0 } else { 0.0 }
}

/// Often they are all at the ends of their range, where a saturating instruction would go wrong.
fn bytes(case: &mut Case<'_>, dims: &[usize], unit: Option<usize>, element: DType) -> Array {
    let (mut array, are_extreme) = (Array::new(case.view(dims, unit).with_element(element)), case.one_in(3));
    array.fill(|_| {
        lowest(element) + f32::from(if are_extreme { case.pick(&[0, 255]) } else { case.rng.u8(..) })
    });
    array
}

fn number(value: f32, element: DType) -> Array {
    let mut array = Array::new(View::contiguous([]).with_element(element));
    array.fill(|_| value);
    array
}

/// The weights' zero points, and whether they are in the middle of their type.
fn zero_points(case: &mut Case<'_>, columns: usize, element: DType) -> (Array, bool) {
    if case.rng.bool() {
        return (number(lowest(element) + 128.0, element), true);
    }
    let len = case.pick(&[1, columns]);
    (bytes(case, &[len], Some(0), element), false)
}

fn quantised(x: f32, scale: f32, zero: f32, element: DType) -> f32 {
    ((x / scale).round_ties_even() + zero).max(lowest(element)).min(lowest(element) + 255.0)
}

/// What follows the sums: nothing, a scale and a bias, or those with an activation and a quantiser.
struct Ending {
    /// The factor and the bias of each channel, and then the output's scale and zero point.
    operands: Vec<Array>,
    output: Array,
}

impl Ending {
    fn new(case: &mut Case<'_>, dims: &[usize], channel_axis: usize) -> Self {
        let element = case.pick(&[DType::I32, DType::F32, DType::U8, DType::I8]);
        let per_channel = [vec![dims[channel_axis]], vec![1; dims.len() - channel_axis - 1]].concat();
        let mut operands = Vec::new();
        if element != DType::I32 {
            let mut factors = case.array(&per_channel, Some(0));
            factors.fill(|_| case.rng.f32() / 32768.0);
            operands.extend([factors, case.array(&per_channel, Some(0))]);
        }
        if element.is_byte() {
            operands
                .extend([number(0.01 + case.rng.f32() / 16.0, DType::F32), bytes(case, &[], None, element)]);
        }
        let unit = Some(channel_axis).filter(|_| !case.one_in(4));
        Self { operands, output: Array::new(case.view(dims, unit).with_element(element)) }
    }

    fn expression(&self) -> Expression {
        let mut expression = Expression::new();
        let inputs: Vec<_> = (0..=self.operands.len())
            .filter(|_| !self.operands.is_empty())
            .map(|at| expression.input(at))
            .collect();
        if let [sum, factor, bias, ..] = inputs[..] {
            let scaled = expression.binary(Binary::Mul, sum, factor);
            let shifted = expression.binary(Binary::Add, scaled, bias);
            if let [_, _, _, scale, zero] = inputs[..] {
                let active = expression.clamp(shifted, -1.0, 6.0);
                expression.quantise(active, scale, zero, self.output.view.element);
            }
        }
        expression
    }

    fn apply(&self, sum: f64, index: &[usize]) -> f64 {
        let values: Vec<_> = self.operands.iter().map(|operand| operand.get(index) as f32).collect();
        match values[..] {
            [factor, bias] => (sum as f32 * factor + bias).into(),
            [factor, bias, scale, zero] => quantised(
                (sum as f32 * factor + bias).clamp(-1.0, 6.0),
                scale,
                zero,
                self.output.view.element,
            )
            .into(),
            _ => sum,
        }
    }
}

#[test]
fn integer_matmuls_are_exact() {
    for_cases(150, |case| {
        let limits = [
            [2, 70, 90],
            [15, 20, 150],
            [40, 40, 40],
            [9, 600, 20],
            [200, 9, 20],
            [1, 1100, 40],
            [2, 9, 2000],
        ];
        let [m, k, n] = case.pick(&limits).map(|most| case.len(most));
        let batch = if case.one_in(3) { case.dims(2, 3) } else { vec![] };
        let (a_dims, b_dims) =
            ([case.narrowed(&batch), vec![m, k]].concat(), [case.narrowed(&batch), vec![k, n]].concat());
        let (a_type, b_type) = (byte_type(case), byte_type(case));
        let scale = case.one_in(3).then(|| number(0.004 + case.rng.f32() / 64.0, DType::F32));
        let a = match scale {
            Some(_) => case.array(&a_dims, Some(a_dims.len() - 1)),
            None => bytes(case, &a_dims, None, a_type),
        };
        let (b, a_zero, (b_zero, is_symmetric)) = (
            bytes(case, &b_dims, None, b_type),
            bytes(case, &[], None, a_type),
            zero_points(case, n, b_type),
        );
        let ending = Ending::new(case, &[&batch[..], &[m, n]].concat(), batch.len() + 1);
        let spec = IntegerMatMul {
            constant_b: case.rng.bool(),
            is_symmetric,
            quantises_a: scale.is_some(),
            epilogue: ending.expression(),
        };
        let inputs: Vec<_> =
            [&a, &b, &b_zero, &a_zero].into_iter().chain(&scale).chain(&ending.operands).collect();
        let (zero, scale) = (a_zero.get(&[]), scale.as_ref().map(|scale| scale.get(&[]) as f32));
        case.run(&spec, &inputs, &ending.output).assert_is(&spec, 0.0, |index| {
            let (mut in_a, mut in_b, last) = (index.to_vec(), index.to_vec(), index.len() - 1);
            let term = |at| {
                (in_a[last], in_b[last - 1]) = (at, at);
                let left = a.get(&in_a);
                let left =
                    scale.map_or(left, |scale| quantised(left as f32, scale, zero as f32, a_type).into());
                (left - zero) * (b.get(&in_b) - b_zero.get(index))
            };
            ending.apply((0..k).map(term).sum(), index)
        });
    });
}

#[test]
fn integer_convolutions_are_exact() {
    let methods = std::cell::RefCell::new(std::collections::BTreeSet::new());
    for_cases(200, |case| {
        let limits = [
            [1, 3, 40, 12, 12],
            [1, 40, 50, 5, 5],
            [3, 5, 10, 8, 8],
            [4, 1, 3, 8, 8],
            [1, 9, 17, 2, 90],
            [70, 1, 1, 7, 16],
        ];
        let [groups, depth, columns, height, width] = case.pick(&limits).map(|most| case.len(most));
        let (groups, (flat_taps, mut window), is_deep) = (groups.max(1), window(case), case.one_in(6));
        let (mut size, mut taps) = (vec![height, width], flat_taps.to_vec());
        let mut reach = output_size(case, [height, width], &window, false).to_vec();
        if is_deep {
            window.across_planes = [case.pick(&[1, 2]), case.pick(&[1, 2]), case.pick(&[0, 1])];
            [&mut size, &mut taps, &mut reach]
                .into_iter()
                .for_each(|dims| dims.insert(0, case.rng.usize(1..=3)));
        }
        let (images, input_type, weight_type) = (case.pick(&[1, 1, 2]), byte_type(case), byte_type(case));
        let unit = Some(1).filter(|_| groups * depth > 8 || case.rng.bool());
        let input = bytes(case, &[&[images, groups * depth], &size[..]].concat(), unit, input_type);
        let weight_dims = [&[groups * columns, depth], &taps[..]].concat();
        let weights = match is_deep {
            true => case.random(View::contiguous(weight_dims).with_element(weight_type)),
            false => bytes(case, &weight_dims, None, weight_type),
        };
        let (input_zero, (zeros, is_symmetric)) =
            (bytes(case, &[], None, input_type), zero_points(case, groups * columns, weight_type));
        let ending = Ending::new(case, &[&[images, groups * columns], &reach[..]].concat(), 1);
        let spec = IntegerConv {
            window,
            groups,
            constant_weights: !case.one_in(4),
            is_symmetric,
            epilogue: ending.expression(),
        };
        let inputs: Vec<_> =
            [&input, &weights, &zeros, &input_zero].into_iter().chain(&ending.operands).collect();
        methods.borrow_mut().insert(case.plan(&spec, &inputs, &ending.output).name());
        let place = |axis: usize, at: usize, tap: usize| match (
            axis.checked_sub(usize::from(is_deep)),
            window.across_planes,
        ) {
            (Some(axis), _) => tap_place(&window, axis, at, tap),
            (None, [stride, dilation, pad]) => (at * stride + tap * dilation) as isize - pad as isize,
        };
        let terms: Vec<_> = indices(&[&[depth], &taps[..]].concat()).collect();
        case.run(&spec, &inputs, &ending.output).assert_is(&spec, 0.0, |index| {
            let (mut from, mut weight) = (index.to_vec(), index.to_vec());
            let term = |at: &Vec<usize>| {
                from[1] = index[1] / columns * depth + at[0];
                for axis in 0..size.len() {
                    from[2 + axis] = Some(place(axis, index[2 + axis], at[1 + axis]) as usize)
                        .filter(|&at| at < size[axis])?;
                }
                weight[0] = index[1];
                weight[1..].copy_from_slice(at);
                Some(
                    (input.get(&from) - input_zero.get(&[]))
                        * (weights.get(&weight) - zeros.get(&index[1..2])),
                )
            };
            ending.apply(terms.iter().filter_map(term).sum(), index)
        });
    });
    assert_eq!(methods.take(), ["integer conv", "integer conv depthwise"].into());
}

#[test]
fn the_largest_byte_of_each_window_is_found() {
    for_cases(60, |case| {
        let ((taps, window), dims, element) =
            (window(case), [2, 70, 9, 9].map(|most| case.len(most)), byte_type(case));
        let output_dims =
            [[dims[0], dims[1]], output_size(case, [dims[2], dims[3]], &window, false)].concat();
        let (input, output) = (
            bytes(case, &dims, Some(1), element),
            Array::new(case.view(&output_dims, Some(1)).with_element(element)),
        );
        let spec = Pooling { kind: PoolingKind::Max, size: taps, window };
        case.run(&spec, &[&input], &output).assert_is(&spec, 0.0, |index| {
            let value = |tap: Vec<usize>| {
                let [y, x] = [0, 1].map(|axis| tap_place(&window, axis, index[2 + axis], tap[axis]) as usize);
                (y < dims[2] && x < dims[3]).then(|| input.get(&[index[0], index[1], y, x]))
            };
            indices(&taps).filter_map(value).fold(lowest(element).into(), f64::max)
        });
    });
}

#[test]
fn bytes_are_looked_up_by_their_bits() {
    for_cases(40, |case| {
        let (dims, [from, to]) = (case.dims(3, 30), [byte_type(case), byte_type(case)]);
        let (table, input) = (bytes(case, &[256], Some(0), to), bytes(case, &dims, None, from));
        let apart = Array::new(case.view(&dims, None).with_element(to));
        let output = if from == to && case.rng.bool() { &input } else { &apart };
        case.run(&Lookup, &[&table, &input], output)
            .assert_is(&Lookup, 0.0, |index| table.get(&[input.get(index).rem_euclid(256.0) as usize]));
    });
}

#[test]
fn quantising_divides_and_takes_halves_to_the_even_step() {
    for_cases(100, |case| {
        let (dims, element) = ([case.len(4), case.len(300)], byte_type(case));
        let scale = case.pick(&[1.0, 1e-3, 1e-30, 1e25]) * case.pick(&[0.25, 0.1 + case.rng.clone().f32()]);
        let unit = Some(1).filter(|_| !case.one_in(4));
        let mut input = case.array(&dims, unit);
        input.fill(|_| {
            let half = (case.rng.i32(-300..300) as f32 + 0.5) * scale;
            case.pick(&[half, half, half.next_up(), half.next_down(), f32::NAN, f32::INFINITY, -f32::MAX])
        });
        let (zero, mut expression) = (bytes(case, &[], None, element), Expression::new());
        let [x, by, offset] = [0, 1, 2].map(|at| expression.input(at));
        expression.quantise(x, by, offset, element);
        let (spec, output) = (
            Elementwise { expression, on_integers: false },
            Array::new(case.view(&dims, unit).with_element(element)),
        );
        case.run(&spec, &[&input, &number(scale, DType::F32), &zero], &output).assert_is(
            &spec,
            0.0,
            |index| quantised(input.get(index) as f32, scale, zero.get(&[]) as f32, element).into(),
        );
    });
}

#[test]
fn bytes_are_added_in_the_steps_that_the_model_has() {
    for_cases(60, |case| {
        let (dims, element) = ([case.len(9), case.len(100)], byte_type(case));
        let unit = Some(1).filter(|_| !case.one_in(4));
        let sides = [(); 2].map(|()| bytes(case, &dims, unit, element));
        let scales = [(); 3].map(|()| 0.01 + case.rng.f32() / 16.0);
        let zeros = [(); 3].map(|()| lowest(element) + f32::from(case.rng.u8(..)));
        let mut expression = Expression::new();
        let [a, b] = [0, 1].map(|side| {
            let [x, zero, scale] =
                [expression.input(side), expression.constant(zeros[side]), expression.constant(scales[side])];
            let steps = expression.binary(Binary::Sub, x, zero);
            expression.binary(Binary::Mul, steps, scale)
        });
        let [sum, scale, zero] = [
            expression.binary(Binary::Add, a, b),
            expression.constant(scales[2]),
            expression.constant(zeros[2]),
        ];
        expression.quantise(sum, scale, zero, element);
        let (spec, apart) = (
            Elementwise { expression, on_integers: false },
            Array::new(case.view(&dims, unit).with_element(element)),
        );
        let output = if case.rng.bool() { &sides[0] } else { &apart };
        case.run(&spec, &[&sides[0], &sides[1]], output).assert_is(&spec, 0.0, |index| {
            let [a, b] = [0, 1].map(|side| (sides[side].get(index) as f32 - zeros[side]) * scales[side]);
            quantised(a + b, scales[2], zeros[2], element).into()
        });
    });
}
