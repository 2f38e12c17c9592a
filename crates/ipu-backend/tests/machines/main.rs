//! Graphs on tiny machines, held against the interpreter.

mod cases;
mod control;
mod indexing;
mod random;

use std::sync::Arc;

use fastrand::Rng;
use ipu_backend::{Error, Machine, Options, Program, Simulator};
use ir_core::{DType, Data, Shape, TensorId, TensorType};
use ops::{Builder, Graph, Ir, Op, Scalar};
use regions::Region;

/// A graph under construction.
struct Draft {
    graph: Graph,
    random: Rng,
}

impl Draft {
    fn new(seed: u64) -> Self {
        Self { graph: Graph::new("test"), random: Rng::with_seed(seed) }
    }

    /// Floats between -1 and 1, and integers that are 0 or 1.
    fn value(&mut self, ty: &TensorType) -> Data {
        let element = || match ty.dtype.is_float() {
            true => Scalar::Float(2.0 * self.random.f64() - 1.0),
            false => self.random.bool().into(),
        };
        Data::from_scalars(ty.clone(), std::iter::repeat_with(element)).unwrap()
    }

    fn input(&mut self, dtype: DType, shape: &[usize]) -> TensorId {
        self.graph
            .add_input(format!("x{}", self.graph.inputs().len()), TensorType::new(dtype, shape))
            .unwrap()
    }

    fn weight(&mut self, dtype: DType, shape: &[usize]) -> TensorId {
        let value = self.value(&TensorType::new(dtype, shape));
        self.graph.add_constant(format!("w{}", self.graph.tensor_bound()), value)
    }

    fn op(&mut self, op: impl Into<Op>, inputs: &[TensorId]) -> TensorId {
        let label = format!("n{}", self.graph.op_bound());
        let op = Builder::new(&mut self.graph).with_label(label).insert(op, inputs).unwrap();
        self.graph[op].outputs()[0]
    }

    fn output(&mut self, tensor: TensorId) {
        self.graph.add_output(format!("y{}", self.graph.outputs().len()), tensor).unwrap();
    }

    fn shape(&self, tensor: TensorId) -> Shape {
        self.graph[tensor].shape().clone()
    }

    fn compile(&self, options: &Options) -> Result<Program, Error> {
        Program::compile(&self.graph, options, &mut Default::default())
    }

    /// Compiles the graph, and holds the program's memory and two of its runs against what they should be.
    #[track_caller]
    fn check(&mut self, options: &Options) -> Arc<Program> {
        let context = format!("{options:?}\n{}", self.graph);
        let program = Arc::new(self.compile(options).unwrap_or_else(|error| panic!("{error}\n{context}")));
        check_memory(&program);
        let mut simulator = Simulator::new(Arc::clone(&program), 2).unwrap();
        for _ in 0..2 {
            let inputs: Vec<_> = program.inputs().iter().map(|(_, ty)| self.value(ty)).collect();
            let expected = ops::evaluate(&Ir::try_from(self.graph.clone()).unwrap(), &inputs).unwrap();
            let outputs = simulator.run(&inputs).unwrap_or_else(|error| panic!("{error}\n{context}"));
            assert_eq!(outputs.len(), expected.len());
            assert!(outputs.iter().zip(&expected).all(|(got, wanted)| is_close(got, wanted)), "{context}");
        }
        program
    }
}

fn is_close(got: &Data, wanted: &Data) -> bool {
    let numbers = |data| Data::scalars(data).map(Scalar::to_f64);
    let largest =
        numbers(wanted).filter(|number| number.is_finite()).fold(1.0, |most, number| number.abs().max(most));
    let slack = largest * if wanted.ty().dtype == DType::F16 { 4e-3 } else { 1e-4 };
    let agree = |(a, b): (f64, f64)| a == b || (a - b).abs() <= slack || (a.is_nan() && b.is_nan());
    got.ty() == wanted.ty() && numbers(got).zip(numbers(wanted)).all(agree)
}

/// Every share lies within its tile, and the regions of every tensor cover it once.
fn check_memory(program: &Program) {
    let capacity = program.options().machine.tile_bytes;
    assert!(program.tiles().iter().all(|tile| tile.data_bytes + tile.code_bytes <= capacity));
    for variable in program.variables() {
        for share in &variable.shares {
            assert!(share.address + share.bytes <= program.tiles()[share.tile as usize].data_bytes);
        }
        let regions: Vec<_> = variable.grid.iter().flat_map(|grid| grid.regions()).collect();
        let Some((_, first)) = regions.first() else { continue };
        let shares = variable.shares.iter().map(|share| (share.tile, share.bytes / variable.element_bytes));
        assert!(shares.eq(regions.iter().map(|(tile, region)| (*tile, region.count()))));
        let all = Region::union_of(first.shape(), regions.iter().map(|(_, region)| region.clone())).unwrap();
        assert!(all.is_full() && all.count() == regions.iter().map(|(_, region)| region.count()).sum());
    }
}

fn tiny(tiles: usize, tile_bytes: usize) -> Options {
    Options::new(Machine::MK2.with_tiles(tiles).with_tile_bytes(tile_bytes))
}
