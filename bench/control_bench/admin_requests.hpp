#pragma once

#include "rig.hpp"

// The admin requests that are measured in the same way for every kind of route.
namespace ibrelay::bench {

/// Each view takes one sample, as it does each second or at each scrape. It must show that many
/// clients.
void measure_views(Rig& rig, Rig::Engine& engine, std::size_t clients, std::size_t connections);

/// Replaces the engine with one that has the configuration which `load` returns.
void measure_upgrade(Rig& rig, Rig::Engine& engine, const std::function<config::Config()>& load,
                     std::size_t count);

/// Drains a replaced engine with a deadline, which stops it.
void measure_drain(Rig& rig, Rig::Engine& engine, std::size_t connections);

}  // namespace ibrelay::bench
