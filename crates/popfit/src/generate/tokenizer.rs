//! Text to tokens and back.

use std::fmt;

use super::folder::{Folder, bad_file};
use crate::Error;

/// A model's `tokenizer.json`.
pub struct Tokenizer(tokenizers::Tokenizer);

/// Turns tokens into text as they come.
pub struct TextStream<'a> {
    tokenizer: &'a tokenizers::Tokenizer,
    /// Those of the last piece of text, which decide whether the next starts with a space, and then those held back.
    tokens: Vec<u32>,
    /// How many are of the last piece.
    shown: usize,
}

fn refusal(cause: tokenizers::Error) -> Error {
    Error::BadValue(format!("the tokeniser failed: {cause}"))
}

impl Tokenizer {
    pub(super) fn open(folder: &Folder) -> Result<Self, Error> {
        let path = folder.root.join("tokenizer.json");
        let text = folder
            .read("tokenizer.json")?
            .ok_or_else(|| bad_file(&path, "there is no such file, so only tokens can be given"))?;
        let mut own: tokenizers::Tokenizer = text.parse().map_err(|cause| bad_file(&path, cause))?;
        // A file may keep these from training, and they would change a prompt silently.
        own.with_padding(None).with_truncation(None).map_err(refusal)?;
        Ok(Self(own))
    }

    /// About the memory that it takes with a text that fills a context, to [reserve](crate::Options::reserve) under a limit.
    pub fn memory_bytes(&self, context: usize) -> usize {
        const PER_ENTRY: usize = 512;
        const PER_TOKEN_OF_TEXT: usize = 2 << 10;
        (self.0.get_vocab_size(false) * PER_ENTRY).saturating_add(context.saturating_mul(PER_TOKEN_OF_TEXT))
    }

    /// The tokens of a prompt, with any that the model wants before it.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>, Error> {
        self.encode_with(text, true)
    }

    /// The same, but a text that is far too long for a context is refused by its beginning. Encoding takes over a hundred
    /// times a text's size.
    pub fn encode_within(&self, text: &str, context: usize) -> Result<Vec<u32>, Error> {
        self.check_length(text, context).and_then(|()| self.encode(text))
    }

    pub(super) fn check_length(&self, text: &str, context: usize) -> Result<(), Error> {
        /// The cut may part a word that would have been one token.
        const AT_THE_CUT: usize = 64;
        let mut len = context.saturating_add(AT_THE_CUT).saturating_mul(2);
        while len < text.len() {
            let needed = self
                .encode_with(&text[..text.floor_char_boundary(len)], false)?
                .len()
                .saturating_sub(AT_THE_CUT);
            if needed > context {
                return Err(Error::ContextFull { context, needed }.with_context("", " or more"));
            }
            len = len.saturating_add(len / 2);
        }
        Ok(())
    }

    pub(super) fn encode_with(&self, text: &str, adds_special: bool) -> Result<Vec<u32>, Error> {
        Ok(self.0.encode_fast(text, adds_special).map_err(refusal)?.get_ids().into())
    }

    pub(super) fn token(&self, text: &str) -> Option<u32> {
        self.0.token_to_id(text)
    }

    /// A stream of the text that follows a prompt. Special tokens give none.
    pub fn stream_after(&self, prompt: &[u32]) -> TextStream<'_> {
        TextStream { tokenizer: &self.0, tokens: prompt.into(), shown: prompt.len() }
    }
}

impl TextStream<'_> {
    /// The text that a token completes. It is empty in the middle of a character.
    pub fn push(&mut self, token: u32) -> Result<String, Error> {
        self.tokens.push(token);
        let piece = self.held_back()?;
        if piece.is_empty() || piece.ends_with(char::REPLACEMENT_CHARACTER) {
            return Ok(String::new());
        }
        self.tokens.drain(..self.shown);
        self.shown = self.tokens.len();
        Ok(piece)
    }

    /// The text that is left after the last token, if that ends no character.
    pub fn finish(self) -> Result<String, Error> {
        self.held_back()
    }

    fn held_back(&self) -> Result<String, Error> {
        let decode = |tokens| self.tokenizer.decode(tokens, true).map_err(refusal);
        let (old, new) = (decode(&self.tokens[..self.shown])?, decode(&self.tokens)?);
        let shared = old.chars().zip(new.chars()).take_while(|(a, b)| a == b).count();
        Ok(new.chars().skip(shared).collect())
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_neither_repeats_nor_loses_a_broken_character() {
        let json = r#"{"version": "1.0", "added_tokens": [], "decoder": {"type": "ByteFallback"},
            "model": {"type": "BPE", "merges": [], "vocab": {"a": 0, "<0xC3>": 1, "<0xA9>": 2, "\ufffd": 3}}}"#;
        let tokenizer = Tokenizer(json.parse().unwrap());
        let mut stream = tokenizer.stream_after(&[0, 3]);
        assert_eq!([0, 1, 2, 0, 3].map(|token| stream.push(token).unwrap()), ["a", "", "é", "a", ""]);
        assert_eq!(stream.finish().unwrap(), "\u{fffd}");
    }
}
