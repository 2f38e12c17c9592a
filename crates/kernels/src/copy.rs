//! Copies between views.

use crate::blocks::Blocks;
use crate::error::{Result, ensure};
use crate::kernel::{KernelInfo, Tasks};
use crate::matrix::{Site, convert_matrix, copy_matrix};
use crate::nest::{Axis, Cursor, OUTPUT};
use crate::simd::Simd;
use crate::view::exact_inputs;
use crate::{Kernel, Machine, View};

const INPUT: usize = 1;

pub(crate) fn plan(inputs: &[View], output: &View, machine: &Machine) -> Result<Kernel> {
    let [input] = exact_inputs(inputs)?;
    let info = KernelInfo::new(output, [input])?.named("copy", &[0]);
    let element_bytes = output.element.size();
    ensure!(input.element.size() == element_bytes, "a copy cannot change the size of its elements");
    let axes = Axis::of(&output.dims, [Some(output), Some(&input.broadcast(&output.dims)?)]);
    let blocks = Blocks::new(axes, 3, machine);
    Ok(info.finish(machine, blocks.threads, Plan { blocks, element_bytes }))
}

struct Plan {
    blocks: Blocks,
    element_bytes: usize,
}

impl Tasks for Plan {
    fn count(&self) -> usize {
        self.blocks.tasks.parts
    }

    unsafe fn run<V: Simd>(&self, task: usize, origin: &Cursor, _scratch: *mut f32) {
        self.blocks.visit(task, origin, |site, size| copy_block::<V>(site, INPUT, size, self.element_bytes));
    }
}

/// Copies a block of the operand in `slot` to the output.
///
/// # Safety
/// Both have that block, with elements of this size.
pub(crate) unsafe fn copy_block<V: Simd>(
    site: Site<'_>,
    slot: usize,
    size: [usize; 2],
    element_bytes: usize,
) {
    unsafe fn copy<T>(site: Site<'_>, slot: usize, size: [usize; 2]) {
        convert_matrix(site.matrix::<T>(slot), site.matrix(OUTPUT), size, |element| element);
    }
    match element_bytes {
        1 => copy::<u8>(site, slot, size),
        2 => copy::<u16>(site, slot, size),
        4 => copy_matrix::<V>(site.matrix(slot), site.matrix(OUTPUT), size),
        _ => copy::<u64>(site, slot, size),
    }
}
