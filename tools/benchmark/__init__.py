"""The benchmark behind `tools/bench`. It needs Linux, where it reads other processes' clocks and peaks."""
