//! Tree ensembles, in the three forms that ONNX has for them.

use ir_core::{DType, Scalar, TensorId};
use reference::Function::{Add, Div};
use reference::ReduceKind;
use rustc_hash::{FxHashMap, FxHashSet};

use super::scores::{best, labels, numbers, of_two_classes, post_transform, rows, transformed};
use super::tree_tables::{Branch, Forest, MEMBER, MODES, Node};
use crate::error::{invalid, require};
use crate::registry::arguments::{count, required, sizes, unsupported_value};
use crate::{Builder, Error, OpName, Registry, Request};

const AGGREGATES: [&str; 4] = ["AVERAGE", "SUM", "MIN", "MAX"];
const TRANSFORMS: [&str; 5] = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"];

pub(super) fn register(registry: &mut Registry) {
    registry.define("ai.onnx.ml.TreeEnsemble", 5, ensemble);
    registry.define("ai.onnx.ml.TreeEnsembleRegressor", 1, |b, node| {
        let (mut forest, targets) = (listed_forest(node, "target")?, count(node, "n_targets", Some(1))?);
        // For one target, converters may list a leaf's vote several times, and ONNX Runtime reads the first.
        forest.leaves.iter_mut().filter(|_| targets == 1).for_each(|votes| votes.truncate(1));
        let votes = aggregated(b, node, forest, targets, node.text("aggregate_function", "SUM")?)?;
        let scores = with_base(b, votes, &numbers(node, "base_values")?)
            .and_then(|scores| transformed(b, node, scores))?;
        b.convert(scores, DType::F32)
    });
    registry.register(OpName::new("ai.onnx.ml", "TreeEnsembleClassifier", 1), classifier);
}

fn list(node: &Request, name: &str) -> Result<Vec<usize>, Error> {
    sizes(&node.ints(name)?.unwrap_or_default(), name)
}

/// Some lists that must all have `len` elements.
fn lists<const N: usize>(node: &Request, names: [&str; N], len: usize) -> Result<[Vec<usize>; N], Error> {
    let mut lists = [const { Vec::new() }; N];
    for (own, name) in lists.iter_mut().zip(names) {
        *own = list(node, name)?;
        require!(own.len() == len, "{name:?} has {} elements, not {len}", own.len());
    }
    Ok(lists)
}

/// A forest whose nodes and votes are named by the ids of their tree and their node.
fn listed_forest(node: &Request, voter: &str) -> Result<Forest, Error> {
    numbers(node, "nodes_hitrates")?; // They are a hint for speed.
    let (modes, thresholds) =
        (node.texts("nodes_modes")?.unwrap_or_default(), numbers(node, "nodes_values")?);
    require!(
        thresholds.len() == modes.len(),
        "it has {} thresholds for {} nodes",
        thresholds.len(),
        modes.len()
    );
    let [trees, ids] = lists(node, ["nodes_treeids", "nodes_nodeids"], modes.len())?;
    // Some converters give a leaf links and a feature of -1.
    let [features, fails, holds, missing] =
        ["nodes_featureids", "nodes_falsenodeids", "nodes_truenodeids", "nodes_missing_value_tracks_true"]
            .map(|name| node.ints(name).map(Option::unwrap_or_default));
    let (features, links, missing) = (features?, [fails?, holds?], missing?);
    require!(
        links.iter().chain([&features]).all(|list| list.len() == modes.len()),
        "its lists of nodes differ in length"
    );

    let (mut forest, mut nodes, mut started, mut branches) =
        (Forest::default(), FxHashMap::default(), FxHashSet::default(), Vec::new());
    for (at, mode) in modes.iter().enumerate() {
        let own = if mode == "LEAF" {
            forest.leaves.push(Vec::new());
            Node::Leaf(forest.leaves.len() - 1)
        } else {
            branches.push(at);
            Node::Branch(branches.len() - 1)
        };
        require!(
            nodes.insert((trees[at], ids[at]), own).is_none(),
            "tree {} has node {} twice",
            trees[at],
            ids[at]
        );
        forest.roots.extend(started.insert(trees[at]).then_some(own));
    }
    let find = |tree: usize, id: usize| {
        nodes.get(&(tree, id)).copied().ok_or_else(|| invalid!("tree {tree} has no node {id}"))
    };
    for at in branches {
        let mode = MODES[..MEMBER]
            .iter()
            .position(|name| *name == modes[at])
            .ok_or_else(|| unsupported_value("nodes_modes", &modes[at]))?;
        let next = [find(trees[at], links[0][at] as usize)?, find(trees[at], links[1][at] as usize)?];
        let holds_for_nan = missing.get(at).is_some_and(|&flag| flag != 0);
        forest.branches.push(Branch {
            feature: features[at] as usize,
            mode,
            threshold: thresholds[at],
            next,
            holds_for_nan,
        });
    }

    let weights = numbers(node, &format!("{voter}_weights"))?;
    let names = ["treeids", "nodeids", "ids"].map(|name| format!("{voter}_{name}"));
    let [trees, ids, targets] = lists(node, names.each_ref().map(String::as_str), weights.len())?;
    for (at, &weight) in weights.iter().enumerate() {
        if let Node::Leaf(leaf) = find(trees[at], ids[at])? {
            forest.leaves[leaf].push((targets[at], weight));
        }
    }
    Ok(forest)
}

fn aggregated(
    b: &mut Builder<'_>,
    node: &Request,
    forest: Forest,
    targets: usize,
    aggregate: &str,
) -> Result<TensorId, Error> {
    let combine = match aggregate {
        "SUM" | "AVERAGE" => ReduceKind::Sum,
        "MIN" => ReduceKind::Min,
        "MAX" => ReduceKind::Max,
        other => return Err(unsupported_value("aggregate_function", other)),
    };
    let dtype = if b.ty(node.input(0)?)?.dtype == DType::F64 { DType::F64 } else { DType::F32 };
    let (trees, (x, _)) = (forest.roots.len(), rows(b, node, dtype)?);
    let votes = forest.votes(b, x, targets, combine)?;
    if aggregate == "AVERAGE" { b.with_scalar(Div, votes, trees as f64) } else { Ok(votes) }
}

fn with_base(b: &mut Builder<'_>, votes: TensorId, base: &[f64]) -> Result<TensorId, Error> {
    let ty = b.ty(votes)?;
    if base.is_empty() {
        return Ok(votes);
    }
    require!(
        [1, ty.shape[1]].contains(&base.len()),
        "it has {} base values for {} scores",
        base.len(),
        ty.shape[1]
    );
    b.table(ty.dtype, [base.len()], |at| base[at]).and_then(|base| b.apply(Add, &[votes, base]))
}

fn classifier(b: &mut Builder<'_>, node: &Request) -> Result<Vec<TensorId>, Error> {
    let (labels, mut forest, base) =
        (labels(node, "classlabels_int64s")?, listed_forest(node, "class")?, numbers(node, "base_values")?);
    let voted: FxHashSet<_> = forest.leaves.iter().flatten().map(|&(class, _)| class).collect();
    let scores = if (labels.len(), voted.len()) == (2, 1) {
        // The one score is that of the second class, whichever class the leaves name.
        let is_probability = forest.leaves.iter().flatten().all(|&(_, weight)| weight >= 0.0)
            && matches!(node.text("post_transform", "NONE")?, "NONE" | "PROBIT");
        forest.leaves.iter_mut().flatten().for_each(|(class, _)| *class = 0);
        let votes = aggregated(b, node, forest, 1, "SUM")?;
        let second = with_base(b, votes, &base[base.len().saturating_sub(1)..])?;
        of_two_classes(b, second, is_probability)?
    } else {
        aggregated(b, node, forest, labels.len(), "SUM").and_then(|votes| with_base(b, votes, &base))?
    };
    Ok(vec![
        best(b, scores, &labels)?,
        transformed(b, node, scores).and_then(|scores| b.convert(scores, DType::F32))?,
    ])
}

/// The form whose nodes are named by their positions.
fn ensemble(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    node.attribute("nodes_hitrates");
    let tensor = |name: &str| {
        Ok::<Vec<_>, Error>(required(node.tensor(name)?, name)?.scalars().map(Scalar::to_f64).collect())
    };
    let (modes, thresholds, weights) =
        (tensor("nodes_modes")?, tensor("nodes_splits")?, tensor("leaf_weights")?);
    require!(
        thresholds.len() == modes.len(),
        "it has {} thresholds for {} nodes",
        thresholds.len(),
        modes.len()
    );
    let names = [
        "nodes_featureids",
        "nodes_falsenodeids",
        "nodes_falseleafs",
        "nodes_truenodeids",
        "nodes_trueleafs",
    ];
    let ([features, fails, fails_to_leaf, holds, holds_to_leaf], [targets]) =
        (lists(node, names, modes.len())?, lists(node, ["leaf_targetids"], weights.len())?);
    let missing = list(node, "nodes_missing_value_tracks_true")?;
    let members =
        node.attribute("membership_values").map_or(Ok(Vec::new()), |_| tensor("membership_values"))?;

    let (mut forest, mut sets, mut further) =
        (Forest::default(), members.split(|member| member.is_nan()), Vec::new());
    for (at, &mode) in modes.iter().enumerate() {
        require!((0.0..MODES.len() as f64).contains(&mode), "a node has the mode {mode}");
        let link = |is_leaf: usize, id: usize| if is_leaf != 0 { Node::Leaf(id) } else { Node::Branch(id) };
        let next = [link(fails_to_leaf[at], fails[at]), link(holds_to_leaf[at], holds[at])];
        let holds_for_nan = missing.get(at).is_some_and(|&flag| flag != 0);
        let mut branch = Branch {
            feature: features[at],
            mode: mode as usize,
            threshold: thresholds[at],
            next,
            holds_for_nan,
        };
        if branch.mode == MEMBER {
            // Each member is tested by a branch of its own, which leads to that of the next if it fails.
            let set = sets.next().ok_or_else(|| invalid!("a test of membership has no set"))?;
            branch.threshold = set.first().copied().unwrap_or(f64::NAN);
            for &threshold in set.iter().skip(1) {
                further.push(Branch { threshold, ..branch });
                branch.next[0] = Node::Branch(modes.len() + further.len() - 1);
            }
        }
        forest.branches.push(branch);
    }
    forest.branches.extend(further);
    forest.roots = list(node, "tree_roots")?.into_iter().map(Node::Branch).collect();
    forest.leaves = targets.into_iter().zip(weights).map(|vote| vec![vote]).collect();

    let named = |attribute: &str, names: &[&'static str], default: i64| {
        let number = node.int(attribute)?.unwrap_or(default);
        names.get(number as usize).copied().ok_or_else(|| unsupported_value(attribute, &number.to_string()))
    };
    let votes = aggregated(
        b,
        node,
        forest,
        count(node, "n_targets", None)?,
        named("aggregate_function", &AGGREGATES, 1)?,
    )?;
    post_transform(b, named("post_transform", &TRANSFORMS, 0)?, votes)
        .and_then(|scores| b.convert(scores, b.ty(node.input(0)?)?.dtype))
}
