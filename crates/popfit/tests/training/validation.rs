//! Scoring batches between steps.

use popfit::{Data, Loss, Optimizer, Training};

use crate::{
    LABELS, X, assert_close, assert_refused, batches_of, classifying, labelled, losses, mean_square, model,
    saved_output, small, unlabelled,
};

#[test]
fn a_score_is_that_of_the_next_step_and_changes_nothing() {
    let training = classifying(Optimizer::adamw());
    let (mut scored, expected) = (small(&training.clone().validating()), losses(&mut small(&training), 5));
    for expected in expected {
        assert_close(&[scored.evaluate(4, labelled(&LABELS)).unwrap().loss() as f32], &[expected]);
        assert_refused(scored.evaluate(4, labelled(&[9; 4])), "not a class");
        assert_eq!(losses(&mut scored, 1), [expected]);
    }
    assert_refused(small(&training).evaluate(4, labelled(&LABELS)), "not compiled for validating");
}

#[test]
fn only_the_first_examples_and_the_labels_that_count_are_scored() {
    let mut trainer = small(&classifying(Optimizer::sgd(0.0)).validating());
    let logits = saved_output(&trainer, &Data::new([4, 2], X.to_vec()).unwrap());
    let best = Vec::from_iter(
        logits.chunks(3).map(|row| (0..3).max_by(|&a, &b| row[a].total_cmp(&row[b])).unwrap() as i64),
    );
    let labels = [best[0], Loss::IGNORED, (best[2] + 1) % 3, best[3]];
    let loss = |example: usize| {
        logits[3 * example..][..3].iter().map(|own| own.exp()).sum::<f32>().ln()
            - logits[3 * example + labels[example] as usize]
    };
    let score = trainer.evaluate(3, labelled(&labels)).unwrap();
    assert_eq!(score.accuracy(), Some(0.5));
    assert_close(&[score.loss() as f32], &[(loss(0) + loss(2)) / 2.0]);
}

#[test]
fn batch_norms_use_their_running_statistics() {
    let text = "normed (float[batch, 2] x) => (y) <float[2] s = {1, 2}, float[2] t = {0.5, 0}, float[2] m = {0.1, 0.2}, float[2] v = {3, 4}>
        { y, mean, variance = BatchNormalization<training_mode = 1, momentum = 0.5, epsilon = 0.25>(x, s, t, m, v) }";
    let (training, x) = (
        Training::new(Loss::MeanSquaredError, Optimizer::sgd(0.0)).validating(),
        Data::new([4, 2], X.to_vec()).unwrap(),
    );
    let mut trainer = model(text).trainer(&batches_of(4), &training).unwrap();
    for _ in 0..2 {
        trainer.step(0.1, unlabelled(&x, 8)).unwrap();
        let score = trainer.evaluate(4, unlabelled(&x, 8)).unwrap();
        assert_close(&[score.loss() as f32], &[mean_square(&saved_output(&trainer, &x))]);
        assert_eq!(score.accuracy(), None);
    }
}
