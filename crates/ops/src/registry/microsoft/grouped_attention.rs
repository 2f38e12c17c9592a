//! GroupQueryAttention, which rotates its queries and keys and keeps a cache of them.

use ir_core::{DType, Extent, Permutation, Shape, Size, TensorId, TensorType};
use reference::Function::{Add, And, Less, LessOrEqual, Mul, Sub};
use reference::{Append, Concat, Gather, Norm, Scatter, ZeroedRows};

use super::attention::{positions, scale};
use crate::error::require;
use crate::registry::arguments::{count, known_len, required, unsupported_value};
use crate::registry::standard::attention::{Scoring, merge_heads, rotated, split_heads};
use crate::registry::standard::quantised::Quantisation;
use crate::{Builder, Error, OpName, Registry, Request};

pub(super) fn register(registry: &mut Registry) {
    registry.register(OpName::new("com.microsoft", "GroupQueryAttention", 1), attention);
    registry.refuses(
        &["com.microsoft.GroupQueryAttention"],
        "`sliding_window_cache`, `query_seqlens`, and a cache of 4 bits or 8-bit floats",
    );
}

/// Where the new tokens go in the cache.
struct Places {
    /// The length of the present cache.
    rows: Extent,
    /// The place of each new token, as `[batch or 1, tokens]`.
    new: TensorId,
    /// The place of each example's last token, as `[batch, 1]`.
    last: TensorId,
}

impl Places {
    fn new(b: &mut Builder<'_>, node: &Request, [batch, tokens]: [Extent; 2]) -> Result<Self, Error> {
        let cache = node
            .optional_input(3)
            .map(|past| b.lens::<4>(past, "past_key").and(b.shape_of(past)))
            .transpose()?;
        let past = cache.map_or(0.into(), |shape| shape.extent(2));
        let total = match (
            b.sizes_in(node.input(6)?).and_then(|mut sizes| sizes.pop()),
            known_len(b, node, 6, "total_sequence_length"),
        ) {
            (Some(total), _) => total,
            // A length that is computed from the mask's values can only be that of a cache that grows.
            (None, Err(Error::NotConstant { inputs, .. })) if inputs.is_empty() || !past.is_fixed() => {
                past.size.clone() + tokens.size.clone()
            }
            (None, total) => total?.into(),
        };
        require!(
            total.high() >= tokens.size.low(),
            "its total length is {total}, but it has {} new tokens",
            tokens.size
        );
        let last = b
            .reshape(node.input(5)?, [b.shape_of(node.input(5)?)?.element_count(), 1])
            .and_then(|last| b.convert(last, DType::I64))?;
        let (last, mut new) =
            (b.with_len(last, 0, batch)?, b.counting(Shape::from([1]).then(tokens.clone()), 1)?);
        // The examples of a first prompt all start at zero, and may be padded at their ends.
        if total != tokens.size {
            let has_past = b
                .size_value(tokens.size.clone())
                .and_then(|tokens| b.with_size(Less, tokens, total.clone()))?;
            let first = b
                .with_size(Sub, last, tokens.size + -1)
                .and_then(|first| b.only_where(has_past, first, 0.0))?;
            new = b.apply(Add, &[first, new])?;
        }
        let rows = total.greatest(&past.size);
        Ok(Self { rows: Extent { bound: rows.bound().max(past.bound), size: rows }, new, last })
    }

    /// The past with the new rows written into it.
    fn present(&self, b: &mut Builder<'_>, past: Option<TensorId>, new: TensorId) -> Result<TensorId, Error> {
        let [batch, heads, tokens, width] = b.lens(new, "key or value")?;
        let shape = b.shape_of(new)?;
        if shape.is_ranged() || !self.rows.is_fixed() {
            let past = past.map_or_else(|| b.slice(new, 2, 0..0), Ok)?;
            let first =
                b.slice(self.new, 1, 0..1).and_then(|first| b.expand(first, shape.select([0]).then([1])))?;
            let first = b.reshape(first, shape.extent(0))?;
            return b.apply(Append { axis: 2, len: self.rows.clone() }, &[past, new, first]);
        }
        let Some(past) = past.filter(|_| self.rows.bound > tokens) else {
            return b.fit_axis(new, 2, self.rows.bound);
        };
        let past = b.shaped(
            past,
            "past_key or past_value",
            &[batch, heads, b.lens::<4>(past, "past_value")?[2], width],
        )?;
        let examples = b.counting([batch, 1], 1)?;
        let [examples, rows] = [examples, self.new].map(|index| {
            b.expand(index, [batch, tokens]).and_then(|index| b.reshape(index, [batch, tokens, 1]))
        });
        let (cache, indices) =
            (b.fit_axis(past, 2, self.rows.bound)?, b.apply(Concat { axis: 2 }, &[examples?, rows?])?);
        let by_tokens = b.permute(new, [0, 2, 1, 3])?;
        b.apply(
            Scatter::Slices { order: Permutation::new([0, 2, 1, 3])?, combine: None },
            &[cache, indices, by_tokens],
        )
    }

    /// Which keys each query sees.
    fn mask(&self, b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
        let queries = if node.flag("causal", true)? { self.new } else { self.last };
        let ([batch, tokens], keys) = (b.lens(queries, "seqlens_k")?, b.counting(self.rows.clone(), 1)?);
        let queries = b.reshape(queries, [batch, 1, tokens, 1])?;
        let is_past = b.apply(LessOrEqual, &[keys, queries])?;
        let Some(window) = node.int("local_window_size")?.filter(|&size| size >= 0) else {
            return Ok(is_past);
        };
        let too_old = b.with_scalar(Sub, queries, window.min(self.rows.bound as i64) as f64)?;
        b.apply(Less, &[too_old, keys]).and_then(|is_near| b.apply(And, &[is_past, is_near]))
    }
}

/// The queries, keys and values, each as `[batch, heads, tokens, width]`.
fn by_heads(b: &mut Builder<'_>, node: &Request) -> Result<[TensorId; 3], Error> {
    let (heads, shared) = (count(node, "num_heads", None)?, count(node, "kv_num_heads", None)?);
    let Some(key) = node.optional_input(1) else {
        let all = split_heads(b, node.input(0)?, heads.saturating_add(shared.saturating_mul(2)))?;
        let [q, k, v] = [0..heads, heads..heads + shared, heads + shared..heads + 2 * shared]
            .map(|own| b.slice(all, 1, own));
        return Ok([q?, k?, v?]);
    };
    Ok([
        split_heads(b, node.input(0)?, heads)?,
        split_heads(b, key, shared)?,
        split_heads(b, node.input(2)?, shared)?,
    ])
}

/// The scale of a cache of `i8`, for the keys (0) or the values (1).
fn cache_scale(
    b: &mut Builder<'_>,
    node: &Request,
    side: usize,
    [heads, width]: [usize; 2],
) -> Result<Option<Quantisation>, Error> {
    let (name, bits) = (["k_quant_type", "v_quant_type"][side], node.int("kv_cache_bit_width")?.unwrap_or(0));
    let shape = match node.text(name, "NONE")? {
        "NONE" => return Ok(None),
        "PER_TENSOR" => vec![],
        "PER_CHANNEL" => vec![heads, 1, width],
        other => return Err(unsupported_value(name, other)),
    };
    if ![0, 8].contains(&bits) {
        return Err(Error::Unsupported(format!("a cache of {bits} bits")));
    }
    Ok(Some(Quantisation { scale: b.reshape(node.input(12 + side)?, shape)?, zero: None }))
}

fn attention(b: &mut Builder<'_>, node: &Request) -> Result<Vec<TensorId>, Error> {
    if node.flag("sliding_window_cache", false)? {
        return Err(Error::Unsupported("attribute \"sliding_window_cache\"".into()));
    }
    let mut parts = by_heads(b, node)?;
    let ([_, heads, _, width], TensorType { dtype, shape }) = (b.lens(parts[0], "query")?, b.ty(parts[0])?);
    let places = Places::new(b, node, [0, 2].map(|axis| shape.extent(axis)))?;

    let shared_epsilon = node.float("qk_norm_epsilon", 1e-6)? as f32;
    for (side, name) in ["q_norm_epsilon", "k_norm_epsilon"].into_iter().enumerate() {
        let norm = Norm { axis: 3, centred: false, epsilon: node.float(name, shared_epsilon)?.into() };
        if let Some(weights) = node.optional_input(14 + side) {
            parts[side] = b.apply(norm, &[parts[side]]).and_then(|unit| b.apply(Mul, &[unit, weights]))?;
        }
    }
    let (tables, given) = ([7, 8].map(|input| node.optional_input(input)), node.optional_input(9));
    let is_interleaved = node.flag("rotary_interleaved", false)?;
    if node.flag("do_rotary", false)? {
        let positions = given.map_or(Ok(places.new), |given| positions(b, given, shape.extent(2)))?;
        let [cos, sin] = tables.map(|table| {
            b.apply(Gather { axis: 0 }, &[required(table, "cos_cache or sin_cache")?, positions])
        });
        let angles = [cos?, sin?];
        let turned = 2 * b.lens::<3>(angles[0], "cos_cache")?[2];
        for part in &mut parts[..2] {
            *part = rotated(b, *part, angles, turned, is_interleaved)?;
        }
    }

    let mut presents = Vec::new();
    for (side, part) in parts[1..].iter_mut().enumerate() {
        let quantisation = cache_scale(b, node, side, [b.shape_of(*part)?[1], width])?;
        let new = quantisation.map_or(Ok(*part), |own| own.quantise(b, *part, DType::I8))?;
        let present = places.present(b, node.optional_input(3 + side), new)?;
        presents.push(present);
        *part = quantisation
            .map_or(Ok(present), |own| own.dequantise(b, present).and_then(|wide| b.convert(wide, dtype)))?;
    }

    let mut masks = Vec::new();
    if let Some(bias) = node.optional_input(10) {
        b.lens::<4>(bias, "attention_bias")?;
        masks.push(if places.rows.is_fixed() { b.fit_axis(bias, 3, places.rows.bound)? } else { bias });
    }
    masks.push(places.mask(b, node)?);
    let sinks = node.optional_input(11);
    if node.int("smooth_softmax")? == Some(1) || sinks.is_some() {
        // A sink is one more key, which every query sees, with a fixed score and a value of zero.
        for mask in &mut masks {
            *mask = b.pad_axis(*mask, 3, (0, 1), f64::from(b.ty(*mask)?.dtype == DType::Bool))?;
        }
        for part in &mut parts[1..] {
            *part = b.pad_axis(*part, 2, (0, 1), 0.0)?;
        }
        if let Some(sinks) = sinks {
            masks.push(b.reshape(sinks, [heads, 1, 1]).and_then(|sinks| {
                let margins =
                    [Default::default(), Default::default(), [places.rows.size.clone(), Size::default()]];
                b.scalar_like(0.0, sinks).and_then(|zero| b.pad_by(sinks, &margins, zero))
            })?);
        }
    }
    let stage = match node.int("qk_output")? {
        Some(1) => Some(2),
        Some(2) => Some(3),
        _ => None,
    };
    let (scale, cap) = (scale(node, width)?, node.float("softcap", 0.0)?);
    let (y, scores) =
        Scoring { scale, cap, masks, zeroed: ZeroedRows::None, stage, in_f64: false }.attend(b, parts)?;
    let scores = scores
        .map(|scores| b.truncate(scores, &b.shape_of(scores)?.with(3, places.rows.clone()), Vec::new()))
        .transpose()?;
    Ok([merge_heads(b, y)?].into_iter().chain(presents).chain(scores).collect())
}
