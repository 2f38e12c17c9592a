//! A record of writes, indexed by address so that a read meets only those that are near it.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::Fault;
use super::footprint::Footprint;

/// A moment in a ledger: the number of writes before it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Moment(usize);

impl Moment {
    pub(super) const START: Self = Self(0);
}

/// A cell of a list of writes, newest first. Lists share their tails.
struct Link {
    write: usize,
    older: Option<usize>,
}

/// Writes, each with a `T` that says who made it.
pub(super) struct Ledger<T> {
    writes: Vec<(Footprint, T)>,
    links: Vec<Link>,
    /// For the addresses from each key up to the next: the writes that may show there.
    stretches: BTreeMap<i64, Option<usize>>,
}

impl<T: Copy> Ledger<T> {
    pub(super) fn new() -> Self {
        Self { writes: Vec::new(), links: Vec::new(), stretches: BTreeMap::new() }
    }

    pub(super) fn now(&self) -> Moment {
        Moment(self.writes.len())
    }

    pub(super) fn record(&mut self, footprint: Footprint, writer: T) {
        let bounds = footprint.bounds();
        for cut in [bounds.start, bounds.end] {
            self.stretches.insert(cut, self.list_at(cut));
        }
        if footprint.is_contiguous() {
            // It hides all that is under it.
            self.stretches.extract_if(bounds.clone(), |_, _| true).for_each(drop);
            self.stretches.insert(bounds.start, None);
        }
        for (_, list) in self.stretches.range_mut(bounds) {
            self.links.push(Link { write: self.writes.len(), older: *list });
            *list = Some(self.links.len() - 1);
        }
        self.writes.push((footprint, writer));
    }

    /// Someone who has written a byte of `footprint` since `since`.
    pub(super) fn writer_since(&self, since: Moment, footprint: &Footprint) -> Result<Option<T>, Fault> {
        let bounds = footprint.bounds();
        let inside = self.stretches.range(bounds.start + 1..bounds.end).map(|(_, &list)| list);
        let mut suspects = SmallVec::<[usize; 8]>::new();
        for list in inside.chain([self.list_at(bounds.start)]) {
            let cells = std::iter::successors(list, |&cell| self.links[cell].older);
            suspects.extend(cells.map(|cell| self.links[cell].write).take_while(|&write| write >= since.0));
        }
        suspects.sort_unstable();
        suspects.dedup();
        for (written, writer) in suspects.iter().map(|&write| &self.writes[write]) {
            if written.overlaps(footprint)? {
                return Ok(Some(*writer));
            }
        }
        Ok(None)
    }

    fn list_at(&self, address: i64) -> Option<usize> {
        self.stretches.range(..=address).next_back().and_then(|(_, &list)| list)
    }
}
