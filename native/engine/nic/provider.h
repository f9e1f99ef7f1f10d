// The host's own libibverbs, loaded at run time so that the soft path needs none. Posting and polling are inline in
// <infiniband/verbs.h> and need no symbol.
#pragma once

#include <infiniband/verbs.h>

namespace verbway::nic {

// clang-format off
#define VW_PROVIDER_FUNCTIONS(X) \
    X(get_device_list) X(free_device_list) X(open_device) X(close_device) X(query_device) X(query_port) X(query_pkey) \
    X(get_async_event) X(ack_async_event) X(alloc_pd) X(dealloc_pd) X(reg_mr_iova2) X(dereg_mr) \
    X(create_comp_channel) X(destroy_comp_channel) X(create_cq) X(destroy_cq) X(get_cq_event) X(ack_cq_events) \
    X(create_srq) X(destroy_srq) X(create_qp) X(modify_qp) X(query_qp) X(destroy_qp)
// clang-format on

struct Provider {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member
#define VW_DECLARE(name) decltype(&ibv_##name) name;
    VW_PROVIDER_FUNCTIONS(VW_DECLARE)
#undef VW_DECLARE
    decltype(&_ibv_query_gid_ex) query_gid_ex;
};

// These throw std::system_error, with the loader's words, if a library is missing or too old.
void *load_library(const char *name);
void *find_symbol(void *library, const char *name);
const Provider &provider();

} // namespace verbway::nic
