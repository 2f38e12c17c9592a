//! The description of a plan that the checker takes.

use std::fmt;
use std::ops::Range;

use smallvec::SmallVec;

use super::{CheckError, replay};

/// A value of a [`Trace`]. Values are numbered from 0, in the order of their [`Trace::value`] calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ValueId(usize);

impl ValueId {
    /// The value's number.
    pub fn index(self) -> usize {
        self.0
    }
}

impl fmt::Display for ValueId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "value {}", self.0)
    }
}

/// Where the elements of a value lie in the arena. One with no elements lies nowhere.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub(super) element_size: usize,
    pub(super) offset: usize,
    pub(super) dims: SmallVec<[usize; 4]>,
    pub(super) strides: Strides,
}

/// Strides in elements, or `None` for those of row-major order.
pub(super) type Strides = Option<SmallVec<[isize; 4]>>;

impl Place {
    /// Elements of `element_size` bytes in row-major order, from byte `offset` on.
    pub fn dense(offset: usize, element_size: usize, dims: &[usize]) -> Self {
        Self { element_size, offset, dims: dims.into(), strides: None }
    }

    /// Element `i` is at byte `offset + element_size * sum(i[k] * strides[k])`. A stride may be
    /// negative, or 0 to broadcast.
    pub fn strided(offset: usize, element_size: usize, dims: &[usize], strides: &[isize]) -> Self {
        Self { element_size, offset, dims: dims.into(), strides: Some(strides.into()) }
    }
}

/// Which elements of a whole a view or a part stands for, by their row-major indices in the whole,
/// wherever that lies in memory. Its dims are those of the view or part.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selection {
    pub(super) offset: usize,
    pub(super) strides: Strides,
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
}

/// What one step of a plan touches, in any order or all at once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Step {
    pub(super) reads: SmallVec<[ValueId; 4]>,
    pub(super) writes: SmallVec<[ValueId; 2]>,
    /// Pairs of a write and the read that it replaces.
    pub(super) in_place: SmallVec<[(ValueId, ValueId); 1]>,
    pub(super) scratch: SmallVec<[Range<usize>; 1]>,
}

impl Step {
    /// A step that touches nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// The step reads `value`.
    pub fn read(mut self, value: ValueId) -> Self {
        self.reads.push(value);
        self
    }

    /// The step makes `value`.
    pub fn write(mut self, value: ValueId) -> Self {
        if !self.writes.contains(&value) {
            self.writes.push(value);
        }
        self
    }

    /// The step reads `read` and makes `write` in place of it: in row-major order, their elements
    /// have the same addresses. One write may overwrite several reads that share a place.
    pub fn overwrite(mut self, write: ValueId, read: ValueId) -> Self {
        self.in_place.push((write, read));
        self.read(read).write(write)
    }

    /// The step leaves rubbish in these bytes.
    pub fn scratch(mut self, bytes: Range<usize>) -> Self {
        self.scratch.push(bytes);
        self
    }
}

#[derive(Clone, Debug)]
pub(super) enum Event {
    Step(Step),
    View { view: ValueId, source: ValueId, selection: Selection },
    Join { joined: ValueId, parts: Vec<(ValueId, Selection)> },
}

/// A plan as the checker sees it: values with places in one arena, and events in order.
///
/// Each value is made once: it is given, written by a step, or declared a view or a join. Values
/// outside the arena are left out. Nothing is examined before [`check`](Self::check).
#[derive(Clone, Debug)]
pub struct Trace {
    pub(super) arena_bytes: usize,
    pub(super) places: Vec<Place>,
    pub(super) given: Vec<ValueId>,
    pub(super) events: Vec<Event>,
    pub(super) kept: Vec<ValueId>,
}

impl Trace {
    /// An empty trace over an arena of this size.
    pub fn new(arena_bytes: usize) -> Self {
        Self { arena_bytes, places: Vec::new(), given: Vec::new(), events: Vec::new(), kept: Vec::new() }
    }

    /// Adds a value, which some later call makes.
    pub fn value(&mut self, place: Place) -> ValueId {
        self.places.push(place);
        ValueId(self.places.len() - 1)
    }

    /// `value` is there before the first step, whenever this is called. Given values share no byte.
    pub fn given(&mut self, value: ValueId) {
        self.given.push(value);
    }

    /// The next step runs. Errors number the steps from 0.
    pub fn step(&mut self, step: Step) {
        self.events.push(Event::Step(step));
    }

    /// `view` stands for these elements of `source`, which is already made. This reads nothing, so
    /// other elements of `source` may be gone by now.
    pub fn view(&mut self, view: ValueId, source: ValueId, selection: Selection) {
        self.events.push(Event::View { view, source, selection });
    }

    /// `joined` consists of `parts`, each of which stands for a selection of its elements. The parts
    /// must be intact now, and between them select every element once.
    pub fn join(&mut self, joined: ValueId, parts: impl IntoIterator<Item = (ValueId, Selection)>) {
        self.events.push(Event::Join { joined, parts: parts.into_iter().collect() });
    }

    /// `value` must be intact after the last step, whenever this is called.
    pub fn keep(&mut self, value: ValueId) {
        self.kept.push(value);
    }

    /// Replays the trace.
    ///
    /// # Errors
    /// The first fault found.
    pub fn check(&self) -> Result<(), CheckError> {
        replay::replay(self)
    }

    pub(super) fn values(&self) -> impl Iterator<Item = (ValueId, &Place)> {
        self.places.iter().enumerate().map(|(index, place)| (ValueId(index), place))
    }
}
