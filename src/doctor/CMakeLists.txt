ibrelay_part(doctor ibrelay_config ibrelay_os)
