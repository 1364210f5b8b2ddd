//! Makes images acceptable to a provider, off the threads that serve turns.

use std::io::Cursor;
use std::sync::LazyLock;

use bytes::Bytes;
use image::{DynamicImage, ImageFormat, ImageReader, Limits, codecs::jpeg::JpegEncoder};
use tokio::sync::Semaphore;
use toolfan_proto::{Image, content::Kind};

use super::Output;
use crate::turn::wording;

/// The bound that holds however many images the conversation already has.
const MOST_PIXELS_A_SIDE: u32 = 2000;

/// Just under 5 MB as base64.
const MOST_BYTES: usize = 3_749_000;

const DECODING_MEMORY: u64 = 256 << 20;

/// An image smaller than this shows nothing.
const FEWEST_PIXELS_A_SIDE: u32 = 48;

static DECODERS: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(2));

/// Checks every image, sets its type from its bytes, and brings it within `most_bytes`.
pub async fn prepare(mut output: Output, most_bytes: usize) -> Output {
    for index in 0..output.content.len() {
        let Some(Kind::Image(image)) = &mut output.content[index].kind else { continue };
        let (data, decoder) = (image.data.clone(), DECODERS.acquire().await);
        let prepared =
            tokio::task::spawn_blocking(move || (fit(data, most_bytes.min(MOST_BYTES)), decoder).0)
                .await;
        match prepared.unwrap_or(Err(UNREADABLE)) {
            Ok((fitted, note)) => {
                *image = fitted;
                note.into_iter().for_each(|note| output.annotate(note));
            }
            Err(why) => output.omit(index, wording::omitted("image", why)),
        }
    }
    output
}

/// For an output whose images were not prepared in time.
pub fn omit_all(output: &mut Output) {
    for index in 0..output.content.len() {
        if matches!(output.content[index].kind, Some(Kind::Image(_))) {
            output.omit(index, wording::omitted("image", "the turn ended before it was checked"));
        }
    }
}

const UNREADABLE: &str = "it is not a whole JPEG, PNG, GIF or WebP file";

fn fit(data: Bytes, most_bytes: usize) -> Result<(Image, Option<String>), &'static str> {
    let format = image::guess_format(&data).map_err(|_| UNREADABLE)?;
    let mut reader = ImageReader::with_format(Cursor::new(&data[..]), format);
    let mut limits = Limits::default();
    limits.max_alloc = Some(DECODING_MEMORY);
    reader.limits(limits);
    let decoded = reader.decode().map_err(|error| match error {
        image::ImageError::Limits(_) => "it has too many pixels to decode",
        _ => UNREADABLE,
    })?;
    let size = (decoded.width(), decoded.height());
    if size.0 == 0 || size.1 == 0 || (format == ImageFormat::Jpeg && !jpeg_is_whole(&data)) {
        return Err(UNREADABLE);
    }
    let longest = size.0.max(size.1);
    if longest <= MOST_PIXELS_A_SIDE && data.len() <= most_bytes {
        return Ok((Image { data, media_type: format.to_mime_type().into() }, None));
    }

    let mut side = longest.min(MOST_PIXELS_A_SIDE);
    let mut lossless = format != ImageFormat::Jpeg && data.len() <= most_bytes;
    loop {
        let scaled = if side < longest { &decoded.thumbnail(side, side) } else { &decoded };
        let image = encode(scaled, lossless).map_err(|_| UNREADABLE)?;
        if image.data.len() <= most_bytes {
            return Ok((image, Some(wording::scaled(size, (scaled.width(), scaled.height())))));
        }
        if !std::mem::take(&mut lossless) {
            side = (f64::from(side) * 0.9 * (most_bytes as f64 / image.data.len() as f64).sqrt())
                as u32;
            if side < FEWEST_PIXELS_A_SIDE {
                return Err("it does not fit the size limit");
            }
        }
    }
}

/// The decoder pads a JPEG that was cut short, so look for the end marker after the last scan.
fn jpeg_is_whole(data: &[u8]) -> bool {
    let last_marker = data.windows(2).rev().find(|pair| matches!(pair, [0xff, 0xd9 | 0xda]));
    last_marker == Some(&[0xff, 0xd9])
}

fn encode(image: &DynamicImage, lossless: bool) -> image::ImageResult<Image> {
    let mut data = Cursor::new(Vec::new());
    let format = if lossless { ImageFormat::Png } else { ImageFormat::Jpeg };
    if lossless {
        image.write_to(&mut data, format)?;
    } else {
        // JPEG has no transparency, and dark lines on none would vanish on black.
        let mut page =
            image::RgbaImage::from_pixel(image.width(), image.height(), image::Rgba([255; 4]));
        image::imageops::overlay(&mut page, &image.to_rgba8(), 0, 0);
        JpegEncoder::new_with_quality(&mut data, 85)
            .encode_image(&DynamicImage::from(page).to_rgb8())?;
    }
    Ok(Image { data: data.into_inner().into(), media_type: format.to_mime_type().into() })
}
