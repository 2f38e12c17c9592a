//! Helpers that build and query the region maps of ops.

use ir_core::Shape;
use regions::{Reads, RegionMap};

use crate::Signature;

/// The map from an input to the first output, by one rule for each axis of the input.
pub(crate) fn by_axis(
    signature: &Signature<'_>,
    input: usize,
    rule: impl Fn(usize) -> Reads,
) -> Option<RegionMap> {
    let shape = &signature.inputs().get(input)?.shape;
    RegionMap::reads(shape, &signature.outputs().first()?.shape, (0..shape.len()).map(rule)).ok()
}

/// The map that an op's [rules](crate::Operator::reads) give, if it has one for each axis.
pub(crate) fn by_rules(
    signature: &Signature<'_>,
    input: usize,
    reads: &dyn Fn(usize) -> Option<Reads>,
) -> Option<RegionMap> {
    let rank = signature.inputs().get(input)?.shape.len();
    let rules = (0..rank).map(reads).collect::<Option<Vec<_>>>()?;
    by_axis(signature, input, |axis| rules[axis])
}

/// The rule for an input that broadcasts to the output, except that the axes in `whole` are read whole.
pub(crate) fn broadcasting(signature: &Signature<'_>, input: usize, axis: usize, whole: &[usize]) -> Reads {
    let added = signature.outputs()[0].shape.len() - signature.inputs()[input].shape.len();
    if whole.contains(&axis) { Reads::All } else { Reads::Same(axis + added) }
}

/// The map of an input that broadcasts to the output.
pub(crate) fn elementwise(signature: &Signature<'_>, input: usize) -> Option<RegionMap> {
    by_axis(signature, input, |axis| broadcasting(signature, input, axis, &[]))
}

/// An op's map or, if it has none, the map in which each output element reads the whole input.
pub(crate) fn or_everything(
    map: Option<RegionMap>,
    signature: &Signature<'_>,
    input: usize,
    output: usize,
) -> RegionMap {
    map.unwrap_or_else(|| {
        RegionMap::everything(&signature.inputs()[input].shape, &signature.outputs()[output].shape)
    })
}

/// The output axis whose index `i` reads only index `i` of the input's `axis`.
pub(crate) fn batch_axis(
    signature: &Signature<'_>,
    input: usize,
    axis: usize,
    map: &dyn Fn() -> Option<RegionMap>,
) -> Option<usize> {
    let (source, target) = (&signature.inputs().get(input)?.shape, &signature.outputs().first()?.shape);
    let len = *source.get(axis)?;
    let index_along = |shape: &Shape, axis: usize| {
        RegionMap::reads(
            shape,
            [len],
            (0..shape.len()).map(|other| if other == axis { Reads::Same(0) } else { Reads::All }),
        )
        .ok()
    };
    let reached =
        index_along(source, axis)?.inverse().then(&or_everything(map(), signature, input, 0)).ok()?;
    let follows = |&candidate: &usize| {
        let indices = index_along(target, candidate).and_then(|index| reached.then(&index).ok());
        indices.is_some_and(|indices| indices.same_pairs(&RegionMap::identity([len])) == Some(true))
    };
    // Several axes of length one fit alike, so the one in the same place goes first.
    let candidates = [axis].into_iter().chain(0..target.len());
    candidates.filter(|&candidate| target.get(candidate) == Some(&len)).find(follows)
}
