//! Edits JSON one level at a time and keeps all else as text, so that no digit, escape or order of
//! keys is lost.

use std::borrow::Cow;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

/// The text of one JSON value.
pub type Json<'a> = Cow<'a, str>;

/// An object's keys and values in their order, both as JSON text.
#[derive(Default)]
pub struct Object<'a>(Vec<(Json<'a>, Json<'a>)>);

impl<'a> Object<'a> {
    pub fn read(json: &'a str) -> Option<Self> {
        serde_json::from_str(json).ok()
    }

    /// A field's value, unless it is null.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.field(name).map(|value| &**value).filter(|value| *value != "null")
    }

    /// Of repeated keys the last counts.
    pub fn field(&self, name: &str) -> Option<&Json<'a>> {
        self.0.iter().rfind(|(key, _)| is_named(key, name)).map(|(_, value)| value)
    }

    /// A field's value as it came in, unless it has been replaced.
    pub fn original(&self, name: &str) -> Option<&'a str> {
        match self.field(name)? {
            Cow::Borrowed(value) => Some(value),
            Cow::Owned(_) => None,
        }
    }

    pub fn string(&self, name: &str) -> Option<String> {
        string(self.get(name)?)
    }

    pub fn set(&mut self, name: &str, value: impl Into<Json<'a>>) {
        match self.0.iter_mut().rfind(|(key, _)| is_named(key, name)) {
            Some((_, known)) => *known = value.into(),
            None => self.0.push((quote(name).into(), value.into())),
        }
    }

    pub fn remove(&mut self, name: &str) -> Option<Json<'a>> {
        self.0.extract_if(.., |(key, _)| is_named(key, name)).last().map(|(_, value)| value)
    }

    /// The fields other than `known`.
    pub fn others(&self, known: &[&str]) -> impl Iterator<Item = &(Json<'a>, Json<'a>)> {
        self.0.iter().filter(|(key, _)| !known.iter().any(|name| is_named(key, name)))
    }

    pub fn write(&self) -> String {
        let pieces = self.0.iter().flat_map(|(key, value)| [",", key, ":", value]).skip(1);
        ["{"].into_iter().chain(pieces).chain(["}"]).collect::<Vec<_>>().concat()
    }
}

fn is_named(key: &str, name: &str) -> bool {
    match key.contains('\\') {
        true => string(key).is_some_and(|key| key == name),
        false => key[1..key.len() - 1] == *name,
    }
}

impl<'de> Deserialize<'de> for Object<'de> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Object<'de> {
    type Value = Self;

    fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut fields: M) -> Result<Self, M::Error> {
        while let Some((key, value)) = fields.next_entry::<&RawValue, &RawValue>()? {
            self.0.push((key.get().into(), value.get().into()));
        }
        Ok(self)
    }
}

pub fn string(json: &str) -> Option<String> {
    serde_json::from_str(json).ok()
}

pub fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

pub fn read_array(json: &str) -> Option<Vec<&str>> {
    let items: Vec<&RawValue> = serde_json::from_str(json).ok()?;
    Some(items.into_iter().map(RawValue::get).collect())
}

pub fn write_array(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut array = String::from("[");
    for (index, item) in items.into_iter().enumerate() {
        array.extend([if index == 0 { "" } else { "," }, item.as_ref()]);
    }
    array + "]"
}

/// A text block of a JSON string, or of the JSON text of any other value.
pub fn text_block(json: &str) -> String {
    let text: Json = if json.starts_with('"') { json.into() } else { quote(json).into() };
    format!(r#"{{"type":"text","text":{text}}}"#)
}
