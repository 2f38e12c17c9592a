//! The gradients of the ops that have gradient ops of their own.

use fastrand::Rng;
use ir_core::{Data, Shape};
use ops::{
    Attention, Blend, Conv, Function, GridSample, Interpolation, Mask, Norm, PaddingMode, Pool, PoolKind,
    Resample, RoiKind, RoiPool, Window,
};

use crate::autodiff::{built, check};

/// Windows, and the lengths of an input that they fit.
fn windows(seeded: &mut Rng) -> (Vec<Window>, Vec<usize>) {
    let rank = seeded.usize(1..=3);
    let one = |_| {
        let (size, dilation) = (seeded.usize(1..=3), seeded.usize(1..=2));
        let [before, after] = [(); 2].map(|()| seeded.usize(..size));
        let window = Window { size, stride: seeded.usize(1..=3), dilation, before, after, slack: 0 };
        (window, window.extent() + seeded.usize(..=6 / rank))
    };
    (0..rank).map(one).unzip()
}

#[test]
fn convolutions() {
    let mut seeded = Rng::with_seed(1);
    for case in 0..24 {
        let (windows, lens) = windows(&mut seeded);
        let [batch, groups, inputs, outputs] = [(); 4].map(|()| seeded.usize(1..=2));
        let transposed = (case % 2 == 1).then(|| lens.iter().map(|_| seeded.usize(..2)).collect::<Shape>());
        let channels =
            if transposed.is_some() { [groups * inputs, outputs] } else { [groups * outputs, inputs] };
        let weights: Vec<_> = channels.into_iter().chain(windows.iter().map(|window| window.size)).collect();
        let x = [&[batch, groups * inputs], &lens[..]].concat();
        check(&built(&[&x, &weights], |b, x| b.apply(Conv { windows, groups, transposed }, x)), &mut seeded);
    }
}

#[test]
fn pools() {
    let mut seeded = Rng::with_seed(2);
    for kind in [PoolKind::Max, PoolKind::Average, PoolKind::AverageWithPadding].repeat(8) {
        let (windows, lens) = windows(&mut seeded);
        let pool = Pool { kind, windows, ceil_mode: seeded.bool() };
        check(&built(&[&[&[1, 2], &lens[..]].concat()], |b, x| b.apply(pool, x)), &mut seeded);
    }
}

#[test]
fn resampling() {
    let blend = |start, weights: &[f64]| Blend {
        start,
        weights: weights.iter().map(|&weight| weight.into()).collect(),
    };
    let blends = [blend(0, &[0.5, 2.0]), blend(3, &[1.0]), blend(1, &[-1.0]), blend(0, &[3.0])].into();
    check(&built(&[&[2, 5, 2]], |b, x| b.apply(Resample { axis: 1, blends }, x)), &mut Rng::with_seed(3));
}

#[test]
fn group_norms() {
    for groups in [1, 2, 4] {
        let ir = built(&[&[2, 4, 3, 2], &[4, 1, 1], &[4, 1, 1]], |b, x| {
            let lines = b.reshape(x[0], [2, groups, 24 / groups])?;
            let normalised = b.apply(Norm { axis: 2, centred: true, epsilon: 0.01.into() }, &[lines])?;
            let image = b.reshape(normalised, [2, 4, 3, 2])?;
            b.apply(Function::Mul, &[image, x[1]]).and_then(|scaled| b.apply(Function::Add, &[scaled, x[2]]))
        });
        check(&ir, &mut Rng::with_seed(4));
    }
}

#[test]
fn attention() {
    let mut seeded = Rng::with_seed(5);
    let hide = |fill: f64| Mask::Replace { when: true, fill: fill.into() };
    let all_masks = [vec![], vec![Mask::Add, hide(0.5)], vec![hide(f64::NEG_INFINITY), Mask::Add]];
    for (masks, [depth, width]) in all_masks.into_iter().zip([[2, 2], [3, 2], [2, 3]]) {
        let ir = built(&[&[2, 2, 3, depth], &[2, 1, 4, depth], &[4, width], &[2, 3, 4]], |b, x| {
            // The last query sees no key.
            let hidden =
                b.constant(Data::new([3, 4], (0..12).map(|at| u8::from(at % 3 == 1 || at >= 8)).collect())?);
            let hidden = b.apply(Function::Cast(ir_core::DType::Bool), &[hidden])?;
            let operands = masks.iter().map(|&mask| if mask == Mask::Add { x[3] } else { hidden });
            let inputs: Vec<_> = x[..3].iter().copied().chain(operands).collect();
            b.apply(Attention { scale: 0.7.into(), masks, zeroed: ops::ZeroedRows::Hidden }, &inputs)
        });
        check(&ir, &mut seeded);
    }
}

#[test]
fn grid_samples() {
    let mut seeded = Rng::with_seed(6);
    for interpolation in [Interpolation::Nearest, Interpolation::Linear, Interpolation::Cubic] {
        for padding in [PaddingMode::Zeros, PaddingMode::Edge, PaddingMode::Mirror] {
            let sampler = GridSample { interpolation, padding, align_corners: seeded.bool() };
            check(&built(&[&[2, 2, 3, 4], &[2, 2, 3, 2]], |b, x| b.apply(sampler, x)), &mut seeded);
        }
    }
}

#[test]
fn pooled_regions() {
    let aligned = |largest| RoiKind::Aligned { samples: 2, largest, half_pixel: true };
    for kind in [aligned(false), aligned(true), RoiKind::Rounded] {
        let ir = built(&[&[2, 1, 3, 3]], |b, x| {
            let regions = b.constant(Data::new([2, 4], vec![0.2, 0.1, 2.3, 2.9, -1.0, 0.7, 1.6, 4.5f64])?);
            let examples = b.constant(Data::vector(vec![1i64, 0]));
            b.apply(RoiPool { kind, bins: [2, 2], scale: 1.0.into() }, &[x[0], regions, examples])
        });
        check(&ir, &mut Rng::with_seed(7));
    }
}
