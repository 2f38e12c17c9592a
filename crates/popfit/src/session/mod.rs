//! A model that takes any shapes, and compiles itself as it must.

mod history;
mod plan;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use ir_core::{Data, TensorType};
use onnx_io::Dim;

pub use history::Input;
use history::{History, Kind, MAX_DECIDING, Reach, Scope};
pub use plan::Outputs;
use plan::Plan;

use crate::{Compiled, Error, Model, Options};

/// The one that has gone unused for longest makes way for the next.
const MAX_PLANS: usize = 16;
/// The first bound on a length that depends on data, what it grows by when a run passes it, and the last.
const FIRST_MAX_LENGTH: usize = 256;
const MAX_LENGTH_GROWTH: usize = 4;
const LAST_MAX_LENGTH: usize = 1 << 28;

type Compiler = dyn Fn(&Arc<Model>, Options) -> Result<Compiled, Error> + Send + Sync;

/// A model that takes inputs of any shapes, from any number of threads at once, with no advice beforehand.
///
/// The first run compiles it for just its shapes. A run with others compiles it for ranges, which are widened whenever a run
/// passes them. It treats inputs that decide a shape, and lengths that depend on data, in the same way. Its plans share their
/// weights, and it keeps at most sixteen.
///
/// ```
/// use popfit::{DType, Input, Model, Options, Session};
///
/// # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))?;
/// let session = Session::new(Model::open("examples/digits/model.onnx")?, Options::default());
/// for batch in 1..=60 {
///     let (shape, bytes) = (&[batch, 8, 8], &vec![0; 256 * batch]);
///     let outputs = session.run(&[Input { name: "pixels", dtype: DType::F32, shape, bytes }])?;
///     assert_eq!(outputs.output::<i64>("digit")?.len(), batch);
/// }
/// assert_eq!(session.compilations(), 4);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Session {
    model: Arc<Model>,
    options: Options,
    compiler: Box<Compiler>,
    /// The newest first.
    plans: RwLock<Vec<Arc<Plan>>>,
    /// Held while compiling, so that threads which need the same plan wait for it.
    planning: Mutex<Planning>,
    runs: AtomicU64,
    compilations: AtomicUsize,
}

#[derive(Default)]
struct Planning {
    /// The one that was last added to comes last.
    histories: Vec<History>,
    max_length: Option<usize>,
}

impl Session {
    /// The options give the threads, the budget and so on. They should give no shapes and no states.
    ///
    /// A [saved](Model::save) program is not compiled again, and takes what its entry points do.
    pub fn new(model: impl Into<Arc<Model>>, options: Options) -> Self {
        let (plans, planning, runs, compilations) = Default::default();
        Self {
            model: model.into(),
            options,
            compiler: Box::new(|model, options| model.compile(&options)),
            plans,
            planning,
            runs,
            compilations,
        }
    }

    /// Has a function of yours call [`Model::compile`], such as one that can be [cancelled](Error::Cancelled).
    #[must_use]
    pub fn with_compiler(
        self,
        compiler: impl Fn(&Arc<Model>, Options) -> Result<Compiled, Error> + Send + Sync + 'static,
    ) -> Self {
        Self { compiler: Box::new(compiler), ..self }
    }

    /// Its model.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// How many plans it has made so far.
    pub fn compilations(&self) -> usize {
        self.compilations.load(Relaxed)
    }

    /// Runs the model, after compiling it if none of its plans takes these inputs.
    pub fn run(&self, inputs: &[Input<'_>]) -> Result<Outputs, Error> {
        let (number, mut unsuited) = (self.runs.fetch_add(1, Relaxed), Vec::new());
        loop {
            let plan =
                self.find(inputs, &unsuited).map_or_else(|| self.add_plan(inputs, &unsuited, number), Ok)?;
            match plan.run(inputs, number) {
                Err(error) if !self.model.entries().is_empty() => return Err(error),
                Err(Error::Runtime(runtime::Error::TooLong(_))) if self.lengthen(plan.max_length) => {
                    self.plans
                        .write()
                        .unwrap_or_else(PoisonError::into_inner)
                        .retain(|own| !Arc::ptr_eq(own, &plan));
                }
                // It may be only this plan's guess at how lengths are related that does not hold.
                Err(Error::Runtime(
                    runtime::Error::BadShape(_) | runtime::Error::Step { is_length: true, .. },
                )) if !plan.is_exact() => unsuited.push(plan),
                Err(Error::Runtime(runtime::Error::Step { .. })) if !plan.scope.varying.is_empty() => {
                    unsuited.push(plan)
                }
                outcome => return outcome,
            }
        }
    }

    fn find(&self, inputs: &[Input<'_>], unsuited: &[Arc<Plan>]) -> Option<Arc<Plan>> {
        let plans = self.plans.read().unwrap_or_else(PoisonError::into_inner);
        plans
            .iter()
            .find(|plan| plan.takes(inputs) && !unsuited.iter().any(|other| Arc::ptr_eq(plan, other)))
            .cloned()
    }

    /// Raises the bound on lengths above one that was too short, unless it cannot be.
    fn lengthen(&self, short: Option<usize>) -> bool {
        let Some(longer) =
            short.map(|short| short * MAX_LENGTH_GROWTH).filter(|&longer| longer <= LAST_MAX_LENGTH)
        else {
            return false;
        };
        let mut planning = self.planning.lock().unwrap_or_else(PoisonError::into_inner);
        planning.max_length = planning.max_length.max(Some(longer));
        true
    }

    fn add_plan(&self, inputs: &[Input<'_>], unsuited: &[Arc<Plan>], run: u64) -> Result<Arc<Plan>, Error> {
        let Planning { histories, max_length } =
            &mut *self.planning.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(plan) = self.find(inputs, unsuited) {
            return Ok(plan);
        }
        let inputs = &mut inputs.to_vec();
        inputs.sort_by_key(|input| input.name);
        self.check(inputs)?;
        let label = |input: &str, axis| self.label(input, axis);
        // It is a copy, so that inputs which no plan can take are not remembered.
        let extended = |kind: Kind| {
            let suited = histories
                .iter()
                .filter(|own| own.kind == kind)
                .filter_map(|own| Some((own.size_with(inputs)?, own)));
            let mut history = suited
                .min_by_key(|&(size, _)| size)
                .map_or_else(|| History::new(kind, run), |(_, own)| own.clone());
            history.add(inputs);
            history
        };
        let mut history = extended(Kind::of(inputs, false));
        if unsuited.iter().any(|plan| plan.scope == history.scope(inputs, history.reach, &label)) {
            history = extended(Kind::of(inputs, true));
        }

        let (mut reach, mut refused) =
            (if self.model.entries().is_empty() { history.reach } else { Reach::Exact }, None);
        let plan = loop {
            let scope = history.scope(inputs, reach, &label);
            let is_exact = scope == history.scope(inputs, Reach::Exact, &|_, _| String::new());
            if !is_exact && unsuited.iter().any(|plan| plan.scope == scope) {
                reach = Reach::Exact;
                continue;
            }
            if refused.as_ref() != Some(&scope) {
                match self.compile(inputs, &scope, max_length) {
                    Ok((compiled, max_length)) => {
                        break Arc::new(Plan::new(compiled, (scope, history.id), max_length, run));
                    }
                    Err(error) if is_exact || matches!(error, Error::Cancelled) => return Err(error),
                    Err(_) => refused = Some(scope),
                }
            }
            reach = reach.narrower();
            history.reach = reach;
        };
        let fixed =
            inputs.iter().filter(|input| plan.compiled.fixed_inputs().any(|(name, _)| name == input.name));
        fixed.for_each(|input| history.add_value(input));
        histories.retain(|own| own.id != history.id);
        histories.drain(..histories.len().saturating_sub(2 * MAX_PLANS));
        histories.push(history);
        self.keep(&plan);
        Ok(plan)
    }

    /// Refuses inputs that the model does not have, and the lack of one that it needs.
    fn check(&self, inputs: &[Input<'_>]) -> Result<(), Error> {
        let declared = || self.model.inputs().iter().chain(self.model.optional_inputs());
        for input in inputs {
            let own = declared()
                .nth(crate::error::find("input", input.name, declared().map(|own| &*own.name))?)
                .expect("it was just found");
            if own.dtype != input.dtype {
                return Err(Error::BadValue(format!(
                    "input {own} was given {}",
                    TensorType::new(input.dtype, input.shape)
                )));
            }
        }
        let missing =
            self.model.inputs().iter().filter(|own| inputs.iter().all(|input| input.name != own.name));
        Some(Vec::from_iter(missing.map(ToString::to_string)))
            .filter(|all| !all.is_empty())
            .map_or(Ok(()), |all| Err(Error::InputsMissing(all)))
    }

    fn label(&self, input: &str, axis: usize) -> String {
        match self
            .model
            .inputs()
            .iter()
            .find(|own| own.name == input)
            .and_then(|own| own.dims.as_ref()?.get(axis))
        {
            Some(Dim::Named(name)) => name.clone(),
            _ => format!("{input}[{axis}]"),
        }
    }

    /// Also gives the bound on lengths that it was compiled with. The session has none until a model asks for one.
    fn compile(
        &self,
        inputs: &[Input<'_>],
        scope: &Scope,
        max_length: &mut Option<usize>,
    ) -> Result<(Compiled, Option<usize>), Error> {
        let (mut options, is_saved) = (self.options.clone(), !self.model.entries().is_empty());
        for (input, shape) in inputs.iter().zip(&scope.shapes) {
            options = if is_saved { options } else { options.shape(input.name, shape) };
            let may_decide = input.bytes.len() <= MAX_DECIDING * input.dtype.size() && !shape.is_ranged();
            if is_saved || (may_decide && !scope.varying.iter().any(|name| name == input.name)) {
                let value = Data::build(TensorType::new(input.dtype, input.shape), |copy| {
                    copy.iter_mut().zip(input.bytes).for_each(|(to, from)| *to = *from)
                });
                options = options.value(input.name, value?);
            }
        }
        loop {
            let bound = (*max_length).max(Some(scope.largest_value).filter(|&len| len > 0));
            match (self.compiler)(&self.model, bound.into_iter().fold(options.clone(), Options::max_length)) {
                Err(error) if needs_longer_bound(&error) && bound < Some(LAST_MAX_LENGTH) => {
                    *max_length = Some(bound.map_or(FIRST_MAX_LENGTH, |bound| bound * MAX_LENGTH_GROWTH));
                }
                compiled => return compiled.map(|compiled| (compiled, bound)),
            }
        }
    }

    fn keep(&self, plan: &Arc<Plan>) {
        let plans = &mut *self.plans.write().unwrap_or_else(PoisonError::into_inner);
        plans.retain(|own| !plan.covers(own));
        if let Some(oldest) = (0..plans.len())
            .min_by_key(|&at| plans[at].last_used.load(Relaxed))
            .filter(|_| plans.len() >= MAX_PLANS)
        {
            plans.remove(oldest);
        }
        plans.insert(0, Arc::clone(plan));
        self.compilations.fetch_add(1, Relaxed);
    }
}

fn needs_longer_bound(error: &Error) -> bool {
    let (Error::Import(onnx_io::Error::Op(error))
    | Error::Backend(host_backend::Error::Graph(transforms::Error::Op(error)))) = error
    else {
        return false;
    };
    matches!(error.cause(), ops::Error::Unbounded(_) | ops::Error::TooLong(_))
}

impl std::fmt::Debug for Session {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Session")
            .field("model", &self.model)
            .field("compilations", &self.compilations)
            .finish_non_exhaustive()
    }
}
