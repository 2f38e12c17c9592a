//! Batch norms that were exported in training mode. The figures are PyTorch's, with its momentum of 0.25.

use std::path::Path;

use popfit::Budget;
use popfit::ipu::{self, Machine};

use super::*;

const NORM: &str = "y, new_mean, new_var = BatchNormalization<momentum = 0.75, training_mode = 1>(h, scale, shift, mean, var)";
/// After three steps: the mean, the variance, and the first example's output in inference mode.
const EXPECTED: [[f32; 3]; 3] =
    [[0.388745, -0.003181, -0.0092], [0.635588, 1.942154, 2.469007], [0.992983, 0.640705, -0.047912]];

fn text(nodes: &str) -> String {
    format!(
        "g (float[batch, 2] x) => (y)
         <float[2, 3] w = {{0.5, -0.3, 0.8, 0.1, 0.9, -0.6}}, float[3] scale = {{1.1, 0.9, 1.2}},
          float[3] shift = {{0.1, -0.2, 0.3}}, float[3] mean = {{0.5, 0, -0.5}}, float[3] var = {{1, 2, 3}}>
         {{ h = MatMul(x, w)  {nodes} }}"
    )
}

fn sgd() -> Training {
    classifying(Optimizer::sgd(0.0))
}

fn trainer(text: &str) -> Trainer {
    model(text).trainer(&batches_of(4), &sgd()).unwrap()
}

fn statistics(trainer: &Trainer) -> Vec<f32> {
    [weight(trainer, "mean"), weight(trainer, "var")].concat()
}

/// What the saved model makes of the first example alone, which in training mode would be the shift.
fn saved_output(trainer: &Trainer, output: &str) -> Vec<f32> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("trained.onnx");
    trainer.save_model(&path).unwrap();
    let mut instance = Model::open(&path).unwrap().compile(&batches_of(1)).unwrap().instance().unwrap();
    instance.set_input("x", &X[..2]).and_then(|()| instance.run()).unwrap();
    instance.output(output).unwrap().to_vec()
}

#[test]
fn every_form_updates_its_statistics_and_is_saved_for_inference() {
    let old = |outputs: &str| {
        let node = format!("{outputs} = BatchNormalization<momentum = 0.75>(h, scale, shift, mean, var)");
        format!("<opset_import: [\"\": 13]> {}", text(&node))
    };
    let function = format!(
        "{} Norm <training> (h, scale, shift, mean, var) => (y) {{ {} }}",
        text("y = local.Norm<training = 1>(h, scale, shift, mean, var)"),
        NORM.replace("training_mode = 1", "training_mode: int = @training")
    );
    for text in [text(NORM), old("y, m, v"), old("y, m, v, saved_mean, saved_var"), function] {
        let mut trainer = trainer(&text);
        assert_close(&losses(&mut trainer, 3), &[2.08673, 1.939512, 1.814615]);
        assert_close(&[statistics(&trainer), saved_output(&trainer, "y")].concat(), EXPECTED.as_flattened());
    }
}

#[test]
fn statistics_that_share_a_tensor_or_have_none_get_their_own() {
    let other = "n = Neg(h)  z, a, b = BatchNormalization<training_mode = 1>(n, shift, scale, mean, var)";
    let forms = [
        text(&format!("{NORM}  {other}")).replace("=> (y)", "=> (y, z)"),
        text(&format!("{NORM}  z = Identity(var)  r = Neg(z)")).replace("=> (y)", "=> (y, r)"),
        text(&format!(
            "own = Constant<value_floats = [1.0, 2.0, 3.0]>()  {}",
            NORM.replace(" var)", " own)")
        )),
    ];
    for (number, text) in forms.iter().enumerate() {
        let mut trainer = trainer(text);
        losses(&mut trainer, 3);
        assert_close(&saved_output(&trainer, "y"), &EXPECTED[2]);
        if number == 1 {
            assert_eq!(saved_output(&trainer, "r"), [-1.0, -2.0, -3.0]);
        }
    }
}

#[test]
fn what_read_the_updated_statistics_reads_the_saved_ones() {
    let mut trainer = trainer(&text(NORM).replace("=> (y)", "=> (y, new_var)"));
    losses(&mut trainer, 3);
    assert_close(&saved_output(&trainer, "new_var"), &EXPECTED[1]);
}

#[test]
fn a_layer_that_is_applied_twice_is_updated_twice() {
    let first = NORM.replace("y, new_mean, new_var", "z, m, v");
    for running in ["mean, var", "m, v"] {
        let second = NORM.replace("(h, scale, shift, mean, var)", &format!("(t, scale, shift, {running})"));
        let mut trainer = trainer(&text(&format!("{first}  t = Tanh(z)  {second}")));
        losses(&mut trainer, 3);
        assert_close(&statistics(&trainer), &[0.229983, -0.053684, 0.068151, 0.67352, 1.270717, 1.576865]);
        assert_close(&saved_output(&trainer, "y"), &[0.822267, 0.283837, -0.038131]);
    }
}

#[test]
fn each_accumulated_batch_counts_unless_its_step_is_given_up() {
    let mut trainer = model(&text(NORM)).trainer(&batches_of(2), &sgd().accumulate(2)).unwrap();
    let mut halves = [0, 9, 0, 1, 0, 1, 0, 1].into_iter();
    let mut fill = |batch: &mut Batch<'_>| {
        let half = halves.next().filter(|&half| half < 2).ok_or(Error::NoOutputs)?;
        batch.set_input("x", &X[4 * half..][..4]).and(batch.set_input("labels", &LABELS[2 * half..][..2]))
    };
    assert_eq!([0; 4].map(|_| trainer.step(0.1, &mut fill).is_ok()), [false, true, true, true]);
    assert_close(&statistics(&trainer), &[0.360844, -0.1462, 0.332585, 0.572733, 0.566858, 1.134673]);
}

#[test]
fn they_are_the_same_under_a_budget_and_on_ipus() {
    let mut ipus = ipu::Options::new(Machine::MK2.with_tiles(8));
    ipus.ipus = 2;
    for options in [batches_of(4).budget(Budget::Min), batches_of(4).ipu(ipus)] {
        let mut trainer = model(&text(NORM)).trainer(&options, &sgd()).unwrap();
        losses(&mut trainer, 3);
        assert_close(&statistics(&trainer), EXPECTED[..2].as_flattened());
    }
}

#[test]
fn a_checkpoint_keeps_them() {
    let (folder, mut first, mut second) =
        (tempfile::tempdir().unwrap(), trainer(&text(NORM)), trainer(&text(NORM)));
    let path = folder.path().join("checkpoint");
    losses(&mut first, 2);
    first.save_checkpoint(&path).and_then(|()| second.restore_checkpoint(&path)).unwrap();
    assert_eq!(losses(&mut second, 1), losses(&mut first, 1));
    assert_eq!(statistics(&second), statistics(&first));
}

/// Both checkpoints are from after two steps. Version 0.1 wrote the first. Never replace them.
#[test]
fn a_checkpoint_without_them_resumes_from_the_models() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/training/version-1/batch-norm");
    let mut trainer =
        Model::open(folder.join("model.onnx")).unwrap().trainer(&batches_of(4), &sgd()).unwrap();
    let restarted = [0.451814, 0.00027, -0.288764, 0.841446, 1.973937, 2.771487];
    for (file, expected) in
        [("without-statistics", &restarted[..]), ("with-statistics", EXPECTED[..2].as_flattened())]
    {
        losses(&mut trainer, 1);
        trainer.restore_checkpoint(folder.join(file).with_extension("safetensors")).unwrap();
        assert_close(&losses(&mut trainer, 1), &[1.814615]);
        assert_close(&statistics(&trainer), expected);
    }
}

#[test]
fn what_cannot_be_updated_is_refused() {
    let refusal = |text: &str, examples| model(text).trainer(&batches_of(examples), &sgd());
    assert_refused(refusal(&text(NORM), 1), "more than one value for each channel");
    let given = text(&NORM.replace(" var)", " given)")).replace("] x)", "] x, float[3] given)");
    assert_refused(refusal(&given, 4), "must be floats in the file");
    let looped = format!(
        "once = Constant<value_int = 1>()  y = Loop(once, \"\", h) <body = b (int64 i, bool c, s) => (c, z) {{ {} }}>",
        NORM.replace("y, ", "z, ")
    );
    assert_refused(refusal(&text(&looped), 4), "in a branch or a loop");
}
