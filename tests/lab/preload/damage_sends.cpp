// Damages what a process sends, as $DAMAGE says, to show that the test peer notices.

#include <dlfcn.h>
#include <infiniband/verbs.h>

#include <cstdlib>
#include <string_view>

namespace {

decltype(ibv_context_ops::post_send) real_post_send;

int post_damaged(ibv_qp* qp, ibv_send_wr* request, ibv_send_wr** refused) {
  static const char* const setting = std::getenv("DAMAGE");
  static int count = 0;
  const std::string_view damage = setting != nullptr ? setting : "";
  if (request->opcode == IBV_WR_SEND_WITH_IMM && request->num_sge == 1 && ++count == 5) {
    if (damage == "content") ++request->sg_list->addr;
    if (damage == "size") --request->sg_list->length;
    if (damage == "immediate") request->imm_data ^= 0x100;
    if (damage == "opcode") request->opcode = IBV_WR_SEND;
    if (damage == "gap") return 0;
    if (damage == "duplicate") real_post_send(qp, request, refused);
  }
  return real_post_send(qp, request, refused);
}

}  // namespace

ibv_pd* ibv_alloc_pd(ibv_context* context) {
  if (context->ops.post_send != post_damaged) {
    real_post_send = context->ops.post_send;
    context->ops.post_send = post_damaged;
  }
  return reinterpret_cast<decltype(&ibv_alloc_pd)>(dlsym(RTLD_NEXT, "ibv_alloc_pd"))(context);
}
