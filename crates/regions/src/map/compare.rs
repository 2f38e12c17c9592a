//! Comparing maps by the pairs that they hold.

use super::{Chain, Link, RegionMap, StridedMap};
use crate::Region;
use crate::region::len_of;
use crate::set::combine::Keep;
use crate::set::{Set, Work};

/// The most sources that are tried one by one, where strides settle nothing.
const MAX_PROBES: usize = 1 << 12;

impl RegionMap {
    /// Whether it is certainly the identity on one shape.
    pub fn is_identity(&self) -> bool {
        self.exact
            && self.source == self.target
            && self.chains.len() <= 1
            && self.chains.first().map(Chain::as_strided)
                == StridedMap::identity(len_of(&self.source)).as_ref().map(Some)
    }

    /// Whether each target certainly has at most one source, as in a view.
    pub fn is_view(&self) -> bool {
        let copies = |link: &Link| match link {
            Link::Strided(strided) => strided.axes.iter().all(|axis| axis.to != 0),
            Link::Window { .. } => false,
            Link::Filter(_) => true,
        };
        let disjoint = || {
            let all = Set::range(0..len_of(&self.source));
            let counts = self.chains.iter().map(|chain| chain.image(&all).0.count());
            let range = self.range();
            range.is_exact() && counts.fold(0, usize::saturating_add) == range.count()
        };
        self.exact
            && self.chains.iter().flat_map(Chain::links).all(copies)
            && (self.chains.len() <= 1 || disjoint())
    }

    /// Whether the two pair the same elements, however they are described. `None` as for
    /// [`contains`](Self::contains).
    pub fn same_pairs(&self, other: &Self) -> Option<bool> {
        match self.contains(other) {
            Some(false) => Some(false),
            Some(true) => other.contains(self),
            None => other.contains(self).filter(|&contained| !contained),
        }
    }

    /// Whether it has every pair of `other`, which needs the same shapes.
    ///
    /// `None` if either is an over-approximation, or if both are large and so unlike in form that the
    /// allowance of work runs out.
    pub fn contains(&self, other: &Self) -> Option<bool> {
        if (&self.source, &self.target) != (&other.source, &other.target) {
            return Some(false);
        }
        if other.is_empty() || !self.exact || !other.exact {
            return other.is_empty().then_some(true);
        }
        let escapes = |theirs: Region, ours: Region| {
            theirs.difference(&ours).is_ok_and(|rest| rest.is_exact() && !rest.is_empty())
        };
        if escapes(other.domain(), self.domain()) || escapes(other.range(), self.range()) {
            return Some(false);
        }
        let mut probes = 0..MAX_PROBES;
        for chain in other.chains.iter().filter(|chain| !self.chains.iter().any(|ours| ours.covers(chain))) {
            for position in self.unsettled(chain)?.positions() {
                probes.next()?;
                let source = Set::range(position..position + 1);
                let (theirs, exact) = chain.image(&source);
                let theirs = Region::new(self.target.clone(), theirs, exact);
                let rest =
                    theirs.difference(&self.image(&Region::new(self.source.clone(), source, true))).ok()?;
                if !rest.is_empty() {
                    return rest.is_exact().then_some(false);
                }
            }
        }
        Some(true)
    }

    /// The chain's sources, less those whose pairs one of our strided maps is seen to cover.
    fn unsettled(&self, chain: &Chain) -> Option<Set> {
        let work = &mut Work::for_size(self.chains.len());
        let mut sources = chain.ends().0.sources(work).ok()?;
        if let Some(theirs) = chain.as_strided() {
            for ours in self.chains.iter().filter_map(Chain::as_strided) {
                let parts = theirs.restricted(&ours.sources(work).ok()?, work).ok()?;
                for part in parts.iter().filter(|part| ours.covers(part)) {
                    sources = sources.combine(&part.sources(work).ok()?, Keep::FirstOnly, work).ok()?;
                }
            }
        }
        Some(sources)
    }
}
