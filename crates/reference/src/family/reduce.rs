//! Reductions over whole axes.

use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};

use serde::{Deserialize, Serialize};
use tensor::{DType, Layout, Permutation, Scalar, TensorType};

use super::function::Function;
use crate::definition::{Evaluate, Plan};
use crate::error::{invalid, require};
use crate::operands::{Operands, elements, elements_mut};
use crate::shapes::{exactly, has_axis};
use crate::{Definition, Error};

/// How a reduction combines elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ReduceKind {
    /// Their sum.
    Sum,
    /// Their mean.
    Mean,
    /// Their product.
    Product,
    /// The largest.
    Max,
    /// The smallest.
    Min,
}

impl ReduceKind {
    /// The function that combines the accumulator with one more element.
    pub fn function(self) -> Function {
        match self {
            Self::Sum | Self::Mean => Function::Add,
            Self::Product => Function::Mul,
            Self::Max => Function::Max,
            Self::Min => Function::Min,
        }
    }

    /// The accumulator before any element: the identity of its [function](Self::function).
    pub fn identity(self, dtype: DType) -> Scalar {
        let (lowest, highest) = match dtype.bounds() {
            Some((lowest, highest)) => (Scalar::Int(lowest), Scalar::Int(highest)),
            None if dtype == DType::Bool => (Scalar::Int(0), Scalar::Int(1)),
            None => (f64::NEG_INFINITY.into(), f64::INFINITY.into()),
        };
        match self {
            Self::Sum | Self::Mean if dtype.is_float() => Scalar::Float(0.0),
            Self::Sum | Self::Mean => Scalar::Int(0),
            Self::Product => Scalar::Int(1),
            Self::Max => lowest,
            Self::Min => highest,
        }
    }

    fn fold(self, dtype: DType, mut elements: impl ExactSizeIterator<Item = Scalar>) -> Option<Scalar> {
        let count = Scalar::Int(elements.len() as i128);
        let step = self.function();
        let total =
            elements.try_fold(self.identity(dtype), |total, element| step.at([total, element, element]))?;
        if self == Self::Mean { Function::Div.at([total, count, count]) } else { Some(total) }
    }
}

/// Combines the elements along some axes, which stay with length one.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Reduce {
    /// How it combines them.
    pub kind: ReduceKind,
    /// The axes, ascending.
    pub axes: Vec<usize>,
}

impl Definition for Reduce {
    fn name(&self) -> &'static str {
        match self.kind {
            ReduceKind::Sum => "ReduceSum",
            ReduceKind::Mean => "ReduceMean",
            ReduceKind::Product => "ReduceProd",
            ReduceKind::Max => "ReduceMax",
            ReduceKind::Min => "ReduceMin",
        }
    }

    fn attributes(&self) -> String {
        format!("axes {:?}", self.axes)
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        let [input] = exactly(inputs)?;
        require!(
            self.axes.is_sorted_by(|a, b| a < b),
            "the axes {:?} must ascend, with none repeated",
            self.axes
        );
        let mut result = input.clone();
        for &axis in &self.axes {
            has_axis(input, axis)?;
            result.shape[axis] = 1;
        }
        Ok(vec![result])
    }
}

impl Evaluate for Reduce {
    fn plan(&self, inputs: &[TensorType], _output: &TensorType) -> Result<Plan, Error> {
        let input = &inputs[0];
        let reduced_last = Permutation::sorted_by_key(input.shape.len(), |axis| self.axes.contains(&axis));
        let grouped = Layout::dense(&input.shape).transposed(&reduced_last);
        Ok(Plan::with_layouts([grouped.ok_or_else(|| invalid!("{input} has other axes"))?]))
    }

    fn run(&self, io: Operands<'_>) -> Result<(), Error> {
        let input = io.inputs.get(0);
        let group_len: usize = self.axes.iter().map(|&axis| input.shape[axis]).product();
        // Each token of a language model counts the ones of a mask.
        if (self.kind, input.dtype) == (ReduceKind::Sum, DType::I64)
            && io.layouts[0].is_dense()
            && group_len > 0
        {
            let groups = elements::<i64>(input.bytes)?.chunks(group_len);
            for (sum, group) in elements_mut::<i64>(io.output.bytes)?.iter_mut().zip(groups) {
                *sum = group.iter().copied().fold(0, i64::wrapping_add);
            }
            return Ok(());
        }
        let mut elements = io.layouts[0].positions().map(|position| input.scalar(position));
        for group in 0..io.output.element_count() {
            let value = self.kind.fold(input.dtype, elements.by_ref().take(group_len));
            value.ok_or_else(|| invalid!("the mean of no integers is undefined"))?.write(
                input.dtype,
                io.output.bytes,
                group,
            );
        }
        Ok(())
    }
}
