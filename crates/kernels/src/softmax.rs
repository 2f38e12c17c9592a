//! Softmax and its logarithm.

use serde::{Deserialize, Serialize};

use crate::address::Address;
use crate::error::Result;
use crate::nest::{Cursor, OUTPUT, chunks};
use crate::rows::{self, RowKernel, fold_vectors};
use crate::simd::group::{GROUP, Group};
use crate::simd::math::Math;
use crate::simd::{Lanewise, Simd, for_vectors};
use crate::view::exact_inputs;
use crate::{Kernel, Machine, View};

/// Softmax over the last axis, which must be contiguous. The input may be the output.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Softmax {
    /// Whether to give the logarithm.
    pub log: bool,
}

impl Softmax {
    pub(crate) fn plan(&self, inputs: &[View], output: &View, machine: &Machine) -> Result<Kernel> {
        let [input] = exact_inputs(inputs)?;
        rows::plan(Row { log: self.log }, &[input], output, machine)
    }
}

struct Row {
    log: bool,
}

impl RowKernel for Row {
    const NAME: &'static str = "softmax";
    const COST: usize = 12;

    #[inline(always)]
    unsafe fn row<V: Simd>(&self, at: &Cursor, len: usize) {
        let (from, to) = (at.floats(1), at.floats(OUTPUT));
        let largest = V::splat(largest::<V>(from, len));
        if self.log {
            // The largest term, 1, is summed apart, or it would swallow the others when they are tiny.
            let (mut ones, mut rest) = (V::zero(), V::zero());
            for (at, count) in chunks(0..len, V::LANES) {
                let power = V::load_up_to(from.at(at), count).sub(largest).exp().first_or(count, V::zero());
                let whole = power.floor();
                (ones, rest) = (ones.add(whole), rest.add(power.sub(whole)));
            }
            let log = V::splat(num_traits::Float::ln_1p(ones.sum() - 1.0 + rest.sum()));
            for_vectors!(V, len, |at, count| {
                V::load_up_to(from.at(at), count).sub(largest).sub(log).store_up_to(to.at(at), count);
            });
            return;
        }
        let (grouped, mut sum) = (len - len % (GROUP * V::LANES), V::zero());
        for at in (0..grouped).step_by(GROUP * V::LANES) {
            let powers = Group::load(from.at(at), V::LANES).sub(Group([largest; GROUP])).exp();
            powers.store(to.at(at), V::LANES);
            sum = sum.add(powers.total());
        }
        for (at, count) in chunks(grouped..len, V::LANES) {
            let power = V::load_up_to(from.at(at), count).sub(largest).exp();
            power.store_up_to(to.at(at), count);
            sum = sum.add(power.first_or(count, V::zero()));
        }
        let factor = V::splat(1.0).div(V::splat(sum.sum()));
        for_vectors!(V, len, |at, count| {
            V::load_up_to(to.at(at), count).mul(factor).store_up_to(to.at(at), count);
        });
    }
}

/// The largest of `len` floats, if none is NaN.
///
/// # Safety
/// They are valid for reads.
#[inline(always)]
pub(crate) unsafe fn largest<V: Simd>(from: *mut f32, len: usize) -> f32 {
    let lowest = V::splat(f32::NEG_INFINITY);
    fold_vectors!(V, len, lowest, V::max, |max, at, count| {
        max.max(V::load_up_to(from.at(at), count).first_or(count, lowest))
    })
    .largest()
}
