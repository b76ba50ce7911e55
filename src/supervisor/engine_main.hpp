#pragma once

namespace ibrelay::supervisor {

/// The main function of an engine process. Returns its exit status.
int run_engine();

}  // namespace ibrelay::supervisor
