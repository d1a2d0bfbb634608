//! Parses the values of flags. Each error says what to write instead.

use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use patchwatch_proto::{check_name, limits};
use url::Url;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Budget {
    /// A fraction of the watched work.
    Share(f64),
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Listen {
    On(SocketAddr),
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(crate) enum SyscallCounter {
    /// BPF where it loads, else perf
    Auto,
    /// By class and by database; Linux 4.17 and later
    Bpf,
    /// The host's total only
    Perf,
    /// Not at all
    Off,
}

type FlagResult<T> = Result<T, String>;

pub(super) fn collector(text: &str) -> FlagResult<Url> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or("write a URL such as http://127.0.0.1:7741")?;
    if url.username().is_empty() && url.password().is_none() && url.query().is_none() {
        Ok(url)
    } else {
        Err("leave out the user and query; the token goes in PATCHWATCH_TOKEN".into())
    }
}

pub(super) fn host_name(text: &str) -> FlagResult<String> {
    if matches!(text, "." | "..") {
        return Err("a host's name must be usable in a URL; choose another".into());
    }
    name("the name", text)
}

pub(super) fn label(text: &str) -> FlagResult<(String, String)> {
    let (key, value) = text.split_once('=').ok_or("write KEY=VALUE, such as role=primary")?;
    Ok((name("the key", key)?, name("the value", value)?))
}

pub(super) fn watch_port(text: &str) -> FlagResult<(String, u16)> {
    let (database, port) = text.split_once('=').ok_or("write NAME=PORT, such as redis=6379")?;
    if database.len() > 100 {
        return Err("shorten the name to 100 bytes".into());
    }
    let port = port.parse().ok().filter(|&port| port > 0);
    Ok((name("the name", database)?, port.ok_or("the port must be from 1 to 65535")?))
}

pub(super) fn interval(text: &str) -> FlagResult<Duration> {
    duration(text, limits::MIN_INTERVAL_MS, limits::MAX_INTERVAL_MS)
}

pub(super) fn wait(text: &str) -> FlagResult<Duration> {
    duration(text, 1, 300_000)
}

pub(super) fn size(text: &str) -> FlagResult<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit: Option<u64> = match &*unit.to_ascii_lowercase() {
        "" | "b" => Some(1),
        "kb" => Some(1_000),
        "mb" => Some(1_000_000),
        "gb" => Some(1_000_000_000),
        "k" | "kib" => Some(1 << 10),
        "m" | "mib" => Some(1 << 20),
        "g" | "gib" => Some(1 << 30),
        _ => None,
    };
    let bytes = unit.and_then(|unit| number.trim().parse::<u64>().ok()?.checked_mul(unit));
    let bytes = bytes.filter(|&bytes| bytes >= 16 << 10);
    bytes.ok_or("write a size of at least 16KiB, such as 200MiB".into())
}

pub(super) fn budget(text: &str) -> FlagResult<Budget> {
    match text.trim_end_matches('%').parse::<f64>() {
        _ if text == "off" => Ok(Budget::Off),
        Ok(percent) if (0.01..=100.0).contains(&percent) => Ok(Budget::Share(percent / 100.0)),
        _ => Err("write a percentage from 0.01 to 100, such as 0.5%, or off".into()),
    }
}

pub(super) fn address(text: &str) -> FlagResult<SocketAddr> {
    let addresses = text.to_socket_addrs().into_iter().flatten();
    let address = addresses.min_by_key(SocketAddr::is_ipv6);
    address.ok_or("write an address and a port, such as 127.0.0.1:8125".into())
}

pub(super) fn listen(text: &str) -> FlagResult<Listen> {
    if text == "off" { Ok(Listen::Off) } else { address(text).map(Listen::On) }
}

fn name(what: &str, text: &str) -> FlagResult<String> {
    check_name(what, text).map(|()| text.to_owned()).map_err(|error| error.to_string())
}

fn duration(text: &str, least_ms: u32, most_ms: u32) -> FlagResult<Duration> {
    let [least, most] = [least_ms, most_ms].map(|ms| Duration::from_millis(ms.into()));
    let time = humantime::parse_duration(text).ok().filter(|time| (least..=most).contains(time));
    let [least, most] = [least, most].map(humantime::format_duration);
    time.ok_or(format!("write a time with its unit, from {least} to {most}, such as 10s"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_budgets_carry_their_units() {
        assert_eq!(size("2 MiB"), Ok(2 << 20));
        assert_eq!(size("1GB"), Ok(1_000_000_000));
        assert!(size("5").is_err() && size("99999999999999GiB").is_err());
        assert_eq!(budget("0.5%"), Ok(Budget::Share(0.005)));
        assert!(budget("NaN").is_err() && budget("0").is_err());
    }
}
