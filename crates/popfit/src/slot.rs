//! Where an input or an output lies in an instance's arena.

use std::collections::HashSet;
use std::ops::Range;

use ir_core::TensorType;
use runtime::{Port, Program};

#[derive(Clone, Debug)]
pub(crate) struct Slot {
    pub(crate) name: String,
    pub(crate) ty: TensorType,
    /// From its first element to its last.
    pub(crate) bytes: Range<usize>,
    pub(crate) strides: Vec<isize>,
    /// Whether it is intact after a run.
    pub(crate) is_kept: bool,
    pub(crate) is_state: bool,
}

impl Slot {
    /// The inputs and the outputs of a program.
    pub(crate) fn of_program(program: &Program) -> [Vec<Self>; 2] {
        let kept: HashSet<_> = program.outputs.iter().map(|port| port.value).collect();
        let mut slots = [&program.inputs, &program.outputs].map(|ports| {
            let slot = |port: &Port| {
                let (name, view, is_kept) =
                    (port.name.clone(), program.view(port), kept.contains(&port.value));
                Self {
                    name,
                    ty: view.ty(),
                    bytes: view.bytes(),
                    strides: view.strides.clone(),
                    is_kept,
                    is_state: false,
                }
            };
            ports.iter().map(slot).collect::<Vec<_>>()
        });
        program.states.iter().for_each(|state| slots[0][state.input].is_state = true);
        slots
    }
}

impl From<&mcu_backend::Port> for Slot {
    fn from(mcu_backend::Port { name, ty, bytes, is_state, .. }: &mcu_backend::Port) -> Self {
        let strides = ir_core::Layout::dense(&ty.shape).strides().into();
        Self {
            name: name.clone(),
            ty: ty.clone(),
            bytes: bytes.clone(),
            strides,
            is_kept: false,
            is_state: *is_state,
        }
    }
}
