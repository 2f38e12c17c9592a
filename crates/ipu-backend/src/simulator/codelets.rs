//! Codelets, ready to run.

use ir_core::{DType, TensorType};
use ops::{Evaluator, Op, OpKind, Operands, Reduce, ReduceKind, Signature};

use super::indexing;
use super::products::Product;
use crate::{Codelet, Work};

pub(super) enum Prepared {
    Reference(Evaluator),
    Product(Product),
    /// The sum of `f32` partial results. There are so many that the reference evaluation would take most of a run.
    Merge,
    /// Work on a part of a tensor, by indices into the whole.
    Indexing(Work),
}

/// The memory that a codelet needs on its tile besides its operands. Fails if it cannot be run at all.
pub(crate) fn scratch_bytes(codelet: &Codelet) -> Result<usize, ops::Error> {
    Ok(match Prepared::new(codelet)? {
        Prepared::Reference(evaluator) => evaluator.scratch_bytes(),
        _ => 0,
    })
}

fn is_merge(op: &Op, inputs: &[TensorType]) -> bool {
    matches!(op.kind(), OpKind::Reduce(Reduce { kind: ReduceKind::Sum, axes }) if *axes == [0])
        && inputs[0].dtype == DType::F32
        && inputs[0].byte_len() > 0
}

impl Prepared {
    pub(super) fn new(codelet: &Codelet) -> Result<Self, ops::Error> {
        Ok(match (&codelet.work, Product::new(codelet)) {
            (_, Some(product)) => Self::Product(product),
            (Work::Op(op), None) if is_merge(op, &codelet.inputs) => Self::Merge,
            (Work::Op(op), None) => {
                Self::Reference(op.evaluator(&Signature::infer(&**op, &codelet.inputs)?)?)
            }
            (work, None) => Self::Indexing(work.clone()),
        })
    }

    pub(super) fn run(&self, types: &[TensorType], operands: Operands<'_, '_>) -> Result<(), ops::Error> {
        match *self {
            Self::Reference(ref evaluator) => evaluator.run(operands)?,
            Self::Product(ref product) => product.run(operands.inputs, operands.outputs[0]),
            Self::Merge => {
                let sums: &mut [f32] = bytemuck::cast_slice_mut(operands.outputs[0]);
                sums.fill(0.0);
                for part in bytemuck::cast_slice::<_, f32>(operands.inputs[0]).chunks_exact(sums.len()) {
                    sums.iter_mut().zip(part).for_each(|(sum, term)| *sum += term);
                }
            }
            Self::Indexing(ref work) => indexing::run(work, types, operands)?,
        }
        Ok(())
    }
}
