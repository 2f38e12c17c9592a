//! Finding runs of ops that recur.

use std::cmp::Reverse;
use std::ops::Range;

use ir_core::OpId;
use ops::{Graph, OutlineKey};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Error;

/// What a call adds to a program, counted in ops: the copy of its arguments, and that of its results.
const CALL_COST: usize = 2;
/// How many likely runs are looked at closely in each round.
const CANDIDATES: usize = 48;
/// How many ops are compared in all, before the search settles for what it has.
const WORK_LIMIT: usize = 200_000_000;

/// How a run is wired: for each input of each op, the number of its tensor in the order first met.
type Wiring = Vec<usize>;

pub(super) struct Search<'a> {
    graph: &'a Graph,
    order: &'a [OpId],
    /// Equal for ops that one piece of code could serve. `None` for those that are taken.
    kinds: Vec<Option<usize>>,
    argument_limit: usize,
    work: usize,
}

impl<'a> Search<'a> {
    pub(super) fn new(graph: &'a Graph, order: &'a [OpId], argument_limit: usize) -> Result<Self, Error> {
        let (mut numbers, mut kinds) = (FxHashMap::default(), Vec::new());
        for &op in order {
            let (key, next) = ((OutlineKey::of(graph, op)?, graph[op].priority().to_bits()), numbers.len());
            kinds.push(Some(*numbers.entry(key).or_insert(next)));
        }
        Ok(Self { graph, order, kinds, argument_limit, work: 0 })
    }

    /// The instances of the run that saves the most, of those that are left.
    pub(super) fn take_best(&mut self) -> Option<Vec<Vec<OpId>>> {
        let found: Vec<_> = self.candidates().into_iter().map(|run| self.instances(run)).collect();
        let saved = |runs: &Vec<Range<usize>>| saving(runs.first().map_or(0, Range::len), runs.len());
        let best =
            found.into_iter().filter(|runs| saved(runs) > 0).min_by_key(|runs| Reverse(saved(runs)))?;
        best.iter().for_each(|run| self.kinds[run.clone()].fill(None));
        Some(best.into_iter().map(|run| self.order[run].to_vec()).collect())
    }

    /// Runs whose kinds come again, the likeliest first.
    fn candidates(&mut self) -> Vec<Range<usize>> {
        let mut found = Vec::new();
        for period in 1..self.kinds.len() {
            self.work += self.kinds.len() - period;
            if self.work > WORK_LIMIT {
                break;
            }
            let mut start = 0;
            for end in 0..=self.kinds.len() - period {
                let later = self.kinds.get(end + period).copied().flatten();
                if later.is_some() && later == self.kinds[end] && self.continues(start, end) {
                    continue;
                }
                let len = self.affordable_len(start..end.min(start + period));
                if len > CALL_COST + 1 {
                    found.push((Reverse(saving(len, 2.max((end - start) / period + 1))), start, len));
                }
                start = if later.is_some() && later == self.kinds[end] { end } else { end + 1 };
            }
            if found.len() > 16 * CANDIDATES {
                keep_best(&mut found);
            }
        }
        keep_best(&mut found);
        found.into_iter().map(|(_, start, len)| start..start + len).collect()
    }

    /// Whether two ops of the order are in the same stage and phase.
    fn continues(&self, start: usize, next: usize) -> bool {
        self.graph[self.order[start]].placement() == self.graph[self.order[next]].placement()
    }

    /// How much of a run can be had within the limit on arguments.
    fn affordable_len(&mut self, run: Range<usize>) -> usize {
        if run.len() <= CALL_COST + 1 {
            return 0;
        }
        self.work += 32 * run.len();
        let (mut known, mut bytes) = (FxHashSet::default(), 0usize);
        let fitting = self.order[run].iter().take_while(|&&op| {
            let arguments = self.graph[op].inputs().iter().filter(|&&input| known.insert(input));
            bytes =
                arguments.fold(bytes, |sum, &input| sum.saturating_add(self.graph[input].ty().byte_len()));
            known.extend(self.graph[op].outputs());
            bytes <= self.argument_limit
        });
        fitting.count()
    }

    /// The most runs like this one that do not overlap and are wired alike.
    fn instances(&mut self, model: Range<usize>) -> Vec<Range<usize>> {
        let mut by_wiring: Vec<(Wiring, Vec<Range<usize>>)> = Vec::new();
        let mut start = 0;
        while let Some(kinds) = self.kinds.get(start..start + model.len()) {
            let run = start..start + model.len();
            if *kinds != self.kinds[model.clone()] || !self.continues(run.start, run.end - 1) {
                start += 1;
                continue;
            }
            let wiring = self.wiring(run.clone());
            start = run.end;
            match by_wiring.iter_mut().take(CANDIDATES).find(|(known, _)| *known == wiring) {
                Some((_, runs)) => runs.push(run),
                None => by_wiring.push((wiring, vec![run])),
            }
        }
        self.work += 32 * self.kinds.len();
        by_wiring.into_iter().map(|(_, runs)| runs).min_by_key(|runs| Reverse(runs.len())).unwrap_or_default()
    }

    fn wiring(&self, run: Range<usize>) -> Wiring {
        let mut numbers = FxHashMap::default();
        let nodes = self.order[run].iter().map(|&op| &self.graph[op]);
        let tensors = nodes.flat_map(|node| node.inputs().iter().chain(node.outputs()));
        let number = |tensor| {
            let next = numbers.len();
            *numbers.entry(tensor).or_insert(next)
        };
        tensors.map(number).collect()
    }
}

fn saving(len: usize, count: usize) -> usize {
    (len * count.saturating_sub(1)).saturating_sub(CALL_COST * count)
}

fn keep_best(found: &mut Vec<(Reverse<usize>, usize, usize)>) {
    found.sort_unstable();
    found.dedup();
    found.truncate(CANDIDATES);
}
