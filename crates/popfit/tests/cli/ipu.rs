//! `--target` with an IPU.

use serde_json::Value;

use crate::desk::Desk;

const TINY: &str = "--target ipu-mk2 --tiles 16 --tile-bytes 8KiB";

fn with_model(text: &str) -> Desk {
    let desk = Desk::new();
    desk.write("text.onnx", onnx_text::parse(text).encode());
    desk
}

#[test]
fn the_digits_are_read_on_every_kind_of_machine() {
    let desk = Desk::new();
    let targets = [
        TINY,
        "--target ipu-mk1 --tiles 64",
        "--target ipu-bow --tiles 8 --ipus 2 --micro-batches 5",
        "--target ipu-bow --tiles 8 --ipus 2 --micro-batches 5 --no-pipeline --no-outline",
    ];
    for target in targets {
        let (stdout, _) = desk.popfit(&format!("run model.onnx --inputs samples.npz {target}"), 0);
        assert!(stdout.contains("digit: i64[10] = 0 1 2 3 4 5 6 7 8 9\n"), "{target}: {stdout}");
        assert!(stdout.contains("simulated on") && stdout.contains("an estimated"), "{stdout}");
    }
}

#[test]
fn plan_and_bench_agree_on_the_tiles_and_cycles() {
    let desk = Desk::new();
    let plan = desk.json(&format!("plan model.onnx --dim batch=4 {TINY}"));
    let number = |key: &str| plan[key].as_u64().unwrap();
    assert_eq!(number("tile_capacity_bytes"), 8192);
    assert!(number("mean_tile_bytes") <= number("max_tile_bytes"));
    assert!(number("max_tile_bytes") + number("code_bytes") <= 8192);
    assert_eq!((number("arena_bytes") + number("weight_bytes")) / 16, number("mean_tile_bytes"));

    let bench = desk.json(&format!("bench model.onnx --dim batch=4 --runs 1 --profile {TINY}"));
    let steps = bench["profile"].as_array().unwrap();
    let cycles = steps.iter().flat_map(|step| step["estimated_cycles_by_kind"].as_object().unwrap().values());
    assert_eq!(cycles.filter_map(Value::as_u64).sum::<u64>(), number("estimated_cycles"));
    assert_eq!(steps.len() as u64, number("distinct_steps"));
}

#[test]
fn the_page_has_every_tile_and_keeps_names_as_text() {
    let mut model = onnx_text::parse("m (float[8, 8] x) => (y) { y = Tanh(x) }");
    model.graph.inputs[0].name = "</script><b>".into();
    model.graph.nodes[0].inputs[0] = "</script><b>".into();
    let desk = Desk::new();
    desk.write("text.onnx", model.encode());
    let (stdout, _) = desk.popfit(&format!("plan text.onnx --ipus 2 --html a.html {TINY}"), 0);
    assert!(stdout.contains("simulator") && stdout.contains("estimate"), "{stdout}");

    let (page, data) = (String::from_utf8(desk.read("a.html")).unwrap(), page_data(&desk));
    assert_eq!(data["tiles"].as_array().unwrap().len(), 32);
    assert_eq!(data["steps"][0]["node"], "</script><b>");
    assert!(!["://", "src=", "href=", "innerHTML"].iter().any(|outside| page.contains(outside)));
}

#[test]
fn a_state_is_carried_from_run_to_run() {
    let desk = with_model("m (float[2] h) => (next) <float[2] one = {1, 2}> { next = Add(h, one) }");
    let (stdout, _) = desk.popfit(&format!("run text.onnx --state next=h --steps 3 {TINY}"), 0);
    assert!(stdout.starts_with("next: f32[2] = 3.0000 6.0000\n"), "{stdout}");
}

#[test]
fn what_cannot_be_done_is_refused_with_advice() {
    let desk = with_model(
        "m (float[4] x) => (y) { t = Neg<__pipeline_stage = 1>(x)  y = Tanh<__pipeline_stage = 0>(t) }",
    );
    let small = "plan model.onnx --dim batch=1 --target ipu-mk1 --tiles 8 --tile-bytes 4KiB";
    desk.refuses(small, "or stream them with --phases");
    desk.refuses(
        &format!("plan text.onnx {TINY}"),
        "Tanh node \"y\" is in stage 0, but must follow Neg node \"t\"",
    );
    desk.refuses(&format!("plan model.onnx --dim batch=3 --micro-batches 2 {TINY}"), "does not divide");
    desk.refuses(&format!("plan model.onnx --dim batch=1 --budget 100 {TINY}"), "the least found is");
    desk.refuses("plan model.onnx --dim batch=1 --target host --ipus 2", "need an IPU");
    desk.popfit("plan model.onnx --dim batch=1 --ipus 2", 2);
    desk.refuses(&format!("plan model.onnx --dim batch=1..4 {TINY}"), "an IPU needs fixed shapes");
}

#[test]
fn the_page_of_an_overflow_shows_the_tiles_and_the_tensors_to_blame() {
    // The first overflows them by itself, and the second together with another.
    for (columns, more) in [(640, "y = Neg(h)"), (320, "y = MatMul(h, other)")] {
        let desk = with_model(&format!(
            "m (float[1, 64] x) => (y) <float[64, {columns}] heavy = {{...}}, float[{columns}, 48] other = {{...}}> {{ h = MatMul(x, heavy)  {more} }}"
        ));
        desk.refuses(&format!("plan text.onnx --html a.html {TINY}"), "does not fit");
        let data = page_data(&desk);
        assert_eq!(data["overflow"]["culprits"][0], serde_json::json!(["heavy", 16, 64 * columns * 4]));
        assert!(data["tiles"].as_array().unwrap().iter().all(|tile| tile[0].as_u64() > Some(8192)));
    }
}

fn page_data(desk: &Desk) -> Value {
    let page = String::from_utf8(desk.read("a.html")).unwrap();
    let (_, data) = page.split_once(r#"type="application/json">"#).unwrap();
    serde_json::from_str(data.split_once("</script").unwrap().0).unwrap()
}
