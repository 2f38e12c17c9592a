//! The memory that a program takes beside its arena and its weights.

use crate::{Action, BufferView, Instruction, Program, Step};

/// Bytes of heap, as they were measured with 64-bit addresses and rounded up.
const PER_PROGRAM: usize = 2 << 10;
const PER_VIEW: usize = 224;
const PER_VARYING_FACTOR: usize = 384;
const PER_INSTRUCTION: usize = 384;
const PER_STEP: usize = 1792;
const PER_RANGED_STEP: usize = 3 << 10;
const PER_SEGMENT: usize = 320;
/// For each row of a mask, or each index of a resampling, in the program and in its kernel.
const PER_LISTED_INDEX: usize = 96;

impl Program {
    /// An estimate from above of the memory for the program itself, for its prepared steps, and for one runner.
    pub fn table_bytes(&self) -> usize {
        let blocks = self.blocks().into_iter().map(|block| {
            let values = block.values.iter().map(|value| value.name.len() + view_bytes(&value.view));
            let instructions = block.instructions.iter().map(|instruction| match instruction {
                Instruction::Step(step) => PER_INSTRUCTION + step_bytes(step),
                Instruction::Alias(_) => PER_INSTRUCTION + PER_VIEW,
                Instruction::Require(_) => PER_INSTRUCTION + 2 * PER_VARYING_FACTOR,
            });
            values.chain(instructions).fold(0, usize::saturating_add)
        });
        blocks.fold(PER_PROGRAM + PER_SEGMENT * self.weights.len(), usize::saturating_add)
    }
}

fn view_bytes(view: &BufferView) -> usize {
    let varying = (0..view.shape.len()).filter(|&axis| view.shape.varies(axis));
    varying.fold(PER_VIEW, |bytes, axis| {
        bytes.saturating_add(view.shape.size(axis).factor_count().saturating_mul(PER_VARYING_FACTOR))
    })
}

fn step_bytes(step: &Step) -> usize {
    let views = || step.inputs.iter().chain(&step.outputs).map(|operand| &operand.view);
    let resized = if views().any(|view| view.shape.is_ranged()) {
        PER_RANGED_STEP + 2 * PER_VIEW * views().count()
    } else {
        0
    };
    let listed = match &step.action {
        Action::Kernel(spec) => spec.listed_indices(),
        Action::Reference(reference::Op::Resample(resample)) => {
            resample.blends.iter().map(|blend| 1 + blend.weights.len()).sum()
        }
        _ => 0,
    };
    views()
        .map(view_bytes)
        .fold(PER_STEP + 2 * step.label.len() + resized + PER_LISTED_INDEX * listed, usize::saturating_add)
}
