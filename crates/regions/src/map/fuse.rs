//! Making two strided maps one, in series or side by side. This keeps long chains of views short.

use smallvec::SmallVec;

use super::strided::{Axes, Axis, StridedMap};
use crate::set::Work;

type Index = SmallVec<[isize; 6]>;

/// What two strided maps in series come to.
pub(super) enum Series {
    Nothing,
    One(StridedMap),
    /// No single strided map was found for them.
    Apart,
}

impl StridedMap {
    pub(super) fn then(&self, next: &Self) -> Series {
        let (ours, theirs) = (self.target_span(), next.source_span());
        if ours.end <= theirs.start || theirs.end <= ours.start {
            return Series::Nothing;
        }
        if let Some(fused) = self.then_within(next) {
            return Series::One(fused);
        }
        let back = self.inverse();
        if let Some(fused) = next.inverse().then_within(&back) {
            return Series::One(fused.inverse());
        }

        // Each may pass something that the other stops, as when a slice cuts across a concatenation.
        let work = &mut Work::for_tidying(self.axes.len() + next.axes.len());
        match next.sources(work).and_then(|shared| back.restricted(&shared, work)).as_deref() {
            Ok([]) => Series::Nothing,
            Ok([part]) => part.inverse().then_within(next).map_or(Series::Apart, Series::One),
            _ => Series::Apart,
        }
    }

    /// The two in series, if all our targets are sources of `next`, at evenly spaced indices.
    fn then_within(&self, next: &Self) -> Option<Self> {
        let origin = next.index_of(self.to)?;
        let moves = |index: &Index| index.iter().zip(&next.axes).map(|(i, axis)| i * axis.to).sum::<isize>();
        let (mut least, mut most) = (origin.clone(), origin.clone());
        let mut axes = Axes::from_slice(&next.axes[origin.len()..]);
        let mut pending = self.axes.clone();
        while let Some(axis) = pending.pop() {
            let mut step = next.index_of(self.to.wrapping_add_signed(axis.to))?;
            step.iter_mut().zip(&origin).for_each(|(step, origin)| *step -= origin);

            // Where the steps would run off an axis of `next`, our axis is split in two.
            let room =
                |k: usize| if step[k] < 0 { least[k] } else { next.axes[k].len as isize - 1 - most[k] };
            let fitting = (0..step.len()).filter(|&k| step[k] != 0).map(|k| room(k) / step[k].abs() + 1);
            let len = fitting.fold(axis.len as isize, isize::min);
            if len < 2 || !axis.len.is_multiple_of(len as usize) {
                return None;
            }
            if axis.len > len as usize {
                pending.push(Axis { len: axis.len / len as usize, from: axis.from * len, to: axis.to * len });
            }
            for (k, &step) in step.iter().enumerate() {
                *(if step < 0 { &mut least[k] } else { &mut most[k] }) += step * (len - 1);
            }
            axes.push(Axis { len: len as usize, from: axis.from, to: moves(&step) });
        }
        Self::new(self.from, next.to.wrapping_add_signed(moves(&origin)), axes).filter(Self::is_nested)
    }

    /// The index of a source on each axis that moves the source.
    fn index_of(&self, source: usize) -> Option<Index> {
        let mut rest = source.checked_sub(self.from)?;
        let mut index = Index::new();
        for axis in self.axes.iter().take_while(|axis| axis.from != 0) {
            index.push(Some(rest / axis.from as usize).filter(|&i| i < axis.len)? as isize);
            rest %= axis.from as usize;
        }
        (rest == 0).then_some(index)
    }

    /// Whether it certainly has every pair of `other`.
    pub(super) fn covers(&self, other: &Self) -> bool {
        // A pair is ours when its two ends agree on every axis that moves both.
        let agree = || {
            let (mut of_source, mut of_target, mut number) = (Axes::new(), Axes::new(), 1);
            for axis in self.axes.iter().rev() {
                let shared = axis.from != 0 && axis.to != 0;
                let to = if shared { number } else { 0 };
                of_source.push(Axis { to, ..*axis });
                of_target.push(Axis { len: axis.len, from: axis.to, to });
                number *= if shared { axis.len as isize } else { 1 };
            }
            let half = other.then_within(&Self::new(self.to, 0, of_target)?)?;
            let both = half.inverse().then_within(&Self::new(self.from, 0, of_source)?)?;
            Some(both.from == both.to && both.axes.iter().all(|axis| axis.from == axis.to))
        };
        let (ours, theirs) = (self.source_span(), other.source_span());
        self == other || (ours.start <= theirs.start && theirs.end <= ours.end && agree() == Some(true))
    }

    /// The pairs of both as one strided map, if one carries on from the other or is a shifted copy of it.
    pub(super) fn joined(&self, other: &Self) -> Option<Self> {
        self.extended_by(other).or_else(|| other.extended_by(self))
    }

    fn extended_by(&self, next: &Self) -> Option<Self> {
        let shift = (next.from as isize - self.from as isize, next.to as isize - self.to as isize);
        let carried_on = |stride: (isize, isize)| {
            let (ours, our_rest) = self.split_off(stride);
            let (theirs, their_rest) = next.split_off(stride);
            let end = (stride.0.checked_mul(ours as isize)?, stride.1.checked_mul(ours as isize)?);
            let axis = Axis { len: ours + theirs, from: stride.0, to: stride.1 };
            (end == shift && our_rest == their_rest).then_some(())?;
            Self::new(self.from, self.to, our_rest.into_iter().chain([axis])).filter(Self::is_nested)
        };
        let strides = self.axes.iter().chain(&next.axes).map(|axis| (axis.from, axis.to));
        strides.chain([shift]).find_map(carried_on)
    }

    /// The length of the axis with these strides (one, if there is none), and the other axes.
    fn split_off(&self, strides: (isize, isize)) -> (usize, Axes) {
        let mut rest = self.axes.clone();
        let position = rest.iter().position(|axis| (axis.from, axis.to) == strides);
        (position.map_or(1, |position| rest.remove(position).len), rest)
    }
}
