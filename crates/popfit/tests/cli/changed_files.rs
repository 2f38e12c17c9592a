//! Files that someone else changes while a command uses them.

use std::fs::{self, File};
use std::process::{Child, Output, Stdio};

use zip::CompressionMethod::Stored;

use crate::desk::Desk;
use crate::train::{EXAMPLES, desk, images, labels, losses, npz, pixels, send, start, started};

/// The table is large enough to be read from the file at every step.
fn embedding(table: &str) -> String {
    format!(
        "g (int64[batch] ids) => (y) <float[9000, 64] table = {table}, float[64, 10] head = {{...}}>
        {{ row = Gather(table, ids)  y = MatMul(row, head) }}"
    )
}

const TRAIN: &str =
    "train big.onnx --data ids.npz --out out.onnx --freeze table --batch 5 --lr 0.01 --threads 1";

/// Also gives the file that the table is in.
fn with_table(is_external: bool) -> (Desk, &'static str) {
    let desk = Desk::new();
    let ids: Vec<_> = (0..EXAMPLES as i64).map(|example| 8999 - 100 * example).collect();
    let ids = ("ids", "<i8", format!("{EXAMPLES},"), bytemuck::cast_slice(&ids).into());
    desk.write("ids.npz", npz(&[ids, labels(EXAMPLES)], Stored));
    desk.model("big.onnx", &embedding(if is_external { "[\"location\": \"table\"]" } else { "{...}" }));
    let table: Vec<_> = (0..9000 * 64).map(|index| (index as f32).sin()).collect();
    desk.write("table", bytemuck::cast_slice(&table));
    (desk, if is_external { "table" } else { "big.onnx" })
}

#[derive(Clone, Copy, Debug)]
enum Change {
    Overwrite,
    Truncate,
    Replace,
}

/// Holds the command still meanwhile, so that it cannot end first.
fn interfere(child: Child, desk: &Desk, file: &str, change: Change) -> Output {
    let mut other = desk.read(file);
    let len = other.len();
    other[len / 4..3 * len / 4].fill(0);
    send("STOP", &child);
    match change {
        Change::Overwrite => desk.write(file, other),
        Change::Truncate => drop(File::create(desk.path(file)).unwrap()),
        Change::Replace => {
            desk.write("other", other);
            fs::rename(desk.path("other"), desk.path(file)).unwrap();
        }
    }
    send("CONT", &child);
    child.wait_with_output().unwrap()
}

/// Checks that a run was stopped by a change, and that its checkpoint is that of an undisturbed one. `restore` puts
/// the files back.
#[track_caller]
fn assert_stopped_with_checkpoint(desk: &Desk, command: &str, stopped: &Output, restore: impl FnOnce()) {
    let message = String::from_utf8_lossy(&stopped.stderr);
    assert!(
        stopped.status.code() == Some(1) && message.contains("was changed while it was in use"),
        "{stopped:?}"
    );
    assert!(!desk.path("out.onnx").exists());
    restore();
    let (_, steps) = message.trim_end().trim_end_matches(')').rsplit_once("holds step ").unwrap();
    desk.json(&format!("{command} --steps {steps} --checkpoint undisturbed"));
    assert!(desk.read("saved") == desk.read("undisturbed"));
}

#[test]
fn training_is_unaffected_by_what_becomes_of_the_model() {
    for is_external in [false, true] {
        let command = format!("{TRAIN} --steps 2000 --checkpoint saved");
        let (clean, _) = with_table(is_external);
        clean.json(&command);
        for change in [Change::Overwrite, Change::Truncate, Change::Replace] {
            let (desk, file) = with_table(is_external);
            let ended = interfere(start(&desk, &command), &desk, file, change);
            assert!(ended.status.success(), "{file} {change:?} {ended:?}");
            for result in ["out.onnx", "saved"].into_iter().chain(is_external.then_some("out.onnx.data")) {
                assert!(desk.read(result) == clean.read(result), "{file} {change:?} {result}");
            }
        }
    }
}

#[test]
fn with_no_room_for_a_copy_of_the_model_training_stops_with_a_sound_checkpoint() {
    for change in [Change::Overwrite, Change::Truncate] {
        let (desk, file) = with_table(false);
        let original = desk.read(file);
        desk.json(&format!("{} --steps 3 --checkpoint saved", TRAIN.replace("out.onnx", "first.onnx")));
        let script = format!("ulimit -f 100; exec \"$0\" {TRAIN} --steps 1000000000 --checkpoint saved");
        let stopped = interfere(started(&mut desk.shell(&script)), &desk, file, change);
        assert_stopped_with_checkpoint(&desk, TRAIN, &stopped, || desk.write(file, original));
    }
}

#[test]
fn training_stops_with_its_checkpoint_saved_if_the_data_changes() {
    let command = "train model.onnx --data data.npz --out out.onnx --batch 5 --momentum 0.9";
    for change in [Change::Overwrite, Change::Truncate] {
        let desk = desk();
        let child = start(&desk, &format!("{command} --steps 1000000000 --checkpoint saved"));
        let stopped = interfere(child, &desk, "data.npz", change);
        let restore = || desk.write("data.npz", npz(&[images(&pixels()), labels(EXAMPLES)], Stored));
        assert_stopped_with_checkpoint(&desk, command, &stopped, restore);
    }

    let (desk, command) = (desk(), format!("{command} --steps 1000"));
    assert_eq!(losses(&desk.json(&command)).len(), 1000);
    let expected = desk.read("out.onnx");
    assert!(interfere(start(&desk, &command), &desk, "data.npz", Change::Replace).status.success());
    assert!(desk.read("out.onnx") == expected);
}

#[test]
fn a_run_whose_weights_change_ends_with_an_error() {
    use std::io::{BufRead, BufReader, Read};
    for (command, is_external, change) in [
        ("run big.onnx --steps 1000000000 --out out.npz", false, Change::Truncate),
        ("run big.onnx --steps 1000000000 --out out.npz", true, Change::Overwrite),
        ("bench big.onnx --runs 1000000000", true, Change::Truncate),
    ] {
        let (desk, file) = with_table(is_external);
        let mut shell =
            desk.shell(&format!("ulimit -t 20; exec \"$0\" {command} --dim batch=64 --threads 1 -v"));
        let mut child = shell.stderr(Stdio::piped()).spawn().unwrap();
        // The passes are listed once it is compiled.
        let (mut stderr, mut message) = (BufReader::new(child.stderr.take().unwrap()), String::new());
        stderr.read_line(&mut message).unwrap();
        let status = interfere(child, &desk, file, change).status;
        stderr.read_to_string(&mut message).unwrap();
        assert!(message.contains(&format!("{file} was changed while it was in use")), "{status} {message}");
        assert!(status.code() == Some(1) && !desk.path("out.npz").exists());
    }
}

#[test]
fn a_model_may_have_more_files_than_can_be_open_at_once() {
    let (desk, names) = (Desk::new(), (0..300).map(|number| format!("w{number}")).collect::<Vec<_>>());
    names.iter().for_each(|name| desk.write(name, 1f32.to_le_bytes()));
    let weights: Vec<_> =
        names.iter().map(|name| format!("float[1] {name} = [\"location\": \"{name}\"]")).collect();
    desk.model(
        "many.onnx",
        &format!("g (float[1] x) => (y) <{}> {{ y = Sum(x, {}) }}", weights.join(", "), names.join(", ")),
    );
    let ran = desk.shell("ulimit -n 200; exec \"$0\" run many.onnx --input x=1").output().unwrap();
    assert!(ran.stdout.starts_with(b"y: f32[1] = 301.0000"), "{ran:?}");
}
