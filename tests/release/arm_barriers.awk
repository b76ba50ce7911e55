# Checks the direct data path's barriers in the disassembly of an ARM64 program, as objdump prints
# it with --no-show-raw-insn. It prints how many sequences of each kind it found, and each fault.
BEGIN { FS = "\t" }

/^ *[0-9a-f]+:\t/ {
  gsub(/[ :]/, "", $1)
  address[++count] = $1
  index_of[$1] = count
  opcode[count] = $2
  operands[count] = $3
}

function is(at, barrier) { return (opcode[at] " " operands[at]) == barrier }
function is_store(at) { return opcode[at] ~ /^st/ && operands[at] !~ /\[sp/ }
function is_store_of(at, width) { return opcode[at] == "str" && operands[at] ~ "^" width }
function is_branch(at) { return opcode[at] ~ /^(b|b\..*|cbn?z|tbn?z)$/ }
function leaves_function(at) { return opcode[at] ~ /^(bl|blr|br|ret)$/ }

function fault(at, text) {
  print address[at] ": " text
  faults++
}

# The nearest store or barrier in one direction, with no branch between. It is 0 if there is none.
function neighbour(at, step) {
  for (at += step; at >= 1 && at <= count && !is_branch(at) && !leaves_function(at); at += step) {
    if (is_store(at) || opcode[at] ~ /^d[ms]b$/) return at
  }
  return 0
}

# A doorbell is a store of 64 bits between two `dsb st`, after the store of its doorbell record. A
# send queue's record, unlike the one that arms a CQ, follows a barrier for the WQEs.
function check_doorbell(at,    register, record) {
  register = neighbour(at, 1)
  if (!is_store_of(register, "x") || !is(neighbour(register, 1), "dsb st")) {
    return fault(at, "no doorbell lies between this barrier and the next")
  }
  is_second[neighbour(register, 1)] = 1
  record = neighbour(at, -1)
  if (!is_store_of(record, "w")) return fault(at, "no doorbell record is written before this")
  if (operands[record] ~ /#4\]$/) return armings++
  if (!is(neighbour(record, -1), "dmb oshst")) fault(record, "no barrier comes before this record")
  doorbells++
}

# The owner bit is in the last byte of a CQE. It is compared with the ring's own, and then tested.
function reads_owner_bit(at,    ahead, is_compared) {
  if (opcode[at] != "ldrb" || operands[at] !~ /, #63\]$/) return 0
  for (ahead = at + 1; ahead <= count && !is_branch(ahead); ahead++) {
    if (opcode[ahead] ~ /^eo[rn]$/) is_compared = 1
  }
  return is_compared && opcode[ahead] ~ /^tbn?z$/ && operands[ahead] ~ /, #0,/
}

# Follows every path from there for as long as `cqe` holds the CQE's address. Returns how many of
# them reach the barrier. None may read the CQE before it.
function follow(at, cqe, steps,    reached, target) {
  for (; steps > 0 && !leaves_function(at); at++) {
    steps--
    if (is(at, "dmb oshld")) return reached + 1
    if (opcode[at] ~ /^ld/ && operands[at] ~ "\\[" cqe "[],]" && !reads_owner_bit(at)) {
      fault(at, "a CQE is read before the barrier that follows its owner bit")
    }
    if (is_branch(at)) {
      match(operands[at], /[0-9a-f]+ </)
      target = substr(operands[at], RSTART, RLENGTH - 2)
      reached += follow(index_of[target], cqe, steps)
      if (opcode[at] == "b") break
    } else if (opcode[at] !~ /^(st|cmp|ccmp)/ && operands[at] ~ "^[wx]" substr(cqe, 2) ",") {
      break
    }
  }
  return reached
}

function check_poll(at,    cqe) {
  match(operands[at], /\[x[0-9]+/)
  cqe = substr(operands[at], RSTART + 1, RLENGTH - 1)
  if (!follow(at + 1, cqe, 24)) fault(at, "no barrier follows this owner bit")
  polls++
}

# A receive queue has a doorbell record and no doorbell, and so has a CQ's consumer index.
function is_before_lone_record(at) {
  return is_store_of(neighbour(at, 1), "w") && !is(neighbour(neighbour(at, 1), 1), "dsb st")
}

END {
  for (at = 1; at <= count; at++) {
    if (is(at, "dsb st") && !(at in is_second)) check_doorbell(at)
    if (reads_owner_bit(at)) check_poll(at)
    if (is(at, "dmb oshst")) receives += is_before_lone_record(at)
    if (is(at, "dmb oshld")) indexes += is_before_lone_record(at)
  }
  printf "doorbells=%d armings=%d receives=%d polls=%d consumer_indexes=%d\n", doorbells, armings,
    receives, polls, indexes
  exit faults || !(doorbells && armings && receives && polls && indexes)
}
