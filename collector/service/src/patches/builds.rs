//! The names and the order of a kernel release's builds.

use std::cmp::Ordering;

use patchwatch_proto::Fingerprint;
use patchwatch_summary::releases::compare_releases;

use crate::digest::short_hash;

/// One build of a release: `6.1.0-10-amd64+6.1.38-2` where Debian names its package's version, and
/// otherwise `RELEASE+build.NUMBER:DIGEST`.
pub(super) fn build_of(print: &Fingerprint) -> Option<String> {
    let (release, build) = print.kernel.as_ref().zip(print.kernel_build.as_ref())?;
    let package = build.split(' ').skip_while(|word| *word != "Debian").nth(1);
    Some(match package {
        Some(version) => format!("{release}+{version}"),
        None => {
            let number = build.trim_start_matches('#').split(|c: char| !c.is_ascii_digit()).next();
            format!("{release}+build.{}:{}", number.unwrap_or_default(), short_hash(build, 4))
        }
    })
}

/// Compares two builds, ignoring the digest after the colon, which has no meaningful order.
pub(super) fn compare_builds(a: &str, b: &str) -> Ordering {
    let [a, b] = [a, b].map(|build| build.split_once(':').map_or(build, |(ordered, _)| ordered));
    compare_releases(a, b)
}
