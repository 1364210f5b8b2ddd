//! Reads JSON piece by piece, so that inputs stay the text that came in.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::ReadTurnError;

/// A field that is not interpreted until it is known to matter. Null counts as absent.
pub type Field<'a> = Option<&'a RawValue>;

/// The string that a field holds, if it holds one.
pub fn string(field: Field<'_>) -> Option<Cow<'_, str>> {
    let text = field?.get();
    let inner = text.strip_prefix('"')?.strip_suffix('"')?;
    if inner.contains('\\') {
        serde_json::from_str(text).ok().map(Cow::Owned)
    } else {
        Some(inner.into())
    }
}

/// The string that a field holds, unless it is empty.
pub fn filled(field: Field) -> Option<String> {
    string(field).filter(|text| !text.is_empty()).map(String::from)
}

/// Deserializes a field for which null does not count as absent.
pub fn present<'de, D: serde::Deserializer<'de>>(field: D) -> Result<Field<'de>, D::Error> {
    Deserialize::deserialize(field).map(Some)
}

pub fn is_array(field: Field) -> bool {
    field.is_some_and(|raw| raw.get().starts_with('['))
}

pub fn is_object(field: Field) -> bool {
    field.is_some_and(|raw| raw.get().starts_with('{'))
}

/// Parses a whole document, and tells broken JSON from JSON of another shape.
pub fn document<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, ReadTurnError> {
    serde_json::from_str(text).map_err(|error| match error.is_data() {
        true => ReadTurnError::at("the turn", crate::text::clip(&error.to_string(), 200)),
        false => ReadTurnError::Syntax(error.to_string()),
    })
}

/// Parses an object. Serde alone would also fill a struct from an array.
pub fn object<'a, T: Deserialize<'a>>(raw: &'a RawValue) -> Option<T> {
    raw.get().starts_with('{').then(|| serde_json::from_str(raw.get()).ok())?
}

pub fn array(raw: &RawValue) -> Option<Vec<&RawValue>> {
    serde_json::from_str(raw.get()).ok()
}

/// The items of a field that is a list or absent.
pub fn list<'a>(field: Field<'a>, place: &str) -> Result<Vec<&'a RawValue>, ReadTurnError> {
    field.map_or(Some(Vec::new()), array).ok_or_else(|| ReadTurnError::at(place, "must be a list"))
}

pub fn or_empty_object(input: String) -> String {
    if input.trim().is_empty() { "{}".into() } else { input }
}
