//! The inputs and the outputs, as Rust and C see them.

use std::collections::BTreeMap;

use ir_core::DType;

use super::names::{identifiers, in_comment};
use crate::program::{Port, Program};

/// What the integers of a port stand for: `(element - zero_point) * scale`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quantisation {
    /// The size of a step.
    pub scale: f32,
    /// The element that stands for zero.
    pub zero_point: i32,
}

/// What a model's file says about its ports, by their names.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PortNotes {
    /// Each of these gets constants.
    pub quantisations: BTreeMap<String, Quantisation>,
    /// What an identifier is made from instead of the name.
    pub aliases: BTreeMap<String, String>,
}

struct Named<'a> {
    port: &'a Port,
    identifier: String,
    quantisation: Option<Quantisation>,
}

pub(super) struct Ports<'a> {
    /// The inputs and the outputs. States are among neither.
    sides: [Vec<Named<'a>>; 2],
    program: &'a Program,
}

impl Named<'_> {
    /// In Rust and in C. A boolean is a byte, since an arena may hold anything.
    fn element_types(&self) -> (String, String) {
        match self.port.ty.dtype {
            DType::F32 => ("f32".into(), "float".into()),
            DType::Bool => ("u8".into(), "uint8_t".into()),
            integer => (
                integer.to_string(),
                format!(
                    "{}int{}_t",
                    if integer.to_string().starts_with('u') { "u" } else { "" },
                    integer.bits()
                ),
            ),
        }
    }

    fn description(&self) -> String {
        format!("`{}`: `{}`, in row-major order.", in_comment(&self.port.name), self.port.ty)
    }

    fn len(&self) -> usize {
        self.port.ty.shape.element_count()
    }
}

impl<'a> Ports<'a> {
    pub(super) fn new(program: &'a Program, PortNotes { quantisations, aliases }: &PortNotes) -> Self {
        let sides = [(&program.inputs, "input"), (&program.outputs, "output")].map(|(ports, kind)| {
            let ports = || ports.iter().filter(|port| !port.is_state);
            let named = ports().zip(identifiers(
                ports().map(|port| aliases.get(&port.name).unwrap_or(&port.name).as_str()),
                kind,
            ));
            let quantisation =
                |port: &Port| quantisations.get(&port.name).copied().filter(|own| own.scale.is_finite());
            named
                .map(|(port, identifier)| Named { port, identifier, quantisation: quantisation(port) })
                .collect()
        });
        Self { sides, program }
    }

    /// For the templates.
    pub(super) fn values(&self, model: &str) -> [(&'static str, String); 7] {
        let each = |side: usize, line: &dyn Fn(&Named<'_>, &str) -> String| {
            String::from_iter(self.sides[side].iter().map(|own| line(own, ["input", "output"][side])))
        };
        let both = |line: &dyn Fn(&Named<'_>, &str) -> String| each(0, line) + &each(1, line);
        let mutable = |kind: &str| if kind == "input" { "mut " } else { "" };
        let field = |own: &Named<'_>, kind: &str| {
            format!(
                "    /// {}\n    pub {}: &'a {}[{}; {}],\n",
                own.description(),
                own.identifier,
                mutable(kind),
                own.element_types().0,
                own.len()
            )
        };
        let place = |own: &Named<'_>, kind: &str| {
            format!("{}: &{}*start.add({}).cast(), ", own.identifier, mutable(kind), own.port.bytes.start)
        };
        let constants = |own: &Named<'_>, kind: &str| {
            let (Some(Quantisation { scale, zero_point }), stem) =
                (own.quantisation, format!("{kind}_{}", own.identifier).to_ascii_uppercase())
            else {
                return String::new();
            };
            format!(
                "\n/// An element of the {kind} `{}` stands for `(element - zero point) * scale`.\npub const {stem}_SCALE: f32 = {scale:?};\n/// Its zero point.\npub const {stem}_ZERO_POINT: i32 = {zero_point};\n",
                own.identifier
            )
        };
        let in_c = |own: &Named<'_>, kind: &str| {
            let (function, constant) =
                (format!("{model}_{kind}_{}", own.identifier), if kind == "input" { "" } else { "const " });
            let (stem, ty, start) =
                (function.to_ascii_uppercase(), own.element_types().1, own.port.bytes.start);
            let quantisation = own.quantisation.map(|Quantisation { scale, zero_point }| {
                format!("#define {stem}_SCALE {scale:e}f\n#define {stem}_ZERO_POINT ({zero_point})\n")
            });
            format!(
                "\n// {}\n#define {stem}_LEN {}\n{}static inline {constant}{ty} *{function}({constant}{model}_arena *arena) {{\n  return ({constant}{ty} *)(({constant}char *)arena + {start});\n}}\n",
                own.description(),
                own.len(),
                quantisation.unwrap_or_default()
            )
        };
        let states =
            self.program.inputs.iter().filter(|port| port.is_state).map(|port| format!("{:?}, ", port.bytes));
        [
            ("INPUT_FIELDS", each(0, &field)),
            ("OUTPUT_FIELDS", each(1, &field)),
            ("INPUT_PLACES", each(0, &place)),
            ("OUTPUT_PLACES", each(1, &place)),
            ("QUANTISATIONS", both(&constants)),
            ("C_PORTS", both(&in_c)),
            ("STATES", states.collect()),
        ]
    }
}
