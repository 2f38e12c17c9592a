//! Products of integers and with packed weights, with what is fused before and after them, and tables of bytes.

use ir_core::{DType, Scalar};
use kernels::Expression;
use ops::{Function, OpKind};

use super::linear::{as_image, epilogue, like_image, window};
use super::lowered::{Form, KernelCall, Operand};
use super::operands::Operands;
use super::parts::{Part, Value};

/// What follows integer sums: nothing, or a cast to `f32` and any functions of that.
fn integer_epilogue(operands: &Operands<'_, '_>, anchor: &Part<'_>) -> Option<(Expression, Vec<Operand>)> {
    let Some(cast) = operands.parts.all().get(anchor.index + 1) else {
        return Some((Expression::new(), Vec::new()));
    };
    let is_cast = *cast.kind == OpKind::Function(Function::Cast(DType::F32))
        && cast.reads[0] == Value::Part(anchor.index);
    epilogue(operands, cast).filter(|_| is_cast)
}

/// The weights' zero points as a list, and whether they are known to be in the middle of their type.
fn zero_points(operands: &Operands<'_, '_>, zeros: Value) -> Option<(Operand, bool)> {
    let (operand, tensor) = (operands.input(zeros)?, &operands.parts.graph()[operands.parts.tensor(zeros)?]);
    let middle = Scalar::Int(if tensor.dtype() == DType::U8 { 128 } else { 0 });
    let is_symmetric = tensor.constant().is_some_and(|zeros| zeros.splat_value() == Some(middle));
    Some((
        operand.map(|layout| layout.reshaped([tensor.shape().last().copied().unwrap_or(1)]))?,
        is_symmetric,
    ))
}

pub(super) fn matmul(operands: &Operands<'_, '_>, anchor: &Part<'_>) -> Option<KernelCall> {
    let &[mut a, b, a_zero, b_zero] = &anchor.reads[..] else { return None };
    let scale = match &operands.parts.all()[..anchor.index] {
        [] => None,
        [first]
            if matches!(first.kind, OpKind::Function(Function::Quantise(_)))
                && a == Value::Part(0)
                && first.reads[2] == a_zero =>
        {
            a = Some(first.reads[0]).filter(|&x| operands.parts.ty(x).shape == first.ty.shape)?;
            Some(operands.input(first.reads[1])?)
        }
        _ => return None,
    };
    let ((b_zero, is_symmetric), (epilogue, further)) =
        (zero_points(operands, b_zero)?, integer_epilogue(operands, anchor)?);
    let spec = kernels::IntegerMatMul {
        constant_b: operands.fixed_weight(b).is_some(),
        is_symmetric,
        quantises_a: scale.is_some(),
        epilogue,
    };
    let inputs = [operands.input(a)?, operands.input(b)?, b_zero, operands.input(a_zero)?];
    Some(KernelCall::new(spec, inputs.into_iter().chain(scale).chain(further).collect(), operands.output()))
}

pub(super) fn conv(operands: &Operands<'_, '_>, anchor: &Part<'_>, conv: &ops::Conv) -> Option<KernelCall> {
    let (0, &[x, weights, x_zero, zeros]) = (anchor.index, &anchor.reads[..]) else { return None };
    let ((zeros, is_symmetric), (epilogue, further)) =
        (zero_points(operands, zeros)?, integer_epilogue(operands, anchor)?);
    let mut inputs = vec![
        operands.input(x)?.map(as_image)?,
        operands.input(weights)?.map(as_image)?,
        zeros,
        operands.input(x_zero)?,
    ];
    for input in further {
        inputs.push(like_image(input, &anchor.ty.shape)?);
    }
    let constant_weights = operands.fixed_weight(weights).is_some();
    let spec = kernels::IntegerConv {
        window: window(&conv.windows)?,
        groups: conv.groups,
        constant_weights,
        is_symmetric,
        epilogue,
    };
    Some(KernelCall::new(spec, inputs, operands.output().map(as_image)?))
}

pub(super) fn block_matmul(
    operands: &Operands<'_, '_>,
    anchor: &Part<'_>,
    op: &ops::BlockMatMul,
) -> Option<KernelCall> {
    let (epilogue, further) = epilogue(operands, anchor).filter(|_| anchor.index == 0)?;
    let inputs = anchor.reads.iter().map(|&read| operands.input(read)).chain(further.into_iter().map(Some));
    let inputs: Vec<_> = inputs.collect::<Option<_>>()?;
    // Some blocks of each row are copied out, or every tile along the depth would hold all of the weights.
    let is_compact = |input: &Operand| input.form == Form::Arena || input.layout.is_dense();
    let spec = kernels::BlockMatMul { bits: op.bits, rounds_input: op.rounds_input, epilogue };
    inputs[1..4].iter().all(is_compact).then(|| KernelCall::new(spec, inputs, operands.output()))
}

/// A gather by bytes from a list of 256 bytes.
pub(super) fn lookup(operands: &Operands<'_, '_>) -> Option<KernelCall> {
    operands.parts.is_lookup().then_some(())?;
    let inputs = vec![operands.input(Value::Input(0))?, operands.input(Value::Input(1))?];
    Some(KernelCall::new(kernels::Lookup, inputs, operands.output()))
}
