//! Rankings and scatters of tensors that no one tile could hold.

use ipu_backend::{Machine, Options};
use ir_core::{DType, Data, Permutation};
use ops::{Function, GatherElements, Scatter, TopK};

use crate::{Draft, tiny};

fn ranking(dtype: DType, shape: &[usize], top: TopK) -> Draft {
    let mut d = Draft::new(0);
    let x = d.input(dtype, shape);
    let indices = d.op(top, &[x]);
    let values = d.op(GatherElements { axis: top.axis }, &[x, indices]);
    [values, indices].into_iter().for_each(|result| d.output(result));
    d
}

#[test]
fn an_argmax_and_a_top_k_over_a_large_vocabulary_fit_mk2() {
    for count in [1, 50] {
        let program = ranking(DType::F32, &[1, 256_000], TopK { axis: 1, count, largest: true })
            .check(&Options::new(Machine::MK2));
        assert!(program.max_tile_bytes() < 64 << 10, "{}", program.max_tile_bytes());
    }
}

#[test]
fn ties_and_the_rest_of_a_line_are_ranked_as_by_one_tile() {
    for (dtype, count, largest) in [(DType::I32, 1, true), (DType::I32, 9, false), (DType::F32, 5, false)] {
        ranking(dtype, &[2, 1009, 3], TopK { axis: 1, count, largest }).check(&tiny(32, 4096));
    }
}

#[test]
fn slices_are_scattered_into_a_tensor_on_many_tiles() {
    let cases = [([0, 1, 2], 1, 5, None), ([2, 0, 1], 2, 70, Some(Function::Add)), ([1, 2, 0], 3, 200, None)];
    for (order, depth, count, combine) in cases {
        let (mut d, shape) = (Draft::new(1), [20, 15, 10]);
        let lens = order.map(|axis| shape[axis]);
        let rows = (0..count * depth)
            .map(|at| d.random.i64(-(lens[at % depth] as i64)..lens[at % depth] as i64))
            .collect();
        let indices = d.graph.add_constant("indices", Data::new([count, depth], rows).unwrap());
        let (x, updates) =
            (d.input(DType::F32, &shape), d.input(DType::F32, &[&[count], &lens[depth..]].concat()));
        let y = d
            .op(Scatter::Slices { order: Permutation::new(order).unwrap(), combine }, &[x, indices, updates]);
        d.output(y);
        d.check(&tiny(16, 8192));
    }
}
