//! Compiled graphs against the interpreter, at every SIMD level, with every dead byte of the arena poisoned.
//!
//! Each is also saved to a file, mostly with its weights streamed in small pieces or packed for another level.
//!
//! `POPFIT_LONG=1` runs forty times as many graphs.

mod budgets;
mod control;
mod generate;
mod gradients;
mod graphs;
mod kernels;
mod narrow;
mod quantised;
mod ranges;
mod saved;
mod weights;

use ::kernels::{Level, Machine, Pages, ThreadPool};
use fastrand::Rng;
use host_backend::{Buffer, Options, Plan};
use ir_core::{DType, Data, TensorType, Variable};
use ops::{Graph, Ir, Scalar};
use runtime::Runner;
use transforms::State;

/// NaN as a float, and out of range as an index.
const POISON: u8 = 0xff;

fn seeds(count: u64) -> impl Iterator<Item = Rng> {
    (0..if std::env::var_os("POPFIT_LONG").is_some() { 40 * count } else { count }).map(Rng::with_seed)
}

fn poison_dead_bytes(buffers: &[Buffer], after_point: usize, arena: &mut [u8]) {
    let live_bytes_at = |buffer: &Buffer, point| {
        buffer.segments.iter().find(|held| held.live_range.contains(&point)).map(|held| held.bytes.clone())
    };
    let kept = |buffer| {
        let (now, next) = (live_bytes_at(buffer, after_point)?, live_bytes_at(buffer, after_point + 1)?);
        Some(now.start.max(next.start)..now.end.min(next.end)).filter(|bytes| !bytes.is_empty())
    };
    let mut live: Vec<_> = buffers.iter().filter_map(kept).collect();
    live.sort_by_key(|bytes| bytes.start);
    let mut end = 0;
    for bytes in live {
        arena[end..bytes.start].fill(POISON);
        end = bytes.end;
    }
    arena[end..].fill(POISON);
}

/// Runs a graph a few times, on other inputs and at other sizes each time, and gives the methods of its steps.
fn check(graph: &Graph, states: &[State], random: &mut Rng) -> Vec<&'static str> {
    let has_budget = random.u8(..16) == 0;
    check_plans(graph, states, random, |graph, options, random| match has_budget {
        true => budgets::plan_within_a_random_budget(graph, options, random),
        false => Plan::new(graph.clone(), options, &mut Default::default()),
    })
}

fn check_plans(
    graph: &Graph,
    states: &[State],
    random: &mut Rng,
    mut plan: impl FnMut(&Graph, &Options, &mut Rng) -> Result<Plan, host_backend::Error>,
) -> Vec<&'static str> {
    let ir = Ir::try_from(graph.clone()).unwrap();
    let is_ranged = graph.inputs().iter().any(|&input| graph[input].shape().is_ranged());
    let mut run = |number: u64| {
        let seed = if is_ranged { random.u64(..) } else { 0 };
        let len = |own: &Variable| {
            [own.high, own.low]
                .get(number as usize)
                .copied()
                .unwrap_or_else(|| Rng::with_seed(seed ^ own.key).i64(own.low..=own.high))
        };
        let types = graph
            .inputs()
            .iter()
            .map(|&input| TensorType::new(graph[input].dtype(), graph[input].shape().at(&len)));
        let inputs: Vec<_> = types.map(|ty| generate::values(&ty, random)).collect();
        (ops::evaluate(&ir, &inputs).unwrap_or_else(|error| panic!("{error}\n{graph}")), inputs)
    };
    let runs: Vec<_> = (0..if is_ranged { 5 } else { 2 }).map(&mut run).collect();
    let mut simplified = graph.clone();
    if random.u8(..4) > 0 {
        transforms::simplify(&mut simplified).unwrap();
    }
    transforms::pack_outputs(&mut simplified, states).unwrap();
    let mut methods = Vec::new();
    for (level, is_saved) in
        Level::available().into_iter().map(|level| (level, false)).chain([(Level::detect(), true)])
    {
        // The last round leaves the series of random numbers as it is, whatever it draws.
        let random = if is_saved { &mut Rng::with_seed(random.get_seed()) } else { &mut *random };
        let pool = ThreadPool::new(random.usize(1..=3));
        let machine = Machine::detect().with_level(level).with_threads(pool.threads());
        let mut options = Options::new(machine);
        options.always_pack = random.bool();
        options.storage.states = states.to_vec();
        if is_saved {
            saved::vary(&mut options, random);
        }
        let plan =
            plan(&simplified, &options, random).unwrap_or_else(|error| panic!("{error}\n{simplified}"));
        assert_eq!(plan.fit_report().failed_plans, 0, "{simplified}");
        ops::verify(&Ir::try_from(plan.graph().clone()).unwrap()).unwrap();
        let (buffers, planned) = (plan.buffers(), plan.graph().clone());
        let executable = match is_saved {
            true => saved::through_a_file(plan, level, &pool),
            false => {
                methods = plan.steps().map(|step| step.method).collect();
                plan.into_executable(&Default::default(), &pool).unwrap()
            }
        };
        let program = executable.program();
        let mut arena = Pages::zeroed(program.arena_bytes).unwrap();
        let mut runner = Runner::new(&executable);
        for (expected, inputs) in &runs {
            arena.fill(POISON);
            inputs.iter().enumerate().for_each(|(input, value)| {
                runner.write_input(input, &value.ty().shape, value.bytes(), &mut arena, &pool).unwrap()
            });
            let mut poison = |step: usize, arena: &mut [u8]| poison_dead_bytes(&buffers, step + 1, arena);
            runner
                .run_with_callback(&mut arena, &pool, &mut poison)
                .unwrap_or_else(|error| panic!("{error}\n{program}"));
            for (output, (port, expected)) in program.outputs.iter().zip(expected).enumerate() {
                assert_eq!(runner.output_shape(output).unwrap(), expected.ty().shape, "{planned}");
                let result = Data::build(expected.ty().clone(), |bytes| {
                    runner.copy_output(output, &arena, bytes).unwrap()
                })
                .unwrap();
                if let Some(fault) = difference(&result, expected) {
                    panic!("{} at {level}: {fault}\n{graph}\nbecame\n{planned}\n{program}", port.name);
                }
            }
        }
    }
    methods
}

fn difference(result: &Data, expected: &Data) -> Option<String> {
    let numbers = |data| Data::scalars(data).map(Scalar::to_f64);
    let largest = numbers(expected)
        .filter(|value| value.is_finite())
        .fold(1.0, |largest, value| value.abs().max(largest));
    let tolerance = match expected.ty().dtype {
        DType::F16 => 5e-3,
        DType::BF16 => 4e-2,
        dtype => {
            if dtype.is_float() {
                1e-4
            } else {
                0.0
            }
        }
    };
    let is_near =
        |a: f64, b: f64| a == b || (a - b).abs() <= tolerance * largest || (a.is_nan() && b.is_nan());
    let (index, (got, wanted)) =
        numbers(result).zip(numbers(expected)).enumerate().find(|&(_, (a, b))| !is_near(a, b))?;
    Some(format!("element {index} is {got}, not {wanted}"))
}
