//! Each supported operator, as core ops. The numbers of options are their places in the schema's tables.

mod arithmetic;
mod layers;
mod moves;
mod recurrent;
mod reductions;
mod resize;

use ir_core::TensorId;
use ops::{Builder, Error};

use crate::node::{Built, Node};

type Build = Box<dyn Fn(&mut Builder<'_>, &mut Node<'_>) -> Result<Vec<TensorId>, Error>>;

/// What builds an operator's outputs.
pub(crate) fn find(name: &str) -> Option<Build> {
    let single: fn(&mut Builder<'_>, &Node<'_>) -> Built = match name {
        "SPLIT" | "SPLIT_V" | "UNPACK" => return Some(Box::new(|b, node| moves::split(b, node))),
        "LSTM" | "UNIDIRECTIONAL_SEQUENCE_LSTM" => {
            return Some(Box::new(|b, node| Ok(vec![recurrent::lstm(b, node)?])));
        }
        "SVDF" => return Some(Box::new(|b, node| Ok(vec![recurrent::svdf(b, node)?]))),
        "CONV_2D" | "DEPTHWISE_CONV_2D" => layers::conv,
        "TRANSPOSE_CONV" => layers::transposed_conv,
        "FULLY_CONNECTED" => layers::fully_connected,
        "BATCH_MATMUL" => layers::batch_matmul,
        "AVERAGE_POOL_2D" | "MAX_POOL_2D" => layers::pool,
        "ADD" | "SUB" | "MUL" | "DIV" => arithmetic::arithmetic,
        "PRELU" => arithmetic::prelu,
        "LEAKY_RELU" => arithmetic::leaky_relu,
        "QUANTIZE" | "DEQUANTIZE" | "CAST" | "RELU" | "RELU6" | "RELU_N1_TO_1" => arithmetic::convert,
        "SOFTMAX" | "LOG_SOFTMAX" => reductions::softmax,
        "L2_NORMALIZATION" => reductions::normalise,
        "MEAN" | "SUM" | "REDUCE_MAX" | "REDUCE_MIN" | "REDUCE_PROD" | "REDUCE_ANY" | "REDUCE_ALL" => {
            reductions::reduce
        }
        "ARG_MAX" | "ARG_MIN" => reductions::position,
        "RESHAPE" | "SQUEEZE" | "EXPAND_DIMS" => {
            |b, node| b.reshape(node.input(0)?.id, &node.result().ty.shape)
        }
        "BROADCAST_TO" => |b, node| b.expand(node.input(0)?.id, &node.result().ty.shape),
        "FILL" => |b, node| b.expand(node.input(1)?.id, &node.result().ty.shape),
        "SHAPE" | "ZEROS_LIKE" => moves::from_shape,
        "SLICE" => moves::slice,
        "STRIDED_SLICE" => moves::strided_slice,
        "PAD" | "PADV2" => moves::pad,
        "CONCATENATION" | "PACK" => moves::concatenate,
        "TRANSPOSE" => moves::transpose,
        "GATHER" | "EMBEDDING_LOOKUP" => moves::gather,
        "SPACE_TO_DEPTH" | "DEPTH_TO_SPACE" => moves::blocks,
        "RESIZE_NEAREST_NEIGHBOR" => resize::nearest,
        "RESIZE_BILINEAR" => resize::bilinear,
        _ => arithmetic::function_for(name).map(|_| arithmetic::function)?,
    };
    Some(Box::new(move |b, node| Ok(vec![single(b, node)?])))
}
