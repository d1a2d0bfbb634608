//! Seeded randomness.

use std::f64::consts::TAU;

pub(crate) struct Random(fastrand::Rng);

/// Noise that remembers: an AR(1) path in continuous time.
pub(crate) struct Wander {
    value: f64,
    sd: f64,
    memory: i64,
}

/// One generator for each run of a named simulation.
pub(crate) fn runs(name: &str, count: u64) -> impl Iterator<Item = Random> + use<> {
    let setting = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let base = name.bytes().fold(setting("PATCHWATCH_SIM_SEED").unwrap_or(0), |seed, byte| {
        seed.wrapping_mul(1_000_003).wrapping_add(byte.into())
    });
    let mut seeds = fastrand::Rng::with_seed(base);
    (0..count * setting("PATCHWATCH_SIM_RUNS").unwrap_or(1)).map(move |_| Random(seeds.fork()))
}

impl Random {
    pub(crate) fn between(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * self.0.f64()
    }

    pub(crate) fn below(&mut self, limit: i64) -> i64 {
        self.0.i64(0..limit.max(1))
    }

    pub(crate) fn chance(&mut self, chance: f64) -> bool {
        self.0.f64() < chance
    }

    pub(crate) fn normal(&mut self, sd: f64) -> f64 {
        sd * (-2.0 * (1.0 - self.0.f64()).ln()).sqrt() * (TAU * self.0.f64()).cos()
    }

    pub(crate) fn shuffle<T>(&mut self, items: &mut [T]) {
        self.0.shuffle(items);
    }

    pub(crate) fn wander(&mut self, (sd, memory): (f64, i64)) -> Wander {
        Wander { value: self.normal(sd), sd, memory }
    }
}

impl Wander {
    pub(crate) fn after(&mut self, time: i64, random: &mut Random) -> f64 {
        let kept = (-time as f64 / self.memory as f64).exp();
        self.value = kept * self.value + random.normal(self.sd * (1.0 - kept * kept).sqrt());
        self.value
    }
}
