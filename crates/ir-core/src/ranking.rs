//! Cycle checks that cost as much as the edit, not as much as the graph.

use rustc_hash::FxHashSet;

use crate::OpId;

/// Room between the ranks of an op and its inputs' producers, for ops spliced in later.
const GAP: i128 = 1 << 32;

/// A number for each op that rises along every edge, kept so while edges are added.
///
/// An edge that already points upwards cannot close a cycle. For one that does not, only the ops
/// whose ranks are near its ends are searched and moved. [`Graph`](crate::Graph) uses this for data
/// edges; a layer with edges of its own can keep another for both kinds.
#[derive(Clone, Debug, Default)]
pub struct Ranking(Vec<i128>);

enum Search {
    /// Every op found, each after those that it leads to.
    Complete(Vec<OpId>),
    /// The path from the start to the goal.
    Reached(Vec<OpId>),
    OutOfBudget,
}

impl Ranking {
    /// The rank of `op`: lower than that of every op that must follow it.
    pub fn rank(&self, op: OpId) -> i128 {
        self.0.get(op.index()).copied().unwrap_or(0)
    }

    fn set(&mut self, op: OpId, rank: i128) {
        if self.0.len() <= op.index() {
            self.0.resize(op.index() + 1, 0);
        }
        self.0[op.index()] = rank;
    }

    /// Ranks an op that nothing follows yet.
    pub fn place(&mut self, op: OpId, predecessors: impl IntoIterator<Item = OpId>) {
        let highest = predecessors.into_iter().map(|before| self.rank(before)).max();
        self.set(op, highest.map_or(0, |rank| rank + GAP));
    }

    /// Makes room for an edge from `before` to `after`, given the edges that are ranked so far.
    ///
    /// If the edge would close a cycle, nothing changes and the error is the path that already leads
    /// from `after` to `before`, with both ends.
    pub fn admit<P: Iterator<Item = OpId>, S: Iterator<Item = OpId>>(
        &mut self,
        before: OpId,
        after: OpId,
        predecessors: impl Fn(OpId) -> P,
        successors: impl Fn(OpId) -> S,
    ) -> Result<(), Vec<OpId>> {
        // Lower the ancestors or raise the descendants, whichever are fewer.
        let mut budget = 2;
        while self.rank(before) >= self.rank(after) {
            self.shift(before, after, 1, budget, &predecessors).map_err(|mut path| {
                path.reverse();
                path
            })?;
            if self.rank(before) >= self.rank(after) {
                self.shift(after, before, -1, budget, &successors)?;
            }
            budget *= 2;
        }
        Ok(())
    }

    /// Moves `start`, and what it leads to, to just below `goal` (above, if `sign` is -1), unless
    /// that takes more than `budget` edges. They are spread out, so crowding is undone as it grows.
    fn shift<I: Iterator<Item = OpId>>(
        &mut self,
        start: OpId,
        goal: OpId,
        sign: i128,
        budget: usize,
        neighbours: impl Fn(OpId) -> I,
    ) -> Result<(), Vec<OpId>> {
        let spacing = budget as i128;
        let floor = sign * self.rank(goal) - spacing * (spacing + 2);
        match search(start, goal, budget, neighbours, |op| sign * self.rank(op) > floor) {
            Search::Reached(path) => return Err(path),
            Search::OutOfBudget => {}
            Search::Complete(found) => {
                for (position, op) in (1..).zip(found) {
                    self.set(op, sign * (sign * self.rank(op)).min(floor + spacing * position));
                }
            }
        }
        Ok(())
    }
}

fn search<I: Iterator<Item = OpId>>(
    start: OpId,
    goal: OpId,
    mut budget: usize,
    neighbours: impl Fn(OpId) -> I,
    in_range: impl Fn(OpId) -> bool,
) -> Search {
    let mut path = vec![(start, neighbours(start))];
    let (mut seen, mut found) = (FxHashSet::default(), Vec::new());
    while let Some((op, rest)) = path.last_mut() {
        if *op == goal {
            return Search::Reached(path.into_iter().map(|(op, _)| op).collect());
        }
        match rest.next() {
            None => found.extend(path.pop().map(|(op, _)| op)),
            Some(_) if budget == 0 => return Search::OutOfBudget,
            Some(next) => {
                budget -= 1;
                if in_range(next) && seen.insert(next) {
                    path.push((next, neighbours(next)));
                }
            }
        }
    }
    Search::Complete(found)
}
