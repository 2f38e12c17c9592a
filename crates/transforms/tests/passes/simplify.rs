use transforms::simplify;

use crate::{assert_same_values, op_names, parse};

/// The graph must come to these ops, with the same values.
#[track_caller]
fn check(text: &str, expected: &str) {
    let before = parse(text);
    let mut after = before.clone();
    simplify(after.main_mut()).unwrap();
    assert_same_values(&before, &after);
    assert_eq!(op_names(&after), expected, "{after}");
}

#[test]
fn what_does_nothing_goes() {
    check("x = input 2,3; a = Mul 1 x; b = Sub a 0; c = Neg b; dead = Exp c; y = Div c 1", "Neg");
    check("x = input 2,3; z = ConstantOfShape [90,2,3]; y = Add x z", "Expand");
    check("x = input 2,3; a = Exp x; b = Exp x; y = Add a b", "Exp Add");
    check("x = input 3; a = Sub 0 x; y = Div 1 a", "Sub Div");
}

#[test]
fn constants_fold_but_views_of_weights_and_parameters_stay() {
    check("x = input 80; w = weight 80,80; n = Neg w; y = Mul x n", "Mul");
    check("x = input 80; w = weight 80,80; t = Transpose w; y = Mul x t", "Transpose Mul");
    check("x = input 2; p = parameter 2; q = parameter 2; n = Add p q; y = Mul x n", "Add Mul");
    check("w = weight 90,100; narrow = Cast w to=10; y = Cast narrow to=1", "Cast");
}

#[test]
fn chains_of_views_shorten() {
    check(
        "x = input 2,3,4,5; a = Reshape x [6,4,5]; b = Transpose a perm=0,2,1; y = Reshape b [2,3,5,4]",
        "Transpose",
    );
    check("x = input 2,3; a = Transpose x; y = Reshape a [6]", "Transpose Reshape");
    check("x = input 6,2; y = Gather x [5,3,1]", "Slice");
    check("x = input 6,2; y = Gather x [0,1,3]", "Gather");
    check(
        "x = input 2,3,4; w = weight 4,5; b = weight 5; r = Reshape x [6,4]; g = Gemm r w b; y = Reshape g [2,3,5]",
        "MatMul Add",
    );
}

#[test]
fn growing_concatenations_build_on_each_other() {
    let mut ir = parse(
        "a = input 1; b = input 2; c = input 3; y1 = Concat a b axis=0; y2 = Concat a b c axis=0; y3 = Concat a b c a axis=0",
    );
    let before = ir.clone();
    simplify(ir.main_mut()).unwrap();
    assert_same_values(&before, &ir);
    assert!(ir.to_string().contains("(%y1, %c)") && ir.to_string().contains("(%y2, %a)"), "{ir}");
}

#[test]
fn zero_padding_folds_into_a_convolution_but_no_scale_passes_its_bias() {
    let start = "x = input 1,2,4,4; w = weight 3,2,3,3; b = weight 3; s = weight 3; m = weight 3; v = Abs s";
    check(
        &format!("{start}; p = Pad x [0,0,1,0,0,0,1,2]; c = Conv p w b; y = BatchNormalization c s b m v"),
        "Conv Add Mul Add",
    );
    check(&format!("{start}; p = Pad x [0,0,1,0,0,0,1,2] 1; y = Conv p w"), "Pad Conv");
}

#[test]
fn gelu_however_it_is_spelled() {
    let erf = "x = input 40; u = Div x 1.4142135; e = Erf u";
    check(&format!("{erf}; p = Add e 1; q = Mul x p; y = Mul q 0.5"), "Gelu");
    check(&format!("{erf}; p = Add 1 e; h = Mul 0.5 x; y = Mul p h"), "Gelu");
    check(&format!("{erf}; p = Mul e 0.5; q = Add p 0.5; y = Mul x q"), "Gelu");
    check(&format!("{erf}; p = Mul x e; q = Add p x; y = Div q 2"), "Gelu");
    let rest = "t = Tanh u; p = Add t 1; h = Mul x 0.5; y = Mul h p";
    check(
        &format!("x = input 40; c = Pow x 3; d = Mul c 0.044715; s = Add x d; u = Mul s 0.7978846; {rest}"),
        "GeluTanh",
    );
    check(
        &format!(
            "x = input 40; a = Mul x 0.7978846; b = Mul x 0.044715; c = Mul b x; d = Add c 1; u = Mul a d; {rest}"
        ),
        "GeluTanh",
    );
    check(
        "z = input 40; x = Mul z 3; u = Mul x 0.70710678; e = Erf u; p = Add e 1; q = Mul x p; y = Mul q 0.5",
        "Mul Gelu",
    );
}

#[test]
fn softmax_is_recognised_only_along_one_axis() {
    let powers = "x = input 4,4; m = ReduceMax x [1]; d = Sub x m; e = Exp d";
    check(&format!("{powers}; s = ReduceSum e [1]; y = Div e s"), "Softmax");
    check(&format!("{powers}; s = ReduceSum e [1]; l = Log s; y = Sub d l"), "LogSoftmax");
    check(&format!("{powers}; s = ReduceSum e [0]; y = Div e s"), "ReduceMax Sub Exp ReduceSum Div");
}

#[test]
fn what_is_nearly_gelu_is_left() {
    check(
        "x = input 40; u = Div x 1.41; e = Erf u; p = Add e 1; q = Mul x p; y = Mul q 0.5",
        "Div Erf Add Mul Mul",
    );
    check(
        "x = input 9; z = input 9; u = Div x 1.4142135; e = Erf u; p = Add e 1; q = Mul z p; y = Mul q 0.5",
        "Div Erf Add Mul Mul",
    );
}

#[test]
fn norms_however_they_are_spelled() {
    let centred = "x = input 3,4,5; g = weight 5; m = ReduceMean x [-1]; c = Sub x m";
    let spread = "v = ReduceMean s [-1]; e = Add v 0.001; r = Sqrt e";
    check(&format!("{centred}; s = Pow c 2; {spread}; n = Div c r; y = Mul n g"), "LayerNorm Mul");
    check(
        &format!("{centred}; c2 = Sub x m; s = Mul c2 c2; {spread}; i = Reciprocal r; y = Mul i c"),
        "LayerNorm",
    );
    check(
        &format!(
            "{centred}; s = Mul c c; t = ReduceSum s [2]; v = Div t 5; e = Add 0.001 v; i = Pow e -0.5; y = Mul c i"
        ),
        "LayerNorm",
    );
    check(
        &format!(
            "{centred}; s = Mul x x; q = ReduceMean s [2]; mm = Mul m m; v = Sub q mm; r = Sqrt v; y = Div c r"
        ),
        "LayerNorm",
    );
    let distributed = "i = Reciprocal r; k = Mul i g; a = Mul x k; b = Mul m k; o = Sub g b; y = Add a o";
    check(&format!("{centred}; s = Mul c c; {spread}; {distributed}"), "LayerNorm Mul Add");
    check(&format!("x = input 3,5; s = Pow x 2; {spread}; i = Div 1 r; y = Mul x i"), "RmsNorm");
    let over = |axes: &str| {
        format!(
            "x = input 3,4,5; m = ReduceMean x {axes}; c = Sub x m; s = Mul c c; v = ReduceMean s {axes}; r = Sqrt v; y = Div c r"
        )
    };
    check(&over("[1]"), "LayerNorm");
    check(&over("[1,2]"), "Reshape LayerNorm Reshape");
    check(&over("[0,2]"), "ReduceMean Sub Mul ReduceMean Sqrt Div");
}

#[test]
fn a_mean_over_other_axes_is_no_centring() {
    check(
        "x = input 4,4; m = ReduceMean x [0]; c = Sub x m; s = Mul c c; v = ReduceMean s [1]; r = Sqrt v; y = Div c r",
        "ReduceMean Sub RmsNorm",
    );
}

const HEADS: &str = "q = input 2,3,4,5; k = input 2,3,6,5; v = input 2,3,6,7; bias = input 2,1,1,6; m = mask 4,6; kt = Transpose k perm=0,1,3,2";

#[test]
fn attention_however_it_is_spelled() {
    let with = |middle: &str, expected| check(&format!("{HEADS}; {middle}; y = MatMul p v"), expected);
    with("s = MatMul q kt; p = Softmax s", "Attention");
    with("s = MatMul q kt; d = Div s 2.2; b = Add bias d; p = Softmax b", "Attention");
    with(
        "a = Mul q 0.7; b = Mul kt 0.6; s = MatMul a b; w = Where m s -1e4; z = Add w bias; p = Softmax z",
        "Attention",
    );
    with("s = MatMul q kt; b = Add s bias; w = Where m -3 b; d = Mul w 0.5; p = Softmax d", "Mul Attention");
    with(
        "none = And m m; o = Not m; hide = Or none o; s = MatMul q kt; w = Where hide -inf s; f = Softmax w; n = IsNaN f; p = Where n 0 f",
        "And Not Or Attention",
    );
    let merged = "q3 = Reshape q [6,4,5]; k3 = Reshape kt [6,5,6]; v3 = Reshape v [6,6,7]; s = MatMul q3 k3; h = Reshape s [2,3,4,6]";
    check(
        &format!("{HEADS}; {merged}; b = Add h bias; f = Reshape b [6,4,6]; p = Softmax f; y = MatMul p v3"),
        "Attention Reshape",
    );
}

#[test]
fn attention_whose_scores_are_needed_is_left() {
    check(
        &format!("{HEADS}; s = MatMul q kt; yp = Softmax s; y = MatMul yp v"),
        "Transpose MatMul Softmax MatMul",
    );
    check(
        &format!("{HEADS}; s = MatMul q kt; p = Softmax s axis=2; y = MatMul p v"),
        "Transpose MatMul Softmax MatMul",
    );
}

#[test]
fn equal_weights_are_stored_once() {
    let mut ir = parse("x = input 500; w = weight 500; y = Mul x w");
    let graph = ir.main_mut();
    let original =
        graph.tensors().find_map(|(_, tensor)| tensor.constant()).unwrap().values::<f32>().unwrap().to_vec();
    let differs_at_the_end = [&original[..499], &[9.0]].concat();
    for (name, values) in [("twin", original), ("other", differs_at_the_end)] {
        let constant = graph.add_constant(name, ir_core::Data::vector(values));
        graph.add_output(name, constant).unwrap();
    }
    simplify(graph).unwrap();
    assert_eq!(
        graph.outputs().iter().map(|output| graph[output.tensor].name()).collect::<Vec<_>>(),
        ["y", "w", "other"]
    );
}

#[test]
fn a_scatter_needs_no_transposes_around_it() {
    let scatter = "x = input 2,3,4; u = input 1,2,3; t = Transpose x perm=2,0,1; i = Reshape [-2] [1,1]; s = ScatterND t i u";
    check(&format!("{scatter}; y = Transpose s perm=1,2,0"), "ScatterND");
}

#[test]
fn what_is_sliced_away_is_never_computed() {
    let block = "x = input 2,6,4; w = weight 4,4; h = MatMul x w; n = Softmax h; f = MatMul n w; r = Add f h";
    let before = parse(&format!("{block}; y = Slice r [-1] [6] [1]"));
    let mut after = before.clone();
    simplify(after.main_mut()).unwrap();
    assert_same_values(&before, &after);
    assert_eq!(op_names(&after), "Slice MatMul Softmax MatMul Add");
    assert!(after.main().nodes().all(|(_, node)| after.main()[node.outputs()[0]].shape()[1] == 1));

    check("x = input 3,4; n = Softmax x; y = Slice n [1] [3] [1]", "Softmax Slice");
    check("x = input 3,4; n = Neg x; y = Slice n [2] [0] [1] [-1]", "Neg Slice");
    check("x = input 3,4; y1 = Neg x; y2 = Slice y1 [1] [3] [1]", "Neg Slice");
}

#[test]
fn attention_of_one_head_may_change_its_rank_for_a_mask() {
    let scores = "q = input 4,3; k = input 3,4; v = input 4,2; m = input 1,1,4,4; s = MatMul q k; h = Reshape s [1,1,4,4]";
    check(
        &format!("{scores}; b = Add h m; f = Reshape b [4,4]; p = Softmax f; y = MatMul p v"),
        "Reshape Reshape Reshape Transpose Attention Reshape",
    );
}

#[test]
fn constants_are_not_merged_where_that_overflows_or_undoes_rounding() {
    check("x = input 2,2; p = MatMul x x; a = Add p 12582912; y = Add a -12582912", "MatMul Add Add");
    let halves = "x = input 2,2; s = Mul x 0.01; h = Cast s to=10; k = Cast 300 to=10; p = MatMul h h";
    check(&format!("{halves}; a = Mul p k; y = Mul a k"), "Mul Cast MatMul Mul Mul");
}

#[test]
fn repeated_heads_are_shared() {
    let heads = "q = input 1,6,3,4; k = input 1,2,1,5,4; m = input 1,6,3,5; e = Expand k [1,2,3,5,4]; r = Reshape e [1,6,5,4]";
    check(
        &format!(
            "{heads}; t = Transpose r perm=0,1,3,2; s = MatMul q t; b = Add s m; p = Softmax b; y = MatMul p r"
        ),
        "Reshape Reshape Attention Reshape",
    );
}

#[test]
fn dequantisation_is_not_folded_but_moves_next_to_its_reader() {
    let weights = "f = weight 90,80; g = Mul f 40; w = Cast g to=3; s = weight 90; c = Cast s to=3; d = DequantizeLinear w s c axis=0";
    check(&format!("{weights}; x = input 2,80; y = Gemm x d transB=1"), "Cast Sub MatMul Mul");
    check(&format!("{weights}; x = input 2,90; y = MatMul x d"), "Cast Sub Mul MatMul");
    check(
        &format!("{weights}; m = mask 3; i = Cast m to=7; y = Gather d i"),
        "Cast Gather Gather Cast Gather Sub Mul",
    );
}

#[test]
fn a_product_of_one_hot_rows_is_a_lookup() {
    let rows = "x = input 2,3,1; i = Cast x to=6; n = Cast [0,1,2,3] to=6; e = Equal i n; hot = Cast e to=1";
    check(&format!("{rows}; w = weight 4,5; y = MatMul hot w"), "Cast Reshape Less Less And Select Gather");
}

#[test]
fn passes_refuse_a_graph_that_was_edited_into_nonsense() {
    let ty = ir_core::TensorType::new(ir_core::DType::F32, [2]);
    let [mut untyped, mut pending] = ["untyped", "pending"].map(ops::Graph::new);
    let op = untyped.add_op(ops::View::Copy.into(), &[], [("y", ty.clone())]).unwrap();
    untyped.add_output("y", untyped[op].outputs()[0]).unwrap();
    let later = pending.add_pending("y", ty).unwrap();
    pending.add_output("y", later).unwrap();
    for mut graph in [untyped, pending] {
        let objective = transforms::Objective::new(transforms::Loss::MeanSquaredError);
        assert!(transforms::LossGraph::new(&graph, &Default::default(), &objective).is_err());
        assert!(transforms::micro_batch(&graph, 2).is_err() && transforms::simplify(&mut graph).is_err());
    }
}
