"""A session takes any shapes with no advice."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import popfit
import pytest


def test_a_stream_of_lengths_compiles_a_handful_of_times(parse):
    session = popfit.Session(
        parse("g (float[b, n] x) => (float[b] y) <int64[1] a = {1}> { y = ReduceSum<keepdims = 0>(x, a) }")
    )
    chance = np.random.default_rng(0)
    for _ in range(300):
        x = chance.random((chance.integers(1, 9), chance.integers(1, 1000)), np.float32)
        np.testing.assert_allclose(session.run({"x": x})["y"], x.sum(1), rtol=1e-4)
    assert session.compilations <= 7


def test_axes_with_one_name_may_differ_as_in_onnx_runtime(parse):
    session = popfit.Session(parse("g (float[n] a, float[n] b) => (float[n] y) { y = Concat<axis = 0>(a, b) }"))
    for first, second in [(2, 2), (3, 3), (2, 5), (7, 1), (4, 4)]:
        a, b = np.arange(first, dtype=np.float32), -np.ones(second, np.float32)
        assert session.run({"a": a, "b": b})["y"].tolist() == [*a, *b]


def test_an_input_that_decides_a_shape_may_change_with_every_run(parse):
    session = popfit.Session(
        parse("g (float[40] x, int64[1] end) => (float[n] y) <int64[1] z = {0}> { y = Slice(x, z, end) }")
    )
    x = np.arange(40, dtype=np.float32)
    for end in [*range(1, 40), -3, 2**62]:
        assert session.run({"x": x, "end": [end]})["y"].tolist() == x[:end].tolist()
    assert session.compilations <= 8


def test_a_branch_may_give_other_shapes(parse):
    session = popfit.Session(
        parse("""g (bool c, float[n] x) => (float[m] y) { y = If(c) <
            then_branch = t () => (float[m] a) { a = Concat<axis = 0>(x, x) },
            else_branch = e () => (float[m] b) { b = Neg(x) }> }""")
    )
    for length in range(1, 30):
        x = np.arange(length, dtype=np.float32)
        assert session.run({"c": length % 2 == 0, "x": x})["y"].tolist() == ([*x, *x] if length % 2 == 0 else [*-x])
    assert session.compilations <= 8


def test_a_length_that_depends_on_data_is_never_cut_short(parse):
    session = popfit.Session(
        parse(
            "g (int64[100] d) => (int64[n] y) <int64 z = {0}, int64 o = {1}> { s = ReduceSum<keepdims = 0>(d) y = Range(z, s, o) }"
        )
    )
    for each in (1, 30, 2, 700):
        assert np.array_equal(session.run({"d": np.full(100, each)})["y"], np.arange(100 * each))


def test_a_past_grows_beside_its_mask(parse):
    session = popfit.Session(
        parse(
            "g (float[n] x, float[p] past, float[t] mask) => (float[t] all, float[t] y) { all = Concat<axis = 0>(past, x) y = Mul(all, mask) }"
        )
    )
    past = np.zeros(0, np.float32)
    for new in [5, *[1] * 200]:
        outputs = session.run({"x": np.ones(new), "past": past, "mask": np.arange(len(past) + new)})
        past = outputs["all"]
        assert outputs["y"].tolist() == list(range(len(past)))
    assert session.compilations <= 5


def test_threads_share_a_session_and_keep_their_results(digits, pixels):
    session, counts = popfit.Session(digits), [1 + turn * 7 % 10 for turn in range(200)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda count: session.run({"pixels": pixels[-count:]})["digit"], counts))
    assert [own.tolist() for own in results] == [list(range(10 - count, 10)) for count in counts]


def test_a_saved_program_serves_by_its_entry_points(digits, pixels, tmp_path):
    entries = {"one": {"dims": {"batch": 1}}, "few": {"dims": {"batch": (2, 5)}}}
    popfit.Model(digits).save(tmp_path / "digits.popfit", entries=entries)
    session = popfit.Session(tmp_path / "digits.popfit")
    for count in (1, 4, 1, 5):
        assert session.run({"pixels": pixels[:count]})["digit"].tolist() == list(range(count))
    assert session.compilations == 2
    with pytest.raises(popfit.InputError, match="no entry point"):
        session.run({"pixels": pixels})


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({}, "pixels"),
        ({"pixel": np.zeros((1, 8, 8))}, "pixels"),
        ({"pixels": np.zeros((1, 8, 9))}, "pixels"),
        ({"pixels": np.full((1, 8, 8), 1e300)}, "does not fit f32"),
        ({"pixels": np.full((1, 8, 8), "a")}, "takes f32"),
        ({"pixels": [[1], [2, 3]]}, "no array"),
    ],
)
def test_a_bad_input_is_named_and_leaves_the_session_usable(digits, pixels, inputs, cause):
    session = popfit.Session(digits)
    for _ in range(2):
        with pytest.raises(popfit.InputError, match=cause):
            session.run(inputs)
        assert session.run({"pixels": pixels})["digit"].tolist() == list(range(10))


def test_types_that_numpy_lacks_cross_in_wider_ones(parse):
    session = popfit.Session(
        parse("g (bfloat16[3] x, int4[2] n) => (bfloat16[3] y, float[2] m) { y = Neg(x) m = Cast<to = 1>(n) }")
    )
    outputs = session.run({"x": [1.00390625, 1.01171875, np.inf], "n": [-8, 7]})
    assert (outputs["y"].tolist(), outputs["m"].tolist()) == ([-1.0, -1.015625, -np.inf], [-8, 7])
    with pytest.raises(popfit.InputError, match="8, which does not fit i4"):
        session.run({"x": [0, 0, 0], "n": [0, 8]})


@pytest.mark.parametrize(
    "target", ["u = Identity(s)", "z = NonZero(k) n = Shape<start = 1>(z) u = Concat<axis = 0>(n, one)"]
)
def test_a_target_that_is_read_at_run_time_still_broadcasts(parse, target):
    session = popfit.Session(
        parse(
            f"g (float[a, 3] x, int64[2] s, bool[9] k) => (float[n, 3] y) <int64[1] one = {{1}}> {{ {target} y = Expand(x, u) }}"
        )
    )
    for rows, wanted in [(2, 2), (3, 3), (4, 4), (1, 4), (3, 1), (1, 2), (4, 4)]:
        x = np.arange(3 * rows).reshape(rows, 3)
        found = session.run({"x": x, "s": [wanted, 1], "k": np.arange(9) < wanted})["y"]
        assert np.array_equal(found, x * np.ones((wanted, 1)))
    with pytest.raises(popfit.PopfitError,  match='"y"'):
        session.run({"x": np.ones((3, 3)), "s": [2, 1], "k": np.arange(9) < 2})


def test_a_long_row_and_a_long_column_get_no_plan_for_their_product(parse):
    session = popfit.Session(parse("g (float[a, b] x) => (float[a, b] y) { y = Softmax(x) }"), max_memory="64MiB")
    for shape in [(1, 200_000), (200_000, 1), *[(2, length) for length in range(1, 100)], (150_000, 1)]:
        np.testing.assert_allclose(session.run({"x": np.ones(shape)})["y"], 1 / shape[1], rtol=1e-4)
    assert session.compilations <= 8


def test_axes_that_are_sometimes_broadcast_settle(parse):
    session = popfit.Session(parse("g (float[a, b] x, float[c, d] z) => (float[e, f] y) { y = Add(x, z) }"))
    chance, counts = np.random.default_rng(0), []
    for _ in range(400):
        shape = chance.integers(2, 16, 2)
        x, z = (chance.random(np.where(chance.random(2) < 0.3, 1, shape), np.float32) for _ in range(2))
        assert np.array_equal(session.run({"x": x, "z": z})["y"], x + z)
        counts.append(session.compilations)
    assert counts[-1] - counts[200] <= 10
