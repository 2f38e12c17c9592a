//! Gradients are never of half precision. That of a mean over a large batch would underflow, and no one scale of the
//! loss suits every layer.

use ir_core::{DType, TensorId, TensorType};
use ops::Function::Cast;
use ops::{Builder, Control, Graph, OpKind};
use rustc_hash::FxHashMap;

use crate::Destination::Auto;
use crate::inline::splice;
use crate::{Error, TransformBuilder};

/// The type that a weight is trained in. Half precision would round most updates away.
pub(super) fn working_type(dtype: DType) -> DType {
    if dtype == DType::F64 { DType::F64 } else { DType::F32 }
}

/// `x` in this type, with a cast only if it has another.
pub(super) fn converted(b: &mut TransformBuilder<'_>, x: TensorId, dtype: DType) -> Result<TensorId, Error> {
    if b.ty(x)?.dtype == dtype { Ok(x) } else { b.cast(x, dtype, Auto) }
}

fn is_half(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::BF16)
}

fn widened(b: &mut Builder<'_>, x: TensorId) -> Result<TensorId, ops::Error> {
    if is_half(b.ty(x)?.dtype) { b.apply(Cast(DType::F32), &[x]) } else { Ok(x) }
}

/// Computes in `f32` whatever depends on the `seeds` and is of half precision, the graph's outputs included.
pub(super) fn widen_gradients(graph: &mut Graph, seeds: &[TensorId]) -> Result<(), Error> {
    // What stands in for each tensor that depends on them.
    let mut wide: FxHashMap<_, _> = seeds.iter().map(|&seed| (seed, seed)).collect();
    for op in graph.topological_order() {
        let node = graph[op].clone();
        if !node.inputs().iter().any(|input| wide.contains_key(input)) {
            continue;
        }
        let mut inputs: Vec<_> =
            node.inputs().iter().map(|input| *wide.get(input).unwrap_or(input)).collect();
        let has_half =
            node.inputs().iter().chain(node.outputs()).any(|&tensor| is_half(graph[tensor].dtype()));
        // How many of its first inputs are widened even if they are no gradients.
        let (payload, widened_inputs) = match node.op().kind() {
            OpKind::Control(control) => {
                let is_gradient: Vec<_> =
                    node.inputs().iter().map(|input| wide.contains_key(input)).collect();
                (widen_bodies(control, &is_gradient)?.into(), control.flow().op_inputs())
            }
            _ if !has_half && inputs == node.inputs() => {
                wide.extend(node.outputs().iter().map(|&output| (output, output)));
                continue;
            }
            OpKind::Function(Cast(dtype)) if is_half(*dtype) => (Cast(DType::F32).into(), 0),
            _ => (node.op().clone(), inputs.len()),
        };
        let mut b = Builder::replacing(graph, op)?;
        for input in &mut inputs[..widened_inputs] {
            *input = widened(&mut b, *input)?;
        }
        match b.apply_all(payload, &inputs) {
            // An op from another crate may take nothing but half precision.
            Err(_) if matches!(node.op().kind(), OpKind::Custom(_)) => {}
            results => wide.extend(node.outputs().iter().copied().zip(results?)),
        }
    }
    let outputs = graph.outputs().to_vec();
    graph.clear_outputs();
    for output in outputs {
        let tensor = *wide.get(&output.tensor).unwrap_or(&output.tensor);
        let tensor = widened(&mut Builder::new(graph), tensor)?;
        graph.add_output(output.name, tensor)?;
    }
    graph.prune();
    Ok(())
}

/// A branch or a loop of the backward pass. All that such a loop carries is a gradient.
fn widen_bodies(control: &Control, is_gradient: &[bool]) -> Result<Control, Error> {
    let flow = control.flow();
    let own = (0..flow.body_inputs()).map(|input| input > 0);
    let is_gradient: Vec<_> = own.chain(is_gradient[flow.op_inputs()..].iter().copied()).collect();
    let mut bodies = Vec::new();
    for old in control.bodies() {
        let (mut body, mut inputs, mut seeds) = (Graph::new(old.name()), FxHashMap::default(), Vec::new());
        for (&input, &is_gradient) in old.inputs().iter().zip(&is_gradient) {
            let dtype = old[input].dtype();
            let wide = if is_gradient && is_half(dtype) { DType::F32 } else { dtype };
            let given = body.add_input(old[input].name(), TensorType::new(wide, old[input].shape()))?;
            seeds.extend(is_gradient.then_some(given));
            inputs.insert(input, Builder::new(&mut body).apply(Cast(dtype), &[given])?);
        }
        let (results, _) = splice(&mut body, old, inputs, None, &mut FxHashMap::default())?;
        for (output, result) in old.outputs().iter().zip(results) {
            body.add_output(&output.name, result)?;
        }
        widen_gradients(&mut body, &seeds)?;
        bodies.push(body);
    }
    Ok(Control::new(flow, bodies)?)
}
