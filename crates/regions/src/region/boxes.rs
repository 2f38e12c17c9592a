//! Regions from and to boxes and slices, and their text form.

use std::fmt;
use std::ops::Range;

use ir_core::{AxisSlice, Shape};
use num_integer::gcd;

use crate::error::check_rank;
use crate::map::{StridedMap, axis_strides, slices_along};
use crate::set::grid::{Grid, Progression};
use crate::set::{Bounded, Set, Work};
use crate::{Error, IndexBox, Region};

/// The most boxes that a region is listed as.
const MAX_BOXES: usize = 1 << 20;
/// The most boxes that a region is printed as.
const MAX_PRINTED: usize = 8;

impl Region {
    /// The elements whose index on each axis lies in that axis's range.
    pub fn from_box(shape: impl Into<Shape>, ranges: &[Range<usize>]) -> Result<Self, Error> {
        if let Some(range) = ranges.iter().find(|range| range.start > range.end) {
            return Err(Error::BackwardRange(range.start, range.end));
        }
        Self::from_slices(shape, &IndexBox::from(ranges).to_slices())
    }

    /// The elements whose index on each axis is in that axis's slice.
    pub fn from_slices(shape: impl Into<Shape>, slices: &[AxisSlice]) -> Result<Self, Error> {
        let shape = shape.into().at_bounds();
        check_rank(slices.len(), &shape)?;
        let Some(strided) = StridedMap::slice(&shape, slices)? else { return Ok(Self::empty(shape)) };
        let (set, exact) = strided.sources_or_span();
        Ok(Self::new(shape, set, exact))
    }

    /// The elements whose index on one axis is in a slice or range.
    pub fn along(shape: impl Into<Shape>, axis: usize, slice: impl Into<AxisSlice>) -> Result<Self, Error> {
        let shape = shape.into().at_bounds();
        Self::from_slices(&shape, &slices_along(&shape, axis, slice.into())?)
    }

    /// Its parts between the given indices of an axis, in ascending order, less any that are empty.
    pub fn cut(&self, axis: usize, at: &[usize]) -> Result<Vec<Self>, Error> {
        let len = *self.shape.get(axis).ok_or_else(|| Error::NoSuchAxis(axis, self.shape.clone()))?;
        let mut edges: Vec<_> = at.iter().map(|&edge| edge.min(len)).chain([0, len]).collect();
        edges.sort_unstable();
        let parts = edges
            .windows(2)
            .map(|edge| self.intersection(&Self::along(&self.shape, axis, edge[0]..edge[1])?));
        parts.filter(|part| !part.as_ref().is_ok_and(Self::is_empty)).collect()
    }

    /// The least box that holds it, or `None` if it is empty. A region that is too intricate to take
    /// apart gets a looser box.
    pub fn bounding_box(&self) -> Option<IndexBox> {
        let range = |slice: AxisSlice| slice.start..slice.start + (slice.len - 1) * slice.step as usize + 1;
        Some(self.bounding_slices()?.into_iter().map(range).collect())
    }

    /// As [`bounding_box`](Self::bounding_box), with the largest step that suits each axis.
    pub fn bounding_slices(&self) -> Option<Vec<AxisSlice>> {
        if self.is_empty() {
            return None;
        }
        let Some(Ok(grids)) = self.grids() else {
            return Some(self.shape.iter().map(|&len| (0..len).into()).collect());
        };
        let bound = |axis: usize| {
            let all = || grids.iter().map(|grid| &grid[axis]);
            let (start, last) = (all().map(|i| i.start).min()?, all().map(|i| i.last()).max()?);
            let steps = all().flat_map(|i| i.levels.iter().map(|level| level.step).chain([i.start - start]));
            let step = steps.fold(0, gcd).max(1);
            Some(AxisSlice { start, step: step as isize, len: (last - start) / step + 1 })
        };
        (0..self.shape.len()).map(bound).collect()
    }

    /// One ascending slice per axis, if it is exactly such a strided box and is not empty.
    pub fn as_slices(&self) -> Option<Vec<AxisSlice>> {
        let count =
            |slices: &[AxisSlice]| slices.iter().map(|slice| slice.len).collect::<Shape>().element_count();
        self.bounding_slices().filter(|slices| self.exact && count(slices) == self.count())
    }

    /// Disjoint strided boxes that make it up, each with one ascending slice per axis.
    pub fn to_slices(&self) -> Result<Vec<Vec<AxisSlice>>, Error> {
        self.strided_boxes(true, MAX_BOXES)
    }

    /// Disjoint boxes that make it up. A strided axis takes one for each index.
    pub fn to_boxes(&self) -> Result<Vec<IndexBox>, Error> {
        let ranges = |slices: Vec<AxisSlice>| slices.iter().map(|s| s.start..s.start + s.len).collect();
        Ok(self.strided_boxes(false, MAX_BOXES)?.into_iter().map(ranges).collect())
    }

    /// `None` if the shape is too large to have strides.
    fn grids(&self) -> Option<Bounded<Vec<Grid>>> {
        let strides = axis_strides(&self.shape).ok()?;
        let axes =
            self.shape.iter().zip(strides).map(|(&len, step)| Progression { len, step: step as usize });
        Some(Set::grids(&self.set, &axes.collect::<Vec<_>>(), &mut Work::for_size(self.set.size())))
    }

    fn strided_boxes(&self, strided: bool, limit: usize) -> Result<Vec<Vec<AxisSlice>>, Error> {
        if self.is_empty() {
            return Ok(Vec::new());
        }
        let mut boxes = Vec::new();
        for grid in self.grids().and_then(Result::ok).ok_or(Error::TooManyBoxes)? {
            // One level of each axis becomes its slice, and the others are spelt out.
            let mut first = Vec::new();
            let mut spelt_out = Vec::new();
            for (axis, mut indices) in grid.into_iter().enumerate() {
                let usable =
                    indices.levels.iter().enumerate().filter(|(_, level)| strided || level.step == 1);
                let kept = usable.max_by_key(|(_, level)| level.len).map(|(position, _)| position);
                let kept = kept.map_or(Progression { len: 1, step: 1 }, |at| indices.levels.remove(at));
                first.push(AxisSlice { start: indices.start, step: kept.step as isize, len: kept.len });
                spelt_out.extend(indices.levels.into_iter().map(|level| (axis, level)));
            }
            let count: usize = spelt_out.iter().map(|(_, level)| level.len).product();
            if count > limit - boxes.len() {
                return Err(Error::TooManyBoxes);
            }
            boxes.extend((0..count).map(|mut number| {
                let mut one = first.clone();
                for &(axis, level) in spelt_out.iter().rev() {
                    one[axis].start += number % level.len * level.step;
                    number /= level.len;
                }
                one
            }));
        }
        Ok(boxes)
    }
}

/// Prints as `[0:2, 1:6:2] + [3, 0:6] of [4,6]`, with `at most` before an over-approximation.
impl fmt::Display for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slice = |slice: &AxisSlice| match (slice.len, slice.step as usize) {
            (1, _) => slice.start.to_string(),
            (len, 1) => format!("{}:{}", slice.start, slice.start + len),
            (len, step) => format!("{}:{}:{step}", slice.start, slice.start + (len - 1) * step + 1),
        };
        let one = |slices: &Vec<_>| format!("[{}]", slices.iter().map(slice).collect::<Vec<_>>().join(", "));
        let elements = match self.strided_boxes(true, MAX_PRINTED) {
            _ if self.is_empty() => "none".into(),
            _ if self.count() == super::len_of(&self.shape) => "all".into(),
            Ok(boxes) => boxes.iter().map(one).collect::<Vec<_>>().join(" + "),
            Err(_) => format!("{} elements", self.count()),
        };
        write!(f, "{}{elements} of {}", if self.exact { "" } else { "at most " }, self.shape)
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
