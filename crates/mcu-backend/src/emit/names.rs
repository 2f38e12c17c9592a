//! A model's names as identifiers and in comments, where they must stay text.

use std::collections::BTreeSet;

/// Rust's keywords, and the names that Cargo refuses for a package or that the emitted crate has a use for.
const RESERVED: &str = "abstract alloc as async await become box break build const continue core crate deps do dyn else enum examples extern false final fn for gen \
    if impl in incremental let libm loop macro match mod move mut override priv proc_macro pub ref return self static std struct super test trait true try type \
    typeof unsafe unsized use virtual where while yield";
const MAX_LEN: usize = 48;

/// Lower-case letters, digits and single underscores, from a letter on. `kind` comes first if it would be no identifier without.
pub(super) fn identifier(name: &str, kind: &str) -> String {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut own = Vec::from_iter(words).join("_").to_ascii_lowercase();
    own.truncate(MAX_LEN);
    if !own.starts_with(|c: char| c.is_ascii_alphabetic()) || RESERVED.split(' ').any(|word| word == own) {
        own = format!("{kind}_{own}");
    }
    own.trim_end_matches('_').into()
}

/// The same for several, with a number after each that would repeat an earlier one.
pub(super) fn identifiers<'a>(names: impl Iterator<Item = &'a str>, kind: &str) -> Vec<String> {
    let mut taken = BTreeSet::new();
    let unique = |name: &str| {
        let stem = identifier(name, kind);
        let mut candidates = [stem.clone()].into_iter().chain((2..).map(|number| format!("{stem}_{number}")));
        candidates.find(|own| taken.insert(own.clone())).expect("there is no end to them")
    };
    names.map(unique).collect()
}

/// With nothing that could end a comment, join it to the next line or be markup.
pub(super) fn in_comment(name: &str) -> String {
    name.chars()
        .take(4 * MAX_LEN)
        .map(|c| if c.is_ascii_alphanumeric() || "_./:;- ".contains(c) { c } else { '_' })
        .collect()
}
