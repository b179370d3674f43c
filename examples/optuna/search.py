"""Lets Optuna choose the trials, and the cluster run them, four at a time: python search.py"""

import optuna

from gateway import Executor


def loss(rate):
    return (rate - 0.3) ** 2


study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
with Executor(resources={"cpu": 1, "memory": "512M"}, timeout="5m") as executor:
    for _ in range(3):
        trials = [study.ask() for _ in range(4)]
        rates = [trial.suggest_float("rate", 0, 1) for trial in trials]
        for trial, result in zip(trials, executor.map(loss, rates), strict=True):
            study.tell(trial, result)
print(f"The best of {len(study.trials)} trials has the rate {study.best_params['rate']:.2f}")
