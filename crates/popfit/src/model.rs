//! A model before it is compiled.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use host_backend::WeightCache;
use ir_core::Data;
use mapping::{MappedFiles, Mapping};
use onnx_io::{ClassLabels, DeclaredInput, Dim, Export};
use ops::{Graph, Ir, RANDOM_KEY};
use runtime::file::{Entry, ProgramFile, is_program};
use runtime::random_key;
use tflite_io::is_tflite;
use transforms::{PassLog, State};

use crate::error::find;
use crate::mapped::files_of;
use crate::saved::{self, Saved};
use crate::{Error, Options};

/// A model before it is compiled. It can be compiled many times, for other shapes.
///
/// What is compiled from one `Model` shares its weights, wherever the kernels want them in the same form. A plan never
/// depends on what else has been compiled.
///
/// It may also be a [saved](Self::save) program, which compiling only loads.
#[derive(Debug)]
pub struct Model {
    pub(crate) source: Source,
    inputs: Vec<DeclaredInput>,
    pub(crate) weights: WeightCache,
    /// What a TensorFlow Lite file says beside its graph.
    pub(crate) tflite: Option<TfLite>,
}

#[derive(Debug)]
pub(crate) struct TfLite {
    path: Option<PathBuf>,
    states: Vec<(String, String)>,
    pub(crate) quantisations: BTreeMap<String, (f32, i32)>,
    pub(crate) aliases: BTreeMap<String, String>,
}

#[derive(Clone, Debug)]
pub(crate) enum Source {
    Onnx(Arc<onnx_io::Model>),
    Built(Ir),
    Saved(Arc<Saved>),
}

impl Source {
    /// The mapped files that its weights lie in.
    pub(crate) fn files(&self) -> MappedFiles {
        match self {
            Self::Onnx(model) => model.files(),
            Self::Built(ir) => files_of(ir.graphs()),
            Self::Saved(_) => MappedFiles::default(),
        }
    }

    /// The same, each replaced by a [copy](MappedFiles::snapshot). A step updates weights in place, so it could not
    /// be taken back if a file turned out to have changed under it.
    pub(crate) fn snapshot(&self) -> MappedFiles {
        if let Self::Onnx(model) = self {
            // This maps the files that only saving needs, and it is for saving to report one that is missing.
            let _ = model.revised([], "");
        }
        let files = self.files();
        files.snapshot();
        files
    }
}

/// A graph that is ready to be planned, with what its callers need to know beside it.
pub(crate) struct Prepared {
    pub(crate) graph: Graph,
    pub(crate) backend: host_backend::Options,
    pub(crate) bound: Vec<(String, Data)>,
    /// The model's outputs come first among the graph's, and then the inputs that are kept.
    pub(crate) output_count: usize,
    pub(crate) log: PassLog,
}

impl Model {
    /// Maps an ONNX file with any external data beside it, a TensorFlow Lite file, or a [saved](Self::save) program.
    ///
    /// Replacing or deleting the files has no effect on the model. If one is written to or cut short, whatever
    /// still needs it fails with [`ImportError::Changed`](crate::ImportError::Changed); open the model again.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let (path, file) = (path.as_ref(), Mapping::open(path.as_ref())?);
        let mut start = [0; 8];
        match file.read_at(0, &mut start).is_ok() && is_program(&start) {
            true => Self::from_saved(ProgramFile::from_mapping(path.display().to_string(), file)?),
            false if is_tflite(&start) => {
                MappedFiles::from_iter([file.clone()]).read(|| Self::from_tflite(&file.bytes(), Some(path)))
            }
            false => Ok(Self::from_onnx(onnx_io::Model::from_mapping(path, file)?)),
        }
    }

    /// Reads any of those from memory, such as that of `include_bytes!`, without copying it.
    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + 'static) -> Result<Self, Error> {
        match is_program(bytes.as_ref()) {
            true => Self::from_saved(ProgramFile::from_bytes(bytes::Bytes::from_owner(bytes))?),
            false if is_tflite(bytes.as_ref()) => Self::from_tflite(&bytes::Bytes::from_owner(bytes), None),
            false => Ok(Self::from_onnx(onnx_io::Model::from_bytes(bytes)?)),
        }
    }

    fn from_saved(file: ProgramFile) -> Result<Self, Error> {
        let saved = Saved::new(file)?;
        Ok(Self {
            inputs: saved.declared_inputs(),
            source: Source::Saved(saved.into()),
            weights: WeightCache::default(),
            tflite: None,
        })
    }

    fn from_tflite(file: &bytes::Bytes, path: Option<&Path>) -> Result<Self, Error> {
        let refusal = |cause: ops::Error| Error::BadModelFile {
            path: path.unwrap_or("the model".as_ref()).into(),
            cause: cause.to_string(),
        };
        let tflite_io::Model { ir, states, quantisations, aliases, .. } =
            tflite_io::Model::read(file).map_err(refusal)?;
        Ok(Self {
            tflite: Some(TfLite { path: path.map(Into::into), states, quantisations, aliases }),
            ..Self::from_ir(ir)
        })
    }

    /// The options, with the states that the file itself declares.
    pub(crate) fn with_own_states<'a>(&self, options: &'a Options) -> Cow<'a, Options> {
        let lacking =
            self.tflite.iter().flat_map(|own| &own.states).filter(|state| !options.states.contains(state));
        lacking.fold(Cow::Borrowed(options), |options, (output, input)| {
            Cow::Owned(options.into_owned().state(output, input))
        })
    }

    fn from_onnx(model: onnx_io::Model) -> Self {
        Self {
            inputs: model.inputs().to_vec(),
            source: Source::Onnx(Arc::new(model)),
            weights: WeightCache::default(),
            tflite: None,
        }
    }

    /// A model that was built without ONNX, as by [`TransformBuilder`](transforms::TransformBuilder).
    pub fn from_ir(ir: Ir) -> Self {
        let inputs = ir.main().inputs().iter().map(|&input| &ir.main()[input]);
        Self {
            inputs: inputs.map(|input| DeclaredInput::fixed(input.name(), input.ty())).collect(),
            source: Source::Built(ir),
            weights: WeightCache::default(),
            tflite: None,
        }
    }

    /// The inputs, with the dimensions that the model leaves open.
    pub fn inputs(&self) -> &[DeclaredInput] {
        &self.inputs
    }

    /// The inputs that have a value in the file. Each is a constant unless the options give it a shape or a value.
    /// For a saved program they are those that were compiled in, which take no other value.
    pub fn optional_inputs(&self) -> &[DeclaredInput] {
        match &self.source {
            Source::Onnx(model) => model.optional_inputs(),
            Source::Built(_) => &[],
            Source::Saved(saved) => &saved.fixed_inputs,
        }
    }

    /// The entry points of a saved program. Any other model has none.
    pub fn entries(&self) -> &[Entry] {
        if let Source::Saved(saved) = &self.source { saved.file.entries() } else { &[] }
    }

    /// The name of each output that these options, or a saved program, make a state, with that of its input.
    pub(crate) fn states_for(&self, options: &Options) -> Result<Vec<(String, String)>, Error> {
        match &self.source {
            Source::Saved(saved) => Ok(saved.entry(options)?.states.clone()),
            _ => Ok(self.with_own_states(options).states.clone()),
        }
    }

    /// The [`inputs`](Self::inputs), and then the optional ones that these options name.
    pub fn inputs_for(&self, options: &Options) -> Vec<DeclaredInput> {
        match &self.source {
            Source::Onnx(model) => model.inputs_for(&options.bindings),
            Source::Built(_) => self.inputs.clone(),
            Source::Saved(saved) => {
                let inputs = saved.entry(options).into_iter().flat_map(saved::inputs);
                inputs.map(|(name, ty)| DeclaredInput::fixed(name, ty)).collect()
            }
        }
    }

    /// What an ONNX model says of itself. It is empty for any other.
    pub fn metadata(&self) -> Result<onnx_io::Metadata, Error> {
        if let Source::Onnx(model) = &self.source { Ok(model.metadata()?) } else { Ok(Default::default()) }
    }

    /// The labels of a classifier's outputs that the model declares as dictionaries or as text.
    pub fn class_labels(&self) -> &[ClassLabels] {
        match &self.source {
            Source::Onnx(model) => model.class_labels(),
            Source::Built(_) => &[],
            Source::Saved(saved) => &saved.labels,
        }
    }

    /// The further inputs that [`Options::gradients`] adds, each with its type: one for each output that is a float.
    pub fn gradient_inputs(&self, options: &Options) -> Result<Vec<(String, ir_core::TensorType)>, Error> {
        Ok(transforms::gradient_inputs(self.import_forward(&options.for_importing())?.0.main()))
    }

    /// The file that it was opened from, and the [data files](Self::data_files).
    pub fn files(&self) -> Vec<&Path> {
        match &self.source {
            Source::Onnx(model) => model.path().into_iter().chain(model.data_files()).collect(),
            Source::Built(_) => Vec::from_iter(self.tflite.as_ref().and_then(|own| own.path.as_deref())),
            Source::Saved(saved) => Vec::from_iter(saved.file.path()),
        }
    }

    /// On Unix, goes over to temporary copies of an ONNX model's files, after which writing to those has no effect on it.
    pub fn snapshot(&self) {
        self.source.files().snapshot();
    }

    /// The files of external data that it reads.
    pub fn data_files(&self) -> Vec<&Path> {
        if let Source::Onnx(model) = &self.source { model.data_files().collect() } else { Vec::new() }
    }

    /// The simplified graph as standard ONNX, with the shapes that the options give.
    pub fn export(&self, options: &Options) -> Result<Export, Error> {
        self.source.files().read(|| {
            let mut graph = transforms::inline_calls(&self.import(&options.for_importing())?.0)?;
            transforms::simplify(&mut graph)?;
            Ok(Export::new(&graph)?)
        })
    }

    /// The outputs by name, from the slow reference interpreter, which every optimisation is tested against.
    pub fn evaluate(
        &self,
        options: &Options,
        inputs: &[(String, Data)],
    ) -> Result<Vec<(String, Data)>, Error> {
        let (ir, bound) = self.import(options)?;
        State::check(ir.main(), &states(ir.main(), &bound, options)?)?;
        let declared = self.inputs_for(options);
        for (name, value) in inputs.iter().filter(|(name, _)| name != RANDOM_KEY) {
            let added = ir.main().inputs().iter().map(|&input| ir.main()[input].name());
            let added = added.filter(|&name| declared.iter().all(|input| input.name != name));
            find("input", name, declared.iter().map(|input| &*input.name).chain(added))?;
            if bound.iter().any(|(own, compiled_in)| own == name && compiled_in != value) {
                return Err(Error::InputBound(name.clone()));
            }
        }
        let first_key = [(RANDOM_KEY.to_owned(), Data::scalar(random_key(options.seed.unwrap_or(0), 0)))];
        let given = |name: &str| {
            inputs.iter().chain(&first_key).find(|(own, _)| own == name).map(|(_, value)| value.clone())
        };
        let names = ir.main().inputs().iter().map(|&input| ir.main()[input].name());
        let inputs = names.map(|name| given(name).ok_or_else(|| Error::InputNotSet(name.into())));
        let inputs = inputs.collect::<Result<Vec<_>, _>>()?;
        let outputs: Vec<_> =
            self.source.files().read(|| ops::evaluate(&ir, &inputs)?.into_iter().map(unmapped).collect())?;
        Ok(ir.main().outputs().iter().map(|output| output.name.clone()).zip(outputs).collect())
    }

    /// The type of each of the [inputs for](Self::inputs_for) these options.
    pub fn input_types(&self, options: &Options) -> Result<Vec<ir_core::TensorType>, Error> {
        let (inputs, options) = (self.inputs_for(options), &options.for_importing());
        let types = match &self.source {
            Source::Saved(saved) => saved::inputs(saved.entry(options)?).map(|(_, ty)| ty.clone()).collect(),
            _ => options.bindings.resolve(&inputs)?,
        };
        for (input, ty) in inputs.iter().zip(&types) {
            ty.check().map_err(|error| ops::Error::from(error).at(format!("input {:?}", input.name)))?;
            options.check_memory(ty.byte_len(), || format!("input {:?}", input.name))?;
        }
        Ok(types)
    }

    pub(crate) fn import(&self, options: &Options) -> Result<(Ir, Vec<(String, Data)>), Error> {
        let (ir, bound) = self.import_forward(options)?;
        if !options.gradients {
            return Ok((ir, bound));
        }
        let mut graph = transforms::inline_calls(&ir)?;
        transforms::simplify(&mut graph)?;
        transforms::expose_gradients(&mut graph)?;
        check_tensors(&graph, options)?;
        Ok((Ir::try_from(graph).map_err(ops::Error::from)?, bound))
    }

    pub(crate) fn import_forward(&self, options: &Options) -> Result<(Ir, Vec<(String, Data)>), Error> {
        let (ir, bound) = match &self.source {
            Source::Saved(_) => {
                return Err(Error::NeedsModel("interpreted, exported or differentiated".into()));
            }
            Source::Onnx(_) | Source::Built(_) if options.entry.is_some() => {
                return Err(Error::BadValue("only a saved program has entry points".into()));
            }
            Source::Onnx(model) => {
                let mut imported = model.import(&options.bindings, &options.registry)?;
                if let Some(bindings) = with_room_to_grow(imported.ir.main(), options) {
                    imported = model.import(&bindings, &options.registry)?;
                }
                (imported.ir, imported.bound)
            }
            Source::Built(ir) => self.input_types(options).map(|_| (ir.clone(), Vec::new()))?,
        };
        ir.graphs().try_for_each(|graph| check_tensors(graph, options))?;
        Ok((ir, bound))
    }

    pub(crate) fn prepared(&self, options: &Options) -> Result<Prepared, Error> {
        let options = &*self.with_own_states(options);
        let (mut backend, mut log) = (host_backend::Options::new(options.machine()), PassLog::default());
        backend.budget = options.budget;
        // Only a model with open dimensions has plans for other shapes, which want its weights packed.
        backend.always_pack = self.inputs.iter().any(has_open_dimension);
        backend.progress = options.progress.clone();
        let (mut graph, bound) = log.run("import", || {
            let importing = if options.is_for_host() { &options.for_importing() } else { options };
            let (ir, bound) = self.import(importing)?;
            let graph = transforms::inline_calls(&ir)?;
            let summary = format!("{} ops", graph.nodes().count());
            Ok::<_, Error>(((graph, bound), summary))
        })?;
        let output_count = graph.outputs().len();
        backend.storage.states = states(&graph, &bound, options)?;
        State::check(&graph, &backend.storage.states)?;
        options
            .last_only
            .iter()
            .try_for_each(|(output, axis)| transforms::keep_last(&mut graph, output, *axis))?;
        transforms::pack_outputs(&mut graph, &backend.storage.states)?;
        for name in options.kept.iter().filter(|&name| options.states.iter().all(|(_, input)| input != name))
        {
            find("input", name, self.inputs_for(options).iter().map(|input| &*input.name))?;
            keep(&mut graph, name)?;
        }
        log.run("simplify", || transforms::simplify(&mut graph).map(|rewrites| ((), rewrites.to_string())))?;
        self.source.files().evict();
        options.release_memory();
        Ok(Prepared { graph, backend, bound, output_count, log })
    }
}

/// The bindings in which each state has the room that its output needs, unless all have that already.
fn with_room_to_grow(graph: &Graph, options: &Options) -> Option<onnx_io::Bindings> {
    let short = options.states.iter().filter_map(|(output, input)| {
        let new = graph[graph.outputs().iter().find(|own| own.name == *output)?.tensor].shape();
        let old = graph.inputs().iter().map(|&own| &graph[own]).find(|own| own.name() == input)?.shape();
        (old.is_ranged() && old[..] != new[..]).then(|| (input, new.at_bounds()))
    });
    short.fold(None, |bindings, (input, room)| {
        Some(bindings.unwrap_or_else(|| options.bindings.clone()).room(input, room))
    })
}

fn has_open_dimension(input: &DeclaredInput) -> bool {
    input.dims.as_ref().is_none_or(|dims| dims.iter().any(|dim| !matches!(dim, Dim::Fixed(_))))
}

/// An output that is a weight would go on changing with its file.
fn unmapped(value: Data) -> Result<Data, Error> {
    if MappedFiles::holding([value.bytes()]).is_empty() {
        return Ok(value);
    }
    Ok(Data::build(value.ty().clone(), |copy| copy.copy_from_slice(value.bytes()))?)
}

pub(crate) fn check_tensors(graph: &Graph, options: &Options) -> Result<(), Error> {
    for (_, tensor) in graph.tensors() {
        options.check_memory(tensor.ty().byte_len(), || format!("tensor {:?}", tensor.name()))?;
    }
    graph.nodes().try_for_each(|(_, node)| match node.op().kind() {
        ops::OpKind::Control(control) => {
            control.bodies().iter().try_for_each(|body| check_tensors(body, options))
        }
        _ => Ok(()),
    })
}

fn states(graph: &Graph, bound: &[(String, Data)], options: &Options) -> Result<Vec<State>, Error> {
    let state = |(output, input): &(String, String)| {
        if bound.iter().any(|(name, _)| name == input) {
            return Err(Error::StateBound(input.clone()));
        }
        find("output", output, graph.outputs().iter().map(|output| &*output.name))?;
        let input = find("input", input, graph.inputs().iter().map(|&input| graph[input].name()))?;
        Ok(State::new(output, graph.inputs()[input]))
    };
    options.states.iter().map(state).collect()
}

/// Returns an input, which is all that it takes for every pass to leave it intact.
fn keep(graph: &mut Graph, name: &str) -> Result<(), Error> {
    let input = graph.inputs().iter().copied().find(|&input| graph[input].name() == name);
    let Some(input) = input else { return Ok(()) };
    let mut label = name.to_owned();
    while graph.outputs().iter().any(|output| output.name == label) {
        label.push('\'');
    }
    Ok(graph.add_output(label, input)?)
}
