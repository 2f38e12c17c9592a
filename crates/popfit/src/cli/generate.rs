//! `popfit generate`

use std::io::{self, BufRead, ErrorKind, IsTerminal, Read, Write};
use std::path::PathBuf;

use crate::generate::{Chat, Generated, Generator, LanguageModel, Settings, Stop};
use crate::text::{escape_report, format_size};
use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::cli::limit::Guard;
use crate::cli::planning::PlanningArgs;
use crate::cli::{output, parse};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("text").required(true).args(["prompt", "prompt_ids", "chat"]))]
pub(crate) struct Args {
    /// The model's folder, as Optimum or ONNX Runtime GenAI writes it, one ONNX file in it, or a program that `compile` saved from it
    folder: PathBuf,
    /// The text to continue
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// The same, as tokens
    #[arg(long, value_name = "1,2,3", value_parser = parse::tokens)]
    prompt_ids: Option<parse::Tokens>,
    /// Reply to each line of the standard input, by the model's chat template
    #[arg(long)]
    chat: bool,
    /// A message from the system, to start a chat with
    #[arg(long, value_name = "TEXT", conflicts_with_all = ["prompt", "prompt_ids"])]
    system: Option<String>,
    /// The most new tokens, in all or for each reply [default: until the text ends]
    #[arg(long, value_name = "N")]
    max_new: Option<usize>,
    /// The most tokens in all, which sets the size of the cache [default: 2048, or the model's if that is less]
    #[arg(long, value_name = "N")]
    context: Option<usize>,
    /// Go on after a token that ends the text
    #[arg(long)]
    ignore_eos: bool,
    /// Draw each token at random, from the logits divided by this [default: take the likeliest]
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    temperature: Option<f32>,
    /// Draw each token at random, from the likeliest whose probabilities add up to this
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    top_p: Option<f32>,
    #[command(flatten)]
    planning: PlanningArgs,
    /// Print one JSON object at the end instead of the text as it comes
    #[arg(long)]
    json: bool,
    /// Print each pass's time, the memory and the speed, on stderr
    #[arg(short, long)]
    verbose: bool,
}

/// What has been generated, and its text if there was a tokeniser.
type Reply = (Generated, Option<String>);

pub(crate) fn generate(args: &Args) -> Result<String> {
    let mut settings = args.max_new.into_iter().fold(Settings::default(), Settings::max_new);
    settings = args.temperature.into_iter().fold(settings, Settings::temperature);
    settings = args.top_p.into_iter().fold(settings, Settings::top_p);
    settings = if args.ignore_eos { settings.ignore_end() } else { settings };
    settings.check()?;
    let guard = Guard::new(args.planning.max_memory, true);
    let model = LanguageModel::open(&args.folder)?;
    let guard = guard.for_model(model.model());
    match if args.chat { args.chat(model, &settings) } else { args.continue_prompt(model, &settings, guard) }
    {
        // The reader has seen enough.
        Err(error)
            if error.downcast_ref().is_some_and(|own: &io::Error| own.kind() == ErrorKind::BrokenPipe) =>
        {
            Ok(String::new())
        }
        report => report,
    }
}

/// A line of the standard input. Of one that no context of this size could hold, only enough is read to refuse it.
fn next_line(context: usize) -> Result<Option<String>> {
    const MAX_TOKEN_BYTES: u64 = 256;
    let mut input = io::stdin().lock().take((context as u64 + 1) * MAX_TOKEN_BYTES);
    let line = input.by_ref().lines().next().transpose();
    ensure!(
        input.limit() > 0,
        "the context of {context} tokens is too short for this line; --context sets its size"
    );
    line.context("cannot read the standard input")
}

impl Args {
    fn continue_prompt(&self, model: LanguageModel, settings: &Settings, guard: Guard) -> Result<String> {
        // A tokeniser takes more memory than a small model's cache, so it is read only if there is text.
        let read = || {
            guard.reading("the tokeniser, which --prompt-ids with --json does without,", || model.tokenizer())
        };
        let (context, tokenizer) =
            (model.context(self.context)?, (self.prompt.is_some() || !self.json).then(read).transpose()?);
        let prompt = match (&tokenizer, &self.prompt) {
            (Some(tokenizer), Some(text)) => tokenizer.encode_within(text, context)?,
            _ => self.prompt_ids.clone().unwrap_or_default(),
        };
        let options =
            self.planning.options().reserve(tokenizer.as_ref().map_or(0, |own| own.memory_bytes(context)));
        let mut generator = model.generator(&options, self.context)?;
        self.describe(&generator);
        let (mut stream, mut text) = (tokenizer.as_ref().map(|own| own.stream_after(&prompt)), String::new());
        let generated = generator.generate(&prompt, settings, |token| {
            stream.iter_mut().try_for_each(|stream| self.show(&stream.push(token)?, &mut text))
        })?;
        stream.into_iter().try_for_each(|stream| self.show(&stream.finish()?, &mut text))?;
        self.finish(&generated, &generator)?;
        Ok(self.report(&[(generated, tokenizer.is_some().then_some(text))], &generator))
    }

    fn chat(&self, model: LanguageModel, settings: &Settings) -> Result<String> {
        let (mut chat, mut replies) =
            (model.chat(&self.planning.options(), self.context, self.system.as_deref())?, Vec::new());
        self.describe(chat.generator());

        loop {
            if io::stdin().is_terminal() {
                write!(io::stderr(), "> ")?;
            }
            // The replies so far are not lost with the one that fails.
            let keep =
                |chat: &Chat| _ = output::Console::Stdout.print(&self.report(&replies, chat.generator()));
            let Some(line) = next_line(chat.generator().context()).inspect_err(|_| keep(&chat))? else {
                break;
            };
            if line.trim().is_empty() {
                continue;
            }
            let mut text = String::new();
            let outcome = chat.say(&line, settings, |piece| self.show(piece, &mut text));
            let generated = outcome.inspect_err(|_| keep(&chat))?;
            self.finish(&generated, chat.generator())?;
            replies.push((generated, Some(text)));
            if replies.last().is_some_and(|(own, _)| own.stop == Stop::ContextFull) {
                break;
            }
        }
        Ok(self.report(&replies, chat.generator()))
    }

    fn show(&self, piece: &str, text: &mut String) -> Result<()> {
        *text += piece;
        if !self.json {
            write!(io::stdout(), "{}", escape_report(piece)).and_then(|()| io::stdout().flush())?;
        }
        Ok(())
    }

    fn describe(&self, generator: &Generator) {
        let compiled = generator.compiled();
        if self.verbose {
            compiled.summary().passes.iter().for_each(output::note);
            output::note(format_args!(
                "arena {}, weights {}",
                format_size(compiled.arena_bytes()),
                format_size(compiled.weight_bytes())
            ));
        }
    }

    /// Ends the text of a reply.
    fn finish(&self, generated: &Generated, generator: &Generator) -> Result<()> {
        let Generated { tokens, prompt_tokens, prompt_seconds, generate_seconds, .. } = generated;
        if !self.json {
            writeln!(io::stdout())?;
        }
        if self.verbose {
            let (new, [first, others]) =
                (tokens.len(), [prompt_seconds, generate_seconds].map(|seconds| seconds * 1e3));
            output::note(format_args!(
                "{prompt_tokens} tokens of the prompt in {first:.1} ms, and {new} new ones in {others:.1} ms"
            ));
        }
        if generated.stop == Stop::ContextFull {
            output::note(format_args!(
                "note: it stopped since the context of {} tokens is full; --context sets that",
                generator.context()
            ));
        }
        Ok(())
    }

    /// The JSON of all replies together, with each on its own too in a chat.
    fn report(&self, replies: &[Reply], generator: &Generator) -> String {
        let together = |replies: &[Reply]| {
            let all = || replies.iter().map(|(generated, _)| generated);
            let stop = all().next_back().map(|last| match last.stop {
                Stop::End => "end",
                Stop::MaxNew => "max_new",
                Stop::ContextFull => "context",
            });
            json!({
                "tokens": all().flat_map(|own| &own.tokens).collect::<Vec<_>>(),
                "text": replies.iter().map(|(_, text)| text.as_deref()).collect::<Option<Vec<_>>>().map(|texts| texts.join("\n")),
                "stop": stop,
                "prompt_tokens": all().map(|own| own.prompt_tokens).sum::<usize>(),
                "prompt_seconds": all().map(|own| own.prompt_seconds).sum::<f64>(),
                "generate_seconds": all().map(|own| own.generate_seconds).sum::<f64>(),
            })
        };
        let mut report = together(replies);
        (report["arena_bytes"], report["weight_bytes"]) =
            (generator.compiled().arena_bytes().into(), generator.compiled().weight_bytes().into());
        report["peak_resident_bytes"] = json!(output::peak_resident_bytes());
        if self.chat {
            report["replies"] = replies.chunks(1).map(together).collect::<Value>();
        }
        if self.json { report.to_string() } else { String::new() }
    }
}
