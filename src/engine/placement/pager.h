/* A device with its weights where the plan puts them. Its steps are never pending: it fetches what they need.
 */
#pragma once

#include "engine/placement/plan.h"

typedef struct Pager Pager;

/* `model` and `plan` outlive it. */
Pager *pager_open(Model *model, const Plan *plan, Error *error);
/* One that gives its steps to `device`, which runs them on `inner` and elsewhere. It owns both, even if it
 * fails. */
Pager *pager_around(Pager *inner, Device *device, Error *error);
void pager_close(Pager *pager);

/* For reading a step's results, and for moving state between steps. */
Device *pager_device(const Pager *pager);

/* As the device's calls of these names. After a failure, the next step starts afresh. */
bool pager_begin(Pager *pager, const Step *step, Error *error);
bool pager_run(Pager *pager, uint32_t end_layer, Error *error);
bool pager_finish(Pager *pager, Error *error);
/* All three, for a step in one segment. */
bool pager_step(Pager *pager, const Step *step, Error *error);

/* The device's `follow`, which takes a model that is all resident. */
bool pager_can_follow(const Pager *pager);
bool pager_follow(Pager *pager, const Step *next, const Draw *draws, int32_t *tokens, Error *error);

/* A STEP_REPLAY, which needs no weights. It may still be in flight on return. */
bool pager_replay(Pager *pager, const Step *step, Error *error);

/* Since loading. */
typedef struct PagerCounts {
    uint64_t expert_hits, expert_misses; /* in the fastest tier */
    uint64_t disk_bytes;
} PagerCounts;

PagerCounts pager_counts(const Pager *pager);
