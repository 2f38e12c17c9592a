//! Ops that turn the lengths of a run into values, and a value into a length.
//!
//! A length that is measured has a *token*: an empty tensor whose shape has that length. An op that brings such a length
//! into a shape or a value takes its token, and so runs after it is known.

use alloc::string::{String, ToString};
use alloc::sync::Arc;
use alloc::vec::Vec;
use alloc::{format, vec};

use serde::{Deserialize, Serialize};
use tensor::{DType, Extent, Scalar, Shape, Size, TensorType, Variable};

use crate::definition::Evaluate;
use crate::error::{invalid, require};
use crate::operands::Operands;
use crate::shapes::exactly;
use crate::{Definition, Error};

/// A tensor of sizes, such as the shape of a ranged tensor. Its inputs are only tokens.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Sizes {
    /// The type of the result, which is fixed.
    pub ty: TensorType,
    /// Its elements, in row-major order.
    pub values: Arc<[Size]>,
}

/// The `i64` numbers from zero up to a length. Its inputs are only tokens.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Iota(pub Extent);

/// Makes the one `i64` of its input the value of a variable, and gives that variable's token.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Measure {
    /// The variable.
    pub variable: Arc<Variable>,
    /// Whether its bound is a limit that the user set, so that a run may well pass it.
    pub is_limited: bool,
}

impl Sizes {
    /// Writes its elements for these values of the variables.
    pub fn write(&self, value: &dyn Fn(&Variable) -> i64, bytes: &mut [u8]) {
        for (index, size) in self.values.iter().enumerate() {
            Scalar::from(size.at(value)).write(self.ty.dtype, bytes, index);
        }
    }
}

impl Measure {
    /// The length that these bytes hold, unless it is outside the variable's range.
    pub fn read(&self, bytes: &[u8]) -> Result<i64, Error> {
        let (len, Variable { name, low, high, .. }) =
            (Scalar::read(DType::I64, bytes, 0).to_int() as i64, &*self.variable);
        if len > *high && self.is_limited {
            return Err(Error::TooLong { name: name.clone(), len, limit: *high });
        }
        require!(
            (*low..=*high).contains(&len),
            "{name:?} would be {len} long, but must be from {low} to {high}"
        );
        Ok(len)
    }
}

/// Refuses a measured variable that none of the inputs has. A step of a program has a place in time, and needs no inputs.
pub(crate) fn check_tokens<'a>(
    mut wanted: impl Iterator<Item = &'a Variable>,
    inputs: &[&TensorType],
) -> Result<(), Error> {
    let is_given = |variable: &Variable| {
        inputs.is_empty()
            || inputs.iter().flat_map(|ty| ty.shape.variables()).any(|own| own.key == variable.key)
    };
    match wanted.find(|variable| variable.is_measured && !is_given(variable)) {
        Some(variable) => Err(Error::Ranged(format!("a length from {:?}", variable.name))),
        None => Ok(()),
    }
}

impl Definition for Sizes {
    fn name(&self) -> &'static str {
        "Sizes"
    }

    fn attributes(&self) -> String {
        format!("{:?}", self.values)
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        require!(
            self.ty.shape.total() == self.values.len().into(),
            "{} sizes do not fill {}",
            self.values.len(),
            self.ty
        );
        check_tokens(self.values.iter().flat_map(Size::variables), inputs).map(|()| vec![self.ty.clone()])
    }
}

impl Evaluate for Sizes {
    fn run(&self, _io: Operands<'_>) -> Result<(), Error> {
        Err(invalid!("{:?} are known only in a run", self.values))
    }
}

impl Definition for Iota {
    fn name(&self) -> &'static str {
        "Iota"
    }

    fn attributes(&self) -> String {
        self.0.size.to_string()
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        check_tokens(self.0.size.variables().into_iter(), inputs)
            .map(|()| vec![TensorType::new(DType::I64, self.0.clone())])
    }
}

impl Evaluate for Iota {
    fn run(&self, io: Operands<'_>) -> Result<(), Error> {
        io.output
            .bytes
            .as_chunks_mut()
            .0
            .iter_mut()
            .zip(0i64..)
            .for_each(|(bytes, number)| *bytes = number.to_ne_bytes());
        Ok(())
    }
}

impl Definition for Measure {
    fn name(&self) -> &'static str {
        "Measure"
    }

    fn attributes(&self) -> String {
        format!("{:?}, up to {}", self.variable.name, self.variable.high)
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        let [len] = exactly(inputs)?;
        require!(
            *len == TensorType::new(DType::I64, []) && self.variable.is_measured,
            "{len} cannot be a length"
        );
        Ok(vec![TensorType::new(
            DType::Bool,
            Shape::from([0]).then(Extent::from(Size::from((*self.variable).clone()))),
        )])
    }
}

impl Evaluate for Measure {
    fn run(&self, _io: Operands<'_>) -> Result<(), Error> {
        Ok(())
    }
}
