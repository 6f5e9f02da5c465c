"""Numbers and values as the page writes them."""

from collections.abc import Mapping
from typing import Any

from ..spend import Spend, money


def percent(share: float) -> str:
    return f"{share:.1%}"


def points(difference: float) -> str:
    """A difference of two scores on 0 to 1, in percentage points with its sign."""
    rounded = round(100 * difference, 1)
    return f"{rounded:+.1f}".replace("-", "\N{MINUS SIGN}") if rounded else "0.0"


def whole(amount: float) -> str:
    return f"{amount:,.0f}"


def count_of(amount: float, one: str, many: str | None = None) -> str:
    return f"{whole(amount)} {one if amount == 1 else many or one + 's'}"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def price(spend: Spend) -> str:
    if spend.unpriced_calls and not spend.dollars:
        return "unknown"
    dollars = money(spend.dollars)
    return f"at least {dollars}" if spend.unpriced_calls else dollars


def fields(demo: Mapping[str, Any]) -> str:
    return "\n".join(f"{name}: {value}" for name, value in demo.items())


def setting(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{name}={item}" for name, item in value.items() if item not in (None, {}))
    return str(value)


def per_thousand(dollars: float) -> str:
    return money(1000 * dollars)
