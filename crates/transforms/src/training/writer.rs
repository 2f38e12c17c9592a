//! Writing formulas out as ops.

use ir_core::{DType, Data, Placement, Shape, TensorId, TensorType};
use ops::{Function, Graph, Ir, Op, Reduce, ReduceKind, View};

use crate::{Error, TransformBuilder};

pub(super) type Built = Result<TensorId, Error>;

/// Adds ops to a main graph, and names their results after what they are for.
pub(super) struct Writer<'ir> {
    builder: TransformBuilder<'ir>,
    pub(super) subject: String,
}

/// Runs `write`, and then calls each new op as its result is called.
pub(super) fn with_writer<T>(
    ir: &mut Ir,
    placement: Placement,
    write: impl FnOnce(&mut Writer<'_>) -> Result<T, Error>,
) -> Result<T, Error> {
    let first = ir.main().op_bound();
    let mut builder = TransformBuilder::new(ir);
    builder.set_placement(placement);
    let written = write(&mut Writer { builder, subject: String::new() })?;
    let graph = ir.main_mut();
    for op in graph.ops_since(first) {
        graph.rename_op(op, graph[graph[op].outputs()[0]].name().to_owned())?;
    }
    Ok(written)
}

impl Writer<'_> {
    pub(super) fn ty(&self, tensor: TensorId) -> TensorType {
        self.graph()[tensor].ty().clone()
    }

    pub(super) fn graph(&self) -> &Graph {
        self.builder.ir().main()
    }

    fn name(&mut self, what: &str) -> String {
        self.builder.unique_name(&format!("{}/{what}", self.subject))
    }

    pub(super) fn input(&mut self, name: &str, ty: TensorType) -> Built {
        let name = self.builder.unique_name(name);
        self.builder.input(&name, ty)
    }

    pub(super) fn constant(&mut self, value: Data) -> Built {
        let name = self.name("constant");
        self.builder.constant(&name, value)
    }

    pub(super) fn number_like(&mut self, value: f64, like: TensorId) -> Built {
        self.constant(Data::from_scalars(TensorType::new(self.ty(like).dtype, []), [value.into()])?)
    }

    pub(super) fn op(&mut self, op: impl Into<Op>, inputs: &[TensorId]) -> Built {
        let op = op.into();
        let name = self.name(op.name());
        self.builder.op(op, inputs, name)
    }

    /// Applies a function of two inputs, the second of which is a number.
    pub(super) fn with_number(&mut self, function: Function, x: TensorId, value: f64) -> Built {
        let value = self.number_like(value, x)?;
        self.op(function, &[x, value])
    }

    /// `x * factor + y`
    pub(super) fn scaled_plus(&mut self, x: TensorId, factor: f64, y: TensorId) -> Built {
        let scaled = self.with_number(Function::Mul, x, factor)?;
        self.op(Function::Add, &[scaled, y])
    }

    pub(super) fn cast(&mut self, x: TensorId, dtype: DType) -> Built {
        if self.ty(x).dtype == dtype { Ok(x) } else { self.op(Function::Cast(dtype), &[x]) }
    }

    pub(super) fn reshape(&mut self, x: TensorId, shape: impl Into<Shape>) -> Built {
        self.op(View::Reshape(shape.into()), &[x])
    }

    /// The sum of all elements, as a list of one.
    pub(super) fn total(&mut self, x: TensorId) -> Built {
        let list = self.reshape(x, [self.ty(x).shape.element_count()])?;
        self.op(Reduce { kind: ReduceKind::Sum, axes: vec![0] }, &[list])
    }
}
