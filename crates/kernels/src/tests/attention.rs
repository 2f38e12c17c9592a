use std::collections::HashMap;

use super::expressions::Chain;
use super::{Array, for_cases, indices};
use crate::{Attention, Binary, Expression, View};

#[test]
fn attention_matches_scalar_loops() {
    for_cases(120, |case| {
        let limits = [[2, 600, 20, 20], [80, 30, 9, 9], [20, 300, 9, 17], [9, 9, 70, 70]];
        let [queries, keys, depth, width] = case.pick(&limits).map(|most| case.len(most));
        let (batch, in_place) = (case.dims(2, 2), case.one_in(3));
        let width = if in_place { depth } else { width };
        let dims = |rows, columns| [&batch[..], &[rows, columns]].concat();
        let [k, v] = [depth, width].map(|columns| {
            let dims = [case.narrowed(&batch), vec![keys, columns]].concat();
            let unit = dims.len() - case.pick(&[1, 1, 2]);
            case.array(&dims, Some(unit))
        });
        let (q, output) = (case.array(&dims(queries, depth), None), case.array(&dims(queries, width), None));
        let output = if in_place { &q } else { &output };
        let chain = Chain::new(case, &dims(queries, keys), Some(batch.len() + 1), false);

        let mut spec = Attention {
            scores: chain.expression(),
            zero_hidden_rows: case.rng.bool(),
            ..Attention::default()
        };
        spec.visible = match case.rng.usize(..4) {
            0 => Some((0..queries).map(|query| 0..(query + 1 + keys).saturating_sub(queries)).collect()),
            1 => Some((0..queries).map(|_| case.rng.usize(..=keys / 2)..case.rng.usize(..=keys)).collect()),
            _ => None,
        };
        let inputs: Vec<_> = [&q, &k, &v].into_iter().chain(chain.inputs()).collect();
        let result = case.run(&spec, &inputs, output);

        let mut expected = HashMap::new();
        for row in indices(&dims(queries, 1)) {
            let (head, query) = (&row[..batch.len()], row[batch.len()]);
            let at = |row, column| [head, &[row, column]].concat();
            let seen = spec.visible.as_ref().map_or(0..keys, |visible| visible[query].clone());
            let score = |key| (0..depth).map(|i| q.get(&at(query, i)) * k.get(&at(key, i))).sum();
            let weights: Vec<_> =
                seen.map(|key| (key, chain.apply(score(key), &at(query, key)).exp())).collect();
            let sum: f64 = weights.iter().map(|(_, weight)| weight).sum();
            for column in 0..width {
                let value: f64 = weights.iter().map(|&(key, weight)| weight * v.get(&at(key, column))).sum();
                expected.insert(
                    at(query, column),
                    if sum == 0.0 && (spec.zero_hidden_rows || keys == 0) { 0.0 } else { value / sum },
                );
            }
        }
        result.assert_is(&spec, 1e-5, |index| expected[index]);
    });
}

#[test]
fn masks_of_minus_infinity_and_the_lowest_float_differ() {
    for_cases(8, |case| {
        let (queries, keys) = (case.pick(&[2, 20]), 300);
        let [q, k, v] = [queries, keys, keys].map(|rows| case.array(&[rows, 4], Some(1)));
        let (output, mut mask) = (Array::new(q.view.clone()), Array::new(View::contiguous([queries, keys])));
        // Rows see nothing, everything equally, or only the last key.
        let hides = |index: &[usize]| [f32::NEG_INFINITY, f32::MIN, f32::NEG_INFINITY][index[0] % 3];
        mask.fill(|index| if index[0] % 3 == 2 && index[1] == keys - 1 { 0.0 } else { hides(index) });
        let mut expression = Expression::new();
        let (score, bias) = (expression.input(0), expression.input(1));
        expression.binary(Binary::Add, score, bias);
        let spec =
            Attention { scores: expression, zero_hidden_rows: case.rng.bool(), ..Attention::default() };
        case.run(&spec, &[&q, &k, &v, &mask], &output).assert_is(&spec, 1e-5, |index| {
            let mean = (0..keys).map(|key| v.get(&[key, index[1]])).sum::<f64>() / keys as f64;
            [if spec.zero_hidden_rows { 0.0 } else { f64::NAN }, mean, v.get(&[keys - 1, index[1]])]
                [index[0] % 3]
        });
    });
}

#[test]
fn attention_over_no_keys_is_zero() {
    for_cases(8, |case| {
        let queries = case.pick(&[1, 9]);
        let [q, k, v, output] = [queries, 0, 0, queries].map(|rows| case.array(&[rows, 5], Some(1)));
        let spec = Attention::default();
        case.run(&spec, &[&q, &k, &v], &output).assert_is(&spec, 0.0, |_| 0.0);
    });
}
