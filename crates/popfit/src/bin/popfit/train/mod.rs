//! `popfit train`

mod args;
mod checkpointer;
mod column;
mod feed;
mod report;
mod schedule;

use std::io::Write;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use popfit::{Batch, Dim, TrainError, Trainer, Training, whole_file};

pub(crate) use args::Args;
pub(crate) use checkpointer::Interrupted;

use crate::job::Job;
use crate::output::{self, Console};
use crate::page;
use checkpointer::Checkpointer;
use column::Column;
use feed::{Feed, Order};
use report::Record;

const USUAL_BATCH: usize = 32;

pub(crate) fn train(args: &Args, console: Console) -> Result<String> {
    let optimizer = args.optimizer()?;
    let job = args.model.open(args.model.read_values()?)?;
    check_destinations(args, &job)?;
    let _lock = args.checkpoint.as_deref().map(checkpointer::lock).transpose()?;
    let spinner = output::spinner("reading the data");
    let columns = column::open_all(&args.data, &needed_arrays(&job), args.model.max_memory)?;
    drop(spinner);
    let examples = count_examples(&columns)?;
    let (batch, batches) = batching(args, &job, &columns, examples)?;

    let (mut options, mut training) = (job.options, None);
    for column in &columns {
        if column.name == Batch::LABELS {
            let loss = args.loss(column.ty.dtype.is_float());
            training = Some(Training::new(loss, optimizer).label_shape(column.shape_of(batch)));
        } else {
            options = options.shape(&column.name, column.shape_of(batch));
        }
    }
    let training = training.context("the data has no labels")?.accumulate(batches);
    let training = args.class_axis.into_iter().fold(training, Training::class_axis);
    let training =
        args.unfreeze.iter().fold(args.freeze.iter().fold(training, Training::freeze), Training::unfreeze);
    let mut trainer = job.model.trainer(&options, &training).map_err(advised)?;
    trainer.check_model_path(&args.out)?;
    let resume = |path| Checkpointer::resume(path, args.checkpoint_every, &mut trainer);
    let mut checkpointer = args.checkpoint.as_deref().map(resume).transpose()?;
    let mut feed = Feed::new(&trainer, columns, job.values, Order::new(examples, args.shuffle), batch)?;
    let unseen = (examples as u64).saturating_sub(trainer.examples());
    let steps = args.steps.unwrap_or(trainer.steps() + unseen.div_ceil(batch.saturating_mul(batches) as u64));
    ensure!(
        trainer.steps() <= steps,
        "the checkpoint is at step {}, which is past {steps}; raise --steps",
        trainer.steps()
    );

    args.model.report_passes(|| trainer.explain());
    if let Some(path) = &args.html {
        let page = page::render(&args.model.title(), &trainer.explain(), &[]);
        output::write_file(path, |file| Ok(file.write_all(page.as_bytes())?))?;
    }
    if !args.model.json {
        console.print(&report::selection(&trainer, args.model.verbose))?;
        if trainer.steps() > 0 {
            console.print(&format!("resuming after step {}", trainer.steps()))?;
        }
    }
    if args.steps.is_none() && unseen == 0 {
        let seen = trainer.examples();
        output::note(format_args!(
            "note: the checkpoint has seen {seen} examples, so no step is taken; --steps goes on"
        ));
    }
    report::mention_exporter(&trainer);
    let record = take_steps(args, steps, &mut trainer, &mut feed, checkpointer.as_mut());
    let Some(mut checkpointer) = checkpointer else {
        let report = report::finished(args, &trainer, record?);
        trainer.save_model(&args.out)?;
        return report;
    };
    let report =
        report::finished(args, &trainer, record.map_err(|error| checkpointer.salvage(&trainer, error))?);
    save_both(args, &mut trainer, &mut feed, &mut checkpointer).and(report)
}

/// Either file is worth having without the other.
fn save_both(
    args: &Args,
    trainer: &mut Trainer,
    feed: &mut Feed,
    checkpointer: &mut Checkpointer<'_>,
) -> Result<()> {
    let drafted = checkpointer.draft(trainer);
    let written = trainer.save_model(&args.out);
    // This step changes the moments, so it comes after both files are written.
    let probe = |trainer: &mut Trainer| match trainer.steps() {
        0 => Ok(()),
        _ => trainer.step(0.0, |batch| feed.fill_again(batch)).map(drop),
    };
    let kept = drafted.and_then(|()| checkpointer.finish(trainer, probe));
    let outcome = written.map_err(anyhow::Error::from).and_then(|()| {
        kept.with_context(|| format!("{} was written, but not the last checkpoint", args.out.display()))
    });
    outcome.map_err(|error| checkpointer.explain(error))
}

fn advised(error: popfit::Error) -> anyhow::Error {
    let advice = match &error {
        _ if error.least_budget().is_some() => "; a smaller --batch with --accumulate needs less",
        popfit::Error::Train(TrainError::UnknownClassAxis(_)) => " with --class-axis",
        popfit::Error::Train(TrainError::BadLoss(_)) => "; --loss chooses the loss",
        _ => return error.into(),
    };
    anyhow::anyhow!("{error}{advice}")
}

fn take_steps(
    args: &Args,
    steps: u64,
    trainer: &mut Trainer,
    feed: &mut Feed,
    mut checkpointer: Option<&mut Checkpointer<'_>>,
) -> Result<Record> {
    // What an IPU's steps take is estimated, not timed.
    let times_kernels = args.profile && trainer.explain().ipu.is_none();
    let mut record = Record { resumed: trainer.steps(), ..Record::default() };
    let bar = output::bar(steps, "{wide_bar} step {pos}/{len}, loss {msg}, {eta} left")?
        .with_position(record.resumed);
    bar.reset_eta();
    for step in record.resumed..steps {
        let (rate, start) = (args.lr * args.schedule.share(step, args.warmup, steps), Instant::now());
        let loss = if times_kernels {
            let (loss, times) = trainer.profile(rate, |batch| feed.fill(batch))?;
            record.kernel_seconds.resize(times.len(), Vec::new());
            record.kernel_seconds.iter_mut().zip(times).for_each(|(all, time)| all.push(time.as_secs_f64()));
            loss
        } else {
            trainer.step(rate, |batch| feed.fill(batch)).map_err(|error| naming_step(error, step))?
        };
        record.seconds.push(start.elapsed().as_secs_f64());
        record.losses.push(loss);
        if !bar.is_hidden() {
            bar.set_message(format!("{loss:.4}"));
            bar.inc(1);
        }
        match &mut checkpointer {
            Some(checkpointer) if step + 1 < steps => checkpointer.between_steps(trainer)?,
            Some(checkpointer) => checkpointer.review(trainer)?,
            None => {}
        }
    }
    Ok(record)
}

/// An op that refuses a value knows nothing of steps.
fn naming_step(error: anyhow::Error, step: u64) -> anyhow::Error {
    match error.downcast_ref() {
        Some(popfit::Error::Train(_) | popfit::Error::Import(_)) => error,
        _ => error.context(format!("step {}", step + 1)),
    }
}

/// Hours of training are not to be lost to a mistyped folder.
fn check_destinations(args: &Args, job: &Job) -> Result<()> {
    let mut taken = Vec::from_iter(args.data.canonicalize().ok());
    let weights = whole_file::external_data(&args.out).ok().filter(|_| !job.model.data_files().is_empty());
    for path in args.destinations().into_iter().chain(&weights) {
        args.model.check_destination(job, Some(path))?;
        if let Some(file) = whole_file::check(path).with_context(|| output::cannot_write(path))? {
            ensure!(!taken.contains(&file), "{} is named twice; choose another file", file.display());
            taken.push(file);
        }
    }
    Ok(())
}

fn needed_arrays(job: &Job) -> Vec<&str> {
    let inputs = job.model.inputs().iter().map(|input| &*input.name);
    inputs.filter(|name| job.values.iter().all(|(given, _)| given != name)).chain([Batch::LABELS]).collect()
}

fn count_examples(columns: &[Column]) -> Result<usize> {
    let first = &columns[0];
    for column in columns {
        let (own, theirs) = (column.examples(), first.examples());
        ensure!(own > 0, "the array {:?} is {}, so it has no examples", column.name, column.ty);
        ensure!(own == theirs, "{:?} has {theirs} examples, but {:?} has {own}", first.name, column.name);
    }
    Ok(first.examples())
}

/// How many examples the model takes at once, and how many such batches make a step.
fn batching(args: &Args, job: &Job, columns: &[Column], examples: usize) -> Result<(usize, usize)> {
    let is_fed = |name: &str| columns.iter().any(|column| column.name == name);
    let fixed = job.model.inputs().iter().filter(|input| is_fed(&input.name)).find_map(|input| {
        let declared = match input.dims.as_ref().and_then(|dims| dims.first()) {
            Some(Dim::Fixed(len)) => Some(*len),
            Some(Dim::Named(name)) => args.model.size_of(name),
            _ => None,
        };
        declared.or_else(|| args.model.shape_of(&input.name)?.first().copied())
    });
    let wanted = args.batch.or(fixed).unwrap_or(USUAL_BATCH.min(examples));
    let batch = fixed.unwrap_or(wanted);
    ensure!(
        batch > 0 && wanted.is_multiple_of(batch),
        "the model takes batches of {batch}, so --batch must be a multiple of that, not {wanted}"
    );
    Ok((batch, (wanted / batch).saturating_mul(args.accumulate)))
}
