//! What a file says of its parts. Each of these is stored as CBOR, by the names of its fields.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;
use core::ops::Range;

use serde::{Deserialize, Serialize};
use tensor::TensorType;

use crate::Program;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Index {
    pub(super) entries: Vec<Entry>,
    /// Where each entry's [`Section`] lies.
    pub(super) programs: Vec<Range<usize>>,
    pub(super) attachments: BTreeMap<String, Range<usize>>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Section<P = Program> {
    pub(super) program: P,
    /// Where each of its weight segments starts in the file.
    pub(super) offsets: Vec<usize>,
}

/// An entry point: what its callers need to know of one of a file's programs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Entry {
    /// What it is chosen by.
    pub name: String,
    /// The name and the type of each of the program's inputs.
    pub inputs: Vec<(String, TensorType)>,
    /// The name of each output that is a state, with that of its input.
    pub states: Vec<(String, String)>,
    /// The model's inputs that were compiled in. A caller that is given another value for one must refuse it.
    pub fixed_inputs: Vec<FixedInput>,
    /// How many of the program's first outputs are the model's. The others only keep inputs intact.
    pub output_count: usize,
    /// Whether it differentiates. Its inputs `NAME.grad` are then the gradients of outputs.
    #[serde(default)]
    pub has_gradients: bool,
    /// The size of its weights, resident or not.
    pub weight_bytes: usize,
    /// What its random ops start from, unless the caller has another seed.
    pub seed: u64,
    /// The limit that it was planned for, if any. Its weights are then read and not mapped, since a mapping makes more
    /// resident than is touched.
    pub memory_limit: Option<usize>,
    /// Whether that is a limit on the whole process, and not only on what the program holds.
    pub counts_process: bool,
}

/// An input that decides a shape, with the value that was compiled in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FixedInput {
    /// Its name.
    pub name: String,
    /// Its type.
    pub ty: TensorType,
    /// Its elements, in row-major order.
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
}

impl Entry {
    /// The entry for a program, all of whose outputs are the model's.
    pub fn new(name: impl Into<String>, program: &Program) -> Self {
        let (inputs, outputs) = (&program.inputs, &program.outputs);
        Self {
            name: name.into(),
            inputs: inputs.iter().map(|port| (port.name.clone(), program.view(port).ty())).collect(),
            states: program
                .states
                .iter()
                .map(|own| (outputs[own.output].name.clone(), inputs[own.input].name.clone()))
                .collect(),
            output_count: outputs.len(),
            weight_bytes: program.weights.iter().map(|segment| segment.bytes).sum(),
            ..Self::default()
        }
    }
}
