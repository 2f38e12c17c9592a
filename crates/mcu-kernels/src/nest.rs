//! Nested loops over strided operands.

/// The most loops.
pub const DEPTH: usize = 5;

/// Loops that step `N` pointers, the innermost first. None is empty.
#[derive(Clone, Copy, Debug)]
pub struct Nest<const N: usize> {
    /// The trips of each.
    pub lens: [usize; DEPTH],
    /// For each, the bytes that each pointer moves by.
    pub strides: [[isize; N]; DEPTH],
}

#[inline(always)]
fn step<const N: usize>(pointers: &mut [*mut u8; N], strides: &[isize; N], times: isize) {
    for (pointer, stride) in pointers.iter_mut().zip(strides) {
        *pointer = pointer.wrapping_offset(stride.wrapping_mul(times));
    }
}

impl<const N: usize> Nest<N> {
    /// Visits every position, in order.
    #[inline(always)]
    pub fn for_each(&self, mut start: [*mut u8; N], mut visit: impl FnMut([*mut u8; N])) {
        let mut trips = [0usize; DEPTH];
        'lines: loop {
            let mut pointers = start;
            for _ in 0..self.lens[0] {
                visit(pointers);
                step(&mut pointers, &self.strides[0], 1);
            }
            for ((trip, &len), strides) in trips.iter_mut().zip(&self.lens).zip(&self.strides).skip(1) {
                *trip = trip.wrapping_add(1);
                if *trip < len {
                    step(&mut start, strides, 1);
                    continue 'lines;
                }
                step(&mut start, strides, 1isize.wrapping_sub(len as isize));
                *trip = 0;
            }
            return;
        }
    }
}
