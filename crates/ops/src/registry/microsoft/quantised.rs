//! The QLinear ops, and products that quantise their input as it comes.
//!
//! Most are a standard op between a dequantisation and a quantisation, which simplifying then brings back to bytes.

use ir_core::{DType, TensorId};
use reference::Function::{Add, Mul, Select};

use crate::error::require;
use crate::registry::standard::quantised::{Quantisation, by_range};
use crate::registry::standard::quantised_products::{along, linear_conv, matmul_sums, requantised, scaled};
use crate::registry::table::STANDARD;
use crate::{Builder, Error, OpName, Registry, Request};

const WINDOW: &[&str] =
    &["auto_pad", "ceil_mode", "count_include_pad", "dilations", "kernel_shape", "pads", "strides"];

/// Ops whose inputs are quantised tensors, each followed by its scale and zero point, and then those of the result.
/// Each has its standard op, that op's number of inputs, and the attributes that both have.
const BETWEEN_QUANTISERS: &[(&str, &str, usize, &[&str])] = &[
    ("QLinearAdd", "Add", 2, &[]),
    ("QLinearMul", "Mul", 2, &[]),
    ("QLinearSigmoid", "Sigmoid", 1, &[]),
    ("QLinearLeakyRelu", "LeakyRelu", 1, &["alpha"]),
    ("QLinearSoftmax", "Softmax", 1, &["axis"]),
    ("QLinearAveragePool", "AveragePool", 1, WINDOW),
    ("QLinearGlobalAveragePool", "GlobalAveragePool", 1, &[]),
    ("QLinearReduceMean", "ReduceMean", 1, &["axes", "keepdims"]),
];

pub(super) fn register(registry: &mut Registry) {
    let mut define = |name: &str, definition: fn(&mut Builder<'_>, &Request) -> Result<TensorId, Error>| {
        registry.define(&format!("com.microsoft.{name}"), 1, definition);
    };
    define("QLinearConcat", |b, node| {
        let count = node.inputs_from(2)?.len() / 3;
        let parts =
            (0..count).map(|part| dequantised(b, node, 2 + 3 * part)).collect::<Result<Vec<_>, _>>()?;
        let joined = STANDARD.build(b, &node.forwarded(OpName::onnx("Concat"), parts, &["axis"]))?[0];
        quantised(b, node, joined, 0, node.input(2)?)
    });
    define("QLinearWhere", |b, node| {
        let inputs = [node.input(0)?, dequantised(b, node, 1)?, dequantised(b, node, 4)?];
        b.apply(Select, &inputs).and_then(|chosen| quantised(b, node, chosen, 7, node.input(1)?))
    });
    define("QLinearConv", |b, node| {
        with_channels_first(b, node.flag("channels_last", false)?, node.input(0)?, |b, x| {
            linear_conv(b, node, x)
        })
    });
    define("NhwcMaxPool", |b, node| {
        with_channels_first(b, true, node.input(0)?, |b, x| {
            Ok(STANDARD.build(b, &node.forwarded(OpName::onnx("MaxPool"), [x], WINDOW))?[0])
        })
    });
    define("QGemm", gemm);
    define("MatMulIntegerToFloat", |b, node| {
        let [a_zero, b_zero, bias] = [4, 5, 6].map(|input| node.optional_input(input));
        to_floats(
            b,
            [node.input(0)?, node.input(1)?],
            [node.input(2)?, node.input(3)?],
            [a_zero, b_zero],
            bias,
        )
    });
    define("DynamicQuantizeMatMul", |b, node| {
        let [a, scale, zero] = by_range(b, node.input(0)?)?;
        to_floats(
            b,
            [a, node.input(1)?],
            [scale, node.input(2)?],
            [Some(zero), node.optional_input(3)],
            node.optional_input(4),
        )
    });
    registry.register(OpName::new("com.microsoft", "DynamicQuantizeLSTM", 1), lstm);
    for &(name, standard, count, attributes) in BETWEEN_QUANTISERS {
        registry.define(&format!("com.microsoft.{name}"), 1, move |b, node| {
            // In this version ReduceMean has its axes as an attribute. Only QLinearSoftmax names one of its own.
            let op = OpName::new(
                "",
                standard,
                node.int("opset")?.map_or(13, |version| version.clamp(1, 13) as u32),
            );
            let mut inputs =
                (0..count).map(|input| dequantised(b, node, 3 * input)).collect::<Result<Vec<_>, _>>()?;
            let result = with_channels_first(b, node.flag("channels_last", false)?, inputs[0], |b, x| {
                inputs[0] = x;
                Ok(STANDARD.build(b, &node.forwarded(op, inputs, attributes))?[0])
            })?;
            quantised(b, node, result, 3 * count, node.input(0)?)
        });
    }
}

/// An input that its scale and its zero point follow.
fn dequantised(b: &mut Builder<'_>, node: &Request, input: usize) -> Result<TensorId, Error> {
    Quantisation::of_tensor(b, node, input + 1)?.dequantise(b, node.input(input)?)
}

/// `x` in the type of `like`, by the scale at this input and the zero point after it.
fn quantised(
    b: &mut Builder<'_>,
    node: &Request,
    x: TensorId,
    scale: usize,
    like: TensorId,
) -> Result<TensorId, Error> {
    Quantisation::of_tensor(b, node, scale)?.quantise(b, x, b.ty(like)?.dtype)
}

fn with_channels_first(
    b: &mut Builder<'_>,
    are_last: bool,
    x: TensorId,
    steps: impl FnOnce(&mut Builder<'_>, TensorId) -> Result<TensorId, Error>,
) -> Result<TensorId, Error> {
    let rank = b.shape_of(x)?.len();
    if !are_last {
        return steps(b, x);
    }
    require!(rank > 2, "{} is no image", b.ty(x)?);
    let result = b.move_axis(x, rank - 1, 1).and_then(|x| steps(b, x))?;
    require!(b.shape_of(result)?.len() == rank, "it has no channels to put last");
    b.move_axis(result, 1, rank - 1)
}

fn to_floats(
    b: &mut Builder<'_>,
    sides: [TensorId; 2],
    scales: [TensorId; 2],
    zeros: [Option<TensorId>; 2],
    bias: Option<TensorId>,
) -> Result<TensorId, Error> {
    let (sums, dtype) = (matmul_sums(b, sides, zeros)?, b.ty(scales[0])?.dtype);
    let [of_rows, of_columns] = [(scales[0], 1), (scales[1], 0)]
        .map(|(scale, after)| along(b, scale, after).and_then(|scale| b.convert(scale, DType::F32)));
    let factor = b.apply(Mul, &[of_rows?, of_columns?])?;
    scaled(b, sums, factor, bias).and_then(|product| b.convert(product, dtype))
}

fn gemm(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let [a, weights] = [(0, "transA"), (3, "transB")].map(|(input, flag)| {
        b.lens::<2>(node.input(input)?, "A or B")?;
        if node.flag(flag, false)? { b.transpose_matrices(node.input(input)?) } else { node.input(input) }
    });
    let sums = matmul_sums(b, [a?, weights?], [node.optional_input(2), node.optional_input(5)])?;
    let mut sums = b.convert(sums, DType::F32)?;
    if let Some(bias) = node.optional_input(6) {
        sums = b.convert(bias, DType::F32).and_then(|bias| b.apply(Add, &[sums, bias]))?;
    }
    let scale =
        b.reshape(node.input(1)?, []).and_then(|scale| b.affine(scale, node.float("alpha", 1.0)?, 0.0))?;
    let scales = [scale, along(b, node.input(4)?, 0)?];
    match node.optional_input(7) {
        Some(_) => {
            Quantisation::of_tensor(b, node, 7).and_then(|result| requantised(b, sums, scales, result))
        }
        None => b.apply(Mul, &scales).and_then(|factor| scaled(b, sums, factor, None)),
    }
}

/// The weights stay 8-bit, but the inputs and the state are not rounded to 8 bits as ONNX Runtime rounds them.
fn lstm(b: &mut Builder<'_>, node: &Request) -> Result<Vec<TensorId>, Error> {
    const ATTRIBUTES: &[&str] = &[
        "activation_alpha",
        "activation_beta",
        "activations",
        "clip",
        "direction",
        "hidden_size",
        "input_forget",
    ];
    let mut inputs: Vec<_> = (0..8).map(|input| node.optional_input(input)).collect();
    for (input, parameters) in [(1, 8), (2, 10)] {
        let [directions, ..] = b.lens::<3>(node.input(input)?, "W or R")?;
        let [scale, zero] = [parameters, parameters + 1].map(|own| {
            let count = b.shape_of(node.input(own)?)?.element_count();
            b.reshape(node.input(own)?, [directions, 1, count / directions.max(1)])
        });
        let weights = Quantisation { scale: scale?, zero: Some(zero?) }.dequantise(b, node.input(input)?)?;
        inputs[input] = Some(b.transpose_matrices(weights)?);
    }
    STANDARD.build(b, &node.forwarded(OpName::onnx("LSTM"), inputs, ATTRIBUTES).with_outputs(node.outputs()))
}
