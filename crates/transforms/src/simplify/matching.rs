//! Helpers for matching patterns in a graph.

use ir_core::{OpId, TensorId};
use ops::{Function, Graph, OpKind, Scalar};

/// What a rule returns: the tensor that replaces the op's result, or `None` if the rule does not apply.
pub(super) type Rewritten = Result<Option<TensorId>, ops::Error>;

/// Ends a rule, as not applying, unless there is a value.
macro_rules! some {
    ($option:expr) => {
        match $option {
            Some(value) => value,
            None => return Ok(None),
        }
    };
}

pub(super) use some;

pub(super) trait Matching {
    /// An op's one output.
    fn result(&self, op: OpId) -> TensorId;

    /// The op that makes a tensor, and its inputs.
    fn made_by(&self, tensor: TensorId) -> Option<(&OpKind, &[TensorId])>;

    /// The inputs of `function`, if that is what makes the tensor.
    fn arguments<const N: usize>(&self, tensor: TensorId, function: Function) -> Option<[TensorId; N]> {
        self.made_by(tensor).filter(|(kind, _)| **kind == OpKind::Function(function))?.1.try_into().ok()
    }

    /// The inputs of a commutative function in both orders, or not at all.
    fn either_way(&self, tensor: TensorId, function: Function) -> impl Iterator<Item = [TensorId; 2]> {
        self.arguments(tensor, function).into_iter().flat_map(|[a, b]| [[a, b], [b, a]])
    }

    /// The number that a constant of one element is.
    fn number(&self, tensor: TensorId) -> Option<f64>;

    /// Whether only one op input reads it, so that it goes when that does.
    fn is_private(&self, tensor: TensorId) -> bool;

    /// The tensor and the number whose product it is, whether written with `Mul` or `Div`.
    fn scaling(&self, tensor: TensorId) -> Option<(TensorId, f64)>;
}

impl Matching for Graph {
    fn result(&self, op: OpId) -> TensorId {
        self[op].outputs()[0]
    }

    fn made_by(&self, tensor: TensorId) -> Option<(&OpKind, &[TensorId])> {
        let node = &self[self[tensor].producer()?];
        Some((node.op().kind(), node.inputs()))
    }

    fn number(&self, tensor: TensorId) -> Option<f64> {
        let value = self[tensor].constant().filter(|value| value.ty().shape.element_count() == 1)?;
        value.splat_value().map(Scalar::to_f64)
    }

    fn is_private(&self, tensor: TensorId) -> bool {
        self[tensor].consumers().len() == 1 && !self[tensor].is_output()
    }

    fn scaling(&self, tensor: TensorId) -> Option<(TensorId, f64)> {
        let product =
            self.either_way(tensor, Function::Mul).find_map(|[x, factor]| Some((x, self.number(factor)?)));
        let quotient = || {
            self.arguments(tensor, Function::Div)
                .and_then(|[x, divisor]| Some((x, self.number(divisor)?.recip())))
        };
        product
            .or_else(quotient)
            .filter(|&(x, factor)| self[x].ty() == self[tensor].ty() && factor.is_finite())
    }
}
