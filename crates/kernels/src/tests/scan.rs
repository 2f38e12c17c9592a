//! The kernels that pass along one axis.

use tensor::DType;

use super::{Array, Case, for_cases};
use crate::{ArgMax, CumSum};

fn dims_and_axis(case: &mut Case<'_>) -> (Vec<usize>, usize) {
    let limits = case.pick(&[[3, 4, 700], [2, 600, 5], [9, 9, 40]]);
    (limits.map(|most| case.len(most)).to_vec(), case.rng.usize(..3))
}

/// The elements of the line that passes through an index.
fn line(array: &Array, index: &[usize], axis: usize) -> impl Iterator<Item = f64> {
    let mut place = index.to_vec();
    (0..array.view.dims[axis]).map(move |at| {
        place[axis] = at;
        array.get(&place)
    })
}

#[test]
fn the_first_largest_element_is_found_and_nan_is_above_all() {
    for_cases(100, |case| {
        let ((mut dims, axis), unit) = (dims_and_axis(case), case.rng.usize(..3));
        dims[axis] = dims[axis].max(1);
        dims[unit] = dims[unit].max(2);
        let (mut input, kind) = (case.array(&dims, Some(unit)), case.rng.usize(..4));
        input.fill(|_| match kind {
            0 if case.one_in(200) => f32::NAN,
            1 => f32::NEG_INFINITY,
            _ => case.rng.i8(..).into(),
        });
        dims[axis] = 1;
        let (spec, output) = (ArgMax { axis }, Array::new(case.view(&dims, None).with_element(DType::I64)));
        case.run(&spec, &[&input], &output).assert_is(&spec, 0.0, |index| {
            let largest = line(&input, index, axis).fold(f64::NEG_INFINITY, f64::max);
            let first_nan = line(&input, index, axis).position(f64::is_nan);
            first_nan.or(line(&input, index, axis).position(|x| x == largest)).unwrap() as f64
        });
    });
}

#[test]
fn running_sums_are_rounded_once() {
    for_cases(40, |case| {
        let (dims, axis) = dims_and_axis(case);
        let (input, apart, spec) =
            (case.array(&dims, None), Array::new(case.view(&dims, None)), CumSum { axis });
        let output = if case.rng.bool() { &input } else { &apart };
        case.run(&spec, &[&input], output).assert_is(&spec, 0.0, |index| {
            (line(&input, index, axis).take(index[axis] + 1).sum::<f64>() as f32).into()
        });
    });
}
