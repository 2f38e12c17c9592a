//! Mistakes, each with its message.

use super::*;

#[test]
fn settings_that_cannot_work_are_refused() {
    let sgd = || classifying(Optimizer::sgd(0.0));
    let cases = [
        (sgd().freeze("*"), "no weight that may be trained"),
        (sgd().freeze("layer.*"), "no weight matches \"layer.*\""),
        (sgd().accumulate(0), "at least one batch"),
        (sgd().label_shape([4, 3]), "class numbers must be [4], not [4,3]"),
        (
            Training::new(Loss::MeanSquaredError, Optimizer::adamw()).label_shape([4]),
            "labels must be too, not [4]",
        ),
        (classifying(Optimizer::sgd(f64::NAN)), "the momentum"),
        (classifying(Optimizer::adamw().weight_decay(-1.0)), "the weight decay"),
        (classifying(Optimizer::adamw_with([0.9, 1.0], 1e-8)), "each beta"),
    ];
    for (training, cause) in cases {
        assert_refused(model(SMALL).trainer(&batches_of(4), &training), cause);
    }
    assert_refused(model(SMALL).trainer(&batches_of(4).keep("x"), &sgd()), "keeps no inputs");
    assert_refused(model(SMALL).trainer(&batches_of(4).gradients(), &sgd()), "takes no gradients");
    let counting = model(&SMALL.replace("y = Gemm<transB = 1>(hidden, v)", "y = ArgMax(hidden)"));
    assert_refused(counting.trainer(&batches_of(4), &sgd()), "a loss needs real numbers");
}

#[test]
fn a_bad_batch_changes_nothing() {
    let training = classifying(Optimizer::adamw());
    let mut trainer = small(&training);
    assert_refused(trainer.step(0.1, |batch| batch.set_input("labels", &LABELS)), "\"x\" has no value");
    assert_refused(
        trainer.step(0.1, labelled(&[0, 1, 3, 0])),
        "the label 3 is not a class number from 0 to 2",
    );
    assert_refused(trainer.step(0.1, labelled(&[0, 1, -1, 0])), "the label -1");
    assert_refused(trainer.step(0.1, labelled(&[0, 1])), "not 2 elements");
    assert_refused(trainer.step(0.1, |batch| batch.set_input("x", &X)), "\"labels\" has no value");
    assert_refused(trainer.step(0.1, |batch| batch.set_input("b", &[0f32; 3])), "no input \"b\"");
    assert_refused(trainer.step(-0.1, labelled(&LABELS)), "the learning rate");
    assert_eq!(losses(&mut trainer, 2), losses(&mut small(&training), 2));
}

#[test]
fn a_weight_that_is_not_finite_must_be_frozen() {
    let (banning, training) =
        (model(&SMALL.replace("-0.2, 0.3}", "-0.2, -inf}")), classifying(Optimizer::adamw()));
    assert_refused(banning.trainer(&batches_of(4), &training), "\"b\" is not finite");
    assert!(losses(&mut banning.trainer(&batches_of(4), &training.freeze("b")).unwrap(), 2)[1].is_finite());
}

#[test]
fn an_unsuited_loss_is_the_same_error_on_every_target() {
    let training = Training::new(Loss::MeanSquaredError, Optimizer::adamw()).label_shape([4]);
    for options in [batches_of(4), batches_of(4).ipu(popfit::ipu::Options::new(popfit::ipu::Machine::MK2))] {
        let refusal = model(SMALL).trainer(&options, &training).unwrap_err();
        assert!(matches!(refusal, Error::Train(popfit::TrainError::BadLoss(_))), "{refusal:?}");
    }
}

#[test]
fn probabilities_are_never_taken_for_logits() {
    let constants =
        "c = Constant<value_float = 0.01>()  last = Constant<value_ints = [1]>()  p = Softmax(z)  n = Neg(z)";
    let trainer = |ending: &str| {
        ending_in(&format!("{constants}  {ending}"))
            .trainer(&batches_of(4), &classifying(Optimizer::sgd(0.0)))
    };
    let probabilities = [
        "y = Clip(p, c)",
        "y = Div(p, c)",
        "y = Mul(p, b)",
        "y = Sqrt(p)",
        "y = Sigmoid(z)",
        "y = Softmax<axis = 0>(z)",
        "q = Softmax(n)  y = Mean(p, q)",
        "a = Abs(z)  s = ReduceSum(a, last)  y = Div(a, s)",
        "s = ReduceLogSumExp(z, last)  l = Sub(z, s)  y = Exp(l)",
        "m = ReduceMax<keepdims = 0>(x)  is = Less(m, c)
         y = If(is) <then_branch = t () => (q) { q = Softmax(n) }, else_branch = e () => (r) { r = Identity(p) }>",
    ];
    for ending in probabilities {
        assert_refused(trainer(ending), "holds probabilities");
    }
    for ending in ["l = Log(p)  y = Neg(l)", "l = LogSoftmax(z)  y = Mul(l, c)"] {
        assert_refused(trainer(ending), "a multiple of the logarithms");
    }
    // Gates, caps and further layers make logits.
    for ending in [
        "y = Mul(p, n)",
        "y = Gemm(p, v)",
        "s = Sigmoid(z)  y = Mul(s, z)",
        "q = Softmax(n)  m = Mean(p, q)  y = Log(m)",
    ] {
        assert!(losses(&mut trainer(ending).unwrap(), 1)[0] > 0.0, "{ending}");
    }
}

#[test]
fn batches_have_one_shape() {
    let options = Options::default().dim_range("batch", 1..=4);
    assert_refused(model(SMALL).trainer(&options, &classifying(Optimizer::adamw())), "batches of one shape");
}
