//! Writes a reply's JSON straight into its text, with no tree in between.

use jiter::JsonWriter;

use super::Answered;

const MEMORY: &str = "there is memory for the reply";

pub struct Writer<'a>(JsonWriter<'a>);

/// The list that `items` fills, with room for about these answers.
pub fn list_for(answers: &[Answered], items: impl FnOnce(&mut Writer)) -> String {
    let size = |answer: &Answered| {
        160 + answer.content.iter().map(prost::Message::encoded_len).sum::<usize>() * 9 / 8
    };
    let mut text = Vec::with_capacity(256 + answers.iter().map(size).sum::<usize>());
    let mut writer = Writer(JsonWriter::new(&mut text));
    writer.list(items);
    writer.0.finish();
    String::from_utf8(text).expect("JSON is UTF-8")
}

impl Writer<'_> {
    pub fn list(&mut self, items: impl FnOnce(&mut Self)) {
        self.0.start_array().expect(MEMORY);
        items(self);
        self.0.end_array().expect(MEMORY);
    }

    pub fn object(&mut self, members: impl FnOnce(&mut Self)) {
        self.0.start_object().expect(MEMORY);
        members(self);
        self.0.end_object().expect(MEMORY);
    }

    /// Its value must follow.
    #[inline(always)]
    pub fn key(&mut self, key: &'static str) -> &mut Self {
        self.0.write_key(key).expect(MEMORY);
        self
    }

    /// A member whose value is a string.
    #[inline(always)]
    pub fn text(&mut self, key: &'static str, text: &str) -> &mut Self {
        self.key(key).0.write_str(text).expect(MEMORY);
        self
    }

    /// `json` must be one well-formed value.
    pub fn raw(&mut self, json: &str) {
        self.0.write_raw(json).expect(MEMORY);
    }

    /// An object whose values are all strings.
    #[inline(always)]
    pub fn texts<const N: usize>(&mut self, members: [(&'static str, &str); N]) {
        self.object(|out| {
            for (key, text) in members {
                out.text(key, text);
            }
        });
    }
}
