//! Classifiers whose outputs are text or dictionaries.

use onnx_io::{Labels, Model};

use crate::{import, refuses, run};

fn classifier(outputs: &str, more: &str) -> String {
    format!(
        r#"<opset_import: ["": 21, "ai.onnx.ml": 1]> g (float[2, 1] x) => ({outputs}) {{
            label, scores = ai.onnx.ml.LinearClassifier<coefficients = [-1.0, 1.0], classlabels_strings = ["low", "high"]>(x)
            {more}
        }}"#
    )
}

#[test]
fn text_becomes_indices_and_dictionaries_become_their_scores() {
    let text = classifier(
        "label, odds",
        r#"odds = ai.onnx.ml.ZipMap<classlabels_strings = ["low", "high"]>(scores)"#,
    );
    assert_eq!(run(&import(&text), &[&[3.0, -2.0]]), [vec![1.0, 0.0], vec![-3.0, 3.0, 2.0, -2.0]]);
    let model = Model::from_bytes(onnx_text::parse(&text).encode()).unwrap();
    let labels = Labels::Texts(vec!["low".into(), "high".into()]);
    let kept: Vec<_> =
        model.class_labels().iter().map(|own| (&*own.output, &own.labels, own.is_zip_map)).collect();
    assert_eq!(kept, [("label", &labels, false), ("odds", &labels, true)]);
}

#[test]
fn computing_with_text_is_refused() {
    refuses(&classifier("y", "y = Equal(label, label)"), "computing with text or dictionaries");
}
