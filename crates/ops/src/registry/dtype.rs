//! ONNX's numbers for element types.

use ir_core::DType;

use crate::Error;

/// ONNX's other element types, by number.
#[rustfmt::skip]
const UNSUPPORTED: &[(i64, &str)] = &[
    (8, "string"), (14, "complex64"), (15, "complex128"), (17, "float8e4m3fn"), (18, "float8e4m3fnuz"),
    (19, "float8e5m2"), (20, "float8e5m2fnuz"), (23, "float4e2m1"), (24, "float8e8m0"), (27, "float6e2m3"), (28, "float6e3m2"),
];

/// The element type that has this number in ONNX.
pub fn onnx_dtype(code: i64) -> Result<DType, Error> {
    Ok(match code {
        1 => DType::F32,
        2 => DType::U8,
        3 => DType::I8,
        4 => DType::U16,
        5 => DType::I16,
        6 => DType::I32,
        7 => DType::I64,
        9 => DType::Bool,
        10 => DType::F16,
        11 => DType::F64,
        12 => DType::U32,
        13 => DType::U64,
        16 => DType::BF16,
        21 => DType::U4,
        22 => DType::I4,
        25 => DType::U2,
        26 => DType::I2,
        _ => {
            let name = UNSUPPORTED.iter().find(|&&(number, _)| number == code);
            let name = name.map_or(format!("number {code}"), |&(_, name)| name.into());
            return Err(Error::Unsupported(format!("the element type {name}")));
        }
    })
}
