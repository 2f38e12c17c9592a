//! Ensembles of decision trees.

use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};

use serde::{Deserialize, Serialize};
use tensor::{DType, TensorType};

use super::reduce::ReduceKind;
use crate::definition::{Evaluate, Plan};
use crate::error::{invalid, require};
use crate::number::Real;
use crate::operands::{Operands, elements, elements_mut};
use crate::shapes::{exactly, same_dtype};
use crate::{Definition, Error};

/// Rows that walk a tree together, so that one's next node is fetched while the others are compared.
const ROWS: usize = 8;

/// Takes each row of `[rows, features]` to a leaf of each tree, and combines the leaves' weights into `[rows, targets]`.
///
/// The leaves have the first node numbers, and the branches follow. The further inputs are these tables:
///
/// | input | type | shape | holds |
/// |---|---|---|---|
/// | roots | `u32` | `[trees]` | the node that each tree starts at |
/// | links | `u32` | `[branches, 4]` | a feature, and the next node if it is outside the bounds, inside them, or NaN |
/// | bounds | the rows' | `[branches, 2]` | the lowest and the highest value that is inside |
/// | targets | `u32` | `[leaves, width]` | the targets that a leaf votes for |
/// | weights | the rows' | `[leaves, width]` | its votes |
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TreeEnsemble {
    /// The number of targets.
    pub targets: usize,
    /// The most branches on the way to a leaf.
    pub depth: usize,
    /// How votes are combined: by their sum, the largest or the smallest.
    pub combine: ReduceKind,
}

impl Definition for TreeEnsemble {
    fn name(&self) -> &'static str {
        "TreeEnsemble"
    }

    fn attributes(&self) -> String {
        format!("{} targets, depth {}, {:?}", self.targets, self.depth, self.combine)
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        let [x, roots, links, bounds, targets, weights] = exactly(inputs)?;
        let dtype = same_dtype(&[x, bounds, weights])?;
        require!(
            matches!(dtype, DType::F32 | DType::F64) && x.shape.len() == 2,
            "{x} is no matrix of f32 or f64"
        );
        let fits = same_dtype(&[roots, links, targets])? == DType::U32
            && matches!((&roots.shape[..], &links.shape[..], &bounds.shape[..]), ([_], [a, 4], [b, 2]) if a == b)
            && targets.shape.len() == 2
            && targets.shape == weights.shape;
        require!(fits, "{:?} are not the tables of trees", &inputs[1..]);
        require!(
            matches!(self.combine, ReduceKind::Sum | ReduceKind::Max | ReduceKind::Min),
            "votes cannot be combined by {:?}",
            self.combine
        );
        Ok(vec![TensorType::new(dtype, [x.shape[0], self.targets])])
    }
}

impl Evaluate for TreeEnsemble {
    fn plan(&self, _inputs: &[TensorType], _output: &TensorType) -> Result<Plan, Error> {
        Ok(Plan::with_floats(self.targets.saturating_mul(8 * ROWS)))
    }

    fn run(&self, io: Operands<'_>) -> Result<(), Error> {
        if io.output.dtype == DType::F32 { self.vote::<f32>(io) } else { self.vote::<f64>(io) }
    }
}

impl TreeEnsemble {
    fn vote<T: Real>(&self, mut io: Operands<'_>) -> Result<(), Error> {
        let [x, roots, links, bounds, targets, weights] = io.inputs.first();
        let ([rows, features], [leaves, width]) =
            ([x.shape[0], x.shape[1]], [targets.shape[0], targets.shape[1]]);
        let (values, targets, weights) =
            (elements::<T>(x.bytes)?, elements::<u32>(targets.bytes)?, elements::<T>(weights.bytes)?);
        let tables = Tables {
            leaves,
            links: elements(links.bytes)?.as_chunks().0,
            bounds: elements(bounds.bytes)?.as_chunks().0,
        };
        let broken = || invalid!("a tree names a node, a feature or a target that does not exist");
        let totals = elements_mut::<f64>(io.scratch)?;
        // Many rows take each tree in turn, while it is in the cache.
        for block in (0..rows).step_by(8 * ROWS) {
            let end = rows.min(block + 8 * ROWS);
            totals.fill(self.combine.identity(DType::F64).to_f64());
            for &root in elements::<u32>(roots.bytes)? {
                for first in (block..end).step_by(ROWS) {
                    let lines = core::array::from_fn(|row| {
                        &values[(first + row).min(end - 1) * features..][..features]
                    });
                    let reached = tables.walk(root, lines, self.depth).ok_or_else(broken)?;
                    for (row, leaf) in (first..end).zip(reached) {
                        let totals = &mut totals[(row - block) * self.targets..][..self.targets];
                        for vote in leaf * width..(leaf + 1) * width {
                            let (total, weight) = (
                                totals.get_mut(targets[vote] as usize).ok_or_else(broken)?,
                                weights[vote].widen(),
                            );
                            *total = match self.combine {
                                ReduceKind::Max => total.max(weight),
                                ReduceKind::Min => total.min(weight),
                                _ => *total + weight,
                            };
                        }
                    }
                }
            }
            for (index, &total) in (block * self.targets..end * self.targets).zip(&*totals) {
                io.output.set(index, total);
            }
        }
        Ok(())
    }
}

struct Tables<'a, T> {
    leaves: usize,
    links: &'a [[u32; 4]],
    bounds: &'a [[T; 2]],
}

impl<T: Real> Tables<'_, T> {
    /// The leaf that each row reaches. No branch depends on one row's values, since they cannot be predicted.
    fn walk(&self, root: u32, rows: [&[T]; ROWS], depth: usize) -> Option<[usize; ROWS]> {
        let mut nodes = [root as usize; ROWS];
        for _ in 0..=depth {
            if nodes.iter().fold(0, |highest, &node| node.max(highest)) < self.leaves {
                return Some(nodes);
            }
            for (node, row) in nodes.iter_mut().zip(rows) {
                let branch = node.saturating_sub(self.leaves);
                let (links, [low, high]) = (self.links.get(branch)?, self.bounds.get(branch)?);
                let value = row.get(links[0] as usize)?;
                let way =
                    usize::from((low <= value) & (value <= high)) + 2 * usize::from(value.widen().is_nan());
                *node = core::hint::select_unpredictable(
                    *node < self.leaves,
                    *node,
                    links[(1 + way) % 4] as usize,
                );
            }
        }
        None
    }
}
