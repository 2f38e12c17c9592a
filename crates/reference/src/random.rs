//! Random numbers that are pure functions of a key and a counter.

use tensor::DType;

use crate::operands::Operands;

pub(crate) fn scrambled(bits: u64) -> u64 {
    let bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

/// The output of SplitMix64 at this position, from a seed that is itself scrambled, so that near keys are unrelated.
pub(crate) fn uniform(key: u64, counter: u64) -> f64 {
    let bits =
        scrambled(scrambled(key).wrapping_add(counter.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15)));
    // The middles of 2^23 steps are all `f32`, and none is zero or one.
    ((bits >> 41) as f64 + 0.5) / f64::from(1 << 23)
}

/// Draws from one key, as every random op does, and says whether that was so.
pub(crate) fn run_uniform(io: &mut Operands<'_>) -> bool {
    let Ok(key) = io.inputs.bytes[0].try_into().map(u64::from_ne_bytes) else { return false };
    for (number, &counter) in
        io.output.bytes.as_chunks_mut().0.iter_mut().zip(io.inputs.bytes[1].as_chunks().0)
    {
        *number = (uniform(key, u64::from_ne_bytes(counter)) as f32).to_ne_bytes();
    }
    true
}

/// False in `share` of 2^32 cases. The key is scrambled already, so that the rest fits 32-bit lanes.
#[inline(always)]
pub(crate) fn is_kept(key: u64, counter: u32, share: u32) -> bool {
    let bits = counter.wrapping_mul(0x9e37_79b9).wrapping_add(key as u32);
    let bits = (bits ^ bits >> 16).wrapping_mul(0x7feb_352d).wrapping_add((key >> 32) as u32);
    let bits = (bits ^ bits >> 15).wrapping_mul(0x846c_a68b);
    bits ^ bits >> 16 >= share
}

/// Drops from lines of `f32` that each have a key, and says whether the operands were such.
pub(crate) fn run_drop(io: &mut Operands<'_>, share: u32) -> bool {
    let ([x, keys, counters], shape) = (io.inputs.first(), io.output.shape);
    let Some((&len, lines)) = shape.split_last() else { return false };
    if x.dtype != DType::F32
        || x.shape != shape
        || keys.shape.split_last() != Some((&1, lines))
        || counters.shape != [len]
    {
        return false;
    }
    let lines = io.output.bytes.chunks_exact_mut(4 * len.max(1)).zip(x.bytes.chunks_exact(4 * len.max(1)));
    for ((results, line), &key) in lines.zip(keys.bytes.as_chunks().0) {
        let (key, elements) =
            (scrambled(u64::from_ne_bytes(key)), line.as_chunks().0.iter().zip(counters.bytes.as_chunks().0));
        for (result, (&element, &counter)) in results.as_chunks_mut().0.iter_mut().zip(elements) {
            let factor = if is_kept(key, u64::from_ne_bytes(counter) as u32, share) { 1.0 } else { 0.0 };
            *result = (f32::from_ne_bytes(element) * factor).to_ne_bytes();
        }
    }
    true
}
