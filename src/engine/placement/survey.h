/* Every route's answer for one model, on this machine as it is now. */
#pragma once

#include "engine/placement/plan.h"

/* Why a route says no. docs/planning.md lists the names. */
typedef enum Refusal {
    REFUSAL_NONE,
    REFUSAL_BUDGET,
    REFUSAL_NO_DEVICE,
    REFUSAL_UNSUPPORTED,
    REFUSAL_EXCLUDED,
    REFUSAL_NO_EXPERTS,
    REFUSAL_NOT_NEEDED,
    REFUSAL_COUNT
} Refusal;

typedef struct Verdict {
    Refusal refusal;
    Error why;  /* of a refusal */
    Tier lacks; /* with REFUSAL_BUDGET, the memory that `why.need_bytes` is of */
    Plan plan;  /* with REFUSAL_BUDGET, the leanest */
} Verdict;

/* A device that routes can run on. */
typedef struct Venue {
    const DeviceApi *api;
    DeviceInfo info;
    Refusal refusal; /* of all its routes */
    Error why;
    DeviceNeeds needs;
    uint32_t measured_rows; /* the `max_rows` that `needs` is for */
} Venue;

typedef struct Survey {
    const Model *model;
    const weir_model_options *options;
    Companions companions;
    Venue gpu, cpu;
    uint64_t free_ram;
    uint64_t budgets[TIER_DISK];
    Verdict routes[ROUTE_COUNT];
    const Plan *chosen; /* NULL if every route says no */
} Survey;

/* Fails only for bad options, or for want of memory. */
bool survey_make(const Model *model, Companions companions, const weir_model_options *options, Survey *survey,
                 Error *error);
/* Sets the error for a survey that chose nothing, and returns false. */
bool survey_fail(const Survey *survey, Error *error);

/* Other models in this process count with all that they may yet touch. `bytes` is negative at closing. */
void survey_note_promise(int64_t bytes);

/* routes.c: fills in `routes[route]`, once the device's earlier routes are. Fails only for want of memory. */
bool route_judge(Survey *survey, Route route, Error *error);
