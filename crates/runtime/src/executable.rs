//! A checked program with its weights.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;

use bytes::Bytes;
use kernels::Kernel;

use crate::error::ensure;
use crate::load::{self, LoadedBody, Templates};
use crate::{Action, CheckedProgram, Error, Program, Segment, WeightSegment, WeightStore};

/// The caller's code for an op that the runtime does not have.
pub trait CustomKernel: Send + Sync {
    /// Computes the outputs, or says which value it refuses.
    ///
    /// Each operand is in row-major order. An input that the step overwrites is empty, and is found in the first output.
    fn run<'a>(
        &self,
        inputs: &[&'a [u8]],
        outputs: &mut [&'a mut [u8]],
        scratch: &mut [u8],
    ) -> Result<(), String>;
}

/// A program with its weights, ready to run. Any number of threads can run it at once, each with a
/// [`Runner`](crate::Runner) and an arena of its own.
pub struct Executable {
    program: CheckedProgram,
    weights: Vec<Bytes>,
    pub(crate) store: Option<Arc<dyn WeightStore>>,
    pub(crate) custom_kernels: Vec<Box<dyn CustomKernel>>,
    pub(crate) main: LoadedBody,
    pub(crate) templates: Templates,
    /// For each input of a fixed shape, the copy from row-major order to its place.
    pub(crate) input_copies: Vec<Option<Kernel>>,
    /// For each output, whether a step has closed its gaps.
    pub(crate) is_packed: Vec<bool>,
}

impl Executable {
    /// Takes the bytes of each of the program's [weight segments](Program::weights), and a kernel for each of its
    /// [custom ops](Program::custom_ops). The weights are not copied.
    ///
    /// # Errors
    /// If this processor lacks the program's instruction set, the weights are of other sizes, or a step's action
    /// refuses its operands.
    pub fn new(
        program: CheckedProgram,
        weights: Vec<Bytes>,
        custom_kernels: Vec<Box<dyn CustomKernel>>,
    ) -> Result<Self, Error> {
        Self::with_segments(program, weights.into_iter().map(Segment::Held).collect(), None, custom_kernels)
    }

    /// As [`new`](Self::new), with some segments left in a store. Only those that are not
    /// [`Resident`](crate::Residency::Resident) are sure to have the scratch for that.
    pub fn streaming(
        program: CheckedProgram,
        weights: Vec<Segment>,
        store: Arc<dyn WeightStore>,
        custom_kernels: Vec<Box<dyn CustomKernel>>,
    ) -> Result<Self, Error> {
        Self::with_segments(program, weights, Some(store), custom_kernels)
    }

    fn with_segments(
        program: CheckedProgram,
        weights: Vec<Segment>,
        store: Option<Arc<dyn WeightStore>>,
        custom_kernels: Vec<Box<dyn CustomKernel>>,
    ) -> Result<Self, Error> {
        program.machine.level().require()?;
        let fits = |(given, listed): (&Segment, &WeightSegment)| !matches!(given, Segment::Held(bytes) if bytes.len() != listed.bytes);
        let are_listed =
            weights.len() == program.weights.len() && weights.iter().zip(&program.weights).all(fits);
        ensure!(are_listed, "the weights are not of the sizes that it lists");
        let loaded = load::main(&program, &Vec::from_iter(weights.iter().map(Segment::offset)))?;
        let held = weights
            .into_iter()
            .map(|segment| if let Segment::Held(bytes) = segment { bytes } else { Bytes::new() });
        Self::assemble(program, loaded, held.collect(), store, custom_kernels)
    }

    /// `weights` has the bytes of each segment that the steps were not prepared to stream.
    pub(crate) fn assemble(
        program: CheckedProgram,
        (main, templates): (LoadedBody, Templates),
        weights: Vec<Bytes>,
        store: Option<Arc<dyn WeightStore>>,
        custom_kernels: Vec<Box<dyn CustomKernel>>,
    ) -> Result<Self, Error> {
        let (needed, given) = (program.custom_ops.len(), custom_kernels.len());
        ensure!(needed == given, "it needs kernels for {needed} custom ops, but is given {given}");
        let views = program.inputs.iter().map(|port| program.view(port));
        let input_copies =
            views.map(|view| (!view.shape.is_ranged()).then(|| load::input_copy(&program, view)).transpose());
        let input_copies = input_copies.collect::<Result<_, Error>>()?;
        let packing = program
            .main
            .steps()
            .filter(|step| step.action == Action::Reference(reference::Repack::Output.into()));
        let packed: Vec<_> =
            packing.flat_map(|step| &step.outputs).filter_map(|output| output.value).collect();
        let is_packed = program.outputs.iter().map(|port| packed.contains(&port.value)).collect();
        Ok(Self { program, weights, store, custom_kernels, main, templates, input_copies, is_packed })
    }

    /// What it runs.
    pub fn program(&self) -> &Program {
        &self.program
    }

    /// The bytes of each weight segment. Those that are streamed are empty.
    pub fn weights(&self) -> &[Bytes] {
        &self.weights
    }

    /// Refuses memory that cannot serve as the arena. It must start at a multiple of 8; a multiple of 64 is fastest.
    pub fn check_arena(&self, arena: &[u8]) -> Result<(), Error> {
        let (needed, given, address) = (self.program.arena_bytes, arena.len(), arena.as_ptr().addr());
        if given >= needed && (needed == 0 || address.is_multiple_of(8)) {
            Ok(())
        } else {
            Err(Error::BadArena { needed, given, address })
        }
    }
}

impl fmt::Debug for Executable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Executable");
        fields
            .field("arena_bytes", &self.program.arena_bytes)
            .field("steps", &self.main.steps.len())
            .finish_non_exhaustive()
    }
}
