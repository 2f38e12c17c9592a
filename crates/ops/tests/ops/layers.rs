//! Recurrent cells, attention and quantisation.

use ir_core::Data;
use ops::Attribute::{Float, Floats, Int, Ints, Text, Texts};

use crate::definitions::{check, outputs, refused};
use crate::{counting, floats};

fn values(data: &Data) -> Vec<f32> {
    data.values().unwrap().to_vec()
}

fn linear(count: usize) -> (&'static str, ops::Attribute) {
    ("activations", Texts(vec!["Affine".into(); count]))
}

#[test]
fn a_recurrence_runs_both_ways_within_each_length_whether_unrolled_or_not() {
    for steps in [0, 3, 500] {
        let (ones, lens) = (floats([2, 1, 1], &[1.0; 2]), [steps, steps / 2]);
        let x = floats([steps, 2, 1], &vec![1.0; 2 * steps]);
        let inputs = [
            x,
            ones.clone(),
            ones,
            floats([2, 2], &[0.0; 4]),
            Data::vector(lens.map(|len| len as i32).into()),
        ];
        let results =
            outputs("RNN", 14, &inputs, &[linear(2), ("direction", Text("bidirectional".into()))], 2)
                .unwrap();
        let counts = |step: usize| {
            [lens.map(|len| if step < len { step + 1 } else { 0 }), lens.map(|len| len.saturating_sub(step))]
        };
        let expected: Vec<_> = (0..steps).flat_map(counts).flatten().map(|count| count as f32).collect();
        assert_eq!(results[0], floats([steps, 2, 2, 1], &expected));
        assert_eq!(
            values(&results[1]),
            [lens, lens].as_flattened().iter().map(|&len| len as f32).collect::<Vec<_>>()
        );
    }
}

#[test]
fn gates_come_in_onnx_s_order() {
    let one = || floats([1, 1, 1], &[1.0]);
    let start = |gates: usize| {
        let weights = counting([1, gates, 1]);
        vec![one(), weights.clone(), weights, counting([1, 2 * gates]), Data::vector(vec![1i32]), one()]
    };
    // The update gate is 1 + 1 + 1 + 4, and the reset gate 2 + 2 + 2 + 5.
    for (flag, candidate) in [(0, 3.0 + 11.0 * 3.0 + 3.0 + 6.0), (1, 3.0 + 11.0 * (3.0 + 6.0) + 3.0)] {
        let expected = floats([1, 1, 1, 1], &[(1.0 - 7.0) * candidate + 7.0]);
        check("GRU", 14, &start(3), &[linear(2), ("linear_before_reset", Int(flag))], expected);
    }
    // Before the peepholes, the input, output and forget gates are 8, 12 and 16, and the candidate is 20.
    let lstm = [start(4), vec![one(), counting([1, 3])]].concat();
    let cell = (16.0 + 3.0) + (8.0 + 1.0) * 20.0;
    let results = outputs("LSTM", 14, &lstm, &[linear(3)], 3).unwrap();
    assert_eq!([values(&results[1]), values(&results[2])], [[(12.0 + 2.0 * cell) * cell], [cell]]);
    let coupled =
        [linear(3), ("input_forget", Int(1)), ("clip", Float(2.0)), ("activation_alpha", Floats(vec![0.25]))];
    assert_eq!(values(&outputs("LSTM", 14, &lstm, &coupled, 3).unwrap()[2]), [0.5 + 0.5 * 2.0]);
    let with_length = |len: i32| [&lstm[..4], &[Data::vector(vec![len])], &lstm[5..]].concat();
    let empty = outputs("LSTM", 14, &with_length(0), &[], 3).unwrap();
    assert_eq!([values(&empty[1]), values(&empty[2])], [[0.0]; 2]);
    for len in [-1, 2] {
        refused("LSTM", 14, &with_length(len), &[], "out of range");
    }
    refused("LSTM", 14, &start(3), &[], "\"W\"");
    refused("GRU", 14, &start(3), &[("activations", Texts(vec!["Cos".into(); 2]))], "\"Cos\"");
}

#[test]
fn an_activations_numbers_are_not_rounded_to_half_precision() {
    let half = |number: f32| Data::new([1, 1, 1], vec![ir_core::f16::from_f32(number)]).unwrap();
    let [tiny, huge] = [2f32.powi(-27), 2f32.powi(17)];
    for (name, alpha, beta) in [("Affine", tiny, 0.0), ("ScaledTanh", huge, tiny)] {
        let attributes = [
            ("activations", Texts(vec![name.into()])),
            ("activation_alpha", Floats(vec![alpha])),
            ("activation_beta", Floats(vec![beta])),
        ];
        let expected = if name == "Affine" { alpha * 1024.0 } else { 1.0 };
        assert_eq!(
            outputs("RNN", 14, &[half(1024.0), half(1.0), half(0.0)], &attributes, 2).unwrap()[1],
            half(expected)
        );
    }
}

#[test]
fn attention_sees_what_its_places_allow() {
    // All scores are equal, so each query gets the mean of the values that it sees.
    let zeros = |heads: usize, tokens: usize| floats([1, heads, tokens, 1], &vec![0.0; heads * tokens]);
    let inputs = [zeros(2, 3), zeros(1, 3), counting([1, 1, 3, 1])];
    let gives = |means: [f32; 3]| floats([1, 2, 3, 1], &[means, means].concat());
    check("Attention", 23, &inputs, &[], gives([2.0; 3]));
    check(
        "Attention",
        23,
        &inputs,
        &[("is_causal", Int(1)), ("softcap", Float(2.0))],
        gives([1.0, 1.5, 2.0]),
    );
    check(
        "Attention",
        25,
        &inputs,
        &[("left_window_size", Int(0)), ("right_window_size", Int(1))],
        gives([1.5, 2.5, 3.0]),
    );
    let short_mask =
        floats([3, 2], &[0.0, 0.0, f32::NEG_INFINITY, 0.0, f32::NEG_INFINITY, f32::NEG_INFINITY]);
    let masked = [&inputs[..], &[short_mask]].concat();
    check("Attention", 24, &masked, &[], gives([1.5, 2.0, 0.0]));
    let with_past = [&inputs[..], &[floats([1], &[0.0]), zeros(1, 1), zeros(1, 1)]].concat();
    check("Attention", 23, &with_past, &[("is_causal", Int(1))], gives([0.5, 1.0, 1.5]));
    refused("Attention", 23, &[zeros(3, 1), zeros(2, 1), zeros(2, 1)], &[], "do not fit together");
}

#[test]
fn rotary_embeddings_turn_pairs() {
    let inputs = [counting([1, 1, 1, 6]), floats([1, 1, 2], &[0.0, 1.0]), floats([1, 1, 2], &[1.0, 0.0])];
    for (interleaved, turned) in [(0, [-3.0, 2.0, 1.0, 4.0, 5.0, 6.0]), (1, [-2.0, 1.0, 3.0, 4.0, 5.0, 6.0])]
    {
        let attributes = [("rotary_embedding_dim", Int(4)), ("interleaved", Int(interleaved))];
        check("RotaryEmbedding", 23, &inputs, &attributes, floats([1, 1, 1, 6], &turned));
    }
    refused("RotaryEmbedding", 23, &inputs, &[], "its angles are");
}

#[test]
fn quantising_rounds_to_even_and_saturates() {
    let x = floats([5], &[1.0, 3.0, -3.0, 1e9, -1e9]);
    let inputs = [x.clone(), Data::scalar(2f32), Data::scalar(1i8)];
    check("QuantizeLinear", 10, &inputs, &[], Data::vector(vec![1i8, 3, -1, 127, -128]));
    let blocks = [("axis", Int(0)), ("block_size", Int(2))];
    check("QuantizeLinear", 21, &[x.clone(), counting([3])], &blocks, Data::vector(vec![1u8, 3, 0, 255, 0]));
    refused("QuantizeLinear", 21, &[x, counting([2])], &blocks, "its scale is");
    let bytes = Data::new([2, 2], vec![0u8, 255, 3, 4]).unwrap();
    let by_column = [bytes, counting([2]), Data::vector(vec![1u8, 5])];
    check("DequantizeLinear", 13, &by_column, &[], floats([2, 2], &[-1.0, 500.0, 2.0, -2.0]));

    let dynamic = |x: &[f32]| outputs("DynamicQuantizeLinear", 11, &[floats([x.len()], x)], &[], 3).unwrap();
    assert_eq!(
        dynamic(&[-10.0, 500.0]),
        [Data::vector(vec![0u8, 255]), Data::scalar(2f32), Data::scalar(5u8)]
    );
    assert_eq!(dynamic(&[0.0]), [Data::vector(vec![0u8]), Data::scalar(1f32), Data::scalar(0u8)]);
}

#[test]
fn integer_products_are_exact_and_pad_with_the_zero_point() {
    let full = |shape: &[usize]| Data::new(shape, vec![255u8; shape.iter().product()]).unwrap();
    let sum = Data::new([1, 1], vec![255 * 255 * 1001]).unwrap();
    check("MatMulInteger", 10, &[full(&[1, 1001]), full(&[1001, 1])], &[], sum);
    let by_row = [full(&[2, 1]), full(&[1, 1]), Data::vector(vec![254u8, 253])];
    check("MatMulInteger", 10, &by_row, &[], Data::new([2, 1], vec![255, 510]).unwrap());
    let (x, weights, pads) = (full(&[1, 1, 2]), full(&[1, 1, 2]), [("pads", Ints(vec![1, 0]))]);
    let zeros = [Data::scalar(250u8), Data::scalar(253u8)];
    let inputs = [x.clone(), weights.clone(), zeros[0].clone(), zeros[1].clone()];
    check("ConvInteger", 10, &inputs, &pads, Data::new([1, 1, 2], vec![10, 20]).unwrap());
    let ([x_zero, w_zero], half) = (zeros, Data::scalar(0.5f32));
    let inputs = [
        x,
        half.clone(),
        x_zero,
        weights,
        half.clone(),
        w_zero,
        half,
        Data::scalar(9u8),
        Data::vector(vec![3]),
    ];
    check("QLinearConv", 10, &inputs, &pads, Data::new([1, 1, 2], vec![15u8, 21]).unwrap());
}
