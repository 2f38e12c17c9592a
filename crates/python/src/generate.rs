//! Text from a language model.

use std::path::PathBuf;
use std::sync::Mutex;

use popfit::generate::{self, Generated, LanguageModel, Settings, Stop, Tokenizer};
use pyo3::prelude::*;

use crate::detached::{detached, exclusively, interruptible};
use crate::error::{Failure, InputError, Result};
use crate::options::Fields;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct Sampling {
    max_new: Option<usize>,
    temperature: Option<f32>,
    top_p: Option<f32>,
    ignore_eos: bool,
}

impl Sampling {
    fn settings(&self) -> Settings {
        let settings = self.max_new.into_iter().fold(Settings::default(), Settings::max_new);
        let settings = self
            .top_p
            .into_iter()
            .fold(self.temperature.into_iter().fold(settings, Settings::temperature), Settings::top_p);
        if self.ignore_eos { settings.ignore_end() } else { settings }
    }
}

#[derive(FromPyObject)]
pub(crate) enum Prompt {
    Text(String),
    Tokens(Vec<u32>),
}

#[derive(IntoPyObject)]
struct Reply {
    tokens: Vec<u32>,
    text: Option<String>,
    stop: &'static str,
    prompt_seconds: f64,
    generate_seconds: f64,
}

impl Reply {
    fn new(
        Generated { tokens, stop, prompt_seconds, generate_seconds, .. }: Generated,
        text: Option<String>,
    ) -> Self {
        let stop = match stop {
            Stop::End => "end",
            Stop::MaxNew => "max_new",
            Stop::ContextFull => "context",
        };
        Self { tokens, text, stop, prompt_seconds, generate_seconds }
    }
}

/// Hands a piece of text to the caller, and lets a signal end the generation.
fn show(piece: &str, text: &mut String, on_text: Option<&Py<PyAny>>) -> Result<()> {
    *text += piece;
    Ok(Python::attach(|py| {
        on_text
            .into_iter()
            .filter(|_| !piece.is_empty())
            .try_for_each(|on_text| on_text.call1(py, (piece,)).map(drop))?;
        py.check_signals()
    })?)
}

#[pyclass(frozen, module = "popfit._native")]
pub(crate) struct Generator(Mutex<generate::Generator>, Option<Tokenizer>);

#[pymethods]
impl Generator {
    #[new]
    fn new(
        py: Python<'_>,
        path: PathBuf,
        options: Fields<'_>,
        context: Option<usize>,
        has_text: bool,
    ) -> Result<Self> {
        let compile = move |options: popfit::Options| {
            let model = LanguageModel::open(path)?;
            let tokenizer = has_text.then(|| model.tokenizer()).transpose()?;
            let len = model.context(context)?;
            let options = options.reserve(tokenizer.as_ref().map_or(0, |own| own.memory_bytes(len)));
            Ok(Self(model.generator(&options, context)?.into(), tokenizer))
        };
        let options = options.options()?;
        Ok(detached(py, || interruptible(options, compile))?)
    }

    fn generate(
        &self,
        py: Python<'_>,
        prompt: Prompt,
        sampling: Sampling,
        on_text: Option<Py<PyAny>>,
    ) -> Result<Reply> {
        exclusively(py, &self.0, |generator| {
            let prompt = match (prompt, &self.1) {
                (Prompt::Tokens(tokens), _) => tokens,
                (Prompt::Text(text), Some(tokenizer)) => {
                    tokenizer.encode_within(&text, generator.context())?
                }
                (Prompt::Text(_), None) => {
                    return Err(InputError::new_err("without its tokeniser it takes only tokens").into());
                }
            };
            let (mut stream, mut text) =
                (self.1.as_ref().map(|own| own.stream_after(&prompt)), String::new());
            let generated = generator.generate::<Failure>(&prompt, &sampling.settings(), |token| {
                show(
                    &stream.as_mut().map_or(Ok(String::new()), |stream| stream.push(token))?,
                    &mut text,
                    on_text.as_ref(),
                )
            })?;
            stream.into_iter().try_for_each(|stream| show(&stream.finish()?, &mut text, on_text.as_ref()))?;
            Ok(Reply::new(generated, self.1.is_some().then_some(text)))
        })
    }
}

#[pyclass(frozen, module = "popfit._native")]
pub(crate) struct Chat(Mutex<generate::Chat>);

#[pymethods]
impl Chat {
    #[new]
    fn new(
        py: Python<'_>,
        path: PathBuf,
        options: Fields<'_>,
        context: Option<usize>,
        system: Option<String>,
    ) -> Result<Self> {
        let (options, compile) = (options.options()?, move |options| {
            LanguageModel::open(path)?.chat(&options, context, system.as_deref())
        });
        Ok(Self(detached(py, || interruptible(options, compile))?.into()))
    }

    fn say(
        &self,
        py: Python<'_>,
        message: &str,
        sampling: Sampling,
        on_text: Option<Py<PyAny>>,
    ) -> Result<Reply> {
        exclusively(py, &self.0, |chat| {
            let mut text = String::new();
            let generated =
                chat.say(message, &sampling.settings(), |piece| show(piece, &mut text, on_text.as_ref()))?;
            Ok(Reply::new(generated, Some(text)))
        })
    }
}
