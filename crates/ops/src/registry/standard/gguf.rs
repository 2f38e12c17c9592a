//! DequantizePacked: the blocks that GGUF files keep weights in.

use std::ops::Range;

use ir_core::{DType, Shape, TensorId};
use reference::Function::{Add, BitAnd, BitCast, BitOr, Mul, ShiftLeft, ShiftRight, Sub};
use reference::{Concat, Gather};

use super::packing::Digits;
use crate::error::require;
use crate::op::Built;
use crate::registry::arguments::{required, sizes, unsupported_value};
use crate::{Builder, Error, Registry, Request, onnx_dtype};

/// A format's name, the elements and the bytes in a block, and how a block is read.
type Format = (&'static str, usize, usize, fn(&mut Blocks<'_, '_>) -> Built);

const FORMATS: &[Format] = &[
    ("q4_0", 32, 18, |x| x.decode(0, &[Field(2..18, 4, 16)], -8.0)),
    ("q4_1", 32, 20, |x| x.with_floor(&[Field(4..20, 4, 16)])),
    ("q5_0", 32, 22, |x| x.decode(0, &[Field(6..22, 4, 16), Field(2..6, 1, 1)], -16.0)),
    ("q5_1", 32, 24, |x| x.with_floor(&[Field(8..24, 4, 16), Field(4..8, 1, 1)])),
    ("q8_0", 32, 34, |x| x.signed(DType::F16, 0, 2..34)),
    ("q8_1", 32, 36, |x| x.signed(DType::F16, 0, 4..36)),
    ("q8_k", 256, 292, |x| x.signed(DType::F32, 0, 4..260)),
    ("q2_k", 256, 84, |x| {
        let both = x.codes(&[Field(0..16, 4, 16)])?;
        let halves = [x.b.slice(both, 1, 0..16)?, x.b.slice(both, 1, 16..32)?];
        x.with_minima(80, halves, &[Field(16..80, 2, 32)])
    }),
    ("q3_k", 256, 110, |x| {
        let scales = x.decode(108, &[Field(96..104, 4, 8), Field(104..108, 2, 4)], -32.0)?;
        let values = x.numbers(&[Field(32..96, 2, 32), Field(0..32, 1, 32)], -4.0)?;
        x.by_group(Mul, values, scales)
    }),
    ("q4_k", 256, 144, |x| {
        x.six_bit_scales().and_then(|both| x.with_minima(0, both, &[Field(16..144, 4, 32)]))
    }),
    ("q5_k", 256, 176, |x| {
        let both = x.six_bit_scales()?;
        x.with_minima(0, both, &[Field(48..176, 4, 32), Field(16..48, 1, 32)])
    }),
    ("q6_k", 256, 210, |x| {
        let scales = x.signed(DType::F16, 208, 192..208)?;
        let values = x.numbers(&[Field(0..128, 4, 64), Field(128..192, 2, 32)], -32.0)?;
        x.by_group(Mul, values, scales)
    }),
    ("tq2_0", 256, 66, |x| x.decode(64, &[Field(0..64, 2, 32)], -1.0)),
    ("iq4_nl", 32, 18, |x| {
        let (values, scale) = (x.looked_up(&UNEVEN, Field(2..18, 4, 16))?, x.float(DType::F16, 0)?);
        x.by_group(Mul, values, scale)
    }),
    ("iq4_xs", 256, 136, |x| {
        let scales = x.decode(0, &[Field(4..8, 4, 1), Field(2..4, 2, 1)], -32.0)?;
        let values = x.looked_up(&UNEVEN, Field(8..136, 4, 16))?;
        x.by_group(Mul, values, scales)
    }),
    ("mxfp4", 32, 17, |x| {
        let powers: Vec<_> = (0..256).map(|exponent| 2f64.powi(exponent - 128)).collect();
        let (values, scale) =
            (x.looked_up(&DOUBLED_FP4, Field(1..17, 4, 16))?, x.looked_up(&powers, Field(0..1, 8, 1))?);
        x.by_group(Mul, values, scale)
    }),
];

/// The values of the 4-bit codes of the `iq4` formats.
const UNEVEN: [f64; 16] =
    [-127., -104., -83., -65., -49., -35., -22., -10., 1., 13., 25., 38., 53., 69., 89., 113.];
/// Twice the value of each 4-bit float.
const DOUBLED_FP4: [f64; 16] = [0., 1., 2., 3., 4., 6., 8., 12., 0., -1., -2., -3., -4., -6., -8., -12.];

pub(super) fn register(registry: &mut Registry) {
    registry.define("DequantizePacked", 29, dequantize);
    registry.refuses(
        &["DequantizePacked"],
        "the formats `iq1_*`, `iq2_*`, `iq3_*`, `tq1_0`, `nvfp4`, `q1_0` and `q2_0`",
    );
}

fn dequantize(b: &mut Builder<'_>, node: &Request) -> Built {
    let (x, name) = (node.input(0)?, node.text("format", "")?);
    let format = FORMATS.iter().find(|format| name.strip_prefix("gguf:") == Some(format.0));
    let &(_, elements, bytes, decode) = format.ok_or_else(|| unsupported_value("format", name))?;
    let shape: Shape = sizes(&required(node.ints("shape")?, "shape")?, "shape")?.into();
    let (count, ty) = (shape.element_count() / elements, b.ty(x)?);
    require!(
        shape.last().is_some_and(|len| len.is_multiple_of(elements))
            && ty.dtype == DType::U8
            && *ty.shape == [count.saturating_mul(bytes)],
        "{ty} is not the bytes of a tensor of shape {shape} in the format {name:?}"
    );
    let bytes = b.reshape(x, [count, bytes])?;
    let values = decode(&mut Blocks { b, bytes, count })?;
    let values = b.reshape(values, shape)?;
    b.convert(values, node.int("output_dtype")?.map_or(Ok(DType::F32), onnx_dtype)?)
}

/// Bytes of a block, the bits in each of their codes, and a run of bytes: the lowest codes of a run come first,
/// then its next lowest, and so on.
struct Field(Range<usize>, usize, usize);

/// Everything that is read from the blocks is a matrix with a row for each.
struct Blocks<'b, 'g> {
    b: &'b mut Builder<'g>,
    bytes: TensorId,
    count: usize,
}

impl Blocks<'_, '_> {
    /// Codes whose bits lie in several fields, the lowest first.
    fn codes(&mut self, fields: &[Field]) -> Built {
        let (b, count) = (&mut *self.b, self.count);
        let (mut codes, mut place) = (b.filled(DType::U8, [], 0.0)?, 0);
        for &Field(ref bytes, bits, run) in fields {
            let taken = b.slice(self.bytes, 1, bytes.clone())?;
            let runs = b.reshape(taken, [count, bytes.len() / run, 1, run])?;
            let shifts = b.table(DType::U8, [8 / bits, 1], |code| (code * bits) as i64)?;
            let shifted = b.apply(ShiftRight, &[runs, shifts])?;
            let own = b.with_scalar(BitAnd, shifted, f64::from((1 << bits) - 1))?;
            let own = b.reshape(own, [count, bytes.len() * 8 / bits])?;
            codes = if place == 0 { own } else { above(b, codes, own, place)? };
            place += bits;
        }
        Ok(codes)
    }

    fn numbers(&mut self, fields: &[Field], offset: f64) -> Built {
        let codes = self.codes(fields)?;
        let numbers = self.b.convert(codes, DType::F32)?;
        self.b.affine(numbers, 1.0, offset)
    }

    fn looked_up(&mut self, values: &[f64], field: Field) -> Built {
        let inputs = [self.b.table(DType::F32, [values.len()], |code| values[code])?, self.codes(&[field])?];
        self.b.apply(Gather { axis: 0 }, &inputs)
    }

    fn float(&mut self, dtype: DType, at: usize) -> Built {
        let bytes = self.b.slice(self.bytes, 1, at..at + dtype.size())?;
        let word = if dtype == DType::F16 { DType::U16 } else { DType::U32 };
        let bits = Digits { radix: 256, count: dtype.size(), dtype: word }.join(self.b, bytes)?;
        let float = self.b.apply(BitCast(dtype), &[bits])?;
        self.b.convert(float, DType::F32)
    }

    /// Combines each of equal runs of `values` with its own operand.
    fn by_group(&mut self, function: crate::Function, values: TensorId, operands: TensorId) -> Built {
        let ([count, len], [_, groups]) = (self.b.lens(values, "x")?, self.b.lens(operands, "x")?);
        let sides = [
            self.b.reshape(values, [count, groups, len / groups])?,
            self.b.reshape(operands, [count, groups, 1])?,
        ];
        let result = self.b.apply(function, &sides)?;
        self.b.reshape(result, [count, len])
    }

    /// Codes plus an offset, times the `f16` at `scale`.
    fn decode(&mut self, scale: usize, fields: &[Field], offset: f64) -> Built {
        let factors = [self.numbers(fields, offset)?, self.float(DType::F16, scale)?];
        self.b.apply(Mul, &factors)
    }

    /// Signed bytes times the float at `scale`.
    fn signed(&mut self, dtype: DType, scale: usize, bytes: Range<usize>) -> Built {
        let bytes = self.b.slice(self.bytes, 1, bytes)?;
        let signed = self.b.apply(BitCast(DType::I8), &[bytes])?;
        let factors = [self.b.convert(signed, DType::F32)?, self.float(dtype, scale)?];
        self.b.apply(Mul, &factors)
    }

    /// Codes times the block's first `f16`, plus its second.
    fn with_floor(&mut self, fields: &[Field]) -> Built {
        let terms = [self.decode(0, fields, 0.0)?, self.float(DType::F16, 2)?];
        self.b.apply(Add, &terms)
    }

    /// Codes times their group's scale, less its minimum. Those are in the units of the two `f16`s at `units`.
    fn with_minima(&mut self, units: usize, both: [TensorId; 2], fields: &[Field]) -> Built {
        let mut values = self.numbers(fields, 0.0)?;
        for (function, codes, unit) in [(Mul, both[0], units), (Sub, both[1], units + 2)] {
            let factors = [self.b.convert(codes, DType::F32)?, self.float(DType::F16, unit)?];
            let operands = self.b.apply(Mul, &factors)?;
            values = self.by_group(function, values, operands)?;
        }
        Ok(values)
    }

    /// Eight scales and eight minima. The first four of each have the low six bits of a byte. The other four have
    /// those bytes' top two bits, above half of a further byte.
    fn six_bit_scales(&mut self) -> Result<[TensorId; 2], Error> {
        let halves = self.codes(&[Field(12..16, 4, 4)])?;
        let mut eight = |start: usize| {
            let (bytes, low) = (
                self.b.slice(self.bytes, 1, 4 + start..8 + start)?,
                self.b.slice(halves, 1, start..start + 4)?,
            );
            let top = self.b.with_scalar(ShiftRight, bytes, 6.0)?;
            let parts = [self.b.with_scalar(BitAnd, bytes, 63.0)?, above(self.b, low, top, 4)?];
            self.b.apply(Concat { axis: 1 }, &parts)
        };
        Ok([eight(0)?, eight(4)?])
    }
}

fn above(b: &mut Builder<'_>, low: TensorId, high: TensorId, place: usize) -> Built {
    let raised = b.with_scalar(ShiftLeft, high, place as f64)?;
    b.apply(BitOr, &[low, raised])
}
