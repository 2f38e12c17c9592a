use std::cell::Cell;
use std::hash::BuildHasher;

use ops::{Graph, Ir, Op, Signature};
use transforms::{
    Budget, CostModel, Error, FitReport, Planned, Planner, ProgressCallback, RewriteKind, Storage,
    StorageOptions,
};

use crate::storage::Toy;
use crate::{assert_same_values, parse};

/// Plans with no fusion.
#[derive(Default)]
struct ToyPlanner {
    options: StorageOptions,
    /// With a seed, packing wastes up to half as much again, at random. Without, it is perfect.
    waste: Option<u64>,
    /// How often it was asked for an op's time.
    estimates: Cell<usize>,
}

impl CostModel for ToyPlanner {
    fn cycles(&self, op: &Op, signature: &Signature<'_>) -> u64 {
        self.estimates.update(|count| count + 1);
        10 + op.flops(signature)
    }
}

impl Planner for ToyPlanner {
    type Details = ();
    type Error = Error;

    fn plan(&self, mut graph: Graph) -> Result<Planned<()>, Error> {
        let storage = Storage::plan(&mut graph, &Toy, &self.options)?;
        let (peak, steps) = (storage.peak_bytes(), storage.steps().len());
        let waste = self.waste.map_or(0, |seed| rustc_hash::FxBuildHasher.hash_one((seed, peak, steps)));
        let bytes = peak + waste as usize % (peak / 2 + 1);
        Ok(Planned::new(graph, storage, bytes, ()))
    }

    fn storage_options(&self) -> &StorageOptions {
        &self.options
    }
}

/// Fits a graph to a budget in elements, and gives the arithmetic that the plan does too.
#[track_caller]
fn fitted(text: &str, elements: usize) -> Result<(FitReport, u64), Error> {
    let (before, budget) = (parse(text), Budget::Bytes(4 * elements));
    let (planned, fitting) =
        transforms::fit(before.main().clone(), &ToyPlanner::default(), budget, &ProgressCallback::default())?;
    assert!(planned.bytes <= 4 * elements);
    let flops =
        planned.graph.nodes().map(|(op, node)| node.op().flops(&Signature::of(&planned.graph, op).unwrap()));
    let flops = flops.sum();
    assert_same_values(&before, &Ir::try_from(planned.graph).unwrap());
    Ok((fitting, flops))
}

fn kinds(fitting: &FitReport) -> Vec<&RewriteKind> {
    fitting.rewrites.iter().map(|one| &one.kind).collect()
}

const WIDE_THEN_NARROW: &str = "x = input 1,1,64; w = weight 16,1,3; v = weight 1,16,3
    a = Conv x w pads=1,1; b = Tanh a; y = Conv b v pads=1,1";

#[test]
fn what_fits_is_left_whole() {
    assert!(fitted(WIDE_THEN_NARROW, 1100).unwrap().0.rewrites.is_empty());
}

#[test]
fn a_large_graph_is_split_for_nothing_unless_it_is_wanted_whole() {
    let graph = parse("x = input 512,8; u = weight 8,256; v = weight 256,8; h = MatMul x u; y = MatMul h v");
    let bytes = |budget| {
        transforms::fit(graph.main().clone(), &ToyPlanner::default(), budget, &ProgressCallback::default())
            .unwrap()
            .0
            .bytes
    };
    assert_eq!(bytes(Budget::Whole), 4 * 512 * (256 + 8));
    assert!(bytes(Budget::FullSpeed) < bytes(Budget::Whole) / 2);
}

#[test]
fn halos_are_carried_over_and_not_made_twice() {
    let ((_, whole), (fitting, split)) =
        (fitted(WIDE_THEN_NARROW, 1100).unwrap(), fitted(WIDE_THEN_NARROW, 240).unwrap());
    assert_eq!(fitting.rewrites.len(), 1);
    assert_eq!((fitting.rewrites[0].nodes.len(), fitting.whole_bytes), (3, 4 * 1088));
    assert!(split <= whole + 16 * 64, "{split} against {whole}");
}

#[test]
fn a_single_row_is_summed_in_parts() {
    let (fitting, _) = fitted(
        "x = input 1,4; u = weight 4,256; v = weight 256,4; h = MatMul x u; g = Tanh h; y = MatMul g v",
        80,
    )
    .unwrap();
    assert!(matches!(kinds(&fitting)[..], [RewriteKind::Serialised { tiles: 4..=8, .. }]), "{fitting:?}");
}

#[test]
fn a_result_grows_into_the_place_of_its_input() {
    let (fitting, _) = fitted("x = input 64,8; w = weight 8,8; y = MatMul x w", 512 + 64).unwrap();
    assert!(matches!(kinds(&fitting)[..], [RewriteKind::Split { tiles: 8, axis: 0, .. }]), "{fitting:?}");
}

#[test]
fn a_cheap_tensor_is_made_again_rather_than_held_across_the_peak() {
    // Each softmax reads all of the other axis, so no chain can be cut.
    let text = "x = input 2,1; e = Expand x [2,64]; skip = Sin e; s = ReduceSum skip [1]; f = Expand s [2,96]
        a = Softmax f axis=1; b = Softmax a axis=0; c = Softmax b axis=1; r = ReduceMax c [1]; y = Mul skip r";
    let (fitting, _) = fitted(text, 200).unwrap();
    assert!(
        matches!(kinds(&fitting)[..], [RewriteKind::Recomputed { tensor, .. }] if tensor == "skip"),
        "{fitting:?}"
    );
}

#[test]
fn a_refusal_names_the_least_size_and_what_is_in_the_way() {
    let error = fitted("x = input 100; y = Softmax x", 99).unwrap_err().to_string();
    assert!(
        error.contains("budget of 396 bytes; the least found is 400") && error.contains("\"x\" (400 bytes)"),
        "{error}"
    );
}

#[test]
fn smaller_plans_cost_more_time() {
    let graph = parse(WIDE_THEN_NARROW).main().clone();
    let points = transforms::trade_offs(graph, &ToyPlanner::default(), &ProgressCallback::default()).unwrap();
    assert!(points.len() > 2 && points[0].bytes == 4 * 1088, "{points:?}");
    assert!(
        points.windows(2).all(|two| two[0].bytes > two[1].bytes && two[0].extra_time <= two[1].extra_time)
    );
}

#[test]
fn popart_s_attributes_serialise_a_matmul_along_any_dimension() {
    let graph =
        |attributes: &str| parse(&format!("a = input 2,4,6; b = input 6,8; y = MatMul a b {attributes}"));
    for (mode, joiner) in
        [("input_channels", "Concat"), ("output_channels", "Concat"), ("reducing_dim", "Add")]
    {
        let serialised = graph(&format!("__serialize_matmul_mode={mode} __serialize_matmul_factor=2"));
        assert_same_values(&graph(""), &serialised);
        assert!(crate::op_names(&serialised).ends_with(&format!("MatMul {joiner}")));
        assert_eq!(crate::op_names(&serialised).matches("MatMul").count(), 2);
    }
}

fn size(graph: &Graph, planner: &ToyPlanner, budget: Budget) -> Result<usize, usize> {
    match transforms::fit(graph.clone(), planner, budget, &ProgressCallback::default()) {
        Ok((planned, _)) => Ok(planned.bytes),
        Err(Error::OverBudget { least, .. }) => Err(least),
        Err(other) => panic!("{other}"),
    }
}

#[test]
fn budgets_are_monotone_however_erratic_the_packing() {
    let graph = parse("x = input 6,2; u = weight 2,12; v = weight 12,2; h = MatMul x u; y = MatMul h v");
    for seed in 0..4 {
        let (graph, planner) = (graph.main(), ToyPlanner { waste: Some(seed), ..Default::default() });
        let least = size(graph, &planner, Budget::Bytes(0)).unwrap_err();
        for budget in (least * 3 / 4..least * 2).step_by(8).chain([least - 1, least]) {
            match size(graph, &planner, Budget::Bytes(budget)) {
                Ok(bytes) => assert!((least..=budget).contains(&bytes), "{bytes} for {budget}"),
                Err(named) => assert!(named == least && budget < least, "{named} for {budget}"),
            }
        }
    }
}

/// Residual layers over 16 x 2 elements, each of which is sixteen times as wide inside.
fn deep(layers: usize) -> Graph {
    let layer = |i: usize| {
        format!(
            "u{i} = weight 2,32; v{i} = weight 32,2; h{i} = MatMul x{i} u{i}; t{i} = Tanh h{i}
            s{i} = MatMul t{i} v{i}; x{} = Add s{i} x{i}\n",
            i + 1
        )
    };
    let text: String = (0..layers).map(layer).collect();
    parse(&format!("x0 = input 16,2\n{text}y = Tanh x{layers}")).main().clone()
}

#[test]
fn a_layer_that_repeats_is_worked_out_once_and_split_every_time() {
    let [shallow, deep] = [30, 90].map(|layers| {
        let planner = ToyPlanner::default();
        (size(&deep(layers), &planner, Budget::Min).unwrap(), planner.estimates.get())
    });
    assert_eq!(deep.0, shallow.0);
    assert!(2 * deep.1 < 3 * shallow.1, "{deep:?} against {shallow:?}");
}

#[test]
fn the_backward_pass_of_a_deep_model_holds_only_the_input_of_each_layer() {
    const LAYERS: usize = 60;
    let mut graph = deep(LAYERS);
    transforms::expose_gradients(&mut graph).unwrap();
    let least = size(&graph, &ToyPlanner::default(), Budget::Min).unwrap();
    assert!(least <= 4 * (LAYERS * 16 * 2 + 4 * 16 * 32), "{least}");
}
