use super::{Array, for_cases};
use crate::Resample;

#[test]
fn resampling_matches_scalar_loops() {
    for_cases(100, |case| {
        let mut dims = [case.dims(2, 9), vec![case.len(60)]].concat();
        let (axis, unit) = (case.rng.usize(..dims.len()), case.rng.bool().then_some(dims.len() - 1));
        let (input, len) = (case.array(&dims, unit), dims[axis]);
        dims[axis] = case.len(40);
        let mut blend =
            |_| (0..case.rng.usize(..=len.min(4))).map(|_| (case.rng.usize(..len), case.rng.f32())).collect();
        let blends: Vec<Vec<_>> = (0..dims[axis]).map(&mut blend).collect();
        let output = Array::new(case.view(&dims, unit));
        let spec = Resample::new(axis, blends.clone());
        case.run(&spec, &[&input], &output).assert_is(&spec, 1e-6, |index| {
            let term = |&(from, weight): &(usize, f32)| {
                input.get(&[&index[..axis], &[from], &index[axis + 1..]].concat()) * f64::from(weight)
            };
            blends[index[axis]].iter().map(term).sum()
        });
    });
}
