//! Text to tokens and back.

use std::fmt;

use tokenizers::{
    DecodeStream, DecoderWrapper, ModelWrapper, NormalizerWrapper, PostProcessorWrapper, PreTokenizerWrapper,
};

use super::folder::{Folder, bad_file};
use crate::Error;

/// Whether a token starts with a space, or ends a character, depends on no more than so many before it.
const CONTEXT_TOKENS: usize = 4;

/// A model's `tokenizer.json`.
pub struct Tokenizer(tokenizers::Tokenizer);

/// Turns tokens into text as they come.
pub struct TextStream<'a>(
    DecodeStream<
        'a,
        ModelWrapper,
        NormalizerWrapper,
        PreTokenizerWrapper,
        PostProcessorWrapper,
        DecoderWrapper,
    >,
);

fn refusal(cause: tokenizers::Error) -> Error {
    Error::BadValue(format!("the tokeniser failed: {cause}"))
}

impl Tokenizer {
    pub(super) fn open(folder: &Folder) -> Result<Self, Error> {
        let path = folder.root.join("tokenizer.json");
        let mut own = tokenizers::Tokenizer::from_file(&path).map_err(|cause| bad_file(&path, cause))?;
        // A file may keep these from training, and they would change a prompt silently.
        own.with_padding(None).with_truncation(None).map_err(refusal)?;
        Ok(Self(own))
    }

    /// The tokens of a prompt, with any that the model wants before it.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>, Error> {
        self.encode_with(text, true)
    }

    pub(super) fn encode_with(&self, text: &str, adds_special: bool) -> Result<Vec<u32>, Error> {
        Ok(self.0.encode_fast(text, adds_special).map_err(refusal)?.get_ids().into())
    }

    pub(super) fn token(&self, text: &str) -> Option<u32> {
        self.0.token_to_id(text)
    }

    /// A stream of the text that follows a prompt. Special tokens give none.
    pub fn stream_after(&self, prompt: &[u32]) -> Result<TextStream<'_>, Error> {
        let mut stream = TextStream(self.0.decode_stream(true));
        prompt[prompt.len().saturating_sub(CONTEXT_TOKENS)..]
            .iter()
            .try_for_each(|&token| stream.push(token).map(drop))?;
        Ok(stream)
    }
}

impl TextStream<'_> {
    /// The text that a token completes. It is empty in the middle of a character.
    pub fn push(&mut self, token: u32) -> Result<String, Error> {
        Ok(self.0.step(token).map_err(refusal)?.unwrap_or_default())
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokenizer").field("tokens", &self.0.get_vocab_size(true)).finish()
    }
}

impl fmt::Debug for TextStream<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TextStream").finish_non_exhaustive()
    }
}
