# The traces that the kill leaves unfinished are not waited for.
assembler: {recovery: 1s, max_wait: 1s}
