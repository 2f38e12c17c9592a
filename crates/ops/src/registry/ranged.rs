//! Which definitions take inputs whose shapes vary from run to run.

use crate::Registry;

/// Their definitions work out tables or loops from the lengths of their inputs.
const NEED_FIXED_SHAPES: &[&str] = &[
    "AffineGrid",
    "Col2Im",
    "Crop",
    "DeformConv",
    "DequantizePacked",
    "Det",
    "GroupedMatMul",
    "MaxUnpool",
    "Pack",
    "TfIdfVectorizer",
    "Unpack",
];

/// Call it once all the built-in ops are defined.
pub(super) fn register(registry: &mut Registry) {
    registry.allow_ranges_where(|op| !NEED_FIXED_SHAPES.contains(&&*op.name));
    registry.refuses(NEED_FIXED_SHAPES, "shapes that vary");
    registry.refuses(&["SplitToSequence"], "a number of parts that varies");
}
