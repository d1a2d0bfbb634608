//! What the names of units, metrics and servers mean, for every source of timings.

use std::net::IpAddr;

/// The key in `Host.unavailable` that says that a host keeps losing timings. It holds the gate.
pub const UNREAD_TIMINGS: &str = "timings";

/// The microseconds in a unit of time, by its symbol or its name.
pub fn microseconds_in(unit: &str) -> Option<f64> {
    let unit = unit.trim().to_lowercase();
    Some(match unit.strip_suffix('s').filter(|rest| rest.len() > 2).unwrap_or(&unit) {
        "ns" | "nsec" | "nano" | "nanosecond" => 1e-3,
        "us" | "µs" | "μs" | "usec" | "micro" | "microsecond" => 1.0,
        "ms" | "msec" | "milli" | "millisecond" => 1e3,
        "s" | "sec" | "second" => 1e6,
        "min" | "minute" => 60e6,
        "h" | "hour" => 3600e6,
        "d" | "day" => 86_400e6,
        _ => return None,
    })
}

/// The words of a metric's name.
pub fn words_in(name: &str) -> impl DoubleEndedIterator<Item = &str> {
    name.split(|letter: char| !letter.is_alphanumeric())
}

/// The microseconds in the unit that ends a metric's name, as in `query_seconds`.
pub fn microseconds_by_name(name: &str) -> Option<f64> {
    let mut words = words_in(name);
    let last = words.next_back().filter(|word| !["min", "h", "d"].contains(word))?;
    microseconds_in(last).filter(|_| words.next_back() != Some("per"))
}

/// The host in an address. A database and each of its exporters listen on different ports of one host.
pub fn without_port(address: &str) -> &str {
    let address = address.split_once("://").map_or(address, |(_, rest)| rest);
    let host = match address.rsplit_once(':') {
        Some((host, port)) if port.parse::<u16>().is_ok() && address.parse::<IpAddr>().is_err() => {
            host
        }
        _ => address,
    };
    host.trim_start_matches('[').trim_end_matches(']')
}

/// Whether a client means its own machine by this name, which is then no host's name.
pub fn is_local(host: &str) -> bool {
    ["", "localhost"].contains(&host)
        || host.starts_with('/')
        || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_are_known_by_symbol_and_by_name() {
        let units =
            ["s", "Seconds", "ms", "µs", "nanoseconds", "By", "", "mins"].map(microseconds_in);
        assert_eq!(
            units,
            [Some(1e6), Some(1e6), Some(1e3), Some(1.0), Some(1e-3), None, None, Some(60e6)]
        );
        let names = ["latencies_usec", "db.get.ms", "rows_per_second", "latency.min"];
        assert_eq!(names.map(microseconds_by_name), [Some(1.0), Some(1e3), None, None]);
    }

    #[test]
    fn only_a_port_and_a_scheme_are_dropped_from_an_address() {
        let addresses = ["db-1:9100", "redis://db-1:6379", "[fd00::1]:9100", "fd00::1"];
        assert_eq!(addresses.map(without_port), ["db-1", "db-1", "fd00::1", "fd00::1"]);
    }
}
