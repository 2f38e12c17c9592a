//! The files of a published language model.

use std::fmt::Display;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use runtime::file::ProgramFile;
use serde_json::Value;

use crate::Error;

/// Optimum's names for a decoder that takes a past, best first.
const MODEL_NAMES: [&str; 3] = ["model.onnx", "decoder_model_merged.onnx", "decoder_with_past_model.onnx"];

/// The one to be believed first comes first.
const CONFIGS: [&str; 3] = ["genai_config.json", "generation_config.json", "config.json"];
/// The other files that generating may read.
const TEXT_FILES: [&str; 3] = ["tokenizer.json", "tokenizer_config.json", "chat_template.jinja"];

#[derive(Clone, Debug)]
pub(super) struct Folder {
    pub(super) root: PathBuf,
    pub(super) model: PathBuf,
    /// Those of the [`CONFIGS`] that exist.
    configs: Vec<Value>,
    /// The saved program that has the files, if they are in one.
    saved: Option<Arc<ProgramFile>>,
}

pub(super) fn bad_file(path: &Path, cause: impl Display) -> Error {
    Error::BadModelFile { path: path.into(), cause: cause.to_string() }
}

impl Folder {
    pub(super) fn open(path: &Path) -> Result<Self, Error> {
        let is_folder = path.metadata().map_err(|cause| bad_file(path, cause))?.is_dir();
        let file = std::path::absolute(path).map_err(|cause| bad_file(path, cause))?;
        // Hubs keep the ONNX files one folder below the rest.
        let mut near = file.ancestors().skip(usize::from(!is_folder)).take(2);
        let is_root = |folder: &&Path| {
            ["genai_config.json", "config.json", "tokenizer.json"]
                .iter()
                .any(|name| folder.join(name).exists())
        };
        let is_nested = |folder: &&Path| !is_folder || *folder == file || file.ends_with("onnx");
        let root = near.clone().filter(is_nested).find(is_root).or(near.next()).unwrap_or(&file).to_owned();
        let mut own = Self { root, model: path.into(), configs: Vec::new(), saved: None }.configured()?;
        if is_folder {
            own.model = own.find_model(path)?;
        }
        Ok(own)
    }

    /// The files that a saved program has.
    pub(super) fn within(path: &Path, file: Arc<ProgramFile>) -> Result<Self, Error> {
        Self { root: path.into(), model: path.into(), configs: Vec::new(), saved: Some(file) }.configured()
    }

    fn configured(mut self) -> Result<Self, Error> {
        for name in CONFIGS {
            self.configs.extend(self.json(name)?);
        }
        Ok(self)
    }

    /// The name and the text of each file that a saved program needs.
    pub(super) fn files(&self) -> Result<Vec<(&'static str, String)>, Error> {
        let read = |name| self.read(name).map(|text| text.map(|text| (name, text))).transpose();
        CONFIGS.into_iter().chain(TEXT_FILES).filter_map(read).collect()
    }

    /// The paths that those would have.
    pub(super) fn paths(&self) -> impl Iterator<Item = PathBuf> {
        CONFIGS.into_iter().chain(TEXT_FILES).map(|name| self.root.join(name))
    }

    fn find_model(&self, folder: &Path) -> Result<PathBuf, Error> {
        if let Some(name) = self.text("/model/decoder/filename") {
            let is_inside = Path::new(name)
                .components()
                .all(|part| matches!(part, std::path::Component::Normal(_) | std::path::Component::CurDir));
            return is_inside
                .then(|| self.root.join(name))
                .ok_or_else(|| bad_file(folder, format!("its model {name:?} is outside it")));
        }
        let entries = [folder.to_owned(), folder.join("onnx")]
            .into_iter()
            .flat_map(|own| own.read_dir().into_iter().flatten().flatten());
        let mut found: Vec<_> = entries
            .map(|entry| entry.path())
            .filter(|path| path.extension().is_some_and(|own| own.eq_ignore_ascii_case("onnx")))
            .collect();
        found.sort();
        match (MODEL_NAMES.iter().find_map(|name| found.iter().find(|path| path.ends_with(name))), &found[..])
        {
            (Some(path), _) | (None, [path]) => Ok(path.clone()),
            (None, []) => Err(bad_file(
                folder,
                "it has no ONNX file; export the model with Optimum, or ONNX Runtime GenAI's builder",
            )),
            (None, several) => {
                Err(bad_file(folder, format!("it has several models, so name one of {several:?}")))
            }
        }
    }

    /// The text of one of its files, if it has that.
    pub(super) fn read(&self, name: &str) -> Result<Option<String>, Error> {
        if let Some(file) = &self.saved {
            return file
                .attachment(name)?
                .map(|bytes| String::from_utf8(bytes).map_err(|cause| bad_file(&self.root, cause)))
                .transpose();
        }
        match std::fs::read_to_string(self.root.join(name)) {
            Ok(text) => Ok(Some(text.strip_prefix('\u{feff}').map(String::from).unwrap_or(text))),
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
            Err(cause) => Err(bad_file(&self.root.join(name), cause)),
        }
    }

    pub(super) fn json(&self, name: &str) -> Result<Option<Value>, Error> {
        self.read(name)?
            .map(|text| serde_json::from_str(&text).map_err(|cause| bad_file(&self.root.join(name), cause)))
            .transpose()
    }

    /// The first of these settings, each a JSON pointer, that any configuration has.
    fn setting(&self, pointers: &[&str]) -> Option<&Value> {
        self.configs
            .iter()
            .flat_map(|config| pointers.iter().filter_map(|pointer| config.pointer(pointer)))
            .find(|value| !value.is_null())
    }

    pub(super) fn number(&self, pointers: &[&str]) -> Option<usize> {
        self.setting(pointers)?.as_u64()?.try_into().ok()
    }

    pub(super) fn text(&self, pointer: &str) -> Option<&str> {
        self.setting(&[pointer])?.as_str()
    }

    /// The tokens that end a text.
    pub(super) fn end_tokens(&self) -> Vec<u32> {
        let given = self.setting(&["/model/eos_token_id", "/eos_token_id"]);
        let listed = given
            .into_iter()
            .flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), |all| all));
        listed.filter_map(|token| token.as_u64()?.try_into().ok()).collect()
    }
}
