//! From a saved program to an executable.

use alloc::boxed::Box;
use alloc::string::ToString;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;
use std::num::NonZero;
use std::sync::PoisonError;

use bytes::Bytes;
use kernels::{Level, Machine, Pages, ThreadPool};
use mapping::Mapping;

use super::contents::ALIGNMENT;
use super::index::Entry;
use super::reader::{Copies, ProgramFile, SavedProgram};
use crate::streaming::joined;
use crate::{CustomKernel, Error, Executable, Residency, WeightStore, load};

/// More threads would not read a file sooner, and each has a stack.
const MAX_VERIFYING_THREADS: usize = 8;

/// Keeps a block alive for as long as a segment refers to it.
struct Owner(Arc<Pages>);

impl AsRef<[u8]> for Owner {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl SavedProgram {
    /// The memory for the weights that cannot be streamed.
    pub fn least_weight_bytes(&self) -> usize {
        let resident = self
            .segments
            .iter()
            .zip(&self.program.weights)
            .filter(|(_, own)| own.residency == Residency::Resident);
        joined(resident.map(|(bytes, _)| bytes.clone()).collect(), 0).iter().map(room_for).sum()
    }

    /// The memory for the weights that it keeps, if they may take so much.
    pub fn resident_bytes(&self, room: usize) -> usize {
        let held = self.segments.iter().zip(self.streamed(room)).filter(|(_, stored)| stored.is_none());
        joined(held.map(|(bytes, _)| bytes.clone()).collect(), 0).iter().map(room_for).sum()
    }

    /// The size of the others.
    pub fn streamed_bytes(&self, room: usize) -> usize {
        let streamed = self.segments.iter().zip(self.streamed(room)).filter(|(_, stored)| stored.is_some());
        streamed.fold(0, |total, (bytes, _)| total.saturating_add(bytes.len()))
    }

    /// The room that keeps the weights which the plan does, and no others.
    fn planned_room(&self) -> usize {
        let cached = self
            .segments
            .iter()
            .zip(&self.program.weights)
            .filter(|(_, own)| matches!(own.residency, Residency::Cached(_)));
        cached.fold(self.least_weight_bytes(), |room, (bytes, _)| room.saturating_add(room_for(bytes)))
    }

    /// The offset of each segment that is streamed, if the others may take so much.
    fn streamed(&self, room: usize) -> Vec<Option<usize>> {
        let (weights, mut room) = (&self.program.weights, room.saturating_sub(self.least_weight_bytes()));
        let (mut order, mut stored) = (Vec::from_iter(0..weights.len()), alloc::vec![None; weights.len()]);
        // Room that the plan did not expect goes to the smallest, whose loads cost the most for each byte.
        order.sort_by_key(|&segment| (weights[segment].residency, weights[segment].bytes));
        for segment in order {
            match (weights[segment].residency, room.checked_sub(room_for(&self.segments[segment]))) {
                (Residency::Resident, _) => {}
                (_, Some(left)) => room = left,
                _ => stored[segment] = Some(self.segments[segment].start),
            }
        }
        stored
    }
}

/// A copy keeps its offset's place within a cache line.
fn room_for(bytes: &Range<usize>) -> usize {
    (bytes.start % ALIGNMENT + bytes.len()).next_multiple_of(ALIGNMENT)
}

impl ProgramFile {
    /// Compares the file's checksums, checks the program of an entry point, and prepares it for this processor.
    ///
    /// The weights are mapped, unless it has a [limit](Entry::memory_limit): then those that it planned to keep are
    /// read, and the others are streamed. A file whose weights are packed for other kernels than this build's is first
    /// [rewritten](Self::retarget), in memory or under a limit to a temporary file.
    ///
    /// # Errors
    /// If the file is damaged, or this processor lacks the program's instruction set.
    pub fn load(&self, entry: usize) -> Result<Executable, Error> {
        self.load_with(entry, Vec::new(), &mut |saved| {
            Ok(self.entries()[entry].memory_limit.map(|_| saved.planned_room()))
        })
    }

    /// The same, with kernels for its custom ops. `weight_room` is shown the program before anything is allocated for it.
    /// It says how much the weights may take, or `None` to map them.
    pub fn load_with<E: From<Error>>(
        &self,
        entry: usize,
        custom_kernels: Vec<Box<dyn CustomKernel>>,
        weight_room: &mut dyn FnMut(&SavedProgram) -> Result<Option<usize>, E>,
    ) -> Result<Executable, E> {
        let mut rewritten: Option<Self> = None;
        loop {
            let file = rewritten.as_ref().unwrap_or(self);
            let saved = file.program(entry)?;
            let planned = saved.program.machine.level();
            let level = if planned.is_built() { planned } else { Level::detect() };
            level.require().map_err(Error::from)?;
            let room = weight_room(&saved)?;
            let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
            let threads = cores.min(MAX_VERIFYING_THREADS).min(1 + (file.contents.body_len >> 20));
            file.contents.verify(&ThreadPool::new(threads), room.is_none())?;

            let room = room.filter(|_| file.contents.mapping.is_some());
            let stored =
                room.map_or_else(|| alloc::vec![None; saved.segments.len()], |room| saved.streamed(room));
            match (level == planned).then(|| load::main(&saved.program, &stored)) {
                None => drop(saved),
                Some(Ok(loaded)) => {
                    let weights = file.held(&saved.segments, &stored, room.is_some())?;
                    let store = Some(Arc::clone(&file.contents) as _);
                    return Ok(Executable::assemble(saved.program, loaded, weights, store, custom_kernels)?);
                }
                Some(Err(_)) if rewritten.is_none() && saved.is_outdated() => drop(saved),
                Some(Err(error)) => return Err(self.contents.refusal(error).into()),
            }
            rewritten = Some(self.rewritten(level, room.is_some())?);
        }
    }

    /// The bytes of each segment that is not streamed.
    fn held(
        &self,
        segments: &[Range<usize>],
        stored: &[Option<usize>],
        is_limited: bool,
    ) -> Result<Vec<Bytes>, Error> {
        let held = segments
            .iter()
            .zip(stored)
            .map(|(bytes, stored)| if stored.is_some() { 0..0 } else { bytes.clone() });
        match is_limited || !self.contents.bytes.as_ptr().addr().is_multiple_of(8) {
            true => self.read_resident(&Vec::from_iter(held)),
            false => Ok(held.map(|bytes| self.contents.bytes.slice(bytes)).collect()),
        }
    }

    fn rewritten(&self, level: Level, is_limited: bool) -> Result<Self, Error> {
        let change = |_: &mut Entry, machine: &mut Machine| *machine = machine.clone().with_level(level);
        let Some(path) = self.path().filter(|_| is_limited) else {
            return Self::from_bytes(self.retarget(&change, Vec::new())?.into());
        };
        let spill = mapping::spill_file(Some(path), self.contents.body_len as u64)
            .map_err(|cause| Error::Io(cause.to_string()))?;
        Self::from_mapping(
            self.contents.name.clone(),
            Mapping::of_file(path, &self.retarget(&change, spill)?)?,
        )
    }

    /// Copies of some bytes of the file. Those that overlap share one, as do those that another executable has.
    fn read_resident(&self, segments: &[Range<usize>]) -> Result<Vec<Bytes>, Error> {
        let resident = &mut *self.resident.lock().unwrap_or_else(PoisonError::into_inner);
        resident.retain(|_, (block, _)| block.strong_count() > 0);
        let find = |resident: &Copies, bytes: &Range<usize>| {
            let (start, (block, place)) = resident.range(..=bytes.start).next_back()?;
            let first = place.start + (bytes.start - start);
            (bytes.end - start <= place.len())
                .then(|| Some(Bytes::from_owner(Owner(block.upgrade()?)).slice(first..first + bytes.len())))?
        };
        let shared: Vec<_> = segments
            .iter()
            .map(|bytes| if bytes.is_empty() { Some(Bytes::new()) } else { find(resident, bytes) })
            .collect();
        let missing = joined(
            segments
                .iter()
                .zip(&shared)
                .filter(|(_, own)| own.is_none())
                .map(|(bytes, _)| bytes.clone())
                .collect(),
            0,
        );

        let (mut block, mut places, mut end) =
            (Pages::zeroed(missing.iter().map(room_for).sum())?, Vec::new(), 0);
        for bytes in &missing {
            let start = end + bytes.start % ALIGNMENT;
            self.contents.read(bytes.start, &mut block[start..][..bytes.len()])?;
            places.push(start..start + bytes.len());
            end += room_for(bytes);
        }
        self.contents.check()?;
        let block = Arc::new(block);
        let own = missing
            .iter()
            .zip(places)
            .map(|(bytes, place)| (bytes.start, (Arc::downgrade(&block), place)))
            .collect();
        let weights = segments
            .iter()
            .zip(shared)
            .map(|(bytes, shared)| shared.or_else(|| find(&own, bytes)).unwrap_or_default());
        let weights = weights.collect();
        resident.extend(own);
        Ok(weights)
    }
}
