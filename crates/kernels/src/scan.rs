//! Kernels that pass along each line of one axis: running sums, and the index of the largest element.

use serde::{Deserialize, Serialize};
use tensor::DType;

use crate::address::Address;
use crate::error::{Result, ensure, require_strides};
use crate::kernel::{KernelInfo, Tasks};
use crate::list::List;
use crate::matrix::{Matrix, Site};
use crate::nest::{Axis, Cursor, OUTPUT, Partition, chunks, in_memory_order, volume};
use crate::simd::math::Math;
use crate::simd::{Simd, StackBuffer, for_vectors, vectorised};
use crate::view::exact_inputs;
use crate::{Kernel, Machine, View};

const INPUT: usize = 1;
/// The most lines that a task passes along together.
const LINES: usize = 512;

/// The `i64` index of the first largest `f32` along an axis, where NaN is above all numbers. The output has the input's
/// shape with length one on that axis. That axis or another must be contiguous in the input.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ArgMax {
    /// The axis.
    pub axis: usize,
}

/// The sum of each `f32` and all before it along an axis, kept in `f64`, with any strides. The input may be the output.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CumSum {
    /// The axis.
    pub axis: usize,
}

/// Lines along one axis, side by side in matrices.
struct Lines {
    outer: List<Axis>,
    along: Axis,
    across: Axis,
    cut: Partition,
    tasks: Partition,
    threads: usize,
}

impl Lines {
    fn new(input: &View, output: &View, axis: usize, machine: &Machine) -> Result<Self> {
        let mut axes = Axis::of(&input.dims, [Some(&output.broadcast(&input.dims)?), Some(input)]);
        let along = axes.remove(axis);
        let (mut outer, cycles) = (in_memory_order(axes, INPUT), input.len() / 2);
        let (across, wanted) = (outer.pop().unwrap_or(Axis::ONCE), machine.tasks_for(cycles));
        let parts =
            wanted.min(machine.threads).div_ceil(volume(&outer).max(1)).max(across.len.div_ceil(LINES));
        let cut = Partition::new(across.len, if across.steps[INPUT] == 4 { 16 } else { 1 }, parts);
        Ok(Self {
            tasks: Partition::new(volume(&outer) * cut.parts, 1, wanted),
            outer,
            along,
            across,
            cut,
            threads: machine.threads_for(cycles),
        })
    }

    /// Visits each matrix of a task, whose columns are lines, with their number.
    fn visit(&self, task: usize, origin: &Cursor, mut visit: impl FnMut(Site<'_>, usize)) {
        for matrix in self.tasks.part(task) {
            let (first, lines) =
                (origin.within(&self.outer, matrix / self.cut.parts), self.cut.part(matrix % self.cut.parts));
            visit(Site::new(&first, &self.along, &self.across).from(0, lines.start), lines.len());
        }
    }
}

impl ArgMax {
    pub(crate) fn plan(&self, inputs: &[View], output: &View, machine: &Machine) -> Result<Kernel> {
        let ([input], axis) = (exact_inputs(inputs)?, self.axis);
        input.check_floats("what is searched", axis.saturating_add(1))?;
        let fits = output.element == DType::I64
            && output.dims == List::joined([&input.dims[..axis], &[1], &input.dims[axis + 1..]]);
        // Indices are counted in `f32`.
        ensure!(
            fits && (1..=1 << 24).contains(&input.dims[axis]),
            "cannot search axis {axis} of {:?} into {:?}",
            input.dims,
            output.dims
        );
        let (info, lines) = (
            KernelInfo::new(output, inputs)?.named("arg max", &[input.len()]),
            Lines::new(input, output, axis, machine)?,
        );
        require_strides(
            input.is_unit(axis) || lines.across.steps[INPUT] == 4,
            "what is searched needs a contiguous axis",
        )?;
        Ok(info.finish(machine, lines.threads, Search(lines)))
    }
}

struct Search(Lines);

impl Search {
    /// Finds the block with the largest element first, so that only that block is read twice.
    #[inline(always)]
    unsafe fn along<V: Simd>(line: *mut f32, len: usize) -> usize {
        let (lowest, mut best) = (V::splat(f32::NEG_INFINITY), (f32::NEG_INFINITY, 0));
        for (first, len) in chunks(0..len, 32 * V::LANES) {
            let (mut largest, mut nans) = (lowest, V::zero());
            for_vectors!(V, len, |at, count| {
                let x = V::load_up_to(line.at(first + at), count).first_or(count, lowest);
                (largest, nans) = (largest.max(x), V::select(x.eq(x), nans, V::splat(1.0)));
            });
            if nans.sum() > 0.0 {
                return (first..first + len)
                    .find(|&at| line.at(at).read_unaligned().is_nan())
                    .unwrap_or(first);
            }
            if largest.largest() > best.0 {
                best = (largest.largest(), first);
            }
        }
        let mut last_first = V::splat(f32::NEG_INFINITY);
        for_vectors!(V, (len - best.1).min(32 * V::LANES), |at, count| {
            let x = V::load_up_to(line.at(best.1 + at), count).first_or(count, lowest);
            last_first =
                last_first.max(V::select(x.eq(V::splat(best.0)), V::counting_from(at as f32).neg(), lowest));
        });
        best.1 + -last_first.largest() as usize
    }

    #[inline(always)]
    unsafe fn across<V: Simd>(from: Matrix, [len, lines]: [usize; 2], to: Matrix<i64>) {
        let mut buffer = StackBuffer::<{ 2 * (LINES + 16) }>::new();
        let (largest, indices) = (buffer.start(), buffer.start().at(LINES + 16));
        for_vectors!(V, lines, |at, count| {
            V::load_up_to(from.in_row(0, at), count).store(largest.at(at));
            V::zero().store(indices.at(at));
        });
        for row in 1..len {
            for_vectors!(V, lines, |at, count| {
                let (x, best, index) = (
                    V::load_up_to(from.in_row(row, at), count),
                    V::load(largest.at(at)),
                    V::load(indices.at(at)),
                );
                let (stays, is_number) = (x.le(best), best.eq(best));
                V::select(is_number, V::select(stays, best, x), best).store(largest.at(at));
                V::select(is_number, V::select(stays, index, V::splat(row as f32)), index)
                    .store(indices.at(at));
            });
        }
        (0..lines).for_each(|line| to.at(0, line).write_unaligned(indices.at(line).read() as i64));
    }
}

impl Tasks for Search {
    fn count(&self) -> usize {
        self.0.tasks.parts
    }

    unsafe fn run<V: Simd>(&self, task: usize, origin: &Cursor, _scratch: *mut f32) {
        let len = self.0.along.len;
        self.0.visit(task, origin, |site, lines| {
            let (from, to) = (site.matrix::<f32>(INPUT), site.matrix::<i64>(OUTPUT));
            vectorised!(V, {
                if from.row != 1 && len > 1 {
                    return Self::across::<V>(from, [len, lines], to);
                }
                for line in 0..lines {
                    to.at(0, line).write_unaligned(Self::along::<V>(from.at(0, line), len) as i64);
                }
            });
        });
    }
}

impl CumSum {
    pub(crate) fn plan(&self, inputs: &[View], output: &View, machine: &Machine) -> Result<Kernel> {
        let [input] = exact_inputs(inputs)?;
        input.check_floats("what is summed", self.axis.saturating_add(1))?;
        ensure!(
            output.element == DType::F32 && output.dims == input.dims,
            "cannot sum {:?} into {:?}",
            input.dims,
            output.dims
        );
        let (info, lines) = (
            KernelInfo::new(output, inputs)?.named("cumulative sum", &[input.len()]),
            Lines::new(input, output, self.axis, machine)?,
        );
        Ok(info.finish(machine, lines.threads, Sums(lines)))
    }
}

struct Sums(Lines);

impl Sums {
    /// Passes along `N` lines together, so that no addition waits for the one before.
    #[inline(always)]
    unsafe fn along<const N: usize>(from: Matrix, to: Matrix, len: usize) {
        let mut totals = [-0.0f64; N];
        for row in 0..len {
            for line in 0..N {
                totals[line] += f64::from(from.at(row, line).read_unaligned());
                to.at(row, line).write_unaligned(totals[line] as f32);
            }
        }
    }
}

impl Tasks for Sums {
    fn count(&self) -> usize {
        self.0.tasks.parts
    }

    unsafe fn run<V: Simd>(&self, task: usize, origin: &Cursor, _scratch: *mut f32) {
        let len = self.0.along.len;
        self.0.visit(task, origin, |site, lines| {
            let [from, to] = [INPUT, OUTPUT].map(|slot| site.matrix::<f32>(slot));
            vectorised!(V, {
                if (from.column, to.column) != (1, 1) || lines < 8 {
                    let fours = lines - lines % 4;
                    (0..fours)
                        .step_by(4)
                        .for_each(|line| Self::along::<4>(from.from(0, line), to.from(0, line), len));
                    return (fours..lines)
                        .for_each(|line| Self::along::<1>(from.from(0, line), to.from(0, line), len));
                }
                let (mut totals, mut line) = ([-0.0f64; LINES + 16], [0.0f32; LINES + 16]);
                for row in 0..len {
                    // Through a copy, the compiler can see that the input and the output do not overlap in part.
                    for (at, (total, own)) in totals[..lines].iter_mut().zip(&mut line).enumerate() {
                        *total += f64::from(from.in_row(row, at).read_unaligned());
                        *own = *total as f32;
                    }
                    to.in_row(row, 0).cast::<u8>().copy_from_nonoverlapping(line.as_ptr().cast(), 4 * lines);
                }
            });
        });
    }
}
