//! What can be refused before anything is built: missing ops, recursion, and too many nodes.

use std::collections::BTreeSet;

use ops::{OpName, Registry};
use rustc_hash::FxHashMap;

use crate::block::Block;
use crate::contents::{Callee, Contents, Function, Opsets};
use crate::{Error, limits};

/// An op that only a subgraph uses is not refused here, since that may be a branch that is never taken.
///
/// Says whether the model has a random op.
pub(super) fn survey(contents: &Contents, registry: &Registry) -> Result<bool, Error> {
    let mut survey = Survey {
        contents,
        registry,
        missing: BTreeSet::new(),
        functions: FxHashMap::default(),
        is_random: false,
    };
    if survey.visit(&contents.main, &contents.opsets, 0)?.lacks_op {
        return Err(Error::MissingOps(survey.missing.into_iter().collect()));
    }
    Ok(survey.is_random)
}

struct Survey<'a> {
    contents: &'a Contents,
    registry: &'a Registry,
    missing: BTreeSet<OpName>,
    is_random: bool,
    /// `None` while the function is being visited.
    functions: FxHashMap<*const Function, Option<Findings>>,
}

#[derive(Clone, Copy, Default)]
struct Findings {
    nodes: usize,
    lacks_op: bool,
}

impl Survey<'_> {
    fn visit(&mut self, block: &Block, opsets: &Opsets, depth: usize) -> Result<Findings, Error> {
        limits::check_nesting(depth)?;
        let mut all = Findings { nodes: block.nodes.len(), lacks_op: false };
        for node in &block.nodes {
            match self.contents.callee(&node.proto, opsets, self.registry)? {
                Callee::Op(op) if self.registry.contains(&op) => self.is_random |= op.is_random(),
                Callee::Op(op) => {
                    self.missing.insert(op);
                    all.lacks_op = true;
                }
                Callee::Function(function) => {
                    let inner = self.visit_function(function, depth + 1)?;
                    all.nodes += inner.nodes;
                    all.lacks_op |= inner.lacks_op;
                }
            }
            for (_, graph) in &node.graphs {
                all.nodes += self.visit(graph, opsets, depth + 1)?.nodes;
            }
            limits::check_nodes(all.nodes)?;
        }
        Ok(all)
    }

    fn visit_function(&mut self, function: &Function, depth: usize) -> Result<Findings, Error> {
        let key = std::ptr::from_ref(function);
        if let Some(&known) = self.functions.get(&key) {
            return known
                .ok_or_else(|| Error::Malformed(format!("function {:?} calls itself", function.name)));
        }
        self.functions.insert(key, None);
        let findings = self.visit(&function.body, &function.opsets, depth)?;
        self.functions.insert(key, Some(findings));
        Ok(findings)
    }
}
