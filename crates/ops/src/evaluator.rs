//! An op's reference evaluation, prepared for one set of types.

use std::fmt;

use ir_core::Element;
use ndarray::{ArrayView, ArrayViewMut, IntoDimension};
use reference::Evaluation;

use crate::error::{invalid, require};
use crate::{Error, Signature};

/// The memory that one evaluation works in. Each tensor is dense and in row-major order.
#[derive(Debug)]
#[non_exhaustive]
pub struct Operands<'a, 'b> {
    /// The bytes of each input, aligned for its elements.
    pub inputs: &'a [&'b [u8]],
    /// The bytes of each output, aligned for its elements. They may hold anything at first.
    pub outputs: &'a mut [&'b mut [u8]],
    /// Working space, aligned to eight bytes. It may hold anything at first.
    pub scratch: &'a mut [u8],
}

impl<'a, 'b> Operands<'a, 'b> {
    /// [`Evaluator::run`] checks their sizes.
    pub fn new(inputs: &'a [&'b [u8]], outputs: &'a mut [&'b mut [u8]], scratch: &'a mut [u8]) -> Self {
        Self { inputs, outputs, scratch }
    }
}

type Closure = dyn Fn(Operands<'_, '_>) -> Result<(), Error> + Send + Sync;

enum Body {
    Reference(Box<Evaluation>),
    Closure(Box<Closure>),
}

/// An op's reference evaluation, prepared for one [`Signature`].
///
/// Preparing may allocate. Running does not, so a back end can use it for an op with no tuned kernel.
pub struct Evaluator {
    input_bytes: Vec<usize>,
    output_bytes: Vec<usize>,
    scratch_bytes: usize,
    updated_input: Option<usize>,
    needs_alignment: bool,
    body: Body,
}

impl Evaluator {
    /// `body` is called with operands of the signature's sizes, and only if there is an element to write.
    pub fn new(
        signature: &Signature<'_>,
        body: impl Fn(Operands<'_, '_>) -> Result<(), Error> + Send + Sync + 'static,
    ) -> Self {
        Self {
            input_bytes: signature.inputs().iter().map(|ty| ty.byte_len()).collect(),
            output_bytes: signature.outputs().iter().map(|ty| ty.byte_len()).collect(),
            scratch_bytes: 0,
            updated_input: None,
            needs_alignment: true,
            body: Body::Closure(Box::new(body)),
        }
    }

    /// The evaluator of a built-in op.
    pub(crate) fn of_reference(op: reference::Op, signature: &Signature<'_>) -> Result<Self, Error> {
        signature.evaluation(op).map(Self::from)
    }

    /// Asks for working space.
    pub fn with_scratch(self, bytes: usize) -> Self {
        Self { scratch_bytes: bytes, ..self }
    }

    /// Says that the first output starts as a copy of this input, which the body then never reads.
    pub fn updating(self, input: usize) -> Self {
        Self { updated_input: Some(input), ..self }
    }

    /// Says that the body takes its inputs as bytes, so that a mapped weight can stay where it is.
    pub fn bytewise(self) -> Self {
        Self { needs_alignment: false, ..self }
    }

    /// Whether the inputs must be aligned for their elements.
    pub fn needs_alignment(&self) -> bool {
        self.needs_alignment
    }

    /// The working space that it needs.
    pub fn scratch_bytes(&self) -> usize {
        self.scratch_bytes
    }

    /// The input that can be updated in place. To do so, pass its memory as the first output, and an empty slice as
    /// that input.
    pub fn updated_input(&self) -> Option<usize> {
        self.updated_input
    }

    /// Computes the outputs.
    pub fn run(&self, operands: Operands<'_, '_>) -> Result<(), Error> {
        let Operands { inputs, outputs, scratch } = operands;
        let body = match &self.body {
            Body::Reference(evaluation) => return Ok(evaluation.run(inputs, outputs, scratch)?),
            Body::Closure(body) => body,
        };
        let in_place =
            self.updated_input.filter(|&input| inputs.get(input).is_some_and(|bytes| bytes.is_empty()));
        let expected = self
            .input_bytes
            .iter()
            .enumerate()
            .map(|(input, &len)| if in_place == Some(input) { 0 } else { len });
        require!(
            inputs.iter().map(|bytes| bytes.len()).eq(expected)
                && outputs.iter().map(|bytes| bytes.len()).eq(self.output_bytes.iter().copied())
                && scratch.len() >= self.scratch_bytes,
            "the operands are not of the sizes that the evaluator was prepared for"
        );
        if outputs.iter().all(|bytes| bytes.is_empty()) {
            return Ok(());
        }
        if let (Some(input), None) = (self.updated_input, in_place) {
            let start = inputs.get(input).filter(|bytes| bytes.len() == outputs[0].len());
            outputs[0].copy_from_slice(
                start.ok_or_else(|| invalid!("input {input} is not the size of the output"))?,
            );
        }
        body(Operands { inputs, outputs, scratch: &mut scratch[..self.scratch_bytes] })
    }
}

impl From<Evaluation> for Evaluator {
    fn from(evaluation: Evaluation) -> Self {
        Self {
            input_bytes: Vec::new(),
            output_bytes: Vec::new(),
            scratch_bytes: evaluation.scratch_bytes(),
            updated_input: evaluation.updated_input(),
            needs_alignment: evaluation.needs_alignment(),
            body: Body::Reference(Box::new(evaluation)),
        }
    }
}

impl fmt::Debug for Evaluator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Evaluator").field("scratch_bytes", &self.scratch_bytes).finish_non_exhaustive()
    }
}

/// An operand as an array of `T`. Give the shape as a tuple or an array: a dynamic one may allocate.
pub fn array<T: Element, S: IntoDimension>(
    bytes: &[u8],
    shape: S,
) -> Result<ArrayView<'_, T, S::Dim>, Error> {
    ArrayView::from_shape(shape.into_dimension(), elements(bytes)?).map_err(unfit)
}

/// As [`array()`], to write.
pub fn array_mut<T: Element, S: IntoDimension>(
    bytes: &mut [u8],
    shape: S,
) -> Result<ArrayViewMut<'_, T, S::Dim>, Error> {
    ArrayViewMut::from_shape(shape.into_dimension(), elements_mut(bytes)?).map_err(unfit)
}

/// An operand as a list of `T`.
fn elements<T: Element>(bytes: &[u8]) -> Result<&[T], Error> {
    if bytes.is_empty() { Ok(&[]) } else { bytemuck::try_cast_slice(bytes).map_err(unfit) }
}

/// As [`elements`], to write.
fn elements_mut<T: Element>(bytes: &mut [u8]) -> Result<&mut [T], Error> {
    if bytes.is_empty() { Ok(&mut []) } else { bytemuck::try_cast_slice_mut(bytes).map_err(unfit) }
}

fn unfit(cause: impl fmt::Debug) -> Error {
    invalid!("an operand does not fit its array: {cause:?}")
}
