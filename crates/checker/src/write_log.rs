//! A record of writes, arranged so that a read looks at few of them.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use crate::Fault;
use crate::footprint::Footprint;

/// A time in the log: the number of writes before it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Time(usize);

impl Time {
    pub(crate) const START: Self = Self(0);
}

/// Writes, each with a `T` that says who made it.
pub(crate) struct WriteLog<T> {
    writes: Vec<(Footprint, T)>,
    /// For the addresses from each key up to the next, the last contiguous write. It hides earlier
    /// ones, since a read that meets them there meets it too.
    contiguous: BTreeMap<i64, Option<usize>>,
    /// The writes with holes, in order.
    strided: Vec<usize>,
}

impl<T: Copy> WriteLog<T> {
    pub(crate) fn new() -> Self {
        Self { writes: Vec::new(), contiguous: BTreeMap::new(), strided: Vec::new() }
    }

    pub(crate) fn now(&self) -> Time {
        Time(self.writes.len())
    }

    pub(crate) fn record(&mut self, footprint: Footprint, writer: T) {
        if footprint.is_contiguous() {
            let bounds = footprint.bounds();
            self.contiguous.insert(bounds.end, self.contiguous_at(bounds.end));
            self.contiguous.extract_if(bounds.clone(), |_, _| true).for_each(drop);
            self.contiguous.insert(bounds.start, Some(self.writes.len()));
        } else {
            self.strided.push(self.writes.len());
        }
        self.writes.push((footprint, writer));
    }

    /// Someone who has written a byte of `footprint` since `since`.
    pub(crate) fn writer_since(&self, since: Time, footprint: &Footprint) -> Result<Option<T>, Fault> {
        if since.0 == self.writes.len() {
            return Ok(None);
        }
        let bounds = footprint.bounds();
        let inside = self.contiguous.range(bounds.start + 1..bounds.end).filter_map(|(_, &write)| write);
        let contiguous = inside.chain(self.contiguous_at(bounds.start)).filter(|&write| write >= since.0);
        let strided = self.strided.iter().rev().copied().take_while(|&write| write >= since.0);
        for (written, writer) in contiguous.chain(strided).map(|write| &self.writes[write]) {
            if written.overlaps(footprint)? {
                return Ok(Some(*writer));
            }
        }
        Ok(None)
    }

    fn contiguous_at(&self, address: i64) -> Option<usize> {
        self.contiguous.range(..=address).next_back().and_then(|(_, &write)| write)
    }
}
