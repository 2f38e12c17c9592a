//! Attention, and rotary position embeddings.

use ir_core::{AxisSlice, DType, Extent, Shape, Size, TensorId};
use reference::Function::{Add, And, Cast, Div, Less, LessOrEqual, Mul, Sub, Tanh};
use reference::shapes::{broadcast_layout, joined};
use reference::{Attention, Concat, Gather, Mask, MatMul, ZeroedRows};

use crate::error::{invalid, require};
use crate::registry::arguments::{required, sizes};
use crate::{Builder, Error, OpName, Registry, Request, onnx_dtype};

/// The most keys or queries whose places `f32` holds, with room for their sums.
const MAX_PLACES: usize = 1 << 22;

pub(super) fn register(registry: &mut Registry) {
    registry.register(OpName::new("", "Attention", 23), attention);
    registry.define("RotaryEmbedding", 23, rotary);
}

fn swap_heads_and_tokens(b: &mut Builder<'_>, x: TensorId) -> Result<TensorId, Error> {
    b.permute(x, [0, 2, 1, 3])
}

/// An input as `[batch, heads, tokens, width]`. With three axes, the attribute says how many heads the last holds.
fn by_heads(b: &mut Builder<'_>, node: &Request, input: usize, attribute: &str) -> Result<TensorId, Error> {
    let (x, stated) = (node.input(input)?, node.int(attribute)?);
    match b.shape_of(x)?.len() {
        4 => Ok(x),
        3 => split_heads(b, x, sizes(&[required(stated, attribute)?], attribute)?[0]),
        _ => Err(invalid!("{} has neither three axes nor four", b.ty(x)?)),
    }
}

/// `[batch, tokens, heads * width]` as `[batch, heads, tokens, width]`.
pub(crate) fn split_heads(b: &mut Builder<'_>, x: TensorId, heads: usize) -> Result<TensorId, Error> {
    let [batch, tokens, hidden] = b.lens(x, "query, key or value")?;
    require!(heads > 0 && hidden.is_multiple_of(heads), "{hidden} does not split into {heads} heads");
    b.reshape(x, [batch, tokens, heads, hidden / heads]).and_then(|split| swap_heads_and_tokens(b, split))
}

/// Undoes [`split_heads`].
pub(crate) fn merge_heads(b: &mut Builder<'_>, y: TensorId) -> Result<TensorId, Error> {
    let (shape, by_tokens) = (b.shape_of(y)?, swap_heads_and_tokens(b, y)?);
    b.reshape(by_tokens, [shape[0], shape[2], shape[1] * shape[3]])
}

/// Undoes [`by_heads`], if the first input needed it.
fn like_first_input(b: &mut Builder<'_>, node: &Request, y: TensorId) -> Result<TensorId, Error> {
    if b.shape_of(node.input(0)?)?.len() == 4 { Ok(y) } else { merge_heads(b, y) }
}

/// The keys or the values, after those of the past.
fn present(b: &mut Builder<'_>, node: &Request, input: usize) -> Result<TensorId, Error> {
    let new = by_heads(b, node, input, "kv_num_heads")?;
    node.optional_input(input + 3).map_or(Ok(new), |past| b.apply(Concat { axis: 2 }, &[past, new]))
}

/// The given mask, with hidden keys added if it is short.
fn given_mask(b: &mut Builder<'_>, mask: TensorId, keys: &Extent, dtype: DType) -> Result<TensorId, Error> {
    let ty = b.ty(mask)?;
    let (mask, hidden) = match ty.dtype {
        DType::Bool => (mask, 0.0),
        _ => (b.apply(Cast(dtype), &[mask])?, f64::NEG_INFINITY),
    };
    let Some(&len) = ty.shape.last().filter(|&&len| len != 1 && keys.is_fixed()) else { return Ok(mask) };
    b.pad_axis(mask, ty.shape.len() - 1, (0, keys.bound.saturating_sub(len)), hidden)
}

/// Which keys each query sees by their places: causality, the window, and the filled length of a cache.
fn mask_by_places(
    b: &mut Builder<'_>,
    node: &Request,
    [batch, queries, keys]: [Extent; 3],
) -> Result<Option<TensorId>, Error> {
    let window = |name: &str| match node.int(name)?.unwrap_or(-1) {
        -1 => Ok(None),
        size => sizes(&[size], name).map(|size| Some(size[0].min(2 * MAX_PLACES) as f64)),
    };
    let (left, right) = (window("left_window_size")?, window("right_window_size")?);
    let right = if node.flag("is_causal", false)? { Some(0.0) } else { right };
    let (past, filled) = (node.optional_input(4), node.optional_input(6));
    require!(past.is_none() || filled.is_none(), "it has both \"past_key\" and \"nonpad_kv_seqlen\"");
    if (left, right, filled) == (None, None, None) {
        return Ok(None);
    }
    require!(queries.bound.max(keys.bound) <= MAX_PLACES, "it has over {MAX_PLACES} queries or keys");
    let first = past.map_or(Ok(Size::default()), |past| b.ty(past).map(|ty| ty.shape.size(2)))?;
    let mut places = |shape: Shape| b.counting(shape, 1).and_then(|places| b.convert(places, DType::F32));
    let (key, query) = (places(keys.into())?, places(Shape::from(queries.clone()).then([1]))?);
    let mut query = b.with_size(Add, query, first)?;
    let mut conditions = Vec::new();
    if let Some(filled) = filled {
        let filled = b.reshape(filled, [batch.bound, 1, 1, 1])?;
        let filled = b.apply(Cast(DType::F32), &[filled])?;
        let first = b.with_size(Sub, filled, queries.size)?;
        query = b.apply(Add, &[query, first])?;
        conditions.push(b.apply(Less, &[key, filled])?);
    }
    if let Some(left) = left {
        let earliest = b.with_scalar(Sub, query, left)?;
        conditions.push(b.apply(LessOrEqual, &[earliest, key])?);
    }
    if let Some(right) = right {
        let latest = b.with_scalar(Add, query, right)?;
        conditions.push(b.apply(LessOrEqual, &[key, latest])?);
    }
    conditions[1..].iter().try_fold(conditions[0], |all, &next| b.apply(And, &[all, next])).map(Some)
}

/// A tensor that broadcasts to four axes, with its heads split into groups that share their keys.
fn grouped(b: &mut Builder<'_>, x: TensorId, groups: usize) -> Result<TensorId, Error> {
    let shape = b.ty(x)?.shape;
    let shape = joined(&[1; 4][shape.len()..], &shape);
    let groups = groups.min(shape[1]).max(1);
    b.reshape(x, [shape[0], groups, shape[1] / groups, shape[2], shape[3]])
}

fn attention(b: &mut Builder<'_>, node: &Request) -> Result<Vec<TensorId>, Error> {
    require!(
        node.optional_input(4).is_some() == node.optional_input(5).is_some(),
        "it has only one of \"past_key\" and \"past_value\""
    );
    let (q, k, v) = (by_heads(b, node, 0, "q_num_heads")?, present(b, node, 1)?, present(b, node, 2)?);
    let (ty, keys) = (b.ty(q)?, b.shape_of(k)?.extent(2));
    let given = node.optional_input(3).map(|mask| given_mask(b, mask, &keys, ty.dtype)).transpose()?;
    let by_places = mask_by_places(b, node, [ty.shape.extent(0), ty.shape.extent(2), keys])?;
    // Causality alone leaves each query the first key.
    let may_hide_all = given.or(node.optional_input(6)).is_some() || node.int("left_window_size")? >= Some(0);
    let mode = node.int("qk_matmul_output_mode")?.unwrap_or(0);
    require!((0..4).contains(&mode), "\"qk_matmul_output_mode\" is {mode}");
    let scoring = Scoring {
        scale: node.float("scale", (ty.shape[3] as f32).sqrt().recip())?,
        cap: node.float("softcap", 0.0)?,
        masks: given.into_iter().chain(by_places).collect(),
        zeroed: if may_hide_all { ZeroedRows::Hidden } else { ZeroedRows::None },
        stage: (node.outputs() > 3).then_some(mode as usize),
        // A softmax is always summed in `f32` or wider, so only `f64` asks for more.
        in_f64: node.int("softmax_precision")?.map(onnx_dtype).transpose()? == Some(DType::F64),
    };
    let (y, stage) = scoring.attend(b, [q, k, v])?;
    Ok([like_first_input(b, node, y)?, k, v].into_iter().chain(stage).collect())
}

/// How an attention makes its weights.
pub(crate) struct Scoring {
    pub(crate) scale: f64,
    /// Scores are squeezed to within this size by a hyperbolic tangent, unless it is zero.
    pub(crate) cap: f64,
    /// Each broadcasts to `[batch, heads, queries, keys]`. It is added, or else is true for the keys that are seen.
    pub(crate) masks: Vec<TensorId>,
    pub(crate) zeroed: ZeroedRows,
    /// Which of the [stages](in_stages) of the scores is wanted too.
    pub(crate) stage: Option<usize>,
    pub(crate) in_f64: bool,
}

impl Scoring {
    /// Attends with operands of `[batch, heads, tokens, width]`. Several heads of queries may share their keys.
    pub(crate) fn attend(
        self,
        b: &mut Builder<'_>,
        [q, k, v]: [TensorId; 3],
    ) -> Result<(TensorId, Option<TensorId>), Error> {
        let ([batch, heads, queries, _], dtype) = (b.lens(q, "query")?, b.ty(q)?.dtype);
        if b.shape_of(q)?.varies(3) {
            return Err(Error::Ranged("the width of its heads".into()));
        }
        let (key_shape, value_shape) = (b.lens::<4>(k, "key")?, b.lens::<4>(v, "value")?);
        let (scores, groups) = ([batch, heads, queries, key_shape[2]], key_shape[1]);
        require!(
            groups > 0
                && heads.is_multiple_of(groups)
                && (key_shape[..3] == value_shape[..3] && key_shape[0] == batch
                    || b.shape_of(k)?.is_ranged()),
            "the queries {}, keys {key_shape:?} and values {value_shape:?} do not fit together",
            b.shape_of(q)?
        );
        let mut op = Attention { scale: self.scale.into(), masks: Vec::new(), zeroed: self.zeroed };
        for &mask in &self.masks {
            let ty = b.ty(mask)?;
            if ty.shape.len() > 4 || !ty.shape.is_ranged() {
                broadcast_layout(&ty.shape, &scores)?;
            }
            let hide = Mask::Replace { when: false, fill: f64::NEG_INFINITY.into() };
            op.masks.push(if ty.dtype == DType::Bool { hide } else { Mask::Add });
        }
        let inputs = [q, k, b.apply(Cast(dtype), &[v])?].into_iter().chain(self.masks);
        let inputs = inputs.map(|input| grouped(b, input, groups)).collect::<Result<Vec<_>, _>>()?;
        let (y, stage) = if self.cap > 0.0 || self.stage.is_some() || self.in_f64 {
            let stages = in_stages(b, &op, &inputs, self.cap, if self.in_f64 { DType::F64 } else { dtype })?;
            (
                b.apply(MatMul, &[stages[3], inputs[2]])?,
                self.stage.map(|stage| b.reshape(stages[stage], scores)).transpose()?,
            )
        } else {
            (b.apply(op, &inputs)?, None)
        };
        let own = b.shape_of(y)?;
        Ok((b.reshape(y, [own[0], heads, own[3], own[4]])?, stage))
    }
}

/// The whole matrix of scores: scaled, then capped, then masked, and then as weights.
fn in_stages(
    b: &mut Builder<'_>,
    op: &Attention,
    inputs: &[TensorId],
    cap: f64,
    precision: DType,
) -> Result<[TensorId; 4], Error> {
    // Scaling first keeps half precision from overflowing.
    let sides = [b.with_scalar(Mul, inputs[0], op.scale.to_f64())?, b.transpose_matrices(inputs[1])?];
    let scaled = b.apply(MatMul, &sides)?;
    let mut capped = scaled;
    if cap > 0.0 {
        let shares = b.with_scalar(Div, scaled, cap)?;
        let bounded = b.apply(Tanh, &[shares])?;
        capped = b.with_scalar(Mul, bounded, cap)?;
    }
    let masked = b.mask_scores(op, capped, &inputs[3..])?;
    let weights = b.apply(Cast(precision), &[masked]).and_then(|precise| b.attention_weights(op, precise))?;
    Ok([scaled, capped, masked, b.apply(Cast(b.ty(scaled)?.dtype), &[weights])?])
}

fn rotary(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let x = by_heads(b, node, 0, "num_heads")?;
    let stated = sizes(&[node.int("rotary_embedding_dim")?.unwrap_or(0)], "rotary_embedding_dim")?[0];
    let width = if stated == 0 { b.shape_of(x)?[3] } else { stated };
    let [cos, sin] = [1, 2].map(|input| {
        let cache = node.input(input)?;
        node.optional_input(3).map_or(Ok(cache), |positions| b.apply(Gather { axis: 0 }, &[cache, positions]))
    });
    let y = rotated(b, x, [cos?, sin?], width, node.flag("interleaved", false)?)?;
    like_first_input(b, node, y)
}

/// Turns the first `width` elements of each head of `[batch, heads, tokens, ..]` in pairs. The cosines and the sines
/// broadcast to `[batch, tokens, width / 2]`.
pub(crate) fn rotated(
    b: &mut Builder<'_>,
    x: TensorId,
    angles: [TensorId; 2],
    width: usize,
    is_interleaved: bool,
) -> Result<TensorId, Error> {
    // Token by token, as a projection writes them.
    let x = swap_heads_and_tokens(b, x)?;
    let shape = b.shape_of(x)?;
    require!(
        width <= shape[3] && width.is_multiple_of(2),
        "it cannot rotate {width} of a head's {} elements",
        shape[3]
    );
    let half = width / 2;
    let mut table = |rows: TensorId| {
        let (given, wanted) = (b.ty(rows)?.shape, Shape::from([shape[0], shape[1], half]));
        let fits = given.len() == 3 && given[2] == half && broadcast_layout(&given, &wanted).is_ok();
        require!(fits, "its angles are {given}, not {wanted}");
        b.reshape(rows, [given[0], given[1], 1, half])
    };
    let (cos, sin) = (table(angles[0])?, table(angles[1])?);
    let (step, partner) = if is_interleaved { (2, half.min(1)) } else { (1, half) };
    let mut part = |start| b.slice(x, 3, AxisSlice { start, step, len: half });
    let (real, imaginary) = (part(0)?, part(partner)?);
    let mut combined = |function, factors: [TensorId; 2]| {
        let terms = [b.apply(Mul, &[real, factors[0]])?, b.apply(Mul, &[imaginary, factors[1]])?];
        let sum = b.apply(function, &terms)?;
        b.reshape(sum, joined(&shape[..3], &if is_interleaved { [half, 1] } else { [1, half] }))
    };
    let halves = [combined(Sub, [cos, sin])?, combined(Add, [sin, cos])?];
    let rotated = b.apply(Concat { axis: if is_interleaved { 4 } else { 3 } }, &halves)?;
    let parts = [b.reshape(rotated, joined(&shape[..3], &[width]))?, b.slice(x, 3, width..shape[3])?];
    let y = b.apply(Concat { axis: 3 }, &parts)?;
    swap_heads_and_tokens(b, y)
}
