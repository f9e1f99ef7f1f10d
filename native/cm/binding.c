// What an id asks of its port space, and the options that bear on that.
#include <string.h>

#include "cm/cm.h"

enum { MAX_ACK_TIMEOUT = 31 };

int cm_describe_binding(struct cm_id *id, const struct sockaddr *address, struct vw_cm_binding *binding) {
    const int error = cm_address_to_wire(address, &binding->local);
    if (error)
        return error;
    const struct sockaddr_in6 *link_local = cm_link_local(address);
    if (link_local && link_local->sin6_scope_id == 0)
        return EINVAL;
    if (link_local) {
        id->scope = link_local->sin6_scope_id;
        binding->in_namespace = cm_interface_with(&link_local->sin6_addr, id->scope) != 0;
    }
    id->family = address->sa_family;
    if (!id->chose_family_only)
        id->family_only = address->sa_family == AF_INET || cm_binds_ipv6_only();
    binding->port_space = id->public.ps;
    binding->datagram = cm_is_datagram(id);
    binding->reuse_address = id->reuse_address;
    binding->family_only = id->family_only;
    if (binding->local.port == 0)
        cm_ephemeral_range(&binding->first_ephemeral, &binding->last_ephemeral);
    return 0;
}

static int set_flag(struct cm_id *id, int name, bool flag) {
    const bool is_unbound = id->progress == CM_IDLE;
    if (name == RDMA_OPTION_ID_AFONLY) {
        if (!is_unbound && id->progress != CM_BOUND)
            return EINVAL;
        id->chose_family_only = true;
        id->family_only = flag;
    } else {
        // Sharing can be allowed until the id listens, but refused only before it is bound.
        if (flag ? id->progress == CM_LISTENING : !is_unbound)
            return EINVAL;
        id->reuse_address = flag;
    }
    if (is_unbound || id->handle & VW_CM_INCOMING_ID_BIT)
        return 0;
    const struct vw_cm_options_request request = {
        .id = id->handle, .reuse_address = id->reuse_address, .family_only = id->family_only};
    return cm_tell(id, "rdma_set_option", VW_CMD_CM_OPTIONS, &request, sizeof request, false);
}

static int set_id_option(struct cm_id *id, int name, const void *value, size_t size) {
    const bool is_flag = name == RDMA_OPTION_ID_REUSEADDR || name == RDMA_OPTION_ID_AFONLY;
    const bool is_byte = name == RDMA_OPTION_ID_TOS || name == RDMA_OPTION_ID_ACK_TIMEOUT;
    if (!is_flag && !is_byte)
        return ENOSYS;
    if (!value || size != (is_flag ? sizeof(int) : sizeof(uint8_t)))
        return EINVAL;
    if (is_flag) {
        int flag = 0;
        memcpy(&flag, value, sizeof flag);
        return set_flag(id, name, flag != 0);
    }
    const uint8_t byte = *(const uint8_t *)value;
    if (name == RDMA_OPTION_ID_TOS) {
        id->type_of_service = byte;
        return 0;
    }
    if (cm_is_datagram(id) || byte > MAX_ACK_TIMEOUT)
        return EINVAL;
    id->ack_timeout = byte;
    return 0;
}

int rdma_set_option(struct rdma_cm_id *id, int level, int optname, void *optval, size_t optlen) {
    if (level == RDMA_OPTION_ID)
        return cm_result(set_id_option(cm_id_of(id), optname, optval, optlen));
    // Path records come from an InfiniBand subnet manager, and this is an Ethernet port.
    return cm_result(level == RDMA_OPTION_IB && optname == RDMA_OPTION_IB_PATH ? EINVAL : ENOSYS);
}
