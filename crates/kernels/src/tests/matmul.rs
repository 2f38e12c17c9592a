use super::expressions::Chain;
use super::for_cases;
use crate::MatMul;

#[test]
fn matmul_matches_scalar_loops() {
    for_cases(250, |case| {
        let limits = [
            [2, 70, 90],
            [15, 20, 150],
            [40, 40, 40],
            [9, 600, 20],
            [300, 9, 20],
            [60, 560, 40],
            [2, 1100, 20],
            [2, 9, 4400],
            [2, 400, 600],
        ];
        let [m, k, n] = case.pick(&limits).map(|most| case.len(most));
        let batch = if case.one_in(3) { case.dims(2, 3) } else { vec![] };
        let constant_b = case.rng.bool();
        let (a_dims, b_dims) =
            ([case.narrowed(&batch), vec![m, k]].concat(), [case.narrowed(&batch), vec![k, n]].concat());
        let unit = Some(b_dims.len() - case.rng.usize(1..=2)).filter(|_| !constant_b || !case.one_in(4));
        let (a, b) = (case.array(&a_dims, None), case.view(&b_dims, unit));
        let (b, zeros) = case.weights(b, n, constant_b && b_dims.len() == 2);
        let chain = Chain::new(case, &[&batch[..], &[m, n]].concat(), Some(batch.len() + 1), true);

        let spec = MatMul {
            constant_b,
            always_pack: case.one_in(3),
            has_zero_points: zeros.is_some(),
            epilogue: chain.expression(),
        };
        let inputs: Vec<_> = [&a, &b].into_iter().chain(&zeros).chain(chain.inputs()).collect();
        let output = case.run(&spec, &inputs, &chain.output);
        output.assert_is(&spec, 3e-5 * b.magnitude(), |index| {
            let (mut in_a, mut in_b, last) = (index.to_vec(), index.to_vec(), index.len() - 1);
            let term = |i| {
                (in_a[last], in_b[last - 1]) = (i, i);
                a.get(&in_a) * (b.get(&in_b) - zeros.as_ref().map_or(0.0, |zeros| zeros.get(index)))
            };
            chain.apply((0..k).map(term).sum(), index)
        });
    });
}
