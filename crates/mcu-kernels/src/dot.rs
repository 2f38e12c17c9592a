//! The innermost loops on signed bytes, with ARM's DSP instructions or without.
//!
//! The filters of two channels alternate, four bytes at a time. Each count of such words is at least one, and the sums wrap.

#[cfg(all(target_arch = "arm", feature = "dsp"))]
pub use dsp::*;
#[cfg(not(all(target_arch = "arm", feature = "dsp")))]
pub use portable::*;

#[cfg(not(all(target_arch = "arm", feature = "dsp")))]
mod portable {
    /// Adds the products of one pixel with two filters.
    #[inline(always)]
    pub unsafe fn one_pixel(mut sums: [i32; 2], x: *const u8, filters: *const u8, words: usize) -> [i32; 2] {
        for word in 0..words {
            let (x, filters) = (*x.cast::<[i8; 4]>().add(word), *filters.cast::<[[i8; 4]; 2]>().add(word));
            for (sum, filter) in sums.iter_mut().zip(filters) {
                *sum = x
                    .iter()
                    .zip(filter)
                    .fold(*sum, |sum, (&x, weight)| sum.wrapping_add(i32::from(x) * i32::from(weight)));
            }
        }
        sums
    }

    /// The same for two pixels, which start from the same sums.
    #[inline(always)]
    pub unsafe fn two_pixels(
        sums: [i32; 2],
        x: [*const u8; 2],
        filters: *const u8,
        words: usize,
    ) -> [[i32; 2]; 2] {
        [one_pixel(sums, x[0], filters, words), one_pixel(sums, x[1], filters, words)]
    }

    /// Adds `(x + offset) * weight` for each of four channels. `offsets` has the offset in both its halves.
    #[inline(always)]
    pub fn four_channels(mut sums: [i32; 4], x: u32, weights: u32, offsets: u32) -> [i32; 4] {
        for ((sum, x), weight) in sums.iter_mut().zip(x.to_le_bytes()).zip(weights.to_le_bytes()) {
            *sum =
                sum.wrapping_add((i32::from(x as i8) + i32::from(offsets as i16)) * i32::from(weight as i8));
        }
        sums
    }
}

#[cfg(all(target_arch = "arm", feature = "dsp"))]
mod dsp {
    use core::arch::asm;

    #[inline(always)]
    pub unsafe fn one_pixel(
        [mut first, mut second]: [i32; 2],
        x: *const u8,
        filters: *const u8,
        words: usize,
    ) -> [i32; 2] {
        asm!(
            "2:",
            "ldr {odd}, [{x}], #4",
            "ldrd {a}, {b}, [{filters}], #8",
            "sxtb16 {even}, {odd}",
            "sxtb16 {odd}, {odd}, ror #8",
            "sxtb16 {pair}, {a}",
            "smlad {first}, {even}, {pair}, {first}",
            "sxtb16 {pair}, {a}, ror #8",
            "smlad {first}, {odd}, {pair}, {first}",
            "sxtb16 {pair}, {b}",
            "smlad {second}, {even}, {pair}, {second}",
            "sxtb16 {pair}, {b}, ror #8",
            "smlad {second}, {odd}, {pair}, {second}",
            "subs {words}, #1",
            "bne 2b",
            first = inout(reg) first, second = inout(reg) second,
            x = inout(reg) x => _, filters = inout(reg) filters => _, words = inout(reg) words => _,
            even = out(reg) _, odd = out(reg) _, a = out(reg) _, b = out(reg) _, pair = out(reg) _,
            options(nostack, readonly),
        );
        [first, second]
    }

    /// It needs all fourteen registers. Rust lets no operand have r6 or r7, so it saves those itself, and names the others lest one
    /// be given r6 after all. They hold the even and the odd bytes of a filter, as r10 and r11 do of the first pixel, and r12 and lr of the second.
    #[inline(always)]
    pub unsafe fn two_pixels(
        sums: [i32; 2],
        x: [*const u8; 2],
        filters: *const u8,
        words: usize,
    ) -> [[i32; 2]; 2] {
        let [[mut a0, mut a1], [mut b0, mut b1]] = [sums; 2];
        asm!(
            "push {{r6, r7}}",
            "2:",
            "ldr r11, [r4], #4",
            "ldr lr, [r5], #4",
            "sxtb16 r10, r11",
            "sxtb16 r11, r11, ror #8",
            "sxtb16 r12, lr",
            "sxtb16 lr, lr, ror #8",
            "ldr r7, [r8], #4",
            "sxtb16 r6, r7",
            "sxtb16 r7, r7, ror #8",
            "smlad r0, r10, r6, r0",
            "smlad r2, r12, r6, r2",
            "smlad r0, r11, r7, r0",
            "smlad r2, lr, r7, r2",
            "ldr r7, [r8], #4",
            "sxtb16 r6, r7",
            "sxtb16 r7, r7, ror #8",
            "smlad r1, r10, r6, r1",
            "smlad r3, r12, r6, r3",
            "smlad r1, r11, r7, r1",
            "smlad r3, lr, r7, r3",
            "subs r9, #1",
            "bne 2b",
            "pop {{r6, r7}}",
            inout("r0") a0, inout("r1") a1, inout("r2") b0, inout("r3") b1,
            inout("r4") x[0] => _, inout("r5") x[1] => _, inout("r8") filters => _, inout("r9") words => _,
            out("r10") _, out("r11") _, out("r12") _, out("lr") _,
        );
        [[a0, a1], [b0, b1]]
    }

    #[inline(always)]
    pub fn four_channels(
        [mut s0, mut s1, mut s2, mut s3]: [i32; 4],
        x: u32,
        weights: u32,
        offsets: u32,
    ) -> [i32; 4] {
        // SAFETY: it only computes in registers.
        unsafe {
            asm!(
                "sxtab16 {even}, {offsets}, {x}",
                "sxtab16 {x}, {offsets}, {x}, ror #8",
                "sxtb16 {pair}, {weights}",
                "sxtb16 {weights}, {weights}, ror #8",
                "smlabb {s0}, {even}, {pair}, {s0}",
                "smlabb {s1}, {x}, {weights}, {s1}",
                "smlatt {s2}, {even}, {pair}, {s2}",
                "smlatt {s3}, {x}, {weights}, {s3}",
                s0 = inout(reg) s0, s1 = inout(reg) s1, s2 = inout(reg) s2, s3 = inout(reg) s3,
                x = inout(reg) x => _, weights = inout(reg) weights => _, offsets = in(reg) offsets,
                even = out(reg) _, pair = out(reg) _,
                options(pure, nomem, nostack),
            );
        }
        [s0, s1, s2, s3]
    }
}
