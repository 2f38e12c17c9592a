//! Boxes of a tensor's elements.

use std::ops::Range;

/// One range for each axis.
pub(super) type Block = Vec<Range<usize>>;

pub(super) fn count(block: &Block) -> usize {
    block.iter().map(Range::len).product()
}

pub(super) fn with_range(block: &Block, axis: usize, range: Range<usize>) -> Block {
    let mut block = block.clone();
    block[axis] = range;
    block
}

pub(super) fn meet(a: &Block, b: &Block) -> bool {
    a.iter().zip(b).all(|(a, b)| a.start < b.end && b.start < a.end)
}

pub(super) fn contains(outer: &Block, inner: &Block) -> bool {
    outer.iter().zip(inner).all(|(outer, inner)| outer.start <= inner.start && inner.end <= outer.end)
}

pub(super) fn hull(a: &Block, b: &Block) -> Block {
    a.iter().zip(b).map(|(a, b)| a.start.min(b.start)..a.end.max(b.end)).collect()
}

/// `inner`, counted from the corner of `outer`.
pub(super) fn relative(inner: &Block, outer: &Block) -> Block {
    inner.iter().zip(outer).map(|(inner, outer)| inner.start - outer.start..inner.end - outer.start).collect()
}

/// The axis on which two blocks differ, if there is just one.
pub(super) fn differing_axis(a: &Block, b: &Block) -> Option<usize> {
    let mut axes = (0..a.len()).filter(|&axis| a[axis] != b[axis]);
    axes.next().filter(|_| axes.next().is_none())
}
