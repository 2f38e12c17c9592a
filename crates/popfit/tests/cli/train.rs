//! `popfit train`

use std::io::{BufRead, BufReader, Cursor, Write};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use serde_json::{Value, json};
use zip::CompressionMethod::{self, Deflated, Stored};

use crate::desk::Desk;

pub(crate) const EXAMPLES: usize = 50;
pub(crate) const TRAIN: &str = "train model.onnx --data data.npz --out trained.onnx";

/// An array's name, NumPy's code for its type, its shape and its bytes.
pub(crate) type Array = (&'static str, &'static str, String, Vec<u8>);

pub(crate) fn pixels() -> Vec<f32> {
    (0..EXAMPLES * 64).map(|index| (index * index % 17) as f32).collect()
}

pub(crate) fn images(pixels: &[f32]) -> Array {
    ("pixels", "<f4", format!("{}, 8, 8", pixels.len() / 64), bytemuck::cast_slice(pixels).into())
}

pub(crate) fn labels(count: usize) -> Array {
    ("labels", "|u1", format!("{count},"), (0..count).map(|index| (index % 10) as u8).collect())
}

pub(crate) fn npz(arrays: &[Array], method: CompressionMethod) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, code, shape, bytes) in arrays {
        let header = format!("{{'descr': '{code}', 'fortran_order': False, 'shape': ({shape})}}\n");
        let options = zip::write::SimpleFileOptions::default().compression_method(method);
        archive.start_file(format!("{name}.npy"), options).unwrap();
        let length = (header.len() as u16).to_le_bytes();
        archive.write_all(&[b"\x93NUMPY\x01\x00", &length[..], header.as_bytes(), bytes].concat()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

pub(crate) fn desk() -> Desk {
    let desk = Desk::new();
    desk.write("data.npz", npz(&[images(&pixels()), labels(EXAMPLES)], Stored));
    desk
}

pub(crate) fn losses(report: &Value) -> Vec<f64> {
    report["losses"].as_array().unwrap().iter().map(|loss| loss.as_f64().unwrap()).collect()
}

#[track_caller]
pub(crate) fn assert_close(found: &Value, expected: &Value) {
    let (found, expected) = (losses(found), losses(expected));
    let is_close = |(found, expected): (&f64, &f64)| (found - expected).abs() < 1e-4 * expected;
    assert!(
        found.len() == expected.len() && found.iter().zip(&expected).all(is_close),
        "{found:?} {expected:?}"
    );
}

/// Starts training, and waits until it has said what it trains, by when it has resumed and handles signals.
pub(crate) fn start(desk: &Desk, arguments: &str) -> Child {
    started(Command::new(env!("CARGO_BIN_EXE_popfit")).current_dir(desk.0.path()).args(arguments.split(' ')))
}

pub(crate) fn started(command: &mut Command) -> Child {
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    assert!(line.starts_with("trained"), "{:?}", child.wait_with_output());
    child
}

#[test]
fn the_result_is_the_same_file_with_weights_that_have_the_last_loss() {
    let desk = desk();
    let report = desk.json(&format!("{TRAIN} --batch 50 --optimizer adamw --steps 21 --freeze hidden.*"));
    assert!(losses(&report)[20] < 0.9 * losses(&report)[0]);
    assert_eq!(report["trained"], json!(["output.weight", "output.bias"]));
    assert_eq!(report["not_trained"], json!({ "hidden.weight": "frozen", "hidden.bias": "frozen" }));
    assert_eq!(report["optimizer_bytes"], 2 * 4 * (128 * 10 + 10));

    desk.json(&format!("{TRAIN} --batch 50 --optimizer adamw --steps 20 --freeze hidden.*"));
    let (old, new) = (desk.read("model.onnx"), desk.read("trained.onnx"));
    assert_eq!(old.len(), new.len());
    assert!(old.iter().zip(&new).filter(|(old, new)| old != new).count() <= 4 * (128 * 10 + 10));
    let again = desk.json("train trained.onnx --data data.npz --out again.onnx --batch 50");
    assert_close(&again, &json!({ "losses": [losses(&report)[20]] }));
}

#[test]
fn examples_wrap_round_and_a_shuffle_takes_each_once() {
    let desk = desk();
    let each = |flags: &str| losses(&desk.json(&format!("{TRAIN} --batch 1 --lr 0 --steps 100{flags}")));
    let sorted = |losses: &[f64]| {
        let mut losses = losses.to_vec();
        losses.sort_by(f64::total_cmp);
        losses
    };
    let (plain, shuffled) = (each(""), each(" --shuffle 1"));
    assert_eq!(plain[..50], plain[50..]);
    assert!(
        shuffled[..50] != plain[..50] && shuffled[..50] != shuffled[50..] && shuffled != each(" --shuffle 2")
    );
    assert!(shuffled.chunks(50).all(|round| sorted(round) == sorted(&plain[..50])));
}

#[test]
fn data_may_be_compressed_or_of_a_wider_type() {
    let (desk, command) = (desk(), format!("{TRAIN} --batch 8 --shuffle 3"));
    let expected = desk.json(&command);
    assert_eq!(losses(&expected).len(), 7);
    let doubles: Vec<_> = pixels().into_iter().map(f64::from).collect();
    let wide = ("pixels", "<f8", format!("{EXAMPLES}, 8, 8"), bytemuck::cast_slice(&doubles).into());
    for method in [Stored, Deflated] {
        desk.write("data.npz", npz(&[labels(EXAMPLES), wide.clone()], method));
        assert_eq!(desk.json(&command)["losses"], expected["losses"]);
    }
}

#[test]
fn a_fixed_batch_size_is_kept_or_accumulated() {
    let desk = desk();
    for (file, batch) in [("open.onnx", "batch"), ("fixed.onnx", "4")] {
        let text = format!(
            "flat (float[{batch}, 8, 8] pixels) => (y) <float[64, 10] w = {{...}}> {{ row = Flatten(pixels)  y = MatMul(row, w) }}"
        );
        desk.write(file, onnx_text::parse(&text).encode());
    }
    let train =
        |rest: &str| format!("train --data data.npz --out trained.onnx --steps 6 --momentum 0.9 {rest}");
    assert_close(&desk.json(&train("fixed.onnx")), &desk.json(&train("open.onnx --batch 4")));
    let expected = desk.json(&train("open.onnx --batch 16"));
    for rest in [
        "fixed.onnx --batch 16",
        "fixed.onnx --batch 8 --accumulate 2",
        "open.onnx --dim batch=2 --accumulate 8",
    ] {
        assert_close(&desk.json(&train(rest)), &expected);
    }
    desk.refuses(&train("fixed.onnx --batch 6"), "must be a multiple of that, not 6; --batch sets it");
}

#[test]
fn the_rate_warms_up_and_decays() {
    let desk = desk();
    let run = |rest: &str| desk.json(&format!("{TRAIN} --batch 5 {rest}"));
    for (schedule, shares) in [("linear", [0.5, 1.0, 1.0, 2.0 / 3.0]), ("cosine", [0.5, 1.0, 1.0, 0.75])] {
        let mut by_hand = Vec::new();
        for (steps, share) in (1..).zip(shares.into_iter().chain([0.0])) {
            by_hand.extend(losses(&run(&format!(
                "--checkpoint {schedule} --steps {steps} --lr {}",
                0.01 * share
            ))));
        }
        let scheduled = run(&format!("--steps 5 --lr 0.01 --warmup 2 --schedule {schedule}"));
        assert_close(&scheduled, &json!({ "losses": by_hand }));
    }
}

#[test]
fn bad_data_and_destinations_are_refused_before_the_first_step() {
    let desk = desk();
    let (good, mut wrong) = (images(&pixels()), labels(EXAMPLES));
    wrong.3[49] = 10;
    let bytes = ("pixels", "|u1", format!("{EXAMPLES}, 8, 8"), vec![0; EXAMPLES * 64]);
    let cases = [
        (vec![good.clone(), wrong], "example 49 of \"labels\" has 10, but the model's classes are 0 to 9"),
        (vec![good.clone(), labels(49)], "\"pixels\" has 50 examples, but \"labels\" has 49"),
        (vec![good.clone()], "must have the arrays [\"pixels\", \"labels\"]"),
        (vec![images(&[]), labels(0)], "no examples"),
        (vec![bytes, labels(EXAMPLES)], "holds u8, but the model takes f32"),
        (
            vec![(good.0, good.1, format!("{EXAMPLES}, 64"), good.3.clone()), labels(EXAMPLES)],
            "the shape [1,64]",
        ),
        (vec![(good.0, good.1, good.2.clone(), good.3[4..].into()), labels(EXAMPLES)], "cut off"),
    ];
    for (rest, cause) in [
        ("--out model.onnx", "would replace what is being read"),
        ("--out data.npz", "would replace what is being read"),
        ("--out a --checkpoint ./a", "named twice"),
        ("--out nowhere/", "it names a folder"),
        ("--out nowhere/a", "folder does not exist"),
        ("--out a --checkpoint samples.npz", "no safetensors file"),
        ("--out a --optimizer adamw --momentum 0.9", "--momentum is for"),
    ] {
        desk.refuses(&format!("train model.onnx --data data.npz {rest}"), cause);
    }
    for (arrays, cause) in cases {
        desk.write("data.npz", npz(&arrays, Stored));
        desk.refuses(&format!("{TRAIN} --batch 1 --steps 1 --checkpoint saved"), cause);
    }
    assert_eq!(std::fs::read_dir(desk.0.path()).unwrap().count(), 3);
}

#[test]
fn other_arrays_are_left_unread_and_a_shape_sets_the_batch() {
    let desk = desk();
    let expected = desk.json(&format!("{TRAIN} --batch 5 --steps 2"));
    let words = ("words", "<U1", "1,".to_owned(), vec![0; 4]);
    desk.write("data.npz", npz(&[words, images(&pixels()), labels(EXAMPLES)], Stored));
    let (stdout, stderr) = desk.popfit(&format!("{TRAIN} --shape pixels=5x8x8 --steps 2 --json"), 0);
    assert!(stderr.contains("[\"words\"] are not used"), "{stderr}");
    assert_eq!(losses(&serde_json::from_str(&stdout).unwrap()), losses(&expected));
}

#[test]
fn a_loss_that_is_not_finite_leaves_the_last_good_checkpoint() {
    let (desk, mut poisoned) = (desk(), pixels());
    desk.json(&format!("{TRAIN} --batch 10 --steps 2 --checkpoint expected"));
    poisoned[35 * 64] = f32::NAN;
    desk.write("data.npz", npz(&[images(&poisoned), labels(EXAMPLES)], Stored));
    let command = "train model.onnx --data data.npz --out never --batch 10 --checkpoint saved --checkpoint-every 2 --json";
    desk.refuses(command, "at step 4");
    desk.refuses(command, "saved still holds step 2");
    assert!(desk.read("saved") == desk.read("expected") && !desk.0.path().join("never").exists());
}

#[test]
fn a_resumed_run_with_another_batch_takes_the_rest_of_the_data() {
    let desk = desk();
    desk.json(&format!("{TRAIN} --batch 2 --steps 10 --checkpoint saved"));
    assert_eq!(losses(&desk.json(&format!("{TRAIN} --batch 10 --checkpoint saved"))).len(), 3);
    assert!(desk.popfit(&format!("{TRAIN} --checkpoint saved"), 0).1.contains("no step is taken"));
    assert!(desk.popfit("run trained.onnx --inputs data.npz", 0).1.contains("\"labels\" is not used"));
}

#[cfg(unix)]
#[test]
fn the_model_is_written_though_the_last_checkpoint_does_not_fit() {
    let (desk, command) = (desk(), format!("{TRAIN} --optimizer adamw --steps 2"));
    desk.json(&command.replace("trained", "expected"));
    // The model takes 39 kB, and the checkpoint three times that. The limit counts 512 or 1,024 bytes.
    let limited = format!("trap '' XFSZ; ulimit -f 100; exec \"$0\" {command} --checkpoint saved");
    let mut shell = Command::new("sh");
    let output = shell
        .current_dir(desk.0.path())
        .args(["-c", &limited, env!("CARGO_BIN_EXE_popfit")])
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("but not the last checkpoint"), "{output:?}");
    assert!(output.status.code() == Some(1) && desk.read("trained.onnx") == desk.read("expected.onnx"));
}

#[test]
fn a_run_that_is_killed_at_random_moments_ends_with_the_weights_of_an_unbroken_one() {
    let (desk, mut random) = (desk(), fastrand::Rng::with_seed(0));
    let command = format!(
        "{TRAIN} --batch 3 --accumulate 2 --steps 300 --shuffle 5 --optimizer adamw --schedule cosine --threads 2"
    );
    desk.json(&format!("{command} --checkpoint unbroken"));
    let expected = desk.read("trained.onnx");

    // With a checkpoint at every step, many kills fall in the middle of writing one.
    let (command, mut kills) = (format!("{command} --checkpoint saved --checkpoint-every 1"), 0);
    loop {
        let mut child = start(&desk, &command);
        std::thread::sleep(Duration::from_micros(random.u64(..2_000 * (kills + 1))));
        child.kill().unwrap();
        if child.wait().unwrap().success() {
            break;
        }
        kills += 1;
    }
    assert!(
        kills > 0 && desk.read("trained.onnx") == expected && desk.read("saved") == desk.read("unbroken")
    );
    let names = std::fs::read_dir(desk.0.path()).unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(names.filter(|name| name.to_string_lossy().starts_with('.')).count(), 0);
}

#[cfg(unix)]
pub(crate) fn send(signal: &str, child: &Child) {
    assert!(
        Command::new("sh")
            .args(["-c", &format!("kill -{signal} {}", child.id())])
            .status()
            .unwrap()
            .success()
    );
}

#[cfg(unix)]
#[test]
fn ctrl_c_sigterm_and_a_hang_up_save_a_checkpoint_after_the_step_in_hand() {
    for signal in ["INT", "TERM"].into_iter().chain(cfg!(target_os = "linux").then_some("HUP")) {
        let desk = desk();
        // The tests themselves may run under `nohup`.
        let mut command = Command::new("env");
        command.current_dir(desk.0.path()).args(cfg!(target_os = "linux").then_some("--default-signal=HUP"));
        let arguments = format!("{TRAIN} --momentum 0.9 --steps 1000000000 --checkpoint saved");
        let child = started(command.arg(env!("CARGO_BIN_EXE_popfit")).args(arguments.split(' ')));
        send(signal, &child);
        let stopped = child.wait_with_output().unwrap();
        assert_eq!(stopped.status.code(), Some(130), "{signal}");
        assert!(!desk.0.path().join("trained.onnx").exists());
        let message = String::from_utf8(stopped.stderr).unwrap();
        let steps: u64 = message.split([' ', ';']).find_map(|word| word.parse().ok()).unwrap();

        let resumed = desk.json(&format!("{TRAIN} --momentum 0.9 --steps {} --checkpoint saved", steps + 2));
        let unbroken = desk.json(&format!("{TRAIN} --momentum 0.9 --steps {}", steps + 2));
        assert_eq!(
            (&resumed["resumed_steps"], &losses(&resumed)[..]),
            (&json!(steps), &losses(&unbroken)[steps as usize..])
        );
    }
}

#[test]
fn validation_follows_each_epoch_and_the_end_and_is_plotted() {
    let desk = desk();
    desk.write("unseen.npz", npz(&[images(&pixels()[..23 * 64]), labels(23)], Deflated));
    let report = desk.json(&format!("{TRAIN} --batch 20 --steps 6 --validate unseen.npz --html page.html"));
    let scores = report["validation"].as_array().unwrap();
    assert_eq!(Vec::from_iter(scores.iter().map(|own| own["step"].as_u64().unwrap())), [3, 5, 6]);
    // The last batch is short.
    let whole = desk.json("train trained.onnx --data unseen.npz --out again.onnx --batch 23 --steps 1");
    assert_close(&json!({ "losses": [scores[2]["loss"]] }), &whole);
    assert!((0.0..=1.0).contains(&scores[2]["accuracy"].as_f64().unwrap()));
    assert_eq!(String::from_utf8(desk.read("page.html")).unwrap().matches("<polyline").count(), 3);
}

#[test]
fn a_model_s_own_loss_needs_no_labels_and_is_validated_to_the_last_example() {
    let desk = Desk::new();
    desk.model("own.onnx", "own (float[batch, 2] x) => (y) <float[2] w = {2, 3}> { p = Mul(x, w)  y = ReduceMean<keepdims = 0>(p) }");
    let x = [1f32, 0.0, 0.0, 1.0, 1.0, 1.0, 0.0, 0.0, 4.0, 4.0];
    desk.write("data.npz", npz(&[("x", "<f4", "5, 2".into(), bytemuck::cast_slice(&x).into())], Stored));
    let report = desk.json("train own.onnx --data data.npz --validate data.npz --out new.onnx --loss output --batch 2 --steps 1 --lr 0");
    assert_eq!((&report["loss"], &report["losses"]), (&json!("output"), &json!([1.25])));
    assert_eq!(report["validation"], json!([{ "step": 1, "loss": 3.0 }]));
}

#[test]
fn validation_data_that_the_model_refuses_is_found_before_any_step() {
    let desk = Desk::new();
    desk.model("own.onnx", "own (int64[batch] x) => (y) <float[3] w = {2, 3, 4}> { p = Gather(w, x)  y = ReduceMean<keepdims = 0>(p) }");
    for (file, x) in [("data.npz", [0i64, 2]), ("bad.npz", [0, 3])] {
        desk.write(file, npz(&[("x", "<i8", "2,".into(), bytemuck::cast_slice(&x).into())], Stored));
    }
    let command = "$0 train own.onnx --data data.npz --validate bad.npz --out new.onnx --loss output --checkpoint run.ckpt";
    let said = String::from_utf8(desk.shell(command).output().unwrap().stderr).unwrap();
    assert!(said.contains("the validation data") && said.contains("holds step 0"), "{said}");
}
