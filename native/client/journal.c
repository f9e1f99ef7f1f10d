#include "client/journal.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "abi/commands.h"

// What a command does to an object. One that creates has the handle first in its reply, and the others first in their
// request. A posted command with no row is sent again if it may not have been served, so serving it twice must be safe.
enum role { NO_ROLE, CREATES, DESTROYS, CLOSES_CONTEXT, ROUTES, ATTACHES, DETACHES };

static const uint8_t roles[] = {
    [VW_CMD_OPEN_CONTEXT] = CREATES,      [VW_CMD_CLOSE_CONTEXT] = CLOSES_CONTEXT,
    [VW_CMD_ALLOC_PD] = CREATES,          [VW_CMD_DEALLOC_PD] = DESTROYS,
    [VW_CMD_ALLOC_MW] = CREATES,          [VW_CMD_DEALLOC_MW] = DESTROYS,
    [VW_CMD_CREATE_CQ] = CREATES,         [VW_CMD_DESTROY_CQ] = DESTROYS,
    [VW_CMD_CREATE_SRQ] = CREATES,        [VW_CMD_DESTROY_SRQ] = DESTROYS,
    [VW_CMD_CREATE_QP] = CREATES,         [VW_CMD_DESTROY_QP] = DESTROYS,
    [VW_CMD_CREATE_AH] = CREATES,         [VW_CMD_DESTROY_AH] = DESTROYS,
    [VW_CMD_ATTACH_MULTICAST] = ATTACHES, [VW_CMD_DETACH_MULTICAST] = DETACHES,
    [VW_CMD_OPEN_XRCD] = CREATES,         [VW_CMD_CLOSE_XRCD] = DESTROYS,
    [VW_CMD_OPEN_XRC_TARGET] = CREATES,   [VW_CMD_CLOSE_XRC_TARGET] = DESTROYS,
    [VW_CMD_CREATE_XRC_SRQ] = CREATES,    [VW_CMD_MODIFY_QP] = ROUTES,
};

struct entry {
    struct entry *next;
    uint16_t command;
    uint16_t size;
    uint8_t request[];
};

struct object {
    uint32_t handle;
    uint32_t context;
    struct entry *entries; // Its creation first. NULL once it is destroyed.
};

// Handles only rise, so the objects are in their order, and each comes after those that it uses.
static struct journal {
    struct object *objects;
    size_t count;
    size_t room;
    size_t destroyed;
    struct entry *unsettled;
    bool is_incomplete;
} journal;

static uint32_t handle_in(const void *bytes) {
    uint32_t handle;
    memcpy(&handle, bytes, sizeof handle);
    return handle;
}

static void append(struct entry **link, const struct vw_call *call) {
    while (*link != NULL) {
        link = &(*link)->next;
    }
    *link = malloc(sizeof **link + call->request_size);
    if (*link == NULL) {
        journal.is_incomplete = true;
        return;
    }
    **link = (struct entry){.command = (uint16_t)call->command, .size = (uint16_t)call->request_size};
    memcpy((*link)->request, call->request, call->request_size);
}

static void remove_at(struct entry **link) {
    struct entry *entry = *link;
    *link = entry->next;
    free(entry);
}

static void remove_all(struct entry **link) {
    while (*link != NULL) {
        remove_at(link);
    }
}

// With `like`, only an entry that has its request.
static void remove_first(struct entry **link, enum role role, const struct vw_call *like) {
    while (*link != NULL && (roles[(*link)->command] != role ||
                             (like != NULL && memcmp((*link)->request, like->request, (*link)->size) != 0))) {
        link = &(*link)->next;
    }
    if (*link != NULL) {
        remove_at(link);
    }
}

static int compare_handles(const void *handle, const void *object) {
    const uint32_t wanted = *(const uint32_t *)handle;
    const uint32_t found = ((const struct object *)object)->handle;
    return (wanted > found) - (wanted < found);
}

static struct object *find(uint32_t handle) {
    struct object *object =
        journal.count != 0 ? bsearch(&handle, journal.objects, journal.count, sizeof *object, compare_handles) : NULL;
    return object != NULL && object->entries != NULL ? object : NULL;
}

static void compact(void) {
    size_t kept = 0;
    for (size_t index = 0; index < journal.count; index++) {
        if (journal.objects[index].entries != NULL) {
            journal.objects[kept++] = journal.objects[index];
        }
    }
    journal.count = kept;
    journal.destroyed = 0;
}

static void create(const struct vw_call *call, uint32_t context) {
    if (journal.destroyed > journal.count / 2) {
        compact();
    }
    if (journal.count == journal.room) {
        struct object *objects = realloc(journal.objects, (2 * journal.room + 16) * sizeof *objects);
        if (objects == NULL) {
            journal.is_incomplete = true;
            return;
        }
        journal.objects = objects;
        journal.room = 2 * journal.room + 16;
    }
    struct object *object = &journal.objects[journal.count++];
    *object = (struct object){.handle = handle_in(call->response), .context = context};
    append(&object->entries, call);
}

static void destroy(struct object *object) {
    journal.destroyed += object->entries != NULL;
    remove_all(&object->entries);
}

static void close_context(uint32_t context) {
    for (size_t index = 0; index < journal.count; index++) {
        if (journal.objects[index].context == context || journal.objects[index].handle == context) {
            destroy(&journal.objects[index]);
        }
    }
}

// For a QP that can outlive its router, each of these commands gives it a route or takes that away.
static void route(struct object *qp, const struct vw_call *call) {
    enum { RESET = 0 };
    remove_first(&qp->entries, ROUTES, NULL);
    if (((const struct vw_modify_qp_request *)call->request)->attr.qp_state != RESET) {
        append(&qp->entries, call);
    }
}

static void amend(struct object *object, enum role role, const struct vw_call *call) {
    if (role == DESTROYS) {
        destroy(object);
    } else if (role == ROUTES) {
        route(object, call);
    } else {
        remove_first(&object->entries, ATTACHES, call);
    }
    if (role == ATTACHES) {
        append(&object->entries, call);
    }
}

void vw_journal_note(const struct vw_call *call, uint32_t context, bool was_posted) {
    const enum role role = call->command < sizeof roles ? roles[call->command] : NO_ROLE;
    if (role == CREATES) {
        create(call, context);
    } else if (role == CLOSES_CONTEXT) {
        close_context(context);
    } else if (role != NO_ROLE) {
        struct object *object = find(handle_in(call->request));
        if (object != NULL) {
            amend(object, role, call);
        }
    } else if (was_posted) {
        append(&journal.unsettled, call);
    }
}

void vw_journal_settle(void) {
    remove_all(&journal.unsettled);
}

struct batch {
    struct vw_declare_request request;
    int (*send)(struct vw_call *);
    int error;
};

static void send_batch(struct batch *batch) {
    if (batch->error == 0 && batch->request.length != 0) {
        batch->error = batch->send(&(struct vw_call){.command = VW_CMD_DECLARE,
                                                     .request = &batch->request,
                                                     .request_size = sizeof batch->request,
                                                     .verb = "returning to the router"});
    }
    batch->request.length = 0;
}

static void add_to_batch(struct batch *batch, const struct object *object) {
    struct vw_declare_request *request = &batch->request;
    for (const struct entry *entry = object->entries; entry != NULL; entry = entry->next) {
        const struct vw_declaration declaration = {.command = entry->command,
                                                   .request_bytes = entry->size,
                                                   .context = object->context,
                                                   .handle = entry == object->entries ? object->handle : 0};
        if (request->length + sizeof declaration + entry->size > sizeof request->declarations) {
            send_batch(batch);
        }
        memcpy(request->declarations + request->length, &declaration, sizeof declaration);
        memcpy(request->declarations + request->length + sizeof declaration, entry->request, entry->size);
        request->length += sizeof declaration + entry->size;
    }
}

int vw_journal_replay(int (*send)(struct vw_call *)) {
    if (journal.is_incomplete) {
        return ENOMEM;
    }
    compact(); // The next router gives out the handles above the highest that is left.
    struct batch batch = {.send = send};
    for (size_t index = 0; index < journal.count; index++) {
        add_to_batch(&batch, &journal.objects[index]);
    }
    add_to_batch(&batch, &(struct object){.entries = journal.unsettled});
    send_batch(&batch);
    return batch.error;
}

void vw_journal_clear(void) {
    for (size_t index = 0; index < journal.count; index++) {
        destroy(&journal.objects[index]);
    }
    vw_journal_settle();
    free(journal.objects);
    vw_journal_disown();
}

void vw_journal_disown(void) {
    journal = (struct journal){0};
}
