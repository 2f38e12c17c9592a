//! Several vectors treated as one.
//!
//! A polynomial is one long chain in which each step waits for the last. Working on a group interleaves
//! independent chains, which the processor cannot look far enough ahead to do by itself.

use super::vector::{Lanewise, Simd};
use crate::address::Address;

/// Vectors in a group.
pub(crate) const GROUP: usize = 6;

#[derive(Clone, Copy)]
pub(crate) struct Group<T>(pub(crate) [T; GROUP]);

/// The group of `$value` for each index `$i`.
macro_rules! group {
    (|$i:ident| $value:expr) => {
        $crate::simd::group::Group([
            {
                let $i = 0;
                $value
            },
            {
                let $i = 1;
                $value
            },
            {
                let $i = 2;
                $value
            },
            {
                let $i = 3;
                $value
            },
            {
                let $i = 4;
                $value
            },
            {
                let $i = 5;
                $value
            },
        ])
    };
}
pub(crate) use group;

impl<V: Simd> Group<V> {
    /// # Safety
    /// There is a vector at `from`, and one every `stride` floats after it.
    #[inline(always)]
    pub(crate) unsafe fn load(from: *mut f32, stride: usize) -> Self {
        group!(|i| V::load(from.at(i * stride)))
    }

    /// # Safety
    /// As for `load`.
    #[inline(always)]
    pub(crate) unsafe fn store(self, to: *mut f32, stride: usize) {
        for i in 0..GROUP {
            self.0[i].store(to.at(i * stride));
        }
    }

    /// The sum of the vectors.
    #[inline(always)]
    pub(crate) fn total(self) -> V {
        let [a, b, c, d, e, f] = self.0;
        a.add(b).add(c.add(d)).add(e.add(f))
    }
}

macro_rules! memberwise {
    ($($name:ident($($other:ident),*) -> $result:ty;)*) => {$(
        #[inline(always)]
        fn $name(self, $($other: Self),*) -> $result {
            group!(|i| self.0[i].$name($($other.0[i]),*))
        }
    )*};
}

impl<V: Simd> Lanewise for Group<V> {
    type Mask = Group<V::Mask>;

    #[inline(always)]
    fn splat(value: f32) -> Self {
        Self([V::splat(value); GROUP])
    }

    #[inline(always)]
    fn select(mask: Self::Mask, yes: Self, no: Self) -> Self {
        group!(|i| V::select(mask.0[i], yes.0[i], no.0[i]))
    }

    /// Left to itself, the compiler would finish one vector's chain before it starts the next.
    #[inline(always)]
    fn schedule(steps: &[f32]) -> &[f32] {
        core::hint::black_box(steps)
    }

    memberwise! {
        add(other) -> Self;
        sub(other) -> Self;
        mul(other) -> Self;
        div(other) -> Self;
        mul_add(factor, addend) -> Self;
        min(other) -> Self;
        max(other) -> Self;
        sqrt() -> Self;
        floor() -> Self;
        round() -> Self;
        and(other) -> Self;
        xor(other) -> Self;
        low_bits_to_exponent() -> Self;
        exponent_to_low_bits() -> Self;
        lt(other) -> Self::Mask;
        le(other) -> Self::Mask;
        eq(other) -> Self::Mask;
    }
}
