#include "verbs/work.h"

#include "client/connection.h"
#include "verbs/async.h"
#include "verbs/cq.h"
#include "verbs/guard.h"
#include "verbs/qp.h"
#include "verbs/waiting.h"

// Space is handed back at least this often, so that the engine refills the ring while we empty it.
enum { RELEASE_BYTES = 16384 };

static void *at_address(uint64_t address) {
    return (void *)(uintptr_t)address;
}

static struct vw_qp *find_qp(const struct vw_session *session, uint32_t qpn) {
    struct vw_entry *entry = vw_table_find(&session->qps, qpn);
    return entry != NULL ? vw_qp_at(entry) : NULL;
}

// Releasing a record acknowledges it, so its reply goes out first.
static void acknowledge(struct vw_session *session, uint64_t *replies_published) {
    if (session->reply.position != *replies_published) {
        *replies_published = session->reply.position;
        vw_ring_publish(&session->reply);
    }
    vw_ring_release(&session->work);
}

static void wake_engine(struct vw_session *session, uint64_t replies_before) {
    atomic_store_explicit(&session->served_unheard, true, memory_order_relaxed);
    vw_session_wake_engine(session,
                           VW_WAKE_CONSUMED | (session->reply.position != replies_before ? VW_WAKE_PRODUCED : 0));
}

// NULL only if the engine is gone.
static void *reserve_reply(struct vw_session *session, uint32_t size) {
    void *room = vw_ring_reserve(&session->reply, size);
    for (unsigned attempt = 0; VW_UNLIKELY(room == NULL); attempt++) {
        vw_ring_publish(&session->reply);
        vw_session_wake_engine(session, VW_WAKE_PRODUCED);
        if (!vw_session_await_engine(session, attempt)) {
            break;
        }
        room = vw_ring_reserve(&session->reply, size);
    }
    return room;
}

static void commit_reply(struct vw_session *session, struct vw_reply *reply, uint32_t length, bool accessible) {
    reply->length = accessible ? length : 0;
    reply->reserved = 0;
    vw_ring_commit(&session->reply, accessible ? VW_REPLY_DATA : VW_REPLY_FAULT, 0,
                   vw_record_size(sizeof *reply + (accessible ? length : 0)));
}

// Once: a large message faults chunk after chunk.
static void explain_fault(uint64_t address) {
    static atomic_flag explained = ATOMIC_FLAG_INIT;
    if (atomic_flag_test_and_set(&explained)) {
        return;
    }
    vw_explain("registered memory at %p was unmapped or protected while in use; deregister a region "
               "before freeing it",
               at_address(address));
}

static bool fetch(struct vw_session *session, const struct vw_fetch *request) {
    struct vw_reply *reply = reserve_reply(session, vw_record_size(sizeof *reply + request->length));
    if (reply == NULL) {
        return false;
    }
    const struct vw_span *spans = (const struct vw_span *)(request + 1);
    char *to = (char *)(reply + 1);
    bool accessible = true;
    for (uint32_t i = 0; accessible && i < request->span_count; to += spans[i++].length) {
        accessible = vw_guarded_copy(to, at_address(spans[i].address), spans[i].length);
        if (!accessible) {
            explain_fault(spans[i].address);
        }
    }
    commit_reply(session, reply, request->length, accessible);
    return true;
}

static bool report_store_fault(struct vw_session *session, const struct vw_store *store) {
    explain_fault(store->address);
    struct vw_qp *qp = find_qp(session, store->qpn);
    if (qp != NULL) {
        enum vw_poison *poison = store->header.flags & VW_STORE_RESPONSE ? &qp->send_poison : &qp->receive_poison;
        *poison = *poison == VW_UNPOISONED ? VW_POISON_NEXT : *poison;
    }
    struct vw_store_fault *fault = reserve_reply(session, sizeof *fault);
    if (fault == NULL) {
        return false;
    }
    *fault = (struct vw_store_fault){.position = session->work.position, .qpn = store->qpn};
    vw_ring_commit(&session->reply, VW_REPLY_STORE_FAULT, store->header.flags, sizeof *fault);
    vw_ring_publish(&session->reply); // Before the program can see the failure and leave.
    return true;
}

static bool store(struct vw_session *session, const struct vw_store *request) {
    return vw_guarded_copy(at_address(request->address), request + 1, request->length) ||
           report_store_fault(session, request);
}

static bool operate_atomically(struct vw_session *session, const struct vw_atomic *request) {
    struct vw_reply *reply = reserve_reply(session, sizeof *reply + sizeof(uint64_t));
    if (reply == NULL) {
        return false;
    }
    void *target = at_address(request->address);
    uint64_t *original = (uint64_t *)(reply + 1);
    const bool accessible = request->opcode == IBV_WR_ATOMIC_CMP_AND_SWP
                                ? vw_guarded_compare_swap(target, request->compare_add, request->swap, original)
                                : vw_guarded_fetch_add(target, request->compare_add, original);
    if (!accessible) {
        explain_fault(request->address);
    }
    commit_reply(session, reply, sizeof *original, accessible);
    return true;
}

static void complete(struct vw_session *session, const struct vw_completion *completion) {
    struct vw_qp *qp = find_qp(session, completion->qpn);
    if (qp != NULL) {
        vw_cq_add(qp, completion);
    }
}

// Returns false if the engine is gone.
static bool serve_record(struct vw_session *session, uint16_t type, const void *record) {
    session->remote_accesses += type != VW_WORK_COMPLETION;
    switch (type) {
    case VW_WORK_COMPLETION:
        complete(session, record);
        return true;
    case VW_WORK_STORE:
        return store(session, record);
    case VW_WORK_FETCH:
        return fetch(session, record);
    case VW_WORK_ATOMIC:
        return operate_atomically(session, record);
    case VW_WORK_EVENT:
        vw_async_deliver(session, record);
        return true;
    default:
        return false;
    }
}

bool vw_work_serve(struct vw_session *session) {
    struct vw_ring *work = &session->work;
    if (vw_session_failed(session) || !vw_ring_refresh_produced(work) || work->position == work->peer) {
        return false;
    }
    const uint64_t replies_before = session->reply.position;
    uint64_t replies_published = replies_before;
    uint64_t bytes_at_release = work->position + replies_published;
    struct vw_record header;
    enum vw_peek next;
    while ((next = vw_ring_peek(work, &header)) == VW_PEEK_RECORD) {
        if (work->peer - work->position > VW_PREFETCH_BYTES) {
            __builtin_prefetch(vw_ring_at(work, work->position + VW_PREFETCH_BYTES));
        }
        __atomic_store_n(&session->shared->work_begun, work->position + header.size, __ATOMIC_RELAXED);
        if (!serve_record(session, header.type, vw_ring_at(work, work->position))) {
            break;
        }
        vw_ring_consume(work, &header);
        const uint64_t bytes = work->position + session->reply.position;
        if (bytes - bytes_at_release >= RELEASE_BYTES && work->position != work->peer) {
            bytes_at_release = bytes;
            acknowledge(session, &replies_published);
            // An engine on this CPU would only interrupt the batch.
            if (!vw_shares_cpu_with_engine(session)) {
                wake_engine(session, replies_before);
            }
        }
    }
    acknowledge(session, &replies_published);
    wake_engine(session, replies_before);
    if (next != VW_PEEK_EMPTY) {
        vw_connection_mark_lost();
    }
    return next == VW_PEEK_EMPTY;
}
