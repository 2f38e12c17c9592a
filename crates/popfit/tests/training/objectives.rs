//! Binary cross-entropy, a loss of the model's own, and clipping.

use popfit::{Batch, Error, Loss, Optimizer, Training};

use crate::{
    X, assert_close, assert_refused, batches_of, classifying, ending_in, labelled, model, small, weight,
};

#[test]
fn binary_cross_entropy_does_not_overflow_and_sees_through_a_sigmoid() {
    for ending in ["y = Identity(z)", "y = Sigmoid(z)"] {
        let text = format!(
            "binary (float[batch, 3] x) => (y) <float[3] w = {{200, -200, 0}}> {{ z = Mul(x, w)  {ending} }}"
        );
        let mut trainer = model(&text)
            .trainer(&batches_of(1), &Training::new(Loss::BinaryCrossEntropy, Optimizer::sgd(0.0)))
            .unwrap();
        let fill = |batch: &mut Batch<'_>| {
            batch.set_input("x", &[1f32; 3]).and_then(|()| batch.set_input("labels", &[0f32, 0.0, 0.75]))
        };
        assert_close(&[trainer.step(3.0, fill).unwrap()], &[(200.0 + 2f32.ln()) / 3.0]);
        assert_close(&weight(&trainer, "w"), &[199.0, -200.0, 0.25]);
    }
    let training = Training::new(Loss::BinaryCrossEntropy, Optimizer::sgd(0.0));
    assert_refused(ending_in("y = Softmax(z)").trainer(&batches_of(4), &training), "probabilities");
}

#[test]
fn a_model_s_own_loss_trains_as_the_same_one_of_ours_does() {
    let own = Training::new(Loss::Output, Optimizer::sgd(0.9)).accumulate(2);
    let mut theirs =
        ending_in("s = Mul(z, z)  y = ReduceMean<keepdims = 0>(s)").trainer(&batches_of(4), &own).unwrap();
    let mut ours = small(&Training::new(Loss::MeanSquaredError, Optimizer::sgd(0.9)).accumulate(2));
    assert_eq!(theirs.inputs().len(), 1);
    for _ in 0..3 {
        let zeros = |batch: &mut Batch<'_>| {
            batch.set_input("x", &X).and_then(|()| batch.set_input("labels", &[0f32; 12]))
        };
        assert_close(
            &[theirs.step::<Error>(0.1, |batch| batch.set_input("x", &X)).unwrap()],
            &[ours.step(0.1, zeros).unwrap()],
        );
    }
    assert_eq!(theirs.examples(), 24);
    assert_refused(ending_in("y = Neg(z)").trainer(&batches_of(4), &own), "a loss is one number");
}

#[test]
fn gradients_are_scaled_down_together_to_the_norm() {
    let change = |optimizer: Optimizer, batches: usize| {
        let mut trainer = small(&classifying(optimizer).accumulate(batches));
        let all = |trainer: &_| ["w", "b", "v"].map(|name| weight(trainer, name)).concat();
        let before = all(&trainer);
        trainer.step(1.0, labelled(&crate::LABELS)).unwrap();
        Vec::from_iter(before.iter().zip(all(&trainer)).map(|(old, new)| old - new))
    };
    let gradient = change(Optimizer::sgd(0.0), 1);
    let norm = gradient.iter().map(|own| own * own).sum::<f32>().sqrt();
    for batches in [1, 2] {
        assert_close(
            &change(Optimizer::sgd(0.0).clip_norm((norm / 4.0).into()), batches),
            &Vec::from_iter(gradient.iter().map(|own| own / 4.0)),
        );
        assert_close(&change(Optimizer::sgd(0.0).clip_norm((norm * 2.0).into()), batches), &gradient);
    }
}
