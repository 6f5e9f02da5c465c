"""From the options to a `Budget` and a number of threads."""

import math
from argparse import Namespace

from ...budget import CAPS, Budget
from ...errors import BudgetError

THREADS = 16


def budget_of(args: Namespace) -> Budget:
    prices = {}
    for text in args.price:
        name, _, rates = text.rpartition("=")
        try:
            price_in, price_out = map(float, rates.split(","))
        except ValueError:
            name = ""
        if not name or not all(0 <= price < math.inf for price in (price_in, price_out)):
            raise BudgetError(f"--price {text!r} must be MODEL=IN,OUT in dollars per million tokens: my-model=0.4,1.6")
        prices[name] = price_in, price_out
    return Budget(**{name: getattr(args, name, None) for name in CAPS}, prices=prices)
