//! A limit on all that a compiled model holds.

use popfit::{Error, MemoryUse, Model, Options};

use crate::{assert_near, model, options, place, run};

pub(crate) fn least(model: &Model, options: &Options) -> MemoryUse {
    match model.explain(&options.clone().memory_limit(0)).unwrap_err().root_cause() {
        Error::DoesNotFit { least, .. } => *least,
        other => panic!("{other}"),
    }
}

/// Its weights take 1.3 MB, and nothing else takes much.
fn wide_model() -> Model {
    let text = "wide (int64[n] ids) => (y) <float[3000, 64] table = {...}, float[64, 1024] up = {...}, float[1024, 64] down = {...}> {
        x = Gather(table, ids)  h = MatMul(x, up)  a = Tanh(h)  o = MatMul(a, down)  tied = Transpose(table)  l = MatMul(o, tied)  y = ReduceMax(l) }";
    Model::from_bytes(onnx_text::parse(text).encode()).unwrap()
}

#[test]
fn the_least_limit_gives_the_same_values() {
    for (model, options) in [
        (model(), options().dim_range("batch", 1..=3)),
        (wide_model(), Options::default().dim_range("n", 1..=4)),
    ] {
        let (whole, least) = (model.compile(&options).unwrap(), least(&model, &options).total());
        let fitted = model.compile(&options.memory_limit(least)).unwrap();
        assert!(fitted.memory().total() <= least && least < whole.memory().total());
        assert_near(&run(&fitted, 2), &run(&whole, 2));
    }
}

#[test]
fn a_saved_program_keeps_its_limit_and_as_many_weights_as_another_has_room_for() {
    let ((_folder, path), options) = (place(), Options::default().dim("n", 4));
    wide_model().save(&path, &options.clone().memory_limit(800_000)).unwrap();
    let saved = Model::open(&path).unwrap();
    let (kept, least) =
        (saved.compile(&Options::default()).unwrap(), least(&saved, &Options::default()).total());
    let lower = saved.compile(&Options::default().memory_limit(least)).unwrap();
    assert!((600_000..=800_000).contains(&kept.memory().total()) && least < 400_000);
    let held = |compiled: &popfit::Compiled| {
        compiled.executable().unwrap().weights().iter().map(|bytes| bytes.len()).sum::<usize>()
    };
    assert!(
        held(&kept) <= kept.memory().resident_weights
            && held(&lower) <= lower.memory().resident_weights
            && held(&lower) < held(&kept)
    );
    assert!(run(&kept, 4) == run(&lower, 4));
    let higher = saved.compile(&Options::default().memory_limit(8 << 20)).unwrap();
    assert!(held(&higher) >= higher.weight_bytes() && run(&higher, 4) == run(&kept, 4));
    let streamed = [&lower, &kept, &higher].map(|own| own.explain().streamed_weight_bytes());
    assert!(streamed[0] > streamed[1] && streamed[1] > 0 && streamed[2] == 0, "{streamed:?}");
    assert_eq!(
        kept.explain().weights_by_kind.iter().map(|group| group.name.as_str()).collect::<Vec<_>>(),
        ["MatMul f32", "Gather f32"]
    );
}

#[test]
fn each_instance_counts() {
    let options = Options::default().dim("n", 4).memory_limit(800_000);
    let compiled = wide_model().compile(&options).unwrap();
    let mut instances = Vec::from_iter(std::iter::repeat_with(|| compiled.instance()).map_while(Result::ok));
    assert_eq!(instances.len(), 1 + (800_000 - compiled.memory().total()) / compiled.arena_bytes());
    instances.pop();
    compiled.instance().unwrap();

    let roomy = wide_model().compile(&options.reserve(2 * compiled.arena_bytes())).unwrap();
    assert!([(); 3].map(|()| roomy.instance()).iter().all(Result::is_ok));
}

#[test]
fn a_tensor_that_is_never_held_whole_may_pass_the_limit() {
    let text = "outer (float[2048, 1] a, float[1, 2048] b) => (y) <int64[1] last = {1}> { p = Mul(a, b)  e = Softmax(p)  y = ReduceMax(e, last) }";
    let model = Model::from_bytes(onnx_text::parse(text).encode()).unwrap();
    let fitted = model.compile(&Options::default().memory_limit(4 << 20)).unwrap();
    assert_near(&run(&fitted, 0), &run(&model.compile(&Options::default()).unwrap(), 0));
}
