//! A conversation, in the form that a model's chat template gives it.

use minijinja::{Environment, ErrorKind};
use serde_json::{Map, Value, json};

use super::folder::{Folder, bad_file};
use super::{Generated, Generator, Settings, Tokenizer};
use crate::Error;

const TEMPLATE: &str = "chat template";
/// The steps that a template may take. Real ones take some hundreds for each message.
const FUEL: u64 = 50_000_000;

/// A conversation with a model. Its cache lasts from turn to turn, so each turn runs only what is new.
#[derive(Debug)]
pub struct Chat {
    generator: Generator,
    tokenizer: Tokenizer,
    templates: Environment<'static>,
    /// What a template may use beside the messages, such as `eos_token`.
    variables: Map<String, Value>,
    messages: Vec<Value>,
}

impl Chat {
    /// The generator is compiled last, so that a fault in the template is reported at once.
    pub(super) fn new(
        folder: &Folder,
        tokenizer: Tokenizer,
        compile: impl FnOnce() -> Result<Generator, Error>,
        system: Option<&str>,
    ) -> Result<Self, Error> {
        let config = folder.json("tokenizer_config.json")?.unwrap_or_default();
        let listed = &config["chat_template"];
        let default = listed
            .as_array()
            .and_then(|all| all.iter().find(|own| own["name"] == "default"))
            .map_or(listed, |own| &own["template"]);
        let source = folder.read("chat_template.jinja")?.or(default.as_str().map(String::from));
        let source = source.ok_or_else(|| {
            bad_file(&folder.root, "it has no chat template, so the model can only continue a prompt")
        })?;
        // As Hugging Face's transformers sets Jinja up.
        let mut templates = Environment::new();
        templates.set_trim_blocks(true);
        templates.set_lstrip_blocks(true);
        templates.set_fuel(Some(FUEL));
        templates.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        templates.add_function("raise_exception", |message: String| {
            Err::<String, _>(minijinja::Error::new(ErrorKind::InvalidOperation, message))
        });
        templates.add_template_owned(TEMPLATE, source).map_err(|cause| bad_file(&folder.root, cause))?;
        let special = config.as_object().into_iter().flatten().filter(|(name, _)| name.ends_with("_token"));
        let variables: Map<_, _> = special
            .filter_map(|(name, value)| {
                Some((name.clone(), value.as_str().or(value["content"].as_str())?.into()))
            })
            .collect();
        let mut generator = compile()?;
        generator
            .end_tokens
            .extend(variables.get("eos_token").and_then(|text: &Value| tokenizer.token(text.as_str()?)));
        let messages = system.map(|text| json!({ "role": "system", "content": text })).into_iter().collect();
        Ok(Self { generator, tokenizer, templates, variables, messages })
    }

    /// What generates its replies.
    pub fn generator(&self) -> &Generator {
        &self.generator
    }

    /// Says something, and shows each piece of the reply to `on_text` as it comes. After an error the conversation is as it was.
    pub fn say<E: From<Error>>(
        &mut self,
        text: &str,
        settings: &Settings,
        mut on_text: impl FnMut(&str) -> Result<(), E>,
    ) -> Result<Generated, E> {
        self.tokenizer.check_length(text, self.generator.context())?;
        let mut messages = [&self.messages[..], &[json!({ "role": "user", "content": text })]].concat();
        let mut variables = self.variables.clone();
        variables.extend([
            ("messages".into(), messages.clone().into()),
            ("add_generation_prompt".into(), true.into()),
        ]);
        let whole = self.templates.get_template(TEMPLATE).and_then(|template| template.render(&variables));
        let whole = whole.map_err(|cause| Error::BadValue(cause.to_string()))?;
        let prompt = self.tokenizer.encode_with(&whole, false)?;
        let (mut stream, mut reply) = (self.tokenizer.stream_after(&prompt), String::new());
        let ends = self.generator.end_tokens.clone();
        let generated = self.generator.generate(&prompt, settings, |token| {
            let piece = if ends.contains(&token) { String::new() } else { stream.push(token)? };
            reply += &piece;
            on_text(&piece)
        })?;
        let rest = stream.finish()?;
        on_text(&rest)?;
        messages.push(json!({ "role": "assistant", "content": reply + &rest }));
        self.messages = messages;
        Ok(generated)
    }
}
