//! The models and problems that the gate measures.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use serde_json::Value;

use super::problems;
use crate::commands::{command, read, run};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// One of the project's own small networks.
    Network,
    /// A real model, with its inputs beside it.
    Case,
    Packing,
    Scheduling,
}

pub(super) struct Workload {
    pub(super) name: String,
    pub(super) kind: Kind,
    file: PathBuf,
}

impl Workload {
    /// Writes those that need no download into `folder`, with the help of the workspace's built `programs`.
    pub(super) fn generated(programs: &Path, folder: &Path) -> Result<Vec<Self>> {
        let networks = folder.join("networks");
        if networks.exists() {
            fs::remove_dir_all(&networks)?;
        }
        fs::create_dir_all(&networks)?;
        run(command(programs.join("networks")).current_dir(&networks))?;
        let mut all: Vec<_> =
            listed(&networks)?.into_iter().map(|file| Self::new(Kind::Network, file)).collect();
        for seed in 0..problems::COUNT {
            for (kind, name, text) in [
                (Kind::Packing, format!("buffers-{seed}.csv"), problems::packing(seed)),
                (Kind::Scheduling, format!("graph-{seed}.json"), problems::scheduling(seed)),
            ] {
                fs::write(folder.join(&name), text)?;
                all.push(Self::new(kind, folder.join(name)));
            }
        }
        Ok(all)
    }

    pub(super) fn cases(folder: &Path) -> Result<Vec<Self>> {
        let case = |case: PathBuf| Self { file: case.join("model.onnx"), ..Self::new(Kind::Case, case) };
        Ok(listed(folder)?.into_iter().map(case).filter(|case| case.file.exists()).collect())
    }

    fn new(kind: Kind, file: PathBuf) -> Self {
        Self { name: file.file_stem().unwrap_or_default().to_string_lossy().into(), kind, file }
    }

    /// The report of a command. `words` are its name and any options.
    pub(super) fn report(&self, popfit: &Path, words: &str) -> Result<Value> {
        let mut command = Command::new(popfit);
        command.args(words.split_whitespace()).arg(&self.file).arg("--json");
        match self.kind {
            Kind::Case => command.arg("--inputs").arg(self.file.with_file_name("inputs.npz")),
            Kind::Packing => command.arg("--out").arg(self.file.with_extension("packed")),
            Kind::Network | Kind::Scheduling => &mut command,
        };
        Ok(serde_json::from_str(&read(&mut command)?)?)
    }
}

fn listed(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}
