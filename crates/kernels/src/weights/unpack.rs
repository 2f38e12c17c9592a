//! From packed weights back to their source, so that they can be packed for other kernels.

use alloc::vec::Vec;

use tensor::DType;

use super::{Order, WeightFormat};
use crate::conv::winograd::weights::rows_of_taps;
use crate::error::{Result, ensure, require_bytes};

impl WeightFormat {
    /// Undoes [`pack`](Self::pack): writes each element where it lay in `source`, and leaves the other bytes alone.
    ///
    /// It takes any format that a file may give.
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
        if self.source.len() == 0 {
            return Ok(());
        }
        let (places, matrix_bytes): (Vec<_>, _) =
            ((0..columns).map(|column| self.column_place(column)).collect(), self.bytes() / self.matrices());
        for matrix in 0..self.matrices() {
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
                let (packed, (rows, extra)) =
                    (&packed[matrix * matrix_bytes..], self.row_place(channel, tap));
                for (column, &(start, step)) in places.iter().enumerate() {
                    let to = &mut source[(row + column as isize * column_stride) as usize * size..][..size];
                    to.copy_from_slice(&packed[start + rows * step + extra..][..size]);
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

    /// The byte at which a column starts in its packed matrix, and the bytes from each of its rows to the next.
    fn column_place(&self, column: usize) -> (usize, usize) {
        let (lanes, size) = (self.level.lanes(), self.element().size());
        if self.order == Order::Bytes {
            let (terms, lane) = (self.level.byte_products(), column % lanes);
            return (
                self.byte_panels().bytes(column - lane) + lanes * size_of::<i32>() + lane * terms,
                lanes * terms,
            );
        }
        let first = column - column % self.panel;
        let width = self.panel.min(self.columns() - first).next_multiple_of(lanes);
        ((first * self.panel_rows() + column - first) * size, width * size)
    }

    /// The row of a panel that holds a tap of an input channel, and the bytes before it in each column of that row.
    fn row_place(&self, channel: usize, tap: usize) -> (usize, usize) {
        let ([depth, down, across, _], terms) = (self.last_axes().0, self.level.byte_products());
        match self.order {
            Order::Taps | Order::Whole => (tap * depth + channel, 0),
            Order::Winograd { side } => (rows_of_taps(side)[tap / 3][tap % 3] * depth + channel, 0),
            Order::Bytes => {
                ((channel * down * across + tap) / terms, (channel * down * across + tap) % terms)
            }
        }
    }
}
