//! From a file's subgraphs to one graph.

use std::collections::{BTreeMap, HashMap, HashSet};

use bytes::Bytes;
use ir_core::{DType, Data, Scalar, TensorId, TensorType};
use ops::Function::{BitCast, BitXor};
use ops::{Builder, Error, Graph, Ir};

use crate::node::Node;
use crate::table::{Table, invalid};
use crate::tensor::{Declared, Tensor};
use crate::{builtins, operators};

/// Recurrent layers are unrolled, so a small file could otherwise ask for any number.
const MAX_OPS: usize = 200_000;

/// A model that has been read.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Model {
    /// Its first subgraph, with the shapes that the file gives.
    pub ir: Ir,
    /// For each variable, the output that has its new value and the input that has its old one. They hold its bits, exclusive-or
    /// those of its first value, so that all zeros stand for that.
    pub states: Vec<(String, String)>,
    /// The scale and the zero point of each input and output that has one of each.
    pub quantisations: BTreeMap<String, (f32, i32)>,
    /// What the subgraph's signature calls each input and output, if it has one.
    pub aliases: BTreeMap<String, String>,
}

struct Variable {
    /// Its input, once it is read before it is written.
    input: Option<String>,
    first: Option<Data>,
    now: Option<TensorId>,
}

struct Importer<'a> {
    file: &'a Bytes,
    codes: Vec<Table<'a>>,
    subgraphs: Vec<Table<'a>>,
    buffers: Vec<Table<'a>>,
    graph: Graph,
    /// By name.
    variables: BTreeMap<String, Variable>,
    names: HashSet<String>,
}

/// The tensors of one subgraph.
struct Scope<'a> {
    tensors: Vec<Table<'a>>,
    values: HashMap<i32, TensorId>,
    /// The variable that each handle names.
    handles: HashMap<i32, String>,
    /// Whether it is the subgraph that gives the variables their first values.
    initialises: bool,
}

fn entry<T: Copy>(list: &[T], index: impl TryInto<usize>, what: &str) -> Result<T, Error> {
    index
        .try_into()
        .ok()
        .and_then(|index| list.get(index).copied())
        .ok_or_else(|| invalid(format!("the file names {what} that it lacks")))
}

/// The names in the first subgraph's signature, by whether they are of outputs and by their tensors.
fn signature(root: Table<'_>) -> Result<HashMap<(bool, u32), String>, Error> {
    let mut names = HashMap::new();
    if let Some(signature) =
        root.tables(7)?.into_iter().find(|own| own.get::<u32>(4).is_ok_and(|subgraph| subgraph == 0))
    {
        for side in 0..2 {
            for port in signature.tables(side)? {
                names.insert((side == 1, port.get(1)?), port.text(0)?);
            }
        }
    }
    Ok(names)
}

impl Scope<'_> {
    fn declared(&self, index: i32) -> Result<Declared, Error> {
        Declared::read(entry(&self.tensors, index, "a tensor")?)
    }

    fn variable(&self, handle: Option<&i32>) -> Result<String, Error> {
        handle
            .and_then(|handle| self.handles.get(handle))
            .cloned()
            .ok_or_else(|| invalid("its first input is no handle to a variable"))
    }
}

impl Model {
    /// Reads a file's contents. The weights stay where they are in them.
    pub fn read(file: &Bytes) -> Result<Self, Error> {
        let root = Table::root(file)?;
        let (codes, subgraphs, buffers) = (root.tables(1)?, root.tables(2)?, root.tables(4)?);
        let (main, graph) = (entry(&subgraphs, 0, "a subgraph")?, Graph::new("main"));
        let mut importer = Importer {
            file,
            codes,
            subgraphs,
            buffers,
            graph,
            variables: BTreeMap::new(),
            names: HashSet::new(),
        };
        let mut scope = Scope {
            tensors: main.tables(0)?,
            values: HashMap::new(),
            handles: HashMap::new(),
            initialises: false,
        };
        let (mut quantisations, mut aliases, signature) =
            (BTreeMap::new(), BTreeMap::new(), signature(root)?);
        let mut port = |importer: &mut Importer<'_>, (index, declared): (i32, &Declared), kind: &str| {
            let name = importer.unique(if declared.name.is_empty() { kind } else { &declared.name });
            quantisations.extend(declared.scale().ok().map(|scale| (name.clone(), (scale, declared.zero()))));
            aliases.extend(
                signature.get(&(kind == "output", index as u32)).map(|alias| (name.clone(), alias.clone())),
            );
            name
        };
        for index in main.list(1)? {
            let declared = scope.declared(index)?;
            let name = port(&mut importer, (index, &declared), "input");
            scope.values.insert(index, importer.graph.add_input(name, declared.ty)?);
        }
        importer.operators(main, &mut scope)?;
        for index in main.list(2)? {
            let output = importer.tensor(index, &mut scope)?;
            let name = port(&mut importer, (index, &output), "output");
            importer.graph.add_output(name, output.id)?;
        }
        let states = importer.close_states()?;
        Ok(Self { ir: Ir::try_from(importer.graph)?, states, quantisations, aliases })
    }
}

impl<'a> Importer<'a> {
    fn unique(&mut self, stem: &str) -> String {
        let name =
            if self.names.contains(stem) { format!("{stem}#{}", self.names.len()) } else { stem.into() };
        if self.names.insert(name.clone()) { name } else { self.unique(&name) }
    }

    /// The value that the file has for a tensor, if any.
    fn stored(&self, declared: &Declared) -> Result<Option<Data>, Error> {
        let buffer = self.buffers.get(declared.buffer).copied().unwrap_or_default();
        // In a file of over 2 GB the weights follow the flatbuffer.
        let (start, len) = (buffer.get::<u64>(1)? as usize, buffer.get::<u64>(2)? as usize);
        let bytes = if start > 1 {
            self.file.get(start..start.saturating_add(len)).unwrap_or_default()
        } else {
            buffer.get(0)?
        };
        match bytes.len() == declared.ty.byte_len() {
            true => Ok(Some(Data::from_bytes(declared.ty.clone(), self.file.slice_ref(bytes))?)),
            false if bytes.is_empty() => Ok(None),
            false => Err(invalid(format!(
                "tensor {:?} is {}, and has {} bytes",
                declared.name,
                declared.ty,
                bytes.len()
            ))),
        }
    }

    fn tensor(&mut self, index: i32, scope: &mut Scope<'_>) -> Result<Tensor, Error> {
        let declared = scope.declared(index)?;
        let id = match scope.values.get(&index) {
            Some(&id) => id,
            None if declared.is_variable => {
                let zero =
                    Scalar::Int(if declared.ty.dtype == DType::I8 { declared.zero().into() } else { 0 });
                let (name, first) = (
                    variable_name(index, &declared),
                    Data::from_scalars(TensorType::new(declared.ty.dtype, []), [zero])?,
                );
                self.variables.entry(name.clone()).or_insert(Variable {
                    input: None,
                    first: Some(first),
                    now: None,
                });
                return Ok(Tensor { id: self.read(&name, &declared.ty)?, declared });
            }
            None => {
                let value = self.stored(&declared)?.ok_or_else(|| {
                    invalid(format!("tensor {:?} is read before it has a value", declared.name))
                })?;
                *scope.values.entry(index).or_insert(self.graph.add_constant(&declared.name, value))
            }
        };
        Ok(Tensor { id, declared })
    }

    fn variable(&mut self, name: &str) -> &mut Variable {
        self.variables.entry(name.into()).or_insert(Variable { input: None, first: None, now: None })
    }

    fn read(&mut self, name: &str, ty: &TensorType) -> Result<TensorId, Error> {
        if let Some(now) = self.variable(name).now {
            return Ok(now);
        }
        let (input, first) = (self.unique(name), self.variable(name).first.clone());
        let held = self.graph.add_input(&input, ty.clone())?;
        let now = self.relative_to(first, held)?;
        let variable = self.variable(name);
        (variable.input, variable.now) = (Some(input), Some(now));
        Ok(now)
    }

    /// Exclusive-or with a variable's first value, which is its own inverse.
    fn relative_to(&mut self, first: Option<Data>, x: TensorId) -> Result<TensorId, Error> {
        let Some(first) = first.filter(|first| first.bytes().iter().any(|&byte| byte != 0)) else {
            return Ok(x);
        };
        let (b, dtype) = (&mut Builder::new(&mut self.graph), first.ty().dtype);
        let (bits, first) = (
            if dtype == DType::F32 {
                DType::I32
            } else if dtype == DType::Bool {
                DType::U8
            } else {
                dtype
            },
            b.constant(first),
        );
        let sides = [b.apply(BitCast(bits), &[x])?, b.apply(BitCast(bits), &[first])?];
        b.apply(BitXor, &sides).and_then(|mixed| b.apply(BitCast(dtype), &[mixed]))
    }

    fn close_states(&mut self) -> Result<Vec<(String, String)>, Error> {
        let mut states = Vec::new();
        for variable in std::mem::take(&mut self.variables).into_values() {
            let Variable { input: Some(input), first, now: Some(now) } = variable else { continue };
            let (output, held) = (self.unique(&format!("{input}.next")), self.relative_to(first, now)?);
            self.graph.add_output(&output, held)?;
            states.push((output, input));
        }
        Ok(states)
    }

    fn operators(&mut self, subgraph: Table<'a>, scope: &mut Scope<'a>) -> Result<(), Error> {
        for (number, operator) in subgraph.tables(3)?.into_iter().enumerate() {
            let code = entry(&self.codes, operator.get::<u32>(0)?, "an operator's code")?;
            let name = match builtins::name(code.get::<i32>(3)?.max(code.get::<i8>(0)?.into())) {
                name if name == "CUSTOM" => format!("CUSTOM {:?}", code.text(1)?),
                name => name,
            };
            self.operator(&name, operator, scope)
                .map_err(|error| error.at(format!("operator {number}, {name}")))?;
            if self.graph.op_bound() > MAX_OPS {
                return Err(Error::Unsupported(format!(
                    "a model of over {MAX_OPS} ops, with its recurrent layers unrolled,"
                )));
            }
        }
        Ok(())
    }

    fn operator(&mut self, name: &str, operator: Table<'a>, scope: &mut Scope<'a>) -> Result<(), Error> {
        let (inputs, outputs, options): (Vec<i32>, Vec<i32>, Table<'_>) =
            (operator.list(1)?, operator.list(2)?, operator.get(4)?);
        match (name, &outputs[..]) {
            ("CALL_ONCE", _) if !scope.initialises => {
                let subgraph = entry(&self.subgraphs, options.get::<i32>(0)?, "a subgraph")?;
                let tensors = subgraph.tables(0)?;
                // No later call finds anything to do.
                self.subgraphs[options.get::<i32>(0)? as usize] = Table::default();
                self.operators(
                    subgraph,
                    &mut Scope {
                        tensors,
                        values: HashMap::new(),
                        handles: HashMap::new(),
                        initialises: true,
                    },
                )
            }
            ("VAR_HANDLE", &[handle]) => {
                scope.handles.insert(
                    handle,
                    [options.text(0)?, options.text(1)?].join("/").trim_start_matches('/').into(),
                );
                Ok(())
            }
            ("READ_VARIABLE", &[output]) => {
                let ty = scope.declared(output)?.ty;
                let value = self.read(&scope.variable(inputs.first())?, &ty)?;
                self.define(scope, output, value)
            }
            ("ASSIGN_VARIABLE", _) => {
                let (name, value) =
                    (scope.variable(inputs.first())?, self.tensor(entry(&inputs, 1, "an input")?, scope)?.id);
                match scope.initialises {
                    true => self.variable(&name).first = Some(self.first_value(value)?),
                    false => self.variable(&name).now = Some(value),
                }
                Ok(())
            }
            _ => {
                let build = operators::find(name)
                    .filter(|_| !outputs.is_empty())
                    .ok_or_else(|| Error::Unsupported("this operator".into()))?;
                let mut node = Node {
                    name: name.into(),
                    inputs: inputs
                        .iter()
                        .map(|&index| (index >= 0).then(|| self.tensor(index, scope)).transpose())
                        .collect::<Result<_, _>>()?,
                    outputs: outputs.iter().map(|&index| scope.declared(index)).collect::<Result<_, _>>()?,
                    options,
                    updates: Vec::new(),
                };
                let results =
                    build(&mut Builder::new(&mut self.graph).with_label(&node.result().name), &mut node)?;
                for &(input, value) in &node.updates {
                    let own = node
                        .input(input)
                        .ok()
                        .filter(|own| own.is_variable)
                        .ok_or_else(|| invalid(format!("input {input} is no variable")))?;
                    self.variable(&variable_name(inputs[input], own)).now = Some(value);
                }
                outputs
                    .into_iter()
                    .zip(results)
                    .try_for_each(|(index, value)| self.define(scope, index, value))
            }
        }
    }

    fn first_value(&mut self, value: TensorId) -> Result<Data, Error> {
        match self.graph[value].constant() {
            Some(constant) => Ok(constant.clone()),
            None => Builder::new(&mut self.graph).known(value, "a variable's first value"),
        }
    }

    /// The file has every shape, so operators need not add or drop axes of length one themselves.
    fn define(&mut self, scope: &mut Scope<'_>, index: i32, value: TensorId) -> Result<(), Error> {
        let (Declared { name, ty, .. }, found) = (scope.declared(index)?, self.graph[value].ty().clone());
        let lens = |ty: &TensorType| Vec::from_iter(ty.shape.iter().copied().filter(|&len| len != 1));
        if (found.dtype, lens(&found)) != (ty.dtype, lens(&ty)) {
            return Err(invalid(format!("it gives {found}, but {name:?} is declared as {ty}")));
        }
        let shaped = Builder::new(&mut self.graph).with_label(&name).reshape(value, ty.shape)?;
        if self.graph[shaped].producer().is_some() {
            self.graph.rename_tensor(shaped, name)?;
        }
        scope.values.insert(index, shaped);
        Ok(())
    }
}

/// Tensors may share a name.
fn variable_name(index: i32, declared: &Declared) -> String {
    format!("{}:{index}", declared.name)
}
