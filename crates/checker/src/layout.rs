//! Validated strided maps from indices to addresses, and the questions that depend on their order.

use alloc::vec;
use core::ops::Range;

use smallvec::SmallVec;

use crate::equation::{Sum, Term};
use crate::limits::{CASE_LIMIT, LARGEST};
use crate::place::Strides;
use crate::{Fault, Place, Selection};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Axis {
    len: i64,
    stride: i64,
}

type Axes = SmallVec<[Axis; 4]>;

/// Element `i` is at `offset + sum(i[k] * axes[k].stride)`. Addresses are bytes of the arena for a
/// place, and row-major indices of the whole for a selection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    element_size: i64,
    offset: i64,
    count: i64,
    /// Innermost first, without those of length 1.
    axes: Axes,
}

impl Layout {
    pub(crate) fn of_place(place: &Place, arena_bytes: usize) -> Result<Self, Fault> {
        let layout = Self::new(place.offset, place.element_size, &place.dims, &place.strides, arena_bytes)?;
        if layout.offset % layout.element_size == 0 { Ok(layout) } else { Err(Fault::Misaligned) }
    }

    /// Fails with `OutsideArena` if an index is not one of `whole`'s.
    pub(crate) fn of_selection(selection: &Selection, dims: &[usize], whole: &Self) -> Result<Self, Fault> {
        let count = usize::try_from(whole.count).map_err(|_| Fault::Malformed)?;
        Self::new(selection.offset, 1, dims, &selection.strides, count)
    }

    fn new(offset: usize, size: usize, dims: &[usize], strides: &Strides, end: usize) -> Result<Self, Fault> {
        if size == 0 || strides.as_ref().is_some_and(|strides| strides.len() != dims.len()) {
            return Err(Fault::Malformed);
        }
        if dims.contains(&0) {
            return Ok(Self { element_size: 1, offset: 0, count: 0, axes: Axes::new() });
        }
        let (offset, size, end) = (offset as i128, size as i128, (end as i128).min(LARGEST.into()));
        let (mut count, mut low, mut high) = (1, offset, offset + size);
        let mut axes = Axes::new();
        for (k, &len) in dims.iter().enumerate().rev().filter(|&(_, &len)| len > 1) {
            let len = len as i128;
            let stride = strides.as_ref().map_or(count, |strides| strides[k] as i128).saturating_mul(size);
            count *= len;
            if count >= LARGEST.into() {
                return Err(Fault::Malformed);
            }
            let reach = stride.saturating_mul(len - 1);
            (low, high) = (low.saturating_add(reach.min(0)), high.saturating_add(reach.max(0)));
            axes.push(Axis { len: len as i64, stride: stride as i64 });
        }
        if low < 0 || high > end {
            return Err(Fault::OutsideArena);
        }
        Ok(Self { element_size: size as i64, offset: offset as i64, count: count as i64, axes })
    }

    pub(crate) fn element_size(&self) -> i64 {
        self.element_size
    }

    pub(crate) fn count(&self) -> i64 {
        self.count
    }

    /// From the lowest address to just past the highest, if there is an element.
    pub(crate) fn bounds(&self) -> Option<Range<i64>> {
        let (low, high) = extremes(self.offset, self.axes.iter().map(|axis| axis.stride * (axis.len - 1)));
        (self.count > 0).then_some(low..high + self.element_size)
    }

    /// The axes, each turned to run upwards.
    pub(crate) fn terms(&self) -> impl Iterator<Item = Term> {
        self.axes.iter().map(|axis| Term { stride: axis.stride.abs(), most: axis.len - 1 })
    }

    /// Two indices have one address if, on the coarsest axis where they differ, finer axes can undo
    /// the difference.
    pub(crate) fn repeats_an_element(&self) -> Result<bool, Fault> {
        let mut terms: SmallVec<[Term; 4]> = self.terms().collect();
        terms.sort_unstable();
        let mut finer_reach = 0;
        for (k, term) in terms.iter().enumerate() {
            if term.stride <= finer_reach {
                // Differences on finer axes run from -most to most, and on this one from 1 to most.
                let finer = terms[..k].iter().map(|finer| Term { most: 2 * finer.most, ..*finer });
                let differences = Sum::new(finer.chain([Term { most: term.most - 1, ..*term }]));
                if differences.contains(finer_reach - term.stride)? {
                    return Ok(true);
                }
            }
            finer_reach += term.stride * term.most;
        }
        Ok(false)
    }

    /// The same addresses in the same order with the fewest axes, which is unique.
    pub(crate) fn coalesced(&self) -> Self {
        let mut axes = Axes::new();
        for &axis in &self.axes {
            match axes.last_mut() {
                Some(inner) if axis.stride == inner.stride * inner.len => inner.len *= axis.len,
                _ => axes.push(axis),
            }
        }
        Self { axes, ..*self }
    }

    /// The same set of addresses, in ascending order and with the fewest axes.
    fn sorted(&self) -> Self {
        let moving = self.axes.iter().filter(|axis| axis.stride != 0);
        let mut axes: Axes = moving.map(|axis| Axis { stride: axis.stride.abs(), ..*axis }).collect();
        axes.sort_unstable_by_key(|axis| (axis.stride, axis.len));
        let count = axes.iter().map(|axis| axis.len).product::<i64>().min(self.count);
        Self { offset: self.bounds().map_or(0, |bounds| bounds.start), count, axes, ..*self }.coalesced()
    }

    /// The address of the element with this row-major index.
    fn address(&self, mut index: i64) -> i64 {
        let mut address = self.offset;
        for axis in &self.axes {
            address += index % axis.len * axis.stride;
            index /= axis.len;
        }
        address
    }

    /// Whether each element is where `whole` has the element that `selection`, of the same dims, names.
    ///
    /// Over a box of indices in which no carry between `whole`'s axes comes or goes, both addresses
    /// are linear, so one corner and its neighbours decide. Any other box is halved. That nearly
    /// always ends at a misplaced element, but the effects of two carries can cancel.
    pub(crate) fn is_selection_of(&self, whole: &Self, selection: &Self) -> Result<bool, Fault> {
        if self.count == 0 {
            return Ok(true);
        }
        if self.element_size != whole.element_size {
            return Ok(false);
        }
        let whole = whole.coalesced();
        let mut boxes = vec![(self.offset, selection.offset, selection.axes.clone())];
        for _ in 0..CASE_LIMIT {
            let Some((address, index, mut axes)) = boxes.pop() else { return Ok(true) };
            let neighbour_agrees = |(step, own): (&Axis, &Axis)| {
                step.len == 1 || whole.address(index + step.stride) == address + own.stride
            };
            if whole.address(index) != address || !axes.iter().zip(&self.axes).all(neighbour_agrees) {
                return Ok(false);
            }
            if let Some(k) = whole.axis_with_uneven_carry(index, &axes) {
                let half = axes[k].len / 2;
                let mut upper = axes.clone();
                upper[k].len -= half;
                boxes.push((address + half * self.axes[k].stride, index + half * axes[k].stride, upper));
                axes[k].len = half;
                boxes.push((address, index, axes));
            }
        }
        Err(Fault::TooIntricate)
    }

    /// An axis of this box of row-major indices that helps to make some `index / period` nonlinear,
    /// where a period is the number of elements in the innermost axes of `self`.
    fn axis_with_uneven_carry(&self, corner: i64, axes: &[Axis]) -> Option<usize> {
        let mut period = 1;
        self.axes.iter().find_map(|own| {
            period *= own.len;
            let phase = corner % period;
            // How far the phase would move if every step carried as the first one does.
            let drift =
                |axis: &Axis| ((phase + axis.stride).rem_euclid(period) - phase).saturating_mul(axis.len - 1);
            let (low, high) = extremes(phase, axes.iter().map(drift));
            let widest = (0..axes.len()).max_by_key(|&k| drift(&axes[k]).unsigned_abs());
            widest.filter(|_| low < 0 || high >= period)
        })
    }
}

impl Place {
    /// Whether it has the addresses of `other` in any order, as a transpose, a reshape or a broadcast of it has.
    pub fn has_elements_of(&self, other: &Self) -> bool {
        self.is_alike(other, Layout::sorted)
    }

    /// Whether it has the addresses of `other` in the same row-major order, as a reshape of it has.
    pub fn has_order_of(&self, other: &Self) -> bool {
        self.is_alike(other, Layout::coalesced)
    }

    fn is_alike(&self, other: &Self, normalise: fn(&Layout) -> Layout) -> bool {
        let [own, other] =
            [self, other].map(|place| Layout::of_place(place, usize::MAX).map(|layout| normalise(&layout)));
        own.is_ok() && own == other
    }
}

/// The least and the greatest sum of `start` and some of `moves`.
fn extremes(start: i64, moves: impl Iterator<Item = i64>) -> (i64, i64) {
    moves.fold((start, start), |(low, high), by| {
        (low.saturating_add(by.min(0)), high.saturating_add(by.max(0)))
    })
}
