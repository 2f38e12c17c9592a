//! A crate's public items with their types.

use std::collections::BTreeSet;

use serde_json::{Value, json};

/// Each item of a crate, which is given as rustdoc's JSON, by name and with all that a program could rely on.
pub(super) fn list(doc: &Value) -> BTreeSet<(String, String)> {
    let mut listing = Listing { doc, items: BTreeSet::new() };
    listing.add(&doc["root"], "", None);
    listing.items
}

struct Listing<'a> {
    doc: &'a Value,
    /// Each path with its type.
    items: BTreeSet<(String, String)>,
}

impl Listing<'_> {
    /// Adds an item, under its own name or the one that it is exported as, and all that is in it.
    fn add(&mut self, id: &Value, parent: &str, exported_as: Option<&str>) {
        let item = &self.doc["index"][id.to_string()];
        let Some((kind, inner)) = item["inner"].as_object().and_then(|inner| inner.iter().next()) else {
            return;
        };
        let is_public = item["visibility"] == "public" || item["visibility"] == "default";
        let is_hidden = item["attrs"].to_string().contains("doc(hidden)");
        let is_implied = inner["is_synthetic"] == true || !inner["blanket_impl"].is_null();
        if !is_public || is_hidden || is_implied || self.names_private_item(&inner["trait"]) {
            return;
        }
        let name = exported_as.or(item["name"].as_str());
        let mut path =
            name.map_or(parent.into(), |name| format!("{parent}::{name}").trim_start_matches(':').to_owned());
        let ty = match &**kind {
            "use" if self.doc["index"][inner["id"].to_string()]["crate_id"] == 0 => {
                return self.add(&inner["id"], parent, inner["name"].as_str());
            }
            "use" => {
                self.items.insert((
                    format!("{parent}::{}", inner["name"].as_str().unwrap_or_default()),
                    String::new(),
                ));
                return;
            }
            // Members are listed under the type's own name, which stays the same in any crate.
            "struct" | "enum" | "trait" => {
                self.items.insert((path, String::new()));
                path = item["name"].as_str().unwrap_or_default().into();
                self.required_members(item, inner).into()
            }
            "function" => {
                let inputs = inner["sig"]["inputs"].as_array().into_iter().flatten().map(|input| &input[1]);
                json!([Vec::from_iter(inputs), inner["sig"]["output"], inner["generics"]])
            }
            "struct_field" => inner.clone(),
            "impl" => inner["trait"].clone(),
            _ => inner["type"].clone(),
        };
        self.items.insert((path.clone(), self.portable(&ty).to_string()));
        for list in
            ["/items", "/impls", "/variants", "/kind/plain/fields", "/kind/struct/fields", "/kind/tuple"]
        {
            for member in inner.pointer(list).and_then(Value::as_array).into_iter().flatten() {
                // The trait itself fixes the methods of its implementations.
                if inner["trait"].is_null()
                    || self.doc["index"][member.to_string()]["inner"]["function"].is_null()
                {
                    self.add(member, &path, None);
                }
            }
        }
    }

    /// What a program must name to build a struct, match an enum or implement a trait. One more would break it.
    fn required_members(&self, item: &Value, inner: &Value) -> Vec<Value> {
        let lists = ["/variants", "/kind/plain/fields", "/items"]
            .iter()
            .filter_map(|list| inner.pointer(list)?.as_array());
        let members: Vec<_> = lists.flatten().map(|id| &self.doc["index"][id.to_string()]).collect();
        let is_private =
            |member: &&Value| member["visibility"] != "public" && member["visibility"] != "default";
        if item["attrs"].to_string().contains("non_exhaustive") || members.iter().any(is_private) {
            return Vec::new();
        }
        let required = members.iter().filter(|member| member["inner"]["function"]["has_body"] != true);
        required.map(|member| member["name"].clone()).collect()
    }

    fn names_private_item(&self, ty: &Value) -> bool {
        let item = &self.doc["index"][ty["id"].to_string()];
        let mut parts = ty
            .as_array()
            .into_iter()
            .flatten()
            .chain(ty.as_object().into_iter().flat_map(|parts| parts.values()));
        (item["crate_id"] == 0 && item["visibility"] != "public")
            || parts.any(|part| self.names_private_item(part))
    }

    /// A type that names others by their own names alone, so that moving them is no change.
    fn portable(&self, ty: &Value) -> Value {
        match ty {
            Value::Array(parts) => parts.iter().map(|part| self.portable(part)).collect(),
            Value::Object(parts) if parts.contains_key("id") => {
                let path = self.doc["paths"][ty["id"].to_string()]["path"].as_array();
                json!([path.and_then(|path| path.last()), self.portable(&ty["args"])])
            }
            // The name of an `impl Trait` parameter is its bounds as they were written.
            Value::Object(parts) if ty["kind"]["type"]["is_synthetic"] == true => {
                self.portable(&parts["kind"])
            }
            Value::Object(parts) => {
                parts.iter().map(|(key, part)| (key.clone(), self.portable(part))).collect()
            }
            _ => ty.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A crate that exports `fn size(parameter: Shape) -> result` and some of another crate's items.
    fn described(parameter: &str, result: &str, re_exported: &[u32]) -> Value {
        let public = |name: Option<&str>, inner| json!({ "crate_id": 0, "name": name, "visibility": "public", "inner": inner });
        let sig = json!({ "inputs": [[parameter, { "resolved_path": { "id": 9 } }]], "output": { "primitive": result } });
        json!({
            "root": 0,
            "index": {
                "0": public(Some("top"), json!({ "module": { "items": ([&[1], re_exported].concat()) } })),
                "1": public(Some("size"), json!({ "function": { "sig": sig } })),
                "2": public(None, json!({ "use": { "name": "Shape", "id": 9 } })),
            },
            "paths": { "9": { "path": ["lower", "shape", "Shape"] } },
        })
    }

    fn compare(old: &Value, new: &Value) -> Vec<String> {
        list(old).difference(&list(new)).map(|(name, _)| name.clone()).collect()
    }

    #[test]
    fn another_type_or_a_lost_export_is_a_change_and_another_parameter_name_is_not() {
        let old = described("shape", "usize", &[2]);
        assert_eq!(compare(&old, &described("of", "usize", &[2])), [""; 0]);
        assert_eq!(compare(&old, &described("shape", "u64", &[2])), ["top::size"]);
        assert_eq!(compare(&old, &described("shape", "usize", &[])), ["top::Shape"]);
        assert_eq!(compare(&described("shape", "usize", &[]), &old), [""; 0]);
    }
}
