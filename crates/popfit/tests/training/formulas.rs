//! Losses, optimisers, accumulation and freezing give the right numbers.

use popfit::{ParameterRole, Role};

use super::*;

/// The figures are PyTorch 2.16's, for the same model, batch and rates.
#[test]
fn each_optimiser_follows_pytorch_while_the_rate_changes() {
    let cases = [
        (
            Optimizer::sgd(0.0),
            [1.360659, 1.268695, 1.030417, 0.906751, 0.879366],
            [0.102129, -0.204206, 0.308517],
        ),
        (
            Optimizer::sgd(0.9).weight_decay(0.1),
            [1.360659, 1.263364, 0.8432, 0.650238, 0.616798],
            [0.119636, -0.171554, 0.241401],
        ),
        (
            Optimizer::adamw(),
            [1.360659, 1.061646, 0.595179, 0.518508, 0.500668],
            [0.291972, -0.709757, 0.11661],
        ),
    ];
    for (optimizer, expected, bias) in cases {
        let mut trainer = small(&classifying(optimizer));
        let step = |rate| trainer.step(rate, labelled(&[0, 2, Loss::IGNORED, 1])).unwrap();
        assert_close(&[0.1, 0.3, 0.2, 0.05, 0.1].map(step), &expected);
        assert_close(&weight(&trainer, "b"), &bias);
    }
}

#[test]
fn squared_error_is_a_mean_over_all_elements() {
    let line = model(
        "line (float[batch, 1] x) => (y) <float[1, 1] w = {2}, float[1] b = {1}> { y = Gemm(x, w, b) }",
    );
    let training = Training::new(Loss::MeanSquaredError, Optimizer::sgd(0.0)).label_shape([2]);
    let mut trainer = line.trainer(&batches_of(2), &training).unwrap();
    let loss = trainer.step(0.1, |batch| {
        batch.input_mut::<f32>("x")?.assign(&ndarray::array![[1.0], [2.0]]);
        batch.set_input("labels", &[2.0f32, 2.0])
    });
    // The errors are 1 and 3.
    assert_close(&[loss.unwrap()], &[5.0]);
    assert_close(&[weight(&trainer, "w")[0], weight(&trainer, "b")[0]], &[1.3, 0.6]);
}

#[test]
fn classes_are_along_the_axis_that_the_labels_lack_and_a_softmax_is_seen_through() {
    let expected = losses(&mut small(&classifying(Optimizer::adamw())), 3);
    let endings = [
        ("y = Softmax(z)", vec![4]),
        (
            "to = Constant<value_ints = [4, 3, 1, 1]>()  r = Reshape(z, to)  p = Softmax<axis = 1>(r)  y = Flatten(p)",
            vec![4],
        ),
        ("t = Transpose(z)  p = Softmax<axis = 0>(t)  y = Transpose(p)", vec![4]),
        ("wide = Cast<to = 11>(z)  p = Softmax(wide)  y = Cast<to = 1>(p)", vec![4]),
        ("both = Concat<axis = 0>(z, z)  p = Softmax(both)  y, rest = Split<num_outputs = 2>(p)", vec![4]),
        (
            "both = Concat<axis = 0>(z, z)  p = Softmax(both)  rows = Constant<value_ints = [0, 5, 2, 7]>()  y = Gather(p, rows)",
            vec![4],
        ),
        ("p = Softmax(z)  to = Constant<value_ints = [1, 4, 3]>()  y = Expand(p, to)", vec![1, 4]),
        (
            "p = Softmax(z)  to = Constant<value_ints = [2, 6]>()  r = Reshape(p, to)  half = Cast<to = 10>(r)
             back = Constant<value_ints = [4, 3]>()  y = Reshape(half, back)",
            vec![4],
        ),
        (
            "p = Softmax(z)  low = Constant<value_float = 1e-7>()  high = Constant<value_float = 0.9999999>()
             y = Clip(p, low, high)",
            vec![4],
        ),
        ("p = Softmax(z)  low = Constant<value_float = 1e-12>()  y = Clip(p, low)", vec![4]),
        ("p = Softmax(z)  low = Constant<value_float = 1e-8>()  y = Add(low, p)", vec![4]),
        ("p = Softmax(z)  low = Constant<value_float = 1e-7>()  c = Clip(p, low)  y = Log(c)", vec![4]),
        ("p = Softmax(z)  y = Log(p)", vec![4]),
        ("y = LogSoftmax(z)", vec![4]),
        ("l = LogSoftmax(z)  y = Exp(l)", vec![4]),
        ("e = Exp(z)  last = Constant<value_ints = [1]>()  s = ReduceSum(e, last)  y = Div(e, s)", vec![4]),
        ("p = Softmax(z)  last = Constant<value_ints = [1]>()  s = ReduceSum(p, last)  y = Div(p, s)", vec![4]),
        ("y = Identity(z)", vec![4, 1]),
        ("to = Constant<value_ints = [2, 2, 3]>()  y = Reshape(z, to)", vec![2, 2]),
        (
            "to = Constant<value_ints = [2, 2, 3]>()  r = Reshape(z, to)  y = Transpose<perm = [0, 2, 1]>(r)",
            vec![2, 2],
        ),
    ];
    for (ending, shape) in endings {
        let training = classifying(Optimizer::adamw()).label_shape(&shape[..]);
        assert_close(
            &losses(&mut ending_in(ending).trainer(&batches_of(4), &training).unwrap(), 3),
            &expected,
        );
    }
}

#[test]
fn accumulated_batches_are_one_larger_batch() {
    for optimizer in [Optimizer::sgd(0.0), Optimizer::sgd(0.9).weight_decay(0.1), Optimizer::adamw()] {
        let mut whole = small(&classifying(optimizer));
        let mut halved = model(SMALL).trainer(&batches_of(2), &classifying(optimizer).accumulate(2)).unwrap();
        // A step that is given up after its first batch must leave nothing in the sums.
        let mut halves = [0, 9, 0, 1, 0, 1, 0, 1].into_iter();
        let mut fill = |batch: &mut Batch<'_>| {
            let half = halves.next().filter(|&half| half < 2).ok_or(Error::NoOutputs)?;
            batch.set_input("x", &X[4 * half..][..4])?;
            batch.set_input("labels", &LABELS[2 * half..][..2])
        };
        assert!(matches!(halved.step(0.1, &mut fill), Err(Error::NoOutputs)));
        assert_close(&[0; 3].map(|_| halved.step(0.1, &mut fill).unwrap()), &losses(&mut whole, 3));
        assert_close(&weight(&halved, "w"), &weight(&whole, "w"));
        assert_eq!((halved.steps(), halved.examples()), (3, 12));
    }
}

#[test]
fn a_shared_weight_gets_the_gradients_of_all_its_readers_at_its_old_value() {
    let tied = model(
        "tied (float[batch, 1] x) => (y) <float[1, 1] w = {2}>
         { h = MatMul(x, w)  t = Transpose(w)  y = MatMul(h, t) }",
    );
    let mut trainer =
        tied.trainer(&batches_of(1), &Training::new(Loss::MeanSquaredError, Optimizer::sgd(0.0))).unwrap();
    trainer
        .step(0.01, |batch| batch.set_input("x", &[1f32]).and(batch.set_input("labels", &[1f32])))
        .unwrap();
    // The loss is (w² - 1)², whose slope at 2 is 24.
    assert_close(&weight(&trainer, "w"), &[1.76]);
}

#[test]
fn it_says_what_it_trains_and_equal_weights_go_their_own_ways() {
    let mixed = model(
        "mixed (float[batch, 2] x) => (y, aside)
         <float[2] scale = {1, 1}, float[2] shift = {0, 0}, float[2] mean = {0, 0}, float[2] var = {1, 1},
          float half = {0.5}, float[2] mask = {0, -1e9}, float[2] other = {1, 1}, float[2] fixed = {3, 4}, float[2] spare = {5, 6}>
         { n = BatchNormalization(x, scale, shift, mean, var)  h = Mul(n, half)  o = Mul(h, other)  y = Add(o, fixed)
           m = Add(x, mask)  aside = Mul(m, spare) }",
    );
    let training = classifying(Optimizer::sgd(0.0)).freeze("[fo]*").unfreeze("o*").unfreeze("half");
    let mut trainer = mixed.trainer(&batches_of(4), &training).unwrap();
    let found: Vec<_> = trainer.tensors().iter().map(|tensor| (&*tensor.name, tensor.role)).collect();
    let (trained, statistic) = (ParameterRole::Trained, ParameterRole::Constant(Role::Statistic));
    let expected = [
        ("scale", trained),
        ("shift", trained),
        ("mean", statistic),
        ("var", statistic),
        ("half", trained),
        ("other", trained),
        ("fixed", ParameterRole::Frozen),
        ("mask", ParameterRole::Constant(Role::Mask)),
        ("spare", ParameterRole::Unreached),
    ];
    assert_eq!(found, expected);
    (0..2).for_each(|_| _ = trainer.step(0.5, labelled(&[0, 0, 1, 0])).unwrap());
    assert_ne!(weight(&trainer, "scale"), weight(&trainer, "other"));
    assert_refused(trainer.weight("fixed"), "no trained tensor \"fixed\"");
}

#[test]
fn half_precision_gathers_updates_that_it_could_not_hold() {
    let narrow = model("narrow (float16[batch, 1] x) => (y) <float16[1, 1] w = {1}> { y = MatMul(x, w) }");
    let training = Training::new(Loss::MeanSquaredError, Optimizer::sgd(0.0));
    let mut trainer = narrow.trainer(&batches_of(1), &training).unwrap();
    for _ in 0..100 {
        let fill = |batch: &mut Batch<'_>| {
            batch.set_input("x", &[popfit::f16::ONE]).and(batch.set_input("labels", &[2f32]))
        };
        trainer.step(5e-5, fill).unwrap();
    }
    let folder = tempfile::tempdir().unwrap();
    trainer.save_model(folder.path().join("trained.onnx")).unwrap();
    let trained = Model::open(folder.path().join("trained.onnx")).unwrap().compile(&batches_of(1)).unwrap();
    let mut instance = trained.instance().unwrap();
    instance.set_input("x", &[popfit::f16::ONE]).and_then(|()| instance.run()).unwrap();
    assert_eq!(instance.output::<popfit::f16>("y").unwrap(), [popfit::f16::from_f32(1.01)]);
}

#[test]
fn a_batch_in_which_no_label_counts_adds_nothing() {
    let mut trainer = small(&classifying(Optimizer::sgd(0.0)));
    let before = weight(&trainer, "w");
    assert_eq!(trainer.step(0.1, labelled(&[Loss::IGNORED; 4])).unwrap(), 0.0);
    assert_eq!(weight(&trainer, "w"), before);
}

#[test]
fn a_class_axis_that_the_shapes_leave_open_must_be_named() {
    let square = model("g (float[1, 2, 2] x) => (y) <float[2, 2] w = {0.5, 2, 0.5, 2}> { y = Add(x, w) }");
    let training = || classifying(Optimizer::sgd(0.0));
    assert_refused(square.trainer(&Options::default(), &training()), "name the class axis");
    assert_refused(square.trainer(&Options::default(), &training().class_axis(3)), "along axis 3");
    let loss = |axis| {
        let mut trainer = square.trainer(&Options::default(), &training().class_axis(axis)).unwrap();
        trainer
            .step(0.0, |batch| batch.set_input("x", &[0f32; 4]).and(batch.set_input("labels", &[0i64; 2])))
            .unwrap()
    };
    assert_close(&[1, 2].map(loss), &[2f32.ln(), 1.5f32.exp().ln_1p()]);
}
