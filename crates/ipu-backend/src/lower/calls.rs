//! Outlined subgraphs. Exchanges name fixed addresses, so a call copies its arguments in and its results out.

use ir_core::{GraphId, Subgraphs, TensorId};
use regions::IndexBox;

use super::value::{Form, ValueId};
use super::{Body, Function, Lowering};
use crate::{Action, Contents, Error, Step};

impl Lowering<'_> {
    pub(super) fn call(
        &mut self,
        step: Step,
        callee: GraphId,
        arguments: &[ValueId],
        names: &[&str],
    ) -> Result<Vec<ValueId>, Error> {
        let function = match self.functions.get(&callee) {
            Some(function) => function.clone(),
            None => self.function(callee, step.ipu)?,
        };
        let mut before = Step { op: "Call (arguments)".into(), ..step.clone() };
        for (&parameter, &argument) in function.parameters.iter().zip(arguments) {
            let (Form::Stored(variable), Some(grid)) =
                (self[parameter].form.clone(), self.grid_of(parameter))
            else {
                continue;
            };
            // A weight that lies as the parameter does is copied within each tile.
            self.place(argument, &grid);
            before.messages.extend(self.fill(variable, argument));
        }
        self.add_step(before);
        self.add_action(Action::Call(function.number));

        let (mut after, mut results) = (Step { op: "Call (results)".into(), ..step }, Vec::new());
        for (&result, name) in function.results.iter().zip(names) {
            let (copy, messages) = self.duplicate(result, name, after.ipu);
            after.messages.extend(messages);
            results.push(copy);
        }
        self.add_step(after);
        Ok(results)
    }

    fn function(&mut self, callee: GraphId, ipu: usize) -> Result<Function, Error> {
        let (ir, number) = (self.ir, self.program.functions.len());
        let graph = ir.graph(callee)?;
        let parameter = |&input: &TensorId| {
            let value = self.add_value(
                graph[input].name(),
                graph[input].ty(),
                ipu,
                Form::Unplaced(Contents::Tensor, None),
            );
            self.tensors.insert(input, value);
            value
        };
        let parameters: Vec<_> = graph.inputs().iter().map(parameter).collect();

        self.program.functions.push(Vec::new());
        let (caller, resident_bytes) = (self.body, self.resident_bytes.clone());
        self.calls = ir.main().nodes().filter(|(_, node)| node.op().subgraphs() == [callee]).count();
        self.body = Body::Function(number);
        self.graph(graph)?;
        // A result may be a view of a parameter that no step reads, which must be filled all the same.
        let results: Vec<_> = graph.outputs().iter().map(|output| self.tensors[&output.tensor]).collect();
        for &result in &results {
            self.blocks(result, &IndexBox::full(&self[result].ty.shape));
        }
        (self.body, self.resident_bytes, self.calls) = (caller, resident_bytes, 1);

        let function = Function { number, parameters, results };
        self.functions.insert(callee, function.clone());
        Ok(function)
    }
}
