//! Codelets, ready to run.

use ir_core::{Data, TensorType};
use ops::{Evaluator, Gather, Operands, Scalar, Signature};

use super::products::Product;
use crate::{Codelet, Work};

pub(super) enum Prepared {
    Plain(Evaluator),
    Product(Product),
    Lookup { axis: usize, start: usize, len: usize },
}

/// The memory that a codelet needs on its tile besides its operands. Fails if it cannot be run at all.
pub(crate) fn scratch_bytes(codelet: &Codelet) -> Result<usize, ops::Error> {
    Ok(match Prepared::new(codelet)? {
        Prepared::Plain(evaluator) => evaluator.scratch_bytes(),
        Prepared::Product(_) | Prepared::Lookup { .. } => 0,
    })
}

impl Prepared {
    pub(super) fn new(codelet: &Codelet) -> Result<Self, ops::Error> {
        Ok(match (&codelet.work, Product::new(codelet)) {
            (_, Some(product)) => Self::Product(product),
            (Work::Op(op), None) => Self::Plain(op.evaluator(&Signature::infer(&**op, &codelet.inputs)?)?),
            (&Work::Lookup { axis, start, len }, None) => Self::Lookup { axis, start, len },
        })
    }

    pub(super) fn run(&self, types: &[TensorType], operands: Operands<'_, '_>) -> Result<(), ops::Error> {
        match *self {
            Self::Plain(ref evaluator) => evaluator.run(operands)?,
            Self::Product(ref product) => product.run(operands.inputs, operands.outputs[0]),
            Self::Lookup { axis, start, len } => {
                let (table, output) = (&types[0], &mut *operands.outputs[0]);
                let indices = Data::from_bytes(types[1].clone(), operands.inputs[1].to_vec())?;
                let slice_bytes = table.shape[axis + 1..].iter().product::<usize>() * table.dtype.size();
                let blocks = operands.inputs[0].chunks_exact(table.shape[axis] * slice_bytes);
                let wanted =
                    blocks.flat_map(|block| Scalar::elements(&indices).map(move |index| (block, index)));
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
