"""Real servers, clients and faults for the tests and benchmarks."""
