//! Weights that plans share, and plans that do not depend on that.

use host_backend::{Options, Plan, WeightCache};
use ir_core::{DType, Data, TensorType};
use kernels::{Machine, ThreadPool};
use ops::{Builder, Graph, MatMul};
use runtime::Bytes;

fn plan(rows: usize, matrix: &Data, always_pack: bool) -> Plan {
    let mut graph = Graph::new("test");
    let x = graph.add_input("x", TensorType::new(DType::F32, [rows, 600])).unwrap();
    let w = graph.add_constant("w", matrix.clone());
    let y = Builder::new(&mut graph).apply(MatMul, &[x, w]).unwrap();
    graph.add_output("y", y).unwrap();
    let mut options = Options::new(Machine::detect());
    options.always_pack = always_pack;
    Plan::new(graph, &options, &mut Default::default()).unwrap()
}

fn loaded(plan: Plan, cache: &WeightCache) -> Bytes {
    plan.into_unpacked().unwrap().pack_weights(cache, &ThreadPool::new(1)).unwrap().remove(0)
}

#[test]
fn plans_for_other_shapes_share_what_is_packed_in_any_order() {
    let (matrix, cache) = (Data::new([600, 600], vec![1f32; 360_000]).unwrap(), WeightCache::default());
    let token = loaded(plan(1, &matrix, true), &cache);
    assert_ne!(token.as_ptr(), matrix.bytes().as_ptr());
    for rows in [40, 2, 100] {
        assert_eq!(loaded(plan(rows, &matrix, true), &cache).as_ptr(), token.as_ptr());
    }
    assert_eq!(loaded(plan(1, &matrix, false), &cache).as_ptr(), matrix.bytes().as_ptr());
}

#[test]
fn plans_share_weights_that_are_copied_or_that_each_compilation_makes_anew() {
    // Copied, read where it lies, and packed.
    for (rows, columns) in [(1, 100), (1, 600), (40, 100)] {
        let cache = WeightCache::default();
        let ending_in = |last: f32| {
            let values = std::iter::repeat_n(1.0, 600 * columns - 1).chain([last]);
            loaded(plan(rows, &Data::new([600, columns], values.collect()).unwrap(), false), &cache)
        };
        let [first, equal, other] = [2.0, 2.0, 3.0].map(ending_in);
        assert_eq!(equal.as_ptr(), first.as_ptr());
        assert_ne!(other, first);
    }
}
