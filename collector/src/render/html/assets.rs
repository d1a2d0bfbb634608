//! The scripts and the style sheet, all of which are in the binary.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use patchwatch_service::digest::{hash, short_hash};

pub(crate) struct Asset {
    pub(crate) text: &'static str,
    /// It changes with the text, so that a browser may keep the file for ever.
    name: String,
    pub(crate) media_type: &'static str,
    digest: Vec<u8>,
}

const JAVASCRIPT: &str = "text/javascript; charset=utf-8";

pub(crate) static STYLE: LazyLock<Asset> = LazyLock::new(|| {
    Asset::new("dashboard.css", "text/css; charset=utf-8", include_str!("static/dashboard.css"))
});
pub(crate) static SCRIPT: LazyLock<Asset> =
    LazyLock::new(|| Asset::new("dashboard.js", JAVASCRIPT, include_str!("static/dashboard.js")));

/// The crate offers its scripts only as HTML. The first is plotly.js; the other sets TeX.
pub(crate) static PLOTLY: LazyLock<Asset> = LazyLock::new(|| {
    let html = plotly::Plot::offline_js_sources();
    let script = html.split_once('>').and_then(|(_, rest)| rest.split_once("</script>"));
    Asset::new("plotly.js", JAVASCRIPT, script.map_or("", |(text, _)| text).to_owned().leak())
});

impl Asset {
    fn new(name: &str, media_type: &'static str, text: &'static str) -> Self {
        Self {
            text,
            name: format!("{}-{name}", short_hash(text, 6)),
            media_type,
            digest: hash(text),
        }
    }

    /// The one whose URL ends in `name`.
    pub(crate) fn named(name: &str) -> Option<&'static Self> {
        [&*STYLE, &*SCRIPT, &*PLOTLY].into_iter().find(|asset| asset.name == name)
    }

    pub(crate) fn url(&self) -> String {
        format!("/assets/{}", self.name)
    }

    /// What allows it inline in a Content-Security-Policy.
    pub(crate) fn source(&self) -> String {
        format!("'sha256-{}'", STANDARD.encode(&self.digest))
    }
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
