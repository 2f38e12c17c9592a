//! Small codes packed into words, least significant first.

use ir_core::{DType, TensorId};
use reference::Function::{Div, Mul, Rem};
use reference::ReduceKind;
use reference::shapes::joined;

use crate::error::{invalid, require};
use crate::registry::arguments::{count, known_len, node_axis};
use crate::{Builder, Error, Registry, Request, onnx_dtype};

pub(super) fn register(registry: &mut Registry) {
    registry.define("Pack", 29, pack);
    registry.define("Unpack", 29, unpack);
}

/// Numbers written with so many digits, along the last axis.
#[derive(Clone, Copy)]
pub(super) struct Digits {
    pub(super) radix: u64,
    pub(super) count: usize,
    /// A type that holds the numbers.
    pub(super) dtype: DType,
}

impl Digits {
    fn powers(self, b: &mut Builder<'_>) -> Result<TensorId, Error> {
        b.table(self.dtype, [self.count], |place| self.radix.pow(place as u32) as i64)
    }

    /// The numbers that the digits make, with zeros for any that the last one lacks.
    pub(super) fn join(self, b: &mut Builder<'_>, digits: TensorId) -> Result<TensorId, Error> {
        let shape = b.shape_of(digits)?;
        let last = shape.len() - 1;
        let numbers = shape[last].div_ceil(self.count);
        let digits = b.fit_axis(digits, last, numbers * self.count)?;
        let digits = b.reshape(digits, joined(&shape[..last], &[numbers, self.count]))?;
        let factors = [b.convert(digits, self.dtype)?, self.powers(b)?];
        let terms = b.apply(Mul, &factors)?;
        let sums = b.reduce(ReduceKind::Sum, terms, [last + 1])?;
        b.reshape(sums, joined(&shape[..last], &[numbers]))
    }

    /// The first `len` digits, as `u8`.
    fn split(self, b: &mut Builder<'_>, numbers: TensorId, len: usize) -> Result<TensorId, Error> {
        let shape = b.shape_of(numbers)?;
        let last = shape.len() - 1;
        let mut digits = numbers;
        if self.count > 1 {
            let sides = [b.reshape(numbers, joined(&shape, &[1]))?, self.powers(b)?];
            let shifted = b.apply(Div, &sides)?;
            digits = b.with_scalar(Rem, shifted, self.radix as f64)?;
        }
        let digits = b.convert(digits, DType::U8)?;
        let digits = b.reshape(digits, joined(&shape[..last], &[shape[last] * self.count]))?;
        b.slice(digits, last, 0..len)
    }
}

/// How codes make a group, how bits make a group, and how bits make a word.
fn formats(node: &Request, word: DType) -> Result<[Digits; 3], Error> {
    require!(matches!(word, DType::U8 | DType::U32), "words are u8 or u32, not {word}");
    let (radix, size) = match node.int("bits")? {
        Some(bits @ 1..=8) => (1 << bits, 1),
        Some(bits) => return Err(invalid!("\"bits\" is {bits}, but must be from 1 to 8")),
        None => (count(node, "radix", None)? as u64, count(node, "group_size", None)?),
    };
    let values = u32::try_from(size).ok().and_then(|size| radix.checked_pow(size));
    let values = values.filter(|&values| (2..=256).contains(&radix) && values < 1 << 63);
    let values = values.ok_or_else(|| invalid!("groups of {size} codes below {radix} cannot be packed"))?;
    let width = (values - 1).ilog2() as usize + 1;
    let dtype = if width <= 8 { DType::U8 } else { DType::U64 };
    Ok([
        Digits { radix, count: size, dtype },
        Digits { radix: 2, count: width, dtype },
        Digits { radix: 2, count: 8 * word.size(), dtype: word },
    ])
}

fn pack(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let (ty, axis) = (b.ty(node.input(0)?)?, node_axis(b, node, -1)?);
    require!(ty.dtype == DType::U8, "codes are u8, not {}", ty.dtype);
    let [codes, group, word] = formats(node, node.int("output_type")?.map_or(Ok(DType::U8), onnx_dtype)?)?;
    let rows = b.move_axis(node.input(0)?, axis, ty.shape.len() - 1)?;
    let groups = codes.join(b, rows)?;
    let bits = group.split(b, groups, ty.shape[axis].div_ceil(codes.count).saturating_mul(group.count))?;
    let words = word.join(b, bits)?;
    b.move_axis(words, ty.shape.len() - 1, axis)
}

fn unpack(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let (ty, axis, len) = (b.ty(node.input(0)?)?, node_axis(b, node, -1)?, known_len(b, node, 1, "count")?);
    let [codes, group, word] = formats(node, ty.dtype)?;
    let used = len.div_ceil(codes.count).saturating_mul(group.count);
    require!(
        used.div_ceil(word.count) == ty.shape[axis],
        "axis {axis} of {ty} does not hold just {len} codes"
    );
    let rows = b.move_axis(node.input(0)?, axis, ty.shape.len() - 1)?;
    let bits = word.split(b, rows, used)?;
    let groups = group.join(b, bits)?;
    let digits = codes.split(b, groups, len)?;
    b.move_axis(digits, ty.shape.len() - 1, axis)
}
