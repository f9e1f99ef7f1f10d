// How a program of checked traffic talks to the Traffic class of index.ts.
#pragma once
#include "peer.h"

// Prints `cards`, and replaces them with the other end's.
void trade_cards(void *cards, size_t length);
bool is_told_to_stop(void);
// The next completion. An error is reported, and ends the process.
struct ibv_wc completed(const struct peer *peer);
void report(uint64_t rounds, uint64_t bytes);
void conclude(uint64_t rounds, bool is_requester);
