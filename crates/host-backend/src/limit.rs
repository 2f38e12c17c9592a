//! Chooses a plan within a limit on all its memory.
//!
//! There are two ways to save: streaming weights, and splitting or recomputing for a smaller arena. Loading a byte once costs
//! less than any rewrite that saves one, so weights go first. If that is not enough, the arena shrinks too, and the plans
//! that keep and that stream the weights are compared by their estimated times.

use ops::{Graph, Signature};
use transforms::{Budget, PassLog};

use crate::{Error, Footprint, Options, cost_model};

/// About what the tables take for each further step. Pieces are not cut so small that those cost more than they save.
const STEP_BYTES: usize = 4 << 10;
const LEAST_PIECE: usize = 16 << 10;
const LARGEST_PIECE: usize = 32 << 20;
/// A piece gets 1/N of the limit.
const PIECE_SHARE: usize = 8;
/// Splits add steps, so a budget that leaves just enough for the tables may have to be lowered a few times.
const MAX_TRIES: usize = 3;

/// A plan, as this search sees it.
pub(crate) trait Candidate: Sized {
    /// Plans with the options' budget and piece, and keeps as many weights as their limit allows.
    fn plan(graph: Graph, options: &Options, log: &mut PassLog) -> Result<Self, Error>;
    /// Its memory with only the weights that cannot be streamed.
    fn least_footprint(&self) -> Footprint;
    /// The bytes of the arena that a budget does not count.
    fn learned_bytes(&self) -> usize;
    /// The time that its rewrites add as a share of the graph's, and the cost of a run's loads in bytes.
    fn costs(&self) -> [f64; 2];
}

struct Search<'a> {
    graph: &'a Graph,
    options: &'a Options,
    limit: usize,
    /// Of the whole graph, with resident weights.
    cycles: f64,
}

/// A plan with the log of the passes that made it.
type Logged<P> = (P, PassLog);

pub(crate) fn plan_within<P: Candidate>(
    graph: &Graph,
    options: &Options,
    limit: usize,
    log: &PassLog,
) -> Result<Logged<P>, Error> {
    let cycles = graph.nodes().filter_map(|(op, node)| {
        Some(cost_model::cycles(&options.machine, node.op(), &Signature::of(graph, op).ok()?) as f64)
    });
    let search = Search { graph, options, limit, cycles: cycles.sum() };
    let weights = constant_bytes(graph);
    let least_piece = (weights.saturating_mul(STEP_BYTES).isqrt()).clamp(LEAST_PIECE, LARGEST_PIECE);
    let budget = if let Budget::Bytes(bytes) = options.budget { bytes } else { usize::MAX };
    let piece = (limit.min(budget) / PIECE_SHARE).clamp(least_piece, LARGEST_PIECE);

    // Each way at the caller's budget, from the quickest.
    let mut ways = Vec::from_iter(
        (weights <= limit).then_some(None).into_iter().chain([Some(piece), Some(least_piece)]),
    );
    ways.dedup();
    let (mut too_large, mut refusal) = (Vec::new(), None);
    for piece in ways {
        match search.attempt::<P>(piece, options.budget, log) {
            Ok(found) if search.fits(&found.0) => return Ok(found),
            Ok((plan, _)) => too_large.push((piece, plan.least_footprint(), plan.learned_bytes())),
            Err(error) if least_budget(&error).is_some() => refusal = refusal.or(Some(error)),
            Err(error) => return Err(error),
        }
    }
    let Some(mut least) = too_large.iter().map(|&(_, footprint, _)| footprint).min_by_key(Footprint::total)
    else {
        return Err(refusal.expect("there is always a way"));
    };
    if options.budget != Budget::Whole {
        let shrunk = too_large
            .into_iter()
            .filter_map(|(piece, footprint, learned)| search.shrunk::<P>(piece, footprint, learned, log));
        if let Some(quickest) = shrunk.min_by(|a, b| search.time(&a.0).total_cmp(&search.time(&b.0))) {
            return Ok(quickest);
        }
    }

    // These do not depend on the limit, so every limit from the least of them up is met.
    // An op that is cut cannot be split with its neighbours, and splitting may divide its weights just as well.
    for piece in [Some(least_piece), Some(LARGEST_PIECE), None] {
        if piece.is_none() && weights >= least.total() {
            break;
        }
        let floor =
            || search.attempt::<P>(piece, Budget::Bytes(0), log).err().as_ref().and_then(least_budget);
        let floor = (options.budget != Budget::Whole).then(floor).flatten().filter(|&floor| floor <= budget);
        let min = (options.budget == Budget::FullSpeed).then_some(Budget::Min);
        for budget in [Some(options.budget), min, floor.map(Budget::Bytes)].into_iter().flatten() {
            match search.attempt::<P>(piece, budget, log) {
                Ok(found) if search.fits(&found.0) => return Ok(found),
                Ok((plan, _)) => {
                    least = std::cmp::min_by_key(least, plan.least_footprint(), Footprint::total)
                }
                Err(_) => {}
            }
        }
    }
    Err(Error::OverLimit(least))
}

fn least_budget(error: &Error) -> Option<usize> {
    if let Error::Graph(transforms::Error::OverBudget { least, .. }) = error { Some(*least) } else { None }
}

/// About the least that a graph's weights take.
fn constant_bytes(graph: &Graph) -> usize {
    let used = graph
        .tensors()
        .filter(|(_, tensor)| tensor.is_used())
        .filter_map(|(id, _)| transforms::Weight::of(graph, id).filter(|weight| weight.root == id));
    let bodies = graph.nodes().filter_map(|(_, node)| {
        if let ops::OpKind::Control(control) = node.op().kind() { Some(control.bodies()) } else { None }
    });
    // The bodies of one op often hold the same weights.
    let nested = bodies.map(|bodies| bodies.iter().map(constant_bytes).max().unwrap_or(0));
    used.map(|weight| weight.data.bytes().len()).chain(nested).fold(0, usize::saturating_add)
}

impl Search<'_> {
    fn attempt<P: Candidate>(
        &self,
        piece_bytes: Option<usize>,
        budget: Budget,
        log: &PassLog,
    ) -> Result<Logged<P>, Error> {
        let mut log = log.clone();
        Ok((
            P::plan(self.graph.clone(), &Options { piece_bytes, budget, ..self.options.clone() }, &mut log)?,
            log,
        ))
    }

    fn fits(&self, plan: &impl Candidate) -> bool {
        plan.least_footprint().total() <= self.limit
    }

    fn time(&self, plan: &impl Candidate) -> f64 {
        let [extra_time, loads] = plan.costs();
        self.cycles * extra_time + cost_model::load_cycles(&self.options.machine, loads)
    }

    /// The plan whose arena has just the room that the rest of a larger one leaves.
    fn shrunk<P: Candidate>(
        &self,
        piece: Option<usize>,
        mut last: Footprint,
        learned: usize,
        log: &PassLog,
    ) -> Option<Logged<P>> {
        for _ in 0..MAX_TRIES {
            let budget = self.limit.checked_sub(last.total() - last.arena)?.checked_sub(learned)?;
            let found = self.attempt::<P>(piece, Budget::Bytes(budget), log).ok()?;
            if self.fits(&found.0) {
                return Some(found);
            }
            last = found.0.least_footprint();
        }
        None
    }
}
