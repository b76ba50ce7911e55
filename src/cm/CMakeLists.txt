ibrelay_part(cm ibrelay_os)
