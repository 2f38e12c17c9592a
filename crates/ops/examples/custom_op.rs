//! Adds an op from outside the crate: registers it by name, builds it as an importer would, and evaluates it.
//!
//! To import and run it from an ONNX file, pass the same registry to `popfit::Options::registry`.

use ir_core::{DType, Data, TensorType};
use ops::{
    Attribute, Builder, Custom, Error, Evaluator, InPlace, Ir, OpName, Operator, Registry, Request,
    Signature, array_mut,
};

/// Rounds each element to a multiple of `step`.
#[derive(Debug)]
struct Snap {
    step: f32,
}

impl Operator for Snap {
    fn name(&self) -> &str {
        "Snap"
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        match inputs {
            [x] if x.dtype == DType::F32 => Ok(vec![(*x).clone()]),
            _ => Err(Error::Invalid("it takes one tensor of f32".into())),
        }
    }

    fn evaluator(&self, signature: &Signature<'_>) -> Result<Evaluator, Error> {
        let (step, len) = (self.step, signature.outputs()[0].shape.element_count());
        let evaluator = Evaluator::new(signature, move |io| {
            array_mut::<f32, _>(io.outputs[0], len)?.mapv_inplace(|x| (x / step).round() * step);
            Ok(())
        });
        // The output starts as a copy of the input, or is the input if the planner chooses to run it in place.
        Ok(evaluator.updating(0))
    }

    fn in_place_modes(&self, _signature: &Signature<'_>) -> Vec<InPlace> {
        vec![InPlace::Overwrite(0)]
    }
}

fn main() -> Result<(), Error> {
    let name = OpName::new("com.example", "Snap", 1);
    let mut registry = Registry::default();
    registry.register(name.clone(), |builder, node| {
        let step = node.float("step", 1.0)? as f32;
        builder.apply_all(Custom::new(Snap { step }), &node.inputs()?)
    });

    let mut ir = Ir::new("example");
    let x = ir.main_mut().add_input("x", TensorType::new(DType::F32, [3]))?;
    let request = Request::new(name, [x]).with("step", Attribute::Float(0.5));
    let outputs = registry.build(&mut Builder::new(ir.main_mut()), &request)?;
    ir.main_mut().add_output("y", outputs[0])?;
    print!("{ir}");

    let results = ops::evaluate(&ir, &[Data::vector(vec![0.2f32, 0.3, 1.8])])?;
    println!("y = {:?}", results[0].values::<f32>().unwrap_or_default());
    Ok(())
}
