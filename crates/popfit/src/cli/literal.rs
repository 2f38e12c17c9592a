//! An input's value that is typed out: `16000`, `true`, `1,2,3` or `[[1, 2], [3, 4]]`.

use crate::{DType, Data, Shape, TensorType};
use anyhow::{Result, bail, ensure};
use ops::Scalar;

/// Numbers whose type is not known yet.
#[derive(Clone)]
pub(crate) struct Literal {
    elements: Vec<Scalar>,
    /// As it was written.
    shape: Vec<usize>,
}

impl Literal {
    /// `None` if it is something else, such as a file's name.
    pub(crate) fn parse(text: &str) -> Result<Option<Self>> {
        let text = text.trim().replace('(', "[").replace(')', "]");
        let words =
            text.split(|c: char| "[],".contains(c) || c.is_whitespace()).filter(|word| !word.is_empty());
        let Some(elements) = words.map(number).collect::<Option<Vec<_>>>().filter(|_| !text.is_empty())
        else {
            return Ok(None);
        };
        let shape = match elements.len() {
            _ if text.contains(['[', ']']) => bracketed_shape(&text)?,
            1 if !text.contains(',') => Vec::new(),
            len => vec![len],
        };
        Ok(Some(Self { elements, shape }))
    }

    /// `dims` has the lengths of the input's axes, as far as they are known.
    pub(crate) fn value(&self, dtype: DType, dims: Option<&[Option<usize>]>) -> Result<Data> {
        let value =
            Data::from_scalars(TensorType::new(dtype, self.shape_for(dims)?), self.elements.iter().copied())?;
        let is_lost = |(typed, stored): &(&Scalar, Scalar)| match typed {
            _ if dtype.is_float() => typed.to_f64().is_finite() != stored.to_f64().is_finite(),
            Scalar::Int(typed) => *typed != stored.to_int(),
            Scalar::Float(typed) => *typed != stored.to_f64(),
        };
        if let Some((typed, _)) = self.elements.iter().zip(value.scalars()).find(is_lost) {
            bail!("{typed} does not fit {dtype}");
        }
        Ok(value)
    }

    /// A number or a flat list takes the input's axes. It runs along the last open one, and the others get length 1.
    fn shape_for(&self, dims: Option<&[Option<usize>]>) -> Result<Shape> {
        let Some(dims) = dims.filter(|_| self.shape.len() < 2) else { return Ok(self.shape[..].into()) };
        let mut shape: Vec<_> = dims.iter().map(|len| len.unwrap_or(1)).collect();
        let (count, fixed) = (self.elements.len(), Shape::from(&shape[..]).element_count());
        match dims.iter().rposition(Option::is_none) {
            Some(open) => {
                ensure!(count.is_multiple_of(fixed), "it takes a multiple of {fixed} numbers, not {count}");
                shape[open] = count / fixed.max(1);
            }
            None => ensure!(count == fixed, "it takes {fixed} numbers, not {count}"),
        }
        Ok(shape[..].into())
    }
}

fn number(word: &str) -> Option<Scalar> {
    let flag = word.to_lowercase().parse::<bool>().ok().map(Scalar::from);
    flag.or_else(|| word.parse().ok().map(Scalar::Int)).or_else(|| word.parse().ok().map(Scalar::Float))
}

/// The shape of nested lists, which must be even.
fn bracketed_shape(text: &str) -> Result<Vec<usize>> {
    let uneven = "expected lists of equal lengths in matching brackets, as in [[1,2],[3,4]]";
    let rank = text.chars().filter(|c| !c.is_whitespace()).take_while(|&c| c == '[').count();
    // The length at each depth, and how many items each open list has so far.
    let (mut shape, mut open, mut is_closed) = (vec![None; rank], Vec::new(), false);
    for token in text.replace('[', " [ ").replace(']', " ] ").replace(',', " ").split_whitespace() {
        ensure!(!is_closed, uneven);
        if token == "]" {
            let Some(len) = open.pop() else { bail!(uneven) };
            ensure!(*shape[open.len()].get_or_insert(len) == len, uneven);
            is_closed = open.is_empty();
            continue;
        }
        ensure!((token == "[") == (open.len() < rank), uneven);
        open.last_mut().into_iter().for_each(|len| *len += 1);
        open.extend((token == "[").then_some(0));
    }
    ensure!(is_closed, uneven);
    Ok(shape.into_iter().flatten().collect())
}
