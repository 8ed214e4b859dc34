"""The scoring settings of an experiment, and the budget within which its systems are tuned."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from simulflow.base.plugins import is_plugin
from simulflow.errors import require
from simulflow.metrics.builtin import METRICS
from simulflow.metrics.comet import build_comet_metric, find_comet_python, parse_comet_model
from simulflow.metrics.metric import Metric
from simulflow.metrics.sentences import SPEAKING_RATE
from simulflow.metrics.tokenisers import TokeniserName as TokeniserName
from simulflow.metrics.tokenisers import get_default_tokeniser, require_tokeniser
from simulflow.metrics.user import get_column_name, load_user_metric

Budget = dict[str, float]  # From a metric's name to its worst acceptable score on the dev set.
DEFAULT_BUDGET: Budget = {"laal": 2.5, "ne": 0.1, "frozen": 5}
_RESERVED_COLUMNS = re.compile(
    r"system|setting|test_set|references?|decoding|degenerate|sentences|seeds|runs|text|ratios"
    r"|budget_misses|latency|flicker|.*_(low|high|sd|signature)"
)


def resolve_metric(name: str) -> Metric:
    """Return the metric for a built-in name, `comet`, `comet=MODEL` or `file.py:name`."""
    if model := parse_comet_model(name):
        return build_comet_metric(model)
    if is_plugin(name):
        return load_user_metric(name)
    require(name in METRICS, f"there is no metric '{name}'; there are {', '.join(METRICS)}")
    return METRICS[name]


@dataclass(frozen=True)
class ScoringSettings:
    language: str
    tokeniser: TokeniserName | None = None  # For BLEU and METEOR. None selects it by language.
    user_metrics: tuple[str, ...] = ()
    speaking_rate: float = SPEAKING_RATE
    joint_references: bool = False
    excluded_metrics: tuple[str, ...] = ()  # Built-in metrics to skip.

    def __post_init__(self) -> None:
        used_names = set(METRICS)
        for plugin in self.user_metrics:
            require(
                is_plugin(plugin) or parse_comet_model(plugin),
                f"expected comet or file.py:name as a metric, not '{plugin}'",
            )
            name = get_column_name(plugin)
            require(
                name not in used_names and not _RESERVED_COLUMNS.fullmatch(name),
                f"the metric {plugin} needs another name, since the column '{name}' exists already",
            )
            used_names.add(name)

    @property
    def metrics(self) -> dict[str, Metric]:
        names = [name for name in METRICS if name not in self.excluded_metrics]
        names += self.user_metrics
        return {get_column_name(name): resolve_metric(name) for name in names}

    @property
    def plugins(self) -> list[str]:
        return [name for name in self.user_metrics if not parse_comet_model(name)]

    @property
    def comet_models(self) -> list[str]:
        return list(filter(None, map(parse_comet_model, self.user_metrics)))

    @property
    def effective_tokeniser(self) -> TokeniserName:
        return self.tokeniser or get_default_tokeniser(self.language)

    def check_dependencies(self) -> None:
        """Report a missing tokeniser, plugin or COMET environment now, and not after training."""
        require_tokeniser(self.effective_tokeniser)
        for plugin in self.plugins:
            load_user_metric(plugin)
        if self.comet_models:
            find_comet_python()

    def validate_budget(self, limits: Mapping[str, float | None]) -> Budget:
        """Check `limits`, and return them by column name, without those that are None."""
        names = [*METRICS, *map(get_column_name, self.user_metrics)]
        for name, limit in limits.items():
            require(
                get_column_name(name) in names,
                f"a budget cannot limit '{name}'; the scores are {', '.join(names)}",
            )
            require(limit is None or math.isfinite(limit), f"the limit on {name} must be finite")
        return {get_column_name(name): limit for name, limit in limits.items() if limit is not None}

    def restrict_for_tuning(self, budget: Budget) -> "ScoringSettings":
        """Drop METEOR, the timed metrics and the user's metrics, unless `budget` limits them."""
        timed = (name for name, metric in METRICS.items() if metric.is_timed)
        excluded = tuple(name for name in ("meteor", "meteor_para", *timed) if name not in budget)
        user_metrics = tuple(name for name in self.user_metrics if get_column_name(name) in budget)
        return replace(self, user_metrics=user_metrics, excluded_metrics=excluded)
