//! Several ops as one.

use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use ir_core::{Data, OpId, Source, TensorId, TensorType};
use regions::{IndexBox, RegionMap};
use rustc_hash::FxHashMap;

use crate::error::{invalid, require};
use crate::interpreter::Interpreter;
use crate::{Error, Evaluator, Fused, Graph, InPlace, OpKind, Operator, Signature, TiledOp};

impl Fused {
    /// Copies `parts`, given in an order that they can run in. The result is the last one's first output.
    ///
    /// Also returns its inputs: the tensors that the parts take from outside, in the order first read.
    pub fn new(graph: &Graph, parts: &[OpId]) -> Result<(Self, Vec<TensorId>), Error> {
        let mut body = Graph::new("fused");
        let (mut inside, mut inputs, mut result) = (FxHashMap::default(), Vec::new(), None);
        for &part in parts {
            let node = graph.node(part)?;
            for &input in node.inputs() {
                if let std::collections::hash_map::Entry::Vacant(slot) = inside.entry(input) {
                    slot.insert(body.add_input("", graph[input].ty().clone())?);
                    inputs.push(input);
                }
            }
            let operands: Vec<_> = node.inputs().iter().map(|input| inside[input]).collect();
            let outputs = node.outputs().iter().map(|&output| ("", graph[output].ty().clone()));
            let copy = body.add_op(node.op().clone().with_in_place(None), &operands, outputs)?;
            for (&outer, &inner) in node.outputs().iter().zip(body[copy].outputs()) {
                require!(inside.insert(outer, inner).is_none(), "the parts of a fused op are out of order");
            }
            result = body[copy].outputs().first().copied();
        }
        body.add_output("", result.ok_or_else(|| invalid!("a fused op needs a result"))?)?;
        crate::verify_types(&body)?;
        let name = body.nodes().map(|(_, node)| node.op().name()).collect::<Vec<_>>().join("+");
        Ok((Self { body: Arc::new(body), name }, inputs))
    }

    /// The parts, whose ids are in an order that they can run in.
    pub fn body(&self) -> &Graph {
        &self.body
    }

    /// Whether every part that reads this input, or a value computed from it, is elementwise or can itself run in
    /// place on that operand.
    fn can_update_in_place(&self, input: TensorId) -> bool {
        let mut reached = vec![input];
        self.body.nodes().all(|(id, node)| {
            let mut reads =
                (0..).zip(node.inputs()).filter(|(_, tensor)| reached.contains(tensor)).peekable();
            if reads.peek().is_none() {
                return true;
            }
            let modes = Signature::of(&self.body, id)
                .map(|signature| node.op().in_place_modes(&signature))
                .unwrap_or_default();
            let safe = matches!(node.op().kind(), OpKind::Function(_))
                || reads.all(|(port, _)| modes.contains(&InPlace::Overwrite(port)));
            reached.extend(node.outputs());
            safe
        })
    }
}

impl PartialEq for Fused {
    fn eq(&self, other: &Self) -> bool {
        self.body.nodes().eq(other.body.nodes()) && self.body.tensors().eq(other.body.tensors())
    }
}

impl Eq for Fused {}

impl Hash for Fused {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl Operator for Fused {
    fn name(&self) -> &str {
        &self.name
    }

    fn attributes(&self) -> String {
        let each = self.body.nodes().map(|(_, node)| node.op().attributes());
        each.filter(|attributes| !attributes.is_empty()).collect::<Vec<_>>().join("; ")
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        let expected = self.body.inputs().iter().map(|&input| self.body[input].ty());
        require!(expected.eq(inputs.iter().copied()), "it was fused for other inputs than {inputs:?}");
        Ok(self.body.outputs().iter().map(|output| self.body[output.tensor].ty().clone()).collect())
    }

    fn evaluator(&self, signature: &Signature<'_>) -> Result<Evaluator, Error> {
        let body = Arc::clone(&self.body);
        Ok(Evaluator::new(signature, move |io| {
            let copy = |(&input, bytes): (&TensorId, &&[u8])| {
                Data::build(body[input].ty().clone(), |copy| copy.copy_from_slice(bytes))
            };
            let inputs = body.inputs().iter().zip(io.inputs).map(copy).collect::<Result<Vec<_>, _>>()?;
            io.outputs[0].copy_from_slice(Interpreter::standalone().run(&body, &inputs)?[0].bytes());
            Ok(())
        }))
    }

    fn region_map(&self, _signature: &Signature<'_>, input: usize, _output: usize) -> Option<RegionMap> {
        let start = *self.body.inputs().get(input)?;
        let source = self.body[start].shape();
        let mut reached = FxHashMap::from_iter([(start, RegionMap::identity(source))]);
        for (id, tensor) in self.body.tensors() {
            let Source::Op(port) = tensor.source() else { continue };
            let (node, signature) = (&self.body[port.op], Signature::of(&self.body, port.op).ok()?);
            let mut map = RegionMap::nothing(source, tensor.shape());
            for (index, so_far) in
                (0..).zip(node.inputs()).filter_map(|(index, input)| Some((index, reached.get(input)?)))
            {
                map = map
                    .union(
                        &so_far
                            .then(&node.op().checked_region_map(&signature, index, port.index).ok()?)
                            .ok()?,
                    )
                    .ok()?;
            }
            reached.insert(id, map);
        }
        reached.remove(&self.body.outputs()[0].tensor)
    }

    fn tile(&self, _signature: &Signature<'_>, window: &[Range<usize>]) -> Option<TiledOp> {
        let mut boxes = FxHashMap::from_iter([(self.body.outputs()[0].tensor, IndexBox::from(window))]);
        let mut parts = Vec::new();
        for (id, node) in self.body.nodes().collect::<Vec<_>>().into_iter().rev() {
            let tile = node.op().cut(&Signature::of(&self.body, id).ok()?, boxes.get(&node.outputs()[0])?)?;
            for (&input, taken) in node.inputs().iter().zip(tile.inputs) {
                // Parts that read different boxes of one tensor would need slices between them.
                if *boxes.entry(input).or_insert_with(|| taken.clone()) != taken {
                    return None;
                }
            }
            parts.push((node, tile.op));
        }
        let mut body = Graph::new("fused");
        let ty = |tensor: TensorId| {
            TensorType::new(self.body[tensor].ty().dtype, self.body[tensor].shape().window(&boxes[&tensor]))
        };
        let mut copies = FxHashMap::default();
        for &input in self.body.inputs() {
            copies.insert(input, body.add_input("", ty(input)).ok()?);
        }
        let mut order = Vec::new();
        for (node, op) in parts.into_iter().rev() {
            let operands: Vec<_> = node.inputs().iter().map(|input| copies[input]).collect();
            order.push(body.add_op(op, &operands, [("", ty(node.outputs()[0]))]).ok()?);
            copies.insert(node.outputs()[0], body[*order.last()?].outputs()[0]);
        }
        let inputs = self.body.inputs().iter().map(|input| boxes[input].clone()).collect();
        Some(TiledOp { op: Self::new(&body, &order).ok()?.0.into(), inputs })
    }

    fn in_place_modes(&self, signature: &Signature<'_>) -> Vec<InPlace> {
        let inputs = (0..).zip(self.body.inputs());
        let fitting = inputs.filter(|&(_, &input)| {
            *self.body[input].ty() == signature.outputs()[0] && self.can_update_in_place(input)
        });
        fitting.map(|(index, _)| InPlace::Overwrite(index)).collect()
    }

    fn flops(&self, _signature: &Signature<'_>) -> u64 {
        let each = self
            .body
            .nodes()
            .filter_map(|(id, node)| Some(node.op().flops(&Signature::of(&self.body, id).ok()?)));
        each.fold(0, u64::saturating_add)
    }
}
