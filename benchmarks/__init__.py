"""serrate beside what a user would run instead. docs/benchmarks.md says how to run it and how to add a family."""
