//! Saving and resuming.

use std::fs;
use std::path::Path;

use super::*;

#[test]
fn a_resumed_run_is_the_unbroken_one_bit_for_bit() {
    let folder = tempfile::tempdir().unwrap();
    let [halfway, ours, theirs] = ["halfway", "ours", "theirs"].map(|name| folder.path().join(name));
    for optimizer in [Optimizer::sgd(0.0), Optimizer::sgd(0.9), Optimizer::adamw()] {
        let (mut unbroken, mut resumed) = (small(&classifying(optimizer)), small(&classifying(optimizer)));
        losses(&mut unbroken, 3);
        unbroken.save_checkpoint(&halfway).unwrap();
        resumed.restore_checkpoint(&halfway).unwrap();
        assert_eq!((resumed.steps(), resumed.examples()), (3, 12));
        assert_eq!(losses(&mut resumed, 3), losses(&mut unbroken, 3));
        resumed.save_checkpoint(&ours).and(unbroken.save_checkpoint(&theirs)).unwrap();
        assert_eq!(fs::read(&ours).unwrap(), fs::read(&theirs).unwrap());
    }
}

/// The two files were written by version 0.1, after two steps of the case in `formulas`. Never replace them.
#[test]
fn version_one_is_read_for_ever() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/training/version-1");
    let model = Model::open(folder.join("model.onnx")).unwrap();
    let mut trainer = model.trainer(&batches_of(4), &classifying(Optimizer::adamw())).unwrap();
    trainer.restore_checkpoint(folder.join("checkpoint.safetensors")).unwrap();
    let step = |rate| trainer.step(rate, labelled(&[0, 2, Loss::IGNORED, 1])).unwrap();
    assert_close(&[0.2, 0.05, 0.1].map(step), &[0.595179, 0.518508, 0.500668]);
}

#[test]
fn any_other_file_is_refused_and_changes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let (path, adamw) = (folder.path().join("checkpoint"), classifying(Optimizer::adamw()));
    let mut trainer = small(&adamw);
    losses(&mut trainer, 2);
    trainer.save_checkpoint(&path).unwrap();

    let mut other = model(&SMALL.replace("0.9", "0.8")).trainer(&batches_of(4), &adamw).unwrap();
    assert_refused(other.restore_checkpoint(&path), "a checkpoint of another model");
    assert_refused(small(&classifying(Optimizer::sgd(0.9))).restore_checkpoint(&path), "holds \"exp_avg/b\"");
    assert_refused(small(&adamw.clone().freeze("v")).restore_checkpoint(&path), "holds \"exp_avg/v\"");

    let (good, mut fresh) = (fs::read(&path).unwrap(), small(&adamw));
    let mut restore = |bytes: &[u8]| {
        fs::write(&path, bytes).unwrap();
        fresh.restore_checkpoint(&path)
    };
    for position in 0..good.len() {
        let mut flipped = good.clone();
        flipped[position] ^= 1;
        assert!(restore(&flipped).is_err() && restore(&good[..position]).is_err(), "{position}");
    }
    let version = good.windows(13).position(|text| text == br#""version":"1""#).unwrap();
    assert_refused(restore(&[&good[..version + 11], b"2", &good[version + 12..]].concat()), "a newer popfit");
    assert_eq!(losses(&mut fresh, 2), losses(&mut small(&adamw), 2));
}

#[test]
fn what_is_not_finite_is_never_saved_and_a_checkpoint_mends_it() {
    let folder = tempfile::tempdir().unwrap();
    let (path, mut trainer) = (folder.path().join("checkpoint"), small(&classifying(Optimizer::sgd(0.9))));
    trainer.save_checkpoint(&path).unwrap();
    let (good, expected) = (fs::read(&path).unwrap(), losses(&mut trainer, 2));
    let poisoned = |with: f32| {
        move |batch: &mut Batch<'_>| {
            batch.set_input("x", &[with, 0.0].repeat(4)).and(batch.set_input("labels", &LABELS))
        }
    };

    // The tanh keeps this loss finite, but not the gradient.
    assert!(trainer.step(0.1, poisoned(f32::INFINITY)).unwrap().is_finite());
    assert_refused(trainer.save_checkpoint(&path), "\"w\" is not finite after step 3");
    trainer.restore_checkpoint(&path).unwrap();

    assert_refused(trainer.step(0.1, poisoned(f32::NAN)), "the loss is NaN at step 1");
    assert_refused(trainer.step(0.1, labelled(&LABELS)), "corrupted");
    assert_refused(trainer.save_checkpoint(&path), "corrupted");
    assert_refused(trainer.save_model(folder.path().join("trained.onnx")), "corrupted");
    assert_eq!((fs::read(&path).unwrap(), fs::read_dir(&folder).unwrap().count()), (good, 1));
    trainer.restore_checkpoint(&path).unwrap();
    assert_eq!(losses(&mut trainer, 2), expected);
}

#[test]
fn random_ops_go_on_where_they_stopped() {
    let (folder, model) =
        (tempfile::tempdir().unwrap(), ending_in("noise = RandomNormalLike(z)  y = Add(z, noise)"));
    let start = || model.trainer(&batches_of(4), &classifying(Optimizer::sgd(0.0))).unwrap();
    let (mut first, mut second, path) = (start(), start(), folder.path().join("checkpoint"));
    assert!(first.inputs().map(|(name, _)| name).eq(["x", "labels"]));
    losses(&mut first, 2);
    first.save_checkpoint(&path).and_then(|()| second.restore_checkpoint(&path)).unwrap();
    assert_eq!(losses(&mut second, 2), losses(&mut first, 2));
}
