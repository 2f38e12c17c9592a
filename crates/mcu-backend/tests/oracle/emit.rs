//! The text of emitted crates. The command line's tests build and run them.

use ir_core::{DType, TensorType};
use ops::{Builder, Function, Graph};
use transforms::Budget;

use crate::compile;

fn emitted(names: &[&str]) -> String {
    let mut graph = Graph::new("names");
    for (number, &name) in names.iter().enumerate() {
        let x = graph.add_input(name, TensorType::new(DType::F32, [2])).unwrap();
        let y = Builder::new(&mut graph).with_label(name).apply(Function::Neg, &[x]).unwrap();
        graph.add_output(format!("{name}{number}"), y).unwrap();
    }
    let files = compile(&graph, Budget::Whole).emit(names[0], &Default::default());
    assert!(files.iter().all(|file| !format!("{:?}", file.path).contains("..")));
    files.iter().map(|file| String::from_utf8_lossy(&file.bytes)).collect()
}

#[test]
fn a_name_cannot_leave_its_comment_or_its_identifier() {
    let text =
        emitted(&["../a\nBREAK", "b*/BREAK", "c\"BREAK", "d\\\r\nBREAK", "e`<BREAK>", "@NAME@", "f??/"]);
    for piece in ["\nBREAK", "*/BREAK", "\"BREAK", "<BREAK", "@NAME@", "??/"] {
        assert!(!text.contains(piece), "{piece:?}");
    }
}

#[test]
fn keywords_and_names_that_collide_get_identifiers_of_their_own() {
    let text = emitted(&["fn", "a.b", "A/B", "7", "é"]);
    for field in ["input_fn", "a_b", "a_b_2", "input_7", "input"] {
        assert!(text.contains(&format!("pub {field}: &'a mut [f32; 2]")), "{field}");
    }
}

#[test]
fn only_the_kernels_that_are_used_are_written() {
    let text = emitted(&["x"]);
    assert!(
        text.contains("mod elementwise") && !text.contains("mod product") && !text.contains("mod depthwise")
    );
}
