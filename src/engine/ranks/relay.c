#include "engine/ranks/relay.h"

#include "base/size.h"
#include "engine/ranks/local.h"
#include "engine/ranks/messages.h"
#include "engine/ranks/pieces.h"

enum { LEAST_GPU_PIECE = 1024 }; /* rows */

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
    uint32_t least_piece;
    bool joined; /* the GPUs make their sums among themselves */
    size_t parcel_room[2];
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
    bool begun = pager_begin(r->pager, step, error);
    /* Nothing stops a GPU that waits for another, and a resident model's step can only fail as it begins. */
    if (r->joined && !ranks_agree(r->ranks, begun, error)) return false;
    if (begun && pager_run(r->pager, step_end_layer(&r->share->program, step), error) &&
        pager_finish(r->pager, error) &&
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
    for (pieces_start(&r->pieces, whole, shares_channels(r) ? 1 : r->ranks->count, r->least_piece);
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

static void pin_parcels(const Relay *r, bool pinned) {
    Parcel *parcels[] = {r->in, r->out};
    for (size_t i = 0; r->own->api->pin && i < COUNT_OF(parcels); i++)
        if (parcels[i]) r->own->api->pin(parcels[i], r->parcel_room[i], pinned);
}

static void relay_free(Relay *r) {
    if (!r) return;
    pin_parcels(r, false);
    mem_unmap(r->in, r->parcel_room[0]);
    mem_unmap(r->out, r->parcel_room[1]);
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
    if (!ranks_are_intact(r->ranks, error)) return false;
    Step sized = *step;
    sized.embedding_stride = MAX(step->embedding_stride, r->input_width);
    step_pack(&sized, &r->wire);
    ranks_announce(r->ranks, &(Order){ORDER_STEP, .bytes = r->wire.size}, sizeof(Order));
    ranks_announce(r->ranks, r->wire.data, r->wire.size);
    return run_step(r, step, error) && ranks_are_intact(r->ranks, error);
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
    r->parcel_room[0] = round_up(parcel_bytes(config->max_rows, share->in_width), DIRECT_ALIGNMENT);
    r->parcel_room[1] =
        round_up(parcel_bytes(config->max_rows, value_width(&share->program, share->out)), DIRECT_ALIGNMENT);
    r->in = mem_map(r->parcel_room[0], false);
    r->out = mem_map(r->parcel_room[1], false);
    pin_parcels(r, true);
    return r->in && r->out && buffer_extend(&r->wire, bytes) && pieces_open(&r->pieces, config, &r->arena);
}

static void join_gpus(Relay *r, const Plan *plan) {
    const weir_ranks *ranks = r->ranks;
    const DeviceApi *api = r->own->api;
    Ticket ticket = {{0}};
    Error why;
    bool able = plan->route == ROUTE_GPU_RESIDENT && api->invite
                    ? api->invite(r->own, ranks->rank ? NULL : &ticket, &why)
                    : fail(&why, ERROR_UNSUPPORTED, "its share is not resident on an NVIDIA GPU");
    if (ranks_agree(ranks, able, &why)) {
        ranks_announce(ranks, &ticket, sizeof ticket);
        r->joined = ranks_agree(ranks, api->join(r->own, &ticket, ranks->rank, ranks->count, &why), &why);
        if (!r->joined) api->join(r->own, NULL, 0, 0, &(Error){0});
    }
    if (ranks->rank || !route_on_gpu(plan->route)) return;
    if (r->joined)
        log_line(&plan->config.log, LOG_INFO, "the GPUs add up through NCCL");
    else
        log_line(&plan->config.log, LOG_WARNING, "the GPUs add up by way of the host, which is slow: %s",
                 why.message);
}

Relay *relay_open(const weir_ranks *ranks, const Share *share, const Model *model, const Plan *plan,
                  Pager *pager, Error *error) {
    Relay *r = pager ? mem_alloc(1, sizeof *r) : NULL;
    if (r) *r = (Relay){.ranks = ranks, share, pager, pager_device(pager), model_input_width(model)};
    bool ok = pager && ((r && make_room(r, &plan->config)) || fail_memory(error));
    if (!ranks_agree(ranks, ok, error) || !r) return relay_free(r), NULL;
    ranks_exchange(ranks, r->state_bytes, sizeof *r->state_bytes);
    bool on_gpu[MOST_RANKS] = {0};
    on_gpu[ranks->rank] = route_on_gpu(plan->route);
    ranks_exchange(ranks, on_gpu, sizeof *on_gpu);
    if (memchr(on_gpu, true, ranks->count)) r->least_piece = LEAST_GPU_PIECE;
    if (shares_channels(r)) join_gpus(r, plan);
    return r;
}
