//! A compiled decoder with its cache.

use std::time::Instant;

use ir_core::{DType, bf16, f16};

use super::decoder::Decoder;
use super::sampling::{Sampler, Settings};
use crate::{Compiled, Error, Instance};

/// A compiled decoder with the cache of the text that it last saw.
#[derive(Debug)]
pub struct Generator {
    compiled: Compiled,
    instance: Instance<'static>,
    decoder: Decoder,
    sampler: Sampler,
    pub(super) end_tokens: Vec<u32>,
    context: usize,
    /// The tokens that the cache holds.
    cached: Vec<u32>,
    /// The logits, if the model gives them in half precision.
    widened: Vec<f32>,
}

/// Why generating stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The last token ends the text.
    End,
    /// There are as many new tokens as were asked for.
    MaxNew,
    /// The context has no room for another.
    ContextFull,
}

/// What one call generated.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Generated {
    /// The new tokens.
    pub tokens: Vec<u32>,
    /// Why there are no more.
    pub stop: Stop,
    /// How many of the prompt's tokens had to be run. The cache held the others.
    pub prompt_tokens: usize,
    /// The time up to the first new token.
    pub prompt_seconds: f64,
    /// The time for the others.
    pub generate_seconds: f64,
}

impl Generator {
    pub(super) fn new(
        compiled: &Compiled,
        decoder: Decoder,
        end_tokens: Vec<u32>,
        context: usize,
    ) -> Result<Self, Error> {
        let (instance, sampler) = (compiled.instance()?, Sampler::new(compiled.0.seed));
        Ok(Self {
            compiled: compiled.clone(),
            instance,
            decoder,
            sampler,
            end_tokens,
            context,
            cached: Vec::with_capacity(context),
            widened: Vec::new(),
        })
    }

    /// The most that it holds beside its model: the logits as they are widened and sorted, and lists of tokens.
    pub(super) fn memory_bytes(vocabulary: usize, context: usize) -> usize {
        vocabulary.saturating_mul(16).saturating_add(context.saturating_mul(32))
    }

    /// The compiled decoder, which has the sizes of the arena and the weights.
    pub fn compiled(&self) -> &Compiled {
        &self.compiled
    }

    /// The most tokens of a prompt and what follows it, together.
    pub fn context(&self) -> usize {
        self.context
    }

    /// The logits of the token that follows a text. Only what differs from the last text is run.
    pub fn logits(&mut self, text: &[u32]) -> Result<&[f32], Error> {
        let kept = self.rewind_to(text)?;
        self.extend(&text[kept..])?;
        last_logits(&self.compiled, &self.instance, &self.decoder.logits, &mut self.widened)
    }

    /// Continues a prompt, and shows each new token to `on_token` as it comes. An error from that stops it.
    ///
    /// The cache is kept for as much of the prompt as begins like the last text.
    pub fn generate<E: From<Error>>(
        &mut self,
        prompt: &[u32],
        settings: &Settings,
        mut on_token: impl FnMut(u32) -> Result<(), E>,
    ) -> Result<Generated, E> {
        settings.check()?;
        if prompt.len() >= self.context {
            return Err(Error::ContextFull { context: self.context, needed: prompt.len() + 1 }.into());
        }
        let (start, kept) = (Instant::now(), self.rewind_to(prompt)?);
        let (room, most) = (self.context - prompt.len(), settings.max_new.unwrap_or(usize::MAX));
        let (mut tokens, mut first) = (Vec::with_capacity(room.min(most)), None);
        let stop = loop {
            match tokens.last() {
                Some(last) if !settings.ignores_end && self.end_tokens.contains(last) => break Stop::End,
                _ if tokens.len() == most => break Stop::MaxNew,
                _ if tokens.len() == room => break Stop::ContextFull,
                Some(&last) => self.extend(&[last])?,
                None => self.extend(&prompt[kept..])?,
            }
            let logits =
                last_logits(&self.compiled, &self.instance, &self.decoder.logits, &mut self.widened)?;
            let token = self.sampler.choose(logits, settings)?;
            first.get_or_insert_with(|| start.elapsed());
            tokens.push(token);
            on_token(token)?;
        };
        let (prompt_seconds, prompt_tokens) = (first.unwrap_or_default().as_secs_f64(), prompt.len() - kept);
        Ok(Generated {
            tokens,
            stop,
            prompt_tokens,
            prompt_seconds,
            generate_seconds: start.elapsed().as_secs_f64() - prompt_seconds,
        })
    }

    /// Drops what a text does not share with the cache, and at least its last token. Says how many tokens are left.
    fn rewind_to(&mut self, text: &[u32]) -> Result<usize, Error> {
        let (_, before) =
            text.split_last().ok_or_else(|| Error::BadValue("the prompt has no tokens".into()))?;
        if text.len() > self.context {
            return Err(Error::ContextFull { context: self.context, needed: text.len() });
        }
        let mut shared = before.iter().zip(&self.cached).take_while(|(a, b)| a == b).count();
        // A recurrent state cannot go back.
        if shared == 0 || (shared < self.cached.len() && !self.instance.shorten_states(shared)?) {
            self.instance.reset_states();
            shared = 0;
        }
        self.cached.truncate(shared);
        Ok(shared)
    }

    fn extend(&mut self, tokens: &[u32]) -> Result<(), Error> {
        for chunk in tokens.chunks(self.decoder.chunk) {
            let outcome = self
                .decoder
                .feed(&mut self.instance, chunk, self.cached.len())
                .and_then(|()| self.instance.run());
            // A run that fails may have changed the cache halfway.
            outcome.inspect_err(|_| self.cached.clear())?;
            self.cached.extend(chunk);
        }
        Ok(())
    }
}

fn last_logits<'a>(
    compiled: &Compiled,
    instance: &'a Instance<'_>,
    name: &str,
    widened: &'a mut Vec<f32>,
) -> Result<&'a [f32], Error> {
    widened.clear();
    match compiled.outputs().find(|(own, _)| *own == name).map(|(_, ty)| ty.dtype) {
        Some(DType::F16) => widened.extend(instance.output::<f16>(name)?.iter().map(|logit| logit.to_f32())),
        Some(DType::BF16) => {
            widened.extend(instance.output::<bf16>(name)?.iter().map(|logit| logit.to_f32()))
        }
        _ => return instance.output(name),
    }
    Ok(widened)
}
