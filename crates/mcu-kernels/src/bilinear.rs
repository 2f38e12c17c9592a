//! Resizing an image of integers.

use super::nest::Nest;
use super::number::{Type, load, store};
use super::task::{BadValue, Kernel, Task};

/// The operands are the output, the input, and the taps of the rows and of the columns. A tap is three `i32`: two indices, and the
/// weight of the second in 1024ths.
#[derive(Clone, Debug)]
pub struct Bilinear {
    /// The loops.
    pub nest: Nest<4>,
    /// The type of the images.
    pub ty: Type,
    /// The last index of the input's two axes.
    pub last: [i32; 2],
    /// Their strides.
    pub strides: [isize; 2],
}

impl Kernel for Bilinear {
    #[inline(never)]
    unsafe fn run(&self, task: &Task) -> Result<(), BadValue> {
        let taps = |from: *mut u8, last: i32, stride: isize| {
            let [first, second, weight] = *from.cast::<[i32; 3]>();
            let (offset, weight) =
                (|index: i32| index.min(last).max(0) as isize * stride, weight.clamp(0, 1024));
            [(offset(first), 1024 - weight), (offset(second), weight)]
        };
        self.nest.for_each(task.operands(), |[to, image, row, column]| {
            let mut sum = 0i64;
            for (down, vertical) in taps(row, self.last[0], self.strides[0]) {
                for (across, horizontal) in taps(column, self.last[1], self.strides[1]) {
                    sum += i64::from(load(image.offset(down + across), self.ty))
                        * i64::from(vertical * horizontal);
                }
            }
            store(to, self.ty, ((sum + (1 << 19) + (sum >> 63)) >> 20) as i32);
        });
        Ok(())
    }
}
