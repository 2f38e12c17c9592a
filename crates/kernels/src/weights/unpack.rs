//! From packed weights back to their source, so that they can be packed for other kernels.

use tensor::DType;

use super::{Order, WeightFormat};
use crate::conv::winograd::weights::rows_of_taps;
use crate::error::{Result, ensure, require_bytes};

impl WeightFormat {
    /// Undoes [`pack`](Self::pack): writes each element where it lay in `source`, and leaves the other bytes alone.
    ///
    /// It is slow, and takes any format that a file may give.
    ///
    /// # Errors
    /// If the format is malformed, or a buffer is too short.
    pub fn unpack(&self, packed: &[u8], source: &mut [u8]) -> Result<()> {
        self.check()?;
        require_bytes("the weights", source.len(), self.source.buffer_bytes()?)?;
        require_bytes("the packed weights", packed.len(), self.bytes())?;
        let ([depth, down, across, columns], [depth_stride, down_stride, across_stride, column_stride]) =
            self.last_axes();
        let (size, outer) = (self.element().size(), self.source.dims.len() - 4);
        let flip = if self.order == Order::Bytes && self.element() == DType::U8 { 0x80 } else { 0 };
        for matrix in 0..if self.source.len() == 0 { 0 } else { self.matrices() } {
            let axes = self.source.dims[..outer].iter().zip(&self.source.strides).rev();
            let step = |(first, rest): (isize, usize), (len, stride): (&usize, &isize)| {
                (first + (rest % len) as isize * stride, rest / len)
            };
            let (first, _) = axes.fold((self.source.offset as isize, matrix), step);
            for (channel, tap) in
                (0..depth).flat_map(|channel| (0..down * across).map(move |tap| (channel, tap)))
            {
                let row = first
                    + channel as isize * depth_stride
                    + (tap / across) as isize * down_stride
                    + (tap % across) as isize * across_stride;
                for column in 0..columns {
                    let to = &mut source[(row + column as isize * column_stride) as usize * size..][..size];
                    to.copy_from_slice(&packed[self.position(matrix, channel, tap, column)..][..size]);
                    to[0] ^= flip;
                }
            }
        }
        Ok(())
    }

    fn check(&self) -> Result<()> {
        self.source.buffer_bytes()?;
        ensure!(self.source.dims.len() >= 4, "packed weights have too few axes");
        let (element, [_, down, across, _]) = (self.element(), self.last_axes().0);
        let suits = match self.order {
            Order::Taps | Order::Whole => true,
            Order::Winograd { side } => {
                matches!(side, 4 | 6) && [down, across] == [3, 3] && element == DType::F32
            }
            Order::Bytes => element.is_byte(),
        };
        ensure!(
            suits && self.panel > 0 && self.panel.is_multiple_of(self.level.lanes()),
            "{self:?} is no packing"
        );
        Ok(())
    }

    /// The first byte of an element among the packed ones.
    fn position(&self, matrix: usize, channel: usize, tap: usize, column: usize) -> usize {
        let ([depth, down, across, columns], lanes) = (self.last_axes().0, self.level.lanes());
        let row = match self.order {
            Order::Taps | Order::Whole => tap * depth + channel,
            Order::Winograd { side } => rows_of_taps(side)[tap / 3][tap % 3] * depth + channel,
            Order::Bytes => {
                let (panels, terms, index) =
                    (self.byte_panels(), self.level.byte_products(), channel * down * across + tap);
                let steps = matrix * panels.bytes(columns)
                    + panels.bytes(column - column % lanes)
                    + lanes * size_of::<i32>();
                return steps + (index / terms * lanes + column % lanes) * terms + index % terms;
            }
        };
        let first = column - column % self.panel;
        let width = self.panel.min(columns - first).next_multiple_of(lanes);
        (matrix * self.matrix_floats() + first * self.panel_rows() + row * width + column - first)
            * self.element().size()
    }
}
