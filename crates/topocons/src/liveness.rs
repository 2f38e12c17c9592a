//! Liveness in a fixed order of ops: when each value is live, and how many bytes are live at each point.
//!
//! A *program point* is a position in that order. The caller chooses the numbering.

use std::ops::{Deref, Range};

use smallvec::SmallVec;

/// The program points at which one value is live, built from its definitions and uses.
///
/// ```
/// use topocons::{LiveBytes, LiveRange};
///
/// // A buffer that is written at points 1 and 5, and read at 2 and 6, is dead in between.
/// let mut range = LiveRange::default();
/// for point in [1, 5] {
///     range.add_def(point);
///     range.add_use(point + 1);
/// }
/// assert_eq!((range.segments(), range.span()), (&[1..3, 5..7][..], Some(1..7)));
///
/// let live = LiveBytes::new(8, range.segments().iter().map(|points| (points.clone(), 100)));
/// assert_eq!(live[..], [0, 100, 100, 0, 0, 100, 100, 0]);
/// assert_eq!(live.peak(), (1, 100));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LiveRange {
    segments: SmallVec<[Range<usize>; 1]>,
    is_live_in: bool,
}

impl LiveRange {
    /// Records a write, which starts a new segment unless the value is still live there. Add writes in order.
    #[inline]
    pub fn add_def(&mut self, point: usize) {
        if self.segments.last().is_none_or(|last| last.end <= point) {
            self.segments.push(point..point + 1);
        }
    }

    /// Records a read of the latest write. With no write so far, the value is [live-in](Self::is_live_in).
    #[inline]
    pub fn add_use(&mut self, point: usize) {
        match self.segments.last_mut() {
            Some(last) => last.end = last.end.max(point + 1),
            None => {
                self.segments.push(0..point + 1);
                self.is_live_in = true;
            }
        }
    }

    /// Whether it is read before it is written, and so is live from point 0.
    pub fn is_live_in(&self) -> bool {
        self.is_live_in
    }

    /// The points from each write to the last read of that write, ascending and disjoint.
    pub fn segments(&self) -> &[Range<usize>] {
        &self.segments
    }

    /// From the first live point to the last, holes included. `None` if it is never live.
    #[inline]
    pub fn span(&self) -> Option<Range<usize>> {
        Some(self.segments.first()?.start..self.segments.last()?.end)
    }

    /// Whether it is live at a point.
    pub fn contains(&self, point: usize) -> bool {
        self.segments.iter().any(|segment| segment.contains(&point))
    }
}

/// The bytes that are live at each program point.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LiveBytes(Vec<usize>);

impl LiveBytes {
    /// Sums sizes over the points at which each is live, for the points `0..points`. Sums saturate.
    pub fn new(points: usize, live: impl IntoIterator<Item = (Range<usize>, usize)>) -> Self {
        let mut changes = vec![0i128; points + 1];
        for (range, bytes) in live.into_iter().filter(|(range, _)| !range.is_empty()) {
            changes[range.start.min(points)] += bytes as i128;
            changes[range.end.min(points)] -= bytes as i128;
        }
        let totals = changes[..points].iter().scan(0, |total, change| {
            *total += change;
            Some(usize::try_from(*total).unwrap_or(usize::MAX))
        });
        Self(totals.collect())
    }

    /// The bytes that stay live from each point to the next, given the span and the size of each value.
    pub fn across(points: usize, spans: impl IntoIterator<Item = (Range<usize>, usize)>) -> Self {
        Self::new(
            points,
            spans.into_iter().map(|(span, bytes)| (span.start..span.end.saturating_sub(1), bytes)),
        )
    }

    /// The first point at which the most bytes are live, and those bytes. Both are zero if there are no points.
    pub fn peak(&self) -> (usize, usize) {
        self.0.iter().copied().enumerate().rev().max_by_key(|&(_, bytes)| bytes).unwrap_or_default()
    }
}

impl Deref for LiveBytes {
    type Target = [usize];

    #[inline]
    fn deref(&self) -> &[usize] {
        &self.0
    }
}
