//! The comparisons of `docs/performance.md`, from nothing.

use std::path::Path;

use anyhow::Result;

use crate::commands::{build_popfit, run};
use crate::python::Python;

pub(crate) fn compare(work: &Path) -> Result<()> {
    let python = Python::prepare(work, build_popfit()?)?;
    let (zoo, shapes) = (python.zoo()?, python.folder("shapes"));
    run(python.script("shapes").args([&zoo, &shapes]))?;

    // This reports figures and does not judge them, but a wrong value fails it.
    for budget in [&[][..], &["--budget", "half"], &["--budget", "min"]] {
        println!("\nThe arena beside a conventional planner's {}", budget.join(" "));
        run(python.script("memory").arg(&zoo).args(budget).args(["--mean", "inf"]))?;
    }
    run(python.script("check").arg(&shapes))?;
    for (cases, threads) in [(&zoo, "1"), (&zoo, "2"), (&shapes, "2")] {
        println!("\npopfit / ONNX Runtime");
        run(python.script("versus").arg(cases).args(["--threads", threads, "--mean", "inf"]))?;
    }
    println!("\npopfit / PyTorch");
    run(python.script("training").args(["--time", "inf", "--memory", "inf"]))
}
