//! Integers of under 8 bits, which files pack several to a byte.

use ir_core::{DType, Data, TensorId, TensorType};
use reference::Function::{Cast, ShiftRight};
use reference::View;

use crate::error::require;
use crate::{Builder, Error, OpKind};

fn shifts(dtype: DType) -> Data {
    Data::vector((0..8).step_by(dtype.bits()).collect::<Vec<u8>>())
}

impl Builder<'_> {
    /// The tensor whose elements these bytes hold in row-major order, the first in the lowest bits of a byte.
    ///
    /// It is made by ops, so that a reader of large weights can take them packed and leave those ops unused.
    pub fn unpacked(&mut self, bytes: TensorId, ty: &TensorType) -> Result<TensorId, Error> {
        let (given, count) = (self.ty(bytes)?, ty.shape.element_count());
        let (len, per_byte) = (given.shape.element_count(), 8 / ty.dtype.bits());
        require!(
            given.dtype == DType::U8 && per_byte > 0 && len == count.div_ceil(per_byte),
            "{given} does not hold just {ty}"
        );
        let sides = [self.reshape(bytes, [len, 1])?, self.constant(shifts(ty.dtype))];
        let shifted = if per_byte > 1 { self.apply(ShiftRight, &sides)? } else { sides[0] };
        let all =
            self.apply(Cast(ty.dtype), &[shifted]).and_then(|all| self.reshape(all, [len * per_byte]))?;
        self.slice(all, 0, 0..count).and_then(|elements| self.reshape(elements, &ty.shape))
    }

    /// The constant that holds a tensor's elements, with the bits that each takes there.
    pub(crate) fn stored(&self, mut tensor: TensorId) -> Option<(Data, usize)> {
        let (graph, dtype) = (self.graph(), self.graph()[tensor].dtype());
        if let Some(value) = graph[tensor].constant() {
            return Some((value.clone(), 8));
        }
        loop {
            let node = &graph[graph[tensor].producer()?];
            tensor = *node.inputs().first()?;
            match node.op().kind() {
                OpKind::View(View::Reshape(_)) => {}
                OpKind::View(View::Slice(slices)) if matches!(slices[..], [slice] if (slice.start, slice.step) == (0, 1)) =>
                    {}
                OpKind::Function(Cast(_)) if dtype.bits() < 8 => break,
                _ => return None,
            }
        }
        let node = &graph[graph[tensor].producer()?];
        let (OpKind::Function(ShiftRight), &[bytes, by]) = (node.op().kind(), node.inputs()) else {
            return None;
        };
        let fits = graph[by].constant() == Some(&shifts(dtype)) && graph[bytes].shape().last() == Some(&1);
        Some((graph[bytes].constant().filter(|_| fits)?.clone(), dtype.bits()))
    }
}
