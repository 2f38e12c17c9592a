//! Following values through views to the blocks of tile memory that hold their elements.

use ir_core::{Layout, Shape, TensorType};
use ops::View;
use regions::IndexBox;

use super::Lowering;
use super::value::{Form, Value, ValueId};
use crate::grid::Grid;
use crate::strided::Indexed;
use crate::{Block, Contents, Message, Place, Recipients};

impl std::ops::Index<ValueId> for Lowering<'_> {
    type Output = Value;

    fn index(&self, id: ValueId) -> &Value {
        &self.values[id.0]
    }
}

impl std::ops::IndexMut<ValueId> for Lowering<'_> {
    fn index_mut(&mut self, id: ValueId) -> &mut Value {
        &mut self.values[id.0]
    }
}

impl Lowering<'_> {
    pub(super) fn add_value(&mut self, name: &str, ty: &TensorType, ipu: usize, form: Form) -> ValueId {
        self.values.push(Value { name: name.into(), ty: ty.clone(), ipu, form });
        ValueId(self.values.len() - 1)
    }

    /// A view of a value, of a type that the view gives or that has elements of the same size.
    pub(super) fn view(&mut self, of: ValueId, view: &View, ty: &TensorType) -> ValueId {
        let composed = match &self[of].form {
            Form::View(inner, layout) => view.layout(layout).map(|layout| Form::View(*inner, layout)),
            _ => None,
        };
        let own =
            || view.layout(&Layout::dense(&self[of].ty.shape)).expect("the view was inferred for this shape");
        let form = composed.unwrap_or_else(|| Form::View(of, own()));
        self.add_value(&self[of].name.clone(), ty, self[of].ipu, form)
    }

    pub(super) fn join(
        &mut self,
        name: &str,
        parts: &[ValueId],
        axis: usize,
        ty: &TensorType,
        ipu: usize,
    ) -> ValueId {
        let ends = parts.iter().scan(0, |end, &part| {
            *end += self[part].ty.shape[axis];
            Some((part, *end))
        });
        let form = Form::Joined(axis, ends.collect());
        self.add_value(name, ty, ipu, form)
    }

    /// The value that this one is but for the order of its axes and axes of length one, and what each axis
    /// is there.
    pub(super) fn root(&self, id: ValueId) -> (ValueId, Vec<Option<usize>>) {
        let shape = &self[id].ty.shape;
        if let Form::View(inner, layout) = &self[id].form {
            let dense = Layout::dense(&self[*inner].ty.shape);
            let is_same = |axis: usize, own: usize| {
                (dense.shape()[axis], dense.strides()[axis]) == (shape[own], layout.strides()[own])
            };
            let axes: Vec<_> = (0..shape.len())
                .map(|own| (0..dense.shape().len()).find(|&axis| shape[own] > 1 && is_same(axis, own)))
                .collect();
            let matched = (0..shape.len()).all(|own| shape[own] == 1 || axes[own].is_some());
            if matched && shape.element_count() == dense.shape().element_count() {
                return (*inner, axes);
            }
        }
        (id, (0..shape.len()).map(Some).collect())
    }

    /// How a value is spread, if a grid can tell.
    pub(super) fn grid_of(&self, id: ValueId) -> Option<Grid> {
        let (root, axes) = self.root(id);
        let Form::Stored(variable) = self[root].form else { return None };
        let grid = self.program.variables[variable].grid.as_ref()?;
        let back: Vec<_> =
            (0..grid.shape.len()).map(|axis| axes.iter().position(|&own| own == Some(axis))).collect();
        grid.moved(&self[id].ty.shape, &back)
    }

    /// The blocks that make up a box of a value. Whatever they need that has no tiles yet is spread evenly.
    pub(super) fn blocks(&mut self, id: ValueId, window: &IndexBox) -> Vec<Block> {
        if window.iter().any(|range| range.is_empty()) {
            return Vec::new();
        }
        let (mut blocks, mut pending) = (Vec::new(), vec![(id, Indexed::of_box(window))]);
        while let Some((id, copy)) = pending.pop() {
            match &self[id].form {
                Form::Unplaced(..) => {
                    let grid = self.even_grid(&self[id].ty, self[id].ipu);
                    self.place(id, &grid);
                    pending.push((id, copy));
                }
                Form::View(inner, layout) => {
                    let copy = copy.at(layout.offset(), layout.strides());
                    copy.index(&self[*inner].ty.shape, |part| pending.push((*inner, part)));
                }
                Form::Joined(joined, parts) => {
                    let number = |index: usize| parts.partition_point(|&(_, end)| end <= index);
                    let end = |axis, index| if axis == *joined { parts[number(index)].1 } else { usize::MAX };
                    copy.cut(end, |mut copy| {
                        let (part, end) = parts[number(copy.first[*joined])];
                        copy.first[*joined] -= end - self[part].ty.shape[*joined];
                        pending.push((part, copy));
                    });
                }
                &Form::Stored(variable) => self.cut_at_cells(variable, copy, &mut blocks),
            }
        }
        blocks.shrink_to_fit();
        blocks
    }

    fn cut_at_cells(&mut self, variable: usize, copy: Indexed, blocks: &mut Vec<Block>) {
        let grid = self.program.variables[variable].grid.as_ref().expect("a tensor's variable has a grid");
        let range = |axis: usize, part: usize| regions::even_part(grid.shape[axis], grid.counts[axis], part);
        let end = |axis, index| range(axis, grid.part_at(axis, index)).end;
        copy.cut(end, |mut copy| {
            let (mut cell, mut shape): (usize, Shape) = (0, grid.shape.clone());
            for axis in 0..shape.len() {
                let part = grid.part_at(axis, copy.first[axis]);
                let range = range(axis, part);
                (cell, shape[axis]) = (cell * grid.counts[axis] + part, range.len());
                copy.first[axis] -= range.start;
            }
            let local = copy.at(0, Layout::dense(shape).strides()).joined();
            let place = Place { variable: variable as u32, share: cell as u32 };
            blocks.push(Block {
                place,
                from: local.from,
                to: local.to,
                nest: self.nests.number(local.loops),
            });
        });
    }

    /// The message that brings a box of a value to some recipients.
    pub(super) fn message(&mut self, id: ValueId, window: &IndexBox, to: Recipients) -> Message {
        let bytes = window.count() * self[id].ty.dtype.size();
        Message { bytes, blocks: self.blocks(id, window), to }
    }

    /// The messages that fill a variable with a value.
    pub(super) fn fill(&mut self, variable: usize, from: ValueId) -> Vec<Message> {
        let windows: Vec<_> = self.program.variables[variable].grid.iter().flat_map(Grid::windows).collect();
        let message = |(share, window): (u32, &IndexBox)| {
            self.message(from, window, Recipients::Tiles(vec![Place { variable: variable as u32, share }]))
        };
        (0..).zip(&windows).map(message).collect()
    }

    /// A copy of a value on an IPU, spread as the value is if a grid can tell, with the messages that make it.
    pub(super) fn duplicate(&mut self, id: ValueId, name: &str, ipu: usize) -> (ValueId, Vec<Message>) {
        let (ty, tiles) = (self[id].ty.clone(), self.machine().tiles as u32);
        let mut grid = self.grid_of(id).unwrap_or_else(|| self.even_grid(&ty, ipu));
        grid.tiles.iter_mut().for_each(|tile| *tile = *tile % tiles + ipu as u32 * tiles);
        let variable = self.add_variable(name, Contents::Tensor, ty.dtype, grid);
        (self.add_value(name, &ty, ipu, Form::Stored(variable)), self.fill(variable, id))
    }
}
