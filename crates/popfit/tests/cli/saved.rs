//! `compile`, and `--max-memory`.

use popfit::SimdLevel;

use crate::desk::Desk;
use crate::train;

#[test]
fn a_saved_program_stands_in_for_its_model() {
    let desk = train::desk();
    let report = desk.json("compile model.onnx --dim batch=1..10 --out model.popfit");
    let plan = desk.json("plan model.onnx --dim batch=1..10");
    assert_eq!(
        (&report["arena_bytes"], &report["weight_bytes"]),
        (&plan["arena_bytes"], &plan["weight_bytes"])
    );
    std::fs::remove_file(desk.path("model.onnx")).unwrap();

    assert_eq!(desk.json("plan model.popfit"), plan);
    desk.popfit("plan model.popfit --html plan.html", 0);
    desk.prints("run model.popfit --inputs samples.npz --threads 1", "digit: i64[10] = 0 1 2 3 4 5 6 7 8 9");
    assert_eq!(
        desk.json("bench model.popfit --runs 1 --profile")["profile"].as_array().unwrap().len() as u64,
        plan["steps"]
    );
    desk.refuses("run model.popfit --dim batch=2", "cannot be planned for shapes");
    desk.refuses("run model.popfit --reference", "cannot be interpreted");
    desk.refuses("train model.popfit --data data.npz --out new.onnx", "cannot be trained");
    desk.refuses("generate model.popfit --prompt-ids 1", "not compiled from a language model");
    desk.refuses("compile model.popfit --out model.popfit", "would replace");
}

#[test]
fn an_entry_point_is_chosen_by_name_or_by_the_inputs() {
    let desk = Desk::new();
    let report =
        desk.json("compile model.onnx --entry one:batch=1 --entry many:batch=2..10 --out model.popfit");
    assert_eq!(
        desk.json("run model.popfit --inputs samples.npz")["arena_bytes"],
        report["entries"][1]["arena_bytes"]
    );
    assert_eq!(desk.json("run model.popfit --entry one")["arena_bytes"], report["entries"][0]["arena_bytes"]);
    desk.refuses("run model.popfit --entry few", "no entry point \"few\"");
    desk.refuses("run model.onnx --dim batch=1 --entry one", "only a saved program has entry points");
    desk.refuses("compile model.onnx --entry batch=1 --out other.popfit", "needs a name first");
}

#[test]
fn a_program_for_another_processor_is_refused_with_a_command_that_suits() {
    let (desk, other) =
        (Desk::new(), SimdLevel::ALL.into_iter().find(|level| !level.is_available()).unwrap());
    desk.popfit(&format!("compile model.onnx --dim batch=10 --simd {other} --out model.popfit"), 0);
    let (_, refusal) = desk.popfit("run model.popfit --inputs samples.npz", 1);
    let command = refusal.trim().split_once(": popfit ").unwrap().1;
    assert!(desk.shell(&format!("\"$0\" {command}")).output().unwrap().status.success());
    desk.prints(
        &format!("run model.{}.popfit --inputs samples.npz", SimdLevel::detect()),
        "digit: i64[10] = 0 1 2 3 4 5 6 7 8 9",
    );
}

/// The limit that a command's refusal names, and all of that.
fn least(desk: &Desk, command: &str) -> (u64, String) {
    let (_, refusal) = desk.popfit(&format!("{command} --max-memory 1MB"), 1);
    (
        refusal.split_once("the least is ").expect(&refusal).1.split(' ').next().unwrap().parse().unwrap(),
        refusal,
    )
}

/// Has `large.onnx`, whose layers of 4 MiB each lie between the digits' pixels and their classes.
fn large_desk(count: usize) -> Desk {
    let desk = train::desk();
    let layers = Vec::from_iter(
        (0..count).map(|at| format!("m{at} = MatMul(x{at}, w{at})  x{} = Tanh(m{at})", at + 1)),
    )
    .join("  ");
    let weights =
        Vec::from_iter((0..count).map(|at| format!("float[1024, 1024] w{at} = {{...}}"))).join(", ");
    desk.model("large.onnx", &format!(
        "g (float[batch, 8, 8] pixels) => (y) <float[64, 1024] stem = {{...}}, {weights}, float[1024, 10] head = {{...}}> {{
            flat = Flatten(pixels)  x0 = MatMul(flat, stem)  {layers}  y = MatMul(x{count}, head) }}"
    ));
    desk
}

#[cfg(target_os = "linux")]
#[test]
fn the_process_keeps_to_its_limit_or_is_refused_with_the_least() {
    let desk = large_desk(16);
    let (least, refusal) = least(&desk, "plan large.onnx --dim batch=4");
    assert!(
        refusal.contains("arena") && refusal.contains("code and stacks") && least < 32 << 20,
        "{refusal}"
    );
    desk.refuses(
        &format!("compile large.onnx --dim batch=4 --max-memory {} --out large.popfit", least - 200_000),
        "cannot be met",
    );

    let expected = desk.json("run large.onnx --dim batch=4")["outputs"].clone();
    desk.popfit(&format!("compile large.onnx --dim batch=4 --max-memory {least} --out large.popfit"), 0);
    assert_eq!(desk.json("run large.popfit")["outputs"], expected);
    let peak = |arguments: &str| {
        desk.json(&format!("bench {arguments} --runs 1"))["peak_resident_bytes"].as_u64().unwrap()
    };
    assert!(peak("large.popfit") <= least);
    assert!(
        peak("large.onnx --dim batch=4 --max-memory 48MiB") <= 48 << 20
            && peak("large.onnx --dim batch=4") > 64 << 20
    );

    let plan = desk.json("plan large.popfit");
    assert_eq!(
        (&plan["memory"]["limit_bytes"], &plan["weights_by_kind"][0]["name"]),
        (&least.into(), &"MatMul f32".into())
    );
    assert_eq!(plan["weights_by_layer"][0]["nodes"], 16);
}

#[cfg(target_os = "linux")]
#[test]
fn a_model_that_takes_more_to_compile_than_to_run_must_be_compiled_first() {
    let desk = Desk::new();
    // Folding holds the whole table, of which a run reads one row.
    desk.model("folded.onnx", "g (int64[1] id) => (y) <float[4096, 1] a = {...}, float[1, 3072] b = {...}> { t = Add(a, b)  y = Gather(t, id) }");
    desk.refuses("run folded.onnx --max-memory 40MiB", "compile it first");
    desk.popfit("compile folded.onnx --max-memory 40MiB --out folded.popfit", 0);
    assert!(desk.json("bench folded.popfit")["peak_resident_bytes"].as_u64().unwrap() <= 40 << 20);
}

#[test]
fn frozen_weights_are_streamed_in_training() {
    let (desk, command) =
        (large_desk(12), "train large.onnx --data data.npz --out new.onnx --batch 5 --steps 2 --lr 1e-6");
    let losses = |limit: &str| train::losses(&desk.json(&format!("{command} --freeze w*{limit}")));
    assert_eq!(losses(" --max-memory 48MiB"), losses(""));
    desk.refuses(&format!("{command} --max-memory 48MiB"), "limit of 50331648 bytes");
}

#[cfg(target_os = "linux")]
#[test]
fn the_least_that_is_named_for_a_model_has_room_to_compile_it() {
    let (desk, command) = (large_desk(4), "bench large.onnx --dim batch=4 --runs 1");
    let (least, _) = least(&desk, command);
    assert!(
        desk.json(&format!("{command} --max-memory {least}"))["peak_resident_bytes"].as_u64().unwrap()
            <= least
    );
}

#[test]
fn what_is_kept_of_each_run_counts_and_nothing_else_does() {
    let desk = train::desk();
    desk.popfit("compile model.onnx --dim batch=1 --out model.popfit", 0);
    let growth = |command: &str, more: &str| {
        least(&desk, &format!("{command} {more}")).0.saturating_sub(least(&desk, command).0)
    };
    assert!(growth("bench model.popfit", "--runs 1000000") > 15_000_000);
    assert!(growth("train model.onnx --data data.npz --out new.onnx", "--steps 1000000") > 30_000_000);

    desk.model(
        "cache.onnx",
        "g (float[1] x, float[p] past) => (y, present) { present = Concat<axis = 0>(past, x)  y = Neg(x) }",
    );
    desk.popfit("compile cache.onnx --state present=past --dim p=0..4096 --out cache.popfit", 0);
    popfit::npz::write_npz(&desk.path("x.npz"), &[("x".into(), popfit::Data::vector(vec![1f32; 4000]))])
        .unwrap();
    assert!(
        least(&desk, "run cache.popfit --chunk x=0:1 --inputs x.npz").0
            < least(&desk, "run cache.popfit").0 + 200_000
    );
}

#[test]
fn the_gradients_of_a_saved_programs_outputs_are_zero_unless_given() {
    let desk = Desk::new();
    desk.model("square.onnx", "g (float[2] x) => (y) { y = Mul(x, x) }");
    desk.popfit("compile square.onnx --grad --out square.popfit", 0);
    desk.prints("run square.popfit --input x=1,2", "x.grad: f32[2] = 0.0000 0.0000");
    desk.prints("run square.popfit --input x=1,2 --input y.grad=1,1", "x.grad: f32[2] = 2.0000 4.0000");
}
