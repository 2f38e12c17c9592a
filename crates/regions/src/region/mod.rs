//! A set of elements of one shape, and its algebra.

mod boxes;
mod stripes;

use std::hash::{Hash, Hasher};

use ir_core::Shape;

use crate::Error;
use crate::error::check_shape;
use crate::map::StridedMap;
use crate::set::combine::Keep;
use crate::set::{Bounded, MAX_LEN, Set, Work};

/// A set of elements of one shape.
///
/// A region that is not [exact](Self::is_exact) holds every element of the true set, and perhaps
/// others. Its counts, boxes and positions describe that superset, and each yes-or-no question says
/// which of its answers is certain.
///
/// Regions compare and hash as sets, however they were made. An over-approximation never equals an
/// exact region, and neither do two descriptions so unlike that comparing them exceeds the allowance.
#[derive(Clone)]
pub struct Region {
    shape: Shape,
    set: Set,
    exact: bool,
}

/// The number of positions in a shape. One that is too large has only its full and empty regions.
pub(crate) fn len_of(shape: &Shape) -> usize {
    shape.element_count().min(MAX_LEN)
}

impl Region {
    /// No elements.
    pub fn empty(shape: impl Into<Shape>) -> Self {
        Self { shape: shape.into().at_bounds(), set: Set::default(), exact: true }
    }

    /// Every element. A scalar has one.
    pub fn full(shape: impl Into<Shape>) -> Self {
        let shape = shape.into().at_bounds();
        Self { set: Set::range(0..len_of(&shape)), shape, exact: true }
    }

    /// Uses the shape to shorten the description, since sets alone cannot tell where rows begin.
    pub(crate) fn new(shape: Shape, mut set: Set, exact: bool) -> Self {
        if !set.is_simple()
            && let Ok(Some(by_axis)) = StridedMap::by_axis(&shape)
            && let Ok(tidy) = by_axis.image(&set, &mut Work::for_tidying(set.size()))
            && tidy.size() < set.size()
        {
            set = tidy;
        }
        Self { shape, exact: exact || set.is_empty(), set }
    }

    /// The union of any number of regions of `shape`. It is much quicker than joining them one by one.
    pub fn union_of(shape: impl Into<Shape>, regions: impl IntoIterator<Item = Self>) -> Result<Self, Error> {
        let (shape, mut exact) = (shape.into().at_bounds(), true);
        let mut sets = Vec::new();
        for region in regions {
            check_shape(&region.shape, &shape)?;
            exact &= region.exact;
            sets.push(region.set);
        }
        Ok(Self::from_sets(shape, sets, exact))
    }

    pub(crate) fn from_sets(shape: Shape, mut sets: Vec<Set>, exact: bool) -> Self {
        sets.retain(|set| !set.is_empty());
        let spans = sets.iter().map(Set::span);
        let hull = spans.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0);
        let mut work = Work::for_size(sets.iter().map(Set::size).sum());
        match Set::union_all(sets, &mut work) {
            Ok(set) => Self::new(shape, set, exact),
            Err(_) => Self::new(shape, Set::range(hull), false),
        }
    }

    pub(crate) fn set(&self) -> &Set {
        &self.set
    }

    /// The shape that its elements belong to.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// Whether it is the true set, and not an over-approximation. An empty region always is.
    pub fn is_exact(&self) -> bool {
        self.exact
    }

    /// The same elements as an over-approximation: for a set that is only known to lie among them.
    pub fn into_approximate(self) -> Self {
        Self { exact: self.is_empty(), ..self }
    }

    /// The number of elements.
    pub fn count(&self) -> usize {
        self.set.count()
    }

    /// Whether it certainly has no elements.
    pub fn is_empty(&self) -> bool {
        self.set.is_empty()
    }

    /// Whether it certainly has every element.
    pub fn is_full(&self) -> bool {
        self.exact && self.count() == len_of(&self.shape)
    }

    /// The row-major position of each element, in ascending order.
    pub fn positions(&self) -> impl Iterator<Item = usize> {
        self.set.positions()
    }

    /// Whether it may hold the element with this index on each axis. False outside the shape.
    pub fn contains_index(&self, index: &[usize]) -> bool {
        let position = index.iter().zip(self.shape.iter()).try_fold(0_usize, |position, (&index, &len)| {
            (index < len).then(|| position.saturating_mul(len).saturating_add(index).min(MAX_LEN - 1))
        });
        index.len() == self.shape.len() && position.is_some_and(|position| self.set.holds(position))
    }

    /// Whether it certainly holds every element of `other`.
    pub fn contains(&self, other: &Self) -> Result<bool, Error> {
        let outside = other.combine(self, Keep::FirstOnly)?;
        Ok(other.is_empty() || (self.exact && outside.is_ok_and(|set| set.is_empty())))
    }

    /// Whether the two may have an element in common. False is certain.
    pub fn overlaps(&self, other: &Self) -> Result<bool, Error> {
        Ok(!self.combine(other, Keep::Both)?.is_ok_and(|set| set.is_empty()))
    }

    /// The elements of either.
    pub fn union(&self, other: &Self) -> Result<Self, Error> {
        Self::union_of(&self.shape, [self.clone(), other.clone()])
    }

    /// The elements of both.
    pub fn intersection(&self, other: &Self) -> Result<Self, Error> {
        Ok(match self.combine(other, Keep::Both)? {
            Ok(set) => Self::new(self.shape.clone(), set, self.exact && other.exact),
            Err(_) => std::cmp::min_by_key(self, other, |region| region.count()).clone().into_approximate(),
        })
    }

    /// The elements that `other` lacks. An over-approximation removes nothing, since any one of its
    /// elements may be missing from the true set.
    pub fn difference(&self, other: &Self) -> Result<Self, Error> {
        Ok(match self.combine(other, Keep::FirstOnly)? {
            Ok(set) if other.exact || set.count() == self.count() => {
                Self::new(self.shape.clone(), set, self.exact)
            }
            _ => self.clone().into_approximate(),
        })
    }

    /// The elements of its shape that it lacks.
    pub fn complement(&self) -> Self {
        let full = Self::full(&self.shape);
        full.difference(self).unwrap_or(full)
    }

    /// The same row-major positions in another shape.
    pub fn reshaped(&self, shape: impl Into<Shape>) -> Result<Self, Error> {
        let shape = shape.into().at_bounds();
        StridedMap::by_axis(&shape)?;
        if shape.element_count() != self.shape.element_count() {
            return Err(Error::BadReshape(self.shape.clone().into(), shape.into()));
        }
        Ok(Self { shape, ..self.clone() })
    }

    fn combine(&self, other: &Self, keep: Keep) -> Result<Bounded<Set>, Error> {
        check_shape(&other.shape, &self.shape)?;
        Ok(self.set.combine(&other.set, keep, &mut Work::for_size(self.set.size() + other.set.size())))
    }

    /// What equal regions have in common, whatever their descriptions.
    fn summary(&self) -> impl Hash + Eq {
        (&self.shape, self.exact, self.count(), self.set.span())
    }
}

impl PartialEq for Region {
    fn eq(&self, other: &Self) -> bool {
        let within = |a: &Self, b| matches!(a.combine(b, Keep::FirstOnly), Ok(Ok(rest)) if rest.is_empty());
        self.summary() == other.summary()
            && (self.set == other.set || within(self, other) || within(other, self))
    }
}

impl Eq for Region {}

impl Hash for Region {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.summary().hash(state);
    }
}
