//! Values that show what evenly random ones hide: zeros, constants, whole numbers, outliers and NaNs.

use fastrand::Rng;
use ir_core::{Data, TensorType};
use ops::Scalar;

const CONSTANTS: [f64; 7] = [0.0, 1.0, 1.0, 0.1, -77.7, 1000.1, 3.0];
const RARE: [f64; 8] = [1e4, 1e8, -1e8, f64::NAN, f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0];

pub(crate) fn any(ty: &TensorType, random: &mut Rng) -> Data {
    let elements = if ty.dtype.is_float() { floats(ty, random) } else { integers(ty, random) };
    Data::from_scalars(ty.clone(), elements).expect("the tensor is small")
}

/// Mostly zeros and ones, since many integers are indices.
fn integers(ty: &TensorType, random: &mut Rng) -> Vec<Scalar> {
    let most = if random.u8(..4) == 0 { 1 << random.u32(2..64) } else { 1 };
    let least = if most > 1 { -most } else { 0 };
    (0..ty.shape.element_count()).map(|_| Scalar::Int(random.i128(least..=most))).collect()
}

fn floats(ty: &TensorType, random: &mut Rng) -> Vec<Scalar> {
    let (kind, constant) = (random.u8(..10), CONSTANTS[random.usize(..CONSTANTS.len())]);
    let element = |_| match kind {
        0 => constant,
        1 => random.u8(..2).into(),
        2 => random.i8(-9..=20).into(),
        3 => 100_000.0 + f64::from(random.i8(-2..=2)),
        4 => random.f64(),
        _ => 2.0 * random.f64() - 1.0,
    };
    let mut values: Vec<f64> = (0..ty.shape.element_count()).map(element).collect();
    if !values.is_empty() && random.u8(..4) == 0 {
        blank(&mut values, &ty.shape, random);
    }
    if !values.is_empty() && random.u8(..3) == 0 {
        let at = random.usize(..values.len());
        values[at] = RARE[random.usize(..RARE.len())];
    }
    values.into_iter().map(Scalar::Float).collect()
}

/// Zeroes a rectangle of the last two axes, all through the others.
fn blank(values: &mut [f64], shape: &[usize], random: &mut Rng) {
    let [width, height] = [1, 2].map(|back| shape.len().checked_sub(back).map_or(1, |axis| shape[axis]));
    let [columns, rows] = [width, height].map(|len| {
        let start = random.usize(..len.div_ceil(2));
        start..=start + random.usize(..len)
    });
    for (index, value) in values.iter_mut().enumerate() {
        if columns.contains(&(index % width)) && rows.contains(&(index / width % height)) {
            *value = 0.0;
        }
    }
}
