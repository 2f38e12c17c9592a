//! The maps of views, where each target element is one source element.

use ir_core::{AxisSlice, Permutation, Shape};

use super::strided::{Axis, StridedMap, axis_strides, shape_of, slices_along};
use super::{Chain, Link, RegionMap};
use crate::error::check_rank;
use crate::region::len_of;
use crate::set::Work;
use crate::{Error, Region};

impl RegionMap {
    /// Each element with itself.
    pub fn identity(shape: impl Into<Shape>) -> Self {
        let shape = shape.into().at_bounds();
        let strided = StridedMap::identity(len_of(&shape));
        Self::of(shape.clone(), shape, strided)
    }

    /// Each element of a region with itself. Put in series, it restricts another map.
    pub fn filter(region: &Region) -> Self {
        let (shape, set) = (region.shape(), region.set());
        let chain = StridedMap::identity(len_of(shape)).and_then(|all| {
            match all.restricted(set, &mut Work::for_tidying(0)).as_deref() {
                Ok([strided]) => Some(strided.clone().into()),
                _ => Chain::new(all.clone(), [Link::Filter(set.clone())], all),
            }
        });
        Self { exact: region.is_exact(), ..Self::of(shape.clone(), shape.clone(), chain) }
    }

    /// The same elements in row-major order.
    pub fn reshape(source: impl Into<Shape>, target: impl Into<Shape>) -> Result<Self, Error> {
        let (source, target) = (source.into().at_bounds(), target.into().at_bounds());
        axis_strides(&source)?;
        axis_strides(&target)?;
        if source.element_count() != target.element_count() {
            return Err(Error::BadReshape(source.into(), target.into()));
        }
        Ok(Self { target, ..Self::identity(source) })
    }

    /// Target axis `i` is source axis `permutation[i]`.
    pub fn transpose(source: impl Into<Shape>, permutation: &Permutation) -> Result<Self, Error> {
        let source = source.into().at_bounds();
        check_rank(permutation.len(), &source)?;
        let target = permutation.iter().map(|&axis| source[axis]).collect();
        let (from, to) = (axis_strides(&source)?, axis_strides(&target)?);
        let axes =
            permutation.iter().zip(to).map(|(&axis, to)| Axis { len: source[axis], from: from[axis], to });
        let strided = StridedMap::new(0, 0, axes);
        Ok(Self::of(source, target, strided))
    }

    /// A slice of each axis, with any step.
    pub fn slice(source: impl Into<Shape>, slices: &[AxisSlice]) -> Result<Self, Error> {
        let source = source.into().at_bounds();
        let strided = StridedMap::slice(&source, slices)?;
        Ok(Self::of(source, shape_of(slices), strided))
    }

    /// A slice or range of one axis.
    pub fn slice_along(
        source: impl Into<Shape>,
        axis: usize,
        slice: impl Into<AxisSlice>,
    ) -> Result<Self, Error> {
        let source = source.into().at_bounds();
        Self::slice(&source, &slices_along(&source, axis, slice.into())?)
    }

    /// The given axes run backwards. Naming one twice is the same as once.
    pub fn reverse(source: impl Into<Shape>, axes: &[usize]) -> Result<Self, Error> {
        let source = source.into().at_bounds();
        let mut slices: Vec<AxisSlice> = source.iter().map(|&len| (0..len).into()).collect();
        for &axis in axes {
            let slice = slices.get_mut(axis).ok_or_else(|| Error::NoSuchAxis(axis, source.clone()))?;
            (slice.start, slice.step) = (slice.len.saturating_sub(1), -1);
        }
        Self::slice(source, &slices)
    }

    /// A broadcast by NumPy's rule. It is also what an element-wise op reads.
    pub fn broadcast(source: impl Into<Shape>, target: impl Into<Shape>) -> Result<Self, Error> {
        let (source, target) = (source.into().at_bounds(), target.into().at_bounds());
        if source.broadcast(&target).as_ref() != Some(&target) {
            return Err(Error::BadBroadcast(source.into(), target.into()));
        }
        let axes = target.len() - source.len()..target.len();
        Self::reads(source, target, axes.map(crate::Reads::Same))
    }

    /// The source placed in a larger target, with its first element at `offsets`: a pad, or one
    /// input of a concatenation. To place it with steps, invert a [`slice`](Self::slice).
    pub fn place(
        source: impl Into<Shape>,
        target: impl Into<Shape>,
        offsets: &[usize],
    ) -> Result<Self, Error> {
        let source = source.into().at_bounds();
        check_rank(offsets.len(), &source)?;
        let slices =
            offsets.iter().zip(source.iter()).map(|(&start, &len)| AxisSlice { start, step: 1, len });
        Ok(Self::slice(target, &slices.collect::<Vec<_>>())?.inverse())
    }

    /// The map of each input of a concatenation along `axis`.
    pub fn concat<S: Into<Shape>>(
        sources: impl IntoIterator<Item = S>,
        axis: usize,
    ) -> Result<Vec<Self>, Error> {
        let sources: Vec<Shape> = sources.into_iter().map(|source| source.into().at_bounds()).collect();
        let Some(mut target) = sources.first().cloned() else { return Ok(Vec::new()) };
        let len =
            |shape: &Shape| shape.get(axis).copied().ok_or_else(|| Error::NoSuchAxis(axis, shape.clone()));
        let lens = sources.iter().map(len).collect::<Result<Vec<_>, _>>()?;
        target[axis] = lens.iter().copied().fold(0, usize::saturating_add);
        let mut start = 0;
        let maps = sources.iter().zip(lens).map(|(source, len)| {
            let map = Self::slice_along(&target, axis, AxisSlice { start, step: 1, len })?.inverse();
            start += len;
            crate::error::check_shape(source, map.source()).map(|()| map)
        });
        maps.collect()
    }
}
