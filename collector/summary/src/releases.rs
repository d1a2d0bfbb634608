//! The names and the order of kernel releases, for live hosts and for files.

use std::cmp::Ordering;

/// Words that, with a number after them, mark a revision such as `rc7` and are not part of the kernel's flavour.
const REVISION_WORDS: [&str; 4] = ["r", "rc", "rev", "p"];

/// A run of letters or of digits, in the order in which RPM and dpkg agree for kernels.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Piece<'a> {
    /// `~` or `rc`, which come before the release itself.
    Early,
    End,
    Letters(&'a str),
    Number(u128),
}

/// The upstream version decides, and then the distribution's own part after the first `-`. So
/// `4.18.0-553.8.1.el8_10` is later than `4.18.0-553.el8_10`, and `6.12.0` than `6.12.0-rc7`.
pub fn compare_releases(a: &str, b: &str) -> Ordering {
    let parts = |release| <[_; 2]>::from(str::split_once(release, '-').unwrap_or((release, "")));
    let [a, b] = [a, b].map(|release| parts(release).map(pieces));
    match (revises(&a[1], &b[1]), revises(&b[1], &a[1])) {
        (true, _) if a[0] == b[0] => Ordering::Greater,
        (_, true) if a[0] == b[0] => Ordering::Less,
        _ => a.cmp(&b),
    }
}

/// Whether `long` is `short` with a word put in, as `gentoo-r1-x86_64` is `gentoo-x86_64`.
fn revises(long: &[Piece], short: &[Piece]) -> bool {
    let same = long.iter().zip(short).take_while(|(a, b)| a == b).count();
    long.len() > short.len()
        && matches!(long[same], Piece::Letters(_))
        && long.ends_with(&short[same..])
}

fn pieces(mut text: &str) -> Vec<Piece<'_>> {
    let mut pieces = Vec::new();
    while let Some(first) = text.chars().next() {
        let end = |class: fn(&char) -> bool| text.find(|c| !class(&c)).unwrap_or(text.len());
        let length = end(char::is_ascii_digit).max(end(char::is_ascii_alphabetic));
        let (run, rest) = text.split_at(length.max(first.len_utf8()));
        pieces.extend(match run {
            "~" | "rc" => Some(Piece::Early),
            _ if first.is_ascii_digit() => Some(Piece::Number(run.parse().unwrap_or(u128::MAX))),
            _ => first.is_ascii_alphabetic().then_some(Piece::Letters(run)),
        });
        text = rest;
    }
    pieces.push(Piece::End);
    pieces
}

/// Whether a rollout's name is that of a kernel release, and not of one build of it.
pub fn is_release(name: &str) -> bool {
    let numbers = name.split('.').take(2).filter(|part| part.parse::<u32>().is_ok()).count();
    let (_, build) = name.split_once('+').unwrap_or_default();
    let is_build = build.starts_with("build.") || build.starts_with(|c: char| c.is_ascii_digit());
    numbers == 2 && !is_build
}

/// Whether one release could follow the other on a host. Their words name the distribution, the
/// flavour and the architecture. Debian adds its own to some releases only.
pub fn is_same_flavour(a: &str, b: &str) -> bool {
    let words = |release| {
        let all = str::split(release, |c: char| !c.is_ascii_alphanumeric());
        all.filter(|word| word.starts_with(char::is_alphabetic))
            .filter(|word| {
                !REVISION_WORDS.contains(&word.trim_end_matches(|c: char| c.is_ascii_digit()))
            })
            .filter(|word| !["deb", "bpo"].iter().any(|start| word.starts_with(start)))
    };
    words(a).eq(words(b))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_release_of_the_same_flavour_can_follow() {
        for (a, b, expected) in [
            ("6.1.0-47-cloud-amd64", "6.12.107+deb12-cloud-amd64", true),
            ("4.18.0-553.el8_10.x86_64", "4.18.0-553.8.1.el8_9.x86_64", true),
            ("6.6.30-gentoo-x86_64", "6.6.30-gentoo-r1-x86_64", true),
            ("6.1.0-47-amd64", "6.1.0-50-arm64", false),
            ("5.15.0-91-generic", "6.1.0-50-amd64", false),
            ("4.18.0-553.el8_10.x86_64", "5.14.0-503.el9.x86_64", false),
        ] {
            assert!(is_release(b) && is_same_flavour(a, b) == expected, "{a} {b}");
        }
        assert!(!is_release("6.1.0-10-amd64+6.1.38-2") && !is_release("pti=on"));
    }

    #[test]
    fn releases_are_ordered_as_their_distributions_order_them() {
        for line in [
            "4.18.0-553.el8_10.x86_64 4.18.0-553.8.1.el8_10.x86_64 4.18.0-553.16.1.el8_10.x86_64",
            "6.6.30-gentoo-x86_64 6.6.30-gentoo-r1-x86_64 6.6.30-gentoo-r2-x86_64 6.6.31-gentoo-x86_64",
            "5.14.0-427.42.1.el9_4 5.14.0-503.el9 5.14.0-503.11.1.el9_5",
            "6.1.0-9-amd64 6.1.0-50-amd64 6.12.0-rc7 6.12.0 6.12.9+bpo-amd64 6.12.107+deb12",
            "4.4.0-112-generic 4.13.0-32-generic 5.15.0-91-generic 5.15.0-101-generic",
            "5.14.21-150500.53-default 5.14.21-150500.55.7-default 5.14.21-150500.55.12-default",
            "5.10.209-198.812.amzn2 5.10.209-198.858.amzn2 5.10.210-201.852.amzn2",
            "6.1.0-10-amd64+6.1.38-2~bpo11+1 6.1.0-10-amd64+6.1.38-2 6.1.0-10-amd64+6.1.38-10",
        ] {
            for pair in Vec::from_iter(line.split(' ')).windows(2) {
                assert!(compare_releases(pair[0], pair[1]).is_lt(), "{pair:?}");
            }
        }
    }
}
