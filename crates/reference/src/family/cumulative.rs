//! Running totals along an axis.

use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};

use serde::{Deserialize, Serialize};
use tensor::{DType, TensorType};

use crate::definition::{Evaluate, Plan};
use crate::error::require;
use crate::number::{Number, with_float, with_wrapping};
use crate::operands::{Operands, Output, elements_mut};
use crate::shapes::{exactly, has_axis, same_float, split_at_axis};
use crate::{Definition, Error, math};

/// What a running total is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum CumulativeKind {
    /// The sum.
    Sum,
    /// The product.
    Product,
    /// The logarithm of the sum of the exponentials.
    LogSumExp,
}

/// Each element combined with all those before it along an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Cumulative {
    /// How they are combined.
    pub kind: CumulativeKind,
    /// The axis.
    pub axis: usize,
}

impl Definition for Cumulative {
    fn name(&self) -> &'static str {
        match self.kind {
            CumulativeKind::Sum => "CumSum",
            CumulativeKind::Product => "CumProd",
            CumulativeKind::LogSumExp => "LogCumSumExp",
        }
    }

    fn attributes(&self) -> String {
        format!("axis {}", self.axis)
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        let [input] = exactly(inputs)?;
        has_axis(input, self.axis)?;
        require!(input.dtype != DType::Bool, "it takes numbers, not {}", input.dtype);
        if self.kind == CumulativeKind::LogSumExp {
            same_float(inputs)?;
        }
        Ok(vec![input.clone()])
    }
}

impl Evaluate for Cumulative {
    fn plan(&self, _inputs: &[TensorType], _output: &TensorType) -> Result<Plan, Error> {
        Ok(Plan::default().updating(0))
    }

    fn run(&self, io: Operands<'_>) -> Result<(), Error> {
        let (Output { dtype, shape, bytes }, axis) = (io.output, self.axis);
        let (_, len, inner) = split_at_axis(shape, axis);
        match self.kind {
            CumulativeKind::Sum => {
                with_wrapping!(dtype, T => scan::<T>(elements_mut(bytes)?, len, inner, |a, b| a + b))
            }
            CumulativeKind::Product => {
                with_wrapping!(dtype, T => scan::<T>(elements_mut(bytes)?, len, inner, |a, b| a * b))
            }
            CumulativeKind::LogSumExp => {
                with_float!(dtype, T => scan::<T>(elements_mut(bytes)?, len, inner, log_add_exp))
            }
        }
        Ok(())
    }
}

/// Scans lines of `len` elements that are `inner` apart, in place.
fn scan<T: Number>(values: &mut [T], len: usize, inner: usize, step: impl Fn(T::Wide, T::Wide) -> T::Wide) {
    for block in values.chunks_exact_mut(len * inner) {
        for column in 0..inner {
            let (mut total, mut position) = (block[column].widen(), column + inner);
            while let Some(element) = block.get_mut(position) {
                total = step(total, element.widen());
                *element = T::narrow(total);
                position += inner;
            }
        }
    }
}

fn log_add_exp(a: f64, b: f64) -> f64 {
    // Equal infinities have no difference.
    let gap = if a == b { 0.0 } else { (a - b).abs() };
    a.max(b) + math::ln_1p(math::exp(-gap))
}
