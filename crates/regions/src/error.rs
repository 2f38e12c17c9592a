//! Why a region or a map was refused.

use ir_core::{AxisSlice, Shape};

use crate::{Reads, Stripe};

/// Why a region or a map was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A region or map of the first shape was given where the second is needed.
    #[error("shape {0} was given where {1} is needed")]
    ShapeMismatch(Box<Shape>, Box<Shape>),
    /// A list with one item per axis has this other length.
    #[error("{0} axes were given for shape {1}")]
    RankMismatch(usize, Shape),
    /// The shape lacks this axis.
    #[error("shape {1} has no axis {0}")]
    NoSuchAxis(usize, Shape),
    /// A range whose start is past its end.
    #[error("the range {0}..{1} runs backwards")]
    BackwardRange(usize, usize),
    /// The slice has step zero, or leaves this axis of the shape.
    #[error("{len} indices from {start} by {step} do not fit axis {1} of {2}", len = .0.len, start = .0.start, step = .0.step)]
    OutOfRange(AxisSlice, usize, Shape),
    /// The shapes hold different numbers of elements.
    #[error("{0} cannot be reshaped to {1}")]
    BadReshape(Box<Shape>, Box<Shape>),
    /// The first shape does not broadcast to the second.
    #[error("{0} cannot be broadcast to {1}")]
    BadBroadcast(Box<Shape>, Box<Shape>),
    /// The rule for this input axis does not suit the shapes.
    #[error("input axis {0} cannot be read as {1:?}: {2}")]
    BadReads(usize, Reads, &'static str),
    /// An op was asked about an input that it lacks.
    #[error("there is no input {0}")]
    NoSuchInput(usize),
    /// The stripe's period is zero or overflows.
    #[error("{0:?} has no usable period")]
    BadStripe(Stripe),
    /// The shape has more than `isize::MAX` elements.
    #[error("{0} is too large to address")]
    TooLarge(Shape),
    /// The answer is a list that is too long to make.
    #[error("the region has too many boxes to list")]
    TooManyBoxes,
}

pub(crate) fn check_shape(given: &Shape, needed: &Shape) -> Result<(), Error> {
    if given == needed {
        Ok(())
    } else {
        Err(Error::ShapeMismatch(given.clone().into(), needed.clone().into()))
    }
}

pub(crate) fn check_rank(given: usize, shape: &Shape) -> Result<(), Error> {
    if given == shape.len() { Ok(()) } else { Err(Error::RankMismatch(given, shape.clone())) }
}
