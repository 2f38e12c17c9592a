//! The part of an `Operator` that the `reference` crate defines.

/// Implements `name`, `attributes`, `infer` and `evaluator` for a family of the `reference` crate.
macro_rules! forward_to_reference {
    () => {
        fn name(&self) -> &str {
            reference::Definition::name(self)
        }

        fn attributes(&self) -> String {
            reference::Definition::attributes(self)
        }

        fn infer(&self, inputs: &[&ir_core::TensorType]) -> Result<Vec<ir_core::TensorType>, $crate::Error> {
            match inputs.iter().any(|ty| ty.shape.is_ranged()) {
                true => Ok(reference::Op::from(Clone::clone(self)).infer(inputs)?),
                false => Ok(reference::Definition::infer(self, inputs)?),
            }
        }

        fn evaluator(&self, signature: &$crate::Signature<'_>) -> Result<$crate::Evaluator, $crate::Error> {
            $crate::Evaluator::of_reference(Clone::clone(self).into(), signature)
        }
    };
}

pub(super) use forward_to_reference;
