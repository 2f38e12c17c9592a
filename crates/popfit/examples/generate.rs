//! Generates text with distilgpt2, whose cache of keys and values stays in place in the arena.
//!
//! ```sh
//! python examples/generate/export.py target/distilgpt2
//! cargo run --release --example generate target/distilgpt2
//! ```

use std::error::Error;
use std::path::PathBuf;
use std::time::Instant;

use popfit::{Instance, Model, Options};
use serde_json::{Value, from_value};

/// Feeds tokens that start at `position`, and gives the likeliest next one.
fn step(instance: &mut Instance<'_>, tokens: &[i64], position: usize) -> Result<i64, Box<dyn Error>> {
    instance.set_input("tokens", tokens)?;
    instance
        .input_mut::<i64>("positions")?
        .iter_mut()
        .zip(position as i64..)
        .for_each(|(slot, at)| *slot = at);
    instance.run()?;
    let scored = (0..).zip(instance.output::<f32>("logits")?);
    Ok(scored.max_by(|(_, a), (_, b)| a.total_cmp(b)).ok_or("there are no logits")?.0)
}

fn main() -> Result<(), Box<dyn Error>> {
    let folder = PathBuf::from(std::env::args_os().nth(1).ok_or("give the folder that export.py wrote")?);
    let mut job: Value = serde_json::from_slice(&std::fs::read(folder.join("job.json"))?)?;
    let prompt: Vec<i64> = from_value(job["prompt"].take())?;
    let expected: Vec<i64> = from_value(job["expected"].take())?;
    let vocabulary: Vec<String> = from_value(job["vocabulary"].take())?;

    let model = Model::open(folder.join("model.onnx"))?;
    let slots = model.inputs().iter().filter_map(|input| input.name.strip_prefix("past."));
    let options = slots.fold(Options::default(), |options, slot| {
        options.state(format!("present.{slot}"), format!("past.{slot}"))
    });
    // The two plans share their weights, and take turns in one arena.
    let for_prompt = model.compile(&options.clone().shape("tokens", [prompt.len()]))?;
    let for_token = model.compile(&options.shape("tokens", [1]))?;

    let start = Instant::now();
    let mut instance = for_prompt.instance()?;
    let mut tokens = vec![step(&mut instance, &prompt, 0)?];
    instance.switch_to(&for_token)?;
    for done in 1..expected.len() {
        tokens.push(step(&mut instance, &tokens[done - 1..], prompt.len() + done - 1)?);
    }

    println!(
        "{}",
        prompt.iter().chain(&tokens).map(|&token| &*vocabulary[token as usize]).collect::<String>()
    );
    let cache: usize =
        for_token.inputs().filter(|(name, _)| name.starts_with("past.")).map(|(_, ty)| ty.byte_len()).sum();
    let arena = for_prompt.arena_bytes().max(for_token.arena_bytes());
    println!(
        "\n{} tokens in {:.2?}; the arena is {arena} bytes, {cache} of them the cache",
        tokens.len(),
        start.elapsed()
    );
    if tokens != expected {
        return Err(format!("PyTorch generated {expected:?}, not {tokens:?}").into());
    }
    println!("PyTorch generated the same tokens");
    Ok(())
}
