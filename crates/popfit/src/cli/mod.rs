//! The `popfit` command. It only parses options and prints, and uses nothing but the public API.

mod advice;
mod bench;
mod compile;
mod emit;
mod export;
mod generate;
mod limit;
mod literal;
mod model_args;
mod output;
mod pack;
mod parse;
mod plan;
mod planning;
mod run;
mod schedule;
mod signals;
mod target;
mod text;
mod train;

use std::ffi::OsString;
use std::path::PathBuf;

use crate::TrainError;
use advice::Work;
use clap::{CommandFactory, Parser};
use train::ranks;

/// The exit status that a shell reports for Ctrl-C.
const INTERRUPTED: u8 = 130;

/// Compiles an ONNX or TensorFlow Lite model into one arena of known size, and runs or trains it.
#[derive(Parser)]
#[command(name = "popfit", version, after_help = examples(&[RUN[0], PLAN[1], TRAIN[0], "help run"]))]
enum Command {
    /// Runs a model and prints a summary of each output
    #[command(after_help = examples(RUN))]
    Run(run::Args),
    /// Compiles a model and explains its memory
    #[command(after_help = examples(PLAN))]
    Plan(plan::Args),
    /// Saves a compiled model with its packed weights, for run, bench, plan and generate
    #[command(after_help = examples(COMPILE))]
    Compile(compile::Args),
    /// Writes a no_std crate, with a C header, that runs a model on a microcontroller
    #[command(after_help = examples(&["emit kws.tflite --out kws", "emit model.onnx --dim batch=1 --budget 32KiB --out model"]))]
    #[command(mut_args(|arg| if EMIT_IGNORES.contains(&arg.get_id().as_str()) { arg.hide(true) } else { arg }))]
    Emit(emit::Args),
    /// Times warm runs of a model
    #[command(after_help = examples(&["bench model.onnx --dim batch=1 --threads 1 --profile"]))]
    Bench(bench::Args),
    /// Generates text with a language model
    #[command(after_help = examples(&["generate smollm2 --prompt Once --max-new 100", "generate smollm2 --chat --temperature 0.7"]))]
    Generate(generate::Args),
    /// Writes the simplified graph as standard ONNX
    #[command(after_help = examples(&["export model.onnx --dim batch=1 --out simple.onnx"]))]
    Export(export::Args),
    /// Trains a model's weights, and writes it back with the new ones
    #[command(after_help = examples(TRAIN))]
    #[command(mut_args(|arg| if ["state", "grad", "phases", "entry"].contains(&arg.get_id().as_str()) { arg.hide(true) } else { arg }))]
    Train(Box<train::Args>),
    /// Gives offsets to any list of buffers with lifetimes
    #[command(after_help = examples(&["pack buffers.csv --capacity 1MiB --out packed.csv"]))]
    Pack(pack::Args),
    /// Orders the ops of any graph for the lowest peak of memory
    #[command(after_help = examples(&["schedule graph.json --json"]))]
    Schedule(schedule::Args),
    /// Prints a script that lets a shell complete these commands and options
    #[command(after_help = examples(&["completions bash > ~/.local/share/bash-completion/completions/popfit"]))]
    Completions {
        /// The shell
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

impl Command {
    fn destinations(&self) -> Vec<&PathBuf> {
        match self {
            Self::Run(args) => Vec::from_iter(&args.out),
            Self::Plan(args) => Vec::from_iter(&args.html),
            Self::Compile(args) => vec![&args.out],
            Self::Export(args) => vec![&args.out],
            Self::Train(args) => args.destinations(),
            Self::Pack(args) => vec![&args.out],
            Self::Bench(_)
            | Self::Emit(_)
            | Self::Generate(_)
            | Self::Schedule(_)
            | Self::Completions { .. } => Vec::new(),
        }
    }
}

const EMIT_IGNORES: &[&str] = &[
    "target",
    "ipus",
    "tiles",
    "tile_bytes",
    "micro_batches",
    "no_pipeline",
    "no_outline",
    "phases",
    "entry",
    "threads",
    "simd",
    "cache_bytes",
    "compact_weights",
    "seed",
];
const RUN: &[&str] =
    &["run model.onnx --inputs in.npz --out out.npz", "run model.onnx --dim batch=1 --budget 4MiB"];
const COMPILE: &[&str] = &[
    "compile model.onnx --dim batch=1 --out model.popfit",
    "compile model.onnx --dim seq=1..512 --max-memory 48MiB --out model.popfit",
    "compile model.onnx --entry one:batch=1 --entry many:batch=2..64 --out model.popfit",
    "compile smollm2 --context 256 --out smollm2.popfit",
];
const PLAN: &[&str] = &[
    "plan model.onnx --dim batch=1 --html plan.html",
    "plan model.onnx --dim batch=1 --budget min",
    "plan model.onnx --dim batch=1 --target ipu-mk2",
];
const TRAIN: &[&str] = &[
    "train model.onnx --data data.npz --out new.onnx",
    "train model.onnx --data data.npz --out new.onnx --optimizer adamw",
    "train model.onnx --data data.npz --out new.onnx --checkpoint run.ckpt",
    "train model.onnx --data data.npz --out new.onnx --lora 8 --validate test.npz",
];

fn examples(commands: &[&str]) -> String {
    commands.iter().fold("Examples:".into(), |text, command| format!("{text}\n  popfit {command}"))
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<String> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "popfit", &mut script);
    Ok(String::from_utf8(script)?)
}

/// Runs the command, whose name is the first argument, and gives its exit status. It may also end the process itself.
///
/// It keeps to `--max-memory` while compiling only if the global allocator is a [`mapping::LimitedAllocator`].
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    // Even parsing the options could otherwise make more code resident than a small limit allows.
    mapping::map_code_in_pieces(64 << 10);
    mapping::unmap_code();
    let command = Command::parse_from(arguments);
    signals::survive_file_size_limit();
    let console = output::Console::beside(&command.destinations());
    let work = match command {
        Command::Run(_) | Command::Bench(_) => Work::Running,
        Command::Train(_) => Work::Training,
        Command::Generate(_) => Work::Generating,
        _ => Work::Other,
    };
    let report = match command {
        Command::Run(args) => run::run(&args),
        Command::Plan(args) => plan::plan(&args),
        Command::Compile(args) => compile::compile(&args),
        Command::Emit(args) => emit::emit(&args),
        Command::Bench(args) => bench::bench(&args),
        Command::Generate(args) => generate::generate(&args),
        Command::Export(args) => export::export(&args),
        Command::Train(args) => train::train(&args, console),
        Command::Pack(args) => pack::pack(&args),
        Command::Schedule(args) => schedule::schedule(&args),
        Command::Completions { shell } => completions(shell),
    };
    let Err(error) = report.and_then(|report| console.print(&report)) else { return ranks::end(0, false) };
    mapping::unlimit_allocations();
    let advice = advice::advice(&error, work);
    if let Some(crate::Error::Train(TrainError::Interrupted(_))) = error.downcast_ref() {
        if ranks::is_first() {
            output::note(format_args!("{error}{advice}"));
        }
        return ranks::end(INTERRUPTED, false);
    }
    output::note(format_args!("error: {}{error:#}{advice}", ranks::before_fault()));
    ranks::end(1, true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_examples_that_parse() {
        for command in Command::command().get_subcommands() {
            let examples = command.get_after_help().unwrap().to_string();
            for example in examples.lines().skip(1) {
                let words = example.split_whitespace().take_while(|&word| word != ">");
                assert!(Command::try_parse_from(words).is_ok(), "{example}");
            }
        }
    }
}
