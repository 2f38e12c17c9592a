//! Relations between the elements of two shapes.

mod chain;
mod compare;
mod fuse;
mod reads;
mod strided;
mod views;

use std::fmt;

use ir_core::Shape;

pub(crate) use strided::{StridedMap, axis_strides, slices_along};

use crate::error::check_shape;
use crate::{Error, Region};
use chain::{Chain, Link};

/// The most links that an exact map keeps, over all its chains.
const MAX_LINKS: usize = 256;
/// The most that an over-approximation keeps, since it has little to gain from more.
const MAX_ROUGH_LINKS: usize = 4;

/// Which elements of a source shape go with which elements of a target shape.
///
/// For an op, the source is an input and the target is an output, so [`backward`](Self::backward)
/// finds what an output region is made from. Any element may go with none, one or many.
///
/// A map is a union of chains of links. Links in series fuse wherever strides can express the
/// result, so any number of ordinary views comes to one link. A map that still outgrows 256 links
/// becomes an over-approximation, which has every true pair and perhaps others.
///
/// `==` and hashing compare descriptions. Equal descriptions are equal maps;
/// [`same_pairs`](Self::same_pairs) also finds equal maps that are described differently.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct RegionMap {
    source: Shape,
    target: Shape,
    chains: Vec<Chain>,
    exact: bool,
}

impl RegionMap {
    /// No pairs.
    pub fn nothing(source: impl Into<Shape>, target: impl Into<Shape>) -> Self {
        Self::of(source.into().at_bounds(), target.into().at_bounds(), None::<Chain>)
    }

    fn of(source: Shape, target: Shape, chain: Option<impl Into<Chain>>) -> Self {
        Self { source, target, chains: chain.into_iter().map(Into::into).collect(), exact: true }
    }

    /// The shape that it maps from.
    pub fn source(&self) -> &Shape {
        &self.source
    }

    /// The shape that it maps to.
    pub fn target(&self) -> &Shape {
        &self.target
    }

    /// Whether it has only the true pairs, and is not an over-approximation.
    pub fn is_exact(&self) -> bool {
        self.exact
    }

    /// The same pairs as an over-approximation: for a map that is only known to lie among them.
    pub fn into_approximate(self) -> Self {
        Self { exact: self.is_empty(), ..self }
    }

    /// Whether it certainly has no pairs.
    pub fn is_empty(&self) -> bool {
        self.chains.is_empty()
    }

    /// The length of its description, which the cost of an image follows.
    #[doc(hidden)]
    pub fn link_count(&self) -> usize {
        self.chains.iter().map(|chain| chain.links().len()).sum()
    }

    /// The targets that go with any element of a source region.
    pub fn forward(&self, region: &Region) -> Result<Region, Error> {
        check_shape(region.shape(), &self.source)?;
        Ok(self.image(region))
    }

    /// The sources that go with any element of a target region.
    pub fn backward(&self, region: &Region) -> Result<Region, Error> {
        self.inverse().forward(region)
    }

    /// The sources that go with any target.
    pub fn domain(&self) -> Region {
        self.inverse().range()
    }

    /// The targets that go with any source.
    pub fn range(&self) -> Region {
        self.image(&Region::full(&self.source))
    }

    fn image(&self, region: &Region) -> Region {
        let mut exact = self.exact && region.is_exact();
        let images = self.chains.iter().map(|chain| {
            let (set, set_is_exact) = chain.image(region.set());
            exact &= set_is_exact;
            set
        });
        Region::from_sets(self.target.clone(), images.collect(), exact)
    }

    /// The same pairs, from target to source.
    pub fn inverse(&self) -> Self {
        let chains = self.chains.iter().map(Chain::inverse).collect();
        Self { source: self.target.clone(), target: self.source.clone(), chains, exact: self.exact }
    }

    /// This map and then `next`, in series. Chains that nothing passes through are dropped.
    pub fn then(&self, next: &Self) -> Result<Self, Error> {
        check_shape(&next.source, &self.target)?;
        let mut series =
            Self { exact: self.exact && next.exact, ..Self::nothing(&self.source, &next.target) };
        for first in &self.chains {
            next.chains.iter().filter_map(|second| first.then(second)).for_each(|chain| series.add(chain));
        }
        series.exact |= series.is_empty();
        Ok(series)
    }

    /// The pairs of either, in parallel. A chain that another covers, link by link, is dropped.
    pub fn union(&self, other: &Self) -> Result<Self, Error> {
        check_shape(&other.source, &self.source)?;
        check_shape(&other.target, &self.target)?;
        let mut parallel = Self { exact: self.exact && other.exact, ..self.clone() };
        other.chains.iter().for_each(|chain| parallel.add(chain.clone()));
        Ok(parallel)
    }

    fn add(&mut self, mut chain: Chain) {
        if self.chains.iter().any(|old| old.covers(&chain)) {
            return;
        }
        self.chains.retain(|old| !chain.covers(old));
        while let Some(joined) =
            self.chains.last().and_then(|last| last.as_strided()?.joined(chain.as_strided()?))
        {
            self.chains.pop();
            chain = joined.into();
        }
        self.chains.push(chain);
        if self.link_count() > if self.exact { MAX_LINKS } else { MAX_ROUGH_LINKS } {
            self.roughen();
        }
    }

    /// Pairs everything in the span of the sources with everything in the span of the targets.
    fn roughen(&mut self) {
        let ends = self.chains.iter().map(Chain::ends);
        let spans = ends.map(|(first, last)| [first.source_span(), last.target_span()]);
        let hulls = spans.reduce(|a, b| [0, 1].map(|k| a[k].start.min(b[k].start)..a[k].end.max(b[k].end)));
        let complete = hulls.and_then(|[sources, targets]| StridedMap::complete(sources, targets));
        (self.chains, self.exact) = (complete.into_iter().map(Chain::from).collect(), false);
    }
}

/// Prints as `[2,3] -> [3,2]: (3i + j -> i + 2j for i<2, j<3)`, in row-major positions.
impl fmt::Display for RegionMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let chains: Vec<_> = self.chains.iter().map(Chain::to_string).collect();
        let pairs = if chains.is_empty() { "nothing".into() } else { chains.join(" or ") };
        write!(f, "{} -> {}: {}{pairs}", self.source, self.target, if self.exact { "" } else { "at most " })
    }
}

impl fmt::Debug for RegionMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
