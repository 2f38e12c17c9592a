//! A decoded ONNX model, before its shapes are fixed.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use bytes::{Buf, Bytes};
use prost::Message;
use rustc_hash::FxHashMap;

use crate::contents::Contents;
use crate::tensors::Files;
use crate::{Bindings, ClassLabels, DeclaredInput, Error, MappedFiles, limits, proto, tensors, wire};
use mapping::Mapping;

/// A decoded ONNX model.
pub struct Model {
    pub(crate) contents: Arc<Contents>,
    /// As it is encoded.
    pub(crate) bytes: Bytes,
    /// By location, the files of external data that only a [revision](Self::revised) has needed.
    pub(crate) unread_files: Mutex<FxHashMap<String, Files>>,
    path: Option<PathBuf>,
    inputs: Vec<DeclaredInput>,
    optional_inputs: Vec<DeclaredInput>,
}

/// A mapped file's pages go back as they are passed.
fn reader(bytes: &Bytes, file: Option<&Mapping>) -> Box<dyn Buf> {
    file.map_or_else(|| Box::new(bytes.clone()) as _, |mapping| Box::new(mapping.reader()) as _)
}

impl Model {
    /// Maps a file, and any files of weights that it names in its folder.
    ///
    /// Replacing or deleting them has no effect on the model. If one is written to or cut short, reading it is
    /// still safe, but whatever needs it fails with [`Error::Changed`]. The weights of an imported graph lie in
    /// the [`files`](Self::files), so check those before you trust what you compute from them.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::from_mapping(path.as_ref(), Mapping::open(path.as_ref())?)
    }

    /// The same for a file that has been mapped from this path.
    pub fn from_mapping(path: &Path, file: Mapping) -> Result<Self, Error> {
        let model = MappedFiles::from_iter([file.clone()])
            .read(|| Self::decode(file.bytes(), Some((path, file.clone()))));
        // Decoding touched a little of the file around each weight, and the system maps much more than that.
        file.evict(file.as_ref());
        model
    }

    /// Reads a model from memory, without copying its weights. It can have no external data.
    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + 'static) -> Result<Self, Error> {
        Self::decode(Bytes::from_owner(bytes), None)
    }

    fn decode(bytes: Bytes, file: Option<(&Path, Mapping)>) -> Result<Self, Error> {
        let refuse = |reason: &str| Error::NotOnnx {
            origin: file.as_ref().map_or("the data".into(), |(path, _)| path.display().to_string()),
            reason: reason.into(),
        };
        let reader = || reader(&bytes, file.as_ref().map(|(_, mapping)| mapping));

        let outline = proto::ModelOutline::decode(reader()).ok().and_then(|outline| outline.graph);
        limits::check_nodes(outline.ok_or_else(|| refuse(diagnose(&bytes)))?.node.len())?;
        let model = match proto::Model::decode(reader()) {
            // The decoder has a limit of its own, a little above ours.
            Err(_) if wire::nests_deeper_than(&bytes, limits::MAX_NESTING) => return Err(limits::too_deep()),
            decoded => decoded.map_err(|_| refuse(diagnose(&bytes)))?,
        };
        if model.opset_import.is_empty() {
            return Err(refuse("it names no operator set, so it may be cut off"));
        }
        let path = file.as_ref().map(|(path, _)| std::path::absolute(path).unwrap_or_else(|_| path.into()));
        let contents =
            Contents::new(model.graph.unwrap_or_default(), &model.opset_import, model.functions, file)?;
        let (optional, required): (Vec<_>, Vec<_>) =
            contents.main.inputs.iter().partition(|input| contents.main.weights.contains_key(&input.name));
        Ok(Self {
            inputs: required.into_iter().map(DeclaredInput::new).collect::<Result<_, _>>()?,
            optional_inputs: optional
                .into_iter()
                .filter_map(|input| DeclaredInput::new(input).ok())
                .collect(),
            contents: Arc::new(contents),
            bytes,
            unread_files: Mutex::default(),
            path,
        })
    }

    pub(crate) fn reader(&self) -> Box<dyn Buf> {
        reader(&self.bytes, self.contents.files.model.as_ref())
    }

    /// The inputs that a caller must give.
    pub fn inputs(&self) -> &[DeclaredInput] {
        &self.inputs
    }

    /// The inputs that have a value in the file. Each is a constant unless it is given a shape or a value.
    pub fn optional_inputs(&self) -> &[DeclaredInput] {
        &self.optional_inputs
    }

    /// The [`inputs`](Self::inputs), and then the optional ones that these bindings name.
    pub fn inputs_for(&self, bindings: &Bindings) -> Vec<DeclaredInput> {
        let named = self.optional_inputs.iter().filter(|input| bindings.names(&input.name));
        self.inputs.iter().chain(named).cloned().collect()
    }

    /// The labels of each output that a tensor of numbers cannot hold as the model declares it.
    pub fn class_labels(&self) -> &[ClassLabels] {
        &self.contents.labels.outputs
    }

    /// The file that it was opened from, if one.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// Shows `visit` all of its own bytes, and then those of each of its [`data_files`](Self::data_files).
    #[doc(hidden)]
    pub fn visit_bytes(&self, mut visit: impl FnMut(&[u8])) {
        let files = &self.contents.files;
        let external = files.external_mappings().map(|mapping| (mapping.as_ref(), Some(mapping)));
        for (bytes, mapping) in [(&self.bytes[..], files.model.as_ref())].into_iter().chain(external) {
            Mapping::chunks(mapping, bytes).for_each(&mut visit);
        }
    }

    /// All that it has mapped: its own file, and those of external data.
    pub fn files(&self) -> MappedFiles {
        let (files, unread) =
            (&self.contents.files, self.unread_files.lock().unwrap_or_else(PoisonError::into_inner));
        let external = [files].into_iter().chain(unread.values()).flat_map(Files::external_mappings);
        files.model.iter().chain(external).cloned().collect()
    }

    /// The files of external data that it has mapped.
    pub fn data_files(&self) -> impl Iterator<Item = &Path> {
        self.contents.files.external_paths()
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model").field("inputs", &self.inputs).finish_non_exhaustive()
    }
}

/// What bytes that are no model seem to be.
fn diagnose(bytes: &[u8]) -> &'static str {
    let bytes = bytes.trim_ascii_start();
    tensors::placeholder(bytes).unwrap_or(match bytes {
        [] => "it is empty",
        [b'<', ..] => tensors::WEB_PAGE,
        [b'{', ..] => "it looks like JSON, such as a model's configuration or an error from a server",
        [0x1f, 0x8b, ..] => "it is compressed with gzip; unpack it first",
        [b'G', b'G', b'U', b'F', ..] => "it is a GGUF file",
        [_, _, _, _, b'O', b'R', b'T', b'M', ..] => "it is in ONNX Runtime's own format; use the .onnx file",
        [_, _, _, _, b'T', b'F', b'L', b'3', ..] => "it is a TensorFlow Lite file",
        [b'P', b'K', 3, 4, ..] => "it is a zip archive, such as a PyTorch checkpoint or an .npz",
        _ => "it is cut off, damaged, or of another format",
    })
}
