//! Text from a language model as it is published: an ONNX decoder with past and present, in Optimum's folder or
//! ONNX Runtime GenAI's.
//!
//! ```no_run
//! use popfit::Options;
//! use popfit::generate::{LanguageModel, Settings};
//!
//! let model = LanguageModel::open("smollm2")?;
//! let (tokenizer, mut generator) = (model.tokenizer()?, model.generator(&Options::default(), None)?);
//! let prompt = tokenizer.encode("The lighthouse")?;
//! let mut text = tokenizer.stream_after(&prompt);
//! generator.generate(&prompt, &Settings::default().max_new(50), |token| {
//!     print!("{}", text.push(token)?);
//!     Ok::<_, popfit::Error>(())
//! })?;
//! println!("{}", text.finish()?);
//! # Ok::<(), popfit::Error>(())
//! ```
//!
//! One plan serves the prompt and each new token. The cache grows in place, a long prompt goes through in chunks, and
//! only the last position's logits are computed.

mod chat;
mod decoder;
mod folder;
mod generator;
mod sampling;
mod tokenizer;

use std::path::Path;

pub use chat::Chat;
pub use generator::{Generated, Generator, Stop};
pub use sampling::Settings;
pub use tokenizer::{TextStream, Tokenizer};

use crate::model::Source;
use crate::{Error, Explanation, Model, Options, SaveReport, check_destinations};
use decoder::Decoder;
use folder::{Folder, bad_file};

/// What a saved program calls its context.
const CONTEXT: &str = "context";

/// A published language model, before it is compiled.
#[derive(Debug)]
pub struct LanguageModel {
    folder: Folder,
    model: Model,
    /// The context that a saved program was compiled for.
    saved_context: Option<usize>,
}

impl LanguageModel {
    /// The context unless another is asked for, or the model's own is shorter.
    pub const DEFAULT_CONTEXT: usize = 2048;

    /// Opens a model's folder, one of several ONNX files in it, or a program that was [saved](Self::save) from it.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let named = path.is_file().then(|| Model::open(path)).transpose()?;
        if let Some(Source::Saved(saved)) = named.as_ref().map(|model| model.source.clone()) {
            let context = saved
                .file
                .attached_value(CONTEXT)?
                .filter(|context| (2..=i32::MAX as usize).contains(context));
            let context = context
                .ok_or_else(|| bad_file(path, "it was not compiled from a language model's folder"))?;
            let (folder, model) =
                (Folder::within(path, saved.file.clone())?, named.expect("it has a source"));
            return Ok(Self { folder, model, saved_context: Some(context) });
        }
        let folder = Folder::open(path)?;
        Ok(Self { model: named.map_or_else(|| Model::open(&folder.model), Ok)?, folder, saved_context: None })
    }

    /// The model itself.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// Compiles it as [`generator`](Self::generator) does, and saves it with its settings and its tokeniser in one file.
    ///
    /// A [limit](Options::memory_limit) leaves room for the tokeniser if it can, and the report says if it cannot.
    pub fn save(
        &self,
        path: impl AsRef<Path>,
        options: &Options,
        context: Option<usize>,
    ) -> Result<SaveReport, Error> {
        if self.saved_context.is_some() {
            return Err(Error::NeedsModel("planned for another context".into()));
        }
        let (path, (options, context)) = (path.as_ref(), self.options(options, context)?);
        let (sources, files) = (Vec::from_iter(self.folder.paths()), self.folder.files()?);
        check_destinations(&[path], &Vec::from_iter(sources.iter().map(|source| source.as_path())))?;
        let save = |options: &Options| {
            self.model.save_with(path, &[("main", options)], &|file| {
                files.iter().try_for_each(|(name, text)| file.attach(*name, text.as_bytes()))?;
                file.attach_value(CONTEXT, &context)
            })
        };
        let (mut report, lacking) = self.with_room_for_text(&options, context, save)?;
        report.limit_for_text = lacking;
        Ok(report)
    }

    /// Plans it as [`save`](Self::save) would, and says where its memory would go.
    pub fn explain(&self, options: &Options, context: Option<usize>) -> Result<Explanation, Error> {
        let (options, context) = self.options(options, context)?;
        Ok(self.with_room_for_text(&options, context, |options| self.model.explain(options))?.0)
    }

    /// Plans with room for the tokeniser. Failing that it plans without, and also gives a limit that has room for both.
    fn with_room_for_text<T>(
        &self,
        options: &Options,
        context: usize,
        plan: impl Fn(&Options) -> Result<T, Error>,
    ) -> Result<(T, Option<usize>), Error> {
        // A saved program may have a limit of its own.
        let may_be_limited = options.memory_limit.is_some() || self.saved_context.is_some();
        let tokenizer = may_be_limited.then(|| self.tokenizer().ok()).flatten();
        let text_bytes = tokenizer.map_or(0, |tokenizer| tokenizer.memory_bytes(context));
        match plan(&options.clone().reserve(text_bytes)) {
            Err(Error::DoesNotFit { least, .. }) if text_bytes > 0 => {
                Ok((plan(options)?, Some(least.total())))
            }
            outcome => Ok((outcome?, None)),
        }
    }

    /// The context that it has if this one is asked for.
    pub fn context(&self, asked: Option<usize>) -> Result<usize, Error> {
        let most = self.saved_context.or(self.max_context()).unwrap_or(i32::MAX as usize);
        match asked.or(self.saved_context).unwrap_or(Self::DEFAULT_CONTEXT.min(most)) {
            context if (2..=most).contains(&context) => Ok(context),
            context => Err(Error::BadValue(format!(
                "the context must be from 2 to {most} tokens for this model, not {context}"
            ))),
        }
    }

    /// The options that it is compiled with, and its context.
    fn options(&self, options: &Options, context: Option<usize>) -> Result<(Options, usize), Error> {
        let context = self.context(context)?;
        let vocabulary =
            self.folder.number(&["/model/vocab_size", "/vocab_size", "/text_config/vocab_size"]).unwrap_or(0);
        let options = options.clone().reserve(Generator::memory_bytes(vocabulary, context));
        match self.saved_context {
            Some(_) => Ok((options, context)),
            None => Ok((Decoder::options(&self.model, &self.folder, options, context)?, context)),
        }
    }

    /// The most tokens that the model was made for, if its configuration says.
    pub fn max_context(&self) -> Option<usize> {
        self.folder.number(&[
            "/model/context_length",
            "/max_position_embeddings",
            "/n_positions",
            "/text_config/max_position_embeddings",
        ])
    }

    /// Reads its `tokenizer.json`.
    pub fn tokenizer(&self) -> Result<Tokenizer, Error> {
        Tokenizer::open(&self.folder)
    }

    /// Compiles it for texts of up to `context` tokens, with the threads, the budget and the seed of the options.
    pub fn generator(self, options: &Options, context: Option<usize>) -> Result<Generator, Error> {
        let (options, context) = self.options(options, context)?;
        let compiled = self.model.into_compiled(&options)?;
        Generator::new(
            &compiled,
            Decoder::new(&compiled, &self.folder, context),
            self.folder.end_tokens(),
            context,
        )
    }

    /// Starts a conversation by the model's chat template, perhaps with a message from the system.
    pub fn chat(
        self,
        options: &Options,
        context: Option<usize>,
        system: Option<&str>,
    ) -> Result<Chat, Error> {
        let tokenizer = self.tokenizer()?;
        let options = options.clone().reserve(tokenizer.memory_bytes(self.context(context)?));
        Chat::new(&self.folder.clone(), tokenizer, || self.generator(&options, context), system)
    }
}
