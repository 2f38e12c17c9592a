//! The back end's cost model, in the forms that the search uses.

use std::cell::RefCell;

use ir_core::{DType, OpId, TensorType};
use ops::{Graph, Signature, TiledOp, View};
use rustc_hash::FxHashMap;

use super::planner::CostModel;

pub(super) struct Costs<'a> {
    model: &'a dyn CostModel,
    /// The cycles of a copy, by its bytes.
    copies: RefCell<FxHashMap<usize, u64>>,
}

impl<'a> Costs<'a> {
    pub(super) fn new(model: &'a dyn CostModel) -> Self {
        Self { model, copies: RefCell::default() }
    }

    pub(super) fn of_op(&self, graph: &Graph, op: OpId) -> u64 {
        Signature::of(graph, op).map_or(0, |signature| self.model.cycles(graph[op].op(), &signature))
    }

    pub(super) fn of_tile(&self, tile: &TiledOp, whole: &Signature<'_>) -> u64 {
        let types = tile.input_types(whole);
        Signature::infer(&*tile.op, &types).map_or(0, |signature| self.model.cycles(&tile.op, &signature))
    }

    pub(super) fn of_copy(&self, bytes: usize) -> u64 {
        *self.copies.borrow_mut().entry(bytes).or_insert_with(|| {
            let ty = TensorType::new(DType::U8, [bytes]);
            let signature = Signature::infer(&View::Copy, [&ty]);
            signature.map_or(0, |signature| self.model.cycles(&View::Copy.into(), &signature))
        })
    }
}
