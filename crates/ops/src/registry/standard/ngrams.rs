//! TfIdfVectorizer: counting known runs of tokens.

use ir_core::{DType, TensorId};
use reference::Function::{Add, And, Equal, Min, Mul};
use reference::shapes::joined;
use reference::{Concat, ReduceKind, Scatter};

use crate::error::{invalid, require};
use crate::registry::arguments::{count, required, sizes, unsupported_value};
use crate::{Builder, Error, Registry, Request};

/// Each token of each length of n-gram, at each skip, takes a few ops.
const MAX_COMPARISONS: usize = 1024;

pub(super) fn register(registry: &mut Registry) {
    registry.define("TfIdfVectorizer", 9, vectorize);
    registry.refuses(&["TfIdfVectorizer"], "`pool_strings`");
}

/// How often each of the n-grams in `pool` is in each row of `tokens`, with its tokens `gap` apart.
fn occurrences(
    b: &mut Builder<'_>,
    tokens: TensorId,
    pool: &[i64],
    n: usize,
    gap: usize,
) -> Result<TensorId, Error> {
    let ([_, _, len], grams) = (b.lens(tokens, "X")?, pool.len() / n);
    let starts = len.saturating_sub((n - 1) * gap);
    let mut found = b.filled(DType::Bool, [], 1.0)?;
    for place in 0..n {
        let first = (place * gap).min(len);
        let sides = [
            b.slice(tokens, 2, first..first + starts)?,
            b.table(DType::I64, [grams, 1], |gram| pool[gram * n + place])?,
        ];
        let equal = b.apply(Equal, &sides)?;
        found = if place == 0 { equal } else { b.apply(And, &[found, equal])? };
    }
    let found = b.convert(found, DType::F32)?;
    b.reduce(ReduceKind::Sum, found, [2])
}

fn vectorize(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let list = |name: &str| sizes(&required(node.ints(name)?, name)?, name);
    let pool = node.ints("pool_int64s")?.ok_or_else(|| Error::Unsupported("a pool of strings".into()))?;
    let (starts, targets) = (list("ngram_counts")?, list("ngram_indexes")?);
    let lengths = count(node, "min_gram_length", None)?..=count(node, "max_gram_length", None)?;
    let skips = sizes(&[required(node.int("max_skip_count")?, "max_skip_count")?], "max_skip_count")?[0];
    let ty = b.ty(node.input(0)?)?;
    require!(ty.dtype.is_integer() && matches!(ty.shape.len(), 1 | 2), "{ty} is not rows of tokens");
    let (leading, len) = (&ty.shape[..ty.shape.len() - 1], ty.shape[ty.shape.len() - 1]);
    let (rows, gaps) = (leading.iter().product(), skips.min(len) + 1);
    require!(
        gaps.saturating_mul(starts.len().saturating_pow(2)) <= MAX_COMPARISONS,
        "n-grams of up to {} tokens with up to {skips} skipped are too many to count; the limit is {MAX_COMPARISONS} comparisons",
        starts.len()
    );
    let tokens = b.convert(node.input(0)?, DType::I64)?;
    let tokens = b.reshape(tokens, [rows, 1, len])?;

    let mut counts = Vec::new();
    for (n, &start) in (1..).zip(&starts) {
        let own = pool
            .get(start..starts.get(n).copied().unwrap_or(pool.len()))
            .filter(|own| own.len().is_multiple_of(n));
        let own = own.ok_or_else(|| invalid!("\"ngram_counts\" {starts:?} does not suit the pool"))?;
        let mut total = b.filled(DType::F32, [rows, own.len() / n, 1], 0.0)?;
        for gap in (1..=if n == 1 { 1 } else { gaps }).filter(|_| lengths.contains(&n)) {
            let more = occurrences(b, tokens, own, n, gap)?;
            total = b.apply(Add, &[total, more])?;
        }
        counts.push(total);
    }
    let counts = b.apply(Concat { axis: 1 }, &counts)?;
    let weights = node.floats("weights")?.unwrap_or_else(|| vec![1.0; targets.len()]);
    let grams = b.shape_of(counts)?[1];
    require!(
        [targets.len(), weights.len()] == [grams; 2],
        "it needs an index and a weight for each of {grams} n-grams"
    );
    let (counts, weights) =
        (b.reshape(counts, [rows, grams])?, b.table(DType::F32, [grams], |gram| weights[gram])?);
    let scores = match node.text("mode", "")? {
        "TF" => counts,
        "TFIDF" => b.apply(Mul, &[counts, weights])?,
        "IDF" => {
            let present = b.with_scalar(Min, counts, 1.0)?;
            b.apply(Mul, &[present, weights])?
        }
        other => return Err(unsupported_value("mode", other)),
    };
    let width = targets.iter().max().map_or(0, |last| last + 1);
    let indices = b.table(DType::I64, [grams], |gram| targets[gram] as i64)?;
    let inputs = [b.filled(DType::F32, [rows, width], 0.0)?, b.expand(indices, [rows, grams])?, scores];
    let result = b.apply(Scatter::Elements { axis: 1, combine: Some(Add) }, &inputs)?;
    b.reshape(result, joined(leading, &[width]))
}
