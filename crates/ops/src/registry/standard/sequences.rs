//! Sequences of tensors, which exist only while a graph is built.

use ir_core::{DType, TensorId, TensorType};
use reference::shapes::same_dtype;
use reference::{Concat, View};

use crate::error::{invalid, require};
use crate::registry::arguments::{axis, known_number, node_axis, required, sizes};

use crate::{Builder, Custom, Error, Evaluator, OpKind, OpName, Operator, Registry, Request, Signature};

/// Each change to a sequence lists it anew, so building one up takes the square of this.
const MAX_LEN: usize = 4096;

pub(super) fn register(registry: &mut Registry) {
    registry.define("SequenceEmpty", 11, |b, node| {
        node.attribute("dtype"); // With no elements, it is the type of nothing.
        sequence(b, &[])
    });
    registry.define("SequenceConstruct", 11, |b, node| sequence(b, &node.inputs()?));
    registry.define("SequenceLength", 11, |b, node| {
        let len = elements(b, node.input(0)?)?.len();
        b.table(DType::I64, [], |_| len as i64)
    });
    registry.define("SequenceAt", 11, |b, node| {
        let elements = elements(b, node.input(0)?)?;
        Ok(elements[position(b, node, 1, elements.len(), false)?])
    });
    registry.define("SequenceInsert", 11, |b, node| {
        let mut elements = elements(b, node.input(0)?)?;
        elements.insert(position(b, node, 2, elements.len(), true)?, node.input(1)?);
        sequence(b, &elements)
    });
    registry.define("SequenceErase", 11, |b, node| {
        let mut elements = elements(b, node.input(0)?)?;
        elements.remove(position(b, node, 1, elements.len(), false)?);
        sequence(b, &elements)
    });
    registry.define("SplitToSequence", 11, split);
    registry.define("ConcatFromSequence", 11, concat);
    registry.register(OpName::new("", "SequenceMap", 17), map);
    registry.refuses(
        &["SequenceAt", "SequenceErase", "SequenceInsert"],
        "a position that is not known at compile time",
    );
}

/// Stands for the sequence of its inputs. The ops that read a sequence take those inputs instead, so it is
/// left unused and goes. If anything else reads it, it is refused when it is prepared.
#[derive(Debug)]
struct Sequence;

fn unresolved() -> Error {
    Error::Unsupported("a sequence that enters or leaves a graph or a loop".into())
}

impl Operator for Sequence {
    fn name(&self) -> &str {
        "Sequence"
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        if !inputs.is_empty() {
            same_dtype(inputs)?;
        }
        Ok(vec![TensorType::new(DType::Bool, [])])
    }

    fn evaluator(&self, _signature: &Signature<'_>) -> Result<Evaluator, Error> {
        Err(unresolved())
    }
}

fn check_len(len: usize) -> Result<(), Error> {
    require!(len <= MAX_LEN, "the sequence has {len} elements, and the limit is {MAX_LEN}");
    Ok(())
}

fn sequence(b: &mut Builder<'_>, elements: &[TensorId]) -> Result<TensorId, Error> {
    check_len(elements.len())?;
    let op = b.insert(Custom::new(Sequence), elements)?;
    Ok(b.graph()[op].outputs()[0])
}

fn elements(b: &Builder<'_>, sequence: TensorId) -> Result<Vec<TensorId>, Error> {
    let node = b.graph().tensor(sequence)?.producer().map(|op| &b.graph()[op]);
    let node =
        node.filter(|node| matches!(node.op().kind(), OpKind::Custom(op) if op.get::<Sequence>().is_some()));
    node.map(|node| node.inputs().to_vec()).ok_or_else(unresolved)
}

/// The position in an input, or else the last one. It may count from the end, and be the end itself if `inserts`.
fn position(
    b: &Builder<'_>,
    node: &Request,
    index: usize,
    len: usize,
    inserts: bool,
) -> Result<usize, Error> {
    let places = len + usize::from(inserts);
    let given = match node.optional_input(index) {
        Some(_) => known_number(b, node, index, "position")?.to_int(),
        None => places as i128 - 1,
    };
    let place = usize::try_from(if given < 0 { given + len as i128 } else { given }).ok();
    place
        .filter(|&place| place < places)
        .ok_or_else(|| invalid!("position {given} is out of range for a sequence of {len}"))
}

fn split(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let (x, axis, given) = (node.input(0)?, node_axis(b, node, 0)?, node.optional_input(1));
    let (shape, keeps_axis) = (b.shape_of(x)?, node.flag("keepdims", true)? || given.is_some());
    if shape.varies(axis) {
        return Err(Error::Ranged("the axis that it splits".into()));
    }
    let mut lens = sizes(&node.known_ints(b, 1, "split")?.unwrap_or(vec![1]), "split")?;
    if given.is_none_or(|given| b.graph()[given].shape().is_empty()) {
        let (each, len) = (lens[0], shape[axis]);
        require!(each > 0, "it cannot split into parts of length zero");
        check_len(len.div_ceil(each))?;
        lens = (0..len).step_by(each).map(|start| each.min(len - start)).collect();
    }
    let dropped = View::squeeze(&shape.with(axis, 1), &[axis])?;
    let parts = View::split(&shape, axis, &lens)?.into_iter().map(|part| {
        let part = b.apply(part, &[x])?;
        if keeps_axis { Ok(part) } else { b.apply(dropped.clone(), &[part]) }
    });
    let parts = parts.collect::<Result<Vec<_>, _>>()?;
    sequence(b, &parts)
}

fn concat(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let (mut parts, stacks) = (elements(b, node.input(0)?)?, node.flag("new_axis", false)?);
    let first = *parts.first().ok_or_else(|| invalid!("the sequence is empty"))?;
    let axis = axis(required(node.int("axis")?, "axis")?, b.shape_of(first)?.len() + usize::from(stacks))?;
    for part in parts.iter_mut().filter(|_| stacks) {
        *part = b.apply(View::unsqueeze(&b.shape_of(*part)?, &[axis])?, &[*part])?;
    }
    b.apply(Concat { axis }, &parts)
}

/// The body, once for each element. A further input that is no sequence goes to each as it is.
fn map(b: &mut Builder<'_>, node: &Request) -> Result<Vec<TensorId>, Error> {
    let (body, len) = (required(node.graph("body")?, "body")?, elements(b, node.input(0)?)?.len());
    let columns =
        node.inputs()?.into_iter().map(|input| elements(b, input).unwrap_or_else(|_| vec![input; len]));
    let columns: Vec<_> = columns.collect();
    require!(columns.iter().all(|column| column.len() == len), "its sequences differ in length");
    let mut results = vec![Vec::new(); node.outputs()];
    for index in 0..len {
        let outputs = body.inline(b, &columns.iter().map(|column| column[index]).collect::<Vec<_>>())?;
        require!(outputs.len() >= results.len(), "its body has only {} outputs", outputs.len());
        results.iter_mut().zip(outputs).for_each(|(result, output)| result.push(output));
    }
    results.iter().map(|result| sequence(b, result)).collect()
}
