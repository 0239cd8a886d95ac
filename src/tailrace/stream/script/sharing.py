from tailrace.stream.script.parallelism import reads_clock as reads_clock  # TRANSITIONAL: sharing -> parallelism
