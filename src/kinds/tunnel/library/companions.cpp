#include "kinds/tunnel/library/companions.hpp"

namespace ibrelay::host {

std::shared_ptr<Companion> Companions::share(const Key& key, const LinkPointer& link, Cq& cq,
                                             const wire::Path& path, std::uint32_t user) {
  if (const auto found = shared_.find(key); found != shared_.end()) {
    std::shared_ptr<Companion> companion = found->second.lock();
    const std::scoped_lock lock(cq.lock);
    if (!companion->is_closed() && !companion->is_full()) return companion;
  }
  const auto destroy = [this, key, link](Companion* companion) {
    link->send(wire::CloseCompanion{companion->id});
    by_id_.erase(companion->id);
    if (const auto found = shared_.find(key); found != shared_.end() && found->second.expired()) {
      shared_.erase(found);
    }
    delete companion;
  };
  std::shared_ptr<Companion> companion(new Companion(cq, path, runtime_.new_id()), destroy);
  shared_[key] = companion;
  by_id_[companion->id] = {companion.get(), link.get()};
  link->send(wire::OpenCompanion{companion->id, user, companion->qp_number(), key.timeout,
                                 key.retries, companion->reads_served(),
                                 cq.handle()->channel != nullptr});
  return companion;
}

void Companions::withdraw(const Key& key, const Companion& companion) {
  const auto found = shared_.find(key);
  if (found != shared_.end() && found->second.lock().get() == &companion) shared_.erase(found);
}

void Companions::on(const wire::CompanionClosed& closed, const LinkPointer& link) {
  const auto found = by_id_.find(closed.id);
  if (found != by_id_.end() && found->second.second == link.get()) found->second.first->close();
}

void Companions::on_down(const LinkPointer& link) {
  for (const auto& [id, entry] : by_id_) {
    if (entry.second == link.get()) entry.first->close();
  }
}

os::TimePoint Companions::push_backlogs() {
  if (!runtime_.has_busy_companions.exchange(false)) return os::never;
  for (const auto& [id, entry] : by_id_) {
    Companion* const companion = entry.first;
    const std::scoped_lock lock(companion->cq.lock);
    companion->push_backlogs();
  }
  return runtime_.has_busy_companions ? runtime_.now() + std::chrono::microseconds(100) : os::never;
}

}  // namespace ibrelay::host
