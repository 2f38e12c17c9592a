//! Plans grow by random changes. The checker and the oracle judge each change, and wrong ones are
//! dropped, so every plan judged is right or one change away from right.

use fastrand::Rng;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::oracle::{Event, Grid, Plan};

struct Grower {
    rng: Rng,
    plan: Plan,
}

fn row_major(dims: &[usize]) -> Vec<isize> {
    (0..dims.len()).map(|k| dims[k + 1..].iter().product::<usize>() as isize).collect()
}

impl Grower {
    fn rarely(&mut self) -> bool {
        self.rng.u8(..8) == 0
    }

    fn dims(&mut self) -> Vec<usize> {
        (0..self.rng.usize(..4))
            .map(|_| if self.rng.u8(..40) == 0 { 0 } else { self.rng.usize(1..6) })
            .collect()
    }

    fn wild_strides(&mut self, rank: usize) -> Vec<isize> {
        (0..rank).map(|_| self.rng.isize(-6..14)).collect()
    }

    /// Permuted, padded and reversed, or else wild.
    fn place(&mut self) -> Grid {
        let (dims, size) = (self.dims(), [1, 1, 2, 3, 4][self.rng.usize(..5)]);
        let mut strides = self.wild_strides(dims.len());
        if self.rng.u8(..3) > 0 {
            let mut axes: Vec<_> = (0..dims.len()).collect();
            self.rng.shuffle(&mut axes);
            let mut stride = self.rng.isize(1..4);
            for k in axes {
                strides[k] = if self.rarely() { -stride } else { stride };
                stride *= dims[k] as isize + isize::from(self.rarely());
            }
        }
        Grid { offset: self.rng.usize(..self.plan.arena / size) * size, size, dims, strides }
    }

    /// Adds a value, now and then a little out of place.
    fn add(&mut self, mut place: Grid) -> usize {
        if self.rarely() {
            match self.rng.usize(..place.strides.len() + 3) {
                0 => place.offset += 1,
                1 => place.offset += place.size,
                2 => place.size += 1,
                k => place.strides[k - 3] += 1,
            }
        }
        self.plan.places.push(place);
        self.plan.places.len() - 1
    }

    fn add_anywhere(&mut self) -> usize {
        let place = self.place();
        self.add(place)
    }

    /// Adds a value whose first element and its neighbours are where `selection` says.
    fn add_selected(&mut self, whole: usize, selection: &Grid) -> usize {
        let whole = &self.plan.places[whole];
        let addresses = whole.addresses();
        let at = |step| *addresses.get((selection.offset as isize + step) as usize).unwrap_or(&0);
        let strides =
            selection.strides.iter().map(|&step| (at(step) - at(0)) / whole.size as isize).collect();
        self.add(Grid {
            offset: at(0).max(0) as usize,
            size: whole.size,
            dims: selection.dims.clone(),
            strides,
        })
    }

    fn step(&mut self, known: usize) {
        let reads: Vec<_> = (0..self.rng.usize(1..3)).map(|_| self.rng.usize(..known)).collect();
        let mut writes: Vec<_> = (0..self.rng.usize(..3)).map(|_| self.add_anywhere()).collect();
        let mut in_place = Vec::new();
        if self.rng.bool() {
            let write = self.add(self.plan.places[reads[0]].clone());
            writes.push(write);
            in_place.extend((!self.rarely()).then_some((write, reads[0])));
        }
        let start = self.rng.usize(..self.plan.arena);
        let scratch = start..start + self.rng.usize(..6);
        self.plan.events.push(Event::Step { reads, writes, in_place, scratch });
    }

    fn view(&mut self, source: usize) {
        let count: usize = self.plan.places[source].dims.iter().product();
        let mut selection =
            Grid { offset: self.rng.usize(..=count), size: 1, dims: self.dims(), strides: vec![] };
        let natural = row_major(&self.plan.places[source].dims);
        selection.strides = self.wild_strides(selection.dims.len());
        match self.rng.u8(..3) {
            0 => (selection.offset, selection.strides) = (0, row_major(&selection.dims)),
            1 => {
                for stride in &mut selection.strides {
                    *stride = self.rng.choice(&natural).unwrap_or(&0) * self.rng.isize(-1..3);
                }
            }
            _ => {}
        }
        let view = self.add_selected(source, &selection);
        self.plan.events.push(Event::View { view, source, selection });
    }

    /// Two parts, side by side or interleaved along one axis, each written by a step of its own.
    fn join(&mut self) {
        let joined = self.add_anywhere();
        let dims = self.plan.places[joined].dims.clone();
        let whole = Grid { offset: 0, size: 1, strides: row_major(&dims), dims };
        let mut selections = vec![whole.clone()];
        if let Some(k) = self.rng.choice(0..whole.dims.len()) {
            let (len, cut) = (whole.dims[k], self.rng.usize(..=whole.dims[k]));
            let halves = if self.rng.bool() {
                [(0, cut, 1), (cut, len - cut, 1)]
            } else {
                [(0, len.div_ceil(2), 2), (1, len / 2, 2)]
            };
            selections.clear();
            for (start, len, step) in halves {
                let mut part = whole.clone();
                part.offset = (start + usize::from(self.rarely())) * whole.strides[k] as usize;
                part.dims[k] = len.saturating_sub(self.rarely().into());
                part.strides[k] *= step;
                selections.push(part);
            }
        }
        let parts: Vec<_> =
            selections.into_iter().map(|part| (self.add_selected(joined, &part), part)).collect();
        for &(part, _) in &parts {
            self.plan.events.push(Event::Step {
                reads: vec![],
                writes: vec![part],
                in_place: vec![],
                scratch: 0..0,
            });
        }
        self.plan.events.push(Event::Join { joined, parts });
    }

    fn change(&mut self) {
        let known = self.plan.places.len();
        let recent = self.rng.usize(known.saturating_sub(4)..known.max(1));
        match if known == 0 { 0 } else { self.rng.u8(..12) } {
            0 => {
                let value = self.add_anywhere();
                self.plan.given.push(value);
            }
            1 => self.plan.kept = vec![recent, self.rng.usize(..known)],
            2..=3 => self.join(),
            4..=7 => self.view(recent),
            _ => self.step(known),
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn agrees_with_a_replay_of_every_byte(seed: u64, arena in 40..400usize) {
        let mut grower = Grower { rng: Rng::with_seed(seed), plan: Plan { arena, ..Plan::default() } };
        let (mut right, mut wrong) = (0, 0);
        while right < 25 || wrong < 25 {
            let before = grower.plan.clone();
            grower.change();
            let verdict = grower.plan.trace().check();
            prop_assert_eq!(verdict.is_ok(), grower.plan.is_right(), "{:?} for {:?}", verdict, grower.plan);
            if verdict.is_ok() {
                right += 1;
            } else {
                wrong += 1;
                grower.plan = before;
            }
        }
    }
}
