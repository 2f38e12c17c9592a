//! What lowering knows of a tensor: the variable that holds it, or the values that it is a view of.

use ir_core::{Layout, TensorType};

use crate::Contents;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ValueId(pub(super) usize);

pub(super) struct Value {
    pub(super) name: String,
    pub(super) ty: TensorType,
    pub(super) ipu: usize,
    pub(super) form: Form,
}

#[derive(Clone)]
pub(super) enum Form {
    /// It comes from outside, and gets its tiles from its first reader. The step, if any, fills it.
    Unplaced(Contents, Option<usize>),
    /// In this variable.
    Stored(usize),
    /// Elements of another value, by their row-major positions there.
    View(ValueId, Layout),
    /// Other values side by side along an axis, each with the index where it ends.
    Joined(usize, Vec<(ValueId, usize)>),
}
