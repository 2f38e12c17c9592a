//! The comparisons of `docs/performance.md`, from nothing.

use std::path::Path;

use anyhow::Result;

use crate::commands::{cargo, command, run};

pub(crate) fn compare(work: &Path) -> Result<()> {
    let work = std::path::absolute(work)?;
    let [venv, zoo, shapes] = ["venv", "zoo", "shapes"].map(|name| work.join(name));
    let python = || command(venv.join("bin/python"));
    run(cargo().args(["build", "--release", "--package", "popfit"]))?;
    if !venv.exists() {
        run(command("python3").args(["-m", "venv"]).arg(&venv))?;
    }
    run(python().args(["-m", "pip", "install", "--quiet", "--requirement", "benches/requirements.txt"]))?;
    run(python().arg("benches/zoo.py").arg(&zoo))?;
    run(python().arg("benches/shapes.py").args([&zoo, &shapes]))?;

    // This reports figures and does not judge them, but a wrong value fails it.
    println!("\nThe arena beside a conventional planner's:");
    run(python().arg("benches/memory.py").arg(&zoo).args(["--mean", "inf"]))?;
    run(python().arg("benches/check.py").arg(&shapes))?;
    for (cases, threads) in [(&zoo, "1"), (&zoo, "2"), (&shapes, "2")] {
        println!("\npopfit / ONNX Runtime:");
        run(python().arg("benches/versus.py").arg(cases).args(["--threads", threads, "--mean", "inf"]))?;
    }
    Ok(())
}
