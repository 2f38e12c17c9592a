//! The quick packer: each buffer in turn goes to the lowest offset that is free.

use smallvec::SmallVec;

use super::PackError;
use super::occupancy::Occupancy;
use super::problem::Problem;

/// The obstacles that may be stepped over: so many at first, and so many more for each buffer. With
/// none to spare a buffer goes on top of all, which keeps a crowded problem from taking quadratic time.
const FIRST_STEPS: u64 = 1 << 19;
const STEPS_PER_BUFFER: u64 = 64;

/// Taken ranges that one piece of a buffer, `low..high`, has yet to pass.
struct Obstacles<'a> {
    ahead: &'a [(i64, i64)],
    low: i64,
    high: i64,
}

pub(super) struct FirstFit<'a> {
    problem: &'a Problem,
    occupancy: Occupancy,
    offsets: Vec<i64>,
    spare_steps: u64,
}

impl<'a> FirstFit<'a> {
    pub(super) fn new(problem: &'a Problem) -> Self {
        Self {
            problem,
            occupancy: Occupancy::new(problem.sections),
            offsets: vec![0; problem.items.len()],
            spare_steps: 0,
        }
    }

    pub(super) fn offsets(&self) -> &[i64] {
        &self.offsets
    }

    /// Places the pinned buffers and then the others, which `order` lists. Returns the work done.
    pub(super) fn run(&mut self, order: &[usize]) -> Result<u64, PackError> {
        self.occupancy.clear();
        self.spare_steps = FIRST_STEPS;
        let mut work = 0;
        for (item, pin) in self.problem.items.iter().enumerate().filter_map(|(i, item)| Some((i, item.pin?)))
        {
            if self.lowest_free(item, pin, &mut work) != pin {
                return Err(PackError::PinsCollide(self.pinned_under(item), item));
            }
            self.place(item, pin);
        }
        for &item in order {
            let offset = self.lowest_free(item, 0, &mut work);
            self.place(item, offset);
        }
        Ok(work)
    }

    fn place(&mut self, item: usize, offset: i64) {
        self.offsets[item] = offset;
        for piece in self.problem.pieces_of(item) {
            self.occupancy.take(piece.sections(), offset + piece.low, offset + piece.high);
        }
    }

    fn lowest_free(&mut self, item: usize, mut offset: i64, work: &mut u64) -> i64 {
        let mut lists = SmallVec::<[Obstacles; 16]>::new();
        for piece in self.problem.pieces_of(item) {
            let (low, high) = (piece.low, piece.high);
            self.occupancy.taken_during(piece.sections(), |ahead| lists.push(Obstacles { ahead, low, high }));
        }
        *work += 150 + 40 * lists.len() as u64;
        let item = &self.problem.items[item];
        self.spare_steps += STEPS_PER_BUFFER;
        let mut steps = 0;
        loop {
            let before = offset;
            for list in &mut lists {
                if list.ahead.first().is_some_and(|&(_, end)| end <= offset + list.low) {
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
            self.problem.pieces_of(item).iter().filter_map(move |p| Some((p, pin? + p.low, pin? + p.high)))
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
