//! Where a URL that a user gives may not point: link-local addresses and the clouds' metadata services.
//!
//! Loopback and private ranges are allowed, since receivers and Prometheus servers live there.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::{Host, Url};

const METADATA_V4: [Ipv4Addr; 3] = [
    // Alibaba, Azure's wire server, and Oracle's older cloud.
    Ipv4Addr::new(100, 100, 100, 200),
    Ipv4Addr::new(168, 63, 129, 16),
    Ipv4Addr::new(192, 0, 0, 192),
];
/// The first 32 bits of the IPv6 metadata addresses of AWS, Google, Oracle and Linode. Scaleway's is given in full.
const METADATA_V6: [[u16; 2]; 4] =
    [[0xfd00, 0xec2], [0xfd20, 0xce], [0xfd00, 0xc1], [0xfd00, 0xa9fe]];
const SCALEWAY_V6: Ipv6Addr = Ipv6Addr::new(0xfd00, 0x42, 0, 0, 0, 0, 0, 0x42);

const REFUSAL: &str = "that is a link-local or cloud metadata address; give the server's own";

/// Checks what can be told from the text. A name is checked each time it is resolved.
pub(crate) fn check_url(text: &str) -> Result<Url, String> {
    let url =
        Url::parse(text).map_err(|error| format!("{error}; give a whole http or https URL"))?;
    let forbidden = match url.host().filter(|_| matches!(url.scheme(), "http" | "https")) {
        None => return Err("the URL must start with http:// or https://".into()),
        Some(Host::Ipv4(address)) => is_forbidden(address.into()),
        Some(Host::Ipv6(address)) => is_forbidden(address.into()),
        Some(Host::Domain(name)) => name.trim_end_matches('.') == "metadata.google.internal",
    };
    if forbidden { Err(REFUSAL.into()) } else { Ok(url) }
}

/// Checks the very addresses that are then connected to, so that a name cannot change in between.
pub(crate) struct Resolver;

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let addresses: Vec<_> = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            if addresses.iter().any(|address| is_forbidden(address.ip())) {
                return Err(REFUSAL.into());
            }
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}

fn is_forbidden(address: IpAddr) -> bool {
    let v6 = match address {
        IpAddr::V4(v4) => return v4.is_link_local() || METADATA_V4.contains(&v4),
        IpAddr::V6(v6) => v6,
    };
    let embedded = match v6.segments() {
        // Mapped, compatible, translated, NAT64 and 6to4 forms of an IPv4 address.
        [0, 0, 0, 0, 0, 0 | 0xffff, high, low]
        | [0, 0, 0, 0, 0xffff, 0, high, low]
        | [0x64, 0xff9b, .., high, low]
        | [0x2002, high, low, ..] => Some(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low))),
        _ => None,
    };
    v6.is_unicast_link_local()
        || v6 == SCALEWAY_V6
        || METADATA_V6.iter().any(|prefix| v6.segments().starts_with(prefix))
        || embedded.is_some_and(|v4| is_forbidden(v4.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Only the text is checked: nothing here resolves or connects.
    #[test]
    fn metadata_addresses_are_refused_in_any_spelling() {
        for host in [
            "169.254.169.254",
            "2852039166",
            "0xa9fea9fe",
            "0251.0376.0251.0376",
            "169.254.43518",
            "[::ffff:169.254.169.254]",
            "[::a9fe:a9fe]",
            "[64:ff9b::a9fe:a9fe]",
            "[2002:a9fe:a9fe::]",
            "[fe80::1]",
            "[fd00:ec2::254]",
            "[fd20:ce::254]",
            "100.100.100.200",
            "168.63.129.16",
            "user@169.254.1.1:8080",
            "Metadata.Google.Internal.",
        ] {
            assert_eq!(check_url(&format!("http://{host}/x")), Err(REFUSAL.into()), "{host}");
        }
    }

    #[test]
    fn receivers_may_be_local_or_private() {
        for host in ["127.0.0.1:9000", "[::1]", "10.0.0.7", "[fd12::1]", "hooks.example"] {
            assert!(check_url(&format!("https://{host}/x")).is_ok(), "{host}");
        }
        assert!(check_url("file:///etc/passwd").is_err());
    }
}
