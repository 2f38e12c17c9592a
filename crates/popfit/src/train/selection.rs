//! Which tensors are trained.

use std::fmt;

use glob::Pattern;
use ir_core::{Source as Origin, TensorType};
use onnx_io::{QuantisedProduct, Role};

use super::config::Training;
use super::error::TrainError;
use crate::Error;
use crate::model::Source;

/// What training does with a tensor of real numbers that the model has a value for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ParameterRole {
    /// It is updated at each step.
    Trained,
    /// It is a weight matrix whose [low-rank update](Training::lora) is trained.
    Adapted,
    /// It is a weight that was [frozen](Training::freeze).
    Frozen,
    /// It is a weight that no gradient reaches from the first output.
    Unreached,
    /// It is no weight, but one of the exporter's constants.
    Constant(Role),
}

impl fmt::Display for ParameterRole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Trained => f.write_str("trained"),
            Self::Adapted => f.write_str("adapted"),
            Self::Frozen => f.write_str("frozen"),
            Self::Unreached => f.write_str("unreached"),
            Self::Constant(role) => role.fmt(f),
        }
    }
}

/// A tensor of the model, and whether it is trained.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TensorStatus {
    /// Its name.
    pub name: String,
    /// Its type in the model.
    pub ty: TensorType,
    /// What is done with it.
    pub role: ParameterRole,
    /// Whether it stands for several weights that were equal when the model was exported, and so stay equal.
    pub is_merged: bool,
    /// Another weight that it is the transpose of. If they were tied before the export, they no longer are.
    pub transpose_of: Option<String>,
}

impl TensorStatus {
    pub(super) fn new(name: &str, ty: &TensorType, role: ParameterRole) -> Self {
        Self { name: name.into(), ty: ty.clone(), role, is_merged: false, transpose_of: None }
    }
}

/// Every candidate. Which of them the loss reaches is not known yet.
pub(super) fn select(
    source: &Source,
    training: &Training,
    products: &[QuantisedProduct],
) -> Result<Vec<TensorStatus>, Error> {
    let status = |name: &str, ty: &TensorType, role, is_merged| {
        let role = if role == Role::Weight { ParameterRole::Trained } else { ParameterRole::Constant(role) };
        TensorStatus { is_merged, ..TensorStatus::new(name, ty, role) }
    };

    let mut tensors: Vec<_> = match source {
        Source::Onnx(model) => model
            .initializers()?
            .iter()
            .map(|own| TensorStatus {
                transpose_of: own.transpose_of.clone(),
                ..status(&own.name, &own.ty, own.role, own.is_merged)
            })
            .collect(),
        Source::Saved(_) => Vec::new(),
        Source::Built(ir) => (ir.graphs().flat_map(|graph| graph.tensors()))
            .filter(|(_, tensor)| {
                matches!(tensor.source(), Origin::Parameter(_)) && tensor.dtype().is_float()
            })
            .map(|(_, tensor)| status(tensor.name(), tensor.ty(), Role::Weight, false))
            .collect(),
    };
    let (floats, mut named) = (tensors.len(), Vec::new());
    for QuantisedProduct { weight, ty, .. } in products {
        if tensors[floats..].iter().all(|own| own.name != *weight) {
            tensors.push(TensorStatus::new(weight, ty, ParameterRole::Trained));
        }
    }
    for (globs, role) in
        [(&training.frozen, ParameterRole::Frozen), (&training.unfrozen, ParameterRole::Trained)]
    {
        for glob in globs.iter().flat_map(|list| listed(list, &tensors)).collect::<Vec<_>>() {
            let matches = matcher(glob);
            if !tensors.iter().any(|tensor| matches(&tensor.name)) {
                let some: Vec<_> = tensors.iter().take(4).map(|tensor| &tensor.name).collect();
                let why = format!("no weight matches {glob:?}; the model's first are {some:?}");
                return Err(TrainError::BadSettings(why).into());
            }
            for tensor in tensors.iter_mut().filter(|tensor| matches(&tensor.name)) {
                let is_forced = tensor.name == glob && role == ParameterRole::Trained;
                named.extend(is_forced.then_some(glob));
                if is_forced || !matches!(tensor.role, ParameterRole::Constant(_)) {
                    tensor.role = role;
                }
            }
        }
    }
    for tensor in
        tensors.iter_mut().filter(|tensor| training.lora.is_some() && tensor.role == ParameterRole::Trained)
    {
        let is_matrix =
            !tensor.ty.dtype.is_float() || (tensor.ty.shape.len() == 2 && tensor.ty.byte_len() > 0);
        if is_matrix {
            tensor.role = ParameterRole::Adapted;
        } else if !named.contains(&&*tensor.name) {
            tensor.role = ParameterRole::Frozen;
        }
    }
    Ok(tensors)
}

/// A name may hold brackets, and so be no glob or another one.
fn matcher(glob: &str) -> impl Fn(&str) -> bool {
    let pattern = Pattern::new(glob).ok();
    move |name| name == glob || pattern.as_ref().is_some_and(|own| own.matches(name))
}

/// Commas separate globs, unless the whole matches, since a name may hold one.
fn listed<'a>(list: &'a str, tensors: &[TensorStatus]) -> Vec<&'a str> {
    let matches = matcher(list);
    if tensors.iter().any(|tensor| matches(&tensor.name)) {
        vec![list]
    } else {
        list.split(',').map(str::trim).collect()
    }
}
