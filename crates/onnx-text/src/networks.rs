//! Networks of a real layout and a modest size, for benchmarks and the release gate.

use crate::{Model, parse};

/// Each has one input, `x`, with a fixed shape, and seeded weights. Its graph's name says what it is.
pub fn networks() -> Vec<Model> {
    vec![residual(), inverted(), skipping(), encoder(), recurrent()]
}

/// A graph's text, while it is being written.
#[derive(Default)]
struct Draft {
    weights: Vec<String>,
    nodes: Vec<String>,
}

impl Draft {
    fn constant(&mut self, dtype: &str, shape: &[usize], values: &str) -> String {
        let name = format!("w{}", self.weights.len());
        self.weights.push(format!("{dtype}{shape:?} {name} = {{{values}}}"));
        name
    }

    fn weight(&mut self, shape: &[usize]) -> String {
        self.constant("float", shape, "...")
    }

    fn node(&mut self, op: &str, inputs: &[&str]) -> String {
        let name = format!("t{}", self.nodes.len());
        self.nodes.push(format!("{name} = {op}({})", inputs.join(", ")));
        name
    }

    fn reshape(&mut self, x: &str, shape: &[usize]) -> String {
        let lens: Vec<_> = shape.iter().map(usize::to_string).collect();
        let target = self.constant("int64", &[shape.len()], &lens.join(", "));
        self.node("Reshape", &[x, &target])
    }

    /// A square convolution with a bias and a bounded activation, which keeps the values finite.
    fn conv(&mut self, x: &str, [from, to]: [usize; 2], size: usize, stride: usize, groups: usize) -> String {
        let (weights, bias) = (self.weight(&[to, from / groups, size, size]), self.weight(&[to]));
        let op = format!("Conv<pads = {:?}, strides = {:?}, group = {groups}>", [size / 2; 4], [stride; 2]);
        let sums = self.node(&op, &[x, &weights, &bias]);
        let [low, high] = ["0", "6"].map(|bound| self.constant("float", &[1], bound));
        self.node("Clip", &[&sums, &low, &high])
    }

    fn linear(&mut self, x: &str, [from, to]: [usize; 2]) -> String {
        let (weights, bias) = (self.weight(&[from, to]), self.weight(&[to]));
        let product = self.node("MatMul", &[x, &weights]);
        self.node("Add", &[&product, &bias])
    }

    fn normalised(&mut self, x: &str, width: usize) -> String {
        let [scale, bias] = [width; 2].map(|len| self.weight(&[len]));
        self.node("LayerNormalization", &[x, &scale, &bias])
    }

    fn classes(&mut self, x: &str, channels: usize) -> String {
        let means = self.node("GlobalAveragePool", &[x]);
        let flat = self.node("Flatten", &[&means]);
        self.linear(&flat, [channels, 10])
    }

    fn finish(self, name: &str, input: &[usize], output: &str) -> Model {
        let (weights, nodes) = (self.weights.join(", "), self.nodes.join("\n"));
        parse(&format!("{name} (float{input:?} x) => ({output}) <{weights}> {{ {nodes} }}"))
    }
}

fn residual() -> Model {
    let mut d = Draft::default();
    let stem = d.conv("x", [3, 32], 7, 2, 1);
    let mut x = d.node("MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>", &[&stem]);
    for channels in [32, 64, 128] {
        let inner = d.conv(&x, [channels; 2], 3, 1, 1);
        let update = d.conv(&inner, [channels; 2], 3, 1, 1);
        let sum = d.node("Add", &[&update, &x]);
        x = d.conv(&sum, [channels, 2 * channels], 3, 2, 1);
    }
    let logits = d.classes(&x, 256);
    d.finish("residual", &[1, 3, 224, 224], &logits)
}

fn inverted() -> Model {
    let mut d = Draft::default();
    let (mut x, mut channels) = (d.conv("x", [3, 16], 3, 2, 1), 16);
    for (next, stride) in [(24, 2), (24, 1), (32, 2), (32, 1)] {
        let wide = d.conv(&x, [channels, 6 * channels], 1, 1, 1);
        let mixed = d.conv(&wide, [6 * channels; 2], 3, stride, 6 * channels);
        let narrow = d.conv(&mixed, [6 * channels, next], 1, 1, 1);
        (x, channels) = (if stride == 1 { d.node("Add", &[&narrow, &x]) } else { narrow }, next);
    }
    let logits = d.classes(&x, channels);
    d.finish("inverted", &[1, 3, 224, 224], &logits)
}

fn skipping() -> Model {
    let (mut d, mut skips) = (Draft::default(), Vec::new());
    let mut x = d.conv("x", [3, 16], 3, 1, 1);
    for channels in [16, 32] {
        let pooled = d.node("MaxPool<kernel_shape = [2, 2], strides = [2, 2]>", &[&x]);
        skips.push((std::mem::replace(&mut x, d.conv(&pooled, [channels, 2 * channels], 3, 1, 1)), channels));
    }
    for (skip, channels) in skips.into_iter().rev() {
        let weights = d.weight(&[2 * channels, channels, 2, 2]);
        let larger = d.node("ConvTranspose<strides = [2, 2]>", &[&x, &weights]);
        let both = d.node("Concat<axis = 1>", &[&skip, &larger]);
        x = d.conv(&both, [2 * channels, channels], 3, 1, 1);
    }
    let mask = d.conv(&x, [16, 1], 1, 1, 1);
    d.finish("skipping", &[1, 3, 128, 128], &mask)
}

fn encoder() -> Model {
    let ([tokens, width, heads], mut d, mut x) = ([128, 256, 4], Draft::default(), "x".to_owned());
    for _ in 0..2 {
        let normalised = d.normalised(&x, width);
        let [queries, keys, values] = ["0, 2, 1, 3", "0, 2, 3, 1", "0, 2, 1, 3"].map(|order| {
            let projected = d.linear(&normalised, [width; 2]);
            let by_head = d.reshape(&projected, &[1, tokens, heads, width / heads]);
            d.node(&format!("Transpose<perm = [{order}]>"), &[&by_head])
        });
        let (scores, scale) = (d.node("MatMul", &[&queries, &keys]), d.constant("float", &[1], "0.004"));
        let scaled = d.node("Mul", &[&scores, &scale]);
        let shares = d.node("Softmax", &[&scaled]);
        let attended = d.node("MatMul", &[&shares, &values]);
        let by_token = d.node("Transpose<perm = [0, 2, 1, 3]>", &[&attended]);
        let joined = d.reshape(&by_token, &[1, tokens, width]);
        let update = d.linear(&joined, [width; 2]);
        x = d.node("Add", &[&update, &x]);

        let normalised = d.normalised(&x, width);
        let hidden = d.linear(&normalised, [width, 4 * width]);
        let active = d.node("Gelu", &[&hidden]);
        let update = d.linear(&active, [4 * width, width]);
        x = d.node("Add", &[&update, &x]);
    }
    d.finish("encoder", &[1, tokens, width], &x)
}

fn recurrent() -> Model {
    let ([steps, width, hidden], mut d) = ([48, 64, 128], Draft::default());
    let [input, recurrence] = [width, hidden].map(|len| d.weight(&[1, 4 * hidden, len]));
    let states = d.node("LSTM", &["x", &input, &recurrence]);
    let logits = d.linear(&states, [hidden, 10]);
    d.finish("recurrent", &[steps, 4, width], &logits)
}
