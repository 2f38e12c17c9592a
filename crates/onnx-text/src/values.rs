//! Values to run a model on, and comparing what comes out.

use ir_core::{DType, Data, Scalar, TensorType};

/// Floats from -1 to 1, and integers 0 or 1.
///
/// # Panics
/// If there is no memory for them.
pub fn seeded(ty: &TensorType, seed: u64) -> Data {
    let mut random = fastrand::Rng::with_seed(seed);
    let element =
        || if ty.dtype.is_float() { Scalar::Float(2.0 * random.f64() - 1.0) } else { random.bool().into() };
    Data::from_scalars(ty.clone(), std::iter::repeat_with(element)).expect("the tensor is small")
}

/// The first way in which a value is not the expected one. Floats may be off by rounding, and integers not at all.
pub fn difference(found: &Data, expected: &Data) -> Option<String> {
    if found.ty() != expected.ty() {
        return Some(format!("it is {}, not {}", found.ty(), expected.ty()));
    }
    let share = match expected.ty().dtype {
        DType::F32 | DType::F64 => 1e-4,
        DType::F16 | DType::BF16 => 3e-2,
        _ => 0.0,
    };
    let sizes = expected.scalars().map(|element| element.to_f64().abs());
    let slack = share * sizes.filter(|size| size.is_finite()).fold(1.0, f64::max);
    let is_near = |a: Scalar, b: Scalar| match (a, b) {
        (Scalar::Float(a), Scalar::Float(b)) => {
            a == b || (a - b).abs() <= slack || (a.is_nan() && b.is_nan())
        }
        _ => a == b,
    };
    let mut pairs = found.scalars().zip(expected.scalars()).enumerate();
    pairs
        .find(|&(_, (a, b))| !is_near(a, b))
        .map(|(index, (a, b))| format!("element {index} is {a}, not {b}"))
}
