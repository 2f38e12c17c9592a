//! The matrix products that matmul, convolution and attention are made of.
//!
//! The left matrix is read in place. The right one is packed in *panels*: `PANEL` columns at a time, row
//! after row, with the last panel only as many vectors wide as it needs. A *tile* of six rows by one panel
//! is summed in registers over the whole depth, so the output is written once and never read back.

mod blocked;
mod multiply;
mod product;
mod split;
mod tile;
pub(crate) mod vector;

pub(crate) use blocked::{Blocks, pack_panels, panel_at};
pub(crate) use product::{Prefetcher, Product, Segment, row_cost, tile_rows};
pub(crate) use split::{Size, Split};

pub(crate) use crate::level::TILE_ROWS;
