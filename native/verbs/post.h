// Posting work requests.
#ifndef VERBWAY_VERBS_POST_H
#define VERBWAY_VERBS_POST_H

#include "verbs/objects.h"

int vw_post_send(struct ibv_qp *verbs, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr);
int vw_bind_mw(struct ibv_qp *verbs, struct ibv_mw *mw, struct ibv_mw_bind *bind);
int vw_post_recv(struct ibv_qp *verbs, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
int vw_post_srq_recv(struct ibv_srq *verbs, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);

#endif
