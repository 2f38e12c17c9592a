//! Codelets, ready to run.

use ir_core::{DType, Data, TensorType};
use ops::{Evaluator, Gather, Op, OpKind, Operands, Reduce, ReduceKind, Signature};

use super::products::Product;
use crate::{Codelet, Work};

pub(super) enum Prepared {
    Reference(Evaluator),
    Product(Product),
    /// The sum of `f32` partial results. There are so many that the reference evaluation would take most of a run.
    Merge,
    Lookup {
        axis: usize,
        start: usize,
        len: usize,
    },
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
            (&Work::Lookup { axis, start, len }, None) => Self::Lookup { axis, start, len },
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
            Self::Lookup { axis, start, len } => {
                let (table, output) = (&types[0], &mut *operands.outputs[0]);
                let indices = Data::from_bytes(types[1].clone(), operands.inputs[1].to_vec())?;
                let slice_bytes = table.shape[axis + 1..].iter().product::<usize>() * table.dtype.size();
                let blocks = operands.inputs[0].chunks_exact(table.shape[axis] * slice_bytes);
                let wanted = blocks.flat_map(|block| indices.scalars().map(move |index| (block, index)));
                for (slice, (block, index)) in output.chunks_exact_mut(slice_bytes).zip(wanted) {
                    let own = Gather::resolve(index, len)?.checked_sub(start);
                    match own.and_then(|own| block.chunks_exact(slice_bytes).nth(own)) {
                        Some(found) => slice.copy_from_slice(found),
                        None => slice.fill(0),
                    }
                }
            }
        }
        Ok(())
    }
}
