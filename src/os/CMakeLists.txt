ibrelay_part(os ibrelay::ibrelay Threads::Threads)
ibrelay_optimise_at_link_time(ibrelay_os)
