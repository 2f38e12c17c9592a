//! The layers of language models that carry a state from one run to the next, in place of a cache.

use ir_core::{DType, TensorId};
use reference::Function::{Add, Exp, Mul, Sub};
use reference::shapes::{joined, same_float};
use reference::{Concat, Conv, Gather, MatMul, Window};

use super::activations::swish;
use super::sliding::add_bias;
use crate::error::{invalid, require};
use crate::registry::arguments::{count, sizes, unsupported_value};
use crate::{Builder, Error, OpName, Registry, Request};

pub(super) fn register(registry: &mut Registry) {
    registry.register(OpName::new("", "CausalConvWithState", 27), causal_conv);
    registry.register(OpName::new("", "LinearAttention", 27), linear_attention);
}

fn causal_conv(b: &mut Builder<'_>, node: &Request) -> Result<Vec<TensorId>, Error> {
    let (x, weights) = (node.input(0)?, node.input(1)?);
    let ([_, channels, len], [_, _, size]) = (b.lens(x, "input")?, b.lens(weights, "weight")?);
    let window = Window { dilation: count(node, "dilation", Some(1))?, ..Window::new(size) };
    window.check()?;
    let shape = b.shape_of(x)?;
    let history = shape.with(2, window.extent() - 1);
    let past = match node.optional_input(3) {
        Some(past) => b.shaped(past, "past_state", &history)?,
        None => b.filled(b.ty(x)?.dtype, &history, 0.0)?,
    };
    let (weights, bias) = (b.shaped(weights, "weight", &[channels, 1, size])?, node.optional_input(2));
    let samples = b.apply(Concat { axis: 2 }, &[past, x])?;
    let conv = Conv { windows: vec![window], groups: channels, transposed: None };
    let sums = if len == 0 || channels == 0 { x } else { b.apply(conv, &[samples, weights])? };
    let sums = add_bias(b, sums, bias)?;
    let result = match node.text("activation", "none")? {
        "none" => sums,
        "silu" | "swish" => b.widened(sums, |b, sums| swish(b, sums, 1.0))?,
        other => return Err(unsupported_value("activation", other)),
    };
    let kept =
        b.size_value(shape.size(2)).and_then(|start| b.run_of(samples, 2, (start, 1), history.extent(2)))?;
    Ok(vec![result, kept])
}

/// Which steps the state's update has.
#[derive(Clone, Copy)]
struct Rule {
    decays: bool,
    corrects: bool,
}

impl Rule {
    /// One token's output and the state after it. `token` has its query, key and value, then its decay and its
    /// rate if the rule has them.
    fn step(
        self,
        b: &mut Builder<'_>,
        mut state: TensorId,
        token: &[TensorId],
    ) -> Result<[TensorId; 2], Error> {
        let (query, key, mut value) = (token[0], token[1], token[2]);
        if self.decays {
            state = b.apply(Mul, &[state, token[3]])?;
        }
        if self.corrects {
            let recalled = b.apply(MatMul, &[key, state])?;
            let error = b.apply(Sub, &[value, recalled])?;
            value = b.apply(Mul, &[error, token[token.len() - 1]])?;
        }
        let column = b.transpose_matrices(key)?;
        let update = b.apply(Mul, &[column, value])?;
        let state = b.apply(Add, &[state, update])?;
        Ok([b.apply(MatMul, &[query, state])?, state])
    }
}

/// A loop over the tokens. States are `[batch, key heads, value heads for each, key width, value width]`.
fn linear_attention(b: &mut Builder<'_>, node: &Request) -> Result<Vec<TensorId>, Error> {
    node.attribute("chunk_size"); // It is a hint, and changes no result.
    let rule = match node.text("update_rule", "gated_delta")? {
        "linear" => Rule { decays: false, corrects: false },
        "gated" => Rule { decays: true, corrects: false },
        "delta" => Rule { decays: false, corrects: true },
        "gated_delta" => Rule { decays: true, corrects: true },
        other => return Err(unsupported_value("update_rule", other)),
    };
    let (query_heads, key_heads) = (count(node, "q_num_heads", None)?, count(node, "kv_num_heads", None)?);
    let stated = sizes(&[node.int("v_num_heads")?.unwrap_or(0)], "v_num_heads")?[0];
    let heads = if stated == 0 { key_heads } else { stated };
    let ([batch, tokens, keys], [.., values]) =
        (b.lens(node.input(1)?, "key")?, b.lens::<3>(node.input(2)?, "value")?);
    let (leading, examples) =
        (b.shape_of(node.input(1)?)?.select(0..2), b.shape_of(node.input(1)?)?.select([0]));
    let (key_width, value_width) = (keys / key_heads, values / heads);
    require!(
        query_heads.is_multiple_of(key_heads)
            && heads.is_multiple_of(key_heads)
            && (stated == 0 || query_heads == key_heads)
            && key_width.min(value_width) > 0,
        "{query_heads} query, {key_heads} key and {heads} value heads do not suit each other and the inputs"
    );
    let (readers, sharers) = (query_heads / key_heads, heads / key_heads);
    let dtype = same_float(&[&b.ty(node.input(0)?)?])?;

    // Each input as `[batch, tokens, ..]`, in the first of the shapes that its width fits.
    let by_token = |b: &mut Builder<'_>, index: usize, what: &str, shapes: &[[usize; 4]]| {
        let x = node.optional_input(index).ok_or_else(|| invalid!("its rule needs the input {what:?}"))?;
        let ty = b.ty(x)?;
        let fits =
            |shape: &&[usize; 4]| *ty.shape == [batch, tokens, joined(&shape[..], &[]).element_count()];
        let shape = shapes
            .iter()
            .find(fits)
            .ok_or_else(|| invalid!("its input {what:?}, {ty}, does not suit the heads"))?;
        let x = b.convert(x, DType::F32)?;
        b.reshape(x, ty.shape.select(0..2).then(shape))
    };
    let mut sequences = vec![
        by_token(b, 0, "query", &[[key_heads, 1, readers, key_width]])?,
        by_token(b, 1, "key", &[[key_heads, 1, 1, key_width]])?,
        by_token(b, 2, "value", &[[key_heads, sharers, 1, value_width]])?,
    ];
    if rule.decays {
        let logs =
            by_token(b, 4, "decay", &[[key_heads, sharers, 1, 1], [key_heads, sharers, key_width, 1]])?;
        sequences.push(b.apply(Exp, &[logs])?);
    }
    if rule.corrects {
        sequences.push(by_token(b, 5, "beta", &[[key_heads, sharers, 1, 1], [1; 4]])?);
    }
    let state_shape = examples.then([heads, key_width, value_width]);
    let past = match node.optional_input(3) {
        Some(past) => b.shaped(past, "past_state", &state_shape)?,
        None => b.filled(dtype, &state_shape, 0.0)?,
    };
    let state_type = same_float(&[&b.ty(past)?])?;
    let past = b.convert(past, DType::F32)?;
    let past = b
        .with_len(past, 0, examples.extent(0))
        .and_then(|past| b.reshape(past, examples.then([key_heads, sharers, key_width, value_width])))?;

    let keeps_states = node.outputs() > 2;
    let results = b.repeat_for(&leading.extent(1), &[past], &sequences, |b, trip| {
        let token =
            trip.captured.iter().map(|&sequence| b.apply(Gather { axis: 1 }, &[sequence, trip.number]));
        let token = token.collect::<Result<Vec<_>, _>>()?;
        let [output, state] = rule.step(b, trip.carried[0], &token)?;
        Ok([state, output].into_iter().chain(keeps_states.then_some(state)).collect())
    })?;

    let scale = Some(node.float("scale", 0.0)?).filter(|&scale| scale != 0.0);
    let output = b.affine(results[1], scale.unwrap_or((key_width as f64).sqrt().recip()), 0.0)?;
    let output = b.move_axis(output, 0, 1)?;
    let output = b.reshape(output, leading.then([heads * readers * value_width]))?;
    let state = b.reshape(results[0], &state_shape)?;
    let mut outputs = vec![b.convert(output, dtype)?, b.convert(state, state_type)?];
    if keeps_states {
        let states = b.reshape(results[2], leading.select([1]).then(&state_shape))?;
        let states = b.move_axis(states, 0, 1)?;
        outputs.push(b.convert(states, state_type)?);
    }
    Ok(outputs)
}
