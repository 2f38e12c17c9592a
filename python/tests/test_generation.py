import json
import subprocess
import sys

import popfit
import pytest

WORDS = ["end", "a", "b", "c", "d"]
# Each token is followed by the next, and the last by the first.
DECODER = """g (int64[batch, new] input_ids, float[batch, 1, past, 1] past_0) => (float[batch, new, 5] logits, float[batch, 1, all, 1] present_0)
    <int64[2] ends = {1, 3}, int64 one = {1}, int64 five = {5}, float[2] marks = {0, 9}> {
        seen = Cast<to = 1>(input_ids)  rows = Unsqueeze(seen, ends)  present_0 = Concat<axis = 2>(past_0, rows)
        moved = Add(input_ids, one)  next = Mod(moved, five)  logits = OneHot(next, five, marks) }"""


@pytest.fixture
def folder(parse, tmp_path):
    (tmp_path / "model.onnx").write_bytes(parse(DECODER))
    words = {"type": "WordLevel", "vocab": {word: token for token, word in enumerate(WORDS)}, "unk_token": "end"}
    (tmp_path / "tokenizer.json").write_text(json.dumps({"model": words, "pre_tokenizer": {"type": "WhitespaceSplit"}}))
    (tmp_path / "config.json").write_text(json.dumps({"eos_token_id": 0}))
    (tmp_path / "chat_template.jinja").write_text("{% for m in messages %}{{ m.content }} {% endfor %}")
    return tmp_path


def test_text_comes_in_pieces(folder):
    pieces = []
    reply = popfit.Generator(folder, context=16).generate("a", max_new=2, on_text=pieces.append)
    assert (reply.tokens, reply.text, reply.stop, pieces) == ([2, 3], " b c", "max_new", [" b", " c"])
    reply = popfit.Generator(folder, context=16, tokenizer=False).generate([3])
    assert (reply.tokens, reply.text, reply.stop) == ([4, 0], None, "end")


def test_an_exception_of_the_callback_stops_a_reply(folder):
    chat = popfit.Chat(folder, context=16)
    with pytest.raises(ZeroDivisionError):
        chat.say("a", on_text=lambda _: 1 / 0)
    assert chat.say("b").text == " c d"


def test_a_callback_may_outlive_the_interpreter_or_wait_for_a_fork(folder):
    source = """
import os, queue, sys, threading, time, popfit
generator, pieces = popfit.Generator(sys.argv[1], context=2000), queue.Queue(1)
def show(piece):
    pieces.put(piece)
    while True:
        time.sleep(0.001)
threading.Thread(target=lambda: generator.generate("a", ignore_eos=True, on_text=show), daemon=True).start()
pieces.get()
if hasattr(os, "fork") and os.fork() == 0:
    os._exit(0)
"""
    subprocess.run([sys.executable, "-c", source, folder], check=True, timeout=120)
