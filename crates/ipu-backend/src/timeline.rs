//! Following a stage's calls, branches and loops to its steps.

use crate::{Action, Cycles, Program};

impl Program {
    /// The steps of a stage's body, in order. Those of a function come at each call, and those of both sides of a branch
    /// and of a loop's body come once. None if there is no such stage.
    pub fn steps_of(&self, stage: usize) -> impl Iterator<Item = usize> {
        self.profile(stage).into_iter().map(|(step, _)| step)
    }

    /// The same steps, with an estimate of what each takes for one micro-batch, over all the trips of its loops.
    ///
    /// The quicker side of a branch counts for nothing, and a loop that ends on a condition for one trip.
    pub fn profile(&self, stage: usize) -> Vec<(usize, Cycles)> {
        self.stages.get(stage).map_or(Vec::new(), |stage| self.profile_of(&stage.body))
    }

    fn profile_of(&self, actions: &[Action]) -> Vec<(usize, Cycles)> {
        let (mut rows, alone) = (Vec::new(), |step: usize| (step, self.steps[step].cycles));
        let inner = |function: usize| self.profile_of(&self.functions[function]);
        let times = |own: Vec<(usize, Cycles)>, count| {
            own.into_iter().map(move |(step, cycles)| (step, cycles.times(count)))
        };
        for &action in actions {
            match action {
                Action::Step(step) | Action::Ring { first: step, .. } => rows.push(alone(step)),
                Action::Call(function) => rows.extend(inner(function)),
                Action::Repeat { trips, body } => rows.extend(times(inner(body), trips as u64)),
                Action::While { test, body } => rows.extend([alone(test)].into_iter().chain(inner(body))),
                Action::If { test, branches } => {
                    let [then, otherwise] = branches.map(inner);
                    let total = |own: &[(usize, Cycles)]| own.iter().map(|row| row.1).sum::<Cycles>().total();
                    let takes_first = u64::from(total(&then) >= total(&otherwise));
                    rows.push(alone(test));
                    rows.extend(times(then, takes_first).chain(times(otherwise, 1 - takes_first)));
                }
            }
        }
        rows
    }

    /// Adds the steps in an order that shows which variables are ever live together.
    ///
    /// A loop's body comes twice, so that whatever the next trip reads is live throughout the first. The loops within the
    /// second copy would show nothing new, and so come once.
    pub(crate) fn unroll(&self, actions: &[Action], repeats: bool, timeline: &mut Vec<usize>) {
        let trips = |test: Option<usize>, body: usize, timeline: &mut Vec<usize>| {
            for &inner_repeats in if repeats { &[true, false][..] } else { &[false] } {
                timeline.extend(test);
                self.unroll(&self.functions[body], inner_repeats, timeline);
            }
            timeline.extend(test);
        };
        for &action in actions {
            match action {
                Action::Step(step) | Action::Ring { first: step, .. } => timeline.push(step),
                Action::Call(function) => self.unroll(&self.functions[function], repeats, timeline),
                Action::Repeat { body, .. } => trips(None, body, timeline),
                Action::While { test, body } => trips(Some(test), body, timeline),
                Action::If { test, branches } => {
                    timeline.push(test);
                    branches
                        .iter()
                        .for_each(|&branch| self.unroll(&self.functions[branch], repeats, timeline));
                }
            }
        }
    }
}
