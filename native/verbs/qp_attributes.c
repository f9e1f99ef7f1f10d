#include "verbs/qp_attributes.h"

// Those that have the same name in both forms.
#define COMMON_FIELDS(from)                                                                                            \
    .path_mtu = (from)->path_mtu, .rq_psn = (from)->rq_psn, .sq_psn = (from)->sq_psn,                                  \
    .dest_qp_num = (from)->dest_qp_num, .qp_access_flags = (from)->qp_access_flags,                                    \
    .max_rd_atomic = (from)->max_rd_atomic, .max_dest_rd_atomic = (from)->max_dest_rd_atomic,                          \
    .min_rnr_timer = (from)->min_rnr_timer, .timeout = (from)->timeout, .retry_cnt = (from)->retry_cnt,                \
    .rnr_retry = (from)->rnr_retry

struct vw_qp_attributes vw_encode_attributes(const struct ibv_qp_attr *attr, enum ibv_qp_state state) {
    return (struct vw_qp_attributes){
        .qp_state = state, .ah_attr = vw_encode_address(&attr->ah_attr), COMMON_FIELDS(attr)};
}

struct ibv_qp_attr vw_decode_attributes(const struct vw_qp_attributes *attr) {
    const struct vw_address_vector *vector = &attr->ah_attr;
    struct ibv_qp_attr decoded = {.qp_state = attr->qp_state,
                                  .cur_qp_state = attr->qp_state,
                                  .port_num = attr->qp_state != IBV_QPS_RESET ? VW_PORT : 0,
                                  .ah_attr = {.grh = {.flow_label = vector->flow_label,
                                                      .sgid_index = vector->sgid_index,
                                                      .hop_limit = vector->hop_limit,
                                                      .traffic_class = vector->traffic_class},
                                              .dlid = vector->dlid,
                                              .sl = vector->sl,
                                              .src_path_bits = vector->src_path_bits,
                                              .static_rate = vector->static_rate,
                                              .is_global = vector->is_global,
                                              .port_num = vector->port_num},
                                  COMMON_FIELDS(attr)};
    memcpy(decoded.ah_attr.grh.dgid.raw, vector->dgid, sizeof vector->dgid);
    return decoded;
}
