//! Kernels that treat each contiguous row on its own.

use crate::error::{Result, ensure, require_strides};
use crate::kernel::{KernelInfo, Tasks};
use crate::list::List;
use crate::nest::{Axis, Cursor, OUTPUT, Partition, in_memory_order, volume};
use crate::simd::{Simd, vectorised};
use crate::{Kernel, Machine, View};

pub(crate) trait RowKernel: Send + Sync + 'static {
    const NAME: &'static str;
    /// The operations on each element, and roughly the cycles for each vector.
    const COST: usize;

    /// Must be `#[inline(always)]`.
    ///
    /// # Safety
    /// Each operand has `len` contiguous floats at the cursor, and `len` is not zero.
    unsafe fn row<V: Simd>(&self, at: &Cursor, len: usize);
}

/// Plans a kernel whose first input has the output's shape, and whose others are broadcast to it.
pub(crate) fn plan<K: RowKernel>(
    kernel: K,
    inputs: &[&View],
    output: &View,
    machine: &Machine,
) -> Result<Kernel> {
    ensure!(
        inputs[0].dims == output.dims,
        "{} cannot turn {:?} into {:?}",
        K::NAME,
        inputs[0].dims,
        output.dims
    );
    let info = KernelInfo::new(output, inputs.iter().copied())?.named(K::NAME, &[output.len(), K::COST]);
    let views = core::iter::once(&output).chain(inputs).map(|view| view.broadcast(&output.dims));
    let views: List<_> = views.collect::<Result<_>>()?;
    for view in &views {
        view.check_floats(K::NAME, 1)?;
        require_strides(
            view.is_unit(view.dims.len() - 1),
            "the last axis of a softmax or norm must be contiguous",
        )?;
    }
    let mut axes = Axis::of(&output.dims, views.iter().map(Some));
    let len = axes.pop().map_or(1, |axis| axis.len);
    let mut outer = in_memory_order(axes, OUTPUT);
    let cycles = volume(&outer) * (len.div_ceil(machine.level.lanes()) * K::COST + 50);
    let tasks = Partition::new(volume(&outer), 1, machine.tasks_for(cycles));
    let inner = outer.pop().unwrap_or(Axis::ONCE);
    Ok(info.finish(machine, machine.threads_for(cycles), Rows { kernel, outer, inner, len, tasks }))
}

struct Rows<K> {
    kernel: K,
    outer: List<Axis>,
    inner: Axis,
    len: usize,
    tasks: Partition,
}

impl<K: RowKernel> Tasks for Rows<K> {
    fn count(&self) -> usize {
        self.tasks.parts
    }

    unsafe fn run<V: Simd>(&self, task: usize, origin: &Cursor, _scratch: *mut f32) {
        let mut rows = self.tasks.part(task);
        while !rows.is_empty() {
            let (matrix, first) = (rows.start / self.inner.len, rows.start % self.inner.len);
            let count = rows.len().min(self.inner.len - first);
            let mut at = origin.within(&self.outer, matrix).along(&self.inner, first);
            vectorised!(V, {
                for _ in 0..count {
                    self.kernel.row::<V>(&at, self.len);
                    at = at.along(&self.inner, 1);
                }
            });
            rows.start += count;
        }
    }
}

/// Folds a run of floats into four vectors side by side, so that no step waits for the one before, and
/// then merges those. `$step` gives the next `$so_far` from the `$count` floats at `$at`.
macro_rules! fold_vectors {
    ($V:ty, $len:expr, $start:expr, $merge:expr, |$so_far:ident, $at:ident, $count:ident| $step:expr) => {{
        let (len, mut folds): (usize, [$V; 4]) = ($len, [$start; 4]);
        let whole = len - len % (4 * <$V>::LANES);
        for first in (0..whole).step_by(4 * <$V>::LANES) {
            for (index, fold) in folds.iter_mut().enumerate() {
                let ($so_far, $at, $count) = (*fold, first + index * <$V>::LANES, <$V>::LANES);
                *fold = $step;
            }
        }
        $crate::simd::for_vectors!($V, len - whole, |at, $count| {
            let ($so_far, $at) = (folds[0], whole + at);
            folds[0] = $step;
        });
        $merge($merge(folds[0], folds[1]), $merge(folds[2], folds[3]))
    }};
}
pub(crate) use fold_vectors;
