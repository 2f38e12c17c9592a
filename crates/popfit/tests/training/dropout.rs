//! Dropout in training mode.

use popfit::{Budget, Data, Loss, Optimizer, Options, Trainer, Training};

use crate::{assert_close, batches_of, model, saved_output, unlabelled, weight};

const WIDTH: usize = 4096;

/// Its output is the mask times the weights, which start as ones, over three quarters.
fn trainer(options: &Options) -> Trainer {
    let text = format!(
        "dropping (float[batch, 1] x) => (y) <float[1, {WIDTH}] w = {{{}}}, float ratio = {{0.25}}, bool on = {{1}}>
        {{ h = MatMul(x, w)  y = Dropout(h, ratio, on) }}",
        ["1"; WIDTH].join(", ")
    );
    model(&text)
        .trainer(options, &Training::new(Loss::MeanSquaredError, Optimizer::sgd(0.0)).validating())
        .unwrap()
}

fn ones(batch: usize) -> Data {
    Data::new([batch, 1], vec![1f32; batch]).unwrap()
}

fn losses(trainer: &mut Trainer, steps: usize) -> Vec<f32> {
    (0..steps).map(|_| trainer.step(0.0, unlabelled(&ones(8), 8 * WIDTH)).unwrap()).collect()
}

#[test]
fn masks_follow_from_the_seed_and_the_step_alone() {
    let first = losses(&mut trainer(&batches_of(8)), 4);
    assert!(
        first.iter().all(|loss| (loss * 0.75 - 1.0).abs() < 0.02)
            && first.windows(2).all(|pair| pair[0] != pair[1]),
        "{first:?}"
    );
    assert_ne!(losses(&mut trainer(&batches_of(8).seed(1)), 4), first);
    // One element more or less would move a loss by 5e-5.
    assert_close(&losses(&mut trainer(&batches_of(8).threads(1).budget(Budget::Min)), 4), &first);

    let (folder, [mut stopped, mut resumed]) =
        (tempfile::tempdir().unwrap(), [(); 2].map(|()| trainer(&batches_of(8))));
    losses(&mut stopped, 2);
    stopped.save_checkpoint(folder.path().join("run")).unwrap();
    resumed.restore_checkpoint(folder.path().join("run")).unwrap();
    assert_eq!(losses(&mut resumed, 2), first[2..]);
}

#[test]
fn the_gradient_has_the_same_mask() {
    let mut trainer = trainer(&batches_of(1));
    let loss = trainer.step(1.0, unlabelled(&ones(1), WIDTH)).unwrap();
    let changed = weight(&trainer, "w").iter().filter(|&&weight| weight != 1.0).count();
    assert_close(&[loss], &[changed as f32 / WIDTH as f32 / 0.75 / 0.75]);
}

#[test]
fn validation_and_the_result_drop_nothing() {
    let mut trainer = trainer(&batches_of(1));
    assert_eq!(trainer.evaluate(1, unlabelled(&ones(1), WIDTH)).unwrap().loss(), 1.0);
    assert_eq!(saved_output(&trainer, &ones(1)), [1.0; WIDTH]);
}
