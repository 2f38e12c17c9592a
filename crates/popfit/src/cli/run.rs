//! `popfit run`

use std::fmt::Write;
use std::path::PathBuf;
use std::time::Instant;

use crate::text::{escape_name, format_size};
use crate::{
    Chunking, ClassLabels, Compiled, Data, Explanation, InputValues, Labels, Model, Options, Stack, npz,
};
use anyhow::Result;
use ops::Scalar;
use serde_json::json;

use crate::cli::model_args::{Job, ModelArgs, Purpose};
use crate::cli::output;
use crate::cli::parse::{self, List};

/// An output with no more elements than this is shown whole.
const SHOWN: usize = 12;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// Write the outputs to this file
    #[arg(long, value_name = "OUT.npz")]
    pub(crate) out: Option<PathBuf>,
    /// Use the slow reference interpreter instead of compiling
    #[arg(long)]
    reference: bool,
    /// Run this many times, carrying any state along, and report the last
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    steps: u64,
    /// Feed an input a chunk at a time along an axis, as in audio=1:512. The states are carried along, and each output is
    /// stacked along a new first axis
    #[arg(long, value_name = "NAME=AXIS:SIZE", conflicts_with = "steps", value_parser = parse::chunks)]
    chunk: Vec<List<(isize, usize)>>,
}

struct Outcome {
    outputs: Vec<(String, Data)>,
    seconds: f64,
    /// The interpreter has none.
    arena_bytes: Option<usize>,
    /// The plan, if it is for an IPU.
    simulated: Option<Explanation>,
}

pub(crate) fn run(args: &Args) -> Result<String> {
    let chunkings = args.chunk.iter().flatten().map(|&(ref input, (axis, len))| Chunking {
        input: input.clone(),
        axis,
        len,
    });
    let purpose = if args.reference { Purpose::RunFromModel } else { Purpose::Run };
    let mut job = args.model.open(purpose, &chunkings.collect::<Vec<_>>())?;
    args.model.check_destinations(&job, &args.out, &[])?;
    job.complete_inputs()?;
    let Job { model, options, mut inputs, .. } = job;
    let labels = model.class_labels().to_vec();
    labels.iter().for_each(|labels| output::note(format_args!("note: {labels}")));
    let outcome = match args.reference {
        true => interpret(args, &model, &options, &mut inputs)?,
        false => execute(args, &model.into_compiled(&options)?, &mut inputs)?,
    };
    for (name, len) in inputs.chunk_padding() {
        output::note(format_args!("note: the last chunk of {name:?} was filled up with {len} zeros"));
    }
    if let Some(path) = &args.out {
        for (name, key) in npz::write_npz(path, &outcome.outputs)? {
            output::note(format_args!("note: output {name:?} is stored as {key:?}, so that it is no path"));
        }
    }
    args.model.mention_random_values(&inputs);
    if args.model.json { Ok(as_json(&outcome, &labels)) } else { as_text(&outcome) }
}

type Outputs = Vec<(String, Data)>;

/// Makes every run. `step` makes the one of this number, and gives its time and any outputs that it has copied.
fn repeat(
    args: &Args,
    inputs: &mut InputValues,
    mut step: impl FnMut(&InputValues, u64) -> Result<(f64, Outputs)>,
) -> Result<(f64, Outputs)> {
    if args.chunk.is_empty() {
        let mut numbers = output::progress(args.steps)?.wrap_iter(0..args.steps);
        return numbers.try_fold(Default::default(), |_, number| step(inputs, number));
    }
    let (count, mut seconds, mut stacks) = (inputs.chunk_count(), 0.0, Vec::<(String, Stack)>::new());
    for number in output::progress(count as u64)?.wrap_iter(0..count) {
        inputs.select_chunk(number)?;
        let (time, outputs) = step(inputs, number as u64)?;
        seconds += time;
        match number {
            0 => stacks.extend(outputs.into_iter().map(|(name, value)| (name, Stack::new(value, count)))),
            _ => stacks.iter_mut().zip(outputs).for_each(|((_, stack), (_, value))| stack.push(value)),
        }
    }
    let finish = |(name, stack): (String, Stack)| {
        stack.finish(&name, inputs.is_carried(&name)).map(|value| (name, value))
    };
    Ok((seconds, stacks.into_iter().map(finish).collect::<Result<_, _>>()?))
}

fn interpret(args: &Args, model: &Model, options: &Options, inputs: &mut InputValues) -> Result<Outcome> {
    let mut last = Vec::new();
    let (seconds, outputs) = repeat(args, inputs, |inputs, number| {
        let start = Instant::now();
        last = inputs.evaluate(model, options, &last, number)?;
        Ok((start.elapsed().as_secs_f64(), last.clone()))
    })?;
    Ok(Outcome { outputs, seconds, arena_bytes: None, simulated: None })
}

fn execute(args: &Args, compiled: &Compiled, inputs: &mut InputValues) -> Result<Outcome> {
    args.model.report_passes(compiled.summary());
    let mut instance = compiled.instance()?;
    let (seconds, outputs) = repeat(args, inputs, |inputs, number| {
        let start = Instant::now();
        inputs.set(&mut instance, number == 0).and_then(|()| instance.run())?;
        let seconds = start.elapsed().as_secs_f64();
        let outputs = compiled
            .outputs()
            .filter(|_| !args.chunk.is_empty())
            .map(|(name, _)| Ok((name.to_owned(), instance.output_data(name)?)));
        Ok((seconds, outputs.collect::<Result<_>>()?))
    })?;
    let outputs = if args.chunk.is_empty() { instance.into_outputs()? } else { outputs };
    let simulated = compiled.summary().ipu.is_some().then(|| compiled.explain());
    Ok(Outcome { outputs, seconds, arena_bytes: Some(compiled.arena_bytes()), simulated })
}

/// Of the elements that are not NaN.
struct Statistics {
    min: Scalar,
    max: Scalar,
    mean: f64,
    nans: usize,
}

impl Statistics {
    fn of(value: &Data) -> Option<Self> {
        // Most outputs are of this type, and a large one takes longer to go through as scalars than to compute.
        match value.values::<f32>() {
            Some(floats) => {
                Self::of_elements(floats.iter().copied(), f64::from, |float| Scalar::Float(float.into()))
            }
            None if value.ty().dtype.is_float() => {
                Self::of_elements(value.scalars().map(Scalar::to_f64), |float| float, Scalar::Float)
            }
            None => Self::of_elements(
                value.scalars().map(Scalar::to_int),
                |int| Scalar::Int(int).to_f64(),
                Scalar::Int,
            ),
        }
    }

    fn of_elements<T: Copy + PartialOrd>(
        elements: impl ExactSizeIterator<Item = T>,
        float: impl Fn(T) -> f64,
        scalar: fn(T) -> Scalar,
    ) -> Option<Self> {
        let (len, mut numbers) = (elements.len(), elements.filter(|&element| !float(element).is_nan()));
        let first = numbers.next()?;
        let (mut min, mut max, mut sum, mut count) = (first, first, float(first), 1);
        for number in numbers {
            (min, max) = (if number < min { number } else { min }, if number > max { number } else { max });
            (sum, count) = (sum + float(number), count + 1);
        }
        Some(Self { min: scalar(min), max: scalar(max), mean: sum / count as f64, nans: len - count })
    }
}

fn short(number: Scalar) -> String {
    match number {
        Scalar::Float(value) if value != 0.0 && !(1e-3..1e5).contains(&value.abs()) => format!("{value:.2e}"),
        Scalar::Float(value) => format!("{value:.4}"),
        Scalar::Int(value) => value.to_string(),
    }
}

fn as_text(outcome: &Outcome) -> Result<String> {
    let mut text = String::new();
    for (name, value) in &outcome.outputs {
        let is_whole = value.ty().shape.element_count() <= SHOWN;
        let first: Vec<_> = value.scalars().take(if is_whole { SHOWN } else { 4 }).map(short).collect();
        write!(
            text,
            "{}: {} = {}{}",
            escape_name(name),
            value.ty(),
            first.join(" "),
            if is_whole { "" } else { " ..." }
        )?;
        if let Some(Statistics { min, max, mean, nans }) = Statistics::of(value).filter(|_| !is_whole) {
            let nans = if nans > 0 { format!(", {nans} NaN") } else { String::new() };
            write!(text, " (min {}, mean {}, max {}{nans})", short(min), short(mean.into()), short(max))?;
        }
        writeln!(text)?;
    }
    if let Some(summary) = outcome.simulated.as_ref().and_then(Explanation::simulated_summary) {
        return Ok(text + &summary);
    }
    let arena =
        outcome.arena_bytes.map_or("interpreted".into(), |bytes| format!("arena {}", format_size(bytes)));
    write!(text, "{arena}, {:.3} ms", outcome.seconds * 1e3)?;
    Ok(text)
}

fn as_json(outcome: &Outcome, labelled: &[ClassLabels]) -> String {
    let outputs = outcome.outputs.iter().map(|(name, value)| {
        let (ty, statistics) = (value.ty(), Statistics::of(value));
        let [min, mean, max] = statistics.map_or([None; 3], |of| [of.min.to_f64(), of.mean, of.max.to_f64()].map(Some));
        let mut entry = json!({ "name": name, "dtype": ty.dtype.to_string(), "shape": ty.shape[..], "min": min, "mean": mean, "max": max });
        match labelled.iter().find(|own| own.output == *name).map(|own| &own.labels) {
            Some(Labels::Ints(labels)) => entry["labels"] = json!(labels),
            Some(Labels::Texts(labels)) => entry["labels"] = json!(labels),
            None => {}
        }
        entry
    });

    let report = json!({ "outputs": outputs.collect::<Vec<_>>(), "arena_bytes": outcome.arena_bytes, "seconds": outcome.seconds });
    outcome.simulated.iter().fold(report, output::with_simulated_figures).to_string()
}
