"""Options, plans, and arrays in the arena."""

import gc

import numpy as np
import popfit
import pytest


def test_a_budget_and_a_limit_are_kept_or_refused(digits, pixels):
    model = popfit.Model(digits)
    whole = model.compile(dims={"batch": 256})
    assert (
        model.compile(dims={"batch": 256}, budget=whole.arena_bytes * 3 // 4).arena_bytes <= whole.arena_bytes * 3 // 4
    )
    limited = model.compile(dims={"batch": range(1, 11)}, max_memory="96KiB")
    assert limited.inputs == {"pixels": popfit.Port("f32", ((1, 10), 8, 8))}
    assert limited.plan().to_dict()["memory"]["total_bytes"] <= 96 << 10
    assert limited.instance().run({"pixels": pixels[:3]})["digit"].tolist() == [0, 1, 2]
    with pytest.raises(popfit.PopfitError, match="the least is"):
        model.compile(dims={"batch": 1}, max_memory=100)


@pytest.mark.parametrize(
    ("options", "kind", "cause"),
    [
        ({}, popfit.InputError, "batch"),
        ({"dim": {"batch": 1}}, TypeError, "no option 'dim'"),
        ({"dims": {"batch": (3, 1)}}, ValueError, "batch"),
        ({"dims": {"batch": 1}, "threads": 0}, ValueError, "threads"),
        ({"dims": {"batch": 1}, "budget": "much"}, ValueError, "much"),
    ],
)
def test_a_bad_option_is_named(digits, options, kind, cause):
    with pytest.raises(kind, match=cause):
        popfit.Model(digits).compile(**options)


def test_a_bad_file_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="missing.onnx"):
        popfit.Model(tmp_path / "missing.onnx")
    with pytest.raises(popfit.ModelError):
        popfit.Model(b"no model")


def test_a_plan_shows_in_a_notebook_and_names_stay_text(parse):
    plan = popfit.Model(parse('g (float[4] "<b>x") => (float[4] y) { y = Neg("<b>x") }')).plan()
    assert plan.arena_bytes > 0 and "arena" in repr(plan)
    assert plan._repr_html_().count("<") == 2 and "<b>x" not in plan.to_html()


def test_no_run_changes_an_output_that_is_still_held(parse):
    instance = popfit.Model(parse("g (float[100] x) => (float[100] y) { y = Neg(x) }")).compile().instance()
    held = []
    for number in range(5):
        instance.input("x")[:] = number
        instance.run(outputs=[])
        held.append(instance.output("y"))
    assert not any(own.flags.owndata or own.flags.writeable for own in held)
    del instance
    gc.collect()
    assert [own.tolist() for own in held] == [[-number] * 100 for number in range(5)]


def test_an_arena_is_reused_once_its_arrays_are_gone(parse):
    instance = popfit.Model(parse("g (float[100] x) => (float[100] y) { y = Neg(x) }")).compile().instance()
    assert len({(instance.run({"x": np.ones(100)}), instance.output("y").ctypes.data)[1] for _ in range(4)}) == 1


def test_an_old_input_array_cannot_change_an_output_or_a_state(parse):
    model = popfit.Model(parse("g (float[9] x, float[9] s) => (float[9] t, float[9] y) { t = Add(x, s) y = Neg(t) }"))
    instance = model.compile(states={"t": "s"}).instance()
    old = instance.input("x")
    old[:] = 1
    assert list(instance.run()) == ["y"]
    output = instance.output("y")
    old[:] = 100
    assert output.tolist() == [-1] * 9 and instance.run({"x": np.ones(9)})["y"].tolist() == [-2] * 9
    instance.reset_states()
    assert instance.run({"x": np.ones(9)}, "t")["t"].tolist() == [1] * 9


def test_a_run_needs_its_inputs_again(digits, pixels):
    instance = popfit.Model(digits).compile(values={"pixels": pixels}).instance()
    with pytest.raises(popfit.PopfitError, match="no outputs"):
        instance.output("digit")
    instance.run({"pixels": pixels})
    with pytest.raises(popfit.InputError, match="pixels"):
        instance.run()
