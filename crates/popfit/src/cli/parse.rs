//! Options' values, as people type them.

use std::ffi::OsStr;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use crate::{SimdLevel, npz};
use anyhow::{Context, Result};
use clap::ValueEnum;
use clap::builder::{EnumValueParser, PossibleValue, TypedValueParser};

use crate::cli::literal::Literal;

/// What one use of an option gives: `NAME=VALUE`, or several with commas between.
pub(crate) type List<T> = Vec<(String, T)>;

/// One of some words, in any letter case, and with or without the hyphens or underscores in it.
#[derive(Clone)]
pub(crate) struct Choice<E: ValueEnum + Send + Sync + 'static>(EnumValueParser<E>);

impl<E: ValueEnum + Send + Sync> Choice<E> {
    pub(crate) fn new() -> Self {
        Self(EnumValueParser::new())
    }
}

impl<E: ValueEnum + Send + Sync> TypedValueParser for Choice<E> {
    type Value = E;

    fn parse_ref(
        &self,
        command: &clap::Command,
        arg: Option<&clap::Arg>,
        text: &OsStr,
    ) -> Result<E, clap::Error> {
        let typed = folded(&text.to_string_lossy());
        let is_meant =
            |choice: &&E| choice.to_possible_value().is_some_and(|own| folded(own.get_name()) == typed);
        E::value_variants()
            .iter()
            .find(is_meant)
            .cloned()
            .map_or_else(|| self.0.parse_ref(command, arg, text), Ok)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        self.0.possible_values()
    }
}

fn folded(word: &str) -> String {
    word.to_lowercase().replace(['-', '_', ' '], "")
}

pub(crate) fn simd(text: &str) -> Result<SimdLevel> {
    Ok(folded(text).parse().or_else(|_| text.parse())?)
}

pub(crate) fn unbracketed(text: &str) -> &str {
    text.trim().trim_matches(['[', ']', '(', ')'])
}

/// Names and values may hold commas too, so a comma starts an item only if there is a `=` on each side of it.
fn list<T>(text: &str, item: impl Fn(&str) -> Result<(String, T)>) -> Result<List<T>> {
    let (mut items, mut start) = (Vec::new(), 0);
    for (at, _) in text.match_indices(',') {
        let next = text[at + 1..].split(',').next().unwrap_or_default();
        if text[start..at].contains('=') && next.contains('=') {
            items.push(&text[start..at]);
            start = at + 1 + next.len() - next.trim_start().len();
        }
    }
    items.push(&text[start..]);
    items.into_iter().map(item).collect()
}

/// The same where a value is plain to see, so that a name with both a `=` and a comma still serves alone.
fn list_or_one<T>(text: &str, item: impl Fn(&str) -> Result<(String, T)>) -> Result<List<T>> {
    list(text, &item).or_else(|error| item(text).map(|one| vec![one]).map_err(|_| error))
}

/// One size, or `LOW..HIGH` with both ends.
fn sizes(text: &str) -> Option<RangeInclusive<usize>> {
    let (low, high) = text.split_once("..").unwrap_or((text, text));
    Some(low.trim().parse().ok()?..=high.trim().parse().ok()?)
}

pub(crate) fn dims(text: &str) -> Result<List<RangeInclusive<usize>>> {
    list_or_one(&text.replace("..=", ".."), |text| {
        let (name, size) = text.rsplit_once('=').context("expected NAME=SIZE")?;
        Ok((
            name.into(),
            sizes(size.trim().trim_end_matches(','))
                .context("expected a whole number, or a range such as 1..512")?,
        ))
    })
}

pub(crate) fn shapes(text: &str) -> Result<List<Vec<RangeInclusive<usize>>>> {
    list_or_one(&text.replace("..=", ".."), |text| {
        let (name, dims) = text.rsplit_once('=').context("expected NAME=1x128")?;
        let dims = unbracketed(dims).split_terminator(['x', 'X', '×', ',']).map(sizes);
        Ok((
            name.into(),
            dims.collect::<Option<_>>()
                .context("expected whole numbers, as in 1x128, or ranges, as in 1x1..128")?,
        ))
    })
}

pub(crate) fn chunks(text: &str) -> Result<List<(isize, usize)>> {
    list_or_one(text, |text| {
        let parts = text.rsplit_once('=').and_then(|(name, cut)| Some((name, cut.split_once(':')?)));
        let parsed = parts.and_then(|(name, (axis, len))| {
            Some((name.into(), (axis.trim().parse().ok()?, len.trim().parse().ok()?)))
        });
        parsed.context("expected NAME=AXIS:SIZE, as in audio=1:512")
    })
}

/// Named so that clap takes the list for one value.
pub(crate) type Tokens = Vec<u32>;

pub(crate) fn tokens(text: &str) -> Result<Tokens> {
    let words = unbracketed(text).split([',', ' ']).filter(|word| !word.is_empty());
    words
        .map(|word| {
            word.parse().with_context(|| format!("{word:?} is no token; expected numbers, as in 1,2,3"))
        })
        .collect()
}

pub(crate) fn states(text: &str) -> Result<List<String>> {
    list(text, |text| {
        text.split_once('=').map(|(output, input)| (output.into(), input.into())).context("expected OUT=IN")
    })
}

/// What `--input` gives to an input.
#[derive(Clone)]
pub(crate) enum InputValue {
    File(PathBuf),
    Literal(Literal),
}

impl InputValue {
    pub(crate) fn file(&self) -> Option<&PathBuf> {
        if let Self::File(path) = self { Some(path) } else { None }
    }
}

pub(crate) fn inputs(text: &str) -> Result<List<InputValue>> {
    let named = |name: &str, value| (name.to_owned(), value);
    // Names and paths may both hold `=`, so the cut is where a file follows.
    let file = |text: &str| {
        let cuts = text.match_indices('=').map(|(at, _)| (&text[..at], &text[at + 1..]));
        let is_file = |path: &str| Path::new(path).metadata().is_ok_and(|found| !found.is_dir());
        let (name, path) = cuts.chain([(npz::UNNAMED, text)]).find(|(_, path)| is_file(path))?;
        Some(named(name, InputValue::File(path.into())))
    };
    let item = |text: &str| {
        if let Some(file) = file(text) {
            return Ok(file);
        }
        let (name, value) = text.rsplit_once('=').unwrap_or((npz::UNNAMED, text));
        if let Some(literal) = Literal::parse(value)? {
            return Ok(named(name, InputValue::Literal(literal)));
        }
        // Reading it will say that there is no such file.
        let (name, path) = text.split_once('=').unwrap_or((npz::UNNAMED, text));
        Ok(named(name, InputValue::File(path.into())))
    };
    let is_missing = |(_, value): &(_, InputValue)| value.file().is_some_and(|path| !path.exists());
    let listed = list(text, item);
    match file(text) {
        Some(one) if !listed.as_ref().is_ok_and(|items| !items.iter().any(is_missing)) => Ok(vec![one]),
        _ => listed,
    }
}
