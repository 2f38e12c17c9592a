//! A plan as plain data, and a replay of it that tracks what every byte holds.

use std::collections::BTreeSet;
use std::ops::Range;

use checker::{Place, Selection, Step, Trace};

/// A place (in bytes) or, with a size of 1, a selection.
#[derive(Clone, Debug)]
pub(crate) struct Grid {
    pub offset: usize,
    pub size: usize,
    pub dims: Vec<usize>,
    pub strides: Vec<isize>,
}

impl Grid {
    /// Of each element, in row-major order.
    pub(crate) fn addresses(&self) -> Vec<isize> {
        self.dims.iter().zip(&self.strides).fold(vec![self.offset as isize], |outer, (&len, &stride)| {
            let row = |start| (0..len as isize).map(move |i| start + i * stride * self.size as isize);
            outer.into_iter().flat_map(row).collect()
        })
    }

    fn bytes(&self) -> Vec<usize> {
        self.addresses().into_iter().flat_map(|start| start as usize..start as usize + self.size).collect()
    }

    fn selection(&self) -> Selection {
        Selection::strided(self.offset, &self.strides)
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Event {
    Step { reads: Vec<usize>, writes: Vec<usize>, in_place: Vec<(usize, usize)>, scratch: Range<usize> },
    View { view: usize, source: usize, selection: Grid },
    Join { joined: usize, parts: Vec<(usize, Grid)> },
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Plan {
    pub arena: usize,
    pub places: Vec<Grid>,
    pub given: Vec<usize>,
    pub events: Vec<Event>,
    pub kept: Vec<usize>,
}

impl Plan {
    pub(crate) fn trace(&self) -> Trace {
        let mut trace = Trace::new(self.arena);
        let place = |grid: &Grid| Place::strided(grid.offset, grid.size, &grid.dims, &grid.strides);
        let ids: Vec<_> = self.places.iter().map(|grid| trace.value(place(grid))).collect();
        self.given.iter().for_each(|&value| trace.given(ids[value]));
        self.kept.iter().for_each(|&value| trace.keep(ids[value]));
        for event in &self.events {
            match event {
                Event::Step { reads, writes, in_place, scratch } => {
                    let step = reads.iter().fold(Step::new(), |step, &read| step.read(ids[read]));
                    let step = writes.iter().fold(step, |step, &write| step.write(ids[write]));
                    let step = in_place.iter().fold(step, |step, &(w, r)| step.overwrite(ids[w], ids[r]));
                    trace.step(step.scratch(scratch.clone()));
                }
                Event::View { view, source, selection } => {
                    trace.view(ids[*view], ids[*source], selection.selection());
                }
                Event::Join { joined, parts } => {
                    trace.join(ids[*joined], parts.iter().map(|(part, grid)| (ids[*part], grid.selection())));
                }
            }
        }
        trace
    }

    pub(crate) fn is_right(&self) -> bool {
        let legal = |grid: &Grid| {
            let inside = |start: isize| start >= 0 && start as usize + grid.size <= self.arena;
            grid.addresses().into_iter().all(|start| inside(start) && start % grid.size as isize == 0)
        };
        let meanings = vec![Vec::new(); self.places.len()];
        self.places.iter().all(legal)
            && Replay { plan: self, memory: vec![0; self.arena], meanings, fresh: 0 }.run().is_some()
    }
}

/// Every byte that is ever written gets a number of its own.
struct Replay<'a> {
    plan: &'a Plan,
    memory: Vec<usize>,
    /// What each byte of each value should hold.
    meanings: Vec<Vec<usize>>,
    fresh: usize,
}

fn require(holds: bool) -> Option<()> {
    holds.then_some(())
}

impl Replay<'_> {
    fn run(&mut self) -> Option<()> {
        let places = &self.plan.places;
        self.write(&self.plan.given, 0..0)?;
        for event in &self.plan.events {
            match event {
                Event::Step { reads, writes, in_place, scratch } => {
                    self.read(reads)?;
                    for &(write, read) in in_place {
                        require(places[write].bytes() == places[read].bytes())?;
                        require(places[write].addresses() == places[read].addresses())?;
                    }
                    self.write(writes, scratch.clone())?;
                    self.read(reads.iter().filter(|&&read| in_place.iter().all(|pair| pair.1 != read)))?;
                }
                Event::View { view, source, selection } => {
                    let bytes = self.select(*view, *source, selection)?;
                    self.meanings[*view] = bytes.iter().map(|&byte| self.meanings[*source][byte]).collect();
                }
                Event::Join { joined, parts } => {
                    let mut meaning = vec![None; places[*joined].bytes().len()];
                    for (part, selection) in parts {
                        self.read([part])?;
                        for (byte, &held) in
                            self.select(*part, *joined, selection)?.iter().zip(&self.meanings[*part])
                        {
                            require(meaning[*byte].replace(held).is_none())?;
                        }
                    }
                    self.meanings[*joined] = meaning.into_iter().collect::<Option<_>>()?;
                }
            }
        }
        self.read(&self.plan.kept)
    }

    fn held(&self, value: usize) -> Vec<usize> {
        self.plan.places[value].bytes().into_iter().map(|byte| self.memory[byte]).collect()
    }

    fn read<'v>(&self, values: impl IntoIterator<Item = &'v usize>) -> Option<()> {
        require(values.into_iter().all(|&value| self.held(value) == self.meanings[value]))
    }

    fn write(&mut self, values: &[usize], scratch: Range<usize>) -> Option<()> {
        let mut seen = BTreeSet::new();
        for byte in values.iter().flat_map(|&value| self.plan.places[value].bytes()).chain(scratch) {
            require(seen.insert(byte))?;
            self.fresh += 1;
            *self.memory.get_mut(byte)? = self.fresh;
        }
        for &value in values {
            self.meanings[value] = self.held(value);
        }
        Some(())
    }

    /// Which of `whole`'s bytes each of `part`'s stands for, if it is at the same address.
    fn select(&self, part: usize, whole: usize, selection: &Grid) -> Option<Vec<usize>> {
        let (part, whole) = (&self.plan.places[part], &self.plan.places[whole]);
        let indices = selection.addresses();
        require(indices.iter().all(|&index| (0..whole.addresses().len() as isize).contains(&index)))?;
        let bytes: Vec<_> =
            indices.iter().flat_map(|&i| i as usize * whole.size..(i as usize + 1) * whole.size).collect();
        let addresses = whole.bytes();
        require(bytes.iter().map(|&byte| addresses[byte]).eq(part.bytes()))?;
        Some(bytes)
    }
}
