//! Planning and packing for instruction sets that this processor may lack.

use super::{Array, for_cases};
use crate::{Conv, Error, Level, MatMul, RawBuffer, Spec, View, Window};

#[test]
fn weights_are_packed_in_the_panels_of_any_level() {
    for_cases(4, |case| {
        let [depth, columns] = [case.rng.usize(1..40), case.rng.usize(1..150)];
        let unit = Some(case.rng.usize(..2));
        let b = case.array(&[depth, columns], unit);
        let [a, output] = [depth, columns].map(|len| Array::new(View::contiguous([7, len])));
        for (level, lanes, panel) in [(Level::Avx512, 16, 64), (Level::Avx2, 8, 16), (Level::Neon, 4, 16)] {
            case.machine = case.machine.clone().with_level(level).with_cache_bytes(1 << 20);
            let kernel = case.plan(&MatMul { constant_b: true, ..MatMul::default() }, &[&a, &b], &output);
            let format = kernel.weight_format().unwrap();
            let mut packed = vec![0xff; format.bytes()];
            format.pack(case.pool, b.bytes(), &mut packed).unwrap();

            let mut expected = Vec::new();
            for first in (0..columns).step_by(panel) {
                let width = panel.min(columns - first).next_multiple_of(lanes);
                for (row, column) in (0..depth * width).map(|at| (at / width, first + at % width)) {
                    let element = if column < columns { b.get(&[row, column]) as f32 } else { 0.0 };
                    expected.extend(element.to_ne_bytes());
                }
            }
            assert!(packed == expected, "{depth} by {columns} for {level}");
        }
    });
}

#[test]
fn a_kernel_for_another_processor_is_planned_but_not_run() {
    for_cases(1, |case| {
        let level = Level::ALL.into_iter().find(|level| !level.is_available()).unwrap();
        let (image, weights) = (View::new([1, 16, 8, 8], [0, 1, 128, 16]), View::contiguous([16, 16, 1, 1]));
        let machine = case.machine.clone().with_level(level);
        let kernel = Spec::Conv(Conv::new(Window::default()))
            .plan(&[image.clone(), weights], &image, &machine)
            .unwrap();
        let nothing = RawBuffer::new::<u8>(&[]);
        // SAFETY: the buffers are empty.
        let outcome = unsafe { kernel.run(case.pool, &[nothing; 2], nothing, nothing) };
        assert!(matches!(outcome, Err(Error::LevelUnavailable { .. })));
    });
}
