//! `popfit train`

mod args;
mod report;

use std::io::Write;
use std::ops::ControlFlow;

use crate::{Dataset, Event, RunRecord, TrainingRun};
use anyhow::Result;
pub(crate) use args::Args;

use crate::cli::model_args::{Job, Purpose};
use crate::cli::output::{self, Console};
use crate::cli::signals::StopRequest;

pub(crate) fn train(args: &Args, console: Console) -> Result<String> {
    let optimizer = args.optimizer()?;
    let job = args.model.open(Purpose::RunFromModel, &[])?;
    job.model.check_trainable()?;
    let config = args.run_config(job.inputs.values());
    args.model.check_destinations(
        &job,
        config.destinations(&job.model).iter().chain(&args.html),
        &[&args.data],
    )?;
    let data = open_data(args, &job)?;
    let training = args.training(optimizer, &data);
    let mut run = TrainingRun::new(&job.model, &job.options, &training, data, config)?;
    // With a checkpoint to save, a signal lets the step finish.
    let stop = args.checkpoint.as_ref().map(|_| StopRequest::listen()).transpose()?;

    let trainer = run.trainer();
    if args.model.verbose {
        args.model.report_passes(&trainer.explain());
    }
    if let Some(path) = &args.html {
        let page = trainer.explain().to_html(&args.model.title(), &[]);
        crate::write_atomically(path, |file| file.write_all(page.as_bytes()))?;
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

    let record = take_steps(&mut run, stop.as_ref())?;
    let report = report::finished(args, run.trainer(), &record);
    run.save()?;
    report
}

fn open_data(args: &Args, job: &Job) -> Result<Dataset> {
    let _spinner = output::spinner("reading the data");
    let inputs = job.model.inputs().iter().map(|input| &*input.name);
    let needed: Vec<_> =
        inputs.filter(|name| job.inputs.values().iter().all(|(given, _)| given != name)).collect();
    let (data, unused) = Dataset::open_npz(&args.data, &needed, args.model.planning.array_limit())?;
    if !unused.is_empty() {
        output::note(format_args!("note: the arrays {unused:?} are not used"));
    }
    Ok(data)
}

fn take_steps(run: &mut TrainingRun, stop: Option<&StopRequest>) -> Result<RunRecord> {
    let bar = output::bar(run.last_step(), "{wide_bar} step {pos}/{len}, loss {msg}, {eta} left")?;
    let bar = bar.with_position(run.trainer().steps());
    bar.reset_eta();
    Ok(run.train(&mut |event| {
        match event {
            Event::Step(loss) if !bar.is_hidden() => {
                bar.set_message(format!("{loss:.4}"));
                bar.inc(1);
            }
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
