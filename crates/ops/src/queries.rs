//! Queries on an op that check their arguments and results, since a custom operator may not.

use ir_core::{DType, Node, OpId, Port, TensorType};
use reference::{Evaluation, Function};
use regions::{Reads, RegionMap};

use crate::error::require;
use crate::{Error, Graph, InPlace, Op, OpKind, Operator, ReductionAxes, Signature, maps};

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
}

impl Op {
    /// Its reference evaluation as plain data. `None` for a call, a branch, a loop, a fused op and a custom op.
    pub fn reference(&self, signature: &Signature<'_>) -> Result<Option<Evaluation>, Error> {
        self.kind().to_reference().map(|op| signature.evaluation(op)).transpose()
    }

    /// Whether it reads or checks the lengths of a run, so that it cannot be folded even if its inputs are constants.
    pub fn needs_run(&self, outputs: &[TensorType]) -> bool {
        matches!(
            self.kind(),
            OpKind::Sizes(_)
                | OpKind::Iota(_)
                | OpKind::Measure(_)
                | OpKind::View(reference::View::Truncate(..))
        ) || matches!(self.kind(), OpKind::Control(control) if control.needs_run)
            || outputs.iter().any(|ty| ty.shape.is_ranged())
    }

    /// Those of its operator's [modes](Operator::in_place_modes) that make sense for these types.
    pub fn in_place_modes(&self, signature: &Signature<'_>) -> Vec<InPlace> {
        let mut modes = (**self).in_place_modes(signature);
        let (inputs, result) = (signature.inputs(), signature.outputs().first());
        modes.retain(|&mode| match mode {
            InPlace::Overwrite(input) => inputs.get(input).zip(result).is_some_and(|(old, new)| {
                old.shape[..] == new.shape[..] && old.dtype.size() == new.dtype.size()
            }),
            // A view is what its map says, so it must have one.
            InPlace::View => {
                !matches!(self.kind(), OpKind::Custom(_)) || self.region_map(signature, 0, 0).is_some()
            }
            InPlace::ByReference => matches!(self.kind(), OpKind::Call(_)),
        });
        modes
    }

    /// Its operator's [rule](Operator::reads), or `None` if there is no such input or axis.
    pub fn reads(&self, signature: &Signature<'_>, input: usize, axis: usize) -> Option<Reads> {
        let exists = axis < signature.inputs().get(input)?.shape.len() && !signature.outputs().is_empty();
        exists.then(|| (**self).reads(signature, input, axis))?
    }

    /// Those of its operator's [reduction axes](Operator::reduction_axes) that make sense for these types.
    pub fn reduction_axes(&self, signature: &Signature<'_>) -> Vec<ReductionAxes> {
        let mut all = (**self).reduction_axes(signature);
        all.retain(|reduction| reduction.suits(signature));
        all
    }

    /// Its [region map](Operator::region_map), with `None` replaced by the map that reads the whole input.
    ///
    /// # Errors
    /// If it has no such input or output.
    pub fn checked_region_map(
        &self,
        signature: &Signature<'_>,
        input: usize,
        output: usize,
    ) -> Result<RegionMap, Error> {
        require!(input < signature.inputs().len(), "{} has no input {input}", self.name());
        require!(output < signature.outputs().len(), "{} has no output {output}", self.name());
        Ok(maps::or_everything(self.region_map(signature, input, output), signature, input, output))
    }
}

/// How messages refer to a node: by its name, or else by what it produces.
pub fn describe(graph: &Graph, node: &Node<Op>) -> String {
    match node.outputs().first().and_then(|&output| graph.tensor(output).ok()) {
        Some(output) if node.name().is_empty() => {
            format!("the {} that makes {:?}", node.op().name(), output.name())
        }
        _ => format!("{} node {:?}", node.op().name(), node.name()),
    }
}

/// The float type that can stand for an op's integer sums: `f32` if they are only read as that, and otherwise `f64`.
pub fn sum_type(graph: &Graph, node: &Node<Op>) -> DType {
    let is_cast = |port: Port| *graph[port.op].op().kind() == OpKind::Function(Function::Cast(DType::F32));
    let are_floats =
        node.outputs().iter().all(|&sums| !graph[sums].is_output() && graph[sums].consumers().all(is_cast));
    if are_floats { DType::F32 } else { DType::F64 }
}
