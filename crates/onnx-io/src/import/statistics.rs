//! The running statistics of batch norms that were exported in training mode.

use ir_core::{DType, Data, Source, TensorId, TensorType};
use ops::{Attribute, Builder, Error, Graph, Registry, Request};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::block::Node;
use crate::contents::Contents;
use crate::{initializers, proto, tensors};

/// The inputs of a batch norm that are its running mean and variance.
pub(crate) const RUNNING_INPUTS: [usize; 2] = [3, 4];
const PORT_PREFIX: &str = "popfit.statistic.";

/// The running mean or variance of a batch norm in training mode.
#[derive(Clone, Debug)]
pub struct RunningStatistic {
    /// That of its initializer. If it has none to itself, the name is made from that of the norm's result.
    pub name: String,
    /// Its value in the file.
    pub initial: Data,
    /// What each batch does to it, in order: one update for each time that the layer is applied.
    pub updates: Vec<StatisticUpdate>,
    /// The nodes that need a constant of their own for it, each by its first output and with the input's number.
    /// Empty if its initializer can take the new value.
    pub(crate) readers: Vec<(String, usize)>,
}

/// `running = momentum * running + (1 - momentum) * correction * batch`
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StatisticUpdate {
    /// The graph's output that has the batch's own statistic. It is `f64` if the running one is, and else `f32`.
    pub output: String,
    /// The share that the old value keeps.
    pub momentum: f64,
    /// Makes a variance unbiased.
    pub correction: f64,
}

/// Where a node is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Site {
    Main,
    Function,
    Subgraph,
}

/// One application of a batch norm in training mode.
pub(super) struct Application {
    description: String,
    address: usize,
    result: String,
    site: Site,
    /// The scale, the bias, the mean and the variance.
    inputs: [TensorId; 4],
    /// The mean and the variance that it gives, which a later application may take.
    running: Vec<TensorId>,
    batch: [TensorId; 2],
    momentum: f64,
    /// How many values each statistic is taken over.
    count: usize,
}

impl Application {
    /// Builds the batch's own statistics, if the node is a batch norm in training mode.
    pub(super) fn of(
        b: &mut Builder<'_>,
        registry: &Registry,
        (node, site): (&Node, Site),
        request: &Request,
        outputs: &[TensorId],
    ) -> Result<Option<Self>, Error> {
        if !is_training(&node.proto, request)? {
            return Ok(None);
        }
        if site == Site::Subgraph {
            return Err(Error::Unsupported(
                "training a batch norm in training mode in a branch or a loop".into(),
            ));
        }
        let [x, inputs @ ..] =
            [request.input(0)?, request.input(1)?, request.input(2)?, request.input(3)?, request.input(4)?];
        let count = b.ty(x)?.shape.element_count().checked_div(b.ty(inputs[2])?.shape.element_count());
        let Some(count @ 2..) = count else {
            return Err(Error::Invalid(
                "in training mode it needs more than one value for each channel".into(),
            ));
        };
        // With no momentum, the new running statistics are the batch's.
        let mut zeros =
            |like: TensorId| Ok::<_, Error>(b.constant(Data::from_scalars(widened(&b.ty(like)?), [])?));
        let own = Request::new(
            request.op().clone(),
            [x, inputs[0], inputs[1], zeros(inputs[2])?, zeros(inputs[3])?],
        );
        let settings = ["training_mode", "spatial"].into_iter();
        let own = settings
            .filter_map(|name| Some((name, request.attribute(name)?.clone())))
            .fold(own.with_outputs(3).with("momentum", Attribute::Float(0.0)), |own, (name, value)| {
                own.with(name, value)
            });
        let batch = registry.build(b, &own)?;
        Ok(Some(Self {
            description: node.describe(),
            address: std::ptr::from_ref(&node.proto).addr(),
            result: node.proto.output[0].clone(),
            site,
            inputs,
            running: outputs[1..].to_vec(),
            batch: [batch[1], batch[2]],
            momentum: request.float("momentum", 0.9)?,
            count,
        }))
    }
}

fn is_training(node: &proto::Node, request: &Request) -> Result<bool, Error> {
    Ok(node.is_batch_norm()
        && if request.version() < 14 {
            request.outputs() > 1
        } else {
            request.flag("training_mode", false)?
        })
}

fn widened(TensorType { dtype, shape }: &TensorType) -> TensorType {
    TensorType::new(if *dtype == DType::F64 { DType::F64 } else { DType::F32 }, shape)
}

/// Each application has two numbers, for its mean and its variance.
fn port_name(number: usize) -> String {
    format!("{PORT_PREFIX}{number}")
}

/// What a node asks for with no training mode. It also gives the node's outputs that this leaves out.
pub(super) fn in_inference_mode(
    graph: &mut Graph,
    node: &proto::Node,
    request: Request,
) -> Result<(Request, Vec<TensorId>), Error> {
    if node.is_dropout() {
        return Ok((
            Request::new(request.op().clone(), [request.input(0)?]).with_outputs(request.outputs()),
            Vec::new(),
        ));
    }
    if !is_training(node, &request)? {
        return Ok((request, Vec::new()));
    }
    let mut inputs = (0..5).map(|input| request.input(input)).collect::<Result<Vec<_>, _>>()?;
    let passed_on =
        RUNNING_INPUTS.iter().cycle().take(request.outputs() - 1).map(|&input| inputs[input]).collect();
    for input in RUNNING_INPUTS {
        let number = graph.inputs().iter().filter(|&&own| graph[own].name().starts_with(PORT_PREFIX)).count();
        inputs[input] = graph.add_input(port_name(number), widened(graph[inputs[input]].ty()))?;
    }
    let settings =
        ["epsilon", "spatial"].into_iter().filter_map(|name| Some((name, request.attribute(name)?.clone())));
    Ok((
        settings.fold(Request::new(request.op().clone(), inputs), |own, (name, value)| own.with(name, value)),
        passed_on,
    ))
}

/// Gives the graph an output for each batch statistic, and says which running ones they update.
pub(super) fn expose(
    contents: &Contents,
    graph: &mut Graph,
    applications: &[Application],
) -> Result<Vec<RunningStatistic>, Error> {
    let (mut statistics, mut origins) = (Vec::new(), Vec::new());
    let (mut by_layer, mut by_result) = (FxHashMap::default(), FxHashMap::default());
    for (number, own) in applications.iter().enumerate() {
        // An exporter that merges equal tensors makes all fresh layers alike, with their scale as their variance.
        let layer = (own.inputs, (own.inputs[0] == own.inputs[3]).then_some(number));
        for (side, kind) in ["mean", "var"].into_iter().enumerate() {
            let given = own.inputs[2 + side];
            let index = by_result.get(&given).copied();
            let index = index.unwrap_or_else(|| *by_layer.entry((layer, side)).or_insert(statistics.len()));
            if index == statistics.len() {
                let name = unique(format!("{}.running_{kind}", own.result), |name| {
                    contents.main.weights.contains_key(name)
                });
                let initial = value(graph, given).map_err(|error| error.at(&own.description))?;
                statistics.push(RunningStatistic { name, initial, updates: Vec::new(), readers: Vec::new() });
                origins.push((given, Vec::new()));
            }
            by_result.extend(own.running.get(side).map(|&result| (result, index)));
            let output = port_name(2 * number + side);

            graph.add_output(&output, own.batch[side])?;
            let correction = if side == 0 { 1.0 } else { own.count as f64 / (own.count - 1) as f64 };
            statistics[index].updates.push(StatisticUpdate { output, momentum: own.momentum, correction });
            statistics[index].readers.push((own.result.clone(), RUNNING_INPUTS[side]));
            origins[index].1.push(own);
        }
    }
    if statistics.is_empty() {
        return Ok(statistics);
    }

    let (wiring, mut seen) = (initializers::Wiring::new(contents), FxHashSet::default());
    let shared: FxHashSet<_> =
        origins.iter().map(|(given, _)| *given).filter(|&given| !seen.insert(given)).collect();
    let nodes: FxHashSet<_> = applications.iter().map(|own| own.address).collect();
    for (statistic, (given, applications)) in statistics.iter_mut().zip(origins) {
        let initializer = contents.main.weights.get(graph[given].name()).and_then(Option::as_ref);
        let is_own = |tensor: &&proto::Tensor| {
            let is_running = |(node, input): (&proto::Node, usize)| {
                nodes.contains(&std::ptr::from_ref(node).addr()) && RUNNING_INPUTS.contains(&input)
            };
            !shared.contains(&given)
                && tensors::value(tensor, &contents.files).is_ok_and(|value| value == statistic.initial)
                && wiring.computing_readers(&tensor.name).all(is_running)
        };
        if let Some(tensor) = initializer.filter(is_own) {
            (statistic.name, statistic.readers) = (tensor.name.clone(), Vec::new());
        } else if let Some(inner) = applications.iter().find(|own| own.site != Site::Main) {
            let what = "training, in a function, running statistics that are no initializers of their own";
            return Err(Error::Unsupported(what.into()).at(&inner.description));
        }
    }
    Ok(statistics)
}

fn value(graph: &mut Graph, tensor: TensorId) -> Result<Data, Error> {
    let value = match graph[tensor].source() {
        Source::Parameter(value) => Some(value.clone()),
        _ => Builder::new(graph).known(tensor, "").ok(),
    };
    let refusal = || {
        Error::Invalid(
            "its running statistics must be floats in the file, for training to update them".into(),
        )
    };
    value.filter(|value| value.ty().dtype.is_float()).ok_or_else(refusal)
}

pub(crate) fn unique(mut name: String, is_taken: impl Fn(&str) -> bool) -> String {
    while is_taken(&name) {
        name.push('\'');
    }
    name
}
