//! Makes other people's text safe to quote.

use std::borrow::Cow;

/// At most `limit` bytes of `text`, ending between characters, and `…` if there was more.
pub fn clip(text: &str, limit: usize) -> Cow<'_, str> {
    if text.len() <= limit {
        return text.into();
    }
    format!("{}…", &text[..text.floor_char_boundary(limit)]).into()
}

/// A clipped line without the characters that a terminal would obey.
pub fn printable(text: &str, limit: usize) -> String {
    clip(text, limit).replace(steers_display, " ")
}

/// Control characters, and those that break a line or change the direction of what follows.
pub fn steers_display(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Python, which providers use, also counts the separators U+001C to U+001F as white space.
pub fn is_blank(text: &str) -> bool {
    text.chars().all(|c| c.is_whitespace() || matches!(c, '\u{1c}'..='\u{1f}' | '\u{feff}'))
}

/// Decodes a file: UTF-8, or what its byte-order mark says. Malformed bytes are an error, since a
/// replacement character would change a tool's input.
pub fn decode(bytes: &[u8]) -> std::io::Result<String> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text.into_owned()),
        (_, encoding, true) => Err(std::io::Error::new(
            std::io::ErrorKind::InvalidData,
            format!("it is not valid {}; save it as UTF-8", encoding.name()),
        )),
    }
}

/// Reads and decodes a file, naming it in the error.
pub fn read_file(path: &std::path::Path) -> anyhow::Result<String> {
    use anyhow::Context;
    let text = std::fs::read(path).and_then(|bytes| decode(&bytes));
    text.with_context(|| format!("cannot read {}", path.display()))
}
