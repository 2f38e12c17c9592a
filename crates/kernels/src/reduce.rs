//! Sums, means and extremes over any axes.

use core::ops::Range;

use serde::{Deserialize, Serialize};
use tensor::DType;

use crate::address::Address;
use crate::error::{Result, ensure};
use crate::expression::Code;
use crate::kernel::{KernelInfo, Tasks};
use crate::list::List;
use crate::matrix::{Matrix, Site, copy_matrix};
use crate::nest::{Axis, Cursor, OUTPUT, Partition, chunks, in_memory_order, volume};
use crate::rows::fold_vectors;
use crate::simd::math::Math;
use crate::simd::{Simd, StackBuffer, for_vectors, vectorised};
use crate::view::first_inputs;
use crate::{Expression, Kernel, Machine, View};

const INPUT: usize = 1;
/// Results that are computed together.
const WIDTH: usize = 256;
/// Terms that are combined before they join the total, which keeps long sums accurate.
const TERMS: usize = 128;
/// The terms that an expression makes at once.
const STAGED: usize = 3072;

/// How a [`Reduce`] combines elements. NaN wins in all of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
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

/// A reduction with any strides.
///
/// The first input gives the shape, and any others are broadcast to it. The output has that shape with length one
/// on the axes to reduce.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Reduce {
    /// How elements are combined.
    pub reduction: Reduction,
    /// Makes each term from the inputs' elements. The empty expression gives the first input's element.
    pub expression: Expression,
}

impl Reduce {
    pub(crate) fn plan(&self, inputs: &[View], output: &View, machine: &Machine) -> Result<Kernel> {
        let (reduction, ([input], _)) = (self.reduction, first_inputs(inputs)?);
        output.check_floats("a reduction's output", 0)?;
        ensure!(input.dims.len() == output.dims.len(), "cannot reduce {:?} to {:?}", input.dims, output.dims);
        let inputs = inputs.iter().map(|view| view.broadcast(&input.dims));
        let inputs: List<_> = inputs.collect::<Result<_>>()?;
        let code = Code::new(&self.expression, &inputs, DType::F32)?;
        let info = KernelInfo::new(output, &inputs)?.named("reduce", &[input.len(), code.operations() + 1]);
        let axes =
            Axis::of(&input.dims, [&output.broadcast(&input.dims)?].into_iter().chain(&inputs).map(Some));
        let repeats = |view: &View| {
            view.dims.iter().zip(&view.strides).filter(|(dim, stride)| **dim > 1 && **stride == 0).count()
        };
        let leader = INPUT + (0..inputs.len()).min_by_key(|&index| repeats(&inputs[index])).unwrap_or(0);
        let group = |kept: bool| {
            let chosen = axes.iter().zip(&output.dims).filter(|(_, dim)| (**dim != 1) == kept);
            let mut outer = in_memory_order(chosen.map(|(axis, _)| *axis).collect(), leader);
            (outer.pop().unwrap_or(Axis::ONCE), outer)
        };
        let ((columns, kept), (terms, reduced)) = (group(true), group(false));

        let step = |axis: &Axis| if axis.len > 1 { axis.steps[leader].unsigned_abs() } else { usize::MAX };
        let is_along = step(&terms) <= step(&columns);
        let is_identity = self.expression == Expression::new() && input.element == DType::F32;
        let code = (!is_identity || if is_along { terms } else { columns }.steps[INPUT] != 4).then_some(code);
        let cycles =
            input.len() / machine.level.lanes() * code.as_ref().map_or(2, Code::cycles) + output.len();
        let (threads, wanted) = (machine.threads_for(cycles), machine.tasks_for(cycles));
        let has_few_results =
            threads > 1 && kept.is_empty() && columns.len <= WIDTH && (!is_along || columns.len < wanted);
        let plan = Plan { reduction, code, is_along, kept, columns, reduced, terms };
        if has_few_results {
            let all = Partition::new(volume(&plan.reduced) * terms.len, 16, wanted.min(2 * threads));
            return Ok(info.finish(machine, threads, ByTerms { plan, all }));
        }
        let parts = wanted.div_ceil(volume(&plan.kept).max(1)).max(columns.len.div_ceil(WIDTH));
        let cut = Partition::new(columns.len, if is_along { 1 } else { 16 }, parts);
        let tasks = Partition::new(volume(&plan.kept) * cut.parts, 1, wanted);
        Ok(info.finish(machine, threads, ByResults { plan, cut, tasks }))
    }
}

struct Plan {
    reduction: Reduction,
    /// Makes the terms, unless they can be read where they lie.
    code: Option<Code>,
    /// Whether the terms of one result lie closer together than those of neighbouring results.
    is_along: bool,
    kept: List<Axis>,
    /// The innermost kept axis.
    columns: Axis,
    reduced: List<Axis>,
    /// The innermost reduced axis.
    terms: Axis,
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
            for (first, len) in chunks(0..terms, TERMS * 8 * V::LANES) {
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

    /// Combines the contiguous rows of `input` with the totals, which are padded to whole vectors.
    #[inline(always)]
    unsafe fn across<V: Simd>(self, input: Matrix, [terms, columns]: [usize; 2], totals: *mut f32) {
        let fours = columns - columns % (4 * V::LANES);
        for (first, len) in chunks(0..terms, TERMS) {
            for at in (0..fours).step_by(4 * V::LANES) {
                self.down::<V, 4>(input.corner(first, at), [len, V::LANES], totals.at(at));
            }
            for_vectors!(V, columns - fours, |at, count| {
                self.down::<V, 1>(input.corner(first, fours + at), [len, count], totals.at(fours + at));
            });
        }
    }

    /// Combines `N` vectors, of `count` floats each, from each of some rows.
    #[inline(always)]
    unsafe fn down<V: Simd, const N: usize>(
        self,
        input: Matrix,
        [rows, count]: [usize; 2],
        totals: *mut f32,
    ) {
        let mut partial = [V::splat(self.identity()); N];
        for row in 0..rows {
            for vector in 0..N {
                partial[vector] =
                    self.combine(partial[vector], V::load_up_to(input.in_row(row, vector * V::LANES), count));
            }
        }
        for vector in 0..N {
            let total = totals.at(vector * V::LANES);
            self.combine(V::load(total), partial[vector]).store(total);
        }
    }

    /// Combines terms by columns with the totals. It has a loop for each way to combine, so that none tests it.
    unsafe fn fold<V: Simd>(self, is_along: bool, input: Matrix, size: [usize; 2], totals: *mut f32) {
        vectorised!(V, {
            match (self, is_along) {
                (Self::Max, true) => Self::Max.along::<V>(input, size, totals),
                (Self::Min, true) => Self::Min.along::<V>(input, size, totals),
                (_, true) => Self::Sum.along::<V>(input, size, totals),
                (Self::Max, false) => Self::Max.across::<V>(input, size, totals),
                (Self::Min, false) => Self::Min.across::<V>(input, size, totals),
                (_, false) => Self::Sum.across::<V>(input, size, totals),
            }
        });
    }
}

impl Plan {
    fn term_count(&self) -> usize {
        volume(&self.reduced) * self.terms.len
    }

    /// The totals of some of the terms, for the columns from `first` on.
    unsafe fn totals<V: Simd>(&self, first: &Cursor, terms: Range<usize>, columns: usize) -> [f32; WIDTH] {
        let (mut totals, len) = ([self.reduction.identity(); WIDTH], self.terms.len.max(1));
        for line in terms.start / len..terms.end.div_ceil(len) {
            let own = terms.start.saturating_sub(line * len)..len.min(terms.end - line * len);
            let start = first.within(&self.reduced, line).along(&self.terms, own.start);
            let (size, totals) = ([own.len(), columns], totals.as_mut_ptr());
            match &self.code {
                Some(code) => self.fold_made::<V>(code, &start, size, totals),
                None => {
                    let input = Site::new(&start, &self.terms, &self.columns).matrix(INPUT);
                    self.reduction.fold::<V>(self.is_along, input, size, totals);
                }
            }
        }
        totals
    }

    /// Makes terms a block at a time, in the order that they lie in, and combines them with the totals.
    unsafe fn fold_made<V: Simd>(
        &self,
        code: &Code,
        start: &Cursor,
        [terms, columns]: [usize; 2],
        totals: *mut f32,
    ) {
        let (site, [height, width]) = match self.is_along {
            true => (Site::new(start, &self.columns, &self.terms), [columns, terms]),
            false => (Site::new(start, &self.terms, &self.columns), [terms, columns]),
        };
        let mut staged = StackBuffer::<STAGED>::new();
        for (row, rows) in chunks(0..height, STAGED / width.clamp(1, STAGED)) {
            for (at, len) in chunks(0..width, STAGED) {
                let made = Matrix::dense(staged.start(), len);
                code.run_into::<V>(site.from(row, at), [made; 2], [rows, len]);
                match self.is_along {
                    true => self.reduction.fold::<V>(true, made.transposed(), [len, rows], totals.at(row)),
                    false => self.reduction.fold::<V>(false, made, [rows, len], totals),
                }
            }
        }
    }

    unsafe fn store<V: Simd>(&self, first: &Cursor, totals: &mut [f32]) {
        if self.reduction == Reduction::Mean {
            let count = self.term_count() as f32;
            totals.iter_mut().for_each(|total| *total /= count);
        }
        let output = Matrix::new(first.floats(OUTPUT), [0, self.columns.stride(OUTPUT)]);
        copy_matrix::<V>(Matrix::dense(totals.as_mut_ptr(), 0), output, [1, totals.len()]);
    }
}

/// Each task has some of the results.
struct ByResults {
    plan: Plan,
    cut: Partition,
    tasks: Partition,
}

impl Tasks for ByResults {
    fn count(&self) -> usize {
        self.tasks.parts
    }

    unsafe fn run<V: Simd>(&self, task: usize, origin: &Cursor, _scratch: *mut f32) {
        let plan = &self.plan;
        for chunk in self.tasks.part(task) {
            let columns = self.cut.part(chunk % self.cut.parts);
            let first = origin.within(&plan.kept, chunk / self.cut.parts).along(&plan.columns, columns.start);
            let mut totals = plan.totals::<V>(&first, 0..plan.term_count(), columns.len());
            plan.store::<V>(&first, &mut totals[..columns.len()]);
        }
    }
}

/// Each task has some of the terms of every result.
struct ByTerms {
    plan: Plan,
    all: Partition,
}

impl Tasks for ByTerms {
    const HAS_PARTIAL_RESULTS: bool = true;

    fn count(&self) -> usize {
        self.all.parts
    }

    fn scratch(&self) -> usize {
        self.plan.columns.len
    }

    unsafe fn run<V: Simd>(&self, task: usize, origin: &Cursor, scratch: *mut f32) {
        let (terms, columns) = (self.all.part(task), self.plan.columns.len);
        let totals = self.plan.totals::<V>(origin, terms, columns);
        scratch.cast::<u8>().copy_from_nonoverlapping(totals.as_ptr().cast(), columns * 4);
    }

    unsafe fn merge<V: Simd>(&self, origin: &Cursor, parts: Matrix) {
        let (plan, columns) = (&self.plan, self.plan.columns.len);
        let mut totals = [plan.reduction.identity(); WIDTH];
        plan.reduction.fold::<V>(false, parts, [self.count(), columns], totals.as_mut_ptr());
        plan.store::<V>(origin, &mut totals[..columns]);
    }
}
