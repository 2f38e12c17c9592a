//! All that a file defines: its main graph, its functions and the versions of its ops.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use ops::{OpName, Registry};

use crate::block::Block;
use crate::labels::LabelFlow;
use crate::tensors::Files;
use crate::{Error, proto};
use mapping::Mapping;

pub(crate) struct Contents {
    pub(crate) main: Block,
    pub(crate) opsets: Opsets,
    pub(crate) files: Files,
    pub(crate) labels: LabelFlow,
    /// By domain, name and overload.
    pub(crate) functions: BTreeMap<[String; 3], Function>,
}

/// An op that the model defines by other ops.
pub(crate) struct Function {
    pub(crate) name: String,
    pub(crate) body: Block,
    pub(crate) opsets: Opsets,
    /// The attributes that have no default.
    pub(crate) parameters: Vec<String>,
    pub(crate) defaults: Vec<proto::Attribute>,
}

/// The version of each domain's operator set.
#[derive(Clone, Default)]
pub(crate) struct Opsets(Arc<BTreeMap<String, i64>>);

/// What a node's op is.
pub(crate) enum Callee<'a> {
    Op(OpName),
    Function(&'a Function),
}

fn domain(name: &str) -> &str {
    if name == "ai.onnx" { "" } else { name }
}

impl Opsets {
    /// Of a domain that is listed twice, the highest version binds.
    fn new(listed: &[proto::OperatorSet]) -> Self {
        let mut versions = BTreeMap::new();
        for set in listed {
            let version = versions.entry(domain(&set.domain).into()).or_insert(set.version);
            *version = set.version.max(*version);
        }
        Self(Arc::new(versions))
    }
}

impl Contents {
    pub(crate) fn new(
        graph: proto::Graph,
        opsets: &[proto::OperatorSet],
        functions: Vec<proto::Function>,
        file: Option<(&Path, Mapping)>,
    ) -> Result<Self, Error> {
        if graph.output.is_empty() {
            return Err(Error::Malformed("it has no outputs".into()));
        }
        let main = Block::closed(graph)?;
        let functions = functions.into_iter().map(Function::new).collect::<Result<BTreeMap<_, _>, _>>()?;
        let mut tensors = main.tensors();
        for function in functions.values() {
            tensors.extend(function.body.tensors());
            tensors.extend(function.defaults.iter().filter_map(|default| default.t.as_deref()));
        }
        Ok(Self {
            files: Files::map(&tensors, file)?,
            labels: LabelFlow::new(&main),
            main,
            opsets: Opsets::new(opsets),
            functions,
        })
    }

    /// A definition in the registry goes before a function of the same name, so that a caller can replace one.
    pub(crate) fn callee(
        &self,
        node: &proto::Node,
        opsets: &Opsets,
        registry: &Registry,
    ) -> Result<Callee<'_>, Error> {
        let domain = domain(&node.domain);
        let version = opsets.0.get(domain).or(self.opsets.0.get(domain));
        let version = version.and_then(|&version| u32::try_from(version).ok());
        // ONNX Runtime takes its own ops from a model that does not import their domain, and its tools write such models.
        let version = version.or((domain == "com.microsoft").then_some(1));
        if let Some(version) = version.filter(|&version| domain.is_empty() && version > OpName::NEWEST_ONNX) {
            let newest = OpName::NEWEST_ONNX;
            return Err(
                ops::Error::Unsupported(format!("opset {version}, which is newer than {newest},")).into()
            );
        }
        let op = version.map(|version| OpName::new(domain, &node.op_type, version));
        let function = || self.functions.get(&[domain, &node.op_type, &node.overload].map(String::from));
        match op {
            Some(op) if registry.contains(&op) => Ok(Callee::Op(op)),
            _ => function()
                .map(Callee::Function)
                .or(op.map(Callee::Op))
                .ok_or_else(|| Error::Malformed(format!("it gives no version for the domain {domain:?}"))),
        }
    }
}

impl Function {
    fn new(function: proto::Function) -> Result<([String; 3], Self), Error> {
        let untyped =
            |names: Vec<String>| names.into_iter().map(|name| proto::ValueInfo { name, ty: None }).collect();
        let (input, output) = (untyped(function.input), untyped(function.output));
        let body = Block::closed(proto::Graph { node: function.node, input, output, ..Default::default() })?;
        let key = [domain(&function.domain).into(), function.name.clone(), function.overload];
        let (opsets, parameters, defaults) =
            (Opsets::new(&function.opset_import), function.attribute, function.attribute_proto);
        Ok((key, Self { name: function.name, body, opsets, parameters, defaults }))
    }
}
