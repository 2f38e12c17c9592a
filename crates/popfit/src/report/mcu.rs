//! What a plan for a microcontroller adds to a report.

use std::fmt::{self, Formatter};

use mcu_backend::{Port, Program};
use serde_json::{Value, json};

use crate::text::{escape_name, format_size};

/// The most layers that the text names.
const LISTED: usize = 4;

fn instructions(program: &Program) -> u64 {
    program.steps().iter().map(|step| step.instructions).sum()
}

fn float_nodes(program: &Program) -> Vec<&str> {
    let mut nodes =
        Vec::from_iter(program.layers().iter().filter(|layer| layer.has_floats).map(|layer| &*layer.node));
    nodes.dedup();
    nodes
}

pub(super) fn add_json(report: &mut Value, program: &Program) {
    let (stack, code) = (program.estimated_stack_bytes(), program.estimated_code_bytes());
    report["estimated_ram_bytes"] = (program.arena_bytes() + stack).into();
    report["estimated_stack_bytes"] = stack.into();
    report["estimated_flash_bytes"] = (program.weight_bytes() + code).into();
    report["estimated_code_bytes"] = code.into();
    report["estimated_instructions"] = instructions(program).into();
    for (key, ports) in [("inputs", program.inputs()), ("outputs", program.outputs())] {
        let port = |Port { name, ty, bytes, is_state, .. }: &Port| json!({ "name": name, "dtype": ty.dtype.to_string(), "shape": ty.shape[..], "offset": bytes.start, "is_state": is_state });
        report[key] = ports.iter().map(port).collect();
    }
    report["float_nodes"] = json!(float_nodes(program));
}

/// One line each for RAM, stack and flash.
pub(super) fn write_totals(text: &mut Formatter<'_>, program: &Program) -> fmt::Result {
    let (arena, stack, weights, code) = (
        program.arena_bytes(),
        program.estimated_stack_bytes(),
        program.weight_bytes(),
        program.estimated_code_bytes(),
    );
    writeln!(text, "RAM   {:>12}  (an arena of {arena} bytes)", format_size(arena))?;
    writeln!(text, "stack {:>12}  (at most, estimated)", format_size(stack))?;
    writeln!(
        text,
        "flash {:>12}  ({weights} bytes of weights, and an estimated {code} of code)",
        format_size(weights + code)
    )?;
    writeln!(text, "a run takes an estimated {} instructions on a Cortex-M4", instructions(program))?;
    let nodes = float_nodes(program);
    let listed = Vec::from_iter(nodes.iter().take(LISTED).map(|node| escape_name(node))).join(", ");
    match nodes.len() {
        0 => writeln!(text, "it computes with integers only"),
        count => writeln!(
            text,
            "{count} nodes compute with floats: {listed}{}",
            if count > LISTED { ", ..." } else { "" }
        ),
    }
}
