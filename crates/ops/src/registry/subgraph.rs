//! An attribute that is a graph.

use std::fmt;
use std::sync::Arc;

use ir_core::TensorId;

use crate::error::require;
use crate::{Builder, Error, Graph};

/// The result of building an op or a graph: a tensor for each output.
pub(super) type Outputs = Result<Vec<TensorId>, Error>;

type BuildFn = dyn Fn(&mut Graph, &[TensorId], &[TensorId]) -> Outputs + Send + Sync;

/// An attribute that is a graph, such as the body of a loop.
///
/// It has no shapes until it is given inputs, so it is held as a function that builds it, which a definition may call
/// more than once.
#[derive(Clone)]
pub struct Subgraph {
    captured: Vec<TensorId>,
    outputs: usize,
    build: Arc<BuildFn>,
}

impl Subgraph {
    /// `build` is given a graph, the inputs, and that graph's tensors for `captured`. It adds its ops there,
    /// and gives so many `outputs`.
    pub fn new(
        captured: Vec<TensorId>,
        outputs: usize,
        build: impl Fn(&mut Graph, &[TensorId], &[TensorId]) -> Result<Vec<TensorId>, Error>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        Self { captured, outputs, build: Arc::new(build) }
    }

    /// The tensors that it reads from the graph around it.
    pub fn captured(&self) -> &[TensorId] {
        &self.captured
    }

    /// How many outputs it has.
    pub fn outputs(&self) -> usize {
        self.outputs
    }

    /// Adds its ops to the graph around it, and gives its outputs.
    pub fn inline(&self, builder: &mut Builder<'_>, inputs: &[TensorId]) -> Result<Vec<TensorId>, Error> {
        self.build(builder, inputs, &self.captured)
    }

    /// Adds its ops to any graph, in which `captured` stand for what it captures.
    pub fn build(
        &self,
        builder: &mut Builder<'_>,
        inputs: &[TensorId],
        captured: &[TensorId],
    ) -> Result<Vec<TensorId>, Error> {
        let outputs = (self.build)(builder.graph_mut(), inputs, captured)?;
        require!(
            outputs.len() == self.outputs,
            "a subgraph gave {} outputs, not {}",
            outputs.len(),
            self.outputs
        );
        Ok(outputs)
    }
}

impl PartialEq for Subgraph {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.build, &other.build)
    }
}

impl fmt::Debug for Subgraph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subgraph").field("captured", &self.captured).finish_non_exhaustive()
    }
}
