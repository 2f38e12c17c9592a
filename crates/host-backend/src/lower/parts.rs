//! One op, a fused op, or a group that might be fused, all seen in the same way.

use ir_core::{OpId, TensorId, TensorType};
use ops::{Function, Graph, OpKind, Scalar};
use smallvec::SmallVec;

/// What a part reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Value {
    /// One of the inputs of the whole.
    Input(usize),
    /// The result of an earlier part.
    Part(usize),
}

pub(crate) struct Part<'g> {
    pub(crate) index: usize,
    pub(crate) kind: &'g OpKind,
    pub(crate) reads: SmallVec<[Value; 3]>,
    pub(crate) ty: &'g TensorType,
}

impl Part<'_> {
    /// The other operand, if this applies the commutative `function` to `value`.
    pub(crate) fn applies(&self, function: Function, value: Value) -> Option<Value> {
        match self.reads[..] {
            [own, other] | [other, own]
                if own == value && other != value && *self.kind == OpKind::Function(function) =>
            {
                Some(other)
            }
            _ => None,
        }
    }
}

/// Ops in the order that they run. The last one's output is the result.
pub(crate) struct Parts<'g> {
    graph: &'g Graph,
    inputs: Vec<TensorId>,
    parts: Vec<Part<'g>>,
}

impl<'g> Parts<'g> {
    pub(crate) fn of_op(graph: &'g Graph, op: OpId) -> Self {
        let node = &graph[op];
        let inputs = node.inputs().to_vec();
        let parts = match node.op().kind() {
            OpKind::Fused(fused) => {
                let ops: Vec<_> = fused.body().nodes().map(|(id, _)| id).collect();
                Self::of_ops(fused.body(), &ops).parts
            }
            kind => {
                let result = node.outputs().first().map(|&output| graph[output].ty());
                result
                    .map(|ty| Part {
                        index: 0,
                        kind,
                        reads: (0..inputs.len()).map(Value::Input).collect(),
                        ty,
                    })
                    .into_iter()
                    .collect()
            }
        };
        Self { graph, inputs, parts }
    }

    /// The inputs are numbered as [`ops::Fused::new`] numbers them.
    pub(crate) fn of_ops(graph: &'g Graph, ops: &[OpId]) -> Self {
        let mut inputs = Vec::new();
        let mut value =
            |tensor: TensorId| match ops.iter().position(|&op| graph[tensor].producer() == Some(op)) {
                Some(part) => Value::Part(part),
                None => Value::Input(inputs.iter().position(|&input| input == tensor).unwrap_or_else(|| {
                    inputs.push(tensor);
                    inputs.len() - 1
                })),
            };
        let parts = ops.iter().map(|&op| &graph[op]).enumerate().map(|(index, node)| Part {
            index,
            kind: node.op().kind(),
            reads: node.inputs().iter().map(|&input| value(input)).collect(),
            ty: graph[node.outputs()[0]].ty(),
        });
        let parts = parts.collect();
        Self { graph, inputs, parts }
    }

    pub(crate) fn graph(&self) -> &'g Graph {
        self.graph
    }

    pub(crate) fn inputs(&self) -> &[TensorId] {
        &self.inputs
    }

    pub(crate) fn all(&self) -> &[Part<'g>] {
        &self.parts
    }

    pub(crate) fn result(&self) -> &'g TensorType {
        self.parts[self.parts.len() - 1].ty
    }

    /// The one part that is not an elementwise function.
    pub(crate) fn anchor(&self) -> Option<&Part<'g>> {
        self.parts.iter().find(|part| !matches!(part.kind, OpKind::Function(_)))
    }

    /// Whether it replaces each byte by an entry of a table that has one for every byte.
    pub(crate) fn is_lookup(&self) -> bool {
        let [part @ Part { kind: OpKind::Gather(_), .. }] = &self.parts[..] else { return false };
        let [table, indices] = [0, 1].map(|input| self.ty(part.reads[input]));
        table.shape[..] == [256] && table.dtype.is_byte() && indices.dtype.is_byte()
    }

    pub(crate) fn tensor(&self, value: Value) -> Option<TensorId> {
        if let Value::Input(input) = value { Some(self.inputs[input]) } else { None }
    }

    pub(crate) fn ty(&self, value: Value) -> &'g TensorType {
        match value {
            Value::Input(input) => self.graph[self.inputs[input]].ty(),
            Value::Part(part) => self.parts[part].ty,
        }
    }

    /// The number that a value is, if it is a constant of one element that an expression can hold.
    pub(crate) fn number(&self, value: Value) -> Option<f32> {
        let data = self.graph[self.tensor(value)?].constant()?;
        let number = Some(data).filter(|data| data.ty().shape.element_count() == 1)?.splat_value()?;
        let held = number.to_f64() as f32;
        let is_exact = match number {
            Scalar::Int(whole) => held as i128 == whole && i64::try_from(whole).is_ok(),
            Scalar::Float(wide) => f64::from(held) == wide || wide.is_nan(),
        };
        is_exact.then_some(held)
    }

    /// The bounds, if a part only clamps its first operand between constants.
    pub(crate) fn clamp(&self, part: &Part<'_>) -> Option<(f32, f32)> {
        let bound = |value| self.number(value).filter(|bound| !bound.is_nan());
        match (part.kind, &part.reads[..]) {
            (OpKind::Function(Function::Relu), _) => Some((0.0, f32::INFINITY)),
            (OpKind::Function(Function::Clip), &[_, low, high]) => Some((bound(low)?, bound(high)?)),
            (OpKind::Function(Function::Max), &[_, low]) => Some((bound(low)?, f32::INFINITY)),
            (OpKind::Function(Function::Min), &[_, high]) => Some((f32::NEG_INFINITY, bound(high)?)),
            _ => None,
        }
    }
}
