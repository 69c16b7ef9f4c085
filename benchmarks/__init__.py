"""Speed and memory, as ratios to a plain baseline timed in the same run. See docs/performance.md."""
