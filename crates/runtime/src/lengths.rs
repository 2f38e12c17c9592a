//! The lengths of one run.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use tensor::{Shape, Variable};

use crate::{Error, Program};

/// The value of each of a program's variables.
#[derive(Clone, Debug, Default)]
pub(crate) struct Lengths {
    /// In ascending order.
    keys: Vec<u64>,
    pub(crate) values: Vec<i64>,
    /// The input that gave each value.
    sources: Vec<Option<usize>>,
}

/// The shape that an input has been given.
#[derive(Clone, Debug)]
pub(crate) struct GivenShape {
    pub(crate) dims: Vec<usize>,
    /// Whether it has no value yet. It then takes its lengths from the other inputs, or else the least ones.
    pub(crate) is_blank: bool,
}

impl Lengths {
    pub(crate) fn new(program: &Program) -> Self {
        let (keys, values): (Vec<_>, _) =
            program.variables().into_iter().map(|own| (own.key, own.low)).unzip();
        Self { sources: alloc::vec![None; keys.len()], keys, values }
    }

    /// The checker has seen that the program has the variable.
    pub(crate) fn position(&self, variable: &Variable) -> usize {
        self.keys.partition_point(|&key| key < variable.key)
    }

    pub(crate) fn value(&self) -> impl Fn(&Variable) -> i64 {
        |variable| self.values[self.position(variable)]
    }

    pub(crate) fn set(&mut self, variable: &Variable, value: i64) {
        let position = self.position(variable);
        self.values[position] = value;
    }

    /// The length of an axis. It is never beyond the axis's room.
    pub(crate) fn len(&self, shape: &Shape, axis: usize) -> usize {
        shape.len_at(axis, &self.value())
    }

    /// Refuses a length that is beyond its room, so that nothing is ever cut short silently.
    pub(crate) fn check_room(&self, shape: &Shape) -> Result<(), String> {
        match shape.extents().find(|own| own.size.at(&self.value()) > own.bound as i64) {
            Some(own) => Err(format!("{} is over its room of {}", own.size, own.bound)),
            None => Ok(()),
        }
    }

    /// Takes the lengths from the inputs' shapes, and gives each blank input its shape.
    pub(crate) fn read(&mut self, program: &Program, shapes: &mut [GivenShape]) -> Result<(), Error> {
        self.sources.fill(None);
        for takes_blanks in [false, true] {
            for (input, given) in
                shapes.iter_mut().enumerate().filter(|(_, given)| given.is_blank == takes_blanks)
            {
                for (own, &len) in program.view(&program.inputs[input]).shape.extents().zip(&given.dims) {
                    let Some((variable, at)) = own.size.variable().map(|own| (own, self.position(own)))
                    else {
                        continue;
                    };
                    if self.sources[at].is_none() {
                        (self.values[at], self.sources[at]) =
                            (if takes_blanks { variable.low } else { len as i64 }, Some(input));
                    }
                }
            }
        }
        for (port, given) in program.inputs.iter().zip(shapes) {
            let shape = &program.view(port).shape;
            if given.is_blank {
                given.dims.iter_mut().enumerate().for_each(|(axis, len)| *len = self.len(shape, axis));
                continue;
            }
            check_range(&port.name, shape, &given.dims)?;
            if let Some((own, _)) =
                shape.extents().zip(&given.dims).find(|(own, len)| own.size.at(&self.value()) != **len as i64)
            {
                let source = own.size.variable().and_then(|variable| self.sources[self.position(variable)]);
                let source = source
                    .map_or(String::new(), |input| format!(" in input {:?}", program.inputs[input].name));
                let (name, dims, size, len) =
                    (&port.name, &given.dims, &own.size, own.size.at(&self.value()));
                return Err(Error::BadShape(format!(
                    "input {name:?} has the shape {dims:?}, but {size} is {len}{source}"
                )));
            }
        }
        Ok(())
    }
}

/// Refuses lengths that an input can have in no run.
pub(crate) fn check_range(name: &str, shape: &Shape, dims: &[usize]) -> Result<(), Error> {
    let refuse =
        |why: String| Err(Error::BadShape(format!("input {name:?} has the shape {dims:?}, but {why}")));
    if dims.len() != shape.len() {
        return refuse(format!("the model takes {shape}"));
    }
    let is_outside = |(own, len): &(tensor::Extent, &usize)| {
        **len > own.bound || !own.size.range().contains(&(**len as i64))
    };
    match shape.extents().zip(dims).find(is_outside) {
        Some((own, _)) if own.is_fixed() => refuse(format!("the model takes {shape}")),
        Some((own, _)) => {
            refuse(format!("{} must be from {} to {}", own.size, own.size.low(), own.size.high()))
        }
        None => Ok(()),
    }
}
