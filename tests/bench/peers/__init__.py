"""The setups with a Python caller. Each module is its own worker when it is run."""
