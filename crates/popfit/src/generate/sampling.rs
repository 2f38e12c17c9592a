//! Choosing the next token from its logits.

use crate::Error;

/// How text is generated. By default it takes the likeliest token each time, until the text ends or the context is full.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Settings {
    pub(super) max_new: Option<usize>,
    pub(super) ignores_end: bool,
    temperature: Option<f32>,
    top_p: Option<f32>,
}

impl Settings {
    /// Stops after this many tokens.
    pub fn max_new(self, tokens: usize) -> Self {
        Self { max_new: Some(tokens), ..self }
    }

    /// Goes on after a token that ends the text.
    pub fn ignore_end(self) -> Self {
        Self { ignores_end: true, ..self }
    }

    /// Draws each token at random, from the logits divided by this. Zero takes the likeliest.
    pub fn temperature(self, temperature: f32) -> Self {
        Self { temperature: Some(temperature), ..self }
    }

    /// Draws each token at random, from the fewest likeliest whose probabilities add up to this.
    pub fn top_p(self, top_p: f32) -> Self {
        Self { top_p: Some(top_p), ..self }
    }

    /// Refuses a temperature or a share that means nothing.
    pub fn check(&self) -> Result<(), Error> {
        match (self.temperature.unwrap_or(1.0), self.top_p.unwrap_or(1.0)) {
            (own, _) if !(0.0..f32::INFINITY).contains(&own) => {
                Err(Error::BadValue(format!("the temperature must be zero or more, not {own}")))
            }
            (_, own) if !(own > 0.0 && own <= 1.0) => {
                Err(Error::BadValue(format!("top-p must be above 0 and at most 1, not {own}")))
            }
            _ => Ok(()),
        }
    }
}

#[derive(Debug)]
pub(super) struct Sampler {
    random: fastrand::Rng,
    /// Each token's weight, and the token.
    odds: Vec<(f32, u32)>,
}

impl Sampler {
    pub(super) fn new(seed: u64) -> Self {
        Self { random: fastrand::Rng::with_seed(seed), odds: Vec::new() }
    }

    pub(super) fn choose(&mut self, logits: &[f32], settings: &Settings) -> Result<u32, Error> {
        let (most, has_nan) = logits.iter().fold((f32::NEG_INFINITY, false), |(most, has_nan), &own| {
            (if own > most { own } else { most }, has_nan | own.is_nan())
        });
        let best = logits.iter().position(|&own| own == most).filter(|_| most.is_finite() && !has_nan);
        let best =
            best.ok_or_else(|| Error::BadValue("the model's logits are not finite numbers".into()))? as u32;
        let Some(temperature) = settings.temperature.or(settings.top_p.map(|_| 1.0)).filter(|&own| own > 0.0)
        else {
            return Ok(best);
        };
        self.odds.clear();
        self.odds.extend(logits.iter().map(|own| ((own - most) / temperature).exp()).zip(0..));
        let sum = |odds: &[(f32, u32)]| odds.iter().map(|&(weight, _)| f64::from(weight)).sum::<f64>();
        let mut total = sum(&self.odds);
        if let Some(share) = settings.top_p.map(f64::from).filter(|&share| share < 1.0) {
            // All that are this unlikely together fall short of what is left out, so they need no sorting.
            let least = total * (1.0 - share) / logits.len() as f64;
            self.odds.retain(|&(weight, token)| f64::from(weight) >= least || token == best);
            self.odds.sort_unstable_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
            let kept = reaching(&self.odds, total * share) + 1;
            self.odds.truncate(kept);
            total = sum(&self.odds);
        }
        Ok(self
            .odds
            .get(reaching(&self.odds, total * (1.0 - self.random.f64())))
            .map_or(best, |&(_, token)| token))
    }
}

/// The first position at which the weights so far come to `mark`.
fn reaching(odds: &[(f32, u32)], mut mark: f64) -> usize {
    let is_short = |&&(weight, _): &&(f32, u32)| {
        mark -= f64::from(weight);
        mark > 0.0
    };
    odds.iter().take_while(is_short).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How often each token is drawn, in hundredths.
    fn shares(settings: &Settings) -> [u32; 4] {
        let (logits, mut sampler, mut counts) =
            ([0.1f32, 0.5, 0.0, 0.4].map(f32::ln), Sampler::new(1), [0; 4]);
        (0..100_000).for_each(|_| counts[sampler.choose(&logits, settings).unwrap() as usize] += 1);
        counts.map(|count| (count + 500) / 1000)
    }

    #[test]
    fn tokens_are_drawn_by_their_probabilities() {
        assert_eq!(shares(&Settings::default()), [0, 100, 0, 0]);
        assert_eq!(shares(&Settings::default().temperature(0.0)), [0, 100, 0, 0]);
        assert_eq!(shares(&Settings::default().temperature(1.0)), [10, 50, 0, 40]);
        assert_eq!(shares(&Settings::default().temperature(2.0)), [19, 43, 0, 38]);
        assert_eq!(shares(&Settings::default().top_p(0.45)), [0, 100, 0, 0]);
        assert_eq!(shares(&Settings::default().top_p(0.8).temperature(2.0)), [0, 53, 0, 47]);
    }

    #[test]
    fn logits_with_a_nan_are_refused() {
        assert!(Sampler::new(0).choose(&[1.0, f32::NAN], &Settings::default()).is_err());
    }
}
