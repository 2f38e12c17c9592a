//! Calling a subgraph.

use ir_core::{GraphId, TensorType};

use crate::error::require;
use crate::{Error, Evaluator, Graph, Operator, Signature};

/// Runs another graph of the same IR on its inputs, and gives that graph's outputs.
///
/// It holds a summary of the callee. Make it anew after editing that; [`verify`](crate::verify) insists.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    callee: GraphId,
    inputs: Vec<TensorType>,
    outputs: Vec<TensorType>,
}

impl Call {
    /// A call of `callee` as it is now.
    pub fn new(callee: &Graph) -> Result<Self, Error> {
        Ok(Self {
            callee: callee.id(),
            inputs: callee.inputs().iter().map(|&input| callee[input].ty().clone()).collect(),
            outputs: callee.outputs().iter().map(|output| callee[output.tensor].ty().clone()).collect(),
        })
    }

    /// The graph that it runs.
    pub fn callee(&self) -> GraphId {
        self.callee
    }

    pub(crate) fn callees(&self) -> &[GraphId] {
        std::slice::from_ref(&self.callee)
    }
}

impl Operator for Call {
    fn name(&self) -> &str {
        "Call"
    }

    fn attributes(&self) -> String {
        self.callee.to_string()
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        require!(
            self.inputs.iter().eq(inputs.iter().copied()),
            "{} takes {:?}, not {inputs:?}",
            self.callee,
            self.inputs
        );
        Ok(self.outputs.clone())
    }

    fn evaluator(&self, _signature: &Signature<'_>) -> Result<Evaluator, Error> {
        Err(Error::Unsupported("evaluating a call apart from its IR".into()))
    }
}
