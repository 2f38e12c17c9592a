//! The maps and tiles of the ops whose reads depend on values or on a table.

use ir_core::{Data, Shape};
use ops::{
    Blend, Cumulative, CumulativeKind, Function, GatherElements, GridSample, Interpolation, Op, PaddingMode,
    Resample, RoiKind, RoiPool, Scalar, Scatter, Signature, TopK, evaluate_op,
};
use regions::Region;

use crate::cuts::{check_cuts, noise};

/// Values of 0 and 1, which index any axis here.
fn indices(shape: impl Into<Shape>) -> Data {
    let shape = shape.into();
    Data::new(&shape, (0..shape.element_count() as i64).map(|at| at * at / 3 % 2).collect()).unwrap()
}

/// Changing one input element changes no output that the map leaves out, and the map leaves some out.
#[track_caller]
fn check_reach(op: &Op, inputs: &[Data]) {
    let signature = Signature::infer(&**op, inputs.iter().map(Data::ty)).unwrap();
    let before: Vec<_> = evaluate_op(&**op, inputs).unwrap()[0].scalars().collect();
    for (input, data) in inputs.iter().enumerate() {
        let (map, shape) = (op.region_map(&signature, input, 0).unwrap(), &data.ty().shape);
        for element in 0..shape.element_count() {
            let flipped = data
                .scalars()
                .zip(0..)
                .map(|(x, at)| if at == element { (1.0 - x.to_f64()).into() } else { x });
            let mut changed = inputs.to_vec();
            changed[input] = Data::from_scalars(data.ty().clone(), flipped).unwrap();
            let after = evaluate_op(&**op, &changed).unwrap().remove(0);
            let one = Region::along([shape.element_count()], 0, element..element + 1)
                .unwrap()
                .reshaped(shape)
                .unwrap();
            let mapped: Vec<_> = map.forward(&one).unwrap().positions().collect();
            let mut elements = after.scalars().enumerate();
            assert!(
                elements.all(|(at, x)| x == before[at] || mapped.contains(&at)),
                "{op}: input {input}, element {element}"
            );
            assert!(mapped.len() < before.len(), "{op}: input {input} reaches everything");
        }
    }
}

#[test]
fn maps_cover_the_values_and_pieces_have_them() {
    let blend = |start: usize| Blend { start: start / 2, weights: vec![Scalar::Float(0.3); 1 + start % 3] };
    let sampler = |interpolation, padding| GridSample { interpolation, padding, align_corners: false }.into();
    let pool = |kind| RoiPool { kind, bins: [2, 2], scale: 6.0.into() }.into();
    let (cube, images) = (|| noise(&[&[2, 5, 3]]), || noise(&[&[2, 2, 3, 3], &[2, 2, 3, 2]]));
    let regions = || [noise(&[&[2, 2, 3, 3], &[3, 4]]), vec![indices([3])]].concat();
    let picks = || [cube(), vec![indices([2, 4, 3])]].concat();
    let cases: [(Op, Vec<Data>, &[usize]); 9] = [
        (Cumulative { kind: CumulativeKind::Sum, axis: 1 }.into(), cube(), &[0, 2]),
        (TopK { axis: 1, count: 2, largest: true }.into(), cube(), &[0, 2]),
        (Resample { axis: 1, blends: (0..6).map(blend).collect() }.into(), cube(), &[0, 1, 2]),
        (GatherElements { axis: 1 }.into(), picks(), &[0, 1, 2]),
        (
            Scatter::Elements { axis: 1, combine: Some(Function::Add) }.into(),
            [picks(), noise(&[&[2, 4, 3]])].concat(),
            &[0, 2],
        ),
        (sampler(Interpolation::Linear, PaddingMode::Zeros), images(), &[0, 1, 2, 3]),
        (sampler(Interpolation::Cubic, PaddingMode::Mirror), images(), &[0, 1, 2, 3]),
        (pool(RoiKind::Aligned { samples: 0, largest: false, half_pixel: false }), regions(), &[0, 1]),
        (pool(RoiKind::Rounded), regions(), &[0, 1]),
    ];
    for (op, inputs, axes) in cases {
        check_reach(&op, &inputs);
        assert_eq!(check_cuts(op.clone(), &inputs), axes, "{op}");
    }
}

#[test]
fn top_k_is_the_start_of_a_stable_sort() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..100 {
        let values: Vec<_> = (0..random.usize(1..400)).map(|_| random.i32(-20..20)).collect();
        let (count, largest) = (random.usize(..=values.len()) >> random.usize(..6), random.bool());
        let mut expected: Vec<_> = (0..values.len() as i64).collect();
        expected.sort_by_key(|&at| values[at as usize] * if largest { -1 } else { 1 });
        let found = evaluate_op(&TopK { axis: 0, count, largest }, &[Data::vector(values)]).unwrap();
        assert_eq!(found, [crate::ints(&expected[..count])]);
    }
}
