#include "engine/ranks/relay.h"

#include "base/size.h"
#include "engine/ranks/messages.h"
#include "engine/ranks/pieces.h"

/* A piece's activations. If it has failed they mean nothing, and an Error follows. */
typedef struct Parcel {
    uint32_t failed;
    float values[];
} Parcel;

struct Relay {
    Device device;
    DeviceApi api;
    const weir_ranks *ranks;
    const Share *share;
    Pager *pager;
    Device *own;
    uint32_t input_width;
    uint64_t state_bytes[MOST_RANKS][STATE_KINDS];
    Pieces pieces;
    Parcel *in, *out;
    Buffer wire; /* a step, or a unit of state */
    Arena arena;
};

static bool shares_channels(const Relay *r) {
    return !r->share->in_width && !r->share->out;
}

static size_t parcel_bytes(size_t rows, size_t width) {
    return sizeof(Parcel) + rows * width * sizeof(float);
}

static bool take_parcel(Relay *r, Step *step, Error *error) {
    const weir_ranks *ranks = r->ranks;
    uint32_t from = (ranks->rank + ranks->count - 1) % ranks->count;
    ranks->receive(ranks->user, from, r->in, parcel_bytes(step->rows, r->share->in_width));
    if (r->in->failed) ranks->receive(ranks->user, from, error, sizeof *error);
    step->embeddings = r->in->values;
    step->embedding_count = step->rows;
    step->embedding_stride = 0;
    return !r->in->failed;
}

static void give_parcel(Relay *r, uint32_t rows, const Error *failure) {
    const weir_ranks *ranks = r->ranks;
    uint32_t to = (ranks->rank + 1) % ranks->count;
    r->out->failed = failure != NULL;
    ranks->send(ranks->user, to, r->out, parcel_bytes(rows, value_width(&r->share->program, r->share->out)));
    if (failure) ranks->send(ranks->user, to, failure, sizeof *failure);
}

static bool run_piece(Relay *r, Step *step, Error *error) {
    ValueId out = r->share->out;
    if (r->ranks->rank) step->selected_count = 0;
    if (pager_step(r->pager, step, error) &&
        (!out || r->own->api->read(r->own, out, 0, step->rows, r->out->values, error)))
        return true;
    error_add_context(error, "rank %u", r->ranks->rank);
    /* The others wait in a sum that will never be made. */
    if (shares_channels(r)) r->ranks->abandon(r->ranks->user, error->message);
    return false;
}

/* After a failure the parcels still go round, so that the ranks stay in step. */
static bool run_step(Relay *r, const Step *whole, Error *error) {
    if (whole->kind == STEP_REPLAY)
        return ranks_collect(r->ranks, pager_replay(r->pager, whole, error), error);
    bool ok = true;
    for (pieces_start(&r->pieces, whole, shares_channels(r) ? 1 : r->ranks->count);
         pieces_next(&r->pieces);) {
        Step *step = &r->pieces.step;
        if (r->share->in_width && !take_parcel(r, step, error)) ok = false;
        ok = ok && run_piece(r, step, error);
        if (r->share->out) give_parcel(r, step->rows, ok ? NULL : error);
    }
    return ok;
}

/* Each rank's part of an order about state. Rank 0's `bytes` are the whole unit. */
static bool move_state(Relay *r, Order order, char *bytes, Error *error) {
    const weir_ranks *ranks = r->ranks;
    const DeviceApi *api = r->own->api;
    uint64_t own = r->state_bytes[ranks->rank][order.state], at = own;
    bool loads = order.kind == ORDER_LOAD, saves = order.kind == ORDER_SAVE;
    if (ranks->rank && loads) ranks->receive(ranks->user, 0, bytes, own);
    bool ok = !own || (loads   ? api->load_state(r->own, order.state, order.unit, bytes, error)
                       : saves ? api->save_state(r->own, order.state, order.unit, bytes, error)
                               : api->copy_state(r->own, order.state, order.unit, order.from, error));
    if (ranks->rank && saves) ranks->send(ranks->user, 0, bytes, own);
    for (uint32_t other = 1; !ranks->rank && other < ranks->count;
         at += r->state_bytes[other++][order.state]) {
        if (loads) ranks->send(ranks->user, other, bytes + at, r->state_bytes[other][order.state]);
        if (saves) ranks->receive(ranks->user, other, bytes + at, r->state_bytes[other][order.state]);
    }
    return ranks_collect(ranks, ok, error);
}

static void relay_free(Relay *r) {
    if (!r) return;
    buffer_free(&r->wire);
    arena_free(&r->arena);
    mem_free(r);
}

void relay_serve(Relay *r) {
    for (Order order; ranks_announce(r->ranks, &order, sizeof order), order.kind != ORDER_CLOSE;) {
        Error reported;
        if (order.kind == ORDER_STEP) {
            ranks_announce(r->ranks, r->wire.data, order.bytes);
            run_step(r, step_unpack(&r->wire), &reported);
        } else {
            move_state(r, order, r->wire.data, &reported);
        }
    }
    relay_free(r);
}

/* The other ranks cannot be stopped half way, so the whole step runs here. */
static bool relay_begin(Device *device, const Step *step, Error *error) {
    Relay *r = (Relay *)device;
    if (step->kind == STEP_DRAFT) return pager_step(r->pager, step, error);
    Step sized = *step;
    sized.embedding_stride = MAX(step->embedding_stride, r->input_width);
    step_pack(&sized, &r->wire);
    ranks_announce(r->ranks, &(Order){ORDER_STEP, .bytes = r->wire.size}, sizeof(Order));
    ranks_announce(r->ranks, r->wire.data, r->wire.size);
    return run_step(r, step, error);
}

static RunStatus relay_run(Device *device, uint32_t end_layer, MissingExperts *missing, Error *error) {
    (void)device, (void)end_layer, (void)missing, (void)error;
    return RUN_DONE;
}

static bool relay_finish(Device *device, Error *error) {
    (void)device, (void)error;
    return true;
}

static bool relay_read(Device *device, ValueId value, uint32_t first_row, uint32_t rows, void *out,
                       Error *error) {
    Device *own = ((Relay *)device)->own;
    return own->api->read(own, value, first_row, rows, out, error);
}

static uint64_t relay_state_bytes(const Device *device, StateKind kind) {
    const Relay *r = (const Relay *)device;
    uint64_t bytes = 0;
    for (uint32_t rank = 0; rank < r->ranks->count; rank++) bytes += r->state_bytes[rank][kind];
    return bytes;
}

static bool order_state(Device *device, Order order, void *bytes, Error *error) {
    ranks_announce(((Relay *)device)->ranks, &order, sizeof order);
    return move_state((Relay *)device, order, bytes, error);
}

static bool relay_copy_state(Device *device, StateKind kind, uint32_t to, uint32_t from, Error *error) {
    return order_state(device, (Order){ORDER_COPY, kind, to, from}, NULL, error);
}

static bool relay_save_state(Device *device, StateKind kind, uint32_t unit, void *out, Error *error) {
    return order_state(device, (Order){ORDER_SAVE, kind, unit}, out, error);
}

static bool relay_load_state(Device *device, StateKind kind, uint32_t unit, const void *bytes, Error *error) {
    return order_state(device, (Order){ORDER_LOAD, kind, unit}, (void *)bytes, error);
}

static void relay_close(Device *device) {
    ranks_announce(((Relay *)device)->ranks, &(Order){ORDER_CLOSE}, sizeof(Order));
    relay_free((Relay *)device);
}

Device *relay_device(Relay *r) {
    r->api = (DeviceApi){.abi = DEVICE_ABI,
                         .name = "split",
                         .close = relay_close,
                         .begin = relay_begin,
                         .run = relay_run,
                         .finish = relay_finish,
                         .read = relay_read,
                         .state_bytes = relay_state_bytes,
                         .copy_state = relay_copy_state,
                         .save_state = relay_save_state,
                         .load_state = relay_load_state};
    r->device.api = &r->api;
    return &r->device;
}

static bool make_room(Relay *r, const DeviceConfig *config) {
    const Share *share = r->share;
    uint64_t bytes = step_most_bytes(config) + parcel_bytes(config->max_rows, r->input_width);
    for (StateKind kind = 0; kind < STATE_KINDS; kind++) {
        r->state_bytes[r->ranks->rank][kind] = r->own->api->state_bytes(r->own, kind);
        if (r->ranks->rank) bytes = MAX(bytes, r->state_bytes[r->ranks->rank][kind]);
    }
    r->in = arena_alloc(&r->arena, 1, parcel_bytes(config->max_rows, share->in_width));
    r->out =
        arena_alloc(&r->arena, 1, parcel_bytes(config->max_rows, value_width(&share->program, share->out)));
    return r->in && r->out && buffer_extend(&r->wire, bytes) && pieces_open(&r->pieces, config, &r->arena);
}

Relay *relay_open(const weir_ranks *ranks, const Share *share, const Model *model, const Plan *plan,
                  Pager *pager, Error *error) {
    Relay *r = pager ? mem_alloc(1, sizeof *r) : NULL;
    if (r) *r = (Relay){.ranks = ranks, share, pager, pager_device(pager), model_input_width(model)};
    bool ok = pager && ((r && make_room(r, &plan->config)) || fail_memory(error));
    if (!ranks_agree(ranks, ok, error) || !r) return relay_free(r), NULL;
    ranks_exchange(ranks, r->state_bytes, sizeof *r->state_bytes);
    return r;
}
