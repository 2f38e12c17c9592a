//! What `popfit train` says.

use std::collections::BTreeMap;
use std::fmt::Write;

use crate::text::{escape_name, format_size};
use crate::{ParameterRole, Profile, Role, RunRecord, Score, TensorStatus, Trainer, median};
use anyhow::Result;
use serde_json::json;

use super::args::Args;
use crate::cli::output;

/// The most names in a line.
const LISTED: usize = 6;

fn listed<'a>(tensors: impl IntoIterator<Item = &'a TensorStatus>, most: usize) -> String {
    let names: Vec<_> = tensors.into_iter().map(|tensor| escape_name(&tensor.name)).collect();
    match names.split_at_checked(most) {
        Some((shown, rest)) if !rest.is_empty() => format!("{} and {} more", shown.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

/// Which tensors are trained, and why the others are not.
pub(super) fn selection(trainer: &Trainer, is_whole: bool) -> String {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for tensor in trainer.tensors() {
        groups
            .entry((tensor.role != ParameterRole::Trained, tensor.role.to_string()))
            .or_default()
            .push(tensor);
    }
    let most = if is_whole { usize::MAX } else { LISTED };
    let line = |((_, title), tensors): ((bool, String), Vec<&TensorStatus>)| {
        let numbers: usize = tensors.iter().map(|tensor| tensor.ty.shape.element_count()).sum();
        format!("{title:<10}{:>4} with {numbers} numbers: {}\n", tensors.len(), listed(tensors, most))
    };
    groups.into_iter().map(line).collect()
}

/// Says where the exported model will not train as its source would.
pub(super) fn mention_exporter(trainer: &Trainer) {
    let merged = |is_wanted: fn(ParameterRole) -> bool| {
        let merged = trainer.tensors().iter().filter(|tensor| tensor.is_merged && is_wanted(tensor.role));
        Some(listed(merged.filter(|tensor| tensor.ty.shape.element_count() > 1), LISTED))
            .filter(|names| !names.is_empty())
    };
    if let Some(names) = merged(|role| role == ParameterRole::Trained) {
        output::note(format_args!(
            "note: the exporter merged equal tensors, which will stay equal, into {names}"
        ));
    }
    if let Some(names) = merged(|role| role == ParameterRole::Constant(Role::Statistic)) {
        output::note(format_args!(
            "note: the exporter merged weights with equal statistics, so they are not trained: {names}"
        ));
    }
    for tensor in trainer.tensors().iter().filter(|tensor| tensor.role == ParameterRole::Trained) {
        if let Some(other) = &tensor.transpose_of {
            output::note(format_args!(
                "note: {:?} is the transpose of {other:?}, but is trained apart; to keep them tied, export without folding constants",
                tensor.name
            ));
        }
    }
}

/// Says where more ranks will not be faster.
pub(super) fn mention_whole_nodes(trainer: &Trainer) {
    if let Some([first, others @ ..]) =
        trainer.traffic().map(|traffic| &traffic.whole_nodes[..]).filter(|nodes| !nodes.is_empty())
    {
        output::note(format_args!(
            "note: {first:?} and {} more nodes need the whole batch, so every rank runs them whole",
            others.len()
        ));
    }
}

fn validation_json((step, score): &(u64, Score)) -> serde_json::Value {
    let mut entry = json!({ "step": step, "loss": score.loss() });
    score.accuracy().into_iter().for_each(|accuracy| entry["accuracy"] = accuracy.into());
    entry
}

/// As values of JSON, a long run's losses would take eight times their size.
#[derive(serde::Serialize)]
struct WithLosses<'a> {
    #[serde(flatten)]
    report: serde_json::Value,
    losses: &'a [f32],
}

pub(super) fn finished(args: &Args, trainer: &Trainer, record: &RunRecord) -> Result<String> {
    let (explanation, seconds) = (trainer.summary(), median(&record.seconds));
    let loss = trainer.loss().to_string();
    if args.model.json {
        let (trained, others): (Vec<_>, Vec<_>) =
            trainer.tensors().iter().partition(|tensor| tensor.role == ParameterRole::Trained);
        let others: BTreeMap<_, _> =
            others.iter().map(|tensor| (&tensor.name, tensor.role.to_string())).collect();
        let mut report = json!({
            "loss": loss,

            "resumed_steps": record.resumed_steps,
            "steps": trainer.steps(),
            "median_seconds": seconds,
            "arena_bytes": trainer.arena_bytes(),
            "optimizer_bytes": trainer.optimizer_bytes(),
            "trained": trained.iter().map(|tensor| &tensor.name).collect::<Vec<_>>(),
            "not_trained": others,
        });
        if args.validate.is_some() {
            report["validation"] = record.validation.iter().map(validation_json).collect();
        }
        if let Some(traffic) = trainer.traffic() {
            (report["ranks"], report["gradient_bytes"]) =
                (traffic.ranks.into(), traffic.gradient_bytes.into());
            (report["exchanges"], report["estimated_sent_bytes"]) =
                (traffic.exchanges.into(), traffic.sent_bytes().into());
        }
        record.profile.iter().for_each(|profile| report["profile"] = profile.to_json());
        report = output::with_simulated_figures(report, explanation);
        // Among the weights on the tiles are the optimiser's moments, which are given apart.
        report["weight_bytes"] = trainer.weight_bytes().into();
        return Ok(serde_json::to_string(&WithLosses { report, losses: &record.losses })?);
    }
    let mut text = record.profile.as_ref().map(Profile::to_string).unwrap_or_default();
    if let (Some(first), Some(last), Some(seconds)) = (record.losses.first(), record.losses.last(), seconds) {
        let (from, to, ms) = (record.resumed_steps + 1, trainer.steps(), seconds * 1e3);
        writeln!(text, "{loss} {first:.4} at step {from}, {last:.4} at step {to}; median step {ms:.3} ms")?;
    }
    if let Some((step, last)) = record.validation.last() {
        let best = record
            .validation
            .iter()
            .min_by(|a, b| a.1.loss().total_cmp(&b.1.loss()))
            .filter(|best| best.1.loss() < last.loss());
        let best = best.map(|(step, best)| format!("; it was lowest, {:.4}, at step {step}", best.loss()));
        writeln!(text, "validation {last} at step {step}{}", best.unwrap_or_default())?;
    }
    if let Some(traffic) = trainer.traffic() {
        writeln!(
            text,
            "{} ranks, each of which sends about {} in a step",
            traffic.ranks,
            format_size(traffic.sent_bytes())
        )?;
    }
    let [arena, weights, optimizer] =
        [trainer.arena_bytes(), trainer.weight_bytes(), trainer.optimizer_bytes()].map(format_size);
    writeln!(text, "arena {arena}, weights {weights}, optimiser {optimizer}")?;
    explanation.simulated_summary().iter().try_for_each(|summary| writeln!(text, "{summary}"))?;
    Ok(text + &format!("wrote {}", args.out.display()))
}
