//! An attribute that is a graph.

use std::fmt;
use std::sync::Arc;

use ir_core::TensorId;

use super::Built;
use crate::error::require;
use crate::{Builder, Error, Graph};

type Recipe = dyn Fn(&mut Graph, &[TensorId], &[TensorId]) -> Built + Send + Sync;

/// An attribute that is a graph, such as the body of a loop.
///
/// It has no shapes until it is given inputs, so it is a recipe that a definition follows as often as it likes.
#[derive(Clone)]
pub struct Subgraph {
    captured: Vec<TensorId>,
    outputs: usize,
    recipe: Arc<Recipe>,
}

impl Subgraph {
    /// `recipe` is given a graph, the inputs, and that graph's tensors for `captured`. It adds its ops there,
    /// and gives so many `outputs`.
    pub fn new(
        captured: Vec<TensorId>,
        outputs: usize,
        recipe: impl Fn(&mut Graph, &[TensorId], &[TensorId]) -> Result<Vec<TensorId>, Error>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        Self { captured, outputs, recipe: Arc::new(recipe) }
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
        let outputs = (self.recipe)(builder.graph_mut(), inputs, captured)?;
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
        Arc::ptr_eq(&self.recipe, &other.recipe)
    }
}

impl fmt::Debug for Subgraph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subgraph").field("captured", &self.captured).finish_non_exhaustive()
    }
}
