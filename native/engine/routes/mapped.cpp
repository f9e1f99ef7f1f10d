#include "engine/routes/mapped.h"

#include <atomic>
#include <cstring>

namespace verbway::mapped {

bool find_target(const Route &route, const vw_packet &request, uint8_t *&bytes) {
    const Serving &serving = *route.serving;
    if (request.type == VW_SEND || request.psn != serving.next_psn ||
        vw_psn_before(request.psn, serving.forwarded_until)) {
        return false;
    }
    const uint32_t status = route.client.status_of(route);
    const uint32_t state = status & VW_STATUS_STATE;
    const vw_key_user user{route.spec.pd, route.spec.qpn, (status & ~VW_STATUS_DIRECT) >> VW_STATUS_ACCESS_SHIFT};
    // The first request in RTR raises an event, and the last chunk with an immediate takes a receive.
    if (!(state == IBV_QPS_RTS || state == IBV_QPS_SQD || (state == IBV_QPS_RTR && serving.established)) ||
        vw_keys_target(&route.client.regions.keys(), user, &request, &bytes) != VW_NO_FAILURE) {
        return false;
    }
    const bool reliable = route.spec.type == IBV_QPT_RC;
    if (request.type != VW_WRITE) {
        return reliable && (request.type == VW_READ || request.payload_bytes == sizeof(vw_operands));
    }
    const bool is_last = request.offset + request.payload_bytes == request.message_bytes;
    return request.payload_bytes == vw_chunk_bytes(&request) &&
           ((request.flags & VW_WITH_IMMEDIATE) == 0 || (reliable && !is_last));
}

uint64_t operate(Serving &serving, const vw_packet &request, const uint8_t *payload, uint8_t *target) {
    vw_operands operands;
    std::memcpy(&operands, payload, sizeof(operands));
    const std::atomic_ref<uint64_t> word(*reinterpret_cast<uint64_t *>(target));
    uint64_t found = operands.compare_add;
    if (request.type == VW_FETCH_ADD) {
        found = word.fetch_add(operands.compare_add);
    } else {
        word.compare_exchange_strong(found, operands.swap);
    }
    serving.results[request.psn % serving.results.size()] = {found, request.psn, true};
    return found;
}

const uint64_t *stamp(Serving &serving, vw_packet &request) {
    serving.established = true;
    request.flags |= VW_SERVED;
    request.served = serving.next_psn;
    if (!vw_psn_before(request.psn, serving.forwarded_until)) {
        serving.forwarded_until = request.psn + 1;
    }
    const Serving::AtomicResult &result = serving.results[request.psn % serving.results.size()];
    if (!vw_is_atomic(request.type) || !result.valid || result.psn != request.psn) {
        return nullptr;
    }
    request.code = 1;
    request.payload_bytes = sizeof(result.value);
    return &result.value;
}

void note_answer(Serving &serving, const vw_packet &answer) {
    const uint32_t until = answer.psn + (answer.type == VW_RESPONSE ? 1 : 0);
    if (answer.type != VW_NAK && vw_psn_before(serving.next_psn, until)) {
        serving.next_psn = until;
    }
}

} // namespace verbway::mapped
