//! The scripts and the style sheet, all of which are in the binary.

use std::io::Write;
use std::sync::{LazyLock, OnceLock};

use axum::http::HeaderMap;
use axum::http::header::{
    ACCEPT_ENCODING, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_TYPE, VARY, X_CONTENT_TYPE_OPTIONS,
};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::Compression;
use flate2::write::GzEncoder;

use crate::api::Problem;
use crate::api::extract::Path;
use crate::auth::hash;
use crate::context::compute;

pub(super) struct Asset {
    pub(super) text: &'static str,
    /// It changes with the text, so that a browser may keep the file for ever.
    name: String,
    media_type: &'static str,
    digest: Vec<u8>,
    packed: OnceLock<Option<Vec<u8>>>,
}

const JAVASCRIPT: &str = "text/javascript; charset=utf-8";

pub(super) static STYLE: LazyLock<Asset> = LazyLock::new(|| {
    Asset::new("dashboard.css", "text/css; charset=utf-8", include_str!("static/dashboard.css"))
});
pub(super) static SCRIPT: LazyLock<Asset> =
    LazyLock::new(|| Asset::new("dashboard.js", JAVASCRIPT, include_str!("static/dashboard.js")));

/// The crate offers its scripts only as HTML. The first is plotly.js; the other sets TeX.
pub(super) static PLOTLY: LazyLock<Asset> = LazyLock::new(|| {
    let html = plotly::Plot::offline_js_sources();
    let script = html.split_once('>').and_then(|(_, rest)| rest.split_once("</script>"));
    Asset::new("plotly.js", JAVASCRIPT, script.map_or("", |(text, _)| text).to_owned().leak())
});

impl Asset {
    fn new(name: &str, media_type: &'static str, text: &'static str) -> Self {
        let digest = hash(text);
        let version: String = digest[..6].iter().map(|byte| format!("{byte:02x}")).collect();
        let name = format!("{version}-{name}");
        Self { text, name, media_type, digest, packed: OnceLock::new() }
    }

    pub(super) fn url(&self) -> String {
        format!("/assets/{}", self.name)
    }

    /// What allows it inline in a Content-Security-Policy.
    pub(super) fn source(&self) -> String {
        format!("'sha256-{}'", STANDARD.encode(&self.digest))
    }

    fn packed(&self) -> Option<&[u8]> {
        let pack = || {
            let mut packer = GzEncoder::new(Vec::new(), Compression::new(3));
            packer.write_all(self.text.as_bytes()).and_then(|()| packer.finish()).ok()
        };
        self.packed.get_or_init(pack).as_deref()
    }
}

/// Needs no token: the sign-in page uses these too.
pub(super) async fn serve(
    Path(name): Path<String>,
    request: HeaderMap,
) -> Result<Response, Problem> {
    let asset: &'static Asset = [&STYLE, &SCRIPT, &PLOTLY]
        .into_iter()
        .find(|asset| asset.name == name)
        .ok_or_else(|| Problem::not_found("that file is of another version; reload the page"))?;
    let headers = [
        (CONTENT_TYPE, asset.media_type),
        (CACHE_CONTROL, "public, max-age=31536000, immutable"),
        (VARY, "Accept-Encoding"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    let accepted = request.get(ACCEPT_ENCODING).and_then(|value| value.to_str().ok());
    if accepted.is_some_and(|list| list.split(',').any(|coding| coding.trim() == "gzip"))
        && let Some(packed) = compute(|| asset.packed()).await?
    {
        return Ok((headers, [(CONTENT_ENCODING, "gzip")], packed).into_response());
    }
    Ok((headers, asset.text).into_response())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plotly_is_cut_whole_from_the_crate_and_nothing_else_is() {
        assert!(PLOTLY.text.starts_with("/**\n* plotly.js v"));
        assert!(PLOTLY.text.trim_end().ends_with("}));"));
    }

    #[test]
    fn every_asset_can_stand_inline() {
        for asset in [&STYLE, &SCRIPT, &PLOTLY] {
            assert!(!asset.text.contains("</script") && !asset.text.contains('\r'));
        }
    }
}
