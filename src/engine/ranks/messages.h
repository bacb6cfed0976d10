/* What ranks say to each other. They are one build on one kind of machine, so structs cross as they are. */
#pragma once

#include "base/error.h"
#include "weir.h"

/* Rank 0 sends these to all. Their layout and the first two kinds never change, so any versions can meet. */
typedef enum OrderKind {
    ORDER_LEAVE,
    ORDER_OPEN,
    ORDER_CLOSE,
    ORDER_STEP,
    ORDER_COPY,
    ORDER_SAVE,
    ORDER_LOAD
} OrderKind;

typedef struct Order {
    uint32_t kind, state, unit, from;
    uint64_t bytes; /* of the step that follows */
} Order;

/* From rank 0 to the others. */
void ranks_announce(const weir_ranks *ranks, void *bytes, size_t size);
/* `all` has an item for each rank, of which each has filled in its own. */
void ranks_exchange(const weir_ranks *ranks, void *all, size_t item_size);
/* Takes each rank's outcome, and gives rank 0 the first failure. */
bool ranks_collect(const weir_ranks *ranks, bool ok, Error *error);
/* The same, for every rank. */
bool ranks_agree(const weir_ranks *ranks, bool ok, Error *error);
