//! An op prepared for the types of its operands.

use alloc::string::ToString;
use alloc::vec::Vec;
use core::fmt;

use tensor::TensorType;

use crate::Error;
use crate::definition::Plan;
use crate::error::{invalid, require};
use crate::op::Op;
use crate::operands::{Inputs, Operands, Output};

/// An op's reference evaluation, prepared for the types of its operands.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Evaluation {
    op: Op,
    inputs: Vec<TensorType>,
    outputs: Vec<TensorType>,
    plan: Plan,
}

impl Evaluation {
    /// Prepares an op. Ranged operands are taken at their bounds, until it is [resized](Self::resize).
    ///
    /// # Errors
    /// If its shape rule refuses the inputs, or gives other outputs than these.
    pub fn new(op: Op, inputs: Vec<TensorType>, outputs: Vec<TensorType>) -> Result<Self, Error> {
        inputs.iter().chain(&outputs).try_for_each(TensorType::check).map_err(|error| invalid!("{error}"))?;
        let inferred = op.infer(&inputs.iter().collect::<Vec<_>>())?;
        require!(inferred == outputs, "{op} gives {inferred:?}, not {outputs:?}");
        let [inputs, outputs] =
            [inputs, outputs].map(|types| types.iter().map(TensorType::at_bounds).collect::<Vec<_>>());
        let plan = op.family().plan(&inputs, &outputs[0])?;
        Ok(Self { op, inputs, outputs, plan })
    }

    /// Prepares it for one run of ranged operands, given the length of each axis of each input and then of the output.
    ///
    /// Those must be what the shapes that it was made for come to. Up to five axes it allocates nothing.
    pub fn resize(&mut self, len: &dyn Fn(usize, usize) -> usize) -> Result<(), Error> {
        for (operand, ty) in self.inputs.iter_mut().chain(&mut self.outputs).enumerate() {
            ty.shape.iter_mut().enumerate().for_each(|(axis, own)| *own = len(operand, axis));
        }
        if !self.outputs[0].shape.contains(&0) {
            self.plan = self.op.family().plan(&self.inputs, &self.outputs[0])?;
        }
        Ok(())
    }

    /// What it computes.
    pub fn op(&self) -> &Op {
        &self.op
    }

    /// The types of the inputs.
    pub fn inputs(&self) -> &[TensorType] {
        &self.inputs
    }

    /// The types of the outputs.
    pub fn outputs(&self) -> &[TensorType] {
        &self.outputs
    }

    /// The working space that it needs.
    pub fn scratch_bytes(&self) -> usize {
        self.plan.scratch_bytes
    }

    /// The input that can be updated in place. To do so, pass its memory as the first output, and an empty slice
    /// as that input.
    pub fn updated_input(&self) -> Option<usize> {
        self.plan.updated_input
    }

    /// Whether the inputs must be aligned for their elements. The outputs always must.
    pub fn needs_alignment(&self) -> bool {
        !self.plan.accepts_unaligned
    }

    /// Computes the outputs, and allocates only to report an error.
    ///
    /// Each operand is dense and in row-major order. `scratch` must be aligned to eight bytes. It and the outputs may
    /// hold anything at first.
    ///
    /// # Errors
    /// If an operand has the wrong size, or holds a value that the op refuses, such as an index out of range.
    pub fn run(&self, inputs: &[&[u8]], outputs: &mut [&mut [u8]], scratch: &mut [u8]) -> Result<(), Error> {
        let Plan { scratch_bytes, updated_input, ref layouts, .. } = self.plan;
        let in_place = updated_input.filter(|&input| inputs.get(input).is_some_and(|bytes| bytes.is_empty()));
        let expected =
            |(input, ty): (usize, &TensorType)| if in_place == Some(input) { 0 } else { ty.byte_len() };
        require!(
            inputs.iter().map(|bytes| bytes.len()).eq(self.inputs.iter().enumerate().map(expected))
                && outputs.iter().map(|bytes| bytes.len()).eq(self.outputs.iter().map(TensorType::byte_len))
                && scratch.len() >= scratch_bytes,
            "the operands are not of the sizes that the evaluation was prepared for"
        );
        let (TensorType { dtype, shape }, bytes) = (&self.outputs[0], &mut *outputs[0]);
        if bytes.is_empty() {
            return Ok(());
        }
        if let (Some(input), None) = (updated_input, in_place) {
            bytes.copy_from_slice(inputs[input]);
        }
        self.op.family().run(Operands {
            inputs: Inputs { types: &self.inputs, bytes: inputs },
            output: Output { dtype: *dtype, shape, bytes },
            scratch: &mut scratch[..scratch_bytes],
            layouts,
        })
    }
}

impl fmt::Display for Evaluation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list =
            |types: &[TensorType]| types.iter().map(TensorType::to_string).collect::<Vec<_>>().join(", ");
        write!(f, "{}({}) -> {}", self.op, list(&self.inputs), list(&self.outputs))
    }
}
