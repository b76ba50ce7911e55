ibrelay_part(host ibrelay_wire)
