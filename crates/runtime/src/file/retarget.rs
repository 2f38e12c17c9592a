//! Rewriting a saved program for other kernels: those of another machine, or of a later release.
//!
//! A program's steps and addresses suit any kernels. Only two things do not: how its weights are packed, and how much
//! scratch each step has. So weights are unpacked and packed again, and a step that is short of scratch gets the
//! program's [spare bytes](Program::spare_bytes).

use alloc::collections::BTreeSet;
use alloc::format;
use alloc::vec::Vec;
use core::ops::Range;
use std::collections::HashMap;
use std::io::{self, Write};

use kernels::{Kernel, Machine, Pages, ThreadPool, WeightFormat};

use super::contents::ALIGNMENT;
use super::index::Entry;
use super::reader::{ProgramFile, SavedProgram};
use super::writer::FileWriter;
use crate::streaming::{joined, whole_weights};
use crate::{
    Action, Block, Error, Memory, Program, Residency, Step, WeightSegment, WeightStore, load, staging_bytes,
};

/// What a segment of the new program is made from.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Source {
    /// Its bytes in the old file.
    bytes: Range<usize>,
    repacking: Option<Repacking>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Repacking {
    from: Option<WeightFormat>,
    to: Option<WeightFormat>,
    /// The bytes that the kernel's view covers when the weight is not packed.
    span: Range<usize>,
}

struct Adapter<'a> {
    old: &'a SavedProgram,
    machine: Machine,
    weights: Vec<WeightSegment>,
    sources: Vec<Source>,
    numbers: HashMap<(usize, Option<Repacking>), usize>,
    /// The arena's spare bytes, which grow to what any step needs.
    spare: Range<usize>,
}

impl SavedProgram {
    /// The program for a machine, with the source of each of its segments.
    fn adapted(&self, machine: Machine) -> Result<(Program, Vec<Source>), Error> {
        let mut program = Program::clone(&self.program);
        let start =
            program.arena_bytes.saturating_sub(program.spare_bytes).checked_next_multiple_of(ALIGNMENT);
        let spare = start.map(|start| start..start).ok_or(kernels::Error::OutOfMemory(usize::MAX))?;
        let mut adapter = Adapter {
            old: self,
            machine,
            weights: Vec::new(),
            sources: Vec::new(),
            numbers: HashMap::new(),
            spare,
        };
        adapter.block(&mut program.main)?;
        let renumbered: BTreeSet<_> = adapter.numbers.iter().map(|((old, _), &new)| (*old, new)).collect();
        for step in program.main.steps_mut() {
            let pairs =
                step.read_ahead.iter().flat_map(|&old| renumbered.range((old, 0)..=(old, usize::MAX)));
            step.read_ahead = pairs.map(|&(_, new)| new).collect();
        }
        if !adapter.spare.is_empty() {
            (program.arena_bytes, program.spare_bytes) = (adapter.spare.end, adapter.spare.len());
        }
        (program.machine, program.weights) = (adapter.machine, adapter.weights);
        Ok((program, adapter.sources))
    }

    /// What [`ProgramFile::retarget`] would make of it. Its segments overlap as they would there, but are in no file.
    pub fn for_machine(&self, machine: Machine) -> Result<Self, Error> {
        let (program, sources) = self.adapted(machine)?;
        let mut end = self.segments.iter().map(|bytes| bytes.end).max().unwrap_or(0);
        let place = |(source, segment): (Source, &WeightSegment)| {
            let start = end.next_multiple_of(ALIGNMENT);
            source.repacking.map_or(source.bytes, |_| {
                end = start.saturating_add(segment.bytes);
                start..end
            })
        };
        Ok(Self {
            segments: sources.into_iter().zip(&program.weights).map(place).collect(),
            program: program.check()?,
        })
    }

    /// Whether this release's kernels want other packings or more scratch than it has.
    pub(super) fn is_outdated(&self) -> bool {
        let differs = |(program, sources): (Program, Vec<Source>)| {
            program.spare_bytes > self.program.spare_bytes
                || sources.iter().any(|source| source.repacking.is_some())
        };
        self.adapted(self.program.machine.clone()).is_ok_and(differs)
    }
}

impl Adapter<'_> {
    fn block(&mut self, block: &mut Block) -> Result<(), Error> {
        block.values.iter_mut().for_each(|value| self.renumber(&mut value.view.memory, None));
        block.steps_mut().try_for_each(|step| self.step(step))
    }

    fn step(&mut self, step: &mut Step) -> Result<(), Error> {
        let (mut needed, format) = match &step.action {
            Action::Kernel(spec) => {
                let kernel = load::plan_kernel(step, spec, &self.machine)?;
                (kernel.scratch_bytes(), kernel.weight_format().cloned())
            }
            Action::Reference(op) => (load::plan_reference(step, op)?.1, None),
            _ => (0, None),
        };
        for (position, input) in step.inputs.iter_mut().enumerate() {
            let Memory::Weight(old) = input.view.memory else { continue };
            let (from, to) = (
                self.old.program.weights[old].format.clone(),
                format.clone().filter(|_| position == Kernel::PACKED_INPUT),
            );
            let repacking = (from != to).then(|| Repacking { from, to, span: input.view.bytes() });
            self.renumber(&mut input.view.memory, repacking);
        }
        for (_, segment) in
            whole_weights(step).filter(|&(_, segment)| self.weights[segment].residency != Residency::Resident)
        {
            needed = needed.saturating_add(staging_bytes(self.weights[segment].bytes));
        }
        match &mut step.action {
            Action::If(bodies) => bodies.iter_mut().try_for_each(|body| self.block(&mut body.block))?,
            Action::Loop { body, .. } => self.block(&mut body.block)?,
            _ if needed > step.scratch.len()
                || (step.scratch.start >= self.spare.start && !step.scratch.is_empty()) =>
            {
                step.scratch =
                    self.spare.start..self.spare.start.saturating_add(needed.max(step.scratch.len()));
                self.spare.end = self.spare.end.max(step.scratch.end);
            }
            _ => {}
        }
        Ok(())
    }

    /// Gives a view its segment in the new program, which has only those that are still read.
    fn renumber(&mut self, memory: &mut Memory, repacking: Option<Repacking>) {
        let Memory::Weight(segment) = memory else { return };
        let old = *segment;
        *segment = *self.numbers.entry((old, repacking.clone())).or_insert_with(|| {
            let mut new = self.old.program.weights[old].clone();
            if let Some(Repacking { to, span, .. }) = &repacking {
                (new.bytes, new.format) = (to.as_ref().map_or(span.end, WeightFormat::bytes), to.clone());
            }
            self.weights.push(new);
            self.sources.push(Source { bytes: self.old.segments[old].clone(), repacking });
            self.weights.len() - 1
        });
    }
}

impl ProgramFile {
    /// Writes the file again for other machines, or for this release's kernels. `change` is given each entry point, whose
    /// limit and seed it may change, and the machine that it is for.
    ///
    /// Each program keeps its plan. Its arena grows if a kernel needs more scratch than the plan has.
    pub fn retarget<W: Write>(&self, change: &dyn Fn(&mut Entry, &mut Machine), out: W) -> Result<W, Error> {
        let (pool, failure) =
            (ThreadPool::new(1), |cause: io::Error| Error::Io(format!("cannot write the program: {cause}")));
        self.verify(&pool)?;
        let (mut writer, mut programs) = (FileWriter::new(out).map_err(failure)?, Vec::new());
        let mut entries = self.entries().to_vec();
        for (number, entry) in entries.iter_mut().enumerate() {
            let old = self.program(number)?;
            let mut machine = old.program.machine.clone();
            change(entry, &mut machine);
            programs.push(old.adapted(machine)?);
        }

        // What stays as it is may overlap, as a table does with the rows of it that a step multiplies by.
        let sources = || programs.iter().flat_map(|(_, sources)| sources);
        let kept =
            joined(sources().filter(|own| own.repacking.is_none()).map(|own| own.bytes.clone()).collect(), 0);
        let (mut copied, mut repacked) = (alloc::vec![None; kept.len()], HashMap::new());
        let mut place = |source: &Source, writer: &mut FileWriter<W>| match &source.repacking {
            Some(_) if repacked.contains_key(source) => Ok(repacked[source]),
            Some(repacking) => {
                let (bytes, offset) =
                    (self.repacked(&source.bytes, repacking, &pool)?, writer.align().map_err(failure)?);
                repacked.insert(source.clone(), offset);
                writer.write_all(&bytes).map_err(failure).map(|()| offset)
            }
            None if source.bytes.is_empty() => Ok(0),
            None => {
                let number = kept.partition_point(|own| own.start <= source.bytes.start) - 1;
                if copied[number].is_none() {
                    copied[number] = Some(writer.align().map_err(failure)?);
                    io::copy(&mut self.contents.reader(&kept[number])?, writer).map_err(failure)?;
                }
                Ok(copied[number].unwrap_or(0) + source.bytes.start - kept[number].start)
            }
        };
        let mut offsets = Vec::new();
        for (_, sources) in &programs {
            offsets.push(
                sources.iter().map(|source| place(source, &mut writer)).collect::<Result<Vec<_>, Error>>()?,
            );
        }
        for ((mut entry, (program, _)), offsets) in entries.into_iter().zip(&programs).zip(offsets) {
            let segments = offsets.iter().zip(&program.weights).map(|(&start, own)| start..start + own.bytes);

            entry.weight_bytes = joined(segments.collect(), 0).iter().map(Range::len).sum();
            writer.add_entry(entry, program, offsets).map_err(failure)?;
        }
        for (name, bytes) in &self.index.attachments {
            writer.attach(name, self.contents.reader(bytes)?).map_err(failure)?;
        }
        self.contents.check()?;
        writer.finish().map_err(failure)
    }

    fn repacked(
        &self,
        bytes: &Range<usize>,
        Repacking { from, to, span }: &Repacking,
        pool: &ThreadPool,
    ) -> Result<Pages, Error> {
        let mut plain = Pages::zeroed(bytes.len())?;
        self.contents.read(bytes.start, &mut plain)?;
        if let Some(from) = from {
            let packed = core::mem::replace(&mut plain, Pages::zeroed(span.end)?);
            from.unpack(&packed, &mut plain[span.clone()]).map_err(|error| self.contents.refusal(error))?;
        }
        let Some(to) = to else { return Ok(plain) };
        let mut packed = Pages::zeroed(to.bytes())?;
        to.pack(pool, &plain[span.clone()], &mut packed)?;
        Ok(packed)
    }
}
