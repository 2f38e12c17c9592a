//! Ops that place or pick elements.

use mcu_kernels::bilinear::Bilinear;
use mcu_kernels::moves::Gather;
use ops::{FixedPoint, Op, OpKind};
use regions::IndexBox;

use super::loops::Loops;
use super::state::Lowering;
use super::value::Value;
use crate::Error;

pub(super) fn lower(all: &mut Lowering<'_>, op: &Op, output: &Value, inputs: &[Value]) -> Result<(), Error> {
    let (shape, whole) = (output.shape(), IndexBox::full(output.shape()));
    let own_strides = |value: &Value| value.strides(value.shape());
    match op.kind() {
        &OpKind::Concat(ops::Concat { axis }) => {
            let mut end = 0;
            inputs.iter().filter(|part| part.count() > 0).try_for_each(|part| {
                end += part.shape()[axis];
                all.copy(&output.window(&whole.with_range(axis, end - part.shape()[axis]..end)), part)
            })
        }
        OpKind::Pad(pad) => {
            if output.count() > inputs[0].count() {
                all.copy(output, &inputs[1])?;
            }
            let inside = Vec::from_iter(
                pad.margins.iter().zip(shape).map(|(&(before, after), &len)| before..len - after),
            );
            all.copy(&output.window(&inside), &inputs[0])
        }
        &OpKind::Gather(ops::Gather { axis }) => {
            let ([table, indices], size) = ([&inputs[0], &inputs[1]].map(own_strides), output.dtype.size());
            let of_table = [&table[..axis], &vec![0; indices.len()], &table[axis + 1..]].concat();
            let of_indices = [&vec![0; axis], &indices[..], &vec![0; table.len() - axis - 1]].concat();
            let mut loops = Loops::new(shape, [own_strides(output), of_table, of_indices]);
            let bytes = size * loops.take_run([size as isize, size as isize, 0]);
            let kernel = Gather {
                nest: loops.nest()?,
                bytes,
                index: inputs[1].kernel_type()?,
                len: inputs[0].shape()[axis],
                stride: table[axis],
            };
            all.call(kernel, output, inputs, 1)
        }
        &OpKind::FixedPoint(FixedPoint::Bilinear(axis))
            if inputs[1..].iter().all(|taps| taps.layout.strides()[1] == 1) =>
        {
            let mut image = own_strides(&inputs[0]);
            let strides = [axis, axis + 1].map(|axis| std::mem::take(&mut image[axis]));
            let [rows, columns] = [0, 1].map(|at| {
                Vec::from_iter(
                    (0..shape.len())
                        .map(|own| if own == axis + at { own_strides(&inputs[1 + at])[0] } else { 0 }),
                )
            });
            let (nest, last) = (
                Loops::new(shape, [own_strides(output), image, rows, columns]).nest()?,
                [axis, axis + 1].map(|axis| inputs[0].shape()[axis] as i32 - 1),
            );
            all.call(Bilinear { nest, ty: output.kernel_type()?, last, strides }, output, inputs, 4)
        }
        _ => Err(Error::Unsupported(op.name().into())),
    }
}
