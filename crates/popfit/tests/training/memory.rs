//! What training takes of the arena.

use popfit::Budget;

use super::*;

const LAYERS: usize = 12;
const WIDTH: usize = 64;
const MATRIX_BYTES: usize = 4 * WIDTH * WIDTH;

fn deep() -> Model {
    let weights: Vec<_> =
        (0..LAYERS).map(|layer| format!("float[{WIDTH}, {WIDTH}] w{layer} = {{...}}")).collect();
    let layer = |layer| format!("s{layer} = MatMul(h{layer}, w{layer})  h{} = Tanh(s{layer})\n", layer + 1);
    let (weights, layers) = (weights.join(", "), (0..LAYERS).map(layer).collect::<String>());
    model(&format!("deep (float[batch, {WIDTH}] h0) => (h{LAYERS}) <{weights}> {{ {layers} }}"))
}

#[test]
fn no_two_gradients_are_alive_at_once_and_weights_are_not_in_the_arena() {
    for (optimizer, moments) in [(Optimizer::sgd(0.0), 0), (Optimizer::sgd(0.9), 1), (Optimizer::adamw(), 2)]
    {
        for batches in [1, 3] {
            let trainer =
                deep().trainer(&batches_of(1), &classifying(optimizer).accumulate(batches)).unwrap();
            assert!(
                trainer.arena_bytes() < 2 * MATRIX_BYTES,
                "{optimizer:?} {batches} {}",
                trainer.arena_bytes()
            );
            assert_eq!(trainer.weight_bytes() / MATRIX_BYTES, LAYERS);
            assert_eq!(
                trainer.optimizer_bytes(),
                (moments + usize::from(batches > 1)) * LAYERS * MATRIX_BYTES
            );
            let copies = |step: &popfit::StepInfo| step.op == "Copy" && step.node.starts_with("next");
            assert!(!trainer.explain().steps.iter().any(copies));
        }
    }
}

#[test]
fn frozen_layers_save_no_activations() {
    let (options, training) = (batches_of(256), classifying(Optimizer::adamw()));
    let activation_bytes = 256 * WIDTH * 4;
    assert!(deep().trainer(&options, &training).unwrap().arena_bytes() > LAYERS * activation_bytes);
    let head = deep().trainer(&options, &training.freeze("*").unfreeze("w11")).unwrap();
    assert!(head.arena_bytes() < 4 * activation_bytes, "{}", head.arena_bytes());
    assert_eq!(head.optimizer_bytes(), 2 * MATRIX_BYTES);
}

#[test]
fn a_budget_limits_the_arena_alone_and_keeps_the_losses() {
    let (options, training) = (batches_of(256), classifying(Optimizer::sgd(0.9)));
    let inputs: Vec<_> = (0..256 * WIDTH).map(|index| (index as f32).sin() / 64.0).collect();
    // Each part of a divided batch has its own number of labels that count.
    let label = |index: i64| if index < 100 && index % 3 > 0 { Loss::IGNORED } else { index % WIDTH as i64 };
    let labels: Vec<_> = (0..256).map(label).collect();
    let run = |options: &Options| {
        let mut trainer = deep().trainer(options, &training).unwrap();
        let mut fill =
            |batch: &mut Batch<'_>| batch.set_input("h0", &inputs).and(batch.set_input("labels", &labels));
        let loss = trainer.step(1e-3, &mut fill).unwrap();
        ([weight(&trainer, "w11"), vec![loss]].concat(), trainer.arena_bytes())
    };
    let (expected, whole) = run(&options);
    let refusal = deep().trainer(&options.clone().budget(Budget::Bytes(1)), &training).unwrap_err();
    for budget in [refusal.least_budget().unwrap(), whole / 4 * 3, whole / 2] {
        let (found, fitted) = run(&options.clone().budget(Budget::Bytes(budget)));
        assert!(fitted <= budget);
        assert!(found.iter().zip(&expected).all(|(found, expected)| (found - expected).abs() < 1e-2));
    }
}
