//! Figures that are the same on every machine, held against `benches/baseline.json`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::workload::{Kind, Workload};
use crate::commands::root;

type Figures = BTreeMap<String, u64>;

const BASELINE: &str = "benches/baseline.json";
/// A machine that every processor can stand in for.
const MACHINE: &str = "--threads 2 --simd portable --cache-bytes 512KiB";

/// What is measured of each kind: a title, a command, and the key in its report.
fn questions(kind: Kind) -> Vec<(&'static str, String, &'static str)> {
    let plan = |title, options: &str, key| (title, format!("plan {MACHINE} {options}"), key);
    let arenas = [plan("arena", "", "arena_bytes"), plan("least arena", "--budget min", "arena_bytes")];
    match kind {
        Kind::Case => arenas.into(),
        Kind::Network => {
            let others = [
                plan("arena with gradients", "--grad", "arena_bytes"),
                plan("fullest tile", "--target ipu-mk2 --tiles 64", "max_tile_bytes"),
            ];
            [arenas, others].concat()
        }
        Kind::Packing => vec![("height", "pack".into(), "height")],
        Kind::Scheduling => vec![("peak", "schedule".into(), "peak_bytes")],
    }
}

pub(super) fn measure(popfit: &Path, workloads: &[Workload]) -> Result<Figures> {
    let mut figures = Figures::new();
    for workload in workloads {
        for (title, words, key) in questions(workload.kind) {
            let (name, figure) =
                (format!("{}: {title}", workload.name), workload.report(popfit, &words)?[key].as_u64());
            figures.insert(name, figure.with_context(|| format!("`popfit {words}` gave no {key}"))?);
        }
    }
    Ok(figures)
}

fn baseline(checkout: &Path) -> Result<Figures> {
    let path = checkout.join(BASELINE);
    let text = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
    serde_json::from_slice(&text).context(BASELINE)
}

/// The names of the workloads that a checkout's baseline has.
pub(super) fn workloads_of(checkout: &Path) -> Result<BTreeSet<String>> {
    Ok(baseline(checkout)?.keys().filter_map(|name| Some(name.split_once(": ")?.0.into())).collect())
}

/// With `bless`, the figures go into the baseline instead. If they are to be `all`, one that is missing is worse.
pub(super) fn hold(measured: Figures, all: bool, bless: bool) -> Result<()> {
    let path = root().join(BASELINE);
    let mut baseline = baseline(root())?;
    let mut worse = worse(&measured, &baseline);
    worse
        .extend(baseline.extract_if(.., |name, _| all && !measured.contains_key(name)).map(|(name, _)| name));
    for (name, figure) in &measured {
        let old = baseline.get(name).filter(|&old| old != figure);
        println!("{name:<36}{figure:>12}{}", old.map_or(String::new(), |old| format!(", was {old}")));
    }
    if bless {
        baseline.extend(measured);
        return Ok(fs::write(path, serde_json::to_string_pretty(&baseline)? + "\n")?);
    }
    ensure!(worse.is_empty(), "worse than {BASELINE}, or not in both: {}", worse.join("; "));
    println!("None of {} figures is worse than {BASELINE}.", measured.len());
    Ok(())
}

fn worse(measured: &Figures, baseline: &Figures) -> Vec<String> {
    let holds = |name: &str, new: &u64| baseline.get(name).is_some_and(|old| new <= old);
    measured.iter().filter(|(name, new)| !holds(name, new)).map(|(name, _)| name.clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_may_only_get_better_and_must_have_a_baseline() {
        let figures =
            |list: &[(&str, u64)]| list.iter().map(|&(name, figure)| (name.to_owned(), figure)).collect();
        let baseline = figures(&[("a: arena", 100), ("not measured", 1)]);
        assert_eq!(worse(&figures(&[("a: arena", 100)]), &baseline), [""; 0]);
        assert_eq!(worse(&figures(&[("a: arena", 99)]), &baseline), [""; 0]);
        assert_eq!(worse(&figures(&[("a: arena", 101)]), &baseline), ["a: arena"]);
        assert_eq!(worse(&figures(&[("b: arena", 1)]), &baseline), ["b: arena"]);
    }
}
