//! A method for each op that transforms often build.

use ir_core::{AxisSlice, DType, GraphId, Permutation, Shape, TensorId};
use ops::{Call, Concat, Function, InPlace, Op, Reduce, ReduceKind, View};

use super::{Destination, TransformBuilder};
use crate::Error;

type Built = Result<TensorId, Error>;

impl TransformBuilder<'_> {
    fn shape(&self, tensor: TensorId) -> Result<&Shape, Error> {
        Ok(self.current()?.tensor(tensor)?.shape())
    }

    /// `a + b`, with broadcasting.
    pub fn add(&mut self, a: TensorId, b: TensorId, to: impl Into<Destination>) -> Built {
        self.op(Function::Add, &[a, b], to)
    }

    /// `a + b`, written over `a`. [`Storage::plan`](crate::Storage::plan) orders the other readers of
    /// `a` first or, if it cannot, gives the sum memory of its own. Either way they see the old value.
    pub fn add_in_place(&mut self, a: TensorId, b: TensorId, to: impl Into<Destination>) -> Built {
        self.op(Op::from(Function::Add).with_in_place(Some(InPlace::Overwrite(0))), &[a, b], to)
    }

    /// A function of two inputs, the second of which is a number.
    pub fn with_scalar(
        &mut self,
        function: Function,
        x: TensorId,
        value: f64,
        to: impl Into<Destination>,
    ) -> Built {
        let value = self.scalar_like(value, x)?;
        let result = self.op(function, &[x, value], to);
        if result.is_err() {
            self.remove_unused(value)?;
        }
        result
    }

    /// The sum of one or more tensors, with broadcasting.
    pub fn sum(&mut self, terms: &[TensorId], to: impl Into<Destination>) -> Built {
        let (&first, rest) =
            terms.split_first().ok_or_else(|| ops::Error::Invalid("a sum needs a term".into()))?;
        let sum = self.build([to], |builder| {
            builder.ty(first)?;
            let add = |sum, &term| {
                builder.insert(Function::Add, &[sum, term]).map(|op| builder.graph()[op].outputs()[0])
            };
            Ok(vec![rest.iter().try_fold(first, add)?])
        });
        Ok(sum?[0])
    }

    /// A matrix product by NumPy's rule.
    pub fn matmul(&mut self, left: TensorId, right: TensorId, to: impl Into<Destination>) -> Built {
        if self.shape(left)?.len().min(self.shape(right)?.len()) >= 2 {
            return self.op(ops::MatMul, &[left, right], to);
        }
        Ok(self.build([to], |builder| Ok(vec![builder.matmul(left, right)?]))?[0])
    }

    /// The elements converted to another type.
    pub fn cast(&mut self, x: TensorId, dtype: DType, to: impl Into<Destination>) -> Built {
        self.op(Function::Cast(dtype), &[x], to)
    }

    /// The tensors joined along an axis.
    pub fn concat(&mut self, parts: &[TensorId], axis: usize, to: impl Into<Destination>) -> Built {
        self.op(Concat { axis }, parts, to)
    }

    /// A copy of some indices along some axes. Each cut is an axis with a range or an [`AxisSlice`].
    pub fn slice<S: Into<AxisSlice>>(
        &mut self,
        x: TensorId,
        cuts: impl IntoIterator<Item = (usize, S)>,
        to: impl Into<Destination>,
    ) -> Built {
        self.op(self.slicing(x, cuts)?, &[x], to)
    }

    /// As [`slice`](Self::slice), but a view.
    pub fn slice_in_place<S: Into<AxisSlice>>(
        &mut self,
        x: TensorId,
        cuts: impl IntoIterator<Item = (usize, S)>,
        to: impl Into<Destination>,
    ) -> Built {
        self.op(self.slicing(x, cuts)?.with_in_place(Some(InPlace::View)), &[x], to)
    }

    fn slicing<S: Into<AxisSlice>>(
        &self,
        x: TensorId,
        cuts: impl IntoIterator<Item = (usize, S)>,
    ) -> Result<Op, Error> {
        Ok(View::slice(self.shape(x)?, cuts.into_iter().map(|(axis, cut)| (axis, cut.into())))?.into())
    }

    /// Cuts an axis into parts of these lengths. They get unique names after `x`.
    pub fn split(&mut self, x: TensorId, axis: usize, lens: &[usize]) -> Result<Vec<TensorId>, Error> {
        let (parts, stem) =
            (View::split(self.shape(x)?, axis, lens)?, format!("{}/part", self.current()?[x].name()));
        let add_part = |part| {
            let name = self.unique_name(&stem);
            self.op(part, &[x], name)
        };
        parts.into_iter().map(add_part).collect()
    }

    /// Drops axes of length one.
    pub fn squeeze(&mut self, x: TensorId, axes: &[usize], to: impl Into<Destination>) -> Built {
        self.op(View::squeeze(self.shape(x)?, axes)?, &[x], to)
    }

    /// Adds axes of length one, numbered as in the result.
    pub fn unsqueeze(&mut self, x: TensorId, axes: &[usize], to: impl Into<Destination>) -> Built {
        self.op(View::unsqueeze(self.shape(x)?, axes)?, &[x], to)
    }

    /// Output axis `i` is input axis `permutation[i]`. An empty list reverses the axes.
    pub fn transpose(&mut self, x: TensorId, permutation: &[usize], to: impl Into<Destination>) -> Built {
        let permutation = match permutation {
            [] => Permutation::reversal(self.shape(x)?.len()),
            axes => Permutation::new(axes.iter().copied())?,
        };
        self.op(View::Transpose(permutation), &[x], to)
    }

    /// The same elements with another shape.
    pub fn reshape(&mut self, x: TensorId, shape: impl Into<Shape>, to: impl Into<Destination>) -> Built {
        self.op(View::Reshape(shape.into()), &[x], to)
    }

    /// The sum over some axes, which stay with length one if `keep_axes`. No axes means no sum.
    pub fn reduce_sum(
        &mut self,
        x: TensorId,
        axes: &[usize],
        keep_axes: bool,
        to: impl Into<Destination>,
    ) -> Built {
        let mut axes = axes.to_vec();
        axes.sort_unstable();
        let sum = self.build([to], |builder| {
            let op = builder.insert(Reduce { kind: ReduceKind::Sum, axes: axes.clone() }, &[x])?;
            let sum = builder.graph()[op].outputs()[0];
            let dropped = if keep_axes { &[][..] } else { &axes };
            Ok(vec![builder.apply(View::squeeze(&builder.ty(sum)?.shape, dropped)?, &[sum])?])
        });
        Ok(sum?[0])
    }

    /// Calls a finished subgraph, with a destination for each of its outputs.
    pub fn call(
        &mut self,
        callee: GraphId,
        arguments: &[TensorId],
        to: impl IntoIterator<Item = impl Into<Destination>>,
    ) -> Result<Vec<TensorId>, Error> {
        self.multi_output_op(Call::new(self.ir.graph(callee)?)?, arguments, to)
    }
}
