/* A queue of what a reply has said. Neighbouring parts of one kind join, and once it has been emptied it
 * reuses its memory. */
#pragma once

#include "base/str.h"

typedef enum EventKind { EVENT_NONE, EVENT_REASONING, EVENT_TEXT, EVENT_CALL, EVENT_ARGUMENTS } EventKind;

/* A zeroed Events is empty. */
typedef struct Events {
    Buffer records;
    size_t first, last; /* the offsets of the oldest record and the newest */
} Events;

void events_add(Events *events, EventKind kind, Str text);
/* Removes the oldest, or gives EVENT_NONE. The text ends in NUL, and lasts until the next events_add. */
EventKind events_take(Events *events, Str *text);

static inline bool events_waiting(const Events *events) {
    return events->first < events->records.size;
}

static inline void events_clear(Events *events) {
    events->first = events->records.size;
}
