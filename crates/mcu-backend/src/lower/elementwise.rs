//! Functions of elements.

use ir_core::DType;
use mcu_kernels::elementwise::Map;
use mcu_kernels::fixed_point::{FixedAdd, FixedLogistic, FixedMul, FixedQuantise, Requantise};
use mcu_kernels::nest::Nest;
use mcu_kernels::number::{Floats, Integers, Type};
use mcu_kernels::requantise::{Multiplier, Once, Saturation, Twice};
use mcu_kernels::{functions, transcendental};
use ops::{FixedPoint, Function, Op, OpKind, Rounding};

use super::loops::Loops;
use super::state::Lowering;
use super::value::{Value, kernel_type};
use crate::Error;

pub(super) fn saturation(to: ops::Saturation) -> Result<Saturation, Error> {
    Ok(Saturation {
        ty: kernel_type(to.dtype)?,
        low: to.low.saturating_sub(to.zero),
        high: to.high.saturating_sub(to.zero),
        zero: to.zero,
    })
}

fn multiplier(ops::Multiplier { value, shift }: ops::Multiplier) -> Multiplier {
    Multiplier { value, shift: shift.clamp(-31, 30) }
}

/// The loops over an output and the first inputs.
fn nest<const N: usize>(to: &Value, inputs: &[Value]) -> Result<Nest<N>, Error> {
    Loops::new(
        to.shape(),
        std::array::from_fn(|at| at.checked_sub(1).map_or(to, |at| &inputs[at]).strides(to.shape())),
    )
    .nest()
}

pub(super) fn types<const N: usize>(values: &[Value]) -> Result<[Type; N], Error> {
    let all = values[..N].iter().map(Value::kernel_type).collect::<Result<Vec<_>, _>>()?;
    Ok(std::array::from_fn(|at| all[at]))
}

pub(super) fn lower(all: &mut Lowering<'_>, op: &Op, output: &Value, inputs: &[Value]) -> Result<(), Error> {
    match *op.kind() {
        OpKind::Function(function) => map(all, function, output, inputs),
        OpKind::FixedPoint(FixedPoint::Requantise { left_shift, rounding, to }) => {
            let (nest, types, to) = (nest(output, inputs)?, types(inputs)?, saturation(to)?);
            match rounding {
                Rounding::Once => {
                    all.call(Requantise { nest, types, left_shift, rounding: Once, to }, output, inputs, 2)
                }
                Rounding::Twice => {
                    all.call(Requantise { nest, types, left_shift, rounding: Twice, to }, output, inputs, 2)
                }
            }
        }
        OpKind::FixedPoint(FixedPoint::Add { zeros, left_shift, multipliers, subtracts, to }) => {
            let (multipliers, sign) = (multipliers.map(multiplier), if subtracts { -1 } else { 1 });
            let kernel = FixedAdd {
                nest: nest(output, inputs)?,
                types: types(inputs)?,
                zeros,
                left_shift,
                multipliers,
                sign,
                to: saturation(to)?,
            };
            all.call(kernel, output, inputs, 2)
        }
        OpKind::FixedPoint(FixedPoint::Mul { zeros, multiplier: own, to }) => {
            let kernel = FixedMul {
                nest: nest(output, inputs)?,
                types: types(inputs)?,
                zeros,
                multiplier: multiplier(own),
                to: saturation(to)?,
            };
            all.call(kernel, output, inputs, 1)
        }
        OpKind::FixedPoint(FixedPoint::Quantise(to)) => {
            all.call(FixedQuantise { nest: nest(output, inputs)?, to: saturation(to)? }, output, inputs, 1)
        }
        OpKind::FixedPoint(FixedPoint::Logistic { is_tanh, fraction_bits })
            if inputs[1].layout.is_dense() =>
        {
            all.call(FixedLogistic { nest: nest(output, inputs)?, is_tanh, fraction_bits }, output, inputs, 1)
        }
        _ => Err(Error::Unsupported(op.name().into())),
    }
}

fn map(all: &mut Lowering<'_>, function: Function, output: &Value, inputs: &[Value]) -> Result<(), Error> {
    let has_floats = inputs.iter().chain([output]).any(|own| own.dtype.is_float());
    let (terms, inputs) = (inputs.len(), Vec::from_iter(inputs.iter().cycle().take(3).cloned()));
    let (nest, [a, b, c]) = (nest(output, &inputs)?, types(&inputs)?);
    let types = [output.kernel_type()?, a, b, c];
    macro_rules! choose {
        ([$($domain:ident $module:ident: $($name:ident)*;)*] $($pattern:pat => $other:ident,)*) => {
            match (function, has_floats) {
                $($((Function::$name, choose!(@floats $domain)) => choose!(@call $domain, $module::$name),)*)*
                $(($pattern, true) => choose!(@call Floats, functions::$other),)*
                (Function::Cast(_), false) => choose!(@call Integers, functions::Cast),
                (Function::BitAnd, _) => choose!(@call Integers, functions::And),
                (Function::BitOr, _) => choose!(@call Integers, functions::Or),
                (Function::BitXor, _) => choose!(@call Integers, functions::Xor),
                _ => Err(Error::Unsupported(format!("{function:?} of {}", inputs[0].dtype))),
            }
        };
        (@floats Floats) => { true };
        (@floats Integers) => { false };
        (@call $domain:ident, $function:path) => { all.call(Map { domain: $domain, function: $function, nest, types }, output, &inputs, terms) };
    }
    choose! {
        [Floats functions: Add Sub Mul Div Rem Mod Min Max Clip Neg Abs Sign Relu Round Floor Ceil Reciprocal Equal Less LessOrEqual IsNan Select Dequantise;
        Floats transcendental: Sqrt Pow Exp Expm1 Log Log1p Sin Cos Atan Tanh Sigmoid Erf Gelu GeluTanh;
        Integers functions: Add Sub Mul Div Rem Mod Min Max Clip Neg Abs Sign Relu Equal Less LessOrEqual Not And Or Xor Select;]
        Function::Cast(_) => Cast,
        Function::Quantise(DType::I8) => QuantiseI8,
        Function::Quantise(DType::U8) => QuantiseU8,
        Function::Quantise(DType::I16) => QuantiseI16,
        Function::Quantise(DType::U16) => QuantiseU16,
    }
}
