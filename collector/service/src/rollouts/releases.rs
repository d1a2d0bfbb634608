//! Which hosts a kernel is for, by the kernels that they run.

use patchwatch_summary::releases::{compare_releases, is_same_flavour};

/// Why a host that runs `own`, and never had the patch, should not get `target`.
pub(super) fn why_not_for(own: &str, target: &str, any_flavour: bool) -> Option<String> {
    let why = match compare_releases(own, target) {
        _ if own == target => "which it had from the first",
        _ if !any_flavour && !is_same_flavour(own, target) => "of another distribution or flavour",
        order if order.is_gt() => "which is newer",
        _ => return None,
    };
    Some(format!("it runs {own}, {why}"))
}
