//! Where an input or an output lies in an instance's arena.

use std::ops::Range;

use ir_core::{Layout, TensorType};

#[derive(Clone, Debug)]
pub(crate) struct Slot {
    pub(crate) name: String,
    pub(crate) ty: TensorType,
    /// From its first element to its last.
    pub(crate) bytes: Range<usize>,
    pub(crate) layout: Layout,
    /// Whether it is intact after a run.
    pub(crate) is_kept: bool,
    pub(crate) is_state: bool,
}

impl From<&host_backend::Slot> for Slot {
    fn from(slot: &host_backend::Slot) -> Self {
        Self {
            name: slot.name().into(),
            ty: slot.ty().clone(),
            bytes: slot.bytes(),
            layout: slot.layout().clone(),
            is_kept: slot.is_kept(),
            is_state: slot.is_state(),
        }
    }
}
