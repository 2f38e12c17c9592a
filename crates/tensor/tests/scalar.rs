//! Reading and writing elements of any type.

use tensor::{DType, Scalar};

fn cast(value: Scalar, dtype: DType) -> Scalar {
    // The offset leaves every type but a byte unaligned in at least one of the two runs.
    let [first, second] = [0, 1].map(|offset| {
        let bytes = &mut [0xff; 17][offset..];
        value.write(dtype, bytes, 1);
        Scalar::read(dtype, bytes, 1)
    });
    assert_eq!(first, second);
    first
}

#[test]
fn writing_converts_as_a_cast_does() {
    for (value, dtype, expected) in [
        (Scalar::Float(-2.75), DType::I16, Scalar::Int(-2)),
        (Scalar::Int(-1), DType::U64, Scalar::Int(u64::MAX.into())),
        (Scalar::Int(200), DType::I8, Scalar::Int(-56)),
        (Scalar::Float(0.25), DType::Bool, Scalar::Int(1)),
        (Scalar::Int(2049), DType::F16, Scalar::Float(2048.0)),
        (Scalar::Int(257), DType::BF16, Scalar::Float(256.0)),
        (Scalar::Float(0.1), DType::F32, Scalar::Float(0.1f32.into())),
        (Scalar::Int(u64::MAX.into()), DType::F64, Scalar::Float(2f64.powi(64))),
    ] {
        assert_eq!(cast(value, dtype), expected, "{value} as {dtype}");
    }
}

#[test]
fn equality_compares_bits_and_order_compares_numbers() {
    let (zero, minus_zero, nan) = (Scalar::Float(0.0), Scalar::Float(-0.0), Scalar::Float(f64::NAN));
    assert!(zero != minus_zero && zero.compare(minus_zero).is_some_and(|order| order.is_eq()));
    assert!(nan == Scalar::Float(f64::NAN) && nan.compare(nan).is_none());
    assert!(Scalar::Int(1 << 60).compare(Scalar::Int((1 << 60) + 1)).is_some_and(|order| order.is_lt()));
}
