"""From items to Jobs."""

from scaler.plan.rules import FleetRule, Load, WarmStrategy


def jobs_for(items: int, load: Load) -> int:
    """The Jobs that the items need: none at or under the activation threshold."""
    return -(-items // load.items_per_job) if items > load.activation else 0


def within_threshold(load: Load) -> str:
    return f"the work is within the activation threshold of {load.activation}"


def jobs_wanted(need: int, minimum: int, rule: FleetRule) -> int:
    warm = max(minimum, rule.warm_jobs)
    return max(warm, need) if rule.warm_strategy is WarmStrategy.ABSORB else warm + need
