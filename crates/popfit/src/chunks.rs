//! Feeding a long array to a model a chunk at a time.

use ir_core::{Data, Shape, TensorType};
use ops::{Pad, View, evaluate_op};

use crate::Error;

/// How the value of an input is cut into chunks. The last is filled up with zeros.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chunking {
    /// The input's name.
    pub input: String,
    /// The axis that is cut. A negative one counts from the end.
    pub axis: isize,
    /// The length of a chunk along it.
    pub len: usize,
}

impl Chunking {
    fn axis_in(&self, whole: &Data) -> Result<usize, Error> {
        let (Self { input, axis, len }, shape) = (self, &whole.ty().shape);
        let own = if *axis < 0 { shape.len().checked_add_signed(*axis) } else { Some(axis.unsigned_abs()) };
        match own.filter(|&own| own < shape.len()) {
            None => Err(Error::BadValue(format!(
                "input {input:?} is {}, and has no axis {axis} to cut",
                whole.ty()
            ))),
            Some(own) if !(1..=shape[own]).contains(len) => Err(Error::BadValue(format!(
                "input {input:?} is {}, so a chunk of axis {axis} cannot be {len} long",
                whole.ty()
            ))),
            Some(own) => Ok(own),
        }
    }

    pub(crate) fn count(&self, whole: &Data) -> Result<usize, Error> {
        Ok(whole.ty().shape[self.axis_in(whole)?].div_ceil(self.len))
    }

    /// How many indices the last chunk lacks.
    pub(crate) fn padding(&self, whole: &Data) -> usize {
        self.axis_in(whole)
            .map(|axis| whole.ty().shape[axis])
            .map_or(0, |len| len.next_multiple_of(self.len) - len)
    }

    pub(crate) fn chunk(&self, whole: &Data, number: usize) -> Result<Data, Error> {
        let (axis, TensorType { dtype, shape }) = (self.axis_in(whole)?, whole.ty());
        let [start, end] =
            [number, number.saturating_add(1)].map(|at| at.saturating_mul(self.len).min(shape[axis]));
        let part =
            evaluate_op(&View::slice(shape, [(axis, (start..end).into())])?, std::slice::from_ref(whole))?
                .remove(0);
        let margins =
            (0..shape.len()).map(|own| (0, if own == axis { self.len - (end - start) } else { 0 })).collect();
        Ok(evaluate_op(&Pad { margins }, &[part, Data::from_scalars(TensorType::new(*dtype, []), [])?])?
            .remove(0))
    }
}

/// The values that an output had in a series of runs, to be stacked along a new first axis.
#[derive(Clone, Debug)]
pub struct Stack {
    last: Data,
    /// The bytes of every value so far, unless their shapes differ.
    bytes: Option<Vec<u8>>,
    count: usize,
}

impl Stack {
    /// Starts with the first of so many values.
    pub fn new(first: Data, count: usize) -> Self {
        let mut bytes = Vec::new();
        // Growing would hold the old bytes beside the new. If there is no room, that is found when they come.
        let _ = bytes.try_reserve_exact(first.bytes().len().saturating_mul(count));
        bytes.extend_from_slice(first.bytes());
        Self { bytes: Some(bytes), last: first, count: 1 }
    }

    /// Adds the next.
    pub fn push(&mut self, next: Data) {
        self.bytes = self.bytes.take().filter(|_| next.ty() == self.last.ty());
        self.bytes.iter_mut().for_each(|bytes| bytes.extend_from_slice(next.bytes()));
        (self.last, self.count) = (next, self.count + 1);
    }

    /// All the values as one. A state that grows has no such form, and gives its last value.
    ///
    /// # Errors
    /// If the output of this name is no state, and its shape changed.
    pub fn finish(self, name: &str, is_state: bool) -> Result<Data, Error> {
        let ty = TensorType::new(self.last.ty().dtype, Shape::from([self.count]).then(&self.last.ty().shape));
        match self.bytes {
            Some(bytes) => Ok(Data::from_bytes(ty, bytes)?),
            None if is_state => Ok(self.last),
            None => Err(Error::BadValue(format!(
                "output {name:?} changes its shape from chunk to chunk, so it cannot be stacked"
            ))),
        }
    }
}
