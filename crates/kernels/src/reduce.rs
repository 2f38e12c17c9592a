//! Sums, means and extremes over any axes.

use crate::error::{Result, ensure};
use crate::kernel::{Outline, Tasks};
use crate::matrix::{Matrix, Site, copy_matrix};
use crate::nest::{Address, Axis, Cursor, Cut, OUTPUT, in_memory_order, pieces, volume};
use crate::rows::fold_vectors;
use crate::simd::math::Math;
use crate::simd::{Local, Simd, for_vectors, vectorised};
use crate::{Kernel, Machine, View};

const INPUT: usize = 1;
/// Results that are computed together.
const WIDTH: usize = 256;
/// Terms that are combined before they join the total, which keeps long sums accurate.
const TERMS: usize = 256;

/// How a [`Reduce`] combines elements. NaN wins in all of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduction {
    /// The sum; zero if there are none.
    Sum,
    /// The mean; NaN if there are none.
    Mean,
    /// The largest; minus infinity if there are none.
    Max,
    /// The smallest; infinity if there are none.
    Min,
}

/// A reduction with any strides. The input may not be the output.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reduce {
    /// How elements are combined.
    pub reduction: Reduction,
    /// What is reduced.
    pub input: View,
    /// Has the input's shape, but with length one on the axes to reduce.
    pub output: View,
}

impl Reduce {
    /// Describes the operation.
    pub fn new(reduction: Reduction, input: View, output: View) -> Self {
        Self { reduction, input, output }
    }

    /// Plans the kernel.
    ///
    /// # Errors
    /// If the shapes disagree.
    pub fn build(&self, machine: &Machine) -> Result<Kernel> {
        let Self { reduction, ref input, ref output } = *self;
        input.check_floats("a reduction's input", 0)?;
        output.check_floats("a reduction's output", 0)?;
        ensure!(input.dims.len() == output.dims.len(), "cannot reduce {:?} to {:?}", input.dims, output.dims);
        let outline = Outline::new(output, [input])?.doing("reduce", &[input.len()]);
        let axes = Axis::of(&input.dims, [Some(&output.broadcast(&input.dims)?), Some(input)]);
        let group = |kept: bool| {
            let chosen = axes.iter().zip(&output.dims).filter(|(_, dim)| (**dim != 1) == kept);
            let mut outer = in_memory_order(chosen.map(|(axis, _)| *axis).collect(), INPUT);
            (outer.pop().unwrap_or(Axis::ONCE), outer)
        };
        let ((columns, kept), (terms, reduced)) = (group(true), group(false));
        let cycles = input.len() / machine.level.lanes() * 2 + output.len();
        let wanted = machine.tasks_for(cycles);
        let cut =
            Cut::new(columns.len, 16, wanted.div_ceil(volume(&kept).max(1)).max(columns.len.div_ceil(WIDTH)));
        let tasks = Cut::new(volume(&kept) * cut.parts, 1, wanted);
        let plan = Plan { reduction, kept, columns, cut, reduced, terms, tasks };
        Ok(outline.finish(machine, machine.threads_for(cycles), plan))
    }
}

struct Plan {
    reduction: Reduction,
    kept: Vec<Axis>,
    /// The innermost kept axis.
    columns: Axis,
    cut: Cut,
    reduced: Vec<Axis>,
    /// The innermost reduced axis.
    terms: Axis,
    tasks: Cut,
}

impl Reduction {
    fn identity(self) -> f32 {
        match self {
            Self::Sum | Self::Mean => 0.0,
            Self::Max => f32::NEG_INFINITY,
            Self::Min => f32::INFINITY,
        }
    }

    #[inline(always)]
    fn combine<V: Simd>(self, a: V, b: V) -> V {
        match self {
            Self::Sum | Self::Mean => a.add(b),
            Self::Max => a.maximum(b),
            Self::Min => a.minimum(b),
        }
    }

    /// Combines the lanes with `total`, into every lane.
    #[inline(always)]
    fn combine_lanes<V: Simd>(self, mut total: V, lanes: V) -> V {
        if matches!(self, Self::Sum | Self::Mean) {
            return total.add(V::splat(lanes.sum()));
        }
        for &lane in &lanes.lanes()[..V::LANES] {
            total = self.combine(total, V::splat(lane));
        }
        total
    }

    /// Combines each contiguous column of `input` with its total.
    #[inline(always)]
    unsafe fn along<V: Simd>(self, input: Matrix, [terms, columns]: [usize; 2], totals: *mut f32) {
        let identity = V::splat(self.identity());
        for column in 0..columns {
            let mut total = V::broadcast(totals.at(column));
            for (first, len) in pieces(0..terms, TERMS * 4 * V::LANES) {
                let from = input.at(first, column);
                let lanes =
                    fold_vectors!(V, len, identity, |a, b| self.combine(a, b), |so_far, at, count| {
                        self.combine(so_far, V::load_up_to(from.at(at), count).first_or(count, identity))
                    });
                total = self.combine_lanes(total, lanes);
            }
            totals.at(column).write(total.lanes()[0]);
        }
    }

    /// Combines the rows of `input` with the totals, many columns at a time.
    #[inline(always)]
    unsafe fn across<V: Simd>(self, input: Matrix, [terms, columns]: [usize; 2], totals: *mut f32) {
        let (mut partial, mut gathered) = (Local::<WIDTH>::new(), Local::<WIDTH>::new());
        let (partial, gathered) = (partial.start(), Matrix::dense(gathered.start(), 0));
        for (first, len) in pieces(0..terms, TERMS) {
            std::slice::from_raw_parts_mut(partial.cast(), WIDTH)
                .fill(std::mem::MaybeUninit::new(self.identity()));
            for term in first..first + len {
                let mut row = input.from(term, 0);
                if row.column != 1 {
                    copy_matrix::<V>(row, gathered, [1, columns]);
                    row = gathered;
                }
                self.combine_row::<V>(partial, row.start, columns);
            }
            self.combine_row::<V>(totals, partial, columns);
        }
    }

    /// `totals` is padded to whole vectors.
    #[inline(always)]
    unsafe fn combine_row<V: Simd>(self, totals: *mut f32, row: *mut f32, len: usize) {
        for_vectors!(V, len, |at, count| {
            self.combine(V::load(totals.at(at)), V::load_up_to(row.at(at), count)).store(totals.at(at));
        });
    }
}

impl Tasks for Plan {
    fn count(&self) -> usize {
        self.tasks.parts
    }

    unsafe fn run<V: Simd>(&self, task: usize, origin: &Cursor, _scratch: *mut f32) {
        let reduction = self.reduction;
        for piece in self.tasks.part(task) {
            let columns = self.cut.part(piece % self.cut.parts);
            let first = origin.within(&self.kept, piece / self.cut.parts).along(&self.columns, columns.start);
            let (mut totals, size) = ([reduction.identity(); WIDTH], [self.terms.len, columns.len()]);
            for index in 0..volume(&self.reduced) {
                let input =
                    Site::new(&first.within(&self.reduced, index), &self.terms, &self.columns).matrix(INPUT);
                let totals = totals.as_mut_ptr();
                vectorised!(V, {
                    if input.row == 1 {
                        reduction.along::<V>(input, size, totals)
                    } else {
                        reduction.across::<V>(input, size, totals)
                    }
                });
            }
            if reduction == Reduction::Mean {
                let count = (volume(&self.reduced) * self.terms.len) as f32;
                totals[..columns.len()].iter_mut().for_each(|total| *total /= count);
            }
            let output = Matrix::new(first.floats(OUTPUT), [0, self.columns.stride(OUTPUT)]);
            copy_matrix::<V>(Matrix::dense(totals.as_mut_ptr(), 0), output, [1, columns.len()]);
        }
    }
}
