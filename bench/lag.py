"""Compares GAE and V-trace when actors' weights are behind.

Actors use all their credit, so where the learner is the slower, the lag is `ppo.max_lag`.
"""

from statistics import mean

from runs import train

# Budgets that end before the tasks are solved for good, so that slower learning shows.
TASKS = {"cartpole-memory": 250_000, "repeat-previous": 750_000}
LAGS = (0, 1, 4, 16)
SEEDS = range(3)


def main() -> None:
    print("| Example | `max_lag` | Estimator | Measured lag | Final return, by seed | Seconds |")
    print("|---|---:|---|---:|---|---:|")
    for example, steps in TASKS.items():
        for lag in LAGS:
            for estimator in ("gae", "vtrace"):
                settings = (f"steps={steps}", f"ppo.max_lag={lag}", f"ppo.estimator={estimator}")
                runs = [train(example, settings, seed) for seed in SEEDS]
                cells = [
                    example,
                    str(lag),
                    estimator,
                    f"{mean(line['lag'] for run in runs for line in run.lines):.1f}",
                    ", ".join(f"{run.score:.3g}" for run in runs),
                    f"{mean(run.lines[-1]['seconds'] for run in runs):.1f}",
                ]
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
