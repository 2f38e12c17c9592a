//! Losses, each with its gradient.
//!
//! The gradients are written out, since each is then one elementwise step that can overwrite the model's output.

use ir_core::{DType, Data, Shape, TensorId, TensorType};
use ops::Function::{Div, Equal, Exp, LessOrEqual, Max, Mul, Neg, Select, Sub};
use ops::{GatherElements, Scalar, Softmax};

use super::logits::logits;
use super::probabilities::{Content, content};
use super::working_type;
use super::writer::Writer;
use crate::Error;

/// How far a model's first output is from the labels. Each is a mean, as PyTorch's are by default.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Loss {
    /// Takes logits, and an `i64` class number for each line of them. The classes are along axis 1 or along the
    /// last, whichever suits the labels' shape. If the output is a softmax over them, its logits are taken, even
    /// through views, gathers, casts and a clip that only keeps it from 0 and 1. Other probabilities are refused.
    CrossEntropy,
    /// Takes an `f32` target for each element of the output, or an `f64` if the output is that.
    MeanSquaredError,
}

impl Loss {
    /// The class number of a position that does not count, such as padding.
    pub const IGNORED: i64 = -100;
}

/// What training makes smaller.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Objective {
    /// The loss of one batch.
    pub loss: Loss,
    /// The shape of one batch's labels, if it is not the usual one. Axes of length one are free.
    pub label_shape: Option<Shape>,
    /// The axis of the output that the classes lie along, where the labels' shape does not tell.
    pub class_axis: Option<usize>,
    /// The gradients of so many batches will be added up, so each is divided by this.
    pub batches: usize,
    /// Other outputs of the model that each batch is to give, such as the statistics of a batch norm.
    pub reported: Vec<String>,
}

/// What a loss adds to a graph.
pub(super) struct ReductionAxes {
    pub(super) loss: TensorId,
    /// With respect to the tensor that the loss is taken on. It is never of half precision.
    pub(super) gradient: TensorId,
    pub(super) classes: Option<usize>,
}

fn is_alike(a: &[usize], b: &[usize]) -> bool {
    a.iter().filter(|&&len| len != 1).eq(b.iter().filter(|&&len| len != 1))
}

impl Objective {
    /// A loss with the usual labels, and one batch for each update.
    pub fn new(loss: Loss) -> Self {
        Self { loss, label_shape: None, class_axis: None, batches: 1, reported: Vec::new() }
    }

    /// Also gives the tensor that the loss is taken on.
    pub(super) fn write(
        &self,
        w: &mut Writer<'_>,
        name: &str,
        output: TensorId,
    ) -> Result<(TensorId, ReductionAxes), Error> {
        let ty = w.ty(output);
        let refuse = |why: &str| Err(Error::Loss(format!("the first output, {name:?}, is {ty}, {why}")));
        if !ty.dtype.is_float() || ty.shape.element_count() == 0 {
            return refuse("but a loss needs real numbers");
        }
        w.subject = "loss".into();
        let mut scored = output;
        let terms = match (self.loss, &self.label_shape) {
            (Loss::MeanSquaredError, Some(given)) if !is_alike(given, &ty.shape) => {
                return refuse(&format!(
                    "but for the mean squared error a batch of labels must be too, not {given}"
                ));
            }
            (Loss::MeanSquaredError, _) => {
                let wide = w.cast(output, working_type(ty.dtype))?;
                self.squared_error(w, wide)?
            }
            (Loss::CrossEntropy, _) if ty.shape.len() < 2 => {
                return refuse("but cross-entropy needs an axis of examples and one of classes");
            }
            (Loss::CrossEntropy, given) => {
                let without = |axis: usize| -> Shape {
                    (0..ty.shape.len()).filter(|&other| other != axis).map(|other| ty.shape[other]).collect()
                };
                let mut axes = self.class_axis.map_or(vec![1, ty.shape.len() - 1], |axis| vec![axis]);
                if !(1..ty.shape.len()).contains(&axes[0]) {
                    return refuse(&format!("so its classes cannot lie along axis {}", axes[0]));
                }
                let usual = without(axes[0]);
                axes.dedup();
                axes.retain(|&axis| {
                    given.as_ref().map_or(usual == without(axis), |given| is_alike(given, &without(axis)))
                });
                let (given, suits_labels) =
                    (given.clone().unwrap_or_else(|| usual.clone()), !axes.is_empty());
                axes.retain(|&axis| ty.shape[axis] > 1);
                let axis = match axes[..] {
                    [axis] => axis,
                    [] if suits_labels => {
                        return refuse(
                            "but cross-entropy needs at least two classes; use the mean squared error",
                        );
                    }
                    [] => {
                        return refuse(&format!("so a batch of class numbers must be {usual}, not {given}"));
                    }
                    _ => return Err(Error::ClassAxis { output: name.into(), axes }),
                };
                scored = logits(w, output, axis)?;
                match content(w.graph(), output) {
                    _ if scored != output => {}
                    Content::Probabilities | Content::Chances => {
                        return refuse(
                            "and holds probabilities that are no plain softmax over the classes, but cross-entropy \
                             needs logits; end the model at its logits, or with a Log",
                        );
                    }
                    Content::ScaledLogarithms => {
                        return refuse(
                            "and holds a multiple of the logarithms of probabilities, but cross-entropy needs logits; \
                             end the model before that factor",
                        );
                    }
                    _ => {}
                }
                let logits = w.cast(scored, working_type(w.ty(scored).dtype))?;
                self.cross_entropy(w, logits, axis, given)?
            }
        };
        Ok((scored, ReductionAxes { loss: w.cast(terms.loss, DType::F32)?, ..terms }))
    }

    fn squared_error(&self, w: &mut Writer<'_>, output: TensorId) -> Result<ReductionAxes, Error> {
        let ty = w.ty(output);
        let count = ty.shape.element_count() as f64;
        let given = self.label_shape.as_ref().unwrap_or(&ty.shape);
        let labels = w.input("labels", TensorType::new(ty.dtype, given))?;
        let targets = w.reshape(labels, ty.shape)?;
        let errors = w.op(Sub, &[output, targets])?;
        let squares = w.op(Mul, &[errors, errors])?;
        let total = w.total(squares)?;
        Ok(ReductionAxes {
            loss: w.with_number(Div, total, count)?,
            gradient: w.with_number(Mul, errors, 2.0 / count / self.batches as f64)?,
            classes: None,
        })
    }

    fn cross_entropy(
        &self,
        w: &mut Writer<'_>,
        logits: TensorId,
        axis: usize,
        given: Shape,
    ) -> Result<ReductionAxes, Error> {
        let TensorType { dtype, mut shape } = w.ty(logits);
        let classes = std::mem::replace(&mut shape[axis], 1);
        let labels = w.input("labels", TensorType::new(DType::I64, given))?;
        let labels = w.reshape(labels, &shape)?;
        // Classes are compared as floats, so that the comparison fuses with the arithmetic around it.
        let exact = if classes < 1 << f32::MANTISSA_DIGITS { dtype } else { DType::F64 };
        let numbers = w.cast(labels, exact)?;
        let least = w.number_like(0.0, numbers)?;
        let is_counted = w.op(LessOrEqual, &[least, numbers])?;
        let weights = w.cast(is_counted, dtype)?;
        // A batch in which no label counts adds nothing.
        let count = w.total(weights).and_then(|count| w.with_number(Max, count, 1.0))?;

        let logs = w.op(Softmax { axis, log: true }, &[logits])?;
        let indices = w.with_number(Max, labels, 0.0)?;
        let picked = w.op(GatherElements { axis }, &[logs, indices])?;
        let (surprises, zero) = (w.op(Neg, &[picked])?, w.number_like(0.0, picked)?);
        let surprises = w.op(Select, &[is_counted, surprises, zero])?;
        let total = w.total(surprises)?;

        let along: Shape = (0..shape.len()).map(|other| if other == axis { classes } else { 1 }).collect();
        let all = (0..classes).map(|class| Scalar::Float(class as f64));
        let all = w.constant(Data::from_scalars(TensorType::new(exact, along), all)?)?;
        let is_label = w.op(Equal, &[all, numbers])?;
        let (chances, wanted) = (w.op(Exp, &[logs])?, w.cast(is_label, dtype)?);
        let excess = w.op(Sub, &[chances, wanted])?;
        let divisor = w.with_number(Mul, count, self.batches as f64)?;
        let shares = w.op(Div, &[weights, divisor])?;
        Ok(ReductionAxes {
            loss: w.op(Div, &[total, count])?,
            gradient: w.op(Mul, &[excess, shares])?,
            classes: Some(classes),
        })
    }
}
