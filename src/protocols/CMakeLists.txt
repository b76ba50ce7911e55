ibrelay_hot_part(protocols LINKS ibrelay::ibrelay ibrelay_os)
