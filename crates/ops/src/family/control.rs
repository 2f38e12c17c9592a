//! Branches and loops.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use ir_core::{DType, Data, GraphId, TensorId, TensorType};

use crate::error::{invalid, require};
use crate::interpreter::Interpreter;
use crate::{Control, Error, Evaluator, Flow, Graph, InPlace, OpKind, Operands, Operator, Signature};

impl Control {
    /// How deeply branches and loops may nest.
    pub const MAX_DEPTH: usize = 24;

    /// Checks that the bodies suit the flow and each other.
    pub fn new(flow: Flow, bodies: Vec<Graph>) -> Result<Self, Error> {
        let (mut inputs, outputs) = match (flow, &bodies[..]) {
            (Flow::If, [then, otherwise]) => branch_types(then, otherwise)?,
            (Flow::For { .. } | Flow::While { .. }, [body]) => loop_types(flow, body)?,
            _ => return Err(invalid!("{flow:?} cannot have {} bodies", bodies.len())),
        };
        inputs.extend(input_types(&bodies[0]).into_iter().skip(flow.body_inputs()));
        require!(!outputs.is_empty(), "it has no outputs");

        let (mut depth, mut flops, mut is_bounded) = (1, 0, !matches!(flow, Flow::While { .. }));
        let mut needs_run = false;
        for body in &bodies {
            require!(body.id() == GraphId::MAIN, "a body must stand alone");
            crate::verify_types(body)?;
            // An empty trip takes some time too.
            let mut work: u64 = 1;
            for (op, node) in body.nodes() {
                let signature = Signature::of(body, op)?;
                work = work.saturating_add(node.op().flops(&signature));
                needs_run |= node.op().needs_run(signature.outputs());
                match node.op().kind() {
                    OpKind::Call(_) => return Err(Error::Unsupported("a call in a branch or a loop".into())),
                    OpKind::Control(inner) => {
                        depth = depth.max(inner.depth + 1);
                        is_bounded &= inner.is_bounded;
                    }
                    _ => {}
                }
            }
            flops = work.max(flops);
        }
        require!(depth <= Self::MAX_DEPTH, "branches and loops nest over {} deep", Self::MAX_DEPTH);
        if let Flow::For { trips, .. } = flow {
            flops = flops.saturating_mul(trips as u64);
        }
        Ok(Self { flow, bodies: bodies.into(), inputs, outputs, depth, flops, is_bounded, needs_run })
    }

    /// How it runs its bodies.
    pub fn flow(&self) -> Flow {
        self.flow
    }

    /// A branch's two bodies, or a loop's one.
    pub fn bodies(&self) -> &[Graph] {
        &self.bodies
    }

    /// Whether it is sure to end. If not, its [`flops`](Operator::flops) count one trip of each open loop.
    pub fn is_bounded(&self) -> bool {
        self.is_bounded
    }
}

/// The op's inputs before the captured ones, and its outputs.
type Types = (Vec<TensorType>, Vec<TensorType>);

fn branch_types(then: &Graph, otherwise: &Graph) -> Result<Types, Error> {
    require!(input_types(then) == input_types(otherwise), "its branches capture values of other types");
    let (outputs, others) = (output_types(then), output_types(otherwise));
    let is_squeeze = outputs
        .iter()
        .zip(&others)
        .any(|(a, b)| a.shape.len() != b.shape.len() && (a.shape.is_ranged() || b.shape.is_ranged()));
    let hint = if is_squeeze {
        "; exporters write such a branch to squeeze an axis, so leave 1 out of that axis's range"
    } else {
        ""
    };
    require!(outputs == others, "one branch gives {outputs:?}, but the other {others:?}{hint}");
    Ok((vec![TensorType::new(DType::Bool, [])], outputs))
}

fn loop_types(flow: Flow, body: &Graph) -> Result<Types, Error> {
    let (inputs, mut outputs, carried) = (input_types(body), output_types(body), flow.carried());
    require!(
        inputs.len() > carried && outputs.len() >= carried && inputs[0] == TensorType::new(DType::I64, []),
        "its body must take the trip's number and {carried} carried values, and give those"
    );
    let (before, after) = (&inputs[1..=carried], &outputs[..carried]);
    require!(before == after, "it carries {before:?} into a trip, but {after:?} out of it");
    if let Flow::For { trips, .. } = flow {
        for layer in &mut outputs[carried..] {
            layer.shape = ir_core::Shape::from([trips]).then(&layer.shape);
        }
    } else {
        require!(
            outputs.len() == carried && after.last() == Some(&TensorType::new(DType::Bool, [])),
            "its body must give only what it carries, with the condition last"
        );
    }
    Ok((before.to_vec(), outputs))
}

fn input_types(body: &Graph) -> Vec<TensorType> {
    body.inputs().iter().map(|&input: &TensorId| body[input].ty().clone()).collect()
}

fn output_types(body: &Graph) -> Vec<TensorType> {
    body.outputs().iter().map(|output| body[output.tensor].ty().clone()).collect()
}

impl PartialEq for Control {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.bodies, &other.bodies)
    }
}

impl Eq for Control {}

impl Hash for Control {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.flow, self.bodies[0].name(), self.flops).hash(state);
    }
}

impl Operator for Control {
    fn name(&self) -> &str {
        if self.flow == Flow::If { "If" } else { "Loop" }
    }

    fn attributes(&self) -> String {
        let names = |body: &Graph| {
            let ops = body.topological_order().into_iter().map(|op| body[op].op().to_string());
            format!("{{{}}}", ops.collect::<Vec<_>>().join(" "))
        };
        let bodies = self.bodies.iter().map(names).collect::<Vec<_>>().join(" else ");
        match self.flow {
            Flow::If => bodies,
            Flow::For { trips, .. } => format!("{trips} x {bodies}"),
            Flow::While { .. } => format!("while {bodies}"),
        }
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        require!(self.inputs.iter().eq(inputs.iter().copied()), "it takes {:?}, not {inputs:?}", self.inputs);
        Ok(self.outputs.clone())
    }

    fn evaluator(&self, signature: &Signature<'_>) -> Result<Evaluator, Error> {
        let op = self.clone();
        let evaluator = Evaluator::new(signature, move |Operands { inputs, outputs, .. }| {
            let copy = |(ty, bytes): (&TensorType, &&[u8])| {
                Data::build(ty.clone(), |copy| copy.copy_from_slice(bytes))
            };
            let results = Interpreter::standalone()
                .control(&op, op.inputs.iter().zip(inputs).map(copy).collect::<Result<_, _>>()?)?;
            outputs
                .iter_mut()
                .zip(results)
                .for_each(|(output, result)| output.copy_from_slice(result.bytes()));
            Ok(())
        });
        Ok(evaluator.bytewise())
    }

    fn in_place_modes(&self, _signature: &Signature<'_>) -> Vec<InPlace> {
        (self.flow.carried() > 0).then_some(InPlace::Overwrite(0)).into_iter().collect()
    }

    fn flops(&self, _signature: &Signature<'_>) -> u64 {
        self.flops
    }
}
