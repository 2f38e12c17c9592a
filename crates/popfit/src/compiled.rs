//! A model that is ready to run.

use std::sync::Arc;

use ir_core::{Data, TensorType};
use mapping::MappedFiles;
use runtime::Executable;
use runtime::file::ProgramFile;

use crate::limit::ArenaRoom;
use crate::simulated::Simulated;
use crate::slot::Slot;
use crate::{Error, Explanation, Options};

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
    /// The threads of each instance, or `None` if they share the process's.
    pub(crate) threads: Option<usize>,
    /// What its limit leaves for instances, if it has one.
    pub(crate) room: Option<ArenaRoom>,
    /// Made while the graph was still there. If it lies in a file, this has only the totals and the passes.
    explanation: Explanation,
    /// That file, with the number of the entry point.
    saved: Option<(Arc<ProgramFile>, usize)>,
}

/// What a compiled model is made of.
pub(crate) struct Parts {
    pub(crate) engine: Engine,
    pub(crate) bound: Vec<(String, Data)>,
    /// The model's outputs are so many of the engine's first.
    pub(crate) output_count: usize,
    pub(crate) seed: u64,
    pub(crate) threads: Option<usize>,
    pub(crate) room: Option<ArenaRoom>,
    pub(crate) explanation: Explanation,
    pub(crate) saved: Option<(Arc<ProgramFile>, usize)>,
}

impl Parts {
    /// With no limit and no file, and no input compiled in.
    pub(crate) fn new(
        engine: Engine,
        output_count: usize,
        explanation: Explanation,
        options: &Options,
    ) -> Self {
        let threads =
            if let Engine::Host(executable) = &engine { executable.program().machine.threads() } else { 1 };
        let (seed, threads) = (options.seed.unwrap_or(0), own_threads(threads, options));
        Self { engine, bound: Vec::new(), output_count, seed, threads, room: None, explanation, saved: None }
    }
}

/// What a file calls the explanation of an entry point.
pub(crate) fn explanation_name(entry: usize) -> String {
    format!("explanation/{entry}")
}

/// The explanation that a file has, with the totals and the passes of a shorter one.
pub(crate) fn explain_saved(
    file: &ProgramFile,
    entry: usize,
    totals: &Explanation,
) -> Result<Explanation, Error> {
    let Explanation {
        arena_bytes,
        weight_bytes,
        memory,
        memory_limit,
        machine,
        passes,
        streamed_under_other_limit,
        ..
    } = totals.clone();
    let stored: Explanation = file.attached_value(&explanation_name(entry))?.unwrap_or_default();
    Ok(Explanation {
        arena_bytes,
        weight_bytes,
        memory,
        memory_limit,
        machine,
        passes,
        streamed_under_other_limit,
        ..stored
    })
}

/// What runs a model.
#[derive(Debug)]
pub(crate) enum Engine {
    Host(Arc<Executable>),
    Ipu(Simulated),
    Mcu(Arc<mcu_backend::Program>),
}

/// The size of an instance's own pool, unless it has none.
pub(crate) fn own_threads(threads: usize, options: &Options) -> Option<usize> {
    Some(threads).filter(|&threads| threads == 1 || !options.shares_threads)
}

impl Shared {
    /// The inputs that hold states.
    pub(crate) fn states(&self) -> impl Iterator<Item = &Slot> + Clone {
        self.inputs.iter().filter(|slot| slot.is_state)
    }
}

impl Compiled {
    pub(crate) fn new(parts: Parts) -> Self {
        let Parts { engine, bound, output_count, seed, threads, room, explanation, saved } = parts;
        let ([inputs, mut outputs], files) = match &engine {
            Engine::Host(executable) => {
                let files = MappedFiles::holding(executable.weights().iter().map(|segment| &segment[..]));
                (Slot::of_program(executable.program()), files)
            }
            Engine::Mcu(program) => {
                let [mut inputs, outputs] = [program.inputs(), program.outputs()]
                    .map(|ports| Vec::from_iter(ports.iter().map(Slot::from)));
                // An input that is kept is also among the last outputs, under its own name.
                let is_kept = |input: &Slot| {
                    outputs[output_count..]
                        .iter()
                        .any(|own| own.bytes == input.bytes && own.name.starts_with(&input.name))
                };
                inputs.iter_mut().for_each(|input| input.is_kept = is_kept(input));
                ([inputs, outputs], MappedFiles::default())
            }
            Engine::Ipu(model) => ([model.inputs.clone(), model.outputs.clone()], model.files.clone()),
        };
        outputs.truncate(output_count);
        let key = inputs.iter().position(|slot| slot.name == runtime::RANDOM_KEY);
        Self(Arc::new(Shared {
            engine,
            bound,
            key,
            seed,
            inputs,
            outputs,
            files,
            threads,
            room,
            explanation,
            saved,
        }))
    }

    /// The memory that each instance needs: inputs, outputs, intermediates and scratch.
    pub fn arena_bytes(&self) -> usize {
        self.0.explanation.arena_bytes
    }

    /// The size of the weights, which all instances share. Under a [limit](Options::memory_limit) some may not be resident.
    pub fn weight_bytes(&self) -> usize {
        self.0.explanation.weight_bytes
    }

    /// The program with its weights, for use with the `runtime` crate alone. `None` unless it is for the host.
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

    /// The file that its weights are mapped or streamed from, if it was saved or has a temporary one.
    pub fn file(&self) -> Option<&ProgramFile> {
        self.0.saved.as_ref().map(|(file, _)| &**file)
    }

    /// The inputs that decide a shape, with the values that were compiled in.
    pub fn fixed_inputs(&self) -> impl ExactSizeIterator<Item = (&str, &Data)> {
        self.0.bound.iter().map(|(name, value)| (&**name, value))
    }

    /// The names of the inputs that hold [states](Options::state).
    pub fn states(&self) -> impl Iterator<Item = &str> {
        self.0.states().map(|slot| &*slot.name)
    }

    /// What its random ops start from.
    pub fn seed(&self) -> u64 {
        self.0.seed
    }

    /// Succeeds if the mapped files that its [executable](Self::executable) reads are as they were opened.
    pub fn check_files(&self) -> Result<(), Error> {
        Ok(self.0.files.check()?)
    }

    /// All the memory that it takes with one instance.
    pub fn memory(&self) -> crate::MemoryUse {
        self.0.explanation.memory
    }

    /// Its steps, and where its memory goes. If those are in a file that can no longer be read, it gives only the totals.
    pub fn explain(&self) -> Explanation {
        let saved = self
            .0
            .saved
            .as_ref()
            .and_then(|(file, entry)| explain_saved(file, *entry, &self.0.explanation).ok());
        saved.unwrap_or_else(|| self.0.explanation.clone())
    }

    /// As [`explain`](Self::explain), but it may leave out the steps, buffers and weights, and so reads no file.
    pub fn summary(&self) -> &Explanation {
        &self.0.explanation
    }
}
