//! `popfit train`

mod args;
pub(crate) mod ranks;
mod report;

use std::io::Write;
use std::ops::ControlFlow;
use std::path::Path;

use anyhow::{Context, Result};
pub(crate) use args::Args;

use crate::cli::model_args::{Job, Purpose};
use crate::cli::output::{self, Console};
use crate::cli::signals::StopRequest;
use crate::{Batch, Dataset, Event, Explanation, RunRecord, Training, TrainingRun, World};

pub(crate) fn train(args: &Args, console: Console) -> Result<String> {
    let world = World::join()?;
    let (optimizer, is_first) = (args.optimizer()?, ranks::is_first());
    let job = args.model.open(Purpose::RunFromModel, &[])?;
    job.model.check_trainable()?;
    let config = args.run_config(job.inputs.values());
    if is_first {
        let sources = Vec::from_iter([&args.data].into_iter().chain(&args.validate).map(|path| &**path));
        args.model.check_destinations(
            &job,
            config.destinations(&job.model).iter().chain(&args.html),
            &sources,
        )?;
    }
    let data = (
        open_data(args, &job, &args.data)?,
        args.validate
            .as_ref()
            .map(|path| open_data(args, &job, path))
            .transpose()
            .context("the validation data")?,
    );
    let training = world.into_iter().fold(args.training(optimizer, &data.0), Training::data_parallel);
    let mut run = TrainingRun::with_validation(&job.model, &job.options, &training, data, config)?;
    // With a checkpoint to save, a signal lets the step finish.
    let stop = args.checkpoint.as_ref().map(|_| StopRequest::listen()).transpose()?;
    if !is_first {
        take_steps(&mut run, stop.as_ref())?;
        return Ok(run.save().map(|()| String::new())?);
    }

    // The plan can be read while the run goes on. A pipe takes only the last page, and a limit has room only for that.
    let is_file = |path: &&Path| !path.exists() || path.is_file();
    if let Some(path) = args.html.as_deref().filter(is_file)
        && args.model.planning.max_memory.is_none()
    {
        write_page(args, path, &run.trainer().explain(), &RunRecord::default())?;
    }
    announce(args, &run, console)?;
    let record = take_steps(&mut run, stop.as_ref())?;
    let report = report::finished(args, run.trainer(), &record);
    let page = args.html.as_ref().map(|path| (path, run.trainer().explain()));
    let saved = run.save();
    let written = page.map_or(Ok(()), |(path, plan)| write_page(args, path, &plan, &record));
    saved?;
    written.and(report)
}

fn write_page(args: &Args, path: &Path, plan: &Explanation, record: &RunRecord) -> Result<()> {
    let page = record.to_html(plan, &args.model.title());
    Ok(crate::write_atomically(path, |file| file.write_all(page.as_bytes()))?)
}

fn announce(args: &Args, run: &TrainingRun, console: Console) -> Result<()> {
    let trainer = run.trainer();
    if args.model.verbose {
        args.model.report_passes(trainer.summary());
    }
    if !args.model.json {
        console.print(&report::selection(trainer, args.model.verbose))?;
        if trainer.steps() > 0 {
            console.print(&format!("resuming after step {}", trainer.steps()))?;
        }
    }
    if args.steps.is_none() && trainer.steps() == run.last_step() {
        let seen = trainer.examples();
        output::note(format_args!(
            "note: the checkpoint has seen {seen} examples, so no step is taken; --steps goes on"
        ));
    }
    report::mention_exporter(trainer);
    report::mention_whole_nodes(trainer);
    Ok(())
}

fn open_data(args: &Args, job: &Job, path: &Path) -> Result<Dataset> {
    let _spinner = output::spinner("reading the data");
    let inputs = job.model.inputs().iter().map(|input| &*input.name);
    let mut needed: Vec<_> =
        inputs.filter(|name| job.inputs.values().iter().all(|(given, _)| given != name)).collect();
    needed.extend(args.has_labels().then_some(Batch::LABELS));
    let (data, unused) = Dataset::open_npz(path, &needed, args.model.planning.array_limit())?;
    if !unused.is_empty() && ranks::is_first() {
        output::note(format_args!("note: the arrays {unused:?} are not used"));
    }
    Ok(data)
}

fn take_steps(run: &mut TrainingRun, stop: Option<&StopRequest>) -> Result<RunRecord> {
    let bar = output::bar(run.last_step(), "{wide_bar} step {pos}/{len}, loss {msg}{prefix}, {eta} left")?;
    let bar = bar.with_position(run.trainer().steps());
    bar.reset_eta();
    Ok(run.train(&mut |event| {
        match event {
            Event::Step(loss) if !bar.is_hidden() => {
                bar.set_message(format!("{loss:.4}"));
                bar.inc(1);
            }
            Event::Validated(score) => bar.set_prefix(format!(", validation {score}")),
            Event::CheckpointsPaused(reason) => {
                output::note(format_args!("note: no checkpoint is saved for now, as {reason}"))
            }
            _ => {}
        }
        if stop.is_some_and(StopRequest::is_made) {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    })?)
}
