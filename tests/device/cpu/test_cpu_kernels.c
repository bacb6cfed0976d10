/* Each usable table on the inputs that random ones miss: extremes, outliers, NaN and stale pages. */
#include "device/cpu/kernels.h"
#include "device/harness.h"
#include "quant/half.h"
#include "support/check.h"

enum {
    INPUTS = 512,
    GROUPS = INPUTS / GROUP_WEIGHTS,
    OUTPUTS = 5 * MAX_LANES,
    MOST_ROWS = GROUP_WEIGHTS + 1
};

typedef struct Trial {
    const Kernels *kernels;
    Format format;
    _Alignas(4) uint8_t blocks[OUTPUTS * INPUTS * 2], panels[OUTPUTS * INPUTS * 2];
    float x[MOST_ROWS][INPUTS], out[MOST_ROWS][OUTPUTS];
} Trial;

static void multiply(Trial *t, uint32_t rows) {
    static QuantGroup groups[GROUPS * MOST_ROWS];
    uint32_t lanes = t->kernels->lanes;
    size_t panel_bytes = lanes * format_bytes(t->format, INPUTS);
    for (size_t at = 0; at < OUTPUTS / lanes * panel_bytes; at += panel_bytes)
        pack_panel(t->format, INPUTS, lanes, t->blocks + at, t->panels + at);
    for (uint32_t row = 0; row < rows; row++) t->kernels->quantise(t->x[row], GROUPS, groups + row, rows);
    Product product = {t->panels, panel_bytes,      OUTPUTS / lanes, INPUTS,
                       rows,      .groups = groups, t->out[0],       OUTPUTS};
    t->kernels->project[t->format](&product);
}

/* The activations are ones that quantise exactly, so only float rounding separates the two results. */
static void check_product(Trial *t, uint32_t rows, const char *what) {
    multiply(t, rows);
    double worst = 0;
    for (size_t output = 0; output < OUTPUTS; output++) {
        float weights[INPUTS], largest = 1e-30f;
        format_traits(t->format)->decode(t->blocks + output * format_bytes(t->format, INPUTS), weights,
                                         INPUTS);
        for (size_t i = 0; i < INPUTS; i++) largest = fmaxf(largest, fabsf(weights[i]));
        for (size_t row = 0; row < rows; row++) {
            double want = 0, size = 0;
            for (size_t i = 0; i < INPUTS; i++) {
                want += (double)weights[i] * t->x[row][i];
                size += largest * fabsf(t->x[row][i]);
            }
            double error = fabs(t->out[row][output] - want) / size;
            worst = isnan(error) ? INFINITY : fmax(worst, error);
        }
    }
    if (!CHECK(worst < 2e-6))
        fprintf(stderr, "  %s, %s, %u rows: %g\n", t->kernels->slot_names[t->format], what, rows, worst);
}

/* One byte throughout, scales included, gives each format its largest and its smallest codes. */
static void test_no_sum_saturates(Trial *t) {
    static const uint8_t fills[] = {0x00, 0x7F, 0x80, 0xFF};
    for (size_t i = 0; i < INPUTS; i++) {
        t->x[0][i] = t->x[4][i] = 127;
        t->x[1][i] = t->x[3][i] = -127;
        t->x[2][i] = i % 4 < 2 ? 127 : -127;
    }
    for (size_t fill = 0; fill < COUNT_OF(fills); fill++) {
        Fixture f = {0};
        memset(t->blocks, fills[fill], sizeof t->blocks);
        for (size_t at = 0; at < OUTPUTS * format_bytes(t->format, INPUTS);
             at += format_traits(t->format)->block_bytes)
            scale_block(&f, t->format, t->blocks + at, 1);
        check_product(t, 1, "extremes");
        check_product(t, 5, "extremes");
    }
}

/* Beside 4,000 in eight bits, the other values would lose five of theirs. */
static void test_outliers_cost_no_precision(Trial *t) {
    Fixture f = {.random = {7}};
    Error error;
    Matrix matrix = random_matrix(&f, t->format, INPUTS, OUTPUTS, 1);
    REQUIRE_OK(matrix_read(&matrix, 0, OUTPUTS, t->blocks, &error), error);
    for (size_t row = 0; row < MOST_ROWS; row++) {
        for (size_t group = 0; group < GROUPS; group++) {
            float *x = t->x[row] + group * GROUP_WEIGHTS;
            for (size_t i = 0; i < GROUP_WEIGHTS; i++) x[i] = (float)random_below(&f.random, 255) - 127;
            x[(row + group + 1) % GROUP_WEIGHTS] = 127;
            if (group % 3) x[(row + group) % GROUP_WEIGHTS] = group % 2 ? 4000.5f : -4000.5f;
        }
    }
    check_product(t, MOST_ROWS, "outliers");
    float in_company[OUTPUTS];
    memcpy(in_company, t->out[0], sizeof in_company);
    check_product(t, 1, "outliers");
    for (size_t i = 0; i < OUTPUTS; i++) CHECK(float_to_bits(in_company[i]) == float_to_bits(t->out[0][i]));

    memset(t->x[0], 0, sizeof t->x[0]);
    t->x[1][40] = NAN;
    multiply(t, 3);
    CHECK(t->out[0][3] == 0 && isnan(t->out[1][3]) && isfinite(t->out[2][3]));
    fixture_free(&f);
}

static void test_top_ranks_ties_and_nan(const Kernels *kernels) {
    enum { WIDTH = 53 };
    float x[WIDTH];
    for (size_t i = 0; i < WIDTH; i++) x[i] = NAN;
    x[52] = x[20] = 2;
    x[33] = -1;
    Pick picks[5];
    kernels->top(x, WIDTH, COUNT_OF(picks), picks);
    CHECK(picks[0].id == 20 && picks[1].id == 52 && picks[2].id == 33 && picks[3].id == 0 &&
          picks[4].id == 1);
}

/* With equal scores, attention is the mean of the visible values. The rest of the page is NaN. */
static void test_attention_ignores_stale_entries(const Kernels *kernels) {
    enum { WIDTH = MAX_LANES, VISIBLE = 3 };
    uint16_t page[2 * PAGE_TOKENS * WIDTH];
    for (size_t i = 0; i < COUNT_OF(page); i++) page[i] = f16_from_float(NAN);
    size_t lanes = kernels->lanes;
    for (size_t entry = 0; entry < VISIBLE; entry++) {
        for (size_t i = 0; i < WIDTH; i++) {
            page[i * lanes + entry] = f16_from_float(1);
            page[PAGE_TOKENS * WIDTH + (i / lanes * PAGE_TOKENS + entry) * lanes + i % lanes] =
                f16_from_float((float)(entry + i));
        }
    }
    float query[WIDTH] = {1}, scores[PAGE_TOKENS], sums[WIDTH] = {0};
    Softmax softmax = {-INFINITY, 0};
    kernels->attention(
        &(PageAttention){page, page, WIDTH, WIDTH, 1, 1, VISIBLE, 0, query, scores, &softmax, sums});
    for (size_t i = 0; i < WIDTH; i++) CHECK_NEAR(sums[i] / softmax.total, 1.0 + (double)i, 1e-5);
}

static void test_gate_across_the_range(const Kernels *kernels) {
    float ones[MAX_LANES], gates[MAX_LANES], out[MAX_LANES];
    for (int first = -2000; first < 2000; first += MAX_LANES) {
        for (int i = 0; i < MAX_LANES; i++) ones[i] = 1, gates[i] = (float)(first + i) / 13;
        kernels->gate(ones, gates, false, ACTIVATION_SILU, MAX_LANES, out);
        for (int i = 0; i < MAX_LANES; i++) {
            double want = gates[i] / (1 + exp(-(double)gates[i]));
            CHECK_NEAR(out[i], want, 5e-7 * fabs(want) + 1e-35);
        }
    }
}

int main(void) {
    static Trial trial;
    const Kernels *tables[MAX_VARIANTS];
    for (size_t i = 0, count = usable_kernels(tables); i < count; i++) {
        trial.kernels = tables[i];
        for (trial.format = 0; trial.format < FORMAT_COUNT; trial.format++) {
            if (!format_is_quantised(trial.format)) continue;
            test_no_sum_saturates(&trial);
            test_outliers_cost_no_precision(&trial);
        }
        test_top_ranks_ties_and_nan(tables[i]);
        test_attention_ignores_stale_entries(tables[i]);
        test_gate_across_the_range(tables[i]);
        printf("%s checked\n", tables[i]->isa);
    }
    return check_result();
}
