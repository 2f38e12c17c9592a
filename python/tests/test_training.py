import numpy as np
import popfit
import pytest


def test_a_step_of_sgd_follows_the_gradient(parse):
    model = parse("g (float[n, 2] x) => (float[n, 1] y) <float[2, 1] w = {1, 2}> { y = MatMul(x, w) }")
    batch = {"x": [[1, 0], [0, 1]], "labels": [[0.0], [0.0]]}
    trainer = popfit.Trainer(model, batch)
    assert (trainer.trained, trainer.step(batch, 0.5)) == (["w"], 2.5)
    assert trainer.weight("w").tolist() == [[0.5], [1.0]]
    with pytest.raises(popfit.InputError, match="in each batch"):
        trainer.step({**batch, "x": [[1, 0]]})
    with pytest.raises(popfit.InputError, match="labels"):
        trainer.step({"x": batch["x"]})
    assert trainer.steps == 1


def test_training_resumes_and_writes_a_model(digits, pixels, tmp_path):
    batch = {"pixels": pixels, "labels": np.arange(10)[::-1]}
    first, second = (popfit.Trainer(digits, batch, optimizer="adamw") for _ in range(2))
    for _ in range(60):
        first.step(batch, 0.01)
    first.save_checkpoint(tmp_path / "run.ckpt")
    second.restore_checkpoint(tmp_path / "run.ckpt")
    assert (second.steps, second.step(batch)) == (60, first.step(batch))
    second.save(tmp_path / "new.onnx")
    assert popfit.Session(tmp_path / "new.onnx").run({"pixels": pixels})["digit"].tolist() == batch["labels"].tolist()


def test_lora_with_binary_labels_is_scored_and_saved(parse, tmp_path):
    model = parse("g (float[n, 2] x) => (float[n, 2] y) <float[2, 2] w = {1, -1, -1, 1}> { y = MatMul(x, w) }")
    batch = {"x": [[1, 0], [0, 1]], "labels": [[0, 1], [1, 0]]}
    trainer = popfit.Trainer(model, batch, loss="bce", optimizer="adamw", lora=1, clip_norm=1, validating=True)
    assert trainer.evaluate(batch) == (pytest.approx(np.log1p(np.e)), 0)
    for _ in range(100):
        trainer.step(batch, 0.1)
    assert (sorted(trainer.trained), trainer.evaluate(batch)[1]) == (["w.lora_A", "w.lora_B"], 1)
    trainer.save_adapters(tmp_path / "adapters.safetensors")
    assert b"w.lora_A" in (tmp_path / "adapters.safetensors").read_bytes()
