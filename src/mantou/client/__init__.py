"""The Python client. Its public faces are `mantou` (see `blocking`) and `mantou.aio`.

Everything else is written once, as coroutines over a `Runtime`: the event loop's, or one of
threads whose waits block instead of suspending.
"""
