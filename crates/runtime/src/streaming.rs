//! Weights that stay outside memory, and are copied into a step's scratch as it begins.

use alloc::borrow::Cow;
use alloc::vec::Vec;
use core::ops::Range;

use bytes::Bytes;

use crate::error::{bad_program, ensure};
use crate::{Action, Error, Memory, Program, Step};

/// Each streamed weight starts on a cache line.
const ALIGNMENT: usize = 64;

/// Where streamed weights lie, such as a file.
pub trait WeightStore: Send + Sync {
    /// Copies the bytes from an offset on. Several threads call it at once.
    fn read(&self, offset: usize, to: &mut [u8]) -> Result<(), Error>;

    /// Hints that these bytes will be read soon.
    fn read_ahead(&self, _bytes: Range<usize>) {}

    /// Succeeds if all that has been read so far is as it should be. It is asked after each run.
    fn check(&self) -> Result<(), Error> {
        Ok(())
    }
}

/// The bytes of one weight segment.
#[derive(Clone, Debug)]
pub enum Segment {
    /// They are in memory.
    Held(Bytes),
    /// They are in the store, from this offset on.
    Stored(usize),
}

impl Segment {
    pub(crate) fn offset(&self) -> Option<usize> {
        if let Self::Stored(offset) = self { Some(*offset) } else { None }
    }
}

/// The scratch that a step needs for a streamed weight of this size, besides what its action needs.
pub fn staging_bytes(segment_bytes: usize) -> usize {
    segment_bytes.checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX)
}

/// One copy from the store to the arena.
#[derive(Debug)]
pub(crate) struct Fetch {
    /// The input that it is for.
    pub(crate) position: usize,
    pub(crate) offset: usize,
    pub(crate) to: Range<usize>,
}

/// The position and the segment of each weight that a step would copy whole, if it were streamed.
pub(crate) fn whole_weights(step: &Step) -> impl Iterator<Item = (usize, usize)> {
    let inputs = step.inputs.iter().enumerate().skip(usize::from(step.action == Action::GatherRows));
    inputs.filter_map(|(position, input)| match input.view.memory {
        Memory::Weight(segment) => Some((position, segment)),
        Memory::Arena => None,
    })
}

/// A checked step as its action sees it, with the copies that come first. They take the start of its scratch.
///
/// `stored` has the offset of each segment that is in the store. A packed input keeps its view, which is no address.
pub(crate) fn staged<'a>(
    program: &Program,
    step: &'a Step,
    stored: &[Option<usize>],
) -> Result<(Cow<'a, Step>, Vec<Fetch>), Error> {
    let (mut own, mut fetches) = (Cow::Borrowed(step), Vec::new());
    for (position, segment) in whole_weights(step) {
        let (Some(offset), weight) = (stored[segment], &program.weights[segment]) else { continue };
        ensure!(step.action.bodies().is_empty(), "{} cannot stream its operands", step.label);
        let (own, room) = (own.to_mut(), staging_bytes(weight.bytes));
        ensure!(room <= own.scratch.len(), "{} has no scratch for the weights that it streams", step.label);
        let start = own.scratch.start;
        own.scratch.start += room;
        if weight.format.is_none() {
            let view = &mut own.inputs[position].view;
            (view.memory, view.offset) = (Memory::Arena, view.offset.saturating_add(start));
        }
        fetches.push(Fetch { position, offset, to: start..start + weight.bytes });
    }
    Ok((own, fetches))
}

/// The bytes of the store that a step has read ahead, with neighbours joined.
pub(crate) fn read_ahead(
    program: &Program,
    step: &Step,
    stored: &[Option<usize>],
) -> Result<Vec<Range<usize>>, Error> {
    /// To read so many bytes more costs less than to ask twice.
    const GAP: usize = 32 << 10;

    let mut ranges = Vec::new();
    for &segment in &step.read_ahead {
        let offset = stored
            .get(segment)
            .ok_or_else(|| bad_program!("{} reads ahead a weight that does not exist", step.label))?;
        ranges.extend(offset.map(|offset| offset..offset.saturating_add(program.weights[segment].bytes)));
    }
    Ok(joined(ranges, GAP))
}

/// Some ranges in order, with those that overlap or lie less than `gap` apart made one.
pub(crate) fn joined(mut ranges: Vec<Range<usize>>, gap: usize) -> Vec<Range<usize>> {
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, last| {
        let touches = next.start < last.end.saturating_add(gap);
        last.end = if touches { last.end.max(next.end) } else { last.end };
        touches
    });
    ranges
}
