//! Saved programs, and limits on all that a model holds.

mod format;
mod limits;
mod loading;

use std::path::PathBuf;

use popfit::{Compiled, Data, Model, Options, TensorType};
use tempfile::TempDir;

/// It has every packing of weights, a table, a loop, a state, a random op and an input that decides a shape.
const MODEL: &str = "everything (float[batch, 2, 36, 36] image, uint8[batch, 8, 5, 5] bytes, int64[batch, 3] ids, int64[2] shape, float[4] total)
    => (dense, depthwise, half, exact, looped, more, noisy)
    <float[8, 2, 1, 1] stem = {...}, float[16, 8, 3, 3] w = {...}, float[16, 1, 3, 3] each = {...}, float[80, 32] table = {...}, float16[32, 136] narrow = {...},
     int8[16, 8, 2, 2] steps = {...}, float[32, 32] square = {...}, int64 trips = {20}> {
    s = Conv(image, stem)  c = Conv<pads = [1, 1, 1, 1]>(s, w)  r = Relu(c)  dense = GlobalAveragePool(r)
    d = Conv<group = 16>(r, each)  depthwise = GlobalMaxPool(d)
    rows = Gather(table, ids)  flat = Reshape(rows, shape)  wide = Cast<to = 1>(narrow)  half = MatMul(flat, wide)
    exact = ConvInteger(bytes, steps)
    looped = Loop(trips, \"\", flat) <body = body (int64 i, bool go, h) => (go, next) { m = MatMul(h, square)  next = Softmax(m) }>
    one = Cos(total)  more = Add(total, one)  noisy = RandomUniformLike(total)
}";

fn model() -> Model {
    Model::from_bytes(onnx_text::parse(MODEL).encode()).unwrap()
}

fn options() -> Options {
    Options::default().value("shape", Data::vector(vec![-1i64, 32])).state("more", "total").threads(2)
}

fn wavy(ty: TensorType) -> Data {
    let element = |index: i128| {
        if ty.dtype.is_float() {
            ops::Scalar::Float((index * 37 % 101) as f64 / 50.0 - 1.0)
        } else {
            ops::Scalar::Int(index * 7 % 61)
        }
    };
    Data::from_scalars(ty.clone(), (0..).map(element)).unwrap()
}

/// The outputs of the second run, with this length where one varies.
fn run(compiled: &Compiled, len: i64) -> Vec<(String, Data)> {
    let mut instance = compiled.instance().unwrap();
    for _ in 0..2 {
        for (name, ty) in compiled.inputs().filter(|&(name, _)| name != "total") {
            instance.set_input_data(name, &wavy(TensorType::new(ty.dtype, ty.shape.at(&|_| len)))).unwrap();
        }
        instance.run().unwrap();
    }
    // They are copied, since they would keep their arena's share of a limit.
    let copy = |(name, value): (String, Data)| {
        (name, Data::from_bytes(value.ty().clone(), value.bytes().to_vec()).unwrap())
    };
    instance.into_outputs().unwrap().into_iter().map(copy).collect()
}

#[track_caller]
fn assert_near(found: &[(String, Data)], expected: &[(String, Data)]) {
    assert_eq!(found.len(), expected.len());
    for ((name, found), (_, expected)) in found.iter().zip(expected) {
        let is_near = |(a, b): (ops::Scalar, ops::Scalar)| {
            (a.to_f64() - b.to_f64()).abs() <= 1e-4 * b.to_f64().abs().max(1.0)
        };
        assert!(
            found.ty() == expected.ty() && found.scalars().zip(expected.scalars()).all(is_near),
            "{name} differs"
        );
    }
}

/// A folder, and the path of a file in it.
fn place() -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("model.popfit");
    (folder, path)
}
