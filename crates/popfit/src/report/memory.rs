//! The whole of a plan's memory, and its weights, as text and as JSON.

use std::fmt::{self, Formatter};

use serde_json::{Value, json};

use crate::text::{escape_name, format_size};
use crate::{Explanation, WeightGroup};

/// The most groups of weights that the text lists.
const LISTED: usize = 8;

pub(super) fn write_text(text: &mut Formatter<'_>, plan: &Explanation) -> fmt::Result {
    let holder = if plan.memory.process > 0 { "the process" } else { "the model" };
    let limit =
        plan.memory_limit.map_or(String::new(), |limit| format!(", of a limit of {}", format_size(limit)));
    writeln!(text, "\nIn all {holder} takes at most about {}{limit}:", format_size(plan.memory.total()))?;
    for (name, bytes) in plan.memory.parts().into_iter().filter(|&(_, bytes)| bytes > 0) {
        writeln!(text, "{:>20}  {name}", format_size(bytes))?;
    }
    for (title, groups) in [("kind", &plan.weights_by_kind), ("layer", &plan.weights_by_layer)] {
        if groups.is_empty() {
            continue;
        }
        writeln!(text, "\n{:>20}{:>12}{:>7}  weights by {title}", "resident", "streamed", "nodes")?;
        let (listed, rest) = groups.split_at(groups.len().min(LISTED));
        let sum = |part: fn(&WeightGroup) -> usize| rest.iter().map(part).fold(0, usize::saturating_add);
        let others = WeightGroup {
            name: format!("{} more groups, which --json lists", rest.len()),
            nodes: sum(|group| group.nodes),
            resident_bytes: sum(|group| group.resident_bytes),
            streamed_bytes: sum(|group| group.streamed_bytes),
        };
        for WeightGroup { name, nodes, resident_bytes, streamed_bytes } in
            listed.iter().chain((!rest.is_empty()).then_some(&others))
        {
            let [resident, streamed] = [resident_bytes, streamed_bytes]
                .map(|&bytes| if bytes > 0 { format_size(bytes) } else { "-".into() });
            writeln!(text, "{resident:>20}{streamed:>12}{nodes:>7}  {}", escape_name(name))?;
        }
    }
    Ok(())
}

pub(super) fn add_json(report: &mut Value, plan: &Explanation) {
    let memory = &plan.memory;
    report["memory"] = json!({
        "limit_bytes": plan.memory_limit,
        "total_bytes": memory.total(),
        "arena_bytes": memory.arena,
        "resident_weight_bytes": memory.resident_weights,
        "table_bytes": memory.tables,
        "buffer_bytes": memory.buffers,
        "process_bytes": memory.process,
    });
    report["streamed_weight_bytes"] = plan.streamed_weight_bytes().into();
    (report["weights_by_kind"], report["weights_by_layer"]) =
        (json!(plan.weights_by_kind), json!(plan.weights_by_layer));
}
