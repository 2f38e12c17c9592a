//! Text from a language model.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use popfit::generate::{self, LanguageModel, Settings, Tokenizer};
use pyo3::prelude::*;

use crate::detached::{detached, interruptible};
use crate::error::{Failure, InputError, Result};
use crate::options::Fields;
use crate::stream::Stream;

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

#[pyclass(frozen, module = "popfit._native")]
pub(crate) struct Generator(Arc<Mutex<(generate::Generator, Option<Tokenizer>)>>);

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
            Ok(Self(Arc::new((model.generator(&options, context)?, tokenizer).into())))
        };
        let options = options.options()?;
        Ok(detached(py, || interruptible(options, compile))?)
    }

    fn generate(&self, py: Python<'_>, prompt: Prompt, sampling: Sampling) -> Result<Stream> {
        Stream::start(py, &self.0, move |(generator, tokenizer), show| {
            let prompt = match (prompt, &*tokenizer) {
                (Prompt::Tokens(tokens), _) => tokens,
                (Prompt::Text(text), Some(tokenizer)) => {
                    tokenizer.encode_within(&text, generator.context())?
                }
                (Prompt::Text(_), None) => {
                    return Err(InputError::new_err("without its tokeniser it takes only tokens").into());
                }
            };
            let mut text = tokenizer.as_ref().map(|own| own.stream_after(&prompt));
            let generated = generator.generate::<Failure>(&prompt, &sampling.settings(), |token| {
                show(&text.as_mut().map_or(Ok(String::new()), |text| text.push(token))?)
            })?;
            text.into_iter().try_for_each(|text| show(&text.finish()?)).map(|()| generated)
        })
    }
}

#[pyclass(frozen, module = "popfit._native")]
pub(crate) struct Chat(Arc<Mutex<generate::Chat>>);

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
        Ok(Self(Arc::new(detached(py, || interruptible(options, compile))?.into())))
    }

    fn say(&self, py: Python<'_>, message: String, sampling: Sampling) -> Result<Stream> {
        Stream::start(py, &self.0, move |chat, show| chat.say(&message, &sampling.settings(), show))
    }
}
