//! A model before it is compiled.

use std::path::Path;
use std::sync::Arc;

use host_backend::{Plan, WeightCache};
use ir_core::Data;
use kernels::ThreadPool;
use onnx_io::{ClassLabels, DeclaredInput, Dim, Export, MappedFiles};
use ops::{Graph, Ir, RANDOM_KEY};
use runtime::Program;
use transforms::{PassLog, State, TradeOff};

use crate::compiled::{Engine, random_key};
use crate::error::find;
use crate::simulated::Simulated;
use crate::{Compiled, Error, Explanation, Options};

/// A model before it is compiled. It can be compiled many times, for other shapes.
///
/// What is compiled from one `Model` shares its weights, wherever the kernels want them in the same form. A plan never
/// depends on what else has been compiled.
#[derive(Debug)]
pub struct Model {
    pub(crate) source: Source,
    inputs: Vec<DeclaredInput>,
    weights: WeightCache,
}

#[derive(Clone, Debug)]
pub(crate) enum Source {
    Onnx(Arc<onnx_io::Model>),
    Built(Ir),
}

impl Source {
    /// The mapped files that its weights lie in.
    pub(crate) fn files(&self) -> MappedFiles {
        match self {
            Self::Onnx(model) => model.files(),
            Self::Built(ir) => MappedFiles::of_graphs(ir.graphs()),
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
struct Prepared {
    graph: Graph,
    backend: host_backend::Options,
    bound: Vec<(String, Data)>,
    /// The model's outputs come first among the graph's, and then the inputs that are kept.
    output_count: usize,
    log: PassLog,
}

impl Model {
    /// Maps an ONNX file, with any external data beside it.
    ///
    /// Replacing or deleting the files has no effect on the model. If one is written to or cut short, whatever
    /// still needs it fails with [`ImportError::Changed`](crate::ImportError::Changed); open the model again.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Ok(Self::from_onnx(onnx_io::Model::open(path)?))
    }

    /// Reads an ONNX model from memory, such as that of `include_bytes!`, without copying it.
    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + 'static) -> Result<Self, Error> {
        Ok(Self::from_onnx(onnx_io::Model::from_bytes(bytes)?))
    }

    fn from_onnx(model: onnx_io::Model) -> Self {
        Self {
            inputs: model.inputs().to_vec(),
            source: Source::Onnx(Arc::new(model)),
            weights: WeightCache::default(),
        }
    }

    /// A model that was built without ONNX, as by [`TransformBuilder`](transforms::TransformBuilder).
    pub fn from_ir(ir: Ir) -> Self {
        let inputs = ir.main().inputs().iter().map(|&input| &ir.main()[input]);
        Self {
            inputs: inputs.map(|input| DeclaredInput::fixed(input.name(), input.ty())).collect(),
            source: Source::Built(ir),
            weights: WeightCache::default(),
        }
    }

    /// The inputs, with the dimensions that the model leaves open.
    pub fn inputs(&self) -> &[DeclaredInput] {
        &self.inputs
    }

    /// The inputs that have a value in the file. Each is a constant unless the options give it a shape or a value.
    pub fn optional_inputs(&self) -> &[DeclaredInput] {
        if let Source::Onnx(model) = &self.source { model.optional_inputs() } else { &[] }
    }

    /// The [`inputs`](Self::inputs), and then the optional ones that these options name.
    pub fn inputs_for(&self, options: &Options) -> Vec<DeclaredInput> {
        if let Source::Onnx(model) = &self.source {
            model.inputs_for(&options.bindings)
        } else {
            self.inputs.clone()
        }
    }

    /// The labels of a classifier's outputs that the model declares as dictionaries or as text.
    pub fn class_labels(&self) -> &[ClassLabels] {
        if let Source::Onnx(model) = &self.source { model.class_labels() } else { &[] }
    }

    /// The further inputs that [`Options::gradients`] adds, each with its type: one for each output that is a float.
    pub fn gradient_inputs(&self, options: &Options) -> Result<Vec<(String, ir_core::TensorType)>, Error> {
        Ok(transforms::gradient_inputs(self.import_forward(options)?.0.main()))
    }

    /// The ONNX file that it was opened from, and the [data files](Self::data_files).
    pub fn files(&self) -> Vec<&Path> {
        let Source::Onnx(model) = &self.source else { return Vec::new() };
        model.path().into_iter().chain(model.data_files()).collect()
    }

    /// The files of external data that it reads.
    pub fn data_files(&self) -> Vec<&Path> {
        if let Source::Onnx(model) = &self.source { model.data_files().collect() } else { Vec::new() }
    }

    /// The simplified graph as standard ONNX, with the shapes that the options give.
    pub fn export(&self, options: &Options) -> Result<Export, Error> {
        self.source.files().read(|| {
            let mut graph = transforms::inline_calls(&self.import(options)?.0)?;
            transforms::simplify(&mut graph)?;
            Ok(Export::new(&graph)?)
        })
    }

    /// Plans the model and packs its weights.
    pub fn compile(&self, options: &Options) -> Result<Compiled, Error> {
        self.source.files().read(|| self.compile_unchecked(options))
    }

    /// As [`compile`](Self::compile), and then frees the model, whose nodes may take more memory than an arena.
    pub fn into_compiled(self, options: &Options) -> Result<Compiled, Error> {
        let compiled = self.compile(options)?;
        drop(self);
        options.release_memory();
        Ok(compiled)
    }

    fn compile_unchecked(&self, options: &Options) -> Result<Compiled, Error> {
        let Prepared { graph, backend, bound, output_count, mut log } = self.prepared(options)?;
        if let Some(ipus) = &options.ipu {
            let model = Simulated::new(&graph, ipus, options, &mut log)?;
            let tiles = model.program.tiles().iter().map(|tile| tile.data_bytes);
            options.check_memory(tiles.fold(model.arena_bytes, usize::saturating_add), || {
                "the arena with the simulated tiles".into()
            })?;
            let explanation = Explanation::simulated(&model, &log);
            return Ok(Compiled::new(Engine::Ipu(model), bound, output_count, explanation, options.seed));
        }
        let plan = Plan::new(graph, &backend, &mut log)?;
        let total = plan.arena_bytes().saturating_add(plan.weight_bytes());
        options.check_memory(total, || "the arena with the weights".into())?;
        let mut explanation = Explanation::new(&plan, &log);
        let executable = log.run("weights", || {
            let (summary, pool) =
                (format!("{} bytes", plan.weight_bytes()), ThreadPool::new(backend.machine.threads()));
            let unpacked = plan.into_unpacked()?;
            options.release_memory();
            unpacked.into_executable(&self.weights, &pool).map(|executable| (executable, summary))
        })?;
        explanation.passes = log.records().to_vec();
        Ok(Compiled::new(Engine::Host(executable.into()), bound, output_count, explanation, options.seed))
    }

    /// Plans the model for the CPU and gives its program, without packing the weights. The options may describe
    /// another machine than this one.
    pub fn program(&self, options: &Options) -> Result<Program, Error> {
        if options.ipu.is_some() {
            return Err(Error::HostOnly("a program of kernels"));
        }
        self.source.files().read(|| {
            let Prepared { graph, backend, mut log, .. } = self.prepared(options)?;
            Ok(Plan::new(graph, &backend, &mut log)?.program().clone())
        })
    }

    /// Plans the model and says where its memory would go. It is quicker than compiling, as it packs no weights.
    pub fn explain(&self, options: &Options) -> Result<Explanation, Error> {
        self.source.files().read(|| {
            let Prepared { graph, backend, mut log, .. } = self.prepared(options)?;
            if let Some(ipus) = &options.ipu {
                return Ok(Explanation::simulated(&Simulated::new(&graph, ipus, options, &mut log)?, &log));
            }
            Ok(Explanation::new(&Plan::new(graph, &backend, &mut log)?, &log))
        })
    }

    /// Some budgets that the model can meet, from full speed down to [`Budget::Min`](crate::Budget::Min), each
    /// with the time that it is estimated to cost.
    pub fn trade_offs(&self, options: &Options) -> Result<Vec<TradeOff>, Error> {
        if options.ipu.is_some() {
            return Err(Error::HostOnly("a list of trade-offs"));
        }
        self.source.files().read(|| {
            let Prepared { graph, backend, .. } = self.prepared(options)?;
            Ok(Plan::trade_offs(graph, &backend)?)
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
        let first_key = [(RANDOM_KEY.to_owned(), Data::scalar(random_key(options.seed, 0)))];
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
        let inputs = self.inputs_for(options);
        let types = options.bindings.resolve(&inputs)?;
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

    fn prepared(&self, options: &Options) -> Result<Prepared, Error> {
        let (mut backend, mut log) = (host_backend::Options::new(options.machine()), PassLog::default());
        backend.budget = options.budget;
        // Only a model with open dimensions has plans for other shapes, which want its weights packed.
        backend.always_pack = self.inputs.iter().any(has_open_dimension);
        backend.progress = options.progress.clone();
        let (mut graph, bound) = log.run("import", || {
            let (ir, bound) = self.import(options)?;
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
