// Tells the router which pages stand behind a range.
#ifndef VERBWAY_MEMORY_MAPPED_EXTENTS_H
#define VERBWAY_MEMORY_MAPPED_EXTENTS_H

#include "abi/commands.h"
#include "client/client.h"

// Afterwards `request->backing` names all that has been sent. Both return 0 or an errno.
static inline int vw_send_extents(struct vw_add_extents_request *request) {
    struct vw_add_extents_reply reply;
    int error = vw_client_command("ibv_reg_mr", VW_CMD_ADD_EXTENTS, request, sizeof *request, &reply, sizeof reply);
    *request = (struct vw_add_extents_request){.backing = reply.backing};
    return error;
}

static inline int vw_add_extent(struct vw_add_extents_request *request, struct vw_extent extent) {
    struct vw_extent *last = request->count ? &request->extents[request->count - 1] : NULL;
    if (last && last->arena == extent.arena && last->first_page + last->pages == extent.first_page) {
        last->pages += extent.pages;
        return 0;
    }
    int error = request->count == VW_EXTENTS_PER_COMMAND ? vw_send_extents(request) : 0;
    request->extents[request->count++] = extent;
    return error;
}

#endif
