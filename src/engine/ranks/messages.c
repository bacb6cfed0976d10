#include "engine/ranks/messages.h"

void ranks_announce(const weir_ranks *r, void *bytes, size_t size) {
    if (r->rank) r->receive(r->user, 0, bytes, size);
    for (uint32_t to = 1; !r->rank && to < r->count; to++) r->send(r->user, to, bytes, size);
}

void ranks_exchange(const weir_ranks *r, void *all, size_t item_size) {
    if (r->rank) r->send(r->user, 0, (char *)all + r->rank * item_size, item_size);
    for (uint32_t from = 1; !r->rank && from < r->count; from++)
        r->receive(r->user, from, (char *)all + from * item_size, item_size);
    ranks_announce(r, all, r->count * item_size);
}

bool ranks_collect(const weir_ranks *r, bool ok, Error *error) {
    Error theirs = {ERROR_NONE};
    if (r->rank) r->send(r->user, 0, ok ? &theirs : error, sizeof theirs);
    for (uint32_t from = 1; !r->rank && from < r->count; from++) {
        r->receive(r->user, from, &theirs, sizeof theirs);
        if (!ok || !theirs.code) continue;
        *error = theirs;
        ok = fail_context(error, "rank %u", from);
    }
    return ok;
}

bool ranks_agree(const weir_ranks *r, bool ok, Error *error) {
    Error outcome = ranks_collect(r, ok, error) ? (Error){ERROR_NONE} : *error;
    ranks_announce(r, &outcome, sizeof outcome);
    if (outcome.code) *error = outcome;
    return !outcome.code;
}
