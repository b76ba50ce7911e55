#include "fabric/card.hpp"

#include <cstdlib>
#include <stdexcept>

namespace ibrelay::model {

Card default_card() {
  const char* wanted = std::getenv("IBRELAY_MODEL_CARD");
  if (wanted == nullptr) return generic_card;
  for (const Card& card : {generic_card, mlx5, bnxt_re, irdma}) {
    if (card.name == wanted) return card;
  }
  throw std::invalid_argument("IBRELAY_MODEL_CARD must be generic, mlx5, bnxt_re or irdma");
}

}  // namespace ibrelay::model
