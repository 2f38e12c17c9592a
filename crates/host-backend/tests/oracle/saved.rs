//! Taking a plan through a file.

use std::io::Write;

use fastrand::Rng;
use host_backend::{Error, Options, Plan, WeightWriter};
use ir_core::{DType, TensorType};
use kernels::{Level, Machine, ThreadPool};
use ops::{Builder, Function, Gather, Graph, MatMul};
use runtime::file::{Entry, FileWriter, ProgramFile};
use runtime::{Executable, Residency};

use crate::generate;

/// Plans for any level, and mostly streams the weights.
pub(crate) fn vary(options: &mut Options, random: &mut Rng) {
    options.machine = options.machine.clone().with_level(random.choice(Level::ALL).unwrap());
    options.piece_bytes = (random.u8(..4) > 0).then(|| 1 << random.u8(6..13));
}

/// Saves a plan, rewrites it for a level, and loads it with no room to keep weights.
pub(crate) fn through_a_file(plan: Plan, level: Level, pool: &ThreadPool) -> Executable {
    let (unpacked, mut bytes) = (plan.into_unpacked().unwrap(), Vec::new());
    let mut file = FileWriter::new(&mut bytes as &mut dyn Write).unwrap();
    unpacked
        .save(Entry::new("main", unpacked.program()), &mut file, &mut WeightWriter::default(), pool)
        .unwrap();
    file.finish().unwrap();

    let (first, second) =
        (ProgramFile::from_bytes(bytes.into()).unwrap(), tempfile::NamedTempFile::new().unwrap());
    assert_eq!(*first.program(0).unwrap().program, *unpacked.program());
    first.retarget(&|_, machine| *machine = machine.clone().with_level(level), second.as_file()).unwrap();
    let file = ProgramFile::open(second.path()).unwrap();
    file.load_with(0, unpacked.custom_kernels(), &mut |_| Ok::<_, runtime::Error>(Some(0))).unwrap()
}

/// An embedding, and some layers whose activations are about as large as their weights.
fn layers(random: &mut Rng) -> Graph {
    let mut graph = Graph::new("layers");
    let ids = graph.add_input("ids", TensorType::new(DType::I64, [96])).unwrap();
    let mut builder = Builder::new(&mut graph);
    let mut weight = |builder: &mut Builder<'_>, shape| {
        builder.constant(generate::values(&TensorType::new(DType::F32, shape), random))
    };
    let table = weight(&mut builder, [2000, 64]);
    let mut x = builder.apply(Gather { axis: 0 }, &[table, ids]).unwrap();
    for shape in [[64, 768], [768, 64]].repeat(2) {
        let matrix = weight(&mut builder, shape);
        x = builder
            .apply(MatMul, &[x, matrix])
            .and_then(|sums| builder.apply(Function::Tanh, &[sums]))
            .unwrap();
    }
    graph.add_output("y", x).unwrap();
    graph
}

#[test]
fn every_limit_from_the_least_up_is_met_and_none_far_below() {
    let graph = layers(&mut Rng::with_seed(0));
    let within = |limit| {
        let mut options = Options::new(Machine::detect());
        options.memory_limit = Some(limit);
        Plan::new(graph.clone(), &options, &mut Default::default())
    };
    let Err(Error::OverLimit(least)) = within(0) else { panic!("nothing fits in no memory") };
    let whole = within(usize::MAX).unwrap();
    assert!(!whole.streams() && least.total() < whole.weight_bytes() / 3, "{least:?}");
    assert!(matches!(within(least.total() * 9 / 10), Err(Error::OverLimit(same)) if same == least));

    for limit in (least.total()..whole.footprint().total()).step_by(97_000) {
        let plan = within(limit).unwrap();
        assert!(plan.footprint().total() <= limit, "{:?} for {limit}", plan.footprint());
        let table = plan.weights().find(|weight| weight.op == "Gather").unwrap();
        assert!(
            table.residency == Residency::Streamed || limit > whole.weight_bytes(),
            "the table is kept within {limit}"
        );
    }
}
