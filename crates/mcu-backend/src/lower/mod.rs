//! From a graph to calls of kernels.

mod elementwise;
mod floats;
mod loops;
mod moves;
mod products;
mod reductions;
mod rows;
mod state;
mod value;
mod windows;

use ir_core::{Data, OpId, Permutation, Source, TensorType};
use ops::{FixedPoint, Graph, OpKind, View};
use topocons::Lifetime;
use transforms::State;

use crate::Error;
use crate::calls::Calls;
use crate::flash::Flash;
use crate::program::{Kernel, Layer};
use state::Lowering;
use value::{Memory, Value};

/// A port's name, its type, its tensor in the arena, and whether it is a state.
pub(crate) type PlacedPort = (String, TensorType, usize, bool);

pub(crate) struct Lowered {
    pub(crate) calls: Calls,
    pub(crate) kernels: Vec<Kernel>,
    pub(crate) layers: Vec<Layer>,
    pub(crate) constants: Flash,
    pub(crate) weights: Flash,
    /// The inputs and the outputs.
    pub(crate) ports: [Vec<PlacedPort>; 2],
}

pub(crate) fn lower(graph: &Graph, states: &[State]) -> Result<Lowered, Error> {
    let (mut all, order) = (Lowering::new(graph), graph.topological_order());
    for (id, tensor) in graph.tensors() {
        if let Source::Constant(data) | Source::Parameter(data) = tensor.source() {
            all.values.insert(id, data.clone().into());
        }
    }
    // These come first, so that an op can see the constants of those that follow it.
    order.iter().try_for_each(|&op| fold(&mut all, op))?;
    let mut inputs = Vec::new();
    for (&id, input) in graph.inputs().iter().map(|id| (id, &graph[*id])) {
        if input.name() == ops::RANDOM_KEY {
            return Err(Error::Unsupported("a random op".into()));
        }
        let (is_state, order) =
            (states.iter().any(|state| state.input == id), Permutation::identity(input.shape().len()));
        let value = all.allocate(Some(input.name()), input.ty(), &order, &rows::rows(input.ty(), &order));
        inputs.push(port(
            &mut all,
            input.name(),
            &value,
            if is_state { Lifetime::ALWAYS } else { Lifetime::INPUT },
            is_state,
        )?);
        all.values.insert(id, value);
    }
    for op in order {
        if !all.values.contains_key(&graph[op].outputs()[0]) {
            lower_op(&mut all, op).map_err(|error| match error {
                Error::Unsupported(what) => {
                    Error::Unsupported(format!("{what}, in node {:?},", graph[op].name()))
                }
                other => other,
            })?;
        }
    }
    let ports = [inputs, outputs(&mut all, states)?];
    let Lowering { calls, kernels, layers, constants, weights, .. } = all;
    Ok(Lowered { calls, kernels, layers, constants, weights, ports })
}

/// Computes an op now if all its inputs are constants. A view stays one, so that a broadcast takes no flash.
fn fold(all: &mut Lowering<'_>, op: OpId) -> Result<(), Error> {
    let node = &all.graph[op];
    if !node.inputs().iter().all(|input| all.values.contains_key(input)) {
        return Ok(());
    }
    let inputs = all.inputs(op);
    let viewed =
        if let OpKind::View(view) = node.op().kind() { view.layout(&inputs[0].layout) } else { None };
    let results = match viewed {
        Some(layout) => vec![inputs[0].with_layout(layout)],
        None => {
            let data =
                inputs.iter().map(|own| Data::from_scalars(own.ty(), own.scalars().into_iter().flatten()));
            ops::evaluate_op(&**node.op(), &data.collect::<Result<Vec<_>, _>>()?)?
                .into_iter()
                .map(Value::from)
                .collect()
        }
    };
    all.values.extend(node.outputs().iter().copied().zip(results));
    Ok(())
}

fn lower_op(all: &mut Lowering<'_>, op: OpId) -> Result<(), Error> {
    let (node, inputs) = (&all.graph[op], all.inputs(op));
    let ty = all.graph[node.outputs()[0]].ty();
    let only_moves = matches!(node.op().kind(), OpKind::View(_) | OpKind::Concat(_) | OpKind::Pad(_));
    let result = match node.op().kind() {
        _ if node.outputs().len() == 1 && ty.byte_len() == 0 => Data::from_scalars(ty.clone(), [])?.into(),
        _ if !only_moves && inputs.iter().any(|own| own.count() == 0) => {
            return Err(Error::Unsupported("an input with no elements".into()));
        }
        OpKind::View(View::Copy) => inputs[0].clone(),
        OpKind::Function(ops::Function::BitCast(dtype)) => {
            all.by_rows(op, &|all, _, to, from| all.copy(to, &Value { dtype: *dtype, ..from[0].clone() }))?
        }
        OpKind::View(view) => {
            let axes = if view.layout(&inputs[0].layout).is_some() { 0 } else { inputs[0].shape().len() };
            let source = all.with_dense_end(node.name(), inputs[0].clone(), axes)?;
            source.with_layout(view.layout(&source.layout).expect("any view of dense elements has a layout"))
        }
        OpKind::Conv(_) | OpKind::IntegerConv(_) | OpKind::MatMul(_) | OpKind::IntegerMatMul(_) => {
            match products::with_packed_weights(all, op)? {
                true => return Ok(()),
                false => all.by_rows(op, &reductions::matrix_product)?,
            }
        }
        OpKind::Pool(pool) => windows::max_pool(all, op, pool)?,
        OpKind::Reduce(ops::Reduce { axes, .. }) | OpKind::FixedPoint(FixedPoint::Sum(axes)) => {
            reductions::along_axes(all, op, axes)?
        }
        OpKind::TopK(_) | OpKind::FixedPoint(FixedPoint::Softmax { .. }) => {
            all.by_rows(op, &reductions::along_lines)?
        }
        OpKind::Concat(_)
        | OpKind::Pad(_)
        | OpKind::Gather(_)
        | OpKind::FixedPoint(FixedPoint::Bilinear(_)) => all.by_rows(op, &moves::lower)?,
        OpKind::Function(_) | OpKind::FixedPoint(_) => all.by_rows(op, &elementwise::lower)?,
        _ => return Err(Error::Unsupported(node.op().name().into())),
    };
    all.values.insert(node.outputs()[0], result);
    Ok(())
}

/// Makes a whole tensor of the arena one that the caller reads or writes.
fn port(
    all: &mut Lowering<'_>,
    name: &str,
    value: &Value,
    lifetime: Lifetime,
    is_state: bool,
) -> Result<PlacedPort, Error> {
    let Memory::Arena(number) = value.memory else { unreachable!("a constant is copied") };
    value.kernel_type().map_err(|_| Error::Unsupported(format!("the type {} of {name:?}", value.dtype)))?;
    let tensor = &mut all.calls.tensors[number];
    tensor.is_contiguous = true;
    tensor.lifetime.from_start |= lifetime.from_start;
    tensor.lifetime.to_end |= lifetime.to_end;
    Ok((name.into(), value.ty(), number, is_state))
}

/// The new value of a state is copied over the old one last, a row at a time, so the scheduler can do that as soon as it is dead.
fn outputs(all: &mut Lowering<'_>, states: &[State]) -> Result<Vec<PlacedPort>, Error> {
    let tensor_of =
        |value: &Value| if let Memory::Arena(tensor) = value.memory { Some(tensor) } else { None };
    let held = Vec::from_iter(states.iter().map(|state| tensor_of(&all.values[&state.input])));
    let (mut ports, mut updates) = (Vec::new(), Vec::new());
    for output in all.graph.outputs() {
        let (mut value, state) =
            (all.values[&output.tensor].clone(), states.iter().find(|state| state.output == output.name));
        let order = Permutation::identity(value.shape().len());
        let is_whole = |tensor: usize| {
            value.layout.is_dense()
                && value.layout.offset() == 0
                && all.calls.tensors[tensor].ty.byte_len() == value.ty().byte_len()
        };
        if held.contains(&tensor_of(&value)) || !(state.is_some() || tensor_of(&value).is_some_and(is_whole))
        {
            value = all.copied(&output.name, &value, &order, None)?;
        }
        if let Some(state) = state {
            let new = std::mem::replace(&mut value, all.values[&state.input].clone());
            updates.push((&output.name, new, order, value.clone()));
        }
        ports.push(port(all, &output.name, &value, Lifetime::OUTPUT, state.is_some())?);
    }
    updates
        .into_iter()
        .try_for_each(|(name, new, order, old)| all.copied(name, &new, &order, Some(&old)).map(drop))?;
    Ok(ports)
}
