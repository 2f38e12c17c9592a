//! A model on simulated IPUs. An instance's arena is the host's side: it holds the inputs and outputs.

use std::sync::Arc;

use ipu_backend::{Program, Simulator};
use ir_core::{Data, Layout, TensorType};
use mapping::MappedFiles;
use ops::Graph;
use transforms::{Budget, PassLog};

use crate::mapped::files_of;
use crate::slot::Slot;
use crate::{Error, Options};

/// Every element type is aligned at a multiple of this.
const ALIGNMENT: usize = 8;

#[derive(Debug)]
pub(crate) struct Simulated {
    pub(crate) program: Arc<Program>,
    pub(crate) inputs: Vec<Slot>,
    pub(crate) outputs: Vec<Slot>,
    pub(crate) arena_bytes: usize,
    /// The files that the weights are loaded from.
    pub(crate) files: MappedFiles,
    threads: usize,
}

impl Simulated {
    pub(crate) fn new(
        graph: &Graph,
        ipus: &ipu_backend::Options,
        options: &Options,
        log: &mut PassLog,
    ) -> Result<Self, Error> {
        Self::of(graph, ipus, options, |ipus| Program::compile(graph, ipus, log))
    }

    /// A state's output has its input's bytes, so the host carries it from one run to the next.
    pub(crate) fn of(
        graph: &Graph,
        ipus: &ipu_backend::Options,
        options: &Options,
        compile: impl FnOnce(&ipu_backend::Options) -> Result<Program, ipu_backend::Error>,
    ) -> Result<Self, Error> {
        let mut ipus = ipus.clone();
        if options.budget != Budget::default() {
            ipus.budget = options.budget;
        }
        let program = compile(&ipus)?;
        let slot = |(name, ty): &(String, TensorType), is_kept, is_state| {
            let (name, ty, strides) = (name.clone(), ty.clone(), Layout::dense(&ty.shape).strides().into());
            Slot { name, ty, bytes: 0..0, strides, is_kept, is_state }
        };
        let is_state = |name: &str| options.states.iter().any(|(_, input)| input == name);
        let input = |port: &(String, _)| slot(port, options.kept.contains(&port.0), is_state(&port.0));
        let mut inputs: Vec<_> = program.inputs().iter().map(input).collect();
        let mut outputs: Vec<_> = program.outputs().iter().map(|port| slot(port, true, false)).collect();

        let mut arena_bytes = 0usize;
        let mut reserve = |ty: &TensorType| {
            let start = arena_bytes;
            arena_bytes = start.saturating_add(ty.byte_len().next_multiple_of(ALIGNMENT));
            start..start.saturating_add(ty.byte_len())
        };
        // States come first, so that they lie alike whatever the other shapes are.
        for states in [true, false] {
            inputs
                .iter_mut()
                .filter(|slot| slot.is_state == states)
                .for_each(|slot| slot.bytes = reserve(&slot.ty));
        }
        for slot in &mut outputs {
            let state = options.states.iter().find(|(output, _)| *output == slot.name);
            let shared = state.and_then(|(_, name)| inputs.iter().find(|input| input.name == *name));
            slot.bytes = shared.map_or_else(|| reserve(&slot.ty), |input| input.bytes.clone());
        }
        Ok(Self {
            program: program.into(),
            inputs,
            outputs,
            arena_bytes,
            files: files_of([graph]),
            threads: options.machine().threads(),
        })
    }

    pub(crate) fn weight_bytes(&self) -> usize {
        self.program.streamed_bytes()
            + self.program.tiles().iter().map(|tile| tile.weight_bytes).sum::<usize>()
    }

    pub(crate) fn start(&self) -> Result<Simulator, Error> {
        Ok(Simulator::new(Arc::clone(&self.program), self.threads)?)
    }

    pub(crate) fn check_arena(&self, arena: &[u8]) -> Result<(), Error> {
        let (needed, given, address) = (self.arena_bytes, arena.len(), arena.as_ptr().addr());
        if given < needed || (needed > 0 && !address.is_multiple_of(ALIGNMENT)) {
            return Err(runtime::Error::BadArena { needed, given, address }.into());
        }
        Ok(())
    }

    pub(crate) fn run(&self, simulator: &mut Simulator, arena: &mut [u8]) -> Result<(), Error> {
        let read = |slot: &Slot| {
            Data::build(slot.ty.clone(), |copy| copy.copy_from_slice(&arena[slot.bytes.clone()]))
        };
        let outputs = simulator.run(&self.inputs.iter().map(read).collect::<Result<Vec<_>, _>>()?)?;
        self.outputs
            .iter()
            .zip(outputs)
            .for_each(|(slot, value)| arena[slot.bytes.clone()].copy_from_slice(value.bytes()));
        Ok(())
    }
}
