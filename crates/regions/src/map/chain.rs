//! Links in series.

use std::fmt;

use smallvec::{SmallVec, smallvec};

use super::fuse::Series;
use super::strided::StridedMap;
use crate::set::combine::Keep;
use crate::set::{Bounded, Set, Work};

/// A relation between flat positions.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Link {
    Strided(StridedMap),
    /// Pairs each position with itself plus any multiple of `step` below `len` times: a sliding window.
    Window {
        len: usize,
        step: isize,
    },
    /// Pairs each position of the set with itself.
    Filter(Set),
}

impl Link {
    fn inverse(&self) -> Self {
        match self {
            Self::Strided(strided) => Self::Strided(strided.inverse()),
            &Self::Window { len, step } => Self::Window { len, step: -step },
            Self::Filter(_) => self.clone(),
        }
    }

    fn image(&self, set: &Set) -> Bounded<Set> {
        match self {
            Self::Strided(strided) => strided.image(set, &mut Work::for_size(set.size())),
            &Self::Window { len, step } => set.clone().dilated(len, step, &mut Work::for_window(set.size())),
            Self::Filter(filter) => {
                set.combine(filter, Keep::Both, &mut Work::for_size(set.size() + filter.size()))
            }
        }
    }

    /// A superset of the image that is quick to find.
    fn rough_image(&self, set: &Set) -> Set {
        match self {
            Self::Strided(strided) => strided.inverse().sources_or_span().0,
            &Self::Window { len, step } => {
                let (span, extent) = (set.span(), (len - 1) as isize * step);
                Set::range(span.start.saturating_add_signed(extent.min(0))..span.end + extent.max(0) as usize)
            }
            Self::Filter(filter) => filter.clone(),
        }
    }
}

/// Links applied in order. The first and the last are strided maps, which keep positions inside the shapes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Chain(SmallVec<[Link; 1]>);

impl From<StridedMap> for Chain {
    fn from(strided: StridedMap) -> Self {
        Self(smallvec![Link::Strided(strided)])
    }
}

impl Chain {
    /// `None` if nothing passes through.
    pub(super) fn new(
        first: StridedMap,
        middle: impl IntoIterator<Item = Link>,
        last: StridedMap,
    ) -> Option<Self> {
        Self::from(first).followed_by(middle.into_iter().chain([Link::Strided(last)]))
    }

    /// `None` if nothing passes through.
    pub(super) fn then(&self, next: &Self) -> Option<Self> {
        self.clone().followed_by(next.0.iter().cloned())
    }

    fn followed_by(mut self, links: impl Iterator<Item = Link>) -> Option<Self> {
        for mut link in links {
            // A fused strided map may fuse again, as when a shuffle is undone.
            while let (Some(Link::Strided(last)), Link::Strided(next)) = (self.0.last(), &link) {
                match last.then(next) {
                    Series::Nothing => return None,
                    Series::One(fused) => link = Link::Strided(fused),
                    Series::Apart => break,
                }
                self.0.pop();
            }
            self.0.push(link);
        }
        let passes = self.0.len() == 1 || !self.image(&Set::range(self.ends().0.source_span())).0.is_empty();
        passes.then_some(self)
    }

    pub(super) fn links(&self) -> &[Link] {
        &self.0
    }

    pub(super) fn as_strided(&self) -> Option<&StridedMap> {
        match &self.0[..] {
            [Link::Strided(strided)] => Some(strided),
            _ => None,
        }
    }

    pub(super) fn ends(&self) -> (&StridedMap, &StridedMap) {
        match (self.0.first(), self.0.last()) {
            (Some(Link::Strided(first)), Some(Link::Strided(last))) => (first, last),
            _ => unreachable!("a chain starts and ends with a strided map"),
        }
    }

    pub(super) fn inverse(&self) -> Self {
        Self(self.0.iter().rev().map(Link::inverse).collect())
    }

    /// The targets of the given sources or a superset, and whether they are exact.
    pub(super) fn image(&self, sources: &Set) -> (Set, bool) {
        let (mut set, mut exact) = (sources.clone(), true);
        for link in &self.0 {
            if set.is_empty() {
                break;
            }
            set = link.image(&set).unwrap_or_else(|_| {
                exact = false;
                link.rough_image(&set)
            });
        }
        let exact = exact || set.is_empty();
        (set, exact)
    }

    /// Whether it certainly has every pair of `other`. This is the quick test, which can miss.
    pub(super) fn covers(&self, other: &Self) -> bool {
        self.0.len() == other.0.len()
            && self.0.iter().zip(&other.0).all(|links| match links {
                (Link::Strided(ours), Link::Strided(theirs)) => ours.covers(theirs),
                (ours, theirs) => ours == theirs,
            })
    }
}

impl fmt::Display for Chain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let links = self.0.iter().map(|link| match link {
            Link::Strided(strided) => strided.to_string(),
            Link::Window { len, step } => format!("(window of {len} by {step})"),
            Link::Filter(filter) => format!("(filter of {} elements)", filter.count()),
        });
        f.write_str(&links.collect::<Vec<_>>().join(" then "))
    }
}
