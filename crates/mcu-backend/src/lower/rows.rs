//! How a tensor is cut into pieces.

use ir_core::{Permutation, TensorType};
use regions::IndexBox;

/// Each piece costs a call and some addresses in flash, so they are not smaller than this: for the rows of an image, which the
/// next window needs apart, for a matrix, and for a list.
const LEAST_BYTES: [usize; 3] = [16, 64, 512];
/// The most along one axis of an image, and of anything else.
const MAX_ROWS: usize = 512;
pub(super) const MAX_BANDS: usize = 64;

/// Boxes that lie one after another, if the tensor's axes lie in this order from the outermost.
pub(super) fn rows(ty: &TensorType, order: &Permutation) -> Vec<IndexBox> {
    let (whole, axes) =
        (IndexBox::full(&ty.shape), Vec::from_iter(order.iter().copied().filter(|&axis| ty.shape[axis] > 1)));
    let (images, axes) = match axes[..] {
        _ if ty.byte_len() == 0 => return Vec::new(),
        [] => return vec![whole],
        [batch, _, _, _] if ty.shape.len() == 4 && ty.shape[batch] <= MAX_ROWS => {
            (bands(&whole, batch, 1), &axes[1..])
        }
        _ => (vec![whole], &axes[..]),
    };
    let (len, least) = (ty.shape[axes[0]], LEAST_BYTES[3 - axes.len().min(3)]);
    let band = least.div_ceil(ty.byte_len() / images.len() / len).max(len.div_ceil(if axes.len() > 2 {
        MAX_ROWS
    } else {
        MAX_BANDS
    }));
    images.iter().flat_map(|image| bands(image, axes[0], band)).collect()
}

/// A box in parts of this length along an axis.
pub(super) fn bands(whole: &IndexBox, axis: usize, len: usize) -> Vec<IndexBox> {
    let end = whole[axis].end;
    whole[axis]
        .clone()
        .step_by(len)
        .map(|start| whole.with_range(axis, start..end.min(start + len)))
        .collect()
}
