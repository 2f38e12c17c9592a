//! Ops that make one element from many.

use ir_core::{Data, OpId, TensorType};
use mcu_kernels::fixed_point::FixedSoftmax;
use mcu_kernels::functions::{Add, Max, Min, Mul};
use mcu_kernels::number::{Floats, Integers};
use mcu_kernels::reduce::{Extreme, Fold, SumOfProducts};
use ops::{FixedPoint, Op, OpKind, ReduceKind, TopK};
use regions::IndexBox;

use super::elementwise::saturation;
use super::loops::Loops;
use super::rows::rows;
use super::state::Lowering;
use super::value::Value;
use crate::Error;

/// A reduction across the rows of its input takes them one at a time, so that they need not all be live.
pub(super) fn along_axes(all: &mut Lowering<'_>, op: OpId, axes: &[usize]) -> Result<Value, Error> {
    let (inputs, kind) = (all.inputs(op), all.graph[op].op());
    let (shape, order) = (inputs[0].shape(), inputs[0].layout.axis_order());
    let parts = all.at_pieces(rows(&inputs[0].ty(), &order), &inputs[0], &order);
    let is_across = |part: &IndexBox| {
        (0..shape.len()).all(|axis| part[axis].len() == shape[axis] || axes.contains(&axis))
    };
    if !parts.iter().all(is_across) {
        return all.by_rows(op, &|all, op, output, inputs| reduce(all, op, axes, output, inputs, false));
    }
    let (name, ty) = all.begin(&[op]);
    let output = all.allocate(Some(name), ty, &order, &[IndexBox::full(&ty.shape)]);
    for (number, part) in parts.iter().enumerate() {
        let window = |input: &Value| {
            input.with_layout(input.layout.broadcast(shape).expect("its op has checked it")).window(part)
        };
        reduce(all, kind, axes, &output, &Vec::from_iter(inputs.iter().map(window)), number > 0)?;
    }
    Ok(output)
}

fn reduce(
    all: &mut Lowering<'_>,
    op: &Op,
    axes: &[usize],
    output: &Value,
    inputs: &[Value],
    accumulates: bool,
) -> Result<(), Error> {
    let shape = inputs[0].shape();
    let (to, from) = (output.strides(shape), inputs[0].strides(shape));
    let OpKind::Reduce(reduce) = op.kind() else {
        let operands = [inputs[0].clone(), inputs[1].clone(), zero_of(&inputs[0])?, zero_of(&inputs[1])?];
        let strides = [to, from, inputs[1].strides(shape), vec![0; shape.len()], vec![0; shape.len()]];
        return sum_of_products(all, (shape, axes), strides, output, &operands, accumulates);
    };
    let outer = Loops::along(shape, [&to, &from], |axis| !axes.contains(&axis)).nest()?;
    let (inner, ty) =
        (Loops::along(shape, [&from], |axis| axes.contains(&axis)).nest()?, output.kernel_type()?);
    let terms = inputs[0].count() / output.count();
    macro_rules! fold {
        ($function:expr) => {
            match output.dtype.is_float() {
                true => all.call(
                    Fold { domain: Floats, function: $function, outer, inner, ty, accumulates },
                    output,
                    inputs,
                    terms,
                ),
                false => all.call(
                    Fold { domain: Integers, function: $function, outer, inner, ty, accumulates },
                    output,
                    inputs,
                    terms,
                ),
            }
        };
    }
    match reduce.kind {
        ReduceKind::Sum => fold!(Add),
        ReduceKind::Product => fold!(Mul),
        ReduceKind::Max => fold!(Max),
        ReduceKind::Min => fold!(Min),
        _ => Err(Error::Unsupported(format!("{} of {}", op.name(), output.dtype))),
    }
}

fn zero_of(value: &Value) -> Result<Value, Error> {
    Ok(Data::from_scalars(TensorType::new(value.dtype, []), [])?.into())
}

/// The strides are those of the output and of each input, along a shape that has the summed axes too.
fn sum_of_products(
    all: &mut Lowering<'_>,
    (shape, axes): (&[usize], &[usize]),
    strides: [Vec<isize>; 5],
    output: &Value,
    inputs: &[Value],
    accumulates: bool,
) -> Result<(), Error> {
    let outer =
        Loops::along(shape, strides.each_ref().map(Vec::as_slice), |axis| !axes.contains(&axis)).nest()?;
    let inner = Loops::along(shape, [&strides[1], &strides[2]], |axis| axes.contains(&axis)).nest()?;
    let (types, terms) = (
        [output.kernel_type()?, inputs[0].kernel_type()?, inputs[1].kernel_type()?],
        inner.lens.iter().product(),
    );
    match output.dtype.is_float() {
        true => all.call(
            SumOfProducts { domain: Floats, outer, inner, types, accumulates },
            output,
            inputs,
            terms,
        ),
        false => all.call(
            SumOfProducts { domain: Integers, outer, inner, types, accumulates },
            output,
            inputs,
            terms,
        ),
    }
}

/// For one whose right side is not known beforehand.
pub(super) fn matrix_product(
    all: &mut Lowering<'_>,
    _: &Op,
    output: &Value,
    inputs: &[Value],
) -> Result<(), Error> {
    let (rank, depth) = (output.shape().len(), inputs[0].shape()[inputs[0].shape().len() - 1]);
    let (batch, shape) = (&output.shape()[..rank - 2], [output.shape(), &[depth]].concat());
    let operands = match inputs {
        [a, b] => vec![a.clone(), b.clone(), zero_of(a)?, zero_of(b)?],
        _ => inputs.to_vec(),
    };
    let [a, b] = [(0, [shape[rank - 2], depth]), (1, [depth, shape[rank - 1]])]
        .map(|(side, matrix)| inputs[side].strides(&[batch, &matrix].concat()));
    let of_result = |value: &Value| [&value.strides(output.shape())[..], &[0]].concat();
    let (left, right) = (
        [&a[..rank - 1], &[0, a[rank - 1]]].concat(),
        [&b[..rank - 2], &[0, b[rank - 1], b[rank - 2]]].concat(),
    );
    sum_of_products(
        all,
        (&shape, &[rank]),
        [of_result(output), left, right, of_result(&operands[2]), of_result(&operands[3])],
        output,
        &operands,
        false,
    )
}

pub(super) fn along_lines(
    all: &mut Lowering<'_>,
    op: &Op,
    output: &Value,
    inputs: &[Value],
) -> Result<(), Error> {
    let (shape, ty) = (inputs[0].shape(), inputs[0].kernel_type()?);
    let strides = [output, &inputs[0]].map(|own| own.strides(own.shape()));
    let outer = |along: usize| Loops::along(shape, [&strides[0], &strides[1]], |axis| axis != along).nest();
    match *op.kind() {
        OpKind::FixedPoint(FixedPoint::Softmax { axis, steps, to }) if inputs[1].layout.is_dense() => {
            let kernel = FixedSoftmax {
                outer: outer(axis)?,
                len: shape[axis],
                strides: [0, 1].map(|at| strides[at][axis]),
                ty,
                steps,
                to: saturation(to)?,
            };
            all.call(kernel, output, inputs, 5)
        }
        OpKind::TopK(TopK { axis, count: 1, largest: is_largest }) => {
            let (outer, len, stride, types) =
                (outer(axis)?, shape[axis], strides[1][axis], [output.kernel_type()?, ty]);
            match inputs[0].dtype.is_float() {
                true => all.call(
                    Extreme { domain: Floats, outer, len, stride, types, is_largest },
                    output,
                    inputs,
                    len,
                ),
                false => all.call(
                    Extreme { domain: Integers, outer, len, stride, types, is_largest },
                    output,
                    inputs,
                    len,
                ),
            }
        }
        _ => Err(Error::Unsupported(op.to_string())),
    }
}
