//! Branch and bound over the sets of ops that have run.

use fastrand::Rng;
use rustc_hash::FxHashSet;

use super::dag::{Dag, Op, Side};
use super::timeline::Timeline;

/// Work that nearly always settles a problem of a few dozen ops, and is not much wasted on a large one.
pub(super) fn usual_work(dag: &Dag) -> i64 {
    10_000_000 + 2000 * dag.size() as i64
}

/// Replaces the order by better ones until its peak is at most `goal`, or `work` runs out.
/// Returns whether it has shown that no order has a lower peak. With `urgencies`, only the most
/// urgent of the ready ops may run.
pub(super) fn improve(best: &mut Timeline, goal: i64, urgencies: Option<&[usize]>, work: &mut i64) -> bool {
    let mut rng = Rng::with_seed(0);
    let keys: Vec<_> = (0..best.dag.op_count()).map(|_| rng.u128(..)).collect();
    // A set that leads nowhere under one cap does not under a lower one either.
    let mut dead_ends = FxHashSet::default();
    while best.peak() > goal {
        *work -= 4 * best.dag.size() as i64;
        match Prefix::new(best.dag, &keys, urgencies).complete(best, best.peak() - 1, &mut dead_ends, work) {
            Some(order) => *best = Timeline::new(best.dag, order),
            None => return *work >= 0,
        }
    }
    false
}

/// The first ops of an order.
struct Prefix<'a> {
    dag: &'a Dag,
    urgencies: Option<&'a [usize]>,
    order: Vec<Op>,
    /// A random number for each op. Their XOR names a set: at 128 bits, no two will share a name.
    keys: &'a [u128],
    name: u128,
    ready: Vec<Op>,
    /// By op: its predecessors that have not run.
    waiting: Vec<u32>,
    /// By buffer: its ops that have run.
    uses: Vec<usize>,
    carried: i64,
}

impl<'a> Prefix<'a> {
    fn new(dag: &'a Dag, keys: &'a [u128], urgencies: Option<&'a [usize]>) -> Self {
        let (ready, waiting, uses) =
            (vec![dag.marker(Side::Earlier)], dag.waiting(), vec![0; dag.bytes.len()]);
        Self { dag, urgencies, order: Vec::new(), keys, name: 0, ready, waiting, uses, carried: 0 }
    }

    /// Finds an order that stays within `cap`, trying ops in the order that `guide` has them.
    fn complete(
        mut self,
        guide: &Timeline,
        cap: i64,
        dead_ends: &mut FxHashSet<u128>,
        work: &mut i64,
    ) -> Option<Vec<Op>> {
        // The ops still to try at each depth. `None` stands for going back up.
        let mut agenda: Vec<Option<Op>> = Vec::new();
        while self.order.len() < self.dag.op_count() {
            if !dead_ends.contains(&self.name) {
                let level = agenda.len();
                self.list_choices(cap, &mut agenda, work);
                agenda[level..].sort_unstable_by_key(|op| op.map(|op| usize::MAX - guide.step(op)));
            }
            loop {
                *work -= 30 + self.ready.len() as i64 / 2;
                match agenda.pop().filter(|_| *work >= 0)? {
                    Some(op) => break self.push(op),
                    None => {
                        dead_ends.insert(self.name);
                        self.pop();
                    }
                }
            }
            agenda.push(None);
        }
        Some(self.order)
    }

    fn list_choices(&self, cap: i64, choices: &mut Vec<Option<Op>>, work: &mut i64) {
        let (level, forced) = (choices.len(), self.order.last().and_then(|&op| self.dag.glued[op as usize]));
        let urgency = |op: Op| self.urgencies.map(|urgencies| urgencies[op as usize]);
        let highest = self.urgencies.and_then(|_| self.ready.iter().map(|&op| urgency(op)).max()?);
        for &op in if forced.is_some() { forced.as_slice() } else { &self.ready } {
            *work -= 4 + 2 * self.dag.touched[op].len() as i64;
            let [opened, closed] = self.turnover(op);
            if self.carried + opened <= cap && urgency(op) == highest {
                // An op that fits and leaves no more live than it found is never better run later.
                if closed >= opened && self.dag.glued[op as usize].is_none() && highest.is_none() {
                    choices.truncate(level);
                    return choices.push(Some(op));
                }
                choices.push(Some(op));
            }
        }
    }

    /// The bytes that `op` would be the first to touch, and the last.
    fn turnover(&self, op: Op) -> [i64; 2] {
        self.dag.touched[op].iter().fold([0, 0], |[opened, closed], &buffer| {
            let (bytes, uses) = (self.dag.bytes[buffer as usize], self.uses[buffer as usize]);
            let is_last = uses + 1 == self.dag.users[buffer].len();
            [opened + bytes * i64::from(uses == 0), closed + bytes * i64::from(is_last)]
        })
    }

    fn push(&mut self, op: Op) {
        let [opened, closed] = self.turnover(op);
        self.carried += opened - closed;
        self.name ^= self.keys[op as usize];
        self.order.push(op);
        self.dag.touched[op].iter().for_each(|&buffer| self.uses[buffer as usize] += 1);
        if let Some(place) = self.ready.iter().position(|&other| other == op) {
            self.ready.swap_remove(place);
        }
        for &next in &self.dag.neighbours(Side::Later)[op] {
            self.waiting[next as usize] -= 1;
            if self.waiting[next as usize] == 0 {
                self.ready.push(next);
            }
        }
    }

    fn pop(&mut self) {
        let Some(op) = self.order.pop() else { return };
        self.dag.neighbours(Side::Later)[op].iter().for_each(|&next| self.waiting[next as usize] += 1);
        self.ready.retain(|&other| self.waiting[other as usize] == 0);
        self.ready.push(op);
        self.dag.touched[op].iter().for_each(|&buffer| self.uses[buffer as usize] -= 1);
        self.name ^= self.keys[op as usize];
        let [opened, closed] = self.turnover(op);
        self.carried -= opened - closed;
    }
}
