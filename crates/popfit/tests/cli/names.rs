//! A model's names are text, wherever they go.

use std::io::Cursor;

use crate::desk::Desk;

fn entries(desk: &Desk, file: &str) -> Vec<String> {
    let mut archive = zip::ZipArchive::new(Cursor::new(desk.read(file))).unwrap();
    (0..archive.len()).map(|index| archive.by_index(index).unwrap().name().unwrap().to_string()).collect()
}

#[test]
fn no_name_leads_out_of_an_archive_and_each_is_read_back() {
    let desk = Desk::new();
    for (name, key) in [
        ("../../up", "%2E%2E%2F%2E%2E%2Fup"),
        ("a/../../up", "a%2F%2E%2E%2F%2E%2E%2Fup"),
        ("..\\up", "%2E%2E%5Cup"),
        ("C:/up", "C%3A%2Fup"),
        ("//server/up", "%2F%2Fserver%2Fup"),
        ("a\0b", "a%00b"),
        ("/head/Gemm_output_0", "/head/Gemm_output_0"),
        ("dense/BiasAdd:0", "dense/BiasAdd:0"),
        ("50%..", "50%.."),
    ] {
        desk.model("writer.onnx", &format!("g (int32[2] x) => (\"{name}\") {{ \"{name}\" = Neg(x) }}"));
        desk.model(
            "reader.onnx",
            &format!("g (int32[2] \"{name}\", int32[2] z) => (y) {{ y = Add(\"{name}\", z) }}"),
        );
        desk.popfit("run writer.onnx --input 1,2 --out out.npz", 0);
        assert_eq!(entries(&desk, "out.npz"), [format!("{key}.npy")]);
        desk.prints("run reader.onnx --inputs out.npz --input z=10,20", "y: i32[2] = 9 18");
    }
    desk.model("clash.onnx", "g (int32 x) => (\"..\", \"%2E%2E\") { \"..\" = Neg(x)  \"%2E%2E\" = Abs(x) }");
    desk.popfit("run clash.onnx --out out.npz", 0);
    assert_eq!(entries(&desk, "out.npz"), ["%2E%2E_.npy", "%2E%2E.npy"]);
}

#[test]
fn nothing_that_acts_on_a_terminal_or_a_page_gets_there() {
    const HIDDEN: &str = "\u{202e}\u{2066}\u{200b}\u{2028}\u{9b}\u{1b}\u{7f}\u{e0041}";
    let desk = crate::train::desk();
    let text = "g (float[batch, 8, 8] pixels) => (\"y@\") <float[64, 10] \"w@\" = {...}>
        { \"row@\" = Flatten(pixels)  \"sum@\" = MatMul(\"row@\", \"w@\")  \"y@\" = Tanh(\"sum@\") }";
    desk.model("odd.onnx", &text.replace('@', HIDDEN));
    let is_shown = |text: &str| !text.contains(|c| HIDDEN.contains(c));
    for command in [
        "run odd.onnx --dim batch=1 -v",
        "plan odd.onnx --dim batch=64 --budget min --html page",
        "plan odd.onnx --dim batch=1 --target ipu-mk2 --tiles 4 --html page",
        "bench odd.onnx --dim batch=1 --profile",
        "bench odd.onnx --dim batch=1 --profile --target ipu-mk2 --tiles 4 --runs 1",
        "train odd.onnx --data data.npz --out new.onnx --profile --html page",
    ] {
        for json in ["", " --json"] {
            let (stdout, stderr) = desk.popfit(&format!("{command}{json}"), 0);
            assert!(is_shown(&stdout) && is_shown(&stderr), "{command}{json}: {stdout:?} {stderr:?}");
        }
        assert!(
            !command.ends_with("page") || is_shown(&String::from_utf8(desk.read("page")).unwrap()),
            "{command}"
        );
    }
    assert_eq!(desk.json("run odd.onnx --dim batch=1")["outputs"][0]["name"], format!("y{HIDDEN}"));

    desk.model(
        "lost.onnx",
        &format!("g (float x) => (y) <float w = [\"location\": \"a\n{HIDDEN}\"]> {{ y = Add(x, w) }}"),
    );
    let (_, refusal) = desk.popfit("run lost.onnx", 1);
    assert!(is_shown(&refusal) && refusal.lines().count() == 1, "{refusal:?}");

    desk.model("words.onnx", "g (int32 x) => (\"größe_हिन्दी_名\") { \"größe_हिन्दी_名\" = Neg(x) }");
    desk.prints("run words.onnx --input 1", "größe_हिन्दी_名: i32[] = -1");
}
