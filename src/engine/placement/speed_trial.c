#include "engine/placement/speed_trial.h"

#include "base/size.h"
#include "base/system.h"
#include "program/builder.h"

/* As many weights as the model reads, up to several times the largest caches. */
enum {
    WIDTH = 4096,
    MOST_BYTES = 384 << 20,
    MOST_STEPS = 64,
    FILLER = 0x11 /* a small number in every format */
};

static const double TRIAL_SECONDS = 0.25;

static bool read_filler(const File *file, uint64_t offset, void *out, size_t size, Error *error) {
    (void)file, (void)offset, (void)error;
    memset(out, FILLER, size);
    return true;
}

static const File filler = {"made-up weights", UINT64_MAX, read_filler};

static Format main_format(const Program *program) {
    uint64_t bytes[FORMAT_COUNT] = {0};
    Format most = 0;
    for (const Op *op = program->ops; op < program->ops + program->op_count; op++)
        if (op->kind == OP_PROJECT) bytes[op->project.matrix.format] += matrix_bytes(&op->project.matrix);
    for (Format format = 0; format < FORMAT_COUNT; format++)
        if (bytes[format] > bytes[most]) most = format;
    return most;
}

/* Each layer is one square product. Returns their bytes, or 0. */
static uint64_t build_program(const Program *model, Program *program, Error *error) {
    Matrix square = {"trial", &filler, 0, main_format(model), WIDTH, WIDTH, WIDTH, WIDTH}, table = square;
    uint64_t wanted = MIN(program_sizes(model).dense_bytes, MIN(MOST_BYTES, system_free_memory() / 4));
    uint32_t layers = (uint32_t)MAX(wanted / matrix_bytes(&square), 1);
    table.outputs = 1;
    Builder b;
    builder_start(&b, error);
    ValueId x = op_embed(&b, table);
    for (b.layer = 0; b.layer < layers; b.layer++) x = op_project(&b, x, square, NULL);
    builder_tap(&b, op_select(&b, x));
    return builder_finish(&b, program) ? layers * matrix_bytes(&square) : 0;
}

/* The seconds of the quickest step, or 0. */
static double time_steps(Device *device, const Program *program, Error *error) {
    const DeviceApi *api = device->api;
    StepSequence sequence = {.rows = 1, .pages = &(uint32_t){0}};
    Step step = {1, 1, &(int32_t){0}, .positions = &(Position){{0}}, &sequence, 1, &(uint32_t){0}, 1};
    double best = 0, end = system_seconds() + TRIAL_SECONDS;
    for (int i = 0; i < MOST_STEPS && (i < 2 || system_seconds() < end); i++) {
        double start = system_seconds();
        if (!api->begin(device, &step, error) ||
            api->run(device, program->layers, &(MissingExperts){0}, error) != RUN_DONE ||
            !api->finish(device, error))
            return 0;
        double seconds = system_seconds() - start;
        if (i == 0 || seconds < best) best = seconds;
    }
    return best;
}

/* One reader's bytes a second, or 0. The first pass pays for the pool's pages, as a run does only once. */
static double time_packing(Device *device, const Matrix *matrix, Error *error) {
    enum { PASSES = 4, PIECE_ROWS = 8 * PACK_ROWS };
    uint64_t row_bytes = matrix_row_bytes(matrix);
    uint8_t *file = mem_alloc(matrix_bytes(matrix), 1), *piece = mem_alloc(PIECE_ROWS, row_bytes);
    bool ok = file && piece && matrix_read(matrix, 0, WIDTH, file, error) &&
              device->api->reserve_experts(device, device->api->packed_bytes(matrix), error);
    double best = 0;
    for (int pass = 0; ok && pass < PASSES; pass++) {
        double start = system_seconds();
        for (uint32_t row = 0; ok && row < WIDTH; row += PIECE_ROWS) {
            memcpy(piece, file + row * row_bytes, PIECE_ROWS * row_bytes);
            ok = device->api->pack(device, &(PackJob){matrix, row, PIECE_ROWS, piece}, error);
        }
        double speed = (double)matrix_bytes(matrix) / (system_seconds() - start);
        best = MAX(best, speed);
    }
    mem_free(file);
    mem_free(piece);
    return ok ? best : 0;
}

TrialSpeeds speed_trial(const Program *model, const Plan *plan, bool streamed) {
    Error error;
    Program program;
    TrialSpeeds speeds = {0};
    double bytes = (double)build_program(model, &program, &error);
    if (bytes == 0) return speeds;
    DeviceConfig config = {1,
                           1,
                           1,
                           1,
                           1,
                           1,
                           plan->config.threads,
                           plan->config.variant,
                           .streamed_layers = streamed ? program.layers - 1 : 0,
                           .card = plan->config.card};
    Device *device = plan->api->open(&program, &config, &error);
    if (device) {
        if (plan->route > ROUTE_CPU_RESIDENT)
            speeds.packing = MIN(config.threads, plan->config.readers) *
                             time_packing(device, &program.ops[1].project.matrix, &error);
        double seconds = time_steps(device, &program, &error);
        speeds.decode = seconds > 0 ? bytes / seconds : 0;
        plan->api->close(device);
    }
    program_free(&program);
    return speeds;
}
