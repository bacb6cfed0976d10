/* Streamed layers take turns in two frames at the start of the pool: one is read while the other is used. The
 * reading runs on into the next step's first layers. */
#pragma once

#include "engine/placement/plan.h"
#include "tier/readers.h"

typedef struct LayerStream LayerStream;

/* It lives in `arena`, which must outlive `readers`. */
LayerStream *layer_stream_open(const Program *program, const Plan *plan, Device *device, Readers *readers,
                               Arena *arena, Error *error);

/* Around each layer of a step, streamed or not. A step may be dropped anywhere. */
bool layer_stream_enter(LayerStream *stream, uint32_t layer, Error *error);
void layer_stream_leave(LayerStream *stream, uint32_t layer);
