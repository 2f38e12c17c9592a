//! The description of a plan that the checker takes.

use alloc::vec::Vec;
use core::fmt;
use core::ops::Range;

use smallvec::SmallVec;

use crate::{Place, Selection};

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

/// What one step of a plan touches, in any order or all at once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Step {
    pub(crate) reads: SmallVec<[ValueId; 4]>,
    pub(crate) writes: SmallVec<[ValueId; 2]>,
    /// Pairs of a write and the read that it replaces.
    pub(crate) in_place: SmallVec<[(ValueId, ValueId); 1]>,
    pub(crate) scratch: SmallVec<[Range<usize>; 1]>,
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
pub(crate) enum Event {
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
    pub(crate) arena_bytes: usize,
    pub(crate) places: Vec<Place>,
    pub(crate) given: Vec<ValueId>,
    pub(crate) borrowed: Vec<ValueId>,
    pub(crate) events: Vec<Event>,
    pub(crate) kept: Vec<ValueId>,
}

impl Trace {
    /// An empty trace over an arena of this size.
    pub fn new(arena_bytes: usize) -> Self {
        Self {
            arena_bytes,
            places: Vec::new(),
            given: Vec::new(),
            borrowed: Vec::new(),
            events: Vec::new(),
            kept: Vec::new(),
        }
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

    /// As [`given`](Self::given), for a value that may share bytes with others and repeat its elements.
    pub fn borrowed(&mut self, value: ValueId) {
        self.borrowed.push(value);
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

    pub(crate) fn values(&self) -> impl Iterator<Item = (ValueId, &Place)> {
        self.places.iter().enumerate().map(|(index, place)| (ValueId(index), place))
    }
}
