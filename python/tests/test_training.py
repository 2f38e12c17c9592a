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
