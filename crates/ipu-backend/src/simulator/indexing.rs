//! Codelets that hold a part of a tensor, and are given indices into the whole.

use std::ops::Range;

use ir_core::{DType, Data, TensorType};
use ops::{Error, Gather, Op, Operands, Signature};

use crate::Work;

pub(super) fn run(work: &Work, types: &[TensorType], operands: Operands<'_, '_>) -> Result<(), Error> {
    let indices = Data::from_bytes(types[1].clone(), operands.inputs[1].to_vec())?;
    match *work {
        Work::Lookup { axis, start, len, by_element } => {
            let (table, output) = (&types[0], &mut *operands.outputs[0]);
            let slice_bytes = table.shape[axis + 1..].iter().product::<usize>() * table.dtype.size();
            let own = |index| {
                Ok(Gather::resolve(index, len)?.checked_sub(start).filter(|&own| own < table.shape[axis]))
            };
            let rows = indices.scalars().map(own).collect::<Result<Vec<_>, Error>>()?;
            let blocks = operands.inputs[0].chunks_exact(table.shape[axis] * slice_bytes);
            let (item_bytes, block_bytes) =
                (if by_element { table.dtype.size() } else { slice_bytes }, output.len() / blocks.len());
            // Every block takes the same slices, but its own elements.
            let mut rows = rows.iter().cycle();
            for (block, found) in blocks.zip(output.chunks_exact_mut(block_bytes)) {
                for ((number, item), row) in found.chunks_exact_mut(item_bytes).enumerate().zip(&mut rows) {
                    match row {
                        Some(row) => item.copy_from_slice(
                            &block[row * slice_bytes + number * item_bytes % slice_bytes..][..item_bytes],
                        ),
                        None => item.fill(0),
                    }
                }
            }
        }
        Work::Stack { start } => {
            let (row, trip) =
                (operands.inputs[0], indices.scalars().next().map(|trip| trip.to_int() as usize));
            let own = trip.and_then(|trip| {
                operands.outputs[0].chunks_exact_mut(row.len()).nth(trip.checked_sub(start)?)
            });
            own.into_iter().for_each(|own| own.copy_from_slice(row));
        }
        Work::Scatter { ref op, ref indexed } => scatter(op, indexed, &indices, types, operands)?,
        Work::Op(_) => unreachable!("an op has an evaluator"),
    }
    Ok(())
}

/// Runs the op on the updates that fall within the part, in their order.
fn scatter(
    op: &Op,
    indexed: &[(Range<usize>, usize)],
    indices: &Data,
    types: &[TensorType],
    operands: Operands<'_, '_>,
) -> Result<(), Error> {
    let slice = &types[2].shape[types[1].shape.len() - 1..];
    let slice_bytes = slice.iter().product::<usize>() * types[2].dtype.size();
    let (mut scalars, mut rows, mut updates) = (indices.scalars(), Vec::<i64>::new(), Vec::new());
    for update in operands.inputs[2].chunks_exact(slice_bytes) {
        let kept = rows.len();
        for ((part, len), index) in indexed.iter().zip(&mut scalars) {
            let index = Gather::resolve(index, *len)?;
            rows.extend(part.contains(&index).then(|| (index - part.start) as i64));
        }
        if rows.len() == kept + indexed.len() {
            updates.extend_from_slice(update)
        } else {
            rows.truncate(kept)
        }
    }
    let count = updates.len() / slice_bytes;
    let types = [
        types[0].clone(),
        TensorType::new(DType::I64, [count, indexed.len()]),
        TensorType::new(types[2].dtype, [&[count], slice].concat()),
    ];
    let inputs = [operands.inputs[0], bytemuck::cast_slice(&rows), &updates];
    op.evaluator(&Signature::infer(&**op, &types)?)?.run(Operands::new(
        &inputs,
        &mut [&mut *operands.outputs[0]],
        &mut [],
    ))
}
