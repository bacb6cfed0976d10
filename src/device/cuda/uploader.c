#include "device/cuda/uploader.h"

#include <string.h>

#include "base/parallel.h"
#include "device/cuda/status.h"

enum { USUAL_PIECE_BYTES = 2 << 20 };

/* Whole tiles of a matrix. */
typedef struct Piece {
    Placement placement;
    Rows rows;
} Piece;

static uint64_t tile_packed_bytes(const Matrix *matrix) {
    Packed shape = packed_shape(matrix);
    return packed_bytes(&shape) / shape.tiles;
}

/* The room that a tile needs in either form. */
static uint64_t tile_bytes(const Matrix *matrix) {
    return MAX(TILE_ROWS * matrix_row_bytes(matrix), tile_packed_bytes(matrix));
}

static void make_room_for(Uploader *u, const Matrix *matrix) {
    uint64_t tile = tile_bytes(matrix), whole = tile * ceil_div(matrix->outputs, TILE_ROWS);
    u->piece_bytes = MAX(u->piece_bytes, round_up(MAX(tile, MIN(whole, USUAL_PIECE_BYTES)), 256));
}

static uint32_t piece_rows(const Uploader *u, const Matrix *matrix) {
    return (uint32_t)(u->piece_bytes / tile_bytes(matrix)) * TILE_ROWS;
}

/* Returns the size of the pinned buffers. */
static uint64_t plan_lanes(Uploader *u, const Program *program, uint32_t threads) {
    *u = (Uploader){.threads = MAX(MIN(threads, MOST_UPLOAD_THREADS), 1), .piece_bytes = 256};
    for (const Op *op = program->ops; op < program->ops + program->op_count; op++) {
        if (op->kind == OP_EMBED && !op->embed.part) make_room_for(u, &op->embed.table);
        if (op->kind == OP_LOOKUP) make_room_for(u, &op->lookup.table);
        if (op->kind == OP_PROJECT) make_room_for(u, &op->project.matrix);
    }
    for (const ExpertBank *bank = program->banks; bank < program->banks + program->bank_count; bank++) {
        if (bank->gate) make_room_for(u, bank->gate);
        make_room_for(u, bank->up);
        make_room_for(u, bank->down);
    }
    return u->piece_bytes * u->threads * LANES_PER_THREAD;
}

uint64_t uploader_bytes(const Program *program, uint32_t threads) {
    return plan_lanes(&(Uploader){0}, program, threads);
}

bool uploader_open(Uploader *u, const Program *program, const Gpu *gpu, uint32_t threads, Error *error) {
    uint64_t bytes = plan_lanes(u, program, threads);
    uint32_t lanes = u->threads * LANES_PER_THREAD;
    u->gpu = *gpu;
    u->gpu.dependent_launch = false;
    cudaError_t status = cudaMallocHost((void **)&u->pinned, bytes + sizeof *u->overflowed);
    for (uint32_t i = 0; status == cudaSuccess && i < lanes; i++)
        status = cudaStreamCreateWithFlags(&u->streams[i], cudaStreamNonBlocking);
    if (!cuda_ok(status, "preparing to load", error)) return false;
    u->overflowed = (uint32_t *)(u->pinned + bytes);
    *u->overflowed = 0;
    return cuda_allocate(&u->staging, 2 * bytes, "the buffers for loading", error);
}

void uploader_close(Uploader *u) {
    for (size_t i = 0; i < COUNT_OF(u->streams) && u->streams[i]; i++) cudaStreamDestroy(u->streams[i]);
    cudaFreeHost(u->pinned);
    cudaFree(u->staging);
    mem_free(u->pieces);
    *u = (Uploader){0};
}

bool uploader_add(Uploader *u, Placement placement, Error *error) {
    uint32_t total = placement.part.count ? placement.part.count : placement.matrix->outputs;
    uint32_t rows = piece_rows(u, placement.matrix);
    if (!mem_grow(&u->pieces, &u->piece_capacity, u->piece_count + ceil_div(total, rows), sizeof(Piece))) {
        u->piece_count = 0;
        return fail_memory(error);
    }
    for (uint32_t first = 0; first < total; first += rows)
        u->pieces[u->piece_count++] = (Piece){placement, {first, MIN(rows, total - first)}};
    return true;
}

/* Queues the rows that are in the lane's pinned buffer. The packing kernel's writes are too scattered for the
 * bus, so weights for RAM are packed on the GPU and copied back. */
static bool send_piece(Uploader *u, const Piece *piece, uint32_t lane, Error *error) {
    const Placement *p = &piece->placement;
    uint64_t row_bytes = matrix_row_bytes(p->matrix), tile = tile_packed_bytes(p->matrix);
    uint8_t *raw = u->staging + 2 * (uint64_t)lane * u->piece_bytes, *packed = raw + u->piece_bytes;
    Gpu gpu = u->gpu;
    gpu.stream = u->streams[lane];
    gpu.failure = cudaMemcpyAsync(p->packs ? raw : p->to + piece->rows.first * row_bytes,
                                  u->pinned + lane * u->piece_bytes, piece->rows.count * row_bytes,
                                  cudaMemcpyDefault, gpu.stream);
    if (p->packs) {
        Packed shape = packed_shape(p->matrix);
        uint8_t *to = p->to + piece->rows.first / TILE_ROWS * tile;
        launch_pack(&gpu, &shape, raw, piece->rows.count, p->in_ram ? packed : to, u->overflowed);
        if (p->in_ram)
            gpu_note(&gpu, cudaMemcpyAsync(to, packed, ceil_div(piece->rows.count, TILE_ROWS) * tile,
                                           cudaMemcpyDeviceToHost, gpu.stream));
    }
    return cuda_ok(gpu.failure, "loading weights", error);
}

static bool await_lane(const Uploader *u, uint32_t lane, Error *error) {
    return cuda_ok(cudaStreamSynchronize(u->streams[lane]), "loading weights", error);
}

static bool upload_piece(void *context, size_t index, uint32_t thread, Error *error) {
    Uploader *u = context;
    const Piece *piece = &u->pieces[index];
    uint32_t lane = thread * LANES_PER_THREAD + u->turns[thread]++ % LANES_PER_THREAD;
    cudaSetDevice((int)u->gpu.card);
    return await_lane(u, lane, error) &&
           matrix_read(piece->placement.matrix, piece->placement.part.first + piece->rows.first,
                       piece->rows.count, u->pinned + lane * u->piece_bytes, error) &&
           send_piece(u, piece, lane, error);
}

static bool check_range(const Uploader *u, Error *error) {
    if (!*u->overflowed) return true;
    error_set(error, ERROR_UNSUPPORTED,
              "the model has a weight above 65504, which the CUDA kernels cannot hold");
    return fail_remedy(error, "Check the file for damage, or use --device cpu.");
}

bool uploader_flush(Uploader *u, Error *error) {
    *u->overflowed = 0;
    bool ok = parallel_for(u->threads, u->piece_count, upload_piece, u, error);
    u->piece_count = 0;
    for (uint32_t lane = 0; lane < u->threads * LANES_PER_THREAD; lane++) {
        cudaError_t status = cudaStreamSynchronize(u->streams[lane]);
        ok = ok && cuda_ok(status, "loading weights", error);
    }
    return ok && check_range(u, error);
}

_Static_assert((int)PACK_ROWS % TILE_ROWS == 0, "a job is whole tiles");

bool uploader_put(Uploader *u, Placement placement, const PackJob *job, Error *error) {
    uint32_t lane = job->thread * LANES_PER_THREAD, most = piece_rows(u, job->matrix);
    uint64_t row_bytes = matrix_row_bytes(job->matrix);
    for (uint32_t done = 0; done < job->rows; done += most) {
        Piece piece = {placement, {job->first_row + done, MIN(most, job->rows - done)}};
        memcpy(u->pinned + lane * u->piece_bytes, job->bytes + done * row_bytes,
               piece.rows.count * row_bytes);
        if (!send_piece(u, &piece, lane, error) || !await_lane(u, lane, error)) return false;
    }
    return check_range(u, error);
}
