//! The largest byte of each window.

use tensor::DType;

use crate::Machine;
use crate::address::Address;
use crate::kernel::Tasks;
use crate::list::List;
use crate::nest::{Axis, Cursor, OUTPUT};
use crate::simd::{Simd, vectorised};
use crate::window::{IMAGE, Strip, Strips};

pub(crate) struct ByteMaximum {
    strips: Strips,
    /// For each class of strip, the offsets of its taps.
    classes: List<List<isize>>,
    channels: usize,
    /// What makes a byte unsigned, and keeps the order.
    flip: u8,
    pub(crate) threads: usize,
}

impl ByteMaximum {
    pub(crate) fn new(
        mut strips: Strips,
        channels: usize,
        element: DType,
        taps: usize,
        machine: &Machine,
    ) -> Self {
        let classes = strips.classes().map(|(down, across)| {
            down.taps.iter().flat_map(|y| across.taps.iter().map(|x| y.offset + x.offset)).collect()
        });
        let (classes, pixels) =
            (classes.collect(), (0..strips.blocks()).map(|block| strips.pixels(block)).sum::<usize>());
        let cycles = (pixels * channels.div_ceil(32)).saturating_mul(taps + 2);
        strips.cut(machine.tasks_for(cycles), machine.threads_for(cycles));
        Self {
            strips,
            classes,
            channels,
            flip: if element == DType::I8 { 0x80 } else { 0 },
            threads: machine.threads_for(cycles),
        }
    }

    /// The last vector goes back to overlap, and channels that are too few for one are taken singly.
    #[inline(always)]
    unsafe fn strip<V: Simd>(&self, strip: &Strip<'_>) {
        let (Axis { steps, .. }, taps) = (strip.step, &self.classes[strip.class]);
        let (width, flips) = (4 * V::LANES, V::splat_int(i32::from_ne_bytes([self.flip; 4])));
        for pixel in 0..strip.pixels {
            let [from, to] = [IMAGE, OUTPUT].map(|slot| strip.first.0[slot].step(pixel, steps[slot]));
            if self.channels < width {
                for at in 0..self.channels {
                    let largest =
                        taps.iter().map(|&tap| from.wrapping_offset(tap).at(at).read() ^ self.flip).max();
                    to.at(at).write(largest.unwrap_or(0) ^ self.flip);
                }
                continue;
            }
            for at in (0..self.channels).step_by(width).map(|at| at.min(self.channels - width)) {
                let mut largest = V::zero();
                for &tap in taps {
                    largest = largest.max_bytes(V::load(from.wrapping_offset(tap).at(at).cast()).xor(flips));
                }
                largest.xor(flips).store(to.at(at).cast());
            }
        }
    }
}

impl Tasks for ByteMaximum {
    fn count(&self) -> usize {
        self.strips.blocks()
    }

    unsafe fn run<V: Simd>(&self, task: usize, origin: &Cursor, _scratch: *mut f32) {
        self.strips.visit(task, origin, |strip| {
            vectorised!(V, {
                self.strip::<V>(strip);
            });
        });
    }
}
