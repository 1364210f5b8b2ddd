//! Rewrites a schema into the form that providers take: 2020-12, with a plain object at the root.
//!
//! The result only guides the model. Inputs are validated against the schema as it was declared.

use jsonschema::Draft;
use serde_json::{Map, Value, json};

type Object = Map<String, Value>;

const COMBINATORS: [&str; 3] = ["allOf", "anyOf", "oneOf"];

/// Bounds the work on branches that refer to each other.
const MOST_BRANCHES: usize = 256;

pub fn admits_objects(schema: &Value) -> bool {
    match &schema["type"] {
        Value::Null => schema != &Value::Bool(false),
        Value::Array(types) => types.iter().any(|kind| kind == "object"),
        kind => kind == "object",
    }
}

pub fn convert(mut schema: Value, draft: Draft) -> Value {
    if draft != Draft::Draft202012 {
        modernise(&mut schema);
    }
    let mut root = flatten(&schema, &schema, &mut { MOST_BRANCHES });
    root.shift_remove("$schema");
    root.insert("type".into(), "object".into());
    root.into()
}

/// Replaces the keywords of older drafts, in place.
fn modernise(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else { return };
    for (keyword, value) in schema.iter_mut() {
        match (keyword.as_str(), value) {
            (
                "properties" | "patternProperties" | "definitions" | "$defs" | "dependencies",
                Value::Object(named),
            )
            | ("dependentSchemas", Value::Object(named)) => named.values_mut().for_each(modernise),
            ("allOf" | "anyOf" | "oneOf" | "items", Value::Array(list)) => {
                list.iter_mut().for_each(modernise)
            }
            (
                "items" | "additionalItems" | "additionalProperties" | "contains" | "propertyNames",
                inner,
            )
            | (
                "not" | "if" | "then" | "else" | "unevaluatedItems" | "unevaluatedProperties",
                inner,
            ) => modernise(inner),
            _ => {}
        }
    }
    schema.shift_remove("$schema");
    let rest = schema.shift_remove("additionalItems");
    if schema.get("items").is_some_and(Value::is_array) {
        let tuple = schema.shift_remove("items").filter(|tuple| tuple != &json!([]));
        schema.extend(tuple.map(|tuple| ("prefixItems".into(), tuple)));
        schema.extend(rest.map(|rest| ("items".into(), rest)));
    }
    for (exclusive, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        if let Some(is_exclusive) = schema.get(exclusive).and_then(Value::as_bool) {
            schema.shift_remove(exclusive);
            if is_exclusive && let Some(bound) = schema.shift_remove(bound) {
                schema.insert(exclusive.into(), bound);
            }
        }
    }
    if let Some(Value::Object(dependencies)) = schema.shift_remove("dependencies") {
        for (name, needs) in dependencies {
            let keyword = if needs.is_array() { "dependentRequired" } else { "dependentSchemas" };
            if let Value::Object(named) = schema.entry(keyword).or_insert(json!({})) {
                named.insert(name, needs);
            }
        }
    }
}

/// `schema` without a `$ref` or combinators of its own, and with the properties of what they named.
fn flatten(schema: &Value, root: &Value, allowance: &mut usize) -> Object {
    let Some(mut flat) = schema.as_object().filter(|_| *allowance > 0).cloned() else {
        return Object::new();
    };
    *allowance -= 1;
    let target = schema["$ref"].as_str().and_then(|target| root.pointer(target.strip_prefix('#')?));
    if let Some(target) = target {
        flat.shift_remove("$ref");
        let target = flatten(target, root, allowance);
        merge(&mut flat, std::slice::from_ref(&target), true);
        for (keyword, value) in target {
            flat.entry(keyword).or_insert(value);
        }
    }
    for combinator in COMBINATORS {
        if let Some(Value::Array(branches)) = flat.shift_remove(combinator) {
            let branches: Vec<_> =
                branches.iter().map(|branch| flatten(branch, root, allowance)).collect();
            merge(&mut flat, &branches, combinator == "allOf");
        }
    }
    flat
}

fn required(schema: &Object) -> Vec<&str> {
    let names = schema.get("required").and_then(Value::as_array);
    names.into_iter().flatten().filter_map(Value::as_str).collect()
}

/// Adds what `branches` say of properties. They `all` hold, or else one of them does.
fn merge(flat: &mut Object, branches: &[Object], all: bool) {
    let mut variants = Object::new();
    for (name, schema) in
        branches.iter().filter_map(|branch| branch.get("properties")?.as_object()).flatten()
    {
        if let Value::Array(known) = variants.entry(name).or_insert(json!([]))
            && !known.contains(schema)
        {
            known.push(schema.clone());
        }
    }
    if let Value::Object(properties) = flat.entry("properties").or_insert(json!({})) {
        for (name, mut known) in variants {
            let joined = match known.get(1) {
                None => known[0].take(),
                Some(_) => json!({if all { "allOf" } else { "anyOf" }: known}),
            };
            properties.entry(name).or_insert(joined);
        }
    }

    let lists: Vec<_> = branches.iter().map(required).collect();
    let mut names: Vec<String> = required(flat).into_iter().map(String::from).collect();
    for name in lists.iter().flatten() {
        if (all || lists.iter().all(|list| list.contains(name)))
            && !names.iter().any(|known| known == name)
        {
            names.push((*name).into());
        }
    }
    if !all
        && lists.iter().all(|list| list.iter().any(|name| !names.iter().any(|known| known == name)))
    {
        let choices: Vec<_> = lists.iter().map(|list| list.join(" and ")).collect();
        let said = flat.get("description").and_then(Value::as_str).unwrap_or_default();
        let description = format!("{said} Requires {}.", choices.join(", or "));
        flat.insert("description".into(), description.trim_start().into());
    }
    if !names.is_empty() {
        flat.insert("required".into(), names.into());
    }
}
