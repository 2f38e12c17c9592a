//! Turning graphs into nodes, with a name for every value.

use std::mem;

use ir_core::{DType, Data, Node, Source, TensorId, TensorType};
use ops::{Builder, Control, Error, Flow, Graph, Op, OpKind, Scalar};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::proto;

/// The operator set, unless an op needs a later one. ONNX Runtime lacks some ops in the next.
const OPSET: u32 = 21;
/// The first operator set that has integers of 2 bits.
const TWO_BIT_OPSET: u32 = 25;
/// Constants up to this size are told apart by their bytes, and larger ones by where those lie.
const MAX_COMPARED_BYTES: usize = 1024;

/// A value that has a name in the file.
#[derive(Clone, Debug)]
pub(super) struct Value {
    pub(super) name: String,
    pub(super) ty: TensorType,
}

/// A value that is written in terms of others. Only its name is kept.
pub(super) type Name = String;

#[derive(PartialEq, Eq, Hash)]
enum WeightKey {
    Bytes(Data),
    Place(*const u8, TensorType),
}

pub(super) struct Writer {
    pub(super) opset: u32,
    /// Those of subgraphs too, which see the main graph's names.
    pub(super) weights: Vec<(Name, Data)>,
    weight_names: FxHashMap<WeightKey, Name>,
    /// Those of the graph that is being written.
    nodes: Vec<proto::Node>,
    taken: FxHashSet<Name>,
    /// What the present op's own values are named after.
    label: String,
}

impl Default for Writer {
    fn default() -> Self {
        let (weights, weight_names, nodes, taken, label) = Default::default();
        Self { opset: OPSET, weights, weight_names, nodes, taken, label }
    }
}

impl Writer {
    pub(super) fn main_graph(&mut self, graph: &Graph) -> Result<proto::Graph, Error> {
        let inputs = graph.inputs().iter().map(|&input| (graph[input].name(), input));
        let outputs = graph.outputs().iter().map(|output| (&*output.name, output.tensor));
        let mut owners = FxHashMap::default();
        for (name, tensor) in inputs.clone().chain(outputs.clone()) {
            if name.is_empty() || *owners.entry(name).or_insert(tensor) != tensor {
                return Err(Error::Invalid(format!(
                    "each input and output needs a name of its own, unlike {name:?}"
                )));
            }
            if graph[tensor].shape().is_ranged() {
                return Err(Error::Unsupported(format!(
                    "exporting {name:?}, whose shape varies from run to run,"
                )));
            }
            self.taken.insert(name.into());
        }
        let given: Vec<_> = inputs.clone().map(|(name, _)| name.to_owned()).collect();
        let reserved = outputs.clone().rev().map(|(name, tensor)| (tensor, name)).collect();
        for (result, (name, _)) in self.splice(graph, &given, &reserved)?.into_iter().zip(outputs.clone()) {
            if result != name {
                self.push("Identity", &[&result], vec![name.into()], []);
            }
        }
        let declare = |(name, tensor): (&str, TensorId)| declaration(name, graph[tensor].ty());
        Ok(proto::Graph {
            name: if graph.name().is_empty() { "main" } else { graph.name() }.into(),
            node: mem::take(&mut self.nodes),
            input: inputs.map(declare).collect(),
            output: outputs.map(declare).collect(),
            ..Default::default()
        })
    }

    /// Adds a graph's ops, and gives its outputs. Their results keep their names, or get the `reserved` ones.
    fn splice(
        &mut self,
        graph: &Graph,
        inputs: &[Name],
        reserved: &FxHashMap<TensorId, &str>,
    ) -> Result<Vec<Name>, Error> {
        let mut names: FxHashMap<_, _> = graph.inputs().iter().copied().zip(inputs.iter().cloned()).collect();
        for (id, tensor) in graph.tensors().filter(|(_, tensor)| tensor.is_used()) {
            match tensor.source() {
                Source::Constant(value) => {
                    _ = names.insert(id, self.named_constant(tensor.name(), value.clone()))
                }
                Source::Parameter(value) => _ = names.insert(id, self.weight(tensor.name(), value.clone())),
                _ => {}
            }
        }
        for node in graph.topological_order().into_iter().map(|op| &graph[op]) {
            let value =
                |input: &TensorId| Value { name: names[input].clone(), ty: graph[*input].ty().clone() };
            let inputs: Vec<_> = node.inputs().iter().map(value).collect();
            let types: Vec<_> = node.outputs().iter().map(|&output| graph[output].ty()).collect();
            check_exportable(graph, node).map_err(|error| error.at(ops::describe(graph, node)))?;
            let first_node = self.nodes.len();
            self.label = node.name().into();
            let results = match decomposition(graph, node)? {
                Some(parts) => {
                    let inputs: Vec<_> = inputs.into_iter().map(|input| input.name).collect();
                    self.splice(&parts, &inputs, &FxHashMap::default())
                }
                None => self.op(node.op(), &inputs, &types),
            };
            let results = results.map_err(|error| error.at(ops::describe(graph, node)))?;
            for (&output, mut result) in node.outputs().iter().zip(results) {
                let made = self.nodes[first_node..]
                    .last()
                    .and_then(|last| last.output.iter().position(|own| *own == result));
                if let Some(position) = made {
                    result = reserved
                        .get(&output)
                        .map_or_else(|| self.fresh(graph[output].name()), |&name| name.into());
                    self.nodes.last_mut().expect("it was just seen").output[position].clone_from(&result);
                }
                names.insert(output, result);
            }
        }
        Ok(graph.outputs().iter().map(|output| names[&output.tensor].clone()).collect())
    }

    fn op(&mut self, op: &ops::Op, inputs: &[Value], results: &[&TensorType]) -> Result<Vec<Name>, Error> {
        let no_way_out = || Error::Unsupported(format!("exporting {op}"));
        match op.kind() {
            OpKind::Control(control) => self.control(control, inputs),
            OpKind::Iota(iota) => Ok(vec![self.counting(iota.0.bound)]),
            OpKind::Fused(fused) => {
                let inputs: Vec<_> = inputs.iter().map(|input| input.name.clone()).collect();
                self.splice(fused.body(), &inputs, &FxHashMap::default())
            }
            kind => {
                let [result] = results else { return Err(no_way_out()) };
                // Runtimes refuse many ops on empty tensors.
                if result.shape.contains(&0) {
                    return Ok(vec![self.constant(Data::from_scalars((*result).clone(), [])?)]);
                }
                let name =
                    self.rearranging(kind, inputs, result).or_else(|| self.arithmetic(kind, inputs, result));
                Ok(vec![name.ok_or_else(no_way_out)?])
            }
        }
    }

    fn control(&mut self, control: &Control, inputs: &[Value]) -> Result<Vec<Name>, Error> {
        let (flow, bodies) = (control.flow(), control.bodies());
        let inputs: Vec<_> = inputs.iter().map(|input| input.name.clone()).collect();
        let (own, captured) = inputs.split_at(flow.op_inputs());
        let outputs: Vec<_> = bodies[0].outputs().iter().map(|_| self.fresh("result")).collect();
        let (op, start, attributes) = match flow {
            Flow::If => ("If", Vec::new(), &["then_branch", "else_branch"][..]),
            Flow::For { trips, .. } => {
                ("Loop", vec![self.constant(Data::scalar(trips as i64)), Name::new()], &["body"][..])
            }
            Flow::While { carried } => ("Loop", vec![Name::new(), own[carried - 1].clone()], &["body"][..]),
            _ => return Err(Error::Unsupported(format!("exporting {flow:?}"))),
        };
        let graph = |(&name, body): (&&str, &Graph)| {
            let g = Some(Box::new(self.body(flow, body, captured)?));
            Ok(proto::Attribute { g, ..attribute(name, proto::Attribute::GRAPH) })
        };
        let attributes = attributes.iter().zip(bodies).map(graph).collect::<Result<Vec<_>, Error>>()?;
        self.push(op, &start.iter().chain(own).collect::<Vec<_>>(), outputs.clone(), attributes);
        Ok(outputs)
    }

    fn body(&mut self, flow: Flow, body: &Graph, captured: &[Name]) -> Result<proto::Graph, Error> {
        let outer_nodes = mem::take(&mut self.nodes);
        let own = body.inputs()[..flow.body_inputs()].iter().map(|&input| &body[input]);
        let mut inputs: Vec<_> =
            own.map(|input| Value { name: self.fresh(input.name()), ty: input.ty().clone() }).collect();
        let given: Vec<_> = inputs.iter().map(|input| &input.name).chain(captured).cloned().collect();
        let results = self.splice(body, &given, &FxHashMap::default())?.into_iter().zip(body.outputs());
        let mut results: Vec<_> =
            results.map(|(name, output)| Value { name, ty: body[output.tensor].ty().clone() }).collect();
        if flow != Flow::If {
            let condition = Value { name: self.fresh("condition"), ty: TensorType::new(DType::Bool, []) };
            let next = if let Flow::While { carried } = flow { &results[carried - 1] } else { &condition };
            results.insert(0, next.clone());
            inputs.insert(1, condition);
        }
        // Each output of a subgraph must be made in it, and only once.
        let output = |result: &Value| declaration(&self.node("Identity", &[&result.name]), &result.ty);
        Ok(proto::Graph {
            output: results.iter().map(output).collect(),
            input: inputs.iter().map(|input| declaration(&input.name, &input.ty)).collect(),
            name: self.fresh("body"),
            node: mem::replace(&mut self.nodes, outer_nodes),
            ..Default::default()
        })
    }

    pub(super) fn fresh(&mut self, wish: &str) -> Name {
        let numbered = (self.taken.len()..).map(|number| format!("{wish}_{number}"));
        let mut names = (!wish.is_empty()).then(|| wish.to_owned()).into_iter().chain(numbered);
        names.find(|name| self.taken.insert(name.clone())).expect("the numbers do not end")
    }

    pub(super) fn push(
        &mut self,
        op: &str,
        inputs: &[&Name],
        output: Vec<Name>,
        attributes: impl Into<Vec<proto::Attribute>>,
    ) {
        let input = inputs.iter().map(|&name| name.clone()).collect();
        self.nodes.push(proto::Node {
            op_type: op.into(),
            input,
            output,
            attribute: attributes.into(),
            ..Default::default()
        });
    }

    /// A node with one output.
    pub(super) fn node_with(
        &mut self,
        op: &str,
        inputs: &[&Name],
        attributes: impl Into<Vec<proto::Attribute>>,
    ) -> Name {
        let output = self.fresh(&format!("{}/{op}", self.label));
        self.push(op, inputs, vec![output.clone()], attributes);
        output
    }

    pub(super) fn node(&mut self, op: &str, inputs: &[&Name]) -> Name {
        self.node_with(op, inputs, [])
    }

    /// A node whose last input is a list of integers.
    pub(super) fn with_list(
        &mut self,
        op: &str,
        x: &Name,
        list: &[usize],
        attributes: &[proto::Attribute],
    ) -> Name {
        let list = self.list(list.iter().map(|&entry| entry as i64));
        self.node_with(op, &[x, &list], attributes)
    }

    /// `x` broadcast to a shape. ONNX Runtime's `Expand` lacks `bf16`.
    pub(super) fn expand(&mut self, x: &Name, dtype: DType, shape: &[usize]) -> Name {
        let wide = if dtype == DType::BF16 { DType::F32 } else { dtype };
        let x = self.cast(x, dtype, wide);
        let expanded = self.with_list("Expand", &x, shape, &[]);
        self.cast(&expanded, wide, dtype)
    }

    /// A node whose last input is a number.
    pub(super) fn with_number(
        &mut self,
        op: &str,
        x: &Name,
        dtype: DType,
        number: impl Into<Scalar>,
    ) -> Name {
        let number = self.number(dtype, number);
        self.node(op, &[x, &number])
    }

    pub(super) fn cast(&mut self, x: &Name, from: DType, to: DType) -> Name {
        if from.bits().min(to.bits()) == 2 {
            self.opset = self.opset.max(TWO_BIT_OPSET);
        }
        if from == to { x.clone() } else { self.node_with("Cast", &[x], [int("to", type_number(to).into())]) }
    }

    fn weight(&mut self, wish: &str, value: Data) -> Name {
        // A file packs integers of under 8 bits, which have a byte each here.
        let TensorType { dtype, shape } = value.ty();
        if let Some(bytes) = (dtype.bits() < 8)
            .then(|| value.reinterpreted(TensorType::new(dtype.storage(), shape)).ok())
            .flatten()
        {
            let name = self.weight(wish, bytes);
            return self.cast(&name, dtype.storage(), *dtype);
        }
        let name = self.fresh(wish);
        self.weights.push((name.clone(), value));
        name
    }

    fn named_constant(&mut self, wish: &str, value: Data) -> Name {
        let key = match value.bytes() {
            bytes if bytes.len() > MAX_COMPARED_BYTES => WeightKey::Place(bytes.as_ptr(), value.ty().clone()),
            _ => WeightKey::Bytes(value.clone()),
        };
        if value.ty().dtype.bits() < 8 {
            return self.weight(wish, value);
        }
        let name = self.weight_names.get(&key).cloned().unwrap_or_else(|| self.weight(wish, value));
        self.weight_names.insert(key, name.clone());
        name
    }

    pub(super) fn constant(&mut self, value: Data) -> Name {
        self.named_constant("constant", value)
    }

    pub(super) fn list(&mut self, entries: impl IntoIterator<Item = i64>) -> Name {
        self.constant(Data::vector(entries.into_iter().collect()))
    }

    pub(super) fn number(&mut self, dtype: DType, number: impl Into<Scalar>) -> Name {
        self.constant(
            Data::from_scalars(TensorType::new(dtype, []), [number.into()]).expect("it is one element"),
        )
    }
}

fn check_exportable(graph: &Graph, node: &Node<Op>) -> Result<(), Error> {
    let selects =
        matches!(node.op().kind(), OpKind::TrueIndices(_) | OpKind::SortRows(_) | OpKind::Suppress(_));
    let is_ranged = selects
        || node.inputs().iter().chain(node.outputs()).any(|&tensor| graph[tensor].shape().is_ranged());
    match node.op().kind() {
        _ if is_ranged => Err(Error::Unsupported("exporting a length that varies from run to run".into())),
        OpKind::Function(ops::Function::Uniform | ops::Function::Drop(_)) => {
            Err(Error::Unsupported("exporting a random op".into()))
        }
        _ => Ok(()),
    }
}

/// An op as a graph of simpler ones, if ONNX has no op that every runtime computes in the same way.
fn decomposition(graph: &Graph, node: &Node<Op>) -> Result<Option<Graph>, Error> {
    let mut parts = Graph::new("parts");
    let inputs = node.inputs().iter().map(|&input| parts.add_input("", graph[input].ty().clone()));
    let inputs = inputs.collect::<Result<Vec<_>, _>>()?;
    let mut builder = Builder::new(&mut parts).with_label(node.name());
    let Some(result) = builder.decomposed(node.op().kind(), &inputs, ops::sum_type(graph, node))? else {
        return Ok(None);
    };
    parts.add_output("", result)?;
    Ok(Some(parts))
}

pub(crate) fn type_number(dtype: DType) -> i32 {
    (1..=26).find(|&number| ops::onnx_dtype(number.into()) == Ok(dtype)).unwrap_or_default()
}

fn declaration(name: &str, ty: &TensorType) -> proto::ValueInfo {
    let dim = ty.shape.iter().map(|&len| proto::Dimension { value: Some(len as i64), param: String::new() });
    let tensor = proto::TensorType {
        elem_type: type_number(ty.dtype),
        shape: Some(proto::Shape { dim: dim.collect() }),
    };
    proto::ValueInfo { name: name.into(), ty: Some(proto::Type { tensor: Some(tensor) }) }
}

fn attribute(name: &str, kind: i32) -> proto::Attribute {
    proto::Attribute { name: name.into(), kind, ..Default::default() }
}

pub(super) fn int(name: &str, value: i64) -> proto::Attribute {
    proto::Attribute { i: Some(value), ..attribute(name, proto::Attribute::INT) }
}

pub(super) fn axis(axis: usize) -> proto::Attribute {
    int("axis", axis as i64)
}

pub(super) fn ints(name: &str, values: impl IntoIterator<Item = usize>) -> proto::Attribute {
    let ints = values.into_iter().map(|value| value as i64).collect();
    proto::Attribute { ints, ..attribute(name, proto::Attribute::INTS) }
}

pub(super) fn float(name: &str, value: Scalar) -> proto::Attribute {
    proto::Attribute { f: Some(value.to_f64() as f32), ..attribute(name, proto::Attribute::FLOAT) }
}

pub(super) fn text(name: &str, value: &'static str) -> proto::Attribute {
    proto::Attribute { s: value.into(), ..attribute(name, proto::Attribute::STRING) }
}
