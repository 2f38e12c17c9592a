//! Finding the largest or smallest elements along an axis.

use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};

use serde::{Deserialize, Serialize};
use tensor::{DType, Scalar, TensorType};

use crate::definition::{Evaluate, Plan};
use crate::error::require;
use crate::number::{Number, with_number};
use crate::operands::{Operands, elements, elements_mut};
use crate::shapes::{exactly, has_axis, split_at_axis};
use crate::{Definition, Error};

/// The `i64` indices of the largest or smallest elements along an axis, the most extreme first.
///
/// Of equal elements the earlier comes first, and NaN is above all numbers. [`GatherElements`](super::GatherElements)
/// gives the values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TopK {
    /// The axis.
    pub axis: usize,
    /// How many.
    pub count: usize,
    /// The largest, or else the smallest.
    pub largest: bool,
}

impl Definition for TopK {
    fn name(&self) -> &'static str {
        "TopK"
    }

    fn attributes(&self) -> String {
        format!("axis {}, {} {}", self.axis, self.count, if self.largest { "largest" } else { "smallest" })
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        let [input] = exactly(inputs)?;
        has_axis(input, self.axis)?;
        require!(
            self.count <= input.shape[self.axis],
            "axis {} of {input} has fewer than {} elements",
            self.axis,
            self.count
        );
        let mut shape = input.shape.clone();
        shape[self.axis] = self.count;
        Ok(vec![TensorType::new(DType::I64, shape)])
    }
}

impl Evaluate for TopK {
    fn plan(&self, inputs: &[TensorType], _output: &TensorType) -> Result<Plan, Error> {
        let len = inputs[0].shape[self.axis];
        let candidates = if self.count == 1 { 0 } else { len.min(self.count.saturating_mul(2).max(64)) };
        Ok(Plan { scratch_bytes: candidates.saturating_mul(size_of::<Candidate>()), ..Plan::default() })
    }

    fn run(&self, io: Operands<'_>) -> Result<(), Error> {
        // An axis that varies may have fewer than were asked for.
        let (input, count) = (io.inputs.get(0), io.output.shape[self.axis]);
        let (outer, len, inner) = split_at_axis(input.shape, self.axis);
        let (output, candidates) =
            (elements_mut::<i64>(io.output.bytes)?, elements_mut::<u64>(io.scratch)?.as_chunks_mut().0);
        let select: Select = with_number!(input.dtype, T => Self::select::<T>);
        let (size, mut best) = (input.dtype.size(), [[0; 2]]);
        let candidates = if self.count == 1 { &mut best } else { candidates };
        for block in 0..outer {
            let source = &input.bytes[block * len * inner * size..][..len * inner * size];
            for column in 0..inner {
                select(Self { count, ..*self }, &source[column * size..], len, inner, candidates)?;
                for (place, [_, index]) in candidates[..count].iter().enumerate() {
                    output[(block * count + place) * inner + column] = *index as i64;
                }
            }
        }
        Ok(())
    }
}

/// A sort key, which is least for the best element, and that element's index.
type Candidate = [u64; 2];

type Select = fn(TopK, &[u8], usize, usize, &mut [Candidate]) -> Result<(), Error>;

impl TopK {
    /// Finds the best of `len` elements that are `stride` apart, and leaves them in order at the start of `candidates`.
    fn select<T: Number>(
        self,
        line: &[u8],
        len: usize,
        stride: usize,
        candidates: &mut [Candidate],
    ) -> Result<(), Error> {
        let flip = if self.largest { u64::MAX } else { 0 };
        let line = elements::<T>(line)?;
        let all = (0..len).map(|index| [sort_key(line[index * stride]) ^ flip, index as u64]);
        if self.count == 1 {
            let (mut best_key, mut best_index) = (u64::MAX, 0);
            for [key, index] in all {
                if key < best_key {
                    (best_key, best_index) = (key, index);
                }
            }
            candidates[0] = [best_key, best_index];
            return Ok(());
        }
        // Whenever the buffer is full, all but the best are dropped.
        let (mut filled, mut worst) = (0, u64::MAX);
        for candidate in all {
            if filled == candidates.len() {
                sort_least(candidates, self.count);
                (filled, worst) = (self.count, candidates[self.count - 1][0]);
            }
            if candidate[0] <= worst {
                candidates[filled] = candidate;
                filled += 1;
            }
        }
        sort_least(&mut candidates[..filled], self.count);
        Ok(())
    }
}

/// An unsigned number that is in the same order as the elements of its type.
fn sort_key<T: Number>(element: T) -> u64 {
    match element.to_scalar() {
        Scalar::Int(value) if T::DTYPE == DType::U64 => value as u64,
        Scalar::Int(value) => value as u64 ^ 1 << 63,
        Scalar::Float(value) if value.is_nan() => u64::MAX,
        // Flips every bit of a negative number without a branch, since signs are hard to predict.
        Scalar::Float(value) => (value.to_bits() | 1 << 63) ^ u64::from(value < 0.0).wrapping_neg(),
    }
}

/// Puts the `count` least first, in order.
#[inline(never)]
fn sort_least(entries: &mut [Candidate], count: usize) {
    entries.select_nth_unstable(count - 1).0.sort_unstable();
}
