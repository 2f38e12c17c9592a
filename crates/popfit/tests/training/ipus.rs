//! Training on simulated IPUs.

use ipu_backend::{Action, Contents};
use popfit::ipu::{self, Machine};
use popfit::{Budget, DType, TensorType};

use super::*;

const EXAMPLES: usize = 24;

/// An embedding that is tied to the last layer, a convolution, attention, a norm, and a residual across all of them.
const LAYERED: &str = "layered (int64[batch, 4] tokens) => (y)
    <float[6, 8] table = {...}, float[4, 4, 3] kernel = {...}, float[8, 8] keys = {...}, float[8] scale = {...},
     float[8, 8] last = {...}>
    { e = Gather(table, tokens)
      c = Conv<pads = [1, 1]>(e, kernel)  h = Tanh(c)
      k = MatMul(h, keys)  t = Transpose<perm = [0, 2, 1]>(k)  s = MatMul(h, t)  p = Softmax(s)  a = MatMul(p, h)
      n = LayerNormalization(a, scale)  m = MatMul(n, last)  r = Add(m, e)
      back = Transpose(table)  y = MatMul(r, back) }";

fn on(ipus: usize, micro_batches: usize, pipeline: bool) -> Options {
    let mut options = ipu::Options::new(Machine::MK2.with_tiles(8));
    (options.ipus, options.micro_batches, options.pipeline) = (ipus, micro_batches, pipeline);
    batches_of(EXAMPLES).ipu(options)
}

fn steps(trainer: &mut Trainer, count: usize) -> Vec<f32> {
    let step = |_| {
        let mut random = fastrand::Rng::with_seed(trainer.steps());
        let mut numbers = || [0; EXAMPLES * 4].map(|_| random.i64(0..6));
        let loss = trainer.step(0.02, |batch| {
            batch.set_input("tokens", &numbers()).and(batch.set_input("labels", &numbers()))
        });
        loss.unwrap()
    };
    (0..count).map(step).collect()
}

fn layered(options: &Options, optimizer: Optimizer, batches: usize) -> Trainer {
    model(LAYERED)
        .trainer(options, &classifying(optimizer).label_shape([EXAMPLES, 4]).accumulate(batches))
        .unwrap()
}

#[test]
fn ipus_have_the_losses_and_the_weights_of_the_host() {
    let cases = [
        (on(1, 1, true), Optimizer::sgd(0.0), 1),
        (on(2, 1, true), Optimizer::adamw(), 1),
        (on(2, 2, false), Optimizer::sgd(0.9), 1),
        (on(2, 4, true), Optimizer::adamw(), 1),
        (on(3, 8, true), Optimizer::sgd(0.9).weight_decay(0.1), 2),
    ];
    for (options, optimizer, batches) in cases {
        let [mut host, mut ipus] =
            [batches_of(EXAMPLES), options].map(|options| layered(&options, optimizer, batches));
        assert_close(&steps(&mut ipus, 4), &steps(&mut host, 4));
        assert_close(&weight(&ipus, "table"), &weight(&host, "table"));
    }
}

#[test]
fn the_backward_pass_returns_over_the_same_ipus_and_finds_its_activations_in_rings() {
    let program = layered(&on(3, 8, true), Optimizer::adamw(), 1).explain().ipu.unwrap();
    for (stage, ipu) in [0, 1, 2, 1, 0].into_iter().enumerate() {
        assert!(program.steps_of(stage).all(|step| program.steps()[step].ipu == ipu));
        let lens = program.stages()[stage].body.iter().filter_map(|action| match action {
            Action::Ring { len, .. } => Some(*len),
            _ => None,
        });
        assert_eq!(lens.max(), [Some(5), Some(3), None][ipu]);
    }
    assert!(program.variables().iter().any(|variable| matches!(variable.contents, Contents::Stash)));
    assert_refused(model(SMALL).trainer(&on(2, 2, true), &classifying(Optimizer::adamw())), "3");
}

#[test]
fn a_checkpoint_passes_between_the_host_and_the_tiles() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("checkpoint");
    let [mut host, mut ipus] =
        [batches_of(EXAMPLES), on(2, 4, true)].map(|options| layered(&options, Optimizer::adamw(), 1));
    steps(&mut host, 2);
    steps(&mut ipus, 1);
    host.save_checkpoint(&path).and_then(|()| ipus.restore_checkpoint(&path)).unwrap();
    assert_close(&steps(&mut ipus, 2), &steps(&mut host, 2));
    ipus.save_checkpoint(&path).and_then(|()| host.restore_checkpoint(&path)).unwrap();
    assert_close(&steps(&mut ipus, 2), &steps(&mut host, 2));
}

#[test]
fn a_model_with_stages_of_its_own_trains_on_them_and_on_the_host() {
    let staged = SMALL.replace("Gemm(", "Gemm<__ipu_number = 0, __pipeline_stage = 0>(");
    let staged = model(&staged.replace("transB = 1", "transB = 1, __ipu_number = 1, __pipeline_stage = 1"));
    let training = classifying(Optimizer::adamw());
    for options in [batches_of(4), on(2, 4, true).dim("batch", 4)] {
        assert_close(
            &losses(&mut staged.trainer(&options, &training).unwrap(), 3),
            &losses(&mut small(&training), 3),
        );
    }
}

#[test]
fn a_step_that_overflows_the_tiles_is_recomputed_and_has_the_host_s_losses() {
    // The softmax mixes the examples, so the batch cannot be cut instead.
    let layers = (0..12).map(|at| format!("p{at} = MatMul(h{at}, w)  n{at} = Softmax<axis = 0>(p{at})  s{at} = Sin(n{at})  h{} = Add(s{at}, h{at})", at + 1));
    let deep = model(&format!(
        "deep (float[batch, 16] x) => (h12) <float[16, 16] w = {{...}}> {{ h0 = Tanh(x)  {} }}",
        Vec::from_iter(layers).join("  ")
    ));
    let (training, x) = (
        Training::new(Loss::MeanSquaredError, Optimizer::sgd(0.0)),
        onnx_text::seeded(&TensorType::new(DType::F32, [1024, 16]), 0),
    );
    let tiles =
        batches_of(1024).ipu(ipu::Options::new(Machine::MK2.with_tiles(8).with_tile_bytes(200 << 10)));
    assert_refused(deep.trainer(&tiles.clone().budget(Budget::Whole), &training), "does not fit");

    let [mut host, mut ipus] =
        [batches_of(1024), tiles].map(|options| deep.trainer(&options, &training).unwrap());
    let rewrites = format!("{:?}", ipus.explain().ipu.unwrap().fit_report().rewrites);
    assert!(rewrites.contains("Recompute"), "{rewrites}");
    let losses =
        |trainer: &mut Trainer| [0; 3].map(|_| trainer.step(0.5, unlabelled(&x, 1024 * 16)).unwrap());
    assert_close(&losses(&mut ipus), &losses(&mut host));
}

#[test]
fn a_recurrent_layer_trains_as_on_the_host() {
    let recurrent = model(
        "recurrent (float[5, batch, 3] x) => (y) <float[1, 4, 3] w = {...}, float[1, 4, 4] r = {...}>
        { states, y = RNN<hidden_size = 4>(x, w, r) }",
    );
    let (training, x) = (
        Training::new(Loss::MeanSquaredError, Optimizer::sgd(0.0)),
        onnx_text::seeded(&TensorType::new(DType::F32, [5, 2, 3]), 0),
    );
    let [host, ipus] = [batches_of(2), on(1, 1, true).dim("batch", 2)].map(|options| {
        let mut trainer = recurrent.trainer(&options, &training).unwrap();
        [0; 3].map(|_| trainer.step(0.5, unlabelled(&x, 8)).unwrap())
    });
    assert_close(&ipus, &host);
}
