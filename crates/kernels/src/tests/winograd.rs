//! Winograd's method on what it is bad at, with each output held against its own terms.

use super::{Array, Case, for_cases, indices};
use crate::{Conv, View, Window};

/// Convolves, and checks that each output is within `tolerance` of the sum of its terms' sizes.
fn check(
    tolerance: f64,
    pixel: impl Fn(&mut Case<'_>, &[usize]) -> f32,
    weight: impl Fn(&mut Case<'_>, &[usize]) -> f32,
) {
    let methods = std::cell::RefCell::new(std::collections::BTreeSet::new());
    for_cases(3, |case| {
        let (depth, columns, height, width) =
            (case.pick(&[16, 19]), case.pick(&[16, 21]), 13, case.pick(&[10, 23]));
        let mut input = Array::new(case.view(&[1, depth, height, width], Some(1)));
        let mut weights = Array::new(View::contiguous([columns, depth, 3, 3]));
        input.fill(|index| pixel(case, index));
        weights.fill(|index| weight(case, index));
        let output = Array::new(case.view(&[1, columns, height, width], Some(1)));
        let window = Window::new([1, 1], [1, 1], [1, 1]);
        let spec = Conv { sharers: 1000, ..Conv::new(window) };
        methods.borrow_mut().insert(case.plan(&spec, &[&input, &weights], &output).name());
        let output = case.run(&spec, &[&input, &weights], &output);
        let taps: Vec<_> = indices(&[depth, 3, 3]).collect();
        for index in indices(&output.view.dims) {
            let term = |tap: &Vec<usize>| {
                let y = (index[2] + tap[1]).checked_sub(1).filter(|&y| y < height)?;
                let x = (index[3] + tap[2]).checked_sub(1).filter(|&x| x < width)?;
                Some(input.get(&[0, tap[0], y, x]) * weights.get(&[index[1], tap[0], tap[1], tap[2]]))
            };
            let (sum, size) = taps
                .iter()
                .filter_map(term)
                .fold((0.0, 0.0), |(sum, size), term| (sum + term, size + term.abs()));
            let found = output.get(&index);
            let is_near = sum.is_finite() && (found - sum).abs() <= tolerance * size;
            assert!(
                is_near || found == sum || (found.is_nan() && sum.is_nan()),
                "{found} for {sum} at {index:?}"
            );
        }
    });
    assert!(methods.take().contains("conv winograd 4x4"));
}

/// From -1 to 1, with all of its bits in use.
fn any(case: &mut Case<'_>, _: &[usize]) -> f32 {
    (2.0 * case.rng.f64() - 1.0) as f32
}

fn is_in_hole(index: &[usize]) -> bool {
    (3..8).contains(&index[2]) && (2..7).contains(&index[3])
}

#[test]
fn blank_windows_give_zeros() {
    check(1e-5, |case, index| if is_in_hole(index) { 0.0 } else { any(case, index) }, any);
}

#[test]
fn blank_channels_give_zeros_to_the_outputs_that_read_only_them() {
    check(
        1e-5,
        |case, index| if index[1] < 8 && is_in_hole(index) { 0.0 } else { any(case, index) },
        |case, index| if (index[0] < 8) == (index[1] < 8) { any(case, index) } else { 0.0 },
    );
}

#[test]
fn whole_numbers_and_short_fractions_sum_exactly() {
    check(0.0, |case, _| case.rng.u8(1..).into(), |case, _| f32::from(case.rng.u8(1..20)) / 16.0);
}

#[test]
fn outliers_and_nans_stay_in_their_windows() {
    for odd in [30.0, 100.0, 300.0, 1e3, 1e5, 1e8, 3e38, f32::INFINITY, f32::NAN] {
        check(1e-5, |case, index| if index[1..] == [3, 6, 5] { odd } else { any(case, index) }, any);
    }
}

#[test]
fn taps_of_zero_hide_what_they_meet() {
    check(
        1e-5,
        |case, index| any(case, index) * if index[2] > 5 { 1e6 } else { 1.0 },
        |case, index| if index[2] == 2 { 0.0 } else { any(case, index) },
    );
}

#[test]
fn tiny_numbers_keep_their_zeros_too() {
    for (pixels, weights) in [(1e-25, 1.0), (1.0, 1e-33), (1e-14, 1e-14)] {
        check(
            1e-5,
            |case, index| if is_in_hole(index) { 0.0 } else { any(case, index) * pixels },
            |case, index| any(case, index) * weights,
        );
    }
}

#[test]
fn an_outlier_in_every_window_of_a_patch_meets_each_tap_as_it_is() {
    check(
        1e-5,
        |case, index| {
            if index[1] == 3 && index[2] == 12 && index[3] % 12 == 9 { 1e8 } else { any(case, index) }
        },
        |case, index| (2.0 + any(case, index)) * if index[2] == 1 { 0.01 } else { 1.0 },
    );
}

#[test]
fn a_channel_that_dwarfs_the_rest_may_meet_a_small_tap() {
    // The largest of these is the worst that the check lets through.
    for small in [0.003, 0.01, 0.03] {
        check(
            5e-5,
            |case, index| any(case, index) + if index[1] == 3 && case.rng.bool() { 1e8 } else { 0.0 },
            |case, index| (3.0 + any(case, index) / 4.0) * if index[2] == 0 { small } else { 1.0 },
        );
    }
}
