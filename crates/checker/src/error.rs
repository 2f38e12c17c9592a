//! What the checker says about a wrong plan.

use alloc::borrow::ToOwned;
use alloc::format;
use alloc::string::{String, ToString};
use core::fmt;

use crate::ValueId;

/// Something that takes up bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Subject {
    /// A value.
    Value(ValueId),
    /// A step's scratch.
    Scratch,
}

impl From<ValueId> for Subject {
    fn from(value: ValueId) -> Self {
        Self::Value(value)
    }
}

/// What is wrong with the subject of a [`CheckError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// Its dims and strides differ in number, its elements have no size, its range runs backwards,
    /// or it has 2^60 elements or more.
    Malformed,
    /// It reaches outside the arena.
    OutsideArena,
    /// Its offset is no multiple of its element size.
    Misaligned,
    /// It is used before it is made, or belongs to another trace.
    NotMade,
    /// It is made twice.
    MadeTwice,
    /// It is written or given, yet two of its elements have one address.
    RepeatsElement,
    /// It is written or given, and shares a byte with something else in use at the same time.
    Overlaps(Subject),
    /// It is declared to overwrite this read, but does not have its place.
    NotInPlaceOf(ValueId),
    /// It is needed, but some of its bytes have been written since it was made.
    #[non_exhaustive]
    Overwritten {
        /// A step that wrote them.
        step: usize,
        /// What that step put there.
        by: Subject,
    },
    /// As a view or a part, it selects elements that this whole does not have.
    SelectsOutside(ValueId),
    /// As a view or a part, it is not where the elements that it selects of this whole are.
    MisplacedIn(ValueId),
    /// It is a join whose parts miss an element or select one twice.
    NotCovered,
    /// Its strides are so irregular that the checker gave up.
    TooIntricate,
}

/// A fault in a plan. It prints with numbers; [`describe`](Self::describe) uses the caller's names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub struct CheckError {
    pub(crate) step: Option<usize>,
    pub(crate) subject: Subject,
    pub(crate) fault: Fault,
}

impl CheckError {
    pub(crate) fn new(subject: impl Into<Subject>, fault: Fault) -> Self {
        Self { step: None, subject: subject.into(), fault }
    }

    /// The step at fault; `None` for a fault in a place, a view, a join, or a given or kept value.
    pub fn step(&self) -> Option<usize> {
        self.step
    }

    /// What the fault is about.
    pub fn subject(&self) -> Subject {
        self.subject
    }

    /// What is wrong with it.
    pub fn fault(&self) -> Fault {
        self.fault
    }

    /// The message, with values and steps called what these functions call them.
    pub fn describe(&self, value: impl Fn(ValueId) -> String, step: impl Fn(usize) -> String) -> String {
        let name = |subject| match subject {
            Subject::Value(id) => value(id),
            Subject::Scratch => "scratch".to_owned(),
        };
        let complaint = match self.fault {
            Fault::Malformed => "has a malformed place or selection".to_owned(),
            Fault::OutsideArena => "reaches outside the arena".to_owned(),
            Fault::Misaligned => "is not aligned to its element size".to_owned(),
            Fault::NotMade => "is used before it is made".to_owned(),
            Fault::MadeTwice => "is made twice".to_owned(),
            Fault::RepeatsElement => "is written with two elements at one address".to_owned(),
            Fault::Overlaps(other) => format!("overlaps {}", name(other)),
            Fault::NotInPlaceOf(read) => format!("overwrites {} but does not have its place", value(read)),
            Fault::Overwritten { step: writer, by } => {
                format!("is still needed, but {} wrote {} over it", step(writer), name(by))
            }
            Fault::SelectsOutside(whole) => format!("selects elements that {} does not have", value(whole)),
            Fault::MisplacedIn(whole) => format!("is not where its elements of {} are", value(whole)),
            Fault::NotCovered => "is not covered exactly once by its parts".to_owned(),
            Fault::TooIntricate => "has strides too irregular to check".to_owned(),
        };
        let context = self.step.map(|at| format!("at {}, ", step(at))).unwrap_or_default();
        format!("{context}{} {complaint}", name(self.subject))
    }
}

impl fmt::Display for CheckError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.describe(|value| value.to_string(), |step| format!("step {step}")))
    }
}
