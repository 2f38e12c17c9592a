//! Losses, each with its gradient.
//!
//! The gradients are written out, since each is then one elementwise step that can run in place on the model's output.

use ir_core::{DType, Data, Shape, TensorId, TensorType};
use ops::Function::{Abs, Div, Equal, Exp, LessOrEqual, Log1p, Max, Mul, Neg, Relu, Select, Sigmoid, Sub};
use ops::{GatherElements, Scalar, Softmax};

use super::logits::{binary_logits, logits};
use super::precision::{converted, working_type};
use super::probabilities::{Content, content};
use crate::Destination::Auto;
use crate::{Error, TransformBuilder};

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
    /// PyTorch's `BCEWithLogitsLoss`. It takes logits, and a target from 0 to 1 for each, of the same type as above. If the
    /// output is a sigmoid, its logits are taken.
    BinaryCrossEntropy,
    /// The output is one number, which is the loss. There are no labels.
    Output,
}

impl Loss {
    /// The class number of a position that does not count, such as padding.
    pub const IGNORED: i64 = -100;

    /// Whether a batch has labels beside the model's inputs.
    pub fn has_labels(self) -> bool {
        self != Self::Output
    }
}

/// Its name on the command line.
impl std::fmt::Display for Loss {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::CrossEntropy => "cross-entropy",
            Self::MeanSquaredError => "mse",
            Self::BinaryCrossEntropy => "bce",
            Self::Output => "output",
        })
    }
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
pub(super) struct LossOutputs {
    pub(super) loss: TensorId,
    /// With respect to the tensor that the loss is taken on. It is never of half precision.
    pub(super) gradient: TensorId,
    pub(super) classes: Option<usize>,
    /// What the loss is the mean of: one number for each label, in their order.
    pub(super) terms: TensorId,
    /// For each of those, one if it counts. Without this all do.
    pub(super) weights: Option<TensorId>,
    pub(super) prediction: Option<Prediction>,
}

/// What an accuracy is found from.
pub(super) struct Prediction {
    pub(super) logits: TensorId,
    /// They have the rank of the logits.
    pub(super) labels: TensorId,
    /// Without one, each logit is a yes or a no.
    pub(super) class_axis: Option<usize>,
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
        b: &mut TransformBuilder<'_>,
        name: &str,
        output: TensorId,
    ) -> Result<(TensorId, LossOutputs), Error> {
        let ty = b.ty(output)?;
        let refuse = |why: &str| Err(Error::Loss(format!("the first output, {name:?}, is {ty}, {why}")));
        if !ty.dtype.is_float() || ty.shape.element_count() == 0 {
            return refuse("but a loss needs real numbers");
        }
        b.set_scope("loss");
        let mut scored = output;
        let outputs = match (self.loss, &self.label_shape) {
            (Loss::Output, _) if ty.shape.element_count() > 1 => {
                return refuse("but a loss is one number; end the model in a mean");
            }
            (Loss::Output, _) => {
                let (loss, share) = (b.reshape(output, [1], Auto)?, Scalar::Float(1.0 / self.batches as f64));
                let (name, ty) =
                    (b.unique_name("loss/gradient"), TensorType::new(working_type(ty.dtype), ty.shape));
                let gradient = b.constant(&name, Data::from_scalars(ty, [share])?)?;
                LossOutputs { loss, gradient, classes: None, terms: loss, weights: None, prediction: None }
            }
            (Loss::MeanSquaredError, Some(given)) if !is_alike(given, &ty.shape) => {
                return refuse(&format!(
                    "but for the mean squared error a batch of labels must be too, not {given}"
                ));
            }
            (Loss::BinaryCrossEntropy, Some(given)) if !is_alike(given, &ty.shape) => {
                return refuse(&format!(
                    "but for binary cross-entropy a batch of labels must be too, not {given}"
                ));
            }
            (Loss::BinaryCrossEntropy, _) => {
                scored = binary_logits(b, output)?;
                if scored == output
                    && matches!(content(b.ir().main(), output), Content::Probabilities | Content::Sigmoids)
                {
                    return refuse(
                        "and holds probabilities that are no plain sigmoid; end the model at its logits",
                    );
                }
                let logits = converted(b, scored, working_type(b.ty(scored)?.dtype))?;
                self.binary_cross_entropy(b, logits)?
            }

            (Loss::MeanSquaredError, _) => {
                let wide = converted(b, output, working_type(ty.dtype))?;
                self.squared_error(b, wide)?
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
                scored = logits(b, output, axis)?;
                match content(b.ir().main(), output) {
                    _ if scored != output => {}
                    Content::Probabilities | Content::Sigmoids => {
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
                let dtype = working_type(b.ty(scored)?.dtype);
                let logits = converted(b, scored, dtype)?;
                self.cross_entropy(b, logits, axis, given)?
            }
        };
        Ok((scored, LossOutputs { loss: converted(b, outputs.loss, DType::F32)?, ..outputs }))
    }

    /// Labels that have the type of the output.
    fn targets(&self, b: &mut TransformBuilder<'_>, output: TensorId) -> Result<TensorId, Error> {
        let ty = b.ty(output)?;
        let labels =
            add_labels(b, TensorType::new(ty.dtype, self.label_shape.as_ref().unwrap_or(&ty.shape)))?;
        b.reshape(labels, ty.shape, Auto)
    }

    /// The mean of some terms, whose derivatives are `slope` times the errors.
    fn mean(
        &self,
        b: &mut TransformBuilder<'_>,
        terms: TensorId,
        errors: TensorId,
        slope: f64,
    ) -> Result<LossOutputs, Error> {
        let (count, total) = (b.ty(terms)?.shape.element_count() as f64, sum_all(b, terms)?);
        Ok(LossOutputs {
            loss: b.with_scalar(Div, total, count, Auto)?,
            gradient: b.with_scalar(Mul, errors, slope / count / self.batches as f64, Auto)?,
            classes: None,
            terms,
            weights: None,
            prediction: None,
        })
    }

    fn squared_error(&self, b: &mut TransformBuilder<'_>, output: TensorId) -> Result<LossOutputs, Error> {
        let targets = self.targets(b, output)?;
        let errors = b.op(Sub, &[output, targets], Auto)?;
        let squares = b.op(Mul, &[errors, errors], Auto)?;
        self.mean(b, squares, errors, 2.0)
    }

    /// Each term is `max(x, 0) - x y + log(1 + exp(-|x|))`, which cannot overflow.
    fn binary_cross_entropy(
        &self,
        b: &mut TransformBuilder<'_>,
        logits: TensorId,
    ) -> Result<LossOutputs, Error> {
        let labels = self.targets(b, logits)?;
        let mut apply = |functions: &[ops::Function]| {
            functions.iter().try_fold(logits, |x, &function| b.op(function, &[x], Auto))
        };
        let (positive, tail, probabilities) =
            (apply(&[Relu])?, apply(&[Abs, Neg, Exp, Log1p])?, apply(&[Sigmoid])?);
        let product = b.op(Mul, &[logits, labels], Auto)?;
        let terms = b.op(Sub, &[positive, product], Auto).and_then(|linear| b.add(linear, tail, Auto))?;
        let errors = b.op(Sub, &[probabilities, labels], Auto)?;
        Ok(LossOutputs {
            prediction: Some(Prediction { logits, labels, class_axis: None }),
            ..self.mean(b, terms, errors, 1.0)?
        })
    }

    fn cross_entropy(
        &self,
        b: &mut TransformBuilder<'_>,
        logits: TensorId,
        axis: usize,
        given: Shape,
    ) -> Result<LossOutputs, Error> {
        let TensorType { dtype, mut shape } = b.ty(logits)?;
        let classes = std::mem::replace(&mut shape[axis], 1);
        let labels = add_labels(b, TensorType::new(DType::I64, given))?;
        let labels = b.reshape(labels, &shape, Auto)?;
        // Classes are compared as floats, so that the comparison fuses with the arithmetic around it.
        let exact = if classes < 1 << f32::MANTISSA_DIGITS { dtype } else { DType::F64 };
        let numbers = converted(b, labels, exact)?;
        let least = b.scalar_like(0.0, numbers)?;
        let is_counted = b.op(LessOrEqual, &[least, numbers], Auto)?;
        let weights = converted(b, is_counted, dtype)?;
        // A batch in which no label counts adds nothing.
        let count = sum_all(b, weights).and_then(|count| b.with_scalar(Max, count, 1.0, Auto))?;

        let logs = b.op(Softmax { axis, log: true }, &[logits], Auto)?;
        let indices = b.with_scalar(Max, labels, 0.0, Auto)?;
        let picked = b.op(GatherElements { axis }, &[logs, indices], Auto)?;
        let (losses, zero) = (b.op(Neg, &[picked], Auto)?, b.scalar_like(0.0, picked)?);
        let losses = b.op(Select, &[is_counted, losses, zero], Auto)?;
        let total = sum_all(b, losses)?;

        let along: Shape = (0..shape.len()).map(|other| if other == axis { classes } else { 1 }).collect();
        let all = (0..classes).map(|class| Scalar::Float(class as f64));
        let name = b.unique_name("loss/classes");
        let all = b.constant(&name, Data::from_scalars(TensorType::new(exact, along), all)?)?;
        let is_label = b.op(Equal, &[all, numbers], Auto)?;
        let (probabilities, wanted) = (b.op(Exp, &[logs], Auto)?, converted(b, is_label, dtype)?);
        let excess = b.op(Sub, &[probabilities, wanted], Auto)?;
        let divisor = b.with_scalar(Mul, count, self.batches as f64, Auto)?;
        let shares = b.op(Div, &[weights, divisor], Auto)?;
        Ok(LossOutputs {
            loss: b.op(Div, &[total, count], Auto)?,
            gradient: b.op(Mul, &[excess, shares], Auto)?,
            classes: Some(classes),
            terms: losses,
            weights: Some(weights),
            prediction: Some(Prediction { logits, labels, class_axis: Some(axis) }),
        })
    }
}

fn add_labels(b: &mut TransformBuilder<'_>, ty: TensorType) -> Result<TensorId, Error> {
    let name = b.unique_name("labels");
    b.input(&name, ty)
}

/// The sum of all elements, with shape `[1]`.
pub(super) fn sum_all(b: &mut TransformBuilder<'_>, x: TensorId) -> Result<TensorId, Error> {
    let flat = b.reshape(x, [b.ty(x)?.shape.element_count()], Auto)?;
    b.reduce_sum(flat, &[0], true, Auto)
}
