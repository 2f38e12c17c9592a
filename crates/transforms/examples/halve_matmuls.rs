//! Writes a pass: each matmul is cut along its depth into two, whose products are added in place.

use ir_core::{DType, OpId, TensorType};
use ops::{Ir, OpKind};
use transforms::{Error, TransformBuilder};

fn halve(builder: &mut TransformBuilder<'_>, matmul: OpId) -> Result<(), Error> {
    let node = builder.ir().main()[matmul].clone();
    let (&[left, right], &[product]) = (node.inputs(), node.outputs()) else { return Ok(()) };
    let depth = builder.ir().main()[right].shape()[0];

    // The product stays, with all its readers, and waits for a new producer.
    builder.detach(matmul)?;
    builder.set_placement(node.placement());
    let halves = [depth / 2, depth - depth / 2];
    let (lefts, rights) = (builder.split(left, 1, &halves)?, builder.split(right, 0, &halves)?);
    let names = ["half"; 2].map(|stem| builder.unique_name(stem));
    let first = builder.matmul(lefts[0], rights[0], &*names[0])?;
    let second = builder.matmul(lefts[1], rights[1], &*names[1])?;
    builder.add_in_place(first, second, product)?;
    Ok(())
}

fn main() -> Result<(), Error> {
    let mut ir = Ir::new("example");
    let mut builder = TransformBuilder::new(&mut ir);
    let x = builder.input("x", TensorType::new(DType::F32, [4, 6]))?;
    let w = builder.input("w", TensorType::new(DType::F32, [6, 2]))?;
    let y = builder.matmul(x, w, "y")?;
    builder.output(y)?;

    for op in builder.ir().main().topological_order() {
        if let OpKind::MatMul(_) = builder.ir().main()[op].op().kind() {
            halve(&mut builder, op)?;
        }
    }
    ops::verify(&ir)?;
    print!("{ir}");
    Ok(())
}
