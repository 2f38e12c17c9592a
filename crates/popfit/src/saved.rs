//! A saved program in a model's place.

use std::sync::Arc;

use ir_core::{Data, TensorType};
use kernels::ThreadPool;
use onnx_io::{ClassLabels, DeclaredInput, Dim};
use ops::RANDOM_KEY;
use runtime::CustomKernel;
use runtime::file::{Entry, ProgramFile, SavedProgram};

use crate::compiled::{Engine, Parts, explain_saved, own_threads};
use crate::error::find;
use crate::limit::{ArenaRoom, check_peak};
use crate::{Error, Explanation, MemoryUse, Options};

/// What a file calls its classifier's labels.
pub(crate) const LABELS: &str = "labels";

#[derive(Debug)]
pub(crate) struct Saved {
    pub(crate) file: Arc<ProgramFile>,
    pub(crate) labels: Vec<ClassLabels>,
    /// The inputs that were compiled in. They need no value, and take no other.
    pub(crate) fixed_inputs: Vec<DeclaredInput>,
}

/// The inputs that a caller gives.
pub(crate) fn inputs(entry: &Entry) -> impl Iterator<Item = &(String, TensorType)> {
    entry.inputs.iter().filter(|(name, _)| name != RANDOM_KEY)
}

/// The inputs that were compiled in, with their values.
pub(crate) fn bound_inputs(entry: &Entry) -> Result<Vec<(String, Data)>, Error> {
    entry
        .fixed_inputs
        .iter()
        .map(|own| Ok((own.name.clone(), Data::from_bytes(own.ty.clone(), own.bytes.clone())?)))
        .collect()
}

impl Saved {
    pub(crate) fn new(file: ProgramFile) -> Result<Self, Error> {
        let fixed = file.entries().iter().flat_map(|entry| &entry.fixed_inputs);
        let fixed_inputs = merged(fixed.map(|input| DeclaredInput::fixed(&input.name, &input.ty)));
        Ok(Self { labels: file.attached_value(LABELS)?.unwrap_or_default(), fixed_inputs, file: file.into() })
    }

    /// The inputs of all its entry points.
    pub(crate) fn declared_inputs(&self) -> Vec<DeclaredInput> {
        merged(self.file.entries().iter().flat_map(inputs).map(|(name, ty)| DeclaredInput::fixed(name, ty)))
    }

    /// The number of the entry point that the options name, or else of the first that takes their values.
    pub(crate) fn choose(&self, options: &Options) -> Result<usize, Error> {
        let entries = self.file.entries();
        if let Some(name) = &options.entry {
            return find("entry point", name, entries.iter().map(|entry| &*entry.name));
        }
        let takes = |entry: &Entry| {
            let value = |name: &str| options.bindings.value_of(name);
            let fits = |(name, ty): &(String, TensorType)| {
                value(name).map(|value| &value.ty().shape).is_none_or(|shape| {
                    shape.len() == ty.shape.len()
                        && ty
                            .shape
                            .extents()
                            .zip(shape.iter())
                            .all(|(own, &len)| own.size.range().contains(&(len as i64)))
                })
            };
            inputs(entry).all(fits)
                && entry
                    .fixed_inputs
                    .iter()
                    .all(|own| value(&own.name).is_none_or(|value| value.bytes() == own.bytes))
        };
        // With one, setting the inputs tells better what is wrong with them.
        entries.iter().position(takes).or((entries.len() == 1).then_some(0)).ok_or_else(|| {
            let described = entries.iter().map(|entry| {
                let types: Vec<_> = inputs(entry).map(|(name, ty)| format!("{name:?}: {ty}")).collect();
                format!("{:?} takes {}", entry.name, types.join(", "))
            });
            Error::BadValue(format!(
                "no entry point takes these inputs; {}",
                Vec::from_iter(described).join("; ")
            ))
        })
    }

    pub(crate) fn entry(&self, options: &Options) -> Result<&Entry, Error> {
        Ok(&self.file.entries()[self.choose(options)?])
    }

    /// The chosen program, unless the options ask for another plan.
    pub(crate) fn program(&self, options: &Options) -> Result<SavedProgram, Error> {
        let saved = self.file.program(self.choose(options)?)?;
        check_options(options, &saved)?;
        Ok(saved)
    }

    pub(crate) fn explain(&self, options: &Options) -> Result<Explanation, Error> {
        let (entry, saved) = (self.choose(options)?, self.program(options)?);
        self.file.verify(&ThreadPool::new(options.machine().threads()))?;
        self.explain_as(entry, &saved, options)
    }

    /// The explanation of an entry point, with the totals of this program.
    pub(crate) fn explain_as(
        &self,
        entry: usize,
        saved: &SavedProgram,
        options: &Options,
    ) -> Result<Explanation, Error> {
        let options = &with_limit(options, &self.file.entries()[entry]);
        let limit = options.memory_limit;
        let least = options.least_for(saved, saved.program.machine.threads(), false);
        let room = limit.map_or(Ok(usize::MAX), |limit| weight_room(least, limit, true))?;
        let memory = MemoryUse { resident_weights: saved.resident_bytes(room), ..least };
        explain_saved(
            &self.file,
            entry,
            &totals(&self.file.entries()[entry], &saved.program, (memory, saved.streamed_bytes(room)), limit),
        )
    }
}

/// One for each name. An axis is open where they differ.
fn merged(inputs: impl Iterator<Item = DeclaredInput>) -> Vec<DeclaredInput> {
    let (mut all, mut numbers) = (Vec::<DeclaredInput>::new(), std::collections::HashMap::new());
    for input in inputs {
        let number = *numbers.entry(input.name.clone()).or_insert(all.len());
        let Some(first) = all.get_mut(number) else {
            all.push(input);
            continue;
        };
        let alike = first.dims.take().zip(input.dims).filter(|(a, b)| a.len() == b.len());
        first.dims = alike
            .map(|(a, b)| a.into_iter().zip(b).map(|(a, b)| if a == b { a } else { Dim::Any }).collect());
    }
    all
}

fn check_options(options: &Options, saved: &SavedProgram) -> Result<(), Error> {
    let machine = &saved.program.machine;
    let is_other = options.applied_to(machine.clone()).with_threads(machine.threads()) != *machine;
    let asked = options.planning_option().or(is_other.then_some("another instruction set or cache"));
    asked.map_or(Ok(()), |what| Err(Error::NeedsModel(format!("planned for {what}"))))
}

/// The options, with an entry point's limit unless they have their own. One that left the process out still does.
pub(crate) fn with_limit(options: &Options, entry: &Entry) -> Options {
    let mut options = options.clone();
    if options.memory_limit.is_none() && entry.memory_limit.is_some() {
        (options.memory_limit, options.counts_process) =
            (entry.memory_limit, options.counts_process && entry.counts_process);
    }
    options
}

/// What a limit leaves for the weights.
fn weight_room(least: MemoryUse, limit: usize, is_saved: bool) -> Result<usize, Error> {
    let spare = limit.checked_sub(least.total()).ok_or(Error::DoesNotFit { limit, least, is_saved })?;
    Ok(spare + least.resident_weights)
}

fn totals(
    entry: &Entry,
    program: &runtime::Program,
    (memory, streamed): (MemoryUse, usize),
    memory_limit: Option<usize>,
) -> Explanation {
    let (arena_bytes, weight_bytes, machine) =
        (program.arena_bytes, entry.weight_bytes, Some(program.machine.clone()));
    let streamed_under_other_limit = (memory_limit != entry.memory_limit).then_some(streamed);
    Explanation {
        arena_bytes,
        weight_bytes,
        memory,
        memory_limit,
        machine,
        streamed_under_other_limit,
        ..Explanation::default()
    }
}

/// Loads an entry point within the options' limit, or else within its own. `is_for_options` says that they made its plan.
pub(crate) fn load(
    file: &Arc<ProgramFile>,
    number: usize,
    custom_kernels: Vec<Box<dyn CustomKernel>>,
    options: &Options,
    is_for_options: bool,
) -> Result<Parts, Error> {
    let entry = &file.entries()[number];
    let options = &with_limit(options, entry);
    let (limit, mut memory, mut streamed) = (options.memory_limit, MemoryUse::default(), 0);
    let threads = |program: &runtime::Program| program.machine.threads().min(options.machine().threads());
    let process_limit = limit.filter(|_| options.counts_process);
    // Each stage runs other code than the last, and leaves holes in the heap.
    let release = || {
        if process_limit.is_some() {
            mapping::trim_heap();
            mapping::unmap_code();
        }
    };
    mapping::unlimit_allocations();
    if process_limit.is_some() {
        mapping::avoid_huge_pages();
        mapping::map_code_in_pieces(Options::CODE_PIECE_BYTES);
    }
    release();
    let executable = file.load_with(number, custom_kernels, &mut |saved| {
        if !is_for_options {
            check_options(options, saved)?;
        }
        release();
        let least = options.least_for(saved, threads(&saved.program), process_limit.is_some());
        let room = limit.map(|limit| weight_room(least, limit, !is_for_options)).transpose()?;
        memory = MemoryUse { resident_weights: saved.resident_bytes(room.unwrap_or(usize::MAX)), ..least };
        streamed = saved.streamed_bytes(room.unwrap_or(usize::MAX));
        options.check_memory(memory.arena, || "the arena".into())?;
        process_limit.into_iter().try_for_each(check_peak).map(|()| room)
    });
    let executable = executable.map_err(|error| match error {
        Error::Runtime(runtime::Error::Kernel(kernels::Error::LevelUnavailable { level, .. })) => {
            level.parse().map_or_else(Error::from, |level| Error::OtherProcessor {
                path: file.path().map(Into::into),
                level,
            })
        }
        other => other,
    })?;
    release();

    Ok(Parts {
        bound: bound_inputs(entry)?,
        output_count: entry.output_count,
        seed: options.seed.unwrap_or(entry.seed),
        threads: own_threads(threads(executable.program()), options),
        room: limit.map(|limit| ArenaRoom::new(limit, &memory, options)),
        explanation: totals(entry, executable.program(), (memory, streamed), limit),
        saved: Some((Arc::clone(file), number)),
        engine: Engine::Host(executable.into()),
    })
}
