//! Adding the nodes of a graph or a function, with the names that they see.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use ir_core::{Placement, TensorId};
use ops::{Attribute, Builder, Error, Graph, Registry, Request, Subgraph};
use rustc_hash::FxHashMap;

use super::retries::RetryCounts;
use super::statistics::{Application, Site, in_inference_mode};
use crate::block::{Block, Node};
use crate::contents::{Callee, Contents, Function, Opsets};
use crate::{Bindings, limits, proto, tensors};

type Attributes = Vec<(String, Attribute)>;

/// What lasts for a whole import.
pub(super) struct Context {
    contents: Arc<Contents>,
    registry: Registry,
    nodes: AtomicUsize,
    computed_bytes: AtomicUsize,
    pub(super) retries: RetryCounts,
    /// See [`Request::with_run_time_offsets`].
    has_run_time_offsets: bool,
    max_length: Option<usize>,
    /// Whether a node has asked for the value of an input, or of a loop's counter.
    needed_value: AtomicBool,
    /// Those in training mode, if they are asked for.
    batch_norms: Option<Mutex<Vec<Application>>>,
    is_for_inference: bool,
    pub(super) exposed: Vec<String>,
}

impl Context {
    pub(super) fn new(
        contents: Arc<Contents>,
        registry: Registry,
        bindings: &Bindings,
        has_run_time_offsets: bool,
    ) -> Self {
        let (nodes, computed_bytes, retries, needed_value) = Default::default();
        let batch_norms = bindings.has_statistics.then(Mutex::default);
        Self {
            contents,
            registry,
            nodes,
            computed_bytes,
            retries,
            has_run_time_offsets,
            max_length: bindings.max_length,
            needed_value,
            batch_norms,
            is_for_inference: bindings.is_for_inference,
            exposed: bindings.exposed.clone(),
        }
    }

    pub(super) fn take_batch_norms(&self) -> Vec<Application> {
        let all = self.batch_norms.as_ref().map(|all| all.lock().unwrap_or_else(PoisonError::into_inner));
        all.map(|mut all| std::mem::take(&mut *all)).unwrap_or_default()
    }

    fn build(
        &self,
        b: &mut Builder<'_>,
        node: (&Node, Site),
        request: Request,
    ) -> Result<Vec<TensorId>, Error> {
        let request = request.with_run_time_offsets(self.has_run_time_offsets);
        let outputs = self.registry.build(b, &request).inspect_err(|error| {
            if matches!(error, Error::NotConstant { inputs, .. } if !inputs.is_empty()) {
                self.needed_value.store(true, Ordering::Relaxed);
            }
        })?;
        if let Some(all) = &self.batch_norms {
            let found = Application::of(b, &self.registry, node, &request, &outputs)?;
            all.lock().unwrap_or_else(PoisonError::into_inner).extend(found);
        }
        Ok(outputs)
    }

    /// Whether an import that failed might work with offsets taken at run time.
    pub(super) fn may_gain_by_run_time_offsets(&self) -> bool {
        !self.has_run_time_offsets && self.needed_value.load(Ordering::Relaxed)
    }
}

/// What a node inherits from the functions and the nodes around it.
#[derive(Clone)]
pub(super) struct Frame {
    pub(super) context: Arc<Context>,
    opsets: Opsets,
    /// The attributes of the innermost function.
    arguments: Arc<Attributes>,
    depth: usize,
    site: Site,
    placement: Placement,
    priority: f32,
}

impl Frame {
    pub(super) fn new(context: Context) -> Self {
        Self {
            opsets: context.contents.opsets.clone(),
            context: Arc::new(context),
            arguments: Arc::default(),
            depth: 0,
            site: Site::Main,
            placement: Placement::default(),
            priority: 0.0,
        }
    }

    pub(super) fn check_limits(&self) -> Result<(), crate::Error> {
        limits::check_nesting(self.depth)?;
        limits::check_nodes(self.context.nodes.load(Ordering::Relaxed))?;
        let bytes = self.context.computed_bytes.load(Ordering::Relaxed);
        limits::check(bytes, limits::MAX_COMPUTED_BYTES, "bytes of constants to compute")
    }

    /// The frame inside a node, and those of its attributes that do not place it.
    fn enter(&self, node: &proto::Node) -> Result<(Self, Attributes), Error> {
        let (mut inner, mut attributes) = (Self { depth: self.depth + 1, ..self.clone() }, Vec::new());
        for attribute in &node.attribute {
            let value = match self.value(attribute) {
                Ok(Some(value)) => value,
                Err(error) if !Attribute::is_private(&attribute.name) => return Err(error),
                _ => continue,
            };
            let number = if let Attribute::Int(number) = value { u32::try_from(number).ok() } else { None };
            let placement = &mut inner.placement;
            match (&*attribute.name, number, value) {
                ("__ipu_number", Some(device), _) => *placement = placement.with_virtual_graph(device),
                ("__pipeline_stage", Some(stage), _) => *placement = placement.with_pipeline_stage(stage),
                ("__execution_phase", Some(phase), _) => *placement = placement.with_execution_phase(phase),
                ("__schedule_priority", _, Attribute::Float(given)) => inner.priority = given,
                (name @ ("__ipu_number" | "__pipeline_stage" | "__execution_phase"), None, _) => {
                    return Err(Error::Invalid(format!(
                        "its {name} must be an integer from 0 to {}",
                        u32::MAX
                    )));
                }
                ("__schedule_priority", ..) => {
                    return Err(Error::Invalid("its __schedule_priority must be a float".into()));
                }
                (name, _, value) => attributes.push((name.to_owned(), value)),
            }
        }
        Ok((inner, attributes))
    }

    /// `None` if it refers to an attribute that the function was not given.
    fn value(&self, attribute: &proto::Attribute) -> Result<Option<Attribute>, Error> {
        if !attribute.reference.is_empty() {
            let argument = self.arguments.iter().find(|(name, _)| *name == attribute.reference);
            return Ok(argument.map(|(_, value)| value.clone()));
        }
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Ok(Some(match (attribute.kind, &attribute.t) {
            (proto::Attribute::FLOAT, _) => Attribute::Float(attribute.f.unwrap_or_default()),
            (proto::Attribute::INT, _) => Attribute::Int(attribute.i.unwrap_or_default()),
            (proto::Attribute::STRING, _) => Attribute::Text(text(&attribute.s)),
            (proto::Attribute::TENSOR, Some(tensor)) => {
                Attribute::Tensor(tensors::value(tensor, &self.context.contents.files)?)
            }
            (proto::Attribute::FLOATS, _) => Attribute::Floats(attribute.floats.clone()),
            (proto::Attribute::INTS, _) => Attribute::Ints(attribute.ints.clone()),
            (proto::Attribute::STRINGS, _) => {
                Attribute::Texts(attribute.strings.iter().map(|word| text(word)).collect())
            }
            _ => return Err(Error::Unsupported(format!("attribute {:?}", attribute.name))),
        }))
    }
}

pub(super) struct Scope<'a> {
    frame: &'a Frame,
    block: &'a Block,
    graph: &'a mut Graph,
    /// `None` for an input of a function that its caller left out.
    tensors: FxHashMap<&'a str, Option<TensorId>>,
}

impl<'a> Scope<'a> {
    pub(super) fn new(
        frame: &'a Frame,
        block: &'a Block,
        graph: &'a mut Graph,
        given: impl IntoIterator<Item = (&'a str, Option<TensorId>)>,
    ) -> Self {
        Self { frame, block, graph, tensors: given.into_iter().collect() }
    }

    /// Adds every node, and gives the outputs.
    pub(super) fn build(self) -> Result<Vec<TensorId>, Error> {
        self.build_with(&[])
    }

    /// The same, with the tensors of these names after the outputs.
    pub(super) fn build_with(mut self, others: &'a [String]) -> Result<Vec<TensorId>, Error> {
        let block = self.block;
        self.frame.context.nodes.fetch_add(1, Ordering::Relaxed);
        self.frame.check_limits().map_err(nested)?;
        for node in &block.nodes {
            self.add_node(node).map_err(|error| error.at(node.describe()))?;
            self.frame.check_limits().map_err(nested)?;
        }
        let output = |name: &'a String| {
            self.look_up(name)?.ok_or_else(|| Error::Invalid(format!("output {name:?} has no value")))
        };
        block.outputs.iter().map(|output| &output.name).chain(others).map(output).collect()
    }

    /// A weight is read only here, so one that nothing uses cannot refuse the model.
    fn look_up(&mut self, name: &'a str) -> Result<Option<TensorId>, Error> {
        if let Some(&known) = self.tensors.get(name) {
            return Ok(known);
        }
        let Some(weight) = self.block.weights.get(name) else { return Ok(None) };
        let weight =
            weight.as_ref().ok_or_else(|| Error::Unsupported(format!("the sparse tensor {name:?}")))?;
        let contents = &self.frame.context.contents;
        let tensor = match contents.labels.as_indices(weight).filter(|_| self.frame.site == Site::Main) {
            Some(indices) => self.graph.add_constant(name, indices),
            None => tensors::add(self.graph, weight, &contents.files)?,
        };
        self.tensors.insert(name, Some(tensor));
        Ok(Some(tensor))
    }

    fn add_node(&mut self, node: &'a Node) -> Result<(), Error> {
        let (proto, context) = (&node.proto, &self.frame.context);
        let inputs =
            proto.input.iter().map(|name| if name.is_empty() { Ok(None) } else { self.look_up(name) });
        let inputs = inputs.collect::<Result<Vec<_>, _>>()?;
        context.contents.labels.check(proto, self.frame.site == Site::Main)?;
        let wanted = proto.output.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let (inner, mut attributes) = self.frame.enter(proto)?;
        for (name, block) in &node.graphs {
            attributes.push((name.clone(), Attribute::Graph(self.subgraph(block, inner.clone())?)));
        }

        let (first_op, first_tensor) = (self.graph.op_bound(), self.graph.tensor_bound());
        let outputs =
            match context.contents.callee(proto, &self.frame.opsets, &context.registry).map_err(nested)? {
                Callee::Function(function) => self.call(function, inner, &inputs, attributes, wanted)?,
                Callee::Op(op) => {
                    let request = Request::new(op, inputs.iter().copied()).with_outputs(wanted);
                    let mut request = attributes
                        .into_iter()
                        .fold(request, |request, (name, value)| request.with(name, value));
                    let mut passed_on = Vec::new();
                    if context.is_for_inference {
                        (request, passed_on) = in_inference_mode(self.graph, proto, request)?;
                    }

                    let label = if proto.name.is_empty() { &proto.output[wanted - 1] } else { &proto.name };
                    let mut builder = Builder::new(self.graph)
                        .with_label(label)
                        .with_placement(inner.placement)
                        .with_priority(inner.priority)
                        .with_max_length(context.max_length);
                    let outputs = context.build(&mut builder, (node, self.frame.site), request)?;
                    // A subgraph's nodes were counted as they were built.
                    if node.graphs.is_empty() {
                        context.nodes.fetch_add((self.graph.op_bound() - first_op).max(1), Ordering::Relaxed);
                        context
                            .computed_bytes
                            .fetch_add(self.computed_bytes(first_tensor, &inputs), Ordering::Relaxed);
                    }
                    [outputs, passed_on].concat()
                }
            };
        for (name, tensor) in proto.output.iter().zip(outputs).filter(|(name, _)| !name.is_empty()) {
            // An op that changes nothing gives back its input, which keeps its own name.
            if tensor.index() >= first_tensor {
                self.graph.rename_tensor(tensor, name)?;
            }
            self.tensors.insert(name, Some(tensor));
        }
        Ok(())
    }

    /// The size of the constants from `first` on, less those that are the file's or an input's own bytes.
    fn computed_bytes(&self, first: usize, inputs: &[Option<TensorId>]) -> usize {
        let bytes = |tensor: TensorId| Some(self.graph[tensor].constant()?.bytes());
        let is_computed = |new: &&[u8]| {
            let mut given = inputs.iter().filter_map(|&input| bytes(input?));
            !inputs.is_empty() && !given.any(|old| old.as_ptr_range().contains(&new.as_ptr()))
        };
        self.graph
            .tensors_since(first)
            .into_iter()
            .filter_map(bytes)
            .filter(is_computed)
            .map(<[u8]>::len)
            .sum()
    }

    fn call(
        &mut self,
        function: &Function,
        frame: Frame,
        inputs: &[Option<TensorId>],
        mut arguments: Attributes,
        wanted: usize,
    ) -> Result<Vec<TensorId>, Error> {
        let body = &function.body;
        if inputs.len() > body.inputs.len() || wanted > body.outputs.len() {
            let (inputs, outputs) = (body.inputs.len(), body.outputs.len());
            return Err(Error::Invalid(format!(
                "its function has only {inputs} inputs and {outputs} outputs"
            )));
        }
        for (name, value) in &arguments {
            let mut known =
                function.parameters.iter().chain(function.defaults.iter().map(|default| &default.name));
            let is_known = known.any(|known| known == name) || Attribute::is_private(name);
            if !is_known || matches!(value, Attribute::Graph(_)) {
                return Err(Error::Unsupported(format!("attribute {name:?}")));
            }
        }
        // The first of a name is the one that is found.
        for default in &function.defaults {
            arguments.extend(frame.value(default)?.map(|value| (default.name.clone(), value)));
        }
        let site = if frame.site == Site::Main { Site::Function } else { frame.site };
        let frame = Frame { opsets: function.opsets.clone(), arguments: Arc::new(arguments), site, ..frame };
        let given = body.inputs.iter().map(|input| &*input.name).zip(inputs.iter().copied());
        Scope::new(&frame, body, self.graph, given).build()
    }

    fn subgraph(&mut self, block: &'a Arc<Block>, frame: Frame) -> Result<Subgraph, Error> {
        let (mut names, mut captured) = (Vec::new(), Vec::new());
        for name in &block.captures {
            if let Some(tensor) = self.look_up(name)? {
                names.push(name.clone());
                captured.push(tensor);
            }
        }
        let (block, frame) = (Arc::clone(block), Frame { site: Site::Subgraph, ..frame });
        Ok(Subgraph::new(captured, block.outputs.len(), move |graph, inputs, captured| {
            let inputs = subgraph_inputs(&block, graph, inputs)?;
            let captured = names.iter().map(|name| &**name).zip(captured.iter().copied().map(Some));
            let scope = Scope::new(&frame, &block, graph, inputs.into_iter().chain(captured));
            frame.context.retries.attempt(&block, || scope.build())
        }))
    }
}

fn subgraph_inputs<'b>(
    block: &'b Block,
    graph: &mut Graph,
    given: &[TensorId],
) -> Result<Vec<(&'b str, Option<TensorId>)>, Error> {
    // Old files list their weights as inputs too.
    let takes_all = block.inputs.len() == given.len();
    let declared: Vec<_> =
        block.inputs.iter().filter(|input| takes_all || !block.weights.contains_key(&input.name)).collect();
    if declared.len() != given.len() {
        return Err(Error::Invalid(format!(
            "its subgraph takes {} inputs, not {}",
            declared.len(),
            given.len()
        )));
    }
    let input = |(input, &tensor): (&'b proto::ValueInfo, &TensorId)| {
        // A trip's number and condition are scalars, which some exporters declare as lists of one.
        let dims = input.tensor_type().and_then(|ty| ty.shape.as_ref()).map(|shape| &shape.dim[..]);
        let is_listed =
            matches!(dims, Some([dim]) if dim.value == Some(1)) && graph.tensor(tensor)?.shape().is_empty();
        Ok((&*input.name, Some(if is_listed { Builder::new(graph).reshape(tensor, [1])? } else { tensor })))
    };
    declared.into_iter().zip(given).map(input).collect()
}

/// An error that must pass through the definition of a node, which knows only its own kind.
fn nested(error: crate::Error) -> Error {
    if let crate::Error::Op(error) = error { error } else { Error::Invalid(error.to_string()) }
}
