//! From trees as their attributes describe them to the tables of a [`TreeEnsemble`].

use ir_core::{DType, Data, TensorId};
use reference::Function::Equal;
use reference::{ReduceKind, TreeEnsemble};

use crate::error::{invalid, require};
use crate::{Builder, Error};

/// The names of the tests that a branch can make, in the order of their numbers.
pub(super) const MODES: [&str; 7] =
    ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "BRANCH_MEMBER"];
const NOT_EQUAL: usize = 5;
pub(super) const MEMBER: usize = 6;

/// A branch or a leaf, by its position among those.
#[derive(Clone, Copy)]
pub(super) enum Node {
    Branch(usize),
    Leaf(usize),
}

#[derive(Clone, Copy)]
pub(super) struct Branch {
    pub(super) feature: usize,
    /// A position in [`MODES`]. A test of membership has one member.
    pub(super) mode: usize,
    pub(super) threshold: f64,
    /// Where it leads if the test fails, and if it holds.
    pub(super) next: [Node; 2],
    /// Whether the test holds for NaN.
    pub(super) holds_for_nan: bool,
}

#[derive(Default)]
pub(super) struct Forest {
    pub(super) roots: Vec<Node>,
    pub(super) branches: Vec<Branch>,
    /// The targets that each leaf votes for, with its weights.
    pub(super) leaves: Vec<Vec<(usize, f64)>>,
}

impl Branch {
    /// The values of this type for which the test holds, or for a test of inequality those for which it fails.
    fn bounds(&self, dtype: DType) -> [f64; 2] {
        let (t, narrow) = (self.threshold, self.threshold as f32);
        let [below, above] = match dtype {
            DType::F64 => [t.next_down(), t.next_up()],
            _ => [
                if f64::from(narrow) < t { narrow } else { narrow.next_down() },
                if f64::from(narrow) > t { narrow } else { narrow.next_up() },
            ]
            .map(f64::from),
        };
        // Nothing lies beyond an infinity, and no value is inside a bound of NaN.
        let [below, above] = [below, above].map(|own| if own == t { f64::NAN } else { own });
        let is_held = dtype == DType::F64 || f64::from(narrow) == t;
        let [most, least] = if is_held { [t, t] } else { [below, above] };
        match self.mode {
            0 => [f64::NEG_INFINITY, most],
            1 => [f64::NEG_INFINITY, below],
            2 => [least, f64::INFINITY],
            3 => [above, f64::INFINITY],
            _ => [least, most],
        }
    }
}

impl Forest {
    /// The most branches on the way to a leaf. It refuses a link to nothing, and a cycle.
    fn depth(&self) -> Result<usize, Error> {
        let links = || self.branches.iter().flat_map(|branch| &branch.next);
        let mut parents = vec![0usize; self.branches.len()];
        let exists = |node: &Node| match *node {
            Node::Branch(at) => at < self.branches.len(),
            Node::Leaf(at) => at < self.leaves.len(),
        };
        require!(links().chain(&self.roots).all(exists), "a tree names a node that does not exist");
        let branches = |nodes: &[Node]| {
            nodes
                .iter()
                .filter_map(|&node| if let Node::Branch(at) = node { Some(at) } else { None })
                .collect::<Vec<_>>()
        };
        self.branches.iter().flat_map(|branch| branches(&branch.next)).for_each(|child| parents[child] += 1);
        let (mut level, mut depth): (Vec<_>, _) =
            ((0..parents.len()).filter(|&at| parents[at] == 0).collect(), 0);
        while !level.is_empty() {
            let children = level.iter().flat_map(|&at| branches(&self.branches[at].next));
            level = children
                .filter(|&child| {
                    parents[child] -= 1;
                    parents[child] == 0
                })
                .collect();
            depth += 1;
        }
        require!(parents.iter().all(|&count| count == 0), "a tree has a cycle");
        Ok(depth)
    }

    /// The combined votes of the trees for each row of `x`, with zero for a target that gets none.
    pub(super) fn votes(
        mut self,
        b: &mut Builder<'_>,
        x: TensorId,
        targets: usize,
        combine: ReduceKind,
    ) -> Result<TensorId, Error> {
        let (dtype, [_, features], depth) = (b.ty(x)?.dtype, b.lens(x, "X")?, self.depth()?);
        if let Some(branch) = self.branches.iter().find(|branch| branch.feature >= features) {
            return Err(invalid!(
                "a tree tests feature {}, but its input has only {features}",
                branch.feature
            ));
        }
        require!(
            self.leaves.iter().flatten().all(|&(target, _)| target < targets),
            "a leaf votes for none of its {targets} targets"
        );
        let nothing = combine.identity(dtype).to_f64();
        self.leaves.iter_mut().for_each(|votes| votes.retain(|&(_, weight)| weight != nothing));

        let (leaves, width) = (self.leaves.len(), self.leaves.iter().map(Vec::len).max().unwrap_or(0));
        let number = |node: Node| match node {
            Node::Leaf(at) => at as u32,
            Node::Branch(at) => (leaves + at) as u32,
        };
        let links = self.branches.iter().flat_map(|branch| {
            let ([fails, holds], is_negated) = (branch.next.map(number), branch.mode == NOT_EQUAL);
            let [outside, inside] = if is_negated { [holds, fails] } else { [fails, holds] };
            [
                branch.feature as u32,
                outside,
                inside,
                if branch.holds_for_nan || is_negated { holds } else { fails },
            ]
        });
        let vote = |at: usize| self.leaves[at / width].get(at % width).copied().unwrap_or((0, nothing));
        let inputs = [
            x,
            b.constant(Data::vector(self.roots.iter().copied().map(number).collect())),
            b.constant(Data::new([self.branches.len(), 4], links.collect())?),
            b.table(dtype, [self.branches.len(), 2], |at| self.branches[at / 2].bounds(dtype)[at % 2])?,
            b.table(DType::U32, [leaves, width], |at| vote(at).0 as i64)?,
            b.table(dtype, [leaves, width], |at| vote(at).1)?,
        ];
        let votes = b.apply(TreeEnsemble { targets, depth, combine }, &inputs)?;
        if combine == ReduceKind::Sum {
            return Ok(votes);
        }
        b.with_scalar(Equal, votes, nothing).and_then(|has_none| b.except_where(has_none, votes))
    }
}
