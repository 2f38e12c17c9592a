//! Planning a stack of residual blocks under each kind of budget.

use criterion::Criterion;
use host_backend::{Options, Plan};
use ir_core::{DType, Data, TensorType};
use kernels::Machine;
use ops::{Builder, Conv, Error, Function, Graph, Window};
use transforms::Budget;

fn blocks(count: usize) -> Result<Graph, Error> {
    let mut graph = Graph::new("bench");
    let mut x = graph.add_input("x", TensorType::new(DType::F32, [1, 16, 64, 64]))?;
    let mut b = Builder::new(&mut graph);
    let conv = Conv {
        windows: vec![Window { before: 1, after: 1, ..Window::new(3) }; 2],
        groups: 1,
        transposed: None,
    };
    for _ in 0..count {
        let update = [[64, 16, 3, 3], [16, 64, 3, 3]].into_iter().try_fold(x, |x, shape| {
            let weights = b.constant(Data::new(shape, vec![0.01f32; shape.iter().product()])?);
            b.apply(conv.clone(), &[x, weights]).and_then(|sums| b.apply(Function::Relu, &[sums]))
        })?;
        x = b.apply(Function::Add, &[update, x])?;
    }
    graph.add_output("y", x)?;
    Ok(graph)
}

fn main() {
    let (mut criterion, graph) =
        (Criterion::default().sample_size(10).configure_from_args(), blocks(8).unwrap());
    for budget in [Budget::Whole, Budget::FullSpeed, Budget::Min] {
        let mut options = Options::new(Machine::detect());
        options.budget = budget;
        let plan = || Plan::new(graph.clone(), &options, &mut Default::default()).unwrap();
        criterion.bench_function(&format!("host-backend/plan {budget:?}"), |b| b.iter(plan));
    }
    criterion.final_summary();
}
