//! Adding up the ranks' gradients while the backward pass goes on.
//!
//! The gradients are taken from the last weight to the first, as the backward pass finishes them, and cut into buckets. A bucket is
//! copied out and started once the last step that writes to it has run.

use std::collections::BTreeMap;
use std::ops::Range;

use ir_core::DType;
use mpi::{Bucket, Combine, World};
use runtime::{Memory, Program};

use super::ranks::combine;
use crate::Error;

/// Large enough to hide a network's latency, and small enough that the last one is soon done.
const BUCKET_BYTES: usize = 2 << 20;
const UNDER_WAY: usize = 4;

#[derive(Debug)]
struct Contents {
    combine: Combine,
    /// In the engine's memory.
    pieces: Vec<Range<usize>>,
    bytes: usize,
    last_step: usize,
}

#[derive(Debug)]
pub(super) struct Buckets {
    all: Vec<Contents>,
    buffers: [Bucket; UNDER_WAY],
    /// The numbers of those that are under way.
    active: Range<usize>,
}

impl Buckets {
    /// The most that they take, with as much again for the library.
    pub(super) const MEMORY_BYTES: usize = 2 * UNDER_WAY * BUCKET_BYTES;

    /// `sums` has the type and the place of each gradient that `program` adds to.
    pub(super) fn new(world: &'static World, program: &Program, sums: &[(DType, Range<usize>)]) -> Self {
        let mut last_steps: BTreeMap<_, _> =
            sums.iter().map(|(_, bytes)| (bytes.end, (bytes.start, 0))).collect();
        for (number, step) in program.main.steps().enumerate() {
            for written in
                step.outputs.iter().filter(|own| own.view.memory == Memory::Arena).map(|own| own.view.bytes())
            {
                let touched = last_steps
                    .range_mut(written.start + 1..)
                    .take_while(|(_, (start, _))| *start < written.end);
                touched.for_each(|(_, (_, last))| *last = number);
            }
        }
        let mut all = Vec::<Contents>::new();
        for (dtype, bytes) in sums.iter().rev() {
            let (combine, mut rest) = (combine(Some(*dtype)), bytes.clone());
            while !rest.is_empty() {
                let Some(open) =
                    all.last_mut().filter(|open| open.combine == combine && open.bytes < BUCKET_BYTES)
                else {
                    all.push(Contents { combine, pieces: Vec::new(), bytes: 0, last_step: 0 });
                    continue;
                };
                let len = rest.len().min(BUCKET_BYTES - open.bytes);
                open.pieces.push(rest.start..rest.start + len);
                (open.bytes, open.last_step, rest.start) =
                    (open.bytes + len, open.last_step.max(last_steps[&bytes.end].1), rest.start + len);
            }
        }
        let largest = all.iter().map(|own| own.bytes).max().unwrap_or(0);
        Self { all, buffers: std::array::from_fn(|_| Bucket::new(world, largest)), active: 0..0 }
    }

    /// Takes in the buckets that are done, and starts those that are ready. It never waits.
    pub(super) fn after_step(&mut self, step: usize, memory: &mut [u8]) -> Result<(), Error> {
        while !self.active.is_empty() && self.buffers[self.active.start % UNDER_WAY].is_done()? {
            self.take_oldest(memory)?;
        }
        while let Some(next) = self
            .all
            .get(self.active.end)
            .filter(|next| next.last_step <= step && self.active.len() < UNDER_WAY)
        {
            let buffer = &mut self.buffers[self.active.end % UNDER_WAY];
            let mut rest = buffer.bytes()?;
            for piece in &next.pieces {
                rest.split_off_mut(..piece.len())
                    .expect("it holds the largest")
                    .copy_from_slice(&memory[piece.clone()]);
            }
            buffer.start(next.combine, next.bytes)?;
            self.active.end += 1;
        }
        Ok(())
    }

    /// Leaves the total of every gradient in the memory.
    pub(super) fn finish(&mut self, memory: &mut [u8]) -> Result<(), Error> {
        while self.active.start < self.all.len() {
            self.after_step(usize::MAX, memory)?;
            self.take_oldest(memory)?;
        }
        self.active = 0..0;
        Ok(())
    }

    fn take_oldest(&mut self, memory: &mut [u8]) -> Result<(), Error> {
        let Some(number) = self.active.next() else { return Ok(()) };
        let mut rest = &*self.buffers[number % UNDER_WAY].bytes()?;
        for piece in &self.all[number].pieces {
            memory[piece.clone()]
                .copy_from_slice(rest.split_off(..piece.len()).expect("it holds the largest"));
        }
        Ok(())
    }
}
