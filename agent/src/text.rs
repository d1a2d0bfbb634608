//! Makes outside text fit the limits of a report.

use patchwatch_proto::limits;

/// A name, label or tag.
pub(crate) fn name(text: &str) -> String {
    clean(text, limits::NAME_BYTES)
}

/// Free text, such as a reason.
pub(crate) fn sentence(text: &str) -> String {
    clean(text, limits::TEXT_BYTES)
}

fn clean(text: &str, most: usize) -> String {
    let text = text.trim();
    text[..text.floor_char_boundary(most)].replace(char::is_control, " ")
}

#[cfg(test)]
pub(crate) fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}

#[cfg(test)]
mod tests {
    proptest::proptest! {
        #![proptest_config(super::seeded())]

        #[test]
        fn any_text_becomes_a_valid_name(text in "a(?s:.){0,300}") {
            proptest::prop_assert!(patchwatch_proto::check_name("it", &super::name(&text)).is_ok());
        }
    }
}
