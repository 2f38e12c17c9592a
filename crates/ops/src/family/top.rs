//! Finding the largest or smallest elements along an axis.

use ir_core::{DType, TensorType};
use ndarray::{Axis, Zip};
use regions::Reads;

use crate::error::require;
use crate::evaluator::elements_mut;
use crate::rules::{around, exactly, has_axis};
use crate::scalar::{Number, with_number};
use crate::{Error, Evaluator, Operator, Scalar, Signature, array, array_mut, maps};

/// The `i64` indices of the largest or smallest elements along an axis, the most extreme first.
///
/// Of equal elements the earlier comes first, and NaN is above all numbers. [`GatherElements`](super::GatherElements)
/// gives the values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TopK {
    /// The axis.
    pub axis: usize,
    /// How many.
    pub count: usize,
    /// The largest, or else the smallest.
    pub largest: bool,
}

/// An unsigned number that is in the same order as the elements of its type.
fn rank_of<T: Number>(element: T) -> u64 {
    match element.to_scalar() {
        Scalar::Int(value) if T::DTYPE == DType::U64 => value as u64,
        Scalar::Int(value) => value as u64 ^ 1 << 63,
        Scalar::Float(value) if value.is_nan() => u64::MAX,
        Scalar::Float(value) if value < 0.0 => !value.to_bits(),
        Scalar::Float(value) => value.to_bits() | 1 << 63,
    }
}

/// Puts the `count` least first, in order.
fn sort_least(entries: &mut [[u64; 2]], count: usize) {
    entries.select_nth_unstable(count - 1).0.sort_unstable();
}

impl TopK {
    fn evaluator_for<T: Number>(self, signature: &Signature<'_>) -> Evaluator {
        let (outer, len, inner) = around(&signature.inputs()[0].shape, self.axis);
        let (count, flip) = (self.count, if self.largest { u64::MAX } else { 0 });
        // Candidates gather until there is no room, and then all but the best go.
        let room = if count == 1 { 0 } else { len.min(count.saturating_mul(2).max(64)) };
        Evaluator::new(signature, move |io| {
            let input = array::<T, _>(io.inputs[0], (outer, len, inner))?;
            let mut output = array_mut::<i64, _>(io.outputs[0], (outer, count, inner))?;
            let (kept, _) = elements_mut::<u64>(io.scratch)?.as_chunks_mut::<2>();
            Zip::from(input.lanes(Axis(1))).and(output.lanes_mut(Axis(1))).for_each(|line, mut found| {
                let entries = line.iter().zip(0..).map(|(&element, index)| [rank_of(element) ^ flip, index]);
                if count == 1 {
                    found[0] = entries.min_by_key(|[rank, _]| *rank).map_or(0, |[_, index]| index as i64);
                    return;
                }
                let (mut filled, mut worst) = (0, u64::MAX);
                for entry in entries {
                    if filled == room {
                        sort_least(kept, count);
                        (filled, worst) = (count, kept[count - 1][0]);
                    }
                    if entry[0] <= worst {
                        kept[filled] = entry;
                        filled += 1;
                    }
                }
                sort_least(&mut kept[..filled], count);
                found.iter_mut().zip(&*kept).for_each(|(found, [_, index])| *found = *index as i64);
            });
            Ok(())
        })
        .with_scratch(room.saturating_mul(size_of::<[u64; 2]>()))
    }
}

impl Operator for TopK {
    fn name(&self) -> &str {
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

    fn evaluator(&self, signature: &Signature<'_>) -> Result<Evaluator, Error> {
        Ok(with_number!(signature.inputs()[0].dtype, T => self.evaluator_for::<T>(signature)))
    }

    fn reads(&self, signature: &Signature<'_>, input: usize, axis: usize) -> Option<Reads> {
        Some(maps::broadcasting(signature, input, axis, &[self.axis]))
    }

    fn flops(&self, signature: &Signature<'_>) -> u64 {
        signature.inputs()[0].shape.element_count() as u64
    }
}
