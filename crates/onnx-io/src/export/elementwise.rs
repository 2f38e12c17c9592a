//! Elementwise functions, and the types that arithmetic is written in.

use ir_core::{DType, Data, TensorType};
use ops::{Function, OpKind, Operator, Reduce, ReduceKind, RoiKind, RoiPool, Scalar};

use super::writer::{Name, Value, Writer, int, text, type_number};

/// The operator set that has `BitCast`, which nothing older can express.
const BIT_CAST_OPSET: u32 = 26;

/// The type that a number is worked on in. ONNX gives few ops the narrow ones, and runtimes fewer still.
pub(super) fn working(dtype: DType) -> DType {
    match dtype.storage() {
        DType::Bool | DType::I8 | DType::I16 | DType::U8 | DType::U16 => DType::I32,
        DType::U32 => DType::I64,
        DType::BF16 => DType::F32,
        other => other,
    }
}

fn reduction_of_nothing(kind: ReduceKind, dtype: DType) -> Option<Scalar> {
    let nothing = Data::from_scalars(TensorType::new(dtype, [0]), []).ok()?;
    ops::evaluate_op(&Reduce { kind, axes: vec![0] }, &[nothing]).ok()?.first()?.splat_value()
}

impl Writer {
    /// Any op that computes. `None` if there is no way to write it.
    pub(super) fn arithmetic(
        &mut self,
        kind: &OpKind,
        inputs: &[Value],
        result: &TensorType,
    ) -> Option<Name> {
        use Function::{And, BitCast, Cast, Equal, IsNan, Less, LessOrEqual, Not, Or, Select, Xor};
        let (x, dtype) = (&inputs.first()?.name, inputs[0].ty.dtype);
        let (keeps_flags, gives_flags) = match *kind {
            OpKind::Function(Cast(to)) => return Some(self.cast(x, dtype, to)),
            // ONNX Runtime's `BitCast` lacks `bool`, whose byte is 0 or 1.
            OpKind::Function(BitCast(to)) if [dtype, to].contains(&DType::Bool) => {
                return Some(self.cast(x, dtype, to));
            }
            OpKind::Function(BitCast(to)) => {
                self.opset = self.opset.max(BIT_CAST_OPSET);
                return Some(self.node_with("BitCast", &[x], [int("to", type_number(to).into())]));
            }
            // What a reduction starts from depends on the type, so it cannot be found in a wider one.
            OpKind::Reduce(Reduce { kind, .. }) if inputs[0].ty.shape.contains(&0) => {
                let start = self.number(result.dtype, reduction_of_nothing(kind, dtype)?);
                return Some(self.expand(&start, result.dtype, &result.shape));
            }
            OpKind::Reduce(Reduce { kind: ReduceKind::Mean, ref axes }) if dtype == DType::U64 => {
                return self.unsigned_mean(&inputs[0], axes, result);
            }
            OpKind::Function(Function::Pow)
                if !dtype.is_float() && inputs.iter().any(|input| input.ty.dtype == DType::U64) =>
            {
                return Some(self.unsigned_power(inputs.first_chunk()?));
            }
            OpKind::Function(Not | And | Or | Xor) => (0..2, true),
            OpKind::Function(Equal | Less | LessOrEqual | IsNan) => (0..0, true),
            OpKind::Function(Select) => (0..1, false),
            OpKind::Attention(_) => (3..inputs.len(), false),
            _ => (0..0, false),
        };
        let working = |dtype: DType| match kind {
            OpKind::Pool(_) if !dtype.is_float() => {
                if dtype.size() < 4 {
                    DType::F32
                } else {
                    DType::F64
                }
            }
            // ONNX Runtime lacks it in half precision.
            OpKind::RoiPool(RoiPool { kind: RoiKind::Rounded, .. }) if dtype == DType::F16 => DType::F32,
            // As `i64`, a huge exponent would be negative.
            OpKind::Function(Function::Pow) if dtype == DType::U64 => DType::F64,
            // ONNX Runtime lacks these in `u64`. They give the same bits in `i64`, if the order is kept apart.
            OpKind::Function(Function::Select)
            | OpKind::Cumulative(_)
            | OpKind::Reduce(_)
            | OpKind::TopK(_)
                if dtype == DType::U64 =>
            {
                DType::I64
            }
            // Half precision holds neither a sum of squares nor these ops' own numbers.
            OpKind::Norm(_) | OpKind::Attention(_) | OpKind::Resample(_) if dtype == DType::F16 => DType::F32,
            _ => working(dtype),
        };
        // With the top bit flipped, unsigned numbers are in the order of signed ones.
        let is_flipped = dtype == DType::U64
            && matches!(
                kind,
                OpKind::TopK(_) | OpKind::Reduce(Reduce { kind: ReduceKind::Max | ReduceKind::Min, .. })
            );
        let flipped = |writer: &mut Self, x: Name| {
            if is_flipped { writer.with_number("BitwiseXor", &x, DType::I64, i64::MIN) } else { x }
        };
        let widen = |(position, input): (usize, &Value)| {
            let from = input.ty.dtype;
            let to =
                if from == DType::Bool && keeps_flags.contains(&position) { from } else { working(from) };
            let name = self.cast(&input.name, from, to);
            Value { name: flipped(self, name), ty: TensorType::new(to, &input.ty.shape) }
        };
        let inputs: Vec<_> = inputs.iter().enumerate().map(widen).collect();
        let wide =
            TensorType::new(if gives_flags { DType::Bool } else { working(result.dtype) }, &result.shape);
        let name = match kind {
            OpKind::Function(function) => self.function(*function, &inputs)?,
            // The largest of a window that is all padding is minus infinity, which no cast makes the lowest integer.
            OpKind::Pool(_) if !dtype.is_float() => {
                let largest = self.layer(kind, &inputs, &wide)?;
                self.with_number("Max", &largest, wide.dtype, reduction_of_nothing(ReduceKind::Max, dtype)?)
            }
            layer => self.layer(layer, &inputs, &wide)?,
        };
        let name = if result.dtype == dtype { flipped(self, name) } else { name };
        Some(self.cast(&name, wide.dtype, result.dtype))
    }

    /// ONNX Runtime has no mean of `u64`. Quotients and remainders by the count are summed apart, so none overflows.
    fn unsigned_mean(&mut self, x: &Value, axes: &[usize], result: &TensorType) -> Option<Name> {
        let count = axes.iter().map(|&axis| x.ty.shape[axis] as i64).product::<i64>();
        let sum = OpKind::Reduce(Reduce { kind: ReduceKind::Sum, axes: axes.to_vec() });
        let [quotients, remainders] = ["Div", "Mod"].map(|op| {
            let name = self.with_number(op, &x.name, DType::U64, count);
            self.arithmetic(&sum, &[Value { name, ty: x.ty.clone() }], result)
        });
        let carried = self.with_number("Div", &remainders?, DType::U64, count);
        Some(self.node("Add", &[&quotients?, &carried]))
    }

    /// A power of an integer, where that or the exponent is a `u64`, which ONNX Runtime's `Pow` lacks.
    fn unsigned_power(&mut self, [base, exponent]: &[Value; 2]) -> Name {
        use DType::{Bool, F64, I64, U64};
        let (dtype, wide) = (base.ty.dtype, if exponent.ty.dtype.is_float() { F64 } else { I64 });
        let mut n = exponent.name.clone();
        if exponent.ty.dtype == U64 {
            // Of a huge exponent, only whether it is odd matters.
            let odd = self.with_number("BitwiseAnd", &n, U64, 1.0);
            let most = self.with_number("Add", &odd, U64, 1i64 << 62);
            n = self.node("Min", &[&n, &most]);
        }
        let (x, n) = (self.cast(&base.name, dtype, wide), self.cast(&n, exponent.ty.dtype, wide));
        let mut power = self.node("Pow", &[&x, &n]);
        if dtype == U64 && wide == I64 {
            // The largest base has become -1, whose powers do not vanish for a negative or a huge exponent.
            let (is_large, bits) = (self.with_number("Less", &x, I64, 0.0), self.cast(&n, I64, U64));
            let is_far = self.with_number("Greater", &bits, U64, i64::from(u32::MAX));
            let vanishes = self.node("And", &[&is_large, &is_far]);
            let stays = self.node("Not", &[&vanishes]);
            let factor = self.cast(&stays, Bool, I64);
            power = self.node("Mul", &[&power, &factor]);
        }
        self.cast(&power, wide, dtype)
    }

    fn function(&mut self, function: Function, inputs: &[Value]) -> Option<Name> {
        use Function as F;
        let names: Vec<_> = inputs.iter().map(|input| &input.name).collect();
        let (x, dtype) = (names[0], inputs[0].ty.dtype);
        if let Some(name) =
            (dtype == DType::F64).then(|| self.double_function(function, &inputs[0])).flatten()
        {
            return Some(name);
        }
        Some(match function {
            F::Neg if dtype == DType::U64 => {
                let zero = self.number(dtype, 0.0);
                self.node("Sub", &[&zero, x])
            }
            F::Relu if !dtype.is_float() => self.with_number("Max", x, dtype, 0.0),
            F::IsNan if !dtype.is_float() => self.node("Less", &[x, x]),
            F::Clip if inputs[1..].iter().any(|bound| !bound.ty.shape.is_empty()) => {
                let raised = self.node("Max", &names[..2]);
                self.node("Min", &[&raised, names[2]])
            }
            F::Rem if dtype.is_float() => self.node_with("Mod", &names, [int("fmod", 1)]),
            // Runtimes take `fmod` of integers in floating point, which rounds.
            F::Rem => {
                let quotient = self.node("Div", &names);
                let whole = self.node("Mul", &[&quotient, names[1]]);
                self.node("Sub", &[x, &whole])
            }
            F::Mod if dtype.is_float() => self.floored_remainder(x, names[1], dtype),
            F::Expm1 => {
                let half = self.with_number("Mul", x, dtype, 0.5);
                let (tangent, power) = (self.node("Tanh", &[&half]), self.node("Exp", &[x]));
                let sum = self.with_number("Add", &power, dtype, 1.0);
                self.node("Mul", &[&tangent, &sum])
            }
            F::Log1p => self.log_of_one_plus(x, dtype),
            F::ShiftLeft | F::ShiftRight => self.shift(x, names[1], dtype, function == F::ShiftLeft),
            F::GeluTanh => self.node_with("Gelu", &names, [text("approximate", "tanh")]),
            F::IsNan => self.node("IsNaN", &names),
            F::Select => self.node("Where", &names),
            F::BitAnd => self.node("BitwiseAnd", &names),
            F::BitOr => self.node("BitwiseOr", &names),
            F::BitXor => self.node("BitwiseXor", &names),
            F::Add
            | F::Sub
            | F::Mul
            | F::Div
            | F::Mod
            | F::Pow
            | F::Min
            | F::Max
            | F::Clip
            | F::Neg
            | F::Abs
            | F::Sign
            | F::Relu
            | F::Floor
            | F::Ceil
            | F::Round
            | F::Reciprocal
            | F::Sqrt
            | F::Exp
            | F::Log
            | F::Sin
            | F::Cos
            | F::Tan
            | F::Asin
            | F::Acos
            | F::Atan
            | F::Sinh
            | F::Cosh
            | F::Tanh
            | F::Asinh
            | F::Acosh
            | F::Atanh
            | F::Sigmoid
            | F::Erf
            | F::Gelu
            | F::Equal
            | F::Less
            | F::LessOrEqual
            | F::Not
            | F::And
            | F::Or
            | F::Xor => self.node(function.name(), &names),
            _ => return None,
        })
    }

    /// The divisor is added to a remainder of the other sign.
    fn floored_remainder(&mut self, a: &Name, b: &Name, dtype: DType) -> Name {
        let remainder = self.node_with("Mod", &[a, b], [int("fmod", 1)]);
        let sign = self.node("Sign", &[b]);
        let aligned = self.node("Mul", &[&remainder, &sign]);
        let (is_opposed, moved) =
            (self.with_number("Less", &aligned, dtype, 0.0), self.node("Add", &[&remainder, b]));
        self.node("Where", &[&is_opposed, &moved, &remainder])
    }

    /// `log(1 + x)`, scaled by how far the sum was rounded.
    pub(super) fn log_of_one_plus(&mut self, x: &Name, dtype: DType) -> Name {
        let sum = self.with_number("Add", x, dtype, 1.0);
        let (log, rounded) = (self.node("Log", &[&sum]), self.with_number("Sub", &sum, dtype, 1.0));
        let (is_exact, is_lost) =
            (self.node("Equal", &[&rounded, x]), self.with_number("Equal", &sum, dtype, 1.0));
        let ratio = self.node("Div", &[x, &rounded]);
        let scaled = self.node("Mul", &[&log, &ratio]);
        let inexact = self.node("Where", &[&is_lost, x, &scaled]);
        self.node("Where", &[&is_exact, &log, &inexact])
    }

    /// `BitShift` takes only unsigned numbers, and leaves open what a count past their width does.
    fn shift(&mut self, x: &Name, count: &Name, dtype: DType, is_left: bool) -> Name {
        let as_bits = |writer: &mut Self, x: &Name| {
            let wide = if dtype == DType::U64 { dtype } else { DType::I64 };
            let x = writer.cast(x, dtype, wide);
            writer.cast(&x, wide, DType::U64)
        };
        let (mut bits, count) = (as_bits(self, x), as_bits(self, count));
        // A negative number is shifted right as its complement.
        let flip = (!is_left && dtype != DType::U64).then(|| {
            let is_negative = self.with_number("Less", x, dtype, 0.0);
            let one = self.cast(&is_negative, DType::Bool, dtype);
            let ones = self.node("Neg", &[&one]);
            as_bits(self, &ones)
        });
        let flipped = |writer: &mut Self, bits: Name| {
            flip.iter().fold(bits, |bits, flip| writer.node("BitwiseXor", &[&bits, flip]))
        };
        bits = flipped(self, bits);
        let small = self.with_number("BitwiseAnd", &count, DType::U64, 63.0);
        bits = self.node_with(
            "BitShift",
            &[&bits, &small],
            [text("direction", if is_left { "LEFT" } else { "RIGHT" })],
        );
        let is_within = self.node("Equal", &[&small, &count]);
        let kept = self.cast(&is_within, DType::Bool, DType::U64);
        bits = self.node("Mul", &[&bits, &kept]);
        bits = flipped(self, bits);
        self.cast(&bits, DType::U64, dtype)
    }
}
