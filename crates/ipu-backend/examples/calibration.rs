//! Our estimates for a fully connected layer, beside those of Graphcore's own simulator.
//!
//! The rows are from `tests/benchmark_results.csv` in graphcore/poplibs, at commit 8dcde1ec. Each is a forward pass,
//! a backward pass and a weight update, with no bias.

use ipu_backend::{Machine, Options, Program};
use ir_core::{DType, Data, TensorType};
use ops::{Builder, Function, Graph, MatMul};

/// The batch, inputs and outputs, their type, and the cycles on a Mk1 and on a Mk2.
const ROWS: [([usize; 3], DType, [u64; 2]); 4] = [
    ([16, 1000, 1000], DType::F32, [24_815, 19_388]),
    ([16, 1000, 1000], DType::F16, [20_205, 19_538]),
    ([128, 768, 3072], DType::F16, [71_123, 63_478]),
    ([512, 1024, 4096], DType::F16, [328_324, 268_904]),
];

fn layer([batch, inputs, outputs]: [usize; 3], dtype: DType) -> Result<Graph, ops::Error> {
    let mut graph = Graph::new("layer");
    let x = graph.add_input("x", TensorType::new(dtype, [batch, inputs]))?;
    let dy = graph.add_input("dy", TensorType::new(dtype, [batch, outputs]))?;
    let weights =
        graph.add_parameter("weights", Data::build(TensorType::new(dtype, [inputs, outputs]), |_| {})?);

    let mut builder = Builder::new(&mut graph);
    let y = builder.apply(MatMul, &[x, weights])?;
    let [x_turned, weights_turned] = [builder.transpose_matrices(x)?, builder.transpose_matrices(weights)?];
    let dx = builder.apply(MatMul, &[dy, weights_turned])?;
    let gradient = builder.apply(MatMul, &[x_turned, dy])?;
    let step = builder.with_scalar(Function::Mul, gradient, -0.01)?;
    let updated = builder.apply(Function::Add, &[weights, step])?;
    for (name, tensor) in [("y", y), ("dx", dx), ("updated", updated)] {
        graph.add_output(name, tensor)?;
    }
    Ok(graph)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("| batch x in x out | IPU | Graphcore's simulator | ours | ratio |\n|---|---|--:|--:|--:|");
    for (size @ [batch, inputs, outputs], dtype, references) in ROWS {
        for ((name, machine), theirs) in
            [("Mk1", Machine::MK1), ("Mk2", Machine::MK2)].into_iter().zip(references)
        {
            let program =
                Program::compile(&layer(size, dtype)?, &Options::new(machine), &mut Default::default())?;
            let ours = program.cycles().total();
            let ratio = ours as f64 / theirs as f64;
            println!("| {batch} x {inputs} x {outputs} {dtype} | {name} | {theirs} | {ours} | {ratio:.2} |");
        }
    }
    Ok(())
}
