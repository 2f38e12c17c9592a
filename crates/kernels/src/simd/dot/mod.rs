//! Sums of products of bytes, with the best instructions of each level. All are exact.

#[cfg(target_arch = "aarch64")]
pub(crate) mod neon;
pub(crate) mod portable;
mod products;
#[cfg(target_arch = "x86_64")]
pub(crate) mod x86;

pub(crate) use products::Dot;

/// Runs `$body` with `$D` as the [`Dot`] of a level. One that cannot be built for this target gets a portable one.
macro_rules! with_dot {
    ($level:expr, $D:ident => $body:expr) => {
        $crate::simd::dot::with_dot!(@among $level, $D => $body;
            target_arch = "x86_64", Avx2: x86::Avx2Pairs,
            target_arch = "x86_64", AvxVnni: x86::AvxVnni,
            target_arch = "x86_64", Avx512: x86::Avx512Pairs,
            target_arch = "x86_64", Avx512Vnni: x86::Avx512Vnni,
            target_arch = "aarch64", Neon: neon::NeonPairs,
            target_arch = "aarch64", NeonDot: neon::NeonDot,
            test, Emulated512: portable::Emulated512
        )
    };
    (@among $level:expr, $D:ident => $body:expr; $($condition:meta, $name:ident: $module:ident::$ty:ident),*) => {
        match $level.built() {
            $(#[cfg($condition)]
            $crate::Level::$name => {
                type $D = $crate::simd::dot::$module::$ty;
                $body
            })*
            _ => {
                type $D = $crate::simd::dot::portable::PortablePairs;
                $body
            }
        }
    };
}
pub(crate) use with_dot;
