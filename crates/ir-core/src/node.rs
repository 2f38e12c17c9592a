//! An op in a graph.

use std::fmt;

use crate::TensorId;

/// Where and when an op runs. What is `None` is left to the compiler.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Placement {
    /// Which device runs it.
    pub virtual_graph: Option<u32>,
    /// Its stage in a pipeline. Stages run in ascending order.
    pub pipeline_stage: Option<u32>,
    /// Its phase, when weights are streamed in. Phases run in ascending order.
    pub execution_phase: Option<u32>,
}

impl Placement {
    /// The same, with what it leaves open taken from `outer`.
    pub fn or(self, outer: Self) -> Self {
        Self {
            virtual_graph: self.virtual_graph.or(outer.virtual_graph),
            pipeline_stage: self.pipeline_stage.or(outer.pipeline_stage),
            execution_phase: self.execution_phase.or(outer.execution_phase),
        }
    }

    /// The same, on this device.
    pub fn with_virtual_graph(self, device: u32) -> Self {
        Self { virtual_graph: Some(device), ..self }
    }

    /// The same, in this pipeline stage.
    pub fn with_pipeline_stage(self, stage: u32) -> Self {
        Self { pipeline_stage: Some(stage), ..self }
    }

    /// The same, in this execution phase.
    pub fn with_execution_phase(self, phase: u32) -> Self {
        Self { execution_phase: Some(phase), ..self }
    }
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts =
            [("device", self.virtual_graph), ("stage", self.pipeline_stage), ("phase", self.execution_phase)];
        let set: Vec<_> =
            parts.iter().filter_map(|(name, value)| Some(format!("{name} {}", (*value)?))).collect();
        f.write_str(&set.join(", "))
    }
}

/// An op with its connections.
#[derive(Clone, Debug, PartialEq)]
pub struct Node<O> {
    pub(crate) op: O,
    pub(crate) name: String,
    pub(crate) inputs: Vec<TensorId>,
    pub(crate) outputs: Vec<TensorId>,
    pub(crate) placement: Placement,
    pub(crate) priority: f32,
}

impl<O> Node<O> {
    /// What it computes.
    pub fn op(&self) -> &O {
        &self.op
    }

    /// A label for people. It may be empty.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The tensors that it reads.
    pub fn inputs(&self) -> &[TensorId] {
        &self.inputs
    }

    /// The tensors that it produces.
    pub fn outputs(&self) -> &[TensorId] {
        &self.outputs
    }

    /// Where and when it runs.
    pub fn placement(&self) -> Placement {
        self.placement
    }

    /// Of two ops that are ready, the one with the higher priority runs first. Never NaN; zero by default.
    pub fn priority(&self) -> f32 {
        self.priority
    }
}
