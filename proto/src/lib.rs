//! The messages, clients and servers of the `toolfan.v1` gRPC API.

mod codec;
pub mod encoded;
#[allow(missing_docs, clippy::large_enum_variant)]
mod generated {
    tonic::include_proto!("toolfan.v1");
}
pub use generated::*;

/// The encoded file descriptors, for server reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The trailer on a status which says that the attempt ran nothing.
pub const REFUSED_TRAILER: &str = "toolfan-refused";

/// The largest message that a gRPC peer receives unless it says otherwise.
pub const DEFAULT_MESSAGE_BYTES: usize = 4 << 20;

/// A duration as the API carries it. One too long to carry becomes the longest.
pub fn duration(duration: std::time::Duration) -> prost_types::Duration {
    duration.try_into().unwrap_or(prost_types::Duration { seconds: i64::MAX, nanos: 0 })
}

/// A duration that the API carried. One that is absent or negative is zero.
pub fn time(duration: Option<prost_types::Duration>) -> std::time::Duration {
    duration.and_then(|duration| duration.try_into().ok()).unwrap_or_default()
}

/// The API leaves a size or a count at 0 to mean its default.
pub fn or_default(value: u32, default: usize) -> usize {
    if value == 0 { default } else { value as usize }
}

impl Content {
    /// A text block.
    pub fn text(text: impl Into<String>) -> Self {
        Self { kind: Some(content::Kind::Text(text.into())) }
    }

    /// An image, from the bytes of a JPEG, PNG, GIF or WebP file.
    pub fn image(data: impl Into<prost::bytes::Bytes>) -> Self {
        let image = Image { data: data.into(), media_type: String::new() };
        Self { kind: Some(content::Kind::Image(image)) }
    }

    /// The text, if this is a text block.
    pub fn as_text(&self) -> Option<&str> {
        match &self.kind {
            Some(content::Kind::Text(text)) => Some(text),
            _ => None,
        }
    }
}

impl ToolResult {
    /// The text blocks, joined by line breaks.
    pub fn text(&self) -> String {
        self.content.iter().filter_map(Content::as_text).collect::<Vec<_>>().join("\n")
    }
}
