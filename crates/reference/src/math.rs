//! The functions of `f64` that `core` lacks: the platform's with `std`, and otherwise those of `libm`.

macro_rules! functions {
    ($($name:ident($($argument:ident),*) = $portable:ident,)*) => {$(
        #[inline]
        pub(crate) fn $name($($argument: f64),*) -> f64 {
            #[cfg(feature = "std")]
            return f64::$name($($argument),*);
            #[cfg(not(feature = "std"))]
            return libm::$portable($($argument),*);
        }
    )*};
}

functions! {
    acos(x) = acos,
    asin(x) = asin,
    atan(x) = atan,
    ceil(x) = ceil,
    cos(x) = cos,
    cosh(x) = cosh,
    exp(x) = exp,
    exp_m1(x) = expm1,
    floor(x) = floor,
    ln(x) = log,
    ln_1p(x) = log1p,
    powf(x, y) = pow,
    round_ties_even(x) = roundeven,
    sin(x) = sin,
    sinh(x) = sinh,
    sqrt(x) = sqrt,
    tan(x) = tan,
    tanh(x) = tanh,
    trunc(x) = trunc,
}
