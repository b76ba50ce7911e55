// The functions of rdma-core that the library calls but does not replace. They are defined here for
// the reason that rdma_core.hpp gives, and exports.map keeps them from the program.

#include <rdma/rdma_cma.h>

#include "kinds/tunnel/preload/symbols.hpp"

extern "C" {

void ibv_ack_async_event(ibv_async_event* event) { IBRELAY_REAL(ibv_ack_async_event)(event); }
void ibv_ack_cq_events(ibv_cq* cq, unsigned nevents) {
  IBRELAY_REAL(ibv_ack_cq_events)(cq, nevents);
}
ibv_pd* ibv_alloc_pd(ibv_context* context) { return IBRELAY_REAL(ibv_alloc_pd)(context); }
ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  return IBRELAY_REAL(ibv_create_comp_channel)(context);
}
ibv_cq* ibv_create_cq(ibv_context* context, int cqe, void* cq_context, ibv_comp_channel* channel,
                      int comp_vector) {
  return IBRELAY_REAL(ibv_create_cq)(context, cqe, cq_context, channel, comp_vector);
}
ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* srq_init_attr) {
  return IBRELAY_REAL(ibv_create_srq)(pd, srq_init_attr);
}
int ibv_dealloc_pd(ibv_pd* pd) { return IBRELAY_REAL(ibv_dealloc_pd)(pd); }
int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  return IBRELAY_REAL(ibv_destroy_comp_channel)(channel);
}
int ibv_destroy_srq(ibv_srq* srq) { return IBRELAY_REAL(ibv_destroy_srq)(srq); }
void ibv_free_device_list(ibv_device** list) { IBRELAY_REAL(ibv_free_device_list)(list); }
int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
  return IBRELAY_REAL(ibv_get_cq_event)(channel, cq, cq_context);
}
int ibv_get_device_index(ibv_device* device) { return IBRELAY_REAL(ibv_get_device_index)(device); }
ibv_device** ibv_get_device_list(int* num_devices) {
  return IBRELAY_REAL(ibv_get_device_list)(num_devices);
}
const char* ibv_get_device_name(ibv_device* device) {
  return IBRELAY_REAL(ibv_get_device_name)(device);
}
int ibv_init_ah_from_wc(ibv_context* context, uint8_t port_num, ibv_wc* wc, ibv_grh* grh,
                        ibv_ah_attr* ah_attr) {
  return IBRELAY_REAL(ibv_init_ah_from_wc)(context, port_num, wc, grh, ah_attr);
}
const char* ibv_wc_status_str(ibv_wc_status status) {
  return IBRELAY_REAL(ibv_wc_status_str)(status);
}

int rdma_accept(rdma_cm_id* id, rdma_conn_param* conn_param) {
  return IBRELAY_REAL(rdma_accept)(id, conn_param);
}
int rdma_ack_cm_event(rdma_cm_event* event) { return IBRELAY_REAL(rdma_ack_cm_event)(event); }
int rdma_bind_addr(rdma_cm_id* id, sockaddr* addr) {
  return IBRELAY_REAL(rdma_bind_addr)(id, addr);
}
int rdma_connect(rdma_cm_id* id, rdma_conn_param* conn_param) {
  return IBRELAY_REAL(rdma_connect)(id, conn_param);
}
void rdma_destroy_event_channel(rdma_event_channel* channel) {
  IBRELAY_REAL(rdma_destroy_event_channel)(channel);
}
int rdma_destroy_id(rdma_cm_id* id) { return IBRELAY_REAL(rdma_destroy_id)(id); }
int rdma_disconnect(rdma_cm_id* id) { return IBRELAY_REAL(rdma_disconnect)(id); }
int rdma_establish(rdma_cm_id* id) { return IBRELAY_REAL(rdma_establish)(id); }
const char* rdma_event_str(rdma_cm_event_type event) { return IBRELAY_REAL(rdma_event_str)(event); }
int rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** event) {
  return IBRELAY_REAL(rdma_get_cm_event)(channel, event);
}
int rdma_init_qp_attr(rdma_cm_id* id, ibv_qp_attr* qp_attr, int* qp_attr_mask) {
  return IBRELAY_REAL(rdma_init_qp_attr)(id, qp_attr, qp_attr_mask);
}
int rdma_listen(rdma_cm_id* id, int backlog) { return IBRELAY_REAL(rdma_listen)(id, backlog); }
int rdma_migrate_id(rdma_cm_id* id, rdma_event_channel* channel) {
  return IBRELAY_REAL(rdma_migrate_id)(id, channel);
}
int rdma_reject(rdma_cm_id* id, const void* private_data, uint8_t private_data_len) {
  return IBRELAY_REAL(rdma_reject)(id, private_data, private_data_len);
}
int rdma_resolve_addr(rdma_cm_id* id, sockaddr* src_addr, sockaddr* dst_addr, int timeout_ms) {
  return IBRELAY_REAL(rdma_resolve_addr)(id, src_addr, dst_addr, timeout_ms);
}
int rdma_set_option(rdma_cm_id* id, int level, int optname, void* optval, size_t optlen) {
  return IBRELAY_REAL(rdma_set_option)(id, level, optname, optval, optlen);
}

}  // extern "C"
