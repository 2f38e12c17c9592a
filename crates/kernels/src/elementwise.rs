//! A program applied to every element.

use crate::blocks::Blocks;
use crate::error::{Result, ensure};
use crate::kernel::{Outline, Tasks};
use crate::matrix::Matrix;
use crate::nest::{Axis, Cursor};
use crate::program::Code;
use crate::simd::Simd;
use crate::{Kernel, Machine, Program, View};

/// A [`Program`] applied to every element, with any strides. Inputs of any type are converted to
/// `f32`, and the result is [cast](Program::cast) to the output's.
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
    /// Computes in wrapping `i64` instead. That takes no floats, no `u64` and no function that gives fractions.
    /// Quotients round towards zero, and one by zero is zero.
    pub on_integers: bool,
}

impl Elementwise {
    /// Describes the operation.
    pub fn new(program: Program, inputs: Vec<View>, output: View) -> Self {
        Self { program, inputs, output, on_integers: false }
    }

    /// Plans the kernel.
    ///
    /// # Errors
    /// If the shapes do not broadcast or the program is too large.
    pub fn build(&self, machine: &Machine) -> Result<Kernel> {
        let Self { ref program, ref inputs, ref output, on_integers } = *self;
        let outline = Outline::new(output, inputs)?;
        let code = Code::new(program, inputs, output.element)?;
        ensure!(!on_integers || code.suits_integers(), "the program cannot be computed on integers");
        let inputs: Vec<_> = inputs.iter().map(|view| view.broadcast(&output.dims)).collect::<Result<_>>()?;
        let axes = Axis::of(&output.dims, std::iter::once(output).chain(&inputs).map(Some));
        let blocks = Blocks::new(axes, code.cycles(), machine);
        let outline = outline.doing("elementwise", &[output.len(), code.operations()]);
        Ok(outline.finish(machine, blocks.threads, Plan { blocks, code, on_integers }))
    }
}

struct Plan {
    blocks: Blocks,
    code: Code,
    on_integers: bool,
}

impl Tasks for Plan {
    fn count(&self) -> usize {
        self.blocks.tasks.parts
    }

    unsafe fn run<V: Simd>(&self, task: usize, origin: &Cursor, _scratch: *mut f32) {
        let no_accumulator = Matrix::dense(std::ptr::null_mut(), 0);
        self.blocks.visit(task, origin, |site, size| match self.on_integers {
            true => self.code.run_on_integers(site, size),
            false => self.code.run::<V>(site, no_accumulator, size),
        });
    }
}
