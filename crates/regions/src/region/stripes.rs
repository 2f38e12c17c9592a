//! Regions from nested stripes.

use ir_core::Shape;

use crate::set::{Bounded, MAX_LEN, Set, Work};
use crate::{Error, Reads, Region, RegionMap, Stripe};

impl Region {
    /// The elements whose index on one axis is in a nest of stripes, outermost first. Each stripe
    /// starts afresh in every run of the one before, and no stripes means every element.
    ///
    /// ```
    /// use regions::{Region, Stripe};
    ///
    /// let nest = [Stripe { on: 5, off: 3, phase: 1 }, Stripe { on: 2, off: 1, phase: 0 }];
    /// let region = Region::striped([12], 0, &nest)?;
    /// assert!(region.positions().eq([1, 2, 4, 5, 9, 10]));
    /// # Ok::<(), regions::Error>(())
    /// ```
    pub fn striped(shape: impl Into<Shape>, axis: usize, nest: &[Stripe]) -> Result<Self, Error> {
        let shape = shape.into().at_bounds();
        let len = *shape.get(axis).ok_or_else(|| Error::NoSuchAxis(axis, shape.clone()))?;
        let spread = RegionMap::reads([len], &shape, [Reads::Same(axis)])?;
        if let Some(&bad) = nest.iter().find(|s| !(1..=MAX_LEN / 2).contains(&s.on.saturating_add(s.off))) {
            return Err(Error::BadStripe(bad));
        }
        spread.forward(&match nested(len, nest) {
            Ok(set) => Self::new([len].into(), set, true),
            Err(_) => Self::full([len]).into_approximate(),
        })
    }
}

fn nested(len: usize, nest: &[Stripe]) -> Bounded<Set> {
    let work = &mut Work::for_size(nest.len());
    let room = |depth: usize| nest[..depth].last().map_or(len, |outer| outer.on);
    let mut set = Set::range(0..room(nest.len()));
    for (depth, stripe) in nest.iter().enumerate().rev() {
        let period = stripe.on + stripe.off;
        let lead = period - stripe.phase % period;
        let cell = set.repeated(period, 0..2 * period, work)?.window(lead..lead + period, work)?;
        set = cell.repeated(period, 0..room(depth), work)?;
    }
    Ok(set)
}
