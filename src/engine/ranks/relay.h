/* Runs steps, and moves state, on every rank's share at once. */
#pragma once

#include "engine/placement/pager.h"
#include "engine/ranks/division.h"

typedef struct Relay Relay;

/* Every rank calls this together, with its own share's pager, or with NULL and the reason that it has none.
 * They all succeed or all fail. */
Relay *relay_open(const weir_ranks *ranks, const Share *share, const Model *model, const Plan *plan,
                  Pager *pager, Error *error);
/* On rank 0, a device for the whole model. A unit of its state is each rank's in turn. Closing it ends the
 * others' service, and frees the relay. */
Device *relay_device(Relay *relay);
/* On the others: serves until then, and frees the relay. */
void relay_serve(Relay *relay);
