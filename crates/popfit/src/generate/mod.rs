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

use crate::{Error, Model, Options};
use decoder::Decoder;
use folder::Folder;

/// A published language model, before it is compiled.
#[derive(Debug)]
pub struct LanguageModel {
    folder: Folder,
    model: Model,
}

impl LanguageModel {
    /// The context unless another is asked for, or the model's own is shorter.
    pub const DEFAULT_CONTEXT: usize = 2048;

    /// Opens a model's folder, or one of several ONNX files in it.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let folder = Folder::open(path.as_ref())?;
        Ok(Self { model: Model::open(&folder.model)?, folder })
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
        let most = self.max_context().unwrap_or(i32::MAX as usize);
        let context = context.unwrap_or(Self::DEFAULT_CONTEXT.min(most));
        if !(2..=most).contains(&context) {
            return Err(Error::BadValue(format!(
                "the context must be from 2 to {most} tokens for this model, not {context}"
            )));
        }
        let (decoder, options) = Decoder::new(&self.model, &self.folder, options.clone(), context)?;
        Generator::new(&self.model.into_compiled(&options)?, decoder, self.folder.end_tokens(), context)
    }

    /// Starts a conversation by the model's chat template, perhaps with a message from the system.
    pub fn chat(
        self,
        options: &Options,
        context: Option<usize>,
        system: Option<&str>,
    ) -> Result<Chat, Error> {
        Chat::new(&self.folder.clone(), self.tokenizer()?, || self.generator(options, context), system)
    }
}
