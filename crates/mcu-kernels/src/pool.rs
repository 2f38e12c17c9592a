//! The largest element of each window.

use super::functions::{Function, Max};
use super::number::{Domain, Type};
use super::task::{BadValue, Kernel, Task};
use super::window::Window;

/// The operands are a row of the output, and the rows of the window. Each window meets the input.
#[derive(Clone, Debug)]
pub struct MaxPool<D> {
    /// What it compares in.
    pub domain: D,
    /// The window.
    pub window: Window,
    /// The type of the images.
    pub ty: Type,
    /// The size of an element.
    pub bytes: usize,
}

impl<D: Domain> Kernel for MaxPool<D>
where
    Max: Function<D>,
{
    #[inline(never)]
    unsafe fn run(&self, task: &Task) -> Result<(), BadValue> {
        let (window, pixel_bytes) = (&self.window, self.window.channels * self.bytes);
        for position in 0..window.output_width {
            let (output, mut is_first) = (task.operand(0).add(position * pixel_bytes), true);
            for row in (0..window.height).map(|row| task.operand(1 + row)).filter(|row| !row.is_null()) {
                for pixel in (0..window.width).filter_map(|tap| window.pixel(position, tap)) {
                    for at in (0..window.channels).map(|channel| channel * self.bytes) {
                        let x = D::load(row.add(pixel * pixel_bytes + at), self.ty);
                        let largest =
                            if is_first { None } else { Max::apply(D::load(output.add(at), self.ty), x, x) };
                        D::store(output.add(at), self.ty, largest.unwrap_or(x));
                    }
                    is_first = false;
                }
            }
        }
        Ok(())
    }
}
