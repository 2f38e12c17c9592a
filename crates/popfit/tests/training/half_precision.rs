//! Gradients that half precision could not hold.

use super::*;

const EXAMPLES: usize = 4096;

/// The weight after one step from 1, where each example's gradient is 2^-27 and their sum 2^-15.
fn weight_after(nodes: &str, options: Options) -> f32 {
    let text = format!(
        "g (float[batch, 1] x) => (y) <float16[1, 1] w = {{1}}, int64 once = {{1}}, float16 zero = {{0}}>
         {{ h = Cast<to = 10>(x)  {nodes} }}"
    );
    let training = Training::new(Loss::MeanSquaredError, Optimizer::sgd(0.0)).unfreeze("w");
    let mut trainer = model(&text).trainer(&options, &training).unwrap();
    let fill = |batch: &mut Batch<'_>| {
        batch
            .set_input("x", &[1f32; EXAMPLES])
            .and(batch.set_input("labels", &[1.0 - 2f32.powi(-16); EXAMPLES]))
    };
    trainer.step(2f64.powi(14), fill).unwrap();
    weight(&trainer, "w")[0]
}

#[test]
fn a_small_gradient_does_not_underflow() {
    let ipu = || batches_of(EXAMPLES).ipu(popfit::ipu::Options::new(popfit::ipu::Machine::MK2.with_tiles(8)));
    for nodes in ["y = MatMul(h, w)", "m = Mul(h, w)  r = Relu(m)  y = Cast<to = 1>(r)"] {
        assert_close(&[batches_of(EXAMPLES), ipu()].map(|options| weight_after(nodes, options)), &[0.5; 2]);
    }
    let looped =
        "y = Loop(once, \"\", h) <body = b (int64 i, bool c, s) => (c, next) { next = MatMul(s, w) }>";
    let chosen = "m = ReduceMax<keepdims = 0>(h)  p = Less(zero, m)
                  y = If(p) <then_branch = t () => (a) { a = MatMul(h, w) }, else_branch = e () => (b) { b = Neg(h) }>";
    assert_close(&[looped, chosen].map(|nodes| weight_after(nodes, batches_of(EXAMPLES))), &[0.5; 2]);
}

#[test]
fn a_large_gradient_does_not_overflow() {
    let narrow = model("g (float16[batch, 1] x) => (y) <float16[1, 1] w = {1}> { y = MatMul(x, w) }");
    let training = Training::new(Loss::MeanSquaredError, Optimizer::sgd(0.0));
    let mut trainer = narrow.trainer(&batches_of(1), &training).unwrap();
    let fill = |batch: &mut Batch<'_>| {
        batch.set_input("x", &[popfit::f16::from_f32(1000.0)]).and(batch.set_input("labels", &[0f32]))
    };
    trainer.step(1e-7, fill).unwrap();
    assert_close(&weight(&trainer, "w"), &[0.8]);
}
