ibrelay_part(cm LINKS ibrelay_os)
