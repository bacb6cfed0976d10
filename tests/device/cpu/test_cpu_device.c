/* What the CPU's compiler does to a program, and how the device fails. */
#include "base/size.h"
#include "device/harness.h"
#include "device/loader.h"
#include "support/check.h"

enum { WIDTH = 256, EXPERTS = 6 };

static ValueId project(Fixture *f, Format format, ValueId x, uint32_t outputs) {
    Matrix matrix = random_matrix(f, format, WIDTH, outputs, 0.06f);
    return op_project(&f->builder, x, matrix, random_vector(f, outputs, -1, 1));
}

static Matrix *experts(Fixture *f, Format format) {
    Matrix *matrices = ARENA_NEW(&f->weights, Matrix, EXPERTS);
    REQUIRE(matrices);
    for (size_t i = 0; i < EXPERTS; i++) matrices[i] = random_matrix(f, format, WIDTH, WIDTH, 0.06f);
    return matrices;
}

/* A last layer in mixed formats, ending in the selected rows, which it returns. Tapping the values on the way
 * keeps the compiler from fusing them, from dropping them, and from leaving rows out. */
static ValueId build_last_layer(Fixture *f, bool tap_all, Error *error) {
    Builder *b = &f->builder;
    builder_start(b, error);
    ValueId x = op_embed(b, random_matrix(f, FORMAT_F16, WIDTH, TABLE_ROWS, 1));
    x = op_conv(b, x, (ConvOp){0, 2, random_vector(f, 2 * (size_t)WIDTH, -1, 1)});
    ValueId h = op_norm(b, x, (NormOp){WIDTH, 1e-6f, random_vector(f, WIDTH, 0.5f, 1.5f)});
    ValueId gate = project(f, FORMAT_BF16, h, WIDTH), up = project(f, FORMAT_Q5_K, h, WIDTH);
    ValueId shared = project(f, FORMAT_Q6_K, op_gate(b, up, gate, ACTIVATION_SILU), WIDTH);
    ValueId picks = op_route(b, project(f, FORMAT_F32, h, EXPERTS), 2, (RouteOp){false});
    ExpertBank bank = {EXPERTS};
    bank.gate = experts(f, FORMAT_Q4_K);
    bank.up = experts(f, FORMAT_F16);
    bank.down = experts(f, FORMAT_Q8_0);
    x = op_add(b, x, op_add(b, op_experts(b, h, picks, bank, (ExpertsOp){0}), shared));
    b->layer++;
    ValueId last = builder_tap(b, op_select(b, x));
    for (ValueId value = 1; tap_all && value < last; value++) builder_tap(b, value);
    REQUIRE_OK(builder_finish(b, &f->program), *error);
    return last;
}

static void test_optimising_changes_no_bit(void) {
    Fixture fixtures[2] = {{.random = {3}}, {.random = {3}}};
    const char *rows[2];
    size_t bytes = 0;
    for (size_t tap_all = 0; tap_all < 2; tap_all++) {
        Fixture *f = &fixtures[tap_all];
        Error error;
        ValueId last = build_last_layer(f, tap_all, &error);
        Script script = script_make(f, (uint32_t[SEQUENCES]){280, 40, 2});
        DeviceConfig config = script_config(&script);
        Device *device = cpu_device()->open(&f->program, &config, &error);
        REQUIRE_OK(device && device_place_all_experts(device, &f->program, &error), error);
        rows[tap_all] = script_run(f, &script, device, SCHEDULE_PREFILL, 0).rows[last];
        bytes = value_row_bytes(&f->program, last);
        CHECK(script.selected[3] && isnormal(((const float *)rows[tap_all])[3 * WIDTH]));
        bytes *= script.rows;
        device->api->close(device);
    }
    CHECK(memcmp(rows[0], rows[1], bytes) == 0);
    fixture_free(&fixtures[0]);
    fixture_free(&fixtures[1]);
}

static const DeviceConfig one_row = {1, 1, 1, PAGE_TOKENS, .pages = 1, .slots = 1, .threads = 2};

static RunStatus run_token(Device *device, int32_t token, MissingExperts *missing, Error *error) {
    const uint32_t zero = 0;
    Step step = {.rows = 1,
                 .tokens = &token,
                 .positions = &(Position){0},
                 .sequences = &(StepSequence){.rows = 1, .pages = &zero},
                 .sequence_count = 1,
                 .selected = &zero,
                 .selected_count = 1};
    REQUIRE_OK(device->api->begin(device, &step, error), *error);
    return device->api->run(device, 2, missing, error);
}

static void test_failures_are_clean(void) {
    Fixture f = {.random = {5}};
    Error error;
    MissingExperts missing;
    build_last_layer(&f, false, &error);
    const DeviceApi *api = cpu_device();
    Device *device = api->open(&f.program, &one_row, &error);
    REQUIRE_OK(device, error);
    uint64_t each = api->expert_bytes(device, 0);
    REQUIRE_OK(api->reserve_experts(device, EXPERTS * each, &error), error);
    ExpertSlot slots[EXPERTS];
    for (uint32_t i = 0; i < EXPERTS; i++) slots[i] = (ExpertSlot){0, i, i * each};

    File *cut = (File *)f.program.banks[0].down[EXPERTS - 1].file;
    cut->size--;
    CHECK(!api->place_experts(device, slots, EXPERTS, &error));
    CHECK(run_token(device, 1, &missing, &error) == RUN_PENDING && missing.count == 2);
    cut->size++;
    CHECK(!api->place_experts(device, &(ExpertSlot){0, 0, EXPERTS * each}, 1, &error));
    CHECK(api->place_experts(device, slots, EXPERTS, &error));
    CHECK(run_token(device, TABLE_ROWS, &missing, &error) == RUN_FAILED);
    CHECK(run_token(device, -1, &missing, &error) == RUN_FAILED);
    CHECK(run_token(device, 1, &missing, &error) == RUN_DONE);
    api->close(device);

    DeviceConfig unknown = one_row;
    unknown.variant = "mmx";
    CHECK(!api->open(&f.program, &unknown, &error) && strstr(error.message, "mmx") &&
          strstr(error.remedy, "generic"));
    for (size_t i = 0; i < f.file_count; i++) f.files[i]->size--;
    CHECK(!api->open(&f.program, &one_row, &error) && strstr(error.message, "random"));
    fixture_free(&f);
}

static void count_line(void *user, int level, const char *line) {
    (void)level;
    *(int *)user += strstr(line, "general kernel") != NULL;
}

static void test_odd_heads_are_logged_once(uint32_t head_width, int want) {
    Fixture f = {0};
    Error error;
    builder_start(&f.builder, &error);
    ValueId x = op_embed(&f.builder, random_matrix(&f, FORMAT_F32, head_width, 1, 1));
    for (int layer = 0; layer < 2; layer++) x = op_attention(&f.builder, x, x, x, 1, (AttentionOp){0, 1, 1});
    REQUIRE_OK(builder_finish(&f.builder, &f.program), error);
    int lines = 0;
    DeviceConfig config = one_row;
    config.log = (Log){count_line, &lines};
    Device *device = cpu_device()->open(&f.program, &config, &error);
    REQUIRE_OK(device, error);
    CHECK(lines == want);
    device->api->close(device);
    fixture_free(&f);
}

int main(void) {
    test_optimising_changes_no_bit();
    test_failures_are_clean();
    test_odd_heads_are_logged_once(64, 0);
    test_odd_heads_are_logged_once(22, 1);
    return check_result();
}
