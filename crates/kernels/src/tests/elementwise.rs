use super::programs::{BINARY, Chain, UNARY, binary, unary};
use super::{Array, Case, GUARD, for_cases, indices};
use crate::{Binary, Elementwise, Program, StridedCopy, Unary, View};

const SPECIAL: [f32; 12] =
    [0.0, -0.0, 1.0, -1.0, 2.5, 1e-42, 88.7, -100.0, f32::MAX, f32::INFINITY, f32::NEG_INFINITY, f32::NAN];

fn vector(values: &[f32]) -> Array {
    let mut array = Array::new(View::contiguous([values.len()]));
    array.fill(|index| values[index[0]]);
    array
}

fn evaluate(case: &Case<'_>, program: Program, inputs: &[&Array], output: View) -> Array {
    let spec = Elementwise::new(program, inputs.iter().map(|input| input.view.clone()).collect(), output);
    case.run(spec.build(&case.machine), inputs, &Array::new(spec.output), None)
}

#[test]
fn functions_are_within_a_few_ulp() {
    for_cases(2, |case| {
        let mut values = SPECIAL.to_vec();
        values.extend((0..2000).map(|_| f32::from_bits(case.rng.u32(..))));
        values.extend((0..6000).map(|i| (case.rng.f32() * 2.0 - 1.0) * [1.5, 7.0, 110.0][i % 3]));
        let input = vector(&values);
        for function in UNARY {
            let mut program = Program::new();
            let x = program.input(0);
            program.unary(function, x);
            let output = evaluate(case, program, &[&input], input.view.clone());
            let is_gelu = matches!(function, Unary::Gelu | Unary::GeluTanh);
            for (index, &x) in values.iter().enumerate().filter(|(_, x)| !is_gelu || **x != f32::NEG_INFINITY)
            {
                let (got, wanted) = (output.get(&[index]) as f32, unary(function, f64::from(x)) as f32);
                // GELU's negative tail is the difference of nearly equal terms in any runtime.
                let size = if is_gelu { x.abs().min(1.0).max(wanted) } else { wanted.abs() };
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
            let mut program = Program::new();
            let (x, y) = (program.input(0), program.input(1));
            program.binary(function, x, y);
            let is_test = !matches!(
                function,
                Binary::Add | Binary::Sub | Binary::Mul | Binary::Div | Binary::Min | Binary::Max
            );
            let output = View::contiguous([len, len]).with_element_bytes(if is_test { 1 } else { 4 });
            let expected = |index: &[usize]| f64::from(binary(function, a.get(index), b.get(index)) as f32);
            evaluate(case, program, &[&a, &b], output).assert_is(&function, 0.0, expected);
        }
        let mut relu = Program::new();
        let x = relu.input(0);
        relu.clamp(x, 0.0, f32::INFINITY);
        evaluate(case, relu, &[&b], b.view.clone())
            .assert_is(&"relu", 0.0, |i| b.get(i).clamp(0.0, f64::INFINITY));
    });
}

#[test]
fn programs_run_on_any_strides_and_in_place() {
    for_cases(200, |case| {
        let dims = if case.one_in(4) { vec![case.len(9), case.len(4000)] } else { case.dims(4, 14) };
        let (chain, own) = (Chain::new(case, &dims, None, true), case.narrowed(&dims));
        let first = case.array(&own, None);
        let first = if case.one_in(3) { &chain.output } else { &first };
        let inputs: Vec<_> = std::iter::once(first).chain(chain.inputs()).collect();
        let views = inputs.iter().map(|input| input.view.clone()).collect();
        let spec = Elementwise::new(chain.program(), views, chain.output.view.clone());
        let output = case.run(spec.build(&case.machine), &inputs, &chain.output, None);
        output.assert_is(&spec, 1e-6, |index| chain.apply(first.get(index), index));
    });
}

#[test]
fn copies_keep_every_bit() {
    for_cases(150, |case| {
        let dims =
            if case.one_in(3) { vec![case.len(2), case.len(120), case.len(120)] } else { case.dims(5, 7) };
        let (own, bytes) = (case.narrowed(&dims), case.pick(&[1, 2, 4, 4, 4, 8]));
        let [mut input, output] =
            [&own, &dims].map(|dims| Array::new(case.view(dims, None).with_element_bytes(bytes)));
        case.rng.fill(&mut input.storage);
        let spec = StridedCopy::new(input.view.clone(), output.view.clone());
        let mut expected = vec![GUARD; output.storage.len()];
        for index in indices(&dims) {
            expected[output.place(&index)].copy_from_slice(&input.storage[input.place(&index)]);
        }
        assert!(
            case.run(spec.build(&case.machine), &[&input], &output, None).storage == expected,
            "{spec:?}"
        );
    });
}
