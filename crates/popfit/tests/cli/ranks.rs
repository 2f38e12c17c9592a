//! Training under `mpiexec`. The tests that need MPI are ignored here, and `.ci/run` runs them.

use std::process::{Command, Output};
use std::time::Duration;

use serde_json::{Value, json};
use zip::CompressionMethod::Stored;

use crate::desk::Desk;
use crate::train::{EXAMPLES, TRAIN, assert_close, desk, images, labels, losses, npz, pixels, send, started};

/// With batch norm and dropout in training mode.
const MODEL: &str = "net (float[batch, 8, 8] pixels) => (y)
    <float[8, 8] w = {...}, float[8] s = {...}, float[8] t = {...}, float[8] m = {0, 0, 0, 0, 0, 0, 0, 0}, float[8] v = {1, 1, 1, 1, 1, 1, 1, 2},
     float[64, 10] u = {...}, float ratio = {0.25}, bool on = {1}>
    { h = MatMul(pixels, w)  n, mean, variance = BatchNormalization<training_mode = 1>(h, s, t, m, v)
      d = Dropout(n, ratio, on)  f = Flatten(d)  y = MatMul(f, u) }";
const OPTIONS: &str = "--optimizer adamw --batch 10 --shuffle 1 --clip-norm 5 --threads 1";

fn with_model() -> Desk {
    let desk = desk();
    desk.model("model.onnx", MODEL);
    desk
}

/// Each group is a number of ranks with their arguments.
fn launcher(desk: &Desk, groups: &[(usize, &str)]) -> Command {
    let groups = Vec::from_iter(
        groups
            .iter()
            .map(|(ranks, arguments)| format!("-n {ranks} {} {arguments}", env!("CARGO_BIN_EXE_popfit"))),
    );
    let mut command = Command::new("mpiexec");
    command.current_dir(desk.0.path()).args(groups.join(" : ").split(' '));
    command
}

#[track_caller]
fn on_ranks(desk: &Desk, ranks: usize, arguments: &str) -> Value {
    let Output { status, stdout, stderr } =
        launcher(desk, &[(ranks, &format!("{arguments} --json"))]).output().unwrap();
    assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
    serde_json::from_slice(&stdout).unwrap()
}

#[test]
fn a_launcher_whose_library_cannot_be_loaded_trains_nothing() {
    let desk = desk();
    let mut command = desk.shell(&format!("$0 {TRAIN}"));
    let output = command.env("PMI_SIZE", "2").env("POPFIT_MPI", desk.path("missing.so")).output().unwrap();
    assert!(
        output.status.code() == Some(1)
            && String::from_utf8_lossy(&output.stderr).contains("MPI cannot be loaded"),
        "{output:?}"
    );
    assert!(!desk.path("trained.onnx").exists());
}

#[test]
#[ignore = "it needs MPI"]
fn any_number_of_ranks_gives_one_process_s_losses_and_scores() {
    let (desk, command) =
        (with_model(), format!("{TRAIN} {OPTIONS} --steps 7 --accumulate 2 --validate data.npz"));
    let scores = |report: &Value| json!({ "losses": Vec::from_iter(report["validation"].as_array().unwrap().iter().map(|own| &own["loss"])) });
    let alone = desk.json(&command);
    for (ranks, budget) in [(2, "whole"), (3, "min")] {
        let shared = on_ranks(&desk, ranks, &format!("{command} --budget {budget}"));
        assert_close(&shared, &alone);
        assert_close(&scores(&shared), &scores(&alone));
        assert_eq!(shared["gradient_bytes"], 4 * (64 + 16 + 640));
    }
}

#[test]
#[ignore = "it needs MPI"]
fn ranks_take_whole_batches_of_a_model_for_one_example_and_several_buckets_of_its_gradients() {
    let (desk, command) = (desk(), format!("{TRAIN} --batch 5 --steps 3 --lr 1e-6 --threads 1"));
    desk.model("model.onnx", "wide (float[1, 8, 8] pixels) => (y)
        <float[64, 16000] w = {...}, float[16000, 64] v = {...}, float[64, 15000] r = {...}, float[15000, 10] u = {...}>
        { f = Flatten(pixels)  h = MatMul(f, w)  t = Tanh(h)  g = MatMul(t, v)  k = MatMul(g, r)  e = Tanh(k)  y = MatMul(e, u) }");
    assert_close(&on_ranks(&desk, 2, &command), &desk.json(&command));
}

#[test]
#[ignore = "it needs MPI"]
fn a_loss_that_compares_examples_is_validated_on_whole_batches() {
    let (desk, command) = (desk(), format!("{TRAIN} --loss output --batch 6 --steps 0 --validate data.npz"));
    desk.model("model.onnx", "pairs (float[batch, 8, 8] pixels) => (y) <float[64, 4] w = {...}>
        { f = Flatten(pixels)  h = MatMul(f, w)  t = Transpose(h)  p = MatMul(h, t)  y = ReduceMean<keepdims = 0>(p) }");
    let score = |report: Value| json!({ "losses": [report["validation"][0]["loss"]] });
    assert_close(&score(on_ranks(&desk, 3, &command)), &score(desk.json(&command)));
}

#[test]
#[ignore = "it needs MPI"]
fn ranks_that_disagree_stop_at_once() {
    let desk = with_model();
    desk.write(
        "other.npz",
        npz(&[images(&Vec::from_iter(pixels().into_iter().rev())), labels(EXAMPLES)], Stored),
    );
    desk.model("other.onnx", &MODEL.replace("0.25", "0.5"));
    for (other, cause) in [
        (TRAIN.replace("data.npz", "other.npz"), "data"),
        (TRAIN.replace("model.onnx", "other.onnx"), "models"),
        (format!("{TRAIN} --lr 0.5"), "options"),
    ] {
        let output = launcher(&desk, &[(1, TRAIN), (1, &other)]).output().unwrap();
        assert!(
            !output.status.success()
                && String::from_utf8_lossy(&output.stderr)
                    .contains(&format!("the ranks differ in their {cause}")),
            "{output:?}"
        );
    }
    assert!(!desk.path("trained.onnx").exists());
}

/// The processes of popfit that work in the desk.
fn processes(desk: &Desk) -> Vec<String> {
    let is_ours = |entry: &std::fs::DirEntry| {
        let link = |name: &str| std::fs::read_link(entry.path().join(name)).unwrap_or_default();
        link("cwd") == desk.0.path().canonicalize().unwrap() && link("exe").ends_with("popfit")
    };
    std::fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter(is_ours)
        .map(|entry| entry.file_name().into_string().unwrap())
        .collect()
}

#[test]
#[ignore = "it needs MPI"]
fn after_a_rank_dies_or_the_job_is_stopped_other_ranks_resume_with_the_same_losses() {
    for is_killed in [true, false] {
        let (desk, command) = (with_model(), format!("{TRAIN} {OPTIONS} --lr 1e-4"));
        let endless = format!("{command} --checkpoint run.ckpt --checkpoint-every 5 --steps 100000000");
        let job = started(&mut launcher(&desk, &[(2, &endless)]));
        while !desk.path("run.ckpt").exists() {
            std::thread::sleep(Duration::from_millis(5));
        }
        if is_killed {
            assert!(Command::new("kill").args(["-KILL", &processes(&desk)[1]]).status().unwrap().success());
        } else {
            send("TERM", &job);
        }
        let output = job.wait_with_output().unwrap();
        assert!(!(is_killed && output.status.success()), "{output:?}");
        assert!(!desk.path("trained.onnx").exists(), "{output:?}");
        while !processes(&desk).is_empty() {
            std::thread::sleep(Duration::from_millis(5));
        }

        let (_, header) = safetensors::SafeTensors::read_metadata(&desk.read("run.ckpt")).unwrap();
        let saved: usize = header.metadata().as_ref().unwrap()["steps"].parse().unwrap();
        let resumed = on_ranks(&desk, 3, &format!("{command} --checkpoint run.ckpt --steps {}", saved + 8));
        let uninterrupted = losses(&desk.json(&format!("{command} --steps {}", saved + 8)));
        assert_close(&resumed, &json!({ "losses": uninterrupted[saved..] }));
    }
}
