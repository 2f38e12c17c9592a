//! The commands that take a model.

use std::fs;

use crate::desk::Desk;

const ALL_DIGITS: &str = "digit: i64[10] = 0 1 2 3 4 5 6 7 8 9\n";

pub(crate) fn npy(
    code: &str,
    fortran_order: &str,
    shape: &str,
    data: impl IntoIterator<Item = u8>,
) -> Vec<u8> {
    let header = format!(
        "{:<117}\n",
        format!("{{'descr': '{code}', 'fortran_order': {fortran_order}, 'shape': {shape}, }}")
    );
    b"\x93NUMPY\x01\x00\x76\x00".iter().copied().chain(header.bytes()).chain(data).collect()
}

#[test]
fn run_reads_the_digits_in_every_way() {
    let desk = Desk::new();
    for flags in ["--threads 1", "--threads 3 --steps 3", "--simd portable", "--reference"] {
        let (stdout, stderr) = desk.popfit(&format!("run model.onnx --inputs samples.npz {flags}"), 0);
        assert!(stdout.contains(ALL_DIGITS) && stderr.is_empty(), "{flags}: {stdout}{stderr}");
    }
}

#[test]
fn run_writes_arrays_that_numpy_would() {
    let desk = Desk::new();
    desk.popfit("run model.onnx --inputs samples.npz --out out.npz", 0);
    let mut archive = zip::ZipArchive::new(std::io::Cursor::new(desk.read("out.npz"))).unwrap();
    let digits = npyz::NpyFile::new(archive.by_name("digit.npy").unwrap()).unwrap();
    assert_eq!(digits.shape(), [10]);
    assert_eq!(digits.into_vec::<i64>().unwrap(), (0..10).collect::<Vec<_>>());
}

#[test]
fn an_array_may_be_float64_big_endian_and_in_fortran_order() {
    let desk = Desk::new();
    // Columns 3 and 4 are lit, which in Fortran order are elements 24 to 39.
    let one = (0..64).flat_map(|at| if (24..40).contains(&at) { 16f64 } else { 0.0 }.to_be_bytes());
    desk.write("one.npy", npy(">f8", "True", "(1, 8, 8)", one));
    let (stdout, stderr) = desk.popfit("run model.onnx --input pixels=one.npy", 0);
    assert!(
        stdout.contains("digit: i64[1] = 1\n") && stderr.contains("converted from f64 to f32"),
        "{stdout}{stderr}"
    );
}

#[test]
fn made_up_inputs_are_seeded_and_said_to_be() {
    let desk = Desk::new();
    assert!(desk.popfit("run model.onnx --dim batch=2", 0).1.contains("seeded"));
    assert_eq!(
        desk.json("run model.onnx --dim batch=2")["outputs"],
        desk.json("run model.onnx --shape pixels=2x8x8")["outputs"]
    );
}

#[test]
fn plan_and_bench_report_the_same_arena() {
    let desk = Desk::new();
    let (plan, bench) = (
        desk.json("plan model.onnx --dim batch=64 -v"),
        desk.json("bench model.onnx --dim batch=64 --runs 2 --profile"),
    );
    let bytes = |key: &str| plan[key].as_u64().unwrap();
    // The pixels and the hidden layer are needed at once.
    assert!((64 * (64 + 128) * 4..=bytes("arena_bytes")).contains(&bytes("peak_live_bytes")));
    assert!(bytes("weight_bytes") >= (64 * 128 + 128 * 10) * 4);
    assert_eq!(bench["arena_bytes"], plan["arena_bytes"]);
    assert!(bench["median_seconds"].is_f64() && bench["compile_seconds"].is_f64());
    assert_eq!(bench["profile"][0]["op"], "MatMul+Add+Relu");

    let (stdout, stderr) = desk.popfit("plan model.onnx --dim batch=64 -v", 0);
    assert!(stdout.contains("features: f32[64,128]") && stderr.contains("simplify"), "{stdout}{stderr}");
}

#[test]
fn bad_input_gets_one_message_that_names_it() {
    let desk = Desk::new();
    desk.write("empty.onnx", "");
    desk.write("cut.onnx", &desk.read("model.onnx")[..1000]);
    desk.write("cut.npz", &desk.read("samples.npz")[..1000]);
    desk.write("flat.npy", npy("<f4", "False", "(64,)", [0; 256]));
    desk.write("huge.npy", npy("<f4", "False", "(100000000, 8, 8)", []));
    desk.write("words.npy", npy("<U1", "False", "(1,)", [0; 4]));
    desk.refuses("run absent.onnx", "cannot read absent.onnx");
    desk.refuses("run .", "not a regular file");
    desk.refuses("plan empty.onnx", "empty.onnx is not an ONNX model: it is empty");
    desk.refuses("bench cut.onnx", "cut off");
    desk.refuses("run samples.npz", "zip archive");
    desk.refuses("run model.onnx", "the dimension \"batch\" of \"pixels\"; give them with --dim");
    desk.refuses("run model.onnx --dim batch=1 --dim batch=2", "two sizes");
    desk.refuses("run model.onnx --dim batch=1 --budget 100", "; more --threads tend to need more");
    desk.refuses("run model.onnx --dim batch=1 --out ./model.onnx", "would replace what is being read");
    desk.refuses("run model.onnx --inputs cut.npz", "cut.npz");
    desk.refuses(
        "run model.onnx --input image=flat.npy",
        "no input \"image\"; it has \"pixels\": f32[batch,8,8]",
    );
    desk.refuses("run model.onnx --input pixels=flat.npy", "was given the shape [64]");
    desk.refuses("run model.onnx --input pixels=huge.npy", "cut off");
    desk.refuses("run model.onnx --input pixels=words.npy", "element type");
    desk.refuses("run model.onnx --inputs samples.npz --out absent/out.npz", "cannot write absent/out.npz");
}

#[test]
fn a_refusal_leaves_the_output_file_as_it_was() {
    let desk = Desk::new();
    desk.write("out.npz", "precious");
    desk.refuses("run model.onnx --out out.npz", "batch");
    assert_eq!(
        (desk.read("out.npz"), fs::read_dir(desk.0.path()).unwrap().count()),
        (b"precious".to_vec(), 3)
    );
}

#[test]
fn wrong_usage_is_status_two() {
    let desk = Desk::new();
    for arguments in [
        "run",
        "fly model.onnx",
        "run model.onnx --threads 0",
        "plan model.onnx --shape pixels=big",
        "bench model.onnx --runs 0",
    ] {
        assert!(desk.popfit(arguments, 2).1.contains("error"), "{arguments}");
    }
}

#[test]
fn a_state_is_carried_from_step_to_step() {
    let desk = Desk::new();
    desk.write(
        "sum.onnx",
        onnx_text::parse("g (int64 total, int64 x) => (y) { y = Add(total, x) }").encode(),
    );
    desk.write("three.npy", npy("<i8", "False", "()", 3i64.to_le_bytes()));
    for (flags, total) in [
        ("--threads 1", 12),
        ("--reference", 12),
        ("--input total=three.npy", 15),
        ("--input total=three.npy --reference", 15),
    ] {
        let (stdout, _) =
            desk.popfit(&format!("run sum.onnx --input x=three.npy --state y=total --steps 4 {flags}"), 0);
        assert!(stdout.starts_with(&format!("y: i64[] = {total}\n")), "{flags}: {stdout}");
    }
    desk.write("fill.onnx", onnx_text::parse("g (int64 len) => (y) { y = ConstantOfShape(len) }").encode());
    desk.refuses(
        "run fill.onnx --input len=three.npy --state y=len",
        "decides a shape, so it cannot be a state",
    );
}

#[test]
fn grad_takes_and_gives_gradients() {
    let desk = Desk::new();
    let model = "g (float a, float b, int64 n) => (y, z, n) { y = Mul(a, b)  z = Neg(a) }";
    desk.write("product.onnx", onnx_text::parse(model).encode());
    desk.write("n.npy", npy("<i8", "False", "()", 1i64.to_le_bytes()));
    for value in [2f32, 3.0, 10.0] {
        desk.write(&format!("{value}.npy"), npy("<f4", "False", "()", value.to_le_bytes()));
    }
    let run = "run product.onnx --grad --input a=2.npy --input b=3.npy --input n=n.npy";
    for flags in ["--threads 1", "--reference"] {
        // The gradient of `z` is not given, and so is zero.
        let (stdout, _) = desk.popfit(&format!("{run} --input y.grad=10.npy {flags}"), 0);
        assert!(stdout.contains("a.grad: f32[] = 30.0000\nb.grad: f32[] = 20.0000\n"), "{stdout}");
        desk.refuses(&format!("{run} --input n.grad=10.npy {flags}"), "n.grad");
    }
}
