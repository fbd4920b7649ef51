# How the suites run under qemu. A ? in a case's name stands for a comma, which doctest would take for a separator.

set(left_out
    # qemu 7.2 aborts when the child of a process with threads starts a thread.
    "children forked under load use the context? model and allocator? and get workers"
    "a process exits under running calls"
    # It ignores limits on the address space.
    "threads that cannot start mean fewer workers? until there is room again"
    # The largest batches of attention, which are among the slowest cases even without qemu.
    "several times more tiles than a GPU has blocks"
    "a few long sequences among many tiny ones"
    "thousands of short sequences"
    "sequences of several hundred tokens"
    "a sequence of more than 65?535 tokens"
    "sequences of over a thousand tokens")
list(JOIN left_out , left_out)
set(suite_options --test-case-exclude=${left_out})
set(suite_seconds 3600)
