//! Saving a compiled model.

use std::io::{self, Write};
use std::path::Path;

use host_backend::WeightWriter;
use kernels::{Machine, ThreadPool};
use runtime::file::{Entry, FileWriter};

use crate::model::Source;
use crate::saved::{LABELS, Saved, with_limit};
use crate::{Error, Explanation, Model, Options, check_destinations, write_atomically};

/// What was saved.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SaveReport {
    /// The name and the plan of each entry point.
    pub entries: Vec<(String, Explanation)>,
    /// The size of the weights, which the entry points share.
    pub weight_bytes: usize,
    /// If a language model's limit has no room for its tokeniser, the least that would have if it were compiled for that.
    pub limit_for_text: Option<usize>,
}

/// Adds to a file what its caller wants to keep beside the programs.
pub(crate) type Attach<'a> = dyn Fn(&mut FileWriter<&mut dyn Write>) -> io::Result<()> + 'a;

impl Model {
    /// Plans the model, and writes the program with its packed weights to a file that [`open`](Self::open) takes. The
    /// options may describe another machine. The same model and options give the same bytes.
    ///
    /// A saved program keeps its plan, and is written again for the instruction set, threads, cache, limit and seed that
    /// the options give.
    pub fn save(&self, path: impl AsRef<Path>, options: &Options) -> Result<SaveReport, Error> {
        match &self.source {
            Source::Saved(saved) => self.retarget(saved, path.as_ref(), options),
            _ => self.save_entries(path, &[("main", options)]),
        }
    }

    /// The same with several entry points, each with a name and options of its own, on one copy of the weights.
    pub fn save_entries(
        &self,
        path: impl AsRef<Path>,
        entries: &[(&str, &Options)],
    ) -> Result<SaveReport, Error> {
        self.save_with(path.as_ref(), entries, &|_| Ok(()))
    }

    pub(crate) fn save_with(
        &self,
        path: &Path,
        entries: &[(&str, &Options)],
        attach: &Attach<'_>,
    ) -> Result<SaveReport, Error> {
        let is_repeated = |(number, (name, _)): (usize, &(&str, _))| {
            entries[..number].iter().any(|(other, _)| other == name)
        };
        if entries.is_empty() || entries.iter().enumerate().any(is_repeated) {
            return Err(Error::BadValue(
                "a program needs at least one entry point, and each a name of its own".into(),
            ));
        }
        if !self.entries().is_empty() {
            return Err(Error::NeedsModel("given other entry points".into()));
        }
        check_destinations(&[path], &self.files())?;
        let plan = |&(name, options): &(&str, &Options)| {
            let mut planned = if options.is_for_host() {
                self.planned(options)?
            } else {
                Err(Error::HostOnly("a saved program"))?
            };
            if let Some(op) = planned.unpacked.program().custom_ops.first() {
                return Err(Error::BadValue(format!("the custom op {op} is code, which a file cannot hold")));
            }
            planned.entry.name = name.into();
            Ok(planned)
        };
        let files = self.source.files();
        let plans = files.read(|| entries.iter().map(plan).collect::<Result<Vec<_>, Error>>())?;

        let (mut weights, pool) =
            (WeightWriter::default(), ThreadPool::new(Options::default().machine().threads()));
        write_atomically(path, |out| {
            files.write(|| {
                let mut file = FileWriter::new(out as &mut dyn Write)?;
                plans
                    .iter()
                    .enumerate()
                    .try_for_each(|(number, planned)| planned.save(number, &mut file, &mut weights, &pool))?;
                file.attach_value(LABELS, &self.class_labels())?;
                attach(&mut file)?;
                file.finish().map(drop)
            })
        })?;
        let weight_bytes = if let [only] = &plans[..] { only.entry.weight_bytes } else { weights.bytes() };
        Ok(SaveReport {
            limit_for_text: None,
            entries: plans.into_iter().map(|planned| (planned.entry.name, planned.explanation)).collect(),
            weight_bytes,
        })
    }

    fn retarget(&self, saved: &Saved, path: &Path, options: &Options) -> Result<SaveReport, Error> {
        options
            .planning_option()
            .map_or(Ok(()), |what| Err(Error::NeedsModel(format!("planned for {what}"))))?;
        check_destinations(&[path], &self.files())?;
        let change = |entry: &mut Entry, machine: &mut Machine| {
            let options = with_limit(options, entry);
            (entry.memory_limit, entry.counts_process) = (options.memory_limit, options.counts_process);
            (entry.seed, *machine) =
                (options.seed.unwrap_or(entry.seed), options.applied_to(machine.clone()));
        };
        let explain = |(number, entry): (usize, &Entry)| {
            let old = saved.file.program(number)?;
            let new = old.for_machine(options.applied_to(old.program.machine.clone()))?;
            Ok((entry.name.clone(), saved.explain_as(number, &new, options)?))
        };
        let entries: Vec<_> =
            saved.file.entries().iter().enumerate().map(explain).collect::<Result<_, Error>>()?;

        let mut outcome = Ok(());
        let written = write_atomically(path, |out| {
            outcome = saved.file.retarget(&change, out).map(drop);
            outcome.clone().map_err(io::Error::other)
        });
        outcome.map_err(Error::from).and(written)?;

        Ok(SaveReport {
            limit_for_text: None,
            weight_bytes: entries.iter().map(|(_, plan)| plan.weight_bytes).max().unwrap_or(0),
            entries,
        })
    }
}
