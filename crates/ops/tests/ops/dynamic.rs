use ir_core::Data;
use ops::DynamicKind::{self, Add, Slice, Update, Zero};
use ops::{Dynamic, evaluate_op};

use crate::{counting, floats};

fn apply(kind: DynamicKind, no_overlap: bool, start: u32, part: Option<Data>) -> Result<Data, String> {
    let inputs: Vec<_> = [counting([5]), Data::vector(vec![start])].into_iter().chain(part).collect();
    let op = Dynamic { kind, axes: vec![0], sizes: vec![2], no_overlap };
    evaluate_op(&op, &inputs).map(|mut outputs| outputs.remove(0)).map_err(|error| error.to_string())
}

fn part() -> Option<Data> {
    Some(floats([2], &[10.0, 20.0]))
}

#[test]
fn each_kind_with_and_without_the_promise() {
    for promise in [false, true] {
        assert_eq!(apply(Slice, promise, 1, None), Ok(floats([2], &[2.0, 3.0])));
        assert_eq!(apply(Slice, promise, 1, part()), Ok(floats([2], &[2.0, 3.0])));
        assert_eq!(apply(Update, promise, 1, part()), Ok(floats([5], &[1.0, 10.0, 20.0, 4.0, 5.0])));
        assert_eq!(apply(Add, promise, 1, part()), Ok(floats([5], &[1.0, 12.0, 23.0, 4.0, 5.0])));
        assert_eq!(apply(Zero, promise, 1, None), Ok(floats([5], &[1.0, 0.0, 0.0, 4.0, 5.0])));
    }
}

#[test]
fn a_window_out_of_range_is_an_error_and_does_not_wrap() {
    assert_eq!(apply(Slice, false, 3, None), Ok(floats([2], &[4.0, 5.0])));
    for (kind, part) in [(Slice, None), (Update, part()), (Add, part()), (Zero, None)] {
        for start in [4, 5, u32::MAX] {
            let expected = format!("a window of 2 at {start} is out of range for axis 0, of length 5");
            assert_eq!(apply(kind, false, start, part.clone()), Err(expected));
        }
    }
}

#[test]
fn a_part_may_omit_a_leading_axis_of_one() {
    let op = Dynamic { kind: Update, axes: vec![0], sizes: vec![1], no_overlap: false };
    let updated = evaluate_op(&op, &[counting([2, 2]), Data::vector(vec![1u32]), floats([2], &[0.0, 9.0])]);
    assert_eq!(updated.unwrap(), [floats([2, 2], &[1.0, 2.0, 0.0, 9.0])]);
}

#[test]
fn axes_sizes_and_shapes_are_validated() {
    let refusal = |axes: &[usize], sizes: &[usize], starts: usize, part: Data| {
        let op = Dynamic { kind: Update, axes: axes.into(), sizes: sizes.into(), no_overlap: false };
        evaluate_op(&op, &[counting([4, 4]), Data::vector(vec![0u32; starts]), part]).unwrap_err().to_string()
    };
    assert!(refusal(&[2], &[1], 1, counting([4])).contains("no axis 2"));
    assert!(refusal(&[0, 0], &[1, 1], 2, counting([4])).contains("named twice"));
    assert!(refusal(&[0], &[1, 1], 1, counting([4])).contains("1 axes but 2 sizes"));
    assert!(refusal(&[0], &[5], 1, counting([5, 4])).contains("size 5 exceeds"));
    assert!(refusal(&[0], &[2], 2, counting([2, 4])).contains("one integer for each"));
    assert!(refusal(&[0], &[2], 1, counting([4, 2])).contains("window's shape"));
}
