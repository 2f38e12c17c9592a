//! Writing slices at indices that are known only at run time.

use ir_core::{DType, Layout, Permutation, Shape, TensorId, TensorType};
use regions::{Reads, RegionMap};

use super::elements::Picks;
use super::{Function, Gather};
use crate::backward::Built;
use crate::error::{invalid, require};
use crate::rules::{around, exactly, has_axis, joined, same_dtype};
use crate::{
    Backward, Builder, Error, Evaluator, GatherElements, InPlace, Operands, Operator, ReduceKind, Scalar,
    Signature, View, maps,
};

/// Gives its first input with some slices changed. The second input has their indices, and the third
/// their values. In place, it writes only those slices, and nothing at all if an index is out of range.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Scatter {
    /// Each row of the indices names a slice by the tensor's leading axes. Negative ones count from the end.
    Slices {
        /// The order in which the tensor's axes are taken, as if it were transposed so.
        order: Permutation,
        /// Makes the new element from the old one and the update. Without it, the update replaces the old one.
        combine: Option<Function>,
    },
    /// Each index names one element, as for [`GatherElements`](super::GatherElements).
    Elements {
        /// The axis that is indexed.
        axis: usize,
        /// Makes the new element from the old one and the update. Without it, the update replaces the old one.
        combine: Option<Function>,
    },
    /// Each example of a batch has one index, from which its updates are written along an axis, as into a cache.
    Rows {
        /// The axis, which is not the first.
        axis: usize,
        /// Wraps round at the end of the axis.
        circular: bool,
    },
}

fn put(update: &[u8], combine: Option<Function>, dtype: DType, data: &mut [u8], position: usize) {
    let Some(function) = combine else {
        return data[position * update.len()..][..update.len()].copy_from_slice(update);
    };
    let (old, update) = (Scalar::read(dtype, data, position), Scalar::read(dtype, update, 0));
    function.at([old, update, update]).unwrap_or(old).write(dtype, data, position);
}

impl Scatter {
    fn combine(&self) -> Option<Function> {
        match self {
            Self::Slices { combine, .. } | Self::Elements { combine, .. } => *combine,
            Self::Rows { .. } => None,
        }
    }

    fn elements(
        signature: &Signature<'_>,
        axis: usize,
        combine: Option<Function>,
    ) -> Result<Evaluator, Error> {
        let [data, indices, _] = exactly(signature.inputs())?;
        let (picks, dtype, size) = (Picks::new(data, indices, axis)?, data.dtype, data.dtype.size());
        Ok(Evaluator::new(signature, move |Operands { inputs, outputs, .. }| {
            picks.visit(inputs[1], |_, _| {})?;
            picks.visit(inputs[1], |own, named| {
                put(&inputs[2][own * size..][..size], combine, dtype, outputs[0], named)
            })
        }))
    }

    fn slices(
        signature: &Signature<'_>,
        order: &Permutation,
        combine: Option<Function>,
    ) -> Result<Evaluator, Error> {
        let [data, indices, _] = exactly(signature.inputs())?;
        let (&depth, rows) =
            indices.shape.split_last().ok_or_else(|| invalid!("the indices have no axis"))?;
        let whole =
            Layout::dense(&data.shape).transposed(order).ok_or_else(|| invalid!("{data} has other axes"))?;
        let first = (0..depth).try_fold(whole.clone(), |layout, axis| {
            layout.sliced(axis, (0..whole.shape()[axis].min(1)).into())
        });
        let first = first.ok_or_else(|| invalid!("{data} has too few axes"))?;
        let (dtype, index_type, count) = (data.dtype, indices.dtype, rows.iter().product::<usize>());
        // A slice that is one run of bytes, as a row of a cache is, is replaced by one copy.
        let run_bytes =
            Some(first.span().len() * dtype.size()).filter(|_| combine.is_none() && first.is_dense());
        // The gradient of an embedding, in a loop that is vectorised.
        let adds_rows = (dtype, combine) == (DType::F32, Some(Function::Add)) && first.is_dense();
        Ok(Evaluator::new(signature, move |Operands { inputs, outputs, .. }| {
            let start =
                |row: usize| {
                    let along = |axis: usize| {
                        Gather::resolve(
                            Scalar::read(index_type, inputs[1], row * depth + axis),
                            whole.shape()[axis],
                        )
                    };
                    (0..depth)
                        .map(|axis| Ok(along(axis)? * whole.strides()[axis].unsigned_abs()))
                        .sum::<Result<usize, Error>>()
                };
            (0..count).try_for_each(|row| start(row).map(drop))?;
            if let Some(bytes) = run_bytes {
                for (row, update) in inputs[2].chunks_exact(bytes).enumerate() {
                    outputs[0][start(row)? * dtype.size()..][..bytes].copy_from_slice(update);
                }
                return Ok(());
            }
            if adds_rows {
                let updates = inputs[2].as_chunks().0.chunks_exact(first.shape().element_count());
                for (row, update) in updates.enumerate() {
                    for (sum, term) in outputs[0].as_chunks_mut().0[start(row)?..].iter_mut().zip(update) {
                        *sum = (f32::from_ne_bytes(*sum) + f32::from_ne_bytes(*term)).to_ne_bytes();
                    }
                }
                return Ok(());
            }
            let mut updates = inputs[2].chunks_exact(dtype.size());
            for row in 0..count {
                let start = start(row)?;
                for (position, update) in first.positions().map(|position| start + position).zip(&mut updates)
                {
                    put(update, combine, dtype, outputs[0], position);
                }
            }
            Ok(())
        }))
    }

    fn rows(signature: &Signature<'_>, axis: usize, circular: bool) -> Result<Evaluator, Error> {
        let [data, indices, updates] = exactly(signature.inputs())?;
        let ((outer, len, inner), written) = (around(&data.shape, axis), updates.shape[axis]);
        let (batch, row_bytes, index_type) = (data.shape[0], inner * data.dtype.size(), indices.dtype);
        Ok(Evaluator::new(signature, move |Operands { inputs, outputs, .. }| {
            let start = |example: usize| match Scalar::read(index_type, inputs[1], example).to_int() {
                index if circular => Ok(index.rem_euclid(len as i128) as usize),
                index if (0..=(len - written) as i128).contains(&index) => Ok(index as usize),
                index => Err(invalid!(
                    "{written} rows from {index} on are out of range for an axis of length {len}"
                )),
            };
            (0..batch).try_for_each(|example| start(example).map(drop))?;
            for (number, update) in inputs[2].chunks_exact(row_bytes).enumerate() {
                let (block, row) = (number / written, number % written);
                let row = (start(block / (outer / batch))? + row) % len;
                outputs[0][(block * len + row) * row_bytes..][..row_bytes].copy_from_slice(update);
            }
            Ok(())
        }))
    }
}

impl Operator for Scatter {
    fn name(&self) -> &str {
        match self {
            Self::Slices { .. } => "ScatterND",
            Self::Elements { .. } => "ScatterElements",
            Self::Rows { .. } => "TensorScatter",
        }
    }

    fn attributes(&self) -> String {
        let combine = self.combine().map_or(String::new(), |function| format!(", {}", function.name()));
        match self {
            Self::Slices { order, .. } => format!("axes {order:?}{combine}"),
            Self::Elements { axis, .. } => format!("axis {axis}{combine}"),
            Self::Rows { axis, circular } => {
                format!("axis {axis}{}", if *circular { ", circular" } else { "" })
            }
        }
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        let [data, indices, updates] = exactly(inputs)?;
        same_dtype(&[data, updates])?;
        require!(indices.dtype.is_integer(), "the indices are {indices}, not integers");
        let gives_data =
            |function: Function| function.infer(&[data, data]).is_ok_and(|result| result[0] == *data);
        require!(
            self.combine().is_none_or(gives_data),
            "{} cannot combine elements of {data}",
            self.attributes()
        );
        let expected = match self {
            &Self::Elements { axis, .. } => Picks::new(data, indices, axis).map(|_| indices.shape.clone())?,
            Self::Slices { order, .. } => {
                let shape: Option<Shape> = order.apply(&data.shape);
                let fitting = indices
                    .shape
                    .split_last()
                    .zip(shape)
                    .and_then(|((&depth, rows), shape)| Some(joined(rows, shape.get(depth..)?)));
                fitting.ok_or_else(|| invalid!("the indices {indices} do not suit {data}"))?
            }
            &Self::Rows { axis, .. } => {
                has_axis(data, axis)?;
                require!(axis > 0, "it cannot write along the batch's axis");
                require!(
                    *indices.shape == data.shape[..1],
                    "the indices {indices} are not one for each example of {data}"
                );
                let mut shape = data.shape.clone();
                shape[axis] = updates.shape.get(axis).map_or(0, |&len| len.min(shape[axis]));
                shape
            }
        };
        require!(
            updates.shape == expected,
            "the updates are {updates}, but {data} and the indices {indices} call for {expected}"
        );
        Ok(vec![data.clone()])
    }

    fn evaluator(&self, signature: &Signature<'_>) -> Result<Evaluator, Error> {
        let evaluator = match self {
            Self::Slices { order, combine } => Self::slices(signature, order, *combine),
            &Self::Elements { axis, combine } => Self::elements(signature, axis, combine),
            &Self::Rows { axis, circular } => Self::rows(signature, axis, circular),
        };
        Ok(evaluator?.updating(0).bytewise())
    }

    fn backward(&self, b: &mut Backward<'_>) -> Result<(), Error> {
        let (data, indices, updates) = (b.input(0), b.input(1), b.input(2));
        let (y, gradient) = (b.output(), b.gradient());
        let read = |b: &mut Builder<'_>, x| self.read(b, x, indices, updates);
        let write = |b: &mut Builder<'_>, combine, [old, new]: [TensorId; 2]| {
            b.apply(self.combining(combine), &[old, indices, new])
        };
        match self.combine() {
            None => {
                b.give(0, |b| b.zeros_like(updates).and_then(|zeros| write(b, None, [gradient, zeros])))?;
                b.give(2, |b| read(b, gradient))
            }
            Some(Function::Add) => {
                b.give(0, |_| Ok(gradient))?;
                b.give(2, |b| read(b, gradient))
            }
            Some(Function::Mul) => {
                let (old, new) = (b.without_zeros(data)?, b.without_zeros(updates)?);
                let products = write(b, Some(Function::Mul), [old[0], new[0]])?;
                let all = [b.mul(gradient, products)?, write(b, Some(Function::Add), [old[1], new[1]])?];
                b.give(0, |b| b.product_of_others(all, old))?;
                b.give(2, |b| {
                    let all = [read(b, all[0])?, read(b, all[1])?];
                    b.product_of_others(all, new)
                })
            }
            // Equal extremes share it evenly.
            Some(Function::Max | Function::Min) => {
                let extremes = read(b, y)?;
                let winners = [b.one_where_equal(data, y)?, b.one_where_equal(updates, extremes)?];
                let share =
                    write(b, Some(Function::Add), winners).and_then(|count| b.div(gradient, count))?;
                b.give(0, |b| b.mul(winners[0], share))?;
                b.give(2, |b| read(b, share).and_then(|share| b.mul(winners[1], share)))
            }
            Some(other) => Err(Error::Unsupported(format!("the gradient of a scatter by {}", other.name()))),
        }
    }

    fn reads(&self, _signature: &Signature<'_>, _input: usize, axis: usize) -> Option<Reads> {
        let (&Self::Rows { axis: written, .. } | &Self::Elements { axis: written, .. }) = self else {
            return None;
        };
        Some(if axis == written { Reads::All } else { Reads::Same(axis) })
    }

    fn region_map(&self, signature: &Signature<'_>, input: usize, _output: usize) -> Option<RegionMap> {
        if input == 0 { maps::elementwise(signature, input) } else { maps::by_rules(self, signature, input) }
    }

    fn in_place_modes(&self, _signature: &Signature<'_>) -> Vec<InPlace> {
        vec![InPlace::Overwrite(0)]
    }

    fn flops(&self, signature: &Signature<'_>) -> u64 {
        signature.inputs()[2].shape.element_count() as u64
    }
}

impl Scatter {
    /// The same places, combined in another way.
    fn combining(&self, how: Option<Function>) -> Self {
        let mut op = self.clone();
        if let Self::Slices { combine, .. } | Self::Elements { combine, .. } = &mut op {
            *combine = how;
        }
        op
    }

    /// The element of `x` that each of the updates goes to.
    fn read(&self, b: &mut Builder<'_>, x: TensorId, indices: TensorId, updates: TensorId) -> Built {
        let (shape, result) = (b.shape_of(x)?, b.shape_of(updates)?);
        let indices = b.convert(indices, DType::I64)?;
        match self {
            &Self::Elements { axis, .. } => b.apply(GatherElements { axis }, &[x, indices]),
            &Self::Rows { axis, .. } => {
                let along = |axis: usize| {
                    (0..shape.len()).map(|own| if own == axis { result[own] } else { 1 }).collect::<Shape>()
                };
                let terms = [b.reshape(indices, along(0))?, b.counting(along(axis), 1)?];
                let rows = b.apply(Function::Add, &terms)?;
                let rows = b.with_scalar(Function::Mod, rows, shape[axis] as f64)?;
                b.expand(rows, result).and_then(|rows| b.apply(GatherElements { axis }, &[x, rows]))
            }
            Self::Slices { order, .. } => {
                let x = b.apply(View::Transpose(order.clone()), &[x])?;
                let (shape, index_shape) = (b.shape_of(x)?, b.shape_of(indices)?);
                let last = index_shape.len() - 1;
                let (named, rest) = shape.split_at(index_shape[last]);
                let lens = b.table(DType::I64, [named.len()], |axis| named[axis] as i64)?;
                let steps = b.table(DType::I64, [named.len()], |axis| {
                    named[axis + 1..].iter().product::<usize>() as i64
                })?;
                let terms =
                    b.apply(Function::Mod, &[indices, lens]).and_then(|indices| b.mul(indices, steps))?;
                let slices = [
                    b.reshape(x, joined(&[named.iter().product()], rest))?,
                    b.reduce(ReduceKind::Sum, terms, [last])?,
                ];
                b.apply(Gather { axis: 0 }, &slices).and_then(|slices| b.reshape(slices, result))
            }
        }
    }
}
