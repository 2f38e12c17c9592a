//! Rewrites that make a graph simpler for every target, and undo what exporters do to it.

mod affine;
mod arithmetic;
mod attention;
mod blocks;
mod bodies;
mod fixed_point;
mod folding;
mod gelu;
mod matching;
mod merging;
mod narrowing;
mod norms;
mod one_hot;
mod quantised;
mod rearranging;
mod softmax;
mod tables;
mod unquantised;
mod widening;

use std::collections::BTreeMap;
use std::fmt;

use ir_core::OpId;
use ops::{Builder, Graph};

use crate::Error;
use matching::Rewritten;

/// Gives a tensor that can replace the op's one output, or `None` if the rule does not apply.
type Rule = fn(&mut Builder<'_>, OpId) -> Rewritten;

const FOLD: &str = "constant";
/// The most that all folds together make. What is left over is computed at run time.
const MAX_FOLDED_BYTES: usize = 1 << 30;

/// Brings the many spellings of one thing to one form.
const CANONICAL: &[(&str, Rule)] = &[
    ("no-op", arithmetic::no_op),
    ("view chain", rearranging::view_chain),
    ("repacked twice", rearranging::repack_once),
    ("dequantised weight", widening::dequantise_as_read),
    (FOLD, folding::fold),
    ("uniform constant", arithmetic::uniform_operand),
    ("power", arithmetic::small_power),
    ("regular gather", rearranging::regular_gather),
    ("transposed scatter", rearranging::scatter_through_transpose),
    ("empty part", rearranging::empty_parts),
    ("pad before conv", rearranging::pad_into_conv),
    ("flattened matmul", rearranging::reshape_above_matmul),
    ("one-hot product", one_hot::look_up),
    ("narrow lookup", widening::pick_first),
    ("integer product", quantised::integer_product),
    ("weight scale", widening::scale_last),
    ("integer average", quantised::integer_average),
    ("late dequantisation", quantised::dequantise_later),
    ("early quantisation", quantised::quantise_sooner),
    ("table", tables::tabulate),
    ("block product", blocks::product),
    ("block lookup", blocks::look_up_first),
    ("distributed mean", norms::gather_centring),
];

/// Finds ops that exporters write out in parts. It runs on the canonical form.
const RECOGNISED: &[(&str, Rule)] = &[
    ("norm", norms::recognise),
    ("gelu", gelu::recognise),
    ("softmax", softmax::recognise),
    ("attention", attention::recognise),
    ("shared heads", attention::share_heads),
    ("growing concat", rearranging::growing_concat),
];

/// Runs last, since it would cut up the patterns that the others look for.
const NARROWING: &[(&str, Rule)] =
    &[("sliced away", narrowing::slice_inputs_instead), ("picked from", narrowing::gather_inputs_instead)];

/// Every rule makes progress, so this only bounds the time on a graph built to need many rounds.
const MAX_ROUNDS: usize = 32;

/// How often each rewrite was made.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rewrites(BTreeMap<&'static str, usize>);

impl Rewrites {
    /// How often the rewrite of this name was made.
    pub fn count(&self, name: &str) -> usize {
        self.0.get(name).copied().unwrap_or_default()
    }

    fn add(&mut self, name: &'static str, count: usize) {
        if count > 0 {
            *self.0.entry(name).or_default() += count;
        }
    }

    fn total(&self) -> usize {
        self.0.values().sum()
    }
}

impl fmt::Display for Rewrites {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let each: Vec<_> = self.0.iter().map(|(name, count)| format!("{name} x{count}")).collect();
        f.write_str(&if each.is_empty() { "no change".into() } else { each.join(", ") })
    }
}

/// Folds constants, merges duplicates, removes what is dead, sliced away or does nothing, and recognises
/// layer norm, RMS norm, GELU, softmax and attention. What lies between quantisers is computed on the integers where it can be.
///
/// The bodies of branches and loops are treated alike. Values change by rounding at most, and exact ones stay exact.
/// Parameters are never folded or merged.
pub fn simplify(graph: &mut Graph) -> Result<Rewrites, Error> {
    ops::verify_types(graph)?;
    let mut rewrites = Rewrites::default();
    simplify_into(graph, &mut rewrites, &mut { MAX_FOLDED_BYTES })?;
    Ok(rewrites)
}

/// For a target without floats: replaces the floats between the quantisers of a [simplified](simplify) graph by
/// [fixed point](ops::FixedPoint), where it can. Each such op may then round to the other of two neighbouring steps.
pub fn to_fixed_point(graph: &mut Graph) -> Result<Rewrites, Error> {
    let (mut rewrites, mut allowance) = (Rewrites::default(), MAX_FOLDED_BYTES);
    for _ in 0..MAX_ROUNDS {
        let before = rewrites.total();
        sweep(graph, &[("fixed point", fixed_point::replace_quantiser)], &mut rewrites, &mut allowance)?;
        if rewrites.total() == before {
            break;
        }
    }
    graph.prune();
    Ok(rewrites)
}

/// Leaves out the rounding of activations in a graph that is not yet simplified, so that gradients can pass. Weights stay quantised.
pub fn unquantise_activations(graph: &mut Graph) -> Result<(), Error> {
    let rules: [(_, Rule); 2] =
        [("only clip", unquantised::only_clip), ("float product", unquantised::float_product)];
    sweep(graph, &rules, &mut Rewrites::default(), &mut 0)
}

/// `allowance` is how many bytes of constants folding may still make.
fn simplify_into(graph: &mut Graph, rewrites: &mut Rewrites, allowance: &mut usize) -> Result<(), Error> {
    rewrites.add("dead", graph.prune());
    rewrites.add("equal constant", merging::merge_constants(graph, usize::MAX)?);
    for _ in 0..MAX_ROUNDS {
        let before = rewrites.total();
        rewrites.add("equal constant", merging::merge_constants(graph, merging::SAMPLE_BYTES)?);
        rewrites.add("duplicate", merging::merge_duplicates(graph)?);
        for rules in [CANONICAL, RECOGNISED, NARROWING] {
            sweep(graph, rules, rewrites, allowance)?;
            if rewrites.total() > before {
                break;
            }
        }
        if rewrites.total() == before {
            break;
        }
    }
    bodies::rebuild_all(graph, &mut |body| simplify_into(body, rewrites, allowance))
}

fn sweep(
    graph: &mut Graph,
    rules: &[(&'static str, Rule)],
    rewrites: &mut Rewrites,
    allowance: &mut usize,
) -> Result<(), Error> {
    let mut pending = graph.topological_order();
    pending.reverse();
    while let Some(op) = pending.pop() {
        let Ok(&[old]) = graph.node(op).map(|node| node.outputs()) else { continue };
        let (first_new_tensor, first_new_op) = (graph.tensor_bound(), graph.op_bound());
        let mut builder = Builder::replacing(graph, op)?;
        for &(name, rule) in rules {
            let cost = if name == FOLD { folding::cost(builder.graph(), op) } else { 0 };
            let Some(left) = allowance.checked_sub(cost) else { continue };
            let rewritten = rule(&mut builder, op);
            let rewritten = crate::if_lengths_allow(builder.graph(), op, rewritten);
            let Some(new) =
                rewritten.map_err(|error| error.at(ops::describe(builder.graph(), &builder.graph()[op])))?
            else {
                continue;
            };
            if new.index() >= first_new_tensor {
                graph.rename_tensor(new, graph[old].name().to_owned())?;
            }
            graph.replace_uses(old, new)?;
            remove_dead(graph, op);
            rewrites.add(name, 1);
            *allowance = left;
            // What the rule built is visited next, so that a rewrite can travel far in one sweep.
            pending.extend(graph.ops_since(first_new_op).into_iter().rev());
            break;
        }
        // A rule that gave up halfway has left readers behind.
        if graph.op_bound() > first_new_op && graph.node(op).is_ok() {
            graph.ops_since(first_new_op).into_iter().rev().for_each(|unused| _ = graph.remove_op(unused));
        }
    }
    graph.prune();
    Ok(())
}

/// Removes an op if it is unused, and then whatever only it used, so that rules see true counts of readers.
fn remove_dead(graph: &mut Graph, op: OpId) {
    let mut candidates = vec![op];
    while let Some(op) = candidates.pop() {
        let sources: Vec<_> = graph.predecessors(op).collect();
        if graph.remove_op(op).is_ok() {
            candidates.extend(sources);
        }
    }
}
