"""What to optimize or serve: the program, its metric and its models, from the options."""
