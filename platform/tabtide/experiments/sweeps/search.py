"""The course of a sweep, as rounds of packs. It depends on scores alone, never on timing."""

import copy
import math

import optuna
from optuna.trial import TrialState

from tabtide.evaluation.metrics import LOWER_IS_BETTER
from tabtide.experiments.sweeps.journal import Journal
from tabtide.experiments.sweeps.stage import Pack, Rounds
from tabtide.experiments.sweeps.trial import Trial, refuse_partial
from tabtide.experiments.sweeps.tuner import Tuner

ROUND = 24
"""Trials that Optuna suggests before it sees their scores. The first round is drawn at random."""
RUNGS = (1, 3, 9)
"""The ninths of the stream at which ASHA compares trials. A third go on from each."""
SHORTEST_PREFIX = 2
"""In batches: what a method learns from a batch may show only on the next."""


class Search:
    """Proposes trials, stops weak ones, and at the end tests the winner beside the defaults."""

    def __init__(self, tuner: Tuner, journal: Journal, trying: int) -> None:
        self.tuner, self.journal, self.metric = tuner, journal, str(tuner.metric)
        self.trying, self.testing = range(trying), range(trying, len(journal.stages))
        self.sign = -1 if self.metric in LOWER_IS_BETTER else 1
        self.listed, self.defaults, self.total = tuner.listed(), len(tuner.rivals), tuner.count()
        self.trials: list[Trial] = []
        self.tested: dict[str, list[Trial]] = {}
        """The `winner` and the `defaults`, with their outcomes on the test streams."""

    def rounds(self) -> Rounds:
        """The work that the journal lacks."""
        study = self._study()
        size = ROUND if self.tuner.search == "optuna" else self.total
        while len(self.trials) < self.total:
            asked = dict(self._ask(study) for _ in range(min(size, self.total - len(self.trials))))
            for rung in RUNGS if self.tuner.early_stopping else RUNGS[-1:]:
                going = [trial for trial in asked if trial.status == "finished"]
                yield from self._evaluate(going, self.trying, rung / RUNGS[-1])
                refuse_partial(self.trials)
                if rung != RUNGS[-1]:
                    self._stop_weak({trial: asked[trial] for trial in going}, rung)
            for trial, handle in asked.items():
                self._tell(study, handle, trial)
        if self.testing and (winner := self.winner()):
            chosen = {"winner": [winner], "defaults": self.trials[: self.defaults]}
            self.tested = {role: list(map(copy.copy, trials)) for role, trials in chosen.items()}
            both = [trial for trials in self.tested.values() for trial in trials]
            for trial in both:
                trial.outcomes = []
            yield from self._evaluate([t for t in both if not t.refusal], self.testing, 1)

    def winner(self) -> Trial | None:
        """The best trial among those that went to the end; of equals, the first."""
        scored = [t for t in self.trials if not t.stopped and not math.isnan(self._value(t))]
        return max(scored, key=self._value, default=None)

    def _value(self, trial: Trial) -> float:
        return self.sign * trial.score(self.metric)

    def _study(self) -> optuna.Study:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        seed = self.tuner.search_seed
        sampler: optuna.samplers.BaseSampler = optuna.samplers.RandomSampler(seed)
        if self.tuner.search == "optuna":
            sampler = optuna.samplers.TPESampler(seed=seed, constant_liar=True)
        asha = optuna.pruners.SuccessiveHalvingPruner(RUNGS[0], RUNGS[1] // RUNGS[0])
        return optuna.create_study(sampler=sampler, pruner=asha, direction="maximize")

    def _ask(self, study: optuna.Study) -> tuple[Trial, optuna.Trial]:
        number, handle, methods = len(self.trials), study.ask(), self.tuner.methods
        if number < len(self.listed):
            method, point = self.listed[number]
        else:
            method = methods[handle.suggest_categorical("#method", range(len(methods)))]
            point = self.tuner.searched(method).draw(handle)
        self.trials.append(Trial(number, self.tuner, method, point))
        return self.trials[-1], handle

    def _stop_weak(self, trials: dict[Trial, optuna.Trial], rung: int) -> None:
        for trial, handle in trials.items():
            if not math.isnan(value := self._value(trial)):
                handle.report(value, rung)
                trial.stopped = handle.should_prune() and trial.number >= self.defaults

    def _tell(self, study: optuna.Study, handle: optuna.Trial, trial: Trial) -> None:
        if math.isnan(value := self._value(trial)):
            study.tell(handle, state=TrialState.FAIL)
        elif trial.stopped:
            study.tell(handle, state=TrialState.PRUNED)
        else:
            study.tell(handle, value)

    def _evaluate(self, trials: list[Trial], stages: range, share: float) -> Rounds:
        """One round: give each trial its outcomes on the first share of each stage's stream."""
        packs, keys = [], []
        for number in stages:
            stage, size = self.journal.stages[number], self.tuner.batch_size
            batches = max(math.ceil(share * len(stage) / size), SHORTEST_PREFIX)
            rows = min(batches * size, len(stage))
            runs = [trial.run(stage.evaluator.run) for trial in trials]
            keys.append([stage.key(run, rows) for run in runs])
            distinct = dict(zip(keys[-1], runs, strict=True))
            if new := [run for key, run in distinct.items() if key not in self.journal.outcomes]:
                packs.append(Pack(number, rows, new))
        if packs:
            yield packs
        for place, trial in enumerate(trials):
            trial.outcomes = [self.journal.outcomes[of_stage[place]] for of_stage in keys]
