"""One request to a model: its price, its place in the budget, its failures and its retries."""
