ibrelay_part(doctor ibrelay_control)
