//! A primary's server-side latency with a replica and without one, under one load, in turns.

use crate::support::replicated::{Engine, Replicated, server_stream};

const REQUESTS: u32 = 900;

pub(crate) fn run(rounds: u64, flags: &str) {
    for engine in [Engine::Postgres, Engine::Redis, Engine::Mariadb, Engine::Mongodb] {
        let [Some(mut alone), Some(mut replicated)] =
            [false, true].map(|with| Replicated::start(engine, with))
        else {
            continue;
        };
        let mut figures = <[[Vec<f64>; 5]; 2]>::default();
        for _ in 0..rounds {
            for (setup, figures) in [&mut alone, &mut replicated].into_iter().zip(&mut figures) {
                let mut times = Vec::new();
                let report = setup.report(flags, |setup| times = setup.load(REQUESTS));
                // What the client saw shows how much of a difference is the replica's real cost.
                times.sort();
                figures[3].push(
                    times.iter().sum::<std::time::Duration>().as_secs_f64() * 1e6
                        / f64::from(REQUESTS),
                );
                figures[4].push(times[times.len() * 99 / 100].as_secs_f64() * 1e6);
                for (name, values) in ["mean_us", "p99_us", "set_aside"].into_iter().zip(figures) {
                    values.extend(server_stream(&report)[name].as_f64());
                }
            }
        }
        let [
            [mean, p99, _, client_mean, client_p99],
            [its_mean, its_p99, set_aside, its_client_mean, its_client_p99],
        ] = figures.map(|all| {
            all.map(|mut values| {
                values.sort_by(f64::total_cmp);
                values[values.len() / 2]
            })
        });
        println!(
            "{engine:?}, median of {rounds} rounds: mean {mean:.0} -> {its_mean:.0} us ({:.2}), p99 {p99:.0} -> {its_p99:.0} us ({:.2}), {set_aside} set aside; the client saw mean {client_mean:.0} -> {its_client_mean:.0}, p99 {client_p99:.0} -> {its_client_p99:.0}",
            its_mean / mean,
            its_p99 / p99
        );
    }
}
