//! The operator's logo.

use axum::body::Bytes;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::routing::{MethodRouter, get};

use crate::ConfigError;
use crate::http::Api;

/// An SVG that is opened by itself is a document, which must run no script and fetch nothing.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; sandbox";

/// A picture that the page shows beside the [site's name](crate::Config::rp_name).
pub struct Logo {
    media_type: &'static str,
    image: Bytes,
}

impl Logo {
    /// The size of the largest.
    pub const MAX_BYTES: usize = 256 * 1024;

    /// Takes the contents of a PNG, JPEG, WebP or SVG file.
    pub fn new(image: Vec<u8>) -> Result<Self, ConfigError> {
        let refuse = |expected| ConfigError::OutOfRange {
            setting: "the logo",
            expected,
        };
        let is_svg =
            |text: &str| text.contains("<svg") && text.contains("http://www.w3.org/2000/svg");
        let media_type = match &image[..] {
            _ if image.len() > Self::MAX_BYTES => return Err(refuse("256 KiB or smaller")),
            [0x89, b'P', b'N', b'G', ..] => "image/png",
            [0xff, 0xd8, 0xff, ..] => "image/jpeg",
            [
                b'R',
                b'I',
                b'F',
                b'F',
                _,
                _,
                _,
                _,
                b'W',
                b'E',
                b'B',
                b'P',
                ..,
            ] => "image/webp",
            _ if str::from_utf8(&image).is_ok_and(is_svg) => "image/svg+xml",
            _ => {
                return Err(refuse(
                    "a PNG, a JPEG, a WebP, or an SVG in UTF-8 with its xmlns",
                ));
            }
        };
        let image = image.into();
        Ok(Self { media_type, image })
    }

    pub(super) fn route(self) -> MethodRouter<Api> {
        let headers = [
            (CONTENT_TYPE, self.media_type),
            (CONTENT_SECURITY_POLICY, POLICY),
            (CACHE_CONTROL, "max-age=600"),
        ];
        get((headers, self.image))
    }
}
