//! Layer norms that are fused with a residual or with the embeddings.

use ir_core::{DType, TensorId};
use reference::Function::{Add, Equal};
use reference::{Gather, ReduceKind};

use crate::registry::arguments::required;
use crate::registry::standard::quantised::Quantisation;
use crate::registry::table::STANDARD;
use crate::{Attribute, Builder, Error, OpName, Registry, Request};

pub(super) fn register(registry: &mut Registry) {
    let name = |name| OpName::new("com.microsoft", name, 1);
    registry.register(name("SkipLayerNormalization"), |b, node| skip_norm(b, node, true));
    registry.register(name("SkipSimplifiedLayerNormalization"), |b, node| skip_norm(b, node, false));
    registry.register(name("EmbedLayerNormalization"), |b, node| {
        node.attribute("mask_index_type"); // The lengths are computed only if something reads them.
        embed_norm(b, node, [2, 3, 4, 5, 6].map(|input| node.optional_input(input)), node.optional_input(8))
    });
    registry.register(name("QEmbedLayerNormalization"), |b, node| {
        let mut weights = [None; 5];
        for (number, weight) in weights.iter_mut().enumerate() {
            if let Some(q) = node.optional_input(2 + number) {
                let [scale, zero] = [8, 13].map(|first| b.reshape(node.input(first + number)?, []));
                *weight = Some(Quantisation { scale: scale?, zero: Some(zero?) }.dequantise(b, q)?);
            }
        }
        embed_norm(b, node, weights, None)
    });
}

/// The outputs of a standard norm over the last axis.
fn norm(
    b: &mut Builder<'_>,
    node: &Request,
    name: &str,
    inputs: [Option<TensorId>; 3],
    outputs: usize,
) -> Result<Vec<TensorId>, Error> {
    let epsilon = Attribute::Float(node.float("epsilon", 1e-12)? as f32);
    STANDARD
        .build(b, &Request::new(OpName::onnx(name), inputs).with("epsilon", epsilon).with_outputs(outputs))
}

/// The result, the mean, one over the spread, and the sum that was normalised.
fn skip_norm(b: &mut Builder<'_>, node: &Request, centred: bool) -> Result<Vec<TensorId>, Error> {
    let (x, bias) = (node.input(0)?, node.optional_input(if centred { 4 } else { 3 }));
    // The bias belongs to the product that made the input, which can add both as it stores its sums.
    let x = bias.map_or(Ok(x), |bias| b.apply(Add, &[x, bias]))?;
    let sum = b.apply(Add, &[x, node.input(1)?])?;
    let (name, shift) =
        if centred { ("LayerNormalization", node.optional_input(3)) } else { ("RMSNormalization", None) };
    let count = if node.outputs() > 1 { 2 + usize::from(centred) } else { 1 };
    let mut outputs = norm(b, node, name, [Some(sum), Some(node.input(2)?), shift], count)?;
    if let [_, inverse] = outputs[..] {
        outputs.insert(1, b.filled(DType::F32, b.shape_of(inverse)?, 0.0)?);
    }
    outputs.push(sum);
    Ok(outputs)
}

/// The result, the length of each example, and the sum of the embeddings. The weights are the tables of words,
/// positions and segments, and the norm's scale and bias.
fn embed_norm(
    b: &mut Builder<'_>,
    node: &Request,
    weights: [Option<TensorId>; 5],
    positions: Option<TensorId>,
) -> Result<Vec<TensorId>, Error> {
    let ([batch, tokens], shape) = (b.lens(node.input(0)?, "input_ids")?, b.shape_of(node.input(0)?)?);
    let positions = positions.map_or_else(|| b.counting(shape.with(0, 1), 1), Ok)?;
    let mut look_up = |table: Option<TensorId>, indices| {
        b.apply(Gather { axis: 0 }, &[required(table, "an embedding")?, indices])
    };
    let mut terms = vec![look_up(weights[0], node.input(0)?)?, look_up(weights[1], positions)?];
    terms.extend(node.optional_input(1).map(|segments| look_up(weights[2], segments)).transpose()?);
    let sum = terms[1..].iter().try_fold(terms[0], |sum, &term| b.apply(Add, &[sum, term]))?;
    let result = norm(b, node, "LayerNormalization", [Some(sum), weights[3], weights[4]], 1)?[0];
    let lengths = match node.optional_input(7) {
        Some(mask) => {
            let flags = b.with_scalar(Equal, b.shaped(mask, "mask", &[batch, tokens])?, 1.0)?;
            let counts =
                b.convert(flags, DType::I32).and_then(|ones| b.reduce(ReduceKind::Sum, ones, [1]))?;
            b.reshape(counts, [batch])?
        }
        None => b.filled(DType::I32, shape.extent(0), 0.0)?,
    };
    Ok(vec![result, lengths, sum])
}
