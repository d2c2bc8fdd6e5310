"""Our speed beside what a user would otherwise run. docs/performance.md explains it."""
