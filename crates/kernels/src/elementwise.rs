//! An expression applied to every element.

use serde::{Deserialize, Serialize};

use crate::blocks::Blocks;
use crate::error::{Result, ensure};
use crate::expression::Code;
use crate::kernel::{KernelInfo, Tasks};
use crate::list::List;
use crate::matrix::Matrix;
use crate::nest::{Axis, Cursor};
use crate::simd::Simd;
use crate::{Expression, Kernel, Machine, View};

/// An [`Expression`] applied to every element, with any strides. Inputs of any type are converted to
/// `f32`, and the result is [cast](Expression::cast) to the output's.
///
/// The inputs are the expression's, and are broadcast to the output's shape. Any of them may be the output.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Elementwise {
    /// What to compute.
    pub expression: Expression,
    /// Computes in wrapping `i64` instead. That takes no floats, no `u64` and no function that gives fractions.
    /// Quotients round towards zero, and one by zero is zero.
    pub on_integers: bool,
}

impl Elementwise {
    pub(crate) fn plan(&self, inputs: &[View], output: &View, machine: &Machine) -> Result<Kernel> {
        let Self { ref expression, on_integers } = *self;
        let info = KernelInfo::new(output, inputs)?;
        let code = Code::new(expression, inputs, output.element)?;
        ensure!(!on_integers || code.suits_integers(), "the expression cannot be computed on integers");
        let inputs: List<_> =
            inputs.iter().map(|view| view.broadcast(&output.dims)).collect::<Result<_>>()?;
        let axes = Axis::of(&output.dims, core::iter::once(output).chain(&inputs).map(Some));
        let blocks = Blocks::new(axes, code.cycles(), machine);
        let info = info.named("elementwise", &[output.len(), code.operations()]);
        Ok(info.finish(machine, blocks.threads, Plan { blocks, code, on_integers }))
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
        let no_accumulator = Matrix::dense(core::ptr::null_mut(), 0);
        self.blocks.visit(task, origin, |site, size| match self.on_integers {
            true => self.code.run_on_integers(site, size),
            false => self.code.run::<V>(site, no_accumulator, size),
        });
    }
}
