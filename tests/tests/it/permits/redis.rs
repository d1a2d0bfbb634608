//! Permits on a real Redis cluster, watched by real agents.

use patchwatch_tests::agent::Agent;
use patchwatch_tests::collector::Collector;
use patchwatch_tests::database::Database;
use patchwatch_tests::process::{Signal, free_port, signal};
use patchwatch_tests::{redis, until};

use super::{cli, comes};

#[test]
fn a_hung_primary_and_a_replica_that_takes_no_writes_each_refuse_a_permit() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let ports = [(); 3].map(|()| free_port());
    let servers = ports.map(|port| redis::start(port, false));
    let command = |at: usize, words: &str| {
        let mut client = std::process::Command::new("redis-cli");
        client.args(["-p", &ports[at].to_string()]).args(words.split(' '));
        patchwatch_tests::collector::run(&mut client).ok().to_owned()
    };
    command(0, "config set repl-diskless-sync-delay 0");
    (1..3).for_each(|at| _ = command(at, "config set repl-diskless-load swapdb"));
    (1..3).for_each(|at| _ = command(at, &format!("replicaof 127.0.0.1 {}", ports[0])));
    let _agents = [0, 1, 2].map(|at| {
        let flags = format!(
            "--interval 500ms --no-canaries --no-profile --label cluster=r --probe-timeout 1s \
             --probe db=redis://127.0.0.1:{}",
            ports[at]
        );
        Agent::start(&format!("r{at}"), &collector.url, &Vec::from_iter(flags.split_whitespace()))
    });
    until("it starts", || cli(&collector, "start patch --max-lag 2s").out.contains("of 3 hosts"));
    comes(&collector, "next patch", 0, "Next: r1");

    command(2, "client pause 600000 write");
    command(0, "incr counter");
    comes(&collector, "next patch", 3, "r0 has a replica that is");
    command(2, "client unpause");
    comes(&collector, "next patch", 0, "Next: r1");

    signal(servers[0].pid(), Signal::SIGSTOP);
    comes(&collector, "next patch", 3, "r0 has no database that answers");
    cli(&collector, "permit r1").ends(3, "r0 has no database that answers");
}
