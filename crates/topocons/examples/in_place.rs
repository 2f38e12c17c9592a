//! An in-place pass and a schedule for an op type of your own.
//!
//! Run it with `cargo run -p popfit-topocons --example in_place`.

use std::error::Error;
use std::ops::Range;

use aliases::{Alias, AliasesMut, Aliasing};
use ir_core::{DType, Graph, TensorId, TensorType};
use regions::{Region, RegionMap};
use topocons::{Options, Sizes, TopoCons, final_consumer_constraints, schedule};

#[derive(Clone)]
enum Op {
    /// A view of some rows.
    Rows(Range<usize>),
    /// An element-wise op, which may write over its first input.
    Map {
        in_place: bool,
    },
    Reduce,
}

type Types<'a> = &'a [&'a TensorType];

impl Aliasing for Op {
    fn aliases(&self, inputs: Types, _: Types) -> Result<Vec<Alias>, regions::Error> {
        let shape = &inputs[0].shape;
        Ok(match self {
            Self::Rows(rows) => vec![Alias::new(0, 0, RegionMap::slice_along(shape, 0, rows.clone())?)],
            Self::Map { in_place: true } => vec![Alias::new(0, 0, RegionMap::identity(shape))],
            _ => Vec::new(),
        })
    }

    fn uses(&self, inputs: Types, _: Types, input: usize) -> Result<Region, regions::Error> {
        let shape = &inputs[input].shape;
        Ok(match self {
            Self::Rows(_) => Region::empty(shape),
            _ => Region::full(shape),
        })
    }

    fn modifies(&self, inputs: Types, _: Types, input: usize) -> Result<Region, regions::Error> {
        let shape = &inputs[input].shape;
        Ok(match (self, input) {
            (Self::Map { in_place: true }, 0) => Region::full(shape),
            _ => Region::empty(shape),
        })
    }
}

/// `(relu(top) + top) * sigmoid(bottom)` for the halves of `x`, and the norm of `x`.
fn model() -> Result<Graph<Op>, ir_core::Error> {
    let matrix = |rows| TensorType::new(DType::F32, [rows, 256]);
    let mut graph = Graph::new("gate");
    let x = graph.add_input("x", matrix(128))?;
    let mut add = |name, op, inputs: &[TensorId], rows| {
        let id = graph.add_op(op, inputs, [(name, matrix(rows))])?;
        graph.rename_op(id, name).map(|()| graph[id].outputs()[0])
    };
    let map = || Op::Map { in_place: false };
    let top = add("top", Op::Rows(0..64), &[x], 64)?;
    let bottom = add("bottom", Op::Rows(64..128), &[x], 64)?;
    let relu = add("relu", map(), &[top], 64)?;
    let sigmoid = add("sigmoid", map(), &[bottom], 64)?;
    let sum = add("sum", map(), &[relu, top], 64)?;
    let product = add("product", map(), &[sigmoid, sum], 64)?;
    let norm = add("norm", Op::Reduce, &[x], 1)?;
    graph.add_output("product", product)?;
    graph.add_output("norm", norm)?;
    Ok(graph)
}

/// Lets each element-wise op overwrite its first input, where some order makes that safe.
fn overwrite_inputs(editor: &mut AliasesMut<Op>, cons: &mut TopoCons) -> Result<(), Box<dyn Error>> {
    for op in editor.graph().topological_order() {
        let (aliases, node) = (editor.aliases(), &editor.graph()[op]);
        let (Op::Map { .. }, &[target, ref others @ ..]) = (node.op(), node.inputs()) else { continue };
        let is_apart = |&other| aliases.overlaps(target, other) == Ok(false);
        if !aliases.is_writable(target)? || !others.iter().all(is_apart) {
            continue;
        }
        let constraints = final_consumer_constraints(&aliases, target, op);
        match constraints.and_then(|constraints| cons.insert_all(editor.graph(), constraints)) {
            Ok(()) => {
                println!("{} ({op}) works in place", node.name());
                editor.set_op(op, Op::Map { in_place: true })?;
            }
            Err(refusal) => println!("{} ({op}) does not: {refusal}", node.name()),
        }
    }
    Ok(())
}

fn print_schedule(editor: &AliasesMut<Op>, cons: &TopoCons) -> Result<(), topocons::Error> {
    let found = schedule(&editor.aliases(), cons, &Sizes::default(), &Options::default())?;
    let names: Vec<_> = found.order.iter().map(|&op| editor.graph()[op].name()).collect();
    println!("{} bytes at the peak, in the order {}", found.peak_bytes, names.join(", "));
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut graph = model()?;
    let (mut editor, mut cons) = (AliasesMut::new(&mut graph)?, TopoCons::new());
    print_schedule(&editor, &cons)?;
    overwrite_inputs(&mut editor, &mut cons)?;
    print!("{cons}");
    print_schedule(&editor, &cons)?;
    Ok(())
}
