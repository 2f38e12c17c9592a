//! Weights that run away while they are still finite.

use std::fs;

use super::*;

#[test]
fn huge_weights_do_not_replace_a_checkpoint() {
    let folder = tempfile::tempdir().unwrap();
    let (path, mut trainer) = (folder.path().join("checkpoint"), small(&classifying(Optimizer::sgd(0.0))));
    losses(&mut trainer, 3);
    trainer.save_checkpoint(&path).unwrap();
    let good = fs::read(&path).unwrap();
    for rate in [1e4, 1e30] {
        assert!(trainer.step(rate, labelled(&LABELS)).unwrap() < 2.0);
        assert_refused(trainer.save_checkpoint(&path), "has diverged (the largest weight");
        assert_eq!(fs::read(&path).unwrap(), good);
        trainer.restore_checkpoint(&path).unwrap();
    }
    losses(&mut trainer, 1);
    trainer.save_checkpoint(&path).unwrap();
    assert_ne!(fs::read(&path).unwrap(), good);
}

/// Fits `label = w * x` from `w = 0`, and gives the last weight.
fn fit(x: f32, label: f32, rate: f64, steps: usize, mut after_step: impl FnMut(&Trainer)) -> f32 {
    let line = model("line (float[batch, 1] x) => (y) <float[1, 2] w = {0, 0}> { y = MatMul(x, w) }");
    let training = Training::new(Loss::MeanSquaredError, Optimizer::sgd(0.0));
    let mut trainer = line.trainer(&batches_of(8), &training).unwrap();
    for _ in 0..steps {
        let fill = |batch: &mut Batch<'_>| {
            batch.set_input("x", &[x; 8]).and(batch.set_input("labels", &[label; 16]))
        };
        trainer.step(rate, fill).unwrap();
        after_step(&trainer);
    }
    weight(&trainer, "w")[0]
}

#[test]
fn weights_may_grow_large_where_that_is_right() {
    let for_large_labels = fit(1.0, 1e6, 0.5, 30, |trainer| trainer.check_divergence().unwrap());
    let for_small_inputs = fit(1e-4, 1.0, 5e7, 140, |trainer| {
        assert!(trainer.steps() < 12 || trainer.check_divergence().is_ok());
    });
    assert_close(&[for_large_labels, for_small_inputs], &[1e6, 1e4]);
}

#[test]
fn a_loss_that_keeps_rising_is_divergence_while_the_weights_are_small() {
    // The error doubles at each step, so the third loss is 16 times the first.
    let last = fit(1000.0, 1.0, 3e-6, 6, |trainer| {
        assert_eq!(trainer.check_divergence().is_ok(), trainer.steps() < 3)
    });
    assert!(last.abs() < 1.0);
}
