//! Which ops were reconnected since when, so that a side table can catch up instead of starting over.

use std::hash::{BuildHasher, Hash};

use rustc_hash::FxBuildHasher;

use crate::OpId;

/// A version of a graph's edges. The default is before the first op.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Revision {
    edits: usize,
    /// Tells apart two clones that were edited differently.
    fingerprint: u64,
}

#[derive(Clone, Debug, Default)]
pub(super) struct History(Vec<(OpId, u64)>);

impl History {
    fn after(&self, edits: usize) -> Option<Revision> {
        let fingerprint = if edits == 0 { 0 } else { self.0.get(edits - 1)?.1 };
        Some(Revision { edits, fingerprint })
    }

    pub(super) fn now(&self) -> Revision {
        self.after(self.0.len()).unwrap_or_default()
    }

    pub(super) fn since(&self, revision: Revision) -> Option<impl ExactSizeIterator<Item = OpId>> {
        let known = self.after(revision.edits) == Some(revision);
        known.then(|| self.0[revision.edits..].iter().map(|&(op, _)| op))
    }

    pub(super) fn record(&mut self, op: OpId, change: impl Hash) {
        let previous = self.0.last().map(|&(_, fingerprint)| fingerprint);
        self.0.push((op, FxBuildHasher.hash_one((previous, op, change))));
    }
}
