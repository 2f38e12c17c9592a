//! Copies between views.

use crate::blocks::Blocks;
use crate::error::{Result, ensure};
use crate::kernel::{Outline, Tasks};
use crate::matrix::{Site, convert_matrix, copy_matrix};
use crate::nest::{Axis, Cursor, OUTPUT};
use crate::simd::Simd;
use crate::{Kernel, Machine, View};

const INPUT: usize = 1;

/// A copy of 1-, 2-, 4- or 8-byte elements with any strides: also a transpose, a broadcast or a fill.
///
/// The input may not be the output.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StridedCopy {
    /// The source, which is broadcast to the output's shape.
    pub input: View,
    /// The destination.
    pub output: View,
}

impl StridedCopy {
    /// Describes the operation.
    pub fn new(input: View, output: View) -> Self {
        Self { input, output }
    }

    /// Plans the kernel.
    ///
    /// # Errors
    /// If the shapes do not broadcast or the element sizes differ.
    pub fn build(&self, machine: &Machine) -> Result<Kernel> {
        let Self { input, output } = self;
        let outline = Outline::new(output, [input])?.doing("copy", &[0]);
        let element_bytes = output.element_bytes;
        ensure!(input.element_bytes == element_bytes, "a copy cannot change the size of its elements");
        let axes = Axis::of(&output.dims, [Some(output), Some(&input.broadcast(&output.dims)?)]);
        let blocks = Blocks::new(axes, 3, machine);
        Ok(outline.finish(machine, blocks.threads, Plan { blocks, element_bytes }))
    }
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
        unsafe fn copy<T>(site: Site<'_>, size: [usize; 2]) {
            convert_matrix(site.matrix::<T>(INPUT), site.matrix(OUTPUT), size, |element| element);
        }
        self.blocks.visit(task, origin, |site, size| match self.element_bytes {
            1 => copy::<u8>(site, size),
            2 => copy::<u16>(site, size),
            4 => copy_matrix::<V>(site.matrix(INPUT), site.matrix(OUTPUT), size),
            _ => copy::<u64>(site, size),
        });
    }
}
