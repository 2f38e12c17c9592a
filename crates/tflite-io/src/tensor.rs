//! A tensor as the file declares it.

use ir_core::{DType, Data, Shape, TensorId, TensorType};
use ops::Function::{Cast, Dequantise};
use ops::{Builder, Error, FixedPoint, Saturation};

use crate::table::{Table, invalid};

/// The schema's number for the type of a handle to a variable.
const RESOURCE: i8 = 13;

#[derive(Clone)]
pub(crate) struct Declared {
    pub(crate) name: String,
    pub(crate) ty: TensorType,
    /// One for all its elements, or one for each index along an axis. It has none unless it is quantised.
    pub(crate) scales: Vec<f32>,
    pub(crate) zeros: Vec<i64>,
    pub(crate) axis: usize,
    pub(crate) buffer: usize,
    pub(crate) is_variable: bool,
}

fn dtype(number: i8) -> Result<DType, Error> {
    Ok(match number {
        0 => DType::F32,
        1 => DType::F16,
        2 | RESOURCE => DType::I32,
        3 => DType::U8,
        4 => DType::I64,
        6 => DType::Bool,
        7 => DType::I16,
        9 => DType::I8,
        10 => DType::F64,
        12 => DType::U64,
        15 => DType::U32,
        16 => DType::U16,
        5 => return Err(Error::Unsupported("a tensor of strings".into())),
        17 => return Err(Error::Unsupported("a tensor of 4-bit integers".into())),
        other => return Err(Error::Unsupported(format!("the element type number {other}"))),
    })
}

impl Declared {
    pub(crate) fn read(table: Table<'_>) -> Result<Self, Error> {
        let name = table.text(3)?;
        let read = || {
            let shape = table.list::<i32>(0)?.into_iter().map(usize::try_from).collect::<Result<Shape, _>>();
            let (ty, quantisation) = (
                TensorType::new(
                    dtype(table.get(1)?)?,
                    shape.map_err(|_| invalid("it has a negative length"))?,
                ),
                table.get::<Table<'_>>(4)?,
            );
            ty.check()?;
            if table.get::<Table<'_>>(6)?.is_there() || quantisation.get::<u8>(4)? != 0 {
                return Err(Error::Unsupported(
                    "a tensor that is sparse, or quantised in a way of its own,".into(),
                ));
            }
            let scales: Vec<f32> = if ty.dtype.is_integer() { quantisation.list(2)? } else { Vec::new() };
            let mut zeros: Vec<i64> = quantisation.list(3)?;
            zeros.resize(scales.len(), zeros.first().copied().unwrap_or(0));
            // A list of biases has the axis of its weights.
            let axis = if ty.shape.len() == 1 { 0 } else { quantisation.get::<i32>(6)? as usize };
            let whole = Saturation::new(ty.dtype, 0);
            let is_sound = scales.iter().all(|scale| scale.is_finite() && *scale >= 0.0)
                && zeros.iter().all(|&zero| whole.of(zero) == zero);
            if !is_sound || (scales.len() > 1 && ty.shape.get(axis) != Some(&scales.len())) {
                return Err(invalid("its scales or its zero points do not suit it"));
            }
            Ok(Self {
                name: name.clone(),
                ty,
                scales,
                zeros,
                axis,
                buffer: table.get::<u32>(2)? as usize,
                is_variable: table.get(5)?,
            })
        };
        read().map_err(|error| error.at(format!("tensor {name:?}")))
    }

    /// Whether its integers stand for real numbers.
    pub(crate) fn is_quantised(&self) -> bool {
        !self.scales.is_empty() && self.ty.dtype.size() <= 2
    }

    /// Its one scale.
    pub(crate) fn scale(&self) -> Result<f32, Error> {
        match self.scales[..] {
            [scale] if scale > 0.0 => Ok(scale),
            _ => Err(invalid(format!(
                "{:?} needs one scale above zero, and has {} scales",
                self.name,
                self.scales.len()
            ))),
        }
    }

    pub(crate) fn zero(&self) -> i32 {
        self.zeros.first().map_or(0, |&zero| zero as i32)
    }

    pub(crate) fn saturation(&self) -> Saturation {
        Saturation::new(self.ty.dtype, self.zero())
    }

    /// The element for a real number.
    pub(crate) fn element(&self, real: f32) -> Result<i32, Error> {
        Ok(self.saturation().of((real / self.scale()?).round() as i64) as i32)
    }

    /// Floats as its elements.
    pub(crate) fn quantise(&self, b: &mut Builder<'_>, floats: TensorId) -> Result<TensorId, Error> {
        if !self.is_quantised() {
            return b.apply(Cast(self.ty.dtype), &[floats]);
        }
        let scale = b.constant(Data::scalar(self.scale()?));
        b.apply(FixedPoint::Quantise(self.saturation()), &[floats, scale])
    }
}

/// A tensor of the file with its value in the graph. It dereferences to its declaration.
#[derive(Clone)]
pub(crate) struct Tensor {
    pub(crate) id: TensorId,
    pub(crate) declared: Declared,
}

impl std::ops::Deref for Tensor {
    type Target = Declared;

    fn deref(&self) -> &Declared {
        &self.declared
    }
}

impl Tensor {
    /// Its zero points, in a shape that has one for each scale, or as one number if they are equal.
    pub(crate) fn zero_points(&self, b: &mut Builder<'_>, shape: &[usize]) -> Result<TensorId, Error> {
        let shape = if self.zeros.iter().all(|&zero| zero == self.zeros[0]) { &[] } else { shape };
        Ok(b.constant(Data::from_scalars(
            TensorType::new(self.ty.dtype, shape),
            self.zeros.iter().map(|&zero| zero.into()),
        )?))
    }

    /// What it stands for, as floats if it is quantised.
    pub(crate) fn real(&self, b: &mut Builder<'_>) -> Result<TensorId, Error> {
        if !self.is_quantised() {
            return if self.ty.dtype == DType::F16 {
                b.apply(Cast(DType::F32), &[self.id])
            } else {
                Ok(self.id)
            };
        }
        let shape = if self.scales.len() == 1 {
            Vec::new()
        } else {
            [vec![self.scales.len()], vec![1; self.ty.shape.len() - self.axis - 1]].concat()
        };
        let inputs =
            [self.id, b.constant(Data::new(&shape[..], self.scales.clone())?), self.zero_points(b, &shape)?];
        b.apply(Dequantise, &inputs)
    }
}
