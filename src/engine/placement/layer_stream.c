#include "engine/placement/layer_stream.h"

#include "engine/placement/records.h"

#define NO_LAYER UINT32_MAX

typedef struct Layer {
    const Matrix **matrices; /* NULL unless it is streamed */
    uint32_t count;
    uint32_t next; /* the streamed layer after it, going round */
} Layer;

struct LayerStream {
    Device *device;
    Readers *readers;
    Layer *layers;
    uint64_t frame_bytes;
    uint32_t holds[LAYER_FRAMES];
    Load loads[LAYER_FRAMES];
};

static bool list_layers(LayerStream *s, const Program *program, const DeviceConfig *config, Arena *arena) {
    const Matrix **matrices = ARENA_NEW(arena, const Matrix *, program->op_count);
    if (!matrices || !(s->layers = ARENA_NEW(arena, Layer, program->layers))) return false;
    for (const Op *op = program->ops; op < program->ops + program->op_count; op++) {
        if (op->kind != OP_PROJECT || !layer_is_streamed(program, config, op->layer)) continue;
        Layer *layer = &s->layers[op->layer];
        if (layer->count++ == 0) layer->matrices = matrices;
        *matrices++ = &op->project.matrix;
    }
    for (uint32_t i = 0; i < program->layers; i++) {
        uint32_t *next = &s->layers[i].next;
        for (*next = i; s->layers[i].matrices && !s->layers[ *next = (*next + 1) % program->layers].matrices;)
            continue;
    }
    return true;
}

LayerStream *layer_stream_open(const Program *program, const Plan *plan, Device *device, Readers *readers,
                               Arena *arena, Error *error) {
    LayerStream *s = ARENA_NEW(arena, LayerStream, 1);
    if (s) *s = (LayerStream){device, readers, NULL, plan->layer_frame_bytes, {NO_LAYER, NO_LAYER}};
    return s && list_layers(s, program, &plan->config, arena) ? s : ((void)fail_memory(error), NULL);
}

static void wait_for(LayerStream *s, uint32_t frame) {
    readers_find_over(s->readers, &(Load *){&s->loads[frame]}, 1, true);
}

static void fill(LayerStream *s, uint32_t frame, uint32_t layer) {
    readers_drop(s->readers, &s->loads[frame]);
    wait_for(s, frame);
    s->holds[frame] = layer;
    s->loads[frame] = (Load){s->layers[layer].matrices, s->layers[layer].count, frame * s->frame_bytes};
    readers_start(s->readers, &s->loads[frame], false);
}

static bool await_layer(LayerStream *s, uint32_t frame) {
    readers_hurry(s->readers, &s->loads[frame]);
    wait_for(s, frame);
    return !s->loads[frame].failed;
}

bool layer_stream_enter(LayerStream *s, uint32_t layer, Error *error) {
    if (!s->layers[layer].matrices) return true;
    uint32_t frame = s->holds[1] == layer;
    /* A read ahead may have failed long ago, in another request's time. */
    if (s->holds[frame] != layer || !await_layer(s, frame)) fill(s, frame, layer);
    if (s->holds[!frame] != s->layers[layer].next) fill(s, !frame, s->layers[layer].next);
    if (!await_layer(s, frame)) return *error = s->loads[frame].error, false;
    s->device->api->map_layer(s->device, layer, s->loads[frame].offset);
    return true;
}

void layer_stream_leave(LayerStream *s, uint32_t layer) {
    if (s->layers[layer].matrices) fill(s, s->holds[1] == layer, s->layers[s->layers[layer].next].next);
}
