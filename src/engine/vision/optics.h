/* Finds the towers that go with a model, and reads their outlines. */
#pragma once

#include "engine/placement/plan.h"
#include "models/towers/tower.h"
#include "weir.h"

/* The bounds on the default for media in flight. The upper is enough for a phone's 48 megapixels. */
enum { LEAST_MEDIA_BYTES = 16 << 20, MOST_MEDIA_BYTES = 640 << 20 };

typedef struct Optics {
    const Checkpoint *source;    /* the model's own or `projector` */
    Error absences[SENSE_COUNT]; /* why it lacks each */
    Checkpoint *projector;
    Tower outlines[SENSE_COUNT];
    uint32_t asked_tokens;

    /* Where they would run: on the CPU, until a plan has found them room on a GPU. */
    const DeviceApi *api;
    const char *variant;
    uint32_t card, threads;
    TowerBytes bytes; /* for their weights and for encoding the largest inputs */
} Optics;

static inline bool optics_has(const Optics *optics, Sense sense) {
    return optics->outlines[sense].stage_count > 0;
}

/* Whether the options insist on a tower. Otherwise the text model goes without one that is broken or has no
 * room. */
static inline bool optics_wanted(const weir_model_options *options) {
    return options->vision || options->mmproj;
}

/* `name` is what the model was asked for by. With `download`, an mmproj file that its repository has and the
 * store lacks is fetched. Call optics_close even after a failure. */
bool optics_open(Optics *optics, const char *name, const Checkpoint *checkpoint, const Model *model,
                 const weir_model_options *options, bool download, Error *error);
/* Goes without that tower, for this reason. */
void optics_give_up(Optics *optics, Sense sense, const Error *why);
void optics_follow(Optics *optics, const Plan *plan);
void optics_close(Optics *optics);
