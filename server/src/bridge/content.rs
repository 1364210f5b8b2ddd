//! Turns a backend's bytes into what a result can carry.

use base64::{Engine, prelude::BASE64_STANDARD};
use encoding_rs::{Encoding, UTF_8};
use mime::Mime;
use toolfan_proto::Content;

use crate::text::printable;

/// An image, a PDF document, text, or else a note that says what it was.
pub fn from_bytes(bytes: Vec<u8>, media_type: Option<&str>) -> Content {
    let media: Option<Mime> = media_type.and_then(|text| text.parse().ok());
    let is = |kind| media.as_ref().is_some_and(|media| media.type_() == kind);
    // Some formats' signatures are plain letters, which text may begin with.
    if !is(mime::TEXT) && image::guess_format(&bytes).is_ok() && str::from_utf8(&bytes).is_err() {
        return Content::image(bytes);
    }
    if bytes.starts_with(b"%PDF-") && !is(mime::TEXT) {
        let data = BASE64_STANDARD.encode(bytes);
        let source =
            serde_json::json!({"type": "base64", "media_type": "application/pdf", "data": data});
        let block = serde_json::json!({"type": "document", "source": source}).to_string();
        return Content { kind: Some(toolfan_proto::content::Kind::BlockJson(block)) };
    }
    let charset = media.as_ref().and_then(|media| media.get_param(mime::CHARSET));
    let encoding = charset.and_then(|name| Encoding::for_label(name.as_str().as_bytes()));
    let (text, _, malformed) = encoding.unwrap_or(UTF_8).decode(&bytes);
    let is_binary = is(mime::AUDIO)
        || is(mime::VIDEO)
        || (malformed && (is(mime::IMAGE) || text.contains('\0')) && !is(mime::TEXT));
    match is_binary {
        true => omitted(media_type.unwrap_or("binary data"), bytes.len()),
        false => Content::text(text),
    }
}

pub fn omitted(what: &str, size: usize) -> Content {
    Content::text(format!(
        "[{} of {size} bytes left out: a result cannot carry it]",
        printable(what, 100)
    ))
}
