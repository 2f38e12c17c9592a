//! A place to run the command in.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use assert_cmd::cargo::cargo_bin_cmd;
use serde_json::Value;
use tempfile::TempDir;

pub(crate) fn tflite_models() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tflite-io/tests/models")
}

/// A folder with `model.onnx` and `samples.npz` in it, to run commands in.
pub(crate) struct Desk(pub(crate) TempDir);

impl Desk {
    pub(crate) fn new() -> Self {
        let desk = Self(TempDir::new().unwrap());
        for file in ["model.onnx", "samples.npz"] {
            desk.write(
                file,
                fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/digits").join(file))
                    .unwrap(),
            );
        }
        desk
    }

    /// Adds one of the TensorFlow Lite reader's test models, as `model.tflite`.
    pub(crate) fn with_tflite(self, name: &str) -> Self {
        self.write("model.tflite", fs::read(tflite_models().join(name).with_extension("tflite")).unwrap());
        self
    }

    pub(crate) fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    /// The names in the folder, in order.
    pub(crate) fn listing(&self) -> Vec<String> {
        let entries = fs::read_dir(self.0.path()).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    pub(crate) fn model(&self, file: &str, text: &str) {
        self.write(file, onnx_text::parse(text).encode());
    }

    /// A shell script, in which `$0` is the command.
    pub(crate) fn shell(&self, script: &str) -> Command {
        let mut shell = Command::new("sh");
        shell.current_dir(self.0.path()).args(["-c", script, env!("CARGO_BIN_EXE_popfit")]);
        shell
    }

    pub(crate) fn write(&self, file: &str, content: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(file), content).unwrap();
    }

    pub(crate) fn read(&self, file: &str) -> Vec<u8> {
        fs::read(self.0.path().join(file)).unwrap()
    }

    /// Checks the exit status, and gives stdout and stderr.
    #[track_caller]
    pub(crate) fn popfit(&self, arguments: &str, status: i32) -> (String, String) {
        let run = cargo_bin_cmd!("popfit")
            .current_dir(self.0.path())
            .args(arguments.split(' '))
            .assert()
            .code(status);
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        (text(&run.get_output().stdout), text(&run.get_output().stderr))
    }

    #[track_caller]
    pub(crate) fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.popfit(&format!("{arguments} --json"), 0).0).unwrap()
    }

    #[track_caller]
    pub(crate) fn prints(&self, arguments: &str, line: &str) {
        let (stdout, _) = self.popfit(arguments, 0);
        assert!(stdout.lines().any(|own| own == line), "{stdout}");
    }

    #[track_caller]
    pub(crate) fn refuses(&self, arguments: &str, cause: &str) {
        let (stdout, stderr) = self.popfit(arguments, 1);
        assert!(stdout.is_empty() && stderr.lines().count() == 1 && stderr.contains(cause), "{stderr}");
    }
}
