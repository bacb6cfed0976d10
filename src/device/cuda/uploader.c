#include "device/cuda/uploader.h"

#include "base/parallel.h"
#include "device/cuda/status.h"

enum { USUAL_PIECE_BYTES = 2 << 20 };

/* Whole tiles of a matrix. */
typedef struct Piece {
    Placement placement;
    Rows rows;
} Piece;

static uint64_t tile_file_bytes(const Matrix *matrix) {
    return TILE_ROWS * matrix_row_bytes(matrix);
}

static void make_room_for(Uploader *u, const Matrix *matrix) {
    uint64_t bytes = MAX(tile_file_bytes(matrix), MIN(matrix_bytes(matrix), USUAL_PIECE_BYTES));
    u->piece_bytes = MAX(u->piece_bytes, round_up(bytes, 256));
}

/* Returns the size of the pinned buffers, which is also that of those on the GPU. */
static uint64_t plan_lanes(Uploader *u, const Program *program, uint32_t threads) {
    *u = (Uploader){.threads = MAX(MIN(threads, MOST_UPLOAD_THREADS), 1)};
    for (const Op *op = program->ops; op < program->ops + program->op_count; op++) {
        if (op->kind == OP_EMBED) make_room_for(u, &op->embed.table);
        if (op->kind == OP_PROJECT) make_room_for(u, &op->project.matrix);
    }
    for (const ExpertBank *bank = program->banks; bank < program->banks + program->bank_count; bank++) {
        make_room_for(u, bank->gate);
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
    return cuda_allocate(&u->staging, bytes, "the buffers for loading", error);
}

void uploader_close(Uploader *u) {
    for (size_t i = 0; i < COUNT_OF(u->streams) && u->streams[i]; i++) cudaStreamDestroy(u->streams[i]);
    cudaFreeHost(u->pinned);
    cudaFree(u->staging);
    mem_free(u->pieces);
    *u = (Uploader){0};
}

bool uploader_add(Uploader *u, Placement placement, Error *error) {
    uint32_t total = placement.matrix->outputs;
    uint32_t rows = matrix_bytes(placement.matrix) <= u->piece_bytes
                        ? total
                        : (uint32_t)(u->piece_bytes / tile_file_bytes(placement.matrix)) * TILE_ROWS;
    if (!mem_grow(&u->pieces, &u->piece_capacity, u->piece_count + ceil_div(total, rows), sizeof(Piece))) {
        u->piece_count = 0;
        return fail_memory(error);
    }
    for (uint32_t first = 0; first < total; first += rows)
        u->pieces[u->piece_count++] = (Piece){placement, {first, MIN(rows, total - first)}};
    return true;
}

static bool upload_piece(void *context, size_t index, uint32_t thread, Error *error) {
    Uploader *u = context;
    const Piece *piece = &u->pieces[index];
    const Matrix *matrix = piece->placement.matrix;
    uint32_t lane = thread * LANES_PER_THREAD + u->turns[thread]++ % LANES_PER_THREAD;
    uint8_t *pinned = u->pinned + lane * u->piece_bytes, *staging = u->staging + lane * u->piece_bytes;
    Gpu gpu = u->gpu;
    gpu.stream = u->streams[lane];
    if (!cuda_ok(cudaStreamSynchronize(gpu.stream), "loading weights", error) ||
        !matrix_read(matrix, piece->rows.first, piece->rows.count, pinned, error))
        return false;

    uint64_t row_bytes = matrix_row_bytes(matrix);
    uint8_t *to = piece->placement.packs ? staging : piece->placement.to + piece->rows.first * row_bytes;
    gpu.failure =
        cudaMemcpyAsync(to, pinned, piece->rows.count * row_bytes, cudaMemcpyHostToDevice, gpu.stream);
    if (piece->placement.packs) {
        Packed shape = packed_shape(matrix);
        to = piece->placement.to + piece->rows.first / TILE_ROWS * (packed_bytes(&shape) / shape.tiles);
        launch_pack(&gpu, &shape, staging, piece->rows.count, to, u->overflowed);
    }
    return cuda_ok(gpu.failure, "loading weights", error);
}

bool uploader_flush(Uploader *u, Error *error) {
    *u->overflowed = 0;
    bool ok = parallel_for(u->threads, u->piece_count, upload_piece, u, error);
    u->piece_count = 0;
    for (uint32_t lane = 0; lane < u->threads * LANES_PER_THREAD; lane++) {
        cudaError_t status = cudaStreamSynchronize(u->streams[lane]);
        ok = ok && cuda_ok(status, "loading weights", error);
    }
    if (!ok || !*u->overflowed) return ok;
    error_set(error, ERROR_UNSUPPORTED,
              "the model has a weight above 65504, which the CUDA kernels cannot hold");
    return fail_remedy(error, "Check the file for damage, or use --device cpu.");
}
