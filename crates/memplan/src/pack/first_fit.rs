//! The quick packer: each buffer in turn goes to the lowest offset that is free.

use smallvec::SmallVec;

use super::PackError;
use super::occupancy::{Occupancy, search_work};
use super::problem::Problem;

/// The obstacles that may be stepped over: so many at first, and so many more for each buffer. With
/// none to spare a buffer goes on top of all, which keeps a crowded problem from taking quadratic time.
const FIRST_STEPS: u64 = 1 << 19;
const STEPS_PER_BUFFER: u64 = 64;
/// The work that is done before a pass asks whether to go on. Most passes take less.
const UNBROKEN_WORK: u64 = 30_000_000;

/// Taken ranges that one rectangle of a buffer, `low..high`, has yet to pass.
struct Obstacles<'a> {
    ahead: &'a [(i64, i64)],
    low: i64,
    high: i64,
}

pub(super) struct FirstFit<'a> {
    problem: &'a Problem,
    occupancy: Occupancy,
    offsets: Vec<i64>,
    /// The end of the highest buffer so far.
    top: i64,
    spare_steps: u64,
}

impl<'a> FirstFit<'a> {
    pub(super) fn new(problem: &'a Problem) -> Self {
        Self {
            problem,
            occupancy: Occupancy::new(problem.sections),
            offsets: vec![0; problem.items.len()],
            top: 0,
            spare_steps: 0,
        }
    }

    pub(super) fn offsets(&self) -> &[i64] {
        &self.offsets
    }

    /// Places the pinned buffers and then the others, which `order` lists. Returns whether it got through them.
    ///
    /// `spend` is told of all the work and of how many are placed. Now and then in a long pass it says whether to go
    /// on. If not, the remaining buffers are stacked on top, so the offsets are always a packing.
    pub(super) fn run(
        &mut self,
        order: &[usize],
        mut spend: impl FnMut(u64, usize) -> bool,
    ) -> Result<bool, PackError> {
        self.occupancy.clear();
        (self.spare_steps, self.top) = (FIRST_STEPS, 0);
        let mut work = 0;
        for (item, pin) in self.problem.items.iter().enumerate().filter_map(|(i, item)| Some((i, item.pin?)))
        {
            if self.lowest_free(item, pin, &mut work) != pin {
                return Err(PackError::PinsCollide(self.pinned_under(item), item));
            }
            self.place(item, pin, &mut work);
        }
        for (turn, &item) in order.iter().enumerate() {
            if work >= UNBROKEN_WORK && !spend(std::mem::take(&mut work), turn) {
                self.problem.stack(order[turn..].iter().copied(), self.top, &mut self.offsets);
                return Ok(false);
            }
            let offset = self.lowest_free(item, 0, &mut work);
            self.place(item, offset, &mut work);
        }
        spend(work, order.len());
        Ok(true)
    }

    fn place(&mut self, item: usize, offset: i64, work: &mut u64) {
        (self.offsets[item], self.top) = (offset, self.top.max(offset + self.problem.items[item].size));
        for rectangle in self.problem.rectangles_of(item) {
            self.occupancy.take(rectangle.sections(), offset + rectangle.low, offset + rectangle.high, work);
        }
    }

    fn lowest_free(&mut self, item: usize, mut offset: i64, work: &mut u64) -> i64 {
        let mut lists = SmallVec::<[Obstacles; 16]>::new();
        for rectangle in self.problem.rectangles_of(item) {
            let (low, high) = (rectangle.low, rectangle.high);
            self.occupancy
                .taken_during(rectangle.sections(), |ahead| lists.push(Obstacles { ahead, low, high }));
        }
        *work += 150 + 40 * lists.len() as u64;
        let item = &self.problem.items[item];
        self.spare_steps += STEPS_PER_BUFFER;
        let mut steps = 0;
        loop {
            let before = offset;
            for list in &mut lists {
                if list.ahead.first().is_some_and(|&(_, end)| end <= offset + list.low) {
                    *work += search_work(list.ahead.len());
                    list.ahead =
                        &list.ahead[list.ahead.partition_point(|&(_, end)| end <= offset + list.low)..];
                }
                while let Some(&(_, end)) =
                    list.ahead.first().filter(|&&(start, _)| start < offset + list.high)
                {
                    steps += 1;
                    let passed = if steps > self.spare_steps { list.ahead.len() } else { 1 };
                    let end = end.max(list.ahead[passed - 1].1);
                    offset = item.align(offset.max(end - list.low));
                    list.ahead = &list.ahead[passed..];
                }
            }
            *work += 5 * lists.len() as u64;
            if offset == before {
                *work += 15 * steps;
                self.spare_steps = self.spare_steps.saturating_sub(steps);
                return offset;
            }
        }
    }

    /// The first pinned buffer that collides with the pinned `item`.
    fn pinned_under(&self, item: usize) -> usize {
        let placed = |item: usize| {
            let pin = self.problem.items[item].pin;
            self.problem
                .rectangles_of(item)
                .iter()
                .filter_map(move |p| Some((p, pin? + p.low, pin? + p.high)))
        };
        let collides = |&other: &usize| {
            placed(other).any(|(a, a_low, a_high)| {
                placed(item)
                    .any(|(b, low, high)| a.start < b.end && b.start < a.end && a_low < high && low < a_high)
            })
        };
        (0..item).find(collides).unwrap_or(item)
    }
}
