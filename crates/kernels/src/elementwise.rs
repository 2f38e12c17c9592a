//! A program applied to every element.

use crate::blocks::Blocks;
use crate::error::Result;
use crate::kernel::{Outline, Tasks};
use crate::matrix::Matrix;
use crate::nest::{Axis, Cursor};
use crate::program::Code;
use crate::simd::Simd;
use crate::{Kernel, Machine, Program, View};

/// A [`Program`] applied to every element, with any strides. Operands hold `f32` or `bool`.
///
/// Any input may be the output.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Elementwise {
    /// What to compute.
    pub program: Program,
    /// The program's inputs, which are broadcast to the output's shape.
    pub inputs: Vec<View>,
    /// The result.
    pub output: View,
}

impl Elementwise {
    /// Describes the operation.
    pub fn new(program: Program, inputs: Vec<View>, output: View) -> Self {
        Self { program, inputs, output }
    }

    /// Plans the kernel.
    ///
    /// # Errors
    /// If the shapes do not broadcast or the program is too large.
    pub fn build(&self, machine: &Machine) -> Result<Kernel> {
        let Self { program, inputs, output } = self;
        let outline = Outline::new(output, inputs)?;
        let code = Code::new(program, inputs, output)?;
        let inputs: Vec<_> = inputs.iter().map(|view| view.broadcast(&output.dims)).collect::<Result<_>>()?;
        let axes = Axis::of(&output.dims, std::iter::once(output).chain(&inputs).map(Some));
        let blocks = Blocks::new(axes, code.cycles(), machine);
        let outline = outline.doing("elementwise", &[output.len(), code.operations()]);
        Ok(outline.finish(machine, blocks.threads, Plan { blocks, code }))
    }
}

struct Plan {
    blocks: Blocks,
    code: Code,
}

impl Tasks for Plan {
    fn count(&self) -> usize {
        self.blocks.tasks.parts
    }

    unsafe fn run<V: Simd>(&self, task: usize, origin: &Cursor, _scratch: *mut f32) {
        let no_accumulator = Matrix::dense(std::ptr::null_mut(), 0);
        self.blocks.visit(task, origin, |site, size| self.code.run::<V>(site, no_accumulator, size));
    }
}
