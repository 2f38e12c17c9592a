//! Low-rank updates, and frozen weights that are held once.

use popfit::{DType, Data, Loss, Optimizer, ParameterRole, TensorType, Trainer, Training};

use crate::{assert_refused, batches_of, mean_square, model, saved_output, unlabelled, weight};

const WIDTH: usize = 256;
/// Each has its weights, nodes that make `OUT` of `IN` with them, and the bytes of a layer's matrix.
const LAYERS: [(&str, &str, usize); 6] = [
    ("float[256, 256] W = {...}", "OUT = MatMul(IN, W)", 1 << 18),
    ("float[256, 256] W = {...}, float[256] Wb = {...}", "OUT = Gemm<transB = 1>(IN, W, Wb)", 1 << 18),
    ("float16[256, 256] W = {...}", "Wf = Cast<to = 1>(W)  OUT = MatMul(IN, Wf)", 1 << 17),
    (
        "int8[256, 256] W = {...}, float Ws = {0.02}",
        "Wf = DequantizeLinear(W, Ws)  OUT = MatMul(IN, Wf)",
        1 << 16,
    ),
    (
        "uint8[256, 4, 32] W = {...}, float[256, 4] Ws = {...}",
        "OUT = com.microsoft.MatMulNBits<K = 256, N = 256, bits = 4, block_size = 64>(IN, W, Ws)",
        36864,
    ),
    (
        "int8[256, 256] W = {...}, float Ws = {0.02}",
        "Wq, Wt, Wz = DynamicQuantizeLinear(IN)  Wi = MatMulInteger(Wq, W, Wz)  Wc = Cast<to = 1>(Wi)  Wm = Mul(Wt, Ws)  OUT = Mul(Wc, Wm)",
        1 << 16,
    ),
];

fn two_layers((weights, nodes, _): (&str, &str, usize), training: &Training) -> Trainer {
    let [first, second] = [("a", "x", "h"), ("b", "t", "y")].map(|(name, input, output)| {
        [weights, nodes].map(|text| text.replace('W', name).replace("IN", input).replace("OUT", output))
    });
    let text = format!(
        "layers (float[batch, {WIDTH}] x) => (y) <{}, {}> {{ {}  t = Tanh(h)  {} }}",
        first[0], second[0], first[1], second[1]
    );
    model(&text).trainer(&batches_of(8), training).unwrap()
}

fn adapting() -> Training {
    Training::new(Loss::MeanSquaredError, Optimizer::adamw()).lora(2, 8.0).validating()
}

fn inputs() -> Data {
    onnx_text::seeded(&TensorType::new(DType::F32, [8, WIDTH]), 0)
}

#[test]
fn each_kind_of_matrix_learns_is_held_once_and_is_saved_as_it_was_trained() {
    for layer in LAYERS {
        let (mut trainer, x) = (two_layers(layer, &adapting()), inputs());
        let adapted = trainer.tensors().iter().filter(|own| own.role == ParameterRole::Adapted);
        assert_eq!(Vec::from_iter(adapted.map(|own| &*own.name)), ["a", "b"], "{}", layer.1);
        assert!(trainer.weight_bytes() < 2 * layer.2 + 12000, "{} for {}", trainer.weight_bytes(), layer.1);
        let (before, factor) = (mean_square(&saved_output(&trainer, &x)), weight(&trainer, "a.lora_B"));
        let losses = Vec::from_iter((0..30).map(|_| trainer.step(0.005, unlabelled(&x, 8 * WIDTH)).unwrap()));
        let (score, after) = (
            trainer.evaluate(8, unlabelled(&x, 8 * WIDTH)).unwrap().loss() as f32,
            mean_square(&saved_output(&trainer, &x)),
        );
        // Only the saved model rounds its activations.
        let slack = if layer.1.contains("Dynamic") || layer.1.contains("Cast") { 0.05 } else { 1e-3 };
        assert!(
            (losses[0] / before - 1.0).abs() < slack && (score / after - 1.0).abs() < slack,
            "{losses:?} {before} {score} {after} for {}",
            layer.1
        );
        assert!(
            after < 0.9 * before && weight(&trainer, "a.lora_B") != factor,
            "{before} {after} for {}",
            layer.1
        );
    }
}

#[test]
fn a_tied_table_has_one_update_for_its_lookup_and_its_other_readers() {
    let text = "tied (int64[batch] x) => (y) <float[5, 4] table = {...}>
        { rows = Gather(table, x)  turned = Transpose(table)  scores = MatMul(rows, turned)  sums = ReduceSum(table)  y = Add(scores, sums) }";
    let (mut trainer, x) =
        (model(text).trainer(&batches_of(3), &adapting()).unwrap(), Data::vector(vec![4i64, 0, 2]));
    let losses = Vec::from_iter((0..5).map(|_| trainer.step(0.01, unlabelled(&x, 15)).unwrap()));
    let score = trainer.evaluate(3, unlabelled(&x, 15)).unwrap().loss() as f32;
    assert!(
        score < losses[0] && (score / mean_square(&saved_output(&trainer, &x)) - 1.0).abs() < 1e-4,
        "{losses:?}"
    );
}

#[test]
fn adapters_are_saved_alone_and_a_checkpoint_keeps_its_alpha() {
    let (folder, trainer) = (tempfile::tempdir().unwrap(), two_layers(LAYERS[1], &adapting().freeze("a")));
    let [adapters, checkpoint] = ["adapters", "checkpoint"].map(|name| folder.path().join(name));
    trainer.save_adapters(&adapters).and_then(|()| trainer.save_checkpoint(&checkpoint)).unwrap();
    let bytes = std::fs::read(adapters).unwrap();
    let file = safetensors::SafeTensors::deserialize(&bytes).unwrap();
    assert_eq!((file.len(), file.tensor("b.lora_B").unwrap().shape()), (2, &[WIDTH, 2][..]));
    assert_eq!(file.tensor("b.lora_A").unwrap().data(), trainer.weight("b.lora_A").unwrap().bytes());
    assert_refused(
        two_layers(LAYERS[1], &adapting().freeze("a").lora(2, 4.0)).restore_checkpoint(checkpoint),
        "alpha",
    );
}

#[test]
fn a_quantiser_that_would_stop_a_gradient_is_named() {
    let text = "stopped (float[batch, 2] x) => (y) <float[2, 2] w = {...}, float s = {0.1}>
        { h = MatMul(x, w)  q = QuantizeLinear(h, s)  f = Cast<to = 1>(q)  y = Add(f, h) }";
    assert_refused(
        model(text).trainer(&batches_of(1), &adapting()),
        "no gradient passes the quantiser \"q\"",
    );
}

#[test]
fn a_bias_that_is_unfrozen_by_its_name_is_trained_beside_the_updates() {
    let trainer = two_layers(LAYERS[1], &adapting().unfreeze("a*").unfreeze("bb"));
    let role = |name: &str| trainer.tensors().iter().find(|own| own.name == name).unwrap().role;
    assert_eq!(
        ["a", "ab", "bb"].map(role),
        [ParameterRole::Adapted, ParameterRole::Frozen, ParameterRole::Trained]
    );
}
