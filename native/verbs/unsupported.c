// Every exported function that this device does not have. Extended verbs that it lacks are null
// entries of the context's table, which the system header answers with EOPNOTSUPP.
// verbs.h is not included: the refusals ignore their arguments, so one signature serves many names.
#include <errno.h>
#include <stdbool.h>
#include <stddef.h>

static int refuse_with_errno(void) {
    errno = EOPNOTSUPP;
    return EOPNOTSUPP;
}

static int refuse_with_minus_one(void) {
    errno = EOPNOTSUPP;
    return -1;
}

static void *refuse_with_null(void) {
    errno = EOPNOTSUPP;
    return NULL;
}

static void do_nothing(void) {}

#define EXPORT_AS(target) __attribute__((visibility("default"), alias(#target)))
#define RETURNS_ERRNO(name) int name(void) EXPORT_AS(refuse_with_errno);
#define RETURNS_MINUS_ONE(name) int name(void) EXPORT_AS(refuse_with_minus_one);
#define RETURNS_NULL(name) void *name(void) EXPORT_AS(refuse_with_null);
#define DOES_NOTHING(name) void name(void) EXPORT_AS(do_nothing);

// Sharing objects between processes.
// clang-format off
RETURNS_NULL(ibv_import_device)
RETURNS_NULL(ibv_import_dm)
RETURNS_NULL(ibv_import_mr)
RETURNS_NULL(ibv_import_pd)
DOES_NOTHING(ibv_unimport_dm)
DOES_NOTHING(ibv_unimport_mr)
DOES_NOTHING(ibv_unimport_pd)

// GPU and device memory. NCCL takes any other answer from ibv_reg_dmabuf_mr to mean GPUDirect.
RETURNS_NULL(ibv_reg_dmabuf_mr)
RETURNS_NULL(ibv_alloc_dmah)
RETURNS_ERRNO(ibv_dealloc_dmah)
RETURNS_MINUS_ONE(ibv_dm_export_dmabuf_fd)
RETURNS_MINUS_ONE(ibv_export_buf_dmabuf_fd)

// Enhanced connection establishment, Ethernet addresses and completion counters.
RETURNS_NULL(ibv_create_comp_cntr)
RETURNS_ERRNO(ibv_query_ece)
RETURNS_ERRNO(ibv_set_ece)
RETURNS_ERRNO(ibv_resolve_eth_l2_from_gid)
RETURNS_ERRNO(_ibv_query_comp_cntr_caps)
RETURNS_ERRNO(ibv_destroy_comp_cntr)
RETURNS_ERRNO(ibv_inc_comp_cntr)
RETURNS_ERRNO(ibv_inc_err_comp_cntr)
RETURNS_ERRNO(ibv_qp_attach_comp_cntr)
RETURNS_ERRNO(ibv_read_comp_cntr)
RETURNS_ERRNO(ibv_read_err_comp_cntr)
RETURNS_ERRNO(ibv_set_comp_cntr)
RETURNS_ERRNO(ibv_set_err_comp_cntr)

// Conversions from kernel structures, bound by rdma-core's own librdmacm.
DOES_NOTHING(ibv_copy_ah_attr_from_kern)
DOES_NOTHING(ibv_copy_path_rec_from_kern)
DOES_NOTHING(ibv_copy_path_rec_to_kern)
DOES_NOTHING(ibv_copy_qp_attr_from_kern)

// The interface for providers. libmlx5 and libefa bind it when they load and register themselves,
// but no device of theirs is ever opened.
__attribute__((visibility("default"))) bool verbs_allow_disassociate_destroy;

#define REGISTER_DRIVER(release) DOES_NOTHING(verbs_register_driver_##release)
#define REGISTER_DRIVERS(tens) \
  REGISTER_DRIVER(tens##0) REGISTER_DRIVER(tens##1) REGISTER_DRIVER(tens##2) \
  REGISTER_DRIVER(tens##3) REGISTER_DRIVER(tens##4) REGISTER_DRIVER(tens##5) \
  REGISTER_DRIVER(tens##6) REGISTER_DRIVER(tens##7) REGISTER_DRIVER(tens##8) \
  REGISTER_DRIVER(tens##9)
REGISTER_DRIVERS(1)
REGISTER_DRIVERS(2)
REGISTER_DRIVERS(3)
REGISTER_DRIVERS(4)
REGISTER_DRIVERS(5)
REGISTER_DRIVERS(6)
REGISTER_DRIVERS(7)
REGISTER_DRIVERS(8)
REGISTER_DRIVERS(9)
REGISTER_DRIVERS(10)
REGISTER_DRIVERS(11)
REGISTER_DRIVERS(12)

DOES_NOTHING(__verbs_log)
DOES_NOTHING(ibv_dmabuf_heap_destroy)
DOES_NOTHING(ibv_dmabuf_heap_free)
DOES_NOTHING(ibv_register_driver)
DOES_NOTHING(verbs_init_cq)
DOES_NOTHING(verbs_set_ops)
DOES_NOTHING(verbs_uninit_context)
RETURNS_NULL(_verbs_init_and_alloc_context)
RETURNS_NULL(ibv_dmabuf_heap_alloc)
RETURNS_NULL(ibv_dmabuf_heap_cc_shared_init)
RETURNS_NULL(verbs_open_device)
RETURNS_MINUS_ONE(ibv_read_ibdev_sysfs_file)
RETURNS_ERRNO(ibv_cmd_advise_mr)
RETURNS_ERRNO(ibv_cmd_alloc_dm)
RETURNS_ERRNO(ibv_cmd_alloc_dmah)
RETURNS_ERRNO(ibv_cmd_alloc_mw)
RETURNS_ERRNO(ibv_cmd_alloc_pd)
RETURNS_ERRNO(ibv_cmd_attach_mcast)
RETURNS_ERRNO(ibv_cmd_close_xrcd)
RETURNS_ERRNO(ibv_cmd_create_ah)
RETURNS_ERRNO(ibv_cmd_create_comp_cntr)
RETURNS_ERRNO(ibv_cmd_create_counters)
RETURNS_ERRNO(ibv_cmd_create_cq)
RETURNS_ERRNO(ibv_cmd_create_cq_ex)
RETURNS_ERRNO(ibv_cmd_create_cq_ex2)
RETURNS_ERRNO(ibv_cmd_create_flow)
RETURNS_ERRNO(ibv_cmd_create_flow_action_esp)
RETURNS_ERRNO(ibv_cmd_create_qp)
RETURNS_ERRNO(ibv_cmd_create_qp_ex)
RETURNS_ERRNO(ibv_cmd_create_qp_ex2)
RETURNS_ERRNO(ibv_cmd_create_rwq_ind_table)
RETURNS_ERRNO(ibv_cmd_create_srq)
RETURNS_ERRNO(ibv_cmd_create_srq_ex)
RETURNS_ERRNO(ibv_cmd_create_wq)
RETURNS_ERRNO(ibv_cmd_dealloc_mw)
RETURNS_ERRNO(ibv_cmd_dealloc_pd)
RETURNS_ERRNO(ibv_cmd_dereg_mr)
RETURNS_ERRNO(ibv_cmd_destroy_ah)
RETURNS_ERRNO(ibv_cmd_destroy_comp_cntr)
RETURNS_ERRNO(ibv_cmd_destroy_counters)
RETURNS_ERRNO(ibv_cmd_destroy_cq)
RETURNS_ERRNO(ibv_cmd_destroy_flow)
RETURNS_ERRNO(ibv_cmd_destroy_flow_action)
RETURNS_ERRNO(ibv_cmd_destroy_qp)
RETURNS_ERRNO(ibv_cmd_destroy_rwq_ind_table)
RETURNS_ERRNO(ibv_cmd_destroy_srq)
RETURNS_ERRNO(ibv_cmd_destroy_wq)
RETURNS_ERRNO(ibv_cmd_detach_mcast)
RETURNS_ERRNO(ibv_cmd_export_dmabuf_fd)
RETURNS_ERRNO(ibv_cmd_free_dm)
RETURNS_ERRNO(ibv_cmd_free_dmah)
RETURNS_ERRNO(ibv_cmd_get_context)
RETURNS_ERRNO(ibv_cmd_inc_comp_cntr)
RETURNS_ERRNO(ibv_cmd_inc_err_comp_cntr)
RETURNS_ERRNO(ibv_cmd_modify_cq)
RETURNS_ERRNO(ibv_cmd_modify_flow_action_esp)
RETURNS_ERRNO(ibv_cmd_modify_qp)
RETURNS_ERRNO(ibv_cmd_modify_qp_ex)
RETURNS_ERRNO(ibv_cmd_modify_srq)
RETURNS_ERRNO(ibv_cmd_modify_wq)
RETURNS_ERRNO(ibv_cmd_open_qp)
RETURNS_ERRNO(ibv_cmd_open_xrcd)
RETURNS_ERRNO(ibv_cmd_poll_cq)
RETURNS_ERRNO(ibv_cmd_post_recv)
RETURNS_ERRNO(ibv_cmd_post_send)
RETURNS_ERRNO(ibv_cmd_post_srq_recv)
RETURNS_ERRNO(ibv_cmd_qp_attach_comp_cntr)
RETURNS_ERRNO(ibv_cmd_query_comp_cntr_caps)
RETURNS_ERRNO(ibv_cmd_query_context)
RETURNS_ERRNO(ibv_cmd_query_device_any)
RETURNS_ERRNO(ibv_cmd_query_mr)
RETURNS_ERRNO(ibv_cmd_query_port)
RETURNS_ERRNO(ibv_cmd_query_port_speed)
RETURNS_ERRNO(ibv_cmd_query_qp)
RETURNS_ERRNO(ibv_cmd_query_srq)
RETURNS_ERRNO(ibv_cmd_read_comp_cntr)
RETURNS_ERRNO(ibv_cmd_read_counters)
RETURNS_ERRNO(ibv_cmd_read_err_comp_cntr)
RETURNS_ERRNO(ibv_cmd_reg_dm_mr)
RETURNS_ERRNO(ibv_cmd_reg_dmabuf_mr)
RETURNS_ERRNO(ibv_cmd_reg_mr)
RETURNS_ERRNO(ibv_cmd_reg_mr_ex)
RETURNS_ERRNO(ibv_cmd_req_notify_cq)
RETURNS_ERRNO(ibv_cmd_rereg_mr)
RETURNS_ERRNO(ibv_cmd_resize_cq)
RETURNS_ERRNO(ibv_cmd_set_comp_cntr)
RETURNS_ERRNO(ibv_cmd_set_err_comp_cntr)
RETURNS_ERRNO(execute_ioctl)
RETURNS_ERRNO(__ioctl_final_num_attrs)
// clang-format on
