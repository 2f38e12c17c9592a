//! Changing a model. Most changes keep it well formed, so that they reach past the decoder.

use fastrand::Rng;
use onnx_text::{Attribute, Declaration, Graph, Model, Node, Tensor, Values};
use ops::Scalar;

const EXTREMES: [i64; 14] = [
    64,
    255,
    1000,
    65_537,
    1 << 20,
    (1 << 31) - 1,
    1 << 31,
    1 << 32,
    1 << 40,
    1 << 62,
    i64::MAX,
    -1000,
    -(1 << 31),
    i64::MIN,
];
const FLOATS: [f64; 10] = [0.0, -1.0, 0.5, 1.0, 2.0, 3.7, 1e-30, 1e30, f64::INFINITY, f64::NAN];
const TYPES: [i64; 16] = [1, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 10, 11, 12, 13, 16];

pub(crate) struct Mutator<'a> {
    random: Rng,
    samples: &'a [Model],
}

/// Calls `visit` on a graph and on all those inside it.
fn each_graph(graph: &mut Graph, visit: &mut dyn FnMut(&mut Graph)) {
    visit(graph);
    for (_, attribute) in graph.nodes.iter_mut().flat_map(|node| &mut node.attributes) {
        if let Attribute::Graph(inner) = attribute {
            each_graph(inner, visit);
        }
    }
}

fn names(graph: &Graph) -> Vec<String> {
    let given =
        graph.inputs.iter().map(|input| &input.name).chain(graph.weights.iter().map(|(name, _)| name));
    given.chain(graph.nodes.iter().flat_map(|node| &node.outputs)).cloned().collect()
}

fn untyped(name: &str) -> Declaration {
    Declaration { name: name.into(), ty: None }
}

/// Drops what no output needs, so that changes land where they matter.
fn trim(graph: &mut Graph) {
    if graph
        .nodes
        .iter()
        .flat_map(|node| &node.attributes)
        .any(|(_, value)| matches!(value, Attribute::Graph(_)))
    {
        return;
    }
    let mut needed: Vec<_> = graph.outputs.iter().map(|output| output.name.clone()).collect();
    for node in std::mem::take(&mut graph.nodes).into_iter().rev() {
        if node.outputs.iter().any(|output| needed.contains(output)) {
            needed.extend(node.inputs.iter().cloned());
            graph.nodes.insert(0, node);
        }
    }
    graph.inputs.retain(|input| needed.contains(&input.name));
    graph.weights.retain(|(name, _)| needed.contains(name));
}

impl<'a> Mutator<'a> {
    pub(crate) fn new(random: Rng, samples: &'a [Model]) -> Self {
        Self { random, samples }
    }

    /// A sample, cut down to what one of its outputs needs.
    pub(crate) fn start(&mut self) -> Model {
        let weighted = self
            .samples
            .iter()
            .flat_map(|sample| sample.graph.outputs.iter().map(move |output| (sample, output)));
        let (sample, output) = self.random.choice(weighted.collect::<Vec<_>>()).expect("there are samples");
        let mut model = sample.clone();
        model.graph.outputs = vec![output.clone()];
        trim(&mut model.graph);
        model
    }

    /// The changed model and its file, in which some bytes may be damaged too.
    pub(crate) fn change(&mut self, mut model: Model) -> (Model, Vec<u8>) {
        for _ in 0..self.pick(&[1, 1, 1, 2, 3]) {
            self.change_once(&mut model);
        }
        let mut bytes = model.encode();
        if self.random.u8(..16) == 0 {
            let at = self.random.usize(..bytes.len());
            match self.random.u8(..4) {
                0 => bytes.truncate(at),
                1 => _ = bytes.remove(at),
                _ => bytes[at] = self.random.u8(..),
            }
        }
        (model, bytes)
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn length(&mut self) -> i64 {
        if self.random.u8(..6) == 0 {
            self.pick(&EXTREMES)
        } else {
            self.pick(&[0, 1, 1, 2, 3, 4, 5, 7, 8, 17, 33])
        }
    }

    fn number(&mut self, like: Scalar) -> Scalar {
        match like {
            Scalar::Float(_) => self.pick(&FLOATS).into(),
            Scalar::Int(_) if self.random.u8(..4) == 0 => Scalar::Int(self.random.i128(-4..0)),
            Scalar::Int(_) => Scalar::Int(self.length().into()),
        }
    }

    /// Changes, adds or removes one entry.
    fn edit<T: Clone>(&mut self, list: &mut Vec<T>, mut new: impl FnMut(&mut Self, Option<&T>) -> Option<T>) {
        let at = self.random.usize(..list.len().max(1));
        match (self.random.u8(..8), new(self, list.get(at))) {
            (0, _) if !list.is_empty() => _ = list.remove(at),
            (2.., Some(entry)) if !list.is_empty() => list[at] = entry,
            (_, Some(entry)) => list.insert(self.random.usize(..=list.len()), entry),
            _ => {}
        }
    }

    fn edit_numbers(&mut self, list: &mut Vec<Scalar>) {
        self.edit(list, |own, old| Some(own.number(old.copied().unwrap_or(Scalar::Int(0)))));
    }

    fn change_once(&mut self, model: &mut Model) {
        let mut roots: Vec<_> = model.functions.iter_mut().map(|function| &mut function.body).collect();
        roots.push(&mut model.graph);
        match self.random.u8(..20) {
            0 if !model.opsets.is_empty() => model.opsets[0].1 = self.random.i64(1..=30),
            // The same change everywhere keeps the parts of a model in agreement.
            1..=4 => {
                let (old, new) = (self.random.i64(1..=6), self.length());
                self.retype(roots, &|_, dims| {
                    dims.into_iter().filter(|len| **len == old).for_each(|len| *len = new)
                });
            }
            5 | 6 => {
                let (old, new) = (self.pick(&[1, 1, 1, 7, 3]), self.pick(&TYPES));
                self.retype(roots, &|dtype, _| *dtype = if *dtype == old { new } else { *dtype });
            }
            _ => {
                let mut count = 0;
                roots.iter_mut().for_each(|root| each_graph(root, &mut |_| count += 1));
                let mut chosen = self.random.isize(0..count);
                for root in roots {
                    each_graph(root, &mut |graph| {
                        if chosen == 0 {
                            self.change_graph(graph);
                        }
                        chosen -= 1;
                    });
                }
            }
        }
    }

    fn retype(&mut self, roots: Vec<&mut Graph>, change: &dyn Fn(&mut i64, Vec<&mut i64>)) {
        for root in roots {
            each_graph(root, &mut |graph| {
                for (dtype, dims) in graph.inputs.iter_mut().filter_map(|input| input.ty.as_mut()) {
                    change(dtype, dims.iter_mut().flatten().collect());
                }
                for (_, Tensor { dtype, dims, values }) in &mut graph.weights {
                    let is_listed = matches!(values, Values::Listed(_));
                    change(dtype, dims.iter_mut().filter(|_| !is_listed).collect());
                }
            });
        }
    }

    fn change_graph(&mut self, graph: &mut Graph) {
        let known = names(graph);
        let name = |own: &mut Self| {
            own.random.choice(&known).filter(|_| own.random.u8(..8) > 0).cloned().unwrap_or_default()
        };
        let (input, weight) =
            (self.random.choice(0..graph.inputs.len()), self.random.choice(0..graph.weights.len()));
        match (self.random.u8(..20), input, weight) {
            (0..=2, Some(input), _) => {
                if let Some((_, dims)) = &mut graph.inputs[input].ty {
                    self.edit(dims, |own, _| Some(Ok(own.length())));
                }
            }
            (3..=6, _, Some(weight)) => self.change_tensor(&mut graph.weights[weight].1),
            (7, _, Some(weight)) => {
                let (name, Tensor { dtype, dims, .. }) = graph.weights.remove(weight);
                graph
                    .inputs
                    .push(Declaration { name, ty: Some((dtype, dims.into_iter().map(Ok).collect())) });
            }
            (8, Some(input), _) => {
                let Declaration { name, ty } = graph.inputs.remove(input);
                let values = Values::Seeded(self.random.u64(..));
                graph.weights.extend(ty.map(|(dtype, dims)| {
                    (name, Tensor { dtype, dims: dims.into_iter().flatten().collect(), values })
                }));
            }
            (9, ..) => self.edit(&mut graph.outputs, |own, _| Some(untyped(&name(own)))),
            (10..=12, ..) => self.graft(graph, &known),
            _ => {
                let Some(node) = self.random.choice(&mut graph.nodes) else { return };
                match self.random.u8(..10) {
                    0 | 1 => self.edit(&mut node.inputs, |own, _| Some(name(own))),
                    2 => node.outputs.push(format!("t{}", self.random.u16(..))),
                    3 => node.op.clone_from(&self.donor(&|other| other.inputs.len() == node.inputs.len()).op),
                    4 => {
                        let donor = self.donor(&|other| {
                            !other.attributes.is_empty() && other.op.get(..3) == node.op.get(..3)
                        });
                        self.edit(&mut node.attributes, |own, _| {
                            own.random.choice(&donor.attributes).cloned()
                        });
                    }
                    _ => self.change_attribute(node),
                }
            }
        }
    }

    /// A node of the samples, if possible one that `suits`.
    fn donor(&mut self, suits: &dyn Fn(&Node) -> bool) -> &'a Node {
        let nodes = self.samples.iter().flat_map(|sample| &sample.graph.nodes);
        let suitable: Vec<_> = nodes.filter(|node| suits(node)).collect();
        self.random.choice(suitable).unwrap_or(&self.samples[0].graph.nodes[0])
    }

    /// Adds a part of another sample, with one of its inputs taken from this graph.
    fn graft(&mut self, graph: &mut Graph, known: &[String]) {
        let (mut part, prefix) = (self.start().graph, self.random.u16(..));
        let joint = self.random.choice(0..part.inputs.len()).map(|input| part.inputs.remove(input).name);
        let source = if self.random.bool() {
            graph.outputs.last().map(|output| &output.name)
        } else {
            self.random.choice(known)
        };
        let source = source.cloned().unwrap_or_default();
        let rename = |name: &mut String| match name {
            _ if joint.as_ref() == Some(name) => name.clone_from(&source),
            _ if name.is_empty() => {}
            _ => *name = format!("{prefix}{name}"),
        };
        each_graph(&mut part, &mut |part| {
            part.inputs.iter_mut().chain(&mut part.outputs).for_each(|declared| rename(&mut declared.name));
            part.weights.iter_mut().for_each(|(name, _)| rename(name));
            part.nodes
                .iter_mut()
                .flat_map(|node| node.inputs.iter_mut().chain(&mut node.outputs))
                .for_each(rename);
        });
        graph.inputs.append(&mut part.inputs);
        graph.weights.append(&mut part.weights);
        graph.nodes.append(&mut part.nodes);
        if self.random.bool() {
            graph.outputs.pop();
        }
        graph.outputs.append(&mut part.outputs);
    }

    fn change_tensor(&mut self, tensor: &mut Tensor) {
        match &mut tensor.values {
            _ if self.random.u8(..10) == 0 => tensor.dtype = self.pick(&TYPES),
            Values::Listed(values) => {
                self.edit_numbers(values);
                if let [len] = &mut tensor.dims[..] {
                    *len = values.len() as i64;
                }
            }
            _ => self.edit(&mut tensor.dims, |own, _| Some(own.length())),
        }
    }

    fn change_attribute(&mut self, node: &mut Node) {
        match self.random.choice(&mut node.attributes) {
            Some((_, Attribute::Number(number))) => *number = self.number(*number),
            Some((_, Attribute::Numbers(numbers))) => self.edit_numbers(numbers),
            Some((_, Attribute::Tensor(tensor))) => self.change_tensor(tensor),
            Some((_, Attribute::Text(text))) if self.random.bool() => {
                let mut letters: Vec<_> = text.chars().collect();
                self.edit(&mut letters, |own, _| own.random.choice("bijk.,->".chars().collect::<Vec<_>>()));
                *text = letters.into_iter().collect();
            }
            Some((name, value)) => {
                let donor = self.donor(&|other| other.attributes.iter().any(|(own, _)| own == name));
                donor
                    .attributes
                    .iter()
                    .filter(|(own, _)| own == name)
                    .for_each(|(_, other)| value.clone_from(other));
            }
            None => node.attributes.push(("axis".into(), Attribute::Number(self.number(Scalar::Int(0))))),
        }
    }
}
