//! Which standbys a Postgres primary cannot do without.

/// `setting` is `synchronous_standby_names`: `[FIRST | ANY] COUNT (NAME, ...)`, or only the names. If at most COUNT
/// of the listed standbys are `connected`, the primary needs every one of them. Otherwise it can spare any one.
pub(super) fn needed<'a>(setting: &str, connected: impl Iterator<Item = &'a str>) -> Vec<String> {
    let (head, names) =
        setting.trim().trim_end_matches(')').split_once('(').unwrap_or(("", setting));
    let count = head.trim_matches(|letter: char| !letter.is_ascii_digit()).parse().unwrap_or(1);
    let is_listed = |standby: &&str| {
        let mut names = names.split(',').map(|name| name.trim().trim_matches('"'));
        names.any(|name| name == "*" || name.eq_ignore_ascii_case(standby))
    };
    let listed = Vec::from_iter(connected.filter(is_listed).map(str::to_owned));
    if listed.len() <= count { listed } else { Vec::new() }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_standby_is_needed_where_no_other_could_take_its_place() {
        for (setting, expected) in [
            ("\"db-2\"", &["db-2"][..]),
            ("DB-2, db-9", &["db-2"]),
            ("db-2, db-3", &[]),
            ("*", &[]),
            ("ANY 1 (\"db-2\", \"db-3\")", &[]),
            ("FIRST 2 (*)", &["db-2", "db-3"]),
            ("2(db-2,db-3)", &["db-2", "db-3"]),
        ] {
            assert_eq!(super::needed(setting, ["db-2", "db-3"].into_iter()), expected, "{setting}");
        }
    }
}
