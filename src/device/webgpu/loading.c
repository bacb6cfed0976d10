/* Brings weights from their files to the GPU: threads read pieces, pack them and write them. */
#include "base/parallel.h"
#include "device/webgpu/packing.h"
#include "device/webgpu/webgpu.h"

enum { USUAL_PIECE_BYTES = 1 << 20, MOST_LANES = 16 };

/* Rows of a matrix, from the start of a tile, and where they go. */
typedef struct Piece {
    const Matrix *matrix;
    uint32_t first_row, rows;
    ShimBuffer *buffer;
    uint64_t offset;
} Piece;

typedef struct Loading {
    WebGpu *g;
    LIST_OF(Piece) pieces;
} Loading;

/* In the larger of its two forms. */
static uint64_t tile_room(const Matrix *matrix) {
    return MAX(packed_tile_bytes(matrix), PACK_ROWS * matrix_row_bytes(matrix));
}

uint64_t lane_bytes(const Program *program) {
    uint64_t half = USUAL_PIECE_BYTES;
    for (const Op *op = program->ops; op < program->ops + program->op_count; op++) {
        const Matrix *parts[MOST_EXPERT_PARTS] = {&op->project.matrix};
        uint32_t count = op->kind == OP_EXPERTS ? expert_parts(&program->banks[op->experts.bank], 0, parts)
                                                : op->kind == OP_PROJECT;
        for (uint32_t i = 0; i < count; i++) half = MAX(half, tile_room(parts[i]));
    }
    return 2 * half;
}

uint32_t lane_count(const DeviceConfig *config) {
    return FILES_CROSS_THREADS ? MAX(MIN(MAX(config->threads, 1), MOST_LANES), config->readers) : 1;
}

static uint32_t piece_rows(const WebGpu *g, const Matrix *matrix) {
    return (uint32_t)(g->lane_bytes / 2 / tile_room(matrix)) * PACK_ROWS;
}

static void send_piece(const WebGpu *g, const Piece *piece, const uint8_t *bytes, uint32_t lane) {
    uint32_t *packed = (uint32_t *)(g->lanes + lane * g->lane_bytes + g->lane_bytes / 2);
    pack_rows(piece->matrix, bytes, piece->rows, packed);
    shim_write(piece->buffer, (uint32_t)piece->offset, packed,
               (uint32_t)(ceil_div(piece->rows, PACK_ROWS) * packed_tile_bytes(piece->matrix)));
}

static bool load_piece(void *context, size_t index, uint32_t lane, Error *error) {
    const Loading *l = context;
    const Piece *piece = &l->pieces.items[index];
    uint8_t *bytes = l->g->lanes + lane * l->g->lane_bytes;
    if (!matrix_read(piece->matrix, piece->first_row, piece->rows, bytes, error)) return false;
    send_piece(l->g, piece, bytes, lane);
    return true;
}

/* Cuts the first piece off `rest`. */
static Piece take_piece(const WebGpu *g, Piece *rest) {
    Piece piece = *rest;
    piece.rows = MIN(rest->rows, piece_rows(g, rest->matrix));
    rest->first_row += piece.rows;
    rest->rows -= piece.rows;
    rest->offset += piece.rows / PACK_ROWS * packed_tile_bytes(rest->matrix);
    return piece;
}

static bool add_rows(Loading *l, Piece rest, Error *error) {
    while (rest.rows) {
        if (!mem_grow(&l->pieces.items, &l->pieces.capacity, l->pieces.count + 1, sizeof rest))
            return fail_memory(error);
        l->pieces.items[l->pieces.count++] = take_piece(l->g, &rest);
    }
    return true;
}

static bool finish_loading(Loading *l, bool ok, Error *error) {
    ok = ok && parallel_for(lane_count(&l->g->config), l->pieces.count, load_piece, l, error);
    mem_free(l->pieces.items);
    return ok && shim_wait(NULL, 0, NULL, 0, error);
}

bool load_weights(WebGpu *g, Error *error) {
    Loading l = {g};
    bool ok = true;
    for (size_t i = 0; i < g->compiled.regions.count; i++) {
        const Store *s = &g->compiled.regions.items[i];
        for (uint32_t part = 0; ok && part < s->parts; part++)
            ok = add_rows(&l,
                          (Piece){s->matrix, s->first_row + part * s->rows, s->rows, g->regions[i].buffer,
                                  s->bytes / s->parts * part},
                          error);
    }
    return finish_loading(&l, ok, error);
}

/* A matrix is written to the shard where its record starts. That is not known of a reader's job, so one that
 * lies where two shards overlap is written to both. */
static uint32_t places_in_pool(const Pool *pool, Piece whole, Piece places[2]) {
    uint64_t shard = whole.offset / pool->shard_span, within = whole.offset % pool->shard_span;
    uint64_t end = within + ceil_div(whole.rows, PACK_ROWS) * packed_tile_bytes(whole.matrix);
    uint32_t count = 0;
    for (uint64_t back = 0; back < 2 && back <= shard; back++) {
        if (back && end > pool->overlap) break;
        places[count] = whole;
        places[count].buffer = pool->shards[shard - back].buffer;
        places[count++].offset = within + back * pool->shard_span;
    }
    return count;
}

static bool add_expert(Loading *l, const ExpertSlot *slot, Error *error) {
    const Pool *pool = &l->g->pool;
    const ExpertBank *bank = &l->g->program->banks[slot->bank];
    const Matrix *parts[MOST_EXPERT_PARTS];
    if (slot->offset > pool->bytes || expert_size(bank, packed_matrix_bytes) > pool->bytes - slot->offset)
        return fail(error, ERROR_INVALID_ARGUMENT, "an expert's slot lies outside the pool");
    ShimBuffer *buffer = pool->shards[slot->offset / pool->shard_span].buffer;
    uint64_t offset = slot->offset % pool->shard_span;
    for (uint32_t i = 0, count = expert_parts(bank, slot->expert, parts); i < count;
         offset += packed_matrix_bytes(parts[i++]))
        if (!add_rows(l, (Piece){parts[i], 0, parts[i]->outputs, buffer, offset}, error)) return false;
    return true;
}

bool pool_place(Device *device, const ExpertSlot *slots, size_t count, Error *error) {
    Loading l = {(WebGpu *)device};
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++)
        ok = slots[i].offset == NO_SLOT || add_expert(&l, &slots[i], error);
    ok = finish_loading(&l, ok, error);
    for (size_t i = 0; i < count; i++)
        pool_map(device, &(ExpertSlot){slots[i].bank, slots[i].expert, ok ? slots[i].offset : NO_SLOT}, 1);
    return ok;
}

bool pool_pack(Device *device, const PackJob *job, Error *error) {
    (void)error;
    const WebGpu *g = (const WebGpu *)device;
    Piece places[2], whole = {job->matrix, 0, job->rows, NULL,
                              job->offset + job->first_row / PACK_ROWS * packed_tile_bytes(job->matrix)};
    for (uint32_t i = 0, count = places_in_pool(&g->pool, whole, places); i < count; i++) {
        while (places[i].rows) {
            Piece piece = take_piece(g, &places[i]);
            send_piece(g, &piece, job->bytes + piece.first_row * matrix_row_bytes(job->matrix), job->thread);
        }
    }
    return true;
}
