//! Feeds the importer and the compiler with changed copies of the project's small models, or the loader with
//! changed programs. See `cargo xtask fuzz`.
//!
//! The work is done in a second process, so that an abort or a hang is a finding like any other.

mod inputs;
mod judge;
mod mutate;
mod rounding;
mod saved;
mod trial;

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, fs, panic, thread};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use fastrand::Rng;

use trial::Verdict;

/// How long one file may take.
const PATIENCE: Duration = Duration::from_secs(20);
/// How many changes are tried on one model. Each that is accepted stays for the next.
const CHANGES: usize = 12;
/// One seed in so many starts from a sample that is large enough for the fast kernels.
const LARGE_EVERY: u64 = 3;

#[derive(Parser)]
#[command(bin_name = "cargo xtask fuzz")]
struct Args {
    /// How long to run
    #[arg(long, default_value_t = 20.0)]
    minutes: f64,
    /// The first seed. Each gives the same files every time
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Where the files that show a fault are kept
    #[arg(long, value_name = "DIR", default_value = "target/fuzz")]
    out: PathBuf,
    /// Changes saved programs instead of models
    #[arg(long)]
    saved: bool,
    /// Tries these files instead
    files: Vec<PathBuf>,
    #[arg(long, hide = true)]
    worker: bool,
}

impl Args {
    fn extension(&self) -> &'static str {
        if self.saved { "popfit" } else { "onnx" }
    }
}

fn main() -> Result<()> {
    let args = Args::parse();
    if args.worker {
        panic::set_hook(Box::new(|panic| println!("fault {}", panic.to_string().replace('\n', " "))));
        let current = args.out.join("current").with_extension(args.extension());
        return if args.saved { work_on_programs(args.seed, &current) } else { work(args.seed, &current) };
    }
    for file in &args.files {
        let bytes = fs::read(file)?;
        let verdict =
            if runtime::file::is_program(&bytes) { saved::verdict(bytes) } else { trial::verdict(bytes) };
        println!("{}: {verdict:?}", file.display());
    }
    if args.files.is_empty() { supervise(&args) } else { Ok(()) }
}

/// Prints a line for each file: its seed and its verdict. It stops at the first fault, which is then in `current`.
fn work(first: u64, current: &Path) -> Result<()> {
    let large = include_str!("../samples.txt").split("\n\n").map(onnx_text::parse).collect();
    let collections = [onnx_text::samples(), large];
    for seed in first.. {
        println!("seed {seed}");
        let samples = &collections[usize::from(seed % LARGE_EVERY == 0)];
        let mut mutator = mutate::Mutator::new(Rng::with_seed(seed), samples);
        let (mut model, mut tried) = (mutator.start(), BTreeSet::new());
        // A file's bytes choose its inputs and options, so the sample is worth trying under a new name.
        model.graph.name = format!("seed_{seed}");
        for change in 0..=CHANGES {
            let (changed, bytes) = match change {
                0 => (model.clone(), model.encode()),
                _ => mutator.change(model.clone()),
            };
            if !tried.insert(bytes.clone()) {
                continue;
            }
            fs::write(current, &bytes)?;
            match trial::verdict(bytes) {
                Verdict::Fault(fault) => {
                    println!("fault {fault}");
                    return Ok(());
                }
                Verdict::Refused(_) => println!("refused"),
                Verdict::Accepted => {
                    println!("accepted");
                    model = changed;
                }
            }
        }
    }
    Ok(())
}

/// As [`work`], for the loader.
fn work_on_programs(first: u64, current: &Path) -> Result<()> {
    let texts = [include_str!("../samples.txt"), include_str!("../ranged.txt")];
    let collections = texts.map(|text| text.split("\n\n").map(onnx_text::parse).collect::<Vec<_>>());
    let collections = [&collections[0], &collections[1], &onnx_text::samples(), &onnx_text::samples()];
    for seed in first.. {
        println!("seed {seed}");
        let (random, samples) = (&mut Rng::with_seed(seed), collections[seed as usize % collections.len()]);
        let sample = samples[random.usize(..samples.len())].encode();
        let Some(mut contents) = saved::compiled(sample, random).and_then(saved::Contents::of) else {
            continue;
        };
        for _ in 0..20 * CHANGES {
            let mut changed = contents.clone();
            let Some(bytes) = changed.change(random) else { continue };
            fs::write(current, &bytes)?;
            match saved::verdict(bytes) {
                Verdict::Fault(fault) => {
                    println!("fault {fault}");
                    return Ok(());
                }
                Verdict::Refused(_) => println!("refused"),
                Verdict::Accepted => {
                    println!("accepted");
                    contents = changed;
                }
            }
        }
    }
    Ok(())
}

fn supervise(args: &Args) -> Result<()> {
    fs::create_dir_all(&args.out)?;
    let (start, time) = (Instant::now(), Duration::try_from_secs_f64(60.0 * args.minutes)?);
    let (mut seed, mut accepted, mut refused, mut faults, mut kinds) = (args.seed, 0, 0, 0, BTreeSet::new());
    while start.elapsed() < time {
        let mut command = Command::new(env::current_exe()?);
        command
            .args(["--worker", "--seed", &seed.to_string(), "--out"])
            .arg(&args.out)
            .args(args.saved.then_some("--saved"));
        let mut worker = command.stdout(Stdio::piped()).spawn()?;
        let (output, (sender, lines)) = (worker.stdout.take().context("no pipe")?, mpsc::channel());
        thread::spawn(move || {
            BufReader::new(output).lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        let fault = loop {
            match lines
                .recv_timeout(PATIENCE)
                .as_deref()
                .map(|line| line.split_once(' ').unwrap_or((line, "")))
            {
                Ok(("fault", fault)) => break Some(fault.to_owned()),
                Ok(("seed", number)) => seed = number.parse()?,
                Ok(("accepted", _)) => accepted += 1,
                Ok(_) => refused += 1,
                Err(RecvTimeoutError::Timeout) => {
                    break Some(format!("no answer in {PATIENCE:?} from seed {seed}"));
                }
                Err(RecvTimeoutError::Disconnected) => {
                    break Some(format!("{} from seed {seed}", worker.wait()?));
                }
            }
            if start.elapsed() >= time {
                break None;
            }
        };
        worker.kill()?;
        worker.wait()?;
        faults += usize::from(fault.is_some());
        if let Some(fault) = fault.filter(|fault| kinds.insert(kind(fault))) {
            let file = args.out.join(seed.to_string()).with_extension(args.extension());
            fs::rename(args.out.join("current").with_extension(args.extension()), &file)?;
            println!("{}: {fault}", file.display());
        }
        seed += 1;
    }
    println!("seeds {} to {seed}: {accepted} files accepted, {refused} refused, {faults} faults", args.seed);
    ensure!(faults == 0, "`cargo xtask fuzz FILE` shows a fault again");
    Ok(())
}

/// What repeats of one fault have in common: a panic's place, or else the words before any values.
fn kind(fault: &str) -> String {
    fault.split(": ").next().unwrap_or_default().into()
}
