//! A model that is ready to run.

use std::sync::Arc;

use ir_core::{Data, TensorType};
use onnx_io::MappedFiles;
use runtime::Executable;

use crate::Explanation;
use crate::simulated::Simulated;
use crate::slot::Slot;

/// A model that is ready to run, with its weights. Clones and instances share them.
#[derive(Clone, Debug)]
pub struct Compiled(pub(crate) Arc<Shared>);

#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) engine: Engine,
    /// Inputs that decide shapes, with the values that were compiled in.
    pub(crate) bound: Vec<(String, Data)>,
    pub(crate) inputs: Vec<Slot>,
    /// The position among those of the key that random ops draw from, if there are any.
    pub(crate) key: Option<usize>,
    pub(crate) seed: u64,
    pub(crate) outputs: Vec<Slot>,
    /// The mapped files that a run reads.
    pub(crate) files: MappedFiles,
    /// Made while the graph was still there.
    explanation: Explanation,
}

/// What runs a model.
#[derive(Debug)]
pub(crate) enum Engine {
    Host(Arc<Executable>),
    Ipu(Simulated),
}

/// The key that random ops draw from in one run.
pub(crate) fn random_key(seed: u64, run: u64) -> u64 {
    xxhash_rust::xxh3::xxh3_64_with_seed(&run.to_le_bytes(), seed)
}

impl Shared {
    /// The inputs that hold states.
    pub(crate) fn states(&self) -> impl Iterator<Item = &Slot> + Clone {
        self.inputs.iter().filter(|slot| slot.is_state)
    }
}

impl Compiled {
    /// The model's outputs are the first `output_count` of the engine's.
    pub(crate) fn new(
        engine: Engine,
        bound: Vec<(String, Data)>,
        output_count: usize,
        explanation: Explanation,
        seed: u64,
    ) -> Self {
        let ([inputs, mut outputs], files) = match &engine {
            Engine::Host(executable) => {
                let files = MappedFiles::holding(executable.weights().iter().map(|segment| &segment[..]));
                (Slot::of_program(executable.program()), files)
            }
            Engine::Ipu(model) => ([model.inputs.clone(), model.outputs.clone()], model.files.clone()),
        };
        outputs.truncate(output_count);
        let key = inputs.iter().position(|slot| slot.name == ops::RANDOM_KEY);
        Self(Arc::new(Shared { engine, bound, key, seed, inputs, outputs, files, explanation }))
    }

    /// The memory that each instance needs: inputs, outputs, intermediates and scratch.
    pub fn arena_bytes(&self) -> usize {
        self.0.explanation.arena_bytes
    }

    /// The memory that the weights take, once for all instances.
    pub fn weight_bytes(&self) -> usize {
        self.0.explanation.weight_bytes
    }

    /// The program with its weights, for use with the `runtime` crate alone. `None` for an IPU.
    ///
    /// Unlike an [`Instance`](crate::Instance), it does not notice if a mapped model file is changed while it runs.
    pub fn executable(&self) -> Option<Arc<Executable>> {
        if let Engine::Host(executable) = &self.0.engine { Some(Arc::clone(executable)) } else { None }
    }

    /// The name and type of each input that a run needs. Those that were compiled in are not among them.
    pub fn inputs(&self) -> impl ExactSizeIterator<Item = (&str, &TensorType)> {
        let (all, key) = (&self.0.inputs, self.0.key.unwrap_or(usize::MAX));
        (0..all.len() - usize::from(self.0.key.is_some()))
            .map(move |at| &all[at + usize::from(at >= key)])
            .map(|slot| (&*slot.name, &slot.ty))
    }

    /// The name and type of each output. Where a shape varies, an [instance](crate::Instance::output_shape) has that of its run.
    pub fn outputs(&self) -> impl ExactSizeIterator<Item = (&str, &TensorType)> {
        self.0.outputs.iter().map(|slot| (&*slot.name, &slot.ty))
    }

    /// Its steps, and where its memory goes.
    pub fn explain(&self) -> Explanation {
        self.0.explanation.clone()
    }
}
