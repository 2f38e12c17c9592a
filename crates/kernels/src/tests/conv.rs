use super::expressions::Chain;
use super::{Array, Case, for_cases, indices};
use crate::{Conv, Pooling, PoolingKind, Window};

pub(super) fn window(case: &mut Case<'_>) -> ([usize; 2], Window) {
    let mut pair = |choices: &[usize]| [case.pick(choices), case.pick(choices)];
    let any = (
        pair(&[1, 2, 3, 3, 5]),
        Window::new(pair(&[1, 1, 2, 3]), pair(&[1, 1, 1, 2]), pair(&[0, 1, 1, 2, 4])),
    );
    let usual = [
        ([1, 1], [1, 1], [0, 0]),
        ([3, 3], [1, 1], [1, 1]),
        ([3, 3], [2, 2], [1, 1]),
        ([2, 2], [2, 2], [0, 0]),
    ];
    let (taps, strides, pads) = case.pick(&usual);
    if case.rng.bool() { any } else { (taps, Window::new(strides, [1, 1], pads)) }
}

/// Where a tap of a window falls along an axis, which may be in the padding.
pub(super) fn tap_place(window: &Window, axis: usize, pixel: usize, tap: usize) -> isize {
    (pixel * window.strides[axis] + tap * window.dilations[axis]) as isize - window.pads[axis] as isize
}

/// The output's size, roughly: the kernels take any.
pub(super) fn output_size(
    case: &mut Case<'_>,
    input: [usize; 2],
    window: &Window,
    transposed: bool,
) -> [usize; 2] {
    let natural = |axis: usize| {
        if transposed {
            input[axis] * window.strides[axis]
        } else {
            input[axis].div_ceil(window.strides[axis])
        }
    };
    [0, 1].map(|axis| (natural(axis) + case.pick(&[1, 1, 1, 1, 1, 0, 3])).saturating_sub(1))
}

/// Checks a convolution with `[groups, inputs, outputs]` channels, and returns its method.
fn check(
    case: &mut Case<'_>,
    channels: [usize; 3],
    size: [usize; 2],
    (taps, window): ([usize; 2], Window),
    plain: bool,
) -> &'static str {
    let [groups, depth, columns] = channels;
    let (images, transposed, has_prologue) =
        (case.pick(&[1, 1, 2]), !plain && case.one_in(4), case.one_in(4));
    let unit = Some(1).filter(|_| has_prologue || groups * depth > 8);
    let input = case.array(&[images, groups * depth, size[0], size[1]], unit);
    let outer = if transposed { [groups * depth, columns] } else { [groups * columns, depth] };
    let (weights, is_constant) = (case.view(&[outer, taps].concat(), None), plain || !case.one_in(4));
    let (weights, zeros) = case.weights(weights, groups * columns, is_constant && !plain);
    let zeros = zeros.filter(|_| !has_prologue);
    let output_dims = [[images, groups * columns], output_size(case, size, &window, transposed)].concat();
    let chain = Chain::new(case, &output_dims, Some(1), true);
    let prologue: Vec<_> =
        (0..2).filter(|_| has_prologue).map(|_| case.array(&[groups * depth], Some(0))).collect();

    let spec = Conv {
        groups,
        transposed,
        constant_weights: is_constant,
        has_zero_points: zeros.is_some(),
        prologue: has_prologue.then(|| [0.0.into(), 1.0.into()]),
        epilogue: chain.expression(),
        ..Conv::new(window)
    };
    let inputs: Vec<_> =
        [&input, &weights].into_iter().chain(&zeros).chain(&prologue).chain(chain.inputs()).collect();
    let mut kernel = case.plan(&spec, &inputs, &chain.output);
    if kernel.name().contains("winograd") && case.one_in(3) {
        assert_eq!(
            case.plan(&Conv { winograd: crate::WinogradUse::Never, ..spec.clone() }, &inputs, &chain.output)
                .name(),
            "conv"
        );
        let limit = kernel.scratch_bytes() - 1;
        case.machine = case.machine.clone().with_scratch_limit(limit);
        kernel = case.plan(&spec, &inputs, &chain.output);
        assert!(kernel.name() == "conv" || kernel.scratch_bytes() <= limit);
    }
    let (method, output) = (kernel.name(), case.run(&spec, &inputs, &chain.output));

    let read = |index: [usize; 4]| match &prologue[..] {
        [scale, shift] => {
            (input.get(&index) * scale.get(&index[1..2]) + shift.get(&index[1..2])).clamp(0.0, 1.0)
        }
        _ => input.get(&index),
    };
    let source = |axis: usize, pixel: usize, tap: usize| match transposed {
        true => (0..size[axis]).find(|&from| tap_place(&window, axis, from, tap) == pixel as isize),
        false => usize::try_from(tap_place(&window, axis, pixel, tap)).ok().filter(|&from| from < size[axis]),
    };
    output.assert_is(
        &spec,
        if method.contains("winograd") { 5e-4 } else { 3e-5 * weights.magnitude() },
        |index| {
            let (group, column, mut sum) = (index[1] / columns, index[1] % columns, 0.0);
            let zero = zeros.as_ref().map_or(0.0, |zeros| zeros.get(&index[1..2]));
            for (down, across) in (0..taps[0] * taps[1]).map(|tap| (tap / taps[1], tap % taps[1])) {
                let (Some(y), Some(x)) = (source(0, index[2], down), source(1, index[3], across)) else {
                    continue;
                };
                for (inner, channel) in (group * depth..).take(depth).enumerate() {
                    let [a, b] = if transposed { [channel, column] } else { [index[1], inner] };
                    sum += read([index[0], channel, y, x]) * (weights.get(&[a, b, down, across]) - zero);
                }
            }
            chain.apply(sum, index)
        },
    );
    method
}

#[test]
fn convolutions_match_scalar_loops() {
    for_cases(200, |case| {
        let limits =
            [[1, 3, 40, 12, 12], [1, 20, 80, 5, 5], [3, 5, 10, 8, 8], [4, 1, 3, 8, 8], [1, 9, 17, 2, 120]];
        let [groups, depth, columns, height, width] = case.pick(&limits).map(|most| case.len(most));
        let window = window(case);
        check(case, [groups.max(1), depth, columns], [height, width], window, false);
    });
}

#[test]
fn winograd_matches_scalar_loops() {
    let methods = std::cell::RefCell::new(std::collections::BTreeSet::new());
    for_cases(24, |case| {
        let [depth, columns, height, width] =
            case.pick(&[[16, 32, 22, 30], [40, 72, 12, 14], [16, 16, 6, 300]]);
        let channels = [1, 15 + case.len(depth), 8 + case.len(columns)];
        let size = [height, width].map(|most| case.rng.usize(most / 2..=most));
        let window = Window::new([1, 1], [1, 1], [case.pick(&[1, 1, 0, 7]), case.pick(&[1, 1, 0, 2])]);
        methods.borrow_mut().insert(check(case, channels, size, ([3, 3], window), true));
    });
    assert!(methods.take().is_superset(&["conv winograd 2x2", "conv winograd 4x4"].into()));
}

#[test]
fn depthwise_convolutions_match_scalar_loops() {
    for_cases(80, |case| {
        let [channels, height, width] = case.pick(&[[120, 6, 6], [20, 12, 20]]).map(|most| case.len(most));
        let window = window(case);
        check(case, [channels.max(1), 1, 1], [height, width], window, false);
    });
}

#[test]
fn convolutions_in_three_dimensions_match_scalar_loops() {
    for_cases(40, |case| {
        let [groups, depth, columns] = case.pick(&[[1, 3, 17], [2, 5, 3], [11, 1, 1]]);
        let (transposed, (taps, mut window)) = (case.one_in(3), window(case));
        window.across_planes = [case.pick(&[1, 2]), case.pick(&[1, 1, 2]), case.pick(&[0, 1, 2])];
        let (taps, images) = ([case.pick(&[1, 2, 3]), taps[0], taps[1]], case.pick(&[1, 2]));
        let [size, reach] = [(); 2].map(|()| [4, 4, 8].map(|most| case.len(most)));
        let input = case.array(&[&[images, groups * depth], &size[..]].concat(), Some(1));
        let outer = if transposed { [groups * depth, columns] } else { [groups * columns, depth] };
        let weights = case.random(crate::View::contiguous([&outer, &taps[..]].concat()));
        let chain = Chain::new(case, &[&[images, groups * columns], &reach[..]].concat(), Some(1), true);
        let spec = Conv { groups, transposed, epilogue: chain.expression(), ..Conv::new(window) };
        let inputs: Vec<_> = [&input, &weights].into_iter().chain(chain.inputs()).collect();

        let place = |axis: usize, at: usize, tap: usize| match (axis, window.across_planes) {
            (0, [stride, dilation, pad]) => (at * stride + tap * dilation) as isize - pad as isize,
            _ => tap_place(&window, axis - 1, at, tap),
        };
        let source = |axis: usize, at: usize, tap: usize| {
            (0..size[axis]).find(|&from| match transposed {
                true => place(axis, from, tap) == at as isize,
                false => place(axis, at, tap) == from as isize,
            })
        };
        case.run(&spec, &inputs, &chain.output).assert_is(&spec, 3e-5, |index| {
            let term = |at: Vec<usize>| {
                let channel = index[1] / columns * depth + at[0];
                let [z, y, x] = [0, 1, 2].map(|axis| source(axis, index[2 + axis], at[1 + axis]));
                let [a, b] = if transposed { [channel, index[1] % columns] } else { [index[1], at[0]] };
                Some(input.get(&[index[0], channel, z?, y?, x?]) * weights.get(&[a, b, at[1], at[2], at[3]]))
            };
            chain.apply(indices(&[&[depth], &taps[..]].concat()).filter_map(term).sum(), index)
        });
    });
}

#[test]
fn pools_match_scalar_loops() {
    for_cases(100, |case| {
        let ((taps, window), dims) = (window(case), [2, 40, 12, 12].map(|most| case.len(most)));
        let (size, end_pads) = ([dims[2], dims[3]], [case.rng.usize(..3), case.rng.usize(..3)]);
        let kind =
            case.pick(&[PoolingKind::Max, PoolingKind::Average, PoolingKind::AverageWithPads { end_pads }]);
        let (input, unit) = (case.array(&dims, Some(1)), Some(1).filter(|_| !case.one_in(4)));
        let output_dims = [[dims[0], dims[1]], output_size(case, size, &window, false)].concat();
        let output = Array::new(case.view(&output_dims, unit));
        let spec = Pooling { kind, size: taps, window };
        case.run(&spec, &[&input], &output).assert_is(&spec, 1e-6, |index| {
            let places =
                |axis: usize| (0..taps[axis]).map(move |tap| tap_place(&window, axis, index[2 + axis], tap));
            let inside = |axis: usize| places(axis).map(|at| at as usize).filter(move |&at| at < size[axis]);
            let values = inside(0)
                .flat_map(|y| inside(1).map(move |x| [index[0], index[1], y, x]))
                .map(|at| input.get(&at));
            let padded =
                |axis: usize| places(axis).filter(|&at| at < (size[axis] + end_pads[axis]) as isize).count();
            match kind {
                PoolingKind::Max => values.fold(f64::NEG_INFINITY, f64::max),
                PoolingKind::Average => values.sum::<f64>() / (inside(0).count() * inside(1).count()) as f64,
                PoolingKind::AverageWithPads { .. } => values.sum::<f64>() / (padded(0) * padded(1)) as f64,
            }
        });
    });
}
