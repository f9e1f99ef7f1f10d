// One-sided requests on `mapped` memory, which the switch carries out itself: with one copy, and whether or not the
// target process is running. It takes only a request that is next in order and passes the transport's checks. The
// library's responder gets all others, and so all refusals and duplicates.
#pragma once

#include "engine/routes/route.h"

namespace verbway::mapped {

// Whether the switch may serve this request for `route`, and on which bytes.
bool find_target(const Route &route, const vw_packet &request, uint8_t *&bytes);

// Runs an atomic, and returns what it found.
uint64_t operate(Serving &serving, const vw_packet &request, const uint8_t *payload, uint8_t *target);

// For a request that goes to the library: says how far the switch has served. Returns the result to put in place of the
// operands, if it is an atomic that the switch has run.
const uint64_t *stamp(Serving &serving, vw_packet &request);

// For an answer from the library.
void note_answer(Serving &serving, const vw_packet &answer);

} // namespace verbway::mapped
