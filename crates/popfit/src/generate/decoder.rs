//! What each input and output of a decoder is for, and the ranges that it is compiled with.

use ir_core::{DType, Data, Extent, Scalar, Shape, Size, TensorType, Variable};

use super::folder::{Folder, bad_file};
use crate::{Compiled, DeclaredInput, Dim, Error, Instance, Model, Options};

/// The most tokens in one run. It is enough rows for the products to reach their speed, and sets the arena beside the cache.
const MAX_CHUNK: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Role {
    Tokens,
    /// A one for each token so far.
    Mask,
    Positions,
}

#[derive(Debug)]
pub(super) struct Decoder {
    fed: Vec<(String, DType, Role)>,
    pub(super) logits: String,
    /// The most tokens in one run.
    pub(super) chunk: usize,
    /// Room for any input, as either type of integer.
    numbers: (Vec<i64>, Vec<i32>),
}

fn length(key: u64, name: &str, low: usize, high: usize) -> Size {
    Variable { key, name: name.into(), low: low as i64, high: high as i64, is_measured: false }.into()
}

fn named<'a>(folder: &'a Folder, side: &str, name: &'static str) -> &'a str {
    folder.text(&format!("/model/decoder/{side}/{name}")).unwrap_or(name)
}

fn role(input: &str, folder: &Folder) -> Option<Role> {
    let roles = [
        ("input_ids", Role::Tokens),
        ("attention_mask", Role::Mask),
        ("position_ids", Role::Positions),
        ("cache_position", Role::Positions),
    ];
    roles.into_iter().find(|(name, _)| named(folder, "inputs", name) == input).map(|(_, role)| role)
}

impl Decoder {
    /// For a model that was compiled with these [options](Self::options).
    pub(super) fn new(compiled: &Compiled, folder: &Folder, context: usize) -> Self {
        let roles = || compiled.inputs().filter_map(|(name, ty)| Some((name, ty, role(name, folder)?)));
        let chunk =
            roles().find(|&(.., role)| role == Role::Tokens).and_then(|(_, ty, _)| ty.shape.last().copied());
        Self {
            fed: roles().map(|(name, ty, role)| (name.into(), ty.dtype, role)).collect(),
            logits: named(folder, "outputs", "logits").into(),
            chunk: chunk.unwrap_or(1).max(1),
            numbers: (Vec::with_capacity(context), Vec::with_capacity(context)),
        }
    }

    /// The options with each input's shape, and with the cache as states.
    pub(super) fn options(
        model: &Model,
        folder: &Folder,
        mut options: Options,
        context: usize,
    ) -> Result<Options, Error> {
        let role = |input: &DeclaredInput| role(&input.name, folder);
        let refuse = |why: String| bad_file(&folder.model, why);
        let tokens = model.inputs().iter().find(|input| role(input) == Some(Role::Tokens));
        let tokens = tokens
            .ok_or_else(|| refuse("it has no input \"input_ids\", so it is no decoder of tokens".into()))?;
        // Some exports take one token at a time.
        let chunk = if tokens.dims.as_ref().and_then(|dims| dims.last()) == Some(&Dim::Fixed(1)) {
            1
        } else {
            MAX_CHUNK.min(context)
        };
        let (new, past) = (length(0, "new", 1, chunk), length(1, "past", 0, context - 1));
        let total = Extent::from(past.clone() + new.clone());

        for input in model.inputs() {
            let (name, rank) = (&input.name, input.dims.as_ref().map_or(2, Vec::len));
            if let Some(role) = role(input)
                .filter(|_| matches!(input.dtype, DType::I64 | DType::I32) && (1..=2).contains(&rank))
            {
                let len = if role == Role::Mask { total.clone() } else { new.clone().into() };
                options = options.shape(name, Shape::from(vec![1; rank - 1]).then(len));
            } else if let Some(output) = present_of(name, folder) {
                let shape = cache_shape(input, Extent { bound: total.bound, size: past.clone() }, folder);
                options = options
                    .shape(
                        name,
                        shape
                            .ok_or_else(|| refuse(format!("the shape of its input {input} is not clear")))?,
                    )
                    .state(output, name);
            } else if ["use_cache_branch", "num_logits_to_keep"].contains(&&**name) {
                let one =
                    Data::from_scalars(TensorType::new(input.dtype, vec![1; rank.min(1)]), [Scalar::Int(1)])?;
                options.bindings = options.bindings.constant(name, one);
            } else {
                return Err(refuse(format!("its input {input} is none that a decoder of text has")));
            }
        }
        if options.states.is_empty() {
            return Err(refuse("it takes no past; export it for the task text-generation-with-past".into()));
        }
        options.last_only = Some((named(folder, "outputs", "logits").into(), 1));
        Ok(options)
    }

    /// Sets the inputs for some tokens that follow so many others.
    pub(super) fn feed(
        &mut self,
        instance: &mut Instance<'_>,
        tokens: &[u32],
        past: usize,
    ) -> Result<(), Error> {
        let ((wide, narrow), total) = (&mut self.numbers, past + tokens.len());
        for (name, dtype, role) in &self.fed {
            wide.clear();
            match role {
                Role::Tokens => wide.extend(tokens.iter().copied().map(i64::from)),
                Role::Mask => wide.resize(total, 1),
                Role::Positions => wide.extend(past as i64..total as i64),
            }
            if *dtype == DType::I64 {
                instance.set_input(name, wide)?;
                continue;
            }
            narrow.clear();
            narrow.extend(wide.iter().map(|&number| number.try_into().unwrap_or(i32::MAX)));
            instance.set_input(name, narrow)?;
        }
        Ok(())
    }
}

/// The output that an input of the past becomes, if it is one.
fn present_of(input: &str, folder: &Folder) -> Option<String> {
    let by_pattern = ["key_names", "value_names", "names"].into_iter().find_map(|kind| {
        let (before, after) = folder.text(&format!("/model/decoder/inputs/past_{kind}"))?.split_once("%d")?;
        let layer = input.strip_prefix(before)?.strip_suffix(after)?;
        Some(folder.text(&format!("/model/decoder/outputs/present_{kind}"))?.replace("%d", layer))
    });
    by_pattern.or_else(|| {
        Some(format!("present{}", input.strip_prefix("past_key_values").or(input.strip_prefix("past"))?))
    })
}

/// The shape of one example's cache, or of a recurrent state, which has no axis for the tokens.
fn cache_shape(input: &DeclaredInput, tokens: Extent, folder: &Folder) -> Option<Shape> {
    let dims = input.dims.as_ref()?;
    let is_for_tokens = |dim: &Dim| matches!(dim, Dim::Named(name) if ["past", "seq", "total"].iter().any(|word| name.contains(word)));
    let open_rows =
        dims.len().checked_sub(2).filter(|&axis| axis > 0 && !matches!(dims[axis], Dim::Fixed(_)));
    let along = dims.iter().position(is_for_tokens).or(open_rows);
    let width = folder.number(&["/model/decoder/head_size", "/head_dim"]);
    let extent = |(axis, dim): (usize, &Dim)| match dim {
        Dim::Fixed(len) => Some((*len).into()),
        _ if along == Some(axis) => Some(tokens.clone()),
        _ if axis + 1 == dims.len() => width.map(Extent::from),
        _ => Some(1.into()),
    };
    dims.iter().enumerate().map(extent).collect()
}
