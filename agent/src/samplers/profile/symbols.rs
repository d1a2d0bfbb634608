//! Turns kernel addresses into the names of functions.
//!
//! `/proc/kallsyms` is megabytes long and takes the kernel some 50 ms to write. So it is streamed,
//! seldom, and only the functions that samples have hit are kept.

use std::collections::BTreeMap;
use std::io::{self, BufRead};
use std::ops::Range;

/// No function is longer. Code further from a symbol, such as a compiled seccomp filter, has no name.
const LONGEST_FUNCTION: u64 = 64 << 10;
/// Softirqs, in which most interrupt work is done, all run below one of these.
const SOFTIRQ_RUNNERS: [&str; 2] = ["handle_softirqs", "__do_softirq"];

#[derive(Default)]
pub(super) struct Symbols {
    /// By first address: the end, and the function's name if it is one.
    known: BTreeMap<u64, (u64, Option<Box<str>>)>,
}

#[derive(Clone, Default)]
struct Symbol {
    address: u64,
    /// Empty for data, and for programs whose names differ on every host.
    name: String,
}

impl Symbols {
    /// Finds the functions that run softirqs. Fails with `PermissionDenied` if addresses are hidden.
    pub(super) fn start<R: BufRead>(list: impl Fn() -> io::Result<R>) -> io::Result<Self> {
        let (mut runners, mut is_shown) = (Vec::new(), false);
        each_symbol(list()?, |address, name| {
            is_shown |= address != 0;
            runners.extend(SOFTIRQ_RUNNERS.contains(&name).then_some(address));
        })?;
        if !is_shown {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        let mut symbols = Self::default();
        symbols.look_up(list()?, runners).map(|()| symbols)
    }

    pub(super) fn len(&self) -> usize {
        self.known.len()
    }

    /// Modules come and go, and their addresses are used again. The softirq runners never move.
    pub(super) fn forget(&mut self) {
        self.known.retain(|_, (_, name)| name.as_deref().is_some_and(runs_softirqs));
    }

    /// `None` if the address has not been looked up, and `Some(None)` if it lies in no function.
    pub(super) fn name(&self, address: u64) -> Option<Option<&str>> {
        let (_, (end, name)) = self.known.range(..=address).next_back()?;
        (address < *end).then_some(name.as_deref())
    }

    pub(super) fn look_up(&mut self, list: impl BufRead, mut wanted: Vec<u64>) -> io::Result<()> {
        wanted.sort_unstable();
        wanted.dedup();
        // The list is not wholly in order. For each gap between wanted addresses, we note the first
        // address in it and the last symbol.
        let mut gaps = vec![(u64::MAX, Symbol::default()); wanted.len() + 1];
        each_symbol(list, |address, name| {
            let (first, last) = &mut gaps[wanted.partition_point(|one| *one < address)];
            *first = address.min(*first);
            if address > last.address || address == last.address && is_marker(&last.name) {
                last.address = address;
                last.name.replace_range(.., name);
            }
        })?;
        let mut below = &gaps[0].1;
        for (at, &address) in wanted.iter().enumerate() {
            below = Some(&gaps[at].1).filter(|symbol| symbol.address != 0).unwrap_or(below);
            let next = gaps[at + 1..].iter().map(|gap| gap.0).find(|first| *first != u64::MAX);
            let (Range { start, end }, name) = extent(address, below, next.unwrap_or(u64::MAX));
            self.known.insert(start, (end, name));
        }
        Ok(())
    }
}

pub(super) fn runs_softirqs(name: &str) -> bool {
    SOFTIRQ_RUNNERS.contains(&name)
}

/// The edge of a section has a symbol too, at the address of the function that lies there.
fn is_marker(name: &str) -> bool {
    ["", "_text", "_stext", "_etext"].contains(&name)
        || ["_text_start", "_text_end"].iter().any(|end| name.ends_with(end))
}

fn extent(address: u64, below: &Symbol, next: u64) -> (Range<u64>, Option<Box<str>>) {
    let far = (address - below.address) / LONGEST_FUNCTION * LONGEST_FUNCTION;
    let start = below.address + far;
    let name = Some(below.name.as_str()).filter(|name| far == 0 && !name.is_empty());
    (
        start..next.min(start.saturating_add(LONGEST_FUNCTION)),
        name.map(|name| crate::text::name(name).into()),
    )
}

/// Lines read `ffffffff81000000 T name.isra.0\t[module]`. Compilers' suffixes differ between kernels.
fn each_symbol(mut list: impl BufRead, mut visit: impl FnMut(u64, &str)) -> io::Result<()> {
    let mut line = String::new();
    while list.read_line(&mut line)? > 0 {
        let mut words = line.split_ascii_whitespace();
        if let [Some(address), Some(kind), Some(name), module] = [(); 4].map(|()| words.next())
            && let Ok(address) = u64::from_str_radix(address, 16)
        {
            let is_function = matches!(kind, "t" | "T" | "w" | "W") && module != Some("[bpf]");
            let plain = name.split(['.', ';']).next().unwrap_or_default();
            visit(address, if is_function { plain } else { "" });
        }
        line.clear();
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIST: &str = "ffff1000 T __do_softirq\nffff1100 t tcp_ack.isra.0\nffff1200 T tcp_ack.cold\n\
                        ffff1300 D jiffies\nffffc100 t nf_b\t[nf]\nffffc000 t nf_a\t[nf]\n\
                        ffffd000 t bpf_prog_6deef7357e7b4530\t[bpf]\nffffe000 t last\t[nf]\n";

    #[test]
    fn addresses_get_plain_names_and_nameless_code_gets_none() {
        let mut symbols = Symbols::start(|| Ok(LIST.as_bytes())).unwrap();
        assert_eq!(
            (symbols.name(0xffff_10ff), symbols.name(0xffff_1100)),
            (Some(Some("__do_softirq")), None)
        );
        let expected = [
            (0xffff_1100, Some("tcp_ack")),
            (0xffff_1234, Some("tcp_ack")),
            (0xffff_1400, None),
            (0xffff_c010, Some("nf_a")),
            (0xffff_c020, Some("nf_a")),
            (0xffff_d010, None),
            (0x1_0003_0000, None),
            (0x10, None),
        ];
        symbols.look_up(LIST.as_bytes(), expected.map(|(address, _)| address).into()).unwrap();
        for (address, name) in expected {
            assert_eq!(symbols.name(address), Some(name), "{address:x}");
        }
        assert_eq!(symbols.name(0xffff_c100), None);
    }

    #[test]
    fn a_sections_edge_hides_no_function() {
        let list =
            "ffff1000 T _stext\nffff1000 T __do_softirq\nffff1000 T __softirqentry_text_start\n";
        let symbols = Symbols::start(|| Ok(list.as_bytes())).unwrap();
        assert_eq!(symbols.name(0xffff_1010), Some(Some("__do_softirq")));
    }

    #[test]
    fn hidden_addresses_are_an_error() {
        let error = Symbols::start(|| Ok(&b"0000000000000000 T _text\n"[..])).err().unwrap();
        assert_eq!(error.kind(), io::ErrorKind::PermissionDenied);
    }
}
