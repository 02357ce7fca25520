//! How an actor's time divides, which is what a bottleneck is found from.

/// Seconds, or shares of their total. `Heartbeat` in `training.proto` describes each.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Times {
    pub envs: f64,
    pub inference: f64,
    pub network: f64,
    pub idle: f64,
}

impl Times {
    pub fn busy(&self) -> f64 {
        self.envs + self.inference
    }

    pub fn total(&self) -> f64 {
        self.busy() + self.network + self.idle
    }

    pub fn map(self, change: impl Fn(f64) -> f64) -> Self {
        let [envs, inference, network, idle] =
            [self.envs, self.inference, self.network, self.idle].map(change);
        Self { envs, inference, network, idle }
    }
}

impl std::ops::Add for Times {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            envs: self.envs + other.envs,
            inference: self.inference + other.inference,
            network: self.network + other.network,
            idle: self.idle + other.idle,
        }
    }
}
