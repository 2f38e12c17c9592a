use tensor::DType;

use super::expressions::{BINARY, Chain, UNARY, binary, unary};
use super::{Array, Case, GUARD, for_cases, indices};
use crate::{Binary, Elementwise, Expression, Spec, Unary, View};

const SPECIAL: [f32; 12] =
    [0.0, -0.0, 1.0, -1.0, 2.5, 1e-42, 88.7, -100.0, f32::MAX, f32::INFINITY, f32::NEG_INFINITY, f32::NAN];

fn vector(values: &[f32]) -> Array {
    let mut array = Array::new(View::contiguous([values.len()]));
    array.fill(|index| values[index[0]]);
    array
}

fn evaluate(case: &Case<'_>, expression: Expression, inputs: &[&Array], output: View) -> Array {
    case.run(&Elementwise { expression, on_integers: false }, inputs, &Array::new(output))
}

#[test]
fn functions_are_within_a_few_ulp() {
    for_cases(2, |case| {
        let mut values = SPECIAL.to_vec();
        values.extend((0..2000).map(|_| f32::from_bits(case.rng.u32(..))));
        values.extend((0..6000).map(|i| (case.rng.f32() * 2.0 - 1.0) * [1.5, 7.0, 110.0, 12_000.0][i % 4]));
        let input = vector(&values);
        for function in UNARY {
            let mut expression = Expression::new();
            let x = expression.input(0);
            expression.unary(function, x);
            let output = evaluate(case, expression, &[&input], input.view.clone());
            let is_gelu = matches!(function, Unary::Gelu | Unary::GeluTanh | Unary::Silu);
            for (index, &x) in values.iter().enumerate().filter(|(_, x)| !is_gelu || **x != f32::NEG_INFINITY)
            {
                let (got, wanted) = (output.get(&[index]) as f32, unary(function, f64::from(x)) as f32);
                // GELU's negative tail is the difference of nearly equal terms in any runtime.
                let size = if is_gelu { x.abs().min(1.0).max(wanted) } else { wanted.abs() };
                // What is left of a large angle is only as near as the parts of π allow.
                let size = if matches!(function, Unary::Sin | Unary::Cos) {
                    size.max(x.abs().min(1e4) * 1e-6)
                } else {
                    size
                };
                let close = (got - wanted).abs() <= 3.0 * f32::EPSILON * size.max(f32::MIN_POSITIVE)
                    && size.is_finite();
                assert!(
                    close || got == wanted || (got.is_nan() && wanted.is_nan()),
                    "{function:?}({x}) = {wanted}, not {got}"
                );
            }
        }
    });
}

#[test]
fn special_values_behave_as_in_onnx() {
    for_cases(1, |case| {
        let (b, len) = (vector(&SPECIAL), SPECIAL.len());
        let a = Array { view: View::contiguous([len, 1]), ..b.clone() };
        for function in BINARY {
            let mut expression = Expression::new();
            let (x, y) = (expression.input(0), expression.input(1));
            expression.binary(function, x, y);
            let is_test = !matches!(
                function,
                Binary::Add | Binary::Sub | Binary::Mul | Binary::Div | Binary::Min | Binary::Max
            );
            let output =
                View::contiguous([len, len]).with_element(if is_test { DType::Bool } else { DType::F32 });
            let expected = |index: &[usize]| f64::from(binary(function, a.get(index), b.get(index)) as f32);
            evaluate(case, expression, &[&a, &b], output).assert_is(&function, 0.0, expected);
        }
        let mut relu = Expression::new();
        let x = relu.input(0);
        relu.clamp(x, 0.0, f32::INFINITY);
        evaluate(case, relu, &[&b], b.view.clone())
            .assert_is(&"relu", 0.0, |i| b.get(i).clamp(0.0, f64::INFINITY));
    });
}

#[test]
fn powers_match_the_standard_library() {
    for_cases(2, |case| {
        let mut values = [&SPECIAL[..], &[2.0, -3.0, 0.5, -0.75]].concat();
        values.extend((0..20).map(|_| case.rng.f32() * 20.0 - 10.0));
        let (b, len) = (vector(&values), values.len());
        let a = Array { view: View::contiguous([len, 1]), ..b.clone() };
        let mut expression = Expression::new();
        let (x, y) = (expression.input(0), expression.input(1));
        expression.binary(Binary::Pow, x, y);
        let output = evaluate(case, expression, &[&a, &b], View::contiguous([len, len]));
        output.assert_is(&"pow", 0.0, |index| f64::from(a.get(index).powf(b.get(index)) as f32));
    });
}

const ELEMENTS: [DType; 13] = {
    use DType::*;
    [F16, BF16, F32, F64, Bool, U8, I8, U16, I16, U32, I32, U64, I64]
};

#[test]
fn every_type_is_read_cast_and_written() {
    for_cases(300, |case| {
        let (dims, [from, between, to]) = (case.dims(2, 40), [(); 3].map(|()| case.pick(&ELEMENTS)));
        let between = if between.size() > 2 { DType::F32 } else { between };
        let mut input = Array::new(case.view(&dims, None).with_element(from));
        let size = case.pick(&[1e-5, 3.0, 300.0, 60_000.0]);
        input.fill(|_| (case.rng.f32() * 2.0 - 1.0) * size);
        let mut expression = Expression::new();
        let x = expression.input(0);
        expression.cast(x, between);
        let output = case.view(&dims, None).with_element(to);
        let cast = |value: f64, element: DType| {
            let mut cell = Array::new(View::contiguous([]).with_element(element));
            cell.fill(|_| if element == DType::Bool { value.abs() } else { value } as f32);
            cell.get(&[])
        };
        let expected = |index: &[usize]| cast(cast(input.get(index), between), to);
        evaluate(case, expression, &[&input], output).assert_is(&[from, between, to], 0.0, expected);
    });
}

#[test]
fn integers_are_exact_beyond_what_floats_hold() {
    for_cases(60, |case| {
        let dims = vec![case.len(5), case.len(300)];
        let [a, b] = [DType::I64, DType::I32].map(|element| {
            let own = case.narrowed(&dims);
            let mut array = Array::new(case.view(&own, None).with_element(element));
            array.fill(|_| case.rng.i32(-9_000_000..9_000_000) as f32);
            array
        });
        let mut expression = Expression::new();
        let (x, y, seven) = (expression.input(0), expression.input(1), expression.constant(7.0));
        let (product, is_less) =
            (expression.binary(Binary::Mul, x, y), expression.binary(Binary::Less, x, y));
        let (quotient, wrapped) =
            (expression.binary(Binary::Div, product, seven), expression.cast(product, DType::I32));
        expression.select(is_less, quotient, wrapped);
        let output = Array::new(case.view(&dims, None).with_element(DType::I64));
        let spec = Elementwise { expression, on_integers: true };
        case.run(&spec, &[&a, &b], &output).assert_is(&spec, 0.0, |index| {
            let (x, y) = (a.get(index) as i64, b.get(index) as i64);
            if x < y { (x * y / 7) as f64 } else { f64::from((x * y) as i32) }
        });
    });
}

#[test]
fn expressions_run_on_any_strides_and_in_place() {
    for_cases(200, |case| {
        let dims = if case.one_in(4) { vec![case.len(9), case.len(4000)] } else { case.dims(4, 14) };
        let (chain, own) = (Chain::new(case, &dims, None, true), case.narrowed(&dims));
        let first = case.array(&own, None);
        let first = if case.one_in(3) { &chain.output } else { &first };
        let inputs: Vec<_> = std::iter::once(first).chain(chain.inputs()).collect();
        let spec = Elementwise { expression: chain.expression(), on_integers: false };
        let output = case.run(&spec, &inputs, &chain.output);
        output.assert_is(&spec, 1e-6, |index| chain.apply(first.get(index), index));
    });
}

#[test]
fn copies_keep_every_bit() {
    for_cases(150, |case| {
        let dims =
            if case.one_in(3) { vec![case.len(2), case.len(120), case.len(120)] } else { case.dims(5, 7) };
        let (own, element) = (
            case.narrowed(&dims),
            case.pick(&[DType::U8, DType::F16, DType::F32, DType::F32, DType::I32, DType::U64]),
        );
        let [mut input, output] =
            [&own, &dims].map(|dims| Array::new(case.view(dims, None).with_element(element)));
        case.rng.fill(&mut input.storage);
        let spec = Spec::Copy;
        let mut expected = vec![GUARD; output.storage.len()];
        for index in indices(&dims) {
            expected[output.place(&index)].copy_from_slice(&input.storage[input.place(&index)]);
        }
        assert!(case.run(&spec, &[&input], &output).storage == expected, "{spec:?}");
    });
}
