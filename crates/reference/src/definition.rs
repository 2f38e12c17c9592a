//! What each family of ops implements.

use alloc::string::String;
use alloc::vec::Vec;

use smallvec::SmallVec;
use tensor::{Layout, TensorType};

use crate::Error;
use crate::operands::Operands;

/// The name, the attributes and the shape rule of a family of ops.
pub trait Definition {
    /// A short name, such as `Conv`.
    fn name(&self) -> &'static str;

    /// Its attributes as text, such as `axis 1`.
    fn attributes(&self) -> String {
        String::new()
    }

    /// The types of the outputs, or why these inputs are invalid. The inputs must pass [`TensorType::check`].
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error>;
}

/// A family's reference evaluation. Both methods may assume types that its shape rule accepted.
pub(crate) trait Evaluate: Definition {
    /// Does the work that allocates, and says what [`run`](Self::run) needs.
    fn plan(&self, _inputs: &[TensorType], _output: &TensorType) -> Result<Plan, Error> {
        Ok(Plan::default())
    }

    /// Computes the output, which has at least one element. It allocates only to report an error.
    fn run(&self, io: Operands<'_>) -> Result<(), Error>;
}

/// Held inline, so that an evaluation is resized without allocating.
pub(crate) type Layouts = SmallVec<[Layout; 5]>;

/// What an evaluation needs besides its op and its types.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Plan {
    pub(crate) scratch_bytes: usize,
    /// The output starts as a copy of this input, which `run` then never reads.
    pub(crate) updated_input: Option<usize>,
    /// `run` reads its inputs as bytes, so a mapped weight can stay where it is.
    pub(crate) accepts_unaligned: bool,
    /// Layouts for `run`, which cannot make its own because those of high rank allocate.
    pub(crate) layouts: Layouts,
}

impl Plan {
    /// Asks for scratch that holds so many `f64`.
    pub(crate) fn with_floats(count: usize) -> Self {
        Self { scratch_bytes: count.saturating_mul(size_of::<f64>()), ..Self::default() }
    }

    pub(crate) fn with_layouts(layouts: impl IntoIterator<Item = Layout>) -> Self {
        Self { layouts: layouts.into_iter().collect(), ..Self::default() }
    }

    pub(crate) fn updating(self, input: usize) -> Self {
        Self { updated_input: Some(input), ..self }
    }

    pub(crate) fn unaligned(self) -> Self {
        Self { accepts_unaligned: true, ..self }
    }
}
