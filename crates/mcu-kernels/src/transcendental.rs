//! Functions of floats that need `libm`, which gives the same bits on every processor.

#![allow(missing_docs)]

use core::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::functions::{Function, functions};
use super::number::{Domain, Floats};

functions! {
    Sqrt (x) Floats: libm::sqrtf(x);
    Pow (x, power) Floats: libm::powf(x, power);
    Exp (x) Floats: libm::expf(x);
    Expm1 (x) Floats: libm::expm1f(x);
    Log (x) Floats: libm::logf(x);
    Log1p (x) Floats: libm::log1pf(x);
    Sin (x) Floats: libm::sinf(x);
    Cos (x) Floats: libm::cosf(x);
    Atan (x) Floats: libm::atanf(x);
    Tanh (x) Floats: libm::tanhf(x);
    Sigmoid (x) Floats: 1.0 / (1.0 + libm::expf(-x));
    Erf (x) Floats: libm::erff(x);
    Gelu (x) Floats: 0.5 * x * libm::erfcf(-x * FRAC_1_SQRT_2);
    GeluTanh (x) Floats: 0.5 * x * (1.0 + libm::tanhf(FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * (x + 0.044715 * (x * x * x))));
}
