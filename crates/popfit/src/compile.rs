//! From a model to what runs it, or to an account of its plan.

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use host_backend::{Plan, Unpacked, WeightCache, WeightWriter};
use ir_core::Data;
use kernels::ThreadPool;
use mapping::{Mapping, Usage};
use runtime::file::{Entry, FileWriter, FixedInput, ProgramFile};
use runtime::{CustomKernel, Program};
use transforms::{PassLog, TradeOff};

use crate::compiled::{Engine, Parts, explanation_name};
use crate::limit::{ArenaRoom, check_peak};
use crate::model::{Prepared, Source};
use crate::simulated::Simulated;
use crate::{Compiled, Error, Explanation, Model, Options, saved};

/// All of the program's code, which may be resident unless it is [mapped in pieces](mapping::map_code_in_pieces).
const ALL_CODE_BYTES: usize = if cfg!(debug_assertions) { 96 << 20 } else { 32 << 20 };

/// A plan for the host whose graph is gone, and whose weights have not been touched.
pub(crate) struct Planned {
    pub(crate) unpacked: Unpacked,
    pub(crate) entry: Entry,
    pub(crate) explanation: Explanation,
    streams: bool,
    log: PassLog,
}

/// A model whose weights are packed. It no longer needs its source.
pub(crate) enum Packed {
    Ready(Box<Parts>),
    /// They are in a temporary file, and are read once the compiler's memory is free.
    Spilled(Arc<ProgramFile>, Vec<Box<dyn CustomKernel>>, PassLog),
}

impl Planned {
    pub(crate) fn new(
        (plan, memory): (Plan, crate::MemoryUse),
        bound: &[(String, Data)],
        output_count: usize,
        options: &Options,
        log: PassLog,
    ) -> Result<Self, Error> {
        let fixed = |(name, value): &(String, Data)| FixedInput {
            name: name.clone(),
            ty: value.ty().clone(),
            bytes: value.bytes().into(),
        };
        let mut entry = Entry::new("main", plan.program());
        (entry.fixed_inputs, entry.output_count) = (bound.iter().map(fixed).collect(), output_count);
        (entry.weight_bytes, entry.seed, entry.memory_limit) =
            (plan.weight_bytes(), options.seed.unwrap_or(0), options.memory_limit);
        (entry.counts_process, entry.has_gradients) = (options.counts_process, options.gradients);
        if options.memory_limit.is_none() {
            options.check_memory(plan.arena_bytes().saturating_add(plan.weight_bytes()), || {
                "the arena with the weights".into()
            })?;
        }
        let (explanation, streams) =
            (Explanation::new(&plan, memory, options.memory_limit, &log), plan.streams());
        Ok(Self { unpacked: plan.into_unpacked()?, entry, explanation, streams, log })
    }

    /// Adds it to a file as the entry point of this number.
    pub(crate) fn save(
        &self,
        number: usize,
        file: &mut FileWriter<&mut dyn Write>,
        weights: &mut WeightWriter,
        pool: &ThreadPool,
    ) -> io::Result<()> {
        self.unpacked.save(self.entry.clone(), file, weights, pool).map_err(|error| match error {
            host_backend::Error::Write(cause) => cause,
            other => io::Error::other(other),
        })?;
        file.attach_value(explanation_name(number), &self.explanation)
    }

    /// Whether a limit has room to pack the weights in memory. Those that are read where they lie may make all of their
    /// files resident.
    fn fits_in_memory(&self, model: &Model, options: &Options) -> bool {
        let process = || ALL_CODE_BYTES + Usage::now().map_or(0, |usage| usage.anonymous);
        let needed = || {
            self.explanation.memory.total()
                + model.source.files().bytes()
                + if options.counts_process { process() } else { 0 }
        };
        options.memory_limit.is_none_or(|limit| !self.streams && needed() <= limit)
    }

    pub(crate) fn pack(
        mut self,
        model: &Model,
        cache: &WeightCache,
        options: &Options,
    ) -> Result<Packed, Error> {
        let (program, mut log) = (self.unpacked.program(), std::mem::take(&mut self.log));
        program.machine.level().require()?;
        let (pool, summary) =
            (ThreadPool::new(program.machine.threads()), format!("{} bytes", self.entry.weight_bytes));
        options.release_memory();
        if !self.fits_in_memory(model, options) {
            let spill = || {
                self.spilled(model.files().first().copied(), &pool)
                    .map(|file| (file, summary + " to a temporary file"))
            };
            let file = log.run("weights", spill)?;
            return Ok(Packed::Spilled(file.into(), self.unpacked.custom_kernels(), log));
        }
        mapping::unlimit_allocations();
        options.memory_limit.into_iter().filter(|_| options.counts_process).try_for_each(check_peak)?;
        let Self { unpacked, entry, mut explanation, .. } = self;
        let executable = log.run("weights", || {
            unpacked.into_executable(cache, &pool).map(|executable| (executable, summary))
        })?;
        explanation.passes = log.records().to_vec();
        let room = options.memory_limit.map(|limit| ArenaRoom::new(limit, &explanation.memory, options));
        let parts = Parts::new(Engine::Host(executable.into()), entry.output_count, explanation, options);
        Ok(Packed::Ready(Parts { bound: saved::bound_inputs(&entry)?, room, ..parts }.into()))
    }

    fn spilled(&self, beside: Option<&Path>, pool: &ThreadPool) -> Result<ProgramFile, Error> {
        const NAME: &str = "the temporary file of weights";
        let write = || {
            let mut spill = mapping::spill_file(beside, self.entry.weight_bytes as u64)?;
            let mut file = FileWriter::new(&mut spill as &mut dyn Write)?;
            self.save(0, &mut file, &mut WeightWriter::default(), pool)?;
            file.finish().map(drop).map(|()| spill)
        };
        let spill = write().map_err(Error::NoSpill)?;
        Ok(ProgramFile::from_mapping(NAME.into(), Mapping::of_file(NAME.as_ref(), &spill)?)?)
    }
}

impl Packed {
    pub(crate) fn load(self, options: &Options) -> Result<Compiled, Error> {
        Ok(Compiled::new(match self {
            Self::Ready(parts) => *parts,
            Self::Spilled(file, custom_kernels, log) => {
                let mut parts = saved::load(&file, 0, custom_kernels, options, true)?;
                parts.explanation.passes = log.records().to_vec();
                parts
            }
        }))
    }
}

impl Model {
    /// Plans the model and packs its weights, or loads a saved program.
    ///
    /// Under a [limit](Options::memory_limit) the packed weights may go to a temporary file, which is on a disk and has no name.
    pub fn compile(&self, options: &Options) -> Result<Compiled, Error> {
        self.packed(options)?.load(options)
    }

    /// As [`compile`](Self::compile), and frees the model, whose nodes may take more memory than an arena.
    pub fn into_compiled(self, options: &Options) -> Result<Compiled, Error> {
        let (packed, is_saved) = (self.packed(options)?, !self.entries().is_empty());
        drop(self);
        if !is_saved {
            options.release_memory();
        }
        packed.load(options)
    }

    fn packed(&self, options: &Options) -> Result<Packed, Error> {
        if let Source::Saved(own) = &self.source {
            return Ok(Packed::Ready(
                saved::load(&own.file, own.choose(options)?, Vec::new(), options, false)?.into(),
            ));
        }
        self.source.files().read(|| {
            if options.is_for_mcu {
                return Ok(Packed::Ready(self.for_mcu(options)?.into()));
            }
            let options = &*self.with_own_states(options);
            let Some(ipus) = &options.ipu else {
                return self.planned(options)?.pack(self, &self.weights, options);
            };
            let Prepared { graph, bound, output_count, mut log, .. } = self.prepared(options)?;
            let model = Simulated::new(&graph, ipus, options, &mut log)?;
            let tiles = model.program.tiles().iter().map(|tile| tile.data_bytes);
            options.check_memory(tiles.fold(model.arena_bytes, usize::saturating_add), || {
                "the arena with the simulated tiles".into()
            })?;
            let explanation = Explanation::simulated(&model, &log);
            Ok(Packed::Ready(
                Parts { bound, ..Parts::new(Engine::Ipu(model), output_count, explanation, options) }.into(),
            ))
        })
    }

    fn for_mcu(&self, options: &Options) -> Result<Parts, Error> {
        let Prepared { graph, backend, bound, output_count, mut log } = self.prepared(options)?;
        let program = Arc::new(mcu_backend::Program::compile(
            graph,
            &backend.storage.states,
            options.budget,
            &mut log,
        )?);
        options.check_memory(program.arena_bytes() + program.weight_bytes(), || {
            "the arena with the weights".into()
        })?;
        let explanation = Explanation::of_mcu(&program, &log);
        Ok(Parts { bound, ..Parts::new(Engine::Mcu(program), output_count, explanation, options) })
    }

    pub(crate) fn planned(&self, options: &Options) -> Result<Planned, Error> {
        let Prepared { graph, backend, bound, output_count, mut log } = self.prepared(options)?;
        Planned::new(options.plan(graph, backend, &mut log)?, &bound, output_count, options, log)
    }

    /// Plans the model for the CPU and gives its program, without packing the weights. The options may describe
    /// another machine than this one.
    pub fn program(&self, options: &Options) -> Result<Program, Error> {
        if let Source::Saved(saved) = &self.source {
            return Ok(Program::clone(&saved.program(options)?.program));
        }
        if !options.is_for_host() {
            return Err(Error::HostOnly("a program of kernels"));
        }
        self.source.files().read(|| {
            let Prepared { graph, backend, mut log, .. } = self.prepared(options)?;
            Ok(options.plan(graph, backend, &mut log)?.0.program().clone())
        })
    }

    /// Plans the model and says where its memory would go. It is quicker than compiling, as it packs no weights.
    pub fn explain(&self, options: &Options) -> Result<Explanation, Error> {
        if let Source::Saved(saved) = &self.source {
            return saved.explain(options);
        }
        let options = &*self.with_own_states(options);
        self.source.files().read(|| {
            if options.is_for_mcu {
                return Ok(self.for_mcu(options)?.explanation);
            }
            let Prepared { graph, backend, mut log, .. } = self.prepared(options)?;
            if let Some(ipus) = &options.ipu {
                return Ok(Explanation::simulated(&Simulated::new(&graph, ipus, options, &mut log)?, &log));
            }
            let (plan, memory) = options.plan(graph, backend, &mut log)?;
            Ok(Explanation::new(&plan, memory, options.memory_limit, &log))
        })
    }

    /// Some budgets that the model can meet, from full speed down to [`Budget::Min`](crate::Budget::Min), each
    /// with the time that it is estimated to cost. They are for resident weights, and a saved program has none.
    pub fn trade_offs(&self, options: &Options) -> Result<Vec<TradeOff>, Error> {
        if !options.is_for_host() {
            return Err(Error::HostOnly("a list of trade-offs"));
        }
        if !self.entries().is_empty() {
            return Ok(Vec::new());
        }
        self.source.files().read(|| {
            let Prepared { graph, backend, .. } = self.prepared(options)?;
            Ok(Plan::trade_offs(graph, &backend)?)
        })
    }
}
