//! Attention with its projection or its bias, and rotary position embeddings.

use std::ops::Range;

use ir_core::{DType, Extent, Shape, TensorId};
use reference::Function::{Add, And, Less, LessOrEqual, Mul};
use reference::{Concat, Gather, View, ZeroedRows};

use crate::error::{invalid, require};
use crate::registry::arguments::{count, sizes};
use crate::registry::standard::attention::{Scoring, merge_heads, rotated, split_heads};
use crate::registry::standard::quantised_products::{along, matmul_sums, scaled};
use crate::{Builder, Error, OpName, Registry, Request};

pub(super) fn register(registry: &mut Registry) {
    let name = |name| OpName::new("com.microsoft", name, 1);
    registry.register(name("Attention"), |b, node| {
        let project = |b: &mut Builder<'_>, columns: Range<usize>| {
            let product = b
                .slice(node.input(1)?, 1, columns.clone())
                .and_then(|weights| b.matmul(node.input(0)?, weights))?;
            let Some(bias) = node.optional_input(2) else { return Ok(product) };
            b.slice(bias, 0, columns).and_then(|bias| b.apply(Add, &[product, bias]))
        };
        projected(b, node, project, [3, 4, 5].map(|input| node.optional_input(input)))
    });
    registry.register(name("QAttention"), |b, node| {
        let project = |b: &mut Builder<'_>, columns: Range<usize>| {
            let mut part = |x: TensorId| match b.shape_of(x)? {
                shape if shape.element_count() == 1 => Ok(x),
                shape => b.slice(x, shape.len().saturating_sub(1), columns.clone()),
            };
            let (weights, bias, scale) =
                (part(node.input(1)?)?, part(node.input(2)?)?, part(node.input(4)?)?);
            let zeros = [node.optional_input(6), node.optional_input(7).map(part).transpose()?];
            let sums = matmul_sums(b, [node.input(0)?, weights], zeros)?;
            let factor = along(b, node.input(3)?, 0).and_then(|own| b.apply(Mul, &[own, scale]))?;
            scaled(b, sums, factor, Some(bias))
        };
        projected(b, node, project, [node.optional_input(5), node.optional_input(8), None])
    });
    registry.refuses(
        &["com.microsoft.Attention", "com.microsoft.QAttention"],
        "`do_rotary` and `past_present_share_buffer`",
    );
    registry.register(name("MultiHeadAttention"), multi_head);
    registry.refuses(&["com.microsoft.MultiHeadAttention"], "a cache that is shared between beams");
    registry.define("com.microsoft.RotaryEmbedding", 1, rotary);
}

/// Attention over three parts of one projection. Its past and its present hold both the keys and the values.
fn projected(
    b: &mut Builder<'_>,
    node: &Request,
    project: impl Fn(&mut Builder<'_>, Range<usize>) -> Result<TensorId, Error>,
    [mask, past, bias]: [Option<TensorId>; 3],
) -> Result<Vec<TensorId>, Error> {
    node.attribute("rotary_embedding_dim");
    for name in ["do_rotary", "past_present_share_buffer"] {
        if node.flag(name, false)? {
            return Err(Error::Unsupported(format!("attribute {name:?}")));
        }
    }
    let ([_, columns], heads) = (b.lens(node.input(1)?, "weights")?, count(node, "num_heads", None)?);
    let widths = node
        .ints("qkv_hidden_sizes")?
        .map_or(Ok(vec![columns / 3; 3]), |given| sizes(&given, "qkv_hidden_sizes"))?;
    require!(
        widths.len() == 3 && widths.iter().try_fold(columns, |rest, &own| rest.checked_sub(own)) == Some(0),
        "{columns} columns do not split into {widths:?}"
    );
    let mut parts = [node.input(0)?; 3];
    for (number, part) in parts.iter_mut().enumerate() {
        let start = widths[..number].iter().sum();
        *part = project(b, start..start + widths[number]).and_then(|x| split_heads(b, x, heads))?;
        if let Some(past) = past.filter(|_| number > 0) {
            let [_, batch, heads, tokens, width] = b.lens(past, "past")?;
            let own = b
                .slice(past, 0, number - 1..number)
                .and_then(|own| b.reshape(own, [batch, heads, tokens, width]))?;
            *part = b.apply(Concat { axis: 2 }, &[own, *part])?;
        }
    }
    let mut outputs = vec![attend(b, node, parts, [mask, bias], None)?.0];
    if node.outputs() > 1 {
        let [k, v] = [parts[1], parts[2]].map(|x| b.apply(View::unsqueeze(&b.shape_of(x)?, &[0])?, &[x]));
        outputs.push(b.apply(Concat { axis: 0 }, &[k?, v?])?);
    }
    Ok(outputs)
}

fn multi_head(b: &mut Builder<'_>, node: &Request) -> Result<Vec<TensorId>, Error> {
    let (heads, mut parts, mut biased) = (count(node, "num_heads", None)?, Vec::new(), 0);
    for x in (0..3).filter_map(|input| node.optional_input(input)) {
        let (shape, mut new) = (b.shape_of(x)?, Vec::new());
        match shape[..] {
            // The keys and the values of a cross attention that were kept from its first run have their bias.
            [_, _, _, _] if !parts.is_empty() => parts.push(x),
            [batch, tokens, _] => new.push((x, [batch, tokens, shape[2]])),
            [batch, tokens, heads, packed, width] => {
                for part in 0..packed.min(4) {
                    new.push((b.slice(x, 3, part..part + 1)?, [batch, tokens, heads * width]));
                }
            }
            _ => return Err(invalid!("{} is no query, key or value", b.ty(x)?)),
        }
        for (x, shape) in new {
            let mut x = b.reshape(x, shape)?;
            if let Some(bias) = node.optional_input(3) {
                x = b.slice(bias, 0, biased..biased + shape[2]).and_then(|bias| b.apply(Add, &[x, bias]))?;
                biased += shape[2];
            }
            parts.push(split_heads(b, x, heads)?);
        }
    }
    let mut parts: [_; 3] =
        parts.try_into().map_err(|_| invalid!("its inputs do not hold one query, key and value"))?;
    for (part, past) in parts[1..].iter_mut().zip([6, 7].map(|input| node.optional_input(input))) {
        *part = past.map_or(Ok(*part), |past| b.apply(Concat { axis: 2 }, &[past, *part]))?;
    }
    let masks = [4, 5].map(|input| node.optional_input(input));
    let (y, scores) = attend(b, node, parts, masks, (node.outputs() > 3).then_some(2))?;
    Ok([y, parts[1], parts[2]].into_iter().chain(scores).collect())
}

fn attend(
    b: &mut Builder<'_>,
    node: &Request,
    parts: [TensorId; 3],
    [padding, bias]: [Option<TensorId>; 2],
    stage: Option<usize>,
) -> Result<(TensorId, Option<TensorId>), Error> {
    let ([batch, _, queries, width], [_, _, _, _]) = (b.lens(parts[0], "query")?, b.lens(parts[1], "key")?);
    let (tokens, keys) = (b.shape_of(parts[0])?.extent(2), b.shape_of(parts[1])?.extent(2));
    let (filter, mut masks) = (node.float("mask_filter_value", -10000.0)?, Vec::from_iter(bias));
    if let Some(padding) = padding {
        let (is_seen, zero) = (unpadded(b, padding, batch, &keys)?, b.scalar_like(0.0, parts[0])?);
        masks.push(b.only_where(is_seen, zero, filter)?);
    }
    if node.flag("unidirectional", false)? && queries > 1 {
        let lead = keys.size.clone() - tokens.size.clone();
        let own = b.counting(Shape::from(tokens).then([1]), 1).and_then(|own| b.with_size(Add, own, lead))?;
        masks.push(b.counting(keys, 1).and_then(|keys| b.apply(LessOrEqual, &[keys, own]))?);
    }
    let scoring = Scoring {
        scale: scale(node, width)?,
        cap: 0.0,
        masks,
        zeroed: ZeroedRows::None,
        stage,
        in_f64: false,
    };
    let (y, scores) = scoring.attend(b, parts)?;
    Ok((merge_heads(b, y)?, scores))
}

/// What the scores are multiplied by. ONNX Runtime takes zero for the default.
pub(super) fn scale(node: &Request, width: usize) -> Result<f64, Error> {
    Ok(Some(node.float("scale", 0.0)?)
        .filter(|&scale| scale != 0.0)
        .unwrap_or((width as f32).sqrt().recip().into()))
}

/// Which keys are no padding, from flags or from where each example ends and perhaps starts.
fn unpadded(b: &mut Builder<'_>, mask: TensorId, batch: usize, keys: &Extent) -> Result<TensorId, Error> {
    let (shape, zero) = (b.shape_of(mask)?, b.scalar_like(0, mask)?);
    let flags = match shape[..] {
        [examples, keys] => [examples, 1, 1, keys],
        [examples, queries, keys] => [examples, 1, queries, keys],
        [len] if len == batch || (!shape.is_ranged() && [2 * batch, 3 * batch + 2].contains(&len)) => {
            let places =
                b.counting(keys.clone(), 1).and_then(|places| b.convert(places, b.ty(mask)?.dtype))?;
            let mut limits = |first: usize| {
                b.slice(mask, 0, first..first + batch).and_then(|own| b.reshape(own, [batch, 1, 1, 1]))
            };
            let (ends, starts) = (limits(0)?, if len == 2 * batch { limits(batch)? } else { zero });
            let tests = [b.apply(LessOrEqual, &[starts, places])?, b.apply(Less, &[places, ends])?];
            return b.apply(And, &tests);
        }
        _ => return Err(invalid!("its mask is {shape}, which does not suit {batch} examples")),
    };
    b.reshape(mask, flags).and_then(|flags| b.apply(Less, &[zero, flags]))
}

/// The positions of `tokens` tokens as `[batch or 1, tokens]`, from all of them or from the first.
pub(super) fn positions(b: &mut Builder<'_>, given: TensorId, tokens: Extent) -> Result<TensorId, Error> {
    if b.shape_of(given)?.element_count() != 1 {
        return Ok(given);
    }
    let first = b.reshape(given, [1, 1]).and_then(|first| b.convert(first, DType::I64))?;
    b.counting(Shape::from([1]).then(tokens), 1).and_then(|steps| b.apply(Add, &[first, steps]))
}

fn rotary(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    node.attribute("is_packed_batching"); // It only allows more tokens than the tables have rows.
    require!(
        node.float("scale", 1.0)? == 1.0,
        "its \"scale\" is not 1, and the tables alone decide the angles"
    );
    let [heads, stated] = ["num_heads", "rotary_embedding_dim"]
        .map(|name| Ok::<_, Error>(sizes(&[node.int(name)?.unwrap_or(0)], name)?[0]));
    let (x, [_, half], heads, stated) =
        (node.input(0)?, b.lens(node.input(2)?, "cos_cache")?, heads?, stated?);
    let shape = b.shape_of(x)?;
    let by_heads = match shape[..] {
        [_, _, hidden] if heads == 0 => split_heads(b, x, hidden / (2 * half).max(1))?,
        [_, _, _] => split_heads(b, x, heads)?,
        _ => x,
    };
    let ([_, _, _, width], tokens) = (b.lens(by_heads, "input")?, b.shape_of(by_heads)?.extent(2));
    let (width, positions) =
        (if stated == 0 { width } else { stated }, positions(b, node.input(1)?, tokens)?);
    let [cos, sin] = [2, 3].map(|input| {
        b.apply(Gather { axis: 0 }, &[node.input(input)?, positions])
            .and_then(|rows| b.slice(rows, 2, 0..width / 2))
    });
    let y = rotated(b, by_heads, [cos?, sin?], width, node.flag("interleaved", false)?)?;
    if shape.len() == 3 { merge_heads(b, y) } else { Ok(y) }
}
