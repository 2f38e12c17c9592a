//! The types that an op is used at.

use ir_core::{OpId, TensorType};

use crate::{Error, Graph, Operator};

/// The input types of an op, with the output types that it infers from them.
///
/// An [`Operator`]'s methods may panic on a signature that another operator inferred.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signature<'a> {
    inputs: Vec<&'a TensorType>,
    outputs: Vec<TensorType>,
}

impl<'a> Signature<'a> {
    /// Applies the op's shape rule.
    pub fn infer(op: &dyn Operator, inputs: impl IntoIterator<Item = &'a TensorType>) -> Result<Self, Error> {
        let inputs: Vec<_> = inputs.into_iter().collect();
        inputs.iter().try_for_each(|ty| ty.check())?;
        let outputs = op.infer(&inputs)?;
        outputs.iter().try_for_each(TensorType::check)?;
        Ok(Self { inputs, outputs })
    }

    /// The signature of an op in a graph.
    pub fn of(graph: &'a Graph, op: OpId) -> Result<Self, Error> {
        let node = graph.node(op)?;
        Self::infer(&**node.op(), node.inputs().iter().map(|&input| graph[input].ty()))
    }

    /// The types of the inputs.
    pub fn inputs(&self) -> &[&'a TensorType] {
        &self.inputs
    }

    /// The types of the outputs.
    pub fn outputs(&self) -> &[TensorType] {
        &self.outputs
    }
}
