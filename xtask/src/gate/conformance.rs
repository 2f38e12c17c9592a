//! ONNX's operator tests, held one by one against `benches/conformance.json`.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result, ensure};

use crate::commands::{root, run};
use crate::python::Python;

/// The verdict of each test that does not pass. Every other test must.
const BASELINE: &str = "benches/conformance.json";
/// From best to worst.
const VERDICTS: [&str; 4] = ["passed", "refused", "wrong", "crashed"];

type Verdicts = BTreeMap<String, String>;

/// With `bless`, the verdicts go into the baseline instead.
pub(super) fn hold(python: &Python, bless: bool) -> Result<()> {
    let (cases, report) = (python.folder("conformance"), python.folder("conformance.json"));
    // They are quick to write, and those from last time may be another version's, or only some.
    run(python.script("conformance").arg(&cases))?;
    fs::write(&report, "")?;
    // Its exit status is its own verdict, which the baseline takes the place of.
    let output = python.script("check").arg(&cases).arg("--verdicts").arg(&report).output()?;
    let complaint = || format!("benches/check.py failed: {}", String::from_utf8_lossy(&output.stderr));
    let mut verdicts: Verdicts = serde_json::from_slice(&fs::read(report)?).with_context(complaint)?;
    let count = verdicts.len();
    if bless {
        verdicts.retain(|_, verdict| verdict != VERDICTS[0]);
        return Ok(fs::write(root().join(BASELINE), serde_json::to_string_pretty(&verdicts)? + "\n")?);
    }
    let worse =
        worse(&verdicts, &serde_json::from_slice(&fs::read(root().join(BASELINE))?).context(BASELINE)?);
    ensure!(worse.is_empty(), "worse than {BASELINE}: {}", worse.join("; "));
    println!("None of {count} operator tests is worse than {BASELINE}.");
    Ok(())
}

fn worse(verdicts: &Verdicts, baseline: &Verdicts) -> Vec<String> {
    let rank = |verdict: &String| VERDICTS.iter().position(|own| own == verdict).unwrap_or(VERDICTS.len());
    let is_worse = |(name, verdict): &(&String, &String)| rank(verdict) > baseline.get(*name).map_or(0, rank);
    verdicts.iter().filter(is_worse).map(|(name, verdict)| format!("{name} is {verdict}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_test_that_now_passes_does_not_make_up_for_one_that_now_fails() {
        let verdicts = |list: &[(&str, &str)]| {
            list.iter().map(|&(name, verdict)| (name.into(), verdict.into())).collect()
        };
        let baseline = verdicts(&[("a", "refused"), ("b", "refused")]);
        assert_eq!(
            worse(&verdicts(&[("a", "passed"), ("b", "refused"), ("c", "passed")]), &baseline),
            [""; 0]
        );
        let swapped = verdicts(&[("a", "passed"), ("b", "wrong"), ("c", "refused")]);
        assert_eq!(worse(&swapped, &baseline), ["b is wrong", "c is refused"]);
    }
}
