//! The ops with the most index arithmetic, on seeded shapes, against their definitions.

use fastrand::Rng;
use reference::{Conv, Pool, PoolKind, TopK, WeightGradient, Window};
use tensor::{DType, Shape};

use crate::{Value, check, evaluate};

/// Small integers, whose sums are exact in any order.
fn random(rng: &mut Rng, shape: &[usize]) -> Value {
    let numbers: Vec<_> = (0..shape.iter().product()).map(|_: usize| rng.i32(-4..=4)).collect();
    Value::new(DType::F32, shape, &numbers)
}

fn window(rng: &mut Rng) -> Window {
    let [size, stride, dilation] = [3, 3, 2].map(|most| rng.usize(1..=most));
    Window { size, stride, dilation, before: rng.usize(..3), after: rng.usize(..3), slack: 0 }
}

/// Every (position, tap, element) at which windows meet an input, each as a row-major number.
fn connections(windows: &[Window], positions: &[usize], lens: &[usize]) -> Vec<[usize; 3]> {
    let mut all = vec![[0; 3]];
    for (axis, window) in windows.iter().enumerate() {
        let mut longer = Vec::new();
        for [p, t, e] in all {
            for (position, tap) in (0..positions[axis]).flat_map(|p| (0..window.size).map(move |t| (p, t))) {
                let element = (position * window.stride + tap * window.dilation).wrapping_sub(window.before);
                if element < lens[axis] {
                    longer.push([
                        p * positions[axis] + position,
                        t * window.size + tap,
                        e * lens[axis] + element,
                    ]);
                }
            }
        }
        all = longer;
    }
    all
}

fn area(shape: &[usize]) -> usize {
    shape[2..].iter().product()
}

#[test]
fn a_convolution_and_its_gradients_sum_the_same_connections() {
    for seed in 0..100 {
        let rng = &mut Rng::with_seed(seed);
        let [batch, groups, inputs, outputs] = [(); 4].map(|()| rng.usize(1..=2));
        let windows: Vec<_> = (0..rng.usize(1..=3)).map(|_| window(rng)).collect();
        let lens = windows.iter().map(|window| window.extent() + rng.usize(..3));
        let shape: Shape = [batch, groups * inputs].into_iter().chain(lens).collect();
        let filters: Shape =
            [groups * outputs, inputs].into_iter().chain(windows.iter().map(|window| window.size)).collect();
        let (x, weights) = (random(rng, &shape), random(rng, &filters));
        let conv = Conv { windows: windows.clone(), groups, transposed: None };
        let result = evaluate(conv.clone(), &[&x, &weights]).unwrap().ty.shape;
        let gradient = random(rng, &result);

        let [xs, ws, gs] = [&x, &weights, &gradient].map(Value::numbers);
        let [mut x_sums, mut weight_sums, mut result_sums] = [&xs, &ws, &gs].map(|all| vec![0.0; all.len()]);
        let connections = connections(&windows, &result[2..], &shape[2..]);
        for plane in 0..batch * result[1] {
            let (image, to) = (plane / result[1], plane % result[1]);
            for member in 0..inputs {
                for [position, tap, element] in &connections {
                    let x = (image * shape[1] + to / outputs * inputs + member) * area(&shape) + element;
                    let (w, y) =
                        ((to * inputs + member) * area(&filters) + tap, plane * area(&result) + position);
                    result_sums[y] += xs[x] * ws[w];
                    x_sums[x] += gs[y] * ws[w];
                    weight_sums[w] += gs[y] * xs[x];
                }
            }
        }

        check(conv.clone(), &[&x, &weights], &result_sums);
        let added = windows
            .iter()
            .zip(&shape[2..])
            .map(|(window, &len)| window.max_offset(len).unwrap() % window.stride);
        check(Conv { transposed: Some(added.collect()), ..conv }, &[&gradient, &weights], &x_sums);
        check(WeightGradient { windows, groups }, &[&x, &gradient], &weight_sums);
    }
}

#[test]
fn a_max_pool_takes_the_largest_element_under_each_window() {
    for seed in 0..100 {
        let rng = &mut Rng::with_seed(seed);
        let windows: Vec<_> = (0..rng.usize(1..=3)).map(|_| window(rng)).collect();
        let shape: Shape =
            [1, 2].into_iter().chain(windows.iter().map(|window| window.extent() + rng.usize(..3))).collect();
        let (x, pool) = (random(rng, &shape), Pool { kind: PoolKind::Max, windows, ceil_mode: rng.bool() });
        let (result, xs) = (evaluate(pool.clone(), &[&x]).unwrap().ty.shape, x.numbers());
        let mut expected = vec![f64::NEG_INFINITY; result.element_count()];
        for [position, _, element] in connections(&pool.windows, &result[2..], &shape[2..]) {
            for channel in 0..2 {
                let largest = &mut expected[channel * area(&result) + position];
                *largest = largest.max(xs[channel * area(&shape) + element]);
            }
        }
        check(pool, &[&x], &expected);
    }
}

#[test]
fn top_k_is_the_start_of_a_stable_sort() {
    for seed in 0..100 {
        let rng = &mut Rng::with_seed(seed);
        let (len, largest) = (rng.usize(1..300), rng.bool());
        let number = |_| {
            [f64::NAN, -0.0, f64::NEG_INFINITY]
                .get(rng.usize(..40))
                .copied()
                .unwrap_or_else(|| rng.i32(-20..20).into())
        };
        let numbers: Vec<f64> = (0..len).map(number).collect();
        let mut order = Vec::from_iter(0..len as u32);
        order.sort_by(|&a, &b| {
            let [a, b] = if largest { [b, a] } else { [a, b] }.map(|index| numbers[index as usize]);
            a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()))
        });
        for count in [1, rng.usize(1..=len.min(10)), len] {
            check(
                TopK { axis: 0, count, largest },
                &[&Value::new(DType::F32, &[len], &numbers)],
                &order[..count],
            );
        }
    }
}
