//! The Python environment of `benches/`, and the cases that its scripts write.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::commands::{command, run};

pub(crate) struct Python {
    work: PathBuf,
    popfit: PathBuf,
}

impl Python {
    /// Makes the environment in `work`, unless it is there. Its scripts will run this `popfit`.
    pub(crate) fn prepare(work: &Path, popfit: PathBuf) -> Result<Self> {
        let python = Self { work: std::path::absolute(work)?, popfit };
        if !python.folder("venv").exists() {
            run(command("python3").args(["-m", "venv"]).arg(python.folder("venv")))?;
        }
        run(python.interpreter().args([
            "-m",
            "pip",
            "install",
            "--quiet",
            "--requirement",
            "benches/requirements.txt",
        ]))?;
        Ok(python)
    }

    pub(crate) fn folder(&self, name: &str) -> PathBuf {
        self.work.join(name)
    }

    pub(crate) fn script(&self, name: &str) -> Command {
        let mut python = self.interpreter();
        python.arg(format!("benches/{name}.py")).env("POPFIT", &self.popfit);
        python
    }

    /// The folder of the nine real models, which are written if they are not there.
    pub(crate) fn zoo(&self) -> Result<PathBuf> {
        run(self.script("zoo").arg(self.folder("zoo"))).map(|()| self.folder("zoo"))
    }

    fn interpreter(&self) -> Command {
        command(self.folder("venv/bin/python"))
    }
}
