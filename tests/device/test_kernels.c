/* Checks every kernel of a device against the reference, and the promises that step.h makes about bits.
 *
 *   test_kernels DEVICE [--variant NAME] [--only TEXT] [--seed N] [--quick] [--time]
 *
 * --only keeps the cases whose name has TEXT in it. --quick feeds fewer rows, for slow checkers. --time
 * prints each case's errors, its time per row and the slots that it ran. */
#include "base/size.h"
#include "device/harness.h"
#include "device/loader.h"
#include "support/check.h"

enum { MAX_SLOTS = 1024, SMALL_POOL_FRAMES = 3 };

/* Rounding an activation to 8 bits moves a product by about 0.6%, and a block chains up to three of those
 * through gates and a softmax. */
static const double int8_product = 1.5e-2, int8_chain = 5e-2;
/* The card rounds weights and inputs to halves, and the CPU does not. */
static const double helped_error = 3e-3;

typedef struct Harness {
    const DeviceApi *api;
    const char *variant, *only;
    uint64_t seed;
    bool quick, time;
    const bool *missing;         /* by format */
    KernelSlot slots[MAX_SLOTS]; /* `used` gathers over all cases */
    size_t slot_count;
} Harness;

/* Rounding may swap two nearly equal router scores. Such a row is left out, but they must be rare. */
static bool *rerouted_rows(Fixture *f, const Script *script, Results got, Results want, uint32_t *count) {
    const Program *p = &f->program;
    bool *rerouted = ARENA_NEW(&f->weights, bool, script->rows);
    REQUIRE(rerouted);
    *count = 0;
    for (const Op *op = p->ops; op < p->ops + p->op_count; op++) {
        if (op->kind != OP_ROUTE || !got.rows[op->out] || value_producer(p, op->in[0])->kind != OP_PROJECT)
            continue;
        const Pick *a = (const Pick *)got.rows[op->out], *b = (const Pick *)want.rows[op->out];
        for (size_t i = 0; i < script->rows * value_width(p, op->out); i++) {
            bool *flag = &rerouted[i / value_width(p, op->out)];
            if (a[i].id == b[i].id || *flag || !(fabsf(a[i].weight / b[i].weight - 1) < 0.03f)) continue;
            *flag = true;
            ++*count;
        }
    }
    return rerouted;
}

/* The worst row's distance from the reference, over that row's length or the typical one if that is more. */
static double value_error(const Value *value, const Script *script, const bool *skip, const void *got,
                          const void *want) {
    const Pick *got_picks = got, *want_picks = want;
    bool picks = value->type == VALUE_PICKS;
    double worst = 0, typical = 0, counted = 0;
    for (int pass = 0; pass < 2; pass++) {
        for (uint32_t row = 0; row < script->rows; row++) {
            if (skip[row] || (value->selected && !script->selected[row])) continue;
            double distance = 0, length = 0;
            for (size_t i = (size_t)row * value->width; i < (size_t)(row + 1) * value->width; i++) {
                if (picks && got_picks[i].id != want_picks[i].id) return INFINITY;
                double a = picks ? got_picks[i].weight : ((const float *)got)[i];
                double b = picks ? want_picks[i].weight : ((const float *)want)[i];
                distance += (a - b) * (a - b);
                length += b * b;
            }
            if (!isfinite(distance)) return INFINITY;
            if (pass == 0) typical += (length - typical) / ++counted;
            /* A row of very few values is a noisy sample of the error, so it gets room for that. */
            if (pass == 1)
                worst = fmax(worst, sqrt(distance / fmax(length, typical) / (1 + 3.0 / value->width)));
        }
    }
    return typical > 0 ? worst : INFINITY;
}

static double results_error(Fixture *f, const Script *script, Results got, Results want) {
    uint32_t count;
    const bool *skip = rerouted_rows(f, script, got, want, &count);
    double worst = count > script->rows / 10 ? INFINITY : 0;
    for (ValueId id = 1; id < f->program.value_count; id++)
        if (got.rows[id])
            worst =
                fmax(worst, value_error(&f->program.values[id], script, skip, got.rows[id], want.rows[id]));
    return worst;
}

static bool same_bits(const Program *p, const Script *script, Results a, Results b) {
    for (ValueId id = 1; id < p->value_count; id++)
        if (a.rows[id] && memcmp(a.rows[id], b.rows[id], script->rows * value_row_bytes(p, id)) != 0)
            return false;
    return true;
}

static Device *open_device(const DeviceApi *api, const Program *p, DeviceConfig config, uint32_t frames) {
    Error error;
    Device *device = api->open(p, &config, &error);
    REQUIRE_OK(device, error);
    REQUIRE_OK(frames ? api->reserve_experts(device, frames * frame_bytes(p, device), &error)
                      : device_place_all_experts(device, p, &error),
               error);
    return device;
}

static void close_device(Harness *h, Device *device, Buffer *used) {
    KernelSlot slots[MAX_SLOTS];
    h->slot_count = h->api->kernels(device, slots, MAX_SLOTS);
    REQUIRE(h->slot_count <= MAX_SLOTS);
    for (size_t i = 0; i < h->slot_count; i++) {
        h->slots[i] = (KernelSlot){slots[i].name, h->slots[i].used || slots[i].used};
        if (used && slots[i].used) buffer_printf(used, " %s", slots[i].name);
    }
    h->api->close(device);
}

/* With every expert in a GPU's RAM, so that CPU threads take about half of those that are picked. */
static Results run_helped(Harness *h, Fixture *f, const Script *script, DeviceConfig config,
                          Schedule schedule) {
    const Program *p = &f->program;
    Error error;
    config.cpu_helps = true;
    Device *device = h->api->open(p, &config, &error);
    REQUIRE_OK(device, error);
    uint64_t frame = frame_bytes(p, device), bytes = 0;
    for (uint32_t bank = 0; bank < p->bank_count; bank++) bytes += p->banks[bank].count * frame;
    REQUIRE_OK(h->api->reserve_experts(device, frame, &error) && h->api->extend_pool(device, bytes, &error) &&
                   device_place_experts_from(device, p, frame, &error),
               error);
    Results results = script_run(f, script, device, schedule, 0);
    close_device(h, device, NULL);
    return results;
}

static Tolerance tolerance_for(const Case *c, const Program *p, Format format) {
    if (c->formats == FORMATS_NONE || format_traits(format)->block_weights == 1 || p->op_count == 1)
        return c->tolerance;
    double allowed = c->tolerance.prefill < 1e-2 ? int8_product : int8_chain;
    return (Tolerance){allowed, allowed};
}

static void expect(bool passed, const Harness *h, const char *name, const char *what, double error) {
    if (!CHECK(passed)) fprintf(stderr, "  %s, %s: %s (%.3g)\n", h->variant, name, what, error);
}

/* Returns false, and says so, if a device other than the CPU refuses the case as unsupported. */
static bool run_case(Harness *h, const Case *c, Format format, const char *name) {
    Fixture f = {.random = {h->seed ^ str_hash(str_from(name))}};
    Error error;
    builder_start(&f.builder, &error);
    c->build(&f, format, c->sizes);
    REQUIRE_OK(builder_finish(&f.builder, &f.program), error);
    const Program *p = &f.program;
    uint32_t longest = c->length ? c->length : h->quick ? 70 : 170;
    uint32_t lengths[SEQUENCES] = {longest, MIN(longest, h->quick ? 9u : 40u), 2};
    Script script = script_make(&f, lengths);
    DeviceConfig config = script_config(&script);

    DeviceNeeds needs;
    if (!h->api->measure(p, &config, &needs, &error)) {
        REQUIRE_OK(error.code == ERROR_UNSUPPORTED && strcmp(h->api->name, "cpu") != 0, error);
        printf("%s: skipped, as %s\n", name, error.message);
        fixture_free(&f);
        return false;
    }

    Device *device = open_device(reference_device(), p, config, 0);
    Results want = script_run(&f, &script, device, SCHEDULE_PREFILL, 0);
    device->api->close(device);

    /* Later runs find the earlier ones' pages and slots, as a new sequence does. */
    Buffer used = {0};
    config.variant = h->variant;
    device = open_device(h->api, p, config, 0);
    Results ragged = script_run(&f, &script, device, SCHEDULE_RAGGED, 0);
    Results prefill = script_run(&f, &script, device, SCHEDULE_PREFILL, 0);
    Results single = script_run(&f, &script, device, SCHEDULE_SINGLE, 0);
    close_device(h, device, &used);

    config.threads = p->op_count % 2 ? 1 : 3;
    config.no_graph = true;
    uint32_t frames = p->bank_count ? SMALL_POOL_FRAMES : 0;
    device = open_device(h->api, p, config, frames);
    Results elsewhere = script_run(&f, &script, device, SCHEDULE_RAGGED, frames);
    Results paged = frames ? script_run(&f, &script, device, SCHEDULE_PREFILL, frames) : prefill;
    close_device(h, device, NULL);

    Tolerance allowed = tolerance_for(c, p, format);
    double decode_error = results_error(&f, &script, single, want);
    double prefill_error = results_error(&f, &script, prefill, want);
    double paged_error = results_error(&f, &script, paged, want);
    expect(decode_error <= allowed.decode, h, name, "decode is off the reference", decode_error);
    expect(prefill_error <= allowed.prefill, h, name, "prefill is off the reference", prefill_error);
    expect(!frames || paged_error <= allowed.prefill, h, name, "paged prefill is off the reference",
           paged_error);
    expect(same_bits(p, &script, ragged, single), h, name, "bits depend on a row's company",
           results_error(&f, &script, ragged, single));
    expect(same_bits(p, &script, elsewhere, single), h, name, "bits depend on threads, graphs or placement",
           results_error(&f, &script, elsewhere, single));
    for (int i = 0; frames && h->api->extend_pool && i < 2; i++) {
        config.no_graph = i, config.threads = 2 + i;
        Results helped = run_helped(h, &f, &script, config, i ? SCHEDULE_RAGGED : SCHEDULE_SINGLE);
        double off = results_error(&f, &script, helped, single);
        expect(off <= helped_error, h, name, "experts on CPU threads are off the card's", off);
    }
    expect((elsewhere.pauses > 0) == (frames > 0), h, name, "pending is not what the pool's size implies", 0);
    if (h->time)
        printf("%-30s decode %.1e %8.1f us, prefill %.1e %7.2f us:%s\n", name, decode_error,
               single.seconds * 1e6 / script.rows, prefill_error, prefill.seconds * 1e6 / script.rows,
               buffer_str(&used).data);
    buffer_free(&used);
    fixture_free(&f);
    return true;
}

static bool case_takes(const Case *c, Format format) {
    uint32_t block = format_traits(format)->block_weights;
    if (c->formats == FORMATS_NONE) return format == FORMAT_F32;
    if ((int)format >= BASIC_FORMATS) return c->formats == FORMATS_EVERY;
    return block == 1 || c->formats >= FORMATS_BASIC || (block <= 32 && c->formats == FORMATS_SMALL_BLOCK);
}

/* Whether the device refuses a projection in this format as unsupported. It may list no slots for such a one.
 */
static bool lacks_format(const Harness *h, Format format) {
    enum { WIDTH = 256 };
    Fixture f = {0};
    Error error;
    builder_start(&f.builder, &error);
    ValueId x = op_embed(&f.builder, random_matrix(&f, FORMAT_F32, WIDTH, TABLE_ROWS, 1));
    builder_tap(&f.builder, op_project(&f.builder, x, random_matrix(&f, format, WIDTH, WIDTH, 1), NULL));
    REQUIRE_OK(builder_finish(&f.builder, &f.program), error);
    Script script = script_make(&f, (uint32_t[SEQUENCES]){1, 1, 1});
    DeviceConfig config = script_config(&script);
    Device *device = h->api->open(&f.program, &config, &error);
    REQUIRE_OK(device || (error.code == ERROR_UNSUPPORTED && strcmp(h->api->name, "cpu") != 0), error);
    if (device) h->api->close(device);
    fixture_free(&f);
    return !device;
}

static const bool *find_missing_formats(const Harness *h) {
    static bool missing[FORMAT_COUNT];
    Buffer names = {0};
    for (Format format = (Format)BASIC_FORMATS; format < FORMAT_COUNT; format++) {
        missing[format] = lacks_format(h, format);
        if (missing[format]) buffer_printf(&names, " %s", format_traits(format)->name);
    }
    if (names.size)
        printf("not checked, since the device has no kernels for them:%s\n", buffer_str(&names).data);
    buffer_free(&names);
    return missing;
}

static void run_variant(Harness *h) {
    int failures_before = check_failures, ran = 0, skipped = 0;
    memset(h->slots, 0, sizeof h->slots);
    for (size_t i = 0; i < case_count + sparse_case_count; i++) {
        const Case *c = i < case_count ? &cases[i] : &sparse_cases[i - case_count];
        for (int format = 0; format < FORMAT_COUNT; format++) {
            char name[96];
            snprintf(name, sizeof name, "%s%s%s", c->name, c->formats ? " " : "",
                     c->formats ? format_traits(format)->name : "");
            if (h->missing[format] || !case_takes(c, format) || (h->only && !strstr(name, h->only))) continue;
            ++*(run_case(h, c, format, name) ? &ran : &skipped);
        }
    }
    REQUIRE(ran + skipped > 0);
    for (size_t i = 0; !h->only && !h->quick && i < h->slot_count; i++)
        expect(h->slots[i].used, h, h->slots[i].name, "no case ran this slot", 0);
    printf("%s %s: %d cases over %zu slots, %d skipped, %d failures\n", h->api->name, h->variant, ran,
           h->slot_count, skipped, check_failures - failures_before);
}

static const DeviceApi *find_device(const char *name, Error *error) {
    if (strcmp(name, "reference") == 0) return reference_device();
    if (strcmp(name, "cpu") == 0) return cpu_device();
    return device_plugin(name, error);
}

int main(int argc, char **argv) {
    static Harness h = {.seed = 1};
    const char *wanted = NULL;
    REQUIRE(argc > 1);
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (int i = 2; i < argc; i++) {
        Str flag = str_from(argv[i]);
        if (str_is(flag, "--quick"))
            h.quick = true;
        else if (str_is(flag, "--time"))
            h.time = true;
        else if (str_is(flag, "--variant") && i + 1 < argc)
            wanted = argv[++i];
        else if (str_is(flag, "--only") && i + 1 < argc)
            h.only = argv[++i];
        else if (CHECK(str_is(flag, "--seed") && i + 1 < argc))
            h.seed = strtoull(argv[++i], NULL, 10);
    }
    Error error;
    DeviceInfo info;
    if (!(h.api = find_device(argv[1], &error)) || !h.api->probe(0, &info, &error)) {
        printf("skipped: %s\n", error.message);
        return CHECK_SKIPPED;
    }
    printf("%s, seed %llu\n", info.description, (unsigned long long)h.seed);

    h.missing = find_missing_formats(&h);
    for (size_t i = 0; i < info.variant_count; i++) {
        if (wanted && strcmp(wanted, info.variants[i]) != 0) continue;
        h.variant = info.variants[i];
        run_variant(&h);
    }
    if (h.variant) return check_result();
    printf("skipped: this machine cannot run %s\n", wanted);
    return CHECK_SKIPPED;
}
