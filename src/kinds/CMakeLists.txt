ibrelay_part(kinds ibrelay_control)
