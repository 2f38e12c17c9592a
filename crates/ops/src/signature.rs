//! The types that an op is used at.

use ir_core::TensorType;
use reference::Evaluation;

use crate::Error;

/// The input types of an op, with the output types that it infers from them.
///
/// An [`Operator`](crate::Operator)'s methods may panic on a signature that another operator inferred.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signature<'a> {
    pub(crate) inputs: Vec<&'a TensorType>,
    pub(crate) outputs: Vec<TensorType>,
}

impl<'a> Signature<'a> {
    /// The types of the inputs.
    pub fn inputs(&self) -> &[&'a TensorType] {
        &self.inputs
    }

    /// The types of the outputs.
    pub fn outputs(&self) -> &[TensorType] {
        &self.outputs
    }

    pub(crate) fn evaluation(&self, op: reference::Op) -> Result<Evaluation, Error> {
        Ok(Evaluation::new(op, self.inputs.iter().copied().cloned().collect(), self.outputs.clone())?)
    }
}
