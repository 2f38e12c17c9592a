//! Ranks, as threads, against one graph for the whole batch.

use std::sync::{Arc, Barrier, Mutex};

use fastrand::Rng;
use ir_core::{DType, Data, Source};
use ops::{Ir, Scalar, View};
use transforms::{BatchShare, Collective, Loss, LossGraph, Objective};

use crate::{parse_as, random};

const START: &str = "x = input 6,3,4; w = parameter 4,4; b = parameter 4; s = parameter 3; t = parameter 3; h = MatMul x w; a = Add h b";

fn collective(ranks: usize) -> Arc<Collective> {
    let (barrier, given) = (Barrier::new(ranks), Mutex::new(Vec::<Vec<u8>>::new()));
    Arc::new(move |dtype, bytes| {
        given.lock().unwrap().push(bytes.into());
        barrier.wait();
        let all = given.lock().unwrap().clone();
        match dtype {
            None => bytes
                .iter_mut()
                .enumerate()
                .for_each(|(at, byte)| *byte = all.iter().fold(0, |bits, own| bits | own[at])),
            Some(dtype) => Scalar::fill(
                dtype,
                bytes,
                (0..)
                    .map(|at| all.iter().map(|own| Scalar::read(dtype, own, at).to_f64()).sum::<f64>().into())
                    .take(all[0].len() / dtype.size()),
            ),
        }
        if barrier.wait().is_leader() {
            given.lock().unwrap().clear();
        }
        barrier.wait();
        Ok(())
    })
}

fn evaluate(backward: &LossGraph, inputs: &[Data]) -> Vec<Vec<f64>> {
    let outputs = ops::evaluate(&Ir::try_from(backward.graph().clone()).unwrap(), inputs).unwrap();
    outputs.iter().map(|own| own.scalars().map(Scalar::to_f64).collect()).collect()
}

/// Gives how many exchanges there are, and how many nodes run whole.
#[track_caller]
fn check(loss: Loss, ending: &str) -> [usize; 2] {
    let ir = parse_as(DType::F64, &format!("{START}; {ending}"));
    let names = ir
        .main()
        .tensors()
        .filter(|(_, own)| matches!(own.source(), Source::Parameter(_)))
        .map(|(_, own)| own.name().to_owned());
    let whole = LossGraph::new(ir.main(), &names.collect(), &Objective::new(loss)).unwrap();
    let (graph, mut counts) = (whole.graph(), [0; 2]);
    let inputs =
        Vec::from_iter(graph.inputs().iter().map(|&input| random(graph[input].ty(), &mut Rng::with_seed(1))));
    let expected = evaluate(&whole, &inputs);
    for ranks in [2, 3, 6] {
        let collective = collective(ranks);
        let run = |rank: usize| {
            let (own, gathering) = whole
                .for_rank(&BatchShare::new(rank, ranks, graph.inputs().into(), Arc::clone(&collective)))
                .unwrap();
            let share = |value: &Data| {
                let view =
                    View::slice(&value.ty().shape, [(0, BatchShare::part(6, ranks, rank).into())]).unwrap();
                ops::evaluate_op(&view, std::slice::from_ref(value)).unwrap().remove(0)
            };
            let exchanges = transforms::order_exchanges(own.graph(), &mut Default::default()).unwrap();
            (evaluate(&own, &Vec::from_iter(inputs.iter().map(share))), [exchanges.len(), gathering.len()])
        };
        let results: Vec<_> = std::thread::scope(|scope| {
            Vec::from_iter((0..ranks).map(|rank| scope.spawn(move || run(rank))))
                .into_iter()
                .map(|own| own.join().unwrap())
                .collect()
        });
        assert!(
            results.iter().all(|(own, _)| (own[0][0] - expected[0][0]).abs() < 1e-5),
            "the loss of {ending}"
        );
        for (output, expected) in expected.iter().enumerate().skip(1) {
            let total = |at: usize| results.iter().map(|(own, _)| own[output][at]).sum::<f64>();
            assert!(
                expected.iter().enumerate().all(|(at, wanted)| (total(at) - wanted).abs() < 1e-9),
                "gradient {output} of {ending}"
            );
        }
        counts = results[0].1;
    }
    counts
}

#[test]
fn only_the_loss_is_exchanged_if_the_examples_stay_apart() {
    assert_eq!(check(Loss::MeanSquaredError, "r = Tanh a; y = MatMul r w"), [1, 0]);
    assert_eq!(
        check(
            Loss::BinaryCrossEntropy,
            "k = Transpose a perm=0,2,1; p = MatMul a k; q = Softmax p; y = MatMul q h"
        ),
        [1, 0]
    );
    assert_eq!(check(Loss::Output, "r = Mul a a; y = ReduceMean r"), [1, 0]);
    assert_eq!(
        check(Loss::MeanSquaredError, "m = mask 6,3; i = Cast m to=7; e = Gather w i; y = Mul e a"),
        [1, 0]
    );
    // So is the count of the labels.
    assert_eq!(check(Loss::CrossEntropy, "y = ReduceMean a [1] keepdims=0"), [2, 0]);
}

#[test]
fn a_batch_norm_has_the_statistics_of_the_whole_batch() {
    assert_eq!(
        check(Loss::MeanSquaredError, "m = weight 3; y = BatchNormalization a s t m m training_mode=1")[1],
        0
    );
}

#[test]
fn ops_that_mix_examples_run_whole() {
    for ending in [
        "f = Flatten a; k = Transpose f; y = MatMul f k",
        "y = Softmax a axis=0",
        "m = ReduceMax a [0]; y = Sub a m",
        "r = Slice a [-1] [-100] [0] [-1]; y = Mul r h",
        "k = Transpose a perm=1,0,2; f = Reshape k [18,4]; p = MatMul f w; y = Reshape p [6,12]",
    ] {
        assert!(check(Loss::MeanSquaredError, ending)[1] > 0, "{ending}");
    }
}
