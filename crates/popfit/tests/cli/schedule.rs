//! `popfit schedule`

use serde_json::json;

use crate::desk::Desk;

/// Two branches widen and then narrow. The wider has to go first.
const BRANCHES: &str = r#"{"ops": 5, "edges": [[0, 2], [1, 3], [2, 4], [3, 4]], "buffers": [
    {"bytes": 80, "ops": [0, 2]}, {"bytes": 100, "ops": [1, 3]},
    {"bytes": 10, "ops": [2, 4]}, {"bytes": 10, "ops": [3, 4]}]}"#;

#[test]
fn finds_the_best_order_however_the_file_was_saved() {
    let desk = Desk::new();
    let best =
        json!({ "order": [1, 3, 0, 2, 4], "peak_bytes": 110, "lower_bound": 110, "proven_best": true });
    let marked = format!("\u{feff}{BRANCHES}");
    for file in [
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect::<Vec<_>>(),
        marked.into(),
        BRANCHES.into(),
        BRANCHES.to_uppercase().into(),
        BRANCHES.replace("100", "1e2").replace("80", "80.0").into(),
        BRANCHES.replace('{', r#"{"name": "x", "#).into(),
    ] {
        desk.write("graph.json", file);
        assert_eq!(desk.json("schedule graph.json"), best);
    }
    let (stdout, _) = desk.popfit("schedule graph.json", 0);
    assert!(stdout.contains("(110 bytes)") && stdout.ends_with("order: 1 3 0 2 4\n"), "{stdout}");
}

#[test]
fn a_graph_with_no_ops_has_an_empty_order() {
    let desk = Desk::new();
    desk.write("graph.json", r#"{"ops": 0, "edges": [], "buffers": []}"#);
    assert_eq!(desk.json("schedule graph.json")["order"], json!([]));
}

#[test]
fn a_bad_graph_gets_a_message_that_names_the_fault() {
    let desk = Desk::new();
    for (good, bad, cause) in [
        ("[[0, 2]", "[[2, 2]", "form a cycle: 2 -> 2"),
        ("[[0, 2]", "[[4, 0], [0, 2]", "2 -> 4"),
        ("[[0, 2]", "[[0, 5]", "edges[0]: there is no op 5"),
        ("[[0, 2]", "[[0, 2, 4]", "edges[0]: expected two ops"),
        ("[1, 3]}", "[1, 7]}", "buffers[1]: there is no op 7"),
        ("[1, 3]}", "[]}", "buffers[1]: it has no ops"),
        ("100", "-100", "buffers[1].bytes: expected a whole number, 0 or more, but found -100"),
        ("100", "1.5", "but found 1.5"),
        ("100", "18446744073709551615", "buffers[1]: the buffers add up to more than"),
        ("5", "99999999999", "the limit is"),
        ("edges", "edge", "missing field `edges`"),
        ("]}]}", "]}]", "not valid JSON: EOF"),
        ("]}]}", "]}]} {}", "not valid JSON: trailing characters at line 3"),
    ] {
        desk.write("graph.json", BRANCHES.replace(good, bad));
        desk.refuses("schedule graph.json --json", cause);
    }
}
