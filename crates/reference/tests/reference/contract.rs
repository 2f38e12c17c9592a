//! What an evaluation accepts and refuses.

use reference::{Dynamic, DynamicKind, Evaluation, Function, Gather, MatMul, Scatter, Softmax, View};
use tensor::{DType, Permutation, TensorType};

use crate::{Value, check, evaluate, indices, prepare};

fn floats(shape: &[usize], numbers: &[i32]) -> Value {
    Value::new(DType::F32, shape, numbers)
}

#[test]
fn types_must_follow_the_shape_rule() {
    let ty = |shape: [usize; 2]| TensorType::new(DType::F32, shape);
    let message = |inputs, outputs| Evaluation::new(MatMul.into(), inputs, outputs).unwrap_err().to_string();
    assert_eq!(
        message(vec![ty([2, 3]), ty([3, 4])], vec![ty([4, 2])]),
        "MatMul gives [f32[2,4]], not [f32[4,2]]"
    );
    assert_eq!(message(vec![ty([2, 3])], vec![]), "it takes 2 inputs, but has 1");
    assert!(message(vec![ty([usize::MAX; 2]); 2], vec![]).ends_with("is too large to address"));
}

#[test]
fn operands_of_the_wrong_size_or_alignment_are_errors() {
    let x = floats(&[1, 2], &[1, 2]);
    let (softmax, mut result) = (prepare(Softmax { axis: 1, log: false }, &[&x]).unwrap(), x.clone());
    let mut scratch = Value::dirty(TensorType::new(DType::U8, [17]));
    let scratch = scratch.bytes_mut();
    assert!(softmax.run(&[x.bytes()], &mut [result.bytes_mut()], scratch).is_ok());
    assert!(softmax.run(&[&x.bytes()[4..]], &mut [result.bytes_mut()], scratch).is_err());
    assert!(softmax.run(&[x.bytes()], &mut [], scratch).is_err());
    assert!(softmax.run(&[x.bytes()], &mut [result.bytes_mut()], &mut scratch[..8]).is_err());
    assert!(softmax.run(&[x.bytes()], &mut [result.bytes_mut()], &mut scratch[1..]).is_err());
}

#[test]
fn a_lookup_reads_a_table_that_is_not_aligned() {
    let (table, index, mut result) = (floats(&[2], &[5, 7]), indices(&[], &[1]), floats(&[], &[0]));
    let gather = prepare(Gather { axis: 0 }, &[&table, &index]).unwrap();
    let mut shifted = Value::dirty(TensorType::new(DType::U8, [9]));
    shifted.bytes_mut()[1..].copy_from_slice(table.bytes());
    assert!(!gather.needs_alignment());
    gather.run(&[&shifted.bytes()[1..], index.bytes()], &mut [result.bytes_mut()], &mut []).unwrap();
    assert_eq!(result.numbers(), [7.0]);
}

#[test]
fn bad_values_are_errors() {
    let (x, zero, three) = (floats(&[3], &[1, 2, 3]), indices(&[1], &[0]), indices(&[1], &[3]));
    let message = |result: Result<Value, reference::Error>| result.err().unwrap().to_string();
    assert_eq!(message(evaluate(Function::Div, &[&three, &zero])), "an integer is divided by zero");
    assert_eq!(
        message(evaluate(Gather { axis: 0 }, &[&x, &three])),
        "index 3 is out of range for an axis of length 3"
    );
    let slice = Dynamic { kind: DynamicKind::Slice, axes: vec![0], sizes: vec![1], no_overlap: false };
    assert_eq!(
        message(evaluate(slice, &[&x, &three])),
        "a window of 1 at 3 is out of range for axis 0, of length 3"
    );
}

#[test]
fn a_scatter_that_fails_in_place_changes_nothing() {
    let (mut data, updates) = (floats(&[3], &[1, 2, 3]), floats(&[2], &[8, 9]));
    for (op, at) in [
        (Scatter::Elements { axis: 0, combine: None }, indices(&[2], &[0, 3])),
        (Scatter::Slices { order: Permutation::identity(1), combine: None }, indices(&[2, 1], &[0, 3])),
    ] {
        let scatter = prepare(op, &[&data, &at, &updates]).unwrap();
        assert!(scatter.run(&[&[], at.bytes(), updates.bytes()], &mut [data.bytes_mut()], &mut []).is_err());
        assert_eq!(data.numbers(), [1.0, 2.0, 3.0]);
    }
}

#[test]
fn a_high_rank_allocates_nothing_either() {
    let x = floats(&[2, 1, 1, 1, 1, 1, 1, 2], &[1, 2, 3, 4]);
    check(View::Transpose(Permutation::reversal(8)), &[&x], &[1, 3, 2, 4]);
    check(Function::Add, &[&x, &x], &[2, 4, 6, 8]);
    let scatter = Scatter::Slices { order: Permutation::identity(8), combine: None };
    check(scatter, &[&x, &indices(&[2, 1], &[1, 0]), &x], &[3, 4, 1, 2]);
}

#[test]
fn an_empty_reduction_axis_gives_zeros() {
    check(MatMul, &[&floats(&[2, 0], &[]), &floats(&[0, 1], &[])], &[0, 0]);
}
