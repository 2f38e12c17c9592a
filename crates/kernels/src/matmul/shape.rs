//! The checked sizes and strides of a matmul, which every method works from.

use tensor::DType;

use crate::expression::CompiledEpilogue;
use crate::gemm::Size;
use crate::list::List;
use crate::matrix::{Matrix, Site};
use crate::nest::{Axis, Cursor, volume};
use crate::panel_source::ZeroPoints;

pub(super) const A: usize = 1;
pub(super) const B: usize = 2;

/// Up to this many rows, `b` is streamed once, since each of its elements is used too seldom for register tiles.
pub(super) const FEW_ROWS: usize = 2;

/// The loops of a matmul. `a` moves along `rows` too, and `b` only along `batch`.
pub(super) struct Shape {
    pub(super) batch: List<Axis>,
    pub(super) rows: Axis,
    pub(super) columns: Axis,
    pub(super) depth: usize,
    pub(super) a_step: isize,
    pub(super) b_strides: [isize; 2],
    /// The columns in a panel, if `b` is packed.
    pub(super) b_panel: Option<usize>,
    pub(super) b_element: DType,
    pub(super) zeros: ZeroPoints,
    pub(super) finish: CompiledEpilogue,
}

impl Shape {
    pub(super) fn size(&self) -> Size {
        let (rows, columns, depth) = (self.rows.len, self.columns.len, self.depth);
        Size { products: volume(&self.batch), rows, depth, columns, row_floats: depth }
    }

    pub(super) fn operands<'a>(&'a self, product: &'a Cursor) -> (Matrix, Matrix, Site<'a>) {
        let a = Matrix::new(product.floats(A), [self.rows.stride(A), self.a_step]);
        (a, Matrix::new(product.floats(B), self.b_strides), Site::new(product, &self.rows, &self.columns))
    }
}
