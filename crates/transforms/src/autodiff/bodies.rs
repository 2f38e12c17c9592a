//! The gradients of ops that are graphs themselves: the body runs again, and then the pass goes back through it.

use ir_core::{DType, OpId, TensorId, TensorType};
use ops::{Backward, Builder, Control, Flow, Function, Fused, Gather, Gradients, Graph};
use rustc_hash::FxHashMap;

use crate::Error;
use crate::inline::splice;

/// The backward pass over some ops, given in topological order, from these seeds. Bodies recurse through it.
type Propagate = fn(&mut Graph, &[OpId], &[(TensorId, TensorId)], &mut Gradients) -> Result<(), Error>;

/// An op that gradients have reached.
struct Site {
    propagate: Propagate,
    op: OpId,
    inputs: Vec<TensorId>,
    /// The positions of the inputs whose gradients are needed.
    wanted: Vec<usize>,
    /// The position of each output that has been given a gradient, with that gradient.
    given: Vec<(usize, TensorId)>,
}

impl Site {
    fn new(
        graph: &mut Graph,
        op: OpId,
        sums: &mut Gradients,
        propagate: Propagate,
    ) -> Result<Option<Self>, Error> {
        let reached: Vec<_> = graph[op].outputs().iter().map(|&output| sums.has(output)).collect();
        Ok(Backward::new(graph, op, sums)?.map(|step| Self {
            propagate,
            op,
            inputs: step.inputs().to_vec(),
            wanted: (0..step.inputs().len()).filter(|&input| step.wants(input)).collect(),
            given: step
                .gradients()
                .iter()
                .copied()
                .enumerate()
                .filter(|&(output, _)| reached[output])
                .collect(),
        }))
    }

    fn builder<'g>(&self, graph: &'g mut Graph) -> Builder<'g> {
        let (label, placement) = (format!("{}.grad", graph[self.op].name()), graph[self.op].placement());
        Builder::new(graph).with_label(label).with_placement(placement)
    }

    fn given_tensors(&self) -> impl Iterator<Item = TensorId> {
        self.given.iter().map(|&(_, gradient)| gradient)
    }

    /// Copies `body` into `graph`, and gives the gradients of its inputs at the positions `wanted`.
    ///
    /// `given` has gradients for some of its outputs, and `sums_so_far` for some of its inputs, by position.
    fn replay(
        &self,
        graph: &mut Graph,
        body: &Graph,
        inputs: &[TensorId],
        given: impl Iterator<Item = (usize, TensorId)>,
        sums_so_far: &[(usize, TensorId)],
        wanted: &[usize],
    ) -> Result<Vec<TensorId>, Error> {
        // One tensor may be passed twice, or have other readers, so each position gets a tensor of its own.
        let mut inputs = inputs.to_vec();
        for &position in wanted {
            let copy = Builder::new(graph).insert(ops::View::Copy, &[inputs[position]])?;
            inputs[position] = graph[copy].outputs()[0];
        }
        let bound = body.inputs().iter().copied().zip(inputs.iter().copied()).collect();
        let (results, order) = splice(graph, body, bound, None, &mut FxHashMap::default())?;
        let wanted: Vec<_> = wanted.iter().map(|&position| inputs[position]).collect();
        let started = sums_so_far.iter().map(|&(input, sum)| (inputs[input], sum));
        let seeds: Vec<_> =
            started.chain(given.map(|(output, gradient)| (results[output], gradient))).collect();
        let mut sums = Gradients::new(graph, &wanted)?;
        (self.propagate)(graph, &order, &seeds, &mut sums)?;
        wanted.iter().map(|&input| Ok(sums.total_or_zeros(&mut Builder::new(graph), input)?)).collect()
    }

    /// Adds a gradient to each of the wanted inputs.
    fn give(&self, graph: &mut Graph, sums: &mut Gradients, gradients: &[TensorId]) -> Result<(), Error> {
        let mut builder = self.builder(graph);
        for (&input, &gradient) in self.wanted.iter().zip(gradients) {
            sums.add(&mut builder, self.inputs[input], gradient)?;
        }
        Ok(())
    }
}

pub(super) fn fused(
    graph: &mut Graph,
    op: OpId,
    fused: &Fused,
    sums: &mut Gradients,
    propagate: Propagate,
) -> Result<(), Error> {
    let Some(site) = Site::new(graph, op, sums, propagate)? else { return Ok(()) };
    let gradients =
        site.replay(graph, fused.body(), &site.inputs, site.given.iter().copied(), &[], &site.wanted)?;
    site.give(graph, sums, &gradients)
}

pub(super) fn control(
    graph: &mut Graph,
    op: OpId,
    control: &Control,
    sums: &mut Gradients,
    propagate: Propagate,
) -> Result<(), Error> {
    let Some(mut site) = Site::new(graph, op, sums, propagate)? else { return Ok(()) };
    let gradients = match control.flow() {
        Flow::If => branch(graph, &site, control)?,
        Flow::For { trips: 0, carried } => {
            site.given.retain(|&(output, _)| output < carried);
            site.wanted = site.given.iter().map(|&(output, _)| output).collect();
            site.given_tensors().collect()
        }
        Flow::For { trips, carried } => repeat(graph, &mut site, &control.bodies()[0], trips, carried)?,
        _ => return Err(ops::Error::Unsupported("the gradient of a loop of unknown length".into()).into()),
    };
    site.give(graph, sums, &gradients)
}

/// Gives a body an input like each of some tensors of the graph around it.
fn add_inputs(body: &mut Graph, outer: &Graph, like: &[TensorId]) -> Result<Vec<TensorId>, Error> {
    like.iter().map(|&tensor| Ok(body.add_input(outer[tensor].name(), outer[tensor].ty().clone())?)).collect()
}

fn add_outputs(body: &mut Graph, outputs: &[TensorId]) -> Result<(), Error> {
    for (position, &output) in outputs.iter().enumerate() {
        body.add_output(format!("backward {position}"), output)?;
    }
    body.prune();
    Ok(())
}

/// A branch on the same condition.
fn branch(graph: &mut Graph, site: &Site, control: &Control) -> Result<Vec<TensorId>, Error> {
    let inputs: Vec<_> = site.inputs.iter().copied().chain(site.given_tensors()).collect();
    let wanted: Vec<_> = site.wanted.iter().map(|input| input - 1).collect();
    let mut bodies = Vec::new();
    for forward in control.bodies() {
        let mut body = Graph::new(format!("{}.grad", forward.name()));
        let own = add_inputs(&mut body, graph, &inputs[1..])?;
        let (captured, gradients) = own.split_at(forward.inputs().len());
        let given = site.given.iter().zip(gradients).map(|(&(output, _), &gradient)| (output, gradient));
        let outputs = site.replay(&mut body, forward, captured, given, &[], &wanted)?;
        add_outputs(&mut body, &outputs)?;
        bodies.push(body);
    }
    Ok(site.builder(graph).apply_all(Control::new(Flow::If, bodies)?, &inputs)?)
}

/// A loop that takes the trips from last to first. It carries the gradient of each carried value that varies,
/// and the sum so far of the gradients of each captured one. `site` is left wanting just those.
fn repeat(
    graph: &mut Graph,
    site: &mut Site,
    forward: &Graph,
    trips: usize,
    carried: usize,
) -> Result<Vec<TensorId>, Error> {
    add_varying(site, forward, carried)?;
    let (history, mut first) = (record(graph, site, forward, trips, carried)?, Vec::new());
    for &input in &site.wanted {
        let given = site.given.iter().find(|&&(output, _)| output == input && input < carried);
        first.push(match given {
            Some(&(_, gradient)) => gradient,
            None => site.builder(graph).zeros_like(site.inputs[input])?,
        });
    }
    let (stacked, stacks): (Vec<_>, Vec<_>) =
        site.given.iter().copied().filter(|&(output, _)| output >= carried).unzip();
    let groups = [&first, &history, &site.inputs[carried..], &stacks];

    let mut body = Graph::new(format!("{}.grad", forward.name()));
    let number = body.add_input("trip", TensorType::new(DType::I64, []))?;
    let [running, history, captured, stacks] = groups.map(|like| add_inputs(&mut body, graph, like));
    let mut b = Builder::new(&mut body);
    let last = b.constant(ir_core::Data::scalar(trips as i64 - 1));
    let trip = b.apply(Function::Sub, &[last, number])?;
    let mut layers = |stacks: Vec<TensorId>| {
        stacks
            .into_iter()
            .map(|stack| b.apply(Gather { axis: 0 }, &[stack, trip]))
            .collect::<Result<Vec<_>, _>>()
    };
    let (inputs, layers) = ([vec![trip], layers(history?)?, captured?].concat(), layers(stacks?)?);
    // The body's inputs come after the trip's number.
    let (next, sums_so_far): (Vec<_>, Vec<_>) =
        site.wanted.iter().copied().zip(running?).partition(|&(input, _)| input < carried);
    let sums_so_far: Vec<_> = sums_so_far.into_iter().map(|(input, sum)| (input + 1, sum)).collect();
    let wanted: Vec<_> = site.wanted.iter().map(|input| input + 1).collect();
    let given = next.into_iter().chain(stacked.into_iter().zip(layers));
    let outputs = site.replay(&mut body, forward, &inputs, given, &sums_so_far, &wanted)?;
    add_outputs(&mut body, &outputs)?;

    let backward = Control::new(Flow::For { trips, carried: first.len() }, vec![body])?;
    let inputs = groups.concat();
    Ok(site.builder(graph).apply_all(backward, &inputs)?)
}

/// Also wants each carried value that comes to depend on what is wanted, after however many trips.
fn add_varying(site: &mut Site, body: &Graph, carried: usize) -> Result<(), Error> {
    loop {
        let inputs: Vec<_> = site.wanted.iter().map(|input| body.inputs()[input + 1]).collect();
        let (varying, before) = (Gradients::new(body, &inputs)?, site.wanted.len());
        site.wanted.extend((0..carried).filter(|&value| varying.wants(body.outputs()[value].tensor)));
        site.wanted.sort_unstable();
        site.wanted.dedup();
        if site.wanted.len() == before {
            return Ok(());
        }
    }
}

/// Makes the loop also stack what it carries into each trip, and gives those stacks.
fn record(
    graph: &mut Graph,
    site: &mut Site,
    body: &Graph,
    trips: usize,
    carried: usize,
) -> Result<Vec<TensorId>, Error> {
    let (mut longer, node) = (body.clone(), graph[site.op].clone());
    let mut outputs = node.outputs().to_vec();
    for &value in &body.inputs()[1..=carried] {
        let (name, ty) = (format!("{}/history", body[value].name()), body[value].ty());
        longer.add_output(format!("history {}", outputs.len()), value)?;
        outputs.push(graph.add_pending(name, TensorType::new(ty.dtype, [&[trips], &ty.shape[..]].concat()))?);
    }
    let control = Control::new(Flow::For { trips, carried }, vec![longer])?;
    graph.detach_op(site.op)?;
    site.op = graph.add_op_into(control.into(), node.inputs(), &outputs)?;
    graph.rename_op(site.op, node.name())?;
    graph.set_placement(site.op, node.placement())?;
    graph.set_priority(site.op, node.priority())?;
    Ok(outputs.split_off(node.outputs().len()))
}
