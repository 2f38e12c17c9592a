//! A tensor as lowering knows it: some elements of the arena or of a constant.

use std::cell::OnceCell;
use std::ops::Range;
use std::rc::Rc;

use ir_core::{DType, Data, Layout, Permutation, Scalar, TensorType};
use mcu_kernels::number::Type;

use crate::Error;

#[derive(Clone)]
pub(super) enum Memory {
    Arena(usize),
    /// With its offset in flash, once a call has it as an operand.
    Constant(Rc<(Data, OnceCell<usize>)>),
}

#[derive(Clone)]
pub(super) struct Value {
    pub(super) memory: Memory,
    pub(super) dtype: DType,
    pub(super) layout: Layout,
}

impl From<Data> for Value {
    fn from(data: Data) -> Self {
        Self {
            dtype: data.ty().dtype,
            layout: Layout::dense(&data.ty().shape),
            memory: Memory::Constant(Rc::new((data, OnceCell::new()))),
        }
    }
}

impl Value {
    pub(super) fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    pub(super) fn ty(&self) -> TensorType {
        TensorType::new(self.dtype, self.shape())
    }

    pub(super) fn count(&self) -> usize {
        self.layout.shape().element_count()
    }

    pub(super) fn with_layout(&self, layout: Layout) -> Self {
        Self { layout, ..self.clone() }
    }

    /// A box of it.
    pub(super) fn window(&self, ranges: &[Range<usize>]) -> Self {
        self.with_layout(ops::View::window(ranges).layout(&self.layout).expect("the box lies inside"))
    }

    pub(super) fn transposed(&self, axes: impl IntoIterator<Item = usize>) -> Self {
        self.with_layout(
            Permutation::new(axes)
                .ok()
                .and_then(|order| self.layout.transposed(&order))
                .expect("they are its axes"),
        )
    }

    /// In bytes, once it is broadcast to a shape.
    pub(super) fn strides(&self, shape: &[usize]) -> Vec<isize> {
        let spread = self.layout.broadcast(shape).expect("its op has checked the shapes");
        spread.strides().iter().map(|stride| stride * self.dtype.size() as isize).collect()
    }

    /// Its elements in row-major order, if it is a constant.
    pub(super) fn scalars(&self) -> Option<impl Iterator<Item = Scalar>> {
        let Memory::Constant(own) = &self.memory else { return None };
        Some(self.layout.positions().map(|at| Scalar::read(self.dtype, own.0.bytes(), at)))
    }

    pub(super) fn is_constant(&self) -> bool {
        matches!(self.memory, Memory::Constant(_))
    }

    /// The element for each index along an axis of a shape, if it is a constant that varies along no other.
    pub(super) fn along(&self, shape: &[usize], axis: usize) -> Option<Vec<Scalar>> {
        let spread = self.with_layout(self.layout.broadcast(shape)?);
        let is_fixed = |own: usize| own == axis || shape[own] == 1 || spread.layout.strides()[own] == 0;
        let line = Vec::from_iter((0..shape.len()).map(|own| 0..if own == axis { shape[own] } else { 1 }));
        (0..shape.len()).all(is_fixed).then(|| Some(spread.window(&line).scalars()?.collect()))?
    }

    /// The one element of a constant.
    pub(super) fn single(&self) -> Option<Scalar> {
        self.scalars().filter(|_| self.count() == 1)?.next()
    }

    pub(super) fn kernel_type(&self) -> Result<Type, Error> {
        kernel_type(self.dtype)
    }
}

pub(super) fn kernel_type(dtype: DType) -> Result<Type, Error> {
    Ok(match dtype {
        DType::Bool => Type::Bool,
        DType::I8 => Type::I8,
        DType::U8 => Type::U8,
        DType::I16 => Type::I16,
        DType::U16 => Type::U16,
        DType::I32 => Type::I32,
        DType::U32 => Type::U32,
        DType::I64 => Type::I64,
        DType::F32 => Type::F32,
        other => return Err(Error::Unsupported(format!("the type {other}"))),
    })
}
