//! What NonZero, NonMaxSuppression and Unique need beyond the other ops. Each result has room for the most that it can hold.

use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;
use core::cmp::Ordering;

use serde::{Deserialize, Serialize};
use tensor::{DType, Scalar, TensorType};

use crate::definition::{Evaluate, Plan};
use crate::error::require;
use crate::operands::{Operands, elements_mut};
use crate::shapes::{exactly, same_float};
use crate::{Definition, Error};

/// The order of numbers, with NaN last.
fn order(a: Scalar, b: Scalar) -> Ordering {
    a.compare(b).unwrap_or_else(|| a.to_f64().is_nan().cmp(&b.to_f64().is_nan()))
}

/// How many of a list of flags are true, then their `i64` indices in order, and then zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TrueIndices;

impl Definition for TrueIndices {
    fn name(&self) -> &'static str {
        "TrueIndices"
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        let [flags] = exactly(inputs)?;
        require!(flags.dtype == DType::Bool && flags.shape.len() == 1, "{flags} is not a list of flags");
        Ok(vec![TensorType::new(DType::I64, [flags.shape[0].saturating_add(1)])])
    }
}

impl Evaluate for TrueIndices {
    fn run(&self, io: Operands<'_>) -> Result<(), Error> {
        let (result, mut count) = (elements_mut::<i64>(io.output.bytes)?, 0);
        // Every index is written, and kept only if its flag is true, since a branch would often be mispredicted.
        for (&flag, index) in io.inputs.bytes[0].iter().zip(0..) {
            result[count + 1] = index;
            count += usize::from(flag != 0);
        }
        result[count + 1..].fill(0);
        result[0] = count as i64;
        Ok(())
    }
}

/// The `i64` indices that put the rows of a matrix in ascending order. Equal rows keep their order, and NaN is last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SortRows;

impl Definition for SortRows {
    fn name(&self) -> &'static str {
        "SortRows"
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        let [rows] = exactly(inputs)?;
        require!(rows.shape.len() == 2, "{rows} is not a matrix");
        Ok(vec![TensorType::new(DType::I64, [rows.shape[0]])])
    }
}

impl Evaluate for SortRows {
    fn run(&self, io: Operands<'_>) -> Result<(), Error> {
        let (rows, indices) = (io.inputs.get(0), elements_mut::<i64>(io.output.bytes)?);
        let element = |row: i64, column: usize| rows.scalar(row as usize * rows.shape[1] + column);
        indices.iter_mut().zip(0..).for_each(|(index, row)| *index = row);
        indices.sort_unstable_by(|&a, &b| {
            (0..rows.shape[1])
                .map(|at| order(element(a, at), element(b, at)))
                .find(|own| own.is_ne())
                .unwrap_or(a.cmp(&b))
        });
        Ok(())
    }
}

/// Keeps the best boxes of each class that do not overlap a better one by too much.
///
/// It takes boxes `[batch, count, 4]`, scores `[batch, classes, count]`, and three numbers: the most boxes to keep of a
/// class, the most overlap, and the score that a box must be above. Each row of its `i64` result has an example, a class
/// and a box. The rows that are left over come last, and hold -1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Suppress {
    /// Whether a box is its centre and its sides. If not, it is two opposite corners.
    pub centred: bool,
    /// The room for each class.
    pub most: usize,
}

/// A box's least and greatest coordinate along each axis.
type Corners = [[f32; 2]; 2];

/// The area that two boxes share, as a part of all that they cover.
fn overlap(first: &Corners, second: &Corners) -> f32 {
    let area = |corners: &Corners| corners.iter().map(|[low, high]| (high - low).max(0.0)).product::<f32>();
    let shared =
        area(&[0, 1].map(|axis| [first[axis][0].max(second[axis][0]), first[axis][1].min(second[axis][1])]));
    shared / (area(first) + area(second) - shared)
}

impl Definition for Suppress {
    fn name(&self) -> &'static str {
        "NonMaxSuppression"
    }

    fn attributes(&self) -> String {
        alloc::format!("up to {}{}", self.most, if self.centred { ", centred" } else { "" })
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        let [boxes, scores, settings @ ..] = exactly::<5>(inputs)?;
        let fits = matches!(scores.shape[..], [batch, _, count] if boxes.shape[..] == [batch, count, 4]);
        require!(
            fits && settings.iter().all(|ty| ty.shape.is_empty()),
            "the boxes {boxes} do not suit the scores {scores}"
        );
        same_float(&[boxes]).and(same_float(&[scores]))?;
        Ok(vec![TensorType::new(
            DType::I64,
            [(scores.shape[0] * scores.shape[1]).saturating_mul(self.most), 3],
        )])
    }
}

impl Evaluate for Suppress {
    fn plan(&self, inputs: &[TensorType], _output: &TensorType) -> Result<Plan, Error> {
        Ok(Plan::with_floats(inputs[0].shape[1]))
    }

    fn run(&self, io: Operands<'_>) -> Result<(), Error> {
        let [boxes, scores, most, most_overlap, floor] = io.inputs.first();
        let (most, [classes, count]) =
            ((most.float(0) as usize).min(self.most), [1, 2].map(|axis| scores.shape[axis]));
        let (most_overlap, floor) = (most_overlap.float(0) as f32, floor.float(0));
        let (rows, ranked) =
            (elements_mut::<i64>(io.output.bytes)?.as_chunks_mut::<3>().0, elements_mut::<u64>(io.scratch)?);
        rows.fill([-1; 3]);
        let mut filled = 0;
        for list in 0..scores.shape[0] * classes {
            let score = |at: u64| Scalar::Float(scores.float(list * count + at as usize));
            let corners = |at: u64| {
                [0, 1].map(|axis| {
                    match [axis, axis + 2]
                        .map(|own| boxes.float((list / classes * count + at as usize) * 4 + own) as f32)
                    {
                        [centre, width] if self.centred => [centre - width / 2.0, centre + width / 2.0],
                        [one, other] => [one.min(other), one.max(other)],
                    }
                })
            };
            let good =
                (0..count as u64).filter(|&at| floor == f64::NEG_INFINITY || score(at).to_f64() > floor);
            let (len, first) = (ranked.iter_mut().zip(good).map(|(place, at)| *place = at).count(), filled);
            ranked[..len].sort_unstable_by(|&a, &b| order(score(b), score(a)).then(a.cmp(&b)));
            for &candidate in &ranked[..len] {
                let (own, kept) = (corners(candidate), &rows[first..filled]);
                if kept.len() < most
                    && !kept.iter().any(|row| overlap(&corners(row[2] as u64), &own) > most_overlap)
                {
                    rows[filled] = [(list / classes) as i64, (list % classes) as i64, candidate as i64];
                    filled += 1;
                }
            }
        }
        Ok(())
    }
}
