//! Products with weights that are packed in blocks.

use tensor::DType;

use super::expressions::Chain;
use super::{Array, for_cases};
use crate::{BlockMatMul, View};

/// A row with each run rounded to 127ths of its largest size.
fn rounded(row: &[f64], run: usize) -> Vec<f64> {
    let round = |run: &[f64]| {
        let step = run.iter().fold(0.0f32, |most, &x| most.max(x.abs() as f32)) / 127.0;
        run.iter()
            .map(|&x| f64::from((x as f32 / step).round_ties_even()) * f64::from(step))
            .collect::<Vec<_>>()
    };
    row.chunks(run).flat_map(round).collect()
}

#[test]
fn packed_weights_match_scalar_loops() {
    let methods = std::cell::RefCell::new(std::collections::BTreeSet::new());
    for_cases(150, |case| {
        let limits = [[2, 700, 40], [2, 40, 1200], [15, 600, 20], [60, 70, 40], [150, 20, 20]];
        let [m, k, n] = case.pick(&limits).map(|most| case.len(most));
        let (bits, block, rounds_input) =
            (case.pick(&[2, 4, 4, 8]), case.pick(&[16, 32, 32, 64, 128, 512]), case.rng.bool());
        let (blocks, batch) = (k.div_ceil(block), if case.one_in(4) { case.dims(1, 3) } else { vec![] });
        let a = case.array(&[&batch[..], &[m, k]].concat(), Some(batch.len() + 1));
        let mut codes = Array::new(View::contiguous([n, blocks, block * bits / 8]).with_element(DType::U8));
        let are_largest = case.one_in(5);
        codes.fill(|_| if are_largest { 255.0 } else { case.rng.u8(..).into() });
        let scales =
            case.view(&[n, blocks], Some(1)).with_element(case.pick(&[DType::F32, DType::F16, DType::BF16]));
        let scales = case.random(scales);
        let zeros = if case.rng.bool() { View::contiguous([]) } else { case.view(&[n, blocks], Some(1)) };
        let mut zeros = Array::new(zeros.with_element(case.pick(&[DType::U8, DType::F32, DType::F16])));
        zeros.fill(|_| case.rng.f32() * (1 << bits) as f32);
        let chain = Chain::new(case, &[&batch[..], &[m, n]].concat(), Some(batch.len() + 1), true);
        let spec = BlockMatMul { bits, rounds_input, epilogue: chain.expression() };
        let inputs: Vec<_> = [&a, &codes, &scales, &zeros].into_iter().chain(chain.inputs()).collect();
        methods.borrow_mut().insert(case.plan(&spec, &inputs, &chain.output).name());
        let weight = |column: usize, at: usize| {
            let (own, bit) = ([column, at / block], at % block * bits);
            let code = codes.get(&[column, at / block, bit / 8]) as usize >> (bit % 8) & ((1 << bits) - 1);
            (code as f64 - zeros.get(&own)) * scales.get(&own)
        };
        let weights: Vec<Vec<_>> =
            (0..n).map(|column| (0..k).map(|at| weight(column, at)).collect()).collect();
        case.run(&spec, &inputs, &chain.output).assert_is(&spec, 1e-5 * f64::from(1 << bits), |index| {
            let (mut place, last) = (index.to_vec(), index.len() - 1);
            let row = (0..k).map(|at| {
                place[last] = at;
                a.get(&place)
            });
            let row: Vec<_> = row.collect();
            let row = if rounds_input { rounded(&row, block.min(32)) } else { row };
            chain.apply(row.iter().zip(&weights[index[last]]).map(|(x, weight)| x * weight).sum(), index)
        });
    });
    assert_eq!(methods.take(), ["block matmul", "block matmul streamed"].into());
}

#[test]
fn a_nan_reaches_its_own_row_and_a_row_of_zeros_stays_zero() {
    for_cases(20, |case| {
        let (rows, rounds_input) = (case.pick(&[2, 9]), case.rng.bool());
        let (mut a, place) = (case.array(&[rows, 64], Some(1)), [1, case.rng.usize(..64)]);
        a.fill(|index| if index == place { f32::NAN } else { 0.0 });
        let codes = case.random(View::contiguous([5, 2, 16]).with_element(DType::U8));
        let (scales, zeros) = (case.array(&[5, 2], Some(1)), case.array(&[], None));
        let spec = BlockMatMul { bits: 4, rounds_input, epilogue: crate::Expression::new() };
        case.run(&spec, &[&a, &codes, &scales, &zeros], &Array::new(View::contiguous([rows, 5]))).assert_is(
            &spec,
            0.0,
            |index| if index[0] == 1 { f64::NAN } else { 0.0 },
        );
    });
}
