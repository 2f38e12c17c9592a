//! `popfit plan --html`

use serde_json::{Value, json};

use crate::desk::Desk;

/// The page, and the data in it, which ends where a browser would end it.
fn page(desk: &Desk) -> (String, Value) {
    let page = String::from_utf8(desk.read("digits.html")).unwrap();
    let (_, rest) = page.split_once(r#"<script id="data" type="application/json">"#).unwrap();
    let (data, _) = rest.split_once("</script").unwrap();
    assert!(!data.contains('<'), "{data}");
    let data = serde_json::from_str(data).unwrap();
    (page, data)
}

fn holder<'a>(data: &'a Value, name: &str) -> &'a Value {
    let holds =
        |buffer: &&Value| buffer["tensors"].as_array().unwrap().iter().any(|tensor| tensor["name"] == name);
    data["buffers"].as_array().unwrap().iter().find(holds).unwrap_or_else(|| panic!("no {name:?} in {data}"))
}

#[test]
fn the_page_holds_the_plan_and_needs_nothing_else() {
    let desk = Desk::new();
    let report = desk.json("plan model.onnx --dim batch=64 --html digits.html");
    let (page, data) = page(&desk);
    assert_eq!(data["title"], "model.onnx");
    assert_eq!(data["arenaBytes"], report["arena_bytes"]);
    assert_eq!(data["weightBytes"], report["weight_bytes"]);
    assert_eq!(data["liveBytes"][data["peakMoment"].as_u64().unwrap() as usize], report["peak_live_bytes"]);
    assert_eq!(data["steps"][0], json!({ "op": "MatMul+Add+Relu", "node": "hidden" }));

    let features = holder(&data, "features");
    assert_eq!(features["tensors"][0], json!({ "name": "features", "type": "f32[64,128]", "made": 1 }));
    assert_eq!(features["bytes"][1].as_u64().unwrap() - features["bytes"][0].as_u64().unwrap(), 64 * 128 * 4);
    assert!(holder(&data, "pixels")["reason"].is_null());
    let reason = features["reason"].as_str().unwrap();
    assert!(desk.popfit("plan model.onnx --dim batch=64", 0).0.contains(&format!("not shared: {reason}")));

    for outside in ["://", "src=", "href=", "url(", "@import", "innerHTML"] {
        assert!(!page.contains(outside), "{outside}");
    }
}

#[test]
fn names_from_the_model_stay_text() {
    let desk = Desk::new();
    // Each is as long as the name that it replaces, which keeps the file valid.
    let names = [
        ("probabilities", "</script><b>&"),
        ("features", "<!--\"'\\\u{1b}"),
        ("pixels", "{data}"),
        ("logits", "\n\0\u{2028}`"),
    ];
    let mut model = desk.read("model.onnx");
    for (old, new) in names {
        while let Some(at) = model.windows(old.len()).position(|bytes| bytes == old.as_bytes()) {
            model[at..at + old.len()].copy_from_slice(new.as_bytes());
        }
    }
    desk.write("model.onnx", model);
    let (stdout, _) = desk.popfit("plan model.onnx --dim batch=64 --html digits.html", 0);
    assert!(!stdout.contains('\u{1b}'), "{stdout}");
    let (page, data) = page(&desk);
    assert_eq!(page.matches("</script").count(), 2);
    for (_, name) in names {
        assert!(holder(&data, name).is_object());
    }
}

#[test]
fn a_page_that_cannot_be_written_is_refused() {
    Desk::new().refuses("plan model.onnx --dim batch=1 --html absent/a.html", "cannot write absent/a.html");
}
