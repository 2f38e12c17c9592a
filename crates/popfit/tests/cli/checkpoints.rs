//! What keeps a checkpoint of `popfit train` usable.

use crate::train::{TRAIN, desk, losses, start};

#[test]
fn a_second_trainer_on_one_checkpoint_is_refused_at_its_start() {
    let desk = desk();
    let mut first = start(&desk, &format!("{TRAIN} --steps 1000000000 --checkpoint saved"));
    let mut names = vec!["saved", "./saved"];
    #[cfg(unix)]
    names.extend(std::os::unix::fs::symlink("saved", desk.path("link")).ok().map(|()| "link"));
    let seconds = names.iter().map(|name| {
        let arguments = format!("train model.onnx --data data.npz --out second.onnx --checkpoint {name}");
        assert_cmd::cargo::cargo_bin_cmd!("popfit")
            .current_dir(desk.0.path())
            .args(arguments.split(' '))
            .output()
    });
    let (seconds, is_running) = (seconds.collect::<Vec<_>>(), first.try_wait().unwrap().is_none());
    first.kill().and_then(|()| first.wait()).unwrap();
    for second in seconds.into_iter().map(Result::unwrap) {
        assert!(
            String::from_utf8_lossy(&second.stderr).contains("is in use by another trainer"),
            "{second:?}"
        );
        assert!(second.status.code() == Some(1) && second.stdout.is_empty());
    }
    assert!(is_running && !desk.path("second.onnx").exists());

    // A trainer that was killed holds nothing.
    desk.json(&format!("{TRAIN} --checkpoint saved"));
    assert!(desk.listing().iter().all(|name| !name.starts_with('.')));
}

#[cfg(unix)]
#[test]
fn under_nohup_a_hang_up_does_not_stop_the_run() {
    use crate::train::{send, started};
    let desk = desk();
    let child =
        started(&mut desk.shell(&format!("trap '' HUP; exec \"$0\" {TRAIN} --steps 500 --checkpoint saved")));
    send("HUP", &child);
    assert!(child.wait_with_output().unwrap().status.success() && desk.path("trained.onnx").exists());
}

#[test]
fn a_diverging_run_never_replaces_the_last_usable_checkpoint() {
    // The huge weights are still finite at first, and some of these runs never leave them.
    for (optimizer, rest) in [
        ("sgd", "--lr 1e4 --steps 60 --checkpoint-every 1"),
        ("sgd", "--lr 1e30 --steps 21"),
        ("sgd", "--lr 1e6 --steps 21 --batch 1"),
        ("sgd", "--lr 1e6 --steps 60 --batch 1 --checkpoint-every 1"),
        ("sgd", "--lr 30 --steps 60 --checkpoint-every 3"),
        ("sgd", "--lr 0.3 --steps 60 --checkpoint-every 10"),
        ("adamw", "--lr 10 --steps 21"),
        ("adamw", "--lr 10 --steps 25 --checkpoint-every 1"),
        ("adamw", "--lr 1000 --steps 60 --checkpoint-every 1"),
    ] {
        let (desk, command) = (desk(), format!("{TRAIN} --optimizer {optimizer} --checkpoint saved"));
        desk.json(&format!("{command} --steps 20"));
        let good = desk.read("saved");
        let (_, message) = desk.popfit(&format!("{command} {rest}"), 1);
        assert!(
            message.contains("saved still holds step 20") && desk.read("saved") == good,
            "{rest}: {message}"
        );
    }
}

#[test]
fn a_run_that_diverges_slowly_leaves_a_checkpoint_that_can_be_trained_on() {
    let (desk, command) = (desk(), format!("{TRAIN} --batch 50 --checkpoint saved --checkpoint-every 1"));
    let first = losses(&desk.json(&format!("{TRAIN} --batch 50")))[0];
    desk.popfit(&format!("{command} --lr 0.01 --momentum 1.5 --steps 300"), 1);
    let (_, message) = desk.popfit(&format!("{command} --momentum 0.5 --steps 0"), 1);
    let step: u32 = message.split([' ', ',']).find_map(|word| word.parse().ok()).unwrap();
    let resumed = losses(&desk.json(&format!("{command} --momentum 0.5 --lr 0 --steps {}", step + 1)));
    assert!(step > 1 && resumed[0] < 100.0 * first, "{step} {resumed:?}");
}

#[test]
fn a_model_that_has_learned_is_not_replaced_by_one_that_is_back_at_chance() {
    let desk = desk();
    let [model, data] = ["model.onnx", "inverted.npz"]
        .map(|name| concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/digits/").to_owned() + name);
    desk.write("digits.onnx", std::fs::read(model).unwrap());
    desk.write("digits.npz", std::fs::read(data).unwrap());
    let command =
        "train digits.onnx --data digits.npz --out out.onnx --optimizer adamw --threads 1 --checkpoint saved";
    desk.json(&format!("{command} --lr 0.01 --steps 300"));
    let good = desk.read("saved");
    for rest in ["--lr 1 --steps 301", "--lr 10 --steps 400", "--lr 0.3 --steps 700"] {
        let (_, message) = desk.popfit(&format!("{command} {rest}"), 1);
        assert!(message.contains("still holds step 300") && desk.read("saved") == good, "{rest}: {message}");
    }
}
