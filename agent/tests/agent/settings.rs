//! Flags, file and environment; what is refused; and `check`.

use std::net::{TcpListener, UdpSocket};

use serde_json::{Value, json};

use crate::captured;
use crate::support::agent::{command, refusal, reporting};
use crate::support::collector::MockCollector;
use crate::support::{free_port, run};

fn file(text: &str) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), text).unwrap();
    file
}

#[test]
fn flags_win_over_the_environment_which_wins_over_the_file() {
    let file = file(
        "name = 'file'\ninterval = '100ms'\nonce = true\n[label]\nrack = 7\nrole = 'file'\ninstance_type = 'i3'",
    );
    let host = |flags: &str, variables: &[(&str, &str)]| {
        let flags = format!(
            "--config {} {} {flags}",
            file.path().display(),
            captured("6.1-ec2-i3en-xlarge")
        );
        let report: Value =
            serde_json::from_str(&run(command(&flags).envs(variables.to_vec()))).unwrap();
        report["host"].clone()
    };
    let variable = [("PATCHWATCH_AGENT_NAME", "variable")];
    assert_eq!(host("", &[])["name"], "file");
    assert_eq!(host("", &variable)["name"], "variable");
    let host = host("--name flag --label role=flag", &variable);
    assert_eq!((&host["name"], &host["instance_type"]), (&json!("flag"), &json!("i3")));
    assert_eq!(host["labels"], json!({"rack": "7", "role": "flag"}));
}

#[test]
fn a_mistake_is_refused_by_name() {
    for (flags, expected) in [
        ("--intervall 1s", "--interval"),
        ("--interval 10", "with its unit, from 100ms to 5m"),
        ("--label role", "write KEY=VALUE"),
        ("--watch-port a=1 --watch-port a=2", "repeats a name"),
        ("--collector localhost:7741", "write a URL such as"),
        ("--root /nowhere", "has no proc folder"),
        ("--config /nowhere.toml", "cannot read the settings in /nowhere.toml"),
        ("--token-file /nowhere", "check --token-file"),
        ("--state-dir /dev/null/state", "choose another --state-dir"),
        ("--once --probe redis://:hunter2@127.0.0.1?tls=true", "write --probe NAME=URL"),
        (
            "--once --probe db=gopher://:hunter2@127.0.0.1",
            "--probe db: the URL's scheme is unknown",
        ),
        ("--once --hdr-log a=/log?unit=s", "use unit=ns|us|ms"),
        ("--once --hdr-log a=/one --hdr-log a=/two", "hdr_log.a is named twice"),
    ] {
        let said = refusal(&mut command(flags));
        assert!(said.contains(expected) && !said.contains("hunter2"), "{flags}: {said}");
    }
    for (text, expected) in [
        ("colector = 'x'", "unknown key `colector`; did you mean `collector`?"),
        ("interval = 'soon'", "--interval"),
        ("no_discovery = 'yes'", "write true or false"),
        ("\nprobe = \"a=redis://:hunter2@127.0.0.1", "fix line 2"),
    ] {
        let said = refusal(command("--config").arg(file(text).path()));
        assert!(said.contains(expected) && !said.contains("hunter2"), "{text}: {said}");
    }
    let said = refusal(command("--once").env("PATCHWATCH_AGENT_INTERVL", "1s"));
    assert!(said.contains("did you mean PATCHWATCH_AGENT_INTERVAL?"), "{said}");
}

#[test]
fn an_address_in_use_is_named_with_its_flag() {
    let (tcp, udp) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let (state, collector) = (tempfile::tempdir().unwrap(), MockCollector::start(None));
    for (flag, address) in [("--metrics-listen", tcp.local_addr()), ("--statsd", udp.local_addr())]
    {
        let flags = format!("{flag} {} {}", address.unwrap(), captured("6.1-default"));
        let said = refusal(&mut reporting(&collector.url, state.path(), &flags));
        assert!(said.contains(flag) && said.contains("Address already in use"), "{said}");
    }
}

#[test]
fn check_says_what_works_and_fails_only_if_reports_cannot_leave() {
    let (state, collector) = (tempfile::tempdir().unwrap(), MockCollector::start(None));
    let flags = format!("check {}", captured("6.1-ec2-i3en-xlarge"));
    let said = run(&mut reporting(&collector.url, state.path(), &flags));
    let said = Vec::from_iter(said.split_ascii_whitespace()).join(" ");
    for row in [
        "ok cpu 4 cores",
        "ok instance_type i3en.xlarge",
        "missing syscalls --root",
        "ok collector",
    ] {
        assert!(said.contains(row), "{said}");
    }
    let away = format!("http://127.0.0.1:{}", free_port());
    let output = reporting(&away, state.path(), &flags).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stdout).contains("cannot be reached"));
}
