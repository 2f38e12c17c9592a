//! `--target mcu` and `popfit emit`. The crates are built for this processor here, and for a Cortex-M4 by `.ci/run`.

use std::process::Command;

use popfit::{Data, Model, Options};

use crate::desk::Desk;

/// Prints the bytes of the last output after each of three runs, and resets the states before the third.
const MAIN: &str = "fn main() {
    let mut arena = model::Arena::new();
    for run in 0..3 {
        if run == 2 { arena.reset() }
        println!(\"{:?}\", arena.run(|inputs| inputs.INPUT.fill(7)).unwrap().OUTPUT);
    }
}";

#[test]
fn an_emitted_crate_builds_without_warnings_and_carries_its_states() {
    let desk = Desk::new().with_tflite("streaming-int8");
    let plan = desk.json("emit model.tflite --out model");
    let name = |ports: &str, number: usize| plan[ports][number]["name"].as_str().unwrap();
    let (input, output) = (name("inputs", 0), name("outputs", 2));
    desk.write("main.rs", MAIN.replace("INPUT", input).replace("OUTPUT", output));
    for arguments in
        ["--crate-type rlib --crate-name model model/src/lib.rs", "--extern model=libmodel.rlib main.rs"]
    {
        // In this folder, so that rustup picks the project's toolchain.
        let arguments = arguments.split(' ').map(|word| match word.rsplit_once('=').unwrap_or(("", word)) {
            ("", file) if file.ends_with(".rs") => desk.path(file).display().to_string(),
            ("", _) => word.into(),
            (name, file) => format!("{name}={}", desk.path(file).display()),
        });
        let mut rustc = Command::new("rustc");
        let built = rustc
            .args(["--edition=2024", "-Dwarnings", "--out-dir"])
            .arg(desk.0.path())
            .args(arguments)
            .output()
            .unwrap();
        assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    }
    let printed = String::from_utf8(Command::new(desk.path("main")).output().unwrap().stdout).unwrap();

    let compiled =
        Model::open(desk.path("model.tflite")).unwrap().compile(&Options::default().mcu()).unwrap();
    let mut instance = compiled.instance().unwrap();
    let [first, second] = [(); 2].map(|()| {
        instance.set_input_data(input, &Data::new([1, 1, 1, 8], vec![7i8; 8]).unwrap()).unwrap();
        instance.run().unwrap();
        format!("{:?}", instance.output::<i8>(output).unwrap())
    });
    assert_ne!(first, second);
    assert_eq!(Vec::from_iter(printed.lines()), [&first, &second, &first]);
}

#[test]
fn only_a_folder_that_is_new_empty_or_emitted_is_written() {
    let desk = Desk::new();
    for _ in 0..2 {
        desk.popfit("emit model.onnx --dim batch=1 --out digits", 0);
    }
    desk.popfit("emit model.onnx --dim batch=1 --out digits --name other", 0);
    assert!(desk.path("digits/include/other.h").exists() && !desk.path("digits/include/digits.h").exists());
    desk.write("digits/Cargo.toml", "mine");
    desk.refuses("emit model.onnx --dim batch=1 --out digits", "has files that popfit did not write");
    assert_eq!(desk.read("digits/Cargo.toml"), b"mine");
}

#[test]
fn a_small_quantised_layer_with_transposed_weights_computes_with_integers() {
    let desk = Desk::new();
    desk.model(
        "dense.onnx",
        "dense (int8[1, 3] x) => (y) <int8[2, 3] w = {1, 2, 3, 4, 5, 6}, float s = {0.5}, int8 z = {0}>
        { a = DequantizeLinear(x, s, z)  b = DequantizeLinear(w, s, z)  c = Gemm<transB = 1>(a, b)  y = QuantizeLinear(c, s, z) }",
    );
    assert_eq!(desk.json("plan dense.onnx --target mcu")["float_nodes"], serde_json::json!([]));
    desk.prints("run dense.onnx --target mcu --input x=2,0,4", "y: i8[1,2] = 7 16");
}

#[test]
fn the_plan_gives_ram_stack_and_flash() {
    let desk = Desk::new();
    let (stdout, _) = desk.popfit("plan model.onnx --dim batch=1 --target mcu", 0);
    assert!(["RAM", "stack", "flash"].iter().all(|word| stdout.contains(word)), "{stdout}");
    desk.prints("run model.onnx --inputs samples.npz --target mcu", "digit: i64[10] = 0 1 2 3 4 5 6 7 8 9");
    desk.refuses("plan model.onnx --dim batch=1..4 --target mcu", "microcontroller");
}

#[test]
fn every_op_has_its_values_or_is_refused_as_unsupported() {
    let (mut compiled_count, options) = (0, Options::default());
    for whole in onnx_text::samples() {
        for output in &whole.graph.outputs {
            let (mut sample, name) = (whole.clone(), format!("{} of {}", output.name, whole.graph.name));
            sample.graph.outputs = vec![output.clone()];
            let model = Model::from_bytes(sample.encode()).unwrap();
            let compiled = match model.compile(&options.clone().mcu()) {
                Ok(compiled) => compiled,
                Err(error) => {
                    assert!(error.to_string().contains("is not supported"), "{name}: {error}");

                    continue;
                }
            };
            let inputs = Vec::from_iter(
                compiled.inputs().map(|(name, ty)| (name.to_owned(), onnx_text::seeded(ty, 0))),
            );
            let mut instance = compiled.instance().unwrap();
            inputs.iter().for_each(|(name, value)| instance.set_input_data(name, value).unwrap());
            instance.run().unwrap();
            let (found, expected) =
                (instance.output_data(&output.name).unwrap(), model.evaluate(&options, &inputs).unwrap());
            assert_eq!(onnx_text::difference(&found, &expected[0].1), None, "{name}");
            compiled_count += 1;
        }
    }
    assert!(compiled_count > 160, "{compiled_count}");
}
