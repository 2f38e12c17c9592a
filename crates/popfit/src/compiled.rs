//! A model that is ready to run.

use std::sync::Arc;

use host_backend::Executable;
use ir_core::{Data, TensorType};
use kernels::Pages;
use onnx_io::MappedFiles;
use transforms::PassLog;

use crate::instance::Memory;
use crate::simulated::Simulated;
use crate::slot::Slot;
use crate::{Error, Explanation, Instance};

/// A model that is ready to run, with its weights. Clones and instances share them.
#[derive(Clone, Debug)]
pub struct Compiled(pub(crate) Arc<Shared>);

#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) engine: Engine,
    /// Inputs that decide shapes, with the values that were compiled in.
    pub(crate) bound: Vec<(String, Data)>,
    pub(crate) inputs: Vec<Slot>,
    pub(crate) outputs: Vec<Slot>,
    /// The mapped files that a run reads.
    pub(crate) files: MappedFiles,
    log: PassLog,
}

/// What runs a model.
#[derive(Debug)]
pub(crate) enum Engine {
    Host(Box<Executable>),
    Ipu(Simulated),
}

impl Shared {
    /// The inputs that hold states.
    pub(crate) fn states(&self) -> impl Iterator<Item = &Slot> + Clone {
        self.inputs.iter().filter(|slot| slot.is_state)
    }
}

impl Compiled {
    /// The model's outputs are the first `output_count` of the engine's.
    pub(crate) fn new(engine: Engine, bound: Vec<(String, Data)>, output_count: usize, log: PassLog) -> Self {
        let slots = |slots: &[host_backend::Slot]| slots.iter().map(Slot::from).collect::<Vec<_>>();
        let (inputs, mut outputs) = match &engine {
            Engine::Host(executable) => {
                (slots(executable.plan().inputs()), slots(executable.plan().outputs()))
            }
            Engine::Ipu(model) => (model.inputs.clone(), model.outputs.clone()),
        };
        outputs.truncate(output_count);
        let files = match &engine {
            Engine::Host(executable) => MappedFiles::holding(executable.borrowed_weights()),
            Engine::Ipu(model) => model.files.clone(),
        };
        Self(Arc::new(Shared { engine, bound, inputs, outputs, files, log }))
    }

    /// The memory that each instance needs: inputs, outputs, intermediates and scratch.
    pub fn arena_bytes(&self) -> usize {
        match &self.0.engine {
            Engine::Host(executable) => executable.plan().arena_bytes(),
            Engine::Ipu(model) => model.arena_bytes,
        }
    }

    /// The memory that the weights take, once for all instances.
    pub fn weight_bytes(&self) -> usize {
        match &self.0.engine {
            Engine::Host(executable) => executable.plan().weight_bytes(),
            Engine::Ipu(model) => model.weight_bytes(),
        }
    }

    /// The name and type of each input that a run needs. Those that were compiled in are not among them.
    pub fn inputs(&self) -> impl ExactSizeIterator<Item = (&str, &TensorType)> {
        self.0.inputs.iter().map(|slot| (&*slot.name, &slot.ty))
    }

    /// The name and type of each output.
    pub fn outputs(&self) -> impl ExactSizeIterator<Item = (&str, &TensorType)> {
        self.0.outputs.iter().map(|slot| (&*slot.name, &slot.ty))
    }

    /// Its steps, and where its memory goes.
    pub fn explain(&self) -> Explanation {
        match &self.0.engine {
            Engine::Host(executable) => Explanation::new(executable.plan(), &self.0.log),
            Engine::Ipu(model) => Explanation::simulated(model, &self.0.log),
        }
    }

    /// Allocates an arena and starts the threads.
    pub fn instance(&self) -> Result<Instance<'static>, Error> {
        Instance::new(self, Memory::Owned(Pages::zeroed(self.arena_bytes())?))
    }

    /// An instance in the caller's memory, which may hold anything. It must have at least
    /// [`arena_bytes`](Self::arena_bytes) and start at a multiple of 8; a multiple of 64 is fastest.
    pub fn instance_in<'a>(&self, arena: &'a mut [u8]) -> Result<Instance<'a>, Error> {
        Instance::new(self, Memory::Borrowed(arena))
    }
}

pub(crate) fn find<'a>(
    kind: &'static str,
    name: &str,
    names: impl Iterator<Item = &'a str> + Clone,
) -> Result<usize, Error> {
    let missing =
        || Error::NoSuchTensor { kind, name: name.into(), known: names.clone().map(String::from).collect() };
    names.clone().position(|own| own == name).ok_or_else(missing)
}
