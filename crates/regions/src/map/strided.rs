//! The basic link: two strided layouts of one box, paired element by element.

use std::cmp::Reverse;
use std::fmt;
use std::ops::Range;

use ir_core::{AxisSlice, Shape};
use smallvec::{SmallVec, smallvec};

use crate::Error;
use crate::error::check_rank;
use crate::set::grid::{Grid, Progression};
use crate::set::{Bounded, Set, Work};

/// One axis of a strided map's box, with its stride on each side.
///
/// A broadcast has `from` zero, and a reduction has `to` zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Axis {
    pub(crate) len: usize,
    pub(crate) from: isize,
    pub(crate) to: isize,
}

pub(super) type Axes = SmallVec<[Axis; 3]>;

/// Pairs source `from + sum(i[k] * axes[k].from)` with target `to + sum(i[k] * axes[k].to)`.
///
/// It is never empty. Source strides are in descending order and not negative. On each side, every
/// stride other than zero clears all the smaller ones, so a position has only one index.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct StridedMap {
    pub(super) from: usize,
    pub(super) to: usize,
    pub(super) axes: Axes,
}

impl StridedMap {
    /// The shortest form, which equal strided maps share. `None` if an axis is empty.
    pub(super) fn new(from: usize, to: usize, axes: impl IntoIterator<Item = Axis>) -> Option<Self> {
        let mut strided = Self { from, to, axes: axes.into_iter().collect() };
        if strided.axes.iter().any(|axis| axis.len == 0) {
            return None;
        }
        strided.normalise();
        Some(strided)
    }

    fn normalise(&mut self) {
        self.axes.retain(|axis| axis.len > 1 && (axis.from, axis.to) != (0, 0));
        for axis in self.axes.iter_mut().filter(|axis| (axis.from, axis.to) < (0, 0)) {
            self.from = self.from.wrapping_add_signed(axis.from * (axis.len - 1) as isize);
            self.to = self.to.wrapping_add_signed(axis.to * (axis.len - 1) as isize);
            (axis.from, axis.to) = (-axis.from, -axis.to);
        }
        self.axes.sort_unstable_by_key(|axis| Reverse((axis.from, axis.to)));
        self.axes.dedup_by(|inner, outer| {
            let whole = |stride: isize| stride.checked_mul(inner.len as isize);
            let continues = whole(inner.from) == Some(outer.from) && whole(inner.to) == Some(outer.to);
            if continues {
                *outer = Axis { len: outer.len * inner.len, ..*inner };
            }
            continues
        });
    }

    /// The identity with the shape's axes kept apart, so that its images are found row by row.
    pub(crate) fn by_axis(shape: &Shape) -> Result<Option<Self>, Error> {
        let axes = shape.iter().zip(axis_strides(shape)?).map(|(&len, from)| Axis { len, from, to: from });
        Ok((!shape.contains(&0)).then(|| Self { from: 0, to: 0, axes: axes.filter(|a| a.len > 1).collect() }))
    }

    pub(crate) fn slice(shape: &Shape, slices: &[AxisSlice]) -> Result<Option<Self>, Error> {
        check_rank(slices.len(), shape)?;
        if let Some(axis) = (0..shape.len()).find(|&axis| !slices[axis].fits(shape[axis])) {
            return Err(Error::OutOfRange(slices[axis], axis, shape.clone()));
        }
        let (from, to) = (axis_strides(shape)?, axis_strides(&shape_of(slices))?);
        let (mut offset, mut axes) = (0, Axes::new());
        for (axis, slice) in slices.iter().enumerate() {
            offset += if slice.len > 0 { slice.start * from[axis] as usize } else { 0 };
            let step = if slice.len > 1 { slice.step } else { 0 };
            axes.push(Axis { len: slice.len, from: from[axis] * step, to: to[axis] });
        }
        Ok(Self::new(offset, 0, axes))
    }

    /// Pairs each of the first `len` positions with itself.
    pub(super) fn identity(len: usize) -> Option<Self> {
        Self::new(0, 0, [Axis { len, from: 1, to: 1 }])
    }

    /// Pairs every source in one range with every target in another.
    pub(super) fn complete(sources: Range<usize>, targets: Range<usize>) -> Option<Self> {
        let axes = [Axis { len: sources.len(), from: 1, to: 0 }, Axis { len: targets.len(), from: 0, to: 1 }];
        Self::new(sources.start, targets.start, axes)
    }

    pub(super) fn inverse(&self) -> Self {
        let axes =
            self.axes.iter().map(|axis| Axis { len: axis.len, from: axis.to, to: axis.from }).collect();
        let mut inverse = Self { from: self.to, to: self.from, axes };
        inverse.normalise();
        inverse
    }

    /// Whether strides on both sides clear the smaller ones, as the type requires.
    pub(super) fn is_nested(&self) -> bool {
        let nested = |axes: &[Progression]| {
            let clear = |extent, axis: &Progression| (axis.step > extent).then(|| extent + axis.extent());
            axes.iter().rev().try_fold(0, clear).is_some()
        };
        nested(&self.source_axes()) && nested(&self.target_lattice().1)
    }

    /// The axes that move the source. They come first.
    pub(super) fn source_axes(&self) -> SmallVec<[Progression; 6]> {
        let moving = self.axes.iter().filter(|axis| axis.from != 0);
        moving.map(|axis| Progression { len: axis.len, step: axis.from as usize }).collect()
    }

    /// The least target, and the axes that move the target from there, outermost first.
    fn target_lattice(&self) -> (usize, SmallVec<[Progression; 6]>) {
        let along = |axis: &Axis| Progression { len: axis.len, step: axis.to.unsigned_abs() };
        let mut axes: SmallVec<[_; 6]> = self.axes.iter().filter(|axis| axis.to != 0).map(along).collect();
        axes.sort_unstable_by_key(|axis| Reverse(axis.step));
        let below: usize = self.axes.iter().filter(|axis| axis.to < 0).map(|axis| along(axis).extent()).sum();
        (self.to - below, axes)
    }

    pub(super) fn source_span(&self) -> Range<usize> {
        span(self.from, &self.source_axes())
    }

    pub(super) fn target_span(&self) -> Range<usize> {
        let (least, axes) = self.target_lattice();
        span(least, &axes)
    }

    pub(super) fn sources(&self, work: &mut Work) -> Bounded<Set> {
        Set::lattice(self.from, &self.source_axes(), work)
    }

    pub(super) fn targets(&self, work: &mut Work) -> Bounded<Set> {
        let (least, axes) = self.target_lattice();
        Set::lattice(least, &axes, work)
    }

    /// The sources or a superset, and whether they are exact.
    pub(crate) fn sources_or_span(&self) -> (Set, bool) {
        let exact = self.sources(&mut Work::for_size(0));
        exact.map_or_else(|_| (Set::range(self.source_span()), false), |set| (set, true))
    }

    /// The targets of the given sources.
    pub(crate) fn image(&self, sources: &Set, work: &mut Work) -> Bounded<Set> {
        let (given, own) = (sources.span(), self.source_span());
        if given.len() == sources.count() && given.start <= own.start && own.end <= given.end {
            return self.targets(work);
        }
        let parts = self.restricted(sources, work)?;
        Set::union_all(parts.iter().map(|part| part.targets(work)).collect::<Bounded<_>>()?, work)
    }

    /// The pairs whose source is in the set, as strided maps with disjoint sources.
    pub(super) fn restricted(&self, sources: &Set, work: &mut Work) -> Bounded<Vec<Self>> {
        let grids = sources.window(self.source_span(), work)?.grids(&self.source_axes(), work)?;
        Ok(grids.iter().filter_map(|grid| self.part(grid)).collect())
    }

    fn part(&self, grid: &Grid) -> Option<Self> {
        let (mut from, mut to) = (self.from, self.to);
        let mut axes = Axes::from_slice(&self.axes[grid.len()..]);
        for (indices, axis) in grid.iter().zip(&self.axes) {
            from += indices.start * axis.from as usize;
            to = to.wrapping_add_signed(indices.start as isize * axis.to);
            axes.extend(indices.levels.iter().map(|level| {
                let step = level.step as isize;
                Axis { len: level.len, from: axis.from * step, to: axis.to * step }
            }));
        }
        Self::new(from, to, axes)
    }
}

/// Row-major strides. An empty axis counts as one long, so that it hides no overflow.
pub(crate) fn axis_strides(shape: &Shape) -> Result<SmallVec<[isize; 6]>, Error> {
    let mut strides = smallvec![0; shape.len()];
    let mut stride: isize = 1;
    for axis in (0..shape.len()).rev() {
        strides[axis] = stride;
        let next = isize::try_from(shape[axis].max(1)).ok().and_then(|len| stride.checked_mul(len));
        stride = next.ok_or_else(|| Error::TooLarge(shape.clone()))?;
    }
    Ok(strides)
}

/// A slice for each axis: the given one on `axis`, and the whole of the others.
pub(crate) fn slices_along(shape: &Shape, axis: usize, slice: AxisSlice) -> Result<Vec<AxisSlice>, Error> {
    let mut slices: Vec<_> = shape.iter().map(|&len| (0..len).into()).collect();
    *slices.get_mut(axis).ok_or_else(|| Error::NoSuchAxis(axis, shape.clone()))? = slice;
    Ok(slices)
}

pub(super) fn shape_of(slices: &[AxisSlice]) -> Shape {
    slices.iter().map(|slice| slice.len).collect()
}

fn span(least: usize, axes: &[Progression]) -> Range<usize> {
    least..least + axes.iter().map(|axis| axis.extent()).sum::<usize>() + 1
}

/// Prints as `(3i + j -> i + 2j for i<2, j<3)`, in row-major positions.
impl fmt::Display for StridedMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |axis: usize| "ijklmn".get(axis..=axis).map_or_else(|| format!("i{axis}"), String::from);
        let side = |offset: usize, stride: fn(&Axis) -> isize| {
            let terms = self.axes.iter().map(stride).enumerate().filter(|&(_, stride)| stride != 0);
            let sum = terms.fold(offset.to_string(), |sum, (axis, stride)| {
                let factor = if stride.abs() == 1 { String::new() } else { stride.abs().to_string() };
                format!("{sum} {} {factor}{}", if stride < 0 { '-' } else { '+' }, name(axis))
            });
            sum.strip_prefix("0 + ").unwrap_or(&sum).to_owned()
        };
        write!(f, "({} -> {}", side(self.from, |axis| axis.from), side(self.to, |axis| axis.to))?;
        for (number, axis) in self.axes.iter().enumerate() {
            write!(f, "{} {}<{}", if number == 0 { " for" } else { "," }, name(number), axis.len)?;
        }
        f.write_str(")")
    }
}
