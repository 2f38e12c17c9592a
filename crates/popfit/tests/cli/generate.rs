//! `generate`, on a decoder whose next token follows from all the tokens before it.

use serde_json::json;

use crate::desk::Desk;

const WORDS: [&str; 7] = ["end", "a", "b", "c", "d", "user", "assistant"];

/// The next token is the sum of those so far and of the last position, modulo seven.
const DECODER: &str = "decoder (int64[batch, new] input_ids, int64[batch, total] attention_mask, int64[batch, new] position_ids,
        float[batch, 1, past_length, 1] past_0) => (logits, present_0)
    <int64[2] ends = {1, 3}, int64 seven = {7}, float[2] marks = {0, 2}> {
        seen = Cast<to = 1>(input_ids)  rows = Unsqueeze(seen, ends)  present_0 = Concat<axis = 2>(past_0, rows)
        kept = Squeeze(present_0, ends)  mask = Cast<to = 1>(attention_mask)  masked = Mul(kept, mask)  sum = ReduceSum(masked)
        whole = Cast<to = 7>(sum)  moved = Add(whole, position_ids)  next = Mod(moved, seven)  logits = OneHot(next, seven, marks) }";

fn desk() -> Desk {
    let desk = Desk::new();
    desk.model("model.onnx", DECODER);
    let vocab: serde_json::Map<_, _> =
        WORDS.iter().zip(0..).map(|(&word, token)| (word.into(), token.into())).collect();
    let tokenizer = json!({
        "model": { "type": "WordLevel", "vocab": vocab, "unk_token": "end" },
        "pre_tokenizer": { "type": "WhitespaceSplit" },
        "truncation": { "max_length": 1, "strategy": "LongestFirst", "stride": 0 },
    });
    desk.write("tokenizer.json", tokenizer.to_string());
    desk.write("config.json", json!({ "eos_token_id": [0], "max_position_embeddings": 400 }).to_string());
    desk
}

fn continued(prompt: &[usize], count: usize) -> Vec<usize> {
    let mut all = prompt.to_vec();
    (0..count).for_each(|_| all.push((all.iter().sum::<usize>() + all.len() - 1) % 7));
    all.split_off(prompt.len())
}

#[test]
fn a_prompt_of_several_chunks_is_continued() {
    let (desk, prompt) = (desk(), (0..300).map(|at| at * at % 7).collect::<Vec<_>>());
    let ids = prompt.iter().map(usize::to_string).collect::<Vec<_>>().join(",");
    let report = desk.json(&format!("generate . --prompt-ids {ids} --max-new 20 --ignore-eos"));
    assert_eq!((&report["tokens"], &report["stop"]), (&json!(continued(&prompt, 20)), &json!("max_new")));
    desk.refuses(
        &format!("generate . --prompt-ids {ids} --context 300"),
        "the context of 300 tokens is full",
    );
    desk.refuses("generate . --prompt a --context 401", "from 2 to 400 tokens");
}

#[test]
fn text_is_streamed_until_it_ends_or_the_context_is_full() {
    let desk = desk();
    assert_eq!(continued(&[1], 4), [1, 3, 0, 1]);
    assert_eq!(desk.json("generate . --prompt a")["tokens"], json!([1, 3, 0]));
    let (stdout, stderr) = desk.popfit("generate model.onnx --prompt a --context 3", 0);
    assert!(stdout == " a c\n" && stderr.contains("context of 3 tokens is full"), "{stdout}{stderr}");
}

#[test]
fn sampling_repeats_with_its_seed() {
    let desk = desk();
    let drawn = |seed: u64| {
        desk.json(&format!(
            "generate . --prompt a --max-new 30 --ignore-eos --temperature 2 --top-p 0.9 --seed {seed}"
        ))["tokens"]
            .clone()
    };
    assert!(drawn(1) == drawn(1) && drawn(1) != drawn(2));
    desk.refuses("generate . --prompt a --top-p 0", "top-p must be above 0");
}

#[cfg(unix)]
#[test]
fn a_chat_keeps_its_cache_between_turns() {
    let desk = desk();
    desk.refuses("generate . --chat", "no chat template");
    // It drops the last word of each reply, so the cache must go back as well as on.
    let template = "{% for m in messages %}{{ m.role }} {{ (m.content.strip()[:-1] if m.role == 'assistant' else m.content) }} {% endfor %}assistant";
    desk.write("tokenizer_config.json", json!({ "chat_template": template }).to_string());
    let chat = |flags: &str| {
        desk.shell(&format!(
            "printf 'a b\\n\\nc\\n' | $0 generate . --chat --max-new 3 --ignore-eos --json {flags}"
        ))
        .output()
        .unwrap()
    };
    let report: serde_json::Value = serde_json::from_slice(&chat("").stdout).unwrap();
    let first = continued(&[5, 1, 2, 6], 3);
    assert_eq!(first, [3, 0, 1]);
    assert_eq!(report["replies"][0]["tokens"], json!(first));
    assert_eq!(report["replies"][1]["tokens"], json!(continued(&[5, 1, 2, 6, 3, 5, 3, 6], 3)));
    assert_eq!(report["replies"][1]["prompt_tokens"], 3);
    let full = chat("--context 8");
    assert!(
        full.status.code() == Some(1)
            && String::from_utf8_lossy(&full.stderr).contains("context of 8 tokens is full")
    );
    for (words, cause) in [(500, "or more"), (50_000, "too short for this line")] {
        desk.write("long.txt", "a ".repeat(words));
        let long = desk.shell("$0 generate . --chat --context 8 < long.txt").output().unwrap();
        assert!(String::from_utf8_lossy(&long.stderr).contains(cause), "{long:?}");
    }
}

#[test]
fn a_folder_that_is_no_decoder_says_what_it_lacks() {
    let desk = Desk::new();
    desk.refuses("generate . --prompt-ids 1 --json", "no input \"input_ids\"");
    desk.refuses("generate . --prompt a", "tokenizer.json");
    desk.write(
        "genai_config.json",
        json!({ "model": { "decoder": { "filename": "../other.onnx" } } }).to_string(),
    );
    desk.refuses("generate . --prompt-ids 1", "outside it");
}

#[test]
fn a_saved_language_model_has_its_settings_and_its_tokeniser() {
    let desk = desk();
    let plan = desk.json("plan . --context 8 --max-memory 100MiB");
    desk.popfit("compile . --context 8 --max-memory 100MiB --out model.popfit", 0);
    ["model.onnx", "tokenizer.json", "config.json"]
        .iter()
        .for_each(|file| std::fs::remove_file(desk.path(file)).unwrap());
    assert_eq!(desk.json("generate model.popfit --prompt a")["text"], " a c end");
    assert_eq!(
        desk.json("generate model.popfit --prompt-ids 1,2 --ignore-eos")["tokens"],
        json!(continued(&[1, 2], 6))
    );
    desk.refuses("generate model.popfit --prompt a --context 9", "from 2 to 8 tokens");
    desk.refuses("compile model.popfit --context 4 --out other.popfit", "another context");
    assert_eq!(plan["memory"], desk.json("plan model.popfit --context 8")["memory"]);
}
