//! Writes each of the [`onnx_text::networks`] into the folder that it is run in.

fn main() -> std::io::Result<()> {
    let write =
        |model: &onnx_text::Model| std::fs::write(format!("{}.onnx", model.graph.name), model.encode());
    onnx_text::networks().iter().try_for_each(write)
}
