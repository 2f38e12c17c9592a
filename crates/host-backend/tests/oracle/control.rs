//! Random branches and loops, and the memory that they take.

use fastrand::Rng;
use host_backend::{Options, Plan};
use ir_core::{DType, Data, Shape, TensorId, TensorType};
use kernels::Machine;
use ops::{Builder, Control, Flow, Function, Graph, MatMul};

use crate::generate::Draft;
use crate::graphs::grow;
use crate::seeds;

/// Adds some ops, which may be branches and loops while there is `depth` left.
fn fill(d: &mut Draft, tensors: &mut Vec<TensorId>, depth: usize) {
    for _ in 0..d.random.usize(..6) {
        let new = if depth > 0 && d.random.u8(..3) == 0 {
            control(d, tensors, depth - 1)
        } else {
            vec![grow(d, tensors)]
        };
        tensors.extend(new.into_iter().filter(|&new| d.shape(new).element_count() <= 300));
    }
}

/// One of `tensors` with this shape, or else a weight.
fn with_shape(d: &mut Draft, tensors: &[TensorId], shape: &Shape) -> TensorId {
    let mut choices: Vec<_> = tensors.iter().copied().filter(|&tensor| d.shape(tensor) == *shape).collect();
    choices.extend(choices.last().copied());
    choices.push(d.weight(shape));
    d.pick(&choices)
}

fn control(d: &mut Draft, tensors: &[TensorId], depth: usize) -> Vec<TensorId> {
    let some =
        |d: &mut Draft, least| (0..d.random.usize(least..4)).map(|_| d.pick(tensors)).collect::<Vec<_>>();
    let (mut own, mut captured) = (some(d, 1), some(d, 0));
    let shapes: Vec<_> = own.iter().map(|&tensor| d.shape(tensor)).collect();
    let flows = [
        Flow::If,
        Flow::For { trips: d.random.usize(..4), carried: own.len() },
        Flow::While { carried: own.len() + 1 },
    ];
    let flow = d.pick(&flows);
    if flow == Flow::If {
        captured.append(&mut own);
    }
    if !matches!(flow, Flow::For { .. }) {
        own.push(d.typed_input(DType::Bool, &[]));
    }

    let mut bodies = Vec::new();
    for _ in 0..if flow == Flow::If { 2 } else { 1 } {
        let mut body = Draft::new(d.random.fork());
        let trip = (flow != Flow::If).then(|| body.typed_input(DType::I64, &[]));
        let given =
            own.iter().filter(|_| flow != Flow::If).chain(&captured).map(|&outer| d.graph[outer].ty());
        let mut inside: Vec<_> = given.map(|ty| body.typed_input(ty.dtype, &ty.shape)).collect();
        let count = body.graph.inputs().len();
        inside.retain(|&tensor| body.graph[tensor].dtype() == DType::F32);
        inside.extend(trip.map(|trip| body.op(Function::Cast(DType::F32), &[trip])));
        fill(&mut body, &mut inside, depth);

        let mut results: Vec<_> = shapes.iter().map(|shape| with_shape(&mut body, &inside, shape)).collect();
        match (flow, trip) {
            (Flow::While { .. }, Some(trip)) => {
                let last = body.graph.add_constant("last", Data::scalar(2i64));
                results.push(body.op(Function::Less, &[trip, last]));
            }
            (Flow::For { .. }, _) => results.extend([body.pick(&inside), inside[inside.len() - 1]]),
            _ => {}
        }
        for (position, result) in results.into_iter().enumerate() {
            body.graph.add_output(position.to_string(), result).unwrap();
        }
        // What the body's ops made inputs of, such as indices, is captured too.
        for ty in body.graph.inputs()[count..].iter().map(|&input| body.graph[input].ty()) {
            captured.push(d.typed_input(ty.dtype, &ty.shape));
            bodies.iter_mut().for_each(|other: &mut Graph| _ = other.add_input("x", ty.clone()).unwrap());
        }
        bodies.push(body.graph);
    }
    let op = Builder::new(&mut d.graph)
        .insert(Control::new(flow, bodies).unwrap(), &[own, captured].concat())
        .unwrap();
    d.graph[op].outputs().iter().copied().filter(|&output| d.graph[output].dtype() == DType::F32).collect()
}

#[test]
fn random_branches_and_loops_give_the_interpreter_s_values() {
    for random in seeds(120) {
        let mut d = Draft::new(random);
        let shape: Shape = (0..d.random.usize(1..=4)).map(|_| d.random.usize(1..=3)).collect();
        let mut tensors =
            vec![d.typed_input(DType::F32, &shape), d.typed_input(DType::F32, &shape), d.weight(&shape)];
        fill(&mut d, &mut tensors, 0);
        let mut outputs = control(&mut d, &tensors, 1);
        tensors.extend(&outputs);
        fill(&mut d, &mut tensors, 1);
        outputs[0] = d.pick(&tensors);
        outputs.extend(tensors.last());
        d.check(&outputs);
    }
}

const SIDE: usize = 64;
const BYTES: usize = 4 * SIDE * SIDE;

/// The plan of what `build` makes from a flag, a square input and a square weight seen through a slice.
fn plan(build: impl FnOnce(&mut Builder<'_>, [TensorId; 3]) -> Result<Vec<TensorId>, ops::Error>) -> Plan {
    let mut d = Draft::new(Rng::with_seed(0));
    let flag = d.graph.add_input("flag", TensorType::new(DType::Bool, [])).unwrap();
    let (x, w) = (d.typed_input(DType::F32, &[SIDE, SIDE]), d.weight(&[2 * SIDE, SIDE]));
    let w = d.op(ops::View::Slice(vec![(0..SIDE).into(), (0..SIDE).into()]), &[w]);
    let y = build(&mut Builder::new(&mut d.graph), [flag, x, w]).unwrap()[0];
    d.graph.add_output("y", y).unwrap();
    transforms::simplify(&mut d.graph).unwrap();
    Plan::new(d.graph, &Options::new(Machine::detect().with_threads(1)), &mut Default::default()).unwrap()
}

fn bodies(plan: &Plan) -> &[runtime::Body] {
    plan.program().main.steps().next().unwrap().action.bodies()
}

fn twice(b: &mut Builder<'_>, x: TensorId, w: TensorId) -> Result<Vec<TensorId>, ops::Error> {
    let once = b.apply(MatMul, &[x, w])?;
    b.apply_all(MatMul, &[once, w])
}

#[test]
fn branches_share_their_bytes_and_weights_and_copy_nothing() {
    let straight = plan(|b, [_, x, w]| twice(b, x, w));
    let branched =
        plan(|b, [flag, x, w]| b.branch(flag, &[x, w], |b, _, outer| twice(b, outer[0], outer[1])));
    assert_eq!(branched.weight_bytes(), straight.weight_bytes());
    // The input, one intermediate and the result.
    assert!(branched.arena_bytes() <= straight.arena_bytes() + BYTES + 64, "{}", branched.arena_bytes());
    let actions = |block: &runtime::Block| block.steps().map(|step| step.action.clone()).collect::<Vec<_>>();
    assert_eq!(bodies(&branched).len(), 2);
    for body in bodies(&branched) {
        assert_eq!(actions(&body.block), actions(&straight.program().main));
    }
}

#[test]
fn a_loop_s_state_stays_where_it_is() {
    let plan = plan(|b, [_, x, w]| {
        b.repeat(Some(100), &[x], &[w], |b, trip| {
            let sum = b.apply(Function::Add, &[trip.carried[0], trip.captured[0]])?;
            b.apply_all(Function::Tanh, &[sum])
        })
    });
    // The flag and the trip's number have a cache line each.
    assert!(plan.arena_bytes() <= BYTES + 128, "{}", plan.arena_bytes());
    assert_eq!(bodies(&plan)[0].block.steps().count(), 1);
}
