//! What an op builds its gradients with.

mod parts;
mod sums;

use std::ops::{Deref, DerefMut};

use ir_core::{AxisSlice, OpId, Shape, TensorId};

use reference::{Function, ReduceKind};

use crate::error::require;
use crate::op::Built;
use crate::{Backward, Builder, Error, Gradients, Graph};

impl<'g> Backward<'g> {
    /// The step of an op, whose readers must have had theirs. `None` if it has nothing to pass on.
    pub fn new(graph: &'g mut Graph, op: OpId, sums: &'g mut Gradients) -> Result<Option<Self>, Error> {
        let node = graph.node(op)?;
        let (inputs, outputs) = (node.inputs().to_vec(), node.outputs().to_vec());
        if !outputs.iter().any(|&output| sums.has(output)) || !inputs.iter().any(|&input| sums.wants(input)) {
            return Ok(None);
        }
        let name = if node.name().is_empty() { graph[outputs[0]].name() } else { node.name() };
        let (label, placement) = (format!("{name}.grad"), node.placement());
        let mut builder = Builder::new(graph).with_label(label).with_placement(placement);
        let gradients = outputs.iter().map(|&output| sums.total_or_zeros(&mut builder, output));
        let gradients = gradients.collect::<Result<_, _>>()?;
        Ok(Some(Self { builder, sums, inputs, outputs, gradients }))
    }

    /// The op's inputs.
    pub fn inputs(&self) -> &[TensorId] {
        &self.inputs
    }

    /// One of them.
    ///
    /// # Panics
    /// If the op has no such input.
    pub fn input(&self, input: usize) -> TensorId {
        self.inputs[input]
    }

    /// Its first output. Reading this, and not an input, lets the op fuse with its neighbours and run in place.
    pub fn output(&self) -> TensorId {
        self.outputs[0]
    }

    /// The gradient of each output: zeros for one that nothing depends on.
    pub fn gradients(&self) -> &[TensorId] {
        &self.gradients
    }

    /// The gradient of its first output.
    pub fn gradient(&self) -> TensorId {
        self.gradients[0]
    }

    /// Whether an input's gradient is needed.
    pub fn wants(&self, input: usize) -> bool {
        self.inputs.get(input).is_some_and(|&input| self.sums.wants(input))
    }

    /// Builds an input's gradient, if it is needed. It is summed along the axes on which that input broadcasts.
    pub fn give(&mut self, input: usize, build: impl FnOnce(&mut Builder<'_>) -> Built) -> Result<(), Error> {
        if !self.wants(input) {
            return Ok(());
        }
        let gradient = build(&mut self.builder)?;
        self.add_gradient(input, gradient)
    }

    fn add_gradient(&mut self, input: usize, gradient: TensorId) -> Result<(), Error> {
        let gradient = self.builder.sum_to(gradient, &self.input_shape(input))?;
        self.sums.add(&mut self.builder, self.inputs[input], gradient)
    }

    /// As [`give`](Self::give), but `add` takes the sum of the input's gradients so far, and gives the new sum.
    /// So an op that reads little of a large input can add to just that part, in place.
    pub fn accumulate(
        &mut self,
        input: usize,
        add: impl FnOnce(&mut Builder<'_>, TensorId) -> Built,
    ) -> Result<(), Error> {
        if !self.wants(input) {
            return Ok(());
        }
        let sum = self.sums.take(&mut self.builder, self.inputs[input])?;
        let sum = add(&mut self.builder, sum)?;
        self.sums.add(&mut self.builder, self.inputs[input], sum)
    }

    /// Gives the gradient of a slice of the first input.
    pub(crate) fn give_slice(&mut self, slices: &[AxisSlice], gradient: TensorId) -> Result<(), Error> {
        self.sums.add_slice(&mut self.builder, self.inputs[0], slices, gradient)
    }

    pub(crate) fn input_shape(&self, input: usize) -> Shape {
        self.graph()[self.inputs[input]].shape().clone()
    }
}

impl<'g> Deref for Backward<'g> {
    type Target = Builder<'g>;

    fn deref(&self) -> &Builder<'g> {
        &self.builder
    }
}

impl DerefMut for Backward<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.builder
    }
}

impl Builder<'_> {
    /// Zeros of the type of a tensor: one constant element, broadcast.
    pub fn zeros_like(&mut self, x: TensorId) -> Built {
        let ty = self.ty(x)?;
        self.filled(ty.dtype, ty.shape, 0.0)
    }

    /// The transpose of broadcasting from `shape`.
    fn sum_to(&mut self, x: TensorId, shape: &Shape) -> Built {
        let own = self.shape_of(x)?;
        let wanted = Shape::from(vec![1; own.len().saturating_sub(shape.len())]).then(shape);
        require!(
            wanted.broadcast(&own) == Some(own.at_bounds()),
            "a gradient of the shape {own} does not suit a tensor of the shape {shape}"
        );
        let mut axes: Vec<_> =
            (0..own.len()).filter(|&axis| own.extent(axis) != wanted.extent(axis)).collect();
        // An image is summed by channel first. Those sums are few, and a norm's gradient needs them too.
        let is_image = own.len() > 2 && wanted[1] > 1 && wanted[2..].iter().all(|&len| len == 1);
        let spatial =
            if is_image { axes.split_off(axes.partition_point(|&axis| axis < 2)) } else { Vec::new() };
        let sum = [spatial, axes].into_iter().try_fold(x, |x, axes| self.reduce(ReduceKind::Sum, x, axes))?;
        self.reshape(sum, shape)
    }

    pub(crate) fn mul(&mut self, a: TensorId, b: TensorId) -> Built {
        self.apply(Function::Mul, &[a, b])
    }

    pub(crate) fn div(&mut self, a: TensorId, b: TensorId) -> Built {
        self.apply(Function::Div, &[a, b])
    }

    /// Zero where the condition holds, and elsewhere `x`.
    pub(crate) fn except_where(&mut self, condition: TensorId, x: TensorId) -> Built {
        let zero = self.scalar_like(0.0, x)?;
        self.apply(Function::Select, &[condition, zero, x])
    }

    /// One where `a` and `b` are equal, and elsewhere zero, in their type.
    pub(crate) fn one_where_equal(&mut self, a: TensorId, b: TensorId) -> Built {
        let equal = self.apply(Function::Equal, &[a, b])?;
        self.convert(equal, self.ty(a)?.dtype)
    }

    /// A factor of a product with its zeros made ones, and where they were, as ones among zeros.
    pub(crate) fn without_zeros(&mut self, x: TensorId) -> Result<[TensorId; 2], Error> {
        let zero = self.scalar_like(0.0, x)?;
        let zeros = self.one_where_equal(x, zero)?;
        Ok([self.apply(Function::Add, &[x, zeros])?, zeros])
    }

    /// The product of all factors but one, with no division by zero. Both that factor and the product of
    /// them all are given as what is not zero and a count of zeros.
    pub(crate) fn product_of_others(&mut self, all: [TensorId; 2], own: [TensorId; 2]) -> Built {
        let (quotient, no_other_zero) =
            (self.div(all[0], own[0])?, self.apply(Function::Equal, &[all[1], own[1]])?);
        self.only_where(no_other_zero, quotient, 0.0)
    }
}
