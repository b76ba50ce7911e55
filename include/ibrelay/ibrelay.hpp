#pragma once

// The whole library.
#include "ibrelay/address.hpp"
#include "ibrelay/cm.hpp"
#include "ibrelay/connection.hpp"
#include "ibrelay/endpoint.hpp"
#include "ibrelay/error.hpp"
#include "ibrelay/masked.hpp"
#include "ibrelay/memory.hpp"
#include "ibrelay/verbs.hpp"
#include "ibrelay/xrc.hpp"
