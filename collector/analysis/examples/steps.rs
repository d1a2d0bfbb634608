//! Times one call of `find_steps` on the values on standard input, for `steps_vs_otava.py`.
//! It prints the seconds, and then the index of each step.

use std::time::Instant;

use patchwatch_analysis::{Point, find_steps};

const SPACING_MS: i64 = 10_000;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut points = Vec::new();
    for (at, line) in (0..).zip(std::io::stdin().lines()) {
        points.push(Point { time: at * SPACING_MS, value: line?.parse()?, load: None });
    }
    let started = Instant::now();
    let steps = find_steps(&points);
    println!("{}", started.elapsed().as_secs_f64());
    steps.iter().for_each(|step| println!("{}", step.time / SPACING_MS));
    Ok(())
}
