//! Definitions against the tables in `tables/`, whose values were worked out from the spec, unless a table says otherwise.
//!
//! A line is `Op version attribute=value .. | input; .. -> output; ..`, or ends in `-> ! part of the message`.
//! A tensor is `type[shape] values`: one value fills it, and with none it counts from 1. `_` is an input or
//! an output that is left out. An input after `=` is a constant, and the others are given at run time.

use ir_core::{DType, Data, Shape, TensorType};
use ops::{Attribute, Builder, Ir, OpName, Registry, Request, Scalar};

fn tensor(text: &str) -> Data {
    let (name, rest) = text.split_once('[').unwrap();
    let (shape, values) = rest.split_once(']').unwrap();
    let dtype: DType = (1..=26).flat_map(ops::onnx_dtype).find(|dtype| dtype.to_string() == name).unwrap();
    let shape: Shape = shape.split_terminator(',').map(|len| len.parse::<usize>().unwrap()).collect();
    let number = |text: &str| match text.parse() {
        Ok(whole) => Scalar::Int(whole),
        Err(_) => Scalar::Float(text.parse().unwrap()),
    };
    let values: Vec<_> = values.split_whitespace().map(number).collect();
    assert!([0, 1, shape.element_count()].contains(&values.len()), "{text}");
    let element =
        |at: usize| values.get(at).or(values.first()).copied().unwrap_or(Scalar::Int(at as i128 + 1));
    Data::from_scalars(TensorType::new(dtype, shape), (0..).map(element)).unwrap()
}

fn attribute(text: &str) -> Attribute {
    match text.strip_prefix('[').map(|list| list.trim_end_matches(']').split(',')) {
        Some(items) if text.contains("LEAF") => Attribute::Texts(items.map(String::from).collect()),
        Some(items) if text.contains('.') => {
            Attribute::Floats(items.map(|item| item.parse().unwrap()).collect())
        }
        Some(items) => Attribute::Ints(items.map(|item| item.parse().unwrap()).collect()),
        None => (text.parse().map(Attribute::Int).ok())
            .or(text.parse().map(Attribute::Float).ok())
            .unwrap_or(Attribute::Text(text.into())),
    }
}

fn run(registry: &Registry, head: &str, inputs: &str, outputs: usize) -> Result<Vec<Data>, ops::Error> {
    let (mut ir, mut given) = (Ir::new("test"), Vec::new());
    let graph = ir.main_mut();
    let inputs = inputs.split(';').map(str::trim).map(|text| match text.strip_prefix('=') {
        Some(constant) => Some(graph.add_constant("c", tensor(constant))),
        None if text == "_" => None,
        None => {
            given.push(tensor(text));
            graph.add_input(given.len().to_string(), tensor(text).ty().clone()).ok()
        }
    });
    let words: Vec<_> = head.split_whitespace().collect();
    let (domain, name) = words[0].rsplit_once('.').unwrap_or(("", words[0]));
    let request =
        Request::new(OpName::new(domain, name, words[1].parse().unwrap()), inputs).with_outputs(outputs);
    let attributes = words[2..].iter().map(|word| word.split_once('=').unwrap());
    let request = attributes.fold(request, |request, (name, value)| request.with(name, attribute(value)));
    for (index, &result) in registry.build(&mut Builder::new(graph), &request)?[..outputs].iter().enumerate()
    {
        graph.add_output(format!("y{index}"), result)?;
    }
    ops::verify(&ir)?;
    ops::evaluate(&ir, &given)
}

fn is_close(got: &Data, wanted: &Data) -> bool {
    let largest = wanted.scalars().map(|x| x.to_f64().abs()).filter(|x| x.is_finite()).fold(0.0, f64::max);
    let close = |pair| match pair {
        (Scalar::Float(a), Scalar::Float(b)) => {
            a == b || (a - b).abs() <= 1e-4 * largest || (a.is_nan() && b.is_nan())
        }
        (a, b) => a == b,
    };
    got.ty() == wanted.ty() && got.scalars().zip(wanted.scalars()).all(close)
}

/// Reports every line that fails.
fn check_table(table: &str) {
    let registry = Registry::default();
    let fault = |line: &str| {
        let (head, rest) = line.split_once(" | ").unwrap();
        let (inputs, expected) = rest.split_once(" -> ").unwrap();
        let outputs: Vec<_> = expected.split(';').map(str::trim).collect();
        let shown = |data: &Data| {
            format!("{} {:?}", data.ty(), data.scalars().map(Scalar::to_f64).collect::<Vec<_>>())
        };
        let got = match (run(&registry, head, inputs, outputs.len()), expected.strip_prefix("! ")) {
            (Ok(got), None)
                if got.iter().zip(outputs).all(|(got, text)| text == "_" || is_close(got, &tensor(text))) =>
            {
                return None;
            }
            (Err(error), Some(cause)) if error.to_string().contains(cause) => return None,
            (Ok(got), _) => got.iter().map(shown).collect(),
            (Err(error), _) => error.to_string(),
        };
        Some(format!("{line}\n    gave {got}\n"))
    };
    let faults: String =
        table.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).filter_map(fault).collect();
    assert!(faults.is_empty(), "\n{faults}");
}

macro_rules! tables {
    ($($name:ident),*) => {$(
        #[test]
        fn $name() {
            check_table(include_str!(concat!("tables/", stringify!($name), ".txt")));
        }
    )*};
}

tables!(arithmetic, images, indexing, microsoft, ml, nonstandard, sequences);

#[test]
fn a_long_fourier_transform_is_the_sum_that_defines_it() {
    let (len, registry) = (630, Registry::default());
    let bin = |k: usize| {
        let terms = (0..len).map(|j| (j as f64 + 1.0, -std::f64::consts::TAU * (j * k) as f64 / len as f64));
        terms.fold([0.0; 2], |[re, im], (x, angle)| [re + x * angle.cos(), im + x * angle.sin()])
    };
    let expected = Data::new([1, len / 2 + 1, 2], (0..=len / 2).flat_map(bin).collect()).unwrap();
    assert!(is_close(&run(&registry, "DFT 20 onesided=1", "f64[1,630,1]", 1).unwrap()[0], &expected));
}
