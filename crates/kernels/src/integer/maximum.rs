//! The largest byte of each window.

use alloc::vec::Vec;

use tensor::DType;

use crate::Machine;
use crate::address::Address;
use crate::kernel::Tasks;
use crate::nest::{Axis, Cursor, OUTPUT};
use crate::simd::{Simd, vectorised};
use crate::window::{IMAGE, Strip, Strips};

pub(crate) struct ByteMaximum {
    strips: Strips,
    /// For each class of strip, the offsets of its taps.
    classes: Vec<Vec<isize>>,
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

    /// Takes `W` channels at a time, of at least as many. The last step goes back to overlap.
    #[inline(always)]
    unsafe fn strip<const W: usize>(&self, strip: &Strip<'_>) {
        let (Axis { steps, .. }, flip) = (strip.step, self.flip);
        for pixel in 0..strip.pixels {
            let [from, to] = [IMAGE, OUTPUT].map(|slot| strip.first.0[slot].step(pixel, steps[slot]));
            for at in (0..self.channels).step_by(W).map(|at| at.min(self.channels - W)) {
                let mut largest = [0u8; W];
                for &tap in &self.classes[strip.class] {
                    let bytes = from.wrapping_offset(tap).at(at).cast::<[u8; W]>().read();
                    for lane in 0..W {
                        largest[lane] = largest[lane].max(bytes[lane] ^ flip);
                    }
                }
                for lane in 0..W {
                    to.at(at + lane).write(largest[lane] ^ flip);
                }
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
                match self.channels {
                    32.. => self.strip::<32>(strip),
                    16.. => self.strip::<16>(strip),
                    _ => self.strip::<1>(strip),
                }
            });
        });
    }
}
