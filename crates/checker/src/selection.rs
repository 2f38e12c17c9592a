//! Which elements of a whole a view stands for.
//!
//! The arithmetic for transposes, slices and broadcasts is written again here on purpose. A planner's own would
//! repeat its faults.

use smallvec::SmallVec;

use crate::place::Strides;

/// Which elements of a whole a view or a part stands for, by their row-major indices in the whole,
/// wherever that lies in memory. Its dims are those of the view or part.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selection {
    pub(crate) offset: usize,
    pub(crate) strides: Strides,
}

impl Selection {
    /// Consecutive elements from index `offset` on. A reshape is `Selection::dense(0)`.
    pub fn dense(offset: usize) -> Self {
        Self { offset, strides: None }
    }

    /// Element `i` is the whole's element number `offset + sum(i[k] * strides[k])`.
    pub fn strided(offset: usize, strides: &[isize]) -> Self {
        Self { offset, strides: Some(strides.into()) }
    }

    /// A transpose of a whole with these dims: its axis `i` is the whole's axis `axes[i]`. `None` unless `axes`
    /// names each axis once.
    pub fn transpose(whole: &[usize], axes: &[usize]) -> Option<Self> {
        let is_permutation = axes.len() == whole.len() && (0..whole.len()).all(|axis| axes.contains(&axis));
        let strides = is_permutation.then(|| axes.iter().map(|&axis| row_major_stride(whole, axis)))?;
        Some(Self { offset: 0, strides: Some(strides.collect::<Option<_>>()?) })
    }

    /// A slice of a whole with these dims: for each axis, the first index, the step and the length. `None` if an
    /// index lies outside its axis.
    pub fn slice(whole: &[usize], slices: impl IntoIterator<Item = (usize, isize, usize)>) -> Option<Self> {
        let (mut offset, mut strides) = (0usize, SmallVec::new());
        for (axis, (first, step, len)) in slices.into_iter().enumerate() {
            let indices = 0..*whole.get(axis)? as i128;
            let last = first as i128 + step as i128 * (len as i128 - 1);
            if len > 0 && !(indices.contains(&(first as i128)) && indices.contains(&last)) {
                return None;
            }
            let stride = row_major_stride(whole, axis)?;
            offset =
                offset.checked_add(if len > 0 { first.checked_mul(stride.unsigned_abs())? } else { 0 })?;
            strides.push(if len > 1 { stride.checked_mul(step)? } else { 0 });
        }
        (strides.len() == whole.len()).then_some(Self { offset, strides: Some(strides) })
    }

    /// A whole with these dims, broadcast to `dims` by NumPy's rule. `None` if it does not broadcast.
    pub fn broadcast(whole: &[usize], dims: &[usize]) -> Option<Self> {
        let added = dims.len().checked_sub(whole.len())?;
        let stride = |(axis, &len): (usize, &usize)| match axis.checked_sub(added) {
            Some(own) if whole[own] == len => row_major_stride(whole, own),
            Some(own) => (whole[own] == 1).then_some(0),
            None => Some(0),
        };
        Some(Self { offset: 0, strides: Some(dims.iter().enumerate().map(stride).collect::<Option<_>>()?) })
    }
}

fn row_major_stride(dims: &[usize], axis: usize) -> Option<isize> {
    dims[axis + 1..].iter().try_fold(1isize, |stride, &len| stride.checked_mul(len.try_into().ok()?))
}
