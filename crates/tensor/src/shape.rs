//! Shapes and tensor types.

use alloc::format;
use alloc::string::ToString;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;
use core::ops::{Deref, DerefMut, Index, IndexMut, Range};
use core::slice::SliceIndex;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::{DType, Size, Variable};

/// The most axes that a tensor may have.
pub const MAX_RANK: usize = 16;

/// One axis of a [`Shape`]: the room that it has, and its length in a run.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Extent {
    /// The room. Strides and offsets follow from it.
    pub bound: usize,
    /// The length, which is never more than that.
    pub size: Size,
}

impl Extent {
    /// Whether it fills its room in every run.
    pub fn is_fixed(&self) -> bool {
        self.size == self.bound.into()
    }

    /// The part of it that lies in a range of indices.
    pub fn window(&self, range: &Range<usize>) -> Self {
        Self { bound: range.len(), size: self.size.window(range.start, range.len()) }
    }

    /// The axis that this one and the next make where they lie, if that can have no [gap](Size::followed_by).
    pub fn followed_by(&self, next: &Self) -> Option<Self> {
        Some(Self {
            bound: self.bound.saturating_add(next.bound),
            size: self.size.followed_by(self.bound, &next.size)?,
        })
    }
}

impl From<usize> for Extent {
    fn from(len: usize) -> Self {
        Self { bound: len, size: len.into() }
    }
}

/// With just enough room.
impl From<Size> for Extent {
    fn from(size: Size) -> Self {
        Self { bound: size.bound(), size }
    }
}

/// The length of each axis, outermost first. A scalar has none.
///
/// It dereferences to the *bounds* of those lengths. A shape is *ranged* if an axis may be shorter in a run, and the
/// tensor is then the first indices of each axis, where they would lie at the bounds. A shape that is made from
/// numbers is fixed, and so is an axis whose bound is changed.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "StoredShape", into = "StoredShape")]
pub struct Shape {
    bounds: SmallVec<[usize; 5]>,
    /// The length of each axis that varies, unless none does.
    sizes: Option<Arc<Vec<Option<Size>>>>,
}

impl Shape {
    /// Whether any axis may be shorter than its bound.
    #[inline]
    pub fn is_ranged(&self) -> bool {
        self.sizes.is_some()
    }

    /// Whether this axis may be shorter than its bound.
    pub fn varies(&self, axis: usize) -> bool {
        self.sizes.as_ref().and_then(|sizes| sizes.get(axis)).is_some_and(Option::is_some)
    }

    /// The length of an axis in a run.
    ///
    /// # Panics
    /// If there is no such axis.
    pub fn size(&self, axis: usize) -> Size {
        self.sizes.as_ref().and_then(|sizes| sizes[axis].clone()).unwrap_or_else(|| self.bounds[axis].into())
    }

    /// The length of an axis for these values of the variables. It is never beyond the axis's bound.
    pub fn len_at(&self, axis: usize, value: &dyn Fn(&Variable) -> i64) -> usize {
        let size = self.sizes.as_ref().and_then(|sizes| sizes[axis].as_ref());
        size.map_or(self.bounds[axis], |size| (size.at(value).max(0) as usize).min(self.bounds[axis]))
    }

    /// An axis with its bound. It panics like [`size`](Self::size).
    pub fn extent(&self, axis: usize) -> Extent {
        Extent { bound: self.bounds[axis], size: self.size(axis) }
    }

    /// Each axis with its bound.
    pub fn extents(&self) -> impl DoubleEndedIterator<Item = Extent> + ExactSizeIterator + Clone {
        (0..self.len()).map(|axis| self.extent(axis))
    }

    /// Some of the axes, in this order.
    pub fn select(&self, axes: impl IntoIterator<Item = usize>) -> Self {
        match self.sizes {
            Some(_) => axes.into_iter().map(|axis| self.extent(axis)).collect(),
            None => axes.into_iter().map(|axis| self.bounds[axis]).collect(),
        }
    }

    /// The same with another length along one axis.
    pub fn with(&self, axis: usize, extent: impl Into<Extent>) -> Self {
        let extent = extent.into();
        self.extents().enumerate().map(|(own, old)| if own == axis { extent.clone() } else { old }).collect()
    }

    /// These axes and then those of another shape.
    pub fn then(&self, other: impl Into<Self>) -> Self {
        self.extents().chain(other.into().extents()).collect()
    }

    /// The shape of the part that lies in a box, which has a range for each axis.
    pub fn window(&self, ranges: &[Range<usize>]) -> Self {
        match self.sizes {
            Some(_) => self.extents().zip(ranges).map(|(own, range)| own.window(range)).collect(),
            None => Self::of_box(ranges),
        }
    }

    /// The fixed shape that has every axis at its bound.
    pub fn at_bounds(&self) -> Self {
        Self { bounds: self.bounds.clone(), sizes: None }
    }

    /// The fixed shape that it has for these values of its variables. No length leaves its bound.
    pub fn at(&self, value: &dyn Fn(&Variable) -> i64) -> Self {
        (0..self.len()).map(|axis| self.len_at(axis, value)).collect()
    }

    /// The variables that it depends on, perhaps more than once.
    pub fn variables(&self) -> impl Iterator<Item = &Variable> {
        self.sizes.iter().flat_map(|sizes| sizes.iter().flatten()).flat_map(Size::variables)
    }

    /// The number of elements in a run.
    pub fn total(&self) -> Size {
        self.extents().map(|own| own.size).product()
    }

    /// The one axis that has all its elements.
    pub fn flattened(&self) -> Extent {
        Extent { bound: self.element_count(), size: self.total() }
    }

    /// Whether a row-major tensor has no gaps in any run, since only its outermost axis varies.
    pub fn is_compact(&self) -> bool {
        let first = self.iter().position(|&bound| bound > 1).unwrap_or(self.len());
        (first + 1..self.len()).all(|axis| !self.varies(axis) || self.bounds[axis] <= 1)
    }

    /// Whether a row-major tensor of each shape has its elements in the same places, in every run.
    pub fn lies_like(&self, other: &Self) -> bool {
        // Each axis that varies is merged with the fixed ones that follow it.
        let runs = |shape: &Self| {
            let mut runs = alloc::vec![Extent::from(1)];
            for own in shape.extents() {
                match runs.last_mut().filter(|_| own.is_fixed()) {
                    Some(run) => {
                        *run = Extent {
                            bound: run.bound.saturating_mul(own.bound),
                            size: run.size.clone() * own.size,
                        }
                    }
                    None => runs.push(own),
                }
            }
            runs
        };
        match self.is_ranged() || other.is_ranged() {
            true => runs(self) == runs(other) || (self.contains(&0) && other.contains(&0)),
            false => self.element_count() == other.element_count(),
        }
    }

    /// The shape that a reshape to these bounds must mean. `None` if it is not clear which of them then vary.
    pub fn regrouped(&self, bounds: &[usize]) -> Option<Self> {
        if !self.is_ranged() || self.contains(&0) {
            return Some(bounds.into());
        }
        let (mut extents, mut axis): (Vec<Extent>, _) = (Vec::new(), 0);
        let is_long = |bounds: &[usize], from: usize| bounds.get(from).is_some_and(|&bound| bound > 1);
        while axis < self.len() || extents.len() < bounds.len() {
            let first = extents.len();
            match (is_long(self, axis), is_long(bounds, first)) {
                (false, false) if axis < self.len() && first < bounds.len() => {
                    extents.push(self.extent(axis));
                    axis += 1;
                }
                (_, false) if first < bounds.len() => extents.push(bounds[first].into()),
                (false, _) => axis += (axis < self.len() && !self.varies(axis)).then_some(1)?,
                _ => {
                    let (start, mut end, mut counts) = (axis, first, [self.bounds[axis], 1]);
                    axis += 1;
                    while counts[0] != counts[1] {
                        let (side, next) = if counts[0] < counts[1] { (0, &mut axis) } else { (1, &mut end) };
                        counts[side] = counts[side].checked_mul(*[&self[..], bounds][side].get(*next)?)?;
                        *next += 1;
                    }
                    let (group, inner) = (self.select(start..axis), Self::from(&bounds[first + 1..end]));
                    let outer =
                        Extent { bound: bounds[first], size: group.total().div_exact(&inner.total())? };
                    let own = Self::from_iter([outer]).then(inner);
                    (own.len() == 1 || own.lies_like(&group)).then(|| extents.extend(own.extents()))?;
                }
            }
        }
        Some(extents.into_iter().collect())
    }

    /// The shape of a box, which is one range of indices for each axis.
    pub fn of_box(ranges: &[Range<usize>]) -> Self {
        ranges.iter().map(Range::len).collect()
    }

    /// The number of elements at the bounds, or `usize::MAX` if there are more.
    pub fn element_count(&self) -> usize {
        self.iter().fold(1, |count, &len| count.saturating_mul(len))
    }

    /// The shape that both broadcast to by NumPy's rule, if there is one.
    pub fn broadcast(&self, other: &[usize]) -> Option<Self> {
        let rank = self.len().max(other.len());
        let len =
            |dims: &[usize], axis: usize| (axis + dims.len()).checked_sub(rank).map_or(1, |own| dims[own]);
        (0..rank)
            .map(|axis| match (len(self, axis), len(other, axis)) {
                (1, len) | (len, 1) => Some(len),
                (ours, theirs) => (ours == theirs).then_some(ours),
            })
            .collect()
    }
}

/// The bounds, and each axis that varies with its length.
#[derive(Serialize, Deserialize)]
struct StoredShape(Vec<usize>, Vec<(usize, Size)>);

impl From<Shape> for StoredShape {
    fn from(shape: Shape) -> Self {
        let varying = (0..shape.len()).filter(|&axis| shape.varies(axis));
        Self(shape.to_vec(), varying.map(|axis| (axis, shape.size(axis))).collect())
    }
}

impl TryFrom<StoredShape> for Shape {
    type Error = &'static str;

    fn try_from(StoredShape(bounds, varying): StoredShape) -> Result<Self, Self::Error> {
        if varying.is_empty() {
            return Ok(bounds.into());
        }
        let mut extents = Vec::from_iter(bounds.into_iter().map(Extent::from));
        for (axis, size) in varying {
            extents.get_mut(axis).ok_or("a shape has a length for an axis that it lacks")?.size = size;
        }
        Ok(extents.into_iter().collect())
    }
}

impl Deref for Shape {
    type Target = [usize];

    #[inline]
    fn deref(&self) -> &[usize] {
        &self.bounds
    }
}

impl DerefMut for Shape {
    fn deref_mut(&mut self) -> &mut [usize] {
        self.sizes = None;
        &mut self.bounds
    }
}

impl<I: SliceIndex<[usize]>> Index<I> for Shape {
    type Output = I::Output;

    #[inline]
    fn index(&self, index: I) -> &Self::Output {
        &self.bounds[..][index]
    }
}

impl IndexMut<usize> for Shape {
    fn index_mut(&mut self, axis: usize) -> &mut usize {
        if self.varies(axis) {
            *self = self.with(axis, self.bounds[axis]);
        }
        &mut self.bounds[axis]
    }
}

impl FromIterator<Extent> for Shape {
    fn from_iter<I: IntoIterator<Item = Extent>>(extents: I) -> Self {
        let extents: SmallVec<[Extent; 5]> = extents.into_iter().collect();
        let is_ranged = !extents.iter().all(Extent::is_fixed);
        Self {
            bounds: extents.iter().map(|own| own.bound).collect(),
            sizes: is_ranged.then(|| {
                Arc::new(extents.into_iter().map(|own| (!own.is_fixed()).then_some(own.size)).collect())
            }),
        }
    }
}

impl<const N: usize> From<&[usize; N]> for Shape {
    fn from(dims: &[usize; N]) -> Self {
        dims[..].into()
    }
}

impl From<&Vec<usize>> for Shape {
    fn from(dims: &Vec<usize>) -> Self {
        dims[..].into()
    }
}

impl From<Extent> for Shape {
    fn from(extent: Extent) -> Self {
        Self::from_iter([extent])
    }
}

impl FromIterator<usize> for Shape {
    fn from_iter<I: IntoIterator<Item = usize>>(dims: I) -> Self {
        Self { bounds: dims.into_iter().collect(), sizes: None }
    }
}

impl From<&[usize]> for Shape {
    fn from(dims: &[usize]) -> Self {
        Self { bounds: dims.into(), sizes: None }
    }
}

impl<const N: usize> From<[usize; N]> for Shape {
    fn from(dims: [usize; N]) -> Self {
        dims[..].into()
    }
}

impl From<Vec<usize>> for Shape {
    fn from(dims: Vec<usize>) -> Self {
        dims[..].into()
    }
}

impl From<&Shape> for Shape {
    fn from(shape: &Shape) -> Self {
        shape.clone()
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dims: Vec<_> = self.extents().map(|own| own.size.to_string()).collect();
        write!(f, "[{}]", dims.join(","))
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// What a tensor holds. It prints as `f32[1,3,224,224]`.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TensorType {
    /// The type of its elements.
    pub dtype: DType,
    /// Its shape.
    pub shape: Shape,
}

impl TensorType {
    /// Elements of `dtype` in `shape`.
    pub fn new(dtype: DType, shape: impl Into<Shape>) -> Self {
        Self { dtype, shape: shape.into() }
    }

    /// The same type with every axis at its bound.
    pub fn at_bounds(&self) -> Self {
        Self::new(self.dtype, self.shape.at_bounds())
    }

    /// The bytes that it takes at its bounds, or `usize::MAX` if there are more.
    pub fn byte_len(&self) -> usize {
        self.shape.element_count().saturating_mul(self.dtype.size())
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}{}", self.dtype, self.shape))
    }
}

impl fmt::Debug for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
