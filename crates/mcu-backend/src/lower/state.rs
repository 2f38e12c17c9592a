//! What has been lowered so far, and the means to add to it.

use std::sync::Arc;

use ir_core::{DType, Layout, OpId, Permutation, TensorId, TensorType};
use mcu_kernels::moves::StridedCopy;
use mcu_kernels::task;
use ops::{Graph, Op, Signature, TiledOp};
use regions::IndexBox;
use rustc_hash::FxHashMap;
use topocons::Lifetime;

use super::loops::Loops;
use super::rows::rows;
use super::value::{Memory, Value};
use crate::calls::{Access, Call, Calls, Tensor};
use crate::flash::Flash;
use crate::program::{Kernel, Layer};
use crate::{Error, cost_model};

/// Their list would take more flash than a microcontroller has.
const MAX_CALLS: usize = 100_000;

/// Adds the calls for one tile of an op, given that op, its output and its inputs.
pub(super) type EachTile<'a> = dyn Fn(&mut Lowering<'_>, &Op, &Value, &[Value]) -> Result<(), Error> + 'a;

pub(super) struct Lowering<'g> {
    pub(super) graph: &'g Graph,
    pub(super) values: FxHashMap<TensorId, Value>,
    pub(super) calls: Calls,
    pub(super) kernels: Vec<Kernel>,
    /// By what they print as.
    kernel_numbers: FxHashMap<String, usize>,
    pub(super) layers: Vec<Layer>,
    pub(super) constants: Flash,
    pub(super) weights: Flash,
}

impl<'g> Lowering<'g> {
    pub(super) fn new(graph: &'g Graph) -> Self {
        let (values, calls, kernels, kernel_numbers, layers, constants, weights) = Default::default();
        Self { graph, values, calls, kernels, kernel_numbers, layers, constants, weights }
    }

    pub(super) fn inputs(&self, op: OpId) -> Vec<Value> {
        self.graph[op].inputs().iter().map(|input| self.values[input].clone()).collect()
    }

    /// Begins the layer of these ops, and gives the name and the type of its result.
    pub(super) fn begin(&mut self, ops: &[OpId]) -> (&'g str, &'g TensorType) {
        let (graph, first) = (self.graph, &self.graph[ops[0]]);
        let result = &graph[graph[ops[ops.len() - 1]].outputs()[0]];
        self.layers.push(Layer {
            node: first.name().into(),
            op: Vec::from_iter(ops.iter().map(|&op| graph[op].op().name())).join("+"),
            result: result.ty().clone(),
            flops: Signature::of(graph, ops[0]).map_or(0, |signature| first.op().flops(&signature)),
            has_floats: first
                .inputs()
                .iter()
                .chain(first.outputs())
                .any(|&own| graph[own].dtype().is_float()),
        });
        (result.name(), result.ty())
    }

    /// A new tensor in the arena, with its axes in an order. Each of the boxes, which follow each other in it, is a piece.
    pub(super) fn allocate(
        &mut self,
        name: Option<&str>,
        ty: &TensorType,
        order: &Permutation,
        pieces: &[IndexBox],
    ) -> Value {
        let ends = pieces.iter().scan(0, |end, piece| {
            *end += piece.count() * ty.dtype.size();
            Some(*end)
        });
        self.calls.tensors.push(Tensor {
            name: name.map(String::from),
            ty: ty.clone(),
            cuts: [0].into_iter().chain(ends).collect(),
            first_piece: self.calls.piece_count,
            is_contiguous: false,
            lifetime: Lifetime::TEMPORARY,
        });
        self.calls.piece_count += pieces.len();
        let layout = Layout::ordered(&ty.shape, order).expect("the order is one of its axes");
        Value { memory: Memory::Arena(self.calls.tensors.len() - 1), dtype: ty.dtype, layout }
    }

    pub(super) fn scratch(&mut self, bytes: usize) -> Value {
        self.allocate(
            None,
            &TensorType::new(DType::U8, [bytes]),
            &Permutation::identity(1),
            &[IndexBox::full(&[bytes])],
        )
    }

    /// Cuts boxes of a value further, along their outermost axes, where it goes from one piece to the next. A call that read across
    /// would need all its pieces side by side.
    pub(super) fn at_pieces(&self, boxes: Vec<IndexBox>, value: &Value, order: &[usize]) -> Vec<IndexBox> {
        let Memory::Arena(tensor) = value.memory else { return boxes };
        let piece = |part: &IndexBox| {
            let first = value.window(part).layout.offset() * value.dtype.size();
            self.calls.tensors[tensor].cuts.partition_point(|&cut| cut <= first)
        };
        let cut = |whole: IndexBox| {
            let Some(&axis) = order.iter().find(|&&axis| whole[axis].len() > 1) else { return vec![whole] };
            let (mut parts, mut rest) = (Vec::new(), whole[axis].clone());
            while !rest.is_empty() {
                // The pieces come in order, so halving finds where this one ends.
                let (own, mut ends) =
                    (piece(&whole.with_range(axis, rest.clone())), rest.start + 1..rest.end);
                while !ends.is_empty() {
                    let middle = ends.start.midpoint(ends.end - 1);
                    ends = if piece(&whole.with_range(axis, middle..rest.end)) == own {
                        middle + 1..ends.end
                    } else {
                        ends.start..middle
                    };
                }
                parts.push(whole.with_range(axis, rest.start..ends.start));
                rest.start = ends.start;
            }
            parts
        };
        boxes.into_iter().flat_map(cut).collect()
    }

    /// A dense value within one piece. If it is not, it is copied to scratch.
    pub(super) fn in_one_piece(&mut self, value: Value) -> Result<Value, Error> {
        let (whole, order) =
            (vec![IndexBox::full(value.shape())], Permutation::identity(value.shape().len()));
        let parts = self.at_pieces(whole.clone(), &value, &order);
        if parts.len() == 1 {
            return Ok(value);
        }
        let copy = self.allocate(None, &value.ty(), &order, &whole);
        parts.iter().try_for_each(|part| self.copy(&copy.window(part), &value.window(part))).map(|()| copy)
    }

    fn access(&mut self, value: Option<&Value>) -> Access {
        let Some(Value { memory, dtype, layout }) = value.filter(|value| value.count() > 0) else {
            return Access::Absent;
        };
        let (size, span) = (dtype.size(), layout.span());
        let (first, bytes) = (layout.offset() * size, span.start * size..span.end * size);
        match memory {
            Memory::Constant(own) => {
                Access::Constant(first + *own.1.get_or_init(|| self.constants.add(own.0.bytes(), size)))
            }
            &Memory::Arena(tensor) => {
                let own = &mut self.calls.tensors[tensor];
                own.is_contiguous |= own.pieces_in(&bytes).count() > 1;
                Access::Arena { tensor, first, bytes }
            }
        }
    }

    /// Adds a call to the last layer. It writes so many of its first operands.
    pub(super) fn call_writing<K: task::Kernel + Send + Sync + 'static>(
        &mut self,
        kernel: K,
        writes: usize,
        operands: &[Option<&Value>],
        instructions: u64,
    ) -> Result<(), Error> {
        let kernel =
            Kernel { run: Arc::new(kernel), type_name: std::any::type_name::<K>(), operands: operands.len() };
        self.add_call(kernel, writes, operands, instructions)
    }

    fn add_call(
        &mut self,
        kernel: Kernel,
        writes: usize,
        operands: &[Option<&Value>],
        instructions: u64,
    ) -> Result<(), Error> {
        if self.calls.calls.len() == MAX_CALLS {
            return Err(Error::TooLarge(format!("it needs over {MAX_CALLS} calls of kernels")));
        }
        let number = *self.kernel_numbers.entry(format!("{:?}", kernel.run)).or_insert(self.kernels.len());
        self.kernels.extend((number == self.kernels.len()).then_some(kernel));
        let operands = operands.iter().map(|&value| self.access(value)).collect();
        self.calls.calls.push(Call {
            kernel: number,
            layer: self.layers.len() - 1,
            operands,
            writes,
            instructions,
        });
        Ok(())
    }

    /// The same for a kernel of no special speed that writes only its output, and reads so many terms for each element of that.
    pub(super) fn call(
        &mut self,
        kernel: impl task::Kernel + Send + Sync + 'static,
        output: &Value,
        inputs: &[Value],
        terms: usize,
    ) -> Result<(), Error> {
        let operands = Vec::from_iter([output].into_iter().chain(inputs).map(Some));
        self.call_writing(kernel, 1, &operands, cost_model::GENERAL.instructions(terms, output.count()))
    }

    /// Lowers an op a row of its result at a time, where its region maps allow. The result's axes lie as its largest input's do.
    pub(super) fn by_rows(&mut self, op: OpId, each: &EachTile<'_>) -> Result<Value, Error> {
        let ((name, ty), inputs, signature) =
            (self.begin(&[op]), self.inputs(op), Signature::of(self.graph, op)?);
        let alike = inputs
            .iter()
            .rev()
            .filter(|own| !own.is_constant() && own.shape().len() == ty.shape.len() && !own.layout.repeats());
        let order = alike
            .max_by_key(|own| own.count())
            .map_or(Permutation::identity(ty.shape.len()), |own| own.layout.axis_order());
        let cut = |boxes: Vec<IndexBox>| {
            let tiles = boxes
                .iter()
                .map(|own| self.graph[op].op().cut(&signature, own))
                .collect::<Option<Vec<TiledOp>>>();
            tiles.map(|tiles| (boxes, tiles))
        };
        let matching =
            inputs.iter().filter(|own| own.shape() == &ty.shape[..] && own.layout.axis_order() == order);
        let (boxes, tiles) =
            cut(matching.fold(rows(ty, &order), |boxes, input| self.at_pieces(boxes, input, &order)))
                .or_else(|| cut(rows(ty, &order)))
                .or_else(|| cut(vec![IndexBox::full(&ty.shape)]))
                .expect("the whole is a tile");
        let result = self.allocate(Some(name), ty, &order, &boxes);
        for (own, tile) in boxes.iter().zip(tiles) {
            let parts =
                Vec::from_iter(inputs.iter().zip(&tile.inputs).map(|(input, taken)| input.window(taken)));
            each(self, &tile.op, &result.window(own), &parts)?;
        }
        Ok(result)
    }

    /// Copies elements within one piece. The input may broadcast.
    pub(super) fn copy(&mut self, to: &Value, from: &Value) -> Result<(), Error> {
        if to.count() == 0 {
            return Ok(());
        }
        let (size, mut loops) =
            (to.dtype.size(), Loops::new(to.shape(), [to, from].map(|own| own.strides(to.shape()))));
        let bytes = size * loops.take_run([size as isize; 2]);
        self.call_writing(
            StridedCopy { bytes, nest: loops.nest()? },
            1,
            &[Some(to), Some(from)],
            cost_model::COPY.instructions(0, to.count()),
        )
    }

    /// Copies a value as a layer of its own: into a tensor that was cut by [`rows`], or else into a new one with this order of axes.
    pub(super) fn copied(
        &mut self,
        name: &str,
        from: &Value,
        order: &Permutation,
        to: Option<&Value>,
    ) -> Result<Value, Error> {
        let boxes = rows(&from.ty(), order);
        self.layers.push(Layer {
            node: name.into(),
            op: "Copy".into(),
            result: from.ty(),
            flops: 0,
            has_floats: false,
        });
        let to = to.cloned().unwrap_or_else(|| self.allocate(Some(name), &from.ty(), order, &boxes));
        boxes.iter().try_for_each(|own| self.copy(&to.window(own), &from.window(own)))?;
        Ok(to)
    }

    /// A value whose last so many axes are dense, which is a copy unless they are already.
    pub(super) fn with_dense_end(&mut self, name: &str, value: Value, axes: usize) -> Result<Value, Error> {
        let (rank, dense) = (value.shape().len(), Layout::dense(value.shape()));
        let suits =
            |axis: usize| value.shape()[axis] <= 1 || value.layout.strides()[axis] == dense.strides()[axis];
        if (rank - axes..rank).all(suits) {
            Ok(value)
        } else {
            self.copied(name, &value, &Permutation::identity(rank), None)
        }
    }
}
