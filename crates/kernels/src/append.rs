//! Adding rows to a tensor, as a cache grows.

use serde::{Deserialize, Serialize};
use tensor::DType;

use crate::address::Address;
use crate::blocks::Blocks;
use crate::copy::copy_block;
use crate::error::{Error, Result, ensure};
use crate::kernel::{KernelInfo, Tasks};
use crate::nest::{Axis, Cursor, OUTPUT};
use crate::simd::Simd;
use crate::view::{first_inputs, optional_input};
use crate::{Kernel, Machine, View};

const OLD: usize = 1;
const NEW: usize = 2;
const STARTS: usize = 3;
/// No operand has this slot. It points at a zero.
const ZERO: usize = 4;

/// Lengthens its first input along an axis with zeros, and writes its second input there, with any strides and any
/// element type. The first input may be the start of the output, and only the new rows are then written.
///
/// They go after the old ones, unless a third input has their `i64` start for each index of the first axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Append {
    /// The axis.
    pub axis: usize,
}

impl Append {
    pub(crate) fn plan(&self, inputs: &[View], output: &View, machine: &Machine) -> Result<Kernel> {
        let (axis, ([old, new], rest)) = (self.axis, first_inputs(inputs)?);
        let ((starts, rest), info) =
            (optional_input(rest, !rest.is_empty())?, KernelInfo::new(output, inputs)?);
        let fits = |part: &View| {
            let is_alike =
                (0..part.dims.len()).all(|own| own == axis || Some(&part.dims[own]) == output.dims.get(own));
            part.element == output.element && part.dims.len() == output.dims.len() && is_alike
        };
        ensure!(
            axis < output.dims.len() && fits(old) && fits(new),
            "cannot append {:?} to {:?} in {:?}",
            new.dims,
            old.dims,
            output.dims
        );
        let are_starts =
            |view: &View| axis > 0 && view.element == DType::I64 && view.dims[..] == output.dims[..1];
        ensure!(rest.is_empty() && starts.is_none_or(are_starts), "there must be one start for each example");
        let mut axes = Axis::of(&output.dims, [Some(output), Some(old), Some(new), starts]);
        let examples = starts.map_or(Axis::ONCE, |_| core::mem::replace(&mut axes[0], Axis::ONCE));
        let (along, [old, new]) = (axes[axis], [old, new].map(|part| part.dims[axis]));
        let rows = |len: usize| {
            let mut axes = axes.clone();
            axes[axis].len = len;
            Blocks::new(axes, 0, machine)
        };
        let parts = [old, along.len.saturating_sub(old), new].map(rows);
        let plan = Plan {
            examples,
            along,
            old,
            new,
            has_starts: starts.is_some(),
            parts,
            element_bytes: output.element.size(),
        };
        Ok(info.named("append", &[0]).finish(machine, 1, plan))
    }
}

struct Plan {
    /// The first axis, if each of its indices has a start of its own.
    examples: Axis,
    along: Axis,
    old: usize,
    new: usize,
    has_starts: bool,
    /// The old rows, the rest, and the new ones.
    parts: [Blocks; 3],
    element_bytes: usize,
}

impl Plan {
    unsafe fn start(&self, example: &Cursor) -> i64 {
        if self.has_starts { example.0[STARTS].cast::<i64>().read_unaligned() } else { self.old as i64 }
    }
}

impl Tasks for Plan {
    fn count(&self) -> usize {
        self.examples.len
    }

    unsafe fn check(&self, origin: &Cursor) -> Result<()> {
        for start in (0..self.examples.len).map(|example| self.start(&origin.along(&self.examples, example)))
        {
            let last = start.saturating_add(self.new as i64).max(self.old as i64) - 1;
            if start < 0 || last >= self.along.len as i64 {
                return Err(Error::IndexOutOfRange {
                    index: if start < 0 { start } else { last },
                    len: self.along.len,
                });
            }
        }
        Ok(())
    }

    unsafe fn run<V: Simd>(&self, task: usize, origin: &Cursor, _scratch: *mut f32) {
        let (mut example, mut zero) = (origin.along(&self.examples, task), 0u64);
        example.0[ZERO] = (&raw mut zero).cast();
        let start = self.start(&example) as usize;
        let needs = [
            example.0[OLD] != example.0[OUTPUT],
            start > self.old || start + self.new < self.along.len,
            true,
        ];
        for (part, (slot, first)) in [(OLD, 0), (ZERO, self.old), (NEW, start)].into_iter().enumerate() {
            let (blocks, mut at) = (&self.parts[part], example);
            at.0[OUTPUT] = at.0[OUTPUT].step(first, self.along.steps[OUTPUT]);
            for task in (0..blocks.tasks.parts).filter(|_| needs[part]) {
                blocks.visit(task, &at, |site, size| copy_block::<V>(site, slot, size, self.element_bytes));
            }
        }
    }
}
