use std::collections::HashMap;

use super::expressions::binary;
use super::{Array, Case, for_cases, indices};
use crate::{Binary, Expression, Norm, Reduce, Reduction, Softmax};

/// An input with contiguous rows, and an output unless the run is to be in place.
fn operands(case: &mut Case<'_>) -> (Array, Option<Array>) {
    let dims = [case.dims(2, 9), vec![case.len(150)]].concat();
    let unit = Some(dims.len() - 1);
    (case.array(&dims, unit), case.rng.bool().then(|| case.array(&dims, unit)))
}

/// Each row of an array, by its outer index.
fn rows(array: &Array) -> HashMap<Vec<usize>, Vec<f64>> {
    let mut rows: HashMap<_, Vec<_>> = HashMap::new();
    for index in indices(&array.view.dims) {
        rows.entry(index[..index.len() - 1].to_vec()).or_default().push(array.get(&index));
    }
    rows
}

#[test]
fn softmax_matches_scalar_loops() {
    for_cases(60, |case| {
        let ((mut input, output), centre) = (operands(case), case.pick(&[0.0, 500.0, -500.0]));
        input.fill(|_| if case.one_in(9) { f32::NEG_INFINITY } else { centre + case.rng.f32() * 20.0 });
        let (output, rows) = (output.as_ref().unwrap_or(&input), rows(&input));
        let spec = Softmax { log: case.rng.bool() };
        case.run(&spec, &[&input], output).assert_is(&spec, 1e-6, |index| {
            let sum: f64 = rows[&index[..index.len() - 1]].iter().map(|x| x.exp()).sum();
            let weight = input.get(index).exp() / sum;
            if spec.log { weight.ln() } else { weight }
        });
    });
}

#[test]
fn log_softmax_keeps_terms_far_below_the_largest() {
    for_cases(20, |case| {
        let (mut input, _) = operands(case);
        input.fill(|index| if index[index.len() - 1] == 0 { 0.0 } else { -20.0 });
        let rest = input.view.dims[input.view.dims.len() - 1].saturating_sub(1) as f64 * (-20f64).exp();
        let spec = Softmax { log: true };
        // The tolerance is for each element's own size, so the first is held to well below `rest`.
        case.run(&spec, &[&input], &input)
            .assert_is(&spec, 1e-10, |index| f64::from((input.get(index) - rest) as f32));
    });
}

#[test]
fn norms_match_scalar_loops_even_far_from_zero() {
    for_cases(60, |case| {
        let ((mut input, output), centre) = (operands(case), case.pick(&[0.0, 300.0]));
        input.fill(|index| centre + case.rng.f32() + (index[index.len() - 1] % 2 * 2) as f32);
        let (output, rows) = (output.as_ref().unwrap_or(&input), rows(&input));
        let (&len, outer) = input.view.dims.split_last().unwrap();
        let [scale, bias] = [(); 2].map(|()| {
            let dims = [case.narrowed(outer), vec![len]].concat();
            case.rng.bool().then(|| case.array(&dims, Some(dims.len() - 1)))
        });
        let spec = Norm {
            epsilon: 1e-3.into(),
            rms: case.rng.bool(),
            has_scale: scale.is_some(),
            has_bias: bias.is_some(),
        };
        let inputs: Vec<_> = std::iter::once(&input).chain(&scale).chain(&bias).collect();
        case.run(&spec, &inputs, output).assert_is(&spec, 2e-4, |index| {
            let row = &rows[&index[..outer.len()]];
            let mean = if spec.rms { 0.0 } else { row.iter().sum::<f64>() / len as f64 };
            let variance = row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / len as f64;
            let normal = (input.get(index) - mean) / (variance + 1e-3).sqrt();
            normal * scale.as_ref().map_or(1.0, |scale| scale.get(index))
                + bias.as_ref().map_or(0.0, |bias| bias.get(index))
        });
    });
}

#[test]
fn reductions_match_scalar_loops() {
    for_cases(150, |case| {
        let dims = if case.one_in(4) { vec![case.len(300), case.len(300)] } else { case.dims(4, 12) };
        let kept: Vec<_> = dims.iter().map(|&dim| if case.rng.bool() { dim } else { 1 }).collect();
        let (mut input, output) = (case.array(&dims, None), Array::new(case.view(&kept, None)));
        if case.one_in(4) {
            input.fill(|_| if case.one_in(50) { f32::NAN } else { case.rng.f32() });
        }
        let (reduction, function, start) = case.pick(&[
            (Reduction::Sum, Binary::Add, 0.0),
            (Reduction::Mean, Binary::Add, 0.0),
            (Reduction::Max, Binary::Max, f64::NEG_INFINITY),
            (Reduction::Min, Binary::Min, f64::INFINITY),
        ]);
        let own = case.narrowed(&dims);
        let factor = case.rng.bool().then(|| case.array(&own, None));
        let mut totals = HashMap::new();
        for index in indices(&dims) {
            let total = totals.entry(output.place(&index)).or_insert(start);
            *total = binary(
                function,
                *total,
                input.get(&index) * factor.as_ref().map_or(1.0, |factor| factor.get(&index)),
            );
        }
        let divisor = if reduction == Reduction::Mean {
            input.view.len() as f64 / output.view.len() as f64
        } else {
            1.0
        };
        let mut spec = Reduce { reduction, expression: Expression::new() };
        if factor.is_some() {
            let (x, y) = (spec.expression.input(0), spec.expression.input(1));
            spec.expression.binary(Binary::Mul, x, y);
        }
        let inputs: Vec<_> = std::iter::once(&input).chain(&factor).collect();
        let expected = |index: &[usize]| totals.get(&output.place(index)).unwrap_or(&start) / divisor;
        case.run(&spec, &inputs, &output).assert_is(&spec, 5e-5, expected);
    });
}
