//! From text to a model.

use ir_core::Scalar;

use crate::{Attribute, Declaration, Function, Graph, Model, Node, Tensor, Values};

/// In the order of their numbers, from one on.
const TYPES: &str = "float uint8 int8 uint16 int16 int32 int64 string bool float16 double uint32 uint64 \
                     complex64 complex128 bfloat16";
const OPSETS: [(&str, i64); 3] = [("", ops::OpName::NEWEST_ONNX as i64), ("ai.graphcore", 1), ("local", 1)];

/// Reads a model: a graph, and then any functions.
///
/// # Panics
/// If the text is not one.
pub fn parse(text: &str) -> Model {
    let mut parser = Parser { rest: text, seed: 0 };
    let (opsets, graph) = (parser.header().1, parser.graph());
    let mut functions = Vec::new();
    while !parser.ahead().is_empty() {
        let ((domain, opsets), name) = (parser.header(), parser.word());
        let parameters =
            parser.optional_list("<", ">", |p| (p.attribute_name(), p.eat("=").then(|| p.attribute())));
        functions.push(Function { domain, opsets, parameters, body: parser.graph_called(name) });
    }
    Model { opsets, graph, functions }
}

struct Parser<'a> {
    rest: &'a str,
    seed: u64,
}

impl<'a> Parser<'a> {
    /// What is left, from the next token on.
    fn ahead(&mut self) -> &'a str {
        self.rest = self.rest.trim_start();
        while self.rest.starts_with('#') {
            self.rest = self.rest.trim_start_matches(|c| c != '\n').trim_start();
        }
        self.rest
    }

    fn eat(&mut self, token: &str) -> bool {
        self.ahead().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, token: &str) {
        assert!(self.eat(token), "expected {token:?} at {:.60}", self.rest);
    }

    fn bare_word(&mut self) -> &'a str {
        let text = self.ahead();
        &text[..text.find(|c: char| !c.is_alphanumeric() && !"_.-".contains(c)).unwrap_or(text.len())]
    }

    /// A name, a number, or anything in quotes.
    fn word(&mut self) -> String {
        let word;
        (word, self.rest) = match self.ahead().strip_prefix('"') {
            Some(quoted) => quoted.split_once('"').expect("a quote is not closed"),
            None => self.rest.split_at(self.bare_word().len()),
        };
        word.into()
    }

    fn number(&mut self) -> Scalar {
        let word = self.word();
        let number = word.parse().map(Scalar::Int).or_else(|_| word.parse().map(Scalar::Float));
        number.unwrap_or_else(|_| panic!("expected a number at {word}{:.60}", self.rest))
    }

    fn list<T>(&mut self, close: &str, mut item: impl FnMut(&mut Self) -> T) -> Vec<T> {
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() {
                self.expect(",");
            }
            items.push(item(self));
        }
        items
    }

    fn optional_list<T>(&mut self, open: &str, close: &str, item: impl FnMut(&mut Self) -> T) -> Vec<T> {
        if self.eat(open) { self.list(close, item) } else { Vec::new() }
    }

    fn pair<T>(&mut self, value: impl FnOnce(&mut Self) -> T) -> (String, T) {
        let key = self.word();
        self.expect(":");
        (key, value(self))
    }

    /// The domain, and the version of each operator set.
    fn header(&mut self) -> (String, Vec<(String, i64)>) {
        let (mut domain, mut opsets) =
            ("local".into(), OPSETS.map(|(name, version)| (name.into(), version)).into());
        self.optional_list("<", ">", |p| {
            p.pair(|p| match p.eat("[") {
                true => opsets = p.list("]", |p| p.pair(|p| p.number().to_int() as i64)),
                false => domain = p.word(),
            })
        });
        (domain, opsets)
    }

    fn graph(&mut self) -> Graph {
        let name = self.word();
        self.graph_called(name)
    }

    fn graph_called(&mut self, name: String) -> Graph {
        let inputs = self.optional_list("(", ")", Self::declaration);
        self.expect("=>");
        let outputs = self.optional_list("(", ")", Self::declaration);
        let weights = self.optional_list("<", ">", |p| {
            let Declaration { name, ty } = p.declaration();
            p.expect("=");
            (name, p.tensor(ty.expect("a weight needs a type")))
        });
        self.expect("{");
        let nodes = std::iter::from_fn(|| (!self.eat("}")).then(|| self.node())).collect();
        Graph { name, inputs, outputs, weights, nodes }
    }

    fn ty(&mut self) -> Option<(i64, Vec<Result<i64, String>>)> {
        let word = self.bare_word();
        let (dtype, _) = (1..).zip(TYPES.split(' ')).find(|&(_, name)| name == word)?;
        self.word();
        let dim = |word: String| word.parse().map_err(|_| word);
        Some((dtype, self.optional_list("[", "]", |p| dim(p.word()))))
    }

    fn declaration(&mut self) -> Declaration {
        Declaration { ty: self.ty(), name: self.word() }
    }

    fn tensor(&mut self, (dtype, dims): (i64, Vec<Result<i64, String>>)) -> Tensor {
        self.seed += 1;
        let values = if self.eat("{...}") {
            Values::Seeded(self.seed)
        } else if self.eat("[") {
            Values::External(self.list("]", |p| p.pair(Self::word)))
        } else {
            Values::Listed(self.optional_list("{", "}", Self::number))
        };
        Tensor {
            dtype,
            dims: dims.into_iter().map(|dim| dim.expect("a tensor's axes are numbers")).collect(),
            values,
        }
    }

    fn node(&mut self) -> Node {
        let (outputs, name) = (self.list("=", Self::word), self.word());
        let (domain, op) = name.rsplit_once('.').unwrap_or(("", &name));
        let attributes = |p: &mut Self| {
            p.optional_list("<", ">", |p| {
                let name = p.attribute_name();
                p.expect("=");
                (name, p.attribute())
            })
        };
        let (before, inputs, after) =
            (attributes(self), self.optional_list("(", ")", Self::word), attributes(self));
        Node { domain: domain.into(), op: op.into(), inputs, outputs, attributes: [before, after].concat() }
    }

    /// Any type after it is left to its value.
    fn attribute_name(&mut self) -> String {
        let name = self.word();
        self.eat(":").then(|| self.word());
        name
    }

    fn attribute(&mut self) -> Attribute {
        if self.eat("@") {
            Attribute::Reference(self.word())
        } else if self.eat("[") {
            match self.ahead().starts_with('"') {
                true => Attribute::Texts(self.list("]", Self::word)),
                false => Attribute::Numbers(self.list("]", Self::number)),
            }
        } else if self.ahead().starts_with('"') {
            Attribute::Text(self.word())
        } else if let Some(ty) = self.ty() {
            Attribute::Tensor(self.tensor(ty))
        } else if self.bare_word().parse::<f64>().is_ok() {
            Attribute::Number(self.number())
        } else {
            Attribute::Graph(self.graph())
        }
    }
}
