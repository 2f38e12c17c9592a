//! Rewriting a graph until its plan fits a memory budget.
//!
//! There are three rewrites: *splitting* (tiling a chain of steps, so that the tensors inside it never exist whole),
//! *rematerialisation* (dropping a tensor and computing it again later), and *dividing the batch*. A real plan takes
//! milliseconds, which is too slow for the many thousands of candidates. So candidates are ranked by estimates, and
//! only the best few are planned.
//!
//! # How a split is chosen
//!
//! 1. **Profile** (`profile`). The graph is planned once with no rewrite. That gives its *steps* (the groups of ops
//!    that the back end fuses) in order, and the bytes that are live during and between them.
//!
//! 2. **Tile a root and fuse its producers** (`tiling`, `chain`). A *tiling* cuts one step into tiles, along an axis
//!    of its result or along its reduction axis. Each op says which box of its inputs a tile reads
//!    ([`Op::cut`](ops::Op::cut)), so the previous step can compute just that box, and so on backwards. The steps so
//!    fused are a *chain*. It ends where an op cannot be cut, or where every tile would need the same box. Where two
//!    consecutive tiles read overlapping boxes, the overlap is carried over rather than computed twice.
//!
//!    ```text
//!    whole:  x --conv--> h --conv--> y                       h is live whole
//!
//!    split:  x[0..6] --conv--> h[0..5] --conv--> y[0..4]     tile 1
//!                              h[3..5] carried over
//!            x[4..8] --conv--> h[5..8] --conv--> y[4..8]     tile 2
//!    ```
//!
//! 3. **Estimate** (`estimate`). Each prefix of a growing chain gets a peak and an added time, from its first two
//!    tiles and the back end's [`CostModel`]. The time covers the overhead of smaller ops and any copies. Chains over
//!    identical layers are estimated once (`cost_cache`), and equal ops share their tiles (`tiler`).
//!
//! 4. **Choose** (`splits`). A *segment* is a range of steps with one way to run it: as a chain, or one step left
//!    whole. Segments are the edges of a graph whose nodes are the gaps between steps. With those above a memory limit
//!    removed, the shortest path by added time is the cheapest set of splits. Choosing them all at once matters: a
//!    greedy split at the highest peak often blocks a longer and better chain.
//!
//! 5. **Plan and correct** (`emit`, `search`). The chosen chains are written into the graph, and the back end plans
//!    it. Where a segment turned out to need more than its estimate, the estimate is raised, and step 4 runs again.
//!
//! Rematerialisation (`remat`) comes before step 2. It gives several *variants* of the profile, each recomputing more
//! than the last and each with its own segments (`search_space`). Dividing the batch (`batch`) comes before step 1, and
//! starts a search of its own. `strategy` says which searches each [`Budget`] gets, and why budgets are monotone.

mod batch;
mod candidate;
mod chain;
mod cost_cache;
mod costs;
mod driver;
mod emit;
mod estimate;
mod limits;
mod planner;
mod profile;
mod progress;

mod remat;
mod report;
mod search;
mod search_space;
mod splits;
mod strategy;
mod tiler;
mod tiling;
mod weights;

pub use driver::{Budget, fit, trade_offs};
pub use planner::{CostModel, Planned, Planner, ResidentWeight};
pub use progress::{Progress, ProgressCallback};
pub use report::{FitReport, Rewrite, RewriteKind, TradeOff};
