use tensor::DType;

use super::expressions::Chain;
use super::{Array, Case, for_cases, indices};
use crate::{Attention, AttentionGradient, Binary, MaxPoolIndices, Unpooling, View, WeightGradient, Window};

/// Channels-last, with the pixels evenly spaced.
fn images(case: &mut Case<'_>, dims: &[usize]) -> View {
    let (mut view, mut stride) = (View::contiguous(dims), dims[1] + case.pick(&[0, 0, 3]));
    view.strides[1] = 1;
    for axis in (2..dims.len()).rev().chain([0]) {
        view.strides[axis] = stride as isize;
        stride *= dims[axis];
    }
    view
}

#[test]
fn weight_gradients_match_scalar_loops() {
    let methods = std::sync::Mutex::new(std::collections::BTreeSet::new());
    for_cases(40, |case| {
        let (kind, rank) = (case.rng.usize(..5), case.pick(&[2, 2, 3]));
        let is_usual = kind == 0;
        let [groups, inputs, outputs] = match kind {
            0 => [1, case.rng.usize(8..36), case.rng.usize(8..36)],
            1 => [case.len(40).max(1), 1, 1],
            2 => [1, case.len(70), case.len(70)],
            _ => [case.rng.usize(1..4), case.len(9), case.len(9)],
        };
        // Taps, stride, dilation, padding, the input's length and the positions, across planes first.
        let mut sides = [[1, 1, 1, 0, 1, 1]; 3];
        let rank = if is_usual { 2 } else { rank };
        for side in &mut sides[3 - rank..] {
            let [taps, stride, dilation] =
                [[3, 2, 3, 2][kind.min(3)], 2, 2].map(|most| case.rng.usize(1..=most));
            let (pad, len) = (case.rng.usize(..3), case.len(if rank == 3 || kind == 2 { 5 } else { 14 }));
            *side = [taps, stride, dilation, pad, len, case.len(len / stride + 2)];
            if is_usual {
                *side = [3, 1, 1, pad, len.max(11), len.max(11) + 2 * pad - 2];
            }
        }
        let dims = |first: [usize; 2], field: usize| {
            first.into_iter().chain(sides[3 - rank..].iter().map(|side| side[field])).collect::<Vec<_>>()
        };
        let batch = if is_usual { 3 } else { case.len(3) };
        let is_planar = groups * inputs <= 8 && case.rng.bool();
        let input = case.array(&dims([batch, groups * inputs], 4), (!is_planar).then_some(1));
        let view = images(case, &dims([batch, groups * outputs], 5));
        let (gradient, output) = (case.random(view), case.array(&dims([groups * outputs, inputs], 0), None));
        let [strides, dilations, pads] = [1, 2, 3].map(|field| [sides[1][field], sides[2][field]]);
        let window =
            Window { strides, dilations, pads, across_planes: [1, 2, 3].map(|field| sides[0][field]) };
        let spec = WeightGradient { window, groups };
        methods.lock().unwrap().insert(case.plan(&spec, &[&input, &gradient], &output).name());

        let places: Vec<_> = indices(&dims([batch, 1], 5)).collect();
        case.run(&spec, &[&input, &gradient], &output).assert_is(&spec, 3e-4, |weight| {
            let (mut met, mut at) = ([0; 5], [0; 5]);
            let mut term = |place: &Vec<usize>| {
                at[..place.len()].copy_from_slice(place);
                (at[1], met[0], met[1]) = (weight[0], place[0], weight[0] / outputs * inputs + weight[1]);
                for (axis, &[_, stride, dilation, pad, len, _]) in (2..).zip(&sides[3 - rank..]) {
                    met[axis] = (place[axis] * stride + weight[axis] * dilation)
                        .checked_sub(pad)
                        .filter(|&at| at < len)?;
                }
                Some(gradient.get(&at[..place.len()]) * input.get(&met[..place.len()]))
            };
            places.iter().filter_map(&mut term).sum()
        });
    });
    assert_eq!(methods.into_inner().unwrap(), ["weight gradient", "weight gradient depthwise"].into());
}

#[test]
fn max_pools_go_back_through_their_winners() {
    for_cases(60, |case| {
        let [size, strides, dilations] = [3, 3, 2].map(|most| [(); 2].map(|()| case.rng.usize(1..=most)));
        let window = Window::new(strides, dilations, [(); 2].map(|()| case.rng.usize(..3)));
        let dims = [case.len(2), case.len(40), case.len(7), case.len(7)];
        let pooled = [dims[0], dims[1], case.len(4), case.len(4)];
        let mut input = case.array(&dims, Some(1));
        input.fill(|_| case.pick(&[0.0, 1.0, 1.0, 2.0, -3.0, f32::NEG_INFINITY, 0.5, 0.25, f32::NAN]));
        let taps = |at: &[usize]| {
            let met = |tap: usize| {
                let along = |axis: usize, tap: usize| {
                    (at[2 + axis] * strides[axis] + tap * dilations[axis])
                        .checked_sub(window.pads[axis])
                        .filter(|&met| met < dims[2 + axis])
                };
                Some((tap, [at[0], at[1], along(0, tap / size[1])?, along(1, tap % size[1])?]))
            };
            (0..size[0] * size[1]).filter_map(met).collect::<Vec<_>>()
        };
        let winner = |at: &[usize]| {
            taps(at).into_iter().reduce(|best, next| {
                if input.get(&next.1) > input.get(&best.1) || input.get(&next.1).is_nan() {
                    next
                } else {
                    best
                }
            })
        };
        let taken = Array::new(case.view(&pooled, Some(1)).with_element(DType::U8));
        let forward = MaxPoolIndices { size, window };
        let taken = case.run(&forward, &[&input], &taken);
        taken.assert_is(&forward, 0.0, |at| winner(at).map_or(0.0, |(tap, _)| tap as f64));

        let gradient = case.array(&pooled, Some(1));
        let spec = Unpooling(forward);
        case.run(&spec, &[&gradient, &taken], &input).assert_is(&spec, 1e-6, |element| {
            let windows = indices(&pooled[2..]).map(|at| [element[0], element[1], at[0], at[1]]);
            windows
                .filter(|at| winner(at).is_some_and(|(_, met)| met == element))
                .map(|at| gradient.get(&at))
                .sum()
        });
    });
}

#[test]
fn attention_gradients_match_scalar_loops() {
    for_cases(40, |case| {
        let [queries, keys, depth, width] =
            case.pick(&[[2, 90, 20, 20], [140, 30, 9, 9], [9, 9, 70, 70]]).map(|most| case.len(most));
        let batch = case.dims(2, 2);
        let dims = |rows, columns| [&batch[..], &[rows, columns]].concat();
        let [k, v] = [depth, width].map(|columns| {
            let dims = [case.narrowed(&batch), vec![keys, columns]].concat();
            let unit = dims.len() - case.pick(&[1, 1, 2]);
            case.array(&dims, Some(unit))
        });
        let [q, gradient] = [depth, width].map(|columns| case.array(&dims(queries, columns), None));
        let output = case.array(&dims(queries + 2 * keys, depth.max(width)), None);
        let chain = Chain::new(case, &dims(queries, keys), Some(batch.len() + 1), false);
        let mut forward =
            Attention { scores: chain.expression(), zero_hidden_rows: true, ..Attention::default() };
        forward.visible = match case.rng.usize(..3) {
            0 => Some((0..queries).map(|query| 0..(query + 1 + keys).saturating_sub(queries)).collect()),
            1 => Some((0..queries).map(|_| case.rng.usize(..=keys / 2)..case.rng.usize(..=keys)).collect()),
            _ => None,
        };
        let mut spec = AttentionGradient { forward, ..AttentionGradient::default() };
        let (of_score, half) = (spec.slopes.input(0), spec.slopes.constant(0.5));
        spec.slopes.binary(Binary::Mul, of_score, half);
        let inputs: Vec<_> = [&q, &k, &v].into_iter().chain(chain.inputs()).chain([&gradient]).collect();
        let result = case.run(&spec, &inputs, &output);

        let mut expected = std::collections::HashMap::new();
        for head in indices(&batch) {
            let at = |row, column| [&head[..], &[row, column]].concat();
            let rows = |array: &Array| {
                let [rows, columns] = array.view.matrix_dims();
                (0..rows)
                    .map(|row| (0..columns).map(|column| array.get(&at(row, column))).collect())
                    .collect::<Vec<Vec<_>>>()
            };
            let [q, k, v, gradient] = [&q, &k, &v, &gradient].map(rows);
            let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
            let mut sums = vec![vec![0.0; depth.max(width)]; queries + 2 * keys];
            for query in 0..queries {
                let seen = spec.forward.visible.as_ref().map_or(0..keys, |visible| visible[query].clone());
                let weight = |key: usize| chain.apply(dot(&q[query], &k[key]), &at(query, key)).exp();
                let total: f64 = seen.clone().map(weight).sum();
                let mean: f64 =
                    seen.clone().map(|key| weight(key) / total * dot(&gradient[query], &v[key])).sum();
                for key in seen {
                    let share = weight(key) / total;
                    let slope = 0.5 * share * (dot(&gradient[query], &v[key]) - mean);
                    for (row, factor, terms) in [
                        (query, slope, &k[key]),
                        (queries + key, slope, &q[query]),
                        (queries + keys + key, share, &gradient[query]),
                    ] {
                        sums[row].iter_mut().zip(terms).for_each(|(sum, term)| *sum += factor * term);
                    }
                }
            }
            expected.insert(head, sums);
        }
        result.assert_is(&spec, 3e-5, |index| {
            expected[&index[..batch.len()]][index[batch.len()]][index[batch.len() + 1]]
        });
    });
}
